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
from tecgen.transforms.items.analysis import Abilities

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


def abilities_of(target: Target) -> Abilities:
    fits = functools.partial(fits_in_lanes, target)
    if not isinstance(target, GpuTarget):
        return Abilities(fits, fits, has_caches=target.kind == "cpu")
    from tecgen.schedules.cuda import footprints

    # Only a loop gains more from staying in one kernel than a matrix from a team.
    return Abilities(fits, lambda x: fits(x) and not footprints.needs_a_team(x), has_caches=False)


def grouped(program: Program, steps: Sequence[Step], target: Target) -> Iterator[Step | Chain]:
    in_chains = functools.partial(chains.grouped, program, steps, abilities_of(target))
    if isinstance(target, GpuTarget):
        from tecgen.schedules.cuda import items

        return in_chains(items.pays_in_threads, items.MAX_CHAIN_BYTES, items.outgrowing)
    if isinstance(target, CTarget):
        from tecgen.schedules.c import MAX_ITEM_BYTES

        return in_chains(lambda chain: len(chain.steps) > 1, MAX_ITEM_BYTES)
    return in_chains(chains.pays_in_lanes, target.l2_bytes // 2 // _WIDEST_GROUP)
