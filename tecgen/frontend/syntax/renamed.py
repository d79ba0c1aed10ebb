"""A variable that names another array in each step of a loop, as in ``x = x + dx``.

The loop carries its elements, in a storage that stands for whichever array it names. That is right
unless a write should have reached another name too. So this finds which arrays it may be.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tecgen.errors import KindError
from tecgen.frontend.syntax.carrier import Carrier, flag
from tecgen.frontend.syntax.values import BLANK
from tecgen.frontend.tensors import aliases
from tecgen.frontend.tensors.storage import Owned, Place
from tecgen.frontend.tensors.tensor import Tensor, as_array, is_scalar
from tecgen.frontend.tracing.snapshots import Spot
from tecgen.ir import graph, scalar
from tecgen.ir.dtypes import BOOL
from tecgen.ir.graph import Node
from tecgen.ir.scalar import Scalar


def _place(array: Any) -> Place:
    return as_array(array, "an array")._place


def enter(entered: Tensor, first: Any) -> None:
    if first is not BLANK and not is_scalar(first):
        aliases.link(entered._place.storage.owner, _place(first), None)


def is_older(x: Tensor, since: int) -> bool:
    """Whether it is all of a tensor from before the loop."""
    owner = x._place.storage.owner
    return x._place.storage is owner and not x._place.window and owner.serial < since


class Renamed:
    """``last`` is its array after a step. One that is read in the next was ``entered`` before.
    One that ``is_kept`` stays in a list."""

    def __init__(
        self, body: Carrier, last: Any, entered: Tensor | None = None, first: Any = BLANK,
        spot: Spot | None = None, is_kept: bool = False,
    ) -> None:  # fmt: skip
        self.entered = None if entered is None else entered._place.storage.owner
        self.first = None if first is BLANK or is_scalar(first) else _place(first)
        self.spot, self._since, self.is_kept = spot, body.since, is_kept
        self.reach = self._reach(_place(last).storage.owner)
        # Whether it is still its first array, if that can be told
        self.is_first: Node | None = None
        if self.first:
            carry = body.carry(flag(True))
            if (still := self._is_entered(_place(last), scalar.load(carry, ()))) is not None:
                body.hand_on(carry, graph.filled((), still))
                self.is_first = carry

    def _reach(self, storage: Owned) -> set[Owned]:
        """The storages that it may lie in, as far back as the start of the step."""
        found, waiting = set[Owned](), [storage]
        while waiting:
            if (own := waiting.pop()) not in found:
                found.add(own)
                known = aliases.sources(own) if own.serial > self._since else ()
                waiting += (x.source.storage.owner for x in known if own is not self.entered)
        return found

    def _is_entered(self, place: Place, so_far: Scalar) -> Scalar | None:
        owner, result = place.storage.owner, scalar.const(False, BOOL)
        if self.entered not in self._reach(owner):
            return result
        if place.window or place.storage is not owner:
            return None
        for _, source, condition in () if owner is self.entered else aliases.sources(owner):
            if not condition or (own := self._is_entered(source, so_far)) is None:
                return None
            result = result | (scalar.load(condition, ()) & own)
        return so_far if owner is self.entered else result

    @property
    def older(self) -> set[Owned]:
        return {x for x in self.reach if x.serial < self._since}

    def error(self) -> KindError:
        return KindError(
            "a loop gives an array a second name, writes to it, and uses both in a later step",
            "Put .copy() where it gets that name.",
        ).at_users_line()


def _roots(arrays: Sequence[Renamed]) -> dict[Renamed, set[Owned]]:
    """For each, the storages that others may see too: older ones, and any that two lie in."""
    counts = Counter(x for own in arrays for x in own.reach)
    found = {own: own.older | {x for x in own.reach if counts[x] > 1} for own in arrays}
    for _ in arrays:  # an array may pass through every name
        for own in arrays:
            for other in arrays:
                found[own] |= found[other] if other.entered in own.reach else set()
    return found


def at_risk(arrays: Sequence[Renamed], written: Collection[Owned]) -> list[Renamed]:
    """Those that a write of a later step should change, or whose writes should change another."""
    lasting = [own for own in arrays if own.entered or own.is_kept]
    roots = _roots(lasting)
    changed = {x for x in written if x in {y for own in lasting for y in own.older}}
    for own in lasting:
        changed |= {*roots[own], own.entered} if own.entered and own.entered in written else set()
    found = [own for own in lasting if (roots[own] | (own.reach - {own.entered})) & changed]
    return [own for own in found if own.entered not in written] or found


def link(
    results: Sequence[tuple[Renamed, Tensor]], nodes: Mapping[Node, Node], has_run: bool
) -> None:
    """Ties the arrays that a loop has given to those that they may be."""
    roots, shared = _roots([own for own, _ in results]), dict[Owned, Owned]()
    older = {x for own, _ in results for x in own.older}
    for own, tensor in results:
        merged = tensor._place.storage.owner
        if own.first and (own.entered in own.reach or not has_run):
            aliases.link(merged, own.first, own.is_first and nodes[own.is_first])
        for root in sorted(roots[own], key=lambda x: x.serial):
            token = root if root in older else shared.setdefault(root, Owned(flag(False)))
            aliases.link(merged, Place(token), None)
