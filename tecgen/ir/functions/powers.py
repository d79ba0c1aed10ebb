"""Powers and the cube root."""

import dataclasses
import decimal
import functools
import math
from decimal import Decimal

import numpy as np

from tecgen.ir.dtypes import FLOAT32, FLOAT64, is_integer
from tecgen.ir.functions.arithmetic import FLAT, NUMERIC, Vector, is_zero
from tecgen.ir.functions.elementary import SQRT
from tecgen.ir.functions.exponentials import (
    EXP,
    LOG,
    LOG_2,
    Octaves,
    near_one,
    reach,
    vector_exp,
    vector_log,
)
from tecgen.ir.functions.series import DEAR, nearest_whole, polynomial
from tecgen.ir.scalar import Apply, Const, Scalar, ScalarFunction, cast, const, equal, where

# Repeated multiplication rounds once for each factor, and so serves only a few as it stands.
_PLAIN_POWERS, _MAX_MULTIPLIED_POWER = range(-2, 5), 64
# Up to this constant exponent, a quicker method is as accurate.
_MAX_ROOT = 0.75
_TWO_THIRDS_REST = 3.700743415417188e-17

# Exactly what the rounded product of two numbers lacks.
PRODUCT_ERROR = ScalarFunction(
    "product_error", dtypes="f", reference=lambda x, y: np.longdouble(x) * y - x * y,
    build=lambda op, x, y: Apply(op, (x, y), x.dtype),
    vector=lambda x, y: x.product_error(y, x * y), pullback=FLAT,
)  # fmt: skip


def _constant_power(base: Scalar, exponent: Scalar) -> Scalar | None:
    if not isinstance(exponent, Const) or exponent.value.imag:
        return None
    power = exponent.value.real
    if power == 0.5:
        return SQRT(base)
    if not (abs(power) <= _MAX_MULTIPLIED_POWER or is_integer(base.dtype)) or power != int(power):
        return None
    if base.dtype.kind == "f" and power not in _PLAIN_POWERS:
        if base.dtype == FLOAT64:
            return _compensated_power(base, int(power))
        return cast(_multiplied(cast(base, FLOAT64), int(power)), base.dtype)
    return _multiplied(base, int(power))


def _multiplied(base: Scalar, power: int) -> Scalar:
    base = 1 / base if power < 0 else base
    result = const(1, base.dtype) if power == 0 else base
    for bit in f"{abs(power):b}"[1:]:
        result = result * result * base if bit == "1" else result * result
    return result


def _compensated_power(x: Scalar, power: int) -> Scalar:
    """Each product carries what rounding took from it."""

    def times(a: tuple[Scalar, Scalar], b: tuple[Scalar, Scalar]) -> tuple[Scalar, Scalar]:
        return a[0] * b[0], PRODUCT_ERROR(a[0], b[0]) + (a[0] * b[1] + a[1] * b[0])

    inverse = 1 / x
    lost = ((1 - inverse * x) - PRODUCT_ERROR(inverse, x)) * inverse
    result = base = (inverse, lost) if power < 0 else (x, const(0, x.dtype))
    for bit in f"{abs(power):b}"[1:]:
        result = times(result, result)
        result = times(result, base) if bit == "1" else result
    high, low = result
    return where(abs(low) < abs(high), high + low, high)


def _long_log(x: Vector) -> tuple[Vector, Vector]:
    """The logarithm of a float64 as a sum of two, to 64 bits."""
    k, m = near_one(x)
    f, d = m - 1, m + 1
    s = f / d
    s_low = (-s.product_error(d, f) - s * (m - (d - 1))) / d
    z = s * s
    cube, z_low = z * s, s.product_error(s, z) + s * s_low * 2
    cube_low = z.product_error(s, cube) + (z_low * s + z * s_low)
    q, q_low = _long_sum(x.like(2 / 3), z * polynomial(z, [2 / n for n in range(5, 27, 2)]))
    tail = cube * q
    tail_low = cube.product_error(q, tail) + (cube * (q_low + _TWO_THIRDS_REST) + cube_low * q)
    series, series_low = _long_sum(s * 2, tail)
    high, low = _long_sum(k * LOG_2[8][0], series)
    return _long_sum(high, low + (series_low + (s_low * 2 + tail_low)) + k * LOG_2[8][1])


def _long_sum(large: Vector, small: Vector) -> tuple[Vector, Vector]:
    total = large + small
    return total, (large - total) + small


