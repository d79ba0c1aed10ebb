"""A chain of per-item steps, run a few items at a time so that nothing between them leaves L1."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from tecgen.codegen.hints import Array, CpuBuilder, CpuModule
from tecgen.codegen.lookahead import Lookahead
from tecgen.codegen.loops import MAX_RECORD, Span
from tecgen.codegen.target import Target
from tecgen.ir import functions as fn, graph, index as ix
from tecgen.ir.graph import Compute, Loop, Node, Primitive, Step, While
from tecgen.ir.index import Index
from tecgen.ir.scalar import Apply, applies
from tecgen.ir.updates import Update
from tecgen.schedules.chains import BUDGETS, Chain, item_code
from tecgen.schedules.cpu.primitives import MatrixPerLane, lane_work
from tecgen.schedules.rule import GRAINS, CpuRule, KnobOptions, Knobs, grained, trying
from tecgen.schedules.stage import Stage
from tecgen.transforms.items.axes import is_stacked, item_axis, item_shape, size_of
from tecgen.transforms.items.statements import Grouping, ItemCode, Local

# With more operations than this, an item has enough of its own to run at once.
_MAX_DOUBLED, _MAX_QUADRUPLED, _MAX_FEW = 400, 100, 8
_MIN_BY_ITSELF, _VECTORS_IN_A_ROW = 4097, 16
_USUAL_STEPS, _WORK_OF_A_SCATTER = 16, 25


class ItemPerLane(CpuRule[Chain]):
    """One item in each SIMD lane, from the first step to the last.

    Items are transposed into lanes once and out of them once. In between every load is a whole
    vector, whatever the indices within an item.
    """

    def matches(self, stage: Chain, target: Target) -> bool:
        return True

    def knobs(self, stage: Chain, target: Target) -> KnobOptions:
        lanes = min(target.lanes(node.dtype) for node in stage.tensors or stage.made)
        # A second vector hides latency. More than that only makes the transposes dearer.
        widths: Sequence[int] = (2 * lanes, lanes, 4 * lanes, 8 * lanes)
        if primitives := stage.matrix_steps:
            each = (MatrixPerLane().knobs(step, target)["width"] for step in primitives)
            widths = min(each, key=lambda values: values[0])
        is_dear = _size(stage) > _MAX_DOUBLED or any(map(_fills_registers, stage.all_steps))
        if is_dear or 2 * lanes * _recorded_bytes(stage) > target.l2_bytes:
            widths = trying(min(widths) if primitives else _usual_lanes(stage, target), *widths)
        elif (
            not primitives
            and _waits_for_latency(stage)
            and 4 * lanes * _group_bytes(stage) <= 2 * target.l2_bytes
        ):
            widths = trying(4 * lanes, *widths)
        widths = (
            (1, *widths)
            if _has_long_rows(stage, target) or _goes_lane_by_lane(stage) or stage.left_in_memory
            else widths
        )
        knobs = {"width": (1,) if stage.batch is None else widths, "grain": GRAINS}
        has_while = any(isinstance(step, While) for step in stage.steps)
        return {**knobs, "unroll": BUDGETS, **({"refill": (1, 0)} if has_while else {})}

    def apply(self, module: CpuModule, stage: Chain, knobs: Knobs) -> None:
        from tecgen.codegen.lanes.refills import Parts, WaitingRoom
        from tecgen.schedules.witness import Witness

        width, refills = knobs.width, stage.batch is not None and getattr(knobs, "refill", 0) > 0
        tables = [(x, n) for x, n in stage.passed_tables if x.results[n] not in stage.staged]
        filled = [loop.results[n] for loop, n in tables if width == 1 and module.take_over(loop, n)]
        grouping = Grouping(refills and width > 1, width == 1, filled, has_copies=width > 1)
        code = item_code(stage, knobs.unroll, grouping)
        work = 0 if stage.batch is None else sum(map(_work, stage.steps))
        with module.threads(grained(work, knobs.grain)) as k:
            writer, parts = k.group(code, width), Parts(code, width)
            witness = Witness(k, code.statements, stage.batch, width)
            if stage.batch is None:
                with witness.unless_stopped():
                    writer.run(code.statements, 0)
                    witness.after(code.statements, 0)
                return
            items, block = _Items(k, code, width), WaitingRoom(k, writer, parts, width)
            for start, count in _blocks(k, ix.ceil_div(stage.batch, width), parts.groups):
                for run, loop in itertools.zip_longest(parts.runs, parts.loops):
                    for number in block.groups(count):
                        first, is_first = k.let((start + number) * width), run is parts.runs[0]
                        with witness.unless_stopped():
                            if is_first:
                                items.load(first)
                            writer.run(run, first, items.lookahead(first) if is_first else None)
                            if loop is None:
                                items.store(first)
                            witness.after(run, first)
                    if loop:
                        with witness.unless_stopped():
                            block.repeat(loop, count)
                            firsts = ((start + number) * width for number in block.groups(count))
                            witness.after_refills(loop, firsts)
                    if parts.regrouped and loop is parts.loops[-1]:
                        with witness.unless_stopped():
                            block.regroup(parts.regrouped, count)
                            ends = start * width, (start + count) * width - 1
                            witness.after_regrouping(parts.regrouped, *ends)


def _blocks(k: CpuBuilder, groups: Index, length: int) -> Iterator[tuple[Index, Index]]:
    """This thread's groups, as the first and the number of each block."""
    if length == 1:
        yield from ((number, 1) for (number,) in k.each([groups]))
        return
    for _, span in k.segments([groups], 1):
        for first in k.steps(span, length):
            yield first, k.let(ix.minimum(length, span.stop - first))


