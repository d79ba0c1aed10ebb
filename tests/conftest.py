import contextlib
import os
import random
import shutil
import signal

import mock_gpu
import pytest
import through_c
from mock_gpu import routing
from support import SEED, is_on_gpu
from verifier import verify

import tecgen as tg
from tecgen.frontend.tracing import tracer
from tecgen.schedules.cpu.primitives import MatrixPerLane
from tecgen.schedules.cuda import footprints
from tecgen.transforms import lowering

tg.ops.import_all()
# A shell's background job ignores Ctrl-C, and so would each process that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--mock-gpu", action="store_true", help="run every call on the mock GPU")
    parser.addoption("--real-gpu", action="store_true", help="run every call on the first GPU")
    parser.addoption("--through-c", action="store_true", help="run every call as C source")
    parser.addoption("--cc", default=through_c.SANITIZED, help="the command that compiles that")
    parser.addoption("--every-case", action="store_true", help="run each case of each test")
    parser.addoption("--one-in", type=int, default=1, help="run a sample of the tests")


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"TECGEN_TEST_SEED={SEED} draws the same cases again")


def pytest_collection_modifyitems(config, items):
    """A quick run takes an eighth of a test's cases, and at least one. The mark `sampled`
    gives another share."""

    def draw(item, purpose):
        return random.Random(f"{SEED} {item.nodeid} {purpose}").random()

    is_quick, cases = not config.getoption("--every-case"), {}
    for item in sorted(items, key=lambda item: draw(item, "order")):
        cases.setdefault(item.nodeid.partition("[")[0], []).append(item)
    eighths = {item for own in cases.values() for item in own[::8]}

    def is_run(item):
        mark = item.get_closest_marker("sampled") if is_quick else None
        if is_quick and not mark and item not in eighths:
            return False
        return draw(item, "run") * config.getoption("--one-in") * (mark.args[0] if mark else 1) < 1

    config.hook.pytest_deselected(items=[item for item in items if not is_run(item)])
    items[:] = filter(is_run, items)


@pytest.fixture(autouse=True, scope="session")
def _on_a_gpu_if_asked(request):
    with contextlib.ExitStack() as stack:
        if request.config.getoption("--mock-gpu"):
            if not shutil.which("g++"):
                pytest.skip("the mock GPU needs g++")
            stack.enter_context(mock_gpu.installed())
        if is_on_gpu(request.config):
            stack.enter_context(routing.routed())
        yield


@pytest.fixture(autouse=True, scope="session")
def _through_c_if_asked(request, tmp_path_factory):
    with contextlib.ExitStack() as stack:
        if request.config.getoption("--through-c"):
            if not shutil.which((compiler := request.config.getoption("--cc")).split()[0]):
                pytest.skip(f"needs {compiler.split()[0]}")
            stack.enter_context(through_c.routed(compiler, tmp_path_factory.mktemp("c")))
        yield


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        # The workers of one run share it.
        base = tmp_path_factory.getbasetemp()
        base = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
        patch.setenv("TECGEN_CACHE_DIR", str(base / "cache"))
        # Tests see the default schedules, and never the user's own tuning log.
        patch.setenv("TECGEN_TUNING_LOGS", "off")
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        yield


@pytest.fixture(autouse=True, scope="session")
def _verified_after_each_pass():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lowering, "PASSES", [f for one in lowering.PASSES for f in (one, verify)])
        yield


@pytest.fixture
def traces(monkeypatch):
    """Gains an entry whenever a function is traced. A function cannot count that by itself."""
    made, trace = [], tracer.trace
    monkeypatch.setattr(tracer, "trace", lambda *args: made.append(args) or trace(*args))
    return made


def _inside_jit(op, *arrays, **options):
    return tg.jit(lambda *tensors: op(*tensors, **options))(*arrays)


@pytest.fixture(params=["direct", "jit"])
def call(request):
    """Calls an op on arrays, or inside a jitted function with its options closed over."""
    return _inside_jit if request.param == "jit" else lambda op, *a, **options: op(*a, **options)


@pytest.fixture(params=["lanes", "lapack"])
def solve_by(request, monkeypatch):
    """Calls a decomposition or a solver on one route, whatever the size of its input."""
    if request.param == "lapack" and request.config.getoption("--through-c"):
        pytest.skip("C source has one route")
    monkeypatch.setattr(MatrixPerLane, "matches", lambda *_: request.param == "lanes")
    monkeypatch.setattr(footprints, "beats_cusolver", lambda _: request.param == "lanes")
    return _inside_jit  # a new function has no plans from the other route
