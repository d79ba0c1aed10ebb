"""A whole program as one TVM module: an entry function, and a function for each stage."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import tvm
from tvm import ir, tirx

from tecgen.codegen import tensor_expression
from tecgen.codegen.builder import Builder, int64, sequence
from tecgen.codegen.kernel import CACHE_LINE, Kernel
from tecgen.codegen.memory import declare, flat_buffer
from tecgen.codegen.values import Expr
from tecgen.ir import index as ix
from tecgen.ir import printer
from tecgen.ir.dtypes import INT64, DType
from tecgen.ir.graph import Compute, Input, Node, Program, reads
from tecgen.ir.index import Index, Shape, Symbol
from tecgen.runtime.loader import DATA_POINTER_OFFSET
from tecgen.schedules.choose import Choice
from tecgen.schedules.target import Target

# Waking a thread costs about as much as this many cycles of work.
_CYCLES_PER_TASK = 100_000
_THREADS = Symbol("#threads")


class _Arena:
    """Places stored tensors in the caller's scratch memory, and reuses the places of dead ones."""

    def __init__(self) -> None:
        self.size: Index = 0
        self.places: dict[Node, Index] = {}
        self._free: dict[Index, list[Index]] = {}

    def reserve(self, node: Node) -> None:
        if free := self._free.get(_bytes(node)):
            self.places[node] = free.pop()
        else:
            self.places[node] = self.size
            self.size += _bytes(node)

    def release(self, node: Node) -> None:
        self._free.setdefault(_bytes(node), []).append(self.places.pop(node))


def _bytes(node: Node) -> Index:
    size: Index = ix.round_up(ix.product(node.shape) * node.dtype.itemsize, CACHE_LINE)
    return size


