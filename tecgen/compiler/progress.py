"""Runs a map a piece of its batch at a time, and shows how far it has come.

Every piece runs the kernel of the whole batch, so the results have the same bits.
"""

import time
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tecgen.compiler.plan import BATCH, FIRST_ITEM, Plan
from tecgen.ir.graph import Node
from tecgen.runtime import threads
from tecgen.runtime.arrays import Library

# Threads wait for each other at the end of a piece, so it must not be much shorter.
_SECONDS = 0.2
_ITEMS_IN_LANES = 64


def bar(name: str, items: range) -> Any:
    with warnings.catch_warnings(action="ignore"):  # in a notebook without widgets, it is text
        from tqdm.auto import tqdm

    return tqdm(items, name, unit=" items")


class PlanInPieces(Plan):
    """``whole`` is the plan of a map, on the CPU."""

    def __init__(self, whole: Plan) -> None:
        vars(self).update(vars(whole))
        self._whole = whole

    def _execute(self, inputs: Sequence[Any], outputs: Sequence[Any], library: Library) -> None:
        count, results = self.sizes[BATCH.name], outputs[: len(self.program.outputs)]
        for fault in outputs[len(results) :]:
            fault[...] = 0  # each piece raises for itself
        with bar(self.name, range(count)) as shown:
            for piece in self._pieces(count):
                sizes = {BATCH.name: piece.stop - piece.start, FIRST_ITEM.name: piece.start}
                plan = self._whole.resized({**self.sizes, **sizes})
                plan._warnings = ()
                parts = _parts(results, self.program.outputs, piece)
                made = [*map(_dense, parts)]
                given = map(_dense, _parts(inputs, self.program.inputs, piece))
                plan._launch([*given], made, library)
                for part, result in zip(parts, made, strict=True):
                    if result is not part:
                        part[...] = result
                shown.update(piece.stop - piece.start)

    def _pieces(self, count: int) -> Iterator[slice]:
        """The first gives each thread a group. Later ones grow until they take long enough."""
        start = 0
        length = least = threads.count() * (_ITEMS_IN_LANES if self.program.loops else 1)
        while start < count:
            began = time.perf_counter()
            yield slice(start, start := min(start + length, count))
            growth = min(_SECONDS / max(time.perf_counter() - began, 1e-9), 4)
            length = max(int(length * growth) // least, 1) * least


def _parts(arrays: Sequence[Any], nodes: Sequence[Node], piece: slice) -> list[Any]:
    return [
        array[(*(piece if size == BATCH else slice(None) for size in node.shape), ...)]
        for array, node in zip(arrays, nodes, strict=False)
    ]


def _dense(array: Any) -> Any:
    return array if array.flags.c_contiguous else np.ascontiguousarray(array)
