"""Tensors made of others."""

from typing import Any

import numpy as np

from tecgen.errors import KindError, OptionError, ShapeError
from tecgen.frontend.tensors import context
from tecgen.frontend.tensors.notation import compute
from tecgen.frontend.tensors.numbers import is_weak
from tecgen.frontend.tensors.shapes import one_axis
from tecgen.frontend.tensors.tensor import Tensor
from tecgen.numpy.conversion import (
    as_operand,
    as_stored,
    assignable,
    is_symbolic,
    joined_rows,
    leaves,
    promoted,
)
from tecgen.numpy.rearranging import along, fixed_places
from tecgen.numpy.registry import implements, require_default
from tecgen.ops import shape as moves


def _in_dtype(arrays: list[Tensor], dtype: Any) -> list[Tensor]:
    for x in arrays if dtype is not None else ():
        if not np.can_cast(x.dtype, dtype, "same_kind"):
            raise KindError(f"{x} cannot be joined as dtype={np.dtype(dtype)}")
    return arrays if dtype is None else [x.astype(dtype) for x in arrays]


@implements()
def concatenate(arrays: Any, /, axis: Any = 0, out: Any = None, *, dtype: Any = None) -> Any:
    given = [*arrays]
    parts = [as_operand(x, promoted(*given) if is_weak(x) else None) for x in given]
    return moves.concatenate(_in_dtype(parts, dtype), axis)


@implements()
def stack(arrays: Any, axis: int = 0, out: Any = None, *, dtype: Any = None) -> Any:
    if (whole := joined_rows(arrays)) is not None:
        return np.moveaxis(_in_dtype([whole], dtype)[0], 0, axis)
    return moves.stack(_in_dtype([*map(as_operand, arrays)], dtype), axis)


@implements()
def hstack(tup: list[Tensor], *, dtype: Any = None) -> Any:
    arrays = [*map(np.atleast_1d, tup)]
    return concatenate(arrays, int(bool(arrays) and arrays[0].ndim > 1), dtype=dtype)


@implements()
def vstack(tup: Any, *, dtype: Any = None) -> Any:
    if (whole := joined_rows(tup)) is not None and whole.ndim == 2:
        return _in_dtype([whole], dtype)[0]
    return concatenate([np.atleast_2d(as_operand(x)) for x in tup], 0, dtype=dtype)


@implements()
def dstack(tup: list[Tensor]) -> Any:
    return concatenate([*map(np.atleast_3d, tup)], 2)


@implements()
def column_stack(tup: list[Tensor]) -> Any:
    return concatenate([x if x.ndim > 1 else np.atleast_2d(x).T for x in tup], 1)


@implements()
def append(arr: Tensor, values: Tensor, axis: Any = None) -> Any:
    return concatenate([arr, values], axis)


@implements()
def insert(arr: Tensor, obj: Any, values: Any, axis: Any = None) -> Any:
    values = as_stored(values, arr.dtype)
    x, axis = (arr.ravel(), 0) if axis is None else (arr, one_axis(axis, arr.ndim))
    # NumPy arranges the elements' numbers, and so says where each goes.
    old, new = np.arange(x.size).reshape(x.extents), np.arange(values.size).reshape(values.extents)
    order = np.insert(old, fixed_places(obj), new + x.size, axis)
    return concatenate([x.ravel(), values.ravel()])[order]


@implements()
def block(arrays: Any) -> Any:
    def depth(item: Any) -> int:
        if not isinstance(item, list):
            return 0
        if len(depths := set(map(depth, item))) != 1:
            raise ShapeError("the lists must be nested equally deep, and none may be empty")
        return depths.pop() + 1

    def joined(item: Any, level: int) -> Any:
        if level:
            return concatenate([joined(part, level - 1) for part in item], -level)
        return (x := as_operand(item))[(*[None] * (ndim - x.ndim), ...)]

    ndim = max(depth(arrays), *(np.ndim(x) for x in leaves(arrays)))
    return joined(arrays, depth(arrays))


# For a place beside an axis of length n, the element that it holds.
_SOURCES = {
    "edge": lambda i, n: np.clip(i, 0, n - 1),
    "wrap": lambda i, n: i % n,
    "reflect": lambda i, n: 0 * i if n == 1 else abs((i + n - 1) % (2 * n - 2) - (n - 1)),
    "symmetric": lambda i, n: np.minimum(i % (2 * n), (-1 - i) % (2 * n)),
}


@implements()
def pad(array: Tensor, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    require_default("mode", mode, "constant", *_SOURCES)
    widths = np.broadcast_to(np.array(pad_width), (array.ndim, 2))
    if widths.dtype.kind not in "iu" or (widths < 0).any():
        raise OptionError(f"pad_width={pad_width} must hold integers that are not negative")
    fillers = assignable(constant_values, (array.ndim, 2), array.dtype)
    for axis, (before, after) in enumerate(widths.tolist()):
        if before or after:
            front = _margin(array, axis, -before, before, mode, fillers[axis, 0])
            back = _margin(array, axis, array.extents[axis], after, mode, fillers[axis, 1])
            array = concatenate(
                [x for x in (front, array, back) if x.extents[axis] != 0] or [array], axis
            )
    return array


def _margin(x: Tensor, axis: int, start: Any, count: int, mode: str, filler: Tensor) -> Tensor:
    shape, n = (*x.extents[:axis], count, *x.extents[axis + 1 :]), x.extents[axis]
    if mode == "constant":
        return moves.broadcast_to(filler, shape)
    if n == 0:
        raise ShapeError(f"an axis of length 0 cannot be padded with mode={mode!r}")
    if isinstance(n, int):
        return x[along(axis, _SOURCES[mode](np.arange(start, start + count), n))]  # type: ignore[no-any-return]
    places = compute(count, lambda i: i + start)
    places = np.where(as_operand(n) == 1, 0, _SOURCES[mode](places, n))
    return x[along(axis, places)]  # type: ignore[no-any-return]


class Joiner:
    """``np.r_`` and ``np.c_``."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def __getitem__(self, key: Any) -> Any:
        if not context.is_tracing():
            return self._original[key]
        if not any(map(is_symbolic, leaves(key))):
            return as_operand(self._original[key])
        items = key if isinstance(key, tuple) else (key,)
        if any(isinstance(item, str) for item in items):
            raise KindError(
                "np.r_ and np.c_ take no text beside tensors", "Use np.concatenate."
            ).at_users_line()
        given = [np.r_[item] if isinstance(item, slice) else item for item in items]
        parts = [as_operand(x, promoted(*given)) for x in given]
        if self._original is np.r_:
            return np.concatenate([*map(np.atleast_1d, parts)])
        return np.concatenate([x if x.ndim > 1 else np.atleast_2d(x).T for x in parts], -1)
