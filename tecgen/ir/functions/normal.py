"""The error function, the normal distribution, and their inverses."""

import math

import numpy as np

from tecgen.ir.dtypes import FLOAT64
from tecgen.ir.functions import fitted
from tecgen.ir.functions.arithmetic import MULTIPLY_ADD, Vector
from tecgen.ir.functions.choices import MINIMUM, RESCUE
from tecgen.ir.functions.elementary import SQRT
from tecgen.ir.functions.exponentials import EXP, LOG, LOG1P, vector_exp
from tecgen.ir.functions.powers import PRODUCT_ERROR
from tecgen.ir.functions.series import DEAR, as_floats, horner, polynomial, special
from tecgen.ir.scalar import Scalar, ScalarFunction, where

# By Chebyshev interpolation: erf(x) / x - 1 in x², up to x = 1;
_ERF = {
    4: (0.12837916584835093, -0.37612626666720334, 0.11283594715160218, -0.026854212010626412,
        0.005189087423433974, -0.000801686428716587, 7.875875062685488e-05),
    8: (0.12837916709551256, -0.37612638903183543, 0.11283791670945006, -0.02686617064323777,
        0.0052239776071164225, -0.0008548325975389692, 0.00012055294904839707,
        -1.492473690741966e-05, 1.6447424703317362e-06, -1.6208483801871705e-07,
        1.3720064546777686e-08, -7.795898827002142e-10),
}  # fmt: skip
# and erfc(x) * exp(x²) in (x - 2.5) / (x + 2.5), from x = 1 to 6.
_SCALED_ERFC = {
    4: (0.21080636237561806, -0.37173672786675116, 0.25171349645711155, -0.12503351052952888,
        0.039913971092045725, -0.003984992458446057, -0.0025642593213639534, 0.0008172640610893773),
    8: (0.2108063640611436, -0.37173673394897294, 0.2517131932174488, -0.12503305237891782,
        0.03992253907546523, -0.003993701160123029, -0.0026423659518134547, 0.0008759152875774328,
        0.0002283799633257643, -0.00012887483134837842, -3.4175718896856294e-05,
        1.8596747731144528e-05, 7.499735050763299e-06, -2.2328516517555215e-06,
        -1.587633893127344e-06),
}  # fmt: skip
_ROOT_PI, _ROOT_2 = math.sqrt(math.pi), math.sqrt(2)


def _vector_erf(x: Vector) -> Vector:
    size = abs(x).clipped(0, 6)
    near = size.multiply_add(polynomial(size * size, _ERF[x.dtype.itemsize]), size)
    scaled = polynomial((size - 2.5) / (size + 2.5), _SCALED_ERFC[x.dtype.itemsize])
    far = (-scaled).multiply_add(vector_exp(-(size * size)), x.like(1))
    return (size < 1).select(near, far).intrinsic("copysign", x)


def _vector_erfc(given: Vector) -> Vector:
    x = given.cast(FLOAT64)
    size = abs(x).clipped(0, 28)
    scaled = polynomial((size - 4) / (size + 4), fitted.SCALED_ERFC) / (size * 2 + 1)
    square = size * size  # the exponential would magnify its rounding
    tail = (-scaled).multiply_add(size.product_error(size, square), scaled) * vector_exp(-square)
    return (x < 0).select(x.like(2) - tail, tail).cast(given.dtype)


def _scaled_tail(size: Scalar) -> Scalar:
    """``erfcx`` of a number that is not negative."""
    bounded = MINIMUM(size, 1e300)
    return horner((bounded - 4) / (bounded + 4), fitted.SCALED_ERFC) * 0.5 / (size + 0.5)


def _gaussian(x: Scalar, factor: float) -> Scalar:
    """``exp(factor * x²)`` for a power of two, which the rounding of the square does not reach."""
    size = MINIMUM(abs(x), 40)
    square, lost = size * size, PRODUCT_ERROR(size, size)
    return EXP(square * factor) * MULTIPLY_ADD(lost, factor, 1)


