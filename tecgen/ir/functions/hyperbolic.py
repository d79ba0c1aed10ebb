"""The hyperbolic functions."""

import functools
import math

import numpy as np

from tecgen.ir.functions.arithmetic import COMPLEX, COPYSIGN, INEXACT, Vector, is_zero, parts
from tecgen.ir.functions.choices import MAXIMUM, MINIMUM, RESCUE
from tecgen.ir.functions.elementary import is_infinite
from tecgen.ir.functions.exponentials import EXP, Octaves
from tecgen.ir.functions.turns import COS, SIN
from tecgen.ir.scalar import Scalar, ScalarFunction, where

# The last power in the series for sinh, and where tanh rounds to 1.
_SINH_DEPTH, _FLAT_FROM = {4: 11, 8: 19}, {4: 10, 8: 20}
# Up to here the exponential is finite, and from here on its reciprocal is negligible.
_FAR = {4: 64, 8: 512}


def _halves(x: Scalar, sign: int) -> Scalar:
    """``(exp(x) + sign * exp(-x)) / 2`` for a positive ``x``, finite wherever that is."""
    far = _FAR[x.dtype.itemsize]
    growth = EXP(where(x > far, x - far, x))
    return where(x > far, growth * (math.exp(far) / 2), 0.5 * growth + sign * 0.5 / growth)


def _sinh(x: Scalar) -> Scalar:
    z, odd = x * x, range(_SINH_DEPTH[x.dtype.itemsize], 1, -2)
    tail = functools.reduce(lambda total, n: (total + 1 / math.factorial(n)) * z, odd, z * 0)
    return where(abs(x) < 1, x + x * tail, COPYSIGN(_halves(abs(x), -1), x))


def _on_hyperbola(z: Scalar, of_real: ScalarFunction, of_imag: ScalarFunction) -> Scalar:
    """``of_real(x) * cos(y) + 1j * of_imag(x) * sin(y)``, for cosh and sinh in either order."""
    (x, y), far = parts(z), _FAR[8]
    near = COPYSIGN(MINIMUM(abs(x), far), x)
    real, imag = of_real(near) * COS(y), of_imag(near) * SIN(y)
    large_real, large_imag = real, imag
    # A part can be finite though the magnitude is not.
    for step in (MINIMUM(abs(x) - far, far), MAXIMUM(abs(x) - 2 * far, 0)):
        large_real, large_imag = large_real * EXP(step), large_imag * EXP(step)
    large_real = where(is_infinite(x) & ~(abs(y) < math.inf), math.inf, large_real)
    real, imag = parts(
        RESCUE(~(abs(x) > far), COMPLEX(real, imag), COMPLEX(large_real, large_imag))
    )
    zero_real = is_zero(of_real(near)) & ~(abs(y) < math.inf)
    zero_imag = is_zero(of_imag(near)) & ~(abs(y) < math.inf)
    imag = where(is_zero(y), y * COPYSIGN(1, of_imag(near)), where(zero_imag, 0, imag))
    return COMPLEX(where(zero_real, x, real), imag)


def _vector_tanh(x: Vector) -> Vector:
    size = abs(x).clipped(-math.inf, _FLAT_FROM[x.dtype.itemsize])
    growth = Octaves.of(size + size, is_rough=True).less_one()
    return (growth / (growth + 2)).intrinsic("copysign", x)


def _squared_sech(z: Scalar) -> Scalar:
    """``1 - tanh(z) ** 2`` without its cancellation, and with no overflow."""
    decay = EXP(2 * where(z.real < 0, z, -z))
    return 4 * decay / ((1 + decay) * (1 + decay))


def _complex_tanh(z: Scalar) -> Scalar:
    """By double angles, which round least. Near a pole their sum would cancel."""
    x, y = parts(z)
    turn = where(COS(2 * y) > -0.5, 1 + COS(2 * y), 2 * COS(y) * COS(y))
    size = where(abs(x) > 0.5, COSH(2 * x) + COS(2 * y), 2 * SINH(x) * SINH(x) + turn)
    usual = COMPLEX(SINH(2 * x) / size, SIN(2 * y) / size)
    return RESCUE((abs(x) < _FLAT_FROM[8]) & (abs(y) < 1e300), usual, _far_complex_tanh(z))


def _far_complex_tanh(z: Scalar) -> Scalar:
    x, y = parts(z)
    y = where(is_infinite(x) & ~(abs(y) < math.inf), 0, y)  # the limit is the same for every y
    t, sine, cosine = TANH(x), SIN(y), COS(y)
    size = cosine * cosine + (t * sine) * (t * sine)
    return COMPLEX(
        where(is_zero(x), x, t / size),
        where(is_zero(y), y, sine * cosine * _squared_sech(x) / size),
    )


TANH: ScalarFunction = ScalarFunction(
    "tanh", dtypes=INEXACT, reference=np.tanh, vector=_vector_tanh, complex=_complex_tanh, cost=24,
    pullback=lambda g, t, x: (g * where(abs(x.real) < 1, 1 - t * t, _squared_sech(x)).conj(),),
)  # fmt: skip
SINH: ScalarFunction = ScalarFunction(
    "sinh", dtypes=INEXACT, reference=np.sinh, real=_sinh,
    complex=lambda z: _on_hyperbola(z, SINH, COSH),
    pullback=lambda g, out, x: (g * COSH(x).conj(),),
)  # fmt: skip
COSH: ScalarFunction = ScalarFunction(
    "cosh", dtypes=INEXACT, reference=np.cosh, real=lambda x: _halves(abs(x), 1),
    complex=lambda z: _on_hyperbola(z, COSH, SINH),
    pullback=lambda g, out, x: (g * SINH(x).conj(),),
)  # fmt: skip
