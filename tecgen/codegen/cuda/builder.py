"""One CUDA kernel: what a schedule rule for a GPU builds with."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from tecgen.codegen.cuda.dialect import CudaDialect
from tecgen.codegen.expressions import Point
from tecgen.codegen.folds import Fold
from tecgen.codegen.lanes.items import ItemBuilder
from tecgen.codegen.loops import Span
from tecgen.codegen.memory import Array, flat_buffer, stored_as
from tecgen.codegen.stages import Stages
from tecgen.codegen.target import WARP
from tecgen.codegen.tir import Tir, ir, sequence, tirx
from tecgen.codegen.values import Value
from tecgen.ir import index as ix
from tecgen.ir.dtypes import FLOAT16, FLOAT32, INT64, DType, is_complex
from tecgen.ir.graph import Node
from tecgen.ir.index import Index, Shape, Var

# The driver sets this much aside for every thread that the GPU can hold.
_LOCAL_BYTES = 4096
_DEVICE_KERNEL = 2  # TVM's calling convention


class GpuBuilder(CudaDialect, ItemBuilder):
    def __init__(
        self, module: Stages, blocks: Index, threads: int, scalars: Sequence[Node]
    ) -> None:
        CudaDialect.__init__(self)
        ItemBuilder.__init__(self, module)
        self.grid_size, self.threads = blocks, threads
        self.block_number, self.thread = Var(blocks), Var(threads)
        self._hardware = {tag: tirx.Var(tag, "int32") for tag in ("blockIdx.x", "threadIdx.x")}
        for var, source in zip(
            (self.block_number, self.thread), self._hardware.values(), strict=True
        ):
            self.define(var, tirx.Cast("int64", source))
        self._sizes = [tirx.Var(f"size{number}", "int64") for number in range(len(module.sizes))]
        for symbol, size in zip(module.sizes, self._sizes, strict=True):
            self.define(symbol, size)
        self.pointers: dict[Node, Tir] = {}
        self._scalars, self.words = scalars, dict[int, Tir]()
        self._local_left = _LOCAL_BYTES
        self._warp_agrees = False
        # Whether it should take all the registers that it needs, and spill none for occupancy.
        self.is_heavy = False
        self.shared_bytes = 0  # that the launch gives it, beside what it declares
        self.threads_share_memory = False  # global memory, within the kernel

    def function(self, name: str) -> Any:
        body = sequence([*self.prologue, *self.statements()])
        # TVM reads the launch bounds here. The number of blocks is the launcher's business.
        for (tag, var), extent in zip(
            self._hardware.items(), (2**31 - 1, self.threads), strict=True
        ):
            body = tirx.AttrStmt(tirx.IterVar(None, var, 1, tag), "thread_extent", extent, body)
        attributes = {"global_symbol": name, "calling_conv": _DEVICE_KERNEL}
        attributes["tirx.noalias"] = not self.threads_share_memory
        if self.is_heavy:
            attributes["tirx.launch_bounds_min_blocks_per_sm"] = 1
        parameters = [*self.pointers.values(), *self.words.values(), *self._sizes]
        return tirx.PrimFunc(parameters, body).with_attr(attributes)

    # Memory

    def stored_array(self, node: Node) -> Array:
        buffer = flat_buffer(name := f"{self.module.name(node)}_data", node.dtype)
        kind = ir.PointerType(ir.PrimType(stored_as(node.dtype).name), "global")
        self.pointers[node] = tirx.Var(f"p_{name}", kind)
        if (home := self.module.home(node)[0]) in self._scalars:
            return self._scalar(node, self._scalars.index(home))
        self.prologue.append(tirx.DeclBuffer(buffer, data=self.pointers[node]))
        return self.dense_array(buffer, node.shape, node.dtype, planar=False)

    def _scalar(self, node: Node, number: int) -> Array:
        """A copy of an argument that comes by value if its pointer is null."""
        own, parts = self._on_chip("local", node.shape, node.dtype), 1 + is_complex(node.dtype)
        words = (
            self.words.setdefault(word, tirx.Var(f"word{word}", "int64"))
            for word in (2 * number, 2 * number + 1)
        )
        given = own.address(), parts, self.pointers[node], *words
        self.prologue.append(tirx.Evaluate(tirx.call_extern("void", "load_scalar", *given)))
        return own

    def scratch(self, shape: Shape, dtype: DType, planar: bool = False) -> Array:
        """Memory of this thread's own. When large it is global, with the threads interleaved."""
        size = ix.product(shape) * dtype.itemsize
        if isinstance(size, int) and size <= self._local_left:
            self._local_left -= size
            return self._on_chip("local", shape, dtype)
        everyone = self.grid_size * self.threads
        workspace = self.array(self.module.temporary((*shape, everyone), dtype))
        return replace(workspace, planar=True).part(*(None for _ in shape), self.global_thread)

    def shared(self, shape: Shape, dtype: DType) -> Array:
        return self._on_chip("shared", shape, dtype)

    def _on_chip(self, scope: str, shape: Shape, dtype: DType) -> Array:
        length = ix.estimate(ix.product(shape)) * (2 if is_complex(dtype) else 1)
        with self.block() as statements:
            buffer = self.allocate(stored_as(dtype).name, max(length, 1), scope)
        self.prologue += statements
        return self.dense_array(buffer, shape, dtype, planar=True)

    # Threads

    @property
    def global_thread(self) -> Index:
        return self.block_number * self.threads + self.thread

    def barrier(self) -> None:
        self.emit(tirx.Evaluate(tirx.call_extern("void", "__syncthreads")))

    def team_barrier(self, team: int) -> None:
        """For the ``team`` neighbouring threads: a part of a warp, or the whole block."""
        if team > WARP:
            return self.barrier()
        self.emit(tirx.Evaluate(tirx.call_extern("void", "__syncwarp", self._mask(team))))

    def _mask(self, team: int) -> Tir:
        ones = tirx.const((1 << min(team, WARP)) - 1, "uint32")
        first = tirx.Cast("uint32", self.index(self.thread % WARP // team * team))
        return ones << first if team < WARP else ones

    def is_inside(self, point: Point) -> Value:
        tests = (self.at_least(axis.extent - 1, index) for axis, index in point.items())
        return functools.reduce(operator.and_, tests)

    def strided(self, start: Index, stop: Index, step: Index) -> Iterator[Index]:
        """Like ``range``, with no division for the number of steps."""
        place = self.variable(self.number(start))
        going = self.variable(place.value < self.number(stop))
        with self.repeat(going):
            yield self.as_index(place.value)
            place.value = place.value + self.number(step)
            going.value = place.value < self.number(stop)

    def each(self, extents: Sequence[Index]) -> Iterator[Shape]:
        everyone = self.grid_size * self.threads
        for flat in self.strided(self.global_thread, ix.product(extents), everyone):
            yield tuple(map(self.let, ix.unravel(flat, extents)))

    @contextmanager
    def unrolling(self, unrolls: bool | None = True) -> Iterator[None]:
        before, self.unrolls = self.unrolls, unrolls
        yield
        self.unrolls = before

    # Reductions

    def team_totals(
        self, fold: Fold, rows: Sequence[Point], terms: Span, team: int, run: int
    ) -> list[Value]:
        """Each row's total over ``terms``, which number all the summed axes as one.

        ``team`` neighbouring threads share the terms in a fixed order, and all get the totals.
        """
        axes = fold.reduction.axes
        totals = [self.variable(fold.identity()) for _ in rows]

        def add(places: Sequence[Index]) -> None:
            extents = [axis.extent for axis in axes]
            points = [dict(zip(axes, ix.unravel(t, extents), strict=True)) for t in places]
            for row, total in zip(rows, totals, strict=True):
                total.value = fold.combine(
                    total.value, fold.combined([{**row, **t} for t in points])
                )

        with self.unrolling(None), self.in_step(False):
            first, whole = terms.start + self.thread % team, self.whole_steps(terms, team * run)
            for number in self.loop(whole):
                add([first + (number * run + n) * team for n in range(run)])
            for place in self.strided(first + whole * run * team, terms.stop, team):
                add([place])
        return [self._across_team(fold, total.value, team) for total in totals]

    def _across_team(self, fold: Fold, value: Value, team: int) -> Value:
        for distance in (1 << level for level in range(min(team, WARP).bit_length() - 1)):
            value = fold.combine(value, self.from_partner(value, distance))
        if team <= WARP:
            return value
        assert team == self.threads
        of_warps = self.shared((team // WARP,), value.dtype)
        with self.when(self.at_least(0, self.thread % WARP)):
            of_warps[self.thread // WARP] = value
        self.barrier()
        value = of_warps[0]
        for warp in range(1, team // WARP):
            value = fold.combine(value, of_warps[warp])
        return value

    def from_partner(self, value: Value, distance: int, team: int = WARP) -> Value:
        def exchanged(part: Value) -> Tir:
            # Narrower types have no shuffle.
            wide = (
                part.cast(FLOAT32 if part.dtype == FLOAT16 else INT64)
                if part.dtype.itemsize < 4
                else part
            )
            everyone, lanes = self._mask(team), tirx.const(distance, "int32")
            moved = tirx.call_extern(
                wide.dtype.name, "__shfl_xor_sync", everyone, wide.parts[0], lanes
            )
            return Value(self, [self.bind(moved)], wide.dtype, 1).cast(part.dtype).parts[0]

        return Value(self, [*map(exchanged, value.components())], value.dtype, 1)

    @contextmanager
    def in_step(self, agrees: bool) -> Iterator[None]:
        """Whether a whole warp computes the same value, and so can share a reduction within it."""
        before, self._warp_agrees = self._warp_agrees, agrees
        yield
        self._warp_agrees = before

    def long_total(self, fold: Fold, at: Point) -> Value:
        if self._warp_agrees:
            return self.team_totals(fold, [at], Span.whole(fold.reduction.length), WARP, 4)[0]
        return fold.by_blocks(at, 1)
