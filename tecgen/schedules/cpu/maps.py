"""Stages with no reduction loop."""

import itertools
from collections.abc import Iterator, Sequence

from tecgen.codegen.hints import CpuBuilder, CpuModule
from tecgen.codegen.loops import MAX_RECORD, Span, split_record
from tecgen.codegen.target import Target
from tecgen.ir import index as ix
from tecgen.ir.index import Index, Shape, Var, estimate, product
from tecgen.ir.scalar import SERIES_COST, Apply, Scalar
from tecgen.ir.tables import table_of
from tecgen.schedules.rule import GRAINS, CpuRule, KnobOptions, Knobs, grained, trying
from tecgen.schedules.stage import Stage
from tecgen.transforms.interior import Interior, interior_of

_MAX_WIDENED = 16


class Map(CpuRule[Stage]):
    """Vectorise the last axis, and spread the rest over threads. Right for any stage.

    A short record at the end, such as a 3-vector, is unrolled, and the lanes run across records.
    """

    def matches(self, stage: Stage, target: Target) -> bool:
        return True

    def competes(self, stage: Stage, target: Target) -> bool:
        return stage.is_map

    def knobs(self, stage: Stage, target: Target) -> KnobOptions:
        lanes = target.lanes(stage.vector_dtype)
        first = 4 * lanes if _waits_for_a_series(stage, 4 * lanes) else lanes
        widths = trying(first, lanes, 2 * lanes, lanes // 2, 4 * lanes)
        return {"width": widths, "grain": (0, *GRAINS) if stage.is_a_small_leaf else GRAINS}

    def suits_blocks(self, stage: Stage, knobs: Knobs, axes: int) -> bool:
        return True

    def apply(self, module: CpuModule, stage: Stage, knobs: Knobs) -> None:
        axes, record = split_record(stage.axes)
        interior = interior_of([stage.body], axes) if axes else None
        with module.threads(grained(stage.work, knobs.grain)) as k:
            if not axes:
                k.store(stage.output, {}, stage.body)
                return
            for outer, span in k.share([axis.extent for axis in axes], 4 * knobs.width):
                row = _Row(k, stage, outer, record)
                if interior:
                    row.in_parts(interior, axes[-1], span, knobs.width)
                else:
                    row.whole(span, knobs.width)


class _Row:
    def __init__(self, k: CpuBuilder, stage: Stage, outer: Shape, record: Sequence[Var]) -> None:
        self._k, self._stage, self._outer = k, stage, outer
        self._fields: list[Shape] = [
            *itertools.product(*(range(estimate(axis.extent)) for axis in record))
        ]

    def store(self, body: Scalar, i: Index) -> None:
        k, places = self._k, [(*self._outer, i, *field) for field in self._fields]
        values = [k.evaluate(body, dict(zip(self._stage.axes, at, strict=True))) for at in places]
        k.array(self._stage.output).store_records(places[0], values)

    def whole(self, span: Span, width: int) -> None:
        for i in self._k.vectors(span, width):
            self.store(self._stage.body, i)

    def in_parts(self, interior: Interior, axis: Var, span: Span, width: int) -> None:
        """Its last vector overlaps the one before. The edges go element by element."""
        k, (front, back), lanes = self._k, interior.edges[axis], width
        if isinstance(axis.extent, int):
            lanes = min(width, 1 << (axis.extent - front - back).bit_length() - 1)
        start = k.let(ix.maximum(span.start, front))
        stop = k.let(ix.maximum(ix.minimum(span.stop, axis.extent - back), 0))
        is_inside = k.at_least(stop - start, lanes)
        for other, i in zip(self._stage.axes, self._outer, strict=False):
            before, after = interior.edges.get(other, (0, 0))
            if before or after:
                is_inside &= k.at_least(i, before) & k.at_least(other.extent - 1 - after, i)
        with k.when(is_inside):
            for first in k.steps(Span(start, stop, span.total), lanes):
                self.store(
                    interior.bodies[0], k.let(ix.minimum(first, stop - lanes)) + k.lane(lanes)
                )
            for i in k.loop(span.start, start):
                self.store(self._stage.body, i)
            for i in k.loop(stop, span.stop):
                self.store(self._stage.body, i)
        with k.otherwise():
            self.whole(span, width)


def _waits_for_a_series(stage: Stage, width: int) -> bool:
    """Whether it is a long row of little but one chain of multiply-adds, as for ``exp``."""
    parts, length = stage.output.parts, stage.axes[-1].extent if stage.axes else 0
    series = sum(isinstance(part, Apply) and part.op.cost >= SERIES_COST for part in parts)
    is_long = not isinstance(length, int) or length >= 4 * width
    return is_long and stage.is_map and 0 < series <= 2 and len(parts) <= _MAX_WIDENED


class Cells(CpuRule[Stage]):
    """A table: fill it with its default, and then store each cell, with no test of position."""

    def matches(self, stage: Stage, target: Target) -> bool:
        return table_of(stage.output) is not None

    def knobs(self, stage: Stage, target: Target) -> KnobOptions:
        return {"width": (target.lanes(stage.vector_dtype),), "grain": GRAINS}

    def apply(self, module: CpuModule, stage: Stage, knobs: Knobs) -> None:
        table = table_of(stage.output)
        assert table is not None
        if not table.is_complete:
            with module.threads(grained(product(stage.output.shape), knobs.grain)) as k:
                for at in _points(k, stage.axes, knobs.width):
                    k.store(stage.output, at, table.default)
        others = [axis for axis in stage.axes if axis not in table.axes]
        work = product([axis.extent for axis in others]) * len(stage.output.parts)
        # Lanes along another axis than the last would be stored one by one.
        is_strided = stage.axes[-1] in table.axes and len(table.cells) > MAX_RECORD
        width = 1 if is_strided else knobs.width
        with module.threads(grained(work, knobs.grain)) as k:
            for at in _points(k, others, width):
                k.store_cells(stage.output, table, at)


def _points(k: CpuBuilder, axes: Sequence[Var], width: int) -> Iterator[dict[Var, Index]]:
    if not axes:
        yield from ({} for _ in k.each([]))
        return
    for outer, span in k.share([axis.extent for axis in axes], 4 * width):
        for i in k.vectors(span, width):
            yield dict(zip(axes, (*outer, i), strict=True))


class Transpose(CpuRule[Stage]):
    """The inputs run along another axis than the output: turn square tiles in registers."""

    def matches(self, stage: Stage, target: Target) -> bool:
        return stage.is_map and stage.input_axis is not None

    def knobs(self, stage: Stage, target: Target) -> KnobOptions:
        return {"block": (256, 64, 128, 512, 32, 1024), "grain": GRAINS}

    def apply(self, module: CpuModule, stage: Stage, knobs: Knobs) -> None:
        across, along = stage.input_axis, stage.axes[-1]
        assert across is not None
        batch = [axis for axis in stage.axes[:-1] if axis != across]
        with module.threads(grained(4 * stage.work, knobs.grain)) as k:
            out = k.array(stage.output)
            for outer, span in k.share([axis.extent for axis in (*batch, across)], 64):
                at = dict(zip(batch, outer, strict=True))
                plane = out.part(*(at.get(axis) for axis in stage.axes)).transposed()
                read = k.reader(stage.body, at, along, across)
                for columns in k.blocks(span, knobs.block):
                    k.fill(plane, read, Span.whole(along.extent), columns)
