"""Differentiation while tracing: the reverse walk, on tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tecgen.frontend import trees
from tecgen.frontend.tensors.tensor import Tensor, as_tensor, is_in_order, node_of
from tecgen.ir import graph
from tecgen.ir.graph import Node, Program


def variable(x: Tensor) -> Tensor:
    """``x`` under a new identity, so that other uses of it count as constants."""
    copy = graph.view(node_of(x))
    return Tensor(graph.Independent(copy.axes, copy.body), is_row_major=is_in_order(x))


class Linearized:
    """``outputs`` and their derivatives by ``variables``. ``aux`` shares their work."""

    def __init__(
        self, variables: Sequence[Tensor], outputs: Sequence[Node], aux: Any = None
    ) -> None:
        from tecgen.transforms.autodiff.reverse import Tape

        self._others = [x for x in trees.leaves(aux) if isinstance(x, Tensor)]
        self._tape = Tape([*map(node_of, variables)], [*outputs, *map(node_of, self._others)])
        found = map(Tensor, self._tape.outputs)
        self.outputs = [next(found) for _ in outputs]
        self.aux = trees.mapped(lambda x: next(found) if isinstance(x, Tensor) else x, aux)

    def pull_back(self, cotangents: Sequence[Tensor | None], have_holes: bool = False) -> Any:
        """With ``have_holes``, a zero cotangent adds nothing, not even NaN."""
        from tecgen.transforms.autodiff.scatter import Share

        shares = [
            None
            if g is None
            else Share(node_of(as_tensor(g, "cotangent").astype(out.dtype)), have_holes)
            for g, out in zip(cotangents, self.outputs, strict=True)
        ]
        return tuple(map(Tensor, self._tape.pull_back(shares + [None] * len(self._others))))


def pull_back_program(
    program: Program,
    arguments: Sequence[Tensor],
    cotangents: Sequence[Tensor | None],
    wanted: Sequence[bool],
    have_holes: bool,
) -> Any:
    """The cotangents of the ``wanted`` arguments of a program that was traced earlier."""
    arguments = [as_tensor(x, "an argument") for x in arguments]
    arguments = [variable(x) if wants else x for x, wants in zip(arguments, wanted, strict=True)]
    outputs = program.applied([node_of(x) for x in arguments])
    variables = [x for x, wants in zip(arguments, wanted, strict=True) if wants]
    return Linearized(variables, outputs).pull_back(cotangents, have_holes)
