import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from precise import precisely
from scipy.optimize import linear_sum_assignment
from support import INEXACT, assert_close, eps, random, range_ends, wide, with_spectrum
from test_awkward_matrices import families

import tecgen as tg

each_dtype = pytest.mark.parametrize("dtype", INEXACT)


def distance(found, truth):
    """The largest error, once each eigenvalue has been paired with a true one."""
    errors = abs(wide(found)[:, None] - truth)
    return errors[linear_sum_assignment(errors)].max()


def companion(roots):
    x = np.eye(len(roots), k=-1)
    x[0] = -np.poly(roots)[1:].real
    return x


def test_a_quarter_turn_has_the_eigenvalues_i_and_minus_i(solve_by):
    assert_close(solve_by(tg.eigvals, np.array([[0, -1], [1, 0]])), [1j, -1j], "complex128")


@each_dtype
@pytest.mark.parametrize("order", [2, 3, 6, 11])
@pytest.mark.sampled(32)
def test_eigvals_across_the_range(solve_by, dtype, order):
    x = random((4, order, order), dtype)
    truth = precisely(lambda a: mpmath.eig(a, right=False), x)
    grades = np.exp2(5.0 * np.arange(order))
    balanced = [(x * scale, scale) for scale in (1, *range_ends(dtype))]
    for y, scale in (*balanced, ((x * grades / grades[:, None]).astype(dtype), 1)):
        for found, expected in zip(solve_by(tg.eigvals, y) / scale, truth, strict=True):
            assert distance(found, expected) <= 100 * order * eps(dtype)


@each_dtype
@pytest.mark.parametrize("order", [2, 3, 5, 13])
@pytest.mark.sampled(32)
def test_eigenpairs_of_awkward_matrices_have_small_residuals(solve_by, dtype, order):
    cycle, jordan = np.roll(np.eye(order), 1, 0), np.eye(order) + np.eye(order, k=1)
    x = np.concatenate([families((order, order), dtype), [cycle, jordan, jordan.T]]).astype(dtype)
    w, v = (part.astype(np.clongdouble) for part in solve_by(tg.eig, x))
    assert_allclose(np.linalg.norm(v, axis=-2).astype(float), 1, 10 * order * eps(dtype))
    residual = abs(x @ v - v * w[:, None]).max((1, 2)) / abs(wide(x)).max((1, 2)).clip(1e-300)
    # Balancing, here as in LAPACK, can cost the vectors of a graded matrix many digits.
    is_graded = np.isin(np.arange(len(x)) % 21, [10, 11, 12, 20]) & (np.arange(len(x)) < len(x) - 3)
    assert (residual[~is_graded] <= 60 * order * eps(dtype)).all()
    assert np.isfinite(residual).all()


def test_a_defective_eigenvalue_is_as_close_as_its_condition_allows(solve_by):
    q = np.linalg.qr(random((20, 3, 3))).Q
    found = solve_by(tg.eigvals, q @ (2 * np.eye(3) + np.eye(3, k=1)) @ q.mT)
    assert_allclose(found, 2, atol=5 * eps("float64") ** (1 / 3))
    assert_close(found.sum(-1), np.full(20, 6))


def test_roots_of_polynomials_are_real_or_in_conjugate_pairs(solve_by):
    roots = np.array([1e-3, 2, -300, 1 + 2j, 1 - 2j])
    found = solve_by(tg.eigvals, companion(roots))
    assert_allclose(np.sort_complex(found), np.sort_complex(roots), 1e-11)
    (first,) = np.flatnonzero(found.imag > 0)
    assert found[first + 1] == found[first].conj() and np.count_nonzero(found.imag) == 2


@each_dtype
@pytest.mark.parametrize("order", [2, 4, 5, 18])
@pytest.mark.sampled(32)
def test_eigvalsh_across_the_range(solve_by, dtype, order):
    for spectrum in (np.linspace(-1, 2, order), np.geomspace(1e-9, 1, order), np.ones(order)):
        x = with_spectrum(spectrum, dtype, hermitian=True)
        for scale in (1, *range_ends(dtype)):
            found = solve_by(tg.eigvalsh, np.triu(x * scale), UPLO="U") / scale
            assert_close(found, np.tile(spectrum, (5, 1)), ulps=10 * order)


def test_the_gradient_of_a_repeated_eigenvalues_vector_is_nan(solve_by):
    x = with_spectrum([1, 1, 2], count=1, hermitian=True)
    assert np.isnan(solve_by(tg.grad(lambda x: abs(tg.eig(x).eigenvectors).sum()), x)).all()
    trace = solve_by(tg.grad(lambda x: tg.eigvals(x).real.sum()), np.eye(3))
    assert_array_equal(trace, np.eye(3))
