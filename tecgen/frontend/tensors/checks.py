"""Checks of data while a program runs. They are ordinary results, which the caller looks at.

A ``Pick`` never leaves its tensor and arithmetic never traps, so no code needs a way to stop.
"""

import functools
import operator
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from tecgen.compiler.trace import Check, Failure
from tecgen.errors import IndexingError, users_line
from tecgen.frontend.tensors import constants, context
from tecgen.ir import functions as fn, graph, index as ix, scalar
from tecgen.ir.dtypes import INT32, INT64
from tecgen.ir.graph import Compute, Input, Node
from tecgen.ir.index import Shape, Var
from tecgen.ir.scalar import Pick, Position, Reduce, Reducer, Scalar, cast, where


def note_picks(node: Compute) -> None:
    """Have the call refused if ``node`` uses an index that is off its axis."""
    picks = [part for part in node.parts if isinstance(part, Pick)]
    if not picks:
        return
    strays: dict[Scalar, Scalar] = {}
    for part in node.parts:
        if (stray := _stray(part, strays)) is not None:
            strays[part] = stray
    lengths = (k.extent for pick in picks for k in pick.axes)
    body = cast(strays[node.body], INT32)
    note(Compute(tuple(axis for axis in node.axes if axis in body.free), body), *lengths)


def note(codes: Node, *lengths: ix.Index) -> None:
    """For an index that is off an axis with one of these lengths."""
    problem = "an index is off its axis, whose length is "
    _note(codes, Failure(IndexingError, problem, users_line(), lengths))


def fail_where(condition: Node, kind: type[Exception], problem: str) -> None:
    """Have the call raise ``kind`` if any element of ``condition`` holds."""
    codes = graph.compute(condition.shape, lambda *at: cast(scalar.load(condition, at), INT32))
    _note(codes, Failure(kind, problem, users_line()))


def _note(codes: Node, failure: Failure) -> None:
    known = getattr(constants.folded(codes), "value", None)
    if known is None or (known.any() and context.current().active):
        context.check(codes, failure)
    elif known.any():
        raise failure.kind(failure.text())


def is_off(index: Scalar, length: ix.Index) -> Scalar:
    # A kernel gets a captured array at run time, so it is not tied to one length.
    limit = (
        scalar.load(Input("length", (), INT64, np.array(length, INT64)), ())
        if isinstance(length, int)
        else Position(length)
    )
    return (index >= limit) | (index < -limit)


def _stray(part: Scalar, strays: dict[Scalar, Scalar]) -> Scalar | None:
    """Where ``part`` uses such an index. The branch of a ``where`` that is not taken does not."""
    found = [strays[operand] for operand in part.operands if operand in strays]
    if isinstance(part, Pick):
        found += (is_off(i, k.extent) for k, i in zip(part.axes, part.indices, strict=True))
    elif isinstance(part, Reduce) and found:
        return scalar.reduce(Reducer.MAX, part.axes, cast(found[0], INT32)) > 0
    elif scalar.applies(part, fn.WHERE) and found:
        test, *branches = part.operands
        found = [where(test, *(strays.get(branch, False) for branch in branches))]
        found += [strays[test]] if test in strays else []
    return functools.reduce(operator.or_, found) if found else None


def combined(checks: Sequence[Check]) -> Check:
    """One code for all of them. Those of one shape are first merged element by element."""
    failures: list[Failure] = []
    by_shape: dict[Shape, list[tuple[Node, int]]] = defaultdict(list)
    for codes, own, _ in checks:
        by_shape[codes.shape].append((codes, len(failures)))
        failures += own
    # The earliest fault is the cause, so the highest number must stand for it.
    last, total = len(failures) + 1, scalar.const(0, INT32)
    for shape, group in by_shape.items():
        axes = [Var(extent, "k") for extent in shape]
        each = ((scalar.load(x, map(graph.position, axes)), before) for x, before in group)
        term = functools.reduce(
            fn.MAXIMUM, (where(x > 0, last - before - x, 0) for x, before in each)
        )
        total = fn.MAXIMUM(total, scalar.reduce(Reducer.MAX, axes, term) if axes else term)
    return Check(Compute((), total), tuple(failures[::-1]))
