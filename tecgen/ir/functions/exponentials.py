"""Exponentials and logarithms."""

import math
from typing import NamedTuple

import numpy as np

from tecgen.ir.dtypes import FLOAT64
from tecgen.ir.functions.arithmetic import COMPLEX, INEXACT, Vector, is_zero, parts
from tecgen.ir.functions.choices import CORRECTED, MAXIMUM, MINIMUM, RESCUE
from tecgen.ir.functions.elementary import is_infinite, plain_length, scale_for
from tecgen.ir.functions.series import polynomial
from tecgen.ir.functions.turns import ATAN2, COS, SIN
from tecgen.ir.scalar import Scalar, ScalarFunction, const, equal, where

# The exponential of this is a finite float64.
_LOG_MAX = 709
# log(2) as a short part, whose product with any exponent is exact, and the rest; and log10(2).
LOG_2 = {4: (355 / 512, -2.1219444005469057e-4), 8: (2977044471 / 2**32, 1.9082149292705877e-10)}
_LOG10_2 = {
    4: (1233 / 4096, 4.605038981195214e-06),
    8: (1292913986 / 2**32, 1.1451100898021838e-10),
}
# By Chebyshev interpolation: (expm1(r) - r) / r², up to abs(r) = log(2) / 2;
_EXP = {
    4: (0.5, 0.166665768946066, 0.0416665544984137, 0.008363194882419041, 0.0013926203361634337),
    8: (0.5000000000000001, 0.16666666666666669, 0.04166666666662404, 0.008333333333330055,
        0.0013888888917258759, 0.00019841269863088255, 2.4801521225986432e-05,
        2.7557268406190795e-06, 2.7620121717381933e-07, 2.51004110820149e-08),
}  # fmt: skip
# and (2 * atanh(s) / s - 2) / s² in s², up to s = 3 - sqrt(8).
_LOG = {
    4: (0.6666668504478588, 0.3998877843365144, 0.29580046168312196),
    8: (0.666666666666667, 0.3999999999989945, 0.28571428626001427, 0.22222211130560726,
        0.18182889433757515, 0.15331711346672997, 0.14616576421644387),
}  # fmt: skip


def reach(x: Vector) -> float:
    """Beyond this the exponential is 0 or inf."""
    limits = np.finfo(x.dtype)
    return (limits.nmant + 3 - limits.minexp) * math.log(2)


class Octaves(NamedTuple):
    """The number ``2 ** k * exp(rest)``, where ``abs(rest) <= log(2) / 2``.

    The low bits of ``field`` hold ``k`` and twice the exponent's bias.
    """

    field: Vector
    rest: Vector

    @staticmethod
    def of(x: Vector, unit: float = 1, is_rough: bool = False) -> "Octaves":
        """``exp(x)``, or with ``unit=log(2)`` ``2 ** x``, for an ``x`` within reach.

        If it ``is_rough``, its error grows with ``x``, as that of rounding ``x`` would.
        """
        limits = np.finfo(x.dtype)
        magic = 1.5 * 2.0**limits.nmant + 2 * (limits.maxexp - 1)
        field = x.multiply_add(x.like(unit / math.log(2)), x.like(magic))
        k = field - magic
        if unit != 1:
            return Octaves(field.bits(), (x - k) * unit)
        for part in [math.log(2)] if is_rough else LOG_2[x.dtype.itemsize]:
            x = k.multiply_add(x.like(-part), x)
        return Octaves(field.bits(), x)

    def value(self) -> Vector:
        # In two steps, so that overflow and subnormal results come out by themselves.
        half = self.field.shifted(-1)
        first = self._power(half)
        return self.small_expm1().multiply_add(first, first) * self._power(self.field - half)

    def less_one(self, halved: bool = False) -> Vector:
        """For a normal ``2 ** k``, or with ``halved`` half the result, for a normal half of it."""
        power = self._power(self.field - (np.finfo(self.rest.dtype).maxexp - 1 + halved))
        return self.small_expm1().multiply_add(power, power - (0.5 if halved else 1))

    def small_expm1(self) -> Vector:
        r = self.rest
        return (r * r).multiply_add(polynomial(r, _EXP[r.dtype.itemsize]), r)

    def _power(self, biased: Vector) -> Vector:
        return biased.shifted(np.finfo(self.rest.dtype).nmant).bits_as(self.rest.dtype)


def vector_exp(x: Vector, unit: float = 1) -> Vector:
    return Octaves.of(x.clipped(-reach(x) / unit, reach(x) / unit), unit).value()


def _vector_expm1(x: Vector) -> Vector:
    most = np.finfo(x.dtype).maxexp * math.log(2) + 0.25
    result = Octaves.of(x.clipped(-50, most)).less_one(halved=True) * 2
    return (abs(x) < 2.0**-60).select(x, result)


