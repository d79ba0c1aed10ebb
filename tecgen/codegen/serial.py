"""What a serial primitive, such as a running sum or a sort, reads and writes."""

from collections.abc import Callable, Iterator

from tecgen.codegen.builder import lane_of
from tecgen.codegen.lookahead import Lookahead
from tecgen.codegen.loops import Span
from tecgen.codegen.memory import Array
from tecgen.codegen.stage_builder import StageBuilder
from tecgen.codegen.values import Value
from tecgen.ir import index as ix
from tecgen.ir.graph import Compute, Primitive
from tecgen.ir.index import Index, Shape


class SerialProblem:
    """The problem at the batch indices ``at``, or one of its ``columns``. If they hold a lane,
    several of them in step."""

    def __init__(
        self, k: StageBuilder, primitive: Primitive, at: Shape, columns: Shape = ()
    ) -> None:
        self.k, self._dtype, self._lane = k, primitive.operands[0].dtype, lane_of(*at, *columns)
        self.lookahead = Lookahead(k)  # for an algorithm that asks for the next problems on its way
        self._staged: Array | None = None
        self.shapes = [x.shape[len(at) :] for x in primitive.operands]

        def reader(x: Compute) -> Callable[..., Value]:
            fixed = dict(zip(x.axes, at, strict=False))
            fixed.update(zip(x.axes[len(at) + 1 :], columns, strict=False))
            return k.reader(x.body, fixed, *(axis for axis in x.axes if axis not in fixed))

        self.operands = [*map(reader, primitive.operands)]
        self.results = [k.array(x).part(*at, None, *columns) for x in primitive.results]

    def stage(self, operand: Array, result: Array) -> None:
        """Work on these, which have a column for each lane, in place of the first of each."""
        lane = self.k.lane(ix.estimate(operand.shape[1]))
        self.operands[0], self.results[0] = operand.column(lane).read, result.column(lane)
        self._lane, self._staged = lane_of(lane), operand.column(lane)

    def spare(self) -> Array:
        """Memory like the first result's. It may hold the first operand, until that is read."""
        return self._staged or self.column(self.results[0].shape[0])

    def column(self, length: Index) -> Array:
        """Scratch memory, with a vector for each element if there are lanes."""
        width = self.lanes_at(0)
        return self.k.scratch((length, width), self._dtype, planar=True).column(self._lane or 0)

    def lanes_at(self, index: Index) -> int:
        """Of a value at an index from ``along``."""
        lane = self._lane or lane_of(index)
        return lane.width if lane else 1

    def along(self, length: Index, vectors: int = 1) -> Iterator[Index]:
        """An axis whose elements are independent, in vectors unless the lanes are taken."""
        if self._lane:
            return self.k.loop(length)
        lanes = self.k.target.lanes(self._dtype)
        return self.k.vectors(Span.whole(length), lanes * vectors if lanes > 1 else 1)
