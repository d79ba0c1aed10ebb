"""The error for a tensor that is used outside the loop or the map that it belongs to."""

from collections.abc import Iterable

from tecgen.errors import ForeignTensorError
from tecgen.frontend.tensors import context
from tecgen.ir.graph import Input, Node, Program
from tecgen.ir.loops import Placeholder


def refuse_placeholders(inputs: Iterable[Input]) -> None:
    for node in inputs:
        if isinstance(node, Placeholder):
            error = ForeignTensorError(
                f"a tensor made from {node.name} escaped the function that got it",
                "Return it from that function.",
            )
            error.line = str(node.place)
            raise error


def refuse_outside_a_trace(nodes: Iterable[Node]) -> None:
    """Within one, they may belong to a body that is still open."""
    if not context.is_tracing():
        refuse_placeholders(Program((), tuple(nodes)).with_constants().inputs)
