"""A list that a compiled loop appends to. Its new items are the rows of a tensor."""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterator, Mapping
from typing import Any, NoReturn

from tecgen.errors import KindError
from tecgen.frontend import trees
from tecgen.frontend.syntax import values
from tecgen.frontend.syntax.carrier import Carrier
from tecgen.frontend.syntax.renamed import Renamed, is_older
from tecgen.frontend.syntax.values import Kind
from tecgen.frontend.tensors.tensor import Tensor, fresh
from tecgen.frontend.tensors.views import window_of
from tecgen.frontend.tracing.captures import MISSING
from tecgen.frontend.tracing.snapshots import Spot
from tecgen.ir.graph import Node

# For each leaf of the items of one step, its kind and the key of its rows, if it differs by step
Columns = list[tuple[Kind, Node] | None]


class Appender:
    """Stands for the list in a step, which can append to it and read its ``last`` item."""

    def __init__(self, original: list[Any], last: Spot) -> None:
        self._original, self._last = original, last
        self._reads = self.items = list[Any]()  # a survey of the state follows `_reads`
        last.put(original[-1] if original else MISSING)

    def append(self, item: Any) -> None:
        self.items.append(item)
        self._last.put(item)

    def __getitem__(self, key: Any) -> Any:
        if type(key) is not int or key != -1 or (self._last.get() is MISSING and not self.items):
            self._refuse()
        return values.read(self._last.get(), "the last item")

    def _refuse(self, *_: Any) -> NoReturn:
        problem = "a compiled loop reads a list that it appends to"
        raise KindError(problem, "Write into an array instead.").at_users_line()

    __len__ = __iter__ = __bool__ = __eq__ = __contains__ = __setitem__ = _refuse
    __add__ = __radd__ = __iadd__ = __mul__ = __repr__ = __array__ = _refuse
    __hash__ = None  # type: ignore[assignment]

    def __getattr__(self, name: str) -> Any:
        return self._refuse() if hasattr(list, name) else object.__getattribute__(self, name)

    def rows(self, body: Carrier, arrays: dict[Node, Renamed], older: Container[Any]) -> Columns:
        def column(leaf: Any) -> tuple[Kind, Node] | None:
            if isinstance(leaf, Tensor) and not is_older(leaf, body.since):
                key = body.stack((kind := Kind.of(leaf)).node_for(leaf))
                arrays.update({key: Renamed(body, leaf, is_kept=True)} if kind.is_array else {})
                return kind, key
            if not values.is_data(leaf) and not isinstance(leaf, str | None):
                raise KindError(f"a compiled loop appends a {type(leaf).__name__} to a list")
            return None

        self._model = trees.copied(self.items)
        if any(id(x) in older for x in values.containers(tuple(self.items))):
            raise KindError("a compiled loop appends a list or a dict that it did not make")
        return [*map(column, trees.leaves(self._model))]

    def finish(self, columns: Columns, results: Mapping[Node, Node]) -> dict[Node, Tensor]:
        wholes = {key: fresh(results[key]) for _, key in filter(None, columns)}
        if not wholes or not isinstance(count := next(iter(wholes.values())).extents[0], int):
            raise KindError("a compiled loop appends to a list, but has no fixed count of tensors")
        leaves = trees.leaves(self._model)
        each = [
            _rows_of(wholes[x[1]], x[0]) if x else itertools.repeat(leaf, count)
            for x, leaf in zip(columns, leaves, strict=True)
        ]
        for row in zip(*each, strict=True):
            self._original += trees.filled(self._model, row)
        return wholes


def _rows_of(whole: Tensor, kind: Kind) -> Iterator[Tensor]:
    """They cost nothing until they are read, and so do not count towards a program's limit."""
    model = kind.value_of(whole._place.through(window_of((0,), whole.extents)))
    for number in range(whole.extents[0]):
        row = object.__new__(type(model))
        vars(row).update(
            vars(model), _place=whole._place.through(window_of((number,), whole.extents))
        )
        yield row
