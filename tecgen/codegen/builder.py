"""Builds TIR statements with Python's own control flow.

A ``for`` over one of these generators, or a ``with`` on one of these blocks, runs its body once
(or once for each variant that is needed) and records what the body emits.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tvm import ir, tirx

from tecgen.codegen.values import Expr, Value, shuffle, splat, type_name
from tecgen.ir import index as ix
from tecgen.ir.dtypes import INT64, DType, is_complex
from tecgen.ir.index import Atom, Index, Lane, Var
from tecgen.ir.scalar import Number
from tecgen.schedules.rule import Span

_SIMPLE = (ir.Var, tirx.IntImm, tirx.FloatImm, tirx.Broadcast)
_ON_STACK = {"disable_lower_builtin": tirx.const(True)}


def int64(value: int) -> Expr:
    return tirx.IntImm("int64", value)


def lane_of(*indices: Index) -> Lane | None:
    return next((var for var in ix.variables(*indices) if isinstance(var, Lane)), None)


def sequence(statements: Sequence[Any]) -> Any:
    if len(statements) > 1:
        return tirx.SeqStmt(list(statements))
    return statements[0] if statements else tirx.Evaluate(0)


class _Cell:
    """A place for one TIR value, which LLVM turns into a register."""

    def __init__(self, builder: Builder, type_: str) -> None:
        # TVM allocates a vector of conditions as bits, but stores it as bytes.
        self._builder, self._type, self._stored = builder, type_, type_.replace("bool", "uint8")
        self._buffer = builder.allocate(self._stored)

    def load(self) -> Expr:
        loaded = tirx.BufferLoad(self._buffer, [0])
        return loaded if self._stored == self._type else tirx.Cast(self._type, loaded)

    def store(self, expr: Expr) -> None:
        stored = expr if self._stored == self._type else tirx.Cast(self._stored, expr)
        self._builder.emit(tirx.BufferStore(self._buffer, stored, [0]))


class Variable:
    """A value that can change."""

    def __init__(self, initial: Value) -> None:
        self._builder, self._dtype, self._lanes = initial.builder, initial.dtype, initial.lanes
        self._cells = [_Cell(initial.builder, str(part.ty.dtype)) for part in initial.parts]
        self.value = initial

    def current(self) -> Expr:
        """An expression that reads the variable each time it is evaluated."""
        return self._cells[0].load()

    @property
    def value(self) -> Value:
        return Value(self._builder, [cell.load() for cell in self._cells], self._dtype, self._lanes)

    @value.setter
    def value(self, new: Value) -> None:
        for cell, part in zip(self._cells, new.broadcast(self._lanes).parts, strict=True):
            cell.store(part)


class Builder:
    """``for_reading`` gives the same code in a form that prints well, but must not be compiled."""

    def __init__(self, for_reading: bool) -> None:
        self.for_reading = for_reading
        self._blocks: list[list[Any]] = [[]]
        self._atoms: dict[Atom, Expr] = {}
        self._bound: dict[int, Expr] = {}

    def emit(self, statement: Any) -> None:
        self._blocks[-1].append(statement)

    def statements(self) -> list[Any]:
        return self._blocks[0]

    @contextmanager
    def block(self) -> Iterator[list[Any]]:
        """Collect what is emitted, instead of adding it to the current block."""
        statements: list[Any] = []
        self._blocks.append(statements)
        yield statements
        self._blocks.pop()

    def bind(self, expr: Expr) -> Expr:
        """Compute ``expr`` here, once.

        TVM's back end expands and analyses each ``tirx.Bind``, which takes exponential time and
        crashes on vectors of conditions. It leaves a cell alone.
        """
        if isinstance(expr, _SIMPLE) or id(expr) in self._bound:
            return expr
        if self.for_reading:
            self.emit(tirx.Bind(name := tirx.Var("v", expr.ty), expr))
            return name
        cell = _Cell(self, str(expr.ty.dtype))
        cell.store(expr)
        result = cell.load()
        self._bound[id(result)] = result
        return result

    def allocate(self, type_: str, length: int = 1) -> Expr:
        """A few elements on the stack."""
        buffer = tirx.decl_buffer((length,), type_, "cell", scope="local", layout=None)
        self.emit(tirx.AllocBuffer(buffer, annotations={} if self.for_reading else _ON_STACK))
        return buffer

    # What differs between LLVM and CUDA

    def literal(self, number: Any, type_: str) -> Expr:
        return tirx.const(number, type_)

    def intrinsic(self, name: str, *parts: Expr) -> Expr:
        return tirx.call_llvm_pure_intrin(parts[0].ty, f"llvm.{name}", *parts)

    def rounded_product(self, a: Expr, b: Expr) -> Expr:
        """LLVM would fuse it into a following sum in some places and not in others, so that
        a*b - b*a is not zero, and an element's bits depend on its place in the array."""
        return self.intrinsic("arithmetic.fence", tirx.Mul(a, b))

    def wrapping(self, node: Callable[..., Expr], a: Value, b: Value) -> Value:
        """Integer arithmetic that wraps as NumPy's does.

        TVM tells LLVM that none overflows, signed or not. At twice the width that is true, and
        LLVM narrows the operation again.
        """
        bits, lanes = 8 * a.dtype.itemsize, f"x{a.lanes}" if a.lanes > 1 else ""
        signed = (tirx.Cast(f"int{bits}{lanes}", x.parts[0]) for x in (a, b))
        exact = node(*(tirx.Cast(f"int{2 * bits}{lanes}", x) for x in signed))
        return Value(self, [tirx.Cast(type_name(a.dtype, a.lanes), exact)], a.dtype, a.lanes)

    def reinterpreted(self, expr: Expr, type_: str) -> Expr:
        return tirx.reinterpret(type_, expr)

    def loop_statement(self, counter: Expr, count: Index, body: Sequence[Any]) -> Any:
        return tirx.For(counter, int64(0), self.index(count), tirx.ForKind.SERIAL, sequence(body))

    # Values

    def constant(self, number: Number, dtype: DType, lanes: int = 1) -> Value:
        numbers = [number.real, number.imag] if is_complex(dtype) else [number]
        convert: Any = {"b": bool, "i": int, "u": int}.get(dtype.kind, float)
        parts = [splat(self.literal(convert(n), type_name(dtype)), lanes) for n in numbers]
        return Value(self, parts, dtype, lanes)

    def variable(self, initial: Value) -> Variable:
        return Variable(initial)

    # Indices

    def lane(self, width: int) -> Index:
        """Added to an index, makes it a vector of ``width`` consecutive ones."""
        return Lane(width) if width > 1 else 0

    def define(self, atom: Atom, expr: Expr) -> None:
        self._atoms[atom] = expr

    def index(self, index: Index) -> Expr:
        """A scalar index as a TIR expression."""
        total = None
        for monomial, factor in reversed(ix.terms(index).items()):
            factors = [self._atom(atom) for atom in monomial]
            factors += [int64(factor)] if factor != 1 or not factors else []
            term = functools.reduce(tirx.Mul, factors)
            total = term if total is None else tirx.Add(total, term)
        return int64(0) if total is None else total

    def _atom(self, atom: Atom) -> Expr:
        if not atom.operands:
            return self._atoms[atom]
        if isinstance(atom, ix.Positive):
            return tirx.Max(self.index(atom.operands[0]), int64(0))
        a, b = map(self.index, atom.operands)
        if ix.interval(atom.operands[1])[0] == 0:
            b = tirx.Max(b, int64(1))  # an empty run-time size must not trap
        quotient, rest = tirx.Div(a, b), tirx.Mod(a, b)
        if any(ix.interval(operand)[0] < 0 for operand in atom.operands):
            # The machine rounds towards zero, and Python downwards.
            is_high = tirx.LT(tirx.Mul(rest, b), int64(0))
            quotient = tirx.Select(is_high, tirx.Sub(quotient, int64(1)), quotient)
            rest = tirx.Select(is_high, tirx.Add(rest, b), rest)
        return quotient if isinstance(atom, ix.Quotient) else rest

    def number(self, index: Index) -> Value:
        """An index as an int64 value."""
        lane = lane_of(index)
        if lane is None:
            return Value(self, [self.index(index)], INT64, 1)
        each = [ix.substitute(index, {lane: n}) for n in range(lane.width)]
        if (step := ix.stride(index, lane)) is None:
            return shuffle([self.number(i) for i in each], range(lane.width))
        ramp = tirx.Ramp(self.index(each[0]), self.index(step), lane.width)
        return Value(self, [ramp], INT64, lane.width)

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

    # Control flow

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        with self.block() as body:
            yield
        self.emit(tirx.IfThenElse(condition.parts[0], sequence(body), None))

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
