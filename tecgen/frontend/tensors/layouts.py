"""NumPy's memory order, which decides whether a reshape is a view, and so where a write goes.

A storage is known to be row-major, or nothing is known of it. NumPy lays a result out as its
operands are, so it is row-major if they are all in order.
"""

import numpy as np

from tecgen.errors import KindError
from tecgen.frontend.tensors.storage import Place
from tecgen.ir import index as ix
from tecgen.ir.index import Shape
from tecgen.runtime.arrays import HostArray


def reshape_shares(place: Place, shape: Shape, only_if_dense: bool) -> bool | Exception:
    """The answer, or the error to raise if it comes to matter but is not known."""
    if [n for n in shape if n != 1] == [n for n in place.shape if n != 1] and not only_if_dense:
        return True
    if not place.storage.is_row_major:
        return KindError(
            "whether this is a view or a copy depends on NumPy's memory layout, and both it and "
            "its source are used after a write",
            "Put .copy() before the reshape for a view of that copy, or after it for no view.",
        ).at_users_line()
    stand_in = _with_the_same_strides(place)
    if only_if_dense:
        return bool(stand_in.flags.c_contiguous)
    try:
        np.reshape(stand_in, [*map(ix.estimate, shape)], copy=False)
    except ValueError:
        return False
    return True


def is_dense(place: Place) -> bool:
    if not place.storage.is_row_major or place.window is None:
        return place.storage.is_row_major
    return bool(_with_the_same_strides(place).flags.c_contiguous)


def is_in_order(place: Place) -> bool:
    """Whether it is known that each axis has longer strides than the next."""
    if has_one_order(place.shape):
        return True
    walks = place.window.walks if place.window else ()
    axes = [walk.axis for walk in walks if walk.step and place.shape[walk.axis] != 1]
    return place.storage.is_row_major and axes == sorted(axes)


def has_one_order(shape: Shape) -> bool:
    return sum(size != 1 for size in shape) < 2


def _with_the_same_strides(place: Place) -> HostArray:
    """An array whose memory is never read."""
    dense = [*map(ix.estimate, ix.row_major_strides(place.storage.shape))]
    strides = [0] * len(place.shape) if place.window else dense
    for stride, walk in zip(dense, place.window.walks, strict=True) if place.window else ():
        if walk.step:
            strides[walk.axis] = stride * walk.step
    shape = [*map(ix.estimate, place.shape)]
    return np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), shape, strides)
