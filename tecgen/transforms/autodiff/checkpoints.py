"""The pullback of a loop whose steps nobody has counted, in a fixed amount of memory.

The steps run in blocks. A block writes what its steps must keep to one log, over that of the block
before, and its first carries to a checkpoint. Then the blocks are taken back from the last, and
each is run again from the nearest checkpoint to fill the log.

Write a block's number in some radix. Its checkpoint has the slot of its lowest digit that is not 0.
So recent checkpoints lie close together and old ones far apart, and each step is repeated at most
once for each digit (multi-level checkpointing: Griewank, 1992).

Each item counts its own steps. Every loop here leaves an item that has stopped as it is.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tecgen.ir import functions as fn, graph, index as ix, loops, scalar, updates
from tecgen.ir.dtypes import BOOL, INT32, INT64
from tecgen.ir.graph import Compute, Node, Program, While
from tecgen.ir.index import Index, Var
from tecgen.ir.scalar import Blank, Const, Load, Pick, Position, Reducer, Scalar, applies, where
from tecgen.transforms.items.axes import is_stacked

# The steps of a block and the bits of a digit, for an item with few elements and with many
_FEW_ELEMENTS, _ROOMY, _TIGHT = 64, (256, 5), (16, 2)
_STEP_BITS = 44  # no loop lives to take more steps
_NO_END = 1 << 62


def elements(nodes: Sequence[Node], skipped: int = 0) -> int:
    return sum(ix.estimate(ix.product(node.shape[skipped:])) for node in nodes)


class Reversal:
    """``backwards.StepBack`` explains the two programs."""

    def __init__(self, loop: While, recording: Program, step: Program) -> None:
        self._recording, self._step, self._operands = recording, step, graph.reads(loop)
        pairs = enumerate(zip(recording.inputs[: loop.carried], recording.outputs, strict=False))
        self._moving = [n for n, (old, new) in pairs if new is not old or n == 0]
        self._count, self._first = loop.carried, [self._operands[n] for n in self._moving]
        self._kept = recording.outputs[loop.carried :]
        # What a step needs that the log does not hold, as a function of the step's row
        self._unlogged: dict[Node, Callable[[Node], Node]] = {}
        for n, (x, first) in enumerate(zip(recording.inputs, self._operands, strict=True)):
            if n not in self._moving:
                self._unlogged[x] = functools.partial(_counted, first, 0)
            elif (
                loop.most_steps
                and x.shape == self._first[0].shape
                and (pace := _pace(recording, n))
            ):
                self._unlogged[x] = functools.partial(_counted, first, pace)
        self._logged = [x for x in self._kept if x not in self._unlogged]

        # If the tensors do not show which item each element is of, all items count as one.
        batch, own = self._first[0].shape, [*self._first, *self._logged]
        leads = loop.tests_lead and all(x.shape[: len(batch)] == batch for x in own)
        is_clear = leads and not any(map(is_stacked, self._logged))
        self._batch = batch if is_clear else ()
        state, row = (max(elements(x, len(self._batch)), 1) for x in (self._first, self._logged))
        length, self._bits = _ROOMY if max(state, row) <= _FEW_ELEMENTS else _TIGHT
        # A checkpoint then costs no more than the steps of its block.
        self._most, self._mapped = loop.most_steps, loop.mapped
        self._length = self._most or max(length, 1 << (state // row).bit_length())
        self._digits = -(-(_STEP_BITS + 1 - self._length.bit_length()) // self._bits)

    def results(self, cotangents: Sequence[Node]) -> tuple[Sequence[Node], dict[int, Node]]:
        """What the ``cotangents`` and the totals become. Where one block is all, also the loop's
        own results, by their numbers."""
        log, going = [self._blank(x, self._length) for x in self._logged], self._any(self._first[0])
        if self._most:
            (steps, _), state, log = self._while(
                going, self._advance, self._counts(), self._first, log
            )
            return self._backwards(steps, log, cotangents), dict(
                zip(self._moving, state, strict=True)
            )
        slots = [self._blank(x, self._digits * ((1 << self._bits) - 1) + 1) for x in self._first]
        first, last = self._number(0), self._number(_NO_END)

        def take_back_a_block(going: Node, ends: Any, slots: Any, log: Any, cotangents: Any) -> Any:
            block, steps, slots, log = self._forwards(going, ends, slots, log)
            cotangents = self._backwards(steps, log, cotangents)
            # `block` is now past the one that was taken back, whose start the next run ends at.
            last = self._each(lambda n: n - 1, block)
            first = self._each(lambda n: fn.MAXIMUM(n - self._unit(n), 0), last)
            more = self._each(lambda g, n: g & (n > 0), going, last)
            return (
                more,
                [chosen(going, *pair) for pair in zip((first, last), ends, strict=True)],
                slots,
                log,
                cotangents,
            )

        return self._while(going, take_back_a_block, [first, last], slots, log, cotangents)[-1], {}

    def _forwards(self, going: Node, ends: Sequence[Node], slots: Any, log: Any) -> Any:
        """Runs the blocks from the first of the ``ends`` up to the second, or to the loop's end."""
        first, last = ends

        def run_a_block(going: Node, counts: Any, state: Any, slots: Any, log: Any) -> Any:
            (steps, _), state, log = self._while(going, self._advance, self._counts(), state, log)
            block = self._each(lambda n, g: n + scalar.cast(g, INT64), counts[0], going)
            more = self._each(
                lambda g, own, n, end: g & own & (n < end), going, self._any(state[0]), block, last
            )
            slots = self._stored(slots, self._slot(block), state, more)
            return more, [block, chosen(going, steps, counts[1])], state, slots, log

        is_later = self._each(lambda g, n: g & (n > 0), going, first)
        pairs = zip(self._fetched(slots, self._slot(first), is_later), self._first, strict=True)
        state = [chosen(is_later, *pair) for pair in pairs]
        counts, _, slots, log = self._while(
            going, run_a_block, [first, self._number(0)], state, slots, log
        )
        return *counts, slots, log

    def _counts(self) -> list[Node]:
        """An item's steps, and the log's row, which lowering finds that all items can share."""
        return [self._number(0), self._number(0)]

    def _advance(self, going: Node, counts: Any, state: Any, log: Any) -> Any:
        given = dict(zip(self._moving, [chosen(going, state[0], None), *state[1:]], strict=True))
        outputs = self._recording.applied([given.get(n, x) for n, x in enumerate(self._operands)])
        pairs = zip(outputs[self._count :], self._kept, strict=True)
        kept = (x for x, own in pairs if own not in self._unlogged)
        log = self._stored(log, counts[1], [*kept], going)
        row = self._each(lambda n, g: where(g, n + 1, n), counts[1], going)
        state = [chosen(going, outputs[0], state[0]), *map(outputs.__getitem__, self._moving[1:])]
        steps = self._each(lambda n, g: n + scalar.cast(g, INT64), counts[0], going)
        more = self._each(
            lambda g, own, n: g & own & (n < self._length), going, self._any(state[0]), steps
        )
        return more, [steps, row], state, log

    def _backwards(self, steps: Node, log: Sequence[Node], cotangents: Sequence[Node]) -> Any:
        def take_back_a_step(going: Node, counts: Any, cotangents: Any) -> Any:
            left = self._each(lambda n: n - 1, counts[0])
            # The test is among them, so for an item that has stopped this is a step not taken.
            pairs = zip(self._logged, self._fetched(log, left, going), strict=True)
            rows = (self._within_limits(x, row, going) for x, row in pairs)
            kept = (
                self._unlogged[x](left) if x in self._unlogged else next(rows) for x in self._kept
            )
            found = self._step.applied([*kept, *self._operands[self._count :], *cotangents])
            return self._each(lambda g, n: g & (n > 0), going, left), [left], found

        going = self._each(lambda n: n > 0, steps)
        return self._while(going, take_back_a_step, [steps], cotangents, counts_down=True)[-1]

    def _within_limits(self, logged: Node, row: Node, going: Node) -> Node:
        """An index may be trusted for the limits of a carry, and 0 need not be within them."""
        firsts: dict[Node, Node] = dict(zip(self._recording.inputs, self._operands, strict=True))
        is_an_index = logged in firsts and logged.dtype == INT64
        return chosen(going, row, firsts[logged]) if is_an_index else row

    def _while(
        self, going: Node, step: Callable[..., Any], *groups: Sequence[Node], **facts: bool
    ) -> list[Any]:
        """``step`` takes and gives the test, and then each of the ``groups`` of carries."""
        body = loops.Body()
        more, *following = step(body.carry(going), *([*map(body.carry, own)] for own in groups))
        outputs = [more, *(x for own in following for x in own)]
        results = iter(body.while_(outputs, mapped=self._mapped, **facts)[1:])
        return [[next(results) for _ in own] for own in groups]

    # Numbers, one for each item

    def _each(self, formula: Callable[..., Scalar], *nodes: Node) -> Node:
        return graph.compute(self._batch, lambda *at: formula(*(scalar.load(x, at) for x in nodes)))

    def _number(self, value: int) -> Node:
        return graph.filled(self._batch, scalar.const(value, INT64))

    def _any(self, flags: Node) -> Node:
        return flags if flags.shape == self._batch else any_of(flags)

    def _level(self, block: Scalar) -> Scalar:
        """The number of zeros that it ends with."""
        lowest = fn.BIT_AND(block, -block)
        tests = (lowest >= 1 << digit * self._bits for digit in range(1, self._digits))
        return sum((scalar.cast(test, INT64) for test in tests), scalar.const(0, INT64))

    def _unit(self, block: Scalar) -> Any:
        """The value of its lowest digit that is not 0, if that were 1."""
        return fn.LEFT_SHIFT(scalar.const(1, INT64), self._level(block) * self._bits)

    def _slot(self, blocks: Node) -> Node:
        def slot(block: Scalar) -> Any:
            level, most = self._level(block), (1 << self._bits) - 1
            return level * most + fn.BIT_AND(fn.RIGHT_SHIFT(block, level * self._bits), most)

        return self._each(slot, blocks)

    # Rows of the log and of the checkpoints

    def _blank(self, like: Node, rows: int) -> Node:
        shape = (*self._batch, rows, *like.shape[len(self._batch) :])
        return graph.filled(shape, Blank(like.dtype.type(0).item(), like.dtype))

    def _stored(self, stores: Sequence[Node], row: Node, values: Sequence[Node], mask: Node) -> Any:
        def stored(store: Node, value: Node) -> Node:
            grid, count = [*map(Var, value.shape)], len(self._batch)
            places: list[Scalar] = [*map(Position, grid)]
            places.insert(count, scalar.load(row, grid[:count]))
            destination = updates.Destination(store, places, scalar.load(mask, grid[:count]))
            return updates.updated(destination, grid, scalar.load(value, grid))

        return [*map(stored, stores, values)]

    def _fetched(self, stores: Sequence[Node], row: Node, mask: Node) -> list[Node]:
        """Zeros where the ``mask`` does not hold, since that row may still be blank."""

        def fetched(store: Node) -> Node:
            def element(*at: Index) -> Scalar:
                item, k = at[:count], Var(store.shape[count], "k")
                read = Pick(
                    (k,), (scalar.load(row, item),), scalar.load(store, (*item, k, *at[count:]))
                )
                return where(scalar.load(mask, item), read, scalar.const(0, store.dtype))

            count = len(self._batch)
            return graph.compute((*self._batch, *store.shape[count + 1 :]), element)

        return [*map(fetched, stores)]


