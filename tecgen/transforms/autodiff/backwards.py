"""The pullback of a loop: one loop that records its steps, and one that runs backwards.

The second repeats the work of each step from what was recorded: the carries, or, of a table that
the loop updates in place, just the elements that the step read.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

from tecgen.ir import graph, index as ix, loops, scalar, versions
from tecgen.ir.graph import Branch, Compute, Input, Loop, Node, Program, Result, Scan, Step, While
from tecgen.ir.index import Index
from tecgen.ir.scalar import Pick
from tecgen.transforms.autodiff import checkpoints, nests, scalars
from tecgen.transforms.autodiff.scatter import Share
from tecgen.transforms.items.axes import batch_of
from tecgen.transforms.lowering.fusion import inlined, views_in
from tecgen.transforms.lowering.loops import prune, with_only

# A longer scan records only the start of each block of steps, and then one block at a time.
_MAX_RECORDED = 256
# One that is longer still would never end. Without blocks it is refused, for its memory.
_MAX_STEPS = 1 << 40


class Around(NamedTuple):
    """What a loop's pullback needs of the ``tape`` that the loop is on."""

    tape: Any
    tape_of: Callable[..., Any]
    so_far: Callable[[Node], Share | None]  # takes out the shares that a tensor has


def through_loop(
    loop: Loop, given: Sequence[Share | None], varies: Sequence[bool], around: Around
) -> list[tuple[Node, Share]]:
    operands, own = graph.reads(loop), varies
    varies, results_vary = loops.spread(loop, varies, scalars.varies)
    is_used = [share is not None and flag for share, flag in zip(given, results_vary, strict=True)]
    if not any(is_used):
        return []
    matters, is_used = loops.needed(loop, is_used)
    wanted = [n for n, flags in enumerate(zip(varies, matters, strict=True)) if all(flags)]
    sources = [n for n, flags in enumerate(zip(results_vary, is_used, strict=True)) if all(flags)]
    tables = {
        *versions.tables(loop),
        *(n for n, x in enumerate(operands) if x in around.tape.tables),
    }
    if isinstance(loop, Scan) and not tables and (length := _block_length(loop, wanted, sources)):
        return _through_blocks(loop, length, given, own, around.tape_of)
    step = StepBack(loop, given, sources, wanted, sorted(tables), around.tape_of)
    inputs: list[Node] = [*map(loops.placeholder, operands)]
    kept = checkpoints.elements(step.recording.outputs[loop.carried :])
    if outputs := nests.as_one_loop(loop, inputs, tables, kept):
        return _through_another(loop, inputs, outputs, given, own, around.tape_of)

    cotangents = [_first_cotangent(loop, n, given[n]) for n in sources]
    # What a gather reads is added to in place, so the sum must not start afresh.
    earlier = {n: around.so_far(operands[n]) if step.gathers else None for n in step.summed}
    totals = [x.tensor if x else graph.zeros_like(operands[n]) for n, x in earlier.items()]
    if isinstance(loop, While):
        reversal = checkpoints.Reversal(loop, step.recording, step.program)
        results, twins = reversal.results([*cotangents, *totals])
        around.tape.recorded.update((loop.results[n], x) for n, x in twins.items() if tables)
    else:
        record = _recorded(loop, step.recording, around.tape.recorded if tables else None)
        results = _backwards(loop, step.program, record, sources, cotangents, totals)
    holes = {n: step.has_holes[n] or loop.tests for n in wanted}
    holes |= {n: False for n, share in earlier.items() if share and not share.has_holes}
    return [(operands[n], Share(x, holes[n])) for n, x in zip(step.order, results, strict=True)]