def _usual_lanes(chain: Chain, target: Target) -> int:
    """For the dtype that takes up most of an item. A counter's does not decide."""
    sizes: Counter[int] = Counter()
    for node in chain.tensors:
        sizes[target.lanes(node.dtype)] += chain.bytes_of(node)
    return max(sizes, key=sizes.__getitem__, default=1)


def _has_long_rows(chain: Chain, target: Target) -> bool:
    """Whether its items fill vectors by themselves, and a group of them might leave L2."""
    if chain.largest < _MIN_BY_ITSELF or chain.matrix_steps:
        return False
    own = (x for x in chain.tensors if len(x.shape) > 1 and item_axis(x, chain.batch) is not None)
    long = (x for x in own if ix.estimate(x.shape[-1]) >= _VECTORS_IN_A_ROW * target.lanes(x.dtype))
    return sum(map(chain.bytes_of, long)) > 0.9 * chain.item_bytes


def _fills_registers(step: Step) -> bool:
    return isinstance(step, Primitive) and step.definition.has_columns


def _recorded_bytes(chain: Chain) -> int:
    """What the steps of its loops leave behind for one item, as they do for a gradient."""
    return sum(chain.bytes_of(x) for x in chain.made if is_stacked(x) and x not in chain.stored)


def _group_bytes(chain: Chain) -> int:
    """All that one item has in lanes."""
    return chain.item_bytes + chain.table_bytes + _recorded_bytes(chain)


def _waits_for_latency(chain: Chain) -> bool:
    """Whether its loops are short and on a few numbers, so that each step waits for the last."""
    stages = (x for loop in _loops(chain) for x in loop.body.steps if isinstance(x, Compute))
    are_few = all(size_of(item_shape(x, chain.batch), ()) <= _MAX_FEW for x in stages)
    return chain.has_loops and are_few and _size(chain) <= _MAX_QUADRUPLED


def _loops(chain: Chain) -> list[Loop]:
    return [step for step in chain.all_steps if isinstance(step, Loop)]


