"""Arrays that data may have made the same, as ``y`` and ``a`` are after ``y = a if c else b``.

``y`` has a storage of its own, and each write to either is repeated in the other where ``c`` holds.
Most of those writes are never read, and so cost nothing.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from tecgen.errors import KindError
from tecgen.frontend.tensors import context
from tecgen.frontend.tensors.storage import Owned, Place, chosen
from tecgen.ir.graph import Node

# The storages through which a write has come, each with whether it came from a source
_route: ContextVar[tuple[tuple[Owned, bool], ...]] = ContextVar("route of a write", default=())


class MayAlias(NamedTuple):
    """``merged`` is the array at ``source`` where ``condition`` holds. With no condition it may be,
    and after a write to either the other cannot be used."""

    merged: Owned
    source: Place
    condition: Node | None

    def follow(self, written: Owned) -> None:
        owner, route = self.source.storage.owner, dict(_route.get())
        if written is self.merged and owner not in route and not route.get(written):
            self._repeat(Place(written), self.source, is_from_source=False)
        elif self.source.storage.is_changed_by(written) and self.merged not in route:
            self._repeat(self.source, Place(self.merged), is_from_source=True)

    def _repeat(self, old: Place, new: Place, is_from_source: bool) -> None:
        origin, target = old.storage.owner, new.storage.owner
        if origin.dtype != target.dtype and not is_from_source:
            problem = "an array whose dtype depends on the data is written to"
            raise KindError(problem, "Give both branches one dtype.").at_users_line()
        with _passing(origin, target, is_from_source):
            is_known = origin.dtype == target.dtype and not (origin.error or target.error)
            if self.condition and is_known:
                new.assign(chosen(self.condition, old.node, new.node))
            elif not target.error:
                target.doubt(origin.error or _unknown())
                for alias in context.current().aliases:
                    alias.follow(target)


@contextmanager
def _passing(origin: Owned, target: Owned, is_from_source: bool) -> Iterator[None]:
    token = _route.set((*(_route.get() or [(origin, False)]), (target, is_from_source)))
    try:
        yield
    finally:
        _route.reset(token)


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
