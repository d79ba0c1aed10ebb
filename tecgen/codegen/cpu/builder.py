"""The function that each thread runs for one stage: what a schedule rule builds with."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from tecgen.codegen.cpu import tensor_expression
from tecgen.codegen.cpu.entry import Entry
from tecgen.codegen.cpu.interrupts import Patience
from tecgen.codegen.cpu.native import NativeFunction, call_function
from tecgen.codegen.expressions import Point
from tecgen.codegen.folds import Fold
from tecgen.codegen.lanes.items import ItemBuilder
from tecgen.codegen.lapack.problem import LapackProblem
from tecgen.codegen.loops import Span
from tecgen.codegen.memory import Array, declare, flat_buffer
from tecgen.codegen.stages import CACHE_LINE
from tecgen.codegen.tir import Tir, int64, ir, tirx
from tecgen.codegen.values import Value, type_name
from tecgen.ir import index as ix
from tecgen.ir.dtypes import BYTE, DType
from tecgen.ir.graph import Compute, Node, Primitive
from tecgen.ir.index import Atom, Index, Shape, Symbol

# Threads do not split an innermost axis this short; its loop then has constant bounds.
_MAX_UNSPLIT = 256
_PARTS = 8
# Some threads have stacks of 128 KB.
_STACK_BYTES, _STACK_BYTES_OF_A_SUBROUTINE = 32 << 10, 12 << 10


class _Subroutine(NamedTuple):
    name: Any
    scratch_bytes: Index
    stack_bytes: int


class CpuBuilder(NativeFunction, ItemBuilder):
    module: Entry
    has_subroutines = True

    def __init__(self, module: Entry, stack_room: int = _STACK_BYTES) -> None:
        NativeFunction.__init__(self, module.for_reading)
        ItemBuilder.__init__(self, module)
        self.scratch_bytes: Index = 0
        self._task, self._tasks = Symbol("#task"), Symbol("#tasks")
        self.define(self._task, self.parameter("task"))
        self.define(self._tasks, self.parameter("tasks"))
        self._scratch = self.parameter("scratch", "handle")
        # What the caller passes for the parameters after those three.
        self.arguments: list[Tir] = []
        self.is_alone = False  # if so, the present grid is all this thread's own
        self.stack_bytes, self._stack_room = 0, stack_room
        self._patience: Patience | None = None

    def atom(self, atom: Atom) -> Tir:
        """A run-time size is captured when it is first used."""
        if atom not in self._atoms and isinstance(atom, Symbol):
            self.define(atom, self.capture(atom.name, self.module.main.index(atom)))
        return super().atom(atom)

    def capture(self, name: str, outside: Tir) -> Tir:
        """A parameter that receives a value of the entry function."""
        self.arguments.append(outside)
        return self.parameter(name, outside.ty)

    def statements(self) -> list[Any]:
        return [*self.prologue, *super().statements()]

    # Memory

    def stored_array(self, node: Node) -> Array:
        name = self.module.name(node)
        pointer = self.capture(f"{name}_data", self.module.pointer(node))
        return self._array(name, pointer, node.shape, node.dtype, False)

    def scratch(self, shape: Shape, dtype: DType, planar: bool = False) -> Array:
        """Memory of this thread's own, aligned to a cache line: on its stack, while that lasts."""
        size = ix.round_up(ix.product(shape) * dtype.itemsize, CACHE_LINE)
        if isinstance(size, int) and 0 < size <= self._stack_room - self.stack_bytes:
            self.stack_bytes += size
            with self.block() as statements:
                lines = self.allocate("float64x8", size // CACHE_LINE)
            self.prologue += statements
            pointer = tirx.address_of(lines[0])
            return self._array("local", pointer, shape, dtype, planar)
        return self._array("local", self._reserved(size), shape, dtype, planar)

    def _reserved(self, size: Index) -> Tir:
        start, self.scratch_bytes = self.scratch_bytes, self.scratch_bytes + size
        return tirx.handle_add_byte_offset(self._scratch, self.index(start))

    def prefetch(self, array: Array) -> None:
        self.request_line(array.address())

    def _array(self, name: str, pointer: Tir, shape: Shape, dtype: DType, planar: bool) -> Array:
        buffer = flat_buffer(name, dtype)
        self.prologue.append(declare(buffer, pointer))
        return self.dense_array(buffer, shape, dtype, planar)

    # Stages

    def long_total(self, fold: Fold, at: Point) -> Value:
        terms = Span.whole(fold.reduction.axes[0].extent)
        return fold.along_lanes([at], terms, self.target.lanes(fold.reduction.dtype), run=2)[0]

    @contextmanager
    def scheduled(self, copy: Compute, rows: Span) -> Iterator[tuple[Any, Any]]:
        """Some rows of a stage as a ``te`` expression: a ``tvm.s_tir.Schedule``, and its block."""
        symbols = self.module.sizes
        schedule = tensor_expression.emit(copy, symbols)
        yield schedule, schedule.get_sblock("copy")
        (load,) = copy.loads
        arrays = (self.array(load.tensor), self.array(copy).part(rows.start))
        sizes = map(self.index, (rows.start, rows.stop - rows.start, *symbols))
        self.emit(tensor_expression.statement(schedule, [a.address() for a in arrays], [*sizes]))

    def subroutine(
        self, key: Hashable, tensors: Sequence[Node], emit: Callable[[ItemBuilder], None]
    ) -> Callable[[], None]:
        arrays = [*map(self.array, tensors)]
        if key not in self.module.subroutines:
            own = CpuBuilder(self.module, _STACK_BYTES_OF_A_SUBROUTINE)
            for node, array in zip(tensors, arrays, strict=True):
                pointer, buffer = own.parameter("data", "handle"), flat_buffer("given", node.dtype)
                own.prologue.append(declare(buffer, pointer))
                own.place(node, replace(array, builder=own, buffer=buffer))
            emit(own)
            assert not own.arguments
            name = ir.GlobalVar(f"shared{len(self.module.subroutines)}")
            self.module.private[name] = own.apart(f"{name.name_hint}_code")
            self.module.subroutines[key] = _Subroutine(name, own.scratch_bytes, own.stack_bytes)
        name, scratch_bytes, stack_bytes = self.module.subroutines[key]
        self.stack_bytes += stack_bytes
        pointers = (tirx.reinterpret("handle", array.address()) for array in arrays)
        arguments = int64(0), int64(1), self._reserved(scratch_bytes), *pointers
        return lambda: self.emit(call_function(name, *arguments))

    def call_lapack(self, primitive: Primitive) -> None:
        for at in self.each(primitive.batch_shape(0)):
            primitive.definition.lapack(
                LapackProblem(self, primitive, at, self._call), **primitive.options
            )

    def _call(self, routine: str, arguments: Sequence[Array | Value | str]) -> None:
        """Fortran takes everything by reference, and then the length of each string."""
        pointers = [self._reference(argument).address() for argument in arguments]
        lengths = [self.index(1) for argument in arguments if isinstance(argument, str)]
        address = self.module.routine(routine, len(pointers), len(lengths))
        self.call_address(self.capture(routine, address), *pointers, *lengths)

    def _reference(self, argument: Array | Value | str) -> Array:
        if isinstance(argument, Array):
            return argument
        value = self.constant(ord(argument), BYTE) if isinstance(argument, str) else argument
        cell = Array(self, self.allocate(type_name(value.dtype), 2), value.dtype, 1, (1,), (1,))
        cell[0] = value
        return cell

    def is_wanted(self, work: Value | int) -> Value:
        if self._patience is None:
            with self.block() as statements:
                watch = self.capture("watch", self.module.watch())
                self._patience = Patience(self, watch, self.module.poll)
            self.prologue += statements
        return self._patience.is_wanted(work)

    # Threads

    def segments(
        self, extents: Sequence[Index], grain: int, parts: int = _PARTS
    ) -> Iterator[tuple[Shape, Span]]:
        """This thread's work on a grid, as outer indices and a span of the last axis.

        The grid is cut into ``parts`` for each thread, and a thread takes the next when it is
        free, so that a slow core holds nobody up. A span is not empty, and is cut only at a
        multiple of ``grain``. A kernel shares one grid.
        """
        *outer, length = extents
        if self.is_alone:
            with self.when(self.at_least(length, 1)):
                yield from ((at, Span.whole(length)) for at in self.grid([*map(Span.whole, outer)]))
            return
        per_row = self.let(ix.ceil_div(length, grain))
        units = self.let(ix.product(outer) * per_row)
        more = (parts - 1) * self._tasks * ix.minimum(self._tasks - 1, 1)
        count = self.let(ix.minimum(self._tasks + more, units))
        for ticket in self._tickets(count):
            low, high = (self.let(units * n // count) for n in (ticket, ticket + 1))
            first, last = (self.let(low // per_row), (high - 1) // per_row) if outer else (0, 0)
            for row in self.loop(first, last + 1):
                start = self.let(ix.maximum(low - row * per_row, 0)) * grain
                stop = self.let(ix.minimum((high - row * per_row) * grain, length))
                yield tuple(map(self.let, ix.unravel(row, outer))), Span(start, stop, length)

    def _tickets(self, count: Index) -> Iterator[Index]:
        """Each number below ``count`` goes to one thread."""
        counter = self.capture("counter", self.module.new_counter())
        ticket = self.variable(self.number(self._task))
        going = self.variable(ticket.value < self.number(count))
        with self.repeat(going):
            yield self.as_index(ticket.value)
            ticket.value = self.atomic("add", counter, 1) + self.number(self._tasks)
            going.value = ticket.value < self.number(count)

    def share(
        self, extents: Sequence[Index], grain: int, parts: int = _PARTS
    ) -> Iterator[tuple[Shape, Span]]:
        """Like ``segments``, but a short last axis is left whole."""
        *outer, length = extents
        if not outer or not isinstance(length, int) or length > _MAX_UNSPLIT:
            yield from self.segments(extents, grain, parts)
            return
        for indices in self.each(outer, parts):
            yield indices, Span.whole(length)

    def each(self, extents: Sequence[Index], parts: int = _PARTS) -> Iterator[Shape]:
        if not extents:
            with self.when(self.at_least(0, self._task)):
                yield ()
            return
        for outer, span in self.segments(extents, 1, parts):
            for last in self.loop(span.start, span.stop):
                yield (*outer, last)
