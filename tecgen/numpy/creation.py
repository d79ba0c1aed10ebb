"""Making tensors, and asking about them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tecgen.errors import KindError, OptionError
from tecgen.frontend.tensors import constants, shapes
from tecgen.frontend.tensors.notation import compute
from tecgen.frontend.tensors.numbers import is_weak
from tecgen.frontend.tensors.shapes import as_int, as_size, as_tuple
from tecgen.frontend.tensors.sharing import is_row_major
from tecgen.frontend.tensors.sizes import as_index, for_user
from tecgen.frontend.tensors.slices import slicer
from tecgen.frontend.tensors.tensor import Tensor, Traced, is_in_order, is_scalar, node_of, reshaped
from tecgen.ir import index as ix
from tecgen.ir.dtypes import as_dtype, is_supported
from tecgen.numpy.conversion import (
    as_operand,
    assignable,
    for_promotion,
    is_symbolic,
    leaves,
    promoted,
)
from tecgen.numpy.registry import implements, require_default
from tecgen.ops.elementwise import where
from tecgen.runtime import arrays


def _require_cpu(device: Any) -> None:
    require_default("device", device, None, "cpu")


def _fresh(x: Tensor, order: Any) -> Tensor:
    require_default("order", order, None, "C", "F", "K")
    if order == "F":
        return _fresh(x.T, "C").T
    return Tensor(node_of(x), True, order == "C" or is_in_order(x))


def _contiguous(x: Tensor, order: str) -> Tensor:
    """``x`` itself if it is in that order, and else a copy."""
    if order == "F":
        return _contiguous(x.T, "C").T
    return x if is_row_major(x) else reshaped(x, x.extents, only_if_dense=True)


@implements(np.asarray, np.asanyarray, own=True)
def asarray(
    a: Any, dtype: Any = None, order: Any = None, *, device: Any = None, copy: bool | None = None
) -> Any:
    _require_cpu(device)
    require_default("order", order, None, "C", "F", "K")
    if not _can_hold(a, dtype):
        return np.asarray(a, dtype, order, copy=copy)
    x = as_operand(a, dtype)
    is_shared = not is_scalar(a) and (
        x is a or (arrays.is_array(a) and x.dtype == as_operand(a).dtype)
    )
    is_laid_out = order in (None, "K") or is_row_major(x.T if order == "F" else x)
    if copy is False and not (is_shared and is_laid_out):
        raise OptionError(f"copy=False, but it may take a copy to make {x}")
    if copy or not is_shared:
        return _fresh(x, order)
    return x if is_laid_out else _contiguous(x, order)


def _can_hold(a: Any, dtype: Any) -> bool:
    """Text and objects stay NumPy's."""
    if any(map(is_symbolic, leaves(a))) or (arrays.is_array(a) and not isinstance(a, np.ndarray)):
        return True
    return is_supported(np.asarray(a, dtype).dtype)


@implements(own=True)
def array(
    object: Any, dtype: Any = None, *, copy: bool | None = True, order: Any = "K", ndmin: int = 0
) -> Any:
    x = asarray(object, dtype, order, copy=copy)
    return x[(None,) * (ndmin - x.ndim)] if ndmin > x.ndim else x


@implements(own=True)
def ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements(own=True)
def asfortranarray(a: Any, dtype: Any = None) -> Any:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements(own=True)
def copy(a: Tensor, order: Any = "K") -> Tensor:
    return _fresh(a, order)


