"""Contractions over several axes, guarded ones, and triangular sums."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from layers import conv
from support import assert_close, interpreted, random, rules, wide

import tecgen as tg
from tecgen.codegen.target import Target
from tecgen.compiler.plan import Plan
from tecgen.frontend.calls.function import trace_specs
from tecgen.runtime import arrays
from tecgen.schedules.choose import choose


def numpys_conv(x, w, stride=1):
    size = w.shape[-1]
    padded = np.pad(wide(x), [(0, 0), (0, 0), *[(size // 2,) * 2] * 2])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size), (2, 3))
    return np.einsum("ncijrs,fcrs->nfij", windows[:, :, ::stride, ::stride], wide(w))


SHAPES = [
    ((2, 5, 19, 23), (9, 5, 3, 3), 1),
    ((9, 70, 5, 7), (16, 70, 3, 3), 1),
    ((1, 3, 40, 45), (13, 3, 7, 7), 2),
    ((1, 2, 3, 1100), (5, 2, 3, 3), 3),
    ((3, 700, 4, 4), (400, 700, 3, 3), 1),
    ((5, 300, 13, 13), (20, 300, 1, 1), 2),
]


@pytest.mark.sampled(12)
@pytest.mark.parametrize("dtype", ["float32", "complex128", "int16"])
@pytest.mark.parametrize(("image", "filters", "stride"), SHAPES)
def test_a_convolution(image, filters, stride, dtype):
    x, w = random(image, dtype), random(filters, dtype)
    expected = numpys_conv(x, w, stride)
    assert_close(tg.jit(conv)(x, w, stride), expected.astype(int) if dtype == "int16" else expected)


@pytest.mark.parametrize(("stride", "operand"), [*itertools.product([1, 2], [0, 1])])
def test_its_gradients_are_packed_too(stride, operand):
    x, w = random((3, 17, 14, 15), "float32"), random((20, 17, 3, 3), "float32")
    g = random(numpys_conv(x, w, stride).shape, "float32")
    gradient = tg.grad(lambda x, w, g: (conv(x, w, stride) * g).sum(), operand)
    assert "PackedContraction" in rules(gradient, x, w, g)
    for seed in (1, 2):  # it is linear in each operand
        moved = [x, w]
        moved[operand] = random(moved[operand].shape, seed=seed)
        found = np.vdot(gradient(x, w, g), moved[operand])
        assert found == pytest.approx(np.vdot(numpys_conv(*moved, stride), g), rel=1e-4)


@pytest.mark.parametrize(("size", "window"), [(40, 3), (39, 3), (41, 5)])
@pytest.mark.sampled(12)
def test_each_phase_of_a_large_strided_gradient_sums_only_its_own_taps(size, window):
    x, w = random((4, 32, size, size)), random((96, 32, window, window))
    g = random(numpys_conv(x, w, 2).shape)
    gradient = tg.grad(lambda x, w, g: (conv(x, w, 2) * g).sum())
    assert rules(gradient, x, w, g).count("PackedContraction") >= 3
    assert np.vdot(gradient(x, w, g), x) == pytest.approx(np.vdot(numpys_conv(x, w, 2), g))


def summed(shape, term, *extents):
    axes = [*map(tg.reduce_axis, extents)]
    return tg.compute(shape, lambda *at: tg.sum(term(*at, *axes), axis=axes))


def channels_last(x, w):
    (n, height, width, c), f = x.shape, w.shape[-1]
    shape = (n, height - 2, width - 2, f)
    return summed(shape, lambda b, i, j, o, r, s, k: x[b, i + r, j + s, k] * w[r, s, k, o], 3, 3, c)


def grouped(x, w):
    shape = (x.shape[0], 24, x.shape[2] - 2)
    return summed(shape, lambda b, o, i, c, r: x[b, o // 8 * 6 + c, i + r] * w[o, c, r], 6, 3)


def circular(x, w):
    n = x.shape[1]
    return summed((9, n), lambda o, i, c, r: x[c, (i + 2 * r - 3) % n] * w[o, c, r], 6, 4)


def guarded_terms(x, w):
    def term(o, i, c, r):
        return tg.where(i + r >= 2, x[c, i + r - 2] * w[o, c, r], 0)

    return summed((9, x.shape[1] - 1), term, 6, 4)


def lower_triangle(x, y):
    def element(i, j):
        k = tg.reduce_axis(i + 1)
        return tg.sum(x[i, k] * y[k, j], axis=k)

    return tg.compute((x.shape[0], y.shape[1]), element)


STRUCTURES = [
    (channels_last, [(2, 9, 8, 7), (3, 3, 7, 21)]),
    (grouped, [(2, 18, 50), (24, 6, 3)]),
    (circular, [(6, 70), (9, 6, 4)]),
    (guarded_terms, [(6, 70), (9, 6, 4)]),
    (lower_triangle, [(130, 130), (130, 90)]),
    (lambda x, y: np.einsum("aibj,jcid->abcd", x, y), [(5, 6, 7, 8), (8, 9, 6, 11)]),
    (lambda x, y: np.einsum("aij,jbi->ab", x, y), [(33, 6, 40), (40, 37, 6)]),
]


@pytest.mark.parametrize(("function", "shapes"), STRUCTURES)
def test_any_contraction_is_tiled_and_an_infinity_reaches_only_its_own_sums(function, shapes):
    x, y = (random(shape, "float32") for shape in shapes)
    assert {"PackedContraction", "SmallProducts"} & {*rules(function, x, y)}
    y.flat[y.size // 3] = np.inf
    assert_close(tg.jit(function)(x, y), interpreted(function)(x, y))


@pytest.mark.sampled(8)
@pytest.mark.parametrize(("vector_bytes", "pick"), [(16, 0), (32, 1), (64, 2), (32, 3)])
@pytest.mark.parametrize("is_fixed", [True, False])
def test_other_knobs_and_run_time_sizes(vector_bytes, pick, is_fixed):
    x, w = random((3, 41, 9, 37), "float32"), random((11, 41, 3, 3), "float32")
    specs = [x, w] if is_fixed else [tg.Spec([*"nchw"], "f4"), tg.Spec([*"fc", 3, 3], "f4")]

    def chooser(program, target):
        for choice in choose(program, target):
            offered = choice.rule.knobs(choice.subject, target)
            yield replace(choice, knobs={n: v[pick % len(v)] for n, v in offered.items()})

    target, sizes = (
        Target(None, None, vector_bytes, 16),
        dict(zip("nchwf", (*x.shape, 11), strict=True)),
    )
    plan = Plan("conv", trace_specs(conv, specs), lambda *xs: [*chooser(*xs)], target, sizes)
    assert_close(plan.run([x, w], arrays.NUMPY)[0], numpys_conv(x, w))
    if not is_fixed:
        empty = plan.resized(sizes | {"c": 0}).run([x[:, :0], w[:, :0]], arrays.NUMPY)
        assert not empty[0].any()


def prefix(reducer, extent):
    def function(x):
        def element(i):
            k = tg.reduce_axis(extent(i, x.shape[1]))
            return reducer(x[i, k], axis=k)

        return tg.compute(x.shape[:1], element)

    return function


@pytest.mark.parametrize("name", ["sum", "max", "prod"])
@pytest.mark.parametrize(
    "extent",
    [lambda i, n: i + 1, lambda i, n: n - i, lambda i, n: i // 2 + 1],
    ids=["rising", "falling", "half"],
)
def test_an_extent_depends_on_an_outer_index(name, extent):
    x = 1 + random((99, 99)) / 9
    rows = [row[: extent(i, 99)].copy() for i, row in enumerate(x)]
    for i, row in enumerate(x):
        row[extent(i, 99) :] = np.nan
    function = prefix(getattr(tg, name), extent)
    assert "Triangular" in rules(function, x)
    assert_close(tg.jit(function)(x), np.array([*map(getattr(np, name), rows)]))


def test_a_triangular_sum_has_a_triangular_gradient_and_may_be_empty():
    strict, x = prefix(tg.sum, lambda i, n: i), np.full((60, 60), 2.0)
    assert tg.jit(strict)(x).tolist() == [*range(0, 120, 2)]
    assert_close(tg.grad(lambda x: strict(x).sum())(x), np.tri(60, k=-1))
    assert rules(strict, tg.Spec(("n", "n"), "float64")) == ["Triangular"]


def test_an_extent_is_checked():
    with pytest.raises(ValueError, match="can leave axis 1"):
        tg.jit(prefix(tg.sum, lambda i, n: i + 2))(random((5, 5)))
    with pytest.raises(TypeError, match="not on data"):
        tg.jit(lambda x: tg.compute(3, lambda i: tg.reduce_axis(x[i])))(np.arange(3))
