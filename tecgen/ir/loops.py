"""Makes loops of expressions in placeholders, and follows what depends on what through them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Container, Iterable, Sequence
from dataclasses import replace
from typing import Any

from tecgen.ir import graph, origins, scalar
from tecgen.ir.graph import (
    LOOP,
    Branch,
    Compute,
    Form,
    Independent,
    Input,
    Loop,
    Node,
    Program,
    Scan,
    Step,
    While,
)
from tecgen.ir.index import Index, Var
from tecgen.ir.updates import ON_AXIS

# Whether an expression counts as depending on some tensors.
Depends = Callable[[Compute, Container[Node]], bool]


class Placeholder(Input):
    """What a body gets in place of a tensor."""


def reads_any(node: Compute, tensors: Container[Node]) -> bool:
    return any(load.tensor in tensors for load in node.loads)


def dependents(
    steps: Iterable[Step], seeds: Iterable[Node], depends: Depends = reads_any
) -> set[Node]:
    """The seeds, and the tensors that depend on them."""
    found = set(seeds)
    for step in steps:
        flags = [depends(node, found) for node in graph.expressions(step)]
        if isinstance(step, Loop) and any(flags):
            _, results = spread(step, flags, depends)
            found.update(node for node, flag in zip(step.results, results, strict=True) if flag)
        elif any(flags):
            found.update(graph.writes(step))
    return found


def spread(
    loop: Loop, operands: Sequence[bool], depends: Depends = reads_any
) -> tuple[list[bool], list[bool]]:
    """Which of the body's inputs and which results come to depend on the flagged operands."""
    body, flags = loop.body, [*operands]
    while True:
        seeds = (node for node, flag in zip(body.inputs, flags, strict=True) if flag)
        found = dependents(body.steps, seeds, depends)
        results = [node in found for node in body.outputs]
        carries = [a or b for a, b in zip(flags[: loop.carried], results, strict=False)]
        if carries == flags[: loop.carried]:
            return flags, carries + results[loop.carried :]
        flags[: loop.carried] = carries


def needed(loop: Loop, results: Sequence[bool]) -> tuple[list[bool], list[bool]]:
    """Which operands and which of the body's outputs the flagged results need."""
    body, flags = loop.body, [*results]
    flags[0] |= loop.tests
    while True:
        found = sources(body.steps, itertools.compress(body.outputs, flags))
        operands = [node in found for node in body.inputs]
        carries = [a or b for a, b in zip(flags[: loop.carried], operands, strict=False)]
        if carries == flags[: loop.carried]:
            return carries + operands[loop.carried :], flags
        flags[: loop.carried] = carries


def sources(steps: Sequence[Step], seeds: Iterable[Node]) -> set[Node]:
    """The seeds, and the tensors that they need."""
    found = set(seeds)
    for step in reversed(steps):
        flags = [node in found for node in graph.writes(step)]
        if any(flags):
            operands: Iterable[Compute] = graph.expressions(step)
            if isinstance(step, Loop):
                operands = itertools.compress(operands, needed(step, flags)[0])
            found.update(load.tensor for node in operands for load in node.loads)
    return found


def placeholder(like: Node, name: str = "carry", axes: int = 0) -> Input:
    """It has the shape of ``like``, without the first ``axes`` axes."""
    return Placeholder(name, like.shape[axes:], like.dtype)


def made_since(serial: int, outputs: Sequence[Node]) -> list[Step]:
    """The steps that ``outputs`` need, as far back as that serial number."""

    def recent(nodes: Sequence[Node]) -> Iterable[Step]:
        return (step for step in graph.producers(nodes) if step.serial > serial)

    return list(scalar.postorder(recent(outputs), lambda step: recent(graph.reads(step))))


def steps_from(inputs: Collection[Node], outputs: Sequence[Node]) -> list[Step]:
    """The steps that ``outputs`` need, and that read the inputs, however indirectly."""
    reached, steps = set(inputs), []
    for step in made_since(min(x.serial for x in inputs), outputs) if inputs else ():
        if step not in reached and not reached.isdisjoint(graph.reads(step)):
            reached.update(graph.writes(step))
            steps.append(step)
    return steps


