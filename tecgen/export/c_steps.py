"""A GPU program's steps as C statements, over ``gpu_runtime.h``."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from tecgen.codegen.c.support import InC
from tecgen.ir import index as ix
from tecgen.ir.dtypes import DType
from tecgen.ir.graph import PRIMITIVES
from tecgen.runtime.cuda import cusolver, handles
from tecgen.runtime.cuda.launcher import COPY_KERNEL, COPY_THREADS, copy_layout
from tecgen.runtime.cuda.steps import StepData
from tecgen.runtime.loader import MAX_BYTES

USES_CUBLAS = "TECGEN_USE_CUBLAS"


@dataclass(frozen=True)
class _Typed:
    kind: str
    text: str


class _Wide(InC):
    """A product of literals would have 32 bits."""

    def number(self, value: int) -> str:
        return f"INT64_C({value})"


def in_c(size: int | str) -> str:
    return str(_Wide(lambda symbol: symbol.name)(ix.parse(size)))


class _InDoubles(InC):
    def number(self, value: int) -> str:
        return f"{value}.0"

    def positive(self, x: str) -> str:
        return f"({x} > 0 ? {x} : 0)"

    def one_if_zero(self, x: str, index: ix.Term) -> str:
        return f"({x} != 0 ? {x} : 1)"

    def divide(self, a: str, b: str, atom: ix.Atom) -> tuple[str, str]:
        return f"({a} / {b})", b


def bytes_in_c(size: int | str) -> str:
    """Where it could wrap, a size that no allocation can meet."""
    roughly = _InDoubles(lambda symbol: f"(double){symbol.name}")(ix.parse(size))
    exact = in_c(min(size, 2**63 - 1) if isinstance(size, int) else size)
    return f"{roughly} < {MAX_BYTES} ? {exact} : INT64_C({MAX_BYTES:.0f})"


def _pointer(address: str) -> _Typed:
    return _Typed("void *", f"(void *)(intptr_t)({address})")


class CSteps:
    """``arguments`` is the C text of each address. ``prototypes`` gains the routines it calls."""

    def __init__(self, arguments: Sequence[str], prototypes: dict[str, str]) -> None:
        self._arguments, self._prototypes, self._depth = arguments, prototypes, 1
        self.lines: list[str] = []
        self.kernels: list[StepData] = []

    def line(self, text: str) -> None:
        self.lines.append("    " * self._depth * (not text.startswith("#")) + text)

    @contextmanager
    def block(self, head: str = "") -> Iterator[None]:
        self.line(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def write(self, steps: Sequence[StepData]) -> None:
        for step in steps:
            if "kernel" in step:
                self._launch(step, in_c(step["blocks"]), [*map(self._value, step["arguments"])])
            elif "counter" in step:
                self._repeat(step)
            elif "library" in step:
                self.line(f"#ifdef {USES_CUBLAS}")
                self.write(step["steps"])
                self.line("#else")
                self.write(step["otherwise"])
                self.line("#endif")
            elif "blas" in step:
                self._blas(step)
            else:
                self._routine(step)

    def _value(self, entry: StepData) -> str:
        if "argument" in entry:
            offset = f" + {in_c(entry['offset'])}" if "offset" in entry else ""
            return f"{self._arguments[entry['argument']]}{offset}"
        if "scratch" in entry:
            return f"scratch + {in_c(entry['scratch'])}"
        return in_c(entry.get("size", 0))  # a word is not read: every scalar is on the device

    def copy(self, source: str, target: str, size: str, dtype: DType, old: str = "0") -> None:
        """Of ``size`` bytes, but for the elements that have the same bits at ``old``."""
        count = f"(int64_t)({size}) / {dtype.itemsize}"
        layout = map(str, copy_layout(count, dtype, [count], [1], [1], old))
        step = {"kernel": COPY_KERNEL, "threads": COPY_THREADS, "shared": 0}
        blocks = f"({count} + {COPY_THREADS - 1}) / {COPY_THREADS}"
        self._launch(step, blocks, [source, target, *layout])

    def _launch(self, step: StepData, blocks: str, values: Sequence[str]) -> None:
        with self.block():
            self.line(f"int64_t values[] = {{{', '.join(values)}}};")
            self.line(f"void *pointers[{len(values)}];")
            given = len(self.kernels), blocks, "values, pointers", len(values)
            self.line(f"launch(&call, {', '.join(map(str, given))});")
        self.kernels.append(step)

    def _repeat(self, step: StepData) -> None:
        turn, tests = step["counter"], ["!call.status"]
        tests += [f"{turn} < {in_c(step['count'])}"] if "count" in step else []
        tests += [f"isSet(&call, {self._value(step['test'])}, 8)"] if "test" in step else []
        with self.block(f"for (int64_t {turn} = 0; {' && '.join(tests)}; {turn}++)"):
            self.write(step["steps"])

    def _blas(self, step: StepData) -> None:
        def typed(entry: StepData) -> _Typed:
            if "number" in entry:
                return self.scalar(entry["number"], step["dtype"])
            text = self._value(entry)
            return _Typed("int64_t", text) if "size" in entry else _pointer(text)

        with self.block(), self.handle("cublas"):
            options = (_Typed("int", str(x)) for x in step["options"])
            name = handles.routine(step["blas"], step["dtype"])
            self.call("cublas", name, [*options, *map(typed, step["arguments"])])

    def _routine(self, step: StepData) -> None:
        def batch(entry: Mapping[str, Any]) -> _CBatch:
            shape = (n if isinstance(n, int) else _Typed("int", in_c(n)) for n in entry["shape"])
            size = math.prod(map(ix.parse, entry["shape"])) * entry["itemsize"]
            return _CBatch(self._value(entry), (*shape,), in_c(ix.show(size)))

        buffers, count = [*map(batch, step["buffers"])], in_c(step["count"])
        with self.block(f"if ({count} > 0 && {buffers[0].item_bytes} > 0)"):
            solver = _CSolver(self, step["routine"], step["dtype"], count)
            PRIMITIVES[step["routine"]].cusolver(solver, *buffers)
            for name in solver.borrowed:
                self.line(f"giveBack(&call, {name});")

    def scalar(self, value: float, dtype: str) -> _Typed:
        name, real = f"number{len(self.lines)}", np.finfo(dtype).bits == 32
        kind = f"static const {'float' if real else 'double'}"
        self.line(f"{kind} {name}[2] __attribute__((aligned(16))) = {{{value!r}, 0}};")
        return _Typed("const void *", name)

    @contextmanager
    def handle(self, library: str) -> Iterator[None]:
        _, prefix, suffix, _ = handles.SPELLINGS[library]
        create, set_stream = (f"{prefix}{verb}{suffix}" for verb in ("Create", "SetStream"))
        self._prototypes |= {create: "void **", set_stream: "void *, Stream"}
        which = [*handles.SPELLINGS].index(library)
        with self.block():
            self.line(f"void *handle = takeHandle(&call, {which}, {create}, {set_stream});")
            yield
            self.line("putHandle();")

    def call(self, library: str, routine: str, arguments: Sequence[_Typed]) -> None:
        name = handles.SPELLINGS[library].prefix + routine
        self._prototypes[name] = ", ".join(["void *", *(x.kind for x in arguments)])
        self.line(f"TRY_LIBRARY(&call, {name}, handle, {', '.join(x.text for x in arguments)});")


@dataclass(frozen=True)
class _CBatch:
    address: str
    item_shape: tuple[int | _Typed, ...]
    item_bytes: str

    def at(self, item: str) -> str:
        return f"{self.address} + {item} * {self.item_bytes}"


class _CSolver(cusolver.Routine):
    """Writes down what ``cusolver.Solver`` would do."""

    def __init__(self, out: CSteps, routine: str, dtype: str, count: str) -> None:
        super().__init__(routine, dtype)
        self._out, self._count, self.borrowed = out, count, list[str]()

    def buffer(self, length: int | str) -> _Typed:
        self.borrowed.append(name := f"work{len(self.borrowed)}")
        size = f"((int64_t){length} + 1) * {self.dtype.itemsize}"
        self._out.line(f"const int64_t {name} = borrow(&call, {size});")
        return _pointer(name)

    def workspace(self, *arguments: Any) -> tuple[_Typed, _Typed]:
        self._out.line(f"int {(length := f'length{len(self.borrowed)}')} = 0;")
        with self._out.handle("cusolver"):
            given = [*self._typed("0", arguments), _Typed("int *", f"&{length}")]
            self._out.call("cusolver", f"{self.name}_bufferSize", given)
        return self.buffer(length), _Typed("int", length)

    def run(self, *arguments: Any, only: _CBatch | None = None, iterates: bool = False) -> None:
        if iterates:
            self._out.line("requireHost(&call);")
        self._for_each("cusolver", self.name, arguments, only)

    def run_blas(self, *arguments: Any) -> None:
        self._for_each("cublas", f"{self.name}_v2", arguments, None)

    def _for_each(
        self, library: str, name: str, arguments: Sequence[Any], only: _CBatch | None
    ) -> None:
        out = self._out
        with out.block(f"for (int64_t item = 0; item < {self._count} && !call.status; item++)"):
            if only:
                out.line(f"if (!isSet(&call, {only.at('item')}, 4)) continue;")
            with out.handle(library):
                out.call(library, name, [*self._typed("item", arguments)])

    def _typed(self, item: str, arguments: Sequence[Any]) -> Iterator[_Typed]:
        for x in arguments:
            if isinstance(x, _CBatch):
                yield _pointer(x.at(item))
            elif isinstance(x, float):
                yield self._out.scalar(x, self.dtype.name)
            elif isinstance(x, str):
                yield _Typed("signed char", f"'{x}'")
            else:
                yield _Typed("int", str(x)) if isinstance(x, int) else x
