import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_close, random, wide

import tecgen as tg


def factors(shape, dtype):
    """Near 1 in size, so that the product of all of them is neither 0 nor infinite."""
    return (1 + random(shape, dtype) / 10) * np.sign(random(shape, seed=1)).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("axis", [None, 0, 1, -1, [0, 1]])
@pytest.mark.parametrize("keep", [False, True])
def test_prod_over_axes(call, dtype, axis, keep):
    x = factors((10, 10, 5), dtype)
    expected = np.prod(wide(x), tuple(axis) if isinstance(axis, list) else axis, keepdims=keep)
    result = call(tg.prod, x, axis=axis, keepdim=keep)
    assert (result.dtype, result.shape) == (dtype, expected.shape)
    assert_allclose(result, expected, rtol=2e-7)


@pytest.mark.parametrize("keep", [False, True])
def test_prod_casts_before_it_multiplies(call, keep):
    x = 1 + 3 * abs(random((10, 10, 5), "float32"))
    expected = np.prod(x.astype(np.int64), 1, keepdims=keep)
    assert expected.min() > 0
    assert_array_equal(call(tg.prod, x, dim=1, keepdim=keep, dtype="int64"), expected, strict=True)


@pytest.mark.parametrize(
    ("shape", "axis", "meaning"),
    [
        ((10, 5, 9, 9), np.array([1, 2]), (1, 2)),
        ((10, 10, 9, 9), [0, np.array([1]), np.array([2])], (0, 1, 2)),
        ((10, 1, 5), np.zeros(0, np.int32), ()),
        ((10, 1, 5), [], ()),
        ((10, 0, 5), None, None),
        ((10, 0, 5), np.int64(1), 1),
    ],
)
def test_prod_takes_axes_in_any_form(call, shape, axis, meaning):
    x = factors(shape, "float64")
    assert_allclose(call(tg.prod, x, axis=axis), np.prod(x, meaning), rtol=1e-13, strict=True)


@pytest.mark.parametrize("axis", [None, 1, -1, (0, 1)])
def test_prod_aliases(axis):
    x = factors((10, 10, 5), "float32")
    expected = tg.prod(x, axis)
    for function in (
        lambda x: tg.prod(input=x, dim=axis),
        tg.jit(lambda x: tg.prod(input=x, dim=axis)),
        tg.jit(lambda x: x.prod(dim=axis)),
        tg.jit(lambda x: x.prod(axis=axis, keepdims=False)),
    ):
        assert_array_equal(function(x), expected)


def test_prod_fills_and_returns_out():
    x, out = np.full((10, 10, 5), 2.5, np.float32), np.empty((10, 1, 5), np.int64)
    assert tg.prod(input=x, dim=1, keepdim=True, dtype="int64", out=out) is out
    assert (out == 1024).all()
    with pytest.raises(TypeError, match="out= cannot be used while tracing"):
        tg.jit(lambda x: tg.prod(x, 1, True, "int64", out=out))(x)


@pytest.mark.parametrize(
    ("dtype", "options", "error", "message"),
    [
        (bool, {}, TypeError, "x is bool"),
        (float, {"axis": 1.5}, TypeError, "axis must be an integer, not 1.5"),
        (float, {"axis": "bool"}, TypeError, "axis must be an integer"),
        (float, {"axis": np.array([1.0])}, TypeError, "axis must be an integer"),
        (float, {"dtype": "bool"}, TypeError, "dtype='bool'"),
        (float, {"dtype": "decimal"}, TypeError, "not a dtype"),
        (float, {"axis": [1, 1]}, ValueError, "twice"),
        (float, {"axis": 1, "dim": 1}, TypeError, "same option"),
        (float, {"axes": 1}, TypeError, "unexpected keyword"),
    ],
)
def test_prod_refuses(call, dtype, options, error, message):
    with pytest.raises(error, match=f"prod: .*{message}"):
        call(tg.prod, np.ones((2, 2, 4), dtype), **options)


def test_prod_refuses_a_list(call):
    with pytest.raises(TypeError, match=r"np\.asarray"):
        call(tg.prod, [1])


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "int16", "uint8"])
@pytest.mark.parametrize("axis", [None, 0])
@pytest.mark.sampled(12)
def test_reductions_match_numpy(name, dtype, axis):
    x = random((37, 21), dtype)
    expected = getattr(np, name)(wide(x), axis)
    assert_close(getattr(tg, name)(x, axis), expected, getattr(np, name)(x).dtype)


def test_extremes_keep_nan_and_infinity():
    x = np.array([[np.nan, *[1] * 20], [-np.inf] * 21], np.float32)
    assert_array_equal(tg.max(x, 1), [np.nan, -np.inf])
    assert_array_equal(tg.min(-x, 1), [np.nan, np.inf])


def test_reductions_of_nothing():
    assert tg.sum(np.zeros(0)) == 0
    assert np.isnan(tg.mean(np.zeros(0)))
    with pytest.raises(ValueError, match="length 0 has no maximum"):
        tg.max(np.zeros(0))


@pytest.mark.parametrize("length", [19, 22])
def test_conditions_are_counted_in_the_few_lanes_that_a_row_leaves(length):
    """LLVM took for ever over this for AVX-512, so it is compiled for that on any machine."""
    ranked = tg.lower(lambda x: np.argsort(x, 0), np.ones((length, 4)), target="cpu:x86-64-v4")
    assert "zmm" in ranked.source
