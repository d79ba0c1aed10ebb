"""What differs from one kind of target to another: its rules, and how it groups steps."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from tecgen.codegen.target import CTarget, GpuTarget, Target
from tecgen.ir.graph import Primitive, Program, Region, Step
from tecgen.ir.updates import Update
from tecgen.schedules import chains, cpu
from tecgen.schedules.chains import Chain
from tecgen.schedules.rule import Rule
from tecgen.schedules.stage import Stage
from tecgen.schedules.stepwise import StageByStage, Turns

# The items in a group of a chain, at the widest default.
_WIDEST_GROUP = 16


Schedulable: TypeAlias = Stage | Primitive | Chain | Turns


def rules_for(subject: Schedulable, target: Target) -> Sequence[Rule[Any, Any]]:
    """In order of preference."""
    if isinstance(subject, Turns):
        return (StageByStage(),)
    if isinstance(subject, Region):
        from tecgen.schedules.user.rule import UserSchedule

        return (UserSchedule(),)
    if isinstance(target, GpuTarget):
        from tecgen.schedules import cuda

        return cuda.RULES[type(subject)]
    if isinstance(target, CTarget):
        from tecgen.schedules import c

        return c.RULES[type(subject)]
    return cpu.RULES[type(subject)]


def fits_in_lanes(target: Target, step: Primitive) -> bool:
    if isinstance(step, Update) or isinstance(target, CTarget):
        return True
    # The last rule is that for a library's routines.
    return any(rule.matches(step, target) for rule in rules_for(step, target)[:-1])


def grouped(program: Program, steps: Sequence[Step], target: Target) -> Iterator[Step | Chain]:
    fits = functools.partial(fits_in_lanes, target)
    if isinstance(target, GpuTarget):
        from tecgen.schedules.cuda import footprints, items

        def joins(step: Primitive) -> bool:
            """Only a loop gains more from staying in one kernel than a matrix from a team."""
            return fits(step) and not footprints.needs_a_team(step)

        pays, room = items.pays_in_threads, items.MAX_CHAIN_BYTES
        return chains.grouped(program, steps, fits, pays, room, joins, items.outgrowing)
    if isinstance(target, CTarget):
        from tecgen.schedules.c import MAX_ITEM_BYTES

        return chains.grouped(program, steps, fits, lambda x: len(x.steps) > 1, MAX_ITEM_BYTES)
    room = target.l2_bytes // 2 // _WIDEST_GROUP
    return chains.grouped(program, steps, fits, chains.pays_in_lanes, room)
