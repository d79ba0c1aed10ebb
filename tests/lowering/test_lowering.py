import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import random

import tecgen as tg
from tecgen import lowering
from tecgen.ir import printer, scalar
from tecgen.jit.function import trace_specs


def lowered(function, *shapes):
    return lowering.lower(trace_specs(function, [tg.Spec(s, "float32") for s in shapes]).program)


@pytest.mark.parametrize(
    ("function", "stages"),
    [
        (lambda x, y: tg.dist(x, y), 1),
        (lambda x, y: tg.exp(x * y + 1).T, 1),
        (lambda x, y: tg.maximum(x @ y.T + y[0], 0), 1),
        (lambda x, y: tg.lstsq(2 * x, y[0]).solution, 1),
        (lambda x, y: tg.exp(x) @ y, 2),  # inlined, exp would run for every column
        (lambda x, y: x / tg.norm(x, 2, -1, True), 2),
        (lambda x, y: (lambda z: z + z.T)(tg.exp(x)), 2),
    ],
)
def test_only_shared_or_repeated_values_are_stored(function, stages):
    assert len(lowered(function, (20, 20), (20, 20)).steps) == stages


def test_deep_sharing_keeps_a_program_small():
    def diffuse(x):
        for _ in range(40):
            x = (x + x[::-1]) * 0.5 + x.T * x * 0.01
        return x

    steps = lowered(diffuse, (6, 6)).steps
    assert sum(len(list(scalar.walk(step.body))) for step in steps) < 40 * 20
    x = random((6, 6)) / 10
    assert_allclose(tg.jit(diffuse)(x), diffuse(x), rtol=1e-12)


def test_a_long_chain_needs_no_recursion():
    def count(x):
        for _ in range(1500):
            x = x + 1
        return x

    assert tg.jit(count)(np.zeros(3)).tolist() == [1500] * 3


@pytest.mark.parametrize(
    ("function", "shapes", "expected"),
    [
        (tg.matmul, [(7, 2, 4, 4), (7, 2, 4, 4)], ["[n0, 4, 4]", "[n0, 4, 4]"]),
        (tg.matmul, [(7, 2, 3), (3, 5)], ["[n0, 3]", "[3, 5]"]),
        (tg.dist, [(7, 1, 3), (7, 1, 3)], ["[n0]", "[n0]"]),
        (tg.cross, [(7, 3), (3,)], ["[n0, 3]", "[3]"]),
        (lambda x: x[1:], [(7, 3)], ["[7, 3]"]),
        (lambda x: x @ x, [(7, 7)], ["[7, 7]"]),
    ],
)
def test_batch_axes_merge_into_one_run_time_size(function, shapes, expected):
    inputs = lowered(function, *shapes).inputs
    assert [printer.show_type(x.shape, x.dtype).removeprefix("float32") for x in inputs] == expected
