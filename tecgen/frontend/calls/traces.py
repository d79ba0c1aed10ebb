"""The traces of one function, by signature.

A function is always traced with the values that its call has. If it has floats, or closes over
arrays that are large or have changed, it is traced once more with tensors in their place. That
trace serves all their values, but is kept only if the function could not tell the difference.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tecgen.compiler.trace import Trace
from tecgen.errors import ShapeError, UsageError
from tecgen.frontend.calls import writes
from tecgen.frontend.calls.flat import Flat
from tecgen.frontend.tensors import context
from tecgen.frontend.tensors.blame import blame
from tecgen.frontend.tensors.numbers import WeakNumber
from tecgen.frontend.tensors.sharing import like_an_argument
from tecgen.frontend.tensors.tensor import Tensor, node_of
from tecgen.frontend.tracing import attempts, effects, generators, stand_ins, statics, tracer
from tecgen.frontend.tracing.arguments import Arguments
from tecgen.frontend.tracing.captures import Probe
from tecgen.frontend.tracing.guards import Guards, State
from tecgen.ir import graph
from tecgen.ir.dtypes import FLOAT64, real_part
from tecgen.ir.graph import Input
from tecgen.ir.index import Shape
from tecgen.runtime import cache
from tecgen.runtime.arrays import HostArray, Library

# The shape to trace with and the dtype of each array, by its name
Forms = Mapping[str, tuple[Shape, Any]]
# A smaller array is quicker compared on each call than it could be worked on.
_MIN_HIDDEN_BYTES = 16 << 10
_HIDDEN = "closed_over"
# What must still be as it was, and what then runs a call on its arrays
Shortcut = tuple[list[tuple[Probe, Any]], Callable[[list[Any]], Any]]


class Specialization(NamedTuple):
    """After the call's arrays it takes the ``floats`` of these names, what ``places`` hold, and a
    seed from each of the ``sources``, where a name stands for an argument."""

    flat: Flat
    guards: Guards
    floats: Sequence[str] = ()
    places: Sequence[Probe] = ()
    sources: Sequence[Any] = ()

    def hidden(self, arguments: Arguments) -> list[HostArray]:
        values = [*map(arguments.floats.get, self.floats), *(read() for read in self.places)]
        values += (generators.seed_from(x, arguments.generators) for x in self.sources)
        return [*map(np.asarray, values)]

    @property
    def draws(self) -> bool:
        return bool(self.sources or self.flat.trace.draws.last_state)


@dataclass
class _Family:
    """The traces of one signature, by the floats that each has fixed."""

    traces: dict[Hashable, Specialization] = field(default_factory=dict)
    # The names of floats and the keys of places: those that come at run time, and those that have
    # had their chance
    moving: frozenset[Hashable] = frozenset()
    tried: frozenset[Hashable] = frozenset()
    last: tuple[Mapping[str, float], State] | None = None

    def options(
        self, floats: Mapping[str, float], state: State, arrays: Mapping[Hashable, HostArray]
    ) -> list[frozenset[Hashable]]:
        """What to try stand-ins for, the most first. ``arrays`` are in the places that allow it."""
        last, self.last = self.last, (floats, state)
        if last is None:
            large = frozenset(key for key, x in arrays.items() if x.nbytes >= _MIN_HIDDEN_BYTES)
            return [*dict.fromkeys([large.union(floats), large, frozenset(floats)])]
        earlier, before = last
        changed = {n for n, x in floats.items() if statics.bits(x) != statics.bits(earlier[n])}
        moved = (
            key for key in arrays if key not in before.captures.places or before.has_moved(key)
        )
        fresh = frozenset([*changed, *moved]) - self.tried
        self.tried |= fresh
        return [*dict.fromkeys([self.moving | fresh, self.moving])]


class Traces:
    """``body`` is traced on named values. ``source`` is the function behind it: when something
    that it reads changes, it is traced again. Only with ``has_stand_ins`` does ``body`` call that
    through a ``Call``, which finds its copy."""

    def __init__(
        self, name: str, body: Callable[[dict[str, Any]], Any], source: Any, has_stand_ins: bool
    ) -> None:
        self._name, self._body, self._source = name, body, source
        self._has_stand_ins = has_stand_ins
        self._families: dict[Hashable, _Family] = {}
        self.shortcuts: dict[Hashable, Shortcut] = {}
        with cache.lock:
            _everyone.add(self)

    def find(
        self, arguments: Arguments, forms: Forms, library: Library, must_repeat: str = ""
    ) -> Specialization:
        """``must_repeat`` names what will run the trace without Python, if anything will."""
        mode = library.records_gradients(), library.device, must_repeat
        key = arguments.key(), mode, *forms.values()
        family = self._families.get(key) or cache.remember(self._families, key, _Family())
        for moving in (family.moving, ()):
            if (found := family.traces.get(_fixed(arguments, moving))) and found.guards.holds():
                return found
        with blame(self._name):
            inputs = [tracer.argument(name, *form) for name, form in forms.items()]

        def trace(outside: Sequence[Any] = ()) -> Trace:
            return tracer.trace(lambda x: self._body(arguments.filled(x)), inputs, None, outside)

        if self._source is None:
            found = Specialization(
                Flat(self._name, writes.with_lasting_views(trace(), ())), Guards()
            )
        else:
            roots = {"": self._source} | arguments.statics
            with effects.silent_in(must_repeat or "a GPU's program" * bool(library.device)):
                made, state, tests, may_be_kept, attempt = effects.watched(
                    trace, roots, must_repeat
                )
            made = writes.with_lasting_views(made, state.captures.arrays.values())
            found = Specialization(Flat(self._name, made, lifts=True), Guards(state))
            if may_be_kept and self._has_stand_ins and not (must_repeat or tests):
                with attempts.like(attempt):
                    found = self._general(family, arguments, state, library, found.flat) or found
            names = {id(x): name for name, x in arguments.generators.items()}
            sources = [names.get(id(x), x) for x in found.flat.trace.draws.sources]
            found = found._replace(sources=sources)
            # Of one that is closed over too, the trace cannot tell which way it was reached.
            may_be_kept &= all(state.captures.parents[key] == {"root"} for key in names)
            for test in tests:
                found.guards.require(test)
            if not may_be_kept:
                found.guards.never()
            found.guards.has_tensors = bool(tests)
        cache.remember(family.traces, _fixed(arguments, found.floats), found)
        return found

    def _general(
        self,
        family: _Family,
        arguments: Arguments,
        state: State,
        library: Library,
        exact: Flat,
    ) -> Specialization | None:
        if state.captures.tells_types or exact.trace.printed:
            return None
        places = state.captures.places
        found = {
            key: np.asarray(places[key].value) for key in stand_ins.replaceable(state.captures)
        }
        # A GPU's kernel takes no array of the host's, but for a scalar.
        arrays = {key: x for key, x in found.items() if library.device is None or not x.ndim}
        for moving in family.options(arguments.floats, state, arrays):
            floats = [name for name in arguments.floats if name in moving]
            hidden = [key for key in arrays if key in moving]
            if (floats or hidden) and (
                made := self._trial(arguments, state, floats, hidden, exact)
            ):
                family.moving, guards = moving, Guards(state, hidden)
                for key in hidden:  # no copy of such an array is needed any more
                    state.contents.pop(id(places[key].value), None)
                return Specialization(made, guards, floats, [places[key].read for key in hidden])
        return None

    def _trial(
        self,
        arguments: Arguments,
        state: State,
        floats: Sequence[str],
        hidden: Sequence[Hashable],
        exact: Flat,
    ) -> Flat | None:
        values = [state.captures.places[key].value for key in hidden]
        inputs = [*exact.trace.program.inputs[: len(arguments.arrays)]]
        inputs += (Input(name, (), FLOAT64) for name in floats)
        inputs += (Input(_HIDDEN, np.shape(x), np.asarray(x).dtype) for x in values)
        trial = context.SecondTrace()

        def body(tensors: Sequence[Tensor]) -> Any:
            given, rest = tensors[: len(arguments.arrays)], iter(tensors[len(arguments.arrays) :])
            numbers = {name: WeakNumber(node_of(next(rest))) for name in floats}
            own = dict(zip(hidden, map(_standing_for, values, rest), strict=True))
            trial.rebound = stand_ins.rebound(
                state.captures, [self._source, *arguments.statics.values()], own
            )
            return self._body(arguments.filled(given, numbers, trial.rebound))

        try:
            traced = tracer.trace(body, inputs, trial, state.captures.generators)
        except Exception:  # the function needs a value, or does what a tensor cannot
            return None
        traced = writes.with_lasting_views(traced, state.captures.arrays.values())
        made = Flat(self._name, traced, lifts=True)
        facts = [(x.results, *_outline(x.trace)) for x in (made, exact)]
        is_widened = trial.has_strong_floats and _has_narrow(exact.trace)
        return made if facts[0] == facts[1] and not is_widened else None


def _fixed(arguments: Arguments, moving: Collection[Hashable]) -> Hashable:
    return (*(name in moving or statics.bits(x) for name, x in arguments.floats.items()),)


def _standing_for(value: Any, x: Tensor) -> Tensor:
    if type(value) is float:
        return WeakNumber(node_of(x))
    like_an_argument(x, isinstance(value, np.generic), True, False)
    return x


def _outline(trace: Trace) -> tuple[Any, ...]:
    """A stand-in must not become a bound or the test of a raise: that adds a loop or a check."""
    loops = [step.name for step in trace.program.all_steps if isinstance(step, graph.Loop)]
    checks = [
        x for x in trace.failures if x.kind is ShapeError or not issubclass(x.kind, UsageError)
    ]
    return trace.written, trace.warnings, loops, checks


def _has_narrow(trace: Trace) -> bool:
    """Only beside such floats does it matter whether another is Python's or NumPy's."""
    made = (node for step in trace.program.all_steps for node in graph.writes(step))
    dtypes = {node.dtype for node in (*trace.program.inputs, *made)}
    return any(dtype.kind in "fc" and real_part(dtype) != FLOAT64 for dtype in dtypes)


_everyone: weakref.WeakSet[Traces] = weakref.WeakSet()


def forget_plans() -> None:
    """Make every function choose its schedules again, because the tuning records changed."""
    with cache.lock:
        for traces in list(_everyone):
            traces._families.clear()
            traces.shortcuts.clear()
