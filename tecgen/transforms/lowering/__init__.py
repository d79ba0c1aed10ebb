"""Rewrites a traced program into the one that is scheduled, hashed and compiled."""

from collections.abc import Callable, Mapping

from tecgen.ir.graph import Program
from tecgen.transforms.lowering import (
    arithmetic,
    contractions,
    fusion,
    loops,
    overwriting,
    padding,
    reductions,
    sizes,
    stages,
)

Pass = Callable[[Program], Program]


def _everywhere(rewrite: Pass) -> Pass:
    """For a pass that sees one level of loops at a time."""
    return lambda program: rewrite(program.with_bodies(rewrite))


def _copied(program: Program) -> Program:
    """So that no two loops share a step. The other passes copy only what they change."""
    return program.rebuilt(program.steps, {})


PASSES: tuple[Pass, ...] = (
    Program.without_composites,
    _everywhere(stages.drop_twins),
    loops.merge_repeats,
    loops.prune,
    _everywhere(stages.hoist_reductions),
    _everywhere(fusion.fuse),
    _everywhere(loops.join_reductions),
    _everywhere(loops.share_counters),
    _everywhere(contractions.split_divided_axes),
    _everywhere(contractions.unwrap_sliding_loads),
    _everywhere(padding.pad_guarded_sums),
    _everywhere(contractions.move_guards_to_factors),
    _everywhere(stages.split_masked_products),
    _everywhere(overwriting.read_before_writing),
    sizes.generalize,
    _everywhere(reductions.make_reductions_safe),
    _everywhere(arithmetic.expand_arithmetic),
    _everywhere(stages.drop_empty_work),
    _everywhere(_copied),
    stages.separate_outputs,
)


def lower(program: Program, instead: Mapping[Pass, Pass] | None = None) -> Program:
    """A program with the same results in the same memory layout, though not the same shapes."""
    for rewrite in PASSES:
        program = (instead or {}).get(rewrite, rewrite)(program)
    return program
