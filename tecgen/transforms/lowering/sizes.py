"""Turns batch axes into run-time sizes, so that one kernel serves every batch size.

Programs are traced with concrete shapes. Axes that index each other form a class, and a class
that is only ever walked from end to end can have any length. Three rewrites follow, none of
which moves an element in memory: unit axes go, classes that always stand side by side merge, and
a class that leads every input that has it gets a run-time size.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tecgen.ir import index as ix, origins, scalar
from tecgen.ir.graph import Compute, Loop, Node, Primitive, Program, Scan, Step, expressions, writes
from tecgen.ir.index import Index, Symbol, Var
from tecgen.ir.scalar import Guard, Load, Pick, Position, Reduce, Scalar
from tecgen.transforms.items.axes import MIN_FIXED_BATCH

# An index variable, or one axis of a tensor as (node, position).
Axis = Hashable
_MAX_INNER = 256


def generalize(program: Program, frees_batches: bool = True) -> Program:
    program = _without_unit_axes(program)
    classes = _Classes(program)
    extents: dict[Axis, Index | None] = {}
    names = {symbol.name for symbol in program.symbols}
    for chain in classes.chains():
        extent = ix.product([_extent(axis) for axis in chain])
        stays = not frees_batches or 0 in map(_extent, chain[1:])  # that one is always empty
        if isinstance(extent, int) and not stays and classes.is_batch(chain[0], extent):
            name = next(n for count in range(len(names) + 1) if (n := f"n{count}") not in names)
            names.add(name)
            extent = Symbol(name, extent, [ix.estimate(_extent(axis)) for axis in chain])
        extents |= dict.fromkeys(chain) | {chain[0]: extent}
    return _resized(program, lambda axis: extents.get(classes.find(axis), _extent(axis)))


def renumbered(program: Program, numbers: Mapping[int, Index]) -> Program:
    """The program with these sizes in place of some integers in its shapes and indices."""
    index_of = _Renumbering(numbers)
    return _resized(program, lambda axis: index_of(_extent(axis)), index_of)


class _Renumbering(ix.Evaluator):
    def __init__(self, numbers: Mapping[int, Index]) -> None:
        super().__init__(lambda atom: atom)
        self._numbers = numbers

    def number(self, value: int) -> Index:
        return self._numbers.get(abs(value), abs(value)) * (-1 if value < 0 else 1)


def _extent(axis: Any) -> Index:
    extent: Index = axis.extent if isinstance(axis, Var) else axis[0].shape[axis[1]]
    return extent


def _axes(node: Node) -> Sequence[Axis]:
    return node.axes if isinstance(node, Compute) else [(node, n) for n in range(len(node.shape))]


def _split_axes(step: Primitive) -> Iterator[tuple[Sequence[Axis], Sequence[Axis]]]:
    """The batch axes and the matrix axes of each operand and result."""
    cores = [*step.cores, *(form.core for form in step.forms)]
    for node, core in zip([*step.operands, *step.results], cores, strict=True):
        axes = _axes(node)  # type: ignore[arg-type]
        yield axes[: len(axes) - core], axes[len(axes) - core :]


def _times(loop: Loop) -> list[Axis]:
    """The axes that its steps run along."""
    stacks = zip(loop.results[loop.carried :], loop.stacked, strict=True)
    scanned = (operand.axes[0] for operand in loop.split(loop.operands)[1])
    return [loop.time, *scanned, *stacks] if isinstance(loop, Scan) else []


def _matching_axes(loop: Loop) -> Iterator[tuple[Axis, Axis]]:
    """Each axis of its operands and results, with the one that its body has for it."""
    body, times = loop.body, _times(loop)
    pairs: list[tuple[Node, Node]] = [
        *zip(loop.operands, body.inputs, strict=True),
        *zip(loop.results, body.outputs, strict=True),
        *zip(loop.results[: loop.carried], body.inputs, strict=False),
    ]
    for outer, inner in pairs:
        own = (axis for axis in _axes(outer) if axis not in times)
        yield from zip(own, _axes(inner), strict=True)


def _without_unit_axes(program: Program) -> Program:
    kept: set[Axis] = set()
    matches: list[tuple[Axis, Axis]] = []
    for step in program.all_steps:
        if isinstance(step, Loop):
            kept.update(_times(step))
            matches += (pair for pair in _matching_axes(step) if _extent(pair[0]) == 1)
        elif isinstance(step, Primitive):
            kept.update(axis for _, core in _split_axes(step) for axis in core)
    while spread := {a for pair in matches if not kept.isdisjoint(pair) for a in pair} - kept:
        kept |= spread
    return _resized(program, lambda a: None if _extent(a) == 1 and a not in kept else _extent(a))


class _Classes:
    """Union-find over the axes of a program."""

    def __init__(self, program: Program) -> None:
        self._inputs = program.inputs
        self._parents: dict[Axis, Axis] = {}
        self._pinned: list[Axis] = []
        # Every place where axes stand in order: as those of a tensor, and as variables.
        self._shapes: list[Sequence[Axis]] = [_axes(node) for node in program.inputs]
        self._runs: list[Sequence[Axis]] = []
        self._in_loops: list[Axis] = []
        self._times: list[Axis] = []
        for step in program.all_steps:
            self._shapes += map(_axes, writes(step))
            for node in expressions(step):
                self._runs.append(node.axes)
                for part in scalar.walk(node.body):
                    self._visit(part)
            if isinstance(step, Loop):
                self._visit_loop(step)
            elif isinstance(step, Primitive):
                longest = max((batch for batch, _ in _split_axes(step)), key=len)
                for batch, _ in _split_axes(step):
                    for pair in zip(batch, longest, strict=False):
                        self._join(*pair)
                self._visit_cores(step)

    def _visit_loop(self, loop: Loop) -> None:
        body, times = loop.body, _times(loop)
        self._shapes += [*map(_axes, body.inputs), times[:1]]
        self._runs += ([axis] for axis in times)
        self._times += times[:1]
        tensors = [*body.inputs, *(node for step in body.steps for node in writes(step))]
        self._in_loops += (axis for node in tensors for axis in _axes(node))
        for axis in times:
            self._join(axis, times[0])
        for pair in _matching_axes(loop):
            self._join(*pair)

    def _visit_cores(self, step: Primitive) -> None:
        cores = [core for _, core in _split_axes(step)]
        named: dict[str, Axis] = {}
        if not step.axis_names:
            self._pinned += (axis for core in cores for axis in core)
            return
        for names, core in zip(step.axis_names, cores, strict=True):
            for name, axis in zip(names, core, strict=True):
                self._join(axis, named.setdefault(name, axis))
                self._runs.append([axis])

    def _visit(self, part: Scalar) -> None:
        if isinstance(part, Reduce):
            self._runs.append(part.axes)
        elif isinstance(part, Pick):
            self._runs += ([axis] for axis in part.axes)  # alone, so that it merges with none
        elif isinstance(part, Position | Guard):
            self._pinned += part.free
        elif isinstance(part, Load):
            self._runs.append(part.indices)
            for index, axis in zip(part.indices, _axes(part.tensor), strict=True):
                if isinstance(index, Var) and index.extent == _extent(axis):
                    self._join(index, axis)
                else:
                    self._pinned += [axis, *ix.variables(index)]

    def find(self, axis: Axis) -> Axis:
        while (parent := self._parents.get(axis, axis)) != axis:
            self._parents[axis] = axis = self._parents.get(parent, parent)
        return axis

    def _join(self, a: Axis, b: Axis) -> None:
        self._parents[self.find(a)] = self.find(b)

    def is_batch(self, root: Axis, extent: int) -> bool:
        """Whether it leads, and is not a short axis behind another, as in ``points @ turn.T``.

        The time of a long loop counts as one wherever it stands.
        """
        is_inside = root in map(self.find, self._in_loops)
        if is_inside and extent < MIN_FIXED_BATCH:
            return False
        if not is_inside and root in map(self.find, self._times):
            return extent >= MIN_FIXED_BATCH
        fronts = {self.find(axes[0]) for axes in self._shapes if root in map(self.find, axes[1:])}
        fronts -= {*map(self.find, self._times)}
        is_inner = extent <= _MAX_INNER and any(map(self._is_leading, fronts - {root}))
        return self._is_leading(root) and not is_inner

    def _is_leading(self, root: Axis) -> bool:
        """Whether it comes first in each input that has it; or, if none has, in each tensor."""

        def places(shapes: Sequence[Sequence[Axis]]) -> list[int]:
            own = ([a for a in map(self.find, axes) if a not in times] for axes in shapes)
            return [n for axes in own for n, axis in enumerate(axes) if axis == root]

        times = {*map(self.find, self._times)} - {root}

        return not any(places(self._shapes[: len(self._inputs)]) or places(self._shapes))

    def chains(self) -> Iterator[list[Axis]]:
        """The classes whose length is free, in runs that can merge into one axis."""
        sequences = [[self.find(a) for a in axes] for axes in [*self._shapes, *self._runs]]
        pinned = {self.find(axis) for axis in self._pinned}
        declared = (self.find(axis) for axes in self._shapes for axis in axes)
        free = [root for root in dict.fromkeys(declared) if root not in pinned]
        following = _constant_successors(sequences)
        # Variables must pair up too: x[i, j] and x[i, k] cannot both index one merged axis.
        paired = _constant_successors(self._runs)
        for axis in {axis for run in self._runs for axis in run} - paired.keys():
            following.pop(self.find(axis), None)
        following = {a: b for a, b in following.items() if a in free and b in free}
        for root in free:
            if root not in following.values():
                chain = [root]
                while chain[-1] in following:
                    chain.append(following[chain[-1]])
                yield chain


def _constant_successors(sequences: Sequence[Sequence[Axis]]) -> dict[Axis, Axis]:
    """``a -> b`` wherever neither appears except as the pair ``a, b``."""
    after: dict[Axis, set[Axis]] = defaultdict(set)
    before: dict[Axis, set[Axis]] = defaultdict(set)
    for sequence in sequences:
        for a, b in zip([None, *sequence], [*sequence, None], strict=True):
            after[a].add(b)
            before[b].add(a)
    pairs = ((a, *nexts) for a, nexts in after.items() if len(nexts) == 1)
    return {a: b for a, b in pairs if a is not None and b is not None and before[b] == {a}}


def _resized(
    program: Program,
    extent_of: Callable[[Axis], Index | None],
    index_of: Callable[[Index], Index] = lambda index: index,
) -> Program:
    """The program with a new extent for each axis. Where that is ``None`` the axis is dropped."""
    renamed: dict[Var, Index] = {}
    moved: dict[Node, Node] = {}

    def shape(node: Node) -> tuple[Index, ...]:
        return tuple(extent for axis in _axes(node) if (extent := extent_of(axis)) is not None)

    def rename(axes: Sequence[Var]) -> tuple[Var, ...]:
        for axis in axes:
            if axis not in renamed:
                extent = extent_of(axis)
                renamed[axis] = 0 if extent is None else Var(extent, axis.name)
        return tuple(new for axis in axes if isinstance(new := renamed[axis], Var))

    def reconnect(part: Scalar) -> Scalar:
        if isinstance(part, Reduce):
            return scalar.reduce(part.reducer, rename(part.axes), part.source, part.dtype, part.p)
        if isinstance(part, Pick):
            kept = (i for k, i in zip(part.axes, part.indices, strict=True) if renamed[k] != 0)
            axes = rename(part.axes)
            return Pick(axes, tuple(kept), part.source) if axes else part.source
        if isinstance(part, Position | Guard):
            return (Position if isinstance(part, Position) else scalar.guard)(index_of(part.index))
        if not isinstance(part, Load):
            return part
        pairs = zip(part.indices, _axes(part.tensor), strict=True)
        indices = (index_of(index) for index, axis in pairs if extent_of(axis) is not None)
        return scalar.load(moved[part.tensor], indices, part.guarded)

    def expression(node: Compute) -> Compute:
        axes = rename(node.axes)
        for part in node.parts:
            rename(part.axes if isinstance(part, Reduce | Pick) else ())
        return Compute(axes, scalar.rewrite(scalar.substitute(node.body, renamed), reconnect))

    def primitive(step: Primitive) -> Primitive:
        forms = tuple(replace(step.forms[x.position], shape=shape(x)) for x in step.results)
        new = replace(step, operands=tuple(map(expression, step.operands)), forms=forms)
        if not isinstance(step, Loop):
            return new
        assert isinstance(new, Loop)
        stacks = zip(step.results[step.carried :], step.stacked, strict=True)
        stacked = (sum(extent_of(a) is not None for a in _axes(x)[:n]) for x, n in stacks)
        items = (shape(x) for x in step.body.outputs if x.shape[:1] == (step.mapped,))
        mapped = next((own[0] for own in items if own and step.mapped != 1), None)
        new = replace(new, body=whole(step.body), stacked=(*stacked,), mapped=mapped)
        return replace(new, time=rename([new.time])[0]) if isinstance(new, Scan) else new

    def whole(old: Program) -> Program:
        inputs = [replace(node, shape=shape(node)) for node in old.inputs]
        moved.update(zip(old.inputs, inputs, strict=True))
        for step in old.steps:
            with origins.at(step.origin):
                new: Step = expression(step) if isinstance(step, Compute) else primitive(step)
            moved.update(zip(writes(step), writes(new), strict=True))
        return Program(tuple(inputs), tuple(moved[node] for node in old.outputs))

    return whole(program)
