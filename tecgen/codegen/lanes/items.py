"""Runs primitives, and the statements of a chain, with one item in each lane."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from tecgen.codegen.builder import Variable, lane_of
from tecgen.codegen.expressions import Point
from tecgen.codegen.lanes.calls import PrimitiveWriter
from tecgen.codegen.lanes.packing import store_turned
from tecgen.codegen.lanes.problem import problems
from tecgen.codegen.lanes.sweeps import SweepWriter
from tecgen.codegen.lookahead import Lookahead
from tecgen.codegen.loops import Span
from tecgen.codegen.memory import Array
from tecgen.codegen.serial import SerialProblem
from tecgen.codegen.stage_builder import StageBuilder
from tecgen.codegen.updates import write
from tecgen.codegen.values import Value
from tecgen.ir import functions as fn, graph, index as ix, scalar
from tecgen.ir.dtypes import BOOL
from tecgen.ir.graph import Branch, Node, Primitive
from tecgen.ir.index import Index, Shape, Var
from tecgen.ir.origins import Origin
from tecgen.ir.scalar import Position, Reduce, Reducer, Scalar, applies
from tecgen.ir.updates import Update
from tecgen.transforms.interior import Interior, interior_of
from tecgen.transforms.items.axes import MIN_FIXED_BATCH, is_long
from tecgen.transforms.items.folding import masked_product
from tecgen.transforms.items.statements import (
    ItemCode,
    Local,
    Nest,
    Repeat,
    Row,
    Solve,
    Statement,
    Write,
    memory_of,
    roots_of,
    written_by,
)
from tecgen.transforms.items.sweeps import sweep_of

# The terms that are added up before they join the total: narrow ones, and any.
_NARROW_BLOCK, _BLOCK = 16, 1024
# A loop with no more steps or operations than these cannot keep anybody waiting.
_FEW_STEPS, _WORK_OF_A_RUN, _BRIEF_WORK = 32, 1 << 14, 1 << 26
_MIN_ROW = 16  # for vectors along it


def _fills_vectors(extent: Index) -> bool:
    return not isinstance(extent, int) or extent >= _MIN_ROW


def _runs_along(term: Scalar, axis: Var) -> bool:
    """Whether no load steps from row to row along it."""
    return all(axis not in ix.variables(*load.indices[:-1]) for load in scalar.loads(term))


def _along_rows(nest: Nest) -> list[Scalar]:
    """Its values, if they can be stored in vectors along its last axis."""
    last = nest.axes[-1]
    is_along = all(store.indices[-1:] == (last,) for store in nest.stores)
    is_along = is_along and all(_runs_along(total.source, last) for total in nest.sums)
    return [store.value for store in nest.stores if is_along]


class ItemBuilder(StageBuilder):
    cites_lines = False  # whether people read its code, beside the Python
    has_subroutines = False
    runs_in_stretches = True  # whether a long loop pauses to ask ``is_wanted``

    def cite(self, origin: Origin) -> None:
        """What follows stands for its lines."""

    def subroutine(
        self, key: Hashable, tensors: Sequence[Node], emit: Callable[[ItemBuilder], None]
    ) -> Callable[[], None]:
        """What emits a call of a function on these tensors, whose code a module has once for
        each ``key``."""
        raise NotImplementedError

    def solve_in_lanes(self, primitive: Primitive, width: int) -> None:
        for problem in problems(self, primitive, width):
            primitive.definition.in_lanes(problem, **primitive.options)

    def run_serial(self, primitive: Primitive, at: Shape, ahead: Lookahead | None = None) -> None:
        """``at`` may go on with the indices of a column."""
        rank = len(primitive.batch_shape(0))
        for rest in self.grid([*map(Span.whole, primitive.column_shape[len(at) - rank :])]):
            problem = SerialProblem(self, primitive, at[:rank], (*at[rank:], *rest))
            problem.lookahead = ahead or problem.lookahead
            primitive.definition.serial(problem, **primitive.options)

    def run_update(self, update: Update, point: Shape) -> None:
        """At one point of its grid, in the result's memory."""
        axes = update.operands[1].axes
        at, (value, mask, *places) = dict(zip(axes, point, strict=True)), update.at(axes)
        operands = value, mask, *map(Position, axes[: len(update.batch_shape(0))]), *places
        target = self.array(update.results[0])
        write(self, target, operands, update.combiner, at, lambda x: self.evaluate(x, at))

    def array(self, node: Node) -> Array:
        node = memory_of(node)
        if isinstance(node, Local) and node not in self._arrays:
            if node.varies:
                return self.keep_in_lanes(node, self.group_width)
            self._arrays[node] = self.scratch(node.shape, node.dtype, planar=True)
        return super().array(node)

    def is_placed(self, node: Node) -> bool:
        return node in self._arrays

    def place(self, node: Node, array: Array) -> None:
        self._arrays[node] = array

    def group(self, code: ItemCode, width: int) -> GroupWriter:
        self.group_width = width
        return GroupWriter(self, code, width)

    def is_wanted(self, work: Value | int) -> Value:
        """False once the caller has been interrupted. ``work`` is that since it was last asked."""
        return self.constant(True, BOOL)


