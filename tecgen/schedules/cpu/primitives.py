"""Primitives: generated code for small matrices, and LAPACK for the rest."""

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


class MatrixPerLane(Rule[Primitive]):
    """One matrix in each SIMD lane, while that beats a call to LAPACK for each."""

    def matches(self, stage: Primitive, target: Target) -> bool:
        return max(stage.operands[0].shape[-2:]) <= 16

    def knobs(self, stage: Primitive, target: Target) -> Knobs:
        matrix = stage.operands[0]
        lanes = target.lanes(matrix.dtype)
        return {"width": (2 * lanes, lanes)}

    def apply(self, module: Module, stage: Primitive, knobs: Any) -> None:
        rows, columns = stage.operands[0].shape[-2:]
        batch = product(stage.batch_shape(0))
        work = batch * rows * columns * (min(rows, columns) + 10)
        if stage.kind in ("lstsq", "solve"):
            sides = product(stage.operands[1].shape) * (columns + 4)
            work = work + sides if stage.batch_shape(0) else sides // 4
        with module.threads(
            work if stage.batch_shape(0) or stage.kind in ("lstsq", "solve") else 0
        ) as k:
            k.solve_in_lanes(stage, knobs.width)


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
