"""Stages that run together on blocks of rows, and the interior of a stencil."""

import dataclasses

import numpy as np
import pytest
from layers import attention, layer_norm, softmax
from support import assert_close, random, rules, wide

import tecgen as tg
from tecgen.codegen.target import host_target
from tecgen.compiler.plan import Plan
from tecgen.frontend.calls.function import trace_specs
from tecgen.ir import index as ix, scalar
from tecgen.runtime import arrays, host
from tecgen.transforms.interior import interior_of


@pytest.fixture(autouse=True)
def _caches_of_one_size(monkeypatch):
    """They decide what is worth fusing."""
    cpu = dataclasses.replace(host.cpu(), l1_bytes=32 << 10, l2_bytes=1 << 20)
    monkeypatch.setattr(host, "cpu", lambda: cpu)
    host_target.cache_clear()
    yield
    host_target.cache_clear()


def is_fused(function, *operands):
    return "run together" in tg.lower(function, *operands).schedule


def numpys_softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def test_softmax_needs_no_scratch_for_its_rows():
    function = tg.jit(softmax)
    for rows in (2, 37, 1001):
        x = random((rows, 777), "float32")
        x[1, 5], x[-1, :9] = np.nan, -np.inf
        assert_close(function(x), numpys_softmax(wide(x)))
    plan = Plan("softmax", trace_specs(softmax, [tg.Spec((100_000, 777), "float32")]))
    assert plan._scratch_bytes < 1 << 20


def test_a_gradient_with_sums_over_both_axes():
    x, scale, shift, g = (
        random(shape, seed=n) for n, shape in enumerate([(501, 600), 600, 600, (501, 600)])
    )
    gradient = tg.grad(lambda *xs: (layer_norm(*xs) * g).sum(), (0, 1, 2))
    assert is_fused(gradient, x, scale, shift)
    spread = np.sqrt(x.var(1, keepdims=True) + 1e-5)
    y, h = (x - x.mean(1, keepdims=True)) / spread, g * scale
    dx = (h - h.mean(1, keepdims=True) - y * (h * y).mean(1, keepdims=True)) / spread
    for found, expected in zip(
        gradient(x, scale, shift), (dx, (g * y).sum(0), g.sum(0)), strict=True
    ):
        assert_close(found, expected, ulps=100)


@pytest.mark.parametrize("shape", [(6, 301, 20), (2, 3, 530, 17), (2, 1700, 12)])
def test_attention(shape):
    q, k, v = (random(shape, "float32", seed) for seed in range(3))
    assert is_fused(attention, q, k, v)
    scores = wide(q) @ wide(k).mT / shape[-1] ** 0.5
    assert_close(tg.jit(attention)(q, k, v), numpys_softmax(scores) @ v, ulps=50)


def test_what_lies_between_the_stages_can_be_a_result_too():
    def both(x):
        total = (e := tg.exp(x)).sum(1)
        return e, total, e / total[:, None] + tg.compute(x.shape, lambda i, j: i - j)

    x = random((300, 650))
    assert is_fused(both, x)
    e, total, last = tg.jit(both)(x)
    assert_close(total, np.exp(x).sum(1))
    assert_close(last, e / total[:, None] + np.subtract.outer(range(300), range(650)))


def test_rows_that_read_their_neighbours_are_not_fused():
    def mixed(x):
        total = x.sum(1, keepdims=True)
        return x / np.roll(total, 1, 0)

    x = random((300, 650))
    assert not is_fused(mixed, x)
    assert_close(tg.jit(mixed)(x), mixed(x), ulps=1e4)


READERS = {
    "wrap": lambda x, i, j, h, w: x[i % h, j % w],
    "edge": lambda x, i, j, h, w: x[np.clip(i, 0, h - 1), np.clip(j, 0, w - 1)],
    "constant": lambda x, i, j, h, w: tg.where((i >= 0) & (i < h) & (j >= 0) & (j < w), x[i, j], 0),
}


def stencil(mode):
    def function(x):
        def element(i, j):
            steps = [(0, -2), (0, 1), (-1, 0), (1, 1)]
            return sum(READERS[mode](x, i + a, j + b, *x.shape) for a, b in steps)

        return tg.compute(x.shape, element)

    return function


@pytest.mark.parametrize("mode", READERS)
def test_the_interior_has_plain_indices_along_its_rows(mode):
    (stage,) = trace_specs(stencil(mode), [tg.Spec(("h", "w"), "float32")]).program.steps
    (body,), edges = interior_of([stage.body], stage.axes)
    assert edges[stage.axes[1]] == (2, 1)
    assert not any(x.guarded or not ix.is_affine(x.indices[1]) for x in scalar.loads(body))


@pytest.mark.parametrize("mode", READERS)
def test_edges_at_any_size(mode):
    function = stencil(mode)
    general = Plan("f", trace_specs(function, [tg.Spec(("h", "w"), "f4")]), sizes={"h": 1, "w": 1})
    for h, w in [(1, 1), (2, 3), (5, 18), (4, 19), (3, 20), (7, 35), (3, 70_001)]:
        x = random((h, w), "float32")
        p = np.pad(x, 2, mode)
        expected = p[2:-2, :-4] + p[2:-2, 3:-1] + p[1:-3, 2:-2] + p[3:-1, 3:-1]
        assert_close(general.resized({"h": h, "w": w}).run([x], arrays.NUMPY)[0], expected)
        if w in (18, 35):
            assert_close(tg.jit(function)(x), expected)


def test_a_wrapped_copy_and_an_image_with_channels():
    x = random((9, 50, 3), "float32")
    assert rules(lambda x: np.roll(x, 2, 1), x) == ["Map"]
    assert_close(tg.jit(lambda x: np.roll(x, 2, 1))(x), np.roll(x, 2, 1))


@pytest.mark.parametrize("step", [-1, 2, -2, 3, 4])
@pytest.mark.parametrize("dtype", ["float32", "complex64", "bool"])
@pytest.mark.sampled(12)
def test_a_strided_row_is_read_no_further_than_it_goes(step, dtype):
    x = random((3, 129), dtype) if dtype != "bool" else random((3, 129)) > 0
    assert (tg.jit(lambda x: x[:, ::step].copy())(x) == x[:, ::step]).all()
