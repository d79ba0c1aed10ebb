"""The primitives for small matrices, as generated code with one matrix in each SIMD lane.

The algorithms know only ``Lanes`` and ``Problem``. They never branch on one matrix: a choice is a
``select``, and work that few matrices need is skipped when no lane needs it. A lane's arithmetic is
the same whatever the other lanes hold, and however many there are.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from tecgen.codegen.small import factorizations, least_squares, lu
from tecgen.codegen.small.packing import Problem, problems
from tecgen.ir.graph import Primitive

if TYPE_CHECKING:
    from tecgen.codegen.stage_builder import StageBuilder

ALGORITHMS: dict[str, Callable[..., None]] = {
    "svd": factorizations.svd,
    "svdvals": factorizations.svdvals,
    "qr": factorizations.qr,
    "eigh": factorizations.eigh,
    "pinv": least_squares.pinv,
    "lstsq": least_squares.lstsq,
    "solve": lu.solve,
    "det": lu.det,
}


def emit(k: StageBuilder, primitive: Primitive, width: int) -> None:
    for problem in problems(k, primitive, width):
        solve(problem, primitive)


def solve(problem: Problem, primitive: Primitive) -> None:
    ALGORITHMS[primitive.kind](problem, **primitive.options)
