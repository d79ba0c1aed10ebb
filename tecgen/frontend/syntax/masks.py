"""Conditions for which items are active. ``None`` stands for all of them.

A mask that was split remembers its halves, so that joining them gives it back at no cost.
"""

import functools
import operator
from collections.abc import Iterable
from typing import NamedTuple

from tecgen.frontend.syntax.notes import notes
from tecgen.frontend.syntax.values import negated
from tecgen.frontend.tensors import context
from tecgen.frontend.tracing.branches import while_active
from tecgen.ir import graph, scalar
from tecgen.ir.graph import Node

Mask = Node | None


class _Half(NamedTuple):
    whole: Mask
    other: Node
    condition: Node


def split(condition: Node) -> tuple[Node, Node]:
    """The active items for which it holds, and the others."""
    conditions = graph.view(condition), negated(condition)
    (yes, no), now = map(while_active, conditions), context.current()
    notes().halves[yes] = _Half(now.active, no, conditions[0])
    notes().halves[no] = _Half(now.active, yes, conditions[1])
    return yes, no


def union(masks: Iterable[Mask]) -> Mask:
    known, found = notes(), dict[Mask, None]()
    waiting = [*masks]
    while waiting:
        mask = waiting.pop()
        half = known.halves.get(mask)
        if mask in known.parts:
            waiting += known.parts[mask]
        elif half and half.other in found:
            del found[half.other]
            waiting.append(half.whole)
        else:
            found[mask] = None
    if None in found or len(found) == 1:
        return None if None in found else next(iter(found))
    if (key := frozenset(found)) not in known.unions:
        flags = (scalar.load(mask, ()) for mask in found if mask)
        known.unions[key] = made = graph.filled((), functools.reduce(operator.or_, flags))
        known.parts[made] = [*found]
    return known.unions[key]  # type: ignore[no-any-return]


def telling(mask: Mask, rest: Mask) -> Node:
    """What tells the items of one from those of the ``rest``. The plain condition is best, since
    it may be the same for all items where the masks are not."""
    half = notes().halves.get(mask)
    assert mask
    return half.condition if half and half.other is rest else mask
