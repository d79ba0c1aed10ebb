"""What makes a function be traced again, and what does not."""

import dataclasses
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import random

import tecgen as tg
import tecgen.numpy as tnp


def test_a_new_batch_size_for_vmap_neither_traces_nor_compiles(traces):
    run = tg.jit(tg.vmap(lambda a, x, w: np.linalg.solve(a, x * w), (0, 0, None)))
    for count, n in enumerate([3, 1, 0, 2, 1000, 33]):
        compiles, a, x = tg.cache_info().compiles, random((n, 3, 3)), random((n, 3))
        assert_allclose(run(a, x, np.ones(3)), np.linalg.solve(a, x[..., None])[..., 0])
        assert not count or tg.cache_info().compiles == compiles
    assert len(traces) == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[1:] - x[:-1],
        lambda x: np.roll(x[:, 0], 5) + np.roll(x.ravel(), -9)[::3],
        lambda x: np.roll(x.ravel(), 11) * 2,
        lambda x: x.sum(0) / len(x),
        lambda x: x.sum(0) * (1 / x.shape[0]),
        lambda x: x.reshape(x.shape[0], 1, -1).mean(0),
        lambda x: x[-1] + x[::2].max(0),
        lambda x: tnp.arange(x.shape[0])[:, None] * x,
        lambda x: np.cumsum(np.diff(x, axis=0), 0)[5:] * np.pad(x, ((0, 2), (0, 0)))[8:],
    ],
)
def test_a_new_batch_size_for_jit_compiles_once_more(function):
    run = tg.jit(function)
    for count, n in enumerate([300, 310, 321, 296, 7]):
        compiles = tg.cache_info().compiles
        assert_allclose(run(x := random((n, 3))), function(x))
        assert count < 2 or n == 7 or tg.cache_info().compiles == compiles


def swallowing(x):
    try:
        return x * (2 if x.shape[0] > 50 else 3)
    except TypeError:
        return x


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * len(x),
        lambda x: x * (x.shape[0] % 2 == 0),
        lambda x: x * isinstance(x.shape[0], int),
        lambda x: x * len(f"{x.shape[0]}"),
        lambda x: x * math.sqrt(x.size),
        lambda x: np.squeeze(x[39:]),
        lambda x: x[39:] + x[:1],
        lambda x: x * np.array_equal(0 * x, np.zeros((41, 3))),
        lambda x: x[:41].mean(0),
        lambda x: (x * 9).astype("int8") * x.shape[0],
        lambda x: np.clip(x.astype("int32"), 0, x.shape[0]),
        lambda x: x.astype("float32") * np.prod(x.shape),
        lambda x: x.astype("float32") * (np.int64(2) * x.shape[0]),
        lambda x: x * (x.shape[0] * 10**18),
        swallowing,
    ],
)
@pytest.mark.sampled(8)
def test_a_function_that_depends_on_the_batch_size_sees_it(function):
    run = tg.jit(function)
    for x in (random((n, 3)) for n in (101, 40, 41, 100)):
        found, expected = run(x), function(x)
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
        assert_allclose(found, expected)


