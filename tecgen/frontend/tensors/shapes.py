"""Shape arithmetic, and the checks of axes that ops share."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tecgen.errors import KindError, ShapeError
from tecgen.frontend.tensors.sizes import as_index
from tecgen.ir.index import Index, Shape, Term


def as_int(value: Any, argument: str) -> int:
    if not isinstance(value, bool | np.bool_):
        try:
            return operator.index(value)
        except KindError:
            raise
        except TypeError:
            pass
    raise KindError(f"{argument} must be an integer, not {value!r}")


def as_size(value: Any, argument: str) -> Index:
    value = as_index(value)
    size = value if isinstance(value, Term) else as_int(value, argument)
    if isinstance(size, int) and size < 0:
        raise ShapeError(f"{argument} must not be negative, but is {size}")
    return size


def as_tuple(value: Any) -> tuple[Any, ...]:
    is_sequence = isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
    return tuple(value) if is_sequence else (value,)


def one_axis(axis: Any, ndim: int, argument: str = "axis") -> int:
    number = as_int(axis, argument)
    if not -ndim <= number < ndim:
        raise ShapeError(f"{argument}={number} is out of range for {ndim} axes")
    return number % ndim


def several_axes(axis: Any, ndim: int, argument: str = "axis") -> tuple[int, ...]:
    """``None`` is every axis. An entry of a list may itself hold a single integer."""
    if axis is None:
        return tuple(range(ndim))
    entries = (e[0] if isinstance(e, tuple) and len(e) == 1 else e for e in as_tuple(axis))
    axes = tuple(one_axis(entry, ndim, argument) for entry in entries)
    if len(set(axes)) < len(axes):
        raise ShapeError(f"{argument}={axis} names an axis twice")
    return axes


def broadcast_shapes(*shapes: Shape, what: str = "shapes") -> Shape:
    ndim = max(map(len, shapes), default=0)
    result = []
    for sizes in zip(*(pad(shape, ndim) for shape in shapes), strict=True):
        stretched = set(sizes) - {1}
        if len(stretched) > 1:
            raise ShapeError(f"the {what} {' and '.join(map(str, shapes))} do not broadcast")
        result.append(stretched.pop() if stretched else 1)
    return tuple(result)


def pad(shape: Shape, ndim: int) -> Shape:
    return (1,) * (ndim - len(shape)) + shape


def broadcast_indices(at: Sequence[Any], shape: Shape) -> tuple[Any, ...]:
    """Where a tensor of ``shape`` is read for the point ``at`` of a broadcast."""
    trailing = at[len(at) - len(shape) :]
    return tuple(0 if size == 1 else i for i, size in zip(trailing, shape, strict=True))
