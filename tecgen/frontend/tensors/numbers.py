"""A Python number whose value comes at run time: a float argument, a carry, or a loop's counter.

Like one that is known, it takes the dtype of the tensor that it meets in an operator or a ufunc.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tecgen.errors import is_called_from_within
from tecgen.frontend.tensors import context
from tecgen.frontend.tensors.sizes import Size
from tecgen.frontend.tensors.tensor import Expr, Tensor, is_number, node_of
from tecgen.ir import functions as fn, graph, index as ix, scalar
from tecgen.ir.dtypes import BOOL, DType, is_integer
from tecgen.ir.graph import Node
from tecgen.ir.index import Index, Term
from tecgen.ir.scalar import Position, ScalarFunction


def _arithmetic(combine: Callable[..., Any], swap: bool = False) -> Callable[..., Any]:
    name = f"__{'r' * swap}{combine.__name__.rstrip('_')}__"

    def method(number: WeakNumber, *others: Any) -> Any:
        result = getattr(Tensor, name)(number, *others)
        if not all(isinstance(x, WeakNumber) or is_number(x) for x in others):
            return result
        names = number._names.union(*(x._names for x in others if isinstance(x, WeakNumber)))
        exponent = number if swap else others and others[0]
        # Python's result would be a bool, or may be complex.
        if result.dtype == BOOL or (combine is operator.pow and type(exponent) is not int):
            context.demand(*names)
        return WeakNumber(node_of(result), names)

    return method


class WeakNumber(Tensor):
    """``names`` are those of the guesses that it was computed from."""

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

    def __init__(self, node: Node, names: frozenset[str] = frozenset()) -> None:
        super().__init__(node)
        self.node, self._names = node, names

    def __getattribute__(self, name: str) -> Any:
        """A float argument passes for one with ``isinstance``, and has few attributes."""
        if (name[0] != "_" or name == "__class__") and self._names and not is_called_from_within():
            if name == "__class__":
                return float
            context.demand(*self._names)
        return super().__getattribute__(name)

    def with_node(self, node: Node) -> WeakNumber:
        return WeakNumber(node, self._names)

    def demand(self) -> None:
        context.demand(*self._names)

    @property
    def _node(self) -> Node:
        return self._as_array()._node

    @property
    def dtype(self) -> DType:
        return self._node.dtype

    def astype(self, dtype: Any, copy: bool = True, *, casting: Any = "unsafe") -> Tensor:
        return self._as_array().astype(dtype, casting=casting)

    def _as_array(self) -> Tensor:
        context.current().guesses.as_arrays.update(self._names)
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

    def __round__(self, digits: int | None = None) -> Any:
        self.demand()
        return super().__round__(digits)

    def __format__(self, spec: str) -> str:
        return super().__format__(spec) if is_called_from_within() else self._shown(spec)

    def __str__(self) -> str:
        return str(Tensor(self.node)) if is_called_from_within() else self._shown("")

    def __repr__(self) -> str:
        return f"Tensor({self._shown('')})"

    def _shown(self, spec: str) -> str:
        self.demand()
        return format(Tensor(self.node), spec)


def _for_promotion(operand: Any) -> Any:
    if isinstance(operand, WeakNumber):
        return operand.node.dtype.type(0).item()
    if isinstance(operand, Size | Term):
        return 0
    if isinstance(operand, Expr) and isinstance(operand._node, Position):
        return 0
    return operand if is_number(operand) else operand.dtype


def of_size(size: Index, kind: type) -> WeakNumber:
    value = scalar.cast(Position(size), np.dtype(kind))
    return WeakNumber(
        graph.filled((), value), frozenset(ix.symbol_names(size) if kind is float else ())
    )
