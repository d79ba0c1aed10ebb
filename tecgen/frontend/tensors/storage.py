"""What a tensor's elements are now. Assignment and views end here, and the IR stays pure.

A write makes a new node of the old one. Writes of a few elements gather in one table first, so that
a chain of them compiles in linear time, and a read of such an element costs nothing.
"""

from __future__ import annotations

import functools
import itertools
import operator
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tecgen.errors import KindError
from tecgen.frontend.tensors import constants, context
from tecgen.frontend.tensors.views import Window
from tecgen.ir import bounds, graph, index as ix, origins, scalar, updates, versions
from tecgen.ir.graph import Compute, Input, Node
from tecgen.ir.index import Index, Shape, Var
from tecgen.ir.loops import Placeholder
from tecgen.ir.scalar import Const, Load, Position, Scalar
from tecgen.ir.tables import CellKey, Table, table_of
from tecgen.ir.updates import Destination
from tecgen.transforms.moving import moves

Element = Callable[[Sequence[Index]], Scalar]
# A read or a write of more cells than this is a loop.
_MAX_CELLS = 32
_MAX_LOOKS = 16
_MIN_TABLE, _MIN_SAVING = 256, 8


class Storage(ABC):
    shape: Shape
    dtype: Any
    is_writable = True
    is_row_major = False  # NumPy's array would surely be C-contiguous

    @property
    @abstractmethod
    def version(self) -> object:
        """Differs after each write."""

    @abstractmethod
    def read(self, window: Window | None) -> Node: ...

    @abstractmethod
    def write(self, window: Window, value: Node) -> None:
        """``value`` has the window's shape, and the dtype of this."""

    @abstractmethod
    def doubt(self, error: Exception) -> None:
        """From now on reading it raises ``error``."""

    @property
    @abstractmethod
    def owner(self) -> Owned:
        """The storage that its writes may end in."""

    def is_changed_by(self, written: Owned) -> bool:
        return written is self

    @abstractmethod
    def taken_from(self, node: Node) -> Node | None:
        """What it would show if its owner held ``node``. ``None`` unless it is surely a view."""


