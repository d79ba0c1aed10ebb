"""Updates outside lanes: in the old tensor's memory if that is spare, and otherwise in a copy."""

from tecgen.codegen.hints import GpuModule
from tecgen.codegen.loops import Span
from tecgen.codegen.target import BLOCK, Target
from tecgen.ir import index as ix
from tecgen.ir.updates import Update
from tecgen.schedules.cuda.maps import tabulate
from tecgen.schedules.rule import GpuRule, KnobOptions, Knobs


class UpdatePerThread(GpuRule[Update]):
    """One thread takes all the writes that could meet, in their order."""

    def matches(self, stage: Update, target: Target) -> bool:
        return True

    def knobs(self, stage: Update, target: Target) -> KnobOptions:
        return {"threads": (64, BLOCK)}

    def apply(self, module: GpuModule, stage: Update, knobs: Knobs) -> None:
        if not module.take_over(stage, 0):
            tabulate(module, stage.operands[0], stage.results[0])
        axes, apart = stage.operands[1].axes, stage.independent_axes
        shape, in_order = [x.extent for x in apart], [x for x in axes if x not in apart]
        with module.launch(ix.ceil_div(ix.product(shape), knobs.threads), knobs.threads) as k:
            for own in k.each(shape):
                for turn in k.grid([Span.whole(axis.extent) for axis in in_order]):
                    at = dict(zip((*apart, *in_order), (*own, *turn), strict=True))
                    k.run_update(stage, tuple(map(at.__getitem__, axes)))
