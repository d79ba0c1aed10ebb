"""Turns the cotangent of a load into a cotangent of the tensor that it reads."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from tecgen.ir import bounds, functions as fn, graph, index as ix, scalar
from tecgen.ir.dtypes import BOOL
from tecgen.ir.graph import Compute, Node
from tecgen.ir.index import Index, Var
from tecgen.ir.scalar import Apply, Const, Guard, Load, Reduce, Reducer, Scalar
from tecgen.transforms.autodiff.indices import preimages
from tecgen.transforms.autodiff.scalars import ALWAYS, Cotangent, both, or_zero


class Share(NamedTuple):
    """A term of a tensor's cotangent. If it ``has_holes``, a zero in it may stand for an element
    that was never used, whose derivative must not count even if it is NaN."""

    tensor: Node
    has_holes: bool = False
    # For each axis, the one index outside which it is zero, or None
    cell: tuple[int | None, ...] = ()
    added_to: Callable[[Node], Node] | None = None  # a way to do that for the cost of its terms


def scatter(load: Load, cotangent: Cotangent, variables: Sequence[Var]) -> list[Share]:
    """The sum of ``cotangent`` over all ``variables``, each term at the place that it loads."""
    if any(size == 0 for size in (*load.tensor.shape, *(var.extent for var in variables))):
        return []
    axes = tuple(Var(extent) for extent in load.tensor.shape)
    shares = []
    for part in preimages(load.indices, variables, [graph.position(axis) for axis in axes]):
        value, taken = (
            simplified(scalar.substitute(e, part.values), part.guards) for e in cotangent
        )
        if isinstance(taken, Const) and not taken.value:
            continue
        inner = [guard for guard in part.guards if ix.variables(guard) & set(part.summed)]
        outer = [guard for guard in part.guards if guard not in inner]
        body = or_zero(both(_all_of(inner), taken), value)
        if part.summed:
            body = scalar.reduce(Reducer.SUM, part.summed, body)
        body = or_zero(_all_of(outer), body)
        if part.guards:
            body = scalar.rewrite(body, _guarded_if_needed)
        shares.append(Share(Compute(axes, body), bool(part.guards) or taken is not ALWAYS))
    return shares


def _all_of(guards: Sequence[Index]) -> Scalar:
    return functools.reduce(both, map(scalar.guard, guards), ALWAYS)


def _guarded_if_needed(part: Scalar) -> Scalar:
    if not isinstance(part, Load):
        return part
    pairs = zip(part.indices, part.tensor.shape, strict=True)
    is_inside = all(bounds.proves(i) and bounds.proves(extent - 1 - i) for i, extent in pairs)
    return scalar.load(part.tensor, part.indices, guarded=not is_inside)


def simplified(root: Scalar, facts: Sequence[Index] = ()) -> Scalar:
    """``root`` without the conditions that ``facts``, each >= 0, decide, and without ones."""

    def rule(part: Scalar) -> Scalar:
        if isinstance(part, Guard):
            for truth, margin in ((True, part.index), (False, -1 - part.index)):
                if bounds.proves(margin, facts):
                    return Const(truth, BOOL)
        return _with_constants_folded(part) if isinstance(part, Apply) else part

    return scalar.rewrite(root, rule)


def _with_constants_folded(part: Apply) -> Scalar:
    first, last = part.operands[0], part.operands[-1]
    known, other = (first, last) if isinstance(first, Const) else (last, first)
    if not isinstance(known, Const):
        return part
    if part.op is fn.NOT:
        return Const(not known.value, BOOL)
    if part.op in (fn.AND, fn.OR):
        return other if known.value == (part.op is fn.AND) else known
    if part.op is fn.CAST and known.value in (0, 1):
        return scalar.const(known.value.real, part.dtype)
    is_neutral = part.op is fn.MUL or (part.op is fn.POW and known is last)
    return other if is_neutral and known.value == 1 else part


def is_zero(node: Node, at: Sequence[Index]) -> bool:
    """Whether the element at ``at`` is zero by construction, whatever the data."""

    def vanishes(part: Scalar) -> bool:
        if isinstance(part, Load):
            return is_zero(part.tensor, part.indices)
        if isinstance(part, Reduce):
            return part.reducer is Reducer.SUM and vanishes(part.source)
        if not isinstance(part, Apply):
            return isinstance(part, Const) and part.value == 0
        if part.op in (fn.MUL, fn.MASKED):
            return any(map(vanishes, part.operands))
        if part.op in (fn.DIV, fn.NEG, fn.CONJ, fn.CAST, fn.REAL):
            return vanishes(part.operands[0])
        return part.op in (fn.ADD, fn.SUB, fn.WHERE) and all(map(vanishes, part.operands[-2:]))

    return isinstance(node, Compute) and vanishes(simplified(graph.element(node, at)))
