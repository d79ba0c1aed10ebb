"""Formulas in place of large constants that have a pattern, such as ``np.eye(n)`` or a range.

Source code that held their elements would grow with the program's sizes.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tecgen.ir import graph, index as ix, origins, scalar
from tecgen.ir.graph import Input, Node, Program
from tecgen.ir.index import Index
from tecgen.ir.scalar import Position, Scalar, cast, const, guard, where

# A table no longer than this costs less than a formula, and so does one of more runs.
_MAX_TABLE, _MAX_RUNS = 256, 8


def with_formulas(program: Program) -> Program:
    def as_formula(node: Input) -> Node:
        if node.value is None or node.value.size <= _MAX_TABLE:
            return node
        with origins.at(node.origin):
            found = graph.compute(node.shape, lambda *at: _element(node, node.value, at))
        return graph.original(found)

    given = tuple(node for node in program.inputs if node.value is None)
    return Program(given, program.applied([*map(as_formula, program.inputs)])).with_constants()


def _are_same(a: Any, b: Any) -> NDArray[np.bool_]:
    """To the bit."""
    same: NDArray[np.bool_] = np.asarray(a).view(kind := f"V{a.itemsize}") == np.asarray(b).view(
        kind
    )
    return same


def _element(node: Input, a: Any, at: Sequence[Index]) -> Scalar:
    """``a[at]``, where ``a`` is a part of the value of ``node``."""
    for axis in range(a.ndim):
        if _are_same(a, a.take([0], axis)).all():
            return _element(node, np.asarray(a.take(0, axis)), (*at[:axis], *at[axis + 1 :]))
    if a.ndim == 2 and _are_same(a[1:, 1:], a[:-1, :-1]).all():
        return _element(node, np.concatenate([a[:0:-1, 0], a[0]]), [at[1] - at[0] + len(a) - 1])
    if a.ndim == 2 and _are_same(a, a[0, 1])[np.eye(len(a), a.shape[1]) == 0].all():
        i, j = at
        diagonal = _element(node, np.resize(a.diagonal(), len(a)), [i])
        return where(guard(i - j) & guard(j - i), diagonal, const(a[0, 1].item(), a.dtype))
    flat, place = a.ravel(), ix.offset(at, ix.row_major_strides(a.shape))
    formula = _in_runs(flat, place) or _evenly_spaced(flat, place)
    if formula is None and a is not node.value:
        node = replace(node, shape=a.shape, value=np.ascontiguousarray(a))
    return formula or scalar.load(node, at)


def _in_runs(flat: NDArray[Any], place: Index) -> Scalar | None:
    starts = 1 + np.flatnonzero(~_are_same(flat[1:], flat[:-1]))
    if len(starts) >= _MAX_RUNS:
        return None
    value = const(flat[0].item(), flat.dtype)
    for start in starts.tolist():
        value = where(guard(place - start), const(flat[start].item(), flat.dtype), value)
    return value


def _evenly_spaced(flat: NDArray[Any], place: Index) -> Scalar | None:
    """As by ``arange``, or by ``linspace``, which sets the last by itself."""
    dtype, last = flat.dtype, len(flat) - 1
    if dtype.kind not in "iuf":
        return None
    with np.errstate(all="ignore"):
        for step in np.array([flat[1] - flat[0], (flat[-1] - flat[0]) / last]).astype(dtype):
            if _are_same(np.arange(last).astype(dtype) * step + flat[0], flat[:-1]).all():
                first, pace, end = (const(x.item(), dtype) for x in (flat[0], step, flat[-1]))
                return where(guard(place - last), end, cast(Position(place), dtype) * pace + first)
    return None
