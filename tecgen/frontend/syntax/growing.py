"""A list or a deque of numbers whose length data decide, such as the stack of a search.

It is held in tensors, which branches and loops write like any others. A list becomes one in the
next attempt at the trace, once a branch or a loop has been seen to change its length.
"""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from tecgen.errors import KindError, LimitError
from tecgen.frontend import trees
from tecgen.frontend.syntax import values
from tecgen.frontend.syntax.notes import notes
from tecgen.frontend.syntax.values import Kind
from tecgen.frontend.tensors import checks, constants, context
from tecgen.frontend.tensors.numbers import ANY_INTEGER, WeakNumber
from tecgen.frontend.tensors.tensor import Tensor, is_scalar, mapped, node_of
from tecgen.frontend.tracing import attempts
from tecgen.ir import functions as fn, graph, index as ix
from tecgen.ir.dtypes import INT64
from tecgen.ir.scalar import Blank

# Its room is so many items, or so many for each element of the function's largest array.
_LEAST_ROOM, _ROOM_FOR_AN_ELEMENT = 4096, 4


def growable(value: Any, place: Hashable) -> Any:
    """For a variable that the function appends to or pops from."""
    if (
        type(value) not in (list, deque)
        or getattr(value, "maxlen", None)
        or not context.is_tracing()
    ):
        return value
    if (known := attempts.current().growing.get(place)) is None:
        notes().lists[id(value)] = place, value
        return value
    attempts.note_a_liberty()
    # Lists of one kind share it, so that they can take each other's names.
    key, room = repr(known[0]), max(room for _, room in attempts.current().growing.values())
    origin = notes().kinds_of_list.setdefault(key, _Origin(set(), known[0], room))
    origin.places.add(place)
    made = Growing.empty(origin)
    for item in value:
        made.append(item)
    return made


def note_growth(container: Any, items: Sequence[Any], around: Sequence[Tensor]) -> None:
    """``items`` have been in a container whose length a branch or a loop changes."""
    place, _ = notes().lists.get(id(container), (None, None))
    if place and items and not attempts.current().unrolls and (model := _common(items)) is not None:
        largest = max((ix.estimate(ix.product(x.extents)) for x in around), default=0)
        _learn(place, model, max(_LEAST_ROOM, _ROOM_FOR_AN_ELEMENT * largest))


def _learn(place: Hashable, model: Any, room: int) -> None:
    attempt = attempts.current()
    attempt.growing[place], attempt.has_learned = (model, room), True


def _common(items: Sequence[Any]) -> Any:
    """Like each of them, with a ``Kind`` for each number; or ``None``."""

    def kind(a: Any, b: Any) -> Kind:
        if not all(isinstance(x, Kind) or is_scalar(x) for x in (a, b)):
            raise values.mismatch("", a, b)
        found = values.common_kind(a, b, "")
        return found.with_limits(lambda _: ANY_INTEGER)

    if any(values.containers(x) or x is None for x in items):
        return None
    try:
        first = trees.mapped(lambda x: kind(x, x), items[0])
        return functools.reduce(lambda a, b: _paired(kind, a, b), items, first)
    except TypeError:
        return None


def _paired(function: Any, model: Any, item: Any) -> Any:
    return trees.filled(model, [function(a, b) for _, a, b in trees.paired(model, item, "", "")])


@dataclass(eq=False)
class _Origin(trees.Leaf):
    places: set[Hashable]
    model: Any
    room: int


@dataclass(eq=False, repr=False)
class Growing:
    """Its items lie from ``ends[0]`` to ``ends[1]``, with a column for each of their numbers."""

    origin: _Origin
    columns: tuple[Tensor, ...]
    ends: tuple[Tensor, Tensor]

    @staticmethod
    def empty(origin: _Origin) -> Growing:
        blanks = (Blank(x.dtype.type(0).item(), x.dtype) for x in trees.leaves(origin.model))
        columns = (Tensor(graph.filled((origin.room,), blank)) for blank in blanks)
        first, last = (Tensor(constants.filled((), 0, INT64), is_array=True) for _ in range(2))
        return Growing(origin, (*columns,), (first, last))

    @property
    def length(self) -> WeakNumber:
        return WeakNumber(node_of(self.ends[1] - self.ends[0]), (0, self.origin.room))

    def append(self, item: Any) -> None:
        model, room = self.origin.model, self.origin.room
        if (wider := _common([model, item])) != model:
            for place in () if wider is None else self.origin.places:
                _learn(place, wider, room)
            problem = "the items of a list whose length data decide must be numbers of one kind"
            raise context.refused(KindError(problem, "Use an array.").at_users_line())
        last = self.ends[1]
        problem = f"a list outgrows the room for {room} items that it has; use an array for it"
        checks.fail_where(node_of(last >= room), LimitError, problem)
        self._store(last, item)
        last += 1

    def pop(self, index: Any = -1) -> Any:
        if type(index) is not int or index not in (0, -1):
            self._refuse()
        found, end = self[index], self.ends[index]
        end += 1 if index == 0 else -1
        return found

    def popleft(self) -> Any:
        return self.pop(0)

    def clear(self) -> None:
        for end in self.ends:
            end[...] = 0

    def extend(self, items: Any) -> None:
        for item in items:
            self.append(item)

    def __getitem__(self, index: Any) -> Any:
        at, model = self._within(self._place(index)), self.origin.model
        pairs = zip(trees.leaves(model), self.columns, strict=True)
        return trees.filled(model, [kind.value_of(node_of(column[at])) for kind, column in pairs])

    def __setitem__(self, index: Any, item: Any) -> None:
        if _common([self.origin.model, item]) != self.origin.model:
            self.append(item)  # which learns of it, and raises
        self._store(self._place(index), item)

    def _place(self, index: Any) -> Tensor:
        if not is_scalar(index):
            self._refuse()
        length = Tensor(self.length.node)
        is_off = (length <= index) | (length < -index)
        checks.fail_where(node_of(is_off), IndexError, "list index out of range")
        if isinstance(index, int):
            return self.ends[index < 0] + index  # type: ignore[no-any-return]
        return self.ends[0] + index + (index < 0) * length  # type: ignore[no-any-return]

    def _within(self, place: Tensor) -> WeakNumber:
        """It has been checked, but an item that fails goes on."""
        last = self.origin.room - 1
        return WeakNumber(
            node_of(mapped(lambda k: fn.MINIMUM(fn.MAXIMUM(k, 0), last), place)), (0, last)
        )

    def _store(self, place: Tensor, item: Any) -> None:
        at, kinds = self._within(place), trees.leaves(self.origin.model)
        for kind, column, leaf in zip(kinds, self.columns, trees.leaves(item), strict=True):
            column[at] = Tensor(kind.node_for(leaf))

    def as_array(self) -> Tensor:
        """Of a length that data decide."""
        if not isinstance(self.origin.model, Kind):
            self._refuse()
        return self.columns[0][self.ends[0] : self.ends[1]].copy()  # type: ignore[no-any-return]

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise context.refused(
            KindError(
                "data decide the length of this list",
                "It has append, pop, len, indexing and for, and can be reduced. Else use an array.",
            ).at_users_line()
        )

    __len__ = __iter__ = __bool__ = __eq__ = __contains__ = __array__ = __repr__ = _refuse
    __add__ = __radd__ = __iadd__ = __mul__ = __hash__ = refuse_as_a_result = _refuse

    def __getattr__(self, name: str) -> Any:
        is_theirs = not name.startswith("_") and (hasattr(list, name) or hasattr(deque, name))
        return self._refuse() if is_theirs else object.__getattribute__(self, name)
