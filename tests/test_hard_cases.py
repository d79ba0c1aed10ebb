"""Inputs on which other libraries overflow, hang or go silently wrong. Values are closed form."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import INEXACT, eps

import tecgen as tg

f32 = np.float32


@pytest.mark.parametrize(
    ("x", "p", "expected"),
    [
        (f32([5e25, 12e25]), 2, 1.3e26),
        (np.array([8e-180, 15e-180]), 2, 1.7e-179),
        (f32([10, 20]), 40, 20),
        (np.float16([200, 210]), 2, 290),
        (np.full(4_000_000, 0.3, f32), 2, 600),
        (np.array([np.nan, 3, 1]), math.inf, np.nan),
        (np.array([[1, 1j]]), "fro", math.sqrt(2)),
        (np.array([3.0, 4, 5]), 3, 6),
    ],
)
def test_norm(call, x, p, expected):
    result = call(tg.norm, x, p=p)
    assert result.dtype == x.real.dtype
    assert_allclose(result, expected, rtol=eps(result.dtype))


@pytest.mark.parametrize("dtype", INEXACT)
@pytest.mark.parametrize("p", [2, 3, 40, -2])
@pytest.mark.parametrize(("length", "axis"), [(3, 1), (67, 1), (67, 0)])
@pytest.mark.sampled(16)
def test_norm_is_right_at_every_scale_beside_any_neighbour(dtype, p, length, axis):
    limits = np.finfo(dtype)
    scales = np.array([1, limits.max / 512, 0, limits.tiny * 512, np.nan, np.inf, 3, 1e-20, 1e20])
    x = np.repeat(scales[:, None], length, 1).astype(dtype)
    if x.dtype.kind == "c":
        x[np.isfinite(scales)] *= 0.6 + 0.8j
    result = tg.norm(x if axis else x.T.copy(), p, axis)
    assert_allclose(result, scales * length ** (1 / p), rtol=6 * eps(dtype))


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_long_norm_and_dist_survive_extreme_scales(scale):
    x = np.full(1_000_000, 0.3 * scale)
    assert_allclose([tg.norm(x), tg.dist(x, -x)], [300 * scale, 600 * scale], rtol=1e-13)


@pytest.mark.parametrize("p", [2, 1, 0, 3, math.inf, -math.inf])
def test_nan_reaches_the_norm_from_every_position(p):
    x = np.where(np.eye(45), np.nan, 1).astype(f32)
    assert np.isnan(tg.norm(x, p, 0)).all() and np.isnan(tg.norm(x, p, 1)).all()


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((3_000_001,), 0), ((1_000_003, 3), 0), ((3, 1_000_003), 1), ((2, 70_001, 20), 1)],
)
def test_float32_sums_are_accurate_along_any_axis(shape, axis):
    x = np.full(shape, 0.1, f32)
    assert_allclose(tg.sum(x, axis), shape[axis] * float(f32(0.1)), rtol=3e-7)


def test_float32_products_of_long_rows_are_accurate():
    x = np.full((20, 300_000), 0.1, f32)
    exact = 300_000 * float(f32(0.1)) ** 2
    assert_allclose(tg.matmul(x, x[0]), exact, rtol=3e-7)
    assert_allclose(tg.matmul(x, x, transpose_y=True), exact, rtol=1e-5)


def test_integer_product_is_taken_in_int64(call):
    assert call(tg.prod, np.int32([70000, 70000])) == 4_900_000_000


def test_float32_product_does_not_overflow_on_the_way(call):
    assert_allclose(call(tg.prod, f32([1e30, 1e30, 1e-30, 1e-30])), 1, rtol=1e-6)


@pytest.mark.parametrize("dtype", INEXACT)
@pytest.mark.parametrize("arrange", [np.tile, np.repeat])
def test_no_order_of_factors_overflows_a_product(dtype, arrange):
    big = 2.0 ** (np.finfo(dtype).maxexp - 8)
    row = np.append(arrange([big, 1 / big], 100), 3).astype(dtype)
    x = np.stack([row, row[::-1], row * 0, np.ones_like(row), abs(row) + 2])
    for result in (tg.prod(x, 1), tg.prod(x.T.copy(), 0)):
        assert_array_equal(result.real, [3, 3, 0, 1, np.inf])


def test_pinv_conjugates(solve_by):
    assert_allclose(solve_by(tg.pinv, np.array([[1j]])), [[-1j]], atol=1e-15)


def test_pinv_does_not_invert_float32_noise(solve_by):
    x = (0.1 * np.outer([1, 2, 3], [1, 3, 7])).astype(f32)
    assert_allclose(solve_by(tg.pinv, x).max(), 210 / 826, rtol=1e-5)


def test_pinv_of_infinity_is_nan(solve_by):
    assert np.isnan(solve_by(tg.pinv, np.array([[np.inf, 2, 5], [3, 1, 4], [2, 7, 1]]))).all()


def test_nan_matrix_leaves_its_batch_alone(solve_by):
    result = solve_by(tg.pinv, np.array([[[2, 0], [0, 2]], [[1, np.nan], [3, 4]]]))
    assert_allclose(result, [np.eye(2) / 2, np.full((2, 2), np.nan)], atol=1e-15)


def test_lstsq_with_a_zero_column_is_right_every_time(solve_by):
    x, y = np.array([[0.0, 1, 0], [0, 0, 2], [0, 1, 2], [0, 0, 0]]), np.array([1.0, 4, 5, 0])
    for _ in range(200):
        fit = solve_by(tg.lstsq, x, y)
        assert_allclose(fit.solution, [0, 1, 2], atol=1e-14)
        assert fit.rank == 2


def test_gels_notices_a_dependent_column(solve_by):
    fit = solve_by(tg.lstsq, np.outer([1, 2, 3], [0.1, 0.3]), np.array([1.0, 0, 0]), driver="gels")
    assert_allclose(fit.solution, [1 / 14, 3 / 14], rtol=1e-14)
    assert fit.rank == 1


def test_float32_line_fit_keeps_its_intercept(solve_by):
    t = np.linspace(0, 4000, 5000, dtype=f32)
    fit = solve_by(tg.lstsq, np.stack([t, np.ones_like(t)], 1), t / 2 + 100)
    assert_allclose(fit.solution, [0.5, 100], rtol=1e-4)
    assert fit.rank == 2


@pytest.mark.parametrize("driver", [None, "gels", "gelsy", "gelsd", "gelss"])
def test_lstsq_of_nan_is_nan(solve_by, driver):
    fit = solve_by(tg.lstsq, np.array([[1, np.nan], [2, 3], [4, 5]]), np.ones(3), driver=driver)
    assert np.isnan([*fit.solution, fit.residuals, *fit.singular_values]).all()
    assert fit.rank == 0


@pytest.mark.parametrize("repeats", [2, 32])
def test_a_product_loses_no_digits_to_a_subnormal_on_the_way(repeats):
    x = np.tile(np.repeat([1e-161, 1e161], repeats), (5, 1))
    assert_allclose([*tg.prod(x, 1), *tg.prod(x.T.copy(), 0), tg.prod(x[0])], 1, rtol=1e-13)
