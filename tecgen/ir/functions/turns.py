"""The sine, the cosine and the arctangent of real numbers, in which other functions are written."""

import math

import numpy as np

from tecgen.ir.dtypes import FLOAT32, FLOAT64
from tecgen.ir.functions.arithmetic import COMPLEX, INEXACT, Vector, parts
from tecgen.ir.functions.choices import CORRECTED
from tecgen.ir.functions.elementary import is_origin
from tecgen.ir.functions.series import DEAR, as_floats, nearest_whole, polynomial
from tecgen.ir.scalar import Apply, Scalar, ScalarFunction, function_named, where, zero

# pi / 2 in parts of 33 bits, whose products with a whole number under 2 ** 20 are exact.
_QUARTER_TURN = (
    6746518852 / 2**32, 4484108710 / 2**66, 5127054048 / 2**101, 8.4784276603689e-32,
)  # fmt: skip
_MAX_REDUCED = 2.0**20
_SINC_TERMS = 8
_TERMS = {4: 4, 8: 8}
# (atan(t) / t - 1) / t² in t², up to t = 1 / 2, by Chebyshev interpolation
_ATAN = {
    4: (-0.33333332901484686, 0.1999987524978264, -0.14279801095810957, 0.11006880681346318,
        -0.08235505763636282, 0.04225685963021552),
    8: (-0.3333333333333333, 0.19999999999999488, -0.14285714285599188, 0.11111111100917376,
        -0.09090908620322523, 0.07692294712540285, -0.06666435677235948, 0.05879578429582425,
        -0.05240099507994713, 0.04628024868570153, -0.03806653672057366, 0.025006503566489507,
        -0.009215792047089858),
}  # fmt: skip


def _in_quarter_turns(x: Vector) -> tuple[Vector, Vector]:
    """``k`` and ``r`` with ``x = k * pi / 2 + r`` (Cody and Waite, 1980), in double precision."""
    k = nearest_whole(x * (2 / math.pi))
    wide, r = k.cast(FLOAT64), x.cast(FLOAT64)
    first, *rest = _QUARTER_TURN
    for part in (first, sum(rest)) if x.dtype == FLOAT32 else _QUARTER_TURN:
        r = wide.multiply_add(r.like(-part), r)
    return k, r.cast(x.dtype)


def _sine_and_cosine(r: Vector) -> tuple[Vector, Vector]:
    z, count = r * r, _TERMS[r.dtype.itemsize]
    odd = [(-1) ** n / math.factorial(2 * n + 1) for n in range(1, count + 1)]
    even = [(-1) ** n / math.factorial(2 * n) for n in range(count + 2)]
    return (r * z).multiply_add(polynomial(z, odd), r), polynomial(z, even)


def _has_bit(k: Vector, bit: int) -> Vector:
    return ~(k + 1.5 * 2.0 ** np.finfo(k.dtype).nmant).bits().masked(bit).equals(0)


def _turned(k: Vector, r: Vector) -> Vector:
    """``sin(k * pi / 2 + r)``."""
    sine, cosine = _sine_and_cosine(r)
    value = _has_bit(k, 1).select(cosine, sine)
    return _has_bit(k, 2).select(-value, value)


def _unless_huge(x: Vector, quick: Vector, name: str) -> Vector:
    """libm has the thousand digits of pi that a huge angle needs."""
    return quick.unless(abs(x) > _MAX_REDUCED, lambda: x.intrinsic(name))


def _vector_sin(x: Vector) -> Vector:
    return _unless_huge(x, x.equals(0).select(x, _turned(*_in_quarter_turns(x))), "sin")


def _vector_cos(x: Vector) -> Vector:
    k, r = _in_quarter_turns(x)
    return _unless_huge(x, _turned(k + 1, r), "cos")


def _vector_tan(x: Vector) -> Vector:
    k, r = _in_quarter_turns(x)
    (sine, cosine), is_steep = _sine_and_cosine(r), _has_bit(k, 1)
    quick = is_steep.select(-cosine, sine) / is_steep.select(sine, cosine)
    return _unless_huge(x, x.equals(0).select(x, quick), "tan")


def _vector_sinpi(x: Vector) -> Vector:
    x = x - (x * 0.5).intrinsic("rint") * 2
    k = nearest_whole(x * 2)
    return _turned(k, (x - k * 0.5) * math.pi)


