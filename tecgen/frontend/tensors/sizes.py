"""A named run-time size, as a user's function sees it.

tecgen's own code compares a tensor's ``extents`` by their form. A user's ``n == 1`` asks about the
value, so where that is not known it must be an error: either answer would be wrong for some ``n``.
"""

import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from tecgen.errors import KindError, RangeError
from tecgen.frontend.tensors import checks, context
from tecgen.frontend.tensors.limits import MAX_INTEGER
from tecgen.ir import functions as fn, graph, index as ix, scalar
from tecgen.ir.dtypes import FLOAT64, INT64, DType, is_integer
from tecgen.ir.index import Index, Term
from tecgen.ir.scalar import Position, Scalar

LONGEST = 1 << 56  # no memory holds a longer axis


def _arithmetic(combine: Callable[[Any, Any], Any], swap: bool = False) -> Callable[..., Any]:
    def method(size: Any, other: Any) -> Any:
        a, b = size.index, as_index(other)
        if not isinstance(b, int | float | complex | Term):
            return NotImplemented
        a, b = (b, a) if swap else (a, b)
        if combine in (operator.floordiv, operator.mod) and isinstance(b, Term):
            context.require_not_negative(ix.absolute(b) - 1)
        try:
            return for_user(combine(a, b))
        except KindError as error:
            raise context.refused(error) from None

    return method


class Size:
    __array_ufunc__ = None

    def __init__(self, index: Term) -> None:
        self.index = index

    __add__ = __radd__ = _arithmetic(operator.add)
    __mul__ = __rmul__ = _arithmetic(operator.mul)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, swap=True)
    __floordiv__ = _arithmetic(operator.floordiv)
    __rfloordiv__ = _arithmetic(operator.floordiv, swap=True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, swap=True)
    # An index refuses all of these alike.
    __lt__ = __le__ = __gt__ = __ge__ = _arithmetic(operator.lt)
    __pow__ = __rpow__ = _arithmetic(operator.pow)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv), _arithmetic(operator.truediv, True)

    def __neg__(self) -> Any:
        return for_user(-self.index)

    def __eq__(self, other: object) -> Any:
        if not isinstance(other, int | float | np.number | Size):
            return NotImplemented
        if (answer := are_equal(self, other)) is None:
            self._refuse(f"whether it equals {other}")
        return answer

    def __bool__(self) -> bool:
        return self != 0

    def __hash__(self) -> int:
        self._refuse("whether a set or a dict has it")

    def __int__(self) -> int:
        self._refuse("its value")

    __index__ = __float__ = __int__

    def __repr__(self) -> str:
        return repr(self.index)

    def _refuse(self, question: str) -> NoReturn:
        error = KindError(
            f"the size {self} is not known until run time, and so neither is {question}",
            "Give that size as a number, or choose with tg.where on a tensor that holds it.",
        )
        raise context.refused(error.at_users_line())


class Sizes(tuple[Any, ...]):
    """A shape, which is known to differ from another if its length or a fixed size does."""

    __hash__ = tuple.__hash__

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, tuple) or len(self) != len(other):
            return False
        return False not in map(are_equal, self, other) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __getitem__(self, key: Any) -> Any:
        found = super().__getitem__(key)
        return Sizes(found) if isinstance(key, slice) else found


def are_equal(a: Any, b: Any) -> bool | None:
    a, b = (int(x) if isinstance(x, float | np.floating) and x % 1 == 0 else x for x in (a, b))
    a, b = as_index(a), as_index(b)
    if not isinstance(a, int | Term) or not isinstance(b, int | Term):
        return False
    low, high = ix.interval(a - b)
    return True if a == b else None if low <= 0 <= high else False


def as_number(size: Index, dtype: DType) -> Scalar:
    """A product of sizes can outgrow 64 bits. As a float it is still right; else the call fails."""
    with ix.assuming(dict.fromkeys(ix.symbol_names(size), LONGEST)):
        is_safe = ix.magnitude(size) <= (np.iinfo(dtype).max if is_integer(dtype) else MAX_INTEGER)
    if is_safe and (dtype == INT64 or (dtype.kind in "fc" and dtype.itemsize > 2)):
        return Position(size)
    value: Scalar = _AsFloat(lambda symbol: scalar.cast(Position(symbol), FLOAT64))(size)
    if is_integer(dtype):
        ends = np.iinfo(dtype)
        is_outside = graph.filled((), (value < float(ends.min)) | (value >= float(ends.max + 1)))
        checks.fail_where(is_outside, RangeError, f"the number {size} does not fit in {dtype}")
    return scalar.cast(Position(size) if is_integer(dtype) else value, dtype)


class _AsFloat(ix.Evaluator):
    def number(self, value: int) -> Scalar:
        return scalar.const(float(value), FLOAT64)

    def atom(self, atom: ix.Atom) -> Any:
        for operand in atom.operands if isinstance(atom, ix.Remainder) else ():
            as_number(operand, INT64)  # for its check: a rounded dividend would not do
        return self._leaf(atom) if isinstance(atom, ix.Remainder) else super().atom(atom)

    def positive(self, x: Scalar) -> Scalar:
        return fn.MAXIMUM(x, 0)

    def one_if_zero(self, x: Scalar, index: Term) -> Scalar:
        return x

    def divide(self, a: Scalar, b: Scalar, atom: ix.Atom) -> tuple[Scalar, Scalar]:
        return fn.FLOOR_DIVIDE(a, b), fn.REMAINDER(a, b)


def for_user(index: Index) -> Any:
    return Size(index) if isinstance(index, Term) else index


def as_index(value: Any) -> Any:
    """A size or a NumPy integer as an index. Anything else is left as it is."""
    if isinstance(value, Size):
        return value.index
    return int(value) if isinstance(value, np.integer) else value
