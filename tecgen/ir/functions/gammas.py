"""The gamma function, its logarithm and derivatives, and the beta function.

A small argument is moved to within 1/2 of 2 by the recurrence, a large one takes Stirling's series,
and a negative one is reflected.
"""

import math

from tecgen.ir.functions import fitted
from tecgen.ir.functions.arithmetic import COPYSIGN, is_zero
from tecgen.ir.functions.choices import MAXIMUM, MINIMUM, RESCUE
from tecgen.ir.functions.exponentials import EXP, LOG, LOG1P
from tecgen.ir.functions.series import horner, special
from tecgen.ir.functions.steps import FLOOR, RINT
from tecgen.ir.functions.turns import SINPI
from tecgen.ir.scalar import Scalar, equal, where

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_STIRLING = [b / (2 * n * (2 * n - 1)) for n, b in enumerate(_BERNOULLI, 1)]
_LOG_ROOT_2PI = math.log(2 * math.pi) / 2
# Where the series takes over. Up to the second, a factorial is exact.
LARGE, _LARGE_GAMMA = 12, 24
_MAX_GAMMA = 171


def log_gamma_near_2(z: Scalar) -> Scalar:
    """Of ``2 + z``, for a ``z`` within 1/2."""
    return z * horner(z, fitted.LOG_GAMMA_NEAR_2)


def _reduced(x: Scalar, large: int) -> tuple[Scalar, Scalar]:
    """``e`` and ``p``: gamma is ``exp(e) / p`` from -1/2 to 3/2, and then ``exp(e) * p``."""
    whole = RINT(x)
    z, product = x - whole, where(whole < 1, x * (x + 1), where(whole < 2, x, 1))
    for k in range(2, large):
        product = where(whole > k, product * (z + k), product)
    return log_gamma_near_2(z), product


def stirlings_rest(x: Scalar) -> Scalar:
    """What his formula lacks of ``log(gamma(x))``, for a ``LARGE`` argument."""
    return horner((t := 1 / x) * t, _STIRLING) * t


def _log_gamma(given: Scalar) -> Scalar:
    x = where(given < -0.5, -given, given)
    (near, product), is_large = _reduced(x, LARGE), x > LARGE
    log = LOG(where(is_large, x, abs(product)))
    found = near + where(RINT(x) < 2, -log, log)
    far = (x - 0.5) * (log - 1) + (stirlings_rest(x) + (_LOG_ROOT_2PI - 0.5))
    found = where(is_large, far, found)
    reflected = where(x < math.inf, LOG(math.pi / abs(x * SINPI(x))) - found, given)
    return RESCUE((given >= -0.5) & (given < math.inf), found, reflected)


def _gamma(given: Scalar) -> Scalar:
    x = where(abs(given) > 200, 200, where(given < -0.5, -given, given))
    (near, product), is_large = _reduced(x, _LARGE_GAMMA), x > _LARGE_GAMMA
    # In two factors, because its reciprocal is still a number where it overflows.
    root = where(is_large, x ** (x / 2 - 0.25), 1)
    scale = EXP(where(is_large, stirlings_rest(x) + _LOG_ROOT_2PI, near))
    rest = where(RINT(x) < 2, scale / product, scale * where(is_large, root * EXP(-x), product))
    sine = SINPI(given)
    reflected = where(is_zero(sine), math.nan, math.pi / (x * sine) / rest / root)
    return RESCUE(~(given < -0.5), rest * root, reflected)


def _cospi(x: Scalar) -> Scalar:
    return SINPI(0.5 - abs(x - 2 * RINT(x / 2)))


def _digamma(given: Scalar) -> Scalar:
    """From 1 to 2 its root is a factor, so that it keeps its relative accuracy there."""
    x = where(given < 0, 1 - given, given)
    z = x - (whole := FLOOR(x))
    above, below = where(whole < 1, -1, z * 0), where(whole < 1, x, 1)
    for k in range(1, LARGE):  # the sum of the 1 / (z + k), as one fraction
        above = where(whole > k, above * (z + k) + below, above)
        below = where(whole > k, below * (z + k), below)
    root, rest = fitted.DIGAMMA_ROOT
    near = ((z - (root - 1)) - rest) * horner(z - 0.5, fitted.DIGAMMA_OVER_ROOT) / (z + 1)
    series = [b / (2 * n) for n, b in enumerate(_BERNOULLI, 1)]
    far = LOG(x) - (t := 1 / x) * (0.5 + t * horner(t * t, series))
    found = where(x > LARGE, far, near + above / below)
    sine = SINPI(given)
    reflected = where(is_zero(sine), math.nan, found - math.pi * _cospi(given) / sine)
    return RESCUE(~(given < 0), found, reflected)


