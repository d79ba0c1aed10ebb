"""Builds TIR statements with Python's own control flow.

A ``for`` over one of these generators, or a ``with`` on one of these blocks, runs its body once
(or once for each variant that is needed) and records what the body emits.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tecgen.codegen.emitter import Emitter
from tecgen.codegen.loops import Span
from tecgen.codegen.tir import Tir, int64, sequence, tirx
from tecgen.codegen.values import Value, constant, shuffle, splat, type_name
from tecgen.ir import index as ix
from tecgen.ir.dtypes import INT64, DType
from tecgen.ir.index import Atom, Index, Lane, Var
from tecgen.ir.scalar import Number

_UNSIGNED = np.dtype(np.uint64)


def lane_of(*indices: Index) -> Lane | None:
    return next((var for var in ix.variables(*indices) if isinstance(var, Lane)), None)


def _itself(expr: Tir) -> Tir:
    return expr


class Variable:
    """A value that can change."""

    def __init__(self, initial: Value) -> None:
        self._emitter, self._dtype, self._lanes = initial.emitter, initial.dtype, initial.lanes
        self._cells = [
            self._emitter.cell(type_name(self._dtype, self._lanes)) for _ in initial.operands
        ]
        self.value = initial

    def current(self) -> Tir:
        """An expression that reads the variable each time it is evaluated."""
        return self._cells[0].loaded

    @property
    def value(self) -> Value:
        parts = [self._emitter.compute(cell.type, _itself, cell.loaded) for cell in self._cells]
        return Value(self._emitter, parts, self._dtype, self._lanes)

    @value.setter
    def value(self, new: Value) -> None:
        for cell, part in zip(self._cells, new.broadcast(self._lanes).operands, strict=True):
            self._emitter.perform(cell.store, part)


class _InTir(ix.Evaluator):
    add, multiply = staticmethod(tirx.Add), staticmethod(tirx.Mul)

    def number(self, value: int) -> Tir:
        return int64(value)

    def positive(self, x: Tir) -> Tir:
        return tirx.Max(x, int64(0))

    def one_if_zero(self, x: Tir, index: ix.Term) -> Tir:
        if (least := ix.interval(index)[0]) >= 0:
            return x if least else tirx.Max(x, int64(1))
        return tirx.Select(tirx.EQ(x, int64(0)), int64(1), x)

    def divide(self, a: Tir, b: Tir, atom: Atom) -> tuple[Tir, Tir]:
        quotient, rest = tirx.Div(a, b), tirx.Mod(a, b)
        if any(ix.interval(operand)[0] < 0 for operand in atom.operands):
            # The machine rounds towards zero, and Python downwards.
            is_high = tirx.LT(tirx.Mul(rest, b), int64(0))
            quotient = tirx.Select(is_high, tirx.Sub(quotient, int64(1)), quotient)
            rest = tirx.Select(is_high, tirx.Add(rest, b), rest)
        return quotient, rest


class Builder(Emitter):
    def __init__(self, for_reading: bool) -> None:
        super().__init__(for_reading)
        self._atoms: dict[Atom, Tir] = {}
        self.index = _InTir(self.atom)  # for a scalar index

    def loop_statement(self, counter: Tir, count: Index, body: Sequence[Any]) -> Any:
        return tirx.For(counter, int64(0), self.index(count), tirx.ForKind.SERIAL, sequence(body))

    def constant(self, number: Number, dtype: DType, lanes: int = 1) -> Value:
        return constant(self, number, dtype, lanes)

    def variable(self, initial: Value) -> Variable:
        return Variable(initial)

    # Indices

    def lane(self, width: int) -> Index:
        """Added to an index, makes it a vector of ``width`` consecutive ones."""
        return Lane(width) if width > 1 else 0

    def atom(self, atom: Atom) -> Tir:
        return self._atoms[atom]

    def define(self, atom: Atom, expr: Tir) -> None:
        self._atoms[atom] = expr

    def number(self, index: Index) -> Value:
        """An index as an int64 value."""
        lane = lane_of(index)
        if lane is None:
            if isinstance(index, int | Var | ix.Symbol):
                return Value(self, [self.index(index)], INT64, 1)
            return Value.of(self, INT64, 1, _itself, self.index(index))
        each = [ix.substitute(index, {lane: n}) for n in range(lane.width)]
        if (step := ix.stride(index, lane)) is None:
            return shuffle([self.number(i) for i in each], range(lane.width))
        # TVM builds a ramp lane by lane, which is free only for a constant one.
        steps = tirx.Ramp(int64(0), int64(1), lane.width)
        first, step = (splat(self.index(x), lane.width) for x in (each[0], step))
        ramp = tirx.Add(first, tirx.Mul(steps, step))
        return Value.of(self, INT64, lane.width, _itself, ramp)

    def as_index(self, value: Value) -> Var:
        """A scalar value that is not negative, as an index."""
        var = Var(ix.Symbol("unknown"))
        self.define(var, value.cast(INT64).parts[0])
        return var

    def let(self, index: Index) -> Index:
        """Compute an index that is not negative here, once."""
        return index if isinstance(index, int | Var) else self.as_index(self.number(index))

    def at_least(self, index: Index, bound: Index) -> Value:
        return self.number(index) >= self.number(bound)

    def is_within(self, index: Value, extent: Index) -> Value:
        """``0 <= index < extent``, by one comparison."""
        return index.cast(_UNSIGNED) < self.number(extent).cast(_UNSIGNED)

    # Control flow

    @contextmanager
    def when(self, condition: Value, is_rare: bool = False) -> Iterator[None]:
        """A rare branch lies out of the way, and no register is spilled for it outside it."""
        with self.block() as body:
            yield
        test = self.unlikely(condition.parts[0]) if is_rare else condition.parts[0]
        self.emit(tirx.IfThenElse(test, sequence(body), None))

    @contextmanager
    def otherwise(self) -> Iterator[None]:
        """The ``else`` of the ``when`` just before."""
        branch = self._blocks[-1].pop()
        with self.block() as body:
            yield
        self.emit(tirx.IfThenElse(branch.condition, branch.then_case, sequence(body)))

    def loop(self, start: Index, stop: Index | None = None) -> Iterator[Index]:
        """Like ``range``."""
        if stop is None:
            start, stop = 0, start
        count = stop - start
        if isinstance(count, int) and count <= 1:
            yield from [start][: max(count, 0)]
            return
        var, counter = Var(ix.Symbol("unknown")), tirx.Var("i", "int64")
        self.define(var, counter)
        with self.block() as body:
            yield start + var
        self.emit(self.loop_statement(counter, count, body))

    @contextmanager
    def repeat(self, going: Variable) -> Iterator[None]:
        """A loop that runs as long as ``going`` is true."""
        with self.block() as body:
            yield
        self.emit(tirx.While(going.current(), sequence(body)))

    def grid(self, spans: Sequence[Span]) -> Iterator[tuple[Index, ...]]:
        if not spans:
            yield ()
            return
        for first in self.loop(spans[0].start, spans[0].stop):
            for rest in self.grid(spans[1:]):
                yield (first, *rest)

    def steps(self, span: Span, step: int) -> Iterator[Index]:
        for number in self.loop(ix.ceil_div(self.let(span.stop - span.start), step)):
            yield span.start + number * step

    def blocks(self, span: Span, length: int) -> Iterator[Span]:
        """``span`` in parts of ``length``. The body is emitted once.

        An axis that is empty at run time still has one part, which a sum needs to store its 0.
        """
        if isinstance(span.total, int) and span.total <= length:
            yield span
            return
        stop = ix.maximum(span.stop, 1) if span == Span.whole(span.total) else span.stop
        for start in self.steps(span._replace(stop=stop), length):
            yield Span(start, self.let(ix.minimum(start + length, span.stop)), span.total)

    def whole_steps(self, span: Span, step: int) -> Index:
        if isinstance(span.total, int) and span.total < step:
            return 0
        return self.let(self.let(span.stop - span.start) // step)

    def chunks(self, span: Span, step: int, finer: int = 1) -> Iterator[tuple[Index, int]]:
        """``span`` as ``(start, count)``, where each count is known while compiling.

        The body is emitted for whole steps, and again for the ``remainder``.
        """
        for number in self.loop(self.whole_steps(span, step)):
            yield span.start + number * step, step
        yield from self.remainder(span, step, finer)

    def remainder(self, span: Span, step: int, finer: int = 1) -> Iterator[tuple[Index, int]]:
        """What whole steps leave: one chunk if the length of the axis is known, or else chunks
        of ``finer`` and then of one."""
        if not isinstance(span.total, int):
            if step > 1:
                start = span.start + self.whole_steps(span, step) * step
                yield from self.chunks(span._replace(start=start), finer if finer < step else 1)
        elif left := span.total % step:
            if span.stop == span.total:
                yield span.total - left, left
            else:
                with self.when(self.at_least(span.stop, span.total)):
                    yield span.total - left, left

    def streams(self, span: Span, count: int) -> Iterator[list[Index]]:
        """``span`` in groups of up to ``count`` indices, which lie far apart and advance together.

        Memory delivers several streams faster than one.
        """
        gap = self.whole_steps(span, count)
        for first in self.loop(span.start, span.start + gap):
            yield [first + n * gap for n in range(count)]
        for first, left in self.remainder(span, count):
            yield [first + n for n in range(left)]

    def vectors(self, span: Span, width: int) -> Iterator[Index]:
        """``span`` as vector indices of up to ``width`` lanes."""
        for start, count in self.chunks(span, width):
            yield start + self.lane(count)
