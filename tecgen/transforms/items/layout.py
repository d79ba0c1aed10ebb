"""Which axes of a stage are written out, and which stay loops."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from tecgen.ir import index as ix
from tecgen.ir.graph import Compute
from tecgen.ir.index import Var
from tecgen.ir.scalar import Apply, Pick, Reduce
from tecgen.ir.tables import table_of
from tecgen.transforms.items.folding import COMBINERS, weight

# A longer axis stays a loop. The rows of a product, and its terms, may be twice as long.
_MAX_AXIS = 8
# With no more operations than this, a loop saves nothing.
_TINY = 96
_MAX_ACCUMULATORS = 36
_GATHER = 24  # it may go lane by lane


class Layout(NamedTuple):
    fixed: Sequence[Var]
    loops: Sequence[Var]
    written_out: Collection[Reduce]


def laid_out(stage: Compute, axes: Sequence[Var], limit: int) -> Layout:
    """``axes`` are the stage's own within one item. Its code gets up to ``limit`` operations."""
    sums = [r for r in stage.reductions if r.reducer in COMBINERS and isinstance(r.length, int)]
    whole = Layout(axes, (), sums)
    # Gathers that are written out are shared with other stages, and so run once.
    is_tiny = all(isinstance(axis.extent, int) for axis in axes) and (
        _cost(stage, whole, gather=0) <= _TINY and _cost(stage, whole) <= 2 * limit
    )
    if is_tiny:
        return whole
    table = table_of(stage)
    layout = Layout([*table.axes] if table else [], (), [r for r in sums if r.is_short])
    longer = layout._replace(
        written_out=[r for r in sums if ix.estimate(r.length) <= 2 * _MAX_AXIS]
    )
    layout = longer if _cost(stage, longer) <= limit else layout
    longest = 2 * _MAX_AXIS if stage.reductions else _MAX_AXIS
    short = [a for a in axes if isinstance(a.extent, int) and a.extent <= longest]
    for axis in sorted(short, key=lambda a: (ix.estimate(a.extent), -short.index(a))):
        wider = layout._replace(fixed=[a for a in axes if a in layout.fixed or a is axis])
        has_room = len(wider.written_out) == len(stage.reductions) or (
            _count(wider.fixed) <= _MAX_ACCUMULATORS
        )
        if has_room and _cost(stage, wider) <= limit:
            layout = wider
    return layout._replace(loops=[axis for axis in axes if axis not in layout.fixed])


def _count(axes: Collection[Var]) -> int:
    return ix.estimate(ix.product([axis.extent for axis in axes]))


def _cost(stage: Compute, layout: Layout, gather: int = _GATHER) -> int:
    fixed = {*layout.fixed, *(axis for r in layout.written_out for axis in r.axes)}
    table = table_of(stage)
    fixed -= set(table.axes if table else ())
    weights = ((x, weight(x.op)) for x in stage.parts if isinstance(x, Apply))
    gathers = ((x, gather) for x in stage.parts if isinstance(x, Pick))
    return _count(layout.fixed) + sum(n * _count(x.free & fixed) for x, n in (*weights, *gathers))
