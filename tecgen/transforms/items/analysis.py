"""Whether a step works on each item of a batch by itself, and if not, which step is in the way.

Any step is asked the same: does an item read only its own elements, and is it small enough? A loop
may be larger than a step outside one, because all its steps gain from one move into the lanes.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Sequence
from typing import NamedTuple

from tecgen.errors import SourceLine
from tecgen.ir import functions as fn, graph, index as ix, scalar, versions
from tecgen.ir.graph import Compute, Loop, Node, Primitive, Region, Step
from tecgen.ir.index import Index, Shape, Var
from tecgen.ir.scalar import Apply, Guard, Load, Pick, Position
from tecgen.ir.updates import Update
from tecgen.transforms.items.axes import (
    batch_of,
    has_items,
    is_long,
    item_axis,
    item_shape,
    long_times,
    size_of,
    table_shapes,
)


class ItemLimits(NamedTuple):
    """For one item: the elements of a tensor, and the terms of a stage's reduction."""

    elements: int
    terms: int


# Larger items fill vectors and caches by themselves, and larger products need register tiles.
_OUTSIDE_LOOPS = ItemLimits(512, 1024)
_IN_LOOPS = ItemLimits(4096, 1 << 15)
# With no batch, nothing is vector code.
_WITHOUT_ITEMS = ItemLimits(1024, 1024)
_MAX_BYTES = 256 << 10
# A CPU's caches hold one group of larger items still, or one item with long rows by itself.
_IN_CACHES, _MAX_BYTES_IN_CACHES = 1 << 17, 8 << 20


class Abilities(NamedTuple):
    """What a target can do with a group of items."""

    fits: Callable[[Primitive], bool]  # this primitive, within a loop
    joins: Callable[[Primitive], bool]  # and outside one
    has_caches: bool


class Obstacle(NamedTuple):
    place: SourceLine
    reason: str


class Blocked(Exception):
    def __init__(self, step: Step, reason: str) -> None:
        self.obstacle = Obstacle(step.place, reason)


class Itemwise(NamedTuple):
    """``batch`` is ``None`` for a loop with one item. It reads ``shared`` across items."""

    batch: Index | None
    shared: frozenset[Node]
    largest: int = 0  # the elements of an item's largest tensor that each step works through


def ways(
    steps: Sequence[Step], used: Container[Node], abilities: Abilities
) -> dict[Step, Itemwise]:
    """For each step that works item by item, how. ``used`` has the results that are needed."""
    of_loops = {x: analysed(x, used, abilities) for x in steps if isinstance(x, Loop)}
    looped = {loop: way for loop, way in of_loops.items() if isinstance(way, Itemwise)}
    found = dict[Step, Itemwise](looped.items())
    times = long_times([*looped])
    tables: set[Node] = {loop.results[n] for loop in looped for n in versions.tables(loop)}
    for step in (step for step in steps if not isinstance(step, Loop)):
        if isinstance(step, Update) and graph.original(step.operands[0]) in tables:
            tables.update(step.results)
        may_join = isinstance(step, Compute) or abilities.joins(step)
        if may_join and (way := outside_loops(step, times, tables)):
            found[step] = way
    return found


def is_small(shape: Sequence[Index], limit: int, times: Collection[Index] = ()) -> bool:
    return 0 < size_of(shape, times) <= limit


def _is_own(load: Load, item: Var | None, batch: Index | None) -> bool:
    """Whether it reads the item that is being worked on, and no other."""
    if (axis := item_axis(load.tensor, batch)) is None:
        return False
    others = (index for n, index in enumerate(load.indices) if n != axis)
    return load.indices[axis] == item and item not in ix.variables(*others)


def _summed_shapes(node: Compute, item: Var | None) -> list[Shape]:
    """The terms of each reduction, for one item."""
    extents = [axis.extent for axis in node.axes if axis is not item]
    return [(*extents, *(axis.extent for axis in total.axes)) for total in node.reductions]


# Steps outside loops


def outside_loops(
    step: Step, times: Collection[Index] = (), tables: Container[Node] = ()
) -> Itemwise | None:
    """It may read ``tables`` of any size, and walk along the ``times``, as loops in lanes do."""
    if isinstance(step, Compute):
        parts = [step] if step.axes else []
    else:
        operands = step.operands[step.results[0] in tables :]
        parts = [x for x in operands if x.axes] if step.batch_shape(0) else []
    if not parts or not is_long(batch := parts[0].shape[0]):
        return None
    held = (*parts, *(x for x in graph.writes(step) if x not in tables))
    if not all(is_small(x.shape[1:], _OUTSIDE_LOOPS.elements, times) for x in held):
        return None
    if not all(_pays_to_move(part, times, tables) for part in parts):
        return None
    loads = ((x, load) for x in graph.expressions(step) for load in x.loads)
    shared = (load.tensor for x, load in loads if not x.axes or not _is_own(load, x.axes[0], batch))
    return Itemwise(batch, frozenset(shared))


def _pays_to_move(node: Compute, times: Collection[Index], tables: Container[Node]) -> bool:
    """Whether all that it reads is one small item, or the same for all."""
    item, (elements, terms) = node.axes[0], _OUTSIDE_LOOPS
    if any(isinstance(x, Position | Guard) and item in x.free for x in node.parts):
        return False
    picked = {x for part in node.parts if isinstance(part, Pick) for x in scalar.loads(part.source)}

    def can_be_read(load: Load) -> bool:
        if not _is_own(load, item, item.extent):
            is_common = load in picked or item_axis(load.tensor, item.extent) is None
            return is_common and item not in load.free
        shape = item_shape(load.tensor, item.extent)
        return load.tensor in tables or is_small(shape, elements, times)

    are_short = all(is_small(shape, terms, times) for shape in _summed_shapes(node, item))
    return are_short and all(map(can_be_read, node.loads))


