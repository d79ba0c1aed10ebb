"""A Python number whose value comes at run time: a loop's counter, a carry, or a float argument.

Among numbers it has Python's arithmetic. Beside a tensor it takes that one's dtype.
"""

from __future__ import annotations

import itertools
import operator as op
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tecgen.errors import KindError, OptionError, RangeError
from tecgen.frontend.tensors import checks, context, sizes
from tecgen.frontend.tensors.sizes import Size
from tecgen.frontend.tensors.slices import Bound
from tecgen.frontend.tensors.storage import Place
from tecgen.frontend.tensors.tensor import Expr, Tensor, is_number, mapped, node_of
from tecgen.ir import functions as fn, graph, index as ix
from tecgen.ir.dtypes import BOOL, FLOAT64, INT64, DType, is_integer
from tecgen.ir.graph import Node
from tecgen.ir.index import Index, Term
from tecgen.ir.scalar import Position, ScalarFunction

# The least and the greatest value of an integer. Only one that may leave int64 is checked.
Limits = tuple[int, int]
ANY_INTEGER: Limits = -(1 << 63), (1 << 63) - 1
_COMPARISONS = (op.lt, op.le, op.eq, op.ne, op.gt, op.ge)
_LOGICAL = (op.and_, op.or_, op.xor)
_SHIFTS = (op.lshift, op.rshift)
_DIVISIONS = (op.truediv, op.floordiv, op.mod)


def _method(combine: Callable[..., Any], swap: bool = False) -> Callable[..., Any]:
    name = f"__{'r' * swap}{combine.__name__.rstrip('_')}__"

    def method(number: WeakNumber, *others: Any) -> Any:
        if any(isinstance(x, list | tuple | str) for x in others) and combine is not op.mul:
            return NotImplemented
        if not all(map(is_weak, others)):
            return getattr(Tensor, name)(number, *others)
        given = [of_size(sizes.as_index(x)) if isinstance(x, Size | Term) else x for x in others]
        with np.errstate(all="ignore"):
            operands = [number, *given][:: -1 if swap else 1]
            return _within_narrow(_among_numbers(combine, operands), operands)

    return method


