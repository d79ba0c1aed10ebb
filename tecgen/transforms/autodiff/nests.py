"""A nest of loops as one while loop, whose steps are those of its inner loops.

The pullback of a while loop runs it again, and so needs the tables that it reads as they were. A
loop around it would have to keep them whole for each of its own steps. Once the two are one loop,
its checkpoints serve both, and the cost is linear.

Each step of the new loop runs the work before the inner loop, one step of that, and the work after
it. Masks let the first count only where an outer step begins, and the last where one ends.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from tecgen.ir import graph, index as ix, loops, scalar, updates, versions
from tecgen.ir.dtypes import BOOL, INT64
from tecgen.ir.graph import Branch, Compute, Loop, Node, Primitive, Program, Scan, Step, While
from tecgen.ir.index import Index, Var
from tecgen.ir.scalar import Pick, Position, Scalar
from tecgen.ir.updates import ON_AXIS, Update
from tecgen.transforms.autodiff.checkpoints import any_of, chosen, elements

# A loop with no more steps than this may keep a row for each of them; or else its tables.
_MAX_ROWS, _FEW_STEPS = 1024, 64
_MAX_CARRIED = 64  # of a view's elements
# To keep so many elements costs about as much as to repeat one stage in each inner step.
_ELEMENTS_FOR_A_STAGE = 16


class _Tangled(Exception):
    """A table is needed as it was before a write."""


def as_one_loop(
    loop: Loop, operands: Sequence[Node], tables: Collection[int], kept: int
) -> Sequence[Node] | None:
    """Its results for these operands, if that is better than to keep so many elements in each
    step. ``tables`` are the numbers of the operands that it or a loop around it updates."""
    is_long = loop.count is None or ix.estimate(loop.count) > _FEW_STEPS
    if not is_long or not _has_one_to_merge(loop, tables):
        return None
    if kept < _ELEMENTS_FOR_A_STAGE * _repeated_work(loop, tables):
        return None
    # The new loop takes a step back in parts, which a pullback that is not linear cannot add up.
    primitives = (x for x in loop.body.all_steps if isinstance(x, Primitive))
    if not all(x.definition.is_transposable(x) for x in primitives):
        return None
    try:
        return _flattened(loop, operands, tables)
    except _Tangled:
        return None


def _tables_in(loop: Loop, tables: Collection[int]) -> set[Node]:
    """Those of its body, with their later versions and their views."""
    first_shared, updated = loop.carried + loop.scanned, versions.tables(loop)
    found: set[Node] = {loop.body.inputs[n] for n in tables if n >= first_shared or n in updated}
    for step in loop.body.steps:
        found |= versions.later([step], [x for x in graph.reads(step) if x in found])
        if isinstance(step, Compute) and (load := graph.viewed(step)) and load.tensor in found:
            found.update([step] if elements([step]) > _MAX_CARRIED else ())
    return found


def _among(step: Step, tables: Collection[Node]) -> list[int]:
    return [n for n, node in enumerate(graph.reads(step)) if node in tables]


def _is_to_merge(step: Step, tables: Collection[Node]) -> bool:
    is_long = isinstance(step, While) and (step.most_steps or _MAX_ROWS + 1) > _MAX_ROWS
    return is_long and bool(_among(step, tables))


def _has_one_to_merge(loop: Loop, tables: Collection[int]) -> bool:
    own = _tables_in(loop, tables)
    return any(
        _is_to_merge(x, own) or _has_one_to_merge(x, _among(x, own)) for x in loop.body.loops
    )


def _repeated_work(loop: Loop, tables: Collection[int]) -> int:
    """The elements that one step of the flattened loop would compute or carry."""
    own = _tables_in(loop, tables)
    work = elements([x for x in loop.body.inputs[: loop.carried + loop.scanned] if x not in own])
    for step in loop.body.steps:
        if isinstance(step, Loop):
            is_merged = _has_one_to_merge(step, inner := _among(step, own))
            count = 1 if is_merged or step.count is None else ix.estimate(step.count)
            work += count * _repeated_work(step, inner)
        elif isinstance(step, Update) and step.results[0] in own:
            work += elements(step.operands[1:2])
        elif not isinstance(step, Compute):
            work += elements(step.operands)
        elif step.body.operands:
            work += elements([step]) * (1 + sum(ix.estimate(x.length) for x in step.reductions))
    return work


def _flattened(loop: Loop, operands: Sequence[Node], tables: Collection[int]) -> Sequence[Node]:
    own, moved = _tables_in(loop, tables), dict[Node, Node]()
    for step in loop.body.steps:
        if isinstance(step, Loop) and (
            isinstance(step, Branch) or _has_one_to_merge(step, _among(step, own))
        ):
            given = [moved.get(node, node) for node in graph.reads(step)]
            moved.update(zip(step.results, _flattened(step, given, _among(step, own)), strict=True))
        else:
            Program((), ()).rebuilt([step], moved)
    body = Program(loop.body.inputs, tuple(moved.get(x, x) for x in loop.body.outputs))
    if isinstance(loop, Branch):  # it only skips work, and its writes have masks of their own
        return body.applied(operands)
    loop = replace(loop, body=body)
    merged = _Merger(loop, _tables_in(loop, tables)).results(operands)
    (whole,) = {*graph.producers(merged)}
    assert isinstance(whole, Loop)
    numbers = _among(whole, [operands[n] for n in tables])
    if not _has_one_to_merge(whole, numbers):
        return merged
    results = dict(zip(whole.results, _flattened(whole, graph.reads(whole), numbers), strict=True))
    return [results[node] for node in merged]  # type: ignore[index]


class _Merger:
    """Makes one loop of ``loop`` and the first long while loop in it."""

    def __init__(self, loop: Loop, tables: set[Node]) -> None:
        self._loop, self._tables, self._body = loop, tables, loops.Body()
        self._following, self._moved = dict[Node, Node](), dict[Node, Node]()

    def results(self, operands: Sequence[Node]) -> list[Node]:
        loop, moved, steps = self._loop, self._moved, versions.readers_first(self._loop.body.steps)
        _require_latest(loop, steps, self._tables)
        places = (n for n, step in enumerate(steps) if _is_to_merge(step, self._tables))
        if (place := next(places, None)) is None:
            raise _Tangled
        firsts, scanned, shared = loop.split(operands)
        is_a_scan = isinstance(loop, Scan)
        going = self._carry(self._is_within(_number(0)) if is_a_scan else any_of(firsts[0]))
        self._is_midway = self._carry(graph.filled((), scalar.const(False, BOOL)))
        time, carries = self._carry(_number(0)), [*map(self._carry, firsts)]
        given = [*carries, *(self._row(whole, time) for whole in scanned), *shared]
        moved.update(zip(loop.body.inputs, given, strict=True))

        begins = _each(lambda g, midway: g & ~midway, going, self._is_midway)
        for step in steps[:place]:
            self._before(step, begins)
        goes_on = self._inner_step(steps[place], going)
        ends = _each(lambda g, on: g & ~on, going, goes_on)
        for step in steps[place + 1 :]:
            _masked(step, moved, ends, self._tables)

        outputs = [moved.get(node, node) for node in loop.body.outputs]
        later = _each(lambda t: t + 1, time)
        more = self._is_within(later) if is_a_scan else any_of(outputs[0])
        # The steps of a scan may count on its carries being those of a step that there is.
        advances = _each(lambda e, m: e & m, ends, more) if is_a_scan else ends
        self._following |= {self._is_midway: goes_on, time: chosen(advances, later, time)}
        self._following[going] = _each(lambda on, e, m: on | (e & m), goes_on, ends, more)
        results = []
        for old, carry, new, first in zip(loop.body.inputs, carries, outputs, firsts, strict=False):
            is_a_table = old in self._tables
            self._following[carry] = new if is_a_table else chosen(advances, new, carry)
            results.append(last := self._carry(first) if is_a_scan and not is_a_table else carry)
            self._following[last] = new if is_a_table else chosen(ends, new, last)
        for number, row in enumerate(outputs[loop.carried :]):
            results.append(self._stacked(number, row, time, ends))
        found = self._body.while_([*self._following.values()])
        return [found[[*self._following].index(carry)] for carry in results]

    def _carry(self, first: Node) -> Node:
        carry = self._body.carry(first)
        self._following[carry] = carry
        return carry

    def _is_within(self, time: Node) -> Node:
        loop = self._loop
        assert isinstance(loop, Scan)
        return _each(lambda t: t < Position(loop.count), time)

    def _moment(self, time: Node) -> Scalar:
        assert isinstance(self._loop, Scan)
        step = scalar.load(time, ())
        return ON_AXIS(Position(self._loop.count - 1) - step if self._loop.reverse else step)

    def _row(self, whole: Node, time: Node) -> Node:
        def element(*at: Index) -> Scalar:
            k = Var(whole.shape[0], "k")
            return Pick((k,), (self._moment(time),), scalar.load(whole, (k, *at)))

        return graph.compute(whole.shape[1:], element)

    def _stacked(self, number: int, row: Node, time: Node, ends: Node) -> Node:
        carry = self._carry(graph.zeros_like(self._loop.results[self._loop.carried + number]))
        grid = [*map(Var, row.shape)]
        places: list[Scalar] = [*map(Position, grid)]
        places.insert(self._loop.stacked[number], self._moment(time))
        destination = updates.Destination(carry, places, scalar.load(ends, ()))
        self._following[carry] = updates.updated(destination, grid, scalar.load(row, grid))
        return carry

    def _lasting(self, new: Node) -> tuple[Node, Node]:
        """A carry for what is ``new`` when an outer step begins, and its value in any step."""
        carry = self._carry(graph.zeros_like(new))
        self._following[carry] = now = chosen(self._is_midway, carry, new)
        return carry, now

    def _before(self, step: Step, begins: Node) -> None:
        """What does not depend on the tables or on the mask is simply computed again."""
        _masked(step, self._moved, begins, self._tables)
        if isinstance(step, Loop) or _among(step, self._tables):
            for node in (x for x in graph.writes(step) if x not in self._tables):
                self._moved[node] = self._lasting(self._moved[node])[1]

    def _inner_step(self, inner: Step, going: Node) -> Node:
        """Returns whether another follows."""
        assert isinstance(inner, While)
        given, carries = [self._moved.get(node, node) for node in graph.reads(inner)], {}
        given[0] = chosen(going, given[0], None)
        for n in (n for n, node in enumerate(inner.results) if node not in self._tables):
            carries[n], given[n] = self._lasting(given[n])
        outputs = inner.body.applied(given)
        self._following |= {carry: outputs[n] for n, carry in carries.items()}
        self._moved.update(zip(inner.results, outputs, strict=True))
        return _each(lambda g, on: g & on, going, any_of(outputs[0]))


def _require_latest(loop: Loop, steps: Sequence[Step], tables: set[Node]) -> None:
    spent, writable = set[Node](), versions.later(steps, loop.body.inputs[: loop.carried])
    for step in steps:
        read = [graph.original(node) for node in graph.reads(step)]
        bases = {x for node in read if node in tables for x in _viewed(node)}
        olds = [node for node in versions.overwritten(step).values() if node in tables]
        if not spent.isdisjoint(bases) or any(read.count(node) > 1 for node in olds):
            raise _Tangled
        spent.update(olds)
    returned = (x for node in loop.body.outputs if node in tables for x in _viewed(node))
    if not spent.isdisjoint(returned) or not spent <= writable:
        raise _Tangled


def _viewed(node: Node) -> list[Node]:
    load = graph.viewed(node)
    return [node, *(_viewed(load.tensor) if load else ())]


def _masked(step: Step, moved: dict[Node, Node], mask: Node, tables: Collection[Node]) -> None:
    """Adds a copy of ``step`` to ``moved``. Unless ``mask`` holds it writes to no table, and starts
    no while loop, which might never end."""
    given = [moved.get(node, node) for node in graph.reads(step)]
    writes_a_table = any(node in tables for node in graph.writes(step))
    if isinstance(step, While) or (isinstance(step, Update) and writes_a_table):
        number = 0 if isinstance(step, While) else 2
        given[number] = chosen(mask, given[number], None)
        results = replace(step, operands=tuple(map(graph.view, given))).results
        moved.update(zip(step.results, results, strict=True))
    elif isinstance(step, Loop):
        body, own = loops.Body(), _tables_in(step, _among(step, tables))
        inner: dict[Node, Node] = dict(zip(step.body.inputs, body.like(step, given), strict=True))
        for member in step.body.steps:
            _masked(member, inner, mask, own)
        made = body.results_like(step, [inner.get(x, x) for x in step.body.outputs], step.stacked)
        moved.update(zip(step.results, made, strict=True))
    else:
        Program((), ()).rebuilt([step], moved)


def _each(formula: Callable[..., Scalar], *numbers: Node) -> Node:
    return graph.filled((), formula(*(scalar.load(x, ()) for x in numbers)))


def _number(value: int) -> Node:
    return graph.filled((), scalar.const(value, INT64))
