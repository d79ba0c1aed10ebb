"""A Python number whose value comes at run time: a float argument, a carry, or a loop's counter.

Like one that is known, it takes the dtype of the tensor that it meets in an operator or a ufunc.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tecgen.frontend.tensors.sizes import Size
from tecgen.frontend.tensors.tensor import Expr, Tensor, is_number, node_of
from tecgen.ir import functions as fn, graph
from tecgen.ir.dtypes import is_integer
from tecgen.ir.graph import Node
from tecgen.ir.index import Index, Term
from tecgen.ir.scalar import Position, ScalarFunction


def _arithmetic(combine: Callable[..., Any], swap: bool = False) -> Callable[..., Any]:
    name = f"__{'r' * swap}{combine.__name__.rstrip('_')}__"

    def method(number: WeakNumber, *others: Any) -> Any:
        result = getattr(Tensor, name)(number, *others)
        if not all(isinstance(x, WeakNumber) or is_number(x) for x in others):
            return result
        return WeakNumber(node_of(result))

    return method


class WeakNumber(Tensor):
    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, swap=True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, swap=True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, swap=True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, swap=True)
    __pow__, __rpow__ = _arithmetic(operator.pow), _arithmetic(operator.pow, swap=True)
    __truediv__ = _arithmetic(operator.truediv)
    __rtruediv__ = _arithmetic(operator.truediv, swap=True)
    __floordiv__ = _arithmetic(operator.floordiv)
    __rfloordiv__ = _arithmetic(operator.floordiv, swap=True)
    __neg__, __abs__ = _arithmetic(operator.neg), _arithmetic(operator.abs)
    __invert__ = _arithmetic(operator.invert)
    __lt__, __le__, __eq__ = map(_arithmetic, (operator.lt, operator.le, operator.eq))
    __gt__, __ge__ = map(_arithmetic, (operator.gt, operator.ge))
    __and__, __or__, __xor__ = map(_arithmetic, (operator.and_, operator.or_, operator.xor))
    __lshift__, __rshift__ = _arithmetic(operator.lshift), _arithmetic(operator.rshift)

    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self.node = node

    def _as_array(self) -> Tensor:
        return Tensor(self.node)

    def _detached(self) -> Tensor:
        return self

    def _updated(self, new: Any) -> Any:
        return new

    def _beside(self, op: ScalarFunction, operands: Sequence[Any]) -> Tensor:
        if op is fn.WHERE and operands[0] is self:
            operands = [None, self]
        common = np.result_type(*map(_for_promotion, operands[op is fn.WHERE :]))
        # Integers are compared by value.
        is_exact = is_integer(common) and op in (fn.LT, fn.LE, fn.EQ)
        return Tensor(self.node).astype(self.node.dtype if is_exact else common)


def _for_promotion(operand: Any) -> Any:
    if isinstance(operand, WeakNumber):
        return operand.node.dtype.type(0).item()
    if isinstance(operand, Size | Term):
        return 0
    if isinstance(operand, Expr) and isinstance(operand._node, Position):
        return 0
    return operand if is_number(operand) else operand.dtype


def of_size(size: Index) -> WeakNumber:
    return WeakNumber(graph.filled((), Position(size)))