class Module:
    """Follows the calling convention that ``tecgen.runtime.loader`` describes."""

    def __init__(
        self, program: Program, choices: Sequence[Choice], target: Target, for_reading: bool
    ) -> None:
        self.target, self.symbols = target, program.symbols
        self.routines: list[str] = []
        self.main = Builder(for_reading)
        self._names = printer.tensor_names(program)
        self._functions: dict[Any, Any] = {}
        self._arena = _Arena()
        self._thread_bytes: list[Index] = []

        self._handles = [tirx.Var("table", "int64"), tirx.Var("scratch", "int64")]
        self._table = self._read_table(self.main, self._handles[0])
        self._scratch = self._aligned(_data(self.main, self._handles[1]))
        self._thread_area = tirx.Var("thread_area", "int64")
        self._pointers: dict[Node, Expr] = {}
        for node in (*program.inputs, *program.outputs):
            self._handles.append(tirx.Var(self.name(node), "int64"))
            self._pointers[node] = _data(self.main, self._handles[-1])
        with self.main.block() as stages:
            self._emit_stages(choices)
        self.main.emit(tirx.Bind(self._thread_area, self.main.index(self._arena.size)))
        self.main.emit(sequence(stages))

    def ir_module(self) -> Any:
        run = tirx.PrimFunc(self._handles, sequence(self.main.statements()))
        entries = {"run": run, "scratch_bytes": self._scratch_function()}
        named = {name: f.with_attr("global_symbol", name) for name, f in entries.items()}
        return tvm.IRModule({**self._functions, **named})

    # What rules use

    @contextmanager
    def threads(self, work: Index) -> Iterator[Kernel]:
        """A function that as many threads run as ``work``, in cycles, makes worth while."""
        kernel = Kernel(self)
        yield kernel
        name = f"stage{len(self._functions)}"
        function = ir.GlobalVar(name)
        self._functions[function] = kernel.function(name)
        main = self.main
        count = ix.maximum(ix.minimum(work // _CYCLES_PER_TASK, _THREADS), 1)
        self._thread_bytes.append(count * kernel.scratch_bytes)
        tasks, task = main.number(count), tirx.Var("task", "int64")

        def call(number: Expr) -> Any:
            offset = self._thread_area + number * main.index(kernel.scratch_bytes)
            scratch = tirx.handle_add_byte_offset(self._scratch, offset)
            arguments = [number, tasks.parts[0], scratch, *kernel.arguments]
            return tirx.Evaluate(ir.Call(function, arguments, ret_ty=ir.PrimType("int32")))

        if count == 1:
            main.emit(call(int64(0)))
            return
        with main.when(tasks > 1):
            main.emit(tirx.For(task, int64(0), tasks.parts[0], tirx.ForKind.PARALLEL, call(task)))
        with main.otherwise():
            main.emit(call(int64(0)))

    @contextmanager
    def scheduled(self, copy: Compute) -> Iterator[tuple[Any, Any]]:
        """A stage as a ``te`` expression: a ``tvm.s_tir.Schedule`` to drive, and its block."""
        schedule = tensor_expression.emit(copy, self.symbols)
        yield schedule, schedule.get_sblock("copy")
        pointers = [self.pointer(node) for node in (*reads(copy), copy)]
        sizes = [self.main.index(symbol) for symbol in self.symbols]
        self.main.emit(tensor_expression.statement(schedule, pointers, sizes))

    def temporary(self, shape: Shape, dtype: DType) -> Input:
        """Memory that all threads see, until the current stage ends."""
        node = Input("partials", shape, dtype)
        self._arena.reserve(node)
        return node

    # What kernels use

    def name(self, node: Node) -> str:
        # Argument names are the user's text, and these reach the assembly.
        return re.sub(r"\W", "_", self._names.get(node, "partials"), flags=re.ASCII)

    def pointer(self, node: Node) -> Expr:
        if node in self._pointers:
            return self._pointers[node]
        return tirx.handle_add_byte_offset(self._scratch, self.main.index(self._arena.places[node]))

    def new_counter(self) -> Expr:
        """The address of an int64 that is zero when the current stage starts."""
        counter = self.main.allocate("int64")
        self.main.emit(tirx.BufferStore(counter, int64(0), [0]))
        return tirx.reinterpret("handle", tirx.address_of(counter[0]))

    def routine(self, name: str) -> Expr:
        """The address of an external routine."""
        if name not in self.routines:
            self.routines.append(name)
        return self._table[int64(1 + len(self.symbols) + self.routines.index(name))]

    def _emit_stages(self, choices: Sequence[Choice]) -> None:
        last_use = {node: n for n, choice in enumerate(choices) for node in choice.reads}
        for number, choice in enumerate(choices):
            for node in choice.writes:
                if node not in self._pointers:
                    self._arena.reserve(node)
            choice.rule.apply(self, choice.subject, SimpleNamespace(**choice.knobs))
            for node in list(self._arena.places):
                if last_use.get(node, number) == number:
                    self._arena.release(node)

    def _read_table(self, builder: Builder, handle: Expr) -> Expr:
        table = flat_buffer("sizes", INT64)
        builder.emit(declare(table, _data(builder, handle)))
        for place, symbol in enumerate([_THREADS, *self.symbols]):
            builder.define(symbol, builder.bind(table[int64(place)]))
        return table

    def _aligned(self, pointer: Expr) -> Expr:
        address = tirx.Cast("int64", tirx.reinterpret("uint64", pointer))
        return tirx.handle_add_byte_offset(
            pointer, self.main.bind(tirx.bitwise_and(-address, int64(CACHE_LINE - 1)))
        )

    def _scratch_function(self) -> Any:
        builder, handle = Builder(self.main.for_reading), tirx.Var("table", "int64")
        self._read_table(builder, handle)
        most = builder.number(0)
        for size in dict.fromkeys(self._thread_bytes):
            most = most.maximum(builder.number(size))
        total = most + builder.number(self._arena.size)
        builder.emit(tirx.Return((total > 0).select(total + CACHE_LINE, 0).parts[0]))
        return tirx.PrimFunc([handle], sequence(builder.statements()), ir.PrimType("int64"))


def _data(builder: Builder, array: Expr) -> Expr:
    """The data pointer of the NumPy array whose address is ``array``."""
    field = flat_buffer("array", INT64)
    builder.emit(declare(field, _as_pointer(array + DATA_POINTER_OFFSET)))
    return _as_pointer(builder.bind(field[int64(0)]))


def _as_pointer(address: Expr) -> Expr:
    return tirx.reinterpret("handle", tirx.Cast("uint64", address))
