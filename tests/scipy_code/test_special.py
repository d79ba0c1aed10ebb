"""SciPy's special functions and its normal distribution. `test_ufuncs.py` has their accuracy."""

import math

import numpy as np
import pytest
import scipy.special as sp
import ulps
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm
from support import python

import tecgen as tg

EDGES = np.array([0, -0.0, 1, -1, 2, -2, 0.5, -0.5, 1e-300, 3.3, -3.3, 30, -30, 180.5, -180.5])
EDGES = np.array([*EDGES, 800, -800, np.inf, -np.inf, np.nan])


@pytest.mark.parametrize("name", ulps.SPECIAL)
def test_poles_and_arguments_outside_the_domain_give_scipys_values(name):
    function = getattr(sp, name)
    edges = EDGES[np.isfinite(EDGES)] if "beta" in name else EDGES
    given = [x.ravel() for x in np.meshgrid(*[edges] * function.nin)]
    found, expected = tg.jit(lambda *x: function(*x))(*given), function(*given)
    if name == "beta":  # whose infinities in SciPy have either sign
        found, expected = (np.where(np.isinf(x), np.inf, x) for x in (found, expected))
    assert_allclose(found, expected, rtol=1e-11, atol=1e-305)


def test_tails_keep_their_digits():
    found = tg.jit(lambda x: (sp.ndtr(-1.5 * x), math.erfc(x), norm.logsf(10 * x)))(np.float64(20))
    assert_allclose(found, [4.906713927147908e-198, 5.395865611607901e-176, -20006.21728089819])


@pytest.mark.parametrize("name", ulps.SPECIAL)
@pytest.mark.sampled(8)
def test_two_derivatives_match_finite_differences(name):
    function = getattr(sp, name)
    x = np.array([0.03, 0.4, 0.93])
    if name not in ("erfinv", "erfcinv", "ndtri", "logit"):
        x = np.array([*x, 1.7, 4.2, 13.5, 35])
    if function.nin == 1 and name[:2] in ("i0", "i1", "j0", "j1", "ga", "di"):
        x = np.array([*x, *-x[:-1]])
    given = [x.ravel() for x in np.meshgrid(*[x] * function.nin)]
    for n in range(function.nin):
        slope = tg.grad(lambda *x: function(*x).sum(), n)
        curvature = tg.grad(lambda *x, slope=slope: slope(*x).sum(), function.nin - 1)
        for f, derivative, m in ((function, slope, n), (slope, curvature, function.nin - 1)):
            up, down = (f(*given[:m], given[m] + h, *given[m + 1 :]) for h in (1e-6, -1e-6))
            error = abs(derivative(*given) - (up - down) / 2e-6)
            assert (error <= 1e-6 * abs(up - down) / 2e-6 + 1e-8 * abs(up) + 1e-300).all()


@pytest.mark.parametrize("dtype", [np.float32, np.int16, np.int64, bool])
def test_dtypes_are_scipys(dtype):
    def function(x):
        return sp.ndtr(x), sp.gammainc(x, 2.0), sp.xlogy(2, x), sp.logsumexp(x), norm.cdf(x)

    x = np.ones(3, dtype)
    for found, expected in zip(tg.jit(function)(x), function(x), strict=True):
        assert found.dtype == expected.dtype
        assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: sp.logsumexp(x),
        lambda x: sp.logsumexp(x * 1e3, axis=1, keepdims=True),
        lambda x: sp.logsumexp(x, 0, x - 1, return_sign=True),
        lambda x: sp.logsumexp([0, -40 + x[0, 0]]),
        lambda x: sp.logsumexp(np.where(x > 0, x, -np.inf), 1),
        lambda x: sp.softmax(x * 1e3, 1),
        lambda x: sp.log_softmax(x),
        lambda x: [math.gamma(x[0, 0]), math.lgamma(x[0, 1]), math.erfc(x[0, 2])],
        lambda x: [norm.pdf(x, 1, 2), norm.logpdf(x, scale=x[0]), norm.cdf(x), norm.sf(9 + x)],
        lambda x: [norm.logcdf(50 * x), norm.ppf(x, 3), norm.isf(x)],
        lambda x: [norm(x[0], 2).cdf(x), norm(1, 2).logpdf(x)],
    ],
)
def test_a_call_gives_what_it_gives_undecorated(function):
    x = np.array([[0.3, -1.2, 2.5], [-0.5, -3, -1], [0.9, 0, 1]])
    assert_allclose(tg.jit(function)(x), function(x), rtol=1e-13)


def test_the_gradient_of_logsumexp_is_softmax():
    x = np.array([1.0, 3, 3, -np.inf])
    assert_allclose(tg.grad(lambda x: sp.logsumexp(x))(x), sp.softmax(x))


def test_an_item_outside_the_domain_spoils_no_other():
    each = tg.vmap(lambda a, x: sp.gammainc(a, x))
    found = each(np.array([2.0, -1, np.nan, 9000]), np.array([1.0, 1, 1, 9000]))
    assert np.isnan(found[1:3]).all()
    assert_array_equal(found[0], each(np.full(4, 2.0), np.ones(4))[0])


@pytest.mark.sampled(4)
def test_scipys_array_api_code_traces():
    script = """
        from scipy import signal, special, stats
        from scipy.spatial.transform import RigidTransform, Rotation

        def moved(x, y):
            pose = RigidTransform.from_components(y[:3], Rotation.from_rotvec(x[:3]))
            return (pose * pose.inv() * pose).apply(x[3:6])

        x, y = np.random.default_rng(0).random((2, 9))
        for function in (
            lambda x, y: special.erf(x) + special.expit(y) + special.logsumexp(x),
            lambda x, y: stats.entropy(x, y),
            lambda x, y: Rotation.from_matrix(np.eye(3) + x.reshape(3, 3) / 5).as_rotvec(),
            moved,
            lambda x, y: signal.fftconvolve(x, y[:4], mode="same"),
        ):
            np.testing.assert_allclose(tg.jit(function)(x, y), function(x, y), rtol=1e-10)
    """
    python(script, SCIPY_ARRAY_API="1")
