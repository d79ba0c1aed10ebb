"""From a traced program to a kernel: lower, choose, key, and only on a miss build; then load."""

import logging
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from tecgen.codegen.target import CTarget, GpuTarget, Target
from tecgen.ir import printer
from tecgen.ir.graph import Compute, Loop, Program, Region, Step
from tecgen.runtime import cache, float_mode
from tecgen.runtime.garbage import rarely_collected
from tecgen.runtime.loader import Artifact
from tecgen.schedules.choose import Choice, choose, every_choice
from tecgen.transforms import lowering
from tecgen.transforms.items.axes import is_embedded

logger = logging.getLogger("tecgen")

Chooser = Callable[[Program, Target], Sequence[Choice]]


class Pipeline:
    def __init__(
        self, name: str, traced: Program, target: Target, chooser: Chooser = choose
    ) -> None:
        types = (printer.show_type(x.shape, x.dtype) for x in traced.inputs)
        self._call, self._target = f"{name}({', '.join(types)})", target
        self.lowered = lowered_for(traced, target)
        with float_mode.standard():
            self.choices = together(self.lowered, chooser(self.lowered, target), target)

    @cached_property
    @float_mode.standard()
    def key(self) -> str:
        """It determines the code."""
        schedule = ", ".join(map(str, self.choices))
        key = f"{self._target}\n{schedule}\n{printer.show(self.lowered, numbered=True)}"
        key += "".join(choice.checked_code(self._target) for choice in every_choice(self.choices))
        for node in filter(is_embedded, self.lowered.inputs if self.lowered.loops else ()):
            key += f"\n{node.value.tobytes().hex()}"  # type: ignore[union-attr]
        if isinstance(self._target, GpuTarget):
            from tecgen.runtime.cuda import nvrtc

            key += f"\n{nvrtc.describe(self._target.architecture)}"
        return key

    @float_mode.standard()
    def kernel(self, load: Callable[[Artifact], Any]) -> Any:
        @rarely_collected()
        def built() -> Any:
            return self.build("which is not in the cache").artifact()

        compiles = cache.counts.compiles
        kernel = cache.fetch(self.key, built, load)
        if cache.counts.compiles == compiles and any(choice.log for choice in self.choices):
            logger.info("using the cached %s, with %s", self._call, self._origin())
        return kernel

    @float_mode.standard()
    def build(self, reason: str = "") -> Any:
        """The target's back end on this program. Only now is TVM imported."""
        if reason:
            logger.info("compiling %s, %s, with %s", self._call, reason, self._origin())
        if isinstance(self._target, GpuTarget):
            from tecgen.codegen.cuda.build import GpuBuild

            return GpuBuild(self.lowered, self.choices, self._target)
        if isinstance(self._target, CTarget):
            from tecgen.codegen.c.build import CBuild

            return CBuild(self.lowered, self.choices, self._target)
        from tecgen.codegen.cpu.build import CpuBuild

        return CpuBuild(self.lowered, self.choices, self._target)

    def _origin(self) -> str:
        logs = ", ".join(dict.fromkeys(choice.log for choice in self.choices if choice.log))
        origin = f"the schedule from {logs}" if logs else "the default schedule"
        return f"{origin}: {', '.join(map(str, self.choices))}"


@float_mode.standard()
@rarely_collected()
def lowered_for(traced: Program, target: Target) -> Program:
    traced = traced.without_composites()
    traced = traced.without_regions(lambda region: target.kind in region.sketch.schedules)
    if isinstance(target, CTarget):
        from tecgen.transforms.small_machines import lowered

        return lowered(traced)
    # A formula around cuSOLVER may use other primitives.
    while isinstance(target, GpuTarget) and any(map(_needs_cusolver, traced.all_steps)):
        traced = _for_cusolver(traced.with_bodies(_for_cusolver)).with_constants()
        traced = traced.without_composites()
    return lowering.lower(traced)


def together(program: Program, choices: Sequence[Choice], target: Target) -> Sequence[Any]:
    """With the stages that gain from running in blocks of rows as one."""
    if len(choices) < 2 or target.kind != "cpu":
        return choices
    from tecgen.schedules.row_blocks import in_row_blocks

    return in_row_blocks(program, choices, target)


def _for_cusolver(program: Program) -> Program:
    return program.with_primitives(
        lambda step: step.definition.for_cusolver(step) if _needs_cusolver(step) else step.results
    )


def _needs_cusolver(step: Step) -> bool:
    from tecgen.schedules.cuda import footprints

    if isinstance(step, Compute | Loop | Region) or step.definition.cusolver:
        return False
    return not step.definition.stays_in_threads and not footprints.beats_cusolver(step)
