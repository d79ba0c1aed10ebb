"""The rules for C source, in order: plain loops, on one lane and one thread."""

from collections.abc import Sequence
from typing import Any

from tecgen.codegen.hints import CModule
from tecgen.codegen.target import Target
from tecgen.ir.graph import Primitive
from tecgen.ir.index import estimate
from tecgen.ir.updates import Update
from tecgen.schedules.chains import BUDGETS, Chain, item_code
from tecgen.schedules.cpu.maps import Cells
from tecgen.schedules.cpu.primitives import Serial
from tecgen.schedules.cpu.reduction import OuterReduction
from tecgen.schedules.cpu.triangular import Triangular
from tecgen.schedules.cpu.updates import InPlace
from tecgen.schedules.rule import KnobOptions, Knobs, Rule, Subject
from tecgen.schedules.stage import Stage
from tecgen.transforms.items.statements import Grouping

# So many bytes of one item's tensors may be worked on together.
MAX_ITEM_BYTES = 32 << 10
_MIN_STRIP, _STRIP = 32, 64


class _ForAnything(Rule[Subject, CModule]):
    def matches(self, stage: Subject, target: Target) -> bool:
        return True

    def knobs(self, stage: Subject, target: Target) -> KnobOptions:
        return {}


class PlainLoops(_ForAnything[Stage]):
    def apply(self, module: CModule, stage: Stage, knobs: Knobs) -> None:
        with module.threads(0) as k:
            for at in k.each(stage.output.shape):
                k.store(stage.output, dict(zip(stage.axes, at, strict=True)), stage.body)


class StripOfTotals(OuterReduction):
    """For a long row of results, as in a large product, whose terms would each miss the cache."""

    def matches(self, stage: Stage, target: Target) -> bool:
        return super().matches(stage, target) and estimate(stage.axes[-1].extent) >= _MIN_STRIP

    def knobs(self, stage: Stage, target: Target) -> KnobOptions:
        return {**super().knobs(stage, target), "run": (4,), "strip": (_STRIP,)}


class MatrixByMatrix(_ForAnything[Primitive]):
    """The algorithm for lanes, at any size."""

    def apply(self, module: CModule, stage: Primitive, knobs: Knobs) -> None:
        with module.threads(0) as k:
            k.solve_in_lanes(stage, 1)


class ItemByItem(_ForAnything[Chain]):
    """Each item goes through every step, and is read and written where it lies."""

    def apply(self, module: CModule, stage: Chain, knobs: Knobs) -> None:
        tables = [(x, n) for x, n in stage.passed_tables if x.results[n] not in stage.staged]
        filled = [loop.results[n] for loop, n in tables if module.take_over(loop, n)]
        code = item_code(stage, BUDGETS[0], Grouping(is_single=True, filled=filled))
        with module.threads(0) as k:
            writer = k.group(code, 1)
            for (item,) in k.each([code.item.extent]):
                writer.run_in_place(item)


RULES: dict[type, Sequence[Rule[Any, Any]]] = {
    Stage: (Cells(), Triangular(), StripOfTotals(), PlainLoops()),
    Primitive: (Serial(), MatrixByMatrix()),
    Update: (InPlace(),),
    Chain: (ItemByItem(),),
}
