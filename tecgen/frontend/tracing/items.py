"""Traces the work on one item of some tensors, and then gives it the axis of the items."""

import functools
from collections.abc import Mapping, Sequence

from tecgen.compiler.printing import Printed
from tecgen.compiler.trace import Check
from tecgen.frontend.tensors import context
from tecgen.frontend.tensors.tensor import Tensor
from tecgen.ir import graph, loops
from tecgen.ir.graph import Node
from tecgen.ir.index import Index
from tecgen.ir.scalar import Position
from tecgen.transforms.batching import Batching

_NUMBER = "the number of an item"


class Items:
    """``given`` has a node and the axis of its items, by name. ``tensors`` stand for one item.

    The items are numbered from ``first`` on.
    """

    def __init__(self, given: Mapping[str, tuple[Node, int]], first: Index = 0) -> None:
        self._first = first
        self.wholes = {name: graph.with_axis_moved(*entry, 0) for name, entry in given.items()}
        self._items = {name: loops.placeholder(x, name, 1) for name, x in self.wholes.items()}

    @functools.cached_property
    def tensors(self) -> dict[str, Tensor]:
        """To be made within the body, which may then write to them."""
        return {name: Tensor(item) for name, item in self._items.items()}

    def number(self) -> Node:
        """Of the item."""
        if _NUMBER not in self._items:
            count = next(iter(self.wholes.values())).shape[0]
            whole = graph.compute((count,), lambda i: Position(i + self._first))
            self.wholes[_NUMBER] = whole
            self._items[_NUMBER] = loops.placeholder(whole, _NUMBER, 1)
        return self._items[_NUMBER]

    def batched(
        self, outputs: Sequence[Node], checks: Sequence[Check], printed: Printed | None = None
    ) -> Batching:
        """The checks that were made for one item are made for all, and so is what it printed."""
        wholes: dict[Node, Node] = {self._items[name]: x for name, x in self.wholes.items()}
        tables = [x for part in (printed.flat() if printed else ()) for x in part[:3]]
        batch = mapped(wholes, [*outputs, *(check.codes for check in checks), *tables])
        if printed:
            context.current().transcript.add(printed.moved(batch.whole))
        for codes, failures, _ in checks:
            own = self if batch.is_mapped(codes) else None
            context.current().checks.append(Check(batch[codes], failures, own))
        return batch


def mapped(wholes: Mapping[Node, Node], outputs: Sequence[Node], spares: bool = False) -> Batching:
    """The outputs, and all before them, with tensors of items in place of placeholders."""
    size = next(iter(wholes.values())).shape[0]
    return Batching(size, wholes, spares).rewrite(loops.steps_from(wholes, outputs))
