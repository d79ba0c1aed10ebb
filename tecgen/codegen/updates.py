"""Emits one write of an update."""

import functools
import operator
from collections.abc import Callable, Sequence

from tecgen.codegen.builder import Builder
from tecgen.codegen.expressions import Point
from tecgen.codegen.memory import Array
from tecgen.codegen.values import Value, shuffle
from tecgen.ir import index as ix
from tecgen.ir.dtypes import BOOL
from tecgen.ir.index import Index, Lane, Shape
from tecgen.ir.scalar import Position, Scalar, ScalarFunction
from tecgen.ir.updates import is_trusted


def write(
    k: Builder,
    target: Array,
    operands: Sequence[Scalar],
    combiner: ScalarFunction | None,
    at: Point,
    value_of: Callable[[Scalar], Value],
) -> None:
    """``operands`` are the value, the mask, and a place for each axis of ``target``."""
    element, mask, *places = operands
    value, tests = value_of(element), [value_of(mask)]
    indices: list[Index | Value] = []
    for place, extent in zip(places, target.shape, strict=True):
        if isinstance(place, Position):
            indices.append(ix.substitute(place.index, at))
            continue
        if is_trusted(place):
            indices.append(value_of(place))
            continue
        index, is_on_axis = _wrapped(k, value_of(place), extent)
        indices.append(index)
        tests.append(is_on_axis)

    def store(here: Shape, new: Value, where: Sequence[Value]) -> None:
        new = combiner.vector(target[here], new) if combiner and combiner.vector else new
        target[here] = _all(where).select(new, target[here]) if where else new

    if all(x.lanes == 1 for x in indices if isinstance(x, Value)):
        with k.when(_all([k.constant(True, BOOL), *(x for x in tests if x.lanes == 1)])):
            here = tuple(k.as_index(x) if isinstance(x, Value) else x for x in indices)
            store(here, value, [x for x in tests if x.lanes > 1])
        return
    lane, is_stored = Lane(max(x.lanes for x in indices if isinstance(x, Value))), _all(tests)
    for n in range(lane.width):
        with k.when(_in_lane(is_stored, n)):
            own = (
                k.as_index(_in_lane(x, n)) if isinstance(x, Value) else ix.substitute(x, {lane: n})
                for x in indices
            )
            store(tuple(own), _in_lane(value, n), ())


def _wrapped(k: Builder, given: Value, extent: Index) -> tuple[Value, Value]:
    """An index that may count from the end, and whether it is on its axis."""

    def wrapped() -> tuple[Value, Value]:
        index = (given < 0).select(given + k.number(extent), given)
        return index, k.is_within(index, extent)

    if given.lanes > 1:
        return wrapped()
    index, is_on_axis = k.variable(given), k.variable(k.constant(True, BOOL))
    with k.when(~k.is_within(given, extent), is_rare=True):
        index.value, is_on_axis.value = wrapped()
    return index.value, is_on_axis.value


def _all(tests: Sequence[Value]) -> Value:
    return functools.reduce(operator.and_, tests)


def _in_lane(value: Value, lane: int) -> Value:
    return value if value.lanes == 1 else shuffle([value], [lane])
