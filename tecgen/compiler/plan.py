"""A program made ready to run on arrays of one signature."""

import copy
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import numpy as np

from tecgen.codegen.target import Target, host_target
from tecgen.compiler import notices, printing
from tecgen.compiler.lifting import lifted
from tecgen.compiler.pipeline import Chooser, Pipeline
from tecgen.compiler.shortcut import binder
from tecgen.compiler.trace import MAX_GRID, Failure, Structure, Trace
from tecgen.errors import KindError, ShapeError, raised, warn
from tecgen.ir import index as ix
from tecgen.ir.dtypes import INT32, DType
from tecgen.ir.graph import Node, Program
from tecgen.runtime import interrupts
from tecgen.runtime.arrays import NUMPY, HostArray, Library, store
from tecgen.runtime.loader import MAX_BYTES, Artifact, Kernel, checked_scratch, with_pool
from tecgen.schedules.choose import choose

SizesByName = Mapping[str, int]
# The length of a mapped axis; and, where a call has only a piece of it, where that piece starts
BATCH, FIRST_ITEM = ix.Symbol("n0"), ix.Symbol("#first", 0)
_NONE: Mapping[Any, Any] = MappingProxyType({})
_BYTE = np.dtype(np.uint8)
_TRIM_MARGIN = 512 << 10


class NativeCall(NamedTuple):
    """With ``failures``, the kernel has one more result: the int32 that counts in them."""

    kernel: Kernel
    key: str
    table: HostArray
    constants: Sequence[HostArray]
    scratch_bytes: int
    forms: Sequence[tuple[tuple[int, ...], DType]]
    failures: Sequence[str]


