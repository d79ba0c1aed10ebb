"""Turns steps that work item by item into statements for one group of items.

The elements of a small tensor become separate values. So indexing, stacking and assignment cost
nothing, and a Jacobian's zeros and unused elements are never computed.
"""

from __future__ import annotations

import contextlib
import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from tecgen.ir import functions as fn, graph, index as ix, origins, scalar, versions
from tecgen.ir.dtypes import BOOL, INT32
from tecgen.ir.graph import Compute, Loop, Node, Primitive, Scan, Step, While
from tecgen.ir.index import Index, Shape, Var
from tecgen.ir.origins import Origin
from tecgen.ir.scalar import Blank, Load, Position, Reduce, Reducer, Scalar, ScalarFunction
from tecgen.ir.updates import EVERYWHERE, Update
from tecgen.transforms.items.analysis import is_small
from tecgen.transforms.items.axes import has_items, is_stacked, item_axis
from tecgen.transforms.items.folding import COMBINERS, Expander, Folder, points
from tecgen.transforms.items.layout import laid_out
from tecgen.transforms.items.statements import (
    Grouping,
    ItemCode,
    Liveness,
    Local,
    Nest,
    Repeat,
    Row,
    Solve,
    Statement,
    Store,
    Write,
    memory_of,
)
from tecgen.transforms.items.tensors import Alias, Held, Outside, Tensors

# The operations that one stage may be written out to: the first that keeps the whole in its budget.
_LIMITS = (1500, 600, 200, 48)
_USUAL_PARTS = 1000  # of the formulas that a budget is meant for
_MAX_LOOSE_CARRY, _MAX_SHARED = 200, 4096
_MAX_COPIED = 64
# Of a group's lanes; or, for one item, its own value.
_GREATEST = ScalarFunction(
    "greatest_lane", dtypes="i", reference=np.positive, pullback=fn.FLAT,
    vector=lambda x: x.across_lanes(type(x).maximum),
)  # fmt: skip


class _OverBudget(Exception):
    pass


class Work(Protocol):
    """Steps that treat the items of ``batch`` one by one."""

    @property
    def steps(self) -> Sequence[Step]: ...

    @property
    def batch(self) -> Index | None: ...

    @property
    def batched_reads(self) -> Collection[Node]:
        """Its caller puts these into lanes."""

    @property
    def stored(self) -> Collection[Node]: ...

    @property
    def staged(self) -> Collection[Node]:
        """Its caller takes these out of lanes. The code stores the rest of ``stored`` itself."""


