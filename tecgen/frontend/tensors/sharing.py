"""What a tensor that is passed to a function shares with its caller."""

from typing import Any

from tecgen.frontend.tensors import layouts
from tecgen.frontend.tensors.tensor import Tensor
from tecgen.ir import bounds


def is_written(x: Tensor) -> bool:
    return bool(x._place.storage.owner.version)


def like_an_argument(x: Tensor, is_scalar: bool, is_dense: bool, is_immutable: bool) -> None:
    """Gives a new tensor the ways of the array that it stands for."""
    x._is_array, x._place.storage.owner.is_immutable = not is_scalar, is_immutable
    x._place.storage.is_row_major = is_dense


def is_immutable(value: Any) -> bool:
    return isinstance(value, Tensor) and value._place.storage.owner.is_immutable


def is_row_major(value: Any) -> bool:
    return isinstance(value, Tensor) and layouts.is_dense(value._place)


def may_overlap(a: Any, b: Any) -> bool:
    if not isinstance(a, Tensor) or not isinstance(b, Tensor):
        return False
    x, y = a._place, b._place
    if x.storage.owner is not y.storage.owner:
        return False
    if x.storage is not y.storage or not (x.window and y.window):
        return True
    for axis in range(len(x.storage.shape)):
        (low, high), (other_low, other_high) = x.window.ends(axis), y.window.ends(axis)
        if bounds.proves(low - other_high - 1) or bounds.proves(other_low - high - 1):
            return False
    return True