class StepBack:
    """One step, cut in two.

    ``recording`` takes the body's inputs, and gives the next carries and then what must be kept.
    ``program`` takes what was kept, the body's inputs after the carries, the cotangents of the
    ``sources`` among its outputs, and the sums so far for the shared operands in ``summed``. It
    gives the cotangents of the operands in ``order``.
    """

    def __init__(
        self,
        loop: Loop,
        given: Sequence[Share | None],
        sources: Sequence[int],
        wanted: Sequence[int],
        tables: Sequence[int],
        tape_of: Callable[..., Any],
    ) -> None:
        body, self._loop = loop.body, loop
        self.summed = [n for n in wanted if n >= loop.carried + loop.scanned]
        self.order = sorted(wanted, key=lambda n: (n >= loop.carried, n not in self.summed))
        inputs, heavy = ([body.inputs[n] for n in own] for own in (self.order, tables))
        tape = tape_of(inputs, body.outputs, tables=heavy)
        cotangents = {n: loops.placeholder(body.outputs[n]) for n in sources}
        totals = {body.inputs[n]: loops.placeholder(body.inputs[n]) for n in self.summed}
        holes = {n: (share := given[n]) is None or share.has_holes for n in sources}
        while True:
            shares = {n: Share(x, holes[n]) for n, x in cotangents.items()}
            found = tape.shares([*map(shares.get, range(len(body.outputs)))], totals)
            pairs = zip(self.order, found, strict=True)
            self.has_holes = {n: share is None or share.has_holes for n, share in pairs}
            gained = {n: True for n in sources if n < loop.carried and self.has_holes[n]}
            if holes == holes | gained:
                break
            holes |= gained
        self.has_holes |= {n: True for n in sources if n < loop.carried and holes[n]}
        nodes = (s.tensor if s else graph.zeros_like(x) for s, x in zip(found, inputs, strict=True))
        whole = Program(
            (*body.inputs, *cotangents.values(), *totals.values()),
            (*(tape if tables else body).outputs[: loop.carried], *nodes),
        )
        self._cut(_with_small_reads(whole, heavy, tape.recorded) if tables else whole, heavy)

    @property
    def gathers(self) -> bool:
        stages = (x for step in self._loop.body.all_steps for x in graph.expressions(step))
        return any(isinstance(part, Pick) for stage in stages for part in stage.parts)

    def _cut(self, whole: Program, tables: Sequence[Node]) -> None:
        count, inputs = self._loop.carried, self._loop.body.inputs
        backward = loops.dependents(whole.steps, whole.inputs[len(inputs) :])
        heavy = versions.later(whole.steps, tables)
        recorded = {*inputs[:count], *heavy.difference(inputs)}
        for step in whole.steps:
            if not heavy.isdisjoint(graph.reads(step)):
                recorded.update(node for node in graph.writes(step) if node not in backward)

        found = whole.outputs[count:]
        steps, read = _needed(found, recorded)
        # What is made of the elements that were read may take less room, as comparisons do.
        taken = {*read} & recorded.difference(inputs)
        made = loops.dependents(whole.steps, taken) - backward - heavy
        readers = (x for x in steps if not backward.isdisjoint(graph.writes(x)))
        used = made.intersection([*found, *(x for step in readers for x in graph.reads(step))])
        # Not an index, for which an idle item would get a 0 that may be off its axis
        if _bytes(used) < _bytes(taken & made) and all(x.dtype.kind not in "iu" for x in used):
            steps, read = _needed(found, recorded := recorded | used)
        first = [x for x in inputs[:count] if x not in heavy]
        kept = {x: loops.placeholder(x) for x in dict.fromkeys([*first, *read]) if x in recorded}
        self.recording = Program(inputs, (*whole.outputs[:count], *kept))
        if any(x in backward for loop in self.recording.loops for x in graph.reads(loop)):
            self.recording = prune(self.recording)  # only some of that loop's results are kept
        own = (*kept.values(), *whole.inputs[count:])
        self.program = Program(own, found).rebuilt(steps, {**kept})


def _needed(outputs: Sequence[Node], given: set[Node]) -> tuple[list[Step], list[Node]]:
    """The steps from the ``given`` tensors to the outputs, and all that those are or read."""

    def repeated(nodes: Sequence[Node]) -> Any:
        return graph.producers([node for node in nodes if node not in given])

    steps = [*scalar.postorder(repeated(outputs), lambda step: repeated(graph.reads(step)))]
    return steps, [*outputs, *(node for step in steps for node in graph.reads(step))]


def _bytes(nodes: Iterable[Node]) -> int:
    return sum(checkpoints.elements([node]) * node.dtype.itemsize for node in nodes)


def _steps_by_twins(outputs: Sequence[Node], recorded: Mapping[Node, Node]) -> list[Step]:
    def sources(nodes: Sequence[Node]) -> Any:
        return graph.producers([recorded.get(node, node) for node in nodes])

    return [*scalar.postorder(sources(outputs), lambda step: sources(graph.reads(step)))]


