"""The regularized incomplete gamma functions P and Q, and their derivatives (DLMF, chapter 8).

Below the mean P is a series, and above it Q is a continued fraction. Each takes steps in proportion
to the root of the shape, so a huge shape has Temme's uniform expansion instead.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tecgen.ir.functions import fitted
from tecgen.ir.functions.arithmetic import COMPLEX, COPYSIGN, FLAT, Vector, is_zero
from tecgen.ir.functions.choices import MAXIMUM, MINIMUM, RESCUE
from tecgen.ir.functions.elementary import SQRT
from tecgen.ir.functions.exponentials import EXP, EXPM1, LOG, LOG1P
from tecgen.ir.functions.gammas import DIGAMMA, GAMMALN, LARGE, log_gamma_near_2, stirlings_rest
from tecgen.ir.functions.normal import ERFCX
from tecgen.ir.functions.series import DEAR, horner, special
from tecgen.ir.graph import Input, Program, compute
from tecgen.ir.interpreter import interpret
from tecgen.ir.scalar import Apply, Scalar, ScalarFunction, const, equal, load, where

_HUGE, _SMALL, _MOST_STEPS, _NEGLIGIBLE = 1e4, 1.1, 2000, 2.0**-56
_TEMME = fitted.TEMME_0, fitted.TEMME_1, fitted.TEMME_2
# (a, x, *state) -> whether it goes on, and the next state. A state is a sum, its derivative by
# a, the number of steps, and what else they need.
_Recurrence = Callable[..., tuple[Vector, Sequence[Vector]]]


def _series_step(a: Vector, x: Vector, *state: Vector) -> tuple[Vector, Sequence[Vector]]:
    total, slope, n, term, harmonic = state
    share = 1 / (a + n)
    term, harmonic = term * (x * share), harmonic + share
    return term > total * _NEGLIGIBLE, (
        total + term,
        slope - term * harmonic,
        n + 1,
        term,
        harmonic,
    )


def _fraction_step(a: Vector, x: Vector, *state: Vector) -> tuple[Vector, Sequence[Vector]]:
    """Steed's method for Legendre's fraction. A name that begins with d is a derivative."""
    total, dtotal, n, term, dterm, ratio, dratio = state
    above, dabove = n * (a - n) * ratio, n * (ratio + (a - n) * dratio)
    ratio = 1 / ((x - a) + (n + n + 1) + above)
    dratio = -ratio * ratio * (dabove - 1)
    factor, dfactor = -above * ratio, -(dabove * ratio + above * dratio)
    term, dterm = term * factor, dterm * factor + term * dfactor
    goes_on = abs(term) + abs(dterm) > total * _NEGLIGIBLE
    return goes_on, (total + term, dtotal + dterm, n + 1, term, dterm, ratio, dratio)


def _series_start(a: Vector, x: Vector) -> Sequence[Vector]:
    return (one := a * 0 + 1), a * 0, one, one, a * 0


def _fraction_start(a: Vector, x: Vector) -> Sequence[Vector]:
    first = 1 / (x - a + 1)
    return first, first * first, a * 0 + 1, first, first * first, first, first * first


def _summed(name: str, start: Callable[..., Sequence[Vector]], step: _Recurrence) -> ScalarFunction:
    """A row whose real part is the sum, and whose imaginary part is its derivative."""

    def limited(*values: Vector) -> tuple[Vector, Sequence[Vector]]:
        goes_on, state = step(*values)
        return goes_on & (state[2] < _MOST_STEPS), state

    def vector(a: Vector, x: Vector) -> Vector:
        a, x = (each.broadcast(max(a.lanes, x.lanes)) for each in (a, x))
        total, slope, *_ = a.iterated(start(a, x), lambda *state: limited(a, x, *state))
        return total.with_imag(slope)

    def of_numbers(a: Any, x: Any) -> complex:
        goes_on, state = True, start(a := np.float64(a), x)
        while goes_on:
            goes_on, state = limited(a, x, *state)
        return complex(*state[:2])

    return ScalarFunction(
        name, dtypes="f", reference=np.vectorize(of_numbers, [complex]), vector=vector,
        build=lambda op, a, x: Apply(op, (a, x), np.dtype(complex)), pullback=FLAT, cost=4 * DEAR,
    )  # fmt: skip


_SERIES = _summed("gamma_series", _series_start, _series_step)
_FRACTION = _summed("gamma_fraction", _fraction_start, _fraction_step)


def _deviance(a: Scalar, x: Scalar) -> Scalar:
    """``d - log(1 + d)`` at ``d = x / a - 1``, which would cancel near the mean."""
    s = (d := (x - a) / a) / (2 + d)
    near = s * d - 2 * s * (s * s) * horner(s * s, [1 / n for n in range(3, 39, 2)])
    return where(abs(d) < 0.5, near, d - LOG(x / a))


def _log_factorial(a: Scalar) -> Scalar:
    """Accurate relative to a small ``a`` too."""
    return where(a < 0.5, log_gamma_near_2(a) - LOG1P(a), GAMMALN(a + 1))


def _weight(a: Scalar, x: Scalar) -> Scalar:
    """``x ** a * exp(-x) / gamma(a + 1)``."""
    large = -a * _deviance(a, x) - stirlings_rest(a) - 0.5 * LOG(2 * math.pi * a)
    return EXP(where(a > LARGE, large, a * LOG(x) - x - _log_factorial(a)))


def _by_steps(a: Scalar, x: Scalar) -> tuple[Scalar, Scalar]:
    """Whether the result is P rather than Q; and that, with its slope as the imaginary part."""
    is_lower, is_used = x <= MAXIMUM(a, _SMALL), (a <= _HUGE) & (x < math.inf)
    series = _SERIES(a, where(is_used & is_lower, x, 0))
    fraction = _FRACTION(where(is_used & ~is_lower, a, 1), where(is_used & ~is_lower, x, 1e100))
    total, weight = where(is_lower, series, fraction), _weight(a, x) * where(is_lower, 1, a)
    log_slope = LOG(x) - DIGAMMA(where(is_lower, a + 1, a))
    return is_lower, COMPLEX(weight * total.real, weight * (total.real * log_slope + total.imag))


def _by_expansion(a: Scalar, x: Scalar) -> Scalar:
    """The same for a huge shape, where the result is P if ``x <= a``."""
    half_square, side = MINIMUM(_deviance(a, x), 0.08), where(x <= a, -1, const(1, a.dtype))
    eta, decay = COPYSIGN(SQRT(2 * half_square), side), EXP(-a * half_square)
    terms = [horner(eta, c) / scale for c, scale in zip(_TEMME, (1, a, a * a), strict=True)]
    peak = decay / SQRT(2 * math.pi * a)
    value = 0.5 * decay * ERFCX(SQRT(a * half_square)) + side * peak * sum(terms)
    along_the_ray = -eta / 2 - sum(t * (half_square + (k + 0.5) / a) for k, t in enumerate(terms))
    return COMPLEX(value, side * peak * (along_the_ray + EXP(-stirlings_rest(a))))


def _smaller_side(a: Scalar, x: Scalar) -> tuple[Scalar, Scalar]:
    is_lower, found = _by_steps(a, x)
    found = RESCUE(~(a > _HUGE), found, _by_expansion(a, x))
    is_sure = is_zero(a) | is_zero(x) | equal(a, math.inf) | equal(x, math.inf)
    is_defined = (a >= 0) & (x >= 0) & ~(is_sure & equal(a, x))
    found = where(is_defined, where(is_sure, 0, found), complex(math.nan, math.nan))
    return is_lower & ~is_zero(a), found


def _lower(a: Scalar, x: Scalar) -> Scalar:
    is_lower, found = _smaller_side(a, x)
    return where(is_lower, MINIMUM(found.real, 1), 1 - found.real)


def _upper(a: Scalar, x: Scalar) -> Scalar:
    """For a small shape P is near 1 even below the mean, so Q has a series of its own there."""
    is_lower, found = _smaller_side(a, x)
    log_weight = a * LOG(x) - _log_factorial(a)
    terms = const(0, a.dtype)
    for n in range(20, 0, -1):
        terms = (terms + 1 / (a + n)) * x * (-1 / n)
    small = -EXPM1(log_weight) - a * EXP(log_weight) * terms
    is_small = is_lower & (a < 1) & (x > 0) & (a > 0)
    return RESCUE(~is_small, where(is_lower, 1 - found.real, found.real), small)


def _slope(a: Scalar, x: Scalar) -> Scalar:
    is_lower, found = _smaller_side(a, x)
    return where(is_lower, found.imag, -found.imag)


def _density(a: Scalar, x: Scalar) -> Scalar:
    at_zero = where(a < 1, math.inf, where(a > 1, 0, a))
    return where(is_zero(x), at_zero, where(equal(x, math.inf), 0, _weight(a, x) * (a / x)))


def _pullback(g: Scalar, a: Scalar, x: Scalar) -> tuple[Scalar, Scalar]:
    return g * GAMMAINC_SLOPE(a, x), g * GAMMA_DENSITY(a, x)


def _as_reference(formula: Callable[..., Scalar]) -> Callable[..., Any]:
    """For a row that SciPy has nothing for: its formula, as the interpreter runs it."""

    def reference(*operands: Any) -> Any:
        arrays = np.broadcast_arrays(*(np.asarray(x, float) for x in operands))
        inputs = [Input("", x.shape, x.dtype) for x in arrays]
        node = compute(arrays[0].shape, lambda *at: formula(*(load(x, at) for x in inputs)))
        return interpret(Program((*inputs,), (node,)), arrays)[0]

    return reference


GAMMAINC = special("gammainc", _lower, lambda g, out, a, x: _pullback(g, a, x), is_steep=True)
GAMMAINCC = special("gammaincc", _upper, lambda g, out, a, x: _pullback(-g, a, x), is_steep=True)
# The derivatives of P by x, and by a. The second by a alone is not known.
GAMMA_DENSITY: ScalarFunction = special(
    "gamma_density", _density, reference=_as_reference(_density),
    pullback=lambda g, out, a, x: (g * out * (LOG(x) - DIGAMMA(a)), g * out * ((a - 1) / x - 1)),
)  # fmt: skip
GAMMAINC_SLOPE = special(
    "gammainc_slope", _slope, reference=_as_reference(_slope),
    pullback=lambda g, out, a, x: (g * math.nan, g * GAMMA_DENSITY(a, x) * (LOG(x) - DIGAMMA(a))),
)  # fmt: skip
