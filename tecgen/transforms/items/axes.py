"""Which axis of a tensor is that of the items, and how large one item is.

A tensor has items if its first axis is the batch. Any other is the same for all of them.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tecgen.ir import graph, index as ix, versions
from tecgen.ir.graph import Input, Loop, Node, Primitive, Result, Scan, Step
from tecgen.ir.index import Index, Shape
from tecgen.ir.updates import Update

# Fewer items than this, if their number is fixed, do not count as a batch.
MIN_FIXED_BATCH = 32
_MAX_EMBEDDED = 256


def is_long(extent: Index) -> bool:
    return not isinstance(extent, int) or extent >= MIN_FIXED_BATCH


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
    """The axis that ``vmap`` gave it, if that is long."""
    is_mapped = any(x.shape[:1] == (loop.mapped,) for x in loop.body.outputs)
    return loop.mapped if loop.mapped and is_mapped and is_long(loop.mapped) else _rows_of(loop)


def _rows_of(loop: Loop) -> Index | None:
    """A loop on whole arrays may treat their rows as items: those of the longest of the first axes
    of what it carries, or else of what it stacks."""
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
    return {step.count for step in steps if isinstance(step, Scan) and is_long(step.count)}


def size_of(shape: Sequence[Index], times: Collection[Index]) -> float:
    """The number of elements for each step of time, or inf if that is not fixed."""
    rest = [*shape]
    if (time := next((n for n in shape if n in times), None)) is not None:
        rest.remove(time)
    return size if isinstance(size := ix.product(rest), int) else float("inf")
