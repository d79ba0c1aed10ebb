"""Emits the accumulation of one reduction."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence

from tecgen.codegen.builder import Variable, lane_of
from tecgen.codegen.expressions import ExpressionBuilder, Known, Point
from tecgen.codegen.loops import Span, split_record
from tecgen.codegen.scaling import Scaled
from tecgen.codegen.values import Value
from tecgen.ir import functions as fn, index as ix, scalar
from tecgen.ir.dtypes import BOOL, FLOAT32, FLOAT64, is_complex
from tecgen.ir.index import Index, Var
from tecgen.ir.scalar import Reduce, Reducer, applies


def _multiply(a: Value, b: Value) -> Value:
    """A product about to lose digits to underflow becomes 0, so that the result is redone."""
    product = a * b
    if product.dtype.kind in "iu":
        return product
    size = functools.reduce(operator.add, map(abs, product.components()))
    return (~(size < 2.0**-1000)).select(product, 0)


_COMBINE: dict[Reducer, Callable[[Value, Value], Value]] = {
    Reducer.SUM: operator.add,
    Reducer.PROD: _multiply,
    Reducer.MAX: Value.maximum,
    Reducer.MIN: Value.minimum,
}
# Runs are added up in blocks of this many, so that rounding errors grow slowly.
_RUNS_IN_BLOCK = 64


class Fold:
    """Terms are combined in short runs in their own type, then widened and added to a total."""

    def __init__(self, k: ExpressionBuilder, reduction: Reduce) -> None:
        self._k, self.reduction = k, reduction
        self._known: Known = {}
        self._axes, self._record = split_record(reduction.axes)
        source = reduction.source
        is_cast = applies(source, fn.CAST) and reduction.reducer is Reducer.SUM
        self._counts = is_cast and (source.operands[0].dtype, source.dtype) == (BOOL, FLOAT64)

    def identity(self, lanes: int = 1) -> Value:
        reduction = self.reduction
        neutral = scalar.identity(reduction.reducer, reduction.dtype)
        return self._k.constant(neutral, reduction.dtype, lanes)

    def combine(self, a: Value, b: Value) -> Value:
        return _COMBINE[self.reduction.reducer](a, b)

    def combined(self, points: Sequence[Point]) -> Value:
        """The terms at ``points``, combined and widened."""
        k, source = self._k, self.reduction.source
        if self._counts and len(points) > 1:  # a few ones add up exactly in any type
            flags = (k.evaluate(source.operands[0], at, self._known) for at in points)
            ones = (flag.cast(FLOAT32) for flag in flags)
            return functools.reduce(operator.add, ones).cast(self.reduction.dtype)
        total = self._term(points[0])
        for at in points[1:]:
            is_product = applies(source, fn.MUL)
            if is_product and self.reduction.reducer is Reducer.SUM:
                left, right = (k.evaluate(side, at, self._known) for side in source.operands)
                total = left.multiply_add(right, total)
            else:
                total = self.combine(total, self._term(at))
        return total.cast(self.reduction.dtype)

    def runs(self, span: Span, length: int) -> Iterator[list[Point]]:
        """Loop over the terms, in runs of about ``length``. ``span`` limits the first axis."""
        for outer, inner in self._rows(span):
            for group in self._k.streams(inner, max(length // len(_points(self._record)), 1)):
                yield self._expanded(outer, group)

    def along_lanes(
        self, rows: Sequence[Point], span: Span, width: int, run: int, streams: int = 1
    ) -> list[Value]:
        """The total for each of ``rows``, with the lanes along the terms.

        The vectors of a run come in equal shares from ``streams`` places that lie far apart.
        """
        k, run = self._k, 1 if self._record else run
        pace = max(run // streams, 1) * width

        def add(
            sums: Sequence[Variable], outer: Point, starts: Sequence[Index], lanes: int
        ) -> None:
            terms = self._expanded(outer, [start + k.lane(lanes) for start in starts])
            for row, total in zip(rows, sums, strict=True):
                part = self.combined([{**row, **at} for at in terms]).broadcast(lanes)
                total.value = self.combine(total.value, part.padded(width, self.identity()))

        totals = [k.variable(self.identity(width)) for _ in rows]
        for outer, inner in self._rows(span):
            count = k.whole_steps(inner, run * width)
            offsets = [n // pace * pace * count + n % pace for n in range(0, run * width, width)]
            for block in k.blocks(Span.whole(count), _RUNS_IN_BLOCK) if count else ():
                sums = [k.variable(self.identity(width)) for _ in rows]
                for number in k.loop(block.start, block.stop):
                    first = inner.start + number * pace
                    add(sums, outer, [first + offset for offset in offsets], width)
                for total, part in zip(totals, sums, strict=True):
                    total.value = self.combine(total.value, part.value)
            for first, length in k.remainder(inner, run * width, finer=width):
                whole, left = divmod(length, width)
                if whole:
                    add(totals, outer, [first + n * width for n in range(whole)], width)
                if left:
                    add(totals, outer, [first + whole * width], left)
        return [total.value.across_lanes(self.combine) for total in totals]

    def total(self, at: Point, known: Known, long_total: Callable[[Fold, Point], Value]) -> Value:
        """The whole reduction at one point, or at a vector of points, on this thread."""
        k, reduction = self._k, self.reduction
        summed = set(reduction.axes)
        self._known = invariant = {n: v for n, v in known.items() if not n.free & summed}
        for part in scalar.postorder(
            [reduction.source], lambda n: n.operands if n.free & summed else ()
        ):
            if not part.free & summed and part.free <= at.keys():
                invariant[part] = k.evaluate(part, at, invariant)
        if reduction.is_short:
            return self.combined([{**at, **term} for term in _points(reduction.axes)])
        lane = lane_of(*(at[axis] for axis in reduction.free))
        return self.by_blocks(at, lane.width) if lane else long_total(self, at)

    def by_blocks(self, at: Point, lanes: int) -> Value:
        """The total, one term after another."""
        k, reduction = self._k, self.reduction
        total = k.variable(self.identity(lanes))
        for block in k.blocks(Span.whole(reduction.axes[0].extent), 1024):
            running = k.variable(self.identity(lanes))
            for run in self.runs(block, 8 if isinstance(reduction.length, int) else 2):
                terms = self.combined([{**at, **term} for term in run])
                running.value = self.combine(running.value, terms)
            total.value = self.combine(total.value, running.value)
        return total.value

    def _term(self, at: Point) -> Value:
        return self._k.evaluate(self.reduction.source, at, self._known)

    def _rows(self, span: Span) -> Iterator[tuple[Point, Span]]:
        """Loop over all summed axes but the innermost, and give the span of that one."""
        *outer, inner = [span, *(Span.whole(axis.extent) for axis in self._axes[1:])]
        for indices in self._k.grid(outer):
            yield dict(zip(self._axes, indices, strict=False)), inner

    def _expanded(self, outer: Point, innermost: Sequence[Index]) -> list[Point]:
        fields = _points(self._record)
        return [{**outer, self._axes[-1]: i, **field} for i in innermost for field in fields]


class ScaledProduct(Fold):
    """A product that cannot overflow on the way. Its values have the steps as one more part."""

    def identity(self, lanes: int = 1) -> Value:
        return self._packed(Scaled.of(super().identity(lanes)))

    def combine(self, a: Value, b: Value) -> Value:
        return self._packed(self._unpacked(a).times(self._unpacked(b)))

    def total(self, at: Point, known: Known, long_total: Callable[[Fold, Point], Value]) -> Value:
        return self._unpacked(super().total(at, known, long_total)).plain()

    def _term(self, at: Point) -> Value:
        return self._packed(Scaled.of(super()._term(at)))

    def _packed(self, number: Scaled) -> Value:
        value, steps = number
        return Value(self._k, value.operands + steps.operands, value.dtype, value.lanes)

    def _unpacked(self, state: Value) -> Scaled:
        first, *rest = state.components()
        return Scaled(first.with_imag(rest[0]) if is_complex(state.dtype) else first, rest[-1])


def _points(axes: Sequence[Var]) -> list[Point]:
    ranges = (range(ix.estimate(axis.extent)) for axis in axes)
    return [dict(zip(axes, indices, strict=True)) for indices in itertools.product(*ranges)]
