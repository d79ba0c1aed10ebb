"""Emits a scalar expression of the IR, for one point or for a vector of them."""

from __future__ import annotations

import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from tecgen.codegen.builder import Builder, lane_of
from tecgen.codegen.memory import Array
from tecgen.codegen.values import Value, shuffle
from tecgen.ir import functions as fn, index as ix, scalar
from tecgen.ir.graph import Node
from tecgen.ir.index import Index, Var
from tecgen.ir.scalar import (
    Apply,
    Const,
    Guard,
    Load,
    Pick,
    Position,
    Reduce,
    Scalar,
    always_computed,
    applies,
)
from tecgen.ir.tables import TABLE
from tecgen.ir.updates import ON_AXIS

Point: TypeAlias = Mapping[Var, Index]
Known: TypeAlias = Mapping[Scalar, Value]

# Pieces are emitted by recursion, so their nesting must stay within Python's limit.
_MAX_PIECEWISE = 600


class ExpressionBuilder(Builder, ABC):
    @abstractmethod
    def array(self, node: Node) -> Array: ...

    @abstractmethod
    def reduced(self, reduction: Reduce, at: Point, known: Known) -> Value: ...

    def places(self, index: Value, extent: Index | None) -> Sequence[Index]:
        """Each lane of an index from data, brought onto an axis of that extent. Gathers of the
        fields of one record share them."""

        def each() -> list[Index]:
            place = index
            if extent is not None:
                length = self.number(extent)
                place = (place < 0).select(place + length, place).minimum(length - 1).maximum(0)
            return [self.as_index(shuffle([place], [n])) for n in range(place.lanes)]

        return self.once((index, extent), each)

    def evaluate(self, root: Scalar, at: Point, known: Known | None = None) -> Value:
        """``root`` at a point. ``known`` gives values for parts of it."""
        return self.evaluate_into(dict(known or {}), root, at)

    def evaluate_into(self, done: dict[Scalar, Value], root: Scalar, at: Point) -> Value:
        """Like ``evaluate``, but ``done`` gains the value of each part."""
        for node in self.parts_to_compute(done, [root], at):
            if node not in done:
                done[node] = _emit(self, node, at, done)
        return done[root]

    def parts_to_compute(self, done: Known, roots: Sequence[Scalar], at: Point) -> Iterator[Scalar]:
        """Those that no branch or loop holds, operands first."""

        def needed(node: Scalar) -> Sequence[Scalar]:
            if node in done:
                return ()
            if _is_piecewise(node) or _is_one_cell(node, at):
                return node.operands[:1]
            return always_computed(node)

        return scalar.postorder(roots, needed)

    def applied(self, node: Apply, values: Sequence[Value]) -> Value:
        assert node.op.vector, f"lowering left {node.op.name}"
        value: Value = node.op.vector(*values, *([node.dtype] if node.op is fn.CAST else []))
        return value


def _is_piecewise(node: Scalar) -> bool:
    """Whether a ``where`` picks by position between separate pieces, as in a concatenation."""
    if not applies(node, fn.WHERE):
        return False
    if not isinstance(node.operands[0], Guard):
        return False
    yes, no = ({*scalar.walk(branch)} for branch in node.operands[1:])
    is_guarded = any(isinstance(part, Load) and part.guarded for part in yes | no)
    return is_guarded and len(yes | no) < _MAX_PIECEWISE and not any(n.operands for n in yes & no)


def _piecewise(k: ExpressionBuilder, node: Apply, at: Point, done: Known) -> Value:
    """A piece is computed only where some lane takes it."""
    condition = done[node.operands[0]]
    lane = lane_of(*(at[axis] for axis in node.free))
    result = k.variable(k.constant(0, node.dtype, lane.width if lane else 1))
    for taken, piece in zip((condition, ~condition), node.operands[1:], strict=True):
        with k.when(taken.any()):
            result.value = taken.select(k.evaluate(piece, at, done), result.value)
    return result.value