def without_plain_loops(
    outputs: Sequence[Node], recorded: Mapping[Node, Node], is_own: Callable[[Step], bool]
) -> Sequence[Node]:
    """A loop that records its steps serves for the plain one too, unless it has items: what is
    made of its results may mix them, and the record would then be stored for the whole batch."""
    alone = (x for x in recorded if isinstance(x, Result) and batch_of(x.primitive) is None)  # type: ignore[arg-type]
    twins, moved = {recorded[x]: x for x in alone}, dict[Node, Node]()
    for step in _steps_by_twins(outputs, {y: x for x, y in twins.items()}) if twins else ():
        if is_own(step) and not moved.keys().isdisjoint(graph.reads(step)):
            Program((), ()).rebuilt([step], moved)
        moved.update((twins[x], moved.get(x, x)) for x in graph.writes(step) if x in twins)
    return [moved.get(node, node) for node in outputs]


def _with_small_reads(
    whole: Program, tables: Sequence[Node], recorded: Mapping[Node, Node]
) -> Program:
    """With a stage of its own for each read of a table. An inner loop that records its steps
    serves for the plain one too, or each would need a copy of the table."""

    steps = _steps_by_twins(whole.outputs, recorded)
    twins, moved, heavy = {y: x for x, y in recorded.items()}, dict[Node, Node](), set(tables)

    def rule(old: Compute, node: Compute) -> Compute:
        if old is not step:  # the operand of a primitive stays a plain view
            return node
        while views := [x for x in views_in(node) if heavy.intersection(graph.reads(x.tensor))]:  # type: ignore[arg-type]
            node = inlined(node, views)
        return versions.with_reads_apart(node, heavy)

    for step in steps:
        Program((), ()).rebuilt([step], moved, rule)
        (copy,) = graph.producers([moved[graph.writes(step)[0]]])
        if isinstance(copy, Loop):
            moved.update(zip(graph.writes(step), _apart_from(heavy, copy), strict=True))
        moved.update((twins[x], moved[x]) for x in graph.writes(step) if x in twins)
        heavy |= versions.later([copy], [*heavy])
    return Program(whole.inputs, tuple(moved.get(node, node) for node in whole.outputs))


def _apart_from(tables: set[Node], loop: Loop) -> Sequence[Node]:
    """The results that need no table come from a loop of their own, which can be run again."""
    _, needs_them = loops.spread(loop, [node in tables for node in graph.reads(loop)])
    if not any(needs_them) or all(needs_them) or (loop.tests and needs_them[0]):
        return loop.results
    return with_only(loop, [not flag for flag in needs_them])


def _first_cotangent(loop: Loop, result: int, share: Share | None) -> Node:
    whole = share.tensor if share else graph.zeros_like(loop.results[result])
    if result < loop.carried:
        return whole
    return graph.with_axis_moved(whole, loop.stacked[result - loop.carried], 0)


def _recorded(loop: Loop, recording: Program, twins: dict[Node, Node] | None) -> Sequence[Node]:
    """What each step keeps, with time first. ``twins`` gets its carries, if the loop has tables."""
    if isinstance(loop, Branch):
        outputs = recording.applied(graph.reads(loop))
        if twins is not None:  # where it is not taken, its writes are masked and the rest is unused
            tables = versions.tables(loop)
            for n in range(1, loop.carried):
                twins[loop.results[n]] = outputs[n] if n in tables else graph.view(outputs[n])
        return outputs[loop.carried :]
    body = loops.Body()
    outputs = recording.applied(body.like(loop, graph.reads(loop)))
    # A loop around this one stays in lanes only if the items come first.
    batch = (batch_of(loop),) if twins is not None else None
    stacked = [int(node.shape[:1] == batch) for node in outputs[loop.carried :]]
    results = body.results_like(loop, outputs, stacked)
    if twins is not None:
        twins.update(zip(loop.results[: loop.carried], results, strict=False))
    pairs = zip(results[loop.carried :], stacked, strict=True)
    return [graph.with_axis_moved(node, axis, 0) for node, axis in pairs]


def _backwards(
    loop: Loop,
    step: Program,
    kept: Sequence[Node],
    sources: Sequence[int],
    cotangents: Sequence[Node],
    totals: Sequence[Node],
) -> Sequence[Node]:
    body = loops.Body()
    carried, scanned, shared = loop.split(graph.reads(loop))
    flags = [body.carry(flag) for flag in carried[: loop.tests]]
    pairs = zip(sources, cotangents, strict=True)
    given: list[Input] = [body.carry(x) if n < loop.carried else body.slice(x) for n, x in pairs]
    given += map(body.carry, totals)
    earlier = kept if isinstance(loop, Branch) else map(body.slice, kept)
    found = step.applied([*earlier, *map(body.slice, scanned), *shared, *given])
    backwards = replace(loop, reverse=not loop.reverse) if isinstance(loop, Scan) else loop
    return body.results_like(backwards, [*flags, *found])[len(flags) :]


