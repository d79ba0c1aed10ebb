"""Chains and serial primitives: a thread for each item."""

from collections.abc import Iterator, Sequence

from tecgen.codegen.hints import Array, GpuBuilder, GpuModule
from tecgen.codegen.loops import Span
from tecgen.codegen.target import WARP, Target
from tecgen.ir import index as ix
from tecgen.ir.dtypes import DType
from tecgen.ir.graph import Compute, Primitive, Step
from tecgen.ir.index import Index
from tecgen.ir.tables import table_of
from tecgen.schedules.chains import BUDGETS, Chain, item_code, pays_in_lanes
from tecgen.schedules.cuda import footprints
from tecgen.schedules.cuda.footprints import COPIES, REGISTER_BYTES, THREADS, matrix_bytes
from tecgen.schedules.rule import GpuRule, KnobOptions, Knobs

MAX_CHAIN_BYTES = 16 << 10
_SEGMENT_BYTES = 128
_SHARED_BYTES, _LARGEST_ELEMENT = 48 << 10, 16


def pays_in_threads(chain: Chain) -> bool:
    """A primitive alone is a chain too, for the sake of coalesced loads."""
    return type(chain.steps[0]) is Primitive or pays_in_lanes(chain)


def _largest(chain: Chain) -> int:
    return max(map(chain.bytes_of, chain.tensors), default=0)


def _fits_in_registers(chain: Chain) -> bool:
    largest = _largest(chain)
    if chain.has_loops:
        return max(largest, chain.item_bytes // COPIES) <= REGISTER_BYTES
    # Primitives are here because they fit, and they still do with little beside them.
    own = max(map(matrix_bytes, chain.matrix_steps), default=0)
    return largest <= REGISTER_BYTES or (largest <= own and chain.item_bytes <= COPIES // 2 * own)


def outgrowing(chain: Chain) -> set[Step]:
    """The steps whose matrices would lie in local memory. Each gets a kernel of its own."""

    def outgrows(step: Step) -> bool:
        if isinstance(step, Compute) and not step.reductions:
            return chain.bytes_of(step) > REGISTER_BYTES and table_of(step) is None
        return _largest(Chain((step,), (), chain.batch)) > REGISTER_BYTES

    return set() if _fits_in_registers(chain) else {*filter(outgrows, chain.steps)}


class SerialPerThread(GpuRule[Primitive]):
    """A thread for each problem, however long it is."""

    def matches(self, stage: Primitive, target: Target) -> bool:
        return stage.definition.serial is not None

    def knobs(self, stage: Primitive, target: Target) -> KnobOptions:
        return {"threads": (THREADS, 32, 128)}

    def apply(self, module: GpuModule, stage: Primitive, knobs: Knobs) -> None:
        batch = (*stage.batch_shape(0), *stage.column_shape)
        with module.launch(ix.ceil_div(ix.product(batch), knobs.threads), knobs.threads) as k:
            for at in k.each(batch):
                k.run_serial(stage, at)


class ItemPerThread(GpuRule[Chain]):
    """A thread takes one item through every step. Items come and go through shared memory, so that
    a warp reads and writes whole segments."""

    def matches(self, stage: Chain, target: Target) -> bool:
        return True

    def knobs(self, stage: Chain, target: Target) -> KnobOptions:
        largest = max(_largest(stage), stage.item_bytes // COPIES)
        return footprints.thread_knobs(largest, _fits_in_registers(stage))

    def apply(self, module: GpuModule, stage: Chain, knobs: Knobs) -> None:
        # What does not fit in registers anyway is better left as loops.
        code = item_code(stage, BUDGETS[0] if knobs.unroll or stage.has_loops else 0)
        room = (
            stage.item_bytes
            + stage.table_bytes
            + COPIES * sum(map(matrix_bytes, stage.matrix_steps))
        )
        threads, batch = (1, 1) if stage.batch is None else (knobs.threads, stage.batch)
        blocks = footprints.blocks(batch, threads, room)
        with module.launch(blocks, threads) as k, k.unrolling(bool(knobs.unroll)):
            k.is_heavy = True
            writer = k.group(code, 1)
            fetched, results = (
                [(k.array(own).as_rows().row(0), k.array(x).as_rows()) for x, own in pairs.items()]
                for pairs in (code.fetched, code.results)
            )
            transfer = _Transfer(k, batch, [own for own, _ in (*fetched, *results)])
            for first in k.strided(k.block_number * threads, batch, blocks * threads):
                for own, stored in fetched:
                    transfer.load(own, stored, first)
                with k.when(k.at_least(batch - 1, first + k.thread)):
                    writer.run(code.statements, first + k.thread)
                for own, stored in results:
                    transfer.store(stored, own, first)


class _Transfer:
    def __init__(self, k: GpuBuilder, batch: Index, items: Sequence[Array]) -> None:
        self._k, self._batch = k, batch
        self._tiles: dict[DType, Array] = {}
        # Each dtype has a tile, and together they must fit in a block's shared memory.
        room = _SHARED_BYTES // k.threads // max(len({item.dtype for item in items}), 1)
        self._segment_bytes = min(_SEGMENT_BYTES, room - _LARGEST_ELEMENT)
        for item in sorted(items, key=lambda item: -ix.estimate(item.shape[0])):
            if item.dtype not in self._tiles:
                # An odd width puts each thread's row in another bank.
                self._tiles[item.dtype] = k.shared((k.threads, self._length(item) | 1), item.dtype)

    def _length(self, item: Array) -> int:
        fitting = max(self._segment_bytes // item.dtype.itemsize, 1)
        return min(fitting, WARP, ix.estimate(item.shape[0]))

    def _segments(self, own: Array) -> Iterator[tuple[Array, Index, int]]:
        for start, count in self._k.chunks(Span.whole(own.shape[0]), self._length(own)):
            yield self._tiles[own.dtype], start, count
            self._k.barrier()

    def _in_order(self, count: int) -> Iterator[tuple[Index, Index]]:
        """The block's items and their elements, with neighbours for neighbouring threads."""
        for turn in self._k.loop(count):
            flat = turn * self._k.threads + self._k.thread
            yield flat // count, flat % count

    def load(self, own: Array, stored: Array, first: Index) -> None:
        """The last item stands in for those past the end."""
        k = self._k
        for tile, start, count in self._segments(own):
            for item, e in self._in_order(count):
                tile[item, e] = stored[ix.minimum(first + item, self._batch - 1), start + e]
            k.barrier()
            for e in k.loop(count):
                own[start + e] = tile[k.thread, e]

    def store(self, stored: Array, own: Array, first: Index) -> None:
        k = self._k
        for tile, start, count in self._segments(own):
            for e in k.loop(count):
                tile[k.thread, e] = own[start + e]
            k.barrier()
            for item, e in self._in_order(count):
                with k.when(k.at_least(self._batch - 1, first + item)):
                    stored[first + item, start + e] = tile[item, e]
