"""Moves a group of problems between their tensors and SIMD lanes. Nothing larger is ever copied.

A last group that is not full repeats its last problem.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from tecgen.codegen.expressions import Point
from tecgen.codegen.lanes.lanes import Lanes
from tecgen.codegen.loops import Span
from tecgen.codegen.memory import Array, store_columns
from tecgen.codegen.stage_builder import StageBuilder
from tecgen.codegen.values import Value
from tecgen.ir import index as ix
from tecgen.ir.graph import Compute
from tecgen.ir.index import Index, Shape, Var
from tecgen.ir.scalar import Load, Scalar

# Where a problem lies in a tensor, given its number: an index for each axis, or None for its own.
Locator = Callable[[Index], tuple["Index | None", ...]]
_MAX_TILE = 8


@dataclass(frozen=True)
class Group:
    """The problems from number ``first`` on, of ``count`` in all, with one for each lane."""

    k: StageBuilder
    lanes: Lanes
    first: Index
    count: Index

    def load(self, operand: Compute, locate: Locator) -> Array:
        k, width = self.k, self.lanes.width
        own = [axis for axis, index in zip(operand.axes, locate(0), strict=True) if index is None]
        target = self.lanes.array(tuple(axis.extent for axis in own), operand.dtype)

        def point(number: Index) -> dict[Var, Index]:
            return {
                a: i for a, i in zip(operand.axes, locate(number), strict=True) if i is not None
            }

        for is_full in self._cases():
            if is_full:
                self._load_full(target, operand, own, lambda lane: point(self.first + lane))
                continue
            for lane in k.loop(width):
                number = k.let(ix.minimum(self.first + lane, self.count - 1))
                self._copy(target.in_lane(lane), k.reader(operand.body, point(number), *own))
        return target

    def store(self, out: Array, locate: Locator, element: Callable[..., Value]) -> None:
        k, width = self.k, self.lanes.width
        whole = out.part(*locate(self.first + k.lane(width)))

        # Adding zero clears the sign of a zero, which can depend on how long other lanes iterate.
        def value(*at: Index) -> Value:
            return element(*at).cast(out.dtype) + 0

        if width == 1:
            self.lanes.assign(whole, value)
            return
        staged = self.lanes.tabulate(whole.shape, out.dtype, value)
        for is_full in self._cases():
            if not is_full:
                for lane in k.loop(self.count - self.first):
                    self._copy(out.part(*locate(self.first + lane)), staged.in_lane(lane).read)
            elif whole.shape and whole.strides == ix.row_major_strides(whole.shape):
                store_turned(k, width, lambda lane: out.part(*locate(self.first + lane)), staged)
            else:
                self.lanes.assign(whole, staged.read)

    def _cases(self) -> Iterator[bool]:
        """Whether the group is full. The addresses of one that is need no checks."""
        width = self.lanes.width
        if self.count % width == 0:
            yield True
            return
        with self.k.when(self.k.at_least(self.count, self.first + width)):
            yield True
        with self.k.otherwise():
            yield False

    def _copy(self, target: Array, read: Callable[..., Value]) -> None:
        for at in self.k.grid([Span.whole(extent) for extent in target.shape]):
            target[at] = read(*at)

    def _load_full(
        self, target: Array, operand: Compute, own: list[Var], point: Callable[[Index], Point]
    ) -> None:
        k, width = self.k, self.lanes.width
        if width > 1 and _reads_in_order(k, operand, own):
            self._turn(target, lambda lane, *at: k.reader(operand.body, point(lane), *own)(*at))
            return
        staged = self._staged(operand, own, point) if width > 1 and len(own) == 2 else {}

        def element(*indices: Index) -> Value:
            at = {**point(k.lane(width)), **dict(zip(own, indices, strict=True))}
            known: dict[Scalar, Value] = {
                load: matrix[located(load.indices[-2:], at)] for load, matrix in staged.items()
            }
            return k.evaluate(operand.body, at, known)

        self.lanes.assign(target, element)

    def _staged(
        self, operand: Compute, own: list[Var], point: Callable[[Index], Point]
    ) -> dict[Load, Array]:
        """Whole matrices in lanes, for loads that are out of order, as in a mirrored triangle."""
        copies: dict[object, Array] = {}
        staged = {}
        for load in operand.loads:
            item, tensor = _item(load, own), self.k.array(load.tensor)
            if item is None or tensor.strides[-1] != 1:
                continue

            def read(lane: Index, *at: Index, tensor: Array = tensor, item: Shape = item) -> Value:
                return tensor.read(*located(item, point(lane)), *at)

            if (load.tensor, item) not in copies:
                copies[load.tensor, item] = self.lanes.array(tensor.shape[-2:], load.dtype)
                self._turn(copies[load.tensor, item], read)
            staged[load] = copies[load.tensor, item]
        return staged

    def _turn(self, target: Array, read: Callable[..., Value]) -> None:
        """Put ``read(lane, *indices)``, which is quick in row-major order, into lanes."""
        shape, width = target.shape, self.lanes.width
        by_lane = replace(target, base=0, shape=(width, ix.product(shape)), strides=(1, width))
        self.k.fill(by_lane, lambda lane, flat: read(lane, *ix.unravel(flat, shape)))


def store_turned(
    k: StageBuilder, width: int, target_of: Callable[[Index], Array], staged: Array
) -> None:
    """Each lane of ``staged`` to the row-major array that ``target_of`` gives for its number."""
    size = ix.product(staged.shape)
    by_element = replace(staged.in_lane(0), shape=(size, width), strides=(width, 1))
    tile = min(k.target.lanes(staged.dtype), _MAX_TILE, width)
    for first in k.steps(Span.whole(width), tile):
        targets = [target_of(first + lane) for lane in range(tile)]
        targets = [replace(target, shape=(size,), strides=(1,)) for target in targets]
        for start, count in k.chunks(Span.whole(size), tile):
            rows = [by_element[start + n, first + k.lane(tile)] for n in range(count)]
            store_columns([target.shifted(start) for target in targets], rows)


def _item(load: Load, own: list[Var]) -> Shape | None:
    """The batch indices of a load that stays within one matrix, no larger than a problem's."""
    outer, size = load.indices[:-2], ix.product(load.tensor.shape[-2:])
    if load.guarded or len(load.indices) < 2 or set(own) & set(ix.variables(*outer)):
        return None
    if not isinstance(size, int) or size > ix.estimate(ix.product([a.extent for a in own])):
        return None
    return outer if set(ix.variables(*load.indices[-2:])) <= set(own) else None


def located(indices: Shape, at: Point) -> Shape:
    return tuple(ix.substitute(index, at) for index in indices)


def _reads_in_order(k: StageBuilder, operand: Compute, axes: list[Var]) -> bool:
    """Whether one problem's elements, taken in row-major order, lie one after another."""
    steps = ix.row_major_strides([axis.extent for axis in axes])
    moving = [(axis, step) for axis, step in zip(axes, steps, strict=True) if axis.extent != 1]
    return all(
        all(k.array(load.tensor).stride_along(load.indices, axis) == step for axis, step in moving)
        or not load.free & set(axes)
        for load in operand.loads
    )
