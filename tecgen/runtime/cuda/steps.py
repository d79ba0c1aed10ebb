"""A program's steps, prepared once for its sizes. As data, they are part of the export format.

A description has ``scratch_bytes`` and ``steps``. Any size may be an expression in ``s0``, ``s1``,
..., the run-time sizes. A place in memory is ``{"argument": number}``, perhaps with an ``offset``,
or ``{"scratch": offset}``. A step is one of these:

- A ``kernel``, with its ``blocks``, ``threads``, bytes of ``shared`` memory and ``arguments``.
  Each of those is 8 bytes: a place, a ``{"size": size}`` or a ``{"word": number}``.
- A ``routine`` of an op, with its ``dtype``, ``count`` and ``buffers``.
- A ``blas`` routine of cuBLAS, with its ``dtype``, its ``options``, which are ints, and further
  ``arguments``: places, sizes of 8 bytes, and the address of a ``{"number": real}`` of that dtype.
- Some ``steps`` that need a ``library``, with those to run ``otherwise``.
- A loop over its own ``steps``. It ends after ``count`` turns, or once the int64 at the place
  ``test`` is 0. Its ``counter`` names one more size, which is the number of the turn.

The arguments that ``scalars`` lists may come by value. The place of such a one is then 0, and its
bytes are in two words. Those of the first in the list are words 0 and 1.
"""

from __future__ import annotations

import ctypes
import functools
import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from ctypes import c_int64, c_void_p
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tecgen.runtime.cuda import cusolver, driver, handles, libraries
from tecgen.runtime.cuda.arrays import DeviceLibrary
from tecgen.runtime.cuda.memory import DeviceArray

SizeReader: TypeAlias = Callable[[int | str, Mapping[str, int]], int]
StepData: TypeAlias = Mapping[str, Any]

_INT64 = np.dtype("int64")


@dataclass(frozen=True)
class Binding:
    """What steps refer to. ``routines`` say how to call cuSOLVER's."""

    sizes: Mapping[str, int]
    value_of: SizeReader
    routines: Mapping[str, Any]
    function: Callable[[str], int]
    words: int
    architecture: str