class Owned(Storage):
    is_immutable = False  # as JAX's arrays are

    def __init__(self, node: Node, is_row_major: bool = False) -> None:
        self._node, self.shape, self.dtype = context.fixed(node), node.shape, node.dtype
        self.is_row_major = is_row_major
        # Real arrays that NumPy would have made views of this, and that no write can reach
        self.lent: list[weakref.ref[Any]] = []
        self._writes, self.serial = 0, origins.next_serial()
        self.active = context.current().active  # it means nothing to the other items
        self.error: Exception | None = None
        self._axes: tuple[int, ...] = ()
        self._cells: dict[CellKey, Element] = {}

    @property
    def version(self) -> object:
        return self._writes

    @property
    def owner(self) -> Owned:
        return self

    def taken_from(self, node: Node) -> Node:
        return node

    def doubt(self, error: Exception) -> None:
        self._will_change()
        self.error = error

    def hold(self, node: Node) -> None:
        """Unlike a write, this is for all items and reaches no other storage."""
        self._will_change()
        self._node, self._axes, self._cells = node, (), {}

    def _will_change(self) -> None:
        for journal in context.current().journals:
            if self not in journal:
                journal[self] = {**vars(self), "_cells": {**self._cells}}
        self._writes = origins.next_serial()  # never that of a write which was taken back

    def read(self, window: Window | None) -> Node:
        if self.error:
            raise self.error
        if window and self._cells and self._count(window, self._axes) <= _MAX_CELLS:
            moving = sorted(window.walks[a].axis for a in self._axes if window.length(a) != 1)
            keys = itertools.product(*(range(ix.estimate(window.shape[a])) for a in moving))
            cells = dict.fromkeys(keys, lambda at: self._element(window.outer(at)))
            return _tabled(window.shape, moving, cells, lambda _: scalar.const(0, self.dtype))
        node = self._flushed()
        if window is None or window == Window.whole(self.shape):
            return node
        return _tabled(window.shape, (), {}, lambda at: _seen(node, window.outer(at)))

    def write(self, window: Window, value: Node) -> None:
        if 0 in window.shape:
            return
        if self.is_immutable:
            advice = "Write to a copy, and return that."
            raise KindError("an argument that JAX holds is immutable", advice).at_users_line()
        if self.serial < context.current().floor:
            raise KindError(
                "a function, or the body of a loop, a branch or a map, writes to a tensor "
                "from outside it",
                "Carry the tensor or return the value, or write to a copy.",
            ).at_users_line()
        if any(array() is not None for array in self.lent):
            raise KindError(
                "a write to this tensor cannot reach the array that NumPy made of it",
                "Give the library that made it a copy.",
            ).at_users_line()
        self._will_change()
        self._write(window, value)
        if aliases := context.current().aliases:
            aliases[0].spread(self)

    def _write(self, window: Window, value: Node) -> None:
        axes = tuple(a for a, n in enumerate(self.shape) if window.length(a) != n)
        if (
            self._cells
            and {*axes} <= {*self._axes}
            and self._count(window, self._axes) <= _MAX_CELLS
        ):
            axes = self._axes
        if axes != self._axes:
            self._flushed()
        if not axes or self._count(window, axes) > _MAX_CELLS:
            self._node = context.fixed(_overwritten(self._flushed(), window, value))
            return
        self._axes = axes
        places = (
            [window.walks[a].start + window.walks[a].step * n for n in range(window.length(a))]  # type: ignore[arg-type]
            for a in axes
        )
        for key in itertools.product(*places):
            self._cells[key] = lambda at: _seen(value, window.inner(at), through_views=True)  # type: ignore[index]

    def is_a_table(self, written: Shape) -> bool:
        """Whether a write of this shape should be an update: it is to a small part of a large
        tensor that is carried, or is updated anyway. Any other fuses with what is around it."""
        whole, part = (ix.estimate(ix.product(shape)) for shape in (self.shape, written))
        *_, first = versions.earlier(self._node)
        is_carried = isinstance(first, Placeholder) and context.current().place != ()
        is_table = is_carried or first is not self._node
        return is_table and whole >= max(_MIN_TABLE, _MIN_SAVING * part)

    def _count(self, window: Window, axes: Sequence[int]) -> float:
        """The number of cells along ``axes`` that it covers, or inf if they are not fixed."""
        numbers = (
            n for a in axes for n in (self.shape[a], window.walks[a].start, window.length(a))
        )
        if not all(type(n) is int for n in numbers):
            return float("inf")
        return ix.estimate(ix.product([*map(window.length, axes)]))

    def _element(self, at: Sequence[Index]) -> Scalar:
        cell = self._cells.get(tuple(ix.estimate(at[axis]) for axis in self._axes))
        return cell(at) if cell else _seen(self._node, at)

    def _flushed(self) -> Node:
        if self._cells:
            default = functools.partial(_seen, self._node)
            self._node = _tabled(self.shape, self._axes, self._cells, default)
            self._axes, self._cells = (), {}
        return self._node


class Borrowed(Owned):
    """A real array, which NumPy would not have copied. Its changes show here, and a write here
    cannot reach it: so that is allowed only once nothing else can see the array."""

    def __init__(self, array: Any, read: Callable[[Any], Input]) -> None:
        super().__init__(read(array), isinstance(array, np.ndarray) and array.flags.c_contiguous)
        self._array, self._read = array, read

    @property
    def array(self) -> Any:
        """``None`` once it has been written."""
        return self._array

    @property
    def version(self) -> object:
        if isinstance(self._array, np.ndarray) and not self.error:
            assert isinstance(self._node, Input)
            if (now := self._read(self._array)).value is not self._node.value:
                self._node, self._writes = now, origins.next_serial()
        return self._writes

    def read(self, window: Window | None) -> Node:
        _ = self.version
        return super().read(window)

    def write(self, window: Window, value: Node) -> None:
        if self._array is not None:
            _ = self.version
            while isinstance(getattr(self._array, "base", None), np.ndarray):
                self._array = self._array.base
            is_shared = getattr(self._array, "base", None) is not None
            alive, self._array = weakref.ref(self._array), None
            if is_shared or alive() is not None:
                self.doubt(error := _unreachable())
                raise error
        super().write(window, value)


