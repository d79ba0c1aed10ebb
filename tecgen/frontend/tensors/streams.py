"""Streams of random bits. The ``n``-th number of a stream is a function of its name and of ``n``.

The count is a tensor that each draw adds to, so Python's loops and branches carry it as any other.
A body that may not write to what is older, such as a map's, gets a stream for each item or step.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from tecgen.errors import KindError
from tecgen.frontend.tensors import context
from tecgen.frontend.tensors.context import Activation
from tecgen.frontend.tensors.storage import Owned, Place
from tecgen.frontend.tensors.tensor import Tensor, mapped, node_of
from tecgen.ir import graph, index as ix, scalar
from tecgen.ir.functions.philox import BITS, PHILOX
from tecgen.ir.graph import Node
from tecgen.ir.index import Index, Shape
from tecgen.ir.scalar import Position, cast
from tecgen.transforms import moving

# Draws have small keys. This one makes the names of other streams.
_FOR_NAMES = 1 << 63


class Counters(NamedTuple):
    """The place in a stream of each element of a draw."""

    name: Tensor
    counts: Tensor

    def bits(self, key: Any = 0) -> Any:
        """Each key gives other bits, as for the attempts of a sampler."""
        return mapped(PHILOX, self.counts, self.name, key)


class _State(NamedTuple):
    name: Place
    taken: Place


def hashed(name: Any, number: Any) -> Tensor:
    return mapped(PHILOX, number, name, _FOR_NAMES)  # type: ignore[no-any-return]


class Stream:
    """One that ``is_the_traces`` begins with the trace, and any other here."""

    def __init__(self, name: Node, is_the_traces: bool = False) -> None:
        scope = context.current().scope
        while is_the_traces and scope.outer:
            scope = scope.outer
        scope.streams[self] = _new_state(name, scope if is_the_traces else None)

    def take(self, shape: Shape) -> Counters:
        name, first = self._in(context.current().scope)

        def count(*at: Index) -> scalar.Scalar:
            place = ix.offset(at, ix.row_major_strides(shape))
            return _plus(first.node, place)

        if moving.moves(*shape[1:]):
            raise moving.refusal("a draw")
        block = Counters(Tensor(name.node), Tensor(graph.compute(shape, count)))
        self._skip(ix.product(shape))
        return block

    def restart(self, name: Node) -> None:
        state = self._in(context.current().scope)
        state.name.assign(name)
        state.taken.assign(_zero())

    def _skip(self, count: Index) -> None:
        place = self._in(context.current().scope).taken
        place.assign(context.fixed(graph.filled((), _plus(place.node, count))))

    def _in(self, scope: Activation) -> _State:
        if self not in scope.streams:
            if scope.outer is None or scope.number is None:
                raise KindError(
                    "random numbers cannot be drawn here, where a function is evaluated again for "
                    "a solution or a derivative, or after the body that made their generator",
                    "Draw them before, and close over them.",
                ).at_users_line()
            name, count = (Tensor(place.node) for place in self._in(scope.outer))
            own = hashed(name, count) + Tensor(scope.number()).astype(BITS)
            scope.streams[self] = _new_state(node_of(own), scope)
            scope.afterwards.append(functools.partial(self._skip, 1))
        return scope.streams[self]  # type: ignore[no-any-return]


def _new_state(name: Node, scope: Activation | None) -> _State:
    """With a ``scope``, as if it had been made when that began, before any of its loops."""
    storages = Owned(name), Owned(_zero())
    for storage in storages if scope else ():
        storage.serial, storage.active = scope.since, scope.active  # type: ignore[union-attr]
    return _State(*map(Place, storages))


def _zero() -> Node:
    return graph.filled((), scalar.const(0, BITS))


def _plus(count: Node, more: Index) -> scalar.Scalar:
    step = scalar.const(more, BITS) if isinstance(more, int) else cast(Position(more), BITS)
    return scalar.load(count, ()) + step