def _is_one_cell(node: Scalar, at: Point) -> bool:
    return applies(node, TABLE) and not lane_of(*(at[axis] for axis in node.operands[0].free))


def _one_cell(k: ExpressionBuilder, node: Apply, at: Point, done: Known) -> Value:
    """A binary search for the cell, which all lanes share."""
    place, lane = done[node.operands[0]], lane_of(*(at[axis] for axis in node.free))
    result = k.variable(k.evaluate(node.operands[1], at).broadcast(lane.width if lane else 1))

    def search(cells: Sequence[Scalar]) -> None:
        middle = len(cells) // 4 * 2
        number = k.evaluate(cells[middle], at)
        with k.when(place < number if middle else place.equals(number)):
            if not middle:
                result.value = k.evaluate(cells[1], at)
                return
            search(cells[:middle])
        with k.otherwise():
            search(cells[middle:])

    search(node.operands[2:])
    return result.value


def _picked(k: ExpressionBuilder, node: Pick, at: Point, done: Known) -> Value:
    lane, pairs = (
        lane_of(*(at[axis] for axis in node.free)),
        zip(node.axes, node.indices, strict=True),
    )
    indices = [done[index] for index in node.indices]
    extents = [None if applies(index, ON_AXIS) else axis.extent for axis, index in pairs]
    tested = [(x, extent) for x, extent in zip(indices, extents, strict=True) if extent is not None]
    is_uniform = all(index.lanes == 1 for index in indices)

    def gathered(limits: Sequence[Index | None]) -> Value:
        places = [*map(k.places, indices, limits)]

        def read(point: Point, number: int) -> Value:
            chosen = {a: own[number % len(own)] for a, own in zip(node.axes, places, strict=True)}
            return k.evaluate(node.source, {**point, **chosen})

        if lane is None or is_uniform:
            return read(at, 0)
        needed = {axis: at[axis] for axis in node.source.free if axis in at}
        each = (
            read({axis: ix.substitute(index, {lane: n}) for axis, index in needed.items()}, n)
            for n in range(lane.width)
        )
        return shuffle([*each], range(lane.width))

    size = ix.product([extent for _, extent in tested])
    if not tested or (isinstance(size, int) and size and not is_uniform):
        return gathered(extents)
    result = k.variable(k.constant(0, node.dtype, lane.width if lane else 1))
    if not is_uniform:
        for index, extent in zip(indices, extents, strict=True):
            k.places(index, extent)
        with k.when(k.at_least(size, 1)):
            result.value = gathered(extents)
        return result.value
    # One branch that is predicted costs less than wrapping and clamping.
    is_plain = functools.reduce(operator.and_, (k.is_within(*pair) for pair in tested))
    with k.when(~is_plain, is_rare=True), k.when(k.at_least(size, 1)):
        result.value = gathered(extents)
    with k.otherwise():
        result.value = gathered([None] * len(extents))
    return result.value


def _emit(k: ExpressionBuilder, node: Scalar, at: Point, done: Known) -> Value:
    if isinstance(node, Const):
        return k.constant(node.value, node.dtype)
    if isinstance(node, Position):
        return k.number(ix.substitute(node.index, at))
    if isinstance(node, Guard):
        return k.at_least(ix.substitute(node.index, at), 0)
    if isinstance(node, Load):
        array = k.array(node.tensor)
        indices = (ix.substitute(index, at) for index in node.indices)
        return array.read_guarded(*indices) if node.guarded else array.read(*indices)
    if isinstance(node, Reduce):
        return k.reduced(node, at, done)
    if isinstance(node, Pick):
        return _picked(k, node, at, done)
    assert isinstance(node, Apply)
    if _is_one_cell(node, at):
        return _one_cell(k, node, at, done)
    if _is_piecewise(node):
        return _piecewise(k, node, at, done)
    if node.op.is_lazy:
        trusted, quick = done[node.operands[0]], done[node.operands[1]]
        return quick.unless(~trusted, lambda: k.evaluate(node.operands[2], at, done))
    return k.applied(node, [done[operand] for operand in node.operands])
