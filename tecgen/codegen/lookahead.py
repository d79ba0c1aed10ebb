"""Asks for the items of a batch before they are needed.

Work on small items comes in bursts, between which the CPU's own prefetcher stops.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tecgen.codegen.stages import CACHE_LINE
from tecgen.ir import index as ix
from tecgen.ir.graph import Node
from tecgen.ir.index import Index, Shape

if TYPE_CHECKING:
    from tecgen.codegen.memory import Array
    from tecgen.codegen.stage_builder import StageBuilder

_LINES_AHEAD = 32
# More would crowd out what is being worked on.
_MAX_LINES = 320
_PARTS = 1 << 4


class Lookahead:
    def __init__(self, k: StageBuilder) -> None:
        self._k = k
        self._runs: dict[tuple[int, Shape], tuple[Array, int]] = {}

    def add(self, tensor: Array, first: Shape, count: int) -> None:
        """What follows the ``count`` items from ``tensor[first]`` on, if they lie in a row."""
        size, line = ix.product(tensor.shape[len(first) :]), CACHE_LINE // tensor.dtype.itemsize
        if not ix.variables(*first) or not isinstance(size, int):
            return
        lines = -(-size * count // line)
        if tensor.strides[len(first) - 1] == size and 0 < lines <= _MAX_LINES:
            start = tensor.part(*first)
            ahead = start.base + max(lines, _LINES_AHEAD) * line
            run = replace(start, base=ahead, shape=(lines,), strides=(line,))
            self._runs[id(tensor.buffer), first] = run, lines

    def add_plane(self, plane: Array) -> None:
        """A matrix with a few columns. It has neighbours side by side along one of its axes."""
        (down, across), line = plane.strides, CACHE_LINE // plane.dtype.itemsize
        rows, columns = map(ix.estimate, plane.shape)
        is_by_rows = across == 1
        if not is_by_rows and (down != 1 or 2 * rows * columns > _MAX_LINES * line):
            return
        for j in range(0, columns, line if is_by_rows else 1):
            lines, step = (rows, down) if is_by_rows else (-(-rows // line), line)
            run = replace(plane.shifted(0, j), shape=(lines,), strides=(step,))
            self._runs[id(plane.buffer), (j,)] = run, lines

    def ask(self, part: Index = 0, parts: int = 1) -> None:
        """For one of some equal parts. Spread over the work, they do not wait for each other."""
        for run, lines in self._runs.values():
            share = -(-lines // parts)
            for n in self._k.loop(share):
                self._k.prefetch(run.shifted(part * share + n))

    def split(self, count: int) -> list[Lookahead]:
        """Its lines, for that many loops to ask for. It forgets them."""
        parts = [Lookahead(self._k) for _ in range(count)]
        cuts = -(-count // (len(self._runs) or 1))
        pieces = itertools.product(self._runs.values(), range(cuts))
        for number, ((run, lines), cut) in enumerate(pieces):
            start, stop = (lines * n // cuts for n in (cut, cut + 1))
            parts[number % count]._runs[number, ()] = run.shifted(start), stop - start
        self.forget()
        return parts

    def forget(self) -> None:
        self._runs = {}


@contextmanager
def beside(
    k: Any, node: Node, start: Index, size: int, others: Sequence[Array], part: tuple[float, float]
) -> Iterator[None]:
    """While ``size`` elements of ``node`` from ``start`` on are loaded within it, that ``part`` of
    as many elements of each of ``others`` is asked for."""
    array, (first, last) = k.array(node), (round(_PARTS * end) for end in part)

    asked: list[tuple[object, Index]] = []
    widest = max((x.dtype.itemsize for x in others), default=1)
    loaded_for_a_line = _PARTS * CACHE_LINE // (widest * max(last - first, 1))

    def ask(offset: Index, count: int) -> None:
        # With a small part, neighbouring loads would all ask for the same line.
        gaps = (offset - earlier for block, earlier in asked if block is k.current_block)
        if any(isinstance(n, int) and 0 <= n <= loaded_for_a_line - count for n in gaps):
            return
        asked.append((k.current_block, offset))
        # A shift, which a division of what may be negative is not
        place = k.as_index(k.number((offset - start) * (last - first) + size * first).shifted(-4))
        for other in others:
            for n in range(0, count * (last - first), _PARTS * CACHE_LINE // other.dtype.itemsize):
                k.prefetch(replace(other, base=other.base + place + n // _PARTS))

    k.place(node, replace(array, on_load=ask) if last > first else array)
    yield
    k.place(node, array)
