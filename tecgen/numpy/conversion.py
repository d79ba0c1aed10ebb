"""Numbers, arrays and nested lists as tensors."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tecgen.errors import KindError, ShapeError
from tecgen.frontend.tensors import constants
from tecgen.frontend.tensors.numbers import WeakNumber, of_size
from tecgen.frontend.tensors.sizes import Size
from tecgen.frontend.tensors.tensor import (
    Expr,
    Tensor,
    Traced,
    as_array,
    borrowed,
    mapped,
    typed_scalar,
)
from tecgen.ir.dtypes import DType, as_dtype
from tecgen.ir.index import Shape, Term
from tecgen.ops.shape import broadcast_to
from tecgen.runtime import arrays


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
        return value.fitted(as_dtype(dtype)).astype(dtype)
    if isinstance(value, Tensor):
        return value._as_array() if dtype is None else value.astype(dtype, copy=False)
    if any(map(is_symbolic, leaves(value))):
        return _assembled(value, dtype)
    if isinstance(value, np.ndarray):
        arrays.NUMPY.view(value, "an array")  # which refuses a masked one
        if dtype is None or value.dtype == dtype:
            return borrowed(value, constants.literal)
    return Tensor(constants.literal(np.asarray(value, dtype)), is_array=True)


def promoted(*values: Any) -> DType:
    """Their common dtype, to which a Python number gives only its kind."""
    return np.result_type(*map(_kind, values))


def _kind(value: Any) -> Any:
    if isinstance(value, WeakNumber):
        return value.node.dtype.type(0).item()
    return value if type(value) in (int, float, complex) else as_operand(value).dtype


def _assembled(nested: Any, dtype: Any) -> Tensor:
    parts: dict[tuple[int, ...], Tensor] = {}

    def shape_of(value: Any, place: tuple[int, ...]) -> Shape:
        if not isinstance(value, list | tuple) or not value:
            parts[place] = as_operand(value)
            return parts[place].extents
        shapes = {shape_of(item, (*place, n)) for n, item in enumerate(value)}
        if len(shapes) > 1:
            raise ShapeError(f"the items of a list differ in shape: {', '.join(map(str, shapes))}")
        return len(value), *shapes.pop()

    shape = shape_of(nested, ())
    common = np.result_type(*{x.dtype for x in parts.values()}) if dtype is None else dtype
    result = Tensor(constants.filled(shape, 0, as_dtype(common)), is_array=True)
    for place, part in sorted(parts.items(), key=lambda item: -len(item[0])):
        result[place] = part.astype(result.dtype, copy=False)
    return result


def assignable(value: Any, shape: Shape, dtype: DType) -> Tensor:
    """``value`` as NumPy would store it in an array of this shape and dtype."""
    is_real = isinstance(value, WeakNumber | Size) and promoted(value).kind != "c"
    x = as_operand(value, dtype if is_real or isinstance(value, int | float) else None)
    if x.dtype.kind == "c" and dtype.kind not in "cb":
        raise KindError(f"assigning {x.dtype} to {dtype} would lose a part", "Assign its .real.")
    while x.ndim > len(shape) and x.extents[0] == 1:
        x = x[0]
    pairs = zip(reversed(x.extents), reversed(shape), strict=False)
    if x.ndim > len(shape) or any(own not in (1, wanted) for own, wanted in pairs):
        raise ShapeError(f"a value of shape {x.extents} cannot fill the shape {shape}")
    return broadcast_to(x.astype(dtype), shape)
