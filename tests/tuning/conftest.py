import json
from types import SimpleNamespace

import pytest

from tecgen.codegen.target import host_target
from tecgen.frontend.calls import dispatch
from tecgen.runtime import settings
from tecgen.schedules import lookup
from tecgen.tools.tuning import session
from tecgen.tools.tuning.measurer import Loaded
from tecgen.tools.tuning.space import Space
from tecgen.transforms import lowering


@pytest.fixture(autouse=True)
def logs(tmp_path, monkeypatch):
    """Logs are switched on, and the user's and the shipped ones are this test's own."""
    places = SimpleNamespace(user=tmp_path / "user.jsonl", shipped=tmp_path / "shipped")
    places.shipped.mkdir()
    places.read = lambda kind, path=places.user: [
        fields
        for fields in map(json.loads, path.read_text().splitlines())
        if fields["kind"] == kind
    ]
    monkeypatch.setenv("TECGEN_TUNING_LOGS", "")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setattr(settings, "user_tuning_log", lambda: places.user)
    monkeypatch.setattr(lookup, "SHIPPED", places.shipped)
    yield places
    dispatch.forget_plans()


@pytest.fixture
def machine(monkeypatch):
    """Replaces the worker: ``machine.time(knobs, rounds)`` says how long a step takes."""

    class Machine:
        def __init__(self):
            self.time = lambda knobs, rounds: 1.0
            self.checked = []

        def load(self, workload):
            self.default = Space(lowering.lower(workload.program), host_target()).default
            return Loaded(0, 0, True)

        def check(self, schedule):
            self.checked.append(schedule)

        def race(self, schedules, rounds):
            times = (sum(self.time(dict(s.knobs), rounds) for s in each) for each in schedules)
            return [[time] * rounds for time in times]

        def time_numpy(self, case):
            return 0.25

        def close(self):
            pass

    fake = Machine()
    monkeypatch.setattr(session, "Candidates", lambda target: fake)
    return fake
