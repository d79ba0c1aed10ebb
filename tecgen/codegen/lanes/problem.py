"""What an algorithm in lanes reads and writes: a group of matrices, and their right-hand sides."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from tecgen.codegen.lanes.lanes import Lanes, as_column
from tecgen.codegen.lanes.packing import Group, Locator, located
from tecgen.codegen.loops import Span
from tecgen.codegen.memory import Array
from tecgen.codegen.stage_builder import StageBuilder
from tecgen.codegen.values import Value
from tecgen.ir import index as ix
from tecgen.ir.dtypes import is_complex, real_part
from tecgen.ir.graph import Primitive
from tecgen.ir.index import Index, Shape

# The batch indices of a problem, given its number.
Placement = Callable[[Index], Shape]
_MAX_TOGETHER = 8


def problems(k: StageBuilder, primitive: Primitive, width: int) -> Iterator[LaneProblem]:
    batch = primitive.batch_shape(0)
    if not batch:
        yield LaneProblem(primitive, Group(k, Lanes(k, 1), 0, 1), lambda _: (), side_width=width)
        return
    for group in _groups(k, batch, width):
        if width > 1:
            _look_ahead(primitive, group, ix.unravel(group.first, batch))
        yield LaneProblem(primitive, group, lambda number: ix.unravel(number, batch))
        group.lanes.lookahead.ask()  # unless the algorithm has done so on its way


def _groups(k: StageBuilder, shape: Shape, width: int) -> Iterator[Group]:
    """Share a grid among threads, in groups of ``width`` points."""
    count = ix.product(shape)
    for (number,) in k.each([ix.ceil_div(count, width)]):
        yield Group(k, Lanes(k, width), k.let(number * width), count)


def _look_ahead(primitive: Primitive, group: Group, first: Shape) -> None:
    k, lanes = group.k, group.lanes
    for operand in primitive.operands:
        at = dict(zip(operand.axes, first, strict=False))
        for load in operand.loads:
            outer = located(load.indices[: len(first)], at)
            if not set(operand.axes) & set(ix.variables(*outer)):
                lanes.lookahead.add(k.array(load.tensor), outer, lanes.width)
    for result in primitive.results:
        if result in k.module.used:
            lanes.lookahead.add(k.array(result), first, lanes.width)


class _Part:
    def __init__(self, primitive: Primitive, group: Group, place: Placement) -> None:
        self._primitive, self._group, self._place = primitive, group, place
        self._k, self.lanes = group.k, group.lanes

    def is_used(self, result: int) -> bool:
        return self._primitive.results[result] in self._k.module.used

    def _store(self, result: int, locate: Locator, element: Callable[..., Value]) -> None:
        if self.is_used(result):
            self._group.store(self._k.array(self._primitive.results[result]), locate, element)


class LaneProblem(_Part):
    """A group of matrices: operand 0, and the results that there is one of for each."""

    def __init__(
        self, primitive: Primitive, group: Group, place: Placement, side_width: int = 0
    ) -> None:
        super().__init__(primitive, group, place)
        self._side_width, matrix = side_width, primitive.operands[0]
        self.rows, self.columns = map(ix.estimate, matrix.shape[-2:])
        self.dtype, self.real = matrix.dtype, real_part(matrix.dtype)

    def unroll(self, up_to: int) -> None:
        """Write the loops out, if the matrices are real and no larger than this."""
        self.lanes.unrolls = max(self.rows, self.columns) <= up_to and not is_complex(self.dtype)

    def matrix(self, operand: int = 0) -> Array:
        """A copy that the algorithm may overwrite."""
        node = self._primitive.operands[operand]
        return self._group.load(node, lambda number: (*self._place(number), None, None))

    def scalar(self, operand: int) -> Value:
        return self._k.evaluate(self._primitive.operands[operand].body, {})

    def store(self, result: int, element: Callable[..., Value]) -> None:
        # A lone matrix is factored by every thread, and one of them stores the results.
        for _ in self._k.each([]) if self._side_width else [()]:
            self._store(result, self._place, element)

    def right_sides(self) -> Iterator[RightSide]:
        """Each column of operand 1 that goes with these matrices."""
        sides = self._primitive.side_shape
        if ix.product(sides) == 0:
            return
        if self._side_width:
            for group in _groups(self._k, sides, 1 if ix.product(sides) == 1 else self._side_width):
                group.lanes.unrolls = self.lanes.unrolls
                yield RightSide(self._primitive, group, lambda number: ix.unravel(number, sides))
            return
        for at in self._k.grid([Span.whole(extent) for extent in sides]):
            yield RightSide(self._primitive, self._group, _extended(self._place, at))

    def columns_in_place(self) -> Iterator[tuple[Lanes, Array]]:
        """Copies of the right-hand sides, which are then stored as result 0."""
        sides = self._primitive.side_shape
        # A C compiler finds vectors among a few columns that are written out side by side.
        is_few = len(sides) == 1 and sides[0] in range(2, _MAX_TOGETHER + 1)
        if is_few and self.lanes.unrolls and self._k.target.kind == "c":
            yield self.lanes, (whole := self.matrix(1))
            self.store(0, whole.read)
            return
        for side in self.right_sides():
            yield side.lanes, as_column(x := side.vector())
            side.store_vector(0, x.read)


class RightSide(_Part):
    """One right-hand side in each lane. With a lone matrix, the lanes hold different ones."""

    def vector(self) -> Array:
        return self._group.load(self._primitive.operands[1], self._column)

    def store_vector(self, result: int, element: Callable[[Index], Value]) -> None:
        self._store(result, self._column, element)

    def store_number(self, result: int, value: Value) -> None:
        self._store(result, self._place, lambda: value)

    def _column(self, number: Index) -> tuple[Index | None, ...]:
        *outer, column = self._place(number)
        return (*outer, None, column)


def _extended(place: Placement, at: Shape) -> Placement:
    return lambda number: (*place(number), *at)
