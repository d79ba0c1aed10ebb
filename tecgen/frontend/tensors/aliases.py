"""Arrays that data may have made the same, as ``y`` and ``a`` are after ``y = a if c else b``.

``y`` has a storage of its own, and each write to either is repeated in the other where ``c`` holds.
Most of those writes are never read, and so cost nothing.
"""

from __future__ import annotations

from contextvars import ContextVar
from typing import NamedTuple

from tecgen.errors import KindError
from tecgen.frontend.tensors import context
from tecgen.frontend.tensors.storage import Owned, Place, chosen
from tecgen.ir import graph, scalar
from tecgen.ir.graph import Node
from tecgen.runtime.variables import set_to

_is_spreading = ContextVar("a write is being repeated", default=False)


class MayAlias(NamedTuple):
    """``merged`` is the array at ``source`` where ``condition`` holds. With no condition it may be,
    and after a write to either the other cannot be used."""

    merged: Owned
    source: Place
    condition: Node | None

    @property
    def is_exact(self) -> bool:
        ends = self.merged, self.source.storage.owner
        return (
            bool(self.condition)
            and ends[0].dtype == ends[1].dtype
            and not any(x.error for x in ends)
        )

    @staticmethod
    def spread(written: Owned) -> None:
        """First into the arrays that it may lie in, and then into all that may lie in those."""
        if _is_spreading.get():
            return
        known = context.current().aliases
        with set_to(_is_spreading, True):
            changed: dict[Owned, Node | None] = {written: None}  # each where it has changed
            used = {
                id(x) for x in reversed(known) if x.merged in changed and _to_the_source(x, changed)
            }
            for alias in known:
                is_reached = any(map(alias.source.storage.is_changed_by, changed))
                if is_reached and alias.merged is not written and id(alias) not in used:
                    _from_the_source(alias)
                    changed.setdefault(alias.merged)


def _to_the_source(alias: MayAlias, changed: dict[Owned, Node | None]) -> bool:
    """Returns whether that could only be put in doubt."""
    merged, source, condition = alias
    owner = source.storage.owner
    if merged.dtype != owner.dtype and condition:
        problem = "an array whose dtype depends on the data is written to"
        raise KindError(problem, "Give both branches one dtype.").at_users_line()
    if not condition or not alias.is_exact:
        owner.doubt(owner.error or merged.error or _unknown())
        changed[owner] = None
        return True
    if where := changed[merged]:
        condition = graph.filled((), scalar.load(where, ()) & scalar.load(condition, ()))
    source.assign(chosen(condition, merged.read(None), source.node))
    if earlier := changed.get(owner):
        condition = graph.filled((), scalar.load(earlier, ()) | scalar.load(condition, ()))
    changed[owner] = condition
    return False


def _from_the_source(alias: MayAlias) -> None:
    merged, source, condition = alias
    if condition and alias.is_exact:
        Place(merged).assign(chosen(condition, source.node, merged.read(None)))
    elif not merged.error:
        merged.doubt(source.storage.owner.error or _unknown())


def _unknown() -> KindError:
    return KindError(
        "whether two arrays are the same depends on the data, and both are used after this write",
        "Put .copy() where a loop gives an array another name, or assign with x[...] = y.",
    ).at_users_line()


def link(merged: Owned, source: Place, condition: Node | None) -> None:
    context.current().aliases += (MayAlias(merged, source, condition),)


def sources(storage: Owned) -> list[MayAlias]:
    return [alias for alias in context.current().aliases if alias.merged is storage]


def ancestors(storage: Owned) -> set[Owned]:
    """It, and those that it may lie in."""
    found = {storage}
    for alias in reversed(context.current().aliases):
        found |= {alias.source.storage.owner} if alias.merged in found else set()
    return found
