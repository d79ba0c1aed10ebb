"""Integer arithmetic on indices, kept in a form whose bounds can be proved.

A choice between indices is no ``Index``, so it stays a tree, and a load reads each of its leaves.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tecgen.frontend.tensors import limits
from tecgen.ir import bounds, index as ix, scalar
from tecgen.ir.dtypes import BOOL, INT32, INT64, DType
from tecgen.ir.index import Atom, Index, Positive, Quotient, Var
from tecgen.ir.scalar import Const, Scalar

Forked: TypeAlias = "Index | Fork"

# Past these an integer is read as data, so that no node costs more than a fixed time.
_MAX_LEAVES, _MAX_PARTS = 32, limits.MAX_INDEX_PARTS // 2
_MAX_POINTS, _SMALL_SIZE = 1 << 20, 16
TRUE, FALSE = scalar.const(True, BOOL), scalar.const(False, BOOL)


@dataclass(frozen=True, eq=False)
class Fork:
    """``yes`` where a condition on indices holds, and ``no`` elsewhere."""

    condition: Scalar
    yes: Forked
    no: Forked


def leaves(value: Forked) -> Iterator[Index]:
    if isinstance(value, Fork):
        yield from itertools.chain(leaves(value.yes), leaves(value.no))
    else:
        yield value


def are_few(values: Sequence[Forked]) -> bool:
    return math.prod(len([*leaves(value)]) for value in values) <= _MAX_LEAVES


def at_leaves(
    function: Callable[..., Any], values: Sequence[Forked], join: Callable[..., Any]
) -> Any:
    """``function`` of each combination of leaves. ``join(condition, yes, no)`` unites two."""
    for n, value in enumerate(values):
        if isinstance(value, Fork):
            sides = ([*values[:n], side, *values[n + 1 :]] for side in (value.yes, value.no))
            return join(value.condition, *(at_leaves(function, side, join) for side in sides))
    return function(*values)


def fork(condition: Scalar, yes: Forked, no: Forked) -> Forked:
    if isinstance(condition, Const):
        return yes if condition.value else no
    if isinstance(yes, Fork) or isinstance(no, Fork):
        return Fork(condition, yes, no)
    gap = ix.terms(yes - no)
    if not gap:
        return yes
    # If the two meet where the condition turns, it is a min, a max or an abs, written out.
    for margin in (condition.index, condition.index + 1) if type(condition) is scalar.Guard else ():
        monomial, factor = next(iter(ix.terms(margin).items()))
        slope = gap.get(monomial, 0) // factor
        if ix.terms(margin * slope) == gap:
            return no + slope * ix.maximum(margin, 0)
    return Fork(condition, yes, no)


def not_negative(margin: Index) -> Scalar:
    """The condition ``margin >= 0``, or its value if that is plain to see."""
    low, high = ix.interval(margin)
    if low >= 0 or high < 0:
        return TRUE if low >= 0 else FALSE
    is_open = ix.symbol_names(margin) and ix.is_affine(margin)  # as `i < n` is
    return TRUE if is_open and bounds.proves(margin) else scalar.guard(margin)


def both(a: Scalar, b: Scalar) -> Scalar:
    return FALSE if FALSE in (a, b) else b if a is TRUE else a if b is TRUE else a & b


def either(a: Scalar, b: Scalar) -> Scalar:
    return TRUE if TRUE in (a, b) else b if a is FALSE else a if b is FALSE else a | b


def opposite(a: Scalar) -> Scalar:
    if isinstance(a, scalar.Guard):
        return scalar.guard(-a.index - 1)
    return FALSE if a is TRUE else TRUE if a is FALSE else ~a


def chosen(condition: Scalar, yes: Scalar, no: Scalar) -> Scalar:
    """A ``where`` of conditions, in the connectives that the bounds check follows."""
    return either(both(condition, yes), both(opposite(condition), no))


def _equal(a: Index, b: Index) -> Scalar:
    return both(not_negative(a - b), not_negative(b - a))


_COMPARISONS: dict[str, Callable[[Index, Index], Scalar]] = {
    "LT": lambda a, b: not_negative(b - a - 1),
    "LE": lambda a, b: not_negative(b - a),
    "GT": lambda a, b: not_negative(a - b - 1),
    "GE": lambda a, b: not_negative(a - b),
    "EQ": _equal,
    "NE": lambda a, b: opposite(_equal(a, b)),
}


def compared(kind: str, operands: Sequence[Forked]) -> Scalar | None:
    """The condition that a node of this kind states, if it is a comparison."""
    if kind not in _COMPARISONS or not are_few(operands):
        return None
    condition: Scalar = at_leaves(_COMPARISONS[kind], operands, chosen)
    return condition


def _truncated(a: Index, b: Index) -> Forked:
    size, sign = (-b, -1) if isinstance(b, int) and b < 0 else (b, 1)
    return fork(not_negative(a), sign * (a // size), -sign * (-a // size))


def _truncated_rest(a: Index, b: Index) -> Forked:
    size = ix.absolute(b)
    return fork(not_negative(a), a % size, -(-a % size))


def _is_divisor(b: Index) -> bool:
    return b != 0 if isinstance(b, int) else not ix.variables(b) and ix.interval(b)[0] >= 0


def _is_shift(b: Index) -> bool:
    return isinstance(b, int) and 0 <= b < 63


def _is_mask(b: Index) -> bool:
    return isinstance(b, int) and b >= 0 and not b & (b + 1)


# Each with what its last operand must be
_ARITHMETIC: dict[str, tuple[Callable[..., Forked], Callable[[Index], bool] | None]] = {
    "Cast": (lambda a: a, None),
    "Add": (operator.add, None),
    "Sub": (operator.sub, None),
    "Mul": (operator.mul, None),
    "Min": (ix.minimum, None),
    "Max": (ix.maximum, None),
    "FloorDiv": (operator.floordiv, _is_divisor),
    "FloorMod": (operator.mod, _is_divisor),
    "Div": (_truncated, _is_divisor),
    "Mod": (_truncated_rest, _is_divisor),
    "LShift": (lambda a, b: a * 2**b, _is_shift),
    "RShift": (lambda a, b: a // 2**b, _is_shift),
    "BitwiseAnd": (lambda a, b: a % (b + 1), _is_mask),
    "BitwiseNot": (lambda a: -a - 1, None),
}


def combined(kind: str, operands: Sequence[Forked], dtype: DType) -> Forked | None:
    """The result of a node of this kind, if it is still an index."""
    if kind not in _ARITHMETIC or not are_few(operands):
        return None
    function, accepts = _ARITHMETIC[kind]
    if accepts and not all(map(accepts, leaves(operands[-1]))):
        return None
    return if_held(at_leaves(function, operands, fork), dtype)


def if_held(value: Forked, dtype: DType) -> Forked | None:
    """``value``, unless it is too large to work with, or ``dtype`` would wrap it."""
    limit = np.iinfo(dtype)

    def is_held(index: Index) -> bool:
        if any(itertools.islice(ix.atoms(index), _MAX_PARTS, None)):
            return False
        if ix.magnitude(index) > limits.MAX_INTEGER // 2:
            return False
        low, high = ix.interval(index)
        if dtype not in (INT32, INT64) or math.inf not in (-low, high):
            return limit.min <= low and high <= limit.max
        # TVM leaves signed overflow undefined. So an offset may outgrow int32 with the batch, and
        # only what overflows at once, as a hash does, is taken to wrap.
        extents = (axis.extent for axis in ix.variables(index))
        with ix.assuming(dict.fromkeys(ix.symbol_names(index, *extents), _SMALL_SIZE)):
            return ix.magnitude(index) <= limit.max

    return value if are_few([value]) and all(map(is_held, leaves(value))) else None


def longest(extent: Forked) -> Index:
    """A size that ``extent`` never exceeds, whatever the indices that it depends on."""
    return functools.reduce(ix.maximum, [0, *map(_highest, leaves(extent))])


def _highest(index: Index) -> Index:
    axes = [*ix.variables(index)]
    points = ix.product([axis.extent for axis in axes])
    if ix.symbol_names(index, points) or not 0 < ix.estimate(points) <= _MAX_POINTS:
        return _reach(index, True)
    # Term by term, the bound on a window such as (7*i + 7) // 3 - 7*i // 3 is the whole axis.
    ranges = np.ix_(*(np.arange(ix.estimate(axis.extent)) for axis in axes))
    return int(np.max(ix.Evaluator(dict(zip(axes, ranges, strict=True)).__getitem__)(index)))


def _reach(index: Index, is_upper: bool) -> Index:
    """A bound in terms of the run-time sizes alone."""
    total: Index = 0
    for monomial, factor in ix.terms(index).items():
        side = is_upper == (factor > 0)
        if len(monomial) < 2 or all(ix.interval(atom)[0] >= 0 for atom in monomial):
            total += factor * ix.product([_atom_reach(atom, side) for atom in monomial])
        else:
            sizes = [ix.maximum(_atom_reach(a, True), -_atom_reach(a, False)) for a in monomial]
            total += factor * (1 if side else -1) * ix.product(sizes)
    return total


def _atom_reach(atom: Atom, is_upper: bool) -> Index:
    if not ix.variables(atom):
        return atom
    if isinstance(atom, Positive):
        return ix.maximum(_reach(atom.operands[0], is_upper), 0)
    if isinstance(atom, Quotient):
        return _reach(atom.operands[0], is_upper) // atom.operands[1]
    return (atom.extent if isinstance(atom, Var) else atom.operands[1]) - 1 if is_upper else 0