def _both_ways(combine: Callable[..., Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _method(combine), _method(combine, swap=True)


class WeakNumber(Tensor):
    # For some items it stands for NumPy's scalar of this dtype, whose arithmetic would wrap.
    narrow: DType | None = None

    __hash__ = Tensor.__hash__
    __add__, __radd__ = _both_ways(op.add)
    __sub__, __rsub__ = _both_ways(op.sub)
    __mul__, __rmul__ = _both_ways(op.mul)
    __mod__, __rmod__ = _both_ways(op.mod)
    __pow__, __rpow__ = _both_ways(op.pow)
    __truediv__, __rtruediv__ = _both_ways(op.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(op.floordiv)
    __and__, __rand__ = _both_ways(op.and_)
    __or__, __ror__ = _both_ways(op.or_)
    __xor__, __rxor__ = _both_ways(op.xor)
    __lshift__, __rlshift__ = _both_ways(op.lshift)
    __rshift__, __rrshift__ = _both_ways(op.rshift)
    __neg__, __pos__ = _method(op.neg), _method(op.pos)
    __abs__, __invert__ = _method(op.abs), _method(op.invert)
    __lt__, __le__, __eq__, __ne__, __gt__, __ge__ = map(_method, _COMPARISONS)

    def __init__(
        self, source: Node | Place, limits: Limits = ANY_INTEGER, is_negated: bool = False
    ) -> None:
        super().__init__(source)
        self.limits, self._is_negated = (0, 1) if self.dtype == BOOL else limits, is_negated

    @property
    def node(self) -> Node:
        return self._place.node

    @property
    def _node(self) -> Node:
        return self._as_array()._node

    def _as_array(self) -> Tensor:
        if trial := context.current().trial:
            trial.has_strong_floats |= self.dtype.kind == "f"
        return Tensor(self.node)

    def _part(self, which: ScalarFunction, joined: Any) -> Any:
        if self.dtype.kind == "c":
            return WeakNumber(node_of(mapped(which, Tensor(self.node))))
        return +self if which is fn.REAL else +self.dtype.type(0).item()

    def _may_be_negative(self) -> bool:
        return self.limits[0] < 0

    def _as_bound(self) -> Any:
        found = Tensor(self.node)._as_bound()
        return Bound(found.node, *self.limits) if isinstance(found, Bound) else self

    def _detached(self) -> Tensor:
        return self

    def _beside(self, op: ScalarFunction, operands: Sequence[Any]) -> Tensor:
        if op is fn.WHERE and operands[0] is self:
            operands = [None, self]
        common = np.result_type(*map(_for_promotion, operands[op is fn.WHERE :]))
        # Integers are compared by value, and divided as floats.
        if is_integer(common) and op in (fn.LT, fn.LE, fn.EQ, fn.DIV):
            common = self.dtype
        return self.fitted(common)

    def fitted(self, dtype: DType) -> Tensor:
        """As NumPy converts a Python number, which it does not wrap."""
        x = Tensor(self.node)
        if is_integer(dtype) and is_integer(x.dtype):
            ends = np.iinfo(dtype)
            if self.limits[0] < ends.min or self.limits[1] > ends.max:
                problem = f"a Python integer does not fit in {dtype}"
                is_outside = (x < ends.min) | (x > min(ends.max, ANY_INTEGER[1]))
                checks.fail_where(node_of(is_outside), RangeError, problem)
        return x.astype(dtype)

    def __round__(self, digits: int | None = None) -> WeakNumber:
        if self.dtype.kind != "f" and (digits or 0) >= 0:
            return +self  # type: ignore[no-any-return]
        x = Tensor(self.node)
        if self.dtype.kind == "f" and digits is not None and 0 < digits <= _EXACT_DIGITS:
            return WeakNumber(node_of(_rounded_exactly(x, 10.0**digits)))
        if digits is not None:
            context.refuse_in_a_trial("round")
        if digits is None:
            checks.fail_where(node_of(~(abs(x) < 2.0**63)), RangeError, _TOO_LARGE)
        return WeakNumber(node_of(round(x, digits)))

    def __str__(self) -> str:
        context.refuse_in_a_trial("text")
        return super().__str__()


def _rounded_exactly(x: Any, scale: float) -> Any:
    """NumPy rounds ``x * scale``, which can turn into a tie. Python rounds ``x`` itself."""
    below, head = np.floor(x * scale), x.astype(np.float32).astype(np.float64)
    excess = (head * scale - (below + 0.5)) + (x - head) * scale
    whole = np.where(excess == 0, np.rint(below + 0.5), below + (excess > 0))
    return np.where(abs(below) < 2.0**52, np.copysign(whole / scale, x), x)


_EXACT_DIGITS = 10  # 10**10 has 24 bits, so its products with both parts of a float are exact
_TOO_LARGE = "a Python integer outgrows the 64 bits that it has in a compiled function"


def is_weak(value: Any) -> bool:
    return isinstance(value, WeakNumber) or is_number(value)


def of_size(size: Index) -> WeakNumber:
    with ix.assuming(dict.fromkeys(ix.symbol_names(size), sizes.LONGEST)):
        most = ix.magnitude(size)
    limits = _within_64_bits((0 if ix.interval(size)[0] >= 0 else -most, most))
    return WeakNumber(graph.filled((), sizes.as_number(size, INT64)), limits)


def limits_of(number: Any) -> Limits:
    if isinstance(number, Size | Term):
        return of_size(sizes.as_index(number)).limits
    if isinstance(number, WeakNumber):
        return number.limits
    return (int(number), int(number)) if isinstance(number, int) else ANY_INTEGER


def _for_promotion(operand: Any) -> Any:
    if isinstance(operand, WeakNumber):
        return operand.dtype.type(0).item()
    if isinstance(operand, Size | Term):
        return 0
    if isinstance(operand, Expr) and isinstance(operand._node, Position):
        return 0
    return operand if is_number(operand) else operand.dtype


def _among_numbers(combine: Callable[..., Any], given: Sequence[Any]) -> WeakNumber:
    kinds = [np.result_type(_for_promotion(x) if isinstance(x, Tensor) else type(x)) for x in given]
    values = [Tensor(x.node) if isinstance(x, WeakNumber) else x for x in given]
    are_bools = all(kind == BOOL for kind in kinds)
    if are_bools and combine is op.invert:
        # A carry that starts as False may yet become NumPy's bool, so tracing goes on.
        problem = "~ of a Python bool is -1 or -2, which are both true"
        advice = "Use np.logical_not, or the opposite comparison."
        context.refused(KindError(problem, advice).at_users_line())
    if combine in _COMPARISONS or (are_bools and combine in (*_LOGICAL, op.invert)):
        return WeakNumber(node_of(combine(*values)))
    values = [
        x if kind != BOOL else x.astype(INT64) if isinstance(x, Tensor) else int(x)
        for x, kind in zip(values, kinds, strict=True)
    ]
    if combine is op.truediv or any(kind.kind in "fc" for kind in kinds):
        if combine in _DIVISIONS and (isinstance(values[1], Tensor) or not values[1]):
            context.current().hazards.append(ZeroDivisionError)
        if combine is op.pow:
            context.current().hazards += ZeroDivisionError, OverflowError
        if combine is op.pow and kinds[1].kind == "f" and kinds[0].kind != "c":
            _require_a_real_power(values[0], values[1], limits_of(given[0]))
        return WeakNumber(node_of(combine(*values)))
    limits = [*map(limits_of, given)]
    if combine is op.pow and limits[1][0] < 0:
        if limits[1][1] <= 0 or getattr(given[1], "_is_negated", False):
            return WeakNumber(node_of(_as_float(values[0]) ** values[1]))
        problem = "a negative exponent makes this power of integers a float; make its base a float"
        _fail(values[1] < 0, OptionError, problem)
        limits[1] = 0, limits[1][1]
    return _of_integers(combine, values, limits)


def _within_narrow(result: WeakNumber, operands: Sequence[Any]) -> WeakNumber:
    """Both kinds of number give one value as long as it fits, and no other is let through."""
    narrows = [x.narrow for x in operands if getattr(x, "narrow", None)]
    if not narrows or result.dtype.kind not in "bi":
        return result
    dtype = np.result_type(*(getattr(x, "narrow", None) or _for_promotion(x) for x in operands))
    if result.dtype == BOOL or dtype == INT64:
        return result
    low, high = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if result.limits[0] < low or result.limits[1] > high:
        problem = f"a result does not fit in {dtype}, which its operand is for some data only; "
        problem += "convert that with int(), or start it in that dtype"
        _fail((Tensor(result.node) < low) | (Tensor(result.node) > high), RangeError, problem)
    result.narrow = dtype
    return result


def _require_a_real_power(base: Any, exponent: Any, limits: Limits) -> None:
    can_be_negative = limits[0] < 0 if isinstance(base, Tensor) else base < 0
    if can_be_negative and (isinstance(exponent, Tensor) or exponent % 1):
        context.refuse_in_a_trial("a power")
        problem = "a power of a negative Python number is complex; make its base complex"
        _fail((base < 0) & (exponent % 1 > 0), OptionError, problem)


def _of_integers(
    combine: Callable[..., Any], values: list[Any], limits: list[Limits]
) -> WeakNumber:
    if combine in (op.floordiv, op.mod) and limits[1][0] <= 0 <= limits[1][1]:
        _fail(values[1] == 0, ZeroDivisionError, "integer division or modulo by zero")
    if combine in _SHIFTS and limits[1][0] < 0:
        _fail(values[1] < 0, OptionError, "negative shift count")
    # The operator would check the exponent a second time.
    result = mapped(fn.POW, *values) if combine is op.pow else combine(*values)
    ends = _limits(combine, *limits)
    if ends != _within_64_bits(ends):
        # A result that has wrapped is 2**64 or more from the true one, which a float is near.
        a, *others = map(_as_float, values)
        near = a * 2.0 ** others[0] if combine is op.lshift else combine(a, *others)
        _fail(abs(near - result) > 2.0**62, RangeError, _TOO_LARGE)
    return WeakNumber(node_of(result), _within_64_bits(ends), combine is op.neg)


def _limits(combine: Callable[..., Any], a: Limits, *others: Limits) -> Limits:
    most = max(map(abs, a))
    if combine is op.abs:
        return 0, most
    if combine in _LOGICAL:
        natural = [high for low, high in (a, *others) if low >= 0]
        if combine is op.and_ and natural:
            return 0, min(natural)
        bound = 1 << min(max(most, *map(abs, others[0])).bit_length(), 63)
        return 0 if len(natural) == 2 else -bound, bound - 1
    if combine is op.mod:
        return min(others[0][0] + 1, 0), max(others[0][1] - 1, 0)
    if combine is op.floordiv and others[0][0] <= 0:
        return -most, most
    if combine in (op.pow, *_SHIFTS):
        others = (tuple(min(max(n, 0), 64) for n in others[0]),)  # type: ignore[assignment]
    if combine is op.pow:
        return 0 if a[0] >= 0 else -(most ** others[0][1]), max(most, 1) ** others[0][1]
    corners = [*itertools.starmap(combine, itertools.product(a, *others))]
    return min(corners), max(corners)


def _within_64_bits(limits: Limits) -> Limits:
    return max(limits[0], ANY_INTEGER[0]), min(limits[1], ANY_INTEGER[1])


def _as_float(x: Any) -> Any:
    return x.astype(FLOAT64) if isinstance(x, Tensor) else float(x)


def _fail(condition: Any, kind: type[Exception], problem: str) -> None:
    if isinstance(condition, Tensor):
        checks.fail_where(node_of(condition), kind, problem)
    elif condition:
        raise kind(problem)
