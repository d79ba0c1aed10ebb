"""Reads a graph of te tensors, one stage at a time."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tecgen.errors import KindError, ShapeError
from tecgen.frontend.tensors import checks, context, limits
from tecgen.ir import bounds, functions as fn, graph, origins, scalar
from tecgen.ir.graph import Compute, Node
from tecgen.ir.index import Index, Term, Var
from tecgen.ir.scalar import Load, Scalar
from tecgen.ops.te.expressions import ExpressionReader
from tecgen.ops.te.nodes import TeNode, kind_of, ops_behind, unreadable
from tecgen.ops.te.reductions import ReductionReader

# What to use for TOPI's operators that are not expressions, by a part of their stage's name
_INSTEAD = {
    "cumsum": "np.cumsum",
    "cumprod": "np.cumprod",
    "argsort": "np.argsort",
    "searchsorted": "np.searchsorted",
    "sort": "np.sort",
    "topk": "np.argsort",
    "scatter": "x[indices] = values, or np.add.at,",
    "index_put": "x[indices] = values, or np.add.at,",
}


class StageReader:
    """``arguments`` and ``sizes`` give the placeholders' ops and the size variables, by address."""

    def __init__(self, arguments: Mapping[int, Node], sizes: Mapping[int, Index]) -> None:
        self._made = {address: [node] for address, node in arguments.items()}
        self._sizes = dict(sizes)

    def read(self, tensors: Sequence[TeNode]) -> list[Node]:
        for op in ops_behind(tensors):
            if op.id_ not in self._made:
                self._made[op.id_] = self._results(op)
        return [*map(self.tensor, tensors)]

    def tensor(self, tensor: TeNode) -> Node:
        node: Node = self._made[tensor.op.id_][tensor.value_index]
        return node

    def _results(self, op: TeNode) -> list[Node]:
        if kind_of(op) != "ComputeOp":
            raise _not_an_expression(op)
        try:
            return self._computed(op)
        except (KindError, ShapeError) as error:
            error.args = (f"in the te stage {op.name!r}, {error.args[0]}", *error.args[1:])
            raise

    def _computed(self, op: TeNode) -> list[Node]:
        read = ExpressionReader(self._sizes, self.tensor)
        if op.tag == "batch_matmul":
            self._bind_batch(op, read)
        axes = tuple(Var(_length(read, axis), axis.var.name) for axis in op.axis)
        for axis, var in zip(op.axis, axes, strict=True):
            read.bind(axis.var, graph.position(var))
        if kind_of(op.body[0]) != "Reduce":
            return [_stage(op, axes, read.number(body)) for body in op.body]

        def store(body: Scalar) -> Scalar:
            return scalar.load(_stage(op, axes, body), map(graph.position, axes))

        reduction = ReductionReader(op.body[0], read, store)
        if op.tag == "pool_max":
            reduction.terms = [_padded_with_infinity(op, term) for term in reduction.terms]
        return [_stage(op, axes, reduction.component(body.value_index)) for body in op.body]

    def _bind_batch(self, op: TeNode, read: ExpressionReader) -> None:
        """For a run-time batch size, TOPI's batch_matmul makes up a variable of its own."""
        batch = op.axis[0].dom.extent
        if kind_of(batch) == "Var" and batch.id_ not in self._sizes:
            lengths = (self.tensor(tensor).shape[0] for tensor in op.input_tensors)
            self._sizes[batch.id_] = next(n for n in lengths if isinstance(n, Term))
            read.bind(batch, self._sizes[batch.id_])


def _stage(op: TeNode, axes: tuple[Var, ...], body: Scalar) -> Compute:
    """Every stage is made here, for the te stage ``op``."""
    limits.check_tensor(tuple(axis.extent for axis in axes))
    limits.check_element(body)
    try:
        with origins.named(str(op.name)):
            stage = bounds.checked(Compute(axes, body), context.require_not_negative)
    except ShapeError as error:
        advice = "Check the shapes, or guard the load with te.if_then_else on its indices."
        raise ShapeError(error.args[0], advice) from None
    checks.note_picks(stage)
    return stage


def _length(read: ExpressionReader, axis: TeNode) -> Index:
    length = read.value(axis.dom.extent)
    if not isinstance(length, int | Term):
        problem = f"the length of the axis {axis.var.name}, which depends on data or on a condition"
        raise unreadable(problem, "Give sizes and bounds as numbers.")
    if isinstance(length, int) and length < 0:
        raise ShapeError(f"the axis {axis.var.name} has the length {length}")
    return length


def _padded_with_infinity(op: TeNode, term: Scalar) -> Scalar:
    """TOPI pads a max pool with the least finite float, which would hide an element of -inf."""
    if not isinstance(term, Load) or not isinstance(pad := term.tensor, Compute):
        return term
    if term.dtype.kind != "f" or not scalar.applies(pad.body, fn.WHERE):
        return term
    inside, element, filler = pad.body.operands
    if filler is not scalar.const(float(np.finfo(term.dtype).min), term.dtype):
        return term
    return scalar.load(_stage(op, pad.axes, scalar.where(inside, element, -math.inf)), term.indices)


def _not_an_expression(op: TeNode) -> KindError:
    kind, stage = kind_of(op), f"the te stage {op.name!r}"
    if kind == "PlaceholderOp":
        return unreadable(f"the free placeholder {op.name!r}", "Pass an array as an argument.")
    if kind == "ScanOp":
        return unreadable(f"{stage}, which is a te.scan (ScanOp)", "Use tg.scan.")
    instead = next((way for word, way in _INSTEAD.items() if word in op.name), None)
    advice = f"Use {instead} inside tg.jit." if instead else "Write it with te.compute."
    return unreadable(f"{stage}, which is a te.extern ({kind})", advice)