def closed(
    inputs: Sequence[Input], outputs: Sequence[Node], steps: Sequence[Step]
) -> tuple[Program, list[Node]]:
    """``steps`` as a program by itself, and the tensors that it takes after ``inputs``.

    Views and fills that it reads are copied in, so that they are never stored.
    """
    own: set[Step] = set(steps)

    def inside(nodes: Sequence[Node]) -> Iterable[Step]:
        return (step for step in graph.producers(nodes) if step in own or _is_free(step))

    steps = list(scalar.postorder(inside(outputs), lambda step: inside(graph.reads(step))))
    known = {*inputs, *(node for step in steps for node in graph.writes(step))}
    used = dict.fromkeys([*(node for step in steps for node in graph.reads(step)), *outputs])
    shared = {node: placeholder(node, "shared") for node in used if node not in known}
    program = Program((*inputs, *shared.values()), tuple(outputs))
    return program.rebuilt(steps, {**shared}), [*shared]


def _is_free(step: Step) -> bool:
    """A broadcast of floats is not: its gradient would be summed in every step."""
    if not isinstance(step, Compute) or isinstance(step, Independent):
        return False
    if step.body.operands:
        return scalar.applies(step.body, ON_AXIS) and not step.body.operands[0].operands
    is_whole = step.body.free >= {axis for axis in step.axes if axis.extent != 1}
    return not step.loads or is_whole or step.dtype.kind not in "fc"


class Body:
    """A loop that is being made. What is computed from its placeholders is its body.

    Whatever else that reads is computed once, before the loop; but a branch keeps all its work.
    """

    def __init__(self) -> None:
        self.since = origins.next_serial()
        self._carried: dict[Input, Node] = {}
        self._scanned: dict[Input, Node] = {}

    def carry(self, first: Node, name: str = "carry") -> Input:
        self._carried[made := placeholder(first, name)] = first
        return made

    def slice(self, whole: Node, name: str = "slice") -> Input:
        self._scanned[made := placeholder(whole, name, 1)] = whole
        return made

    def like(self, loop: Loop, operands: Sequence[Node]) -> list[Node]:
        """What the body of ``loop`` would get for these operands."""
        carried, scanned, shared = loop.split(operands)
        return [*map(self.carry, carried), *map(self.slice, scanned), *shared]

    def scan(
        self,
        outputs: Sequence[Node],
        count: Index,
        stacked: Sequence[int] | None = None,
        **facts: Any,
    ) -> tuple[Node, ...]:
        """``outputs`` are the next carries, and then the slices to stack."""
        fields = self._fields(Scan, outputs, count, stacked)
        return Scan(LOOP, {}, **fields, time=Var(count), **facts).results

    def while_(self, outputs: Sequence[Node], **facts: Any) -> tuple[Node, ...]:
        return While(LOOP, {}, **self._fields(While, outputs), **facts).results

    def branch(self, outputs: Sequence[Node]) -> tuple[Node, ...]:
        return Branch(LOOP, {}, **self._fields(Branch, outputs)).results

    def results_like(
        self, loop: Loop, outputs: Sequence[Node], stacked: Sequence[int] | None = None
    ) -> tuple[Node, ...]:
        own = replace(loop, time=Var(loop.count)) if isinstance(loop, Scan) else loop
        return replace(own, **self._fields(type(loop), outputs, loop.count, stacked)).results

    def _fields(
        self,
        kind: type[Loop],
        outputs: Sequence[Node],
        count: Index | None = None,
        stacked: Sequence[int] | None = None,
    ) -> dict[str, Any]:
        given, carried = self._carried | self._scanned, len(self._carried)
        stacked = (0,) * (len(outputs) - carried) if stacked is None else tuple(stacked)
        steps = made_since(self.since, outputs) if kind is Branch else steps_from(given, outputs)
        body, shared = closed([*given], outputs, steps)
        shapes = [node.shape for node in self._carried]
        for node, axis in zip(outputs[carried:], stacked, strict=True):
            assert count is not None
            shapes.append((*node.shape[:axis], count, *node.shape[axis:]))
        return {
            "operands": tuple(map(graph.view, (*given.values(), *shared))),
            "cores": (),
            "forms": tuple(Form(s, x.dtype, len(s)) for s, x in zip(shapes, outputs, strict=True)),
            "body": body,
            "carried": carried,
            "scanned": len(self._scanned),
            "stacked": stacked,
        }
