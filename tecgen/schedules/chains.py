"""Finds the steps that work on one small item of a batch at a time, so that they can be fused."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from tecgen.ir import graph, index as ix, versions
from tecgen.ir.graph import Loop, Node, Primitive, Program, Step
from tecgen.ir.index import Index
from tecgen.ir.tables import table_of
from tecgen.ir.updates import Update
from tecgen.transforms.items import analysis
from tecgen.transforms.items.analysis import Abilities, Itemwise, is_small
from tecgen.transforms.items.axes import is_stacked, item_axis, item_shape
from tecgen.transforms.items.statements import Grouping, ItemCode

# Up to this size it pays to have an item in lanes, even if a loop reads each element only once.
_MAX_MOVED = 4096
# A row this long vectorises well where it lies.
_LONG_ROW = 24
# These bound the size of one function, and so the time to compile it.
_MAX_STEPS, _MAX_LOOPS = 2000, 48
# A stage with no more elements than this is mostly written out.
_MAX_LOOSE = 64
# For a loop of unknown length; and the elements that move in the time of one write
_MANY_STEPS, _WORK_OF_A_WRITE = 1 << 14, 8

# The operations that a chain may be written out to. They cost time to compile.
BUDGETS = (6000, 1500, 24000)


@dataclass(frozen=True)
class Chain:
    """Steps in which item ``b`` of the batch reads only item ``b``, and shared tensors.

    A loop on small tensors alone is a chain too, whose ``batch`` is ``None``.
    """

    steps: tuple[Step, ...]
    stored: tuple[Node, ...]  # the results that something outside the chain reads
    batch: Index | None
    largest: int = 0  # the elements of an item's largest tensor that a loop's steps work through

    @cached_property
    def made(self) -> list[Node]:
        return [node for step in self.steps for node in graph.writes(step)]

    @cached_property
    def reads(self) -> list[Node]:
        nodes = dict.fromkeys(node for step in self.steps for node in graph.reads(step))
        made = set(self.made)
        return [node for node in nodes if node not in made]

    @cached_property
    def batched_reads(self) -> list[Node]:
        """Those whose items are put into lanes whole."""
        return [node for node in self.reads if self._moves_whole(node)]

    @cached_property
    def staged(self) -> list[Node]:
        """The results whose items are taken out of lanes whole. A loop stores its rows itself."""
        return [x for x in self.stored if self._moves_whole(x) and not is_stacked(x)]

    @property
    def _most_moved(self) -> int:
        return max(_MAX_MOVED, self.largest)

    def _moves_whole(self, node: Node) -> bool:
        fits = node.shape[:1] == (self.batch,) and is_small(node.shape[1:], self._most_moved)
        return fits and node not in self.left_in_memory

    @cached_property
    def all_steps(self) -> list[Step]:
        inner = (x for step in self.steps if isinstance(step, Loop) for x in step.body.all_steps)
        return [*self.steps, *inner]

    @cached_property
    def has_loops(self) -> bool:
        return any(isinstance(step, Loop) for step in self.steps)

    @property
    def matrix_steps(self) -> list[Primitive]:
        return [s for s in self.all_steps if isinstance(s, Primitive) and s.definition.in_lanes]

    @cached_property
    def tensors(self) -> list[Node]:
        """Those that a group keeps, apart from any with a row for each step of a loop."""
        made = (node for step in self.all_steps for node in graph.writes(step))
        own = (x for x in made if is_small(item_shape(x, self.batch), self._most_moved))
        return [*self.batched_reads, *own]

    def bytes_of(self, node: Node) -> int:
        return ix.estimate(ix.product(item_shape(node, self.batch))) * node.dtype.itemsize

    @cached_property
    def passed_tables(self) -> list[tuple[Loop, int]]:
        """The carries that its loops update for others to read. Nothing else in it reads their
        first values."""
        readers = Counter(node for step in self.steps for node in graph.reads(step))
        outer = (step for step in self.steps if isinstance(step, Loop))
        return [
            (loop, number)
            for loop in outer
            for number, old in versions.overwritten(loop).items()
            if readers[old] == 1 and old in self.reads
            if (new := loop.results[number]) in self.stored and item_shape(new, self.batch)
            if self.batch is None or item_axis(new, self.batch) == 0
        ]

    @cached_property
    def left_in_memory(self) -> set[Node]:
        """Those tables, before and after, if moving them would take longer than its loops do."""
        ends = [(versions.overwritten(x)[n], x.results[n]) for x, n in self.passed_tables]
        moved = sum(ix.estimate(ix.product(new.shape)) for _, new in ends)
        is_dear = moved and moved > _WORK_OF_A_WRITE * ix.estimate(sum(map(_written, self.steps)))
        return {node for pair in ends for node in pair} if is_dear else set()

    @property
    def table_bytes(self) -> int:
        """Of the tables that are too large to be among the ``tensors``."""
        made = (step.results[0] for step in self.all_steps if isinstance(step, Update))
        firsts = {[*versions.earlier(node)][-1] for node in made if node not in self.tensors}
        sizes = (ix.product(item_shape(x, self.batch)) * x.dtype.itemsize for x in firsts)
        return sum(size for size in sizes if isinstance(size, int))

    @property
    def item_bytes(self) -> int:
        return sum(map(self.bytes_of, self.tensors))


def _written(step: Step) -> Index:
    """Roughly how many elements of tables it writes."""
    if isinstance(step, Loop):
        return sum(map(_written, step.body.steps)) * (
            _MANY_STEPS if step.count is None else step.count
        )
    return ix.product(step.operands[1].shape) if isinstance(step, Update) else 0


def item_code(chain: Chain, budget: int, grouping: Grouping | None = None) -> ItemCode:
    from tecgen.transforms.items.unrolling import unrolled  # a cached kernel needs none of it

    return unrolled(chain, budget, grouping or Grouping())


def grouped(
    program: Program,
    steps: Sequence[Step],
    abilities: Abilities,
    pays: Callable[[Chain], bool],
    max_bytes: int,
    keeps_apart: Callable[[Chain], Collection[Step]] = lambda _: (),
) -> Iterator[Step | Chain]:
    """``steps`` in an order in which they can run, with chains in place of their members.

    ``keeps_apart`` gives the steps at which a chain with no loop is cut.
    """
    readers: dict[Node, set[Step | None]] = defaultdict(set)
    for node, reader in (
        *((node, None) for node in program.outputs),
        *((node, step) for step in steps for node in graph.reads(step)),
    ):
        readers[node].add(reader)

    def chain_of(run: Sequence[Step], batch: Index | None) -> Chain:
        made = (node for step in run for node in graph.writes(step))
        inside: set[Step | None] = set(run)
        stored = tuple(node for node in made if readers[node] - inside)
        return Chain(tuple(run), stored, batch, max(ways[step].largest for step in run))

    ways = analysis.ways(steps, set(readers), abilities)
    for batch, members in _phases(steps, ways, readers):
        if not batch:
            yield from (chain_of([step], None) if step in ways else step for step in members)
            continue
        for linked in _linked(members):
            if (whole := chain_of(linked, batch)).has_loops:
                yield whole
                continue
            runs = (chain_of(run, batch) for run in _runs(linked, batch, max_bytes))
            for run in (piece for x in runs for piece in _cut(x.steps, keeps_apart(x))):
                chain, are_small = chain_of(run, batch), all(map(analysis.outside_loops, run))
                yield from [chain] if are_small and pays(chain) else run


def pays_in_lanes(chain: Chain) -> bool:
    """Whether it saves more than it costs to transpose its items into lanes and out."""
    if len(chain.steps) == 1 or any(isinstance(step, Primitive) for step in chain.steps):
        return len(chain.steps) > 1 or _has_short_rows(chain.steps[0])
    if any(table_of(step) for step in chain.made):  # it would be stored element by element
        return True
    moved = [*chain.batched_reads, *chain.stored]
    saved = sum(chain.bytes_of(node) for node in chain.made if node not in chain.stored)
    has_long_rows = any(
        ix.estimate(node.shape[-1]) >= _LONG_ROW for node in moved if node.shape[1:]
    )
    return not has_long_rows or saved >= sum(map(chain.bytes_of, moved))


def _has_short_rows(step: Step) -> bool:
    """Whether a step that would otherwise go element by element has few of them for each item."""
    if isinstance(step, Primitive):
        is_scalar = step.definition.is_oblivious and not step.definition.has_columns
    else:
        is_scalar = table_of(step) is not None
    shape = graph.writes(step)[0].shape
    return is_scalar and ix.estimate(shape[-1]) < _LONG_ROW


def _linked(steps: Sequence[Step]) -> Iterator[list[Step]]:
    """The sets of steps that pass results to each other, each in its original order."""
    makers = {node: step for step in steps for node in graph.writes(step)}
    leaders = {step: step for step in steps}

    def leader(step: Step) -> Step:
        while leaders[step] is not step:
            leaders[step] = step = leaders[leaders[step]]
        return step

    for step in steps:
        for source in filter(None, map(makers.get, graph.reads(step))):
            leaders[leader(source)] = step
    sets: dict[Step, list[Step]] = {step: [] for step in steps}
    for step in steps:
        sets[leader(step)].append(step)
    return filter(None, sets.values())


def _phases(
    steps: Sequence[Step], ways: dict[Step, Itemwise], readers: dict[Node, set[Step | None]]
) -> list[tuple[Index, list[Step]]]:
    """The steps that have one batch, or 0 for none, and need no other step between them."""
    places: dict[Step | None, tuple[int, Index]] = {}
    for step in steps:
        batch, shared = (ways[step].batch or 0, ways[step].shared) if step in ways else (0, ())
        phase = 0
        for node in graph.reads(step):
            for source in filter(places.__contains__, graph.producers([node])):
                earlier, other = places[source]
                phase = max(phase, earlier + (other != 0 and (other != batch or node in shared)))
        places[step] = phase, batch
    # A loop waits for the steps that read it. So the carries for a gradient are never stored.
    for step in reversed([step for step in steps if isinstance(step, Loop) and step in ways]):
        later = {reader for node in graph.writes(step) for reader in readers[node]}
        if len(wanted := {places.get(reader) for reader in later}) == 1:
            place, made = wanted.pop(), graph.writes(step)
            is_own = all(x in ways and ways[x].shared.isdisjoint(made) for x in later)
            if place and place[1] == places[step][1] and is_own:
                places[step] = place
    groups: dict[tuple[int, Index], list[Step]] = defaultdict(list)
    for step in steps:
        groups[places[step]].append(step)
    order = sorted(groups, key=lambda place: (place[0], place[1] != 0))
    return [(place[1], groups[place]) for place in order]


def _runs(steps: Sequence[Step], batch: Index, max_bytes: int) -> Iterator[list[Step]]:
    run: list[Step] = []
    held: set[Node] = set()
    size = nests = 0
    for step in steps:
        alone, is_nest = Chain((step,), (), batch), _needs_loops(step)
        own = set(alone.tensors)
        if run and (
            nests + is_nest > _MAX_LOOPS
            or len(run) == _MAX_STEPS
            or size + sum(map(alone.bytes_of, own - held)) > max_bytes
        ):
            yield run
            run, held, size, nests = [], set(), 0, 0
        run.append(step)
        size, nests = size + sum(map(alone.bytes_of, own - held)), nests + is_nest
        held |= own
    yield run


def _cut(steps: Sequence[Step], apart: Collection[Step]) -> Iterator[list[Step]]:
    return ([*run] for _, run in itertools.groupby(steps, lambda step: step in apart and step))


def _needs_loops(step: Step) -> bool:
    return isinstance(step, Primitive) or not is_small(step.shape[1:], _MAX_LOOSE)
