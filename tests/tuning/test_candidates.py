import logging

import numpy as np
import pytest
from support import random

import tecgen as tg
from tecgen.codegen.target import host_target
from tecgen.frontend.calls.function import trace_specs
from tecgen.runtime import disk
from tecgen.schedules.cpu.maps import Map
from tecgen.tools import worker
from tecgen.tools.reference import Reference
from tecgen.tools.tuning import transport
from tecgen.tools.tuning.measurer import Measurer
from tecgen.tools.tuning.space import Space
from tecgen.transforms import lowering

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

# The default is slow. Of the four other schedules, only the last one works.
SABOTAGE = """
import faulthandler, os, time
from tecgen.schedules.cpu.maps import Map
from tecgen.tools import worker
from tecgen.tools.tuning import device

apply, seconds = Map.apply, device.Executable.seconds
Map.knobs = lambda *_: {"width": (4,), "grain": (100, 1, 2, 3, 4)}

def sabotaged(rule, module, stage, knobs):
    if knobs.grain == 1:
        os.kill(os.getpid(), 9)
    if knobs.grain == 2:
        set_limit(0.01, **limit_options)  # do not sit out the whole limit
        time.sleep(60)
    if knobs.grain != 3:
        apply(rule, module, stage, knobs)

def with_a_slow_default(executable, operands, budget):
    is_default = executable is first.setdefault("executable", executable)
    return seconds(executable, operands, budget) + 1e-3 * is_default

def noting_limit(seconds, **options):
    limit_options.update(options)
    set_limit(seconds, **options)

first, limit_options, set_limit = {}, {}, faulthandler.dump_traceback_later
faulthandler.dump_traceback_later = noting_limit
Map.apply, device.Executable.seconds = sabotaged, with_a_slow_default
worker.serve()
"""


@pytest.mark.sampled(4)
def test_a_crash_a_hang_and_a_wrong_result_cost_one_trial_each(logs, monkeypatch, caplog):
    monkeypatch.setenv("TECGEN_CACHE_DIR", str(logs.user.with_name("cache")))
    monkeypatch.setattr(worker, "SCRIPT", SABOTAGE)
    monkeypatch.setattr(Map, "knobs", lambda *_: {"width": (4,), "grain": (100, 1, 2, 3, 4)})
    x, shift = random((100,)), random((100,), seed=1)
    function = tg.jit(lambda x: x * x + shift)
    function(x)
    cached = len(disk.entries())
    tuned = tg.tune(function, x, trials=10)
    statuses = [trial["status"] for trial in logs.read("trial")]
    assert statuses == ["crashed", "timed out", "wrong", "ok"]
    assert tuned.schedule == "Map(width=4, grain=4)" and len(disk.entries()) == cached

    with caplog.at_level(logging.INFO, "tecgen"):
        np.testing.assert_array_equal(function(x), x * x + shift)
    assert str(logs.user) in caplog.text and "grain=4" in caplog.text


def reference_for(function, operands, run):
    program = trace_specs(function, operands).program
    return Reference(program, lowering.lower(program), operands, lambda other: [run(*other)])


def test_one_wrong_element_of_a_large_product_is_noticed():
    x, y = random((700, 300), "float32"), random((300, 500), "float32")
    reference, result = reference_for(tg.matmul, [x, y], np.matmul), x @ y
    assert reference.is_independent
    assert reference.accepts([x[:, ::-1] @ y[::-1]])
    for wrong in (result[333, 77] + x[333, 0] * y[0, 77], np.nan):
        result[333, 77] = wrong
        assert not reference.accepts([result])


def test_the_interpreter_is_not_given_more_than_it_can_hold():
    # A lowered norm has one reduction within another, so two rows of it are 10**12 terms.
    x = np.ones((6, 700_000))
    reference = reference_for(lambda x: tg.norm(x, 2, 1), [x], lambda x: np.linalg.norm(x, 2, 1))
    assert not reference.is_independent


def test_the_interpreter_notices_a_wrong_default():
    with pytest.warns(UserWarning, match="the interpreter disagree"):
        reference_for(tg.sqrt, [abs(random((1000,)))], np.cbrt)


def test_a_nearly_singular_matrix_may_differ_but_its_neighbours_may_not():
    x = random((50, 4, 4), "float32")
    x[7, 0] = x[7, 1] + 1e-4 * x[7, 0]
    reference = reference_for(tg.pinv, [x], np.linalg.inv)
    rounded = x.copy()
    rounded[7, 0, 0] *= 1 + 4e-7
    result, exact = np.linalg.inv(rounded), np.linalg.inv(x)
    assert abs(result[7] / exact[7] - 1).max() > 1e-3 and reference.accepts([result])
    result[8] *= 1 + 1e-3
    assert not reference.accepts([result])


@pytest.mark.parametrize(
    ("function", "shapes", "rival"),
    [
        (tg.svd, [(20, 7, 6)], "Lapack"),
        (tg.lstsq, [(9, 7, 7), (9, 7, 1)], "Lapack"),
        (tg.det, [(3, 19, 19)], "MatrixPerLane"),
        (tg.matmul, [(30, 40), (40, 16)], "PackedContraction"),
        (tg.matmul, [(3, 200), (200, 100)], "SmallProducts"),
        (lambda x: tg.norm(x, 2, 1), [(50, 13)], "OuterReduction"),
        (tg.t, [(30, 50)], "Map"),
    ],
)
@pytest.mark.sampled(8)
def test_a_rival_rule_is_a_candidate_and_passes_the_check(function, shapes, rival):
    operands = [random(shape, "float32") for shape in shapes]
    program = trace_specs(function, operands).program
    space = Space(lowering.lower(program), host_target())
    (schedule,) = (s for _, s in space.neighbours(space.default) if s[0].rule == rival)
    measurer = Measurer(transport.packed(program), operands, host_target())
    assert measurer.summary().is_checked_independently and measurer.check(schedule)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [(tg.matmul, [(900, 900)] * 2), (tg.pinv, [(900, 3, 3)]), (tg.pinv, [(900, 200, 200)])],
)
def test_an_absurd_rule_is_not_a_candidate(function, shapes):
    program = trace_specs(function, [tg.Spec(shape, "float32") for shape in shapes]).program
    space = Space(lowering.lower(program), host_target())
    assert {s[0].rule for _, s in space.neighbours(space.default)} == {space.default[0].rule}


def test_a_deep_program_arrives_with_the_same_steps():
    def deep(x):
        for _ in range(150):
            x = x * x + tg.sum(x)
        return x

    program = trace_specs(deep, [tg.Spec((100,), "float64")]).program
    sent, arrived = program, transport.unpacked(transport.packed(program))
    ours, theirs = (Space(lowering.lower(p), host_target()).steps for p in (sent, arrived))
    assert ours == theirs
