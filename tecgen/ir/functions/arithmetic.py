"""Sums and products, the parts of a number, and exact scaling by powers of two."""

import dataclasses
import operator
from typing import Any, TypeAlias

import numpy as np

from tecgen.ir.dtypes import FLOAT64, is_complex, real_part
from tecgen.ir.scalar import Apply, Scalar, ScalarFunction, cast, const, equal, function_named

Vector: TypeAlias = Any  # one of the code generator's values

REAL_KINDS, INEXACT, NUMERIC, ANY = "iuf", "fc", "iufc", "biufc"


def PART_BY_PART(*_: Scalar) -> None:
    """The complex form of a function whose vector code takes complex values too."""


def FLAT(*_: Scalar) -> tuple[()]:
    """The pullback of a function that has no slope."""
    return ()


def at_whole_numbers(piece: Scalar, x: Scalar) -> tuple[Scalar, Scalar]:
    return piece, x - function_named("rint")(x)


def parts(z: Scalar) -> tuple[Scalar, Scalar]:
    return z.real, z.imag


def is_zero(x: Scalar) -> Scalar:
    return equal(x, 0)


ADD = ScalarFunction(
    "add", symbol="+", dtypes=NUMERIC, reference=np.add,
    vector=operator.add, complex=PART_BY_PART, pullback=lambda g, out, x, y: (g, g),
)  # fmt: skip
SUB = ScalarFunction(
    "subtract", symbol="-", dtypes=NUMERIC, reference=np.subtract,
    vector=operator.sub, complex=PART_BY_PART, pullback=lambda g, out, x, y: (g, -g),
)  # fmt: skip
# A subtraction whose overflow the gradient of a norm sees through.
GAP = dataclasses.replace(SUB, name="gap", rewrite=operator.sub)
MUL = ScalarFunction(
    "multiply", symbol="*", dtypes=NUMERIC, reference=np.multiply,
    vector=operator.mul, complex=PART_BY_PART,
    pullback=lambda g, out, x, y: (g * y.conj(), g * x.conj()),
)  # fmt: skip
# Rounded once, where the machine can
MULTIPLY_ADD = ScalarFunction(
    "multiply_add", dtypes=NUMERIC, reference=lambda x, y, z: x * y + z,
    build=lambda op, x, *others: Apply(op, (x, *(cast(y, x.dtype) for y in others)), x.dtype),
    vector=lambda x, y, z: x.multiply_add(y, z), complex=PART_BY_PART,
    pullback=lambda g, out, x, y, z: (g * y.conj(), g * x.conj(), g),
)  # fmt: skip
NEG = ScalarFunction(
    "negative", symbol="neg", dtypes=NUMERIC, reference=np.negative, rounds=False,
    vector=operator.neg, complex=PART_BY_PART, pullback=lambda g, out, x: (-g,),
)  # fmt: skip
COPYSIGN: ScalarFunction = ScalarFunction(
    "copysign", dtypes="f", reference=np.copysign, vector=lambda x, y: x.intrinsic("copysign", y),
    pullback=lambda g, out, x, y: (g * COPYSIGN(1, x) * COPYSIGN(1, y), None),
    jump=lambda out, x, y: (COPYSIGN(1, y), y),
)  # fmt: skip
# `scalar.cast` gives it its dtype.
CAST = ScalarFunction(
    "cast", dtypes=ANY, reference=np.asarray, rounds=False,
    vector=lambda x, dtype: x.defined_cast(dtype), complex=PART_BY_PART,
    pullback=lambda g, out, x: (cast(g, x.dtype),),
    jump=lambda out, x: at_whole_numbers(out, x) if out.dtype.kind in "iu" else None,
)  # fmt: skip


def _of_complex(op: ScalarFunction, z: Scalar) -> Scalar:
    if not is_complex(z.dtype):
        return const(0, z.dtype) if op is IMAG else z
    return Apply(op, (z,), z.dtype if op is CONJ else real_part(z.dtype))


CONJ = ScalarFunction(
    "conjugate", symbol="conj", dtypes="c", reference=np.conj, build=_of_complex,
    vector=lambda z: z.conj(), complex=PART_BY_PART, pullback=lambda g, out, z: (g.conj(),),
)  # fmt: skip
REAL = ScalarFunction(
    "real", dtypes="c", reference=np.real, build=_of_complex,
    vector=lambda z: z.real, complex=PART_BY_PART, pullback=lambda g, out, z: (cast(g, z.dtype),),
)  # fmt: skip
IMAG = ScalarFunction(
    "imag", dtypes="c", reference=np.imag, build=_of_complex,
    vector=lambda z: z.imag, complex=PART_BY_PART, pullback=lambda g, out, z: (g * 1j,),
)  # fmt: skip
COMPLEX = ScalarFunction(
    "complex", dtypes="f", reference=np.vectorize(complex, [complex]),
    build=lambda op, x, y: Apply(op, (x, y), np.result_type(x.dtype, np.complex64)),
    vector=lambda x, y: x.with_imag(y), pullback=lambda g, out, x, y: parts(g),
)  # fmt: skip
# floor(log2(x)) of a float64, and 0 for 0, inf and NaN.
EXPONENT = ScalarFunction(
    "exponent", dtypes="f", build=lambda op, x: Apply(op, (cast(x, FLOAT64),), FLOAT64),
    reference=lambda x: np.where((x > 0) & (x < np.inf), np.frexp(x)[1] - 1, 0),
    vector=lambda x: ((x > 0) & (x < np.inf)).select(x.split()[0], 0), pullback=FLAT,
)  # fmt: skip
# Exact, for a whole float64 that is first clipped to ±1022.
POWER_OF_TWO = ScalarFunction(
    "power_of_two", dtypes="f", build=lambda op, x: Apply(op, (x,), FLOAT64),
    reference=lambda x: np.exp2(x.clip(-1022, 1022)),
    vector=lambda x: x.maximum(-1022).minimum(1022).two_to_the(), pullback=FLAT,
)  # fmt: skip