def _fixed_root(x: Vector, y: float) -> Vector:
    """``2 ** (k * y) * m ** y``, by two series that need not wait for each other."""
    k, m = near_one(x)
    whole, f = nearest_whole(k * y), m - 1
    rest = k.product_error(k.like(y), whole) * math.log(2)
    of_two, of_m = Octaves(whole, rest).small_expm1(), f * polynomial(f, _binomial_series(y))
    return ((of_two.multiply_add(of_m, of_m) + of_two) + 1) * whole.two_to_the()


@functools.lru_cache
def _binomial_series(y: float) -> list[float]:
    """Of ``((1 + f) ** y - 1) / f`` for a mantissa ``1 + f``: Taylor's, economised to 21 terms."""
    with decimal.localcontext(decimal.Context(prec=60)):
        terms = [Decimal(y)]
        for n in range(1, 48):
            terms.append(terms[-1] * (Decimal(y) - n) / (n + 1))
        series, unit = np.array(terms), np.array([Decimal("-0.0607"), 1]) / Decimal("0.3537")
        chebyshev = [np.array([Decimal(1)]), unit]
        while len(chebyshev) < len(terms):
            chebyshev.append(2 * np.convolve(unit, chebyshev[-1]) - [*chebyshev[-2], 0, 0])
        for highest in reversed(chebyshev[21:]):
            series = (series - highest * (series[-1] / highest[-1]))[:-1]
        return [*map(float, series)]


def _vector_power(x: Vector, y: Vector) -> Vector:
    if is_integer(x.dtype):
        return x.power(y)
    if x.dtype == FLOAT32:
        exponent = vector_log(x.cast(FLOAT64)) * y.cast(FLOAT64)
        quick = vector_exp(exponent).cast(FLOAT32)
    elif y.known is not None and abs(y.known) <= _MAX_ROOT:
        quick = _fixed_root(x, y.known)
    else:
        high, low = _long_log(x)
        exponent = high * y
        field, rest = Octaves.of(exponent.clipped(-reach(x), reach(x)))
        lost = low.multiply_add(y, high.product_error(y, exponent))
        quick = Octaves(field, rest + (abs(exponent) < reach(x)).select(lost, 0)).value()
    # libm knows the many cases of tiny, infinite and negative bases.
    is_usual = (x >= float(np.finfo(x.dtype).tiny)) & (x < math.inf) & (abs(y) < math.inf)
    return quick.unless(~is_usual, lambda: x.intrinsic("pow", y))


def _vector_cbrt(x: Vector) -> Vector:
    """A rough root of the mantissa, and a step of Newton's method."""
    exponent, mantissa = abs(x).split()
    third = nearest_whole(exponent * (1 / 3))
    m = mantissa * (exponent - third * 3).two_to_the()
    root = vector_exp(vector_log(m) * (1 / 3))
    square = root * root
    excess = square.product_error(root, m) + root.product_error(root, square) * root
    result = ((root - excess / (square * 3)) * third.two_to_the()).intrinsic("copysign", x)
    return ((abs(x) > 0) & (abs(x) < math.inf)).select(result, x)


def _power(z: Scalar, w: Scalar) -> Scalar:
    vanishes = is_zero(z) & (w.real > 0)
    return where(is_zero(w), 1, where(vanishes, 0, EXP(w * LOG(z))))


def _power_pullback(g: Scalar, out: Scalar, x: Scalar, y: Scalar) -> tuple[Scalar, Scalar]:
    """0 ** 0 is flat in ``x``, and 0 ** y in ``y``."""
    if isinstance(y, Const):
        slope = y * x ** (y.value - 1) if y.value else y
    else:
        slope = where(equal(x, 0) & equal(y, 0), 0, y * x ** (y - 1))
    growth = where(equal(x, 0) & (y.real >= 0), 0, out * LOG(x))
    return g * slope.conj(), g * growth.conj()


POW = ScalarFunction(
    "power", symbol="pow", dtypes=NUMERIC, reference=np.power, cost=DEAR,
    vector=_vector_power, complex=_power, rewrite=_constant_power, pullback=_power_pullback,
    is_steep=True,
)  # fmt: skip
# The same by libm, whose code is short, for what is computed only now and then.
RARE_POW = dataclasses.replace(POW, name="rare_power", vector=lambda x, y: x.intrinsic("pow", y))
CBRT = ScalarFunction(
    "cbrt", dtypes="f", reference=np.cbrt, vector=_vector_cbrt, cost=DEAR,
    pullback=lambda g, out, x: (g / (3 * out * out),), is_steep=True,
)  # fmt: skip