def near_one(x: Vector) -> tuple[Vector, Vector]:
    """``k`` and ``m`` with ``x = 2 ** k * m``, where ``m`` is within a factor ``sqrt(2)`` of 1.

    For a positive normal ``x``. This moves bits, because AVX2 cannot convert 64-bit integers.
    """
    limits, bits = np.finfo(x.dtype), x.bits()
    magic = 2.0**limits.nmant
    one, low, whole = np.array([1, 0.5**0.5, magic], x.dtype).view(bits.dtype).tolist()
    moved = bits + (one - low)
    k = (moved.shifted(-limits.nmant) + whole).bits_as(x.dtype) - (magic + limits.maxexp - 1)
    return k, (moved.masked((1 << limits.nmant) - 1) + low).bits_as(x.dtype)


def _logarithm(x: Vector, of_two: tuple[float, float], of_e: float = 1) -> Vector:
    """``k * log(2) + log(1 + f)``, by the series of ``2 * atanh(s)`` in ``s = f / (2 + f)``."""
    limits, (short, rest) = np.finfo(x.dtype), of_two

    def of_parts(k: Vector, m: Vector) -> Vector:
        s = (f := m - 1) / (m + 1)
        # The exact f comes last, so that the rounding of s reaches only a small correction.
        excess = (s * s).multiply_add(polynomial(s * s, _LOG[x.dtype.itemsize]), -f)
        small = s.multiply_add(excess if of_e == 1 else excess * of_e, k * rest)
        return k.multiply_add(x.like(short), f.multiply_add(x.like(of_e), small))

    def of_the_rest() -> Vector:
        k, m = near_one(x * 2.0**limits.nmant)
        result = (x < math.inf).select(of_parts(k - limits.nmant, m), x)
        return (x > 0).select(result, x.equals(0).select(x.like(-math.inf), math.nan))

    is_normal = (x >= float(limits.tiny)) & (x < math.inf)
    return of_parts(*near_one(x)).unless(~is_normal, of_the_rest)


def vector_log(x: Vector) -> Vector:
    return _logarithm(x, LOG_2[x.dtype.itemsize])


def _exp(z: Scalar) -> Scalar:
    x, y = parts(z)

    def turned(*sizes: Scalar) -> Scalar:
        real, imag = COS(y), SIN(y)
        for size in sizes:
            real, imag = size * real, size * imag
        return COMPLEX(real, where(is_zero(y), y, imag))

    # A part can be finite though the magnitude is not. These differences are exact.
    steps = (MINIMUM(x, _LOG_MAX), MINIMUM(x - _LOG_MAX, _LOG_MAX), MAXIMUM(x - 2 * _LOG_MAX, 0))
    limit = where(x > 0, COMPLEX(x, y - y), 0)
    careful = where(is_infinite(x) & ~(abs(y) < math.inf), limit, turned(*map(EXP, steps)))
    is_usual = ~(x > _LOG_MAX) & ~(is_infinite(x) & ~(abs(y) < math.inf))
    return CORRECTED(is_usual, turned(EXP(x)), careful)


def _exact_square(x: Scalar) -> tuple[Scalar, Scalar]:
    """The rounded square, and what rounding took from it (Dekker, 1971)."""
    spread = x * (2.0**27 + 1)
    high = spread - (spread - x)
    low = x - high
    return x * x, (high * high - x * x + 2 * high * low) + low * low


