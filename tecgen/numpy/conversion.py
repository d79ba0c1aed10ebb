"""Numbers, arrays and nested lists as tensors."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from tecgen.errors import KindError, OptionError, RangeError, ShapeError
from tecgen.frontend.tensors import constants
from tecgen.frontend.tensors.numbers import WeakNumber, is_weak, of_size
from tecgen.frontend.tensors.sizes import Size
from tecgen.frontend.tensors.storage import Place, Storage
from tecgen.frontend.tensors.tensor import (
    Expr,
    Tensor,
    Traced,
    as_array,
    borrowed,
    is_scalar,
    mapped,
    raise_where,
    typed_scalar,
)
from tecgen.frontend.tensors.views import window_of
from tecgen.ir.dtypes import FLOAT64, DType, as_dtype, is_integer
from tecgen.ir.index import Shape, Term
from tecgen.ops.shape import broadcast_to, concatenate, stack
from tecgen.runtime import arrays

_MANY_ROWS = 6


def leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def is_symbolic(value: Any) -> bool:
    return isinstance(value, Traced | Size | Term)


def as_operand(value: Any, dtype: Any = None) -> Tensor:
    """Like ``np.asarray``: a tensor that has the dtype is returned as it is."""
    if isinstance(value, Expr):
        raise KindError("an element of tg.compute is not an array", "Use it in ufuncs and where.")
    if isinstance(value, Size):
        value = of_size(value.index)
    elif isinstance(value, Term):
        value = mapped(lambda: typed_scalar(value))
    elif arrays.is_array(value) and not isinstance(value, np.ndarray | np.generic):
        value = as_array(value, "an array")
    if isinstance(value, WeakNumber) and dtype is not None:
        if value.dtype.kind == "f":
            _require_room(Tensor(value.node), as_dtype(dtype))
        return value.fitted(as_dtype(dtype)).astype(dtype)
    if isinstance(value, Tensor):
        return value._as_array() if dtype is None else value.astype(dtype, copy=False)
    if any(map(is_symbolic, leaves(value))):
        return _assembled(value, dtype)
    if isinstance(value, np.ndarray):
        arrays.NUMPY.view(value, "an array")  # which refuses a masked one
        if dtype is None or value.dtype == dtype:
            return borrowed(value, constants.literal)
    array = np.asarray(value, dtype)
    return Tensor(constants.literal(array), True, array.flags.c_contiguous)


def require_storable(value: Any, dtype: DType) -> None:
    """For ``x[i] = value``. NumPy checks that a scalar fits a signed integer, but not an array."""
    if is_scalar(value) and not is_weak(value) and dtype.kind == "i":
        _require_room(as_operand(value), dtype)


def _require_room(x: Tensor, dtype: DType) -> None:
    if not is_integer(dtype) or x.dtype.kind not in "iuf" or np.can_cast(x.dtype, dtype):
        return
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    if is_integer(x.dtype):
        is_outside = (x < low) | (x > high)
    else:
        raise_where(x != x, OptionError, "cannot convert float NaN to integer")
        whole = np.trunc(x.astype(FLOAT64))
        is_outside = (whole < float(low)) | (whole >= float(high + 1))
    raise_where(is_outside, RangeError, f"a number does not fit in {dtype}")


def promoted(*values: Any) -> DType:
    """Their common dtype, to which a Python number gives only its kind."""
    return np.result_type(*map(for_promotion, values))


def for_promotion(value: Any) -> Any:
    """Its dtype, or for a Python number one of its type."""
    if isinstance(value, WeakNumber):
        return value.dtype.type(0).item()
    if is_weak(value):
        return 0 if isinstance(value, Size | Term) else value
    return value.dtype if isinstance(value, Expr) else as_operand(value).dtype


def joined_rows(items: Any) -> Tensor | None:
    """A long list as a tensor, if it is mostly the rows of others, as a compiled loop leaves it."""
    if not isinstance(items, list | tuple) or len(items) < _MANY_ROWS:
        return None
    if not any(map(_row_of, leaves(model := items[len(items) // 2]))):
        return None
    if isinstance(model, list | tuple):
        if not all(isinstance(x, list | tuple) and len(x) == len(model) for x in items):
            return None
        return stack([as_operand([*column]) for column in zip(*items, strict=True)], 1)  # type: ignore[no-any-return]

    def run_of(entry: tuple[int, Any]) -> Any:
        return (row := _row_of(entry[1])) and (row[0], row[1] - entry[0])

    parts = []
    for run, members in itertools.groupby(enumerate(items), run_of):
        numbers, own = zip(*members, strict=True)
        if run:
            parts.append(Tensor(Place(run[0]))[numbers[0] + run[1] : numbers[-1] + run[1] + 1])
        else:
            parts.append(as_operand([*own]))
    return concatenate(parts).copy()  # type: ignore[no-any-return]


def _row_of(x: Any) -> tuple[Storage, int] | None:
    window = x._place.window if isinstance(x, Tensor) else None
    if not window or not window.walks or type(number := window.walks[0].start) is not int:
        return None
    storage = x._place.storage
    return (storage, number) if window == window_of((number,), storage.shape) else None


def _assembled(nested: Any, dtype: Any) -> Tensor:
    if (whole := joined_rows(nested)) is not None:
        return whole if dtype is None else whole.astype(dtype)
    parts: dict[tuple[int, ...], Tensor] = {}

    def shape_of(value: Any, place: tuple[int, ...]) -> Shape:
        if not isinstance(value, list | tuple) or not value:
            if dtype is not None:
                require_storable(value, as_dtype(dtype))
            parts[place] = as_operand(value, dtype if is_weak(value) else None)
            return parts[place].extents
        shapes = {shape_of(item, (*place, n)) for n, item in enumerate(value)}
        if len(shapes) > 1:
            raise ShapeError(f"the items of a list differ in shape: {', '.join(map(str, shapes))}")
        return len(value), *shapes.pop()

    shape = shape_of(nested, ())
    common = np.result_type(*{x.dtype for x in parts.values()}) if dtype is None else dtype
    result = Tensor(constants.filled(shape, 0, as_dtype(common)), True, is_row_major=True)
    for place, part in sorted(parts.items(), key=lambda item: -len(item[0])):
        result[place] = part.astype(result.dtype, copy=False)
    return result


def as_stored(value: Any, dtype: DType) -> Tensor:
    """``value`` as NumPy would store it in an array of this dtype."""
    is_python = is_weak(value) or isinstance(value, list | tuple)
    is_real = is_python and all(promoted(leaf).kind != "c" for leaf in leaves(value))
    x = as_operand(value, dtype if is_real else None)
    if x.dtype.kind == "c" and dtype.kind not in "cb":
        raise KindError(f"assigning {x.dtype} to {dtype} would lose a part", "Assign its .real.")
    return x.astype(dtype, copy=False)


def assignable(value: Any, shape: Shape, dtype: DType) -> Tensor:
    """The same, broadcast to ``shape``."""
    x = as_stored(value, dtype)
    while x.ndim > len(shape) and x.extents[0] == 1:
        x = x[0]
    pairs = zip(reversed(x.extents), reversed(shape), strict=False)
    if x.ndim > len(shape) or any(own not in (1, wanted) for own, wanted in pairs):
        raise ShapeError(f"a value of shape {x.extents} cannot fill the shape {shape}")
    return broadcast_to(x.astype(dtype), shape)
