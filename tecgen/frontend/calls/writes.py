"""Brings what a function writes to its arguments to the caller's arrays.

A kernel gives the new values as results. They are copied only once the whole call has succeeded.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tecgen.compiler.plan import Plan
from tecgen.compiler.trace import Trace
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
    """Where each output goes, as the library's kernels can write it."""
    return {
        output: devices.writable(given[n], trace.program.inputs[n].name.replace("=", ""), library)
        for n, output in trace.written.items()
    }


def results(trace: Trace, given: Sequence[Any], outputs: Sequence[Any]) -> Any:
    """A written argument that the function returns is the caller's own array."""
    if not trace.written:
        return trace.structure(iter(outputs))
    own = {output: given[number] for number, output in trace.written.items()}
    return trace.structure(own.get(number, x) for number, x in enumerate(outputs))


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
    run, written, structure = plan.shortcut(scalars, list), trace.written.items(), trace.structure
    around = [x for x in closed_over if isinstance(x, np.ndarray)]

    def call(inputs: list[HostArray]) -> Any:
        for number, _ in written:
            target, others = inputs[number], inputs[:number] + inputs[number + 1 :] + around
            if not target.flags.writeable or any(np.may_share_memory(target, x) for x in others):
                return STALE
        outputs = run(inputs)
        for number, output in written:
            inputs[number][...], outputs[output] = outputs[output], inputs[number]
        return structure(iter(outputs))

    return call
