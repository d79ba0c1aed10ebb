"""A module's entry function, and what the function of a stage can get from it."""

from collections.abc import Hashable
from typing import Any

from tecgen.codegen.cpu import interrupts
from tecgen.codegen.cpu.native import NativeFunction, as_address, as_pointer
from tecgen.codegen.cpu.systems import system_of
from tecgen.codegen.memory import Array
from tecgen.codegen.stages import CACHE_LINE, Stages
from tecgen.codegen.target import Target
from tecgen.codegen.tir import Tir, int64, ir, tirx
from tecgen.codegen.values import Value
from tecgen.ir.graph import Node, Program
from tecgen.ir.index import Symbol
from tecgen.runtime.loader import DATA_POINTER_OFFSET
from tecgen.runtime.threads import Field

THREADS, POOL = Symbol("#threads"), Symbol("#pool")


class Entry(Stages):
    """Follows the calling convention that ``tecgen.runtime.loader`` describes.

    With a ``prefix`` it is for C instead: arguments are pointers, and every symbol starts with it.
    """

    def __init__(self, program: Program, target: Target, prefix: str, for_reading: bool) -> None:
        super().__init__(program, target)
        self._prefix, self.is_for_c, self.for_reading = prefix, bool(prefix), for_reading
        self.system = system_of(target)
        # Each external routine, with the numbers of its pointers and of its strings' lengths.
        self.routines: dict[str, tuple[int, int]] = {}
        self.shares_calls = False  # whether several of its threads call BLAS at once
        self.private: dict[Any, Any] = {}  # its functions that have no symbol
        self.subroutines: dict[Hashable, Any] = {}
        self.main = main = NativeFunction(for_reading)
        self._table = self._read_table(main)
        self._scratch = self._aligned(self._argument(main, "scratch"))
        self._pointers = {node: self._argument(main, self.name(node)) for node in self.arguments}
        self.poll = ir.GlobalVar("poll_signals")
        self._watch: Value | None = None
        if program.loops:
            pool = main.integers("pool", as_pointer(main.index(POOL)))
            self._watch = interrupts.watch_for_caller(main, self.system, pool[Field.WATCH])

    @property
    def is_watched(self) -> bool:
        return self._watch is not None

    def watch(self) -> Tir:
        """The address of what tells that the call was interrupted, or 0."""
        assert self._watch is not None
        return self._watch.parts[0]

    def pointer(self, node: Node) -> Tir:
        node, offset = self.home(node)
        start = self._pointers.get(node)
        if start is None:
            start, offset = self._scratch, offset + self.arena.place(node)
        return start if offset == 0 else tirx.handle_add_byte_offset(start, self.main.index(offset))

    def new_counter(self) -> Tir:
        """The address of an int64 that is zero when the current stage starts."""
        counter = self.main.allocate("int64")
        self.main.emit(tirx.BufferStore(counter, int64(0), [0]))
        return tirx.reinterpret("handle", tirx.address_of(counter[0]))

    def routine(self, name: str, pointers: int, lengths: int) -> Tir:
        """The address of an external routine."""
        self.routines[name] = (pointers, lengths)
        return self._table[2 + len(self.symbols) + list(self.routines).index(name)].parts[0]

    def _argument(self, f: NativeFunction, name: str) -> Tir:
        """A parameter, as a pointer to its data."""
        if self.is_for_c:
            return f.parameter(name, "handle")
        field = f.integers("array", as_pointer(f.parameter(name) + DATA_POINTER_OFFSET))
        return as_pointer(field[0].parts[0])

    def _read_table(self, f: NativeFunction) -> Array:
        table = f.integers("sizes", self._argument(f, "table"))
        for place, symbol in enumerate([THREADS, POOL, *self.symbols]):
            f.define(symbol, table[place].parts[0])
        return table

    def _aligned(self, pointer: Tir) -> Tir:
        padding = tirx.bitwise_and(-as_address(pointer), int64(CACHE_LINE - 1))
        return tirx.handle_add_byte_offset(pointer, self.main.bind(padding))
