"""Brings sums of products to the form that register tiles need: two factors with affine indices."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence

from tecgen.ir import bounds, functions as fn, graph, index as ix, scalar
from tecgen.ir.dtypes import is_integer
from tecgen.ir.graph import Compute, Program
from tecgen.ir.index import Index, Quotient, Remainder, Var
from tecgen.ir.scalar import Guard, Load, Reduce, Reducer, Scalar, applies
from tecgen.transforms.lowering.padding import MIN_READS, zero_filled
from tecgen.transforms.lowering.stages import unless_nan

# Each factor needs this many places of its own, and a sum this many terms, for tiles to pay.
_MIN_SIDE, _MIN_TERMS = 8, 16
# Each further stage takes time to compile, which so many terms pay for.
_MAX_PHASES, _WORK_OF_A_STAGE = 4, 1 << 24


def _in_long_sums(program: Program, rule: Callable[[Compute, Reduce], Compute | None]) -> Program:
    """``rule`` is for the stages with one long reduction, and may decline."""

    def changed(stage: Compute) -> Compute | None:
        parts = scalar.postorder([stage.body], scalar.always_computed)
        is_plain = len(stage.reductions) == 1 and stage.reductions[0] in parts
        return (
            rule(stage, stage.reductions[0])
            if is_plain and not stage.reductions[0].is_short
            else None
        )

    stages = {step for step in program.steps if isinstance(step, Compute) and changed(step)}
    return (
        program.rewritten(lambda old, new: changed(new) or new if old in stages else new)
        if stages
        else program
    )


def _replaced(stage: Compute, old: Scalar, new: Scalar) -> Compute:
    return Compute(
        stage.axes, scalar.rewrite(stage.body, lambda part: new if part is old else part)
    )


def _factors(total: Reduce) -> Sequence[Scalar]:
    term = (zero_filled(total.source) or (None, total.source))[1]
    term = term.operands[1] if applies(term, fn.MASKED) else term
    return term.operands if total.reducer is Reducer.SUM and applies(term, fn.MUL) else ()


def _has_two_sides(total: Reduce, factors: Sequence[Scalar]) -> bool:
    if not factors or ix.estimate(total.length) < _MIN_TERMS:
        return False
    left, right = (side.free - {*total.axes} for side in factors)
    sides = (ix.product([axis.extent for axis in own]) for own in (left - right, right - left))
    return all(ix.estimate(side) >= _MIN_SIDE for side in sides)


def split_divided_axes(program: Program) -> Program:
    """An axis that is indexed by its quotient or remainder becomes those two.

    One of them is a batch: the group of a grouped convolution, or the phase of a strided one's
    gradient. A phase goes to the front, and a copy then weaves the phases together.
    """
    return _in_long_sums(program, _split)


def _split(stage: Compute, total: Reduce) -> Compute | None:
    factors = _factors(total)
    shared = factors[0].free & factors[1].free if factors else frozenset()
    atoms = (a for x in scalar.loads(total) for index in x.indices for a in ix.atoms(index))
    digits: dict[Var, tuple[Var, Var]] = {}
    for dividend, divisor in (a.operands for a in atoms if isinstance(a, Quotient | Remainder)):
        for axis in shared.intersection(stage.axes):
            is_alone = ix.variables(dividend) == {axis} and ix.stride(dividend, axis) in (1, -1)
            if is_alone and isinstance(divisor, int):
                digits[axis] = Var(ix.ceil_div(axis.extent, divisor)), Var(divisor)
    if not digits:
        return None
    values = {axis: high * low.extent + low for axis, (high, low) in digits.items()}
    new = scalar.substitute(total, values)
    if any(axis.extent % low.extent != 0 for axis, (_, low) in digits.items()):
        new = scalar.with_guarded_loads(new)
    assert isinstance(new, Reduce)
    if not _has_two_sides(new, factors := _factors(new)):
        return None
    every = [x for a in stage.axes for x in digits.get(a, [a])]
    phases = [low for _, low in digits.values()]
    if not (whole := _phase_by_phase(new, phases, [x for x in every if x not in phases])):
        whole, phases = new, [x for x in phases if x in factors[0].free & factors[1].free]
    axes = [*phases, *(x for x in every if x not in phases)]
    places: dict[Var, Index] = {axis: axis for axis in stage.axes}
    for axis, (high, low) in digits.items():
        places |= {high: axis // low.extent, low: axis % low.extent}
    return _replaced(
        stage, total, scalar.load(Compute((*axes,), whole), map(places.__getitem__, axes))
    )


def _phase_by_phase(total: Reduce, phases: Sequence[Var], axes: Sequence[Var]) -> Scalar | None:
    """A sum of its own for each phase, if some have far fewer terms. A window of 3 at a stride of
    2 has two in one phase, and one in the other."""
    points = [*itertools.product(*(range(ix.estimate(phase.extent)) for phase in phases))]
    work = ix.estimate(ix.product([x.extent for x in (*total.free, *total.axes)]))
    if not 1 < len(points) <= _MAX_PHASES or work < _WORK_OF_A_STAGE * len(points):
        return None
    sums = [_trimmed(scalar.substitute(total, dict(zip(phases, x, strict=True)))) for x in points]
    if 4 * sum(ix.estimate(x.length) for x in sums) > 3 * len(sums) * ix.estimate(total.length):
        return None
    number = ix.offset(phases, ix.row_major_strides([phase.extent for phase in phases]))
    found, *others = (scalar.load(Compute((*axes,), x), axes) for x in sums)
    for first, other in enumerate(others, 1):
        found = scalar.where(scalar.guard(number - first), other, found)
    return found


def _trimmed(total: Scalar) -> Reduce:
    """Without the terms at the ends of an axis, where a guard on that axis alone makes them 0."""
    assert isinstance(total, Reduce)
    parts, kept = zero_filled(total.source), {x: range(ix.estimate(x.extent)) for x in total.axes}
    for test in bounds.conjuncts(parts[0]) if parts else ():
        if isinstance(test, Guard) and len(test.free) == 1 and test.free <= {*total.axes}:
            (axis,) = test.free
            places = kept[axis]
            first, step = ix.substitute(test.index, {axis: 0}), ix.stride(test.index, axis)
            if isinstance(first, int) and isinstance(step, int) and step:
                start, stop = (
                    (-(first // step), places.stop) if step > 0 else (0, first // -step + 1)
                )
                kept[axis] = range(max(start, places.start), min(stop, places.stop))
    shorter = {x: Var(len(own), "k") for x, own in kept.items() if isinstance(x.extent, int)}
    moved = {old: graph.position(new) + kept[old].start for old, new in shorter.items()}
    axes = [axis for axis in (shorter.get(x, x) for x in total.axes) if axis.extent != 1]
    source = scalar.substitute(total.source, moved)
    return scalar.reduce(total.reducer, axes, source, total.dtype) if axes else total


def unwrap_sliding_loads(program: Program) -> Program:
    """A window that wraps round, or is clamped or mirrored, slides over an extended copy."""
    return _in_long_sums(program, _unwrapped)


def _unwrapped(stage: Compute, total: Reduce) -> Compute | None:
    terms = ix.estimate(ix.product([axis.extent for axis in (*total.free, *total.axes)]))

    def from_copy(load: Scalar) -> Scalar:
        if not isinstance(load, Load) or not load.free <= {*stage.axes, *total.axes}:
            return load
        pairs = [_window(*pair) for pair in zip(load.indices, load.tensor.shape, strict=True)]
        places, axes, sources = zip(*pairs, strict=True) if pairs else ((), (), ())
        size = ix.estimate(ix.product([axis.extent for axis in axes]))
        if places == load.indices or size * MIN_READS > terms:
            return load
        return scalar.load(
            Compute(axes, scalar.load(load.tensor, sources, True)), places, load.guarded
        )

    new = scalar.rewrite(total, from_copy)
    return None if new is total else _replaced(stage, total, new)


def _window(index: Index, extent: Index) -> tuple[Index, Var, Index]:
    """For a copy: where to read it, its axis, and where that reads the original."""
    inner = (a.operands[0] for a in ix.atoms(index) if a.operands and ix.is_affine(a.operands[0]))
    for operand in inner:
        slide = operand - ix.substitute(operand, dict.fromkeys(ix.variables(operand), 0))
        units = [var for var in ix.variables(slide) if ix.stride(slide, var) in (1, -1)]
        if len(ix.variables(slide)) > 1 and units:
            var = max(units, key=lambda var: var.key)
            slide *= ix.stride(slide, var) or 0
            low, high = ix.ends(slide)
            axis = Var(high - low + 1)
            source = ix.substitute(index, {var: axis + low - (slide - var)})
            if ix.variables(source) == {axis}:
                return slide - low, axis, source
    return index, (axis := Var(extent)), graph.position(axis)


def move_guards_to_factors(program: Program) -> Program:
    """``where(k <= i, a * b, 0)`` is summed as ``where(k <= i, a, 0) * b``, unless that is NaN."""
    return _in_long_sums(program, _guards_moved)


def _guards_moved(stage: Compute, total: Reduce) -> Compute | None:
    parts, factors = zero_filled(total.source), [*_factors(total)]
    if not parts or not _has_two_sides(total, factors):
        return None
    tests: list[list[Scalar]] = [[], []]
    for test in bounds.conjuncts(parts[0]):
        sides = [n for n, side in enumerate(factors) if test.free <= side.free | {*total.axes}]
        if not sides or not isinstance(test, Guard):
            return None
        tests[sides[0]].append(test)
    left, right = (
        scalar.where(functools.reduce(operator.and_, own), side, 0) if own else side
        for own, side in zip(tests, factors, strict=True)
    )
    quick = scalar.with_operands(total, [left * right])
    return _replaced(
        stage, total, quick if is_integer(total.dtype) else unless_nan(quick, total, stage)
    )
