"""Combining values into the places that data names: the adjoint of a ``Pick``.

One thread takes the values of a problem in order, so no bit depends on the number of threads.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tecgen.ir import functions as fn, index as ix, scalar
from tecgen.ir.graph import Form, Node, Primitive, PrimitiveDef, compute, position, reads, view
from tecgen.ir.index import Index, Var
from tecgen.ir.scalar import FUNCTIONS, Pick, Position, Reducer, Scalar, load, where

_REDUCERS = {fn.ADD: Reducer.SUM, fn.MAXIMUM: Reducer.MAX}
# Up to this many comparisons, every place searching all values is quicker, and runs in lanes.
_MAX_SEARCH = 256


def scattered(base: Node, places: Node, values: Node, combine: Any = fn.ADD) -> Node:
    """``(..., n, m), (..., k), (..., k, m) -> (..., n, m)``. A place off the axis is skipped."""
    n, count = base.shape[-2], places.shape[-1]
    pairs = ix.product([n, count])
    is_few = isinstance(count, int) and count <= 1
    if not is_few and not (isinstance(pairs, int) and pairs <= _MAX_SEARCH):
        operands, form = tuple(map(view, (base, places, values))), Form(base.shape, base.dtype, 2)
        return Primitive(SCATTER, {"how": combine.name}, operands, (2, 1, 2), (form,)).results[0]

    def element(*at: Index) -> Scalar:
        *batch, i, j = at
        k, reducer = Var(count, "k"), _REDUCERS[combine]
        place = load(places, (*batch, position(k)))
        is_here = scalar.equal(place, Position(i)) | scalar.equal(place, Position(i - n))
        value = load(values, (*batch, position(k), j))
        term = where(is_here, value, scalar.identity(reducer, base.dtype))
        return combine(load(base, at), scalar.reduce(reducer, [k], term))  # type: ignore[no-any-return]

    return compute(base.shape, element)


def _reference(base: Any, places: Any, values: Any, *, how: str) -> list[Any]:
    fits, result = (places >= -len(base)) & (places < len(base)), base.copy()
    getattr(np, how).at(result, places[fits], values[fits])
    return [result]


def _serial(problem: Any, *, how: str) -> None:
    k, (out,), (base, places, values) = problem.k, problem.results, problem.operands
    combine: Any = FUNCTIONS[how].vector
    for i in k.loop(out.shape[0]):
        for j in problem.along(out.shape[1]):
            out[i, j] = base(i, j)
    length = k.number(out.shape[0])
    for term in k.loop(problem.shapes[1][0]):
        place = places(term)
        place = (place < 0).select(place + length, place)
        with k.when((place >= 0) & (place < length)):
            i = k.as_index(place)
            for j in problem.along(out.shape[1]):
                out[i, j] = combine(out[i, j], values(term, j))


class _Scatter(PrimitiveDef):
    def pulled_back(self, step: Primitive, given: Sequence[Node | None]) -> Sequence[Node | None]:
        """Only sums are taken of floats."""
        (g,), (_, places, values) = given, reads(step)
        assert g is not None and step.options["how"] == fn.ADD.name

        def element(*at: Index) -> Scalar:
            i = Var(g.shape[-2])
            return Pick((i,), (load(places, at[:-1]),), load(g, (*at[:-2], i, at[-1])))

        return g, None, compute(values.shape, element)


SCATTER = _Scatter(
    "scatter_at", reference=_reference, serial=_serial, axis_names=("nm", "k", "km", "nm"),
    stays_in_threads=True, only_adds=True,
)  # fmt: skip