def _block_length(loop: Scan, wanted: Sequence[int], sources: Sequence[int]) -> int:
    """0 if blocks would save little: the scan is short, or stores as much for each step anyway."""
    if loop.is_a_block:
        return 0
    if not _MAX_RECORDED < (steps := ix.estimate(loop.count)) <= _MAX_STEPS:
        return 0
    carries, slices, _ = loop.split(loop.body.inputs)
    rows = [x for n, x in enumerate(loop.body.inputs) if n in wanted and x in slices]
    moved = [*rows, *(loop.body.outputs[n] for n in sources if n >= loop.carried)]
    is_batched = any(x.shape[:1] == (batch_of(loop),) for x in rows)
    if is_batched or checkpoints.elements(carries) <= 4 * checkpoints.elements(moved):
        return 0
    # A length that divides the steps saves the code for the rest.
    root = math.isqrt(steps)
    near = range(max(root // 4, root - 1000), min(4 * root, root + 1000))
    lengths = (n for n in near if loop.count % n == 0)
    return min(lengths, key=lambda n: n + steps // n, default=root)


def _through_blocks(
    loop: Scan,
    length: int,
    given: Sequence[Share | None],
    varies: Sequence[bool],
    tape_of: Callable[..., Any],
) -> list[tuple[Node, Share]]:
    """As a scan over blocks of steps and then one over the rest, each with its own record."""
    inputs: list[Node] = [*map(loops.placeholder, graph.reads(loop))]
    count, rest = loop.count // length, loop.count % length
    carries, scanned, shared = loop.split(inputs)
    first, first_left = (rest, 0) if loop.reverse else (0, count * length)
    pieces: list[tuple[Index, list[Index]]] = [(first, [count, length]), (first_left, [rest])]
    outputs, shares = list[Node](), list[Share | None]()
    for start, shape in pieces[: 1 + (rest != 0)]:
        own = [_rows(x, 0, start, shape) for x in scanned]
        results = _nested(loop, [*carries, *own, *shared], shape)
        carries, outputs = results[: loop.carried], [*outputs, *results[loop.carried :]]
        for share, axis in zip(given[loop.carried :], loop.stacked, strict=True):
            shares.append(share and Share(_rows(share.tensor, axis, start, shape), share.has_holes))
    given = [*given[: loop.carried], *shares]
    return _through_another(loop, inputs, [*carries, *outputs], given, varies, tape_of)


def _through_another(
    loop: Loop,
    inputs: Sequence[Node],
    outputs: Sequence[Node],
    given: Sequence[Share | None],
    varies: Sequence[bool],
    tape_of: Callable[..., Any],
) -> list[tuple[Node, Share]]:
    """Through ``outputs`` that do the loop's work on placeholders for its operands."""
    operands = graph.reads(loop)
    probes = [x and Share(loops.placeholder(x.tensor), x.has_holes) for x in given]
    found = tape_of([*compress(inputs, varies)], outputs).shares(probes)
    pairs = [
        (x, share) for x, share in zip(compress(operands, varies), found, strict=True) if share
    ]
    real = zip(probes, given, strict=True)
    moved = dict(zip(inputs, operands, strict=True)) | {
        x.tensor: y.tensor for x, y in real if x and y
    }
    pullback = Program((*moved,), tuple(share.tensor for _, share in pairs))  # type: ignore[arg-type]
    tensors = pullback.applied([*moved.values()])
    return [(x, Share(g, share.has_holes)) for (x, share), g in zip(pairs, tensors, strict=True)]


def _rows(node: Node, axis: int, start: Index, shape: Sequence[Index]) -> Node:
    """Some of the rows along ``axis``, arranged in this shape, in front."""

    def element(*at: Index) -> scalar.Scalar:
        row, rest = ix.offset(at[: len(shape)], ix.row_major_strides(shape)), at[len(shape) :]
        return scalar.load(node, (*rest[:axis], start + row, *rest[axis:]))

    return graph.compute((*shape, *node.shape[:axis], *node.shape[axis + 1 :]), element)


def _nested(loop: Scan, operands: Sequence[Node], shape: Sequence[Index]) -> Sequence[Node]:
    if not shape:
        return loop.body.applied(operands)
    body = loops.Body()
    outputs = _nested(loop, body.like(loop, operands), shape[1:])
    return body.scan(outputs, shape[0], reverse=loop.reverse, is_a_block=True, mapped=loop.mapped)
