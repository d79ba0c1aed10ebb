"""From the arguments of a call to its plan."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from tecgen.compiler.plan import SizesByName
from tecgen.errors import ForeignTensorError, KindError
from tecgen.frontend import trees
from tecgen.frontend.calls.batches import Guesser, Shapes
from tecgen.frontend.calls.compiled import Compiled
from tecgen.frontend.calls.flat import Flat
from tecgen.frontend.calls.plans import (
    Found,
    Plans,
    Specialization,
    forget_plans as forget_plans,
    remember,
)
from tecgen.frontend.interop import DISPATCHERS, cupy_calls
from tecgen.frontend.tensors import context, escapes
from tecgen.frontend.tensors.tensor import Tensor, Traced, as_tensor, node_of
from tecgen.frontend.tracing import statics, tracer
from tecgen.frontend.tracing.arguments import Arguments
from tecgen.frontend.tracing.captures import survey
from tecgen.frontend.tracing.guesses import WrongGuess
from tecgen.ir.graph import Node
from tecgen.runtime import arrays, cache, devices
from tecgen.runtime.arrays import HostArray, Library

_USABLE = 0x0101  # NumPy's flags for C-contiguous and aligned
_PLAIN = frozenset({int, bool, str, type(None)})
_entries: weakref.WeakSet[Callable[..., Any]] = weakref.WeakSet()


def is_traced(value: Any) -> bool:
    return _holds(lambda leaf: isinstance(leaf, Traced), value)


def _nodes_in(tree: Any) -> Iterator[Node]:
    yield from (node_of(x) for x in trees.leaves(tree) if isinstance(x, Tensor))


def _holds(test: Callable[[Any], bool], tree: Any) -> bool:
    if (branches := trees.branches(tree)) is None:
        return test(tree)
    return any(_holds(test, branch) for branch in branches.values())


def is_compiled(function: Any) -> bool:
    """Whether ``function`` is an op, or came from ``jit`` or ``grad``."""
    entry = function.entry if isinstance(function, Compiled) else function
    return isinstance(entry, FunctionType) and entry in _entries


class Dispatcher:
    """Calls ``body`` directly on tensors, and as a compiled kernel on arrays.

    ``prepare`` turns a call into named values, and ``body`` is traced on those. ``source`` is
    the function behind it. With a ``guesser``, batch sizes and floats come at run time where they
    can. One that ``is_implicit`` acts as if it were not compiled: it joins a trace that is under
    way even on plain arrays, and sees writes to the arrays that it closes over.
    """

    def __init__(
        self,
        name: str,
        prepare: Callable[[tuple[Any, ...], dict[str, Any]], tuple[dict[str, Any], Any]],
        body: Callable[[dict[str, Any]], Any],
        source: Any = None,
        guesser: Guesser | None = None,
        is_implicit: bool = False,
    ) -> None:
        self.name, self._prepare, self.body, self._inlines = name, prepare, body, is_implicit
        self._source, self._guesser, self.is_watched = source, guesser, source is not None
        self._plans = Plans(name, body, source, guesser, is_implicit)
        # The floats and the dataclasses that were found to be needed as they are
        self._fixed = frozenset[str]() if guesser else None

    def entry(self) -> Callable[..., Any]:
        """The public function. A repeated call on plain NumPy arrays is one dictionary look-up."""
        shortcuts, counts, ndarray = self._plans.shortcuts, cache.counts, np.ndarray

        modules, label = sys.modules, hex(id(self))

        def call(*args: Any, **kwargs: Any) -> Any:
            if "torch" in modules and modules["torch"].compiler.is_dynamo_compiling():
                from tecgen.frontend.interop import torch_compile

                return torch_compile.call(label, args, kwargs)
            key: list[Any] = [*kwargs] if kwargs else []
            inputs = []
            for value in (*args, *kwargs.values()) if kwargs else args:
                kind = type(value)
                if kind is ndarray and (value.flags.num & _USABLE) == _USABLE:
                    key += value.dtype, value.shape
                    inputs.append(id(value))
                elif kind in _PLAIN or (kind is float and value and value == value):
                    key += kind, value
                elif kind is float:
                    key += kind, statics.bits(value)
                elif kind is tuple and _PLAIN.issuperset(map(type, value)):
                    key += kind, repr(value)
                elif arrays.is_torch(value):
                    return _torch().call(self._call, shortcuts, args, kwargs)
                elif kind is getattr(modules.get("cupy"), "ndarray", None):
                    return cupy_calls.call(kind, self._call, shortcuts, args, kwargs)
                else:
                    return self._call(args, kwargs, None, inputs)
            found = shortcuts.get(signature := tuple(key))
            if found is None or (result := found(inputs)) is None:
                return self._call(args, kwargs, signature, inputs)
            counts.memory_hits += 1
            return result

        # Dynamo counts recompilations for each code object.
        call.__code__ = call.__code__.replace()
        _entries.add(call)
        DISPATCHERS[label] = self
        return call

    def with_flat(self, values: dict[str, Any]) -> tuple[Any, Flat]:
        """The result for prepared values, and the flat function of the same trace."""
        if bridge := _bridge_for(values.values()):
            traced, given = bridge.at_fixed_sizes(self, values)
            return traced.trace.structure(iter(bridge.call_flat(traced.flat, given))), traced.flat
        given, library, found, inputs = self._resolve(values, None)
        return self._run(found, given, inputs, library), found.traced.flat

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._call(args, kwargs, None, [])

    def surroundings(self, statics: Iterable[Any]) -> Collection[Any]:
        """The places that a trace would read, as the id of a table and a name in it."""
        return survey([self._source, *statics]).keys()

    def of_arrays(self, invoke: Callable[[list[Any]], Any], statics: Any) -> Dispatcher:
        """For a call of this one that ``invoke`` makes of its arrays. The rest are ``statics``."""
        source = self._source and (self._source, *trees.leaves(statics))
        guesser = self._guesser and Guesser()
        return Dispatcher(
            self.name,
            self._prepare,
            lambda x: invoke([*x.values()]),
            source,
            guesser,
            self._inlines,
        )

    def traced(self, values: Mapping[str, Any]) -> Specialization:
        return self._resolve(values, None)[2].traced

    def abstract(
        self,
        values: Mapping[str, Any],
        library: Library,
        patterns: Callable[[Mapping[str, Any]], Iterable[tuple[Shapes, SizesByName]]],
    ) -> Iterator[tuple[Specialization, list[Any], SizesByName]]:
        """Traces for arrays that hold no values, for each of some patterns of shapes that serve."""
        with tracer.blame(self.name):
            arguments = Arguments(values)
        for shapes, sizes in patterns(arguments.arrays):
            if traced := self._plans.traced(arguments, shapes, sizes, library):
                yield traced, [*arguments.arrays.values()], sizes

    def at_fixed_sizes(
        self, values: Mapping[str, Any], library: Library
    ) -> tuple[Specialization, list[Any]]:
        """The trace for arrays that hold no values, and those arrays."""

        def patterns(given: Mapping[str, Any]) -> list[tuple[Shapes, SizesByName]]:
            return [({name: tuple(map(int, x.shape)) for name, x in given.items()}, {})]

        return next(self.abstract(values, library, patterns))[:2]

    @staticmethod
    def _run(found: Found, given: list[Any], inputs: list[HostArray], library: Library) -> Any:
        plan = found.plan
        if not library.is_torch or not _torch().is_recording(given):
            return plan.structure(iter(plan.run(inputs, library)))
        outputs = _torch().recorded(found.traced.flat, lambda: plan.run(inputs, library), given)
        return plan.structure(iter(outputs))

    def _call(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], shortcut: Hashable, plain: list[int]
    ) -> Any:
        with tracer.blame(self.name):
            values, out = self._prepare(args, kwargs)
            traced = any(map(is_traced, values.values()))
            if traced and out is not None:
                raise KindError("out= cannot be used while tracing", "Return the result instead.")
        if traced:
            escapes.refuse_outside_a_trace(_nodes_in(values))
        if traced or (
            context.is_tracing() and (self._inlines or not _holds(arrays.is_array, values))
        ):
            return self.body(values)

        try:
            if bridge := _bridge_for(values.values()):
                if out is not None:
                    with tracer.blame(self.name):
                        raise KindError(
                            "out= cannot be used while a framework traces or transforms",
                            "Use the result.",
                        )
                return bridge.intercepted(self, values)
            given, library, found, inputs = self._resolve(values, out)
        except ForeignTensorError:
            if not context.is_tracing():
                raise
            return self.body(values)  # it belongs in the trace that called it
        plan = found.plan
        if out is not None:
            with tracer.blame(self.name):
                if library.is_torch and _torch().is_recording([*given, out]):
                    raise KindError("out= cannot be used with tensors that require a gradient")
                owner = arrays.library_of(out) if library.device is None else library
                plan.run_into(inputs, owner.writable_view(out, "out"), library)
            arrays.note_write(out)
            return out
        # Beyond the caller's own arrays there are only run-time scalars, which the key fixes.
        own = given if library.is_torch or library.device else inputs
        in_order = plain == [*map(id, own[: len(plain)])]
        # One array passed twice would hide that keywords came in another order.
        is_ambiguous = len(set(plain)) < len(plain) and any(map(arrays.is_array, kwargs.values()))
        if shortcut and plan.has_shortcut and in_order and not is_ambiguous:
            scalars = inputs[len(plain) :]
            if library.is_torch:
                run = _torch().shortcut(plan, found.traced.flat, scalars)
            else:
                run = plan.shortcut(scalars)
            remember(self._plans.shortcuts, shortcut, found.traced.watch.guarding(run))
        return self._run(found, given, inputs, library)

    def _resolve(
        self, values: Mapping[str, Any], out: Any
    ) -> tuple[list[Any], Library, Found, list[HostArray]]:
        """The caller's arrays, the library of the results, the plan, and what it reads."""
        fixed = self._fixed
        while True:
            with tracer.blame(self.name):
                arguments = Arguments(values, fixed=fixed)
                given = arguments.arrays
                library = devices.common_library(given | ({} if out is None else {"out": out}))
                views = {name: library.readable(array, name) for name, array in given.items()}
            try:
                found = self._plans.find(values, arguments, views, library)
            except WrongGuess as wrong:
                fixed = wrong.names.union(fixed or ())
            else:
                self._fixed = fixed
                return [*given.values()], library, found, [*views.values()]


