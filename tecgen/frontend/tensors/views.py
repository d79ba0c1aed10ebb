"""Nodes that only rearrange another: NumPy's basic indexing, transposes and reshapes."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tecgen.errors import IndexingError, KindError, ShapeError
from tecgen.frontend.tensors import context
from tecgen.frontend.tensors.shapes import as_int, as_size, as_tuple
from tecgen.frontend.tensors.sizes import as_index
from tecgen.frontend.tensors.slices import Bound, slicer
from tecgen.ir import bounds, index as ix, scalar
from tecgen.ir.graph import Node, compute
from tecgen.ir.index import Index, Shape, Term
from tecgen.transforms import moving


class Walk(NamedTuple):
    """Along one axis: where a window starts, its step, and which of its own axes moves there."""

    start: Index
    step: int
    axis: int


class Window(NamedTuple):
    """Some elements of a tensor, each once, as basic indexing and transposes choose them."""

    shape: Shape
    walks: tuple[Walk, ...]

    @staticmethod
    def whole(shape: Shape) -> "Window":
        return Window.turned(shape, range(len(shape)))

    @staticmethod
    def turned(shape: Shape, order: Sequence[int]) -> "Window":
        walks = (Walk(0, 1, order.index(axis)) for axis in range(len(shape)))
        return Window(tuple(shape[axis] for axis in order), tuple(walks))

    @property
    def moves(self) -> bool:
        """Whether data decide where it lies."""
        return moving.moves(*self.shape, *(walk.start for walk in self.walks))

    def then(self, inner: "Window") -> "Window":
        """The elements that ``inner`` chooses among these."""

        def composed(start: Index, step: int, axis: int) -> Walk:
            further = inner.walks[axis] if step else Walk(0, 0, 0)
            return Walk(start + step * further.start, step * further.step, further.axis)

        return Window(inner.shape, tuple(composed(*walk) for walk in self.walks))

    def outer(self, at: Sequence[Index]) -> Shape:
        """Where its element ``at`` lies in the tensor."""
        return tuple(start + step * at[n] if step else start for start, step, n in self.walks)

    def inner(self, at: Sequence[Index]) -> Shape:
        """The inverse of ``outer``, where its ``margins`` are not negative."""
        own: list[Index] = [0] * len(self.shape)
        for i, (start, step, axis) in zip(at, self.walks, strict=True):
            if step and self.shape[axis] != 1:
                own[axis] = (i - start) * (1 if step > 0 else -1) // abs(step)
        return tuple(own)

    def margins(self, at: Sequence[Index]) -> Iterator[Index]:
        for i, (start, step, axis) in zip(at, self.walks, strict=True):
            distance = i - start if step >= 0 else start - i
            yield distance
            yield (abs(step) * (self.shape[axis] - 1) if step else 0) - distance
            yield -(distance % max(abs(step), 1))

    def ends(self, axis: int) -> tuple[Index, Index]:
        """Its lowest and its highest place along the tensor's ``axis``."""
        start, step, _ = self.walks[axis]
        last = start + step * (self.length(axis) - 1)
        return (start, last) if step >= 0 else (last, start)

    def length(self, axis: int) -> Index:
        """How many places along the tensor's ``axis`` it has."""
        return self.shape[self.walks[axis].axis] if self.walks[axis].step else 1


def permuted(node: Node, order: Sequence[int]) -> Node:
    if list(order) == sorted(order):
        return node
    window = Window.turned(node.shape, order)
    return compute(window.shape, lambda *at: scalar.load(node, window.outer(at)))


def wrapped(index: Any, extent: Index, axis: int) -> Index:
    """A fixed position along an axis. A negative one counts from the end."""
    if isinstance(index := as_index(index), Term):
        return index + extent if _counts_from_the_end(index) else index
    if not hasattr(index, "__index__") or getattr(index, "ndim", 0) > 0:
        raise KindError(
            f"a tensor cannot be indexed by a {type(index).__name__}",
            "Use integers, slices, None, ..., integer arrays, or the indices of tg.compute.",
            *["To use a DataFrame's names, pass dict(frame)."] * isinstance(index, str),
        )
    number = as_int(index, "an index")
    if isinstance(extent, int) and not -extent <= number < extent:
        raise IndexingError(f"the index {number} is off axis {axis}, whose length is {extent}")
    return number + extent if number < 0 else number


def _counts_from_the_end(index: Term) -> bool:
    """Whether ``index`` is negative for large sizes. Sizes that give the other sign are refused."""
    is_negative = ix.estimate(index) < 0
    context.require_not_negative(-1 - index if is_negative else index)
    return is_negative


def spelled_out(key: tuple[Any, ...], ndim: int, named: int) -> tuple[Any, ...]:
    """``key``, whose items name ``named`` axes, with whole slices for the rest."""
    dots = [place for place, item in enumerate(key) if item is Ellipsis]
    if named > ndim or len(dots) > 1:
        raise IndexingError(f"too many indices for a tensor with {ndim} axes")
    place = dots[0] if dots else len(key)
    return (*key[:place], *[slice(None)] * (ndim - named), *key[place + 1 :])


