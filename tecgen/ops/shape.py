"""Functions that rearrange elements."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tecgen.errors import ShapeError
from tecgen.frontend.tensors import constants, views
from tecgen.frontend.tensors.notation import compute
from tecgen.frontend.tensors.shapes import broadcast_indices, one_axis, several_axes
from tecgen.frontend.tensors.tensor import Tensor, assign, node_of
from tecgen.ops.define import AnyArray, op
from tecgen.ops.elementwise import where

# More pieces than this, if they are shorter than that, are stored without a test of position.
_MAX_TESTED, _MAX_PIECE = 4, 17


@op("x")
def reshape(x: AnyArray, shape: Any) -> AnyArray:
    """The same elements in row-major order. One size may be -1.

    >>> tg.reshape(np.arange(4), (2, -1))
    array([[0, 1],
           [2, 3]])
    """
    return x.reshape(shape)


@op("x")
def transpose(x: AnyArray, axes: Any = None) -> AnyArray:
    """The axes in the given order, or reversed.

    >>> tg.transpose(np.zeros((2, 3, 4)), (2, 0, 1)).shape
    (4, 2, 3)
    """
    if axes is None:
        return x.T
    order = several_axes(axes, x.ndim, "axes")
    if len(order) != x.ndim:
        raise ShapeError(f"axes={axes} must name each of the {x.ndim} axes")
    return permuted(x, order)


@op("x")
def t(x: AnyArray) -> AnyArray:
    """A matrix transposed, into a new array. A scalar or a vector is unchanged.

    >>> tg.t(np.array([[1, 2], [3, 4]]))
    array([[1, 3],
           [2, 4]])
    """
    if x.ndim > 2:
        raise ShapeError(f"x must have at most 2 axes, but has {x.ndim}", "Use tg.transpose.")
    return x.T


@op("arrays", sequences=["arrays"], conditions=["arrays"])
def concatenate(arrays: Sequence[AnyArray], axis: Any = 0) -> AnyArray:
    """The arrays joined along an axis that they have. ``None`` flattens them first.

    >>> tg.concatenate([np.array([1, 2]), np.array([3])])
    array([1, 2, 3])
    """
    if axis is None:
        arrays, axis = [x.reshape(-1) for x in arrays], 0
    along = one_axis(axis, _first(arrays).ndim)
    if len({(x.ndim, x.extents[:along], x.extents[along + 1 :]) for x in arrays}) > 1:
        raise ShapeError(f"arrays may differ only along axis {axis}, but are {_listed(arrays)}")
    dtype = np.result_type(*(x.dtype for x in arrays))

    def element(parts: Sequence[Tensor], at: Sequence[Any], i: Any) -> Any:
        """Bisects, so that an element passes few tests."""
        if len(parts) == 1:
            return parts[0][(*at[:along], i, *at[along + 1 :])].astype(dtype)
        front, back = parts[: len(parts) // 2], parts[len(parts) // 2 :]
        split = sum(x.extents[along] for x in front)
        return where(i < split, element(front, at, i), element(back, at, i - split))

    shape = list(arrays[0].extents)
    shape[along] = sum(x.extents[along] for x in arrays)
    if len(arrays) > _MAX_TESTED and all(x.extents[along] in range(_MAX_PIECE) for x in arrays):
        joined, start = Tensor(constants.filled(shape, 0, dtype)), 0
        for x in arrays:
            place = slice(start, start := start + x.extents[along])
            assign(joined, (*[slice(None)] * along, place), x, lambda x, *_: x.astype(dtype))
        return joined
    return compute(shape, lambda *at: element(arrays, at, at[along]))


@op("arrays", sequences=["arrays"], conditions=["arrays"])
def stack(arrays: Sequence[AnyArray], axis: Any = 0) -> AnyArray:
    """Arrays of one shape, joined along a new axis.

    >>> tg.stack([np.array([1, 2]), np.array([3, 4])], axis=1)
    array([[1, 3],
           [2, 4]])
    """
    along = one_axis(axis, _first(arrays).ndim + 1)
    if len({x.extents for x in arrays}) > 1:
        raise ShapeError(f"arrays must have one shape, but are {_listed(arrays)}")
    stacked: Tensor = concatenate([x[(*[slice(None)] * along, None)] for x in arrays], along)
    return stacked


def permuted(x: Tensor, order: Sequence[int]) -> Tensor:
    return Tensor(views.permuted(node_of(x), order))


def moved_last(x: Tensor, axes: Sequence[int]) -> Tensor:
    return permuted(x, [*(axis for axis in range(x.ndim) if axis not in axes), *axes])


def broadcast_to(x: Tensor, shape: Sequence[Any]) -> Tensor:
    if x.extents == tuple(shape):
        return x
    return compute(shape, lambda *at: x[broadcast_indices(at, x.extents)])


def _first(arrays: Sequence[Tensor]) -> Tensor:
    if not arrays:
        raise ShapeError("arrays is empty")
    return arrays[0]


def _listed(arrays: Sequence[Tensor]) -> str:
    return ", ".join(map(str, arrays))