def _unreachable() -> KindError:
    return KindError(
        "a traced function cannot write to an array that it did not get as an argument, or make",
        "Pass it as an argument, or write to a copy.",
    ).at_users_line()


class Derived(Storage):
    """A view that is no window, such as a reshape. ``put`` makes its parent of its new elements.

    ``shares`` says whether NumPy would have made a view or a copy, or returns the error for not
    knowing. It is asked only once a write makes the difference.
    """

    def __init__(
        self,
        parent: Place,
        take: Callable[[Node], Node],
        put: Callable[[Node], Node],
        shares: Callable[[], bool | Exception] = lambda: True,
    ) -> None:
        self.parent, self._take, self._put = parent, take, put
        self._shares = functools.cache(shares)
        self._own, self._seen = Owned(constants.folded(take(parent.node))), parent.version
        self.shape, self.dtype = self._own.shape, self._own.dtype
        self.is_writable = parent.storage.is_writable

    @property
    def version(self) -> object:
        return self.parent.version, self._own.version

    @property
    def owner(self) -> Owned:
        return self.parent.storage.owner

    def is_changed_by(self, written: Owned) -> bool:
        if self._shares() is not True and written is self._own:
            return True
        return self.parent.storage.is_changed_by(written)

    def taken_from(self, node: Node) -> Node | None:
        whole = self.parent.taken_from(node) if self._shares() is True else None
        return whole and self._take(whole)

    def doubt(self, error: Exception) -> None:
        self._own.doubt(error)
        if self._shares() is not False:
            self.parent.storage.doubt(error)

    def read(self, window: Window | None) -> Node:
        return self._current().read(window)

    def write(self, window: Window, value: Node) -> None:
        self._current().write(window, value)
        if isinstance(shares := self._shares(), Exception):
            self.parent.storage.doubt(shares)
        elif shares:
            self.parent.assign(constants.folded(self._put(self._own.read(None))))
        self._seen = self.parent.version

    def _current(self) -> Owned:
        if self._seen != self.parent.version:
            self._seen = self.parent.version
            if isinstance(shares := self._shares(), Exception):
                self._own.doubt(shares)
            elif shares:
                self._own = Owned(constants.folded(self._take(self.parent.node)))
        return self._own


class Place:
    """A window on a storage, or all of it."""

    def __init__(self, storage: Storage, window: Window | None = None) -> None:
        self.storage, self.window = storage, window
        self.shape = storage.shape if window is None else window.shape
        self._kept: tuple[object, Node] | None = None

    @property
    def version(self) -> object:
        return self.storage.version

    @property
    def node(self) -> Node:
        if self._kept is None or self._kept[0] != self.version:
            node = context.fixed(self.storage.read(self.window))
            self._kept = self.version, node
        return self._kept[1]

    def is_at(self, other: Place) -> bool:
        return self.storage is other.storage and self.window == other.window

    def through(self, window: Window) -> Place:
        return Place(self.storage, self.window.then(window) if self.window else window)

    def taken_from(self, node: Node) -> Node | None:
        whole, window = self.storage.taken_from(node), self.window
        if whole is None or window is None:
            return whole
        return graph.compute(window.shape, lambda *at: scalar.load(whole, window.outer(at)))

    def _in_the_owner(self, read: Callable[[Node], Scalar]) -> Destination | None:
        """The element that ``read`` takes from this, where it lies in the end."""
        if not self.storage.is_writable:
            return None
        owner = self.storage.owner
        own = self.taken_from(probe := Placeholder("whole", owner.shape, owner.dtype))
        found = updates.destination_of(read(own), probe) if own else None
        return found and found._replace(tensor=owner.read(None))

    def update(
        self, read: Callable[[Node], Scalar], grid: Sequence[Var], value: Scalar, **how: Any
    ) -> None:
        """At each point of ``grid``, write to the element that ``read`` gathers from this."""
        whole, found = Place(self.storage.owner), self._in_the_owner(read)
        if not found:
            whole, found = self, updates.destination_of(read(self.node))
        assert found
        whole._overwrite(updated(found, grid, value, **how))

    def assign(self, value: Node) -> None:
        owner, grid = self.storage.owner, [*map(Var, self.shape)]
        at, is_view = [*map(graph.position, grid)], self.storage is not owner
        if (is_view or self.window) and not moves(*owner.shape):
            is_wanted = owner.is_a_table(self.shape) or (self.window and self.window.moves)
            found = (is_view or is_wanted) and self._in_the_owner(lambda x: scalar.load(x, at))
            if found and (is_wanted or not all(map(_is_fixed, found.places))):
                new = updated(found, grid, scalar.load(value, at), is_unique=True)
                return Place(owner)._overwrite(new)
        if (active := context.current().active) not in (None, owner.active):
            value = chosen(active, value, self.node)
        self._overwrite(value)

    def _overwrite(self, value: Node) -> None:
        self.storage.write(self.window or Window.whole(self.shape), value)


