"""Stages over the same rows run together, a block of rows at a time.

So a row comes from memory once, and what lies between the stages never leaves the cache. Each
stage keeps its own rule and knobs, and so its tuning.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tecgen.codegen.hints import Array, CpuBuilder, CpuModule
from tecgen.codegen.lookahead import beside
from tecgen.codegen.target import Target
from tecgen.ir import graph, index as ix, scalar
from tecgen.ir.graph import Compute, Node, Program
from tecgen.ir.index import Index, Shape, Symbol, Var
from tecgen.ir.scalar import Apply, Load, Scalar
from tecgen.schedules.choose import Choice
from tecgen.schedules.cpu.tiles import even_blocks
from tecgen.schedules.rule import Knobs
from tecgen.schedules.stage import Stage

# These bound the size of one function, and the threads that a short batch leaves idle.
_MAX_STAGES, _MIN_BLOCKS = 24, 16
_MAX_AXES = 3
# A product packs its right operand for each block, which this many rows pay for.
_ROWS_OF_A_PRODUCT = 96


@dataclass(frozen=True)
class RowBlocks:
    """A block is ``rows`` places on the last of the first ``axes`` axes of every member."""

    members: tuple[Choice, ...]
    axes: int
    rows: int
    writes: tuple[Node, ...]  # what is needed afterwards

    subject = None

    @property
    def log(self) -> str | None:
        return next((choice.log for choice in self.members if choice.log), None)

    @cached_property
    def steps(self) -> list[Any]:
        return [choice.step for choice in self.members]

    @property
    def reads(self) -> list[Node]:
        return [node for choice in self.members for node in choice.reads]

    @property
    def rule_name(self) -> str:
        return f"RowBlocks({', '.join(dict.fromkeys(x.rule_name for x in self.members))})"

    def checked_code(self, target: Target) -> str:
        return ""

    def __str__(self) -> str:
        return f"RowBlocks(axes={self.axes}, rows={self.rows}, {', '.join(map(str, self.members))})"

    def emit(self, module: CpuModule) -> None:
        from tecgen.schedules.witness import unless_interrupted  # it needs TVM

        *outer, length = self.steps[0].shape[: self.axes]
        sizes = [Symbol(f"#block{n}", self.rows) for n in range(self.axes + 1)]
        local = _localized(self.steps, sizes[:-1], sizes[-1])
        work = sum(Stage(step).work for step in self.steps)
        with unless_interrupted(module), module.threads(work) as k:
            _place_in_scratch(k, [*local.values()], {local[x] for x in self.writes}, self.rows)
            for *at, number in k.each([*outer, ix.ceil_div(length, self.rows)]):
                first = number * self.rows
                values = (*at, first, ix.minimum(self.rows, length - first))
                for symbol, value in zip(sizes, values, strict=True):
                    k.define(symbol, k.number(value).parts[0])
                for node in self.writes:
                    corner = (first, *(0 for _ in node.shape[self.axes :]))
                    k.place(local[node], k.array(node).part(*at).shifted(*corner))
                self._emit_block(k, local, (*at, first))

    def _emit_block(self, k: CpuBuilder, local: Mapping[Node, Compute], corner: Shape) -> None:
        """Memory would be idle meanwhile, so each stage asks for a part of the next block."""

        def rows_of(node: Node, ahead: int = 0) -> Array:
            rest = (0 for _ in node.shape[self.axes :])
            return k.array(node).shifted(*corner[:-1], corner[-1] + ahead, *rest)

        guides = {x: found[0] for x in self.steps if (found := _whole_rows(x, self.axes))}
        moved = (x for stage in self.steps for x in _whole_rows(stage, self.axes) if x not in local)
        wanted = [(x, rows_of(x, self.rows)) for x in dict.fromkeys([*moved, *self.writes])]
        works = [ix.estimate(Stage(local[x]).work) * (x in guides) for x in self.steps]
        parts = itertools.pairwise(x / (sum(works) or 1) for x in itertools.accumulate([0, *works]))
        k.is_alone = True
        for choice, stage, part in zip(self.members, self.steps, parts, strict=True):
            with contextlib.ExitStack() as stack:
                if guide := guides.get(stage):
                    own = local.get(guide, guide)
                    start = (k.array(own) if guide in local else rows_of(guide)).base
                    size = self.rows * ix.estimate(ix.product(guide.shape[self.axes :]))
                    others = [array for x, array in wanted if x.shape == guide.shape]
                    stack.enter_context(beside(k, own, start, size, others, part))
                choice.rule.apply(_Within(k), Stage(local[stage]), Knobs(**choice.knobs))
        k.is_alone = False


def _whole_rows(stage: Compute, depth: int) -> list[Node]:
    """The tensors that it reads from end to end, once."""
    points = (*stage.axes, *(axis for part in stage.reductions for axis in part.axes))
    return [x.tensor for x in stage.loads if x.indices == points and len(points) > depth]


class _Within:
    """Stands for the module, to a rule that runs within a block."""

    def __init__(self, k: CpuBuilder) -> None:
        self._k = k

    @contextmanager
    def threads(self, work: Index) -> Iterator[CpuBuilder]:
        yield self._k


def _localized(
    stages: Sequence[Compute], corner: Sequence[Index], count: Index
) -> dict[Node, Compute]:
    """Each stage for ``count`` rows from ``corner``. None repeats what an earlier one holds."""
    local: dict[Node, Compute] = {}
    held: dict[Scalar, Scalar] = {}
    axes: dict[tuple[int, Index], Var] = {}
    row, depth = Var(count), len(corner)

    def reconnected(part: Scalar) -> Scalar:
        if isinstance(part, Load) and part.tensor in local:
            return scalar.load(local[part.tensor], (row, *part.indices[depth:]), part.guarded)
        return held.get(part, part)

    for stage in stages:
        rest = [axes.setdefault(key, Var(key[1])) for key in enumerate(stage.shape[depth:])]
        at = (*corner[:-1], corner[-1] + row, *rest)
        local[stage] = new = Compute(
            (row, *rest), scalar.rewrite(graph.element(stage, at), reconnected)
        )
        if isinstance(new.body, Apply) and new.body.op.cost > 1 and not new.reductions:
            held[new.body] = scalar.load(new, new.axes)
    return local


def _place_in_scratch(
    k: CpuBuilder, stages: Sequence[Compute], kept: set[Compute], rows: int
) -> None:
    """A stage takes the place of one that is no longer read."""
    last_use = {node: n for n, stage in enumerate(stages) for node in graph.reads(stage)}
    free: dict[tuple[Shape, Any], list[Any]] = defaultdict(list)
    for number, stage in enumerate(stages):
        if stage not in kept:
            spare = free[stage.shape, stage.dtype]
            k.place(
                stage, spare.pop() if spare else k.scratch((rows, *stage.shape[1:]), stage.dtype)
            )
        for node in stages:
            if last_use.get(node) == number and node not in kept:
                free[node.shape, node.dtype].append(k.array(node))


def in_row_blocks(program: Program, choices: Sequence[Choice], target: Target) -> list[Any]:
    """``choices``, in an order in which they can run, with blocks where those pay."""
    found: list[Any] = []
    run: list[Choice] = []
    readers: dict[Node, list[Choice | None]] = defaultdict(
        list, {x: [None] for x in program.outputs}
    )
    for choice in choices:
        for node in choice.reads:
            readers[node].append(choice)

    def close() -> None:
        found.extend(_blocked(run, readers, target))
        run.clear()

    for choice in choices:
        made = {x for member in run for x in member.writes}
        rows = {x for member in run for x in member.reads if len(x.shape) > 1}
        is_linked = not made.isdisjoint(choice.reads)
        is_related = is_linked or not rows.isdisjoint(choice.reads)
        if is_related and len(run) < _MAX_STAGES and _depths([*run, choice]):
            run.append(choice)
        elif is_linked or (len(run) < 2 and _depths([choice])):
            close()
            (run if _depths([choice]) else found).append(choice)
        else:
            found.append(choice)
    close()
    return found


def _depths(run: Sequence[Choice]) -> list[int]:
    """The numbers of first axes along which its stages read each other only at their own place."""
    if not all(isinstance(choice.subject, Stage) for choice in run):
        return []
    stages: list[Any] = [choice.step for choice in run]

    def suits(choice: Choice, stage: Compute, depth: int) -> bool:
        if len(stage.axes) < depth or stage.shape[:depth] != stages[0].shape[:depth]:
            return False
        inner = [load for load in stage.loads if load.tensor in stages]
        if any(x.indices[:depth] != stage.axes[:depth] for x in inner):
            return False
        return choice.rule.suits_blocks(choice.subject, Knobs(**choice.knobs), depth)

    depths = range(1, _MAX_AXES + 1)
    return [n for n in depths if all(suits(*pair, n) for pair in zip(run, stages, strict=True))]


def _blocked(
    run: Sequence[Choice], readers: dict[Node, list[Choice | None]], target: Target
) -> Sequence[Any]:
    """One block, if its tensors would not stay in the cache as they are, and a few rows do."""
    stages: list[Any] = [choice.step for choice in run]
    if len(run) < 2 or not any(not Stage(stage).is_map for stage in stages):
        return [*run]
    for depth in _depths(run):
        size, length = _bytes_in_a_row(stages, depth), stages[0].shape[depth - 1]
        if not isinstance(size, int) or not 0 < size <= target.l2_bytes // 4:
            continue
        rows = max(target.l1_bytes // 2 // size, 1)
        rows = 1 << rows.bit_length() - 1
        if any(
            x and x.row is stage.axes[depth - 1] for stage in stages if (x := Stage(stage).product)
        ):
            rows = even_blocks(length, max(rows, _ROWS_OF_A_PRODUCT), 6)
        count = ix.product(stages[0].shape[:depth])
        is_small = isinstance(count, int) and (
            count * size <= target.l2_bytes or count < _MIN_BLOCKS * rows
        )
        if is_small:
            continue
        ids = {*map(id, run)}
        needed = (x for x in stages if any(id(reader) not in ids for reader in readers[x]))
        return [RowBlocks(tuple(run), depth, rows, tuple(needed))]
    return [*run]


def _bytes_in_a_row(stages: Sequence[Compute], depth: int) -> Index:
    """Of the tensors that are in use at once, at most."""

    def own(stage: Compute) -> list[Node]:
        loads = (x for x in stage.loads if x.indices[:depth] == stage.axes[:depth])
        return [*dict.fromkeys([stage, *(load.tensor for load in loads)])]

    sizes = [sum(ix.product(x.shape[depth:]) * x.dtype.itemsize for x in own(s)) for s in stages]
    return functools.reduce(ix.maximum, sizes)
