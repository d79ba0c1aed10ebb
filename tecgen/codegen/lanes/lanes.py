"""The builder that the small-matrix algorithms are written against."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from tecgen.codegen.lookahead import Lookahead
from tecgen.codegen.loops import Span
from tecgen.codegen.scaling import Divisor, RunningProduct, power_near, rough_size
from tecgen.ir import index as ix
from tecgen.ir.dtypes import BOOL, INT32, DType, real_part
from tecgen.ir.index import Index, Shape

if TYPE_CHECKING:
    from tecgen.codegen.builder import Variable
    from tecgen.codegen.memory import Array
    from tecgen.codegen.stage_builder import StageBuilder
    from tecgen.codegen.values import Value

# Longer sums go in blocks. A plain running sum of equal terms drifts enough to hide a dependence.
_MAX_PLAIN_SUM = 16
_BLOCK = 8
# Four sums at once hide each other's latency, and share a load. Short loops gain too little.
_TILE, _MIN_TILED = 4, 10
# Up to this many rows, selecting among all of them beats moving each lane's own.
_MAX_SELECTED_ROWS = 12

# Makes one list of findings of two. It is commutative, and changes nothing if they are the same.
Merge = Callable[[Sequence["Value"], Sequence["Value"]], list["Value"]]


class Lanes:
    """``width`` problems in step. An element of an array is a vector, with a lane for each.

    Loops stay loops unless it ``unrolls``, so the code does not grow with the matrices.
    """

    is_together = False  # whether several threads are running this code on one problem

    def __init__(self, k: StageBuilder, width: int) -> None:
        self._k, self.width, self.unrolls = k, width, False
        self.has_fma, self.lookahead = k.target.has_fma, Lookahead(k)

    # Control

    def range(self, start: Index, stop: Index | None = None) -> Iterator[Index]:
        if stop is None:
            start, stop = 0, start
        if self.unrolls and isinstance(start, int) and isinstance(stop, int):
            return iter(range(start, stop))
        return self._k.loop(start, stop)

    def main_loop(self, stop: int) -> Iterator[Index]:
        """Like ``range``, for a loop that always runs. The next group is fetched meanwhile."""
        for i in self.range(stop):
            self.lookahead.ask(i, stop)
            yield i
        self.lookahead.forget()

    def reversed(self, stop: Index, start: Index = 0) -> Iterator[Index]:
        return (stop - 1 - step for step in self.range(stop - start))

    def along(self, length: Index) -> Iterator[Index]:
        """Like ``range``, for a body that treats the elements of rows independently."""
        return self.range(length)

    def grid(self, shape: Shape) -> Iterator[Shape]:
        if len(shape) <= 1:
            yield from ((i,) for i in self.along(shape[0])) if shape else [()]
            return
        for first in self.range(shape[0]):
            yield from ((first, *rest) for rest in self.grid(shape[1:]))

    def tiles(self, start: Index, stop: int, always: bool = False) -> Iterator[list[Index]]:
        """``spread(start, stop)``, a few indices at a time."""
        # A GPU hides latency with other threads, and a tile's addresses would spill.
        if (stop < _MIN_TILED and not always) or self._k.target.kind == "cuda":
            yield from ([i] for i in self.range(start, stop))
            return
        for first, count in self._k.chunks(Span.whole(stop - start), _TILE):
            yield [start + first + n for n in range(count)]

    def if_any(self, condition: Value) -> AbstractContextManager[None]:
        return self._k.when(condition.any())

    @contextmanager
    def rarely(self, condition: Value) -> Iterator[None]:
        """Like ``if_any``, for code that should be short rather than quick."""
        before = self.unrolls, self.lookahead
        self.unrolls, self.lookahead = False, Lookahead(self._k)
        with self._k.when(condition.any(), is_rare=True), self.seldom():
            yield
        self.unrolls, self.lookahead = before

    def sweeps(self, limit: int, busy: Variable) -> Iterator[None]:
        """Repeat while any lane is ``busy``, at most ``limit`` times. Each sweep starts idle."""
        k = self._k
        going, left = k.variable(busy.value.any()), k.variable(k.number(limit))
        with k.repeat(going):
            busy.value = k.constant(False, BOOL)
            yield
            left.value = left.value - 1
            going.value = busy.value.any() & (left.value > 0)

    def is_at_least(self, i: Index, j: Index) -> Value:
        return self._k.at_least(i, j)

    def is_diagonal(self, i: Index, j: Index) -> Value:
        return self._k.number(i - j).equals(0)

    # What a GPU's team of threads can share (``codegen/cuda/teams.py``). Here these are plain.

    def spread(self, start: Index, stop: Index, idle: Sequence[Index] = ()) -> Iterator[Index]:
        """Like ``range``, for turns of which none uses what another writes, nor sets a variable
        from outside. Only the ``idle`` ones may, which change nothing and can be left out."""
        return self.range(start, stop)

    def searching(
        self, start: Index, stop: Index, found: Sequence[Variable], merge: Merge
    ) -> Iterator[Index]:
        """Like ``spread``, for turns that may improve the variables ``found``."""
        return self.range(start, stop)

    def pairs(self, order: Index) -> Iterator[tuple[Index, Index]]:
        for p in self.range(order - 1):
            for q in self.range(p + 1, order):
                yield p, q

    def disjoint_pairs(self, order: int, busy: Variable) -> Iterator[tuple[Index, Index]]:
        """Like ``pairs``, where two with no common index are independent. Any may set ``busy``."""
        return self.pairs(order)

    def is_too_few(self, count: Index) -> bool:
        """Whether so many turns would leave most threads idle."""
        return False

    def alone(self, *kept: Variable) -> AbstractContextManager[None]:
        """For serial work, after which only arrays and the variables ``kept`` are used."""
        return nullcontext()

    def seldom(self) -> AbstractContextManager[None]:
        """For work whose arrays deserve no quick memory."""
        return nullcontext()

    # Positions: an index that differs from lane to lane, held as a real number

    def position(self, i: Index, dtype: DType) -> Value:
        return self._k.number(i).cast(INT32).cast(real_part(dtype))

    def lowest(self, position: Value) -> Index:
        return self._k.as_index(position.across_lanes(lambda a, b: (a < b).select(a, b)))

    def highest(self, position: Value) -> Index:
        return self._k.as_index(position.across_lanes(lambda a, b: (a > b).select(a, b)))

    def swap_rows(self, a: Array, j: Index, others: Array) -> None:
        """Swap row ``j`` with the row at the position ``others[j]``, which is not above it."""
        if ix.estimate(a.shape[0]) <= _MAX_SELECTED_ROWS:
            for i in self.range(j + 1, a.shape[0]):
                self.exchange(others[j].equals(self.position(i, a.dtype)), a.row(j), a.row(i))
            return
        for own, other in self._lane_by_lane(others, a):
            i = self._k.as_index(own[j])
            for c in self.range(a.shape[1]):
                other[j, c], other[i, c] = other[i, c], other[j, c]

    def move_columns(self, target: Array, source: Array, places: Array) -> None:
        """``target[:, places[j]] = source[:, j]``."""
        for own, to, of in self._lane_by_lane(places, target, source):
            for j in self.range(places.shape[0]):
                place = self._k.as_index(own[j])
                for i in self.range(source.shape[0]):
                    to[i, place] = of[i, j]

    def _lane_by_lane(self, positions: Array, *arrays: Array) -> Iterator[list[Array]]:
        """Each lane of the arrays by itself, unless all lanes share the positions."""
        if self.width == 1 or not positions.is_vector:
            yield [positions, *arrays]
            return
        for lane in self._k.loop(self.width):
            yield [array.in_lane(lane) for array in (positions, *arrays)]

    # Storage

    def number(self, value: complex, dtype: DType) -> Value:
        return self._k.constant(value, dtype, self.width)

    def variable(self, value: complex, dtype: DType) -> Variable:
        return self._k.variable(self.number(value, dtype))

    def running_product(self, dtype: DType) -> RunningProduct:
        return RunningProduct(self._k, dtype, self.width)

    def array(self, shape: tuple[Index, ...], dtype: DType) -> Array:
        memory = self._k.scratch((*shape, self.width), dtype, planar=True)
        return memory.part(*(None for _ in shape), self._k.lane(self.width))

    def assign(self, target: Array, element: Callable[..., Value]) -> None:
        """``target[i, ...] = element(i, ...)``."""
        for at in self.grid(target.shape):
            target[at] = element(*at).cast(target.dtype)

    def tabulate(
        self, shape: tuple[Index, ...], dtype: DType, element: Callable[..., Value]
    ) -> Array:
        self.assign(result := self.array(shape, dtype), element)
        return result

    def identity(self, rows: Index, columns: Index, dtype: DType) -> Array:
        return self.tabulate((rows, columns), dtype, self.is_diagonal)

    def exchange(self, condition: Value, x: Array, y: Array, start: Index = 0) -> None:
        """Swap ``x[start:]`` and ``y[start:]`` in the lanes where ``condition`` holds."""
        if self._k.target.kind == "c":  # with one lane, a branch does less
            with self.if_any(condition):
                for i in self.range(start, x.shape[0]):
                    x[i], y[i] = y[i], x[i]
            return
        for i in self.range(start, x.shape[0]):
            x[i], y[i] = condition.select(y[i], x[i]), condition.select(x[i], y[i])

    # Sums and scaling

    def dot(self, x: Array, y: Array, start: Index = 0) -> Value:
        """``conj(x[start:]) @ y[start:]``."""
        return self.dots(lambda i: x[i].conj(), [y], start)[0]

    def dots(self, x: Callable[[Index], Value], ys: Sequence[Array], start: Index) -> list[Value]:
        """The sum of ``x(i) * y[i]`` from ``start`` on, for each ``y``."""
        return self._sums(ys, start, ys[0].dtype, lambda i, y, total: x(i).multiply_add(y, total))

    def squared_length(self, x: Array, start: Index = 0) -> Value:
        def add_square(_: Index, value: Value, total: Value) -> Value:
            for part in value.components():
                total = part.multiply_add(part, total)
            return total

        return self._sums([x], start, real_part(x.dtype), add_square)[0]

    def squared_norm(self, a: Array) -> Value:
        """Of a whole array."""
        return self.squared_length(replace(a, shape=(ix.product(a.shape),), strides=a.strides[-1:]))

    def _sums(
        self, xs: Sequence[Array], start: Index, dtype: DType, add: Callable[..., Value]
    ) -> list[Value]:
        def plain(first: Index, stop: Index) -> list[Value]:
            sums = [self.variable(0, dtype) for _ in xs]
            for i in self.range(first, stop):
                for x, own in zip(xs, sums, strict=True):
                    own.value = add(i, x[i], own.value)
            return [own.value for own in sums]

        (length,) = xs[0].shape
        if isinstance(length, int) and length <= _MAX_PLAIN_SUM:
            return plain(start, length)
        totals = [self.variable(0, dtype) for _ in xs]
        for first, count in self._k.chunks(Span.whole(length - start), _BLOCK):
            blocks = plain(start + first, start + first + count)
            for total, block in zip(totals, blocks, strict=True):
                total.value = total.value + block
        return [total.value for total in totals]

    def multiply(self, out: Array, x: Array, y: Array) -> None:
        """``out = out + x @ y``, a few columns of a row at a time."""
        for first, count in self._k.chunks(Span.whole(out.shape[1]), _TILE):
            for i in self.range(out.shape[0]):
                totals = [self.variable(0, out.dtype) for _ in range(count)]
                for term in self.range(x.shape[1]):
                    for j, total in enumerate(totals):
                        total.value = x[i, term].multiply_add(y[term, first + j], total.value)
                for j, total in enumerate(totals):
                    out[i, first + j] = out[i, first + j] + total.value

    def peak(self, x: Array) -> Value:
        peak = self.variable(0, real_part(x.dtype))
        for at in self.grid(x.shape):
            peak.value = rough_size(x[at]).maximum(peak.value)
        return peak.value

    def normalize(self, x: Array, divisor: Divisor = power_near) -> Value:
        """Divide ``x`` by a power of two near its largest entry, and return that.

        A lane that is not finite gives NaN, and its ``x`` becomes 0 so that it costs no sweeps.
        """
        size = divisor(self.peak(x))
        factor, finite = 1 / size, ~size.is_nan()
        self.assign(x, lambda *at: finite.select(x[at] * factor, 0))
        return size

    def normalize_columns(self, a: Array, divisor: Divisor = power_near) -> tuple[Array, Value]:
        """The size of each column, and the largest."""
        real = real_part(a.dtype)
        sizes, largest = self.array(a.shape[1:], real), self.variable(0, real)
        for j in self.searching(0, a.shape[1], [largest], lambda x, y: [x[0].maximum(y[0])]):
            sizes[j] = self.normalize(a.column(j), divisor)
            largest.value = largest.value.maximum(sizes[j])
        return sizes, largest.value


def squared_magnitude(value: Value) -> Value:
    return functools.reduce(operator.add, (part * part for part in value.components()))


def total_size(value: Value) -> Value:
    """The sum of the magnitudes of a number's parts."""
    return functools.reduce(operator.add, map(abs, value.components()))


def larger(a: Value, b: Value) -> Value:
    """One instruction, where neither is NaN."""
    return (a > b).select(a, b)


def smaller(a: Value, b: Value) -> Value:
    return (a < b).select(a, b)


def as_column(x: Array) -> Array:
    return replace(x, shape=(*x.shape, 1), strides=(*x.strides, 0))
