"""The error functions, and sinc."""

import math

import numpy as np

from tecgen.errors import KindError
from tecgen.ir.functions.arithmetic import INEXACT, Vector
from tecgen.ir.functions.exponentials import EXP, vector_exp
from tecgen.ir.functions.series import DEAR, polynomial
from tecgen.ir.functions.turns import COS, SIN, SINPI
from tecgen.ir.scalar import Apply, Scalar, ScalarFunction, cast, where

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
# (1 + 2x) * erfc(x) * exp(x²) in (x - 4) / (x + 4), from `benchmarks/fit_coefficients.py`
_WHOLE_ERFC = (
    1.2329951186255526, -0.13962111684056297, 0.015379652102619957, 0.06809705425474379,
    -0.10103906603630544, 0.09373283499660764, -0.06633036581261621, 0.03716751556478551,
    -0.016197734046222295, 0.005031969742475732, -0.0007577734290918752, -0.00019925547625368394,
    0.00015062260395566957, -2.4403126396024696e-05, -1.1225687327701487e-05, 5.717454177646323e-06,
    3.0264975325506897e-07, -8.341113439095622e-07, 6.17872573161624e-08, 1.1419479690113647e-07,
    -7.617021349101117e-09, -1.3176711200332887e-08, -1.6642343729235416e-09,
)  # fmt: skip
_SINC_TERMS = 8


def _vector_erf(x: Vector) -> Vector:
    size = abs(x).clipped(0, 6)
    near = size.multiply_add(polynomial(size * size, _ERF[x.dtype.itemsize]), size)
    scaled = polynomial((size - 2.5) / (size + 2.5), _SCALED_ERFC[x.dtype.itemsize])
    far = (-scaled).multiply_add(vector_exp(-(size * size)), x.like(1))
    return (size < 1).select(near, far).intrinsic("copysign", x)


def _vector_erfc(given: Vector) -> Vector:
    x = given.cast(np.dtype(float))
    size = abs(x).clipped(0, 28)
    scaled = polynomial((size - 4) / (size + 4), _WHOLE_ERFC) / (size * 2 + 1)
    square = size * size  # the exponential would magnify its rounding
    tail = (-scaled).multiply_add(size.product_error(size, square), scaled) * vector_exp(-square)
    return (x < 0).select(x.like(2) - tail, tail).cast(given.dtype)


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


def as_float(op: ScalarFunction, x: Scalar) -> Scalar:
    x = x if x.dtype.kind in "fc" else cast(x, np.dtype(float))
    if x.dtype.kind not in op.dtypes:
        raise KindError(f"{op.name} does not take {x.dtype} numbers")
    return Apply(op, (x,), x.dtype)


ERF = ScalarFunction(
    "erf", dtypes="f", reference=np.vectorize(math.erf, [float]), build=as_float, cost=DEAR,
    vector=_vector_erf, pullback=lambda g, out, x: (g * (2 / math.sqrt(math.pi)) * EXP(-x * x),),
    doc="The error function, of real numbers.",
)  # fmt: skip
ERFC = ScalarFunction(
    "erfc", dtypes="f", reference=np.vectorize(math.erfc, [float]), build=as_float, cost=DEAR,
    vector=_vector_erfc, pullback=lambda g, out, x: (g * (-2 / math.sqrt(math.pi)) * EXP(-x * x),),
)  # fmt: skip
SINC = ScalarFunction(
    "sinc", dtypes=INEXACT, reference=np.sinc, build=as_float, real=_sinc, complex=_sinc,
    pullback=lambda g, out, x: (g * _sinc_slope(out, x).conj(),),
)  # fmt: skip
