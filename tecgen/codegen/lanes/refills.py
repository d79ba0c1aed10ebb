"""A while loop whose lanes take a new item as soon as theirs stops.

A group would otherwise run as long as its slowest item. So what comes before the loop runs for a
block of groups, whose values wait in memory for a lane, and then for what comes after the loop.

A later loop that cannot be refilled, such as that of the gradient, gets groups of items that took
about as many steps in the first.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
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
    Nest,
    Repeat,
    Row,
    Statement,
    flat,
    memory_of,
    parts_of,
    tensors_of,
    written_by,
)

# A step with fewer operations than this gains less than it costs to change items.
_MIN_WORK, _WORK_FOR_EACH_ELEMENT = 200, 4
_KINDS_OF_ITEM = 64  # by their steps: those that take more are alike
_BLOCK_BYTES, _MIN_GROUPS, _MAX_GROUPS = 256 << 10, 8, 64


class Parts:
    """The statements, cut at each loop that is worth refilling. ``groups`` make a block.

    The ``regrouped`` ones come after the last such loop, and before the last of the ``runs``.
    """

    def __init__(self, code: ItemCode, width: int) -> None:
        self.runs: list[list[Statement]] = [[]]
        self.loops: list[Repeat] = []
        for statement in code.statements:
            if isinstance(statement, Repeat) and _is_worth_it(statement, code):
                self.loops.append(statement)
                self.runs.append([])
            else:
                self.runs[-1].append(statement)
        self.regrouped: list[Statement] = []
        if self.loops and _gains_from_regrouping(self.runs[-1], code):
            self.regrouped, self.runs[-1] = self.runs[-1], []
        users = [
            *map(tensors_of, (*self.runs, self.regrouped)),
            *(tensors_of([x]) for x in self.loops),
        ]
        users[0] |= dict.fromkeys(code.fetched.values())
        users[len(self.loops)] |= dict.fromkeys(map(memory_of, code.results.values()))
        uses = Counter(node for own in users for node in own if _is_in_lanes(node, code))
        self.waiting = [node for node, count in uses.items() if count > 1]
        size = width * sum(ix.product(x.shape[1:]) * x.dtype.itemsize for x in self.waiting)
        self.groups = min(_BLOCK_BYTES // max(size, 1), _MAX_GROUPS) if isinstance(size, int) else 0
        if not self.loops or self.groups < _MIN_GROUPS:
            self.runs, self.loops, self.waiting, self.groups = [[*code.statements]], [], [], 1
            self.regrouped = []


def _is_in_lanes(node: Node, code: ItemCode) -> bool:
    return isinstance(node, Local | Result) and node.shape[:1] == (code.lane.extent,)


def _is_worth_it(loop: Repeat, code: ItemCode) -> bool:
    moved = sum(ix.estimate(ix.product(carry.shape[1:])) for carry in loop.carries)
    if loop.flag is None or loop.work < _MIN_WORK + _WORK_FOR_EACH_ELEMENT * moved:
        return False
    if any(isinstance(x, Repeat) and x.source.counts_down for x in loop.body):  # few, long steps
        return False
    is_shared = not all(carry.varies for carry in loop.carries)
    return not is_shared and not _needs_the_number([loop], code)


def _gains_from_regrouping(statements: Sequence[Statement], code: ItemCode) -> bool:
    loops = (x for x in statements if isinstance(x, Repeat) and x.count is None)
    return any(x.work >= _MIN_WORK for x in loops) and not _needs_the_number(statements, code)


def _needs_the_number(statements: Sequence[Statement], code: ItemCode) -> bool:
    """Whether they read or write anything by an item's number."""
    stores = (x for s in flat(statements) if isinstance(s, Nest) for x in s.stores)
    return (
        any(isinstance(statement, Row) for statement in flat(statements))
        or any(code.item in ix.variables(*store.indices) for store in stores)
        or any(code.item in part.free for part in parts_of(statements))
    )


class WaitingRoom:
    """The values of a block's groups that wait between parts."""

    def __init__(self, k: ItemBuilder, writer: GroupWriter, parts: Parts, width: int) -> None:
        self._k, self._writer, self._width = k, writer, width
        self._memory = {
            node: k.scratch((parts.groups, *node.shape[1:], width), node.dtype, planar=True)
            for node in parts.waiting
        }
        self._steps = k.scratch((parts.groups * width,), INT64) if parts.regrouped else None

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

        ages, every = self._steps and k.scratch((width,), INT64), k.lane(width)

        def exchange(lane: Index) -> None:
            with k.when(held[lane] >= 0):
                self._move(lanes, results, lane, item := k.as_index(held[lane]), inwards=False)
                if self._steps and ages:
                    self._steps[item] = ages[lane].minimum(_KINDS_OF_ITEM - 1)
                held[lane] = k.number(-1)
            with k.when(taken.value < count):
                self._move(lanes, needed, lane, k.as_index(taken.value), inwards=True)
                if ages:
                    ages[lane] = k.number(0)
                held[lane], taken.value = taken.value, taken.value + 1

        going = k.variable(k.constant(True, BOOL))
        with k.repeat(going):
            with k.when((~flags[every] & ((held[every] >= 0) | (taken.value < count))).any()):
                for lane in k.loop(width):
                    with k.when(~flags[lane]):
                        exchange(lane)
            with k.when(flags[every].any()):
                self._writer.run(loop.body, 0)
                if ages:
                    ages[every] = ages[every] + 1
            going.value = (held[every] >= 0).any() & k.is_wanted(loop.work)

    def regroup(self, statements: Sequence[Statement], groups: Index) -> None:
        k, width, order = self._k, self._width, self._by_steps(groups * self._width)
        needed = [node for node in tensors_of(statements) if node in self._memory]
        written = {memory_of(x) for statement in flat(statements) for x in written_by(statement)}
        lanes = {node: k.keep_in_lanes(node, width) for node in needed}

        def move(nodes: Sequence[Node], group: Index, inwards: bool) -> None:
            for lane in k.loop(width):
                self._move(lanes, nodes, lane, k.as_index(order[group * width + lane]), inwards)

        for group in k.loop(groups):
            with k.when(k.is_wanted(0)):
                move(needed, group, inwards=True)
                self._writer.run(statements, 0)
                move([node for node in needed if node in written], group, inwards=False)

    def _by_steps(self, count: Index) -> Array:
        """The items in order of their steps, by a counting sort."""
        k, steps = self._k, self._steps
        assert steps
        ends, order = k.scratch((_KINDS_OF_ITEM + 1,), INT64), k.scratch(steps.shape, INT64)
        for kind in k.loop(_KINDS_OF_ITEM + 1):
            ends[kind] = k.number(0)
        for item in k.loop(count):
            kind = k.as_index(steps[item]) + 1
            ends[kind] = ends[kind] + 1
        for kind in k.loop(_KINDS_OF_ITEM):
            ends[kind + 1] = ends[kind + 1] + ends[kind]
        for item in k.loop(count):
            place = ends[kind := k.as_index(steps[item])]
            order[k.as_index(place)], ends[kind] = k.number(item), place + 1
        return order

    def _move(
        self,
        lanes: Mapping[Node, Array],
        nodes: Sequence[Node],
        lane: Index,
        item: Index,
        inwards: bool,
    ) -> None:
        for node in nodes:
            waiting = self._of_group(node, item // self._width).as_rows().row(item % self._width)
            own = lanes[node].as_rows().row(lane)
            source, target = (waiting, own) if inwards else (own, waiting)
            for (e,) in self._k.grid([Span.whole(own.shape[0])]):
                target[e] = source[e]
