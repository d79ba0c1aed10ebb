"""What an operator or a scalar function means for the elements that a user gives it."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tecgen.errors import IndexKindError, KindError, OptionError
from tecgen.frontend.tensors import limits
from tecgen.ir import functions as fn, index as ix, scalar
from tecgen.ir.dtypes import BOOL, INT64, is_integer
from tecgen.ir.index import Index
from tecgen.ir.scalar import Position, Scalar, ScalarFunction

_ON_CONDITIONS = {"bitwise_and": fn.AND, "bitwise_or": fn.OR, "invert": fn.NOT}
_DIVISIONS = {"floor_divide": operator.floordiv, "remainder": operator.mod}
# What index arithmetic stays an index, or becomes a condition on indices.
_ON_INDICES: dict[ScalarFunction, Callable[..., Scalar]] = {
    fn.ADD: lambda a, b: Position(a + b),
    fn.SUB: lambda a, b: Position(a - b),
    fn.MUL: lambda a, b: Position(a * b),
    fn.NEG: lambda a: Position(-a),
    fn.ABS: lambda a: Position(ix.absolute(a)),
    fn.MAXIMUM: lambda a, b: Position(ix.maximum(a, b)),
    fn.MINIMUM: lambda a, b: Position(ix.minimum(a, b)),
    fn.LT: lambda a, b: scalar.guard(b - a - 1),
    fn.LE: lambda a, b: scalar.guard(b - a),
    fn.EQ: lambda a, b: scalar.guard(b - a) & scalar.guard(a - b),
}


def of_indices(op: ScalarFunction, indices: Sequence[Any]) -> Scalar | None:
    """The result, if it is an index or a condition on indices, whose bounds can be proved."""
    if op in _ON_INDICES:
        return _ON_INDICES[op](*indices)
    if op.name in _DIVISIONS:
        return _divided(_DIVISIONS[op.name], *indices)
    if op.name == "power" and indices[1] in range(8):
        return Position(ix.product([indices[0]] * indices[1]))
    return None


def _divided(how: Callable[[Index, Index], Index], dividend: Any, divisor: Any) -> Scalar:
    if ix.variables(divisor):
        raise KindError("// and % take an index and a size")
    if divisor == 0 and any(axis.extent == 0 for axis in ix.variables(dividend)):
        return Position(dividend)  # as in (i + 1) % n, which has no values then
    if divisor == 0:
        raise OptionError("an index is divided by zero")
    return Position(how(dividend, divisor))


def of_numbers(op: ScalarFunction, operands: list[scalar.Operand]) -> Scalar:
    dtypes = [x.dtype if isinstance(x, Scalar) else np.dtype(type(x)) for x in operands]
    if all(dtype == BOOL for dtype in dtypes):
        op = _ON_CONDITIONS.get(op.name, op)
    result = op(*operands)
    is_whole_power = op.name == "power" and is_integer(result.dtype)
    if is_whole_power and isinstance(operands[1], int) and operands[1] < 0:
        raise OptionError(f"integers cannot be raised to the negative power {operands[1]}")
    return result


def as_place(index: Scalar) -> Scalar:
    if not is_integer(index.dtype):
        problem = f"an index must be an integer, not {index.dtype}"
        raise IndexKindError(problem, "Convert it with .astype(int).").at_users_line()
    is_huge = index.dtype == np.uint64
    return scalar.cast(fn.MINIMUM(index, limits.MAX_INTEGER) if is_huge else index, INT64)
