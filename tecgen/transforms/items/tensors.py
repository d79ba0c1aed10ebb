"""Where the elements of each tensor are, while a group of items is worked on."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from tecgen.ir import index as ix, scalar
from tecgen.ir.graph import Compute, Node
from tecgen.ir.index import Index, Shape, Var
from tecgen.ir.scalar import Const, Load, Scalar
from tecgen.transforms.items.axes import is_embedded
from tecgen.transforms.items.folding import Expander, Folder
from tecgen.transforms.items.statements import Local, memory_of

# How far back the formulas of tensors from outside are searched for constants.
_MAX_DEPTH = 12


@dataclass(frozen=True)
class Held:
    """A tensor in ``local``, whose indices start with ``front``. ``axis`` was that of its items.

    ``cells`` has the elements that are known whatever the indices along axes that are not
    ``fixed``. With ``inserted``, it is the slice at those indices of those axes, one after another.
    """

    local: Node
    front: Shape
    axis: int | None
    fixed: tuple[int, ...] = ()
    cells: Mapping[Shape, Scalar] = field(default_factory=dict)
    inserted: tuple[tuple[int, Index], ...] = ()

    @property
    def shape(self) -> Shape:
        shape = [*self.local.shape[len(self.front) :]]
        for axis, _ in reversed(self.inserted):
            del shape[axis]
        return (*shape,)

    @property
    def is_loose(self) -> bool:
        return len(self.fixed) == len(self.shape) and len(self.cells) == ix.product(self.shape)

    def slice(self, axis: int, index: Index, item_axis: int | None) -> Held:
        return Held(self.local, self.front, item_axis, inserted=((axis, index), *self.inserted))

    def place(self, indices: Sequence[Index]) -> Shape:
        own = [*indices]
        for axis, index in self.inserted:
            own.insert(axis, index)
        return (*self.front, *own)

    def element(self, indices: Shape, guarded: bool, inlines: bool) -> Scalar:
        own = [index for n, index in enumerate(indices) if n != self.axis]
        ranges = (
            [own[n]] if isinstance(own[n], int) else range(ix.estimate(self.shape[n]))
            for n in self.fixed
        )
        keys = itertools.product(*ranges)
        first = self.cells.get(next(keys, ()))
        is_usable = first is not None and (inlines or isinstance(first, Const))
        if first is not None and is_usable and all(self.cells.get(key) is first for key in keys):
            return first
        return scalar.load(self.local, self.place(own), guarded)


class Alias:
    """A loop's operand, read through its formula. ``own`` may hold the present items' part."""

    def __init__(
        self, operand: Compute, folder: Folder, tensors: Tensors, own: Held | None, item: Var
    ) -> None:
        self._operand, self.own, self.item = operand, own, item
        self._expanders = {
            False: Expander(folder, tensors.read),
            True: Expander(folder, lambda x, *how: tensors.read(_guarded(x), *how)),
        }

    def element(self, indices: Shape, guarded: bool, inlines: bool) -> Scalar:
        at = dict(zip(self._operand.axes, indices, strict=True))
        return self._expanders[guarded](self._operand.body, at, inlines)


def _guarded(load: Load) -> Load:
    return Load(load.tensor, load.indices, True)


class Outside:
    """The tensors that were made before: in memory for the whole batch, or fetched into lanes."""

    def __init__(self, lane: Var, item: Var, fetched: Mapping[Node, Local], embeds: bool) -> None:
        self._lane, self._item, self._fetched, self._embeds = lane, item, fetched, embeds
        self._search, self._depth = Expander(Folder(), self._known), 0

    def element(self, node: Node, indices: Shape, guarded: bool) -> Scalar:
        is_own = indices[:1] == (self._item,) and self._item not in ix.variables(*indices[1:])
        if is_own and node in self._fetched:
            return scalar.load(self._fetched[node], (self._lane, *indices[1:]), guarded)
        return self._known(Load(node, indices, guarded), indices, True)

    def _known(self, load: Load, indices: Shape, _: bool) -> Scalar:
        """So the unit vectors of a Jacobian are seen, though they were made apart."""
        node, plain = load.tensor, scalar.load(load.tensor, indices, load.guarded)
        if self._embeds and is_embedded(node) and all(type(i) is int for i in indices):
            place = ix.offset(indices, ix.row_major_strides(node.shape))
            if isinstance(place, int) and not _is_off(indices, node.shape):
                return Const(node.value.flat[place].item(), node.dtype)  # type: ignore[attr-defined]
        if not isinstance(node, Compute) or node.reductions or self._depth > _MAX_DEPTH:
            return plain
        if (indices and not any(isinstance(i, int) for i in indices)) or _is_off(
            indices, node.shape
        ):
            return plain
        self._depth += 1
        found = self._search(node.body, dict(zip(node.axes, indices, strict=True)))
        self._depth -= 1
        return found if isinstance(found, Const) else plain


class Tensors:
    def __init__(self, outside: Outside) -> None:
        self._outside, self._own = outside, dict[Node, Held | Alias]()
        # For each loop that is open: the tensors from before it, and the values that it took.
        self._loops: list[tuple[set[Node], dict[Scalar, None]]] = []

    def __setitem__(self, node: Node, where: Held | Alias) -> None:
        self._own[node] = where

    def held(self, node: Node) -> Held:
        held = self._own[node]
        assert isinstance(held, Held)
        return held

    def lies_in(self, node: Node, memory: Node) -> bool:
        held = self._own.get(node)
        return isinstance(held, Held) and memory_of(held.local) is memory_of(memory)

    def forget_values(self, source: Node | None = None) -> None:
        """From now on the present tensors are read from memory, but for their constants. With a
        ``source``, only the elements that were computed from it, which is about to change."""
        stale: dict[Scalar, bool] = {}

        def is_stale(value: Scalar) -> bool:
            if source is None:
                return not isinstance(value, Const)
            for x in scalar.postorder([value], lambda x: () if x in stale else x.operands):
                is_read = isinstance(x, Load) and memory_of(x.tensor) is source
                stale.setdefault(x, is_read or any(map(stale.get, x.operands)))
            return stale[value]

        def stored(held: Held) -> Held:
            cells = {key: x for key, x in held.cells.items() if not is_stale(x)}
            return held if len(cells) == len(held.cells) else replace(held, cells=cells)

        for node, where in self._own.items():
            if isinstance(where, Held):
                self._own[node] = stored(where)
            elif where.own:
                where.own = stored(where.own)

    @contextmanager
    def inside(self) -> Iterator[dict[Scalar, None]]:
        self._loops.append((set(self._own), given := dict[Scalar, None]()))
        yield given
        self._loops.pop()

    def read(self, load: Load, indices: Shape, inlines: bool) -> Scalar:
        node = load.tensor
        if _is_off(indices, node.shape):
            return scalar.const(0, node.dtype)
        if node not in self._own:
            return self._outside.element(node, indices, load.guarded)
        where = self._own[node]
        if isinstance(where, Alias):
            if not where.own or (where.own.axis is not None and indices[0] is not where.item):
                return where.element(indices, load.guarded, inlines)
            where = where.own
        value = where.element(indices, load.guarded, inlines)
        for earlier, given in self._loops if value.operands else ():
            if node in earlier:
                given[value] = None
        return value


def _is_off(indices: Shape, shape: Shape) -> bool:
    pairs = zip(indices, shape, strict=True)
    return any(isinstance(i, int) and (i < 0 or (isinstance(n, int) and i >= n)) for i, n in pairs)
