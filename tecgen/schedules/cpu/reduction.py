"""Reductions. The order of the terms depends on the shape alone, never on the thread count.

A long reduction is cut into pieces, which threads share; a second pass combines the pieces.
That is all that a reduction of a whole array needs.
"""

from abc import abstractmethod
from collections.abc import Iterator

from tecgen.codegen.hints import CpuBuilder, CpuModule, Value
from tecgen.codegen.loops import Span, piece_length, split_record
from tecgen.codegen.target import Target
from tecgen.ir import index as ix, scalar
from tecgen.ir.graph import Compute, Input
from tecgen.ir.index import Index, Var
from tecgen.ir.scalar import Guard, Reduce
from tecgen.schedules.rule import GRAINS, CpuRule, KnobOptions, Knobs, grained, trying
from tecgen.schedules.stage import Stage, reduction_of

# Each piece restarts the prefetcher, so those of a whole array grow once there are enough.
_ENOUGH_PIECES, _MAX_GROWTH = 128, 8
# A run is summed in the terms' own type: a longer one could cost float32 its 1e-6.
_MAX_RUN = 8
# A product with more rows and more columns than this needs register tiles.
_MAX_THIN = 16
_LONG_ROW = 768
# Memory delivers about this many streams fastest, counted over all operands.
_STREAMS = 4


class _Pass:
    """One sweep over a reduction: where its totals go, and which terms each one takes."""

    def __init__(
        self, stage: Stage, reduction: Reduce, piece: Index, partials: Input | None
    ) -> None:
        self.stage, self.reduction, self._piece, self._partials = stage, reduction, piece, partials
        self.pieces: tuple[Var, ...] = () if partials is None else (Var(partials.shape[0]),)

    def terms(self, at: dict[Var, Index]) -> Span:
        extent = self.reduction.axes[0].extent
        if not self.pieces:
            return Span.whole(extent)
        start = at[self.pieces[0]] * self._piece
        return Span(start, ix.minimum(start + self._piece, extent), extent)

    def store(self, k: CpuBuilder, at: dict[Var, Index], total: Value) -> None:
        where = tuple(at[axis] for axis in (*self.pieces, *self.stage.axes))
        if self._partials is not None:
            k.array(self._partials)[where] = total
        else:
            self.stage.finish(k, at, total)


