"""A loop that cannot run item by item: the entry function repeats the stages of its body."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tecgen.codegen.stages import Scheduled, Stages
from tecgen.codegen.target import Target
from tecgen.ir import graph, index as ix, scalar, versions
from tecgen.ir.dtypes import INT64
from tecgen.ir.graph import Compute, Input, Loop, Node, Program, Scan, Step
from tecgen.ir.index import Index, Symbol, Var
from tecgen.ir.scalar import Reducer
from tecgen.schedules.rule import KnobOptions, Knobs, Rule
from tecgen.transforms.items.analysis import Obstacle

# Chooses for the steps that it is given of a program, at a depth of loops.
StepChooser = Callable[[Program, Sequence[Step], int], Sequence[Any]]


class Turns:
    """The stages before a loop, in each of its steps, and after it.

    A carry lies in the loop's result, or by turns in the halves of a tensor twice its size, so that
    a step need not copy it. Each stage that ``overlays`` names lies in another tensor.
    """

    def __init__(self, loop: Loop, obstacle: Obstacle, depth: int, choose: StepChooser) -> None:
        self.loop, self.obstacle, self.counter = loop, obstacle, Symbol(f"#step{depth}", 1)
        self._time = loop.moment(self.counter) if isinstance(loop, Scan) else self.counter
        self.overlays: list[tuple[Node, Node, Index]] = []
        self.kept: list[Node] = [*loop.results]
        self._halves = {n: self._doubled(loop.results[n]) for n in _rewritten(loop)}
        self.test: Node | None = Input("test", (), INT64) if loop.tests else None

        def choices(*groups: Sequence[Step]) -> list[Scheduled]:
            stages = (node for group in groups for node in group if isinstance(node, Compute))
            program = Program((), (*stages,))
            return [choice for group in groups for choice in choose(program, group, depth + 1)]

        self.before = choices(self._entering(), self._testing())
        slices, (saved, handed), (stacked, turned) = self._slices(), self._next(), self._stacks()
        self.each = choices(slices)
        self.of_body = choose(loop.body, loop.body.steps, depth + 1)
        self.each += self.of_body
        self.each += choices(stacked, saved, handed, self._testing())
        self.after = choices(turned, self._leaving())

    def _lying_in(self, node: Any, other: Node, first: Index = 0) -> Any:
        self.overlays.append((node, other, first))
        return node

    def _entering(self) -> list[Compute]:
        loop, stages = self.loop, []
        carried, _, shared = loop.split([*zip(loop.body.inputs, loop.operands, strict=True)])
        for number, ((node, operand), result) in enumerate(
            zip(carried, loop.results, strict=False)
        ):
            stages.append(self._lying_in(operand, self._halves.get(number, result)))
            self._lying_in(node, *self._half(number, self.counter))
        for node, operand in shared:
            if (source := graph.original(operand)) is operand:
                stages.append(operand)
                self.kept.append(operand)
            self._lying_in(node, source)
        return stages

    def _doubled(self, carry: Node) -> Node:
        self.kept.append(halves := Input("halves", (2, *carry.shape), carry.dtype))
        return halves

    def _half(self, number: int, step: Index) -> tuple[Node, Index]:
        """Where a carry lies before that step."""
        if number not in self._halves:
            return self.loop.results[number], 0
        return self._halves[number], step % 2 * ix.product(self.loop.results[number].shape)

    def _leaving(self) -> list[Compute]:
        def last(halves: Node) -> Compute:
            assert self.loop.count is not None
            half = self.loop.count % 2
            return graph.compute(halves.shape[1:], lambda *at: scalar.load(halves, (half, *at)))

        return [self._lying_in(last(x), self.loop.results[n]) for n, x in self._halves.items()]

    def _testing(self) -> list[Compute]:
        if self.test is None:
            return []
        flags = self.loop.body.inputs[0]
        axes = [Var(extent, "k") for extent in flags.shape]
        flag = scalar.cast(scalar.load(flags, axes), INT64)
        stage = Compute((), scalar.reduce(Reducer.MAX, axes, flag) if axes else flag)
        return [self._lying_in(stage, self.test)]

    def _slices(self) -> list[Compute]:
        loop, stages = self.loop, []
        for node, operand in loop.split([*zip(loop.body.inputs, loop.operands, strict=True)])[1]:
            if (source := graph.original(operand)) is not operand:
                self._lying_in(node, source, self._time * ix.product(node.shape))
                continue
            now = scalar.substitute(operand.body, {operand.axes[0]: self._time})
            stages.append(Compute(operand.axes[1:], now))
            self._lying_in(node, stages[-1])
        return stages

    def _next(self) -> tuple[list[Compute], list[Compute]]:
        """Copies of the carries that move to another's place, and then the new carries."""
        loop, saved, handed = self.loop, [], []
        carries = loop.body.inputs[: loop.carried]
        for number, (old, new) in enumerate(zip(carries, loop.body.outputs, strict=False)):
            place = self._half(number, self.counter + 1)
            if number in self._halves:
                self._lying_in(new, *place)
            if new is old or number in self._halves:
                continue
            if any(x is not old and x in carries for x in versions.earlier(new)):
                saved.append(new := graph.view(new))
            handed.append(self._lying_in(graph.view(new), *place))
        return saved, handed

    def _stacks(self) -> tuple[list[Compute], list[Compute]]:
        """Rows are stored with time first, and turned afterwards where it stands elsewhere."""
        loop, stages, turned = self.loop, [], []
        rows = zip(loop.body.outputs[loop.carried :], loop.results[loop.carried :], strict=True)
        for (row, result), axis in zip(rows, loop.stacked, strict=True):
            whole: Node = result
            if axis:
                self.kept.append(
                    whole := Input("rows", (result.shape[axis], *row.shape), row.dtype)
                )
                turned.append(self._lying_in(graph.with_axis_moved(whole, 0, axis), result))
            stages.append(
                self._lying_in(graph.view(row), whole, self._time * ix.product(row.shape))
            )
        return stages, turned

    @property
    def choices(self) -> list[Any]:
        return [*self.before, *self.each, *self.after]


def _rewritten(loop: Loop) -> list[int]:
    """The carries of which each step makes a whole new one. Only a scan knows where it ends."""
    outputs = () if loop.tests else loop.body.outputs
    made = enumerate(outputs[: loop.carried])
    return [n for n, x in made if isinstance(x, Compute) and x.shape and outputs.count(x) == 1]


class StageByStage(Rule[Turns, Stages]):
    def matches(self, stage: Turns, target: Target) -> bool:
        return True

    def knobs(self, stage: Turns, target: Target) -> KnobOptions:
        return {}

    def apply(self, module: Stages, stage: Turns, knobs: Knobs) -> None:
        from tecgen.schedules.witness import stage_by_stage  # it needs TVM

        for number in versions.tables(stage.loop):
            module.take_over(stage.loop, number)
            module.expendable.add(stage.loop.body.inputs[number])
        for overlay in stage.overlays:
            module.overlay(*overlay)
        for node in filter(None, [*stage.kept, stage.test]):
            module.keep(node)
        module.emit_stages(stage.before)
        with (
            stage_by_stage(module, stage.loop),
            module.repeat(stage.counter, stage.loop.count, stage.test),
        ):
            module.emit_stages(stage.each)
        module.emit_stages(stage.after)
