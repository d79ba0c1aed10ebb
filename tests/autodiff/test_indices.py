"""Adjoints of index maps against brute-force scatter-add."""

import itertools
import operator
import os

import numpy as np
import pytest
from support import interpreted, random, rules

import tecgen as tg
from tecgen.frontend.calls.function import trace_specs
from tecgen.ir import index as ix
from tecgen.ir.graph import Compute
from tecgen.ir.interpreter import interpret
from tecgen.transforms import lowering

SEEDS = range(*map(int, os.environ.get("TECGEN_TEST_SEEDS", "0:400").split(":")))


def random_index(rng, count, depth):
    """A function of ``count`` indices and a namespace that has ``minimum`` and ``maximum``."""
    if depth == 0 or rng.random() < 0.2:
        which, number = rng.integers(count + 1), int(rng.integers(-2, 4))
        return lambda xp, at: at[which] if which < count else at[0] * 0 + number
    a, b = (random_index(rng, count, depth - 1) for _ in "ab")
    kind = rng.choice(
        ["add", "add", "sub", "scale", "floordiv", "mod", "mul", "minimum", "maximum"]
    )
    if kind in ("minimum", "maximum"):
        return lambda xp, at: getattr(xp, kind)(a(xp, at), b(xp, at))
    if kind in ("add", "sub", "mul"):
        return lambda xp, at: getattr(operator, kind)(a(xp, at), b(xp, at))
    number = int(rng.choice([-2, 2, 3, 4, 5]))
    return lambda xp, at: getattr(operator, "mul" if kind == "scale" else kind)(a(xp, at), number)


@pytest.mark.parametrize("seeds", [SEEDS[n::8] for n in range(8)], ids=str)
@pytest.mark.sampled(8)
def test_a_random_index_map_has_the_adjoint_of_scatter_add(seeds):
    for seed in seeds:
        check_random_map(seed)


def check_random_map(seed):
    rng = np.random.default_rng(seed)
    box, shape = (rng.integers(1, 7, rng.integers(1, most)).tolist() for most in (4, 3))
    maps = [random_index(rng, len(box), 3) for _ in shape]

    def gather(x):
        def element(*at):
            indices = [index(tg, at) for index in maps]
            inside = [(i >= 0) & (i < n) for i, n in zip(indices, shape, strict=True)]
            return tg.where(inside[0] & inside[-1], x[tuple(indices)], 0)

        return tg.compute(box, element)

    def pull_back(x, w):
        return tg.vjp(gather, x)[1](w)[0]

    w, expected = rng.integers(1, 1000, box).astype(float), np.zeros(shape)
    for at in itertools.product(*map(range, box)):
        indices = tuple(index(np, at) for index in maps)
        if all(0 <= i < n for i, n in zip(indices, shape, strict=True)):
            expected[indices] += w[at]
    run = tg.jit if seed % 20 == 0 else interpreted
    np.testing.assert_array_equal(run(pull_back)(expected * 0, w), expected, f"seed {seed}")


def convolve(x, w, stride=1, dilation=1):
    k = tg.reduce_axis(w.shape[0])
    length = (x.shape[0] - dilation * (w.shape[0] - 1) - 1) // stride + 1
    return tg.compute(length, lambda i: tg.sum(x[stride * i + dilation * k] * w[k], axis=k))


def convolve_2d(x, w):
    k, m = map(tg.reduce_axis, w.shape)
    shape = [a - b + 1 for a, b in zip(x.shape, w.shape, strict=True)]
    return tg.compute(shape, lambda i, j: tg.sum(x[i + k, j + m] * w[k, m], axis=(k, m)))


def filtered(edge):
    def function(x, w):
        k, n = tg.reduce_axis(w.shape[0]), x.shape[0]
        return tg.compute(n, lambda i: tg.sum(x[edge(i + k - 2, n)] * w[k], axis=k))

    return function


