"""Finds the decisions at which a program's results may jump, such as comparisons and roundings.

The derivative of an integral must know of them, since a jump that moves adds to it.
"""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from typing import NamedTuple

from tecgen.ir import functions as fn, graph, loops, scalar
from tecgen.ir.dtypes import FLOAT64
from tecgen.ir.graph import Compute, Loop, Node, Primitive, Program, Region, While
from tecgen.ir.index import Var
from tecgen.ir.scalar import Apply, Load, Pick, Reduce, Reducer, Scalar, applies
from tecgen.transforms.autodiff import scalars


class Switch(NamedTuple):
    """Two float64 tensors of one shape."""

    side: Node  # changes at the jump, and nowhere else
    gap: Node  # passes smoothly through 0 there. If none is known, it is always 0.


def switches(outputs: Sequence[Node], moving: Collection[Node]) -> list[Switch]:
    """Those behind the ``outputs`` that depend on the ``moving`` tensors."""
    steps = loops.steps_from(moving, outputs)
    varying = loops.dependents(steps, moving, scalars.varies)
    wanted, found = set(outputs), list[Switch]()
    for step in reversed(steps):
        if wanted.isdisjoint(graph.writes(step)):
            continue
        if isinstance(step, Compute):
            parts = [*scalar.postorder([step.body], _deciding)]
            wanted.update(part.tensor for part in parts if isinstance(part, Load))
            found += _in_stage(step, parts, varying)
            continue
        operands = graph.reads(step)
        operands = operands[: -len(step.results) if step.definition.is_composite else None]
        wanted.update(operands)
        if not varying.isdisjoint(operands):
            found += _in_primitive(step, [x in varying for x in graph.reads(step)], wanted)
    return found


def _deciding(part: Scalar) -> Sequence[Scalar]:
    """Not what has no derivative, nor the tests that only choose between equal formulas."""
    if applies(part, fn.FIXED):
        return ()
    if applies(part, fn.KINKED):
        return part.operands[:1]
    is_tested = applies(part, fn.MASKED) or (isinstance(part, Apply) and part.op.is_lazy)
    return part.operands[is_tested:]


def _in_stage(
    stage: Compute, parts: Iterable[Scalar], varying: Container[Node]
) -> Iterator[Switch]:
    moving = scalars.varying(stage.body, varying)
    inner = (axis for x in stage.parts if isinstance(x, Reduce | Pick) for axis in x.axes)
    every = dict.fromkeys([*stage.axes, *inner])
    for part in parts:
        if isinstance(part, Apply) and not moving.isdisjoint(part.operands):
            pair = part.op.jump and part.op.jump(part, *part.operands)
            if pair or part.dtype.kind not in "fc":
                axes = tuple(axis for axis in every if axis in part.free)
                yield Switch(*(_stage(axes, x) for x in pair or (part, scalar.zero(FLOAT64))))


def _stage(axes: tuple[Var, ...], element: Scalar) -> Node:
    return Compute(axes, scalar.cast(scalar.with_guarded_loads(element), FLOAT64))


def _without_gap(side: Node) -> Switch:
    side = graph.compute(side.shape, lambda *at: scalar.cast(scalar.load(side, at), FLOAT64))
    return Switch(side, graph.zeros_like(side))


def _in_primitive(step: Primitive, varies: list[bool], wanted: Container[Node]) -> list[Switch]:
    if isinstance(step, Loop):
        return _in_loop(step, varies, [x in wanted for x in step.results])
    if isinstance(step, Region):
        operands = [*map(graph.view, graph.reads(step))]
        moving = [x for x, flag in zip(operands, varies, strict=True) if flag]
        return switches(step.body.applied(operands), moving)
    return [_without_gap(x) for x in step.results if x in wanted and x.dtype.kind not in "fc"]


def _in_loop(loop: Loop, varies: list[bool], wanted: list[bool]) -> list[Switch]:
    """A scan stacks those of its steps. A while loop can only add up their sides."""
    (varies, _), (_, needed) = (
        loops.spread(loop, varies, scalars.varies),
        loops.needed(loop, wanted),
    )
    inputs, outputs = loop.body.inputs, loop.body.outputs
    own = switches(
        [x for x, flag in zip(outputs, needed, strict=True) if flag],
        [x for x, flag in zip(inputs, varies, strict=True) if flag],
    )
    if not own:
        return []
    body, extra = loops.Body(), (x for switch in own for x in switch)
    arguments = body.like(loop, graph.reads(loop))
    made = Program(inputs, (*outputs[: loop.carried], *extra)).applied(arguments)
    carries, own_nodes = made[: loop.carried], made[loop.carried :]
    if loop.tests:
        if isinstance(loop, While):
            digest = sum(_total(x) * (1 + n / 7) for n, x in enumerate(own_nodes[::2]))
            own_nodes = (graph.filled((), scalar.cast(digest, FLOAT64)),)
        own_nodes = (*(_added_up(body, arguments[0], x) for x in own_nodes),)
    found = body.results_like(loop, [*carries, *own_nodes])[loop.carried :]
    return (
        [_without_gap(*found)]
        if isinstance(loop, While)
        else [*map(Switch, found[::2], found[1::2])]
    )


def _added_up(body: loops.Body, test: Node, x: Node) -> Node:
    """The next value of a new carry."""
    so_far, runs = body.carry(graph.zeros_like(x)), _total(test) > 0
    return graph.compute(
        x.shape, lambda *at: scalar.load(so_far, at) + scalars.or_zero(runs, scalar.load(x, at))
    )


def _total(x: Node) -> Scalar:
    axes = [Var(extent, "k") for extent in x.shape]
    element = scalar.cast(scalar.load(x, axes), FLOAT64)
    return scalar.reduce(Reducer.SUM, axes, element) if axes else element
