import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from precise import least_squares, like, precisely
from support import INEXACT, assert_close, definite, eps, random, range_ends, wide, with_spectrum

import tecgen as tg

each_dtype = pytest.mark.parametrize("dtype", INEXACT)


def size(x):
    return abs(x).max((-2, -1))


def test_an_inverse_that_can_be_checked_by_eye(solve_by):
    x = np.array([[0, 2, 0], [0, 0, 4], [1, 0, 0]])
    assert_array_equal(solve_by(tg.inv, x), [[0, 0, 1], [0.5, 0, 0], [0, 0.25, 0]])


@each_dtype
@pytest.mark.parametrize("order", [2, 3, 4, 7])
@pytest.mark.sampled(32)
def test_inv_and_slogdet_of_graded_and_nearly_singular_matrices(solve_by, dtype, order):
    conditions = [1, eps(dtype) ** -0.4, eps(dtype) ** -0.75]
    x = np.concatenate([with_spectrum(np.geomspace(1, 1 / c, order), dtype) for c in conditions])
    slack = 10 * order * eps(dtype) * np.repeat(conditions, 5)
    inverse, det = precisely(mpmath.inverse, x), precisely(mpmath.det, x)
    grades = np.exp2(-9.0 * np.arange(order))
    for scale in (np.ones(order), grades, *(np.full(order, s**0.25) for s in range_ends(dtype))):
        y = (x * scale).astype(dtype)
        assert (size(solve_by(tg.inv, y) * scale[:, None] - inverse) <= slack * size(inverse)).all()
        sign, logarithm = solve_by(tg.slogdet, y)
        assert (abs(sign - det / abs(det)) <= slack).all()
        truth = np.log(abs(det)) + np.log(scale).sum()
        assert (abs(logarithm - truth) <= slack + 4 * eps(dtype) * abs(truth)).all()


@each_dtype
@pytest.mark.parametrize("order", [2, 3, 4, 6])
@pytest.mark.sampled(32)
def test_both_ends_of_the_range(solve_by, dtype, order):
    x, y = definite((3, order, order), dtype), random((3, order, 2), dtype)
    inverse, lower = np.linalg.inv(wide(x)), np.tril(wide(x))
    for scale in range_ends(dtype):
        assert_close(solve_by(tg.inv, x * scale / 4) * scale / 4, inverse, dtype, ulps=300)
        truth = np.linalg.slogdet(wide(x)).logabsdet + order * np.log(scale)
        assert_close(solve_by(tg.slogdet, x * scale).logabsdet, truth)
        found = solve_by(tg.solve_triangular, x * scale, y * scale, lower=True)
        assert_close(found, np.linalg.solve(lower, y), dtype, ulps=100)
        factor = np.linalg.cholesky(wide(x) * scale).astype(dtype)
        assert_close(solve_by(tg.cholesky_solve, factor, y * scale), inverse @ y, dtype, ulps=300)
        assert_array_equal(solve_by(tg.matrix_rank, x * scale), [order] * 3)


@pytest.mark.parametrize("order", [2, 3, 4, 5])
def test_singular_matrices(solve_by, order):
    x = np.stack([np.zeros((order, order)), np.ones((order, order)), np.eye(order, k=1)])
    assert np.isnan(solve_by(tg.inv, x)).all()
    assert np.isnan(solve_by(tg.solve_triangular, x[::2], np.ones(order))).all()
    assert_array_equal(solve_by(tg.slogdet, x), [[0] * 3, [-np.inf] * 3])
    assert_array_equal(solve_by(tg.matrix_rank, x), [0, 1, order - 1])


def test_the_inverse_of_a_jordan_block(solve_by):
    x = np.eye(5) + np.eye(5, k=1)
    assert_array_equal(solve_by(tg.inv, x), np.triu((-1.0) ** np.add.outer(*[np.arange(5)] * 2)))


@each_dtype
@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("unit", [False, True])
@pytest.mark.sampled(32)
def test_solve_triangular_reads_one_triangle(solve_by, dtype, lower, unit):
    n = 6
    x, y = random((9, n, n), dtype) * np.geomspace(1, 1e-3, n).astype("f4"), random((n, 3), dtype)
    is_read = np.tri(n, k=-unit, dtype=bool)
    is_read = is_read if lower else is_read.T
    found = solve_by(
        tg.solve_triangular, np.where(is_read, x, np.nan), y, lower=lower, unit_diagonal=unit
    )
    triangle = np.where(is_read, x, unit * np.eye(n)).astype(np.clongdouble)
    # Substitution is backward stable entry by entry.
    assert (abs(triangle @ found - y) <= 2 * n * eps(dtype) * (abs(triangle) @ abs(found))).all()


@each_dtype
@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.sampled(20)
def test_cholesky_solve_broadcasts_as_solve_does(solve_by, dtype, upper):
    x = definite((3, 1, 5, 5), dtype)
    factor = np.linalg.cholesky(wide(x), upper=upper).astype(dtype)
    factor[..., 4 * upper, 4 * (not upper)] = np.nan
    for y in (random((4, 5, 2), dtype), random((5,), dtype)):
        found = solve_by(tg.cholesky_solve, factor, y, upper=upper)
        assert_close(found, np.linalg.solve(wide(x), y), dtype, ulps=200)


@each_dtype
def test_matrix_rank_counts_what_pinv_keeps(solve_by, dtype):
    x = with_spectrum([1, 0.1, 1e-3, 0, 0], dtype)[:, :4]
    assert_array_equal(solve_by(tg.matrix_rank, x), [3] * 5)
    assert_array_equal(solve_by(tg.matrix_rank, x.mT, rcond=0.005), [2] * 5)
    x[1, 0, 0] = np.nan
    assert_array_equal(solve_by(tg.matrix_rank, x), [3, 0, 3, 3, 3])


@each_dtype
@pytest.mark.parametrize("is_tall", [True, False])
@pytest.mark.sampled(20)
def test_a_refined_fit_is_that_of_an_exact_solve(solve_by, dtype, is_tall):
    basis = np.linalg.qr(wide(random((5, 9, 4), dtype))).Q
    x = (basis @ with_spectrum(np.geomspace(1, eps(dtype) ** 0.6, 4), basis.dtype)).astype(dtype)
    x = x if is_tall else x.mT
    y = random((5, x.shape[1], 2), dtype)
    truth = like(precisely(least_squares, x, y), x)
    assert not np.allclose(solve_by(tg.lstsq, x, y).solution, truth, 10 * eps(dtype), 0)
    large, small = range_ends(dtype)
    for scale in (1, large, small / eps(dtype) / 4096):
        scale = 2.0 ** round(np.log2(scale))
        found = solve_by(tg.lstsq, x * scale, y * scale, refine=True).solution
        assert_allclose(found, truth, rtol=4 * eps(dtype), atol=eps(dtype) * abs(truth).min())


def test_refinement_leaves_a_rank_deficient_fit_alone(solve_by):
    x, y = with_spectrum([1, 0.5, 0]), random((3, 1))
    fits = (solve_by(tg.lstsq, x, y, refine=refine) for refine in (True, False))
    for found, plain in zip(*fits, strict=True):
        assert_array_equal(found, plain)
