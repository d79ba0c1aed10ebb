"""Functions that move elements. Those that are views in NumPy are views here."""

from typing import Any

import numpy as np

from tecgen.errors import KindError, ShapeError
from tecgen.frontend.tensors import constants
from tecgen.frontend.tensors.notation import compute
from tecgen.frontend.tensors.shapes import (
    as_int,
    as_size,
    as_tuple,
    broadcast_shapes,
    one_axis,
    several_axes,
)
from tecgen.frontend.tensors.tensor import Tensor, derived, node_of, reshaped, turned
from tecgen.ir import index as ix
from tecgen.numpy.conversion import as_operand, assignable, is_symbolic, leaves
from tecgen.numpy.registry import depends_on_data, implements, require_default
from tecgen.ops import shape as moves
from tecgen.ops.elementwise import where

ALL = slice(None)


def along(axis: int, item: Any) -> tuple[Any, ...]:
    return (*[ALL] * axis, item)


@implements(own=True)
def reshape(a: Tensor, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Tensor:
    require_default("order", order, "C", "F")
    source, sizes = (a, shape) if order == "C" else (a.T, as_tuple(shape)[::-1])
    x = reshaped(source, sizes, must_share=copy is False)
    x = x if order == "C" else x.T
    return x.copy(order) if copy else x


@implements(own=True)
def ravel(a: Tensor, order: str = "C") -> Tensor:
    require_default("order", order, "C", "F")
    return reshaped(a if order == "C" else a.T, ix.product(a.extents), only_if_dense=True)


@implements(own=True)
def transpose(a: Tensor, axes: Any = None) -> Tensor:
    order = range(a.ndim)[::-1] if axes is None else several_axes(axes, a.ndim, "axes")
    if len(order) != a.ndim:
        raise ShapeError(f"axes={axes} must name each of the {a.ndim} axes")
    return turned(a, order)


@implements(np.matrix_transpose, np.linalg.matrix_transpose, own=True)
def matrix_transpose(x: Tensor, /) -> Tensor:
    return x.mT


@implements(own=True)
def moveaxis(a: Tensor, source: Any, destination: Any) -> Tensor:
    moved, places = (
        several_axes([*x] if isinstance(x, range) else x, a.ndim) for x in (source, destination)
    )
    if len(moved) != len(places):
        raise ShapeError("source and destination must name as many axes")
    order = [axis for axis in range(a.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return turned(a, order)


@implements(own=True)
def swapaxes(a: Tensor, axis1: int, axis2: int) -> Tensor:
    i, j = one_axis(axis1, a.ndim), one_axis(axis2, a.ndim)
    return turned(a, [{i: j, j: i}.get(axis, axis) for axis in range(a.ndim)])


@implements(own=True)
def rollaxis(a: Tensor, axis: int, start: int = 0) -> Any:
    axis, start = (
        one_axis(axis, a.ndim),
        a.ndim if start == a.ndim else one_axis(start, a.ndim, "start"),
    )
    return moveaxis(a, axis, start - (axis < start))


@implements(own=True)
def expand_dims(a: Tensor, axis: Any = 0) -> Any:
    ndim = a.ndim + len(as_tuple(axis))
    new = several_axes(axis, ndim)
    return a[(*(None if place in new else ALL for place in range(ndim)), ...)]


@implements(own=True)
def squeeze(a: Tensor, axis: Any = None) -> Any:
    if axis is None and not all(isinstance(size, int) for size in a.extents):
        raise KindError("a run-time size may be 1, so the axes to squeeze must be named")
    gone = (
        [n for n, size in enumerate(a.extents) if size == 1]
        if axis is None
        else several_axes(axis, a.ndim)
    )
    if any(a.extents[n] != 1 for n in gone):
        raise ShapeError(f"axis={axis} of {a} does not have length 1")
    return a[(*(0 if n in gone else ALL for n in range(a.ndim)), ...)] if gone else a


def _register_at_least(original: Any, keys: list[Any]) -> None:
    @implements(original, own=True)
    def at_least(*arys: Tensor) -> Any:
        grown = tuple(x[keys[x.ndim]] if x.ndim < len(keys) else x for x in arys)
        return grown[0] if len(grown) == 1 else grown


_register_at_least(np.atleast_1d, [None])
_register_at_least(np.atleast_2d, [(None, None), None])
_register_at_least(np.atleast_3d, [(None, None, None), (None, ALL, None), (ALL, ALL, None)])


@implements(own=True)
def broadcast_to(array: Tensor, shape: Any) -> Tensor:
    sizes = tuple(as_size(size, "a size in shape") for size in as_tuple(shape))
    if array.ndim > len(sizes):
        raise ShapeError(f"{array} has more axes than the shape {sizes}")
    return derived(array[...], lambda x: assignable(x, sizes, x.dtype))


@implements(own=True)
def broadcast_arrays(*args: Tensor) -> tuple[Tensor, ...]:
    shape = broadcast_shapes(*(x.extents for x in args))
    return tuple(x[...] if x.extents == shape else broadcast_to(x, shape) for x in args)


@implements(own=True)
def flip(m: Tensor, axis: Any = None) -> Any:
    axes = several_axes(axis, m.ndim)
    return m[tuple(slice(None, None, -1) if n in axes else ALL for n in range(m.ndim))]


@implements(own=True)
def flipud(m: Tensor) -> Any:
    return flip(m, 0)


@implements(own=True)
def fliplr(m: Tensor) -> Any:
    return flip(m, 1)


@implements(own=True)
def rot90(m: Tensor, k: int = 1, axes: Any = (0, 1)) -> Any:
    first, second = several_axes(axes, m.ndim, "axes")
    for _ in range(k % 4):
        m = swapaxes(flip(m, second), first, second)
    return m[...]


@implements(own=True)
def unstack(x: Tensor, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    return tuple(moveaxis(x, axis, 0))


@implements(own=True)
def array_split(ary: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    axis = one_axis(axis, ary.ndim)
    if np.ndim(indices_or_sections):
        cuts = [*indices_or_sections]
    else:
        if (count := as_int(indices_or_sections, "the number of sections")) <= 0:
            raise ShapeError("the number of sections must be positive")
        each, extra = ary.extents[axis] // count, ary.extents[axis] % count
        cuts = [n * each + ix.minimum(n, extra) for n in range(1, count)]
    return [ary[along(axis, slice(*ends))] for ends in zip([0, *cuts], [*cuts, None], strict=True)]


@implements(own=True)
def split(ary: Tensor, indices_or_sections: Any, axis: int = 0) -> Any:
    parts = array_split(ary, indices_or_sections, axis)
    if not np.ndim(indices_or_sections) and len({part.extents for part in parts}) > 1:
        raise ShapeError(f"axis {axis} of {ary} does not split into {len(parts)} equal parts")
    return parts


@implements(own=True)
def hsplit(ary: Tensor, indices_or_sections: Any) -> Any:
    return split(ary, indices_or_sections, int(ary.ndim > 1))


@implements(own=True)
def vsplit(ary: Tensor, indices_or_sections: Any) -> Any:
    return split(ary, indices_or_sections, 0)


@implements(own=True)
def dsplit(ary: Tensor, indices_or_sections: Any) -> Any:
    return split(ary, indices_or_sections, 2)


@implements()
def roll(a: Tensor, shift: Any, axis: Any = None) -> Any:
    if axis is None:
        return roll(a.ravel(), shift, 0).reshape(a.extents)
    shifts, axes = as_tuple(shift), as_tuple(axis)
    if not shifts or not axes:
        return a
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ShapeError("shift and axis must have the same length")
    for n in range(max(len(shifts), len(axes))):
        step, line = shifts[n % len(shifts)], one_axis(axes[n % len(axes)], a.ndim)
        a = _rolled(a, step, line) if a.extents[line] != 0 else a
    return a


def _register_shift(original: Any, sign: int) -> None:
    @implements(original)
    def shifted(x: Tensor, axes: Any = None) -> Any:
        lines = several_axes(axes, x.ndim, "axes")
        return roll(x, [sign * (x.extents[line] // 2) for line in lines], lines)


_register_shift(np.fft.fftshift, 1)
_register_shift(np.fft.ifftshift, -1)


def _rolled(x: Tensor, step: Any, axis: int) -> Any:
    n = x.extents[axis]
    if isinstance(step, Tensor):
        return x[along(axis, (compute(n, lambda i: i) - step) % n)]
    if not isinstance(n, int):
        return compute(x.extents, lambda *at: x[*at[:axis], (at[axis] - step) % n, *at[axis + 1 :]])
    cut = -as_int(step, "shift") % n
    return (
        moves.concatenate([x[along(axis, slice(cut, None))], x[along(axis, slice(cut))]], axis)
        if cut
        else x
    )


@implements()
def tile(A: Tensor, reps: Any) -> Tensor:
    counts = [as_size(count, "reps") for count in as_tuple(reps)]
    x = A[(*[None] * (len(counts) - A.ndim), ...)]
    pairs = [*zip([1] * (x.ndim - len(counts)) + counts, x.extents, strict=True)]
    copies = moves.broadcast_to(
        x[(*(None, ALL) * x.ndim, ...)], [n for pair in pairs for n in pair]
    )
    return copies.reshape([count * size for count, size in pairs])


@implements()
def resize(a: Tensor, new_shape: Any) -> Any:
    shape = tuple(as_size(size, "a size in new_shape") for size in as_tuple(new_shape))
    if (length := ix.product(a.extents)) == 0:
        return np.zeros_like(a, shape=shape)
    row = a.ravel()
    return compute(ix.product(shape), lambda i: row[i % length]).reshape(shape)


@implements()
def repeat(a: Tensor, repeats: Any, axis: Any = None) -> Any:
    x, axis = (a.ravel(), 0) if axis is None else (a, one_axis(axis, a.ndim))
    if isinstance(repeats, Tensor | list | tuple | np.ndarray):
        if (known := constants.value_of(node_of(as_operand(repeats)), is_needed=True)) is None:
            raise depends_on_data("a repeat by traced counts")
        if known.size != 1:
            return x[along(axis, np.repeat(np.arange(x.extents[axis]), known))]
        repeats = known.item()
    front, back, count = x.extents[: axis + 1], x.extents[axis + 1 :], as_size(repeats, "repeats")
    copies = moves.broadcast_to(x[along(axis + 1, None)], (*front, count, *back))
    return copies.reshape((*front[:-1], front[-1] * count, *back))


def fixed_places(obj: Any) -> Any:
    """What ``insert`` and ``delete`` take for places, with no tensor in it."""
    return np.array(obj) if any(map(is_symbolic, leaves(obj))) else obj


@implements()
def delete(arr: Tensor, obj: Any, axis: Any = None) -> Any:
    x, axis = (arr.ravel(), 0) if axis is None else (arr, one_axis(axis, arr.ndim))
    return x[along(axis, np.delete(np.arange(x.extents[axis]), fixed_places(obj)))]


@implements(own=True)
def apply_along_axis(func1d: Any, axis: int, arr: Tensor, *args: Any, **kwargs: Any) -> Any:
    """It is unrolled, as a Python loop is."""
    lines, axis = moveaxis(arr, axis, -1), one_axis(axis, arr.ndim)
    places = np.ndindex(lines.extents[:-1])
    found = [as_operand(func1d(lines[at], *args, **kwargs)).copy() for at in places]
    results: Any = np.stack([x.astype(found[0].dtype) for x in found])
    results = results.reshape((*lines.extents[:-1], *results.extents[1:]))
    return moveaxis(
        results, range(arr.ndim - 1, results.ndim), range(axis, axis + results.ndim - arr.ndim + 1)
    )


def _triangle(m: Tensor, keeps: Any) -> Tensor:
    x = moves.broadcast_to(m, m.extents * 2) if m.ndim == 1 else m
    return compute(x.extents, lambda *at: where(keeps(*at[-2:]), x[at], x.dtype.type(0)))


@implements()
def tril(m: Tensor, k: int = 0) -> Tensor:
    return _triangle(m, lambda i, j: j <= i + k)


@implements()
def triu(m: Tensor, k: int = 0) -> Tensor:
    return _triangle(m, lambda i, j: j >= i + k)


@implements(own=True)
def diagonal(a: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    def take(whole: Tensor) -> Tensor:
        x = moveaxis(whole, (axis1, axis2), (-2, -1))[..., max(-offset, 0) :, max(offset, 0) :]
        return compute((*x.extents[:-2], ix.minimum(*x.extents[-2:])), lambda *at: x[*at, at[-1]])

    return derived(a, take)


@implements(own=True)
def diag(v: Tensor, k: int = 0) -> Any:
    if v.ndim not in (1, 2):
        raise ShapeError(f"it takes a vector or a matrix, not {v}")
    if v.ndim == 2:
        return diagonal(v, k)
    n, zero = v.extents[0] + abs(k), v.dtype.type(0)
    made = compute((n, n), lambda i, j: where(j == i + k, v[i if k >= 0 else j], zero))
    return Tensor(constants.folded(node_of(made)), is_row_major=True)


@implements()
def diagflat(v: Tensor, k: int = 0) -> Any:
    return diag(v.ravel(), k)


@implements(np.lib.stride_tricks.sliding_window_view, own=True)
def sliding_window_view(x: Tensor, window_shape: Any, axis: Any = None) -> Tensor:
    axes = range(x.ndim) if axis is None else [one_axis(n, x.ndim) for n in as_tuple(axis)]
    if len(window := as_tuple(window_shape)) != len(axes):
        raise ShapeError(f"the window {window} must have a length for each of {len(axes)} axes")
    shape = [*x.extents]
    for n, length in zip(axes, window, strict=True):
        shape[n] -= length - 1

    def take(whole: Tensor) -> Tensor:
        def element(*at: Any) -> Any:
            indices = [*at[: x.ndim]]
            for n, step in zip(axes, at[x.ndim :], strict=True):
                indices[n] += step
            return whole[tuple(indices)]

        return compute((*shape, *window), element)

    return derived(x[...], take)
