"""The structure of one stored tensor's expression, as rules see it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from tecgen.codegen.hints import StageBuilder, Value
from tecgen.codegen.loops import split_record
from tecgen.ir import functions as fn, index as ix, scalar
from tecgen.ir.dtypes import DType, real_part
from tecgen.ir.graph import Compute
from tecgen.ir.index import Index, Var
from tecgen.ir.scalar import Apply, Load, Reduce, Reducer, Scalar, applies

_LITTLE_WORK = 1 << 15


@dataclass(frozen=True)
class Product:
    """``sum(left[.., row, k] * right[.., k, column], k)``, where a side is any expression."""

    left: Scalar
    right: Scalar
    batch: tuple[Var, ...]
    row: Var
    column: Var
    depth: Var

    @property
    def dtype(self) -> DType:
        return self.left.dtype


@dataclass(frozen=True)
class Contraction:
    """A sum of ``left * right`` over ``depths``. Only ``left`` has ``rows``, and only ``right``
    has ``columns``, which end in the stage's last axis."""

    left: Scalar
    right: Scalar
    batch: tuple[Var, ...]
    rows: tuple[Var, ...]
    columns: tuple[Var, ...]
    depths: tuple[Var, ...]


@dataclass(frozen=True)
class Stage:
    """``output[axes] = body``. At most one reduction runs for every element."""

    output: Compute
    is_of_a_tree: bool = False  # its program has many tensors, each with a length of its own

    @property
    def is_a_small_leaf(self) -> bool:
        """Whether the code for threads would only slow the compile. Where lowering has freed a
        size, another value of it gets its knobs anew."""
        sizes = (x for x in ix.atoms(self.work) if isinstance(x, ix.Symbol))
        return (
            self.is_of_a_tree
            and ix.estimate(self.work) < _LITTLE_WORK
            and all(x.factors for x in sizes)
        )

    @property
    def axes(self) -> tuple[Var, ...]:
        return self.output.axes

    @property
    def body(self) -> Scalar:
        return self.output.body

    @cached_property
    def reduction(self) -> Reduce | None:
        """The main reduction. The rest of the body is its epilogue."""
        nodes = scalar.postorder([self.body], scalar.always_computed)
        return next((node for node in nodes if isinstance(node, Reduce)), None)

    @property
    def is_map(self) -> bool:
        return self.reduction is None or self.reduction.is_short

    @cached_property
    def hot_loads(self) -> list[Load]:
        """The loads in the innermost loop."""
        return scalar.loads(self.body if self.is_map or not self.reduction else self.reduction)

    @cached_property
    def vector_dtype(self) -> DType:
        """The type that sets the number of lanes: the narrowest in memory, down to 32 bits."""
        dtypes = [real_part(node.dtype) for node in [*self.hot_loads, self.body]]
        return min(dtypes, key=lambda dtype: (dtype.itemsize < 4, dtype.itemsize))

    def scattered(self, axis: Var) -> int:
        """How many hot loads jump about in memory as ``axis`` advances."""
        return sum(stride(load, axis) not in (0, 1) for load in self.hot_loads)

    def contiguous(self, axis: Var) -> int:
        return sum(stride(load, axis) == 1 for load in self.hot_loads)

    @property
    def rows_share_an_operand(self) -> bool:
        """Whether it is a reduction like a matrix-vector product."""
        if self.is_map or not self.axes or len(self.hot_loads) < 2:
            return False
        return any(stride(load, self.axes[-1]) == 0 for load in self.hot_loads)

    @cached_property
    def input_axis(self) -> Var | None:
        """The axis along which the loads are contiguous, if they are not along the last."""
        if len(self.axes) < 2 or split_record(self.axes)[1]:
            return None
        misses = self.scattered(self.axes[-1])
        better = (a for a in self.axes[:-1] if self.contiguous(a) and self.scattered(a) <= misses)
        return next(better, None) if misses else None

    @cached_property
    def work(self) -> Index:
        """Roughly the cycles that the stage takes, for deciding how many threads pay."""
        nodes = list(scalar.walk(self.body if self.reduction is None else self.reduction))
        cost = sum(node.op.cost if isinstance(node, Apply) else 1 for node in nodes)
        cost *= self.vector_dtype.itemsize
        terms = 1 if self.reduction is None else self.reduction.length
        return ix.product(self.output.shape) * (terms * cost + 16) // 32

    @cached_property
    def contraction(self) -> Contraction | None:
        reduction = self.reduction
        if reduction is None or reduction.reducer is not Reducer.SUM:
            return None
        if not (applies(term := reduction.source, fn.MUL) and self.axes and reduction.axes):
            return None
        left, right = sorted(term.operands, key=lambda side: self.axes[-1] in side.free)
        rows = tuple(axis for axis in self.axes if axis in left.free - right.free)
        columns = tuple(axis for axis in self.axes if axis in right.free - left.free)
        if not rows or self.axes[-1] not in columns:
            return None
        batch = tuple(axis for axis in self.axes if axis not in (*rows, *columns))
        return Contraction(left, right, batch, rows, columns, reduction.axes)

    @cached_property
    def product(self) -> Product | None:
        """The stage as a batch of matrix products, if it is one."""
        if (found := self.contraction) is None or len(found.depths) != 1:
            return None
        batch = tuple(axis for axis in self.axes[:-1] if axis != found.rows[-1])
        return Product(found.left, found.right, batch, found.rows[-1], self.axes[-1], *found.depths)

    def finish(self, k: StageBuilder, at: Mapping[Var, Index], total: Value) -> None:
        """Store the result at a point, given the total of the reduction."""
        reduction = reduction_of(self)
        result = k.evaluate(self.body, at, {reduction: total.cast(reduction.dtype)})
        k.array(self.output)[tuple(at[axis] for axis in self.axes)] = result


def product_of(stage: Stage) -> Product:
    assert stage.product is not None
    return stage.product


def reduction_of(stage: Stage) -> Reduce:
    assert stage.reduction is not None
    return stage.reduction


def stride(load: Load, axis: Var) -> Index | None:
    return ix.stride(ix.offset(load.indices, ix.row_major_strides(load.tensor.shape)), axis)


def streams_along(expression: Scalar, axis: Var) -> bool:
    """Whether ``expression`` reads consecutive memory as ``axis`` advances."""
    return all(stride(load, axis) in (0, 1) for load in scalar.loads(expression))
