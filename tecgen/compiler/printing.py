"""What a program prints. Kernels of its own write that to tables, which Python then reads out.

The first only counts, so that the second has room, and runs only if there is something to print.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tecgen.ir.dtypes import DType
from tecgen.ir.graph import Node
from tecgen.ir.index import Symbol

ROOM = Symbol("printed", 1 << 10)  # the length of each table


class Message(NamedTuple):
    """``show`` gets arrays of these forms."""

    show: Callable[[Iterator[Any]], None]
    forms: Sequence[tuple[tuple[int, ...], DType]]


class Printed(NamedTuple):
    """A record is the number of a message, and then its values, each in the table of its kind.

    All that a map prints is one message, whose tensors have the axis of the items first.
    """

    count: Node  # type: ignore[assignment]
    integers: Node
    floats: Node
    messages: Sequence[Message | Printed]

    def flat(self) -> list[Printed]:
        inner = (x for own in self.messages if isinstance(own, Printed) for x in own.flat())
        return [self, *inner]

    def moved(self, new: Callable[[Node], Node]) -> Printed:
        own = [x.moved(new) if isinstance(x, Printed) else x for x in self.messages]
        return Printed(new(self.count), new(self.integers), new(self.floats), own)


def show(printed: Printed, compute: Callable[[Sequence[Node], int], Sequence[Any]]) -> None:
    """``compute`` gives the values of tensors, for some room."""
    parts = printed.flat()
    counts = compute([x.count for x in parts], 1)
    if counts[0]:
        room = max(int(np.max(count, initial=0)) for count in counts)
        tables = iter(compute([table for x in parts for table in (x.integers, x.floats)], room))
        values = {
            id(x): (n, next(tables), next(tables)) for x, n in zip(parts, counts, strict=True)
        }
        _read_out(printed, values, ())


def _read_out(printed: Printed, values: dict[int, Any], item: tuple[int, ...]) -> None:
    count, integers, floats = (x[item] for x in values[id(printed)])
    place = 0
    while place < count:
        message, given, place = printed.messages[integers[place]], [], place + 1
        if isinstance(message, Printed):
            for number in np.flatnonzero(values[id(message)][0][item]):
                _read_out(message, values, (*item, int(number)))
            continue
        for shape, dtype in message.forms:
            size = math.prod(shape) * (2 if dtype.kind == "c" else 1)
            own = (floats if dtype.kind in "fc" else integers)[place : place + size]
            own = own.view(complex) if dtype.kind == "c" else own
            given.append(own.astype(dtype).reshape(shape))
            place += size
        message.show(iter(given))
