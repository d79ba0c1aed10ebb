"""Primitives that call LAPACK."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tecgen.ir.graph import Primitive
from tecgen.ir.index import estimate, product
from tecgen.schedules.rule import Knobs, Rule
from tecgen.schedules.target import Target

if TYPE_CHECKING:
    from tecgen.codegen.module import Module

# OpenBLAS starts threads of its own for larger matrices, and two pools would fight.
_MAX_THREADED_ELEMENTS = 8192


class Lapack(Rule[Primitive]):
    """A native loop over the batch, spread over threads while the matrices are small."""

    def matches(self, stage: Primitive, target: Target) -> bool:
        return True

    def knobs(self, stage: Primitive, target: Target) -> Knobs:
        small = estimate(product(stage.operands[0].shape[-2:])) <= _MAX_THREADED_ELEMENTS
        return {"threaded": (1, 0) if small else (0, 1)}

    def apply(self, module: Module, stage: Primitive, knobs: Any) -> None:
        rows, columns = stage.operands[0].shape[-2:]
        cycles_each = 3000 + 40 * rows * columns
        with module.threads(product(stage.batch_shape(0)) * cycles_each * knobs.threaded) as k:
            k.call_lapack(stage)
