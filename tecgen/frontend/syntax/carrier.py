"""The body of a loop that is being made, whose carries get their next values in any order."""

from collections.abc import Mapping

from tecgen.frontend.tensors import context
from tecgen.frontend.tensors.storage import chosen
from tecgen.frontend.tracing.branches import first_version, skipping
from tecgen.ir import graph, loops, scalar, versions
from tecgen.ir.dtypes import BOOL
from tecgen.ir.graph import Node
from tecgen.ir.index import Index


def flag(value: bool) -> Node:
    return graph.filled((), scalar.const(value, BOOL))


class Carrier(loops.Body):
    """One with a first ``test`` is a while loop, whose items take a step where ``going`` holds."""

    def __init__(self, test: Node | None) -> None:
        super().__init__()
        self.going = test and self.carry(test, "the test of a loop")
        self._next: dict[Node, Node] = {}
        self._rows: list[Node] = []

    @property
    def following(self) -> list[Node]:
        return [self._next.get(carry, carry) for carry in self._carried]

    def hand_on(self, carry: Node, new: Node, for_all: bool = False) -> None:
        if self.going and not for_all and carry not in versions.earlier(new, self.since):
            new = chosen(self.going, new, carry)
        self._next[carry] = new

    def ever(self, condition: Node | None) -> Node:
        """A carry for whether it has held in any step."""
        carry, now = self.carry(flag(False)), condition or flag(True)
        self.hand_on(carry, graph.filled((), scalar.load(carry, ()) | scalar.load(now, ())))
        return carry

    def stack(self, row: Node) -> Node:
        """The key under which the results have it for each step."""
        self._rows.append(own := graph.view(row))
        return own

    def scanned(self, count: Index) -> Mapping[Node, Node]:
        """The results by their carries. In a branch that no item takes, it is skipped."""
        results, now = self.scan([*self.following, *self._rows], count), context.current()
        if now.active and now.active is not now.active_at_start:
            results = (*skipping(now.active, self.since, results),)
        return dict(zip([*self._carried, *self._rows], results, strict=True))

    def repeated(self, most_steps: int | None) -> Mapping[Node, Node]:
        results = self.while_(self.following, most_steps=most_steps)
        return dict(zip(self._carried, results, strict=True))

    def for_the_active(
        self, carry: Node, results: Mapping[Node, Node], seen_by: Node | None
    ) -> Node:
        """The result for a tensor that the items which are not active may see too."""
        now, first, new = context.current(), self._carried[carry], results[carry]  # type: ignore[index]
        may_be_skipped = not self.going and now.active not in (now.active_at_start, seen_by)
        if may_be_skipped and now.active and first_version(new, self.since) is not first:
            return chosen(now.active, new, first)
        return new