def _goes_lane_by_lane(chain: Chain) -> bool:
    """Whether its loops do little but write at places that differ from item to item."""
    # The items of one that counts down are aligned, so it writes where its first pass did.
    loops = (x for x in chain.steps if isinstance(x, Loop))
    inner = [x for loop in loops if not loop.counts_down for x in loop.body.all_steps]
    mapped = [x for step in inner for x in graph.expressions(step) if x.shape[:1] == (chain.batch,)]
    updates = [x for x in inner if isinstance(x, Update) and x.operands[1] in mapped]
    apart = sum(any(x.axes[0] in x.body.free for x in step.operands[3:]) for step in updates)
    # The code of a check does not count: it is an integer's rescue.
    working = [x for x in mapped if not applies(x.body, fn.RESCUE) or x.dtype.kind != "i"]
    together = sum(part.op.cost for x in working for part in x.parts if isinstance(part, Apply))
    return together < _WORK_OF_A_SCATTER * apart


def _size(chain: Chain) -> int:
    """Roughly the operations on one item: in the longest body of a loop, if it has loops."""

    def size_of_all(steps: Sequence[Step]) -> int:
        stages = (step for step in steps if isinstance(step, Compute))
        return sum(
            len(x.parts) * ix.estimate(ix.product(item_shape(x, chain.batch))) for x in stages
        )

    return max((size_of_all(x.body.steps) for x in _loops(chain)), default=size_of_all(chain.steps))


def _work(step: Step) -> Index:
    if isinstance(step, Loop):
        each = sum(map(_work, step.body.steps)) + sum(ix.product(x.shape) for x in step.body.inputs)
        return each * (_USUAL_STEPS if step.count is None else step.count)
    return Stage(step).work if isinstance(step, Compute) else lane_work(step)


class _Items:
    """``width`` items of every tensor that moves whole, with the items along the fastest axis."""

    def __init__(self, k: CpuBuilder, code: ItemCode, width: int) -> None:
        self._k, self._code, self._batch, self._width = k, code, code.item.extent, width

    def _pairs(self, tensors: Mapping[Node, Local]) -> list[tuple[Array, Array]]:
        """Each in lanes and in memory."""
        k = self._k
        return [(k.array(own).as_rows(), k.array(node).as_rows()) for node, own in tensors.items()]

    def lookahead(self, first: Index) -> Lookahead:
        lookahead = Lookahead(self._k)
        for node in (*self._code.fetched, *self._code.results):
            lookahead.add(self._k.array(node).as_rows(), (first,), self._width)
        return lookahead

    def load(self, first: Index) -> None:
        k, batch, pairs = self._k, self._batch, self._pairs(self._code.fetched)
        with k.when(k.at_least(batch, first + self._width)):
            for lanes, memory in pairs:
                self._load_whole(lanes, memory.shifted(first, 0))
        with k.otherwise():
            # The last item stands in for those past the end.
            for lanes, memory in pairs:
                for lane, e in k.grid([Span.whole(self._width), Span.whole(lanes.shape[1])]):
                    lanes[lane, e] = memory[ix.minimum(first + lane, batch - 1), e]

    def store(self, first: Index) -> None:
        k, batch, pairs = self._k, self._batch, self._pairs(self._code.results)
        with k.when(k.at_least(batch, first + self._width)):
            for lanes, memory in pairs:
                self._store_whole(memory.shifted(first, 0), lanes)
        with k.otherwise():
            for lanes, memory in pairs:
                for lane, e in k.grid([Span.whole(batch - first), Span.whole(lanes.shape[1])]):
                    memory[first + lane, e] = lanes[lane, e]

    def _load_whole(self, lanes: Array, memory: Array) -> None:
        k, size = self._k, ix.estimate(lanes.shape[1])
        if size > MAX_RECORD:
            k.fill(lanes, memory.read)
            return
        for i in k.vectors(Span.whole(self._width), k.target.lanes(lanes.dtype)):
            for field in range(size):
                lanes[i, field] = memory[i, field]

    def _store_whole(self, memory: Array, lanes: Array) -> None:
        k, size = self._k, ix.estimate(lanes.shape[1])
        if size > MAX_RECORD:
            k.fill(memory.resized(*lanes.shape).transposed(), lanes.transposed().read)
            return
        for i in k.vectors(Span.whole(self._width), k.target.lanes(lanes.dtype)):
            memory.store_records((i, 0), [lanes[i, field] for field in range(size)])
