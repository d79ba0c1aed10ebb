"""Updates outside lanes: in the old tensor's memory if that is spare, and otherwise in a copy."""

from tecgen.codegen.hints import CpuModule
from tecgen.codegen.loops import Span
from tecgen.codegen.target import Target
from tecgen.ir.graph import Compute
from tecgen.ir.scalar import Position
from tecgen.ir.updates import Update
from tecgen.schedules.cpu.maps import Map
from tecgen.schedules.cpu.primitives import lane_work
from tecgen.schedules.rule import GRAINS, CpuRule, KnobOptions, Knobs, grained
from tecgen.schedules.stage import Stage


class InPlace(CpuRule[Update]):
    """Threads share the batch, and a row is written in vectors."""

    def matches(self, stage: Update, target: Target) -> bool:
        return True

    def knobs(self, stage: Update, target: Target) -> KnobOptions:
        return {"grain": GRAINS}

    def apply(self, module: CpuModule, stage: Update, knobs: Knobs) -> None:
        old, (result,) = stage.operands[0], stage.results
        lanes = module.target.lanes(result.dtype)
        if not module.take_over(stage, 0):
            module.overlay(copy := Compute(old.axes, old.body), result)
            Map().apply(module, Stage(copy), Knobs(width=lanes, grain=knobs.grain))
        axes, batch = stage.operands[1].axes, stage.batch_shape(0)
        data = (x for x in stage.at(axes)[2:] if not isinstance(x, Position))
        along = {*stage.independent_axes}.difference(axes[: len(batch)], *(x.free for x in data))
        width = lanes if axes and axes[-1] in along else 1
        spans = [Span.whole(axis.extent) for axis in axes[len(batch) :]]
        with module.threads(grained(lane_work(stage), knobs.grain) if batch else 0) as k:
            for item in k.each(batch) if batch else [()]:
                for at in k.grid(spans[:-1]):
                    for last in ((i,) for i in k.vectors(spans[-1], width)) if spans else [()]:
                        k.run_update(stage, (*item, *at, *last))