def _erfcx(x: Scalar) -> Scalar:
    tail = _scaled_tail(abs(x))
    return RESCUE(~(x < 0), tail, 2 * _gaussian(x, 1) - tail)


def _erfcx_slope(out: Scalar, x: Scalar) -> Scalar:
    """Far out the two terms would cancel, so the asymptotic series takes over."""
    t = 0.5 / (far := where(x > 30, x, 30)) / far
    series = horner(t, [(-1) ** n * math.prod(range(1, 2 * n + 2, 2)) for n in range(8)])
    return where(x > 30, -t * series * (2 / _ROOT_PI), 2 * x * out - 2 / _ROOT_PI)


def _upper_tail(size: Scalar) -> Scalar:
    return _scaled_tail(size * (1 / _ROOT_2)) * 0.5 * _gaussian(size, -0.5)


def _ndtr(x: Scalar) -> Scalar:
    tail = _upper_tail(abs(x))
    return where(x < 0, tail, where(x <= 0, 0.5, 1 - tail))


def _log_ndtr(x: Scalar) -> Scalar:
    lower = LOG(_scaled_tail(abs(x) * (1 / _ROOT_2)) * 0.5) - x * (x * 0.5)
    return where(x < 0, lower, LOG1P(-_upper_tail(abs(x))))


def _inverse(x: Scalar, room: Scalar) -> Scalar:
    """``erfinv(x)``, given ``1 - x²`` to its relative accuracy (Giles, 2010)."""
    log = LOG(w := -LOG(room))
    far = horner(log - 5.25, fitted.ERFINV_FAR_TAIL)
    tail = RESCUE(~(log > 3.75), horner(log - 2.75, fitted.ERFINV_TAIL), far)
    tail = where(w < math.inf, SQRT(w) * tail, w)
    return x * RESCUE(~(w > 6.25), horner(w - 3.125, fitted.ERFINV_CENTRE), tail)


ERF = ScalarFunction(
    "erf", dtypes="f", reference=np.vectorize(math.erf, [float]), build=as_floats, cost=DEAR,
    vector=_vector_erf, pullback=lambda g, out, x: (g * (2 / _ROOT_PI) * EXP(-x * x),),
)  # fmt: skip
ERFC = ScalarFunction(
    "erfc", dtypes="f", reference=np.vectorize(math.erfc, [float]), build=as_floats, cost=DEAR,
    vector=_vector_erfc, pullback=lambda g, out, x: (g * (-2 / _ROOT_PI) * EXP(-x * x),),
)  # fmt: skip
ERFCX = special("erfcx", _erfcx, lambda g, out, x: (g * _erfcx_slope(out, x),))
NDTR = special("ndtr", _ndtr, lambda g, out, x: (g * (EXP(-0.5 * x * x) / (_ROOT_2 * _ROOT_PI)),))


def _log_ndtr_slope(x: Scalar) -> Scalar:
    """Each way gets only its own arguments, so that the other's overflow reaches no derivative."""
    low, high = where(x < 0, x, 0), where(x < 0, 0, x)
    ratio = where(
        x < 0, 1 / ERFCX(low * (-1 / _ROOT_2)), 0.5 * EXP(-0.5 * high * high) / NDTR(high)
    )
    return ratio * (_ROOT_2 / _ROOT_PI)


LOG_NDTR = special("log_ndtr", _log_ndtr, lambda g, out, x: (g * _log_ndtr_slope(x),))
ERFINV = special(
    "erfinv", lambda x: _inverse(x, (1 - x) * (1 + x)),
    lambda g, out, x: (g * (_ROOT_PI / 2) * EXP(out * out),),
)  # fmt: skip
ERFCINV = special(
    "erfcinv", lambda y: _inverse(1 - y, y * (2 - y)),
    lambda g, out, y: (g * (-_ROOT_PI / 2) * EXP(out * out),),
)  # fmt: skip
NDTRI = special(
    "ndtri", lambda p: _inverse((p - 0.5) * (2 * _ROOT_2), 4 * p * (1 - p)),
    lambda g, out, p: (g * (_ROOT_2 * _ROOT_PI) * EXP(0.5 * out * out),),
)  # fmt: skip
