"""Whether a user's function gives the right results."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from tecgen.codegen.target import host_target
from tecgen.compiler.pipeline import lowered_for
from tecgen.compiler.plan import Plan
from tecgen.compiler.trace import Trace
from tecgen.frontend.calls.function import trace_specs
from tecgen.frontend.tracing import tracer
from tecgen.runtime import arrays
from tecgen.runtime.arrays import HostArray
from tecgen.schedules.choose import plainest_choices
from tecgen.tools.bench import functions, peers
from tecgen.tools.bench.cases import Case
from tecgen.tools.reference import Reference


def is_right(case: Case) -> bool:
    """Every element must match the baseline's, or without one that of the plainest loops.

    A sample must also match the interpreter's, where that is affordable.
    """
    function, operands = functions.timed(case), case.data()
    trace = trace_specs(function, operands, "bench")
    is_written = trace.written.__contains__
    results = _leaves(function(*(x.copy() if is_written(n) else x for n, x in enumerate(operands))))
    trace = trace_specs(function, operands, "bench", on_copies=True) if trace.written else trace
    program = trace.program.without_composites().without_regions()

    @functools.cache
    def plain() -> Plan:
        return Plan("plain", Trace(program, tuple, ()), plainest_choices)

    def run(others: Sequence[HostArray]) -> list[HostArray]:
        if case.baseline:
            return _leaves(peers.prepare("baseline", case, [*others])())
        return _leaves(plain().run(others, arrays.NUMPY))

    if [x.shape for x in run(operands)] != [x.shape for x in results]:
        return False

    def run_alike(others: Sequence[HostArray]) -> list[HostArray]:
        return [x.astype(y.dtype) for x, y in zip(run(others), results, strict=True)]

    with warnings.catch_warnings(action="ignore"):
        reference = Reference(program, lowered_for(program, host_target()), operands, run_alike)
    return reference.accepts(results) and not reference.is_disputed


def _leaves(tree: Any) -> list[HostArray]:
    return [*map(np.asarray, tracer.tensors_in(tree))]