class GroupWriter:
    """Emits the statements for ``width`` items. Each value is computed where it is first needed."""

    def __init__(self, k: ItemBuilder, code: ItemCode, width: int) -> None:
        self._k, self._code, self._width = k, code, width
        self._done: dict[Scalar, Value] = {}
        self._primitives = PrimitiveWriter(k, code.statements, width)
        self._aheads: dict[int, Lookahead] = {}  # by the id of a statement that asks on its way
        # With one item, a CPU's lanes can run along its rows, its sums and the steps of its loops.
        self._has_spare_lanes = width == 1 and k.target.kind == "cpu"

    def run(
        self, statements: Sequence[Statement], first: Index, lookahead: Lookahead | None = None
    ) -> None:
        """For the items from ``first`` on. The last of the batch stands in for any past its end."""
        code, lane = self._code, self._k.lane(self._width)
        item = ix.minimum(first + lane, code.item.extent - 1) if lane else first
        at = {code.lane: lane, code.item: item}
        for local, result in code.in_place.items():
            corner = (first, *(0 for _ in result.shape[1:]))
            self._k.place(local, self._k.array(result).shifted(*corner))
        if lookahead and (asking := [x for x in statements if self._can_ask_ahead(x)]):
            self._aheads = dict(zip(map(id, asking), lookahead.split(len(asking)), strict=True))
        parts = min(len(statements), 8)
        with self._scope():
            for part in range(parts):
                if lookahead:
                    lookahead.ask(part, parts)
                start, stop = (len(statements) * n // parts for n in (part, part + 1))
                self._statements(statements[start:stop], at)

    def _can_ask_ahead(self, statement: Statement) -> bool:
        """A few lines at a time, in a long walk. The CPU drops most of a burst."""
        if isinstance(statement, Solve):
            return statement.primitive.definition.has_columns
        count = statement.count if isinstance(statement, Repeat) else None
        return self._width > 1 and count is not None and is_long(count)

    def run_in_place(self, item: Index) -> None:
        """All the statements for one item, which is not moved into lanes or out of them."""
        k, code, copies = self._k, self._code, []
        for node, local in (*code.fetched.items(), *code.results.items()):
            there = k.array(node).shifted(item, *(0 for _ in node.shape[1:]))
            if k.is_placed(memory_of(local)) or memory_of(local) in code.in_place:
                copies.append((there.part(0), local))
            else:
                k.place(memory_of(local), there)
        self.run(code.statements, item)
        for there, local in copies:
            for place in k.each(there.shape):
                there[place] = k.array(local).part(0)[place]

    def _follow_the_lines(self, statement: Statement, at: Point) -> None:
        """Compute the values that it needs line by line, and then cite its own line."""
        k, lines, roots = self._k, self._code.lines, roots_of(statement)
        parts = (x for x in k.parts_to_compute(self._done, roots, at) if x in lines)
        ready = [x for x in parts if x not in self._done and x.free <= at.keys()]
        for node in sorted(ready, key=lambda x: lines[x][0]):
            k.cite(lines[node][1])
            self._value(node, at)
        if written := written_by(statement):
            k.cite(graph.origin_of(written[0]))

    def _statements(self, statements: Sequence[Statement], at: Point) -> None:
        for statement in statements:
            if self._k.cites_lines:
                self._follow_the_lines(statement, at)
            if isinstance(statement, Nest):
                self._nest(statement, at)
            elif isinstance(statement, Write):
                self._write(statement, at)
            elif isinstance(statement, Solve):
                self._primitives.run(statement, self._aheads.get(id(statement)))
            elif isinstance(statement, Row):
                self._row(statement, at)
            else:
                self._repeat(statement, at)

    @contextmanager
    def _scope(self) -> Iterator[None]:
        count = len(self._done)
        yield
        while len(self._done) > count:
            self._done.popitem()

    def _value(self, node: Scalar, at: Point) -> Value:
        return self._k.evaluate_into(self._done, node, at)

    def _hoist(self, roots: Sequence[Scalar], at: Point) -> None:
        """Compute what does not change in a loop that is about to start."""

        def varying(node: Scalar) -> Sequence[Scalar]:
            if node in self._done or node.free <= at.keys():
                return ()
            return node.operands if isinstance(node, Reduce) else scalar.always_computed(node)

        for node in scalar.postorder(roots, varying):
            if node.operands and node.free <= at.keys():
                self._value(node, at)

    def _points(self, extents: Sequence[Index], values: Sequence[Scalar]) -> Iterator[Shape]:
        """A grid, in vectors along its last axis if there are lanes for these ``values``."""
        k, spans = self._k, [*map(Span.whole, extents)]
        width = min((k.target.lanes(value.dtype) for value in values), default=1)
        if not self._has_spare_lanes or width == 1 or not _fills_vectors(extents[-1]):
            yield from k.grid(spans)
            return
        for outer in k.grid(spans[:-1]):
            yield from ((*outer, last) for last in k.vectors(spans[-1], min(width, _MIN_ROW)))

    def _nest(self, nest: Nest, at: Point) -> None:
        if not nest.axes:
            self._at_point(nest, at)
            return
        values, last = [store.value for store in nest.stores], nest.axes[-1]
        self._hoist(values, at)
        is_fixed = isinstance(last.extent, int) and _fills_vectors(last.extent)
        may_split = is_fixed and not nest.sums and self._k.target.kind == "cpu"
        if interior := interior_of(values, nest.axes) if may_split else None:
            self._in_parts(nest, interior, at)
            return
        for indices in self._points([axis.extent for axis in nest.axes], _along_rows(nest)):
            self._at_indices(nest, at, indices)

    def _in_parts(self, nest: Nest, interior: Interior, at: Point) -> None:
        """Only the edges of a stencil test their indices."""
        k, (*axes, last) = self._k, nest.axes
        front, back = interior.edges[last]
        pairs = zip(nest.stores, interior.bodies, strict=True)
        plain = replace(nest, stores=[store._replace(value=x) for store, x in pairs])
        for outer in k.grid([Span.whole(axis.extent) for axis in axes]):
            is_inside, length = k.constant(True, BOOL), last.extent - front - back
            for axis, i in zip(axes, outer, strict=True):
                before, after = interior.edges.get(axis, (0, 0))
                is_inside &= k.at_least(i, before) & k.at_least(axis.extent - 1 - after, i)
            with k.when(is_inside):
                for (i,) in self._points([length], _along_rows(plain)):
                    self._at_indices(plain, at, (*outer, front + i))
            done = is_inside.select(k.number(length), 0)
            for n in map(k.number, k.loop(k.as_index(k.number(last.extent) - done))):
                self._at_indices(nest, at, (*outer, k.as_index((n < front).select(n, n + done))))

    def _at_indices(self, nest: Nest, at: Point, indices: Shape) -> None:
        with self._scope():
            self._at_point(nest, {**at, **dict(zip(nest.axes, indices, strict=True))})

    def _write(self, update: Write, at: Point) -> None:
        k, target = self._k, self._k.array(update.tensor)
        self._hoist(update.operands, at)
        value, _, *places = update.operands
        moving = [x for x in places if update.axes and update.axes[-1] in x.free]
        is_along = len(moving) == 1 and moving[0] is places[-1] and isinstance(moving[0], Position)
        is_along = is_along and ix.stride(moving[0].index, update.axes[-1]) == 1  # type: ignore[attr-defined]
        for indices in self._points([x.extent for x in update.axes], [value] if is_along else ()):
            point = {**at, **dict(zip(update.axes, indices, strict=True))}
            with self._scope():
                value_of = functools.partial(self._value, at=point)
                write(k, target, update.operands, update.combiner, point, value_of)

    def _at_point(self, nest: Nest, at: Point) -> None:
        by_axes: dict[tuple[Var, ...], list[Reduce]] = defaultdict(list)
        for total in nest.sums:
            last = total.axes[-1]
            if (
                self._has_spare_lanes
                and _fills_vectors(last.extent)
                and _runs_along(total.source, last)
            ):
                self._value(total, at)
            by_axes[total.axes] += [total] * (total not in self._done)
        for sums in filter(None, by_axes.values()):
            self._sums(sums, at)
        places = [
            (store, tuple(ix.substitute(i, at) for i in store.indices)) for store in nest.stores
        ]
        if nest.is_exchange:
            for store in nest.stores:
                self._value(store.value, at)
        for store, indices in places:
            self._k.array(store.tensor)[indices] = self._value(store.value, at)

    def _sums(self, sums: Sequence[Reduce], at: Point) -> None:
        """In one loop, so that they share their loads and hide each other's latency."""
        k, (first, *rest) = self._k, sums[0].axes
        self._hoist([total.source for total in sums], at)

        def start(node: Reduce, like: Scalar) -> Value:
            lane = lane_of(*(at[axis] for axis in node.free))
            neutral = scalar.identity(node.reducer, like.dtype)
            return k.constant(neutral, like.dtype, lane.width if lane else 1)

        is_narrow = any(node.dtype != node.source.dtype for node in sums)
        inner = ix.estimate(ix.product([axis.extent for axis in rest]))
        length = max((_NARROW_BLOCK if is_narrow else _BLOCK) // max(inner, 1), 1)
        is_one_block = isinstance(first.extent, int) and first.extent <= length
        totals = [] if is_one_block else [k.variable(start(node, node)) for node in sums]
        for block in k.blocks(Span.whole(first.extent), length):
            parts = [k.variable(start(node, node.source)) for node in sums]
            for indices in k.grid([block, *(Span.whole(axis.extent) for axis in rest)]):
                point = {**at, **dict(zip(sums[0].axes, indices, strict=True))}
                with self._scope():
                    for node, part in zip(sums, parts, strict=True):
                        part.value = self._with_term(node, part.value, point)
            for node, total, part in zip(sums, totals, parts, strict=False):
                total.value = k.fold(node).combine(total.value, part.value.cast(node.dtype))
        for node, total in zip(sums, totals or parts, strict=True):
            self._done[node] = total.value.cast(node.dtype)

    def _with_term(self, node: Reduce, total: Value, at: Point) -> Value:
        if node.reducer is Reducer.SUM and applies(node.source, fn.MUL):
            left, right = (self._value(side, at) for side in node.source.operands)
            return left.multiply_add(right, total)
        if masked := masked_product(node):
            left, right = (self._value(side, at) for side in masked.product.operands)
            return self._value(masked.is_unused, at).select(total, left.multiply_add(right, total))
        return self._k.fold(node).combine(total, self._value(node.source, at))

    def _row(self, row: Row, at: Point) -> None:
        k, lane = self._k, self._k.lane(self._width)
        indices = [ix.substitute(index, at) for index in row.indices]
        source = k.array(row.source).part(lane)

        def target(number: Index) -> Array:
            own = (
                k.let(ix.substitute(index, {lane: number})) if lane else index for index in indices
            )
            return k.array(row.tensor).part(*own)

        if self._width > 1:
            store_turned(k, self._width, target, source)
            return
        for place in k.grid([*map(Span.whole, source.shape)]):
            target(0)[place] = source[place]

    def _repeat(self, loop: Repeat, at: Point) -> None:
        k = self._k
        for value in loop.given:
            self._value(value, at)
        sweep = sweep_of(loop, k.target.lanes) if self._has_spare_lanes else None
        steps = _FEW_STEPS if sweep else max(_WORK_OF_A_RUN // max(loop.work, 1), 1)
        time = k.variable(k.number(0))
        is_short = isinstance(loop.count, int) and loop.count <= max(steps, _FEW_STEPS)
        is_brief = loop.most is not None and loop.most * loop.work <= _BRIEF_WORK
        if not sweep and (is_short or is_brief or not k.runs_in_stretches):
            self._run(loop, at, time, None)
            if is_brief:
                k.is_wanted(time.value * loop.work)
            return
        # In runs of plain steps, which LLVM sees through, and between which Ctrl-C can end it.
        with k.repeat(going := k.variable(self._holds(loop, at, time.value))):
            start = time.value
            if sweep:
                left = None if loop.count is None else k.number(loop.count) - start
                now = {**at, loop.time: k.as_index(start)}
                time.value = start + SweepWriter(k, sweep, now, self._done).run(left)
            self._run(loop, at, time, time.value + steps)
            is_wanted = k.is_wanted((time.value - start) * loop.work)
            going.value = self._holds(loop, at, time.value) & is_wanted

    def _run(self, loop: Repeat, at: Point, time: Variable, stop: Value | None) -> None:
        """Steps from ``time`` on, until the loop ends or ``stop`` is reached."""
        k = self._k

        def step(turn: Index) -> None:
            if ahead := self._aheads.get(id(loop)):
                with k.when(k.at_least(MIN_FIXED_BATCH - 1, turn)):
                    ahead.ask(turn, MIN_FIXED_BATCH)
            with self._scope():
                self._statements(loop.body, {**at, loop.time: turn})

        def holds() -> Value:
            going = self._holds(loop, at, time.value)
            return going if stop is None else going & (time.value < stop)

        if loop.test is None and loop.count is not None:
            first: Index = 0
            end = loop.count
            if stop is not None:
                last = stop.minimum(k.number(end))
                first, end, time.value = k.as_index(time.value), k.as_index(last), last
            for turn in k.loop(first, end):
                step(turn)
            return
        going = k.variable(holds())
        with k.when(going.value) if isinstance(loop.source, Branch) else k.repeat(going):
            step(k.as_index(time.value))
            time.value = time.value + 1
            going.value = holds()

    def _holds(self, loop: Repeat, at: Point, time: Value) -> Value:
        k = self._k
        with self._scope():
            going = self._value(loop.test, at).any() if loop.test else k.constant(True, BOOL)
        return going if loop.count is None else going & (time < k.number(loop.count))