def _exact_sum(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    from_b = (a + b) - a
    return a + b, (a - ((a + b) - from_b)) + (b - from_b)


def _log_near_one(x: Scalar, y: Scalar) -> Scalar:
    """``log(hypot(x, y))`` from ``x² + y² - 1``, which is summed in twice the precision."""
    (xx, x_rest), (yy, y_rest) = _exact_square(x), _exact_square(y)
    partial, first_rest = _exact_sum(xx, const(-1, FLOAT64))
    total, second_rest = _exact_sum(partial, yy)
    rests, third_rest = _exact_sum(x_rest, y_rest)
    excess = ((total + (first_rest + second_rest)) + rests) + third_rest
    # The ratio is insensitive to how 1 + excess rounds.
    rounded = (1 + excess) - 1
    return 0.5 * where(is_zero(rounded), excess, LOG(1 + excess) * (excess / rounded))


def _log(z: Scalar) -> Scalar:
    (x, y), size = parts(z), abs(z)
    scale, is_near_one = scale_for(x, y), (size > 0.5) & (size < 2)
    is_in_range = (size > 2.0**-1000) & (size < math.inf) | is_infinite(x) | is_infinite(y)
    scaled = LOG(plain_length(x * scale, y * scale)) - LOG(scale)
    careful = where(is_near_one, _log_near_one(x, y), scaled)
    return COMPLEX(CORRECTED(is_in_range & ~is_near_one, LOG(size), careful), ATAN2(y, x))


def _log1p(x: Scalar) -> Scalar:
    """The logarithm of the rounded ``1 + x``, and to first order what rounding took."""
    u = 1 + x
    lost = where((u > 0) & (u < math.inf), (x - (u - 1)) / u, 0)
    return where(is_zero(x), x, LOG(u) + lost)


def _complex_log1p(z: Scalar) -> Scalar:
    x, y = parts(z)
    far = LOG(COMPLEX(1 + x, y))
    is_near = (abs(x) < 0.375) & (abs(y) < 0.5)
    return COMPLEX(where(is_near, 0.5 * LOG1P(x * (2 + x) + y * y), far.real), far.imag)


def _complex_expm1(z: Scalar) -> Scalar:
    (x, y), whole = parts(z), EXP(z)
    near = EXPM1(x) * COS(y) - 2 * SIN(y * 0.5) * SIN(y * 0.5)
    return COMPLEX(where((abs(x) < 1) & (COS(y) > 0.5), near, whole.real - 1), whole.imag)


def _complex_exp2(z: Scalar) -> Scalar:
    """The angle ``y * log(2)`` is rounded, as in NumPy, so its error grows with ``y``."""
    (x, y), turn = parts(z), EXP(COMPLEX(const(0, FLOAT64), z.imag * math.log(2)))
    usual = COMPLEX(EXP2(x) * turn.real, where(is_zero(y), y, EXP2(x) * turn.imag))
    return RESCUE(abs(x) < 1023, usual, EXP(_times(z, math.log(2))))


def _times(z: Scalar, factor: float) -> Scalar:
    return COMPLEX(z.real * factor, z.imag * factor)


def _logaddexp(x: Scalar, y: Scalar) -> Scalar:
    return MAXIMUM(x, y) + LOG1P(EXP(-abs(_gap(x, y))))


def _gap(x: Scalar, y: Scalar) -> Scalar:
    return where(equal(x, y) & is_infinite(x), 0, x - y)


def logistic(x: Scalar) -> Scalar:
    decay = EXP(where(x < 0, x, -x))
    return where(x < 0, decay, 1) / (1 + decay)


EXP = ScalarFunction(
    "exp", dtypes=INEXACT, reference=np.exp, vector=vector_exp,
    complex=_exp, cost=24, pullback=lambda g, out, x: (g * out.conj(),),
)  # fmt: skip
EXP2 = ScalarFunction(
    "exp2", dtypes=INEXACT, reference=np.exp2, vector=lambda x: vector_exp(x, math.log(2)),
    complex=_complex_exp2, cost=24,    pullback=lambda g, out, x: (g * out.conj() * math.log(2),),
)  # fmt: skip
EXPM1 = ScalarFunction(
    "expm1", dtypes=INEXACT, reference=np.expm1, vector=_vector_expm1, complex=_complex_expm1,
    cost=24, pullback=lambda g, out, x: (g * EXP(x).conj(),),
)  # fmt: skip
LOG = ScalarFunction(
    "log", dtypes=INEXACT, reference=np.log, vector=vector_log, complex=_log, cost=24,
    pullback=lambda g, out, x: (g / x.conj(),),
)  # fmt: skip
LOG2 = ScalarFunction(
    "log2", dtypes=INEXACT, reference=np.log2, cost=24,
    vector=lambda x: _logarithm(x, (1, 0), math.log2(math.e)),
    complex=lambda z: _times(LOG(z), math.log2(math.e)),
    pullback=lambda g, out, x: (g * math.log2(math.e) / x.conj(),),
)  # fmt: skip
LOG10 = ScalarFunction(
    "log10", dtypes=INEXACT, reference=np.log10, cost=24,
    vector=lambda x: _logarithm(x, _LOG10_2[x.dtype.itemsize], math.log10(math.e)),
    complex=lambda z: _times(LOG(z), math.log10(math.e)),
    pullback=lambda g, out, x: (g * math.log10(math.e) / x.conj(),),
)  # fmt: skip
LOG1P = ScalarFunction(
    "log1p", dtypes=INEXACT, reference=np.log1p, real=_log1p, complex=_complex_log1p,
    pullback=lambda g, out, x: (g / (1 + x.conj()),),
)  # fmt: skip
LOGADDEXP = ScalarFunction(
    "logaddexp", dtypes="f", reference=np.logaddexp, real=_logaddexp,
    pullback=lambda g, out, x, y: (g * logistic(_gap(x, y)), g * logistic(_gap(y, x))),
)  # fmt: skip
