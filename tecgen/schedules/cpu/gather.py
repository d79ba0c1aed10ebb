"""Irregular copies."""

from tecgen.codegen.hints import CpuModule
from tecgen.codegen.loops import split_record
from tecgen.codegen.target import Target
from tecgen.ir.scalar import Load
from tecgen.schedules.rule import CpuRule, KnobOptions, Knobs
from tecgen.schedules.stage import Stage, stride
from tecgen.transforms.interior import interior_of


class Gather(CpuRule[Stage]):
    """A copy whose indices hold ``//`` or ``%`` along the last axis, so that SIMD gains nothing.

    It goes through ``te`` and TVM's scheduler, whose simplifier is good at such indices.
    """

    def matches(self, stage: Stage, target: Target) -> bool:
        if not self.competes(stage, target):
            return False
        return interior_of([stage.body], split_record(stage.axes)[0]) is None

    def competes(self, stage: Stage, target: Target) -> bool:
        axes, _ = split_record(stage.axes)
        copied = stage.body
        if not axes or not isinstance(copied, Load) or copied.guarded:
            return False
        return stride(copied, axes[-1]) is None

    def knobs(self, stage: Stage, target: Target) -> KnobOptions:
        return {}

    def apply(self, module: CpuModule, stage: Stage, knobs: Knobs) -> None:
        with module.threads(4 * stage.work) as k:
            for _, rows in k.segments(stage.output.shape[:1], 1):
                with k.scheduled(stage.output, rows) as (schedule, block):
                    if split_record(stage.axes)[1]:
                        schedule.unroll(schedule.get_loops(block)[len(stage.axes) - 1])
