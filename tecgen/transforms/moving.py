"""Sizes that data decide, as that of ``x[i:j]``, and how a program is rid of them.

While tracing, such a size is a symbol like any run-time size, so every formula takes it. A tensor
that has one in its shape is never stored. Its formula goes into what uses it, a reduction or an
update, and that becomes a while loop over the elements that there are.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

from tecgen.errors import KindError
from tecgen.ir import functions as fn, graph, index as ix, loops, origins, scalar, updates
from tecgen.ir.dtypes import INT64, widest
from tecgen.ir.graph import Compute, Independent, Node, Result
from tecgen.ir.index import Index, Symbol, Var
from tecgen.ir.scalar import Blank, Guard, Load, Pick, Position, Reduce, Reducer, Scalar, where
from tecgen.ir.updates import ON_AXIS, Destination, InData

_COMBINERS = {
    Reducer.SUM: fn.ADD, Reducer.PROD: fn.MUL, Reducer.MAX: fn.MAXIMUM, Reducer.MIN: fn.MINIMUM,
}  # fmt: skip


class Moving(Symbol):
    """The int64 that ``node`` holds, which is from 0 to ``most``."""

    _numbers = itertools.count()

    def __init__(self, node: Node, most: Index) -> None:
        self.node, self.most = node, _most(most)
        super().__init__(f"slice{next(self._numbers)}", ix.estimate(self.most))


def moves(*indices: Index) -> bool:
    return any(isinstance(atom, Moving) for index in indices for atom in ix.atoms(index))


def _most(size: Index) -> Index:
    """A bound on it that does not move."""
    symbols = {atom for atom in ix.atoms(size) if isinstance(atom, Moving)}
    return (
        ix.ends(ix.substitute(size, {x: Var(x.most + 1) for x in symbols}))[1] if symbols else size
    )


def refusal(what: str) -> KindError:
    return KindError(
        f"{what} has a length that data decide, from a mask or the bound of a slice",
        "Reduce it, write it into an array, or give the slice a fixed length.",
    ).at_users_line()


class Fixer:
    """Remembers what it has done within one trace, from the serial number ``since`` on."""

    def __init__(self) -> None:
        self._since, self._done = origins.next_serial(), dict[Node, Node]()

    def fixed(self, node: Node) -> Node:
        """An equal tensor in whose formulas no size moves, unless its own shape does."""

        def is_open(own: Node) -> bool:
            return own.serial >= self._since and own not in self._done and not moves(*own.shape)

        def sources(own: Node) -> list[Node]:
            return [*filter(is_open, graph.reads(own))] if isinstance(own, Compute) else []

        for own in [*scalar.postorder([node], sources)] if is_open(node) else ():
            if own not in self._done:
                self._done[own] = made = self._made(own)
                self._done[made] = made
        return self._done.get(node, node)

    def _made(self, node: Node) -> Node:
        if isinstance(node, Result) and any(moves(*x.shape) for x in node.primitive.operands):
            raise refusal(f"an operand of {node.primitive.name}")
        if not isinstance(node, Compute) or (body := self._element(node.body)) is node.body:
            return node
        with origins.at(node.origin):
            return Compute(node.axes, body)

    def number(self, index: Index) -> Scalar:
        return self._element(Position(index))

    def _inlined(self, root: Scalar) -> Scalar:
        def rule(part: Scalar) -> Scalar:
            if not isinstance(part, Load) or not moves(*(node := part.tensor).shape):
                return part
            if not isinstance(node, Compute) or isinstance(node, Independent):
                name = node.primitive.name if isinstance(node, Result) else "a derivative"
                raise refusal(f"an operand of {name}")
            element = self._inlined(_with_own_axes(graph.element(node, part.indices)))
            return scalar.with_guarded_loads(element) if part.guarded else element

        return scalar.rewrite(root, rule)

    def _element(self, root: Scalar, chosen: Mapping[Var, Scalar] = {}) -> Scalar:
        """Data give the ``chosen`` variables."""

        def is_plain(*indices: Index) -> bool:
            return not moves(*indices) and ix.variables(*indices).isdisjoint(chosen)

        def value(atom: Any) -> Scalar:
            if isinstance(atom, Moving):
                return scalar.load(atom.node, ())
            return chosen.get(atom) or Position(atom)

        def is_whole(part: Scalar) -> bool:
            return isinstance(part, Pick) or (isinstance(part, Reduce) and moves(part.length))

        done, number = dict[Scalar, Scalar](), InData(value)
        for part in scalar.postorder([root], lambda x: () if is_whole(x) else x.operands):
            if isinstance(part, Pick):
                done[part] = self._picked(part, chosen)
            elif isinstance(part, Reduce) and is_whole(part):
                done[part] = self._in_a_loop(part, chosen)
            elif isinstance(part, Position | Guard) and not is_plain(part.index):
                found = number(part.index)
                done[part] = found >= 0 if isinstance(part, Guard) else found
            elif isinstance(part, Load) and moves(*part.tensor.shape):
                done[part] = self._element(self._inlined(part), chosen)
            elif isinstance(part, Load):
                places = {n: number(i) for n, i in enumerate(part.indices) if not is_plain(i)}
                done[part] = _gathered(self.fixed(part.tensor), part, places, chosen)
            else:
                done[part] = scalar.with_operands(part, [done[x] for x in part.operands])
        return done[root]

    def _picked(self, pick: Pick, chosen: Mapping[Var, Scalar]) -> Scalar:
        indices, load = [self._element(x, chosen) for x in pick.indices], pick.source
        sizes = (n for x in scalar.loads(load) for n in (*x.tensor.shape, *x.indices))
        if not moves(*sizes) and load.free.isdisjoint(chosen):
            return scalar.with_operands(pick, [*indices, self._element(load)])
        places = {
            axis: where(i < 0, i + self.number(axis.extent), i)
            for axis, i in zip(pick.axes, indices, strict=True)
        }
        return self._element(scalar.with_guarded_loads(load), {**chosen, **places})

    def _in_a_loop(self, total: Reduce, chosen: Mapping[Var, Scalar]) -> Scalar:
        if not total.free.isdisjoint(chosen):
            raise refusal("a reduction that an array then indexes")
        if total.reducer is Reducer.NORM:
            return self._element(_norm_as_a_sum(total))
        axis = next(axis for axis in total.axes if moves(axis.extent))
        rest, free = (
            [x for x in total.axes if x is not axis],
            sorted(total.free, key=lambda x: x.key),
        )
        is_wide = total.reducer is Reducer.SUM and total.dtype.kind in "fc"
        dtype, combine = widest(total.dtype) if is_wide else total.dtype, _COMBINERS[total.reducer]

        def add_a_term(k: Index, going: Scalar, so_far: Node) -> Node:
            term = scalar.substitute(total.source, {axis: k})
            term = scalar.reduce(total.reducer, rest, term, total.dtype) if rest else term
            old = scalar.load(so_far, free)
            new = combine(old, scalar.cast(self._element(term), dtype))
            return Compute((*free,), where(going, new, old))

        start = scalar.const(scalar.identity(total.reducer, dtype), dtype)
        result = self._counted(
            axis.extent,
            graph.filled([x.extent for x in free], start),
            add_a_term,
            is_unordered=True,
        )
        return scalar.cast(scalar.load(result, free), total.dtype)

    def _counted(self, length: Index, first: Node, step: Callable[..., Node], **facts: Any) -> Node:
        """``carry = step(k, going, carry)`` for ``k`` in ``range(length)``."""
        body, stop = loops.Body(), scalar.load(graph.filled((), self.number(length)), ())
        going = scalar.load(body.carry(graph.filled((), stop > 0)), ())
        counter = body.carry(graph.filled((), scalar.const(0, INT64)))
        new = step(Moving(counter, length), going, body.carry(first))
        k = scalar.load(counter, ())
        more, following = going & (k + 1 < stop), where(going, k + 1, k)
        outputs = graph.filled((), more), graph.filled((), following), new
        most = most if isinstance(most := _most(length), int) else None
        return body.while_(outputs, most_steps=most, **facts)[-1]

    def updated(self, to: Destination, grid: Sequence[Var], value: Scalar, **how: Any) -> Node:
        """``updates.updated``, where any size may move."""
        if moves(*to.tensor.shape):
            raise refusal("an array that is written at places from data")
        if not moves(*(axis.extent for axis in grid)):
            return self._written(to, grid, value, how)

        def apart(element: Scalar) -> Scalar:
            """The loop must not read what it has already written."""
            if all(x.tensor is not to.tensor for x in scalar.loads(self._inlined(element))):
                return element
            blank = Blank(element.dtype.type(0).item(), element.dtype)
            room = graph.filled([_most(axis.extent) for axis in grid], blank)
            kept = self._written(Destination(room, [*map(Position, grid)]), grid, element, {})
            return scalar.load(kept, grid)

        return self._written(to._replace(places=[*map(apart, to.places)]), grid, apart(value), how)

    def _written(self, to: Destination, grid: Sequence[Var], value: Scalar, how: Any) -> Node:
        axis = next((axis for axis in grid if moves(axis.extent)), None)
        if axis is None:
            value, mask, *places = map(self._element, (value, to.mask, *to.places))
            return updates.updated(Destination(to.tensor, places, mask), grid, value, **how)

        def write_one(k: Index, going: Scalar, tensor: Node) -> Node:
            own, mask, *places = (
                scalar.substitute(x, {axis: k}) for x in (value, to.mask, *to.places)
            )
            there = Destination(tensor, places, mask).only_where(going)
            return self._written(there, [x for x in grid if x is not axis], own, how)

        return self._counted(axis.extent, to.tensor, write_one)


def _gathered(
    tensor: Node, load: Load, places: Mapping[int, Scalar], chosen: Container[Var]
) -> Scalar:
    """With ``places`` for some indices. One that is off its axis is of no consequence."""
    indices, picks = [*load.indices], dict[Var, Scalar]()
    for axis, place in places.items():
        index, extent = indices[axis], tensor.shape[axis]
        if isinstance(extent, int) and extent:
            place = fn.MINIMUM(place, extent - 1)
            is_natural = ix.interval(index)[0] >= 0 and not any(
                x in chosen for x in ix.atoms(index)
            )
            place = ON_AXIS(place if is_natural else fn.MAXIMUM(place, 0))
        indices[axis] = k = Var(extent, "k")
        picks[k] = place
    read = scalar.load(tensor, indices, load.guarded and len(picks) < len(indices))
    return Pick((*picks,), (*picks.values(),), read) if picks else read


def _with_own_axes(element: Scalar) -> Scalar:
    """So that a formula can go into itself, as that of a product does in ``a @ a @ a``."""

    def rule(part: Scalar) -> Scalar:
        if not isinstance(part, Reduce):
            return part
        fresh = {axis: Var(axis.extent, axis.name) for axis in part.axes}
        source = scalar.substitute(part.source, fresh)
        return scalar.reduce(part.reducer, fresh.values(), source, part.dtype, part.p)

    return scalar.rewrite(element, rule)


def _norm_as_a_sum(norm: Reduce) -> Scalar:
    size = abs(norm.source)
    if math.isinf(norm.p):
        return scalar.reduce(Reducer.MAX if norm.p > 0 else Reducer.MIN, norm.axes, size)
    wide = scalar.cast(size if norm.p else size > 0, widest(size.dtype))
    total: Scalar = scalar.reduce(Reducer.SUM, norm.axes, wide ** (norm.p or 1))
    root = fn.SQRT(total) if norm.p == 2 else total ** (1 / (norm.p or 1))
    return scalar.cast(root, norm.dtype)