PATTERNS = {
    "reshape": (lambda x: x.reshape(15, 8, 7), (4, 6, 35)),
    "flatten": (lambda x: x.reshape(-1), (9, 10, 11)),
    "unflatten": (lambda x: x.reshape(9, 10, 11), (990,)),
    "transposed reshape": (lambda x: x.T.reshape(24, 35), (30, 28)),
    "slice": (lambda x: x[3::2, ::-1], (40, 30)),
    "broadcast": (lambda x, y: x[:, None] * y, (40,), (30,)),
    "concatenate": (lambda x, y: tg.concatenate([x, y, x], 1), (20, 30), (20, 7)),
    "convolution": (convolve, (500,), (9,)),
    "strided convolution": (lambda x, w: convolve(x, w, stride=4), (500,), (9,)),
    "dilated convolution": (lambda x, w: convolve(x, w, dilation=3), (500,), (9,)),
    "strided and dilated convolution": (lambda x, w: convolve(x, w, 4, 3), (500,), (9,)),
    "2-D convolution": (convolve_2d, (30, 40), (3, 5)),
    "circular convolution": (filtered(operator.mod), (500,), (9,)),
    "clamped convolution": (
        filtered(lambda i, n: tg.minimum(tg.maximum(i, 0), n - 1)),
        (500,),
        (9,),
    ),
    "repeat": (lambda x: tg.compute(900, lambda i: x[i // 3]), (300,)),
    "tile": (lambda x: tg.compute(900, lambda i: x[i % 300]), (300,)),
    "shuffle": (lambda x: tg.compute(1000, lambda i: x[(i * 7919 + 5) % 1000]), (1000,)),
    "shuffle with repeats": (lambda x: tg.compute(1000, lambda i: x[i * 6 % 1000]), (1000,)),
    "product": (tg.prod, (5000,)),
}


def terms(function, arrays):
    """The number of loop iterations in each stage that does more than move data or add."""
    program = lowering.lower(trace_specs(function, arrays).program)
    stages = [step for step in program.steps if isinstance(step, Compute)]
    return [
        ix.estimate(ix.product(s.shape)) * max([1, *(ix.estimate(r.length) for r in s.reductions)])
        for s in stages
    ]


@pytest.mark.parametrize("name", PATTERNS)
def test_backward_work_is_within_a_small_constant_of_forward_work(name):
    function, *shapes = PATTERNS[name]
    arrays = [random(shape) for shape in shapes]
    w = random(interpreted(function)(*arrays).shape)

    def pull_back(w, *operands):
        return tg.vjp(function, *operands)[1](w)

    forward = max(sum(terms(function, arrays)), *(x.size for x in arrays))
    assert max(terms(pull_back, [w, *arrays])) <= 2 * forward
    assert sum(terms(pull_back, [w, *arrays])) <= 8 * forward


@pytest.mark.parametrize("name", [name for name in PATTERNS if name != "product"])
@pytest.mark.sampled(8)
def test_a_pullback_is_the_adjoint_of_a_linear_map(name):
    function, *shapes = PATTERNS[name]
    x, *others = [random(shape) for shape in shapes]
    y, pullback = tg.vjp(function, x, *others)
    w, offset = random(y.shape), interpreted(function)(x * 0, *others)
    assert np.vdot(pullback(w)[0], x) == pytest.approx(np.vdot(w, y - offset))


@pytest.mark.parametrize("length", [0, 1, 7, 70])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[1:].reshape(-1)[::2],
        lambda x: x.T.reshape(-1),
        lambda x: tg.concatenate([x, x[::-1]]),
        lambda x: x.prod(axis=0),
    ],
)
def test_an_adjoint_holds_for_every_run_time_size(function, length):
    gradient = tg.grad(lambda x: tg.squared_l2_norm(function(x)))
    x = 1 + random((length, 3)) / 4
    (result,) = interpret(trace_specs(gradient, [tg.Spec(("n", 3), float)]).program, [x])
    np.testing.assert_allclose(result, interpreted(gradient)(x))


@pytest.mark.parametrize("index", [lambda i: i * i, lambda i: (i * 1103515245 + 1) % 2147483647])
def test_an_unsolved_map_costs_no_more_than_the_plain_sum_at_run_time_sizes(index):
    def loss(x):
        return tg.compute(x.shape, lambda i: x[index(i) % x.shape[0]]).sum()

    program = trace_specs(tg.grad(loss), [tg.Spec("n", float)]).program
    assert [str(r.length) for step in program.steps for r in step.reductions] == ["n"]
    expected = np.bincount(index(np.arange(7)) % 7, minlength=7)
    np.testing.assert_array_equal(interpret(program, [np.ones(7)])[0], expected)


def test_the_gradient_of_a_matmul_is_two_plain_contractions():
    def pull_back(x, y, g):
        return tg.vjp(tg.matmul, x, y)[1](g)

    specs = [tg.Spec(shape, "float64") for shape in [("n", 40), (40, 50), ("n", 50)]]
    assert tg.lower(pull_back, *specs).expression.splitlines()[3:] == [
        "out0[i, j] = sum(g[i, k] * y[j, k], k < 50)  # float64[n, 40]",
        "out1[i, j] = sum(g[k, j] * x[k, i], k < n)  # float64[40, 50]",
        "return out0, out1",
    ]
    assert sorted(rules(pull_back, *specs)) == ["PackedContraction", "SmallProducts"]
