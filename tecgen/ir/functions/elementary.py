"""Quotients, magnitudes and square roots."""

import dataclasses
import math
import operator

import numpy as np

from tecgen.ir.dtypes import FLOAT32, FLOAT64, is_complex, widest
from tecgen.ir.functions.arithmetic import COMPLEX, COPYSIGN, INEXACT, NUMERIC, is_zero, parts
from tecgen.ir.functions.choices import CORRECTED
from tecgen.ir.scalar import Scalar, ScalarFunction, cast, const, equal, where


def _smith(a: Scalar, b: Scalar, c: Scalar, d: Scalar) -> tuple[Scalar, Scalar]:
    """``(a + ib) / (c + id)`` without forming a square (Smith, 1962), and if no sum overflowed."""
    flat = abs(c) >= abs(d)
    large, small = where(flat, c, d), where(flat, d, c)
    ratio = where(is_zero(small), 0, small / large)
    size = large + small * ratio
    real = where(flat, a + b * ratio, a * ratio + b)
    imag = where(flat, b - a * ratio, b * ratio - a)
    return COMPLEX(real / size, imag / size), abs(real) + abs(imag) + abs(size) < math.inf


def _divide(z: Scalar, w: Scalar) -> Scalar:
    numbers = (*parts(z), *parts(w))
    quick, is_in_range = _smith(*numbers)
    return CORRECTED(is_in_range, quick, _smith(*(x * 0.5 for x in numbers))[0])


DIV = ScalarFunction(
    "divide", symbol="/", dtypes=INEXACT, reference=np.divide,
    vector=operator.truediv, complex=_divide, cost=4,
    pullback=lambda g, out, x, y: (g / y.conj(), -(g / y.conj()) * out.conj()),
)  # fmt: skip


def scale_for(x: Scalar, y: Scalar) -> Scalar:
    """An even power of two that makes ``x`` and ``y`` safe to square."""
    size = abs(x) + abs(y)
    return where(size > 2.0**500, 2.0**-600, where(size < 2.0**-500, 2.0**600, const(1, FLOAT64)))


def plain_length(x: Scalar, y: Scalar) -> Scalar:
    return SQRT(x * x + y * y)


def is_origin(x: Scalar, y: Scalar) -> Scalar:
    return is_zero(x) & is_zero(y)


def is_infinite(x: Scalar) -> Scalar:
    return equal(abs(x), math.inf)


def _magnitude(z: Scalar, scaled: bool = True) -> Scalar:
    x, y = parts(z)
    scale = scale_for(x, y)
    length = plain_length(x * scale, y * scale) / scale if scaled else plain_length(x, y)
    return where(is_infinite(x) | is_infinite(y), math.inf, length)


def _narrow_magnitude(z: Scalar) -> Scalar | None:
    """float64 has the range for the squares of a complex64."""
    if z.dtype != np.complex64:
        return None
    return cast(_magnitude(cast(z, widest(z.dtype)), scaled=False), FLOAT32)


def _sign(z: Scalar) -> Scalar:
    scale = scale_for(*parts(z))
    x, y = (part * scale for part in parts(z))
    length = plain_length(x, y)
    length = where(is_zero(length), 1, length)
    return COMPLEX(x / length, y / length)


def _real_sign(x: Scalar) -> Scalar:
    return where(x > 0, 1, x if x.dtype.kind == "u" else where(x < 0, -1, abs(x)))


def _turn(g: Scalar, out: Scalar, x: Scalar) -> tuple[Scalar]:
    """A complex sign only moves along the unit circle."""
    return (where(is_zero(x), 0, (g - out * (out.conj() * g).real) / abs(x)),)


def _sqrt(z: Scalar) -> Scalar:
    x, y = parts(z)
    scale = scale_for(x, y)
    mean = (plain_length(x * scale, y * scale) + abs(x * scale)) * 0.5
    large = where(is_infinite(y), math.inf, SQRT(mean) / SQRT(scale))
    small = where(is_infinite(y), math.inf, where(is_zero(large), 0, abs(y) / (2 * large)))
    # What NaN is beside an infinity does not matter to the larger part.
    large = CORRECTED(~is_infinite(x), large, const(math.inf, FLOAT64))
    return COMPLEX(where(x < 0, small, large), COPYSIGN(where(x < 0, large, small), y))


# sign(0) is 0, so dist(x, x, p=1) has a zero gradient.
ABS = ScalarFunction(
    "absolute", symbol="abs", dtypes=NUMERIC, reference=np.abs, rounds=False,
    vector=abs, complex=_magnitude, rewrite=_narrow_magnitude,
    pullback=lambda g, out, x: (g * SIGN(x),), kink=is_zero,
)  # fmt: skip
SIGN: ScalarFunction = ScalarFunction(
    "sign", dtypes=NUMERIC, reference=np.sign, rounds=False, real=_real_sign, complex=_sign,
    pullback=_turn, flat="f", kink=is_zero,
    jump=lambda out, x: None if is_complex(x.dtype) else (out, x),
)  # fmt: skip
SQRT = ScalarFunction(
    "sqrt", dtypes=INEXACT, reference=np.sqrt, vector=lambda x: x.sqrt(), complex=_sqrt,
    pullback=lambda g, out, x: (g / (2 * out.conj()),), is_steep=True,
)  # fmt: skip
# The root of a sum of squares. Like a norm, it has a slope of 0 at 0.
LENGTH = dataclasses.replace(
    SQRT, name="length", kink=is_zero,
    pullback=lambda g, out, x: (where(is_zero(x), 0, g / (2 * out.conj())),),
)  # fmt: skip
HYPOT = ScalarFunction(
    "hypot", dtypes="f", reference=np.hypot, real=lambda x, y: abs(COMPLEX(x, y)),
    pullback=lambda g, out, x, y: parts(g * SIGN(COMPLEX(x, y))), kink=is_origin,
)  # fmt: skip