# Loops


def analysed(loop: Loop, used: Container[Node], abilities: Abilities) -> Itemwise | Obstacle:
    obstacles = []
    for batch in dict.fromkeys([batch_of(loop), None]):
        try:
            scope = _Level(room := _Room(batch, abilities, loop), ())
            scope.loop(loop)
            if batch is not None and any(
                item_axis(x, batch) is None for x in loop.results if x in used
            ):
                raise Blocked(loop, "has a result that is not one for each item")
            return Itemwise(batch, frozenset(scope.shared), int(room.largest))
        except Blocked as blocked:
            obstacles.append(blocked.obstacle)
    return obstacles[0]


class _Room:
    """What one item of a loop takes up."""

    def __init__(self, batch: Index | None, abilities: Abilities, loop: Loop) -> None:
        self.batch, self.fits = batch, abilities.fits
        self._limits, self._most_bytes = _WITHOUT_ITEMS if batch is None else _IN_LOOPS, _MAX_BYTES
        if abilities.has_caches and batch is not None:
            self._limits = self._limits._replace(elements=_IN_CACHES)
            self._most_bytes = _MAX_BYTES_IN_CACHES
        self._times = long_times([loop, *loop.body.all_steps])
        self._tables = table_shapes([loop], batch)
        self.largest = self._bytes = 0.0

    def require_small(self, step: Step, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if item_shape(node, self.batch) in self._tables and (self.batch or _only_moves(node)):
                continue
            if (size := self._size(node)) > self._limits.elements:
                raise Blocked(step, "has a tensor that is too large, or has no fixed size")
            self._bytes += size * node.dtype.itemsize
            self.largest = max(self.largest, size)
        if self._bytes > self._most_bytes:
            raise Blocked(step, "makes the tensors of one item too many for the cache")

    def require_quick(self, step: Step, node: Compute, item: Var | None) -> None:
        """A longer sum would gain from register tiles, unless it reads each element only once."""
        own = (x.tensor for x in node.loads if _is_own(x, item, self.batch))
        read = min(max(map(self._size, own), default=0), self._limits.elements)
        for terms in (size_of(shape, self._times) for shape in _summed_shapes(node, item)):
            if terms > max(self._limits.terms, read):
                raise Blocked(step, "has a sum or a product that is too long")
            self.largest = max(self.largest, read if terms >= read else 0)

    def _size(self, node: Node) -> float:
        return size_of(item_shape(node, self.batch), self._times)


def _only_moves(node: Node) -> bool:
    """With no batch, arithmetic on a large tensor is better left to a stage of vector code."""
    parts = node.parts if isinstance(node, Compute) else ()
    return not any(isinstance(x, Apply) and x.op is not fn.WHERE and x.free for x in parts)


class _Level:
    """One level of loops. ``own`` tensors exist only for the present items."""

    def __init__(self, room: _Room, own: Sequence[Node]) -> None:
        self._room, self._batch, self._own = room, room.batch, set(own)
        self.shared: set[Node] = set()

    def loop(self, loop: Loop) -> None:
        body, batch = loop.body, self._batch
        given = body.inputs[: loop.carried + loop.scanned]
        inner = _Level(self._room, given)
        self._room.require_small(loop, given)
        for step in body.steps:
            inner.step(step)
        for node in body.outputs:
            if item_axis(node, batch) != (0 if node.shape[:1] == (batch,) else None):
                raise Blocked(loop, "mixes the items")
        for number, (operand, node) in enumerate(zip(loop.operands, body.inputs, strict=True)):
            is_own = item_axis(node, batch) is not None and node not in inner.shared
            axis = int(loop.carried <= number < len(given))
            self._expression(loop, operand, operand.axes[axis] if is_own else None)
            if operand.reductions:
                self._room.require_quick(loop, operand, operand.axes[axis] if is_own else None)

    def step(self, step: Step) -> None:
        if isinstance(step, Region):
            raise Blocked(step, "has a schedule of its own")
        if isinstance(step, Loop):
            self.loop(step)
        else:
            for number, node in enumerate(graph.expressions(step)):
                is_own = (
                    has_items(step, number, self._batch)
                    if isinstance(step, Primitive)
                    else item_axis(step, self._batch) is not None
                )
                self._expression(step, node, item := node.axes[0] if is_own else None)
                self._room.require_quick(step, node, item)
                self._room.require_small(step, [node] if isinstance(step, Primitive) else [])
            if isinstance(step, Primitive) and not self._room.fits(step):
                raise Blocked(step, f"has matrices that are too large for {step.name} in lanes")
        self._room.require_small(step, graph.writes(step))
        self._own.update(graph.writes(step))

    def _expression(self, step: Step, node: Compute, item: Var | None) -> None:
        for load in node.loads:
            is_common = load.tensor in self._own and item_axis(load.tensor, self._batch) is None
            if is_common or _is_own(load, item, self._batch):
                continue
            if load.tensor in self._own:
                raise Blocked(step, "mixes the items")
            self.shared.add(load.tensor)
