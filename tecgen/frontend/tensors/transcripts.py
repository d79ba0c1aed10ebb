"""Records what a function prints, in tensors that branches and loops treat like any others."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tecgen.compiler.printing import ROOM, Message, Printed
from tecgen.errors import KindError
from tecgen.frontend.tensors import constants, context
from tecgen.frontend.tensors.storage import Owned, chosen, updated
from tecgen.frontend.tensors.views import reshaped
from tecgen.ir import graph, index as ix, scalar
from tecgen.ir.dtypes import FLOAT64, INT64
from tecgen.ir.graph import Node
from tecgen.ir.index import Var
from tecgen.ir.updates import Destination, as_data


class Transcript:
    def __init__(self) -> None:
        self.messages: list[Message | Printed] = []
        forms = ((), INT64), ((ROOM,), INT64), ((ROOM,), FLOAT64)
        self._storages = [Owned(constants.filled(shape, 0, dtype)) for shape, dtype in forms]

    def printed(self) -> Printed | None:
        count, integers, floats = (x.read(None) for x in self._storages)
        return Printed(count, integers, floats, self.messages) if self.messages else None

    def say(self, show: Callable[[Iterator[Any]], None], nodes: Sequence[Node]) -> None:
        if not all(type(n) is int for node in nodes for n in node.shape):
            raise KindError("an array with no fixed shape cannot be printed").at_users_line()
        self.add(Message(show, [(node.shape, node.dtype) for node in nodes]), nodes)  # type: ignore[misc]

    def add(self, message: Message | Printed, nodes: Sequence[Node] = ()) -> None:
        now, (count, integers, floats) = context.current(), self._storages
        if count.serial < now.loop_floor:
            problem = "the body of tg.scan or of its kin cannot print"
            raise KindError(problem, "Write the loop with for or while.").at_users_line()
        start, width = scalar.load(count.read(None), ()), 0
        for node in (
            graph.filled((), scalar.const(len(self.messages), INT64)),
            *map(_as_real, nodes),
        ):
            table, k = floats if node.dtype.kind == "f" else integers, Var(ix.product(node.shape))
            at = graph.position(k)
            value = scalar.cast(scalar.load(reshaped(node, k.extent), [at]), table.dtype)
            place = as_data(start + scalar.Position(at + width))
            table.hold(updated(Destination(table.read(None), [place]), [k], value))
            width += k.extent  # type: ignore[assignment]
        more = graph.filled((), start + width)
        count.hold(chosen(now.active, more, count.read(None)) if now.active else more)
        self.messages.append(message)


def _as_real(node: Node) -> Node:
    def part(*at: Any) -> Any:
        z = scalar.load(node, at[:-1])
        return scalar.where(scalar.guard(at[-1] - 1), z.imag, z.real)

    return graph.compute((*node.shape, 2), part) if node.dtype.kind == "c" else node
