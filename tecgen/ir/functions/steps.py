"""Rounding, division with a remainder, and neighbouring floats."""

import math
from typing import Any

import numpy as np

from tecgen.ir.dtypes import FLOAT16, FLOAT32, is_integer
from tecgen.ir.functions.arithmetic import (
    COMPLEX,
    COPYSIGN,
    FLAT,
    INEXACT,
    REAL_KINDS,
    Vector,
    at_whole_numbers,
    is_zero,
    parts,
)
from tecgen.ir.functions.choices import MAXIMUM
from tecgen.ir.functions.series import DEAR
from tecgen.ir.scalar import Apply, Scalar, ScalarFunction, cast, equal, where


def _rounding(reference: Any) -> ScalarFunction:
    name = reference.__name__
    return ScalarFunction(
        name, dtypes=REAL_KINDS, reference=reference, vector=lambda x: x.intrinsic(name),
        rewrite=lambda x: x if is_integer(x.dtype) else None, pullback=FLAT, jump=at_whole_numbers,
    )  # fmt: skip


FLOOR, CEIL, TRUNC = map(_rounding, (np.floor, np.ceil, np.trunc))
RINT: ScalarFunction = ScalarFunction(
    "rint", dtypes=INEXACT, reference=np.rint, vector=lambda x: x.intrinsic("rint"),
    complex=lambda z: COMPLEX(*map(RINT, parts(z))), pullback=FLAT,
    jump=lambda out, x: at_whole_numbers(out.real, x.real + 0.5),
)  # fmt: skip


def _vector_fmod(x: Vector, y: Vector) -> Vector:
    if is_integer(x.dtype):
        return x.truncated_division(y)[1]
    size, step = abs(x), abs(y)
    # The rounded quotient is right or one too large, and either way the rest is exact.
    count = (size / step).intrinsic("trunc")
    rest = -count.product_error(step, size)
    quick = abs((rest < 0).select(rest + step, rest)).intrinsic("copysign", x)
    is_usual = (count < 2.0 ** np.finfo(x.dtype).nmant) & (step < math.inf)
    return quick.unless(~is_usual, lambda: x.truncated_division(y)[1])


def _overshoots(x: Scalar, y: Scalar) -> Scalar:
    """Whether the truncated quotient is above the floor."""
    rest = FMOD(x, y)
    return ((rest < 0) & (y > 0)) | ((rest > 0) & (y < 0))


def _remainder(x: Scalar, y: Scalar) -> Scalar:
    rest = where(_overshoots(x, y), FMOD(x, y) + y, FMOD(x, y))
    return rest if is_integer(x.dtype) else COPYSIGN(rest, y)


def _floor_divide(x: Scalar, y: Scalar) -> Scalar:
    excess = cast(_overshoots(x, y), x.dtype)
    if is_integer(x.dtype):
        return _TRUNCATED(x, y) - excess
    near = (x - FMOD(x, y)) / y - excess
    whole = where(near - FLOOR(near) > 0.5, FLOOR(near) + 1, FLOOR(near))
    return where(is_zero(y), x / y, where(is_zero(near), COPYSIGN(0, x / y), whole))


FMOD = ScalarFunction(
    "fmod", dtypes=REAL_KINDS, reference=np.fmod, vector=_vector_fmod, cost=DEAR,
    pullback=lambda g, out, x, y: (g, -g * RINT((x - out) / y)),
    jump=lambda out, x, y: at_whole_numbers(TRUNC(x / y), x / y),
)  # fmt: skip
_TRUNCATED = ScalarFunction(
    "truncated_divide", dtypes="iu", reference=lambda x, y: (x - np.fmod(x, y)) // y, cost=DEAR,
    build=lambda op, x, y: Apply(op, (x, y), x.dtype),
    vector=lambda x, y: x.truncated_division(y)[0], pullback=FLAT,
)  # fmt: skip
REMAINDER = ScalarFunction(
    "remainder", dtypes=REAL_KINDS, reference=np.remainder, real=_remainder,
    pullback=lambda g, out, x, y: (g, -g * FLOOR_DIVIDE(x, y)),
    jump=lambda out, x, y: at_whole_numbers(FLOOR_DIVIDE(x, y), x / y),
)  # fmt: skip
FLOOR_DIVIDE: ScalarFunction = ScalarFunction(
    "floor_divide", dtypes=REAL_KINDS, reference=np.floor_divide, real=_floor_divide, pullback=FLAT,
    jump=REMAINDER.jump,
)  # fmt: skip


def _vector_nextafter(x: Vector, y: Vector) -> Vector:
    bits, least = x.bits(), x.like(float(np.finfo(x.dtype).smallest_subnormal))
    grows = ((x > 0) & (y > x)) | ((x < 0) & (y < x))
    moved = grows.select(bits + 1, bits - 1).bits_as(x.dtype)
    moved = x.equals(0).select(least.intrinsic("copysign", y), moved)
    return ((x < y) | (x > y)).select(moved, x.equals(y).select(y, x + y))


def _half_nextafter(x: Scalar, y: Scalar) -> Scalar | None:
    """In float32, a step of just over half the spacing, which rounding then completes."""
    if x.dtype != FLOAT16:
        return None
    a, b = cast(x, FLOAT32), cast(y, FLOAT32)
    step = MAXIMUM(abs(a) * (2.0**-11 * 1.01), 2.0**-25 * 1.01)
    moved = where(abs(a) < math.inf, a + COPYSIGN(step, b - a), COPYSIGN(65504, a))
    return cast(where((a < b) | (a > b), moved, where(equal(a, b), a, a + b)), FLOAT16)


NEXTAFTER = ScalarFunction(
    "nextafter", dtypes="f", reference=np.nextafter, vector=_vector_nextafter, rounds=False,
    rewrite=_half_nextafter, pullback=lambda g, out, x, y: (g, None),
)  # fmt: skip