def _trigamma(given: Scalar) -> Scalar:
    """A formula, so that it has derivatives of its own."""
    x = where(given < 0, 1 - given, given)
    t = 1 / (x + LARGE)
    found = t * (1 + t * (0.5 + t * horner(t * t, _BERNOULLI)))
    found = found + sum(1 / ((x + k) * (x + k)) for k in reversed(range(LARGE)))
    cosecant = math.pi / SINPI(where(given < 0, given, 0.5))
    return where(given < 0, cosecant * cosecant - found, found)


def _log_beta(small: Scalar, large: Scalar) -> Scalar:
    """Of large arguments, the logarithms of the three factors would cancel."""
    total, log_share = small + large, LOG1P(small / large)
    rests = stirlings_rest(large) - stirlings_rest(total)
    one_large = (GAMMALN(small) - small * LOG(large)) + (small - (total - 0.5) * log_share) + rests
    powers = (small - 0.5) * LOG(small / total) - large * log_share - 0.5 * LOG(large)
    both_large = powers + (rests + stirlings_rest(small) + _LOG_ROOT_2PI)
    plain = GAMMALN(small) + (GAMMALN(large) - GAMMALN(total))
    found = where(large > LARGE, where(small > LARGE, both_large, one_large), plain)
    return where(large < math.inf, found, where(small < 0, large, -large))


def _sign_of_gamma(x: Scalar) -> Scalar:
    return where(x > 0, 1, COPYSIGN(1, SINPI(x)))


def _log_beta_and_sign(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    """At a pole of gamma it is infinite, unless the pole of the sum cancels that, as in SciPy."""
    small, large = MINIMUM(a, b), MAXIMUM(a, b)
    is_pole = (small <= 0) & equal(small, RINT(small))
    cancels = is_pole & equal(large, RINT(large)) & (large > 0) & (small + large <= 0)
    cancels = cancels & (small > -(2.0**31))
    mirrored = where(cancels, 1 - small - large, small)
    low, high = MINIMUM(mirrored, large), MAXIMUM(mirrored, large)
    log = _log_beta(low, high)
    plain = GAMMALN(small) + (GAMMALN(large) - GAMMALN(small + large))
    has_pole = is_pole | ((large <= 0) & equal(large, RINT(large)))
    sign = _sign_of_gamma(small) * _sign_of_gamma(large) * _sign_of_gamma(small + large)
    sign = where(cancels, _cospi(large), where(has_pole, 1, sign))
    is_plain = (low <= 0) & (has_pole | (low + high <= LARGE))
    return RESCUE(~is_plain, log, where(has_pole, math.inf, plain)), sign


def _beta(a: Scalar, b: Scalar) -> Scalar:
    """The rounding of the sum is made good to first order."""
    small, large = MINIMUM(a, b), MAXIMUM(a, b)
    lost = small - ((total := a + b) - large)
    quick = GAMMA(large) / GAMMA(total) * GAMMA(small) * (1 - lost * LOG(MAXIMUM(total, 1)))
    log, sign = _log_beta_and_sign(a, b)
    return RESCUE((small > 1e-300) & (total < _MAX_GAMMA), quick, sign * EXP(log))


def _log_beta_slopes(g: Scalar, a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    return g * (DIGAMMA(a) - DIGAMMA(a + b)), g * (DIGAMMA(b) - DIGAMMA(a + b))


DIGAMMA = special("digamma", _digamma, lambda g, out, x: (g * _trigamma(x),))
GAMMALN = special("gammaln", _log_gamma, lambda g, out, x: (g * DIGAMMA(x),))
GAMMA = special("gamma", _gamma, lambda g, out, x: (g * out * DIGAMMA(x),))
BETALN = special(
    "betaln", lambda a, b: _log_beta_and_sign(a, b)[0],
    lambda g, out, a, b: _log_beta_slopes(g, a, b),
)  # fmt: skip
BETA = special("beta", _beta, lambda g, out, a, b: _log_beta_slopes(g * out, a, b))