class Plan:
    """``chooser`` gives the schedule of the lowered program.

    ``sizes`` are the values of its run-time sizes. One kernel serves all their values. One that
    ``lifts`` shares a kernel with programs that differ from it only in constants and lengths.
    """

    device: int | None = None  # the number of its GPU

    def __init__(
        self,
        name: str,
        trace: Trace,
        chooser: Chooser = choose,
        target: Target | None = None,
        sizes: SizesByName = _NONE,
        lifts: bool = False,
    ) -> None:
        self.name, self.program, self._trace = name, trace.program, trace
        self.structure, self._warnings = trace.structure, trace.warnings

        @functools.cache
        def compiled() -> tuple[Program, Any, str]:
            with ix.assuming({}), notices.if_slow(name, trace.program, trace.seconds):
                program = lifted(trace.checked) if lifts else trace.checked
                pipeline = Pipeline(name, program, target or host_target(), chooser)
                return pipeline.lowered, pipeline.kernel(load), pipeline.key

        load, self._compiled = self._load, compiled
        self._printers: dict[tuple[Node, ...], Plan] = {}
        self._resize(sizes)

    def resized(self, sizes: SizesByName) -> Self:
        other = copy.copy(self)
        other._resize(sizes)
        return other

    def _resize(self, sizes: SizesByName) -> None:
        with ix.assuming(sizes):
            self.sizes, self._failures = sizes, [x.text() for x in self._trace.failures]
            shapes = (tuple(map(ix.estimate, node.shape)) for node in self.program.outputs)
            self._forms = [*zip(shapes, self._trace.result_dtypes, strict=True)]
            self._has_work = any(0 not in shape for shape, _ in self._forms) or bool(self._failures)
            if self._has_work:
                self._require_countable()
                lowered, kernel, self._key = self._compiled()
                self._constants = lowered.constants
                self._bind(kernel, [symbol.hint for symbol in lowered.symbols])

    def _require_countable(self) -> None:
        for shape, dtype in self._forms:
            if math.prod(shape) * dtype.itemsize > MAX_BYTES:
                raise MemoryError(f"{self.name}: no memory can hold a result of shape {shape}")
        for grid in self._trace.grids:
            if math.prod(shape := tuple(map(ix.estimate, grid))) > MAX_GRID:
                raise MemoryError(f"{self.name}: a tensor or a sum of shape {shape} is too large")

    @staticmethod
    def _load(artifact: Artifact) -> Any:
        return Kernel(artifact)

    def _bind(self, kernel: Any, sizes: Sequence[int]) -> None:
        self._kernel, self._table = kernel, kernel.table(sizes)
        self._scratch_bytes = checked_scratch(kernel.scratch_bytes(id(self._table)))
        # glibc gives memory back to the system once twice its largest block is free. With scratch
        # as large as the results, each call would then fault its pages in anew.
        results = sum(math.prod(shape) * dtype.itemsize for shape, dtype in self._forms)
        if abs(self._scratch_bytes - results) < _TRIM_MARGIN < 4 * self._scratch_bytes:
            self._scratch_bytes = results + _TRIM_MARGIN

    @property
    def has_shortcut(self) -> bool:
        return self._has_work and not self._warnings and not self._trace.printed

    def shortcut(
        self, scalars: Sequence[HostArray], structure: Structure
    ) -> Callable[[list[Any]], Any]:
        """A function that runs on dense NumPy arrays, with ``scalars`` after them."""
        fixed, forms = [*scalars, *self._constants], self._forms
        given = len(self.program.inputs) - len(self.program.constants) - len(scalars)
        are_scalars = tuple(not shape for shape, _ in forms)

        def error(code: int, inputs: list[HostArray]) -> Exception:
            return self.error(code, [*inputs, *scalars], NUMPY)

        bind = binder(given, len(fixed), are_scalars, structure is next, bool(self._failures))
        memory = self._table, self._scratch_bytes, fixed, forms
        handlers = structure, error, self.explain
        call: Callable[[list[Any]], Any] = bind(self._kernel.run, *memory, *handlers)
        return call

    @property
    def native(self) -> NativeCall:
        """For a caller that has the memory itself. A plan without work has none."""
        parts = self._kernel, self._key, self._table, self._constants, self._scratch_bytes
        return NativeCall(*parts, self._forms, self._failures)

    @property
    def has_work(self) -> bool:
        return self._has_work

    def run(
        self, inputs: Sequence[HostArray], library: Library, targets: Mapping[int, Any] = _NONE
    ) -> list[Any]:
        """``targets`` get the new values of the arguments that are written, by their numbers."""
        outputs, olds = [library.empty(*form) for form in self._forms], {}
        if targets and self._has_work:
            olds = {n: self._copied(inputs[n], library) for n in self._trace.partly_written}
            inputs = [olds.get(n, x) for n, x in enumerate(inputs)]
        self._launch(inputs, outputs, library)
        for n, target in targets.items() if self._has_work else ():
            self._store(target, outputs[self._trace.written[n]], olds.get(n), library)
        return [library.wrap(output) for output in outputs]

    def _copied(self, array: Any, library: Any) -> Any:
        return array.copy()

    def _store(self, target: Any, new: Any, old: Any, library: Any) -> None:
        store(target, new, old)

    def run_into(self, inputs: Sequence[HostArray], out: HostArray, library: Library) -> None:
        ((shape, dtype),) = self._forms
        if out.dtype.name != dtype.name:
            raise KindError(f"out has dtype {out.dtype.name}, but the result is {dtype}")
        if out.shape != shape:
            raise ShapeError(f"out has shape {out.shape}, but the result has shape {shape}")
        self._fill(inputs, out, library)

    def _fill(self, inputs: Sequence[Any], out: Any, library: Library) -> None:
        overlaps = any(np.may_share_memory(out, array) for array in inputs)
        is_direct = out.flags.carray and out.dtype.isnative and not overlaps
        result = out if is_direct else np.empty(*self._forms[0])
        self._launch(inputs, [result], library)
        if not is_direct:
            out[...] = result

    def _launch(self, inputs: Sequence[Any], outputs: Sequence[Any], library: Library) -> None:
        for message in self._warnings:
            warn(message)
        if self._failures:
            self._execute(inputs, [*outputs, fault := library.empty((), INT32)], library)
            if code := int(library.on_host(fault, "the checks")):
                raise self.error(code, inputs, library)
        elif self._has_work:
            self._execute(inputs, outputs, library)

    def error(self, code: int, inputs: Sequence[Any], library: Library) -> Exception:
        """For a code that the kernel gave on these inputs."""
        failure, item = self._trace.failures[code - 1], None
        batch = next(x.batch for x in self._trace.checks if any(y is failure for y in x.failures))
        if batch is not None:
            item, failure = self._first_to_fail(batch, inputs, library)
            item += self.sizes.get(FIRST_ITEM.name, 0)
        with ix.assuming(self.sizes):
            return raised(failure.kind, self.name, failure.text(item))

    def explain(self, interruption: BaseException) -> None:
        """Add to what a signal's handler raised which items the kernel was working on."""
        if seen := interrupts.sightings():
            first = self.sizes.get(FIRST_ITEM.name, 0)
            text = f"{self.name}: {notices.still_running(seen, self._compiled()[0], first)}"
            if type(interruption) is KeyboardInterrupt and not interruption.args:
                interruption.args = (text,)
            else:
                interruption.add_note(text)

    def _first_to_fail(
        self, batch: object, inputs: Sequence[Any], library: Library
    ) -> tuple[int, Failure]:
        """By a second kernel, so that a call which succeeds pays nothing for it."""
        checks = [check for check in self._trace.checks if check.batch is batch]
        program = Program(self.program.inputs, tuple(x.codes for x in checks)).with_constants()
        plan = self._like(Trace(program, tuple, ()))
        outputs = [library.empty(*form) for form in plan._forms]
        plan._launch(inputs, outputs, library)
        found = []
        for check, output in zip(checks, outputs, strict=True):
            codes = library.on_host(output, "the checks")
            if codes.any():
                place = np.unravel_index(np.argmax(codes > 0), codes.shape)
                found.append((int(place[0]), check.failures[codes[place] - 1]))
        return min(found, key=lambda entry: entry[0])

    def print(self, inputs: Sequence[Any], library: Library) -> None:
        def compute(nodes: Sequence[Node], room: int) -> list[Any]:
            sizes = {**self.sizes, printing.ROOM.name: room}
            if (key := (*nodes,)) not in self._printers:
                program = Program(self.program.inputs, key).with_constants()
                self._printers[key] = Plan(self.name, Trace(program, tuple, ()), sizes=sizes)
            plan = self._printers[key].resized(sizes)
            plan._launch(inputs, outputs := [np.empty(*form) for form in plan._forms], library)
            return outputs

        assert self._trace.printed
        printing.show(self._trace.printed, compute)

    def _like(self, trace: Trace) -> "Plan":
        return Plan(self.name, trace, sizes=self.sizes)

    def _execute(self, inputs: Sequence[Any], outputs: Sequence[Any], library: Library) -> None:
        # Scratch memory is the caller's, so nothing stays resident and calls can overlap.
        scratch = np.empty(self._scratch_bytes, _BYTE) if self._scratch_bytes else self._table
        table = with_pool(self._table, library.pool) if library.pool else self._table
        try:
            self._kernel.run(*map(id, (table, scratch, *inputs, *self._constants, *outputs)))
        except BaseException as interruption:
            self.explain(interruption)
            raise
