import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from precise import like, precisely
from support import (
    INEXACT,
    assert_close,
    assert_is_gradient,
    eps,
    random,
    range_ends,
    wide,
    with_spectrum,
)

import tecgen as tg

each_dtype = pytest.mark.parametrize("dtype", INEXACT)
QUARTER_TURN = np.array([[0.0, -1], [1, 0]])


def test_each_matrix_of_expm_has_its_own_scaling(solve_by):
    angles = np.array([1000, 1e-3])[:, None, None]
    found = solve_by(tg.expm, angles * QUARTER_TURN)
    truth = np.cos(angles) * np.eye(2) + np.sin(angles) * QUARTER_TURN
    assert_close(found[0], truth[0], ulps=1000)
    assert_allclose(found[1], truth[1], rtol=2 * eps("float64"))
    for angle, expected in zip(angles, found, strict=True):
        assert_array_equal(solve_by(tg.expm, angle * QUARTER_TURN), expected)


@each_dtype
@pytest.mark.parametrize("order", [2, 4, 7])
@pytest.mark.sampled(32)
def test_expm_against_higher_precision(solve_by, dtype, order):
    x, grades = random((order, order), dtype), np.exp2(3.0 * np.arange(order))
    jordan, stiff = np.eye(order, k=1) - np.eye(order), np.triu(x, 1) - np.diag(grades)
    members = [x * 1e-4, x, x * 4, x * grades / grades[:, None], jordan, stiff, np.triu(x, 1) * 99]
    x = np.array([*members, x * range_ends(dtype)[1], 0 * x]).astype(dtype)
    truths = like(precisely(mpmath.expm, x), x)
    for found, truth in zip(solve_by(tg.expm, x), truths, strict=True):
        assert_close(found, truth, dtype, ulps=15 * order)


@each_dtype
def test_expm_at_both_ends_of_the_range(solve_by, dtype):
    large, small = range_ends(dtype)
    x = np.array([[[0, large], [0, 0]], [[-large, 0], [0, 0]], [[0, small], [0, 0]]], dtype)
    truth = [[[1, large], [0, 1]], [[0, 0], [0, 1]], [[1, small], [0, 1]]]
    assert_allclose(solve_by(tg.expm, x), truth, rtol=4 * eps(dtype))


@each_dtype
@pytest.mark.parametrize("shape", [(3, 3), (6, 4), (2, 5), (10, 10)])
@pytest.mark.sampled(32)
def test_polar_recovers_its_factors(solve_by, dtype, shape):
    (m, n), r = shape, min(shape)
    u, _, vh = np.linalg.svd(wide(random((5, m, n), dtype)), full_matrices=False)
    for spectrum in (np.ones(r), np.geomspace(1, 1e-3, r), np.arange(r) / r):
        x = (u * spectrum @ vh).astype(dtype)
        for scale in (1, *range_ends(dtype)):
            unitary, positive = solve_by(tg.polar, x * scale)
            assert_close(positive / scale, vh.conj().mT * spectrum @ vh, dtype, ulps=20 * r)
            assert_array_equal(positive, positive.conj().mT)
            assert_close(unitary @ (positive / scale), x, ulps=20 * r)
            assert_close(np.linalg.svdvals(unitary), np.ones((5, r)), ulps=20 * r)
            if spectrum.min():
                assert_close(unitary, u @ vh, dtype, ulps=20 * r / spectrum.min())


def test_special_polar_gives_the_nearest_rotation(solve_by):
    rotation, symmetric = solve_by(tg.polar, np.diag([3.0, 2, -1]), special=True)
    assert_close(rotation, np.eye(3))
    assert_close(symmetric, np.diag([3, 2, -1]))
    with pytest.raises(TypeError, match="special=True needs a real x"):
        tg.polar(np.eye(2) * 1j, special=True)


def test_the_gradient_of_polar_at_the_identity(solve_by):
    gradient = solve_by(tg.grad(lambda x: tg.polar(x).unitary[0, 1]), np.eye(3))
    assert_close(gradient, [[0, 0.5, 0], [-0.5, 0, 0], [0, 0, 0]])