@implements(own=True)
def astype(x: Tensor, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Tensor:
    _require_cpu(device)
    return x.astype(dtype, copy)


@implements(own=True)
def full(
    shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C", *, device: Any = None
) -> Any:
    _require_cpu(device)
    require_default("order", order, None, "C", "F")
    if not _can_hold(fill_value, dtype):
        return np.full(shape, fill_value, dtype, order)
    sizes = tuple(as_size(size, "a size in shape") for size in as_tuple(shape))
    value = as_operand(fill_value, dtype)
    if not value.ndim and constants.is_literal(node_of(value)):
        if order == "F":
            return full(sizes[::-1], value).T
        return Tensor(constants.filled(sizes, value.item(), value.dtype), True, is_row_major=True)
    return _fresh(assignable(value, sizes, value.dtype), order or "C")


@implements(own=True)
def full_like(
    a: Tensor, fill_value: Any, dtype: Any = None, order: Any = "K", subok: bool = True,
    shape: Any = None, *, device: Any = None,
) -> Any:  # fmt: skip
    dtype = a.dtype if dtype is None else dtype
    shape, is_kept = a.extents if shape is None else shape, order in (None, "K")
    made = full(shape, fill_value, dtype, "C" if is_kept else order, device=device)
    is_unknown = is_kept and isinstance(made, Tensor) and not is_in_order(a)
    return Tensor(node_of(made), is_array=True) if is_unknown else made


def _register_filled(name: str, value: int) -> None:
    @implements(getattr(np, name), own=True)
    def filled(shape: Any, dtype: Any = None, order: Any = "C", *, device: Any = None) -> Any:
        if not is_supported(np.dtype(dtype)):
            return getattr(np, name)(shape, dtype, order)
        return full(shape, value, np.dtype(dtype), order, device=device)

    @implements(getattr(np, f"{name}_like"), own=True)
    def filled_like(
        a: Tensor, dtype: Any = None, order: Any = "K", subok: bool = True, shape: Any = None,
        *, device: Any = None,
    ) -> Any:  # fmt: skip
        return full_like(a, value, dtype, order, subok, shape, device=device)


for _name, _value in (("zeros", 0), ("ones", 1), ("empty", 0)):
    _register_filled(_name, _value)


@implements()
def eye(N: Any, M: Any = None, k: int = 0, dtype: Any = float, *, device: Any = None) -> Tensor:
    _require_cpu(device)
    return compute((N, N if M is None else M), lambda i, j: (i + k == j).astype(dtype))


@implements()
def identity(n: Any, dtype: Any = None) -> Any:
    return eye(n, dtype=np.dtype(dtype))


@implements()
def arange(
    start: Any, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None
) -> Any:
    """For bounds that are run-time sizes, or integers from data."""
    _require_cpu(device)
    start, stop = (0, start) if stop is None else (start, stop)
    if any(isinstance(x, Tensor) and constants.value_of(node_of(x)) is None for x in (start, stop)):
        first, last = (as_operand(x) for x in (start, stop))
        if all(x.dtype.kind in "iu" and not x.ndim for x in (first, last)) and as_int(step, "step"):
            span = (last.astype(int) - first.astype(int)) * (1 if step > 0 else -1)
            places = compute(slicer().counted(node_of(span), abs(step)), lambda i: i * step)
            return (places + first.astype(int)).astype(int if dtype is None else dtype)
    start, stop = (
        as_int(x, "a bound") if isinstance(x, Traced) else as_index(x) for x in (start, stop)
    )
    if not all(isinstance(x, int | ix.Term) for x in (start, stop)) or not as_int(step, "step"):
        raise KindError("beside a run-time size, the bounds must be integers and the step not 0")
    length = ix.maximum(ix.ceil_div((stop - start) * (1 if step > 0 else -1), abs(step)), 0)
    return compute(length, lambda i: (start + i * step).astype(int if dtype is None else dtype))


@implements()
def linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, retstep: bool = False,
    dtype: Any = None, axis: int = 0, *, device: Any = None,
) -> Any:  # fmt: skip
    _require_cpu(device)
    common = promoted(start, stop, 1.0)
    first, last = (as_operand(x, common) for x in (start, stop))
    count, gap = as_size(num, "num"), last - first
    i = compute(count, lambda i: i)[(slice(None), *[None] * gap.ndim)]
    steps = count - 1 if endpoint else count
    step = gap / ix.maximum(steps, 1)
    points = i.astype(common) * step + first
    points = where((i == steps) & (i > 0), last, points) if endpoint else points
    if dtype is not None:
        points = (np.floor(points) if as_dtype(dtype).kind in "iu" else points).astype(dtype)
    points = np.moveaxis(points, 0, axis)
    if retstep and isinstance(steps, int) and steps <= 0:
        return points, np.nan
    return (points, where(as_operand(steps) > 0, step, np.nan)) if retstep else points


@implements()
def logspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10.0) -> Any:
    return np.power(base, linspace(start, stop, num, endpoint))


@implements(shares=True)
def meshgrid(*xi: Tensor, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    require_default("indexing", indexing, "xy", "ij")
    places = [*range(len(xi))]
    if indexing == "xy":
        places[:2] = places[1::-1]
    lines = [
        x.reshape([-1 if axis == place else 1 for axis in range(len(xi))])
        for x, place in zip(xi, places, strict=True)
    ]
    grids = lines if sparse else np.broadcast_arrays(*lines)
    return tuple(x.copy() if copy else x for x in grids)


def _register_question(original: Callable[..., Any]) -> None:
    """For a function that looks only at dtypes."""

    @implements(original, own=True)
    def answer(*args: Any, **kwargs: Any) -> Any:
        return original(*map(_stand_in, args), **kwargs)


def _stand_in(x: Any) -> Any:
    if not is_symbolic(x):
        return x
    return for_promotion(x) if is_weak(x) else np.empty(0, x.dtype)


for _question in (np.result_type, np.can_cast, np.iscomplexobj, np.isrealobj, np.common_type):
    _register_question(_question)


@implements(own=True)
def from_dlpack(x: Tensor, /, *, device: Any = None, copy: bool | None = None) -> Any:
    return asarray(x, device=device, copy=copy)


def _register_indices_from(original: Callable[..., Any]) -> None:
    @implements(original, own=True)
    def indices_from(arr: Tensor, *args: Any, **kwargs: Any) -> Any:
        return tuple(map(as_operand, original(np.broadcast_to(0, arr.extents), *args, **kwargs)))


for _from in (np.diag_indices_from, np.tril_indices_from, np.triu_indices_from):
    _register_indices_from(_from)


@implements(own=True)
def shape(a: Tensor) -> Any:
    return tuple(map(for_user, a.extents))


@implements(own=True)
def ndim(a: Tensor) -> int:
    return a.ndim


@implements(own=True)
def size(a: Tensor, axis: Any = None) -> Any:
    return for_user(ix.product([a.extents[n] for n in shapes.several_axes(axis, a.ndim)]))


@implements(own=True)
def isscalar(element: Any) -> bool:
    return is_scalar(element) or bool(np.isscalar(element))


@implements(own=True)
def iterable(y: Any) -> bool:
    return y.ndim > 0 if isinstance(y, Tensor) else np.iterable(y)


@implements(own=True)
def broadcast_shapes(*args: Any) -> Any:
    given = (tuple(as_size(size, "a size") for size in as_tuple(shape)) for shape in args)
    return tuple(map(for_user, shapes.broadcast_shapes(*given)))
