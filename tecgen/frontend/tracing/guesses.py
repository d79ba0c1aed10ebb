"""Traces a function without the values of some floats and sizes, and tells if it needed them."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

from tecgen.compiler.pipeline import Trace
from tecgen.errors import ForeignTensorError, LimitError
from tecgen.frontend.tensors import context
from tecgen.frontend.tracing import tracer
from tecgen.frontend.tracing.arguments import Arguments
from tecgen.ir import graph
from tecgen.ir.dtypes import FLOAT64, INT64, real_part
from tecgen.ir.graph import Input


class WrongGuess(Exception):
    """The arguments of these names must be static."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = frozenset(names)


def attempt(
    body: Callable[[dict[str, Any]], Any],
    arguments: Arguments,
    inputs: Sequence[Input],
    sizes: Collection[str] = (),
) -> tuple[Trace | None, set[str]]:
    """The trace, or ``None`` if ``sizes`` cannot be left open; and those that vmap ran over.

    Any failure may come from a guess, so only one with no guess left is the function's own.
    """
    guesses, trace = context.Guesses(frozenset([*arguments.floats, *sizes])), None
    try:
        trace = tracer.trace(lambda tensors: body(arguments.filled(tensors)), inputs, guesses)
    except (LimitError, ForeignTensorError):
        raise
    except Exception:
        if not (sizes or arguments.floats or arguments.objects):
            raise
        if not sizes and not guesses.demanded:
            raise WrongGuess(arguments.floats or arguments.objects) from None
    for name in guesses.as_arrays & guesses.names:
        if trace and _has_narrow(trace, "fc" if name in arguments.floats else "iufc"):
            guesses.demanded.add(name)
    if floats := guesses.demanded.intersection(arguments.floats):
        raise WrongGuess(floats)
    return None if guesses.demanded else trace, guesses.batches


def _has_narrow(trace: Trace, kinds: str) -> bool:
    """Only beside such dtypes does it matter whether a number is Python's or NumPy's."""
    made = (node for step in trace.program.all_steps for node in graph.writes(step))
    dtypes = {node.dtype for node in (*trace.program.inputs, *made)}
    return any(dtype.kind in kinds and real_part(dtype) not in (INT64, FLOAT64) for dtype in dtypes)
