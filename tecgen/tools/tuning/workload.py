"""What is tuned: a traced program, and data to run it on."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tecgen.errors import KindError, OptionError
from tecgen.frontend.calls.function import Spec, trace_as_called
from tecgen.frontend.tensors.blame import blame
from tecgen.ir import graph
from tecgen.ir.graph import Input, Program
from tecgen.ir.index import estimate, show
from tecgen.ir.scalar import Reducer
from tecgen.runtime import devices
from tecgen.runtime.arrays import HostArray
from tecgen.tools.bench.cases import Case


@dataclass(frozen=True)
class Workload:
    label: str
    program: Program
    make_operands: Callable[[], list[HostArray]]
    peer: Case | None = None  # the same call, for NumPy


def of_call(
    function: Callable[..., Any],
    specs: Sequence[Any],
    name: str = "",
    peer: Case | None = None,
    caller: str = "tune",
) -> Workload:
    """``function`` on the example arrays among ``specs``, and on random data for each ``Spec``."""
    with blame(caller):
        if not callable(function):
            raise KindError(f"a function is needed, not {function!r}")
    trace, given = trace_as_called(function, specs, caller)
    program = trace.checked
    if all(0 in node.shape for node in program.outputs):
        raise OptionError(f"the results are empty, so there is nothing to {caller}")
    pairs = zip(program.inputs, trace.argument_dtypes, strict=False)
    inputs = [Input(node.name, node.shape, dtype) for node, dtype in pairs]
    name = name or str(getattr(function, "__name__", "function"))
    types = (f"{node.dtype}:{','.join(map(show, node.shape))}" for node in inputs)
    make_operands = functools.partial(_operands, program, inputs, given)
    return Workload(" ".join([name, *types]), program, make_operands, peer)


def _operands(program: Program, inputs: Sequence[Input], given: Sequence[Any]) -> list[HostArray]:
    # The benchmark's data for `prod` are near 1: others underflow, and would time the slow path.
    expressions = (node for step in program.all_steps for node in graph.expressions(step))
    multiplies = any(r.reducer is Reducer.PROD for node in expressions for r in node.reductions)
    pairs = list(zip(inputs, given, strict=True))
    forms = [(n.dtype.name, tuple(map(estimate, n.shape))) for n, x in pairs if isinstance(x, Spec)]
    try:
        random = iter(Case("prod" if multiplies else "", tuple(forms)).data())
    except (MemoryError, ValueError) as error:
        raise OptionError(f"the operands do not fit in memory: {error}") from None
    values = [next(random) if isinstance(x, Spec) else _on_host(x, n.name) for n, x in pairs]
    return [x.view(node.dtype) for x, node in zip(values, program.inputs, strict=False)]


def _on_host(example: Any, name: str) -> HostArray:
    """Only its values count, so it may be a model's parameter."""
    return devices.common_library({name: example}).on_host(example, name)
