"""What the approximations share. They are vector arithmetic: LLVM would call libm for each lane."""

import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tecgen.errors import KindError
from tecgen.ir.dtypes import FLOAT64
from tecgen.ir.functions.arithmetic import MULTIPLY_ADD, Vector
from tecgen.ir.scalar import Apply, Operand, Scalar, ScalarFunction, cast, const, promotion_types

# The cost that tuned schedules assume of the functions with the longest code.
DEAR = 160


def nearest_whole(x: Vector) -> Vector:
    magic = 1.5 * 2.0 ** np.finfo(x.dtype).nmant
    return (x + magic) - magic


def polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.multiply_add(x, x.like(coefficient))
    return total


def horner(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    """``polynomial``, for a formula."""
    total = const(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = MULTIPLY_ADD(total, x, coefficient)
    return total


def as_floats(op: ScalarFunction, *operands: Operand) -> Scalar:
    """Promotion for a function that NumPy has no ufunc for."""
    kinds = (kind() if isinstance(kind, type) else kind for kind in promotion_types(operands))
    dtype = np.result_type(*kinds)
    dtype = dtype if dtype.kind in "fc" else FLOAT64
    if dtype.kind not in op.dtypes:
        raise KindError(f"{op.name} does not take {dtype} numbers")
    return Apply(op, tuple(cast(x, dtype) for x in operands), dtype)


def special(
    name: str, formula: Callable[..., Scalar], pullback: Any, **more: Any
) -> ScalarFunction:
    """The row for SciPy's function of that name. Its ``formula`` gets doubles."""

    def in_doubles(*operands: Scalar) -> Scalar:
        return cast(formula(*(cast(x, FLOAT64) for x in operands)), operands[0].dtype)

    def scipys(*operands: Any) -> Any:
        return getattr(importlib.import_module("scipy.special"), name)(*operands)

    columns = {"dtypes": "f", "reference": scipys, "cost": DEAR, **more}
    return ScalarFunction(name, build=as_floats, real=in_doubles, pullback=pullback, **columns)