class Script:
    """Steps that read all their values from one table, so one call at a time can use it.

    Each cell is an offset from one of a call's bases: 0, the scratch, the words, the arguments.
    """

    _library: DeviceLibrary
    _bases: Sequence[int]

    def __init__(self, steps: Sequence[StepData], binding: Binding) -> None:
        steps = [*_usable(steps, binding.architecture)]
        self._binding, self._sizes, self._stream = binding, binding.sizes, c_void_p()
        cells = dict.fromkeys(self._cell(entry) for step in steps for entry in _entries(step))
        self._numbers = {cell: number for number, cell in enumerate(cells)}
        self._cells, self._table = [*cells], (c_int64 * len(cells))()
        self._counts_turns = any(isinstance(offset, str) for _, offset in cells)
        self._actions = [*filter(None, map(self._prepared, steps))]

    def run(self, library: DeviceLibrary, bases: Sequence[int]) -> None:
        cells: Any = self._cells
        if self._counts_turns:
            cells = [(base, self._size(offset)) for base, offset in cells]
        self._table[:] = [bases[base] + offset for base, offset in cells]
        self._library, self._bases, self._stream.value = library, bases, library.stream
        for action in self._actions:
            if status := action():
                raise driver.failure("cuLaunchKernel", status)

    def _size(self, size: int | str) -> int:
        return self._binding.value_of(size, self._sizes)

    def _cell(self, entry: StepData) -> tuple[int, int | str]:
        if "word" in entry:
            return 2 + entry["word"], 0
        if "argument" in entry:
            base, offset = 2 + self._binding.words + entry["argument"], entry.get("offset", 0)
        else:
            base, offset = (1, entry["scratch"]) if "scratch" in entry else (0, entry["size"])
        try:
            return base, self._binding.value_of(offset, self._binding.sizes)
        except KeyError:  # it has the number of a turn
            return base, offset

    def _number(self, entry: StepData) -> int:
        return self._numbers[self._cell(entry)]

    def _prepared(self, step: StepData) -> Callable[[], int | None] | None:
        if "kernel" in step:
            return self._launch(step)
        if "counter" in step:
            return functools.partial(self._repeat, step, Script(step["steps"], self._binding))
        if "clock" in step:  # only in a profile
            return functools.partial(self._read_clock, step["clock"], step["sign"])
        return self._blas(step) if "blas" in step else self._routine(step)

    def _launch(self, step: StepData) -> Callable[[], int] | None:
        if (blocks := self._size(step["blocks"])) <= 0:
            return None
        if blocks >> 31:
            raise MemoryError(f"a kernel would need {blocks} blocks")
        first, entries = ctypes.addressof(self._table), step["arguments"]
        values = (c_void_p * len(entries))(*(first + 8 * self._number(x) for x in entries))
        function = c_void_p(self._binding.function(step["kernel"]))
        if (shared := step.get("shared", 0)) > driver.USUAL_SHARED_BYTES:
            with driver.beside_any_capture():
                driver.call("cuFuncSetAttribute", function, driver.MAX_SHARED_BYTES, shared)
        grid = blocks, 1, 1, step["threads"], 1, 1, shared
        launch = driver.unchecked("cuLaunchKernel")
        return functools.partial(launch, function, *grid, self._stream, values, None)

    def _routine(self, step: StepData) -> Callable[[], None] | None:
        count, name, buffers = self._size(step["count"]), step["routine"], []
        for entry in step["buffers"]:
            shape = tuple(map(self._size, entry["shape"]))
            buffers.append((self._number(entry), shape, math.prod(shape) * entry["itemsize"]))

        def run() -> None:
            batches = (cusolver.Batch(self._table[n], shape, size) for n, shape, size in buffers)
            solver = cusolver.Solver(self._library, name, step["dtype"], count)
            self._binding.routines[name](solver, *batches)

        return run if count else None

    def _blas(self, step: StepData) -> Callable[[], None]:
        name, dtype = handles.routine(step["blas"], step["dtype"]), step["dtype"]
        arguments = [
            handles.scalar(x["number"], dtype)
            if "number" in x
            else (c_int64 if "size" in x else c_void_p).from_buffer(
                self._table, 8 * self._number(x)
            )
            for x in step["arguments"]
        ]
        return lambda: handles.on_stream("cublas", self._library).call(
            name, *step["options"], *arguments
        )

    def _repeat(self, step: StepData, body: Script) -> None:
        library, test = self._library, None
        if "test" in step:
            address = self._table[self._number(step["test"])]
            test = DeviceArray(library.device, address, (), _INT64, None)
        for turn in range(self._size(step.get("count", sys.maxsize))):
            if test and not test.download(library.stream):
                break
            body._sizes = {**self._sizes, step["counter"]: turn}
            body.run(library, self._bases)

    def _read_clock(self, slot: int, sign: int) -> None:
        driver.wait(self._library.stream)
        self._library.clock[slot] += sign * time.perf_counter_ns()


def _entries(step: StepData) -> list[StepData]:
    test = [step["test"]] if "test" in step else []
    entries = [*step.get("arguments", ()), *step.get("buffers", ()), *test]
    return [entry for entry in entries if "number" not in entry]


def _usable(steps: Sequence[StepData], architecture: str) -> Iterator[StepData]:
    for step in steps:
        if "library" not in step:
            yield step
            continue
        is_installed = libraries.is_installed(step["library"], architecture)
        yield from step["steps" if is_installed else "otherwise"]


def every_step(steps: Sequence[StepData]) -> Iterator[StepData]:
    for step in steps:
        is_nest = "steps" in step
        yield from every_step([*step["steps"], *step.get("otherwise", ())]) if is_nest else [step]
