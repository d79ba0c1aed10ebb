"""Runs a program with NumPy: slow and plain, as an oracle for the compiler.

Tracing also finds the values of constants with it. No call on arrays runs it.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tecgen.ir import index as ix, scalar
from tecgen.ir.dtypes import is_integer, widest
from tecgen.ir.graph import Compute, Loop, Node, Primitive, Program, Scan
from tecgen.ir.index import Symbol, Var
from tecgen.ir.scalar import Apply, Const, Guard, Load, Pick, Position, Reduce, Reducer, Scalar
from tecgen.runtime.arrays import HostArray


def interpret(program: Program, arguments: Sequence[HostArray]) -> list[HostArray]:
    """The outputs, given an array for each input that is not a captured constant."""
    program, given = program.without_composites().without_regions(), iter(arguments)
    sizes: dict[Any, Any] = {symbol: symbol.hint for symbol in program.symbols}
    tensors: dict[Node, HostArray] = {}
    for node in program.inputs:
        tensors[node] = array = np.asarray(next(given) if node.value is None else node.value)
        pairs = zip(node.shape, array.shape, strict=True)
        sizes.update((size, extent) for size, extent in pairs if isinstance(size, Symbol))
    with np.errstate(all="ignore"):
        return _outputs(program, tensors, sizes)


def _outputs(
    program: Program, tensors: dict[Node, HostArray], sizes: Mapping[Any, Any]
) -> list[HostArray]:
    scope = _Scope(tensors, sizes)
    for step in program.steps:
        if isinstance(step, Compute):
            tensors[step] = scope.tabulate(step)
            continue
        operands = [scope.tabulate(operand) for operand in step.operands]
        shapes = [tuple(map(scope.index, form.shape)) for form in step.forms]
        if isinstance(step, Loop):
            times = range(sys.maxsize if step.count is None else scope.index(step.count))
            results = _repeat(step, operands, shapes, times, sizes)
        else:
            results = _run(step, operands, shapes)
        tensors.update(zip(step.results, results, strict=True))
    return [tensors[node] for node in program.outputs]


def _repeat(
    loop: Loop,
    operands: Sequence[HostArray],
    shapes: Sequence[tuple[int, ...]],
    times: range,
    sizes: Mapping[Any, Any],
) -> list[HostArray]:
    carries, scanned, shared = loop.split(operands)
    pairs = zip(shapes[loop.carried :], loop.forms[loop.carried :], strict=True)
    stacks = [np.zeros(shape, form.dtype) for shape, form in pairs]
    for t in reversed(times) if isinstance(loop, Scan) and loop.reverse else times:
        if loop.tests and not carries[0].any():
            break
        given = (*carries, *(x[t, ...] for x in scanned), *shared)
        outputs = _outputs(loop.body, dict(zip(loop.body.inputs, given, strict=True)), sizes)
        carries = outputs[: loop.carried]
        for stack, axis, value in zip(stacks, loop.stacked, outputs[loop.carried :], strict=True):
            np.moveaxis(stack, axis, 0)[t] = value
    return [*carries, *stacks]


def _run(
    primitive: Primitive, operands: Sequence[HostArray], shapes: Sequence[tuple[int, ...]]
) -> list[HostArray]:
    results = [
        np.full(shape, 0 if is_integer(form.dtype) else np.nan, form.dtype)
        for shape, form in zip(shapes, primitive.forms, strict=True)
    ]
    batches = [a.shape[: a.ndim - core] for a, core in zip(operands, primitive.cores, strict=True)]
    for at in np.ndindex(max(batches, key=len)):
        problem = [
            array[*at[: len(batch)], ...].astype(
                bool if array.dtype == bool else widest(array.dtype)
            )
            for array, batch in zip(operands, batches, strict=True)
        ]
        if primitive.axis_names or primitive.column_shape or np.isfinite(problem[0]).all():
            values = primitive.definition.reference(*problem, **primitive.options)
            for result, form, value in zip(results, primitive.forms, values, strict=True):
                result[at[: result.ndim - form.core]] = value
    return results


class _Scope:
    """Values of tensors, sizes and variables. Each variable spans a broadcast axis of its own."""

    def __init__(
        self,
        tensors: Mapping[Node, HostArray],
        atoms: Mapping[Any, Any],
        grid: tuple[int, ...] = (),
    ) -> None:
        self._tensors, self._atoms, self.grid = tensors, atoms, grid
        self.index = ix.Evaluator(atoms.__getitem__)

    def over(self, axes: Sequence[Var]) -> _Scope:
        """A scope with ``axes`` added in front."""
        atoms, grid = dict(self._atoms), self.grid
        for axis in reversed(axes):
            extent = max(self.index(axis.extent), 0)
            atoms[axis] = np.arange(extent).reshape(extent, *(1 for _ in grid))
            grid = (extent, *grid)
        return _Scope(self._tensors, atoms, grid)

    def tabulate(self, node: Compute) -> HostArray:
        inner = self.over(node.axes)
        return np.array(np.broadcast_to(inner.value(node.body), inner.grid), order="C")

    def value(self, root: Scalar) -> HostArray:
        done: dict[Scalar, HostArray] = {}
        for node in scalar.postorder([root], _in_the_same_scope):
            done[node] = np.asarray(self._node(node, done)).astype(node.dtype, copy=False)
        return done[root]

    def _node(self, node: Scalar, done: Mapping[Scalar, HostArray]) -> Any:
        if isinstance(node, Const):
            return np.array(node.value, node.dtype)
        if isinstance(node, Position):
            return self.index(node.index)
        if isinstance(node, Guard):
            return self.index(node.index) >= 0
        if isinstance(node, Load):
            return self._load(node)
        if isinstance(node, Reduce):
            return self._reduce(node)
        if isinstance(node, Pick):
            return self._pick(node, done)
        assert isinstance(node, Apply)
        return node.op.reference(*(done[operand] for operand in node.operands))

    def _load(self, node: Load) -> Any:
        array = self._tensors[node.tensor]
        if array.size == 0:
            return 0
        indices = [self.index(index) for index in node.indices]
        if node.guarded:
            indices = [np.clip(i, 0, n - 1) for i, n in zip(indices, array.shape, strict=True)]
        return array[tuple(indices)]

    def _pick(self, node: Pick, done: Mapping[Scalar, HostArray]) -> Any:
        atoms = dict(self._atoms)
        for axis, index in zip(node.axes, node.indices, strict=True):
            place, n = done[index], self.index(axis.extent)
            atoms[axis] = np.clip(np.where(place < 0, place + n, place), 0, n - 1)
        return _Scope(self._tensors, atoms, self.grid).value(node.source)

    def _reduce(self, node: Reduce) -> Any:
        inner, axes = self.over(node.axes), tuple(range(len(node.axes)))
        terms = np.broadcast_to(inner.value(node.source), inner.grid)
        if node.reducer in (Reducer.MAX, Reducer.MIN):
            initial = scalar.identity(node.reducer, node.dtype)
            return getattr(terms, node.reducer.value)(axes, initial=initial)
        # Extended precision, where the platform has it, has the range for any square.
        extended = {"f": np.longdouble, "c": np.clongdouble}
        if not np.isinf(node.p):  # an extreme must equal one of the terms
            terms = terms.astype(extended.get(terms.dtype.kind) or widest(terms.dtype))
        if node.reducer is Reducer.NORM:
            return _norm(abs(terms), node.p, axes)
        return terms.sum(axes) if node.reducer is Reducer.SUM else terms.prod(axes)


def _in_the_same_scope(node: Scalar) -> Sequence[Scalar]:
    return node.operands if isinstance(node, Apply) else scalar.always_computed(node)


def _norm(sizes: HostArray, p: float, axes: tuple[int, ...]) -> Any:
    if p == 0:
        return np.sign(sizes).sum(axes)
    peak = sizes.max(axes, initial=0) if p > 0 else sizes.min(axes, initial=np.inf)
    if np.isinf(p):
        return peak
    scale = np.where((peak > 0) & (peak < np.inf), peak, 1)
    return scale * ((sizes / scale) ** p).sum(axes) ** (1 / sizes.dtype.type(p))
