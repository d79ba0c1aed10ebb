"""The inverse circular and hyperbolic functions. The complex forms follow Kahan (1987)."""

import math

import numpy as np

from tecgen.ir.functions.arithmetic import COMPLEX, CONJ, COPYSIGN, INEXACT, is_zero, parts
from tecgen.ir.functions.elementary import HYPOT, SQRT, is_infinite
from tecgen.ir.functions.exponentials import LOG, LOG1P
from tecgen.ir.functions.turns import ATAN2, through
from tecgen.ir.scalar import Scalar, ScalarFunction, equal, where

# Beside the square of this, 1 is negligible.
_HUGE = 2.0**30


def _cosine_of(sine: Scalar) -> Scalar:
    size = abs(sine)
    return SQRT(where(size < 0.5, 1 - size * size, (1 - size) * (1 + size)))


def _plus_log_two(is_huge: Scalar, x: Scalar, usual: Scalar) -> Scalar:
    """``log(2 * x)`` where it is huge, and elsewhere ``log1p(usual)``."""
    logarithm = LOG1P(where(is_huge, x, usual))
    return where(is_huge, logarithm + (math.log(2) - 1 / x), logarithm)


def _asinh(x: Scalar) -> Scalar:
    size = abs(x)
    return COPYSIGN(_plus_log_two(size > _HUGE, size, size + x * x / (1 + SQRT(1 + x * x))), x)


def _acosh(x: Scalar) -> Scalar:
    t = where(x < 1, math.nan, x - 1)
    return _plus_log_two(x > _HUGE, x, t + SQRT(t * t + 2 * t))


def _atanh(x: Scalar) -> Scalar:
    size, twice = abs(x), 2 * abs(x)
    ratio = where(size < 0.5, twice, 0) + where(size < 0.5, twice * size, twice) / (1 - size)
    return COPYSIGN(0.5 * LOG1P(ratio), x)


def _roots(z: Scalar) -> tuple[Scalar, Scalar]:
    """``sqrt(1 - z)`` and ``sqrt(1 + z)``, with the sign of a zero kept."""
    x, y = parts(z)
    return SQRT(COMPLEX(1 - x, -y)), SQRT(COMPLEX(1 + x, y))


def _height(z: Scalar) -> Scalar:
    """The imaginary part of ``asin(z)``."""
    (a, b), (c, d) = map(parts, _roots(z))
    far = LOG(abs(COMPLEX(z.real * 0.5, z.imag * 0.5))) + 2 * math.log(2)
    return COPYSIGN(where(_is_far(z), far, ASINH(a * d - b * c)), z.imag)


def _is_far(z: Scalar) -> Scalar:
    is_far: Scalar = (abs(z.real) > _HUGE) | (abs(z.imag) > _HUGE)
    return is_far


def _complex_asin(z: Scalar) -> Scalar:
    (x, y), ((a, b), (c, d)) = parts(z), map(parts, _roots(z))
    angle = ATAN2(x, where(_is_far(z), abs(y), a * c - b * d))
    return COMPLEX(where(is_zero(x), x, angle), _height(z))


def _complex_acos(z: Scalar) -> Scalar:
    (x, y), (below, above) = parts(z), _roots(z)
    angle = ATAN2(where(_is_far(z), abs(y), below.real), where(_is_far(z), x, above.real))
    angle = where(is_zero(x), math.pi / 2, where(_is_far(z), angle, 2 * angle))
    return COMPLEX(angle, -_height(z))


def _complex_acosh(z: Scalar) -> Scalar:
    angle, height = parts(ACOS(z))
    return COMPLEX(abs(height), COPYSIGN(angle, z.imag))


def _complex_atanh(z: Scalar) -> Scalar:
    x, y = abs(z.real), z.imag
    real = 0.25 * LOG1P(4 * x / ((1 - x) * (1 - x) + y * y))
    real = where(equal(x, 1) & (abs(y) < 1 / _HUGE), 0.5 * (math.log(2) - LOG(abs(y))), real)
    imag = 0.5 * ATAN2(2 * y, (1 - x) * (1 + x) - y * y)
    inverse = where(is_infinite(x) | is_infinite(y), 0, 1 / COMPLEX(x, y))
    real = where(is_zero(x), 0, where(_is_far(z), inverse.real, real))
    far = where(equal(y, y), COPYSIGN(math.pi / 2, y) + inverse.imag, y)
    return COMPLEX(COPYSIGN(real, z.real), where(_is_far(z), far, imag))


def _side(x: Scalar) -> Scalar:
    """The conjugate of ``sqrt(1 - x * x)``, on the branch of ``asin``."""
    if x.dtype.kind == "f":
        return SQRT((1 - x) * (1 + x))
    below, above = _roots(x)
    return CONJ(below * above)


def _rise(x: Scalar) -> Scalar:
    """The conjugate of ``sqrt(1 + x * x)``, on the branch of ``asinh``."""
    return HYPOT(x, 1) if x.dtype.kind == "f" else _side(COMPLEX(-x.imag, x.real))


ASIN = ScalarFunction(
    "arcsin", dtypes=INEXACT, reference=np.arcsin, real=lambda x: ATAN2(x, _cosine_of(x)),
    complex=_complex_asin, pullback=lambda g, out, x: (g / _side(x),), is_steep=True,
)  # fmt: skip
ACOS = ScalarFunction(
    "arccos", dtypes=INEXACT, reference=np.arccos, real=lambda x: ATAN2(_cosine_of(x), x),
    complex=_complex_acos, pullback=lambda g, out, x: (-g / _side(x),), is_steep=True,
)  # fmt: skip
ATAN = ScalarFunction(
    "arctan", dtypes=INEXACT, reference=np.arctan, real=lambda x: ATAN2(x, 1),
    complex=lambda z: through("arctanh", z), pullback=lambda g, out, x: (g / (1 + x * x).conj(),),
)  # fmt: skip
ASINH: ScalarFunction = ScalarFunction(
    "arcsinh", dtypes=INEXACT, reference=np.arcsinh, real=_asinh,
    complex=lambda z: through("arcsin", z), pullback=lambda g, out, x: (g / _rise(x),),
)  # fmt: skip
ACOSH = ScalarFunction(
    "arccosh", dtypes=INEXACT, reference=np.arccosh, real=_acosh, complex=_complex_acosh,
    pullback=lambda g, out, x: (g / (SQRT(x - 1) * SQRT(x + 1)).conj(),), is_steep=True,
)  # fmt: skip
ATANH = ScalarFunction(
    "arctanh", dtypes=INEXACT, reference=np.arctanh, real=_atanh, complex=_complex_atanh,
    pullback=lambda g, out, x: (g / ((1 - x) * (1 + x)).conj(),),
)  # fmt: skip
