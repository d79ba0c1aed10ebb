"""Conditions, and the functions that choose among their operands."""

import dataclasses
import math
import operator

import numpy as np

from tecgen.ir import scalar
from tecgen.ir.dtypes import BOOL, INT64, is_complex
from tecgen.ir.functions.arithmetic import (
    ANY,
    EXPONENT,
    FLAT,
    INEXACT,
    NUMERIC,
    PART_BY_PART,
    POWER_OF_TWO,
    REAL_KINDS,
)
from tecgen.ir.scalar import Apply, Operand, Scalar, ScalarFunction, cast, equal, where


def _compared(op: ScalarFunction, x: Operand, y: Operand) -> Scalar:
    a, b = (result := scalar.promoted(op, x, y, by_value=True)).operands
    if a.dtype == b.dtype:
        return result
    # No common dtype is exact for an int64 and a uint64.
    signed, unsigned = (a, b.dtype) if a.dtype == INT64 else (b, a.dtype)
    same_sign = op(cast(a, unsigned), cast(b, unsigned))
    return same_sign | (signed < 0) if signed is a and op is not EQ else same_sign & (signed >= 0)


LT = ScalarFunction(
    "less", symbol="<", dtypes=REAL_KINDS, reference=np.less, build=_compared,
    vector=operator.lt, pullback=FLAT, jump=lambda out, x, y: (out, x - y),
)  # fmt: skip
LE = ScalarFunction(
    "less_equal", symbol="<=", dtypes=REAL_KINDS, reference=np.less_equal, build=_compared,
    vector=operator.le, pullback=FLAT, jump=LT.jump,
)  # fmt: skip
EQ = ScalarFunction(
    "equal", symbol="==", dtypes=NUMERIC, reference=np.equal, build=_compared,
    vector=lambda x, y: x.equals(y), complex=PART_BY_PART, pullback=FLAT,
)  # fmt: skip
AND = ScalarFunction(
    "logical_and", symbol="and", dtypes="b", reference=np.logical_and,
    vector=operator.and_, pullback=FLAT,
)  # fmt: skip
OR = ScalarFunction(
    "logical_or", symbol="or", dtypes="b", reference=np.logical_or,
    vector=operator.or_, pullback=FLAT,
)  # fmt: skip
NOT = ScalarFunction(
    "logical_not", symbol="not", dtypes="b", reference=np.logical_not,
    vector=operator.invert, pullback=FLAT,
)  # fmt: skip


def _tie(g: Scalar, out: Scalar, x: Scalar, y: Scalar) -> tuple[Scalar, Scalar]:
    share = where(equal(x, y), g * 0.5, g)
    return share, share


# NaN is always taken.
MAXIMUM = ScalarFunction(
    "maximum", dtypes=REAL_KINDS, reference=np.maximum, rounds=False,
    vector=lambda x, y: x.maximum(y), pullback=_tie, taken=lambda x, y: (~(x < y), ~(y < x)),
)  # fmt: skip
MINIMUM = ScalarFunction(
    "minimum", dtypes=REAL_KINDS, reference=np.minimum, rounds=False,
    vector=lambda x, y: x.minimum(y), pullback=_tie, taken=lambda x, y: (~(y < x), ~(x < y)),
)  # fmt: skip


def _selected(op: ScalarFunction, condition: Operand, *branches: Operand) -> Scalar:
    kinds = scalar.promotion_types(branches)
    dtype = np.result_type(*(kind() if isinstance(kind, type) else kind for kind in kinds))
    return scalar.folded(op, (cast(condition, BOOL), *(cast(b, dtype) for b in branches)), dtype)


def _like_last(op: ScalarFunction, *operands: Scalar) -> Scalar:
    return Apply(op, operands, operands[-1].dtype)


def _is_masked_out(use: Scalar, value: Scalar) -> Scalar:
    return (~use if use.dtype == BOOL else equal(use, 0)) & ~equal(value, value)


WHERE = ScalarFunction(
    "where", dtypes=ANY, reference=np.where, build=_selected, rounds=False,
    vector=lambda test, x, y: test.select(x, y), complex=PART_BY_PART,
    pullback=lambda g, out, test, x, y: (None, g, g), taken=lambda test, x, y: (None, test, ~test),
)  # fmt: skip
# (trusted, quick, careful)
RESCUE = ScalarFunction(
    "rescue", dtypes=ANY, reference=np.where, build=_like_last, rounds=False,
    vector=WHERE.vector, complex=PART_BY_PART, pullback=WHERE.pullback, taken=WHERE.taken,
    is_lazy=True,
)  # fmt: skip
# A rescue that tuning logs take for its quick operand, so that adding one loses no record.
CORRECTED = dataclasses.replace(RESCUE, name="corrected")
# (use, value): `value`, or 0 where it is NaN and `use` is 0. What is not used poisons nothing.
MASKED = ScalarFunction(
    "masked", dtypes=INEXACT, build=_like_last, rounds=False, complex=PART_BY_PART,
    reference=lambda use, x: np.where((use == 0) & np.isnan(x), 0, x),
    rewrite=lambda use, x: where(_is_masked_out(use, x), 0, x),
    pullback=lambda g, out, use, x: (None, g), taken=lambda use, x: (None, ~_is_masked_out(use, x)),
)  # fmt: skip
# Its operand, with no derivative.
FIXED = ScalarFunction(
    "fixed", dtypes=INEXACT, reference=np.asarray, build=_like_last, rounds=False,
    rewrite=lambda x: x, complex=PART_BY_PART, pullback=FLAT,
)  # fmt: skip
# (value, twin): `value`, with the derivative of its costlier equal.
STAND_IN = ScalarFunction(
    "stand_in", dtypes=INEXACT, reference=lambda value, twin: value, build=_like_last,
    rewrite=lambda value, twin: value, complex=PART_BY_PART, rounds=False,
    pullback=lambda g, out, value, twin: (None, g),
)  # fmt: skip
# (derivative, x): `derivative`, which has NaN for its own slope along `x`. See `kinked`.
KINKED = ScalarFunction(
    "kinked", dtypes=INEXACT, reference=lambda derivative, x: derivative,
    build=lambda op, *operands: Apply(op, operands, operands[0].dtype),
    rewrite=lambda derivative, x: derivative, complex=PART_BY_PART, rounds=False,
    pullback=lambda g, out, derivative, x: (g, cast(g, x.dtype) * math.nan),
)  # fmt: skip


def kinked(derivative: Scalar, x: Scalar, is_kink: Scalar) -> Scalar:
    """A derivative that is only a convention where ``is_kink``, and so has none along ``x``."""
    return KINKED(derivative, where(is_kink, x, scalar.zero(x.dtype)))


def exponent(x: Scalar) -> Scalar:
    """``floor(log2(x))`` of the larger part of ``x``, as a float64; 0 for 0, inf and NaN."""
    return EXPONENT(MAXIMUM(abs(x.real), abs(x.imag)) if is_complex(x.dtype) else abs(x))


def scaled(value: Scalar, whole: Scalar) -> Scalar:
    """``value * 2 ** whole``, in two steps because one factor cannot span float64's range."""
    first = MINIMUM(MAXIMUM(whole, -1000), 1000)
    return value * POWER_OF_TWO(first) * POWER_OF_TWO(whole - first)
