"""Brings what a function writes to its arguments to the caller's arrays.

A kernel gives the new values as results. They are copied only once the whole call has succeeded.
A result that NumPy would give as a view is one, so that the caller's later writes arrive too.
"""

import operator
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tecgen.compiler.plan import Plan
from tecgen.compiler.trace import Trace, View
from tecgen.errors import KindError, OptionError
from tecgen.frontend.tracing.guards import STALE
from tecgen.runtime import arrays, devices
from tecgen.runtime.arrays import HostArray, Library


def require_apart(trace: Trace, given: Sequence[Any], closed_over: Sequence[Any] = ()) -> None:
    names = [node.name.replace("=", "") for node in trace.program.inputs[: len(given)]]
    others = [*zip(names, given, strict=True), *(("a closed-over array", x) for x in closed_over)]
    for number in trace.written:
        for other, (name, array) in enumerate(others):
            if other != number and devices.overlap(given[number], array):
                raise overlapping(names[number], name)


def overlapping(written: str, other: str) -> OptionError:
    problem = f"the function writes to {written}, which shares memory with {other}"
    return OptionError(problem, "Pass a copy for one of them.")


def destinations(trace: Trace, given: Sequence[Any], library: Library) -> dict[int, Any]:
    """The written arguments, as the library's kernels can write them."""
    return {
        n: devices.writable(given[n], trace.program.inputs[n].name.replace("=", ""), library)
        for n in trace.written
    }


def with_lasting_views(trace: Trace, closed_over: Collection[Any]) -> Trace:
    """An array that the function made itself must be new on each call."""

    def lasts(of: Any) -> bool:
        around = (x for x in closed_over if isinstance(x, np.ndarray))
        return isinstance(of, int) or any(np.may_share_memory(of, x) for x in around)

    return replace(trace, views={n: view for n, view in trace.views.items() if lasts(view.of)})


def results(trace: Trace, given: Sequence[Any], outputs: Sequence[Any]) -> Any:
    if not trace.views:
        return trace.structure(iter(outputs))
    own = list(outputs)
    for number, view in trace.views.items():
        whole = given[view.of] if isinstance(view.of, int) else view.of
        own[number] = _viewed(whole, view, own[number])
    return trace.structure(iter(own))


def _viewed(whole: Any, view: View, copy: Any) -> Any:
    """``copy`` is the kernel's result, which serves for a library that has no views."""
    if isinstance(whole, np.ndarray) and not isinstance(copy, np.ndarray | np.generic):
        return copy  # the call's results are another library's
    if view.shape is None:
        return whole
    has_views = isinstance(whole, np.ndarray) or arrays.is_torch(whole) or arrays.is_cupy(whole)
    if view.first is None or not has_views:
        if isinstance(copy, np.ndarray):
            copy.flags.writeable = False
        return copy
    whole = getattr(whole, view.part) if view.part else whole
    apart = whole.stride() if arrays.is_torch(whole) else whole.strides
    start, *strides = (sum(map(operator.mul, at, apart)) for at in (view.first, *view.steps))
    if arrays.is_torch(whole):
        is_forward = min(strides, default=0) >= 0
        start += whole.storage_offset()
        return whole.as_strided(view.shape, strides, start) if is_forward else copy
    corner = whole[(*(slice(i, i + 1) for i in view.first), ...)]
    if isinstance(whole, np.ndarray):
        return as_strided(corner, view.shape, strides, subok=True, writeable=view.is_writable)
    return type(whole)(view.shape, whole.dtype, corner.data, strides)  # CuPy's


def through_framework(
    trace: Trace, given: Sequence[Any], call: Callable[[Sequence[Any]], Sequence[Any]]
) -> Any:
    """The results of a call that PyTorch records or that a framework traces, writes included."""
    require_apart(trace, given)
    outputs = call(kept_for_backward(trace, given))
    return assigned(trace, given, outputs)


def kept_for_backward(trace: Trace, given: Sequence[Any]) -> list[Any]:
    return [arrays.frozen(x) if n in trace.written else x for n, x in enumerate(given)]


def assigned(trace: Trace, given: Sequence[Any], outputs: Sequence[Any]) -> Any:
    for number in trace.written:
        if not arrays.is_torch(given[number]):
            raise KindError(
                f"the function writes to {trace.program.inputs[number].name}, which is no tensor "
                "of PyTorch's, in a call that a framework follows",
                "Return the new values instead.",
            )
    for number, output in trace.written.items():
        given[number].copy_(outputs[output])
    return results(trace, given, outputs)


def shortcut(
    plan: Plan, trace: Trace, scalars: Sequence[HostArray], closed_over: Sequence[Any]
) -> Callable[[list[HostArray]], Any]:
    """For NumPy's arrays. It leaves whatever is unusual to the ordinary call."""
    run, written, partly = plan.shortcut(scalars, list), trace.written.items(), trace.partly_written
    around = [x for x in closed_over if isinstance(x, np.ndarray)]

    def call(inputs: list[HostArray]) -> Any:
        for number, _ in written:
            target, others = inputs[number], inputs[:number] + inputs[number + 1 :] + around
            if not target.flags.writeable or any(np.may_share_memory(target, x) for x in others):
                return STALE
        read = [x.copy() if n in partly else x for n, x in enumerate(inputs)] if partly else inputs
        outputs = run(read)
        for n, output in written:
            arrays.store(inputs[n], outputs[output], read[n] if n in partly else None)
        return results(trace, [*inputs, *scalars], outputs)

    return call
