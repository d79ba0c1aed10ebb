"""Compiled random programs against the interpreter. TECGEN_TEST_SEEDS=START:STOP runs others."""

import math
import os

import numpy as np
import pytest
from support import LAYOUTS, eps, random

import tecgen as tg
from tecgen import lowering
from tecgen.ir.interpreter import interpret
from tecgen.jit.function import trace_specs

SEEDS = range(*map(int, os.environ.get("TECGEN_TEST_SEEDS", "0:200").split(":")))
SIZES = [0, *[1, 2, 3, 3, 4, 5, 7, 8, 9, 16, 17] * 3, 33, 33, 70, 70, 130, 300, 1100]
DTYPES = ["float32", "float32", "float64", "float64", "complex64", "complex128", "int32", "int64"]


class Generator:
    """Draws a program step by step. The same seed replays it, first to find its inputs."""

    def __init__(self, seed, new_input):
        self.rng, self.new_input = np.random.default_rng(seed), new_input
        self.dtype = self.pick(DTYPES)

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def size(self, alongside=1):
        return self.pick([size for size in SIZES if size * alongside <= 100_000] or [1])

    def input(self, shape):
        mixed = self.rng.random() < 0.1
        return self.new_input(tuple(shape), self.pick(DTYPES) if mixed else self.dtype)

    def program(self):
        shape = []
        for _ in range(self.pick([0, 1, 1, 2, 2, 2, 3, 3, 4])):
            shape.append(self.size(math.prod(max(size, 1) for size in shape)))
        values = [self.input(shape)]
        steps = [self.unary, self.binary, self.view, self.reduction, self.product, self.notation]
        for _ in range(self.rng.integers(1, 6)):
            x = values[-1] if self.rng.random() < 0.75 else self.pick(values)
            values.append(self.pick([*steps, self.join])(x))
        return values[-1], self.pick(values)

    def unary(self, x):
        return self.pick(
            [
                lambda: -x.conj(),
                lambda: x * x + x,
                lambda: tg.sqrt(abs(x) + 1),
                lambda: tg.exp(x / (abs(x) + 1)),
                lambda: tg.log(abs(x) + 2),
                lambda: (x / (1 + abs(x))) ** 3,
                lambda: tg.maximum(x.real, x.imag),
                lambda: x * 1j,
                lambda: tg.where(x.real > 0, x, 2 * x),
            ]
        )()

    def binary(self, x):
        shape = [size if self.rng.random() < 0.7 else 1 for size in x.shape]
        y = self.input(shape[self.pick([0, 0, 1]) :])
        return self.pick([lambda: x + y, lambda: y - x, lambda: x * y, lambda: x / (abs(y) + 1)])()

    def view(self, x):
        keys = [slice(None), slice(None), slice(1, None), slice(None, None, -1), slice(0, -1, 2)]
        return self.pick(
            [
                lambda: tg.transpose(x, tuple(self.rng.permutation(x.ndim).tolist())),
                lambda: x.T,
                lambda: x[tuple(self.pick(keys) for _ in x.shape)],
                lambda: x.reshape(x.shape[::-1]),
                lambda: x.T.reshape(math.prod(x.shape)),
                lambda: x[None, ..., -1] if x.ndim and x.shape[-1] else x[..., None],
            ]
        )()

    def reduction(self, x):
        axes = tuple(axis for axis in range(x.ndim) if self.rng.random() < 0.55)
        options = {"axis": axes, "keepdims": self.pick([True, False])}
        order = self.pick([2, 2, 1, 3, 0.5, 7.5, math.inf])
        choices = [
            lambda: x.sum(**options),
            lambda: tg.vector_norm(x, ord=order, **options),
            lambda: (1 + x / (1 + abs(x)) / 4096).prod(**options),
        ]
        if all(x.shape[axis] for axis in axes):
            choices += [lambda: x.real.max(**options), lambda: x - x.mean(axes, keepdims=True)]
        return self.pick(choices)()

    def product(self, x):
        if x.ndim == 0:
            return x * x
        flip_x, flip_y = (x.ndim > 1 and self.pick([False, False, True]) for _ in "xy")
        depth = x.shape[-2 if flip_x else -1]
        core = [depth, self.size(max(math.prod(x.shape) // 20, depth, 1))]
        if self.rng.random() < 0.25:
            return tg.matmul(x, self.input([depth]), flip_x)
        batch = self.pick([(), x.shape[:-2]])
        y = self.input([*batch, *(core[::-1] if flip_y else core)])
        return tg.matmul(x, y, flip_x, flip_y, alpha=self.pick([1, 1, -2]))

    def join(self, x):
        if math.prod(x.shape) > 30_000:
            return x
        if x.ndim == 0 or self.pick([True, False]):
            return tg.stack([x, self.input(x.shape), -x], self.pick([0, -1]))
        axis = int(self.rng.integers(x.ndim))
        other = [self.pick([0, 1, 3, 9]) if a == axis else n for a, n in enumerate(x.shape)]
        return tg.concatenate([self.input(other), x], axis)

    def notation(self, x):
        if x.ndim == 0 or 0 in x.shape:
            return x
        n, taps = x.shape[-1], self.pick([1, 3, 5, 12])
        w, k = self.input([taps]), tg.reduce_axis(taps)

        def padded(*at):
            j = at[-1] + k - taps // 2
            return tg.sum(tg.where((j >= 0) & (j < n), x[*at[:-1], j] * w[k], 0), axis=k)

        def circular(*at):
            return tg.sum(x[*at[:-1], (at[-1] - 2 * k) % n] * w[k], axis=k) + at[0]

        def clamped(*at):
            return x[*at[:-1], tg.minimum(at[-1] + 2, n - 1)] - x[*at[:-1], at[-1] // 2]

        return tg.compute(x.shape, self.pick([padded, circular, clamped]))


def draw(seed):
    """A function, and arrays for it."""
    arrays = []

    def make(shape, dtype):
        arrays.append(random(shape, dtype, seed=len(arrays)))
        return tg.compute(shape, lambda *_: np.dtype(dtype).type(0))

    trace_specs(lambda: Generator(seed, make).program(), [])

    def function(*tensors):
        given = iter(tensors)
        return Generator(seed, lambda *_: next(given)).program()

    return function, arrays


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.sampled(3)
def test_compiled_program_agrees_with_the_interpreter(seed):
    function, arrays = draw(seed)
    program = trace_specs(function, arrays).program
    expected = interpret(program, arrays)

    layouts = list(LAYOUTS.values())
    results = tg.jit(function)(
        *(layouts[(seed + n) % len(layouts)](x) for n, x in enumerate(arrays))
    )

    # Sums cancel, so the error is judged against the largest value on the way.
    steps = interpret(type(program)(program.inputs, tuple(program.steps)), arrays)
    inexact = [x for x in [*steps, *arrays] if x.dtype.kind in "fc"]
    unit = max((eps(x.dtype) for x in inexact), default=0)
    peak = max((np.max(abs(x), initial=1, where=np.isfinite(x)) for x in inexact), default=0)
    for result, truth in zip(results, expected, strict=True):
        assert (result.shape, result.dtype) == (truth.shape, truth.dtype)
        np.testing.assert_allclose(result, truth, rtol=0, atol=200 * unit * float(peak))


@pytest.mark.parametrize("seed", SEEDS[:60])
def test_lowering_keeps_the_meaning(seed):
    function, arrays = draw(seed)
    program = trace_specs(function, [x.astype(np.result_type(x, float)) for x in arrays]).program
    arrays = [x.astype(node.dtype) for x, node in zip(arrays, program.inputs, strict=False)]
    lowered = lowering.lower(program)
    shapes = [[getattr(size, "hint", size) for size in node.shape] for node in lowered.inputs]
    results = interpret(lowered, list(map(np.reshape, arrays, shapes)))
    for result, truth in zip(results, interpret(program, arrays), strict=True):
        np.testing.assert_allclose(result.ravel(), truth.ravel(), rtol=1e-7, atol=1e-7)