def call_flat(flat: Flat, given: Sequence[Any]) -> Sequence[Any]:
    """On tensors, or on the arrays of any library."""
    if is_traced(given):
        return flat.applied([as_tensor(x, "an argument") for x in given])
    bridge = _bridge_for(given) or (_torch() if any(map(arrays.is_torch, given)) else None)
    outputs: Sequence[Any] = bridge.call_flat(flat, given) if bridge else flat.run(given)
    return outputs


def is_intercepted(values: Iterable[Any]) -> bool:
    return _bridge_for(values) is not None


def is_in_a_graph(array: Any) -> bool:
    """Whether a tracer of PyTorch's would keep whatever is read from it now as a constant."""
    return arrays.is_torch(array) and _torch().is_building_a_graph()


def _bridge_for(values: Iterable[Any]) -> Any:
    """The module that takes the call, if a framework is tracing or transforming it."""
    if "jax" not in sys.modules and "torch" not in sys.modules:
        return None
    given = [x for value in values for x in trees.leaves(value) if type(x) is not np.ndarray]
    if any(map(arrays.is_jax_tracer, given)):
        from tecgen.frontend.interop import jax_calls

        return jax_calls
    return _torch() if any(map(arrays.is_torch, given)) and _torch().is_intercepted(given) else None


@functools.cache
def _torch() -> Any:
    from tecgen.frontend.interop import torch_calls

    return torch_calls