def test_a_size_that_is_too_short_gets_its_own_error():
    run = tg.jit(lambda x: x[50])
    assert run(np.arange(100)) == 50
    with pytest.raises(IndexError, match="off axis 0, whose length is 40"):
        run(np.arange(40))


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (lambda x, dt: x * dt + (1 - dt**2 / 2), "float32"),
        (lambda x, dt: np.where(x > dt, dt, np.exp(-dt * x)), "float32"),
        (lambda x, dt: x * np.sqrt(dt), "int32"),
        (lambda x, dt: tnp.array([[1, dt], [0, 1]]) @ x.clip(-dt, dt), "float64"),
        (lambda x, dt: x * dt * 1j, "complex64"),
    ],
)
def test_a_new_float_does_not_trace_and_keeps_its_promotion(function, dtype, traces):
    run, x = tg.jit(function), random((2,), dtype)
    for dt in (0.1, 0.25, 3.0):
        assert run(x, dt).dtype == function(x, dt).dtype
        assert_allclose(run(x, dt), function(x, dt), rtol=1e-6)
    assert len(traces) == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x, dt: x * isinstance(dt, float) * dt,
        lambda x, dt: x * (dt if type(dt) is float and dt > 1 else 7),
        lambda x, dt: x * (2 if dt > 1 else 3),
        lambda x, dt: x * math.cos(dt),
        lambda x, dt: x * ((dt > 0) + (dt > 1) * 0.5),
        lambda x, dt: x * dt.conjugate() * (1 + hasattr(dt, "shape")),
        lambda x, dt: x * len(str(dt)),
        lambda x, dt: x * {0.25: 1, 3.0: 2}[dt],
        lambda x, dt: x * (-dt) ** 0.5,
        lambda x, dt: np.clip(x, -dt, dt),
        lambda x, dt: x * tnp.asarray(dt),
        lambda x, dt: x @ np.array([[1, dt], [0, 1]]),
    ],
)
def test_a_function_that_needs_a_float_gets_it(function):
    run, x = tg.jit(function), np.float32([1, 2])
    for dt in (0.25, 3.0):
        assert run(x, dt).dtype == function(x, dt).dtype
        assert_allclose(run(x, dt), function(x, dt), rtol=1e-6)


def test_only_the_float_that_is_branched_on_is_static(traces):
    run = tg.jit(lambda x, a, b: x * a if b > 0 else x)
    run(np.ones(2), 1.0, 1.0), run(np.ones(2), 2.0, 1.0)
    count = len(traces)
    assert run(np.ones(2), 5.0, 1.0).tolist() == [5, 5] and len(traces) == count
    assert run(np.ones(2), 5.0, -1.0).tolist() == [1, 1]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, dt: x * math.cos(dt),
        lambda x, dt: tg.scan(lambda c, y: (np.array([[1, dt], [0, 1]]) @ c + y, None), x[0], x)[0],
    ],
)
def test_a_float_that_is_needed_does_not_compile_for_each_value(function):
    run, x = tg.jit(function), np.ones((1, 2))
    run(x, 0.25), run(x, 0.5)
    compiles = tg.cache_info().compiles
    for dt in (0.75, 2.5):
        assert_allclose(run(x, dt), x * math.cos(dt) if run(x, dt).ndim > 1 else [2 + dt, 2])
    assert tg.cache_info().compiles == compiles


@dataclasses.dataclass
class Line:
    slope: object
    names: list


def test_arguments_and_results_are_trees(traces):
    run = tg.jit(lambda line, xs: [Line(line.slope * xs["x"], line.names), None])
    for slope in (2, 3):
        found, nothing = run(Line(np.float64(slope), ["a"]), {"x": np.ones(2)})
        assert (found.slope.tolist(), found.names, nothing) == ([slope] * 2, ["a"], None)
    assert len(traces) == 1
    assert tg.grad(lambda line: line.slope**2)(Line(3.0, [])) == Line(6, [])


def test_an_object_whose_arrays_are_needed_as_constants_stays_whole():
    @dataclasses.dataclass(eq=False)
    class Masked:
        mask: np.ndarray

    run = tg.jit(lambda x, holder: x[holder.mask])
    assert_array_equal(run(np.arange(3), Masked(np.array([True, False, True]))), [0, 2])


def test_a_list_of_numbers_is_taken_for_a_mistake():
    with pytest.raises(TypeError, match=r"np.asarray\(x\)"):
        tg.jit(lambda x: 2 * x)([1.0, 2.0])


def test_pytorch_differentiates_one_trace_at_any_batch_size():
    torch = pytest.importorskip("torch")
    run = tg.jit(lambda x, by: ((x[1:] - x[:-1]) ** 2).sum() * by)
    for n in (40, 50):
        x = torch.arange(n, dtype=torch.float64, requires_grad=True)
        run(x, n / 2).backward()
        assert x.grad.tolist() == [-n, *[0] * (n - 2), n]