def chosen(condition: Node, yes: Node, no: Node) -> Node:
    if yes is no:
        return yes
    test = scalar.load(condition, ())
    return graph.compute(
        yes.shape, lambda *at: scalar.where(test, scalar.load(yes, at), scalar.load(no, at))
    )


def _is_fixed(place: Scalar) -> bool:
    return isinstance(place, Position) and not moves(place.index)


def updated(destination: Destination, grid: Sequence[Var], value: Scalar, **how: Any) -> Node:
    """An item that is not active keeps its tensor, so that a loop or a branch need not choose."""
    if active := context.current().active:
        destination = destination.only_where(scalar.load(active, ()))
    update = slicers[0].updated if (slicers := context.current().slicers) else updates.updated
    return constants.folded(update(destination, grid, value, floor=context.current().since, **how))


def _seen(node: Node, at: Sequence[Index], through_views: bool = False) -> Scalar:
    """One element, as what a table or a literal has there if that can be told."""
    element = scalar.load(node, at)
    for _ in range(_MAX_LOOKS):
        if not isinstance(element, Load):
            break
        node, at = element.tensor, element.indices
        if isinstance(node, constants.Fill):
            return node.body
        if (
            isinstance(node, constants.Literal)
            and node.value is not None
            and _are_inside(at, node.shape)
        ):
            return Const(node.value[at].item(), node.dtype)  # type: ignore[index]
        if not isinstance(node, Compute):
            break
        values, body = dict(zip(node.axes, at, strict=True)), node.body
        if table := table_of(node):
            key: Any = tuple(values[axis] for axis in table.axes)
            if not _are_inside(key, [axis.extent for axis in table.axes]):
                break
            body = table.cells.get(key, table.default)
        elif not through_views or isinstance(node, graph.Independent):
            break
        if not isinstance(body, Const | Load) or (isinstance(body, Load) and body.guarded):
            break
        element = scalar.substitute(body, values)
    return element


def _are_inside(at: Sequence[Index], shape: Sequence[Index]) -> bool:
    return all(type(i) is int and 0 <= i < ix.estimate(n) for i, n in zip(at, shape, strict=True))


def _tabled(
    shape: Shape, fixed: Sequence[int], cells: dict[CellKey, Element], default: Element
) -> Node:
    axes = tuple(map(Var, shape))
    at = [*map(graph.position, axes)]

    def located(key: CellKey) -> list[Index]:
        places = dict(zip(fixed, key, strict=True))
        return [places.get(axis, i) for axis, i in enumerate(at)]

    elements = {key: cell(located(key)) for key, cell in cells.items()}
    node = Table(tuple(axes[a] for a in fixed), elements, default(at)).over(axes)
    if node.loads:
        return constants.folded(node)
    if isinstance(node.body, Const):
        return constants.Fill(axes, node.body)
    return constants.evaluated(node)


def _overwritten(old: Node, window: Window, value: Node) -> Node:
    if window == Window.whole(old.shape):
        return value

    def element(*at: Index) -> Scalar:
        tests = [scalar.guard(m) for m in window.margins(at) if not bounds.proves(m)]
        if not tests:
            return scalar.load(value, window.inner(at))
        new = scalar.load(value, window.inner(at), guarded=True)
        return scalar.where(functools.reduce(operator.and_, tests), new, scalar.load(old, at))

    return constants.folded(graph.compute(old.shape, element))
