"""A traced call as a function of arrays alone, with the transforms that frameworks ask of it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import chain, compress
from typing import Any

from tecgen.compiler.plan import Plan
from tecgen.compiler.trace import Trace
from tecgen.errors import KindError, RangeError, ShapeError
from tecgen.frontend.tensors import checks, context
from tecgen.frontend.tensors.blame import blame
from tecgen.frontend.tensors.tensor import Tensor, as_tensor, node_of
from tecgen.frontend.tracing import tracer
from tecgen.frontend.tracing.pullbacks import Linearized, variable
from tecgen.ir import graph, index as ix
from tecgen.ir.dtypes import DType, is_integer
from tecgen.ir.index import Shape
from tecgen.runtime import arrays, cache, devices
from tecgen.runtime.arrays import Library
from tecgen.runtime.cache import remember

ArrayForm = tuple[Shape, DType]
Flags = tuple[bool, ...]


def _remembered(method: Callable[..., Flat]) -> Callable[..., Flat]:
    """A framework caches by the identity of what it calls."""

    @functools.wraps(method)
    def call(self: Flat, *options: Hashable) -> Flat:
        found: Flat | None = self._derived.get(key := (method, *options))
        return found or remember(self._derived, key, method(self, *options))

    return call


class Flat:
    """Its run-time sizes are batches: one kernel serves them all. ``Plan`` explains ``lifts``."""

    def __init__(self, name: str, trace: Trace, lifts: bool = False) -> None:
        self.name, self.trace, self._lifts = name, trace, lifts
        given = [node for node in trace.program.inputs if node.value is None]
        self._names = [node.name for node in given]
        self.arguments = [*zip((x.shape for x in given), trace.argument_dtypes, strict=True)]
        self.results = [
            *zip((x.shape for x in trace.program.outputs), trace.result_dtypes, strict=True)
        ]
        self._derived: dict[Hashable, Flat] = {}
        self._plans: dict[Hashable, Plan] = {}
        self._firsts: dict[Any, Plan] = {}
        self.shortcuts: dict[Hashable, Any] = {}
        # Of a tangent: the function, and which of its arguments move.
        self._linearizes: tuple[Flat, Flags] | None = None

    def __repr__(self) -> str:
        return self.name

    # Running

    def sizes_in(self, shapes: Sequence[tuple[int, ...]]) -> dict[str, int]:
        """The run-time sizes that give the arguments these shapes."""
        traced = [shape for shape, _ in self.arguments]
        pairs = zip(chain(*traced), chain(*shapes), strict=False)
        sizes = {size.name: n for size, n in pairs if isinstance(size, ix.Symbol)}
        with ix.assuming(sizes):
            if [tuple(map(ix.estimate, shape)) for shape in traced] != [*map(tuple, shapes)]:
                raise ShapeError(f"{self.name} was traced for the shapes {traced}, not {[*shapes]}")
        return sizes

    def plan(self, shapes: Sequence[tuple[int, ...]], device: Any = None) -> Plan:
        if found := self._plans.get(key := (device, *shapes)):
            cache.counts.memory_hits += 1
            return found
        sizes = self.sizes_in(shapes)
        if device in self._firsts:
            plan = self._firsts[device].resized(sizes)
            cache.counts.memory_hits += 1
        elif device is None:
            plan = self._firsts[device] = Plan(
                self.name, self.trace, sizes=sizes, lifts=self._lifts
            )
        else:
            from tecgen.compiler.gpu_plan import GpuPlan

            plan = self._firsts[device] = GpuPlan(
                self.name, self.trace, device.number, sizes=sizes, lifts=self._lifts
            )
        remember(self._plans, key, plan)
        return plan

    def run(self, given: Sequence[Any], library: Library | None = None) -> list[Any]:
        """On arrays that hold their values. Nothing is recorded."""
        named = dict(zip((f"{x} ({n})" for n, x in enumerate(self._names)), given, strict=True))
        with blame(self.name):
            library = library or devices.common_library(named)
            views = [library.readable(array, name) for name, array in named.items()]
            for name, view, (_, dtype) in zip(self._names, views, self.arguments, strict=True):
                if view.dtype != dtype:
                    raise KindError(f"{name} was traced as {dtype}, but is {view.dtype}")
            plan = self.plan([tuple(view.shape) for view in views], library.device)
        return plan.run(views, library)

    # Transforms

    @_remembered
    def pullback(
        self, wanted: Flags, used: Flags, have_holes: bool, dtypes: Sequence[DType] = ()
    ) -> Flat:
        """From the arguments, and cotangents for the ``used`` results, to those of the ``wanted``
        arguments. The cotangents have ``dtypes``, or else their results'."""

        def body(*tensors: Tensor) -> Iterable[Tensor]:
            own, cotangents = _as_variables(tensors, wanted), iter(tensors[len(wanted) :])
            linear = Linearized([*compress(own, wanted)], [*map(node_of, self._outputs(own))])
            found = linear.pull_back([next(cotangents) if x else None for x in used], have_holes)
            return _as(found, compress(self.arguments, wanted))

        forms = [*compress(self.results, used)]
        forms = [(shape, dtypes[n] if dtypes else own) for n, (shape, own) in enumerate(forms)]
        return self._traced("backward", body, [*self.arguments, *forms])

    @_remembered
    def tangent(self, moving: Flags) -> Flat:
        """From the arguments, and tangents for the ``moving`` ones, to those of the results that
        are floats."""
        from tecgen.transforms.autodiff.forward import push_forward

        def body(*tensors: Tensor) -> Iterable[Tensor]:
            own, directions = _as_variables(tensors, moving), tensors[len(moving) :]
            outputs = [*map(node_of, compress(self._outputs(own), self.inexact))]
            inputs = [*map(node_of, compress(own, moving))]
            _, pushed = push_forward(inputs, [*map(node_of, directions)], outputs)
            return _as(map(Tensor, pushed), compress(self.results, self.inexact))

        made = self._traced("jvp", body, [*self.arguments, *compress(self.arguments, moving)])
        made._linearizes = self, moving
        return made

    @_remembered
    def transposed(self, linear: Flags, used: Flags) -> Flat:
        """From the other arguments, and cotangents for the ``used`` results, to those of the
        arguments in which it is ``linear``."""
        if self._linearizes:
            function, moving = self._linearizes
            if linear == (False,) * len(moving) + (True,) * sum(moving):
                flags = iter(used)
                return function.pullback(
                    moving, tuple(x and next(flags) for x in function.inexact), True
                )
        pullback = self.pullback(linear, used, True)
        absent = (*linear, *(False for _ in pullback.arguments[len(linear) :]))

        def body(*tensors: Tensor) -> Iterable[Tensor]:
            given = iter(tensors)
            zeros = (
                Tensor(graph.zeros_like(x)) for x in compress(pullback.trace.program.inputs, absent)
            )
            return pullback.applied([next(zeros if flag else given) for flag in absent])

        forms = [form for form, flag in zip(pullback.arguments, absent, strict=True) if not flag]
        return self._traced("transposed", body, forms)

    @_remembered
    def mapped(self, axes: tuple[int | None, ...]) -> Flat:
        """Over an axis of any length, which every result has first."""
        from tecgen.frontend.tracing.items import Items

        def body(*tensors: Tensor) -> Iterable[Tensor]:
            mapped_axes = ((n, axis) for n, axis in enumerate(axes) if axis is not None)
            items = Items({str(n): (node_of(tensors[n]), axis) for n, axis in mapped_axes})
            with context.inside() as noted:
                given = [items.tensors.get(str(n), x) for n, x in enumerate(tensors)]
                outputs = [*map(node_of, self._outputs(given))]
            batch = items.batched(outputs, noted)
            return _as((Tensor(batch.whole(x)) for x in outputs), self.results)

        count = ix.Symbol(f"items{len(self.trace.program.symbols)}")
        forms = [
            (shape if axis is None else (*shape[:axis], count, *shape[axis:]), dtype)
            for (shape, dtype), axis in zip(self.arguments, axes, strict=True)
        ]
        return self._traced("vmap", body, forms)

    def adapted(self, constants: Mapping[int, Any], dtypes: Sequence[DType]) -> Flat:
        """With values for some arguments, and other dtypes for its results."""
        if not constants and [*dtypes] == [dtype for _, dtype in self.results]:
            return self
        key = (*((n, arrays.contiguous(x, "").tobytes()) for n, x in constants.items()), *dtypes)

        def body(*tensors: Tensor) -> Iterable[Tensor]:
            given = iter(tensors)
            own = [
                as_tensor(constants[n], name) if n in constants else next(given)
                for n, name in enumerate(self._names)
            ]
            outputs = self._outputs(own)
            for x, dtype in zip(outputs, dtypes, strict=True):
                if is_integer(dtype) and dtype != x.dtype:
                    problem = f"the {x.dtype} result does not fit in {dtype} (set jax_enable_x64)"
                    checks.fail_where(node_of(x != x.astype(dtype)), RangeError, problem)
            return _as(outputs, (((), dtype) for dtype in dtypes))

        forms = [form for n, form in enumerate(self.arguments) if n not in constants]
        found: Flat | None = self._derived.get(key)
        return found or remember(self._derived, key, self._traced("", body, forms))

    @property
    def inexact(self) -> Flags:
        return tuple(dtype.kind in "fcV" for _, dtype in self.results)

    def _outputs(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        trace = self.trace
        pairs = zip(tensors, trace.program.inputs, strict=False)
        nodes = [node_of(x.astype(node.dtype)) for x, node in pairs]
        if trace.fault is None:
            return [*map(Tensor, trace.program.applied(nodes))]
        whole = graph.Program(trace.program.inputs, (*trace.program.outputs, trace.fault.codes))
        *outputs, fault = whole.applied(nodes)
        context.check(fault, *trace.failures)
        return [*map(Tensor, outputs)]

    def applied(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Within a trace."""
        return _as(self._outputs(tensors), self.results)

    def _traced(
        self,
        kind: str,
        body: Callable[..., Iterable[Tensor]],
        forms: Sequence[ArrayForm],
    ) -> Flat:
        names = [*self._names, *(f"operand{n}" for n in range(len(self._names), len(forms)))]
        inputs = [tracer.argument(name, *form) for name, form in zip(names, forms, strict=False)]
        name = f"{self.name}_{kind}" if kind else self.name
        trace = tracer.trace(lambda tensors: tuple(body(*tensors)), inputs)
        return Flat(name, trace, self._lifts)


def _as_variables(tensors: Sequence[Tensor], flags: Flags) -> list[Tensor]:
    return [variable(x) if flag else x for x, flag in zip(tensors, flags, strict=False)]


def _as(tensors: Iterable[Tensor], forms: Iterable[ArrayForm]) -> list[Tensor]:
    return [x.astype(dtype) for x, (_, dtype) in zip(tensors, forms, strict=True)]
