"""The pullback of a gather is an update that adds, and that of an update is a gather."""

import functools
import operator
from collections.abc import Sequence

from tecgen.ir import functions as fn, graph, index as ix, scalar, updates
from tecgen.ir.dtypes import INT64, widest, working
from tecgen.ir.graph import Compute, Node
from tecgen.ir.index import Index, Var
from tecgen.ir.scalar import Pick, Position, Reducer, Scalar
from tecgen.ir.updates import Update
from tecgen.transforms.autodiff.scalars import Cotangent, both, or_zero
from tecgen.transforms.autodiff.scatter import Share

# With more terms than this, and not many more places, they are added in double precision.
_FEW_TERMS, _PLACES_FOR_A_TERM = 64, 8
# Up to this many writes, each is compared with the others to see whether it lasts.
_MAX_COMPARED = 32


def through_pick(pick: Pick, cotangent: Cotangent, variables: Sequence[Var]) -> tuple[Node, Share]:
    """The tensor that is read, and the sum of ``cotangent`` over the ``variables`` as its share."""
    destination = updates.destination_of(pick)
    assert destination
    tensor, grid = destination.tensor, [axis for axis in variables if axis in pick.free]
    value = cotangent.dense()
    if summed := [axis for axis in variables if axis not in pick.free]:
        total = Compute((*grid,), scalar.reduce(Reducer.SUM, summed, value))
        value = scalar.load(total, grid)

    def added_to(base: Node) -> Node:
        own = destination._replace(tensor=base)
        return updates.updated(own, grid, scalar.cast(value, base.dtype), fn.ADD)

    terms = ix.estimate(ix.product([x.extent for x in grid if x not in pick.source.free]))
    places = ix.estimate(ix.product([axis.extent for axis in pick.axes]))
    is_crowded = terms > _FEW_TERMS and terms * _PLACES_FOR_A_TERM >= places
    dtype = widest(tensor.dtype) if is_crowded else working(tensor.dtype)
    alone = added_to(graph.filled(tensor.shape, scalar.zero(dtype)))
    if dtype == tensor.dtype:
        return tensor, Share(alone, True, added_to=added_to)
    narrow = graph.compute(alone.shape, lambda *i: scalar.cast(scalar.load(alone, i), tensor.dtype))
    return tensor, Share(narrow, True)


def through_update(step: Update, share: Share) -> list[Share]:
    """The shares of the old tensor and of the values."""
    g, values = share.tensor, step.operands[1]
    is_last = None if step.combiner else _is_last(step)

    def element(*at: Index) -> Scalar:
        is_stored, read = _stored_at(step, g, at)
        return or_zero(is_stored & scalar.load(is_last, at) if is_last else is_stored, read)

    of_values = Share(graph.compute(values.shape, element), True)
    if step.combiner:
        return [Share(g, share.has_holes), of_values]
    return [Share(step.of(g, graph.zeros_like(values), None), True), of_values]


def _stored_at(step: Update, tensor: Node, at: Sequence[Index]) -> tuple[Scalar, Scalar]:
    """Whether one point of the grid is written, and the element of ``tensor`` that it goes to."""
    mask, *places = map(updates.behind, step.at(at)[1:])
    indices, chosen = [*at[: len(step.batch_shape(0))]], dict[Var, Scalar]()
    for place, extent in zip(places, tensor.shape[len(indices) :], strict=True):
        if isinstance(place, Position):
            indices.append(place.index)
            continue
        indices.append(axis := Var(extent, "k"))
        chosen[axis], inside = place, updates.is_on_its_axis(place, extent)
        mask = both(mask, inside)
    load = scalar.load(tensor, indices)
    return mask, Pick((*chosen,), (*chosen.values(),), load) if chosen else load


def _is_last(step: Update) -> Node | None:
    """For each point, whether no later one overwrites it. ``None`` if none can."""
    shape, batch = step.operands[1].shape, len(step.batch_shape(0))
    terms = [n for n, axis in enumerate(step.operands[1].axes) if axis not in step.independent_axes]
    if step.is_unique or (count := ix.product([shape[n] for n in terms])) == 1:
        return None

    def number(at: Sequence[Index]) -> Index:
        return ix.offset([at[n] for n in terms], ix.row_major_strides([shape[n] for n in terms]))

    def by_comparing(*at: Index) -> Scalar:
        other = [Var(shape[n], "k") if n in terms else i for n, i in enumerate(at)]
        (_, _, *mine), (_, mask, *theirs) = step.at(at), step.at(other)
        extents = step.results[0].shape[batch:]
        sides = (map(updates.wrapped, places, extents) for places in (mine, theirs))
        is_same = functools.reduce(operator.and_, map(scalar.equal, *sides), mask)
        is_later = scalar.guard(number(other) - number(at) - 1)
        axes = [x for x in map(other.__getitem__, terms) if isinstance(x, Var)]
        return scalar.reduce(Reducer.SUM, axes, scalar.cast(is_same & is_later, INT64)) < 1

    if isinstance(count, int) and count <= _MAX_COMPARED:
        return graph.compute(shape, by_comparing)
    nobody = graph.filled(step.results[0].shape, scalar.const(-1, INT64))
    last = step.of(nobody, graph.compute(shape, lambda *at: Position(number(at))), fn.MAXIMUM)
    return graph.compute(
        shape, lambda *at: scalar.equal(_stored_at(step, last, at)[1], Position(number(at)))
    )
