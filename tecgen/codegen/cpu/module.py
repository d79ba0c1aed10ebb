"""A whole program as one TVM module for the CPU: an entry function, and one for each stage."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from tecgen.codegen.cpu import interrupts, pool
from tecgen.codegen.cpu.builder import CpuBuilder
from tecgen.codegen.cpu.entry import POOL, THREADS, Entry
from tecgen.codegen.cpu.interrupts import Patience
from tecgen.codegen.cpu.native import (
    NativeFunction,
    as_address,
    as_module,
    as_pointer,
    call_function,
    is_pointer,
)
from tecgen.codegen.pending import Cell
from tecgen.codegen.stages import CACHE_LINE, Scheduled
from tecgen.codegen.target import Target
from tecgen.codegen.tir import Tir, int64, ir, sequence, structural_equal, tirx
from tecgen.codegen.values import Value
from tecgen.ir import index as ix
from tecgen.ir.dtypes import BOOL, FLOAT64
from tecgen.ir.graph import Node, Program
from tecgen.ir.index import Index, Symbol
from tecgen.runtime.loader import MAX_BYTES
from tecgen.runtime.threads import Field

# Waking a thread costs about as much as this many cycles of work.
_CYCLES_PER_TASK = 100_000
# That of a step may be anything, and a look at the clock costs less than any stage.
_WORK_OF_A_STEP = 1 << 20


class _InFloats(ix.Evaluator):
    """About the value of a size, where integers could wrap."""

    def __init__(self, f: NativeFunction) -> None:
        super().__init__(lambda symbol: f.number(symbol).cast(FLOAT64))
        self._f, self.known = f, dict[ix.Atom, Value]()

    def atom(self, atom: ix.Atom) -> Value:
        if atom not in self.known:
            self.known[atom] = super().atom(atom)
        return self.known[atom]

    def number(self, value: int) -> Value:
        return self._f.constant(float(value), FLOAT64)

    def positive(self, x: Value) -> Value:
        return x.maximum(0)

    def one_if_zero(self, x: Value, index: ix.Term) -> Value:
        return x.equals(0).select(self.number(1), x)

    def divide(self, a: Value, b: Value, atom: ix.Atom) -> tuple[Value, Value]:
        return a / b, b


class CpuModule(Entry):
    def __init__(
        self,
        program: Program,
        choices: Sequence[Scheduled],
        target: Target,
        prefix: str = "",
        for_reading: bool = False,
    ) -> None:
        super().__init__(program, target, prefix, for_reading)
        self._public: dict[str, Any] = {}
        self._stages: dict[int, list[tuple[Any, Any]]] = {}  # each one's code and name, by length
        self._starters: dict[Any, Any] = {}
        self._launch = ir.GlobalVar("launch_parallel")
        if self.is_watched and not for_reading:
            self.private[self.poll] = interrupts.poll(self.system)
        self._thread_bytes: list[tuple[Index, Index]] = []  # each stage's threads, and their bytes
        self.stack_bytes = 0  # the most that a stage's arrays take
        self._thread_area, main = tirx.Var("thread_area", "int64"), self.main
        self._ends: dict[Symbol, tuple[Index, Cell]] = {}  # of the tensors in the arena
        self.arena.abbreviated = self._named_end
        with main.block() as stages:
            self.emit_stages(choices)
        for size, cell in self._ends.values():
            main.emit(cell.allocation())
            main.emit(cell.store(main.index(size)))
        main.emit(tirx.Bind(self._thread_area, main.index(self.arena.size)))
        main.emit(sequence(stages))

    def _named_end(self, size: Index) -> Index:
        if sum(map(bool, ix.terms(size))) < 2:
            return size
        self._ends[name := Symbol(f"#end{len(self._ends)}")] = size, (cell := Cell("int64"))
        self.main.define(name, cell.loaded)
        return name

    @property
    def is_threaded(self) -> bool:
        return bool(self._starters)

    def ir_module(self, lower_entries: Any = None) -> Any:
        entries = {"run": self.main.function(), "scratch_bytes": self._scratch_function()}
        return as_module(entries, self._public, self.private, lower_entries, self._prefix)

    @contextmanager
    def threads(self, work: Index) -> Iterator[CpuBuilder]:
        """A function that as many threads run as ``work``, in cycles, makes worth while."""
        count = ix.maximum(ix.minimum(work // _CYCLES_PER_TASK, THREADS), 1)
        kernel = CpuBuilder(self)
        kernel.is_alone = count == 1
        yield kernel
        main, stage = self.main, self._stage_function(kernel)
        self.stack_bytes = max(self.stack_bytes, kernel.stack_bytes)
        self._thread_bytes.append((count, kernel.scratch_bytes))
        arguments = [
            tirx.handle_add_byte_offset(self._scratch, self._thread_area),
            *kernel.arguments,
        ]
        if count == 1:
            main.emit(call_function(stage, int64(0), int64(1), *arguments))
            return
        if stage not in self._starters:
            self._starters[stage] = self._starter(stage, arguments)
        numbers = (main.index(x) for x in (POOL, kernel.scratch_bytes, count))
        watch = self.watch() if self.is_watched else int64(0)
        main.emit(call_function(self._starters[stage], watch, *numbers, *arguments))

    def _stage_function(self, kernel: CpuBuilder) -> Any:
        """Stages with the same code share it, as those for the leaves of a tree do."""
        code = kernel.function()
        alike = self._stages.setdefault(kernel.era, [])
        for other, stage in () if self.for_reading else alike:
            if structural_equal(code, other):
                return stage
        name = f"stage{len(self._thread_bytes)}" + (f"_{self.present}" if self.for_reading else "")
        alike.append((code, stage := ir.GlobalVar(name)))
        self.private[stage] = kernel.apart(f"{name}_loops")
        return stage

    def _starter(self, stage: Any, arguments: Sequence[Tir]) -> Any:
        """``starter(watch, pool, stride, tasks, *arguments)`` runs a stage on that many threads."""
        f = NativeFunction(self.for_reading)
        watch, address, stride, tasks = map(f.parameter, ("watch", "pool", "stride", "tasks"))
        given = [f.parameter("argument", argument.ty) for argument in arguments]
        with f.when(f.integer(tasks) > 1):
            function, frame = self._as_a_task(f, stage, [stride, tasks, *given])
            self._launch_tasks(f, as_pointer(address), function, frame, tasks, watch=watch)
        with f.otherwise():
            f.emit(call_function(stage, int64(0), int64(1), *given))
        starter = ir.GlobalVar(f"{stage.name_hint}_start")
        self.private[starter] = f.apart(f"{stage.name_hint}_threads")
        return starter

    def _launch_tasks(self, f: NativeFunction, state: Tir, *tasks: Tir, watch: Tir) -> None:
        """An exported module has the pool's code itself. A kernel finds it by the pool's state."""
        if not self.is_for_c:
            code = f.integers("pool", state)[Field.LAUNCH_CODE]
            f.call_address(code.parts[0], state, *tasks, watch)
            return
        if not self.is_threaded and not self.for_reading:
            self.private[self._launch] = pool.launch(self.system, self._prefix + "worker")
            self._public |= {"worker": pool.worker(self.system), "stop": pool.stop(self.system)}
        f.emit(call_function(self._launch, state, *tasks))

    def _as_a_task(self, f: NativeFunction, stage: Any, values: Sequence[Tir]) -> tuple[Tir, Tir]:
        """The addresses of a function that the pool can call, and of a frame with the values."""
        task, frame = NativeFunction(self.for_reading), f.allocate("int64", len(values))
        received, arguments = task.integers("frame", task.parameter("frame_data", "handle")), []
        for n, value in enumerate(values):
            f.emit(tirx.BufferStore(frame, as_address(value) if is_pointer(value) else value, [n]))
            stored = received[n].parts[0]
            arguments.append(as_pointer(stored) if is_pointer(value) else stored)
        stride, tasks, scratch, *captured = arguments
        number = task.parameter("task")
        own = tirx.handle_add_byte_offset(scratch, number * stride)
        task.emit(call_function(stage, number, tasks, own, *captured))
        self._public[name := f"{stage.name_hint}_task"] = task.function()
        return f.address_of(self._prefix + name).parts[0], as_address(tirx.address_of(frame[0]))

    @contextmanager
    def _repeating(self, counter: Symbol, count: Index | None, test: Node | None) -> Iterator[None]:
        main = self.main
        time = main.variable(main.number(0))
        patience = Patience(main, self.watch(), self.poll) if self.is_watched else None

        def holds() -> Value:
            going = main.constant(True, BOOL) if count is None else time.value < main.number(count)
            return going & (main.integers("test", self.pointer(test))[0] > 0) if test else going

        going = main.variable(holds())
        with main.repeat(going):
            main.define(counter, time.value.parts[0])
            yield
            time.value = time.value + 1
            going.value = holds() & patience.is_wanted(_WORK_OF_A_STEP) if patience else holds()

    @contextmanager
    def timed(self, clock: Node, slot: int) -> Iterator[None]:
        start = self.system.nanoseconds(self.main)
        yield
        totals = self.main.integers("clock", self.pointer(clock))
        totals[slot] = totals[slot] + (self.system.nanoseconds(self.main) - start)

    def _scratch_function(self) -> Any:
        f = NativeFunction(self.for_reading)
        self._read_table(f)
        most, roughly = f.number(0), _InFloats(f)
        for name, (size, _) in self._ends.items():
            f.define(name, f.number(size).parts[0])
            roughly.known[name] = roughly(size)
        bound = roughly(self.arena.size)
        for count, size in dict.fromkeys(self._thread_bytes):
            most = most.maximum(f.number(count * size))
            bound = bound.maximum(roughly((1 if count == 1 else THREADS) * size))
        total = most + f.number(self.arena.size)
        total = (bound < MAX_BYTES).select((total > 0).select(total + CACHE_LINE, 0), -1)
        if not self.is_for_c:
            return f.function(total)
        # TVM lets a plain function return nothing but 0.
        f.integers("bytes", f.parameter("result", "handle"))[0] = total
        return f.function()
