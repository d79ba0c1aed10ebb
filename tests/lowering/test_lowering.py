import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import assert_close, interpreted, random

import tecgen as tg
from tecgen.frontend.calls.function import trace_specs
from tecgen.ir import printer, scalar
from tecgen.schedules.stage import Stage
from tecgen.transforms import lowering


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
        for _ in [None] * 40:  # a loop over a list is unrolled
            x = (x + x[::-1]) * 0.5 + x.T * x * 0.01
        return x

    steps = lowered(diffuse, (6, 6)).steps
    assert sum(len(list(scalar.walk(step.body))) for step in steps) < 40 * 20
    x = random((6, 6)) / 10
    assert_allclose(tg.jit(diffuse)(x), diffuse(x), rtol=1e-12)


@pytest.mark.sampled(4)
def test_a_long_chain_needs_no_recursion():
    def count(x):
        for _ in [None] * 1500:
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


def convolve(x, w, pad):
    (channel, k), length = map(tg.reduce_axis, w.shape[1:]), x.shape[-1]

    def element(out, i):
        place = i + k - pad
        term = tg.where((place >= 0) & (place < length), x[channel, place], 0)
        return tg.sum(term * w[out, channel, k], axis=(channel, k))

    return tg.compute((w.shape[0], length + 2 * pad - w.shape[-1] + 1), element)


def convolution_and_gradients(x, w, pad):
    y, pullback = tg.vjp(lambda x, w: convolve(x, w, pad), x, w)
    return y, *pullback(y * 0 + 1)


@pytest.mark.parametrize("pad", [0, 2])
@pytest.mark.parametrize("length", [100, "n"])
def test_the_loops_of_a_convolution_and_its_gradients_have_no_guards(pad, length):
    program = lowered(lambda x, w: convolution_and_gradients(x, w, pad), (4, length), (4, 4, 5))
    sums = [stage for stage in map(Stage, program.steps) if not stage.is_map]
    assert len(sums) == 3 and not any(load.guarded for s in sums for load in s.hot_loads)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("channels", [1, 3])
def test_padding_spreads_no_nan(dtype, channels):
    x, w = random((channels, 50), dtype), random((2, channels, 9), dtype)
    w[0, 0, 0] = np.nan
    gradient = tg.grad(lambda x, w: convolve(x, w, 0).real.sum())
    result = gradient(x, w)
    assert np.isnan(result[0]).tolist() == [True] * 42 + [False] * 8
    assert_close(result, interpreted(gradient)(x, w))