def _vector_atan2(y: Vector, x: Vector) -> Vector:
    """Some eighths of a turn, and the arctangent of a ratio between -1/3 and 1/2."""
    is_steep, dtype = abs(y) > abs(x), x.dtype
    low, high = is_steep.select(abs(x), abs(y)), is_steep.select(abs(y), abs(x))
    is_halfway, half = low + low > high, (high > 1).select(x.like(0.5), 1)
    above = is_halfway.select((low - high) * half, low)
    t = above / is_halfway.select(low.multiply_add(half, high * half), high)
    # This serves two zeros and two infinities.
    are_equal = low.equals(high)
    t, is_halfway = are_equal.select(x.like(0), t), is_halfway | (are_equal & (high > 0))
    angle = (t * (t * t)).multiply_add(polynomial(t * t, _ATAN[dtype.itemsize]), t)
    eighths = is_halfway.cast(dtype)
    for mirrors, whole in ((is_steep, 2), (x.like(1).intrinsic("copysign", x) < 0, 4)):
        angle, eighths = mirrors.select(-angle, angle), mirrors.select(-eighths + whole, eighths)
    eighth = float(dtype.type(math.pi / 4))
    angle = eighths.multiply_add(x.like((math.pi - 4 * eighth + math.sin(math.pi)) / 4), angle)
    return eighths.multiply_add(x.like(eighth), angle).intrinsic("copysign", y)


def through(name: str, z: Scalar, back: bool = True) -> Scalar:
    """``f(1j * z)`` for the function of that name, and with ``back`` that over ``1j``."""
    w = function_named(name)(COMPLEX(-z.imag, z.real))
    return COMPLEX(w.imag, -w.real) if back else w


SIN = ScalarFunction(
    "sin", dtypes=INEXACT, reference=np.sin, vector=_vector_sin, cost=DEAR,
    complex=lambda z: through("sinh", z), pullback=lambda g, out, x: (g * COS(x).conj(),),
)  # fmt: skip
COS: ScalarFunction = ScalarFunction(
    "cos", dtypes=INEXACT, reference=np.cos, vector=_vector_cos, cost=DEAR,
    complex=lambda z: through("cosh", z, back=False),
    pullback=lambda g, out, x: (-g * SIN(x).conj(),),
)  # fmt: skip
TAN = ScalarFunction(
    "tan", dtypes=INEXACT, reference=np.tan, vector=_vector_tan, cost=DEAR,
    complex=lambda z: through("tanh", z),
    pullback=lambda g, out, x: (g / COS(x).conj() / COS(x).conj(),),
)  # fmt: skip
# sin(pi * x), with no rounding of the product
SINPI = ScalarFunction(
    "sinpi", dtypes="f", reference=lambda x: np.sin(np.pi * (x - 2 * np.rint(x / 2))), cost=DEAR,
    build=lambda op, x: Apply(op, (x,), x.dtype), vector=_vector_sinpi,
    pullback=lambda g, out, x: (g * math.pi * COS(math.pi * x),),
)  # fmt: skip


def _sinc(x: Scalar) -> Scalar:
    sine = SINPI(x) if x.dtype.kind == "f" else SIN(x * math.pi)
    is_tiny = abs(x) < 2.0**-40
    return where(is_tiny, 1, sine * (1 / math.pi) / x)


def _sinc_slope(out: Scalar, x: Scalar) -> Scalar:
    """Near 0 the quotient would cancel, at every order."""
    angle, series = x * math.pi, x * 0
    for n in range(_SINC_TERMS, 0, -1):
        series = series * (angle * angle) + (-1) ** n * 2 * n / math.factorial(2 * n + 1)
    return where(abs(x) < 0.25, series * angle * math.pi, (COS(angle) - out) / x)


SINC = ScalarFunction(
    "sinc", dtypes=INEXACT, reference=np.sinc, build=as_floats, real=_sinc, complex=_sinc,
    pullback=lambda g, out, x: (g * _sinc_slope(out, x).conj(),),
)  # fmt: skip


def _angle_pullback(g: Scalar, out: Scalar, y: Scalar, x: Scalar) -> tuple[Scalar, Scalar]:
    """0 at the origin, as for a complex sign."""
    z = COMPLEX(x, y)
    return parts(CORRECTED(~is_origin(x, y), g / z, zero(z.dtype)))


ATAN2 = ScalarFunction(
    "arctan2", dtypes="f", reference=np.arctan2, vector=_vector_atan2, cost=DEAR,
    pullback=_angle_pullback, kink=is_origin, jump=lambda out, y, x: (y < 0, y),
)  # fmt: skip
