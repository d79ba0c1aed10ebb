"""Bessel's functions of orders 0 and 1: a polynomial near 0, and Hankel's forms beyond."""

import math

from tecgen.ir.functions import fitted
from tecgen.ir.functions.choices import MAXIMUM, MINIMUM
from tecgen.ir.functions.elementary import SIGN, SQRT
from tecgen.ir.functions.exponentials import EXP
from tecgen.ir.functions.series import horner, special
from tecgen.ir.functions.turns import COS, SIN
from tecgen.ir.scalar import Scalar, ScalarFunction, where

_FAR_I, _FAR_J = 12, 8


def _series(order: int, square: Scalar, terms: int) -> Scalar:
    """``I(x) / x ** order``. With ``-x²`` for the ``square``, the same of ``J``."""
    counts = (
        2 ** (2 * n + order) * math.factorial(n) * math.factorial(n + order) for n in range(terms)
    )
    return horner(square, [1 / count for count in counts])


def _modified(order: int, x: Scalar, is_scaled: bool) -> Scalar:
    size = abs(x) if is_scaled else MINIMUM(abs(x), 720)
    near = _series(order, x * x, 26) * (x if order else 1)
    far = horner(2 * _FAR_I / size - 1, (fitted.I0_FAR, fitted.I1_FAR)[order]) / SQRT(size)
    far = far * SIGN(x) if order else far
    if is_scaled:
        return where(size < _FAR_I, near * EXP(-size), far)
    far = where(abs(x) < math.inf, far, math.nan)  # as in SciPy
    # In two factors, because the exponential overflows before the result does.
    return where(size < _FAR_I, near, far * EXP(size / 2) * EXP(size / 2))


def _first_kind(order: int, x: Scalar) -> Scalar:
    """The phase comes from ``sin(x)`` and ``cos(x)``, since ``x - pi / 4`` would be rounded."""
    fit = horner(x * x / 32 - 1, (fitted.J0_NEAR, fitted.J1_NEAR)[order])
    near = where(abs(x) < 2, _series(order, -x * x, 13), fit) * (x if order else 1)
    t = 1 / (size := MAXIMUM(abs(x), _FAR_J))
    p, q = ((fitted.J0_P, fitted.J0_Q), (fitted.J1_P, fitted.J1_Q))[order]
    even, odd = horner(64 * t * t, p), horner(64 * t * t, q) * t
    total, gap = SIN(size) + COS(size), SIN(size) - COS(size)
    wave = (even * gap + odd * total) * SIGN(x) if order else even * total - odd * gap
    return where(abs(x) < _FAR_J, near, wave / SQRT(size) * (1 / math.sqrt(math.pi)))


def _over(value: Scalar, x: Scalar, sign: int, is_scaled: bool = False) -> Scalar:
    """``value / x`` for a function of order 1, with its limit and its derivatives at 0."""
    is_near = abs(x) < 1
    small = where(is_near, x, 0)
    near = _series(1, sign * small * small, 10) * (EXP(-abs(small)) if is_scaled else 1)
    return where(is_near, near, value / where(is_near, 1, x))


I0: ScalarFunction = special("i0", lambda x: _modified(0, x, False), lambda g, out, x: (g * I1(x),))
I1: ScalarFunction = special(
    "i1", lambda x: _modified(1, x, False), lambda g, out, x: (g * (I0(x) - _over(out, x, 1)),)
)
I0E: ScalarFunction = special(
    "i0e", lambda x: _modified(0, x, True), lambda g, out, x: (g * (I1E(x) - SIGN(x) * out),)
)
I1E: ScalarFunction = special(
    "i1e", lambda x: _modified(1, x, True),
    lambda g, out, x: (g * (I0E(x) - _over(out, x, 1, True) - SIGN(x) * out),),
)  # fmt: skip
J0: ScalarFunction = special("j0", lambda x: _first_kind(0, x), lambda g, out, x: (-g * J1(x),))
J1: ScalarFunction = special(
    "j1", lambda x: _first_kind(1, x), lambda g, out, x: (g * (J0(x) - _over(out, x, -1)),)
)
