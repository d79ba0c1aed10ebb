"""``vmap`` as a rewrite: each tensor that depends on a mapped one gets one more leading axis."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace

from tecgen.ir import graph, index as ix, loops, origins, scalar
from tecgen.ir.graph import (
    Compute,
    Independent,
    Loop,
    Node,
    Primitive,
    Program,
    Region,
    Step,
    While,
)
from tecgen.ir.index import Index, Var
from tecgen.ir.scalar import Load, Scalar

# Each item gets its own view of a shared operand of a loop up to this size. That is free in lanes,
# and the operand's gradient is then summed over the items after the loop, not in each step.
_MAX_REPEATED = 256


class Batching:
    """``moved`` gives the new tensor for an old one. It is mapped if it has one more axis."""

    def __init__(self, size: Index, moved: Mapping[Node, Node], spares: bool = False) -> None:
        """One that ``spares`` maps nothing that it need not."""
        self._size, self._moved, self._spares = size, dict(moved), spares

    def __getitem__(self, node: Node) -> Node:
        return self._moved.get(node, node)

    def is_mapped(self, node: Node) -> bool:
        return len(self[node].shape) > len(node.shape)

    def whole(self, node: Node) -> Node:
        """The new tensor with the new axis, whether or not it varies along it."""
        return graph.repeated(self[node], self._size, node)

    def rewrite(self, steps: Iterable[Step]) -> Batching:
        for step in steps:
            with origins.at(step.origin):
                self._moved.update(zip(graph.writes(step), self._results(step), strict=True))
        return self

    def _results(self, step: Step) -> Sequence[Node]:
        operands = graph.reads(step)
        if not any(map(self.is_mapped, operands)):
            new = tuple(graph.reconnected(x, self._moved) for x in graph.expressions(step))
            return replace(step, operands=new).results if isinstance(step, Primitive) else new
        if isinstance(step, Compute):
            return [self._stage(step)]
        if isinstance(step, Loop):
            flags = [self.is_mapped(x) or self._is_worth_repeating(x) for x in operands]
            return self._loop(step, operands, flags)
        if isinstance(step, Region):  # its schedule is for the loops of one item
            return self._one_by_one(step, operands)
        return step.definition.mapped(step, [*map(self.__getitem__, operands)]) or (
            self._primitive(step, operands)
        )

    def _stage(self, stage: Compute) -> Compute:
        item = Var(self._size)

        def reconnect(part: Scalar) -> Scalar:
            if not isinstance(part, Load):
                return part
            front = [graph.position(item)] * self.is_mapped(part.tensor)
            return scalar.load(self[part.tensor], (*front, *part.indices), part.guarded)

        return Compute((item, *stage.axes), scalar.rewrite(stage.body, reconnect))

    def _primitive(self, step: Primitive, operands: Sequence[Node]) -> Sequence[Node]:
        # An option such as a cutoff is one number for the whole batch.
        is_option = [core == 0 and not step.definition.is_composite for core in step.cores]
        pairs = [*zip(operands, is_option, strict=True)]
        if any(option and self.is_mapped(x) for x, option in pairs):
            return self._one_by_one(step, operands)
        new = tuple(graph.view(self[x] if option else self.whole(x)) for x, option in pairs)
        forms = tuple(replace(form, shape=(self._size, *form.shape)) for form in step.forms)
        return replace(step, operands=new, forms=forms).results

    def _one_by_one(self, step: Primitive, operands: Sequence[Node]) -> Sequence[Node]:
        body = loops.Body()
        own = (body.slice(self[x]) if self.is_mapped(x) else self[x] for x in operands)
        results = replace(step, operands=tuple(map(graph.view, own))).results
        return body.scan(results, self._size)

    def _loop(self, loop: Loop, operands: Sequence[Node], flags: Sequence[bool]) -> Sequence[Node]:
        flags, _ = loops.spread(loop, flags)
        new = [self.whole(x) if flag else self[x] for x, flag in zip(operands, flags, strict=True)]
        for n in range(loop.carried, loop.carried + loop.scanned):
            new[n] = graph.with_axis_moved(new[n], 0, flags[n])
        body = loops.Body()
        given = zip(loop.body.inputs, body.like(loop, new), strict=True)
        inner = Batching(self._size, dict(given), self._spares).rewrite(loop.body.steps)
        carries, slices = loop.body.outputs[: loop.carried], loop.body.outputs[loop.carried :]
        # An inner loop may have repeated what no item's data reach.
        if gained := {n for n, x in enumerate(carries) if inner.is_mapped(x) and not flags[n]}:
            return self._loop(loop, operands, [f or n in gained for n, f in enumerate(flags)])
        outputs = [inner.whole(x) if f else inner[x] for x, f in zip(carries, flags, strict=False)]
        stacked = [n + inner.is_mapped(x) for n, x in zip(loop.stacked, slices, strict=True)]
        if isinstance(loop, While) and operands[0].shape and not flags[0]:
            loop = replace(loop, tests_lead=False)
        made = [*outputs, *map(inner.__getitem__, slices)]
        return body.results_like(replace(loop, mapped=self._size), made, stacked)

    def _is_worth_repeating(self, node: Node) -> bool:
        size = ix.product(node.shape)
        if self._spares or node.dtype.kind not in "fc" or not isinstance(size, int):
            return False
        sources = Program((), (self[node],)).with_constants()
        is_given = any(x.value is None for x in sources.inputs)
        return size <= _MAX_REPEATED and (is_given or Independent in map(type, sources.steps))


def batched(program: Program, size: Index, shared: Container[Node] = ()) -> Program:
    """The program with the new axis on every input and output. The ``shared`` inputs are the same
    all along it."""
    inputs = tuple(replace(x, shape=(size, *x.shape)) for x in program.inputs)
    moved: dict[Node, Node] = {
        old: _first_of(new) if old in shared else new
        for old, new in zip(program.inputs, inputs, strict=True)
    }
    batch = Batching(size, moved).rewrite(program.steps)
    return Program(inputs, tuple(map(batch.whole, program.outputs)))


def _first_of(node: Node) -> Node:
    return graph.compute(node.shape[1:], lambda *at: scalar.load(node, (0, *at)))
