import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import INEXACT, assert_close, assert_is_gradient, definite, eps, needs, random, wide

import tecgen as tg


def test_a_factor_that_can_be_checked_by_eye(solve_by):
    x = np.array([[4, 2, -2], [2, 10, 5], [-2, 5, 21]])
    assert_array_equal(solve_by(tg.cholesky, x), [[2, 0, 0], [1, 3, 0], [-1, 2, 4]])


@pytest.mark.parametrize("dtype", INEXACT)
@pytest.mark.parametrize("order", [1, 5, 19])
@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.sampled(12)
def test_it_reads_only_the_triangle_that_it_returns(solve_by, dtype, order, upper):
    x = definite((37, order, order), dtype)
    unread = np.tri(order, k=-1, dtype=bool)
    spoiled = np.where(unread if upper else unread.T, np.nan, x)
    if x.dtype.kind == "c":
        spoiled += 7j * np.eye(order, dtype=dtype)
    found = solve_by(tg.cholesky, spoiled, upper=upper)
    assert_close(found, np.linalg.cholesky(wide(x), upper=upper), dtype, ulps=20 * order)


@pytest.mark.parametrize("dtype", INEXACT)
@pytest.mark.sampled(8)
def test_rows_may_lie_at_both_ends_of_the_range(solve_by, dtype):
    limits, factor = np.finfo(dtype), np.array([[2, 0, 0], [1, 3, 0], [-1, 2, 4.0]])
    powers = [limits.maxexp // 2 - 2, 0, (limits.minexp - limits.nmant + 1) // 2]
    factor *= np.exp2(powers)[:, None]
    x = (factor @ factor.T).astype(dtype)
    assert_allclose(solve_by(tg.cholesky, x), factor, rtol=4 * eps(dtype))


def test_a_matrix_that_is_not_positive_definite_gives_nan_and_harms_no_other(solve_by):
    x = definite((9, 3, 3))
    good = solve_by(tg.cholesky, x)
    x[1], x[2], x[3] = 0, np.ones((3, 3)), np.diag([1, 1, -1e-300])
    x[4, 2, 0], x[5, 1, 1], x[6, 2, 1], x[7, 1, 0] = np.nan, np.inf, -np.inf, 1e308
    found = solve_by(tg.cholesky, x)
    assert np.isnan(found[1:8]).all()
    assert_array_equal(found[::8], good[::8])


@pytest.mark.parametrize("shape", [(0, 0), (2, 0, 0), (0, 3, 3)])
def test_nothing_gives_nothing(shape):
    assert tg.cholesky(np.ones(shape)).shape == shape


def test_a_wrong_shape_is_named():
    with pytest.raises(ValueError, match="cholesky: x must be square, but is 2 by 3"):
        tg.cholesky(np.ones((2, 3)), upper=True)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.sampled(8)
def test_first_and_second_derivatives(dtype, upper):
    x, weights = definite((2, 4, 4), dtype), random((2, 4, 4), dtype, seed=1)

    def loss(x):
        return (tg.cholesky(x, upper) * weights).real.sum()

    def curvature(x):
        return (tg.grad(loss)(x) * weights).real.sum()

    for function in (loss, curvature):
        assert_is_gradient([tg.grad(function)(x)], tg.jit(function), [x])


def test_the_gradient_of_a_log_determinant_is_the_inverse(solve_by):
    def log_det(x):
        factor = tg.cholesky((x + x.T) / 2)
        return 2 * tg.log(tg.compute(5, lambda i: factor[i, i])).sum()

    x = definite((5, 5))
    assert_close(solve_by(tg.grad(log_det), x), np.linalg.inv(x), ulps=100)


@needs("cc")
@pytest.mark.parametrize("order", [3, 70])
def test_it_exports(order, tmp_path):
    tg.export(tmp_path / "m", {"f": (tg.cholesky, [tg.Spec(("n", order, order), "float64")])})
    x = definite((3, order, order))
    assert_close(tg.load(tmp_path / "m").f(x), np.linalg.cholesky(x), ulps=100)
