"""A contraction whose rows, columns or terms each span several axes, as a convolution's do.

Each group of axes is taken as one. Memory is even only along a *run*, its last axes. So a block
is some whole runs, or a part of a long one, and is copied run by run into a dense matrix.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tecgen.codegen.hints import Array, CpuBuilder, CpuModule, Value
from tecgen.codegen.loops import Span
from tecgen.codegen.target import Target
from tecgen.ir import index as ix, scalar
from tecgen.ir.dtypes import is_complex, real_part
from tecgen.ir.index import Index, Var, ceil_div, round_up
from tecgen.ir.scalar import Load, Scalar
from tecgen.schedules.cpu import tiles
from tecgen.schedules.cpu.tiles import Reader, RegisterTile
from tecgen.schedules.rule import KnobOptions, Knobs, grained, trying
from tecgen.schedules.stage import Contraction, Stage, reduction_of, stride

# With fewer, the copy costs more than the tiles save.
_MIN_ROWS, _MIN_COLUMNS, _MIN_OUTPUTS = 4, 8, 128
# A plain product with a side under this gains from taking in its other axes.
_SHORT = 16
_MAX_STRIDE = 4
_TILES_IN_BAND, _DEPTH_BYTES, _MAX_COLUMNS = 48, 1280, 512


def suits(stage: Stage) -> bool:
    if (found := stage.contraction) is None or stage.is_map:
        return False
    rows, columns = (ix.estimate(_length(axes)) for axes in (found.rows, found.columns))
    if rows < _MIN_ROWS or columns < _MIN_COLUMNS or rows * columns < _MIN_OUTPUTS:
        return False
    sides = (axes for axes in (found.rows, found.columns) if len(axes) > 1)
    is_short = (isinstance(n := axes[-1].extent, int) and n < _SHORT for axes in sides)
    return len(found.depths) > 1 or any(is_short)


def knobs_for(stage: Stage, target: Target) -> KnobOptions:
    found = _contraction_of(stage)
    dtype, terms = found.left.dtype, _length(found.depths)
    tile = tiles.tile_knobs(dtype, _length(found.rows), _length(found.columns), target)
    # Filters come in eights, which the usual tile of 6 rows by 4 vectors would not fill.
    if ix.estimate(_length(found.rows)) % 8 == 0 and tile["vectors"][0] == 4 and 8 in tile["rows"]:
        tile = {**tile, "vectors": trying(3, *tile["vectors"]), "rows": trying(8, *tile["rows"])}
    limits = (_DEPTH_BYTES // max(dtype.itemsize, 4), 256, tiles.MAX_DEPTH, 128)
    depth = min(limits[0], terms) if isinstance(terms, int) else limits[0]
    columns = min(target.l2_bytes * 9 // 16 // (max(depth, 1) * dtype.itemsize), _MAX_COLUMNS)
    fitting = max(columns // (tile["vectors"][0] * tile["width"][0]), 1)
    return {
        **tile,
        "depth": trying(*limits),
        "panels": trying(fitting, fitting // 2, 2 * fitting, fitting // 4),
        "parts": (1, 2, 4),
    }


def multiply(module: CpuModule, stage: Stage, knobs: Knobs) -> None:
    found = _contraction_of(stage)
    flops = found.left.dtype.itemsize**2 // real_part(found.left.dtype).itemsize
    work = ix.product(stage.output.shape) * (_length(found.depths) + 16) * flops // 64
    with module.threads(grained(work, knobs.grain)) as k:
        nest = _GatheredNest(k, stage, knobs)
        extents = [*(x.extent for x in found.batch), nest.columns.blocks, _length(found.rows)]
        for (*outer, number), rows in k.segments(extents, knobs.rows, knobs.parts):
            at = dict(zip(found.batch, outer, strict=True))
            for band in k.blocks(rows, _TILES_IN_BAND * knobs.rows):
                nest.multiply(at, band, nest.columns.block(k, number))


def _contraction_of(stage: Stage) -> Contraction:
    """If both operands run along the terms, the smaller is the one that is turned."""
    found = stage.contraction
    assert found is not None
    rows, columns, terms = (_length(axes) for axes in (found.rows, found.columns, found.depths))
    if _runs_along_columns(found) or not _is_even([found.left], found.depths[-1:], 1):
        return found
    if not isinstance(rows, int) or not isinstance(columns, int):
        return found
    is_long = not isinstance(terms, int) or terms >= tiles.MAX_DEPTH
    if not is_long or not _SHORT <= rows <= columns // 2:
        return found
    return replace(
        found, left=found.right, right=found.left, rows=found.columns, columns=found.rows
    )


def _runs_along_columns(found: Contraction) -> bool:
    """Otherwise the right operand runs along the terms, and is turned in registers."""
    right = [found.right]
    if not _is_even(right, found.depths[-1:], 1):
        return True
    across, down = (ix.estimate(_run(right, axes)) for axes in (found.columns, found.depths))
    return _is_even(right, found.columns[-1:]) and not across < _MIN_COLUMNS <= down // 2


def _run(readers: Sequence[Scalar], axes: Sequence[Var]) -> Index:
    return _length(axes[_start_of_a_run(readers, axes) :])


def _start_of_a_run(readers: Sequence[Scalar], axes: Sequence[Var]) -> int:
    return next((n for n in range(len(axes)) if _is_even(readers, axes[n:])), len(axes) - 1)


def _length(axes: Sequence[Var]) -> Index:
    return ix.product([axis.extent for axis in axes])


def _point(axes: Sequence[Var], flat: Index) -> dict[Var, Index]:
    return dict(zip(axes, ix.unravel(flat, [axis.extent for axis in axes]), strict=True))


def _is_even(readers: Sequence[Scalar], axes: Sequence[Var], most: int = _MAX_STRIDE) -> bool:
    """Whether all move by a short, fixed step as ``axes`` advance as one."""
    flat = Var(_length(axes))
    moved = (scalar.substitute(x, _point(axes, flat)) for x in readers)
    steps = (stride(load, flat) for x in moved for load in scalar.loads(x))
    return all(isinstance(step, int) and -1 <= step <= most for step in steps)


class _Block(NamedTuple):
    """``runs`` runs from number ``first``, and of each the part ``span``."""

    first: Index
    runs: Index
    span: Span
    size: Index


class _Group:
    """Axes taken as one, in blocks of about ``limit``. ``readers`` are to be even along a run."""

    def __init__(self, axes: Sequence[Var], readers: Sequence[Scalar], limit: int) -> None:
        cut = _start_of_a_run(readers, axes)
        self._outer, self._inner = axes[:cut], axes[cut:]
        self._run, self._runs = run, runs = _length(self._inner), _length(self._outer)
        if isinstance(run, int) and run <= limit:
            self.length, self._most = run, tiles.even_blocks(runs, limit // run, 1)
        else:
            self.length, self._most = tiles.even_blocks(run, limit, 16), 1
        self.size, self._parts = self._most * self.length, ceil_div(run, self.length)
        self._groups = ceil_div(runs, self._most)
        self.blocks: Index = self._groups * self._parts

    def block(self, k: CpuBuilder, number: Index) -> _Block:
        each: Index = self._most
        if each > 1 and not isinstance(self._runs, int):
            each = k.let(ceil_div(self._runs, self._groups))
        first = k.let(number // self._parts * each)
        runs = k.let(ix.maximum(ix.minimum(self._runs - first, each), 0))
        if self._parts == 1:
            return _Block(first, runs, Span.whole(self._run), runs * self._run)
        start = k.let(number % self._parts * self.length)
        stop = k.let(ix.minimum(start + self.length, self._run))
        return _Block(first, runs, Span(start, stop, self._run), k.let((stop - start) * runs))

    def runs(self, k: CpuBuilder, block: _Block) -> Iterator[tuple[dict[Var, Index], Index]]:
        """Each run's outer indices, and where in the block its element 0 would lie."""
        for number in k.loop(block.runs):
            outer = {x: k.let(i) for x, i in _point(self._outer, block.first + number).items()}
            yield outer, number * self.length - block.span.start

    def start(self, block: _Block) -> Index:
        return block.first * self._run + block.span.start

    def along(self, index: Index) -> dict[Var, Index]:
        return _point(self._inner, index)

    def at(self, block: _Block, place: Index) -> dict[Var, Index]:
        run, index = (place // self.length, place % self.length) if self._most > 1 else (0, place)
        return _point(self._outer, block.first + run) | self.along(block.span.start + index)


class _GatheredNest:
    def __init__(self, k: CpuBuilder, stage: Stage, knobs: Knobs) -> None:
        self._k, self._stage, self._knobs = k, stage, knobs
        self._sides = found = _contraction_of(stage)
        left, right, dtype = found.left, found.right, found.left.dtype
        self._along_columns = _runs_along_columns(found)
        result = scalar.load(stage.output, stage.axes)
        by_columns, by_terms = (
            ([result, right], [left]) if self._along_columns else ([result], [left, right])
        )
        self._panel = knobs.vectors * knobs.width
        self.columns = _Group(found.columns, by_columns, knobs.panels * self._panel)
        self._terms = _Group(found.depths, by_terms, knobs.depth)
        self._left_stays = isinstance(left, Load) and not left.guarded and not is_complex(dtype)
        self._left_stays &= _is_even([left], found.depths, 1)
        # An odd number of vectors in a row keeps the rows from sharing cache sets.
        breadth = (ceil_div(self.columns.size, knobs.width) | 1) * knobs.width
        self._right = k.scratch((self._terms.size, breadth), dtype, planar=True)
        self._left = k.scratch((knobs.rows, round_up(self._terms.size, 16) + 16), dtype)
        blocks = self._terms.blocks
        is_long = not isinstance(blocks, int) or blocks > tiles.MAX_NARROW_BLOCKS
        band, rows = _TILES_IN_BAND * knobs.rows, _length(found.rows)
        band = min(band, rows) if isinstance(rows, int) else band
        shape = round_up(band, knobs.rows), breadth
        self._sums = k.scratch(shape, reduction_of(stage).dtype if is_long else dtype, planar=True)

    def multiply(self, at: dict[Var, Index], rows: Span, columns: _Block) -> None:
        k, knobs = self._k, self._knobs
        vectors = k.let(ceil_div(columns.size, knobs.width))
        panels = k.let(vectors // knobs.vectors)
        # A sum of nothing has one block too, which stores its 0.
        for number in k.loop(ix.maximum(self._terms.blocks, 1)):
            terms = self._terms.block(k, number)
            self._pack_right(at, terms, columns, vectors)
            for i in k.steps(rows, knobs.rows):
                left, sums = self._left_rows(at, i, terms), self._sums.shifted(i - rows.start, 0)
                for j in k.loop(panels):
                    self._add_tile(left, terms, number, sums, j * self._panel, self._panel)
                for j in k.loop(panels * knobs.vectors, vectors) if knobs.vectors > 1 else ():
                    self._add_tile(left, terms, number, sums, j * knobs.width, knobs.width)
                with k.when(k.at_least(number + 1, self._terms.blocks)):
                    self._finish(at, i, columns, sums)

    def _add_tile(
        self, left: Reader, terms: _Block, number: Index, sums: Array, j: Index, count: int
    ) -> None:
        k, knobs = self._k, self._knobs
        tile = RegisterTile(k, self._right.dtype, knobs.rows, count, knobs.width)
        unroll = knobs.unroll if count == self._panel else 1
        tile.accumulate(left, self._right.read, 0, j, terms.size, unroll)
        with k.when(k.at_least(number, 1)):
            for r, c, total in tile.totals():
                sums[r, j + c] = sums[r, j + c] + total.cast(sums.dtype)
        with k.otherwise():
            for r, c, total in tile.totals():
                sums[r, j + c] = total.cast(sums.dtype)

    def _row(self, index: Index) -> dict[Var, Index]:
        """The last row stands in for any past the end."""
        rows, k = self._sides.rows, self._k
        return {
            x: k.let(i)
            for x, i in _point(rows, k.let(ix.minimum(index, _length(rows) - 1))).items()
        }

    def _left_rows(self, at: dict[Var, Index], i: Index, terms: _Block) -> Reader:
        k, left, group = self._k, self._sides.left, self._terms
        if self._left_stays:
            rows, start = [self._row(i + r) for r in range(self._knobs.rows)], group.start(terms)
            depths = self._sides.depths
            return lambda r, t: k.evaluate(left, at | rows[r] | _point(depths, start + t))  # type: ignore[index]
        for r in k.loop(self._knobs.rows):
            row = self._row(i + r)
            for outer, first in group.runs(k, terms):
                for t in self._covering(terms.span):
                    self._left[r, first + t] = k.evaluate(left, at | row | outer | group.along(t))
        return self._left.read

    def _pack_right(
        self, at: dict[Var, Index], terms: _Block, columns: _Block, vectors: Index
    ) -> None:
        k, right, width = self._k, self._sides.right, self._knobs.width
        if self._along_columns:
            for t in k.loop(terms.size):
                term = {x: k.let(i) for x, i in self._terms.at(terms, t).items()}
                # What was there before may be subnormal, and slow.
                self._right[t, (vectors - 1) * width + k.lane(width)] = k.constant(0, right.dtype)
                for outer, first in self.columns.runs(k, columns):
                    for j in self._covering(columns.span):
                        point = at | term | outer | self.columns.along(j)
                        self._right[t, first + j] = k.evaluate(right, point)
            return
        for j in k.loop(vectors):
            places = (k.let(ix.minimum(j * width + c, columns.size - 1)) for c in range(width))
            points = [{x: k.let(i) for x, i in self.columns.at(columns, c).items()} for c in places]
            for outer, first in self._terms.runs(k, terms):

                def read(c: Index, t: Index) -> Value:
                    return k.evaluate(right, at | points[c] | outer | self._terms.along(t))  # type: ignore[index]  # noqa: B023

                target = self._right.shifted(first, j * width).transposed()
                k.fill_turned(target, read, width, terms.span)

    def _covering(self, span: Span) -> Iterator[Index]:
        """Vectors that cover a run. The last may overlap the one before, and so be whole."""
        k, total, width = self._k, span.total, self._knobs.width
        if not isinstance(total, int) or span != Span.whole(total):
            yield from k.vectors(span, width)
            return
        width = min(width, 1 << total.bit_length() - 1)
        for number in k.loop(total // width):
            yield number * width + k.lane(width)
        if total % width:
            yield total - width + k.lane(width)

    def _finish(self, at: dict[Var, Index], i: Index, columns: _Block, sums: Array) -> None:
        k = self._k
        for r in k.loop(ix.minimum(self._knobs.rows, _length(self._sides.rows) - i)):
            row = self._row(i + r)
            for outer, first in self.columns.runs(k, columns):
                for j in self._covering(columns.span):
                    point = at | row | outer | self.columns.along(j)
                    self._stage.finish(k, point, sums[r, first + j])
