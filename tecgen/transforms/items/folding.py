"""Expressions with some indices fixed: what is then known is folded, and short sums written out.

Only exact rules apply. A product with 0 is dropped only if a transform made that zero.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tecgen.ir import functions as fn, index as ix, scalar
from tecgen.ir.dtypes import INT64, is_complex
from tecgen.ir.index import Index, Var
from tecgen.ir.scalar import (
    Apply,
    Const,
    Guard,
    Load,
    Pick,
    Position,
    Reduce,
    Reducer,
    Scalar,
    ScalarFunction,
    Zero,
    applies,
)
from tecgen.ir.tables import TABLE

Indices = Mapping[Var, Index]
# (load, its indices, whether it may be replaced by what it would read) -> the expression for it
LoadReader = Callable[[Load, tuple[Index, ...], bool], Scalar]

COMBINERS = {Reducer.SUM: fn.ADD, Reducer.MAX: fn.MAXIMUM, Reducer.MIN: fn.MINIMUM}
# So many narrow terms are added before their sum is widened.
_RUN = 8
_KEEP_ZERO = (fn.NEG, fn.CONJ, fn.REAL, fn.IMAG, fn.CAST, fn.DIV)
_EXACT = (fn.ADD, fn.SUB, fn.MUL, fn.NEG, fn.DIV, fn.LT, fn.LE, fn.EQ, fn.NOT)


class Folder:
    """Makes scalar nodes. ``size`` is the number of distinct operations that it has made."""

    def __init__(self) -> None:
        self._numbers: dict[Scalar, int] = {}
        self.size = 0

    def apply(self, op: ScalarFunction, operands: Sequence[Scalar], dtype: Any) -> Scalar:
        if (known := _known(self, op, operands, dtype)) is not None:
            return known
        if op is fn.MUL:  # in one order, so that the halves of a symmetric product are one
            operands = sorted(operands, key=self._number)
        made = Apply(op, tuple(operands), dtype)
        if made not in self._numbers:
            self._number(made)
            self.size += weight(op)
        return made

    def total(self, reduction: Reduce, terms: Sequence[Scalar]) -> Scalar:
        op, dtype = COMBINERS[reduction.reducer], reduction.dtype
        is_masked = masked_product(reduction) is not None

        def combine(a: Scalar, b: Scalar) -> Scalar:
            if op is fn.ADD and applies(b, fn.MUL) and applies(reduction.source, fn.MUL):
                self.size -= 1
                return self.apply(fn.MULTIPLY_ADD, (*b.operands, a), b.dtype)
            if is_masked and (masked := _unless_zero(b)):
                self.size -= 2
                fused = self.apply(fn.MULTIPLY_ADD, (*masked.product.operands, a), b.dtype)
                return self.apply(fn.WHERE, (masked.is_unused, a, fused), b.dtype)
            return self.apply(op, (a, b), b.dtype)

        terms = [term for term in terms if op is not fn.ADD or not isinstance(term, Zero)]
        run = max(len(terms), 1) if reduction.source.dtype == dtype else _RUN
        parts = (functools.reduce(combine, terms[n : n + run]) for n in range(0, len(terms), run))
        wide = [x if x.dtype == dtype else self.apply(fn.CAST, [x], dtype) for x in parts]
        return functools.reduce(combine, wide) if wide else scalar.zero(dtype)

    def _number(self, node: Scalar) -> int:
        return self._numbers.setdefault(node, len(self._numbers))


class MaskedProduct(NamedTuple):
    is_unused: Scalar
    product: Scalar


def _unless_zero(term: Scalar) -> MaskedProduct | None:
    if not applies(term, fn.WHERE):
        return None
    test, zero, product = term.operands
    return MaskedProduct(test, product) if _is_zero(zero) and applies(product, fn.MUL) else None


def masked_product(total: Reduce) -> MaskedProduct | None:
    """For a sum of masked products that have the cotangent for a factor.

    Where that is 0, such a term is 0 whether or not it is NaN, so the sum need not ask.
    """
    cheaper = _without_a_test_for_nan(total.source) if total.reducer is Reducer.SUM else None
    return _unless_zero(cheaper) if cheaper else None


@functools.lru_cache(maxsize=1024)
def _without_a_test_for_nan(masked: Scalar) -> Scalar | None:
    """A term that vanishes with its cotangent is 0 or NaN where that is 0, and counts as 0."""
    if not applies(masked, fn.WHERE) or not applies(test := masked.operands[0], fn.AND):
        return None
    (is_zero, is_nan), (_, zero, term) = test.operands, masked.operands
    if not applies(is_zero, fn.EQ) or not _is_zero(is_zero.operands[1]) or not _is_zero(zero):
        return None
    is_it = is_nan is ~scalar.equal(term, term) and _vanishes(term, is_zero.operands[0])
    return scalar.where(is_zero, zero, term) if is_it else None


def _is_zero(x: Scalar) -> bool:
    return isinstance(x, Const) and x.value == 0


def _vanishes(term: Scalar, factor: Scalar, depth: int = 6) -> bool:
    if term is factor or _is_zero(term):
        return True
    if not depth or not applies(term, fn.ADD, fn.SUB, fn.WHERE, fn.MUL, fn.NEG, fn.DIV):
        return False
    parts = {fn.WHERE: term.operands[1:], fn.DIV: term.operands[:1]}.get(term.op, term.operands)
    return (any if term.op is fn.MUL else all)(_vanishes(x, factor, depth - 1) for x in parts)


def weight(op: ScalarFunction) -> int:
    """About the number of instructions."""
    return min(op.cost, 24) if op not in (fn.DIV, fn.SQRT) else 1


def _known(folder: Folder, op: ScalarFunction, xs: Sequence[Scalar], dtype: Any) -> Scalar | None:
    first, last = xs[0], xs[-1]
    if op is fn.WHERE or op.is_lazy:
        if isinstance(first, Const):
            return xs[1] if first.value else last
        if isinstance(last, Zero) and isinstance(xs[1], Const) and xs[1].value == 0:
            return last
        return last if xs[1] is last else None
    if not any(isinstance(x, Const) for x in xs):
        return None
    constant, other = (first, last) if isinstance(first, Const) else (last, first)
    if op in (fn.AND, fn.OR):
        return other if constant.value == (op is fn.AND) else constant  # type: ignore[attr-defined]
    if isinstance(first, Zero) and op in _KEEP_ZERO:
        return scalar.zero(dtype)
    if op is fn.MUL and any(isinstance(x, Zero) for x in xs):
        return scalar.zero(dtype)
    if op in (fn.ADD, fn.SUB) and isinstance(last, Zero):
        return first
    if op in (fn.ADD, fn.SUB) and isinstance(first, Zero):
        return last if op is fn.ADD else folder.apply(fn.NEG, [last], dtype)
    if any(is_complex(x.dtype) for x in xs):
        return None
    values = [x.dtype.type(x.value) for x in xs if isinstance(x, Const)]
    if len(values) == len(xs) and op in _EXACT:
        with np.errstate(all="ignore"):
            return scalar.const(op.reference(*values).item(), dtype)
    if op is fn.CAST and np.can_cast(first.dtype, dtype):
        return scalar.const(values[0].item(), dtype)
    if op is fn.MUL and abs(constant.value) == 1:  # type: ignore[attr-defined]
        return other if values[0] == 1 else folder.apply(fn.NEG, [other], dtype)
    return None


class Expander:
    """One expression at many points. The reductions in ``written_out`` get no loop."""

    def __init__(
        self, folder: Folder, read: LoadReader, written_out: Container[Reduce] = ()
    ) -> None:
        self._folder, self._read, self._written_out = folder, read, written_out
        self._done: dict[tuple[Any, ...], Scalar] = {}

    def __call__(self, root: Scalar, at: Indices, inlines: bool = True) -> Scalar:
        """Unless it ``inlines``, the result reads only memory, and so can run lane by lane."""
        done, keys = self._done, dict[Scalar, tuple[Any, ...]]()
        chosen: dict[Scalar, Scalar] = {}
        sources: dict[Scalar, Sequence[Scalar]] = {}

        def needed(node: Scalar) -> Sequence[Scalar]:
            keys[node] = key = (node, inlines, *map(at.get, node.free))
            if not node.operands or key in done or isinstance(node, Reduce):
                return ()
            if isinstance(node, Pick):
                return sources.setdefault(node, node.indices)
            if (operand := self._choice(node, at)) is not None:
                return [chosen.setdefault(node, operand)]
            return () if applies(node, TABLE) else sources.setdefault(node, node.operands)

        for node in scalar.postorder([root], needed):
            if (key := keys[node]) in done:
                continue
            if node in chosen:
                done[key] = done[keys[chosen[node]]]
            else:
                operands = [done[keys[x]] for x in sources.get(node, ())]
                done[key] = self._made(node, operands, at, inlines)
        return done[keys[root]]

    def _choice(self, node: Scalar, at: Indices) -> Scalar | None:
        """What stands for a ``where`` or a table, if the point alone or its form decides that."""
        if applies(node, fn.WHERE) and (cheaper := _without_a_test_for_nan(node)):
            return cheaper
        if not applies(node, fn.WHERE, TABLE) or not _is_positional(test := node.operands[0]):
            return None
        if not isinstance(known := self(test, at), Const):
            return None
        if node.op is fn.WHERE:
            return node.operands[1 if known.value else 2]
        return _cells(node).get(known, node.operands[1])

    def _made(self, node: Scalar, operands: list[Scalar], at: Indices, inlines: bool) -> Scalar:
        if isinstance(node, Load):
            return self._read(node, tuple(ix.substitute(i, at) for i in node.indices), inlines)
        if isinstance(node, Guard):
            index = ix.substitute(node.index, at)
            low, high = ix.interval(index)
            return scalar.guard(0 if low >= 0 else -1 if high < 0 else index)
        if isinstance(node, Position):
            index = ix.substitute(node.index, at)
            return scalar.const(index, INT64) if isinstance(index, int) else Position(index)
        if isinstance(node, Reduce):
            return self._reduced(node, at, inlines)
        if isinstance(node, Pick):
            return Pick(node.axes, tuple(operands), self(node.source, at, False))
        if applies(node, TABLE):
            return Apply(TABLE, tuple(self(x, at, False) for x in node.operands), node.dtype)
        return (
            self._folder.apply(node.op, operands, node.dtype) if isinstance(node, Apply) else node
        )

    def _reduced(self, node: Reduce, at: Indices, inlines: bool) -> Scalar:
        if node in self._written_out:
            masked = masked_product(node)
            source = scalar.where(masked.is_unused, 0, masked.product) if masked else node.source
            terms = [self(source, {**at, **term}, inlines) for term in points(node.axes)]
            return self._folder.total(node, terms)
        source = self(node.source, at, inlines)
        if isinstance(source, Zero) and node.reducer is Reducer.SUM:
            return scalar.zero(node.dtype)
        return scalar.reduce(node.reducer, node.axes, source, node.dtype, node.p)


def points(axes: Sequence[Var]) -> list[dict[Var, Index]]:
    ranges = (range(ix.estimate(axis.extent)) for axis in axes)
    return [dict(zip(axes, indices, strict=True)) for indices in itertools.product(*ranges)]


@functools.lru_cache(maxsize=256)
def _is_positional(test: Scalar) -> bool:
    return not any(isinstance(part, Load) for part in scalar.walk(test))


@functools.lru_cache(maxsize=4)
def _cells(table: Scalar) -> dict[Scalar, Scalar]:
    return dict(zip(table.operands[2::2], table.operands[3::2], strict=True))
