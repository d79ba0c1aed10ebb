"""From the arguments of a call to its plan."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from tecgen.compiler.plan import BATCH
from tecgen.errors import ForeignTensorError, KindError
from tecgen.frontend import trees
from tecgen.frontend.calls import bridges
from tecgen.frontend.calls.compiled import Compiled
from tecgen.frontend.calls.flat import Flat
from tecgen.frontend.calls.resolved import Resolved
from tecgen.frontend.calls.traces import Specialization, Traces, forget_plans as forget_plans
from tecgen.frontend.tensors import context, escapes
from tecgen.frontend.tensors.blame import blame
from tecgen.frontend.tensors.tensor import Tensor, Traced, as_tensor, node_of
from tecgen.frontend.tracing import statics
from tecgen.frontend.tracing.arguments import Arguments
from tecgen.frontend.tracing.captures import Captures
from tecgen.frontend.tracing.guards import STALE, is_same
from tecgen.ir.graph import Node
from tecgen.ir.index import Shape
from tecgen.runtime import arrays, cache, devices
from tecgen.runtime.arrays import Library

# The arguments of a call -> the axis that vmap maps, for each array by its name
MappedAxes = Callable[[Mapping[str, Any]], Mapping[str, int]]
_USABLE = 0x0101  # NumPy's flags for C-contiguous and aligned
_PLAIN = frozenset({int, bool, str, type(None)})
_SCALARS = frozenset(np.dtype(code).type for code in "?bBhHiIlLqQefdFD")
_entries: weakref.WeakSet[Callable[..., Any]] = weakref.WeakSet()


def is_traced(value: Any) -> bool:
    return _holds(lambda leaf: isinstance(leaf, Traced), value)


def _nodes_in(tree: Any) -> Iterator[Node]:
    yield from (node_of(x) for x in trees.leaves(tree) if isinstance(x, Tensor))


def _holds(test: Callable[[Any], bool], tree: Any) -> bool:
    if type(tree) is np.ndarray or (branches := trees.branches(tree)) is None:
        return test(tree)
    return any(_holds(test, branch) for branch in branches.values())


def is_compiled(function: Any) -> bool:
    """Whether ``function`` is an op, or came from ``jit`` or ``grad``."""
    entry = function.entry if isinstance(function, Compiled) else function
    return isinstance(entry, FunctionType) and entry in _entries


class Dispatcher:
    """Calls ``body`` directly on tensors, and as a compiled kernel on arrays.

    ``prepare`` turns a call into named values, and ``body`` is traced on those. ``source`` is
    the function behind it. One that ``is_implicit`` acts as if it were not compiled: it joins a
    trace that is under way even on plain arrays. ``Traces`` explains ``has_stand_ins``. ``runs``
    takes the place of ``Resolved.run``, for every call.
    """

    def __init__(
        self,
        name: str,
        prepare: Callable[[tuple[Any, ...], dict[str, Any]], tuple[dict[str, Any], Any]],
        body: Callable[[dict[str, Any]], Any],
        source: Any = None,
        mapped_axes: MappedAxes = lambda _: {},
        is_implicit: bool = False,
        has_stand_ins: bool = False,
        runs: Callable[[Resolved], Any] | None = None,
    ) -> None:
        self._runs = runs
        self.name, self._prepare, self.body, self._inlines = name, prepare, body, is_implicit
        self._source, self._mapped_axes, self.is_watched = source, mapped_axes, source is not None
        self._traces, self._keeps_objects = Traces(name, body, source, has_stand_ins), False

    def entry(self) -> Callable[..., Any]:
        """The public function. A repeated call on plain arrays is one dictionary look-up."""
        shortcuts, counts, ndarray = self._traces.shortcuts, cache.counts, np.ndarray
        modules, label = sys.modules, hex(id(self))

        def call(*args: Any, **kwargs: Any) -> Any:
            if "torch" in modules and modules["torch"].compiler.is_dynamo_compiling():
                return bridges.LOADERS["dynamo"]().call(label, args, kwargs)
            key: list[Any] = [*kwargs] if kwargs else []
            inputs, bridge = [], None
            for value in (*args, *kwargs.values()) if kwargs else args:
                kind: Any = type(value)
                if kind is ndarray and (value.flags.num & _USABLE) == _USABLE:
                    key += value.dtype, value.shape
                    inputs.append(value)
                elif kind in _PLAIN or (kind is float and value and value == value):
                    key += kind, value
                elif kind is float:
                    key += kind, statics.bits(value)
                elif kind in _SCALARS:
                    key.append(kind)
                    inputs.append(np.asarray(value))
                elif kind is tuple and _PLAIN.issuperset(map(type, value)):
                    key += kind, repr(value)
                else:
                    if (own := bridges.for_quick_calls(kind)) and own is not bridge:
                        bridge, mode = own, own.quick_mode()
                    if not own or mode is None or (form := own.quick_form(value)) is None:
                        return self._call(args, kwargs, None, inputs)
                    key += mode, form
                    inputs.append(value)
            if found := shortcuts.get(signature := tuple(key)):
                for read, held in found[0]:  # `Guards.holds`, written out to save a call
                    if (now := read()) is not held and not is_same(now, held):
                        break
                else:
                    if (result := found[1](inputs)) is not STALE:
                        counts.memory_hits += 1
                        return result
            return self._call(args, kwargs, signature, inputs)

        # Dynamo counts recompilations for each code object.
        call.__code__ = call.__code__.replace()
        _entries.add(call)
        bridges.DISPATCHERS[label] = self
        return call

    def with_flat(self, values: dict[str, Any]) -> tuple[Any, Flat, list[Any]]:
        """The result for prepared values, the same trace's flat function, and its arguments."""
        if bridge := bridges.intercepting(values.values()):
            (flat, *_), given = bridge.abstract(self, values)
            return flat.trace.structure(iter(bridge.call_flat(flat, given))), flat, given
        call = self._resolve(values, None)
        return call.run(), call.traced.flat, call.given

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._call(args, kwargs, None, [])

    def places(self, statics: Iterable[Any]) -> Collection[Any]:
        """The places that a trace would read, as a holder's id and a name. Items have no name."""
        places = Captures({"": self._source, "*": (*statics,)}).places
        return {(holder, None if isinstance(name, tuple) else name) for holder, name in places}

    def of_arrays(self, invoke: Callable[[list[Any]], Any], statics: Any) -> Dispatcher:
        """For a call of this one that ``invoke`` makes of its arrays. The rest are ``statics``."""
        source = self._source and (self._source, *trees.leaves(statics))
        return Dispatcher(
            self.name,
            self._prepare,
            lambda x: invoke([*x.values()]),
            source,
            is_implicit=self._inlines,
        )

    def abstract(
        self, values: Mapping[str, Any], library: Library, shapes: Mapping[str, Shape] | None = None
    ) -> tuple[Specialization, list[Any]]:
        """The trace for arrays that hold no values, at their ``shapes``; and those arrays."""
        with blame(self.name):
            arguments = Arguments(values, keeps_objects=True)
        given = arguments.arrays
        shapes = shapes or {name: tuple(map(int, x.shape)) for name, x in given.items()}
        forms = {name: (shapes[name], x.dtype) for name, x in given.items()}
        traced = self._traces.find(arguments, forms, library, "a framework's graph")
        if traced.sources:
            raise KindError(
                f"{self.name} draws random numbers, which a framework's graph has no seed for",
                "Pass an array with a seed, and draw from np.random.default_rng(seed).",
            )
        return traced, [*given.values()]

    def _call(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], shortcut: Hashable, plain: list[Any]
    ) -> Any:
        with blame(self.name):
            values, out = self._prepare(args, kwargs)
            traced = any(map(is_traced, values.values()))
            if traced and out is not None:
                raise KindError("out= cannot be used while tracing", "Return the result instead.")
        if traced:
            escapes.refuse_outside_a_trace(_nodes_in(values))
        if traced or (context.is_tracing() and self._joins_the_trace(values)):
            return self.body(values)

        try:
            if bridge := bridges.intercepting(values.values()):
                if out is not None:
                    with blame(self.name):
                        raise KindError(
                            "out= cannot be used while a framework traces or transforms",
                            "Use the result.",
                        )
                return bridge.intercepted(self, values)
            call = self._resolve(values, out)
        except ForeignTensorError:
            if not context.is_tracing():
                raise
            return self.body(values)  # it belongs in the trace that called it
        if out is not None:
            with blame(self.name):
                return call.run_into(out)
        if self._runs:
            return self._runs(call)
        if shortcut and (run := call.shortcut(plain, kwargs)):
            cache.remember(self._traces.shortcuts, shortcut, run)
        return call.run()

    def _joins_the_trace(self, values: dict[str, Any]) -> bool:
        """Otherwise a call on arrays within a trace gets a kernel of its own."""
        if self._inlines or context.current().trial or not _holds(arrays.is_array, values):
            return True
        return bool(self._source and Captures({"": self._source}).tensors)

    def _resolve(self, values: Mapping[str, Any], out: Any, **how: bool) -> Resolved:
        """``how`` has options for ``Arguments``."""
        how = {"keeps_objects": self._keeps_objects} | how
        with blame(self.name):
            arguments = Arguments(values, arrays.is_array, **how)
            given = arguments.arrays
            library = devices.common_library(given | ({} if out is None else {"out": out}))
            for name, array in given.items() if self.is_watched else ():
                arrays.require_plain_arithmetic(array, name)
            views = {name: library.readable(array, name) for name, array in given.items()}
        shapes = _with_a_batch({n: x.shape for n, x in views.items()}, self._mapped_axes(values))
        forms = {name: (shapes[name], view.dtype) for name, view in views.items()}
        try:
            traced = self._traces.find(arguments, forms, library)
        except KindError:
            if how["keeps_objects"] or not arguments.has_objects:
                raise
            # It may need the values of their arrays, as of a mask.
            call, self._keeps_objects = self._resolve(values, out, keeps_objects=True), True
            return call
        if traced.flat.trace.written and len({*map(id, given.values())}) < len(given):
            return self._resolve(values, out, **how, merges=True)
        if traced.draws and context.is_tracing():
            raise ForeignTensorError("its draws belong to the trace that called it")
        hidden = traced.hidden(arguments)
        inputs = [*views.values(), *hidden]
        plan = traced.flat.plan([x.shape for x in inputs], library.device)
        return Resolved([*given.values(), *hidden], library, traced, plan, inputs)


def _with_a_batch(shapes: dict[str, Shape], axes: Mapping[str, int]) -> dict[str, Shape]:
    """A mapped function cannot see the length of its batch, so one trace serves them all."""
    axes = axes and {name: axis for name, axis in axes.items() if name in shapes}
    if not axes or len({shapes[name][axis] for name, axis in axes.items()}) > 1:
        return shapes
    return shapes | {n: (*shapes[n][:a], BATCH, *shapes[n][a + 1 :]) for n, a in axes.items()}


def call_flat(flat: Flat, given: Sequence[Any]) -> Sequence[Any]:
    """On tensors, or on the arrays of any library."""
    if is_traced(given):
        return flat.applied([as_tensor(x, "an argument") for x in given])
    bridge = bridges.intercepting(given) or (
        bridges.of("torch") if any(map(arrays.is_torch, given)) else None
    )
    outputs: Sequence[Any] = bridge.call_flat(flat, given) if bridge else flat.run(given)
    return outputs