def window_of(key: tuple[Any, ...], extents: Shape) -> Window:
    """For NumPy's basic indexing."""
    named = sum(item is not None and item is not Ellipsis for item in key)
    shape: list[Index] = []
    walks: list[Walk] = []
    for item in spelled_out(key, len(extents), named):
        if item is None:
            shape.append(1)
        elif isinstance(item, slice):
            start, step, length = _slice(item, extents[len(walks)])
            walks.append(Walk(start, step, len(shape)))
            shape.append(length)
        else:
            walks.append(Walk(wrapped(item, extents[len(walks)], len(walks)), 0, 0))

    for (start, step, _), size in zip(walks, extents, strict=True):
        for margin in () if step else (start, size - 1 - start):
            context.require_not_negative(margin)
    return Window(tuple(shape), tuple(walks))


def _slice(item: slice, extent: Index) -> tuple[Index, int, Index]:
    """Start, step and length, as ``slice.indices`` gives them, but for any size."""
    step = 1 if item.step is None else as_int(item.step, "a slice's step")
    if step == 0:
        raise ShapeError("a slice's step cannot be zero")
    ends = [
        x._as_bound() if hasattr(x, "_as_bound") else as_index(x) for x in (item.start, item.stop)
    ]
    if any(isinstance(end, Bound) for end in ends):
        given = (
            x if isinstance(x, Bound | Term | None) else as_int(x, "a slice's bound") for x in ends
        )
        start, length = slicer().sliced(next(given), next(given), step, extent)
        return start, step, length
    item = slice(
        *(x if x is None or isinstance(x, Term) else as_int(x, "a slice's bound") for x in ends)
    )
    head, tail = item.start or 0, item.stop or 0
    if step > 0 and item.stop != 0 and type(head) is type(tail) is int and head >= 0 >= tail:
        # In this form, x[2:] and x[1:-1] have the same run-time length.
        return head, step, ix.ceil_div(ix.maximum(extent + tail - head, 0), step)
    low, high = (0, extent) if step > 0 else (-1, extent - 1)

    def bound(value: Any, default: Index) -> Index:
        if value is None:
            return default
        index = value if isinstance(value, Term) else as_int(value, "a slice's bound")
        if isinstance(index, Term):
            # In x[: n - 1] the sign does not matter: counting from the end passes the start too.
            can_wrap = not bounds.proves(low - index - extent, [-1 - index])
            index = wrapped(index, extent, 0) if can_wrap else index
            return ix.minimum(ix.maximum(index, low), high)
        return ix.maximum(index + extent, low) if index < 0 else ix.minimum(index, high)

    start = bound(item.start, low if step > 0 else high)
    stop = bound(item.stop, high if step > 0 else low)
    distance = stop - start if step > 0 else start - stop
    is_open = item.start is None or item.stop is None
    return start, step, ix.ceil_div(distance if is_open else ix.maximum(distance, 0), abs(step))


def reshaped(node: Node, wanted: Any) -> Node:
    shape = _complete_shape((*map(as_index, as_tuple(wanted)),), node.shape)
    if ix.product(shape) == 0:
        return compute(shape, lambda *_: scalar.const(0, node.dtype))

    def element(*at: Index) -> scalar.Scalar:
        indices: list[Index] = []
        for old, new in _matching_groups(node.shape, shape):
            flat = ix.offset(at[new], ix.row_major_strides(shape[new]))
            indices += ix.unravel(flat, node.shape[old])
        return scalar.load(node, indices)

    return compute(shape, element)


def _complete_shape(wanted: tuple[Any, ...], old: Shape) -> Shape:
    is_free = [not isinstance(n, Term) and as_int(n, "a size") == -1 for n in wanted]
    given = [as_size(n, "a size") for n, free in zip(wanted, is_free, strict=True) if not free]
    total, known = ix.product(old), ix.product(given)
    if sum(is_free) == 1 and known != 0:
        given.insert(is_free.index(True), ix.exact_quotient(total, known))
    if len(given) != len(wanted) or ix.product(given) != total:
        raise ShapeError(f"the shape {old} cannot become {wanted}")
    return tuple(given)


def _matching_groups(old: Shape, new: Shape) -> Iterator[tuple[slice, slice]]:
    """The shortest runs of axes that hold the same elements, so that kept axes stay plain."""
    a = b = 0
    while a < len(old) or b < len(new):
        ends = ((i, j) for i in range(a, len(old) + 1) for j in range(b, len(new) + 1))
        i, j = next(
            (i, j) for i, j in ends
            if (i, j) != (a, b) and ix.product(old[a:i]) == ix.product(new[b:j])
        )  # fmt: skip
        yield slice(a, i), slice(b, j)
        a, b = i, j
