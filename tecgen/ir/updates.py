"""A write to some elements of a tensor: ``x[i] = v``, ``np.add.at``, and the adjoint of a gather.

Its result is a new tensor, like any other. Where nothing needs the old one any more, the back ends
put the new one in its memory, and an update costs only the elements that it writes.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tecgen.ir import functions as fn, graph, index as ix, scalar
from tecgen.ir.dtypes import BOOL
from tecgen.ir.graph import Compute, Form, Node, Primitive, PrimitiveDef, position
from tecgen.ir.index import Index, Var
from tecgen.ir.scalar import Const, Load, Pick, Position, Reducer, Scalar, ScalarFunction, where

EVERYWHERE: Scalar = Const(True, BOOL)
# Marks a place from data that is on its axis in every lane, active or not, and so is never tested.
ON_AXIS = ScalarFunction(
    "on_axis", dtypes="i", reference=np.positive, vector=lambda place: place, pullback=fn.FLAT
)
_REDUCERS = {fn.ADD: Reducer.SUM, fn.MAXIMUM: Reducer.MAX}
# Up to this many comparisons, every place searching all values is quicker: it stays in registers.
_MAX_SEARCH, _MAX_SEARCH_FOR_ONE = 64, 12


@dataclass(frozen=True, eq=False, repr=False)
class Update(Primitive):
    """Its operands are the old tensor, the values, a mask, and a place for each of the old one's
    axes after the batch. All but the first have one shape, the grid.

    At each point of the grid where the mask holds, in row-major order, the value is stored at those
    places, or combined with what is there. A negative place counts from the end, and one that is
    off its axis is skipped.

    In one that ``is_unique``, no two points have the same places. ``floor`` is the serial number at
    which the body around it began, if its mask leaves out the items that are not active there.
    """

    is_unique: bool = False
    floor: int = -1

    @property
    def combiner(self) -> ScalarFunction | None:
        return scalar.FUNCTIONS[self.options["how"]] if self.options else None

    def at(self, grid: Sequence[Index]) -> list[Scalar]:
        """The value, the mask and the places at one point, whose batch indices come first."""
        return [graph.element(operand, grid) for operand in self.operands[1:]]

    def of(self, base: Node, values: Node, combiner: ScalarFunction | None) -> Node:
        """The same writes with other values, to another tensor."""
        operands = graph.view(base), graph.view(values), *self.operands[2:]
        forms, options = (replace(self.forms[0], dtype=base.dtype),), _options(combiner)
        return replace(self, operands=operands, forms=forms, options=options).results[0]

    @property
    def independent_axes(self) -> list[Var]:
        """Those of the values along which no two points have the same places, whatever the data."""
        axes = self.operands[1].axes
        fixed = (x for x in map(behind, self.at(axes)[2:]) if isinstance(x, Position))
        moving = (x.free for x in fixed if len(x.free) == 1 and ix.is_affine(x.index))
        own = set(axes[: len(self.batch_shape(0))]).union(*moving)
        return [axis for axis in axes if axis in own]

    @property
    def axis_names(self) -> Sequence[Sequence[str]]:
        own, grid = ([f"{kind}{n}" for n in range(self.cores[kind])] for kind in (0, 1))
        return [own, *[grid] * (len(self.operands) - 1), own]


def _options(combiner: ScalarFunction | None) -> dict[str, str]:
    return {"how": combiner.name} if combiner else {}


class Destination(NamedTuple):
    """An element of ``tensor``, which exists where ``mask`` holds. A place that is a ``Position``
    is known to be on its axis."""

    tensor: Node
    places: Sequence[Scalar]
    mask: Scalar = EVERYWHERE

    def only_where(self, condition: Scalar) -> Destination:
        both = condition if self.mask is EVERYWHERE else self.mask & condition
        return self if condition is EVERYWHERE else self._replace(mask=both)


def updated(
    destination: Destination,
    grid: Sequence[Var],
    value: Scalar,
    combiner: ScalarFunction | None = None,
    **facts: Any,
) -> Node:
    """The tensor after ``value`` has gone to the ``destination`` at each point of the ``grid``."""
    base, places, mask = destination
    if 0 in (*base.shape, *(axis.extent for axis in grid)):
        return base
    whole: dict[Var, int] = {}  # the axes of the grid that run along one of the tensor's
    for number, (place, extent) in enumerate(zip(places, base.shape, strict=True)):
        if isinstance(place, Position) and isinstance(axis := place.index, Var):
            whole |= {axis: number} if axis.extent == extent and axis not in whole else {}
    terms = [axis for axis in grid if axis not in whole]
    if _is_quicker_searched(destination, terms, {*whole.values()}, combiner):
        return _searched(destination, terms, whole, value, combiner)
    batch = [axis for count, (axis, number) in enumerate(whole.items()) if count == number]
    order = [*batch, *terms, *(axis for axis in whole if axis not in batch)]

    def operand(element: Scalar) -> Compute:
        def at_point(*at: Index) -> Scalar:
            return scalar.substitute(element, dict(zip(order, at, strict=True)))

        return graph.view(graph.compute([axis.extent for axis in order], at_point))

    own, core = [*map(operand, (value, mask, *places[len(batch) :]))], len(places) - len(batch)
    cores, form = (core, *[len(order) - len(batch)] * len(own)), Form(base.shape, base.dtype, core)
    operands = graph.view(base), *own
    return Update(UPDATE, _options(combiner), operands, cores, (form,), **facts).results[0]


def _is_quicker_searched(
    destination: Destination, terms: Sequence[Var], whole: set[int], combiner: object
) -> bool:
    count = ix.product([axis.extent for axis in terms])
    pairs = count * ix.product(
        [n for a, n in enumerate(destination.tensor.shape) if a not in whole]
    )
    limit = _MAX_SEARCH_FOR_ONE if count == 1 else _MAX_SEARCH if combiner in _REDUCERS else 0
    return isinstance(pairs, int) and pairs <= limit


def _searched(
    destination: Destination,
    terms: Sequence[Var],
    whole: Mapping[Var, int],
    value: Scalar,
    combiner: ScalarFunction | None,
) -> Node:
    base, places, mask = destination

    def element(*at: Index) -> Scalar:
        fresh = {axis: Var(axis.extent, "k") for axis in terms}
        point = {a: position(k) for a, k in fresh.items()} | {a: at[n] for a, n in whole.items()}
        tests = [] if mask is EVERYWHERE else [mask]
        for number, (place, extent) in enumerate(zip(places, base.shape, strict=True)):
            if number not in whole.values():
                tests.append(scalar.equal(wrapped(place, extent), Position(at[number])))
        is_here = functools.reduce(operator.and_, tests) if tests else EVERYWHERE
        is_here, new = (scalar.substitute(x, point) for x in (is_here, value))
        old, summed = scalar.load(base, at), [k for k in fresh.values() if k.extent != 1]
        if combiner is None or not summed:
            return where(is_here, combiner(old, new) if combiner else new, old)
        term = where(is_here, new, scalar.identity(_REDUCERS[combiner], base.dtype))
        return combiner(old, scalar.reduce(_REDUCERS[combiner], summed, term))

    return graph.compute(base.shape, element)


def behind(element: Scalar) -> Scalar:
    """The position, the constant or the marked place behind a load, if that is all there is."""
    part = element
    while isinstance(part, Load) and isinstance(part.tensor, Compute):
        part = graph.element(part.tensor, part.indices)
    return part if isinstance(part, Const) or is_trusted(part) else element


def is_trusted(place: Scalar) -> bool:
    return isinstance(place, Position) or scalar.applies(place, ON_AXIS)


def wrapped(place: Scalar, extent: Index) -> Scalar:
    return place if is_trusted(place) else where(place < 0, place + Position(extent), place)


def is_on_its_axis(place: Scalar, extent: Index) -> Scalar:
    is_on = (place < Position(extent)) & (place >= Position(-extent))
    return EVERYWHERE if is_trusted(place) else is_on


def destination_of(read: Scalar, root: Node | None = None) -> Destination | None:
    """The element that a load or a gather reads. With a ``root``, it is followed through views to
    that tensor, and is ``None`` unless it lies there."""
    chosen: dict[Var, Scalar] = {}
    while not isinstance(read, Load) or (root and read.tensor is not root):
        if isinstance(read, Pick) and all(x.free.isdisjoint(chosen) for x in read.indices):
            chosen |= zip(read.axes, read.indices, strict=True)
            read = read.source
        elif isinstance(read, Load) and isinstance(read.tensor, Compute):
            read = graph.element(read.tensor, read.indices)
        else:
            return None
    places, inside = list[Scalar](), dict[Var, Scalar]()
    in_data = InData(lambda x: wrapped(chosen[x], x.extent) if x in chosen else Position(x))
    for index, extent in zip(read.indices, read.tensor.shape, strict=True):
        picked = [axis for axis in chosen if axis in ix.variables(index)]
        if picked == [index] and picked[0].extent == extent:
            places.append(as_data(chosen[picked[0]]))
        elif picked:
            places.append(in_data(index))
            inside |= {axis: is_on_its_axis(chosen[axis], axis.extent) for axis in picked}
        else:
            places.append(as_data(Position(index)) if read.guarded else Position(index))
    return functools.reduce(
        Destination.only_where, inside.values(), Destination(read.tensor, places)
    )


def as_data(place: Scalar) -> Scalar:
    """So that it is tested. Lowering may yet find that a place which is loaded is a position."""
    is_marked = scalar.applies(place, ON_AXIS)
    return place if is_marked else fn.MAXIMUM(place, np.iinfo(place.dtype).min)


class InData(ix.Evaluator):
    """An index as a number, where data give some of its atoms."""

    def number(self, value: int) -> Scalar:
        return Position(value)

    def positive(self, x: Scalar) -> Scalar:
        return fn.MAXIMUM(x, 0)

    def one_if_zero(self, x: Scalar, index: ix.Term) -> Scalar:
        return where(scalar.equal(x, 0), 1, x)

    def divide(self, a: Scalar, b: Scalar, atom: ix.Atom) -> tuple[Scalar, Scalar]:
        return fn.FLOOR_DIVIDE(a, b), a - fn.FLOOR_DIVIDE(a, b) * b


def _reference(base: Any, values: Any, mask: Any, *places: Any, how: str = "") -> list[Any]:
    result = np.array(base)
    for place, extent in zip(places, base.shape, strict=True):
        mask = mask & (place >= -extent) & (place < extent)
    values = values[mask]
    at = np.zeros(len(values), int), *(place[mask] for place in places)
    getattr(np, how).at(result[None], at, values) if how else result[None].__setitem__(at, values)
    return [result]


class _Updating(PrimitiveDef):
    def mapped(self, step: Primitive, operands: Sequence[Node]) -> Sequence[Node]:
        pairs = [*zip(operands, step.operands, strict=True)]
        size = next(new.shape[0] for new, old in pairs if len(new.shape) > len(old.shape))
        views = tuple(graph.view(graph.repeated(new, size, old)) for new, old in pairs)
        form = replace(step.forms[0], shape=(size, *step.forms[0].shape))
        return replace(step, operands=views, forms=(form,)).results


UPDATE = _Updating("update_at", reference=_reference, stays_in_threads=True, only_adds=True)
