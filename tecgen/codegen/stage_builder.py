"""What the code for one stage is built with, on any target."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from tecgen.codegen.builder import lane_of
from tecgen.codegen.expressions import ExpressionBuilder, Known, Point
from tecgen.codegen.folds import Fold, ScaledProduct
from tecgen.codegen.loops import Span
from tecgen.codegen.memory import Array, store_columns
from tecgen.codegen.stages import CACHE_LINE, Stages
from tecgen.codegen.tir import Tir
from tecgen.codegen.values import Value
from tecgen.ir import index as ix
from tecgen.ir.dtypes import DType
from tecgen.ir.graph import Compute, Node
from tecgen.ir.index import Index, Shape, Var
from tecgen.ir.scalar import Reduce, Reducer, Scalar
from tecgen.ir.tables import Table


class StageBuilder(ExpressionBuilder):
    """A back end's builder is also one of its dialect, which it initialises itself."""

    def __init__(self, module: Stages) -> None:
        self.module, self.target = module, module.target
        self.prologue: list[Any] = []
        self._arrays: dict[Node, Array] = {}

    @abstractmethod
    def stored_array(self, node: Node) -> Array:
        """Make the whole tensor available to this function."""

    @abstractmethod
    def scratch(self, shape: Shape, dtype: DType, planar: bool = False) -> Array:
        """Memory of this thread's own."""

    @abstractmethod
    def each(self, extents: Sequence[Index]) -> Iterator[Shape]:
        """This thread's points of a grid."""

    @abstractmethod
    def long_total(self, fold: Fold, at: Point) -> Value:
        """A reduction at one point, outside the loops that its stage's rule made."""

    # Memory

    def array(self, node: Node) -> Array:
        if node not in self._arrays:
            self._arrays[node] = self.stored_array(node)
        return self._arrays[node]

    def prefetch(self, array: Array) -> None:
        """Ask for the cache line at the start of ``array``, which need not exist."""

    def dense_array(self, buffer: Tir, shape: Shape, dtype: DType, planar: bool) -> Array:
        strides = ix.row_major_strides(shape)
        return Array(self, buffer, dtype, ix.product(shape), shape, strides, planar=planar)

    def keep_in_lanes(self, node: Node, width: int) -> Array:
        """From now on ``node`` means ``width`` of its items, in scratch memory, side by side."""
        memory = self.scratch((*node.shape[1:], width), node.dtype, planar=True)
        shape, strides = (width, *node.shape[1:]), (1, *memory.strides[:-1])
        self._arrays[node] = replace(memory, shape=shape, strides=strides)
        return self._arrays[node]

    def fill(
        self,
        target: Array,
        read: Callable[[Index, Index], Value],
        rows: Span | None = None,
        columns: Span | None = None,
    ) -> None:
        """``target[i, j] = read(i, j)``, for a ``read`` that is quick along ``j``.

        If ``target`` is contiguous along ``i`` instead, tiles are transposed in registers.
        """
        rows = rows or Span.whole(target.shape[0])
        columns = columns or Span.whole(target.shape[1])
        width = self.target.lanes(target.dtype)
        if target.strides[1] == 1:
            for i in self.loop(rows.start, rows.stop):
                for j in self.vectors(columns, width):
                    target[i, j] = read(i, j)
            return
        # A band writes whole cache lines, so that none is fetched twice.
        for band in self.blocks(rows, max(width, CACHE_LINE // target.dtype.itemsize)):
            for j, breadth in self.chunks(columns, min(width, 8)):
                for i, height in self.chunks(band, width):
                    tile = [read(i + r, j + self.lane(breadth)) for r in range(height)]
                    targets = [target.shifted(i, j + c).column(0) for c in range(breadth)]
                    store_columns(targets, [row.broadcast(breadth) for row in tile])

    def fill_turned(
        self, target: Array, read: Callable[[Index, Index], Value], height: int, columns: Span
    ) -> None:
        """Like ``fill``, for one vector of rows, each of which ``read`` gets as a plain number."""
        for j, breadth in self.chunks(columns, 8):
            tile = [read(r, j + self.lane(breadth)).broadcast(breadth) for r in range(height)]
            store_columns([target.shifted(0, j + c).column(0) for c in range(breadth)], tile)

    # Expressions

    def store(self, node: Compute, at: Point, element: Scalar) -> None:
        self.array(node)[tuple(at[axis] for axis in node.axes)] = self.evaluate(element, at)

    def store_cells(self, node: Compute, table: Table, at: Point) -> None:
        """Each cell of a table, at one point of its other axes."""
        for key, element in table.cells.items():
            self.store(node, {**at, **dict(zip(table.axes, key, strict=True))}, element)

    def reduced(self, reduction: Reduce, at: Point, known: Known) -> Value:
        return self.fold(reduction).total(at, known, self.long_total)

    def reader(self, expression: Scalar, at: Point, *axes: Var) -> Callable[..., Value]:
        """``expression`` as a function of the indices along ``axes``."""

        def read(*indices: Index) -> Value:
            value = self.evaluate(expression, {**at, **dict(zip(axes, indices, strict=True))})
            return value.broadcast(lane.width) if (lane := lane_of(*indices)) else value

        return read

    def fold(self, reduction: Reduce) -> Fold:
        kind = ScaledProduct if reduction.reducer is Reducer.SCALED_PROD else Fold
        return kind(self, reduction)
