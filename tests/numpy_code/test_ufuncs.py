"""Accuracy against mpmath, and special values and promotion against NumPy."""

import itertools

import numpy as np
import pytest
import ulps
from numpy.testing import assert_allclose, assert_array_equal
from support import eps, interpreted

import tecgen as tg
from tecgen.numpy.ufuncs import FORMULAS

each_ufunc = pytest.mark.parametrize("ufunc", FORMULAS, ids=lambda ufunc: ufunc.__name__)
DTYPES = ["bool", "int8", "uint8", "int64", "uint64", "float16", "float32", "float64", "complex64"]


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *itertools.product(ulps.TRUTHS, ["float32", "float64"]),
        *itertools.product(ulps.ALSO_COMPLEX, ["complex64", "complex128"]),
    ],
)
@pytest.mark.sampled(16)
def test_the_error_is_a_few_ulps(name, dtype):
    error, place = ulps.worst(name, dtype, 3000 if dtype[0] == "f" else 300)
    bounds = {**dict.fromkeys(ulps.SPECIAL, 24), "beta": 2000, "gammainc": 2000, "gammaincc": 2000}
    assert error <= (bounds.get(name, 4) if dtype == "float64" else 4), place


def test_values_that_people_rely_on_are_exact():
    n = np.arange(-22.0, 23)
    assert_array_equal(tg.jit(np.log10)(np.array([float(f"1e{k:.0f}") for k in n])), n)
    assert_array_equal(tg.jit(np.log2)(2**n), n)
    assert_array_equal(tg.jit(np.exp2)(n), 2**n)
    assert_array_equal(tg.jit(np.cbrt)(n**3), n)
    assert_array_equal(tg.jit(np.power)(abs(n), np.full(45, 3.0)), abs(n) ** 3)
    assert tg.jit(np.sin)(np.float64(1e22)) == -0.8522008497671888


@pytest.mark.parametrize("power", [-0.75, -1 / 3, 1e-3, 0.2, 0.75])
def test_a_constant_root_is_as_accurate_as_any_power(power):
    x = np.exp(np.random.default_rng(0).uniform(-708, 709, 5000))
    root = tg.jit(lambda x: x**power)
    assert_allclose(root(x), x**power, rtol=2 * eps(x.dtype))
    odd = np.array([0.0, -0.0, 5e-324, 1, -1, np.inf, -np.inf, np.nan])
    with np.errstate(all="ignore"):
        assert_array_equal(root(odd), odd**power)


@pytest.mark.parametrize("power", [-64, -7, -3, 5, 12, 63])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_whole_power_is_multiplied_out_with_no_loss(power, dtype):
    x = np.append(np.linspace(-3, 3, 1000), [0, np.inf, np.nan, 1e30]).astype(dtype)
    with np.errstate(all="ignore"):
        truth = (x.astype(np.longdouble) ** power).astype(dtype)
    tiny = np.finfo(dtype).tiny * eps(dtype) * 4
    assert_allclose(tg.jit(lambda x: x**power)(x), truth, rtol=2 * eps(dtype), atol=tiny)


def specials(dtype):
    if np.dtype(dtype).kind == "b":
        return np.array([False, True])
    if np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        return np.array([0, 1, 2, 7, 63, 64, 100, -1, -3, limits.min]).astype(dtype)
    sizes = np.array([0, 0.5, 1, 2.5, 3, np.inf])
    reals = np.concatenate([sizes, -sizes, [np.nan]])
    if np.dtype(dtype).kind == "f":
        return reals.astype(dtype)
    return np.array([complex(*pair) for pair in itertools.product(reals, repeat=2)], dtype)


def numpys(ufunc, *operands):
    """NumPy's results, or None where it has none, or would order complex numbers."""
    is_ordered = any(word in ufunc.__name__ for word in ("max", "min", "less", "greater"))
    if is_ordered and np.result_type(*operands).kind == "c":
        return None
    try:
        with np.errstate(all="ignore"):
            found = ufunc(*operands)
    except TypeError:
        return None
    return found if isinstance(found, tuple) else (found,)


def tupled(ufunc):
    return lambda *x: ufunc(*x) if ufunc.nout > 1 else (ufunc(*x),)


# C99 gives no special values for these, or NumPy's depend on how it happens to compute them.
FREE_FOR_COMPLEX = "multiply divide square reciprocal power float_power sign exp2 expm1 log1p"


@each_ufunc
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.sampled(40)
def test_special_values_are_numpys(ufunc, dtype):
    values = specials(dtype)
    if values.dtype.kind == "c" and ufunc.__name__ in FREE_FOR_COMPLEX.split():
        values = values[np.isfinite(values) & (values.real != 0) & (values.imag != 0)][::3]
    operands = [x.ravel() for x in np.meshgrid(*[values] * ufunc.nin)]
    if ufunc is np.reciprocal:  # that of the integer 0 is whatever the machine makes of inf
        operands = [x[(x != 0) | (x.dtype.kind == "f")] for x in operands]
    if ufunc is np.power and values.dtype.kind == "i":
        operands[1] &= 127
    if (expected := numpys(ufunc, *operands)) is None:
        with pytest.raises(TypeError):
            tg.jit(ufunc)(*operands)
        return
    for ours, theirs in zip(tg.jit(tupled(ufunc))(*operands), expected, strict=True):
        assert ours.dtype == theirs.dtype
        if theirs.dtype.kind in "biu":
            assert_array_equal(ours, theirs)
            continue
        # The sign of a part beside NaN is not specified, nor which of two zeros is the larger.
        is_signed = (
            ~np.isnan(theirs) & np.isfinite(operands[0].imag) & ("m" not in ufunc.__name__[:2])
        )
        is_signed &= np.isfinite(operands[0].real) | (values.dtype.kind != "c")
        slack = 16 * eps(theirs.dtype) * np.where(np.isfinite(theirs), abs(theirs), 1)
        for a, b in ((ours.real, theirs.real), (ours.imag, theirs.imag)):
            with np.errstate(invalid="ignore"):
                agrees = (
                    (abs(a) == abs(b))
                    | (abs(abs(a) - abs(b)) <= slack)
                    | (np.isnan(a) & np.isnan(b))
                )
            agrees &= ~is_signed | (np.signbit(a) == np.signbit(b))
            assert agrees.all(), [x[~agrees][:6] for x in (*operands, ours, theirs)]


@each_ufunc
@pytest.mark.sampled(8)
def test_promotion_is_numpys(ufunc):
    arrays = [np.ones(1, dtype) for dtype in DTYPES]
    others = [[]] if ufunc.nin == 1 else [[y] for y in (*arrays, True, 2, 2.0, 2j)]
    for x, rest in itertools.product(arrays, others):
        if (expected := numpys(ufunc, x, *rest)) is not None:
            found = interpreted(lambda x, rest=rest: tupled(ufunc)(x, *rest))(x)
            assert [y.dtype for y in found] == [y.dtype for y in expected], (x.dtype, rest)


def test_ufuncs_work_in_index_notation():
    def function(x):
        return tg.compute(
            3, lambda i: np.hypot(np.sin(x[i]), np.int64(2) * i) + np.clip(x[i] // 2, 0, 1)
        )

    x = np.array([0.5, 2, 7])
    assert_allclose(tg.jit(function)(x), np.hypot(np.sin(x), [0, 2, 4]) + np.array([0, 1, 1]))


def test_a_float_that_no_integer_holds_gives_the_least_one():
    x = np.array([np.nan, np.inf, -1e300, 2.9, -2.9])
    assert tg.jit(lambda x: x.astype(int))(x).tolist() == [-(2**63)] * 3 + [2, -2]
