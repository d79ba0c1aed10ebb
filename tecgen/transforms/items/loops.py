"""Whether a loop works on each item of a batch by itself, and if not, which step is in the way.

A tensor has items if its first axis is the batch. Any other is the same for all of them.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Container, Sequence
from typing import NamedTuple

from tecgen.errors import SourceLine
from tecgen.ir import functions as fn, graph, index as ix, versions
from tecgen.ir.graph import Compute, Input, Loop, Node, Primitive, Region, Result, Step
from tecgen.ir.index import Index, Shape, Var
from tecgen.ir.scalar import Apply
from tecgen.ir.updates import Update

# Fewer items than this, if their number is fixed, do not count as a batch.
MIN_FIXED_BATCH = 32
# Past these, a step runs better by itself than a loop does for staying in the caches.
_MAX_ELEMENTS, _MAX_TERMS, _MAX_BYTES = 4096, 1 << 15, 256 << 10
# With no batch, nothing is vector code.
_MAX_ALONE = 1024
_MAX_EMBEDDED = 256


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


def item_axis(node: Node, batch: Index | None) -> int | None:
    if isinstance(node, Result) and isinstance(loop := node.primitive, Loop):
        if node.position >= loop.carried:
            if item_axis(loop.body.outputs[node.position], batch) is None:
                return None
            return int(loop.stacked[node.position - loop.carried] == 0)
    elif isinstance(node, Result) and len(node.shape) == node.primitive.forms[node.position].core:
        return None
    return 0 if batch is not None and node.shape[:1] == (batch,) else None


def is_embedded(node: Node) -> bool:
    """Whether the code for a loop may hold its values. They are then part of the cache key."""
    if not isinstance(node, Input) or isinstance(node, graph.LiftedConstant):
        return False
    return node.value is not None and node.value.size <= _MAX_EMBEDDED


def is_stacked(node: Node) -> bool:
    """Whether it has a row from each step of a loop."""
    is_of_loop = isinstance(node, Result) and isinstance(node.primitive, Loop)
    return is_of_loop and node.position >= node.primitive.carried  # type: ignore[attr-defined]


def item_shape(node: Node, batch: Index | None) -> Shape:
    axis = item_axis(node, batch)
    return tuple(size for n, size in enumerate(node.shape) if n != axis)


def has_items(step: Primitive, operand: int, batch: Index | None) -> bool:
    return step.batch_shape(operand)[:1] == (batch,)


def batch_of(loop: Loop) -> Index | None:
    """The longest of the first axes of what it carries, or else of what it stacks, if long."""
    unmapped = {x.results[0].shape for x in _updates([loop]) if not x.batch_shape(0)}
    outputs, tables = loop.body.outputs, versions.tables(loop)
    firsts = (
        (not isinstance(x.shape[0], int), number < loop.carried, ix.estimate(x.shape[0]), number)
        for number, x in enumerate(outputs)
        if x.shape and not (number in tables and x.shape in unmapped)
    )
    found = max((x for x in firsts if x[0] or x[2] >= MIN_FIXED_BATCH), default=None)
    return found and outputs[found[-1]].shape[0]


def _updates(steps: Sequence[Step]) -> list[Update]:
    inner = (x for step in steps if isinstance(step, Loop) for x in step.body.all_steps)
    return [step for step in inner if isinstance(step, Update)]


def table_shapes(steps: Sequence[Step], batch: Index | None) -> set[Shape]:
    """Those of the items that loops update. Few of their elements move, so any size will do."""
    return {item_shape(step.results[0], batch) for step in _updates(steps)}


def long_times(steps: Sequence[Step]) -> set[Index]:
    """The long axes that loops walk along. An item may have one, and still count as small."""
    loops = [step for step in steps if isinstance(step, Loop)]
    times = [loop.time.extent for loop in loops if loop.time]
    return {n for n in times if not isinstance(n, int) or n >= MIN_FIXED_BATCH}


def size_of(shape: Sequence[Index], times: Collection[Index]) -> float:
    """The number of elements for each step of time, or inf if that is not fixed."""
    rest = [*shape]
    if (time := next((n for n in shape if n in times), None)) is not None:
        rest.remove(time)
    return size if isinstance(size := ix.product(rest), int) else float("inf")


def analysed(
    loop: Loop, used: Container[Node], fits: Callable[[Primitive], bool]
) -> Itemwise | Obstacle:
    """``used`` has those of its results that are needed."""
    obstacles = []
    for batch in dict.fromkeys([batch_of(loop), None]):
        try:
            scope = _Level(_Limits(batch, fits, loop), ())
            scope.loop(loop)
            if batch is not None and any(
                item_axis(x, batch) is None for x in loop.results if x in used
            ):
                raise Blocked(loop, "has a result that is not one for each item")
            return Itemwise(batch, frozenset(scope.shared))
        except Blocked as blocked:
            obstacles.append(blocked.obstacle)
    return obstacles[0]


class _Limits:
    def __init__(self, batch: Index | None, fits: Callable[[Primitive], bool], loop: Loop) -> None:
        self.batch, self.fits, self._bytes = batch, fits, 0.0
        self._times = long_times([loop, *loop.body.all_steps])
        self._tables = table_shapes([loop], batch)

    def require_small(self, step: Step, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if item_shape(node, self.batch) in self._tables and (self.batch or _only_moves(node)):
                continue
            size = size_of(item_shape(node, self.batch), self._times)
            if size > (_MAX_ALONE if self.batch is None else _MAX_ELEMENTS):
                raise Blocked(step, "has a tensor that is too large, or has no fixed size")
            self._bytes += size * node.dtype.itemsize
        if self._bytes > _MAX_BYTES:
            raise Blocked(step, "makes the tensors of one item too many for the cache")

    def require_quick(self, step: Step, node: Compute, item: Var | None) -> None:
        extents = [axis.extent for axis in node.axes if axis is not item]
        for reduction in node.reductions:
            terms = size_of([*extents, *(axis.extent for axis in reduction.axes)], self._times)
            if terms > (_MAX_ALONE if self.batch is None else _MAX_TERMS):
                raise Blocked(step, "has a sum or a product that is too long")


def _only_moves(node: Node) -> bool:
    """With no batch, arithmetic on a large tensor is better left to a stage of vector code."""
    parts = node.parts if isinstance(node, Compute) else ()
    return not any(isinstance(x, Apply) and x.op is not fn.WHERE and x.free for x in parts)


class _Level:
    """One level of loops. ``own`` tensors exist only for the present items."""

    def __init__(self, limits: _Limits, own: Sequence[Node]) -> None:
        self._limits, self._batch, self._own = limits, limits.batch, set(own)
        self.shared: set[Node] = set()

    def loop(self, loop: Loop) -> None:
        body, batch = loop.body, self._batch
        given = body.inputs[: loop.carried + loop.scanned]
        inner = _Level(self._limits, given)
        for step in body.steps:
            inner.step(step)
        self._limits.require_small(loop, given)
        for node in body.outputs:
            if item_axis(node, batch) != (0 if node.shape[:1] == (batch,) else None):
                raise Blocked(loop, "mixes the items")
        for number, (operand, node) in enumerate(zip(loop.operands, body.inputs, strict=True)):
            is_own = item_axis(node, batch) is not None and node not in inner.shared
            axis = int(loop.carried <= number < len(given))
            self._expression(loop, operand, operand.axes[axis] if is_own else None)
            if operand.reductions:
                self._limits.require_quick(loop, operand, operand.axes[axis] if is_own else None)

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
                self._limits.require_quick(step, node, item)
                self._limits.require_small(step, [node] if isinstance(step, Primitive) else [])
            if isinstance(step, Primitive) and not self._limits.fits(step):
                raise Blocked(step, f"has matrices that are too large for {step.name} in lanes")
        self._limits.require_small(step, graph.writes(step))
        self._own.update(graph.writes(step))

    def _expression(self, step: Step, node: Compute, item: Var | None) -> None:
        for load in node.loads:
            axis = item_axis(load.tensor, self._batch)
            if axis is None and load.tensor in self._own:
                continue
            others = (index for n, index in enumerate(load.indices) if n != axis)
            if (
                axis is not None
                and load.indices[axis] == item
                and item not in ix.variables(*others)
            ):
                continue
            if load.tensor in self._own:
                raise Blocked(step, "mixes the items")
            self.shared.add(load.tensor)
