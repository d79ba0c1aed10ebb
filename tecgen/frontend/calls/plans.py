"""The traces of one function, by signature."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

from tecgen.frontend.calls.flat import Flat
from tecgen.frontend.tensors.blame import blame
from tecgen.frontend.tracing import tracer
from tecgen.frontend.tracing.arguments import Arguments
from tecgen.frontend.tracing.guards import Watch, watching
from tecgen.ir.index import Shape
from tecgen.runtime import cache
from tecgen.runtime.arrays import Library

# The shape to trace with and the dtype of each array, by its name
Forms = Mapping[str, tuple[Shape, Any]]


class Specialization(NamedTuple):
    flat: Flat
    guards: Watch


class Plans:
    """``body`` is traced on named values. ``source`` is the function behind it: when something
    that it reads changes, it is traced again."""

    def __init__(
        self, name: str, body: Callable[[dict[str, Any]], Any], source: Any, sees_writes: bool
    ) -> None:
        self._name, self._body, self._source, self._sees_writes = name, body, source, sees_writes
        self._traces: dict[Hashable, Specialization] = {}
        self.shortcuts: dict[Hashable, Callable[[list[Any]], Any]] = {}
        with cache.lock:
            _everyone.add(self)

    def find(self, arguments: Arguments, forms: Forms, library: Library) -> Specialization:
        key = arguments.key(), library.records_gradients(), *forms.values()
        if (found := self._traces.get(key)) and found.guards.holds():
            return found
        with blame(self._name):
            inputs = [tracer.argument(name, *form) for name, form in forms.items()]
        with watching(self._source, arguments.statics(), self._sees_writes) as guards:
            trace = tracer.trace(lambda tensors: self._body(arguments.filled(tensors)), inputs)
        cache.remember(self._traces, key, found := Specialization(Flat(self._name, trace), guards))
        return found


_everyone: weakref.WeakSet[Plans] = weakref.WeakSet()


def forget_plans() -> None:
    """Make every function choose its schedules again, because the tuning records changed."""
    with cache.lock:
        for plans in list(_everyone):
            plans._traces.clear()
            plans.shortcuts.clear()
