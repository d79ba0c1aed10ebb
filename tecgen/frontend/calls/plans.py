"""The plans of one function, by signature: found, resized, or made by tracing."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from tecgen.compiler.pipeline import Trace
from tecgen.compiler.plan import Plan, SizesByName
from tecgen.frontend.calls import batches
from tecgen.frontend.calls.batches import Guesser, Range, Shapes
from tecgen.frontend.calls.flat import Flat, first_plan, remember as remember
from tecgen.frontend.tracing import tracer
from tecgen.frontend.tracing.arguments import Arguments
from tecgen.frontend.tracing.guards import Watch, watching
from tecgen.frontend.tracing.guesses import attempt
from tecgen.ir import index as ix
from tecgen.ir.index import Shape, Term
from tecgen.runtime import cache
from tecgen.runtime.arrays import HostArray, Library

_MAX_TRACES_OF_A_KIND = 8


@dataclass
class Specialization:
    """One trace, which serves every call whose sizes are in its range."""

    trace: Trace
    watch: Watch
    range: Range
    name: str
    first: Plan | None = None

    @functools.cached_property
    def flat(self) -> Flat:
        return Flat(self.name, self.trace, self.range.batches)


class Found(NamedTuple):
    plan: Plan
    traced: Specialization


class Plans:
    """``body`` is traced on named values. ``source`` is the function behind it: when something
    that it reads changes, it is traced again."""

    def __init__(
        self,
        name: str,
        body: Callable[[dict[str, Any]], Any],
        source: Any,
        guesser: Guesser | None,
        sees_writes: bool,
    ) -> None:
        self._name, self._body, self._source, self._guesser = name, body, source, guesser
        self._sees_writes = sees_writes
        self._plans: dict[Hashable, Found] = {}
        # With run-time sizes, by kind and by shapes. None is for those that could not be traced.
        self._general: dict[Hashable, dict[tuple[Shape, ...], Specialization | None]] = {}
        self._abstract: dict[Hashable, Specialization | None] = {}
        self.shortcuts: dict[Hashable, Callable[[list[Any]], Any]] = {}
        with cache.lock:
            _everyone.add(self)

    def find(
        self,
        values: Mapping[str, Any],
        arguments: Arguments,
        views: Mapping[str, HostArray],
        library: Library,
    ) -> Found:
        forms = [(len(view.shape), view.dtype) for view in views.values()]
        kind = (arguments.key(), library.device, library.records_gradients(), *forms)
        shapes = {name: tuple(view.shape) for name, view in views.items()}
        found = self._plans.get(key := (kind, *shapes.values()))
        if found and found.traced.watch.holds():
            cache.counts.memory_hits += 1
            return found
        if found := self._resized(kind, shapes, library):
            cache.counts.memory_hits += 1
        else:
            found = self._traced_anew(values, arguments, views, library, kind)
        remember(self._plans, key, found)
        return found

    def traced(
        self, arguments: Arguments, shapes: Shapes, sizes: SizesByName, library: Library
    ) -> Specialization | None:
        """For arrays that hold no values yet. ``None`` if it needs the values of ``sizes``."""
        forms = [(shapes[name], str(x.dtype)) for name, x in arguments.arrays.items()]
        key = arguments.key(), library.records_gradients(), *forms
        found = self._abstract.get(key)
        if key not in self._abstract or (found and not found.watch.holds()):
            found = self._trace(arguments, arguments.arrays, shapes, sizes, not sizes)
            remember(self._abstract, key, found)
        return found

    def _resized(self, kind: Hashable, shapes: Shapes, library: Library) -> Found | None:
        for pattern, traced in list(self._general.get(kind, {}).items()):
            if traced and not traced.watch.holds():
                self._general.get(kind, {}).pop(pattern, None)
            elif traced:
                sizes = batches.sizes_in(pattern, shapes.values())
                if sizes is not None and traced.range.holds(sizes):
                    return self._plan(traced, sizes, library)
        return None

    def _traced_anew(
        self,
        values: Mapping[str, Any],
        arguments: Arguments,
        views: Mapping[str, HostArray],
        library: Library,
        kind: Hashable,
    ) -> Found:
        shapes = {name: tuple(view.shape) for name, view in views.items()}
        *guesses, last = self._guesser.options(values, shapes, kind) if self._guesser else [shapes]
        tried = self._general.get(kind, {})
        for guess in (*guesses, last):
            if (pattern := tuple(guess.values())) in tried and guess is not last:
                continue
            sizes = batches.sizes_in(pattern, shapes.values()) or {}
            traced = self._trace(arguments, views, guess, sizes, guess is last)
            if sizes:
                remember(tried, pattern, traced, _MAX_TRACES_OF_A_KIND)
                remember(self._general, kind, tried)
            if traced and (guess is last or traced.range.holds(sizes)):
                return self._plan(traced, sizes, library)
        raise AssertionError("the last option is traced or raises")

    def _trace(
        self,
        arguments: Arguments,
        views: Mapping[str, HostArray],
        shapes: Shapes,
        sizes: SizesByName,
        is_last: bool,
    ) -> Specialization | None:
        with tracer.blame(self._name):
            inputs = [tracer.argument(n, shapes[n], view.dtype) for n, view in views.items()]
        pairs: list[tuple[Term, object]] = []
        with (
            watching(self._source, arguments.statics(), self._sees_writes) as watch,
            ix.assuming(sizes),
            ix.telling_apart(None if is_last else pairs),
        ):
            trace, mapped = attempt(self._body, arguments, inputs, () if is_last else sizes)
        if trace is None:
            return None
        return Specialization(trace, watch, Range(trace, pairs, mapped), self._name)

    def _plan(self, traced: Specialization, sizes: SizesByName, library: Library) -> Found:
        hints = traced.range.hints(sizes)
        if traced.first:
            return Found(traced.first.resized(sizes, hints), traced)
        traced.first = first_plan(self._name, traced.trace, library.device, sizes, hints)
        return Found(traced.first, traced)


_everyone: weakref.WeakSet[Plans] = weakref.WeakSet()


def forget_plans() -> None:
    """Make every function choose its schedules again, because the tuning records changed."""
    with cache.lock:
        for plans in list(_everyone):
            for table in (plans._plans, plans._general, plans._abstract, plans.shortcuts):
                table.clear()
