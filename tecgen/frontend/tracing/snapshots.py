"""Python's state as it was, so that a trace can go back to it, and tell what has changed."""

from __future__ import annotations

import gc
import itertools
import operator
from collections import deque
from collections.abc import Hashable, Iterator, Mapping
from types import CellType, FunctionType
from typing import Any, NamedTuple

from tecgen.frontend.tracing.captures import MISSING, PLAIN_TYPES, Captures, cell_contents
from tecgen.frontend.tracing.guards import contents_test, is_same
from tecgen.frontend.tracing.ownership import generator_state, is_generator

WHOLE = object()  # the key for a change that is more than a new value in some place


class Holder:
    """A cell, a container, or an object's attributes. With ``names``, only those count."""

    def __init__(self, of: Any, names: set[Hashable] | None = None) -> None:
        self.of, self.names = of, names

    def get(self, key: Any) -> Any:
        if isinstance(self.of, CellType):
            return cell_contents(self.of)
        if isinstance(self.of, dict):
            return dict.get(self.of, key, MISSING)
        if isinstance(self.of, type):
            return vars(self.of).get(key, MISSING)
        return self.of[key] if isinstance(self.of, list) else getattr(self.of, key, MISSING)

    def put(self, key: Any, value: Any) -> None:
        if isinstance(self.of, CellType):
            self.of.cell_contents = value
        elif isinstance(self.of, dict | list):
            self.of.pop(key) if value is MISSING else operator.setitem(self.of, key, value)
        else:
            delattr(self.of, key) if value is MISSING else setattr(self.of, key, value)

    def contents(self) -> Any:
        if self.names is not None:
            return {name: self.get(name) for name in self.names}
        return {**self.of} if isinstance(self.of, dict) else [*self.of]

    def differing(self, old: Any) -> list[Any]:
        """The keys at which it no longer has the ``old`` contents."""
        if self.names is not None:
            return [name for name, value in old.items() if not is_same(value, self.get(name))]
        now = self.contents()
        if isinstance(old, dict):
            if [*old] != [*now]:
                return [WHOLE]
            return [key for key, value in old.items() if not is_same(value, now[key])]
        if len(old) == len(now) and all(map(operator.is_, old, now)):
            return []
        if len(old) != len(now) or not isinstance(self.of, list):
            return [WHOLE]
        return [n for n, value in enumerate(old) if not is_same(value, now[n])]

    def restore(self, old: Any) -> None:
        for key in self.differing(old):
            if key is not WHOLE:
                self.put(key, old[key])
                continue
            self.of.clear()
            self.of.extend(old) if isinstance(self.of, list | deque) else self.of.update(old)


class Irreversible(Holder):
    """An array that is no tensor, an iterator, or a generator of random numbers."""

    def __init__(self, of: Any) -> None:
        super().__init__(of)
        self._test = None if isinstance(of, Iterator) or is_generator(of) else contents_test(of)

    def contents(self) -> Any:
        if self._test and not self._test():
            self._test = contents_test(self.of)
        if is_generator(self.of):
            return generator_state(self.of)
        return progress(self.of) if isinstance(self.of, Iterator) else self._test

    def differing(self, old: Any) -> list[Any]:
        return [] if self.contents() == old else [WHOLE]

    def restore(self, old: Any) -> None:
        pass


def progress(value: Any, depth: int = 5) -> Any:
    """What can be seen of how far an iterator has come."""
    if isinstance(value, tuple | list | deque) and depth:
        return len(value), [progress(x, depth - 1) for x in itertools.islice(value, 16)]
    if not isinstance(value, Iterator) or not depth:
        return repr(value) if isinstance(value, PLAIN_TYPES) else None
    frame = getattr(value, "gi_frame", None)
    inner = [progress(x, depth - 1) for x in gc.get_referents(value)]
    return operator.length_hint(value), repr(value), frame and frame.f_lasti, [*filter(None, inner)]


class Spot(NamedTuple):
    holder: Holder
    key: Any

    def get(self) -> Any:
        return self.holder.get(self.key)

    def put(self, value: Any) -> None:
        self.holder.put(self.key, value)


Snapshot = dict[Holder, Any]


def holders_of(captures: Captures) -> dict[int, bool]:
    """By its id, whether each is the user's. A library may change its own state as it likes."""
    found = dict.fromkeys(
        [*captures.arrays, *map(id, (*captures.iterators, *captures.generators))], True
    )
    for place in captures.places.values():
        found[id(place.holder)] = place.is_users or found.get(id(place.holder), False)
    return found


class Survey:
    """The holders that some code can reach. Those that are ``outside`` are older than the trace."""

    def __init__(self, outside: Mapping[int, bool]) -> None:
        self.holders: dict[int, Holder] = {}
        self._outside = outside

    def cell(self, cell: CellType) -> Spot:
        return Spot(self.holders.setdefault(id(cell), Holder(cell, {None})), None)

    def extend(self, captures: Captures) -> None:
        for of, name, *_, is_users in captures.places.values():
            is_table = isinstance(of, dict) and _is_a_modules(of)
            if not self._outside.get(id(of), is_users or not (is_table or isinstance(of, type))):
                continue
            if isinstance(of, CellType):
                self.cell(of)
            elif isinstance(of, list | dict | set | deque) and not is_table:
                self.holders.setdefault(id(of), Holder(of))
            elif isinstance(name, str) and not isinstance(of, FunctionType):
                names = self.holders.setdefault(id(of), Holder(of, set())).names
                names.add(name)  # type: ignore[union-attr]
        for other in (*captures.arrays.values(), *captures.iterators, *captures.generators):
            if id(other) not in self.holders:
                self.holders[id(other)] = Irreversible(other)

    def is_outside(self, of: Any) -> bool:
        return id(of) in self._outside or (isinstance(of, dict) and _is_a_modules(of))

    def snapshot(self) -> Snapshot:
        return {holder: holder.contents() for holder in self.holders.values()}


def _is_a_modules(table: dict[Any, Any]) -> bool:
    return "__builtins__" in table or "__spec__" in table


def changes(snapshot: Snapshot) -> list[Spot]:
    return [Spot(holder, key) for holder, old in snapshot.items() for key in holder.differing(old)]


def restore(snapshot: Snapshot) -> None:
    for holder, old in snapshot.items():
        holder.restore(old)


def can_be_restored(snapshot: Snapshot) -> bool:
    return not any(isinstance(spot.holder, Irreversible) for spot in changes(snapshot))
