"""The gamma function and its logarithm.

A small argument is moved to within 1/2 of 2 by the recurrence, a large one takes Stirling's series,
and a negative one is reflected. All of it is in double precision.
"""

import functools
import importlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tecgen.ir.functions.exponentials import EXP, LOG
from tecgen.ir.functions.series import DEAR
from tecgen.ir.functions.special import as_float
from tecgen.ir.functions.steps import RINT
from tecgen.ir.functions.turns import SINPI
from tecgen.ir.scalar import Scalar, ScalarFunction, cast, equal, where

# log(gamma(2 + z)) / z, from `benchmarks/fit_coefficients.py`
_NEAR_2 = (
    0.42278433509846713, 0.3224670334241132, -0.06735230105319563, 0.02058080842778338,
    -0.007385551028935545, 0.002890510330865901, -0.0011927539009983087, 0.0005096695196526673,
    -0.00022315497746292723, 9.945761692157133e-05, -4.4923727564247656e-05, 2.050601970174762e-05,
    -9.45628851510172e-06, 4.3828545383846665e-06, -1.9743106888421067e-06, 9.242852225162277e-07,
    -5.811277768921246e-07, 2.7475390051909663e-07,
)  # fmt: skip
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_STIRLING = [b / (2 * n * (2 * n - 1)) for n, b in enumerate(_BERNOULLI, 1)]
# Where the series takes over. Up to the second, a factorial is exact.
_LARGE, _LARGE_GAMMA = 12, 24


def _polynomial(x: Scalar, coefficients: Sequence[float]) -> Any:
    return functools.reduce(lambda total, c: total * x + c, coefficients[-2::-1], coefficients[-1])  # type: ignore[arg-type, return-value]


def _in_doubles(formula: Callable[[Scalar], Scalar]) -> Callable[[Scalar], Scalar]:
    return lambda x: cast(formula(cast(x, np.dtype(float))), x.dtype)


def _reduced(x: Scalar, large: int) -> tuple[Scalar, Scalar]:
    """``e`` and ``p``: gamma is ``exp(e) / p`` from -1/2 to 3/2, and then ``exp(e) * p``."""
    whole = RINT(x)
    z, product = x - whole, where(whole < 1, x * (x + 1), where(whole < 2, x, 1))
    for k in range(2, large):
        product = product * where(whole > k, z + k, 1)
    return z * _polynomial(z, _NEAR_2), product


def _stirlings_rest(x: Scalar) -> Scalar:
    return _polynomial(1 / (x * x), _STIRLING) / x + math.log(2 * math.pi) / 2  # type: ignore[no-any-return]


def _log_gamma(given: Scalar) -> Scalar:
    x = where(given < -0.5, -given, given)
    (near, product), is_large = _reduced(x, _LARGE), x > _LARGE
    log = LOG(where(is_large, x, abs(product)))
    found = near + where(RINT(x) < 2, -log, log)
    found = where(is_large, (x - 0.5) * (log - 1) + (_stirlings_rest(x) - 0.5), found)
    reflected = LOG(math.pi / abs(x * SINPI(x))) - found
    return where(abs(given) < math.inf, where(given < -0.5, reflected, found), abs(given))


def _gamma(given: Scalar) -> Scalar:
    x = where(abs(given) > 200, 200, where(given < -0.5, -given, given))
    (near, product), is_large = _reduced(x, _LARGE_GAMMA), x > _LARGE_GAMMA
    # In two factors, because its reciprocal is still a number where it overflows.
    root = where(is_large, x ** (x / 2 - 0.25), 1)
    scale = EXP(where(is_large, _stirlings_rest(x), near))
    rest = where(RINT(x) < 2, scale / product, scale * where(is_large, root * EXP(-x), product))
    sine = SINPI(given)
    reflected = where(equal(sine, 0), math.nan, math.pi / (x * sine) / rest / root)
    return where(given < -0.5, reflected, rest * root)


def _digamma(given: Scalar) -> Scalar:
    """A formula, so that it has derivatives of its own."""
    x = where(given < 0, 1 - given, given)
    far, series = x + 10, [b / (2 * n) for n, b in enumerate(_BERNOULLI, 1)]
    found = LOG(far) - 0.5 / far - _polynomial(1 / (far * far), series) / (far * far)
    found = found - sum(1 / (x + k) for k in range(10))
    return where(given < 0, found - math.pi * SINPI(given + 0.5) / SINPI(given), found)


def _scipys(name: str) -> Callable[[Any], Any]:
    return lambda x: getattr(importlib.import_module("scipy.special"), name)(x)


GAMMALN = ScalarFunction(
    "gammaln", dtypes="f", reference=_scipys("gammaln"), build=as_float, cost=DEAR,
    real=_in_doubles(_log_gamma), pullback=lambda g, out, x: (g * _digamma(x),),
)  # fmt: skip
GAMMA = ScalarFunction(
    "gamma", dtypes="f", reference=_scipys("gamma"), build=as_float, cost=DEAR,
    real=_in_doubles(_gamma), pullback=lambda g, out, x: (g * out * _digamma(x),),
)  # fmt: skip