def unrolled(work: Work, budget: int, grouping: Grouping) -> ItemCode:
    # A long program takes long to compile even as loops.
    inner = (x for step in work.steps if isinstance(step, Loop) for x in step.body.all_steps)
    parts = sum(len(step.parts) for step in (*work.steps, *inner) if isinstance(step, Compute))
    budget *= max(parts // _USUAL_PARTS, 1)
    for limit in _LIMITS[:-1] if budget else ():
        with contextlib.suppress(_OverBudget):
            return _Writer(work, limit, budget, grouping).code()
    return _Writer(work, _LIMITS[-1] if budget else 0, math.inf, grouping).code()


class _Writer:
    def __init__(self, work: Work, limit: int, budget: float, grouping: Grouping) -> None:
        self._work, self._batch, self._grouping = work, work.batch, grouping
        self._limit, self._budget, self._folder = limit, budget, Folder()
        self._lane, self._item = Var(ix.Symbol("#lanes")), Var(work.batch or 1)
        # One item's row needs no transpose, so a long one is read where it lies.
        most = _MAX_COPIED if grouping.is_single else math.inf
        moved = (x for x in work.batched_reads if ix.estimate(ix.product(x.shape[1:])) <= most)
        self._fetched = {x: self._local(x.shape[1:], x, True) for x in moved}
        embeds = any(isinstance(step, Loop) for step in work.steps)
        self._tensors = Tensors(Outside(self._lane, self._item, self._fetched, embeds))
        self._out: list[Statement] = []
        self._rows: dict[Node, Held] = {}  # where a loop stacks each output of its body
        self._lines: dict[Scalar, tuple[int, Origin]] = {}

    def code(self) -> ItemCode:
        results, in_place = {}, dict[Node, Node]()
        for step in self._steps(self._work.steps, self._spare_copies(), self._work.stored, {}):
            for node in graph.writes(step):
                if node in self._work.staged:
                    results[node] = self._in_memory(self._tensors.held(node))
                elif node in self._work.stored and not is_stacked(node):
                    held = self._tensors.held(node)
                    may_stay = self._can_lie_in_a_result(held)
                    if not may_stay or in_place.setdefault(memory_of(held.local), node) is not node:
                        self._put(node, held, {})
        liveness = Liveness([*results.values(), *in_place])
        statements = liveness.kept(self._out)
        fetched = {node: own for node, own in self._fetched.items() if own in liveness.read}
        return ItemCode(self._lane, self._item, fetched, results, statements, in_place, self._lines)

    def _spare_copies(self) -> list[Node]:
        """The tensors that were moved into lanes only to be overwritten there."""
        steps = self._work.steps if self._grouping.has_copies else ()
        readers = Counter(node for step in steps for node in graph.reads(step))
        olds = (node for step in steps for node in versions.overwritten(step).values())
        spare = [node for node in olds if node in self._fetched and readers[node] == 1]
        for node in spare:
            self._tensors[node] = Held(self._fetched[node], (self._lane,), 0)
        return spare

    def _can_lie_in_a_result(self, held: Held) -> bool:
        is_whole = held.axis == (None if self._batch is None else 0) and bool(held.shape)
        return self._grouping.is_single and isinstance(held.local, Local) and is_whole

    def _steps(
        self,
        steps: Sequence[Step],
        carries: Iterable[Node],
        outputs: Iterable[Node],
        replaced: Mapping[Node, Node],
    ) -> Iterator[Step]:
        """Each, once it is written. It may overwrite a carry or a result that none reads again.

        ``replaced`` has, for each of a body's new carries, the old one.
        """
        readers = Counter([*outputs, *(node for step in steps for node in graph.reads(step))])
        own = {*carries, *(node for step in steps for node in graph.writes(step))}
        for step in steps:
            olds = versions.overwritten(step).items()
            spare = {n: node for n, node in olds if node in own and readers[node] == 1}
            with origins.at(step.origin):
                if isinstance(step, Compute):
                    old = replaced.get(step)
                    is_last = old is not None and 0 < readers[old] == graph.reads(step).count(old)
                    self._tensors[step] = self._stage_over(step, old if is_last else None)
                elif isinstance(step, Loop):
                    self._loop(step, spare)
                elif isinstance(step, Update):
                    self._update(step, spare.get(0))
                else:
                    self._primitive(step)
            readers.subtract(graph.reads(step))
            yield step

    def _local(self, shape: Shape, like: Node, varies: bool) -> Local:
        return Local("local", (self._lane.extent,) * varies + shape, like.dtype, None, varies)

    def _blank(self, node: Node, axis: int | None) -> Held:
        shape = tuple(size for n, size in enumerate(node.shape) if n != axis)
        local = self._local(shape, node, axis is not None)
        return Held(local, (self._lane,) * local.varies, axis)

    # Stages

    def _stage(self, stage: Compute, axis: int | None, into: Held | None = None) -> Held:
        """``axis`` is that of the items."""
        held = into or self._blank(stage, axis)
        own = [a for n, a in enumerate(stage.axes) if n != axis]
        layout = laid_out(stage, own, self._limit)
        loops = {a: Var(a.extent) for a in layout.loops}
        at: dict[Var, Index] = {**loops, **({} if axis is None else {stage.axes[axis]: self._item})}
        expand = Expander(self._folder, self._tensors.read, layout.written_out)
        stores, cells = [], {}
        for cell in points(layout.fixed):
            value = expand(stage.body, at | cell)
            if isinstance(value, Blank):
                continue
            stores.append(Store(held.local, held.place([(at | cell)[a] for a in own]), value))
            if value.operands:
                self._lines.setdefault(value, (len(self._lines), stage.origin))
            if value.free.isdisjoint(loops.values()) and (not loops or not value.operands):
                cells[tuple(cell.values())] = value
            if self._folder.size > self._budget:
                raise _OverBudget
        sums = _sums([store.value for store in stores], stage, layout.written_out)
        if loops:
            self._out.append(Nest([*loops.values()], stores, sums))
        else:
            self._out += Nest((), (), sums), Nest((), stores)
        return replace(held, fixed=tuple(map(own.index, layout.fixed)), cells=cells)

    def _stage_over(self, stage: Compute, spare: Node | None) -> Held:
        """In the memory of a ``spare`` carry, if each element reads only its own place there."""
        axis, own_place = item_axis(stage, self._batch), tuple(map(graph.position, stage.axes))
        own = [a for n, a in enumerate(stage.axes) if n != axis]
        is_elementwise = all(x.indices == own_place for x in stage.loads if x.tensor is spare)
        if not spare or not is_elementwise or not laid_out(stage, own, self._limit).loops:
            return self._stage(stage, axis)
        old = self._tensors.held(spare)
        home = memory_of(old.local)
        assert isinstance(home, Local)
        self._tensors.forget_values(home)
        into = Held(replace(home, home=home), old.front, axis)
        return replace(self._stage(stage, axis, into), fixed=(), cells={})

    def _in_memory(self, held: Held) -> Local:
        if not isinstance(held.local, Local):  # a primitive's result
            self._out.append(_copy(held, held := self._blank(held.local, 0)))
        assert isinstance(held.local, Local)
        return held.local

    def _put(self, target: Node, held: Held, fixed: dict[int, Index]) -> None:
        """Store ``held`` in a tensor of the whole batch, at ``fixed`` indices along some axes."""
        if (axis := item_axis(target, self._batch)) is not None:
            fixed = fixed | {axis: self._item}
        if axis is not None and max(fixed) < len(fixed):
            indices = tuple(index for _, index in sorted(fixed.items()))
            self._out.append(Row(target, indices, self._in_memory(held)))
            return
        axes = [Var(extent) for extent in held.shape]
        rest = iter(axes)
        indices = tuple(fixed[n] if n in fixed else next(rest) for n in range(len(target.shape)))
        value = scalar.load(held.local, held.place(axes))
        self._out.append(Nest(axes, [Store(target, indices, value)]))

    # Updates

    def _to_overwrite(self, operand: Compute, axis: int | None, spare: Node | None) -> Held:
        """Memory with the operand's values: that of the ``spare`` tensor, if it can serve."""
        old = spare and self._tensors.held(spare)
        if not old or not isinstance(home := memory_of(old.local), Local) or old.axis != axis:
            return replace(self._stage(operand, axis), fixed=(), cells={})
        self._tensors.forget_values(home)
        return Held(replace(home, home=home), old.front, axis)

    def _update(self, step: Update, spare: Node | None) -> None:
        axis = item_axis(step.results[0], self._batch)
        held = self._to_overwrite(step.operands[0], axis, spare)
        axes = [Var(extent) for extent in step.operands[1].shape[axis is not None :]]
        point, expand = (
            [*[self._item] * (axis is not None), *axes],
            Expander(self._folder, self._tensors.read),
        )
        value, mask, *places = (
            x if isinstance(x, Position) else expand(x, dict(zip(point, point, strict=True)))
            for x in step.at(point)
        )
        batch = map(Position, (*held.front, *point[axis is not None : len(step.batch_shape(0))]))
        assert isinstance(held.local, Local)
        self._out.append(Write(axes, held.local, [value, mask, *batch, *places], step.combiner))
        self._tensors[step.results[0]] = held

    # Primitives

    def _primitive(self, step: Primitive) -> None:
        """Every operand and result gets lanes. A result that all share is read from the first."""
        operands = [self._operand(step, number) for number in range(len(step.operands))]
        axes = [item_axis(node, self._batch) for node in step.results]
        lanes = self._lane.extent
        pairs = zip(step.forms, axes, strict=True)
        forms = tuple(replace(f, shape=(lanes, *f.shape[axis is not None :])) for f, axis in pairs)
        own = replace(step, operands=tuple(operands), forms=forms)
        self._out.append(Solve(own))
        for node, made, axis in zip(step.results, own.results, axes, strict=True):
            self._tensors[node] = Held(made, (0 if axis is None else self._lane,), axis)

    def _operand(self, step: Primitive, number: int) -> Compute:
        operand = step.operands[number]
        axis = 0 if has_items(step, number, self._batch) else None
        own = operand.axes[axis is not None :]
        axes = [Var(a.extent) for a in own]
        front = () if step.cores[number] == 0 else (self._lane,)
        # A copy would cost as much as the formula, or repeat for each group what all items share.
        is_shared = step.definition.has_columns and operand.body.free.isdisjoint(operand.axes[:1])
        if is_shared or laid_out(operand, own, self._limit).loops:
            at = dict(zip(operand.axes, (*[self._item] * (axis is not None), *axes), strict=True))
            value = Expander(self._folder, self._tensors.read)(operand.body, at, False)
            if value.free <= {*front, *axes}:
                return Compute((*front, *axes), value)
        held = self._stage(operand, axis)
        return Compute((*front, *axes), scalar.load(held.local, held.place(axes)))

    # Loops

    def _loop(self, loop: Loop, spare: Mapping[int, Node]) -> None:
        body, batch = loop.body, self._batch
        counter = Var(ix.Symbol("#steps") if loop.count is None else loop.count)
        time = loop.moment(counter) if isinstance(loop, Scan) else counter
        carried, scanned, shared = loop.split([*zip(body.inputs, loop.operands, strict=True)])
        carries = [
            self._blank(node, item_axis(node, batch))
            if loop.results[number] in self._grouping.filled
            else self._to_overwrite(operand, item_axis(node, batch), spare.get(number))
            for number, (node, operand) in enumerate(carried)
        ]
        for node, operand in shared:
            self._tensors[node] = self._shared(node, operand)
        stacked = loop.results[loop.carried :]
        stacks = [self._stack_for(node) for node in stacked]
        rows = [self._row(loop, number, stack, time) for number, stack in enumerate(stacks)]
        self._rows.update(zip(body.outputs[loop.carried :], rows, strict=True))
        steps_left = self._aligned(loop, carries) if loop.counts_down else None

        memory, flag = [*map(self._in_memory, carries)], None
        if (
            self._grouping.refills
            and loop in self._work.steps
            and isinstance(loop, While)
            and not carries[0].shape
        ):
            flag = memory[0]
            self._tensors.forget_values()
        outer, self._out, size = self._out, [], self._folder.size
        with self._tensors.inside() as given:
            for carry, (node, _) in zip(carries, carried, strict=True):
                self._tensors[node] = carry
            for node, operand in scanned:
                now = Compute(
                    operand.axes[1:], scalar.substitute(operand.body, {operand.axes[0]: time})
                )
                self._tensors[node] = self._slice(now, item_axis(node, batch))
            test = self._any(body.inputs[0]) if loop.tests else None
            is_one = (
                loop.tests
                and not (carries[0] if self._grouping.is_single else body.inputs[0]).shape
            )
            if is_one:  # a step runs only if it holds
                self._tensors[body.inputs[0]] = replace(carries[0], cells={(): EVERYWHERE})
            elif steps_left:
                self._tensors[body.inputs[0]] = self._has_come_to(
                    carries[1], steps_left, body.inputs[0]
                )
            tables = (body.inputs[number] for number in versions.tables(loop))
            pairs = zip(body.outputs[: loop.carried], body.inputs, strict=False)
            replaced: dict[Node, Node] = {
                new: old for new, old in pairs if body.outputs.count(new) == 1
            }
            for _ in self._steps(
                versions.readers_first(body.steps), tables, body.outputs, replaced
            ):
                pass
            for number, row in enumerate(rows):
                self._stack(loop, number, row, time)
            self._hand_on(carries, body.inputs, body.outputs)
        work = self._folder.size - size + sum(map(_hidden_work, self._out))
        outer.append(Repeat(loop, counter, test, self._out, [*given], memory, work, flag))
        self._out = outer
        for result, held in zip(loop.results, (*carries, *stacks), strict=True):
            self._tensors[result] = held

    def _shared(self, node: Node, operand: Compute) -> Alias:
        """What is large, or only a view, is read where it lies."""
        axis = item_axis(node, self._batch)
        size = ix.product(node.shape[axis is not None :])
        is_worth_storing = operand.body.operands and isinstance(size, int) and size <= _MAX_SHARED
        own = self._stage(operand, axis) if is_worth_storing else None
        return Alias(operand, self._folder, self._tensors, own, self._item)

    def _any(self, flags: Node) -> Scalar:
        axis = item_axis(flags, self._batch)
        axes = [Var(extent) for extent in flags.shape[axis is not None :]]
        flag = scalar.load(flags, (*[self._item] * (axis is not None), *axes))
        if axes:
            flag = scalar.cast(scalar.reduce(Reducer.MAX, axes, scalar.cast(flag, INT32)), BOOL)
        return Expander(self._folder, self._tensors.read)(flag, {})

    def _aligned(self, loop: Loop, carries: list[Held]) -> Scalar | None:
        """Gives a loop that counts down one count, so that the items read whole vectors by it.
        Returns their own counts."""
        test, left = loop.operands[:2]
        if self._grouping.is_single or not test.shape == left.shape == (self._batch,):
            return None
        own = scalar.where(graph.element(test, left.axes), left.body, 0)
        held = self._stage(Compute(left.axes, own), 0)
        counts = scalar.load(held.local, held.front)
        carries[1] = Held(self._local((), left, False), (), 0)
        self._out.append(Nest((), [Store(carries[1].local, (), _GREATEST(counts))]))
        return counts

    def _has_come_to(self, count: Held, counts: Scalar, test: Node) -> Held:
        held, is_due = self._blank(test, 0), scalar.load(count.local, ()) <= counts
        self._out.append(Nest((), [Store(held.local, held.front, is_due)]))
        return replace(held, cells={(): is_due})

    def _slice(self, now: Compute, axis: int | None) -> Held | Alias:
        """A long one that is in the group's memory already is read where it lies."""
        at = tuple(self._item if n == axis else own for n, own in enumerate(now.axes))
        if not is_small([a.extent for a in at if a is not self._item], _MAX_COPIED):
            alias = Alias(now, self._folder, self._tensors, None, self._item)
            found = alias.element(at, False, False)
            if isinstance(found, Load) and isinstance(found.tensor, Local):
                return alias
        return self._stage(now, axis)

    def _stack_for(self, result: Node) -> Held:
        axis, row = item_axis(result, self._batch), self._rows.get(result)
        return row if row and row.axis == axis else self._blank(result, axis)

    def _row(self, loop: Loop, number: int, stack: Held, time: Index) -> Held:
        axis = item_axis(loop.body.outputs[loop.carried + number], self._batch)
        place = loop.stacked[number]
        return stack.slice(place - (axis is not None and place > 0), time, axis)

    def _stack(self, loop: Loop, number: int, row: Held, time: Index) -> None:
        """What an inner loop stacks lies in its ``row`` already."""
        node, result = loop.body.outputs[loop.carried + number], loop.results[loop.carried + number]
        if not self._tensors.lies_in(node, row.local):
            self._stage(graph.view(node), row.axis, into=row)
        if result in self._work.stored:
            self._put(result, self._stage(graph.view(node), row.axis), {loop.stacked[number]: time})

    def _hand_on(self, carries: Sequence[Held], old: Sequence[Node], new: Sequence[Node]) -> None:
        """Every new value is complete before any old one is overwritten."""
        stores, copies = list[Store](), list[Nest]()
        for carry, before, node in zip(carries, old, new, strict=False):
            if node is before or self._tensors.lies_in(node, carry.local):
                continue
            held = self._tensors.held(node) if isinstance(node, Compute) else None
            held = held or self._stage(graph.view(node), carry.axis)
            if held.is_loose and len(held.cells) <= _MAX_LOOSE_CARRY:
                stores += (Store(carry.local, carry.place(k), x) for k, x in held.cells.items())
                continue
            copies.append(_copy(held, carry))
        self._out += Nest((), stores, is_exchange=True), *copies


def _copy(source: Held, target: Held) -> Nest:
    axes = [Var(extent) for extent in source.shape]
    value = scalar.load(source.local, source.place(axes))
    return Nest(axes, [Store(target.local, target.place(axes), value)])


def _sums(
    values: Sequence[Scalar], stage: Compute, written_out: Collection[Reduce]
) -> list[Reduce]:
    """The stage's own reductions that always run, and that need a loop."""
    axes = {r.axes for r in stage.reductions if r not in written_out and r.reducer in COMBINERS}
    parts = scalar.postorder(values, scalar.always_computed) if axes else ()
    return [x for x in parts if isinstance(x, Reduce) and x.axes in axes and x.reducer in COMBINERS]


def _hidden_work(statement: Statement) -> int:
    """Roughly what a count of the operations that were written out leaves out."""
    if isinstance(statement, Nest):
        return len(statement.stores) * ix.estimate(ix.product([a.extent for a in statement.axes]))
    if isinstance(statement, Write):
        return 8 * ix.estimate(ix.product([axis.extent for axis in statement.axes]))
    if isinstance(statement, Repeat) and isinstance(statement.count, int):
        return max(min(statement.count * statement.work, 1 << 14), 500)
    return 500