def _pace(step: Program, carry: int) -> int:
    """What each step adds to a carry that only counts, or else 0."""

    def seen(part: Scalar) -> Scalar:
        while isinstance(part, Load) and isinstance(part.tensor, Compute):
            part = graph.element(part.tensor, part.indices)
        return part

    at = [*map(Var, step.inputs[0].shape)]
    test, old, new = (
        scalar.load(x, at) for x in (step.inputs[0], step.inputs[carry], step.outputs[carry])
    )
    if applies(new := seen(new), fn.WHERE) and [*map(seen, new.operands[::2])] == [test, old]:
        new = seen(new.operands[1])
    if not applies(new, fn.ADD) or new.dtype != INT64 or seen(new.operands[0]) is not old:
        return 0
    return int(by.value.real) if isinstance(by := seen(new.operands[1]), Const) else 0


def _counted(first: Node, pace: int, row: Node) -> Node:
    """A counter at that row. Unlike one from the log, it is plainly the same for aligned items."""

    def element(*at: Index) -> Scalar:
        return scalar.load(first, at) + pace * fn.MAXIMUM(scalar.load(row, at[: len(row.shape)]), 0)

    return graph.compute(first.shape, element) if pace else first


def any_of(flags: Node) -> Node:
    axes = [Var(extent, "k") for extent in flags.shape]
    flag = scalar.cast(scalar.load(flags, axes), INT32)
    return graph.filled((), scalar.reduce(Reducer.MAX, axes, flag) > 0) if axes else flags


def chosen(condition: Node, yes: Node, no: Node | None) -> Node:
    """``None`` is false."""

    def element(*at: Index) -> Scalar:
        other = scalar.load(no, at) if no else scalar.const(False, BOOL)
        return where(
            scalar.load(condition, at[: len(condition.shape)]), scalar.load(yes, at), other
        )

    return graph.compute(yes.shape, element)
