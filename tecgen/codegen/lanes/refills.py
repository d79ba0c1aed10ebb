"""A while loop whose lanes take a new item as soon as theirs stops.

A group would otherwise run as long as its slowest item. So what comes before the loop runs for a
block of groups, whose values wait in memory for a lane, and then for what comes after the loop.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tecgen.codegen.lanes.items import GroupWriter, ItemBuilder
from tecgen.codegen.loops import Span
from tecgen.codegen.memory import Array
from tecgen.ir import index as ix
from tecgen.ir.dtypes import BOOL, INT64
from tecgen.ir.graph import Node, Result
from tecgen.ir.index import Index
from tecgen.transforms.items.statements import (
    ItemCode,
    Local,
    Repeat,
    Statement,
    memory_of,
    parts_of,
    tensors_of,
)

# A step with fewer operations than this gains less than it costs to change items.
_MIN_WORK, _WORK_FOR_EACH_ELEMENT = 200, 4
_BLOCK_BYTES, _MIN_GROUPS, _MAX_GROUPS = 256 << 10, 8, 64


class Parts:
    """The statements, cut at each loop that is worth refilling. ``groups`` make a block."""

    def __init__(self, code: ItemCode, width: int) -> None:
        self.runs: list[list[Statement]] = [[]]
        self.loops: list[Repeat] = []
        for statement in code.statements:
            if isinstance(statement, Repeat) and _is_worth_it(statement, code):
                self.loops.append(statement)
                self.runs.append([])
            else:
                self.runs[-1].append(statement)
        users = [*map(tensors_of, self.runs), *(tensors_of([loop]) for loop in self.loops)]
        users[0] |= dict.fromkeys(code.fetched.values())
        users[len(self.loops)] |= dict.fromkeys(map(memory_of, code.results.values()))
        uses = Counter(node for own in users for node in own if _is_in_lanes(node, code))
        self.waiting = [node for node, count in uses.items() if count > 1]
        size = width * sum(ix.product(x.shape[1:]) * x.dtype.itemsize for x in self.waiting)
        self.groups = min(_BLOCK_BYTES // max(size, 1), _MAX_GROUPS) if isinstance(size, int) else 0
        if not self.loops or self.groups < _MIN_GROUPS:
            self.runs, self.loops, self.waiting, self.groups = [[*code.statements]], [], [], 1


def _is_in_lanes(node: Node, code: ItemCode) -> bool:
    return isinstance(node, Local | Result) and node.shape[:1] == (code.lane.extent,)


def _is_worth_it(loop: Repeat, code: ItemCode) -> bool:
    """An item's number is not known in the loop, so it must read nothing by that."""
    moved = sum(ix.estimate(ix.product(carry.shape[1:])) for carry in loop.carries)
    if loop.flag is None or loop.work < _MIN_WORK + _WORK_FOR_EACH_ELEMENT * moved:
        return False
    is_shared = not all(carry.varies for carry in loop.carries)
    return not is_shared and not any(code.item in part.free for part in parts_of([loop]))


class WaitingRoom:
    """The values of a block's groups that wait between parts."""

    def __init__(self, k: ItemBuilder, writer: GroupWriter, parts: Parts, width: int) -> None:
        self._k, self._writer, self._width = k, writer, width
        self._memory = {
            node: k.scratch((parts.groups, *node.shape[1:], width), node.dtype, planar=True)
            for node in parts.waiting
        }

    def groups(self, count: Index) -> Iterator[Index]:
        """Each group in turn, with the waiting tensors standing for its own."""
        for number in self._k.loop(count):
            for node in self._memory:
                self._k.place(node, self._of_group(node, number))
            yield number

    def _of_group(self, node: Node, number: Index) -> Array:
        own = self._memory[node].part(number)
        return replace(own, shape=(self._width, *own.shape[:-1]), strides=(1, *own.strides[:-1]))

    def repeat(self, loop: Repeat, groups: Index) -> None:
        k, width = self._k, self._width
        needed = [node for node in tensors_of([loop]) if node in self._memory]
        lanes = {node: k.keep_in_lanes(node, width) for node in needed}
        results = [node for node in map(memory_of, loop.carries) if node in self._memory]
        assert loop.flag
        flags, held = lanes[memory_of(loop.flag)], k.scratch((width,), INT64)
        flags[k.lane(width)], held[k.lane(width)] = k.constant(False, BOOL), k.number(-1)
        taken, count = k.variable(k.number(0)), k.number(groups * width)

        def move(nodes: Sequence[Node], lane: Index, item: Index, inwards: bool) -> None:
            for node in nodes:
                waiting = self._of_group(node, item // width).as_rows().row(item % width)
                own = lanes[node].as_rows().row(lane)
                source, target = (waiting, own) if inwards else (own, waiting)
                for (e,) in k.grid([Span.whole(own.shape[0])]):
                    target[e] = source[e]

        def exchange(lane: Index) -> None:
            with k.when(held[lane] >= 0):
                move(results, lane, k.as_index(held[lane]), inwards=False)
                held[lane] = k.number(-1)
            with k.when(taken.value < count):
                move(needed, lane, k.as_index(taken.value), inwards=True)
                held[lane], taken.value = taken.value, taken.value + 1

        going, every = k.variable(k.constant(True, BOOL)), k.lane(width)
        with k.repeat(going):
            with k.when((~flags[every] & ((held[every] >= 0) | (taken.value < count))).any()):
                for lane in k.loop(width):
                    with k.when(~flags[lane]):
                        exchange(lane)
            with k.when(flags[every].any()):
                self._writer.run(loop.body, 0)
            going.value = (held[every] >= 0).any() & k.is_wanted(loop.work)
