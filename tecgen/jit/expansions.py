"""Rewrites primitives that are too large for a GPU's threads with cuSOLVER's routines."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from tecgen.ir.graph import Node, Primitive, Program, Step
from tecgen.jit import tracing
from tecgen.jit.tensor import Tensor, node_of
from tecgen.schedules.cuda import items

Formula = TypeVar("Formula", bound=Callable[..., Sequence[Tensor]])
_FORMULAS: dict[str, Callable[..., Sequence[Tensor]]] = {}


def expansion(kind: str) -> Callable[[Formula], Formula]:
    """Register ``formula(*operands, **options)``, which gives a primitive's results."""

    def register(formula: Formula) -> Formula:
        _FORMULAS[kind] = formula
        return formula

    return register


def expanded(program: Program) -> Program:
    def results_of(step: Primitive) -> Sequence[Node]:
        if not _is_large(step):
            return step.results
        return [*map(node_of, _FORMULAS[step.kind](*map(Tensor, step.operands), **step.options))]

    def once(_: Sequence[Tensor]) -> list[Tensor]:
        return [*map(Tensor, program.with_primitives(results_of).outputs)]

    # A formula may use other primitives.
    while any(map(_is_large, program.steps)):
        program = tracing.trace(once, program.inputs).program
    return program


def _is_large(step: Step) -> bool:
    return isinstance(step, Primitive) and step.kind in _FORMULAS and not items.suits_a_thread(step)
