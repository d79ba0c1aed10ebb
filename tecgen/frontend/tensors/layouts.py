"""Whether NumPy's reshape would give a view or a copy, which decides where a write goes."""

from collections.abc import Iterator

import numpy as np

from tecgen.errors import KindError
from tecgen.frontend.tensors import context
from tecgen.frontend.tensors.storage import Derived, Owned, Place
from tecgen.ir import index as ix, scalar
from tecgen.ir.functions import MUL
from tecgen.ir.graph import Compute, Node
from tecgen.ir.index import Shape
from tecgen.runtime.arrays import HostArray


def reshape_shares(place: Place, shape: Shape, only_if_dense: bool) -> bool | Exception:
    """The answer, or the error to raise if it comes to matter but is not known."""
    if [n for n in shape if n != 1] == [n for n in place.shape if n != 1] and not only_if_dense:
        return True
    if not _is_row_major(place):
        return KindError(
            "whether this reshape is a view or a copy depends on NumPy's memory layout, and both "
            "it and its source are used after a write",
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
    return _is_row_major(place) and _with_the_same_strides(place).flags.c_contiguous


def _with_the_same_strides(place: Place) -> HostArray:
    """An array whose memory is never read."""
    dense = [*map(ix.estimate, ix.row_major_strides(place.storage.shape))]
    strides = [0] * len(place.shape) if place.window else dense
    for stride, walk in zip(dense, place.window.walks, strict=True) if place.window else ():
        if walk.step:
            strides[walk.axis] = stride * walk.step
    shape = [*map(ix.estimate, place.shape)]
    return np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), shape, strides)


def _is_row_major(place: Place) -> bool:
    if not isinstance(storage := place.storage, Owned):
        assert isinstance(storage, Derived)
        return is_dense(storage.parent)
    if storage.origin is None:
        return True
    return all(map(_keeps_the_order, scalar.postorder([storage.origin], _laid_out_like)))


def _laid_out_like(node: Node) -> Iterator[Node]:
    """NumPy orders a result as its operands are, except that of a matrix product."""
    if _inherits(node):
        assert isinstance(node, Compute)
        yield from (load.tensor for load in node.loads)


def _inherits(node: Node) -> bool:
    if not isinstance(node, Compute) or sum(size != 1 for size in node.shape) < 2:
        return False
    return not any(scalar.applies(reduction.source, MUL) for reduction in node.reductions)


def _keeps_the_order(node: Node) -> bool:
    if not _inherits(node):
        return node not in context.current().strided
    assert isinstance(node, Compute)
    for load in node.loads:
        moving = (ix.variables(index) for index in load.indices if ix.is_affine(index))
        order = [n for own in moving for n, axis in enumerate(node.axes) if axis in own]
        if order != sorted(order):
            return False
    return True