def assert_two_derivatives(function, x):
    def weighted(y):
        return (y * random(y.shape, y.dtype, seed=1)).real.sum()

    def loss(x):
        return weighted(function(x))

    for f in (loss, lambda x: weighted(tg.grad(loss)(x))):
        assert_is_gradient([tg.grad(f)(x)], tg.jit(f), [x])


@pytest.mark.parametrize(
    ("x", "special"),
    [
        (np.eye(3), False),
        (with_spectrum([2, 2, 1], "complex128", 2), False),
        (np.eye(5, 3), False),
        (random((2, 4), "complex128"), False),
        (with_spectrum([2, 2, 0.5]), True),
        (with_spectrum([2, 1, 0]), True),
    ],
)
@pytest.mark.sampled(20)
def test_polar_has_derivatives_at_repeated_singular_values(x, special):
    assert_two_derivatives(lambda x: tg.polar(x, special).unitary, x)


@each_dtype
@pytest.mark.parametrize("order", [2, 3, 6])
@pytest.mark.sampled(32)
def test_hermitian_function_against_higher_precision(solve_by, dtype, order):
    def precise_root(a):
        values, vectors = mpmath.eigh(a)
        return vectors * mpmath.diag([mpmath.sqrt(w) for w in values]) * vectors.H

    for spectrum in (np.ones(order), np.geomspace(1, 1e-2, order)):
        x = with_spectrum(spectrum, dtype, 2, hermitian=True)
        x = (x + x.conj().mT) / 2
        truth = like(precisely(precise_root, x), x)
        for scale in (1, *range_ends(dtype)):
            root = solve_by(lambda x: tg.hermitian_function(tg.sqrt, x, "U"), np.triu(x) * scale)
            assert_close(root / scale**0.5, truth, dtype, ulps=30 * order)


@pytest.mark.parametrize("gap", [0, 1e-15, 1e-11, 1e-8, 1e-5, 1e-3, 0.1])
def test_the_gradient_of_hermitian_function_is_exact_at_close_eigenvalues(solve_by, gap):
    x, weights = with_spectrum([1, 1 + gap, 2], count=1, hermitian=True)[0], random((3, 3))
    x, weights = x + x.T, weights + weights.T

    def loss(x):
        return (tg.hermitian_function(tg.exp, (x + x.T) / 2) * weights).sum()

    corner = precisely(mpmath.expm, np.block([[x, weights], [0 * x, x]]))[:3, 3:].real
    assert_close(solve_by(tg.grad(loss), x), corner, ulps=100)


@pytest.mark.parametrize("spectrum", [[1, 1, 1], [1, 1 + 1e-9, 3], [1, 1 + 1e-4, 1 + 2e-4]])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.sampled(20)
def test_hermitian_function_has_derivatives_at_repeated_eigenvalues(spectrum, dtype):
    x = with_spectrum(spectrum, dtype, 2, hermitian=True)
    assert_two_derivatives(lambda x: tg.hermitian_function(tg.log, x), x)


def test_what_f_closes_over_has_a_gradient_and_is_never_stale():
    x = np.diag([1.0, 2])
    trace = tg.grad(lambda t: tg.hermitian_function(lambda w: tg.exp(t * w), x + 0 * t).sum())
    assert_close(trace(0.5), np.exp(0.5) + 2 * np.exp(1))

    def shifted(w):
        return w + shift

    for shift in (1, 2):
        assert_close(tg.hermitian_function(shifted, x), x + shift * np.eye(2))


@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (2, TypeError, "f must be a function"),
        (lambda w: w * 1j, TypeError, "real floats"),
        (lambda w: w.sum(), ValueError, "must keep the shape"),
        (lambda w: w / w.max(), ValueError, "must be elementwise"),
    ],
)
def test_f_must_be_real_and_elementwise(f, error, message):
    with pytest.raises(error, match=message):
        tg.hermitian_function(f, np.eye(2))