class _Reduction(CpuRule[Stage]):
    def suits_blocks(self, stage: Stage, knobs: Knobs, axes: int) -> bool:
        return not knobs.piece

    def apply(self, module: CpuModule, stage: Stage, knobs: Knobs) -> None:
        reduction = reduction_of(stage)
        extent, piece, partials = reduction.axes[0].extent, knobs.piece, None
        if knobs.piece:
            if not stage.axes:
                piece *= ix.minimum(extent // (_ENOUGH_PIECES * piece) + 1, _MAX_GROWTH)
            count = ix.ceil_div(extent, piece)
            partials = module.temporary((count, *stage.output.shape), reduction.dtype)
        work = grained(stage.work, knobs.grain) if stage.axes or partials else 0
        with module.threads(work) as k:
            self._sweep(k, _Pass(stage, reduction, piece, partials), knobs)
        if partials is not None:
            number = Var(partials.shape[0])
            merged = scalar.reduce(
                reduction.reducer, [number], scalar.load(partials, (number, *stage.axes))
            )
            with module.threads(Stage(Compute(stage.axes, merged)).work if stage.axes else 0) as k:
                self._sweep(k, _Pass(stage, merged, 0, None), knobs)

    @abstractmethod
    def _sweep(self, k: CpuBuilder, sweep: _Pass, knobs: Knobs) -> None: ...


class InnerReduction(_Reduction):
    """The lanes run along the terms, and are combined at the end."""

    def matches(self, stage: Stage, target: Target) -> bool:
        return not stage.is_map

    def competes(self, stage: Stage, target: Target) -> bool:
        is_even = not stage.is_map and not stage.scattered(_innermost_term(stage))
        return _has_several_terms(stage) or (is_even and _is_untiled_reduction(stage))

    def knobs(self, stage: Stage, target: Target) -> KnobOptions:
        lanes = target.lanes(stage.vector_dtype)
        first = reduction_of(stage).axes[0].extent
        piece = piece_length(reduction_of(stage).axes[1:])
        # A run-time length is always cut, so that one kernel serves short and long arrays.
        is_short = isinstance(first, int) and first <= piece
        operands = len({load.tensor for load in stage.hot_loads}) or 1
        streams = max(_STREAMS // operands, 1)
        pieces, none = (
            trying(piece, 4 * piece, piece // 4, 16 * piece),
            (0,) * stage.is_a_small_leaf,
        )
        return {
            "width": (lanes, 2 * lanes, lanes // 2),
            "run": (4, 2, _MAX_RUN, 1),
            "rows": (2, 4, 1, 8) if stage.axes else (1,),
            "streams": (1,) if stage.axes else trying(streams, 2, 1, _STREAMS),
            "piece": (0,) if is_short else (*none, *pieces),
            # With one part each, a core meets the same data in every call, some of it still cached.
            "parts": (8, 1) if stage.axes else (1, 8),
            "grain": (*none, *GRAINS),
        }

    def _sweep(self, k: CpuBuilder, sweep: _Pass, knobs: Knobs) -> None:
        fold = k.fold(sweep.reduction)
        for rows in self._row_groups(k, sweep, knobs.rows, knobs.parts):
            totals = fold.along_lanes(
                rows, sweep.terms(rows[0]), knobs.width, knobs.run, knobs.streams
            )
            for at, total in zip(rows, totals, strict=True):
                sweep.store(k, at, total)

    def _row_groups(
        self, k: CpuBuilder, sweep: _Pass, size: int, parts: int
    ) -> Iterator[list[dict[Var, Index]]]:
        axes = (*sweep.pieces, *sweep.stage.axes)
        if not axes:
            yield [{}]
            return
        for outer, span in k.share([axis.extent for axis in axes], size, parts):
            for group in k.streams(span, size):
                yield [dict(zip(axes, (*outer, row), strict=True)) for row in group]


class MatrixVector(InnerReduction):
    """An inner reduction whose rows share an operand, which is loaded once for several rows."""

    def matches(self, stage: Stage, target: Target) -> bool:
        return stage.rows_share_an_operand

    def competes(self, stage: Stage, target: Target) -> bool:
        # InnerReduction has the same loops, but records of guarded sums may name this.
        is_guarded = any(isinstance(part, Guard) for part in stage.output.parts)
        return (is_guarded or _has_several_terms(stage)) and self.matches(stage, target)

    def knobs(self, stage: Stage, target: Target) -> KnobOptions:
        return {**super().knobs(stage, target), "rows": (5, 4, 8, 3, 6)}


class OuterReduction(_Reduction):
    """The lanes run along the output, and rows of terms stream past a strip of totals in L1."""

    def matches(self, stage: Stage, target: Target) -> bool:
        if stage.is_map or not stage.axes:
            return False
        column, term = stage.axes[-1], _innermost_term(stage)
        if stage.scattered(column) != stage.scattered(term):
            return stage.scattered(column) < stage.scattered(term)
        # Either way streams, as in a convolution. Short sums do not pay for combining lanes.
        return ix.estimate(term.extent) < min(256, ix.estimate(column.extent))

    def suits_blocks(self, stage: Stage, knobs: Knobs, axes: int) -> bool:
        return axes < len(stage.axes) and super().suits_blocks(stage, knobs, axes)

    def competes(self, stage: Stage, target: Target) -> bool:
        if not stage.axes or not _is_untiled_reduction(stage):
            return False
        if _has_several_terms(stage):
            return True
        # Within a short row, a gather can cost less than combining the lanes.
        is_short = ix.estimate(reduction_of(stage).length) <= 32
        return is_short or not stage.scattered(stage.axes[-1])

    def knobs(self, stage: Stage, target: Target) -> KnobOptions:
        reduction, lanes = reduction_of(stage), target.lanes(stage.vector_dtype)
        strip = target.l1_bytes // 2 // reduction.dtype.itemsize // 256 * 256
        piece = max(piece_length((*reduction.axes[1:], stage.axes[-1])), 1024)
        is_short = ix.estimate(reduction.axes[0].extent) <= piece
        pieces = trying(piece, 4 * piece, piece // 4)
        strips = trying(strip, strip // 2, 2 * strip, strip // 4)
        # Memory is fastest along whole rows. With few pieces threads must split a long row
        # between them, and a short strip splits it again.
        columns = stage.axes[0].extent
        if len(stage.axes) == 1 and isinstance(columns, int) and columns >= _LONG_ROW:
            pieces = trying(piece // 4, *pieces)
            strips = trying(2 * strip if columns > strip else strip, *strips)
        return {
            "width": (lanes, 2 * lanes, lanes // 2),
            "run": (_MAX_RUN, 4, 2),
            "strip": strips,
            "piece": (0,) if is_short else pieces,
            "grain": GRAINS,
        }

    def _sweep(self, k: CpuBuilder, sweep: _Pass, knobs: Knobs) -> None:
        fold = k.fold(sweep.reduction)
        *axes, column = (*sweep.pieces, *sweep.stage.axes)
        totals = k.scratch((knobs.strip,), sweep.reduction.dtype)
        for outer, span in k.share([axis.extent for axis in (*axes, column)], 64):
            at = dict(zip(axes, outer, strict=True))
            for strip in k.blocks(span, knobs.strip):
                for j in k.vectors(strip, knobs.width):
                    totals[j - strip.start] = fold.identity()
                for run in fold.runs(sweep.terms(at), knobs.run):
                    for j in k.vectors(strip, knobs.width):
                        terms = fold.combined([{**at, column: j, **term} for term in run])
                        totals[j - strip.start] = fold.combine(totals[j - strip.start], terms)
                for j in k.vectors(strip, knobs.width):
                    sweep.store(k, {**at, column: j}, totals[j - strip.start])


def _innermost_term(stage: Stage) -> Var:
    return split_record(reduction_of(stage).axes)[0][-1]


def _has_several_terms(stage: Stage) -> bool:
    """Whether it is a contraction over several axes, which register tiles do not always win."""
    return stage.contraction is not None and stage.product is None and not stage.is_map


def _is_untiled_reduction(stage: Stage) -> bool:
    if (product := stage.product) is None:
        return not stage.is_map
    sides = (ix.estimate(axis.extent) for axis in (product.row, product.column))
    return not stage.is_map and min(sides) <= _MAX_THIN
