"""Making tensors, and asking about them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tecgen.errors import KindError, OptionError
from tecgen.frontend.tensors import constants, shapes
from tecgen.frontend.tensors.notation import compute
from tecgen.frontend.tensors.shapes import as_int, as_size, as_tuple
from tecgen.frontend.tensors.sizes import as_index, for_user
from tecgen.frontend.tensors.tensor import Expr, Tensor, Traced, node_of
from tecgen.ir import index as ix
from tecgen.ir.dtypes import as_dtype, is_supported
from tecgen.numpy.conversion import as_operand, assignable, is_symbolic, leaves
from tecgen.numpy.registry import implements, require_default
from tecgen.ops.elementwise import where
from tecgen.runtime import arrays


def _fresh(x: Tensor) -> Tensor:
    return Tensor(node_of(x), is_array=True)


def _require_plain(order: Any, device: Any) -> None:
    require_default("order", order, None, "C", "K")
    require_default("device", device, None, "cpu")


@implements(np.asarray, np.asanyarray, own=True)
def asarray(
    a: Any, dtype: Any = None, order: Any = None, *, device: Any = None, copy: bool | None = None
) -> Any:
    _require_plain(order, device)
    if not _can_hold(a, dtype):
        return np.asarray(a, dtype, copy=copy)
    x = as_operand(a, dtype)
    if copy is False and x is not a and isinstance(a, Tensor):
        raise OptionError(f"copy=False, but {a} must be copied to become {x.dtype}")
    is_shared = x is a or (arrays.is_array(a) and not isinstance(a, np.generic))
    return x if is_shared and not copy else _fresh(x)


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
def ascontiguousarray(a: Tensor, dtype: Any = None) -> Tensor:
    dense = a.astype(a.dtype if dtype is None else dtype, copy=False)
    return dense.ravel().reshape(a.extents or (1,))  # type: ignore[no-any-return]


@implements(own=True)
def copy(a: Tensor, order: Any = "K") -> Tensor:
    _require_plain(order, None)
    return a.copy() if order == "C" else _fresh(a)


@implements(own=True)
def astype(x: Tensor, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Tensor:
    _require_plain(None, device)
    return x.astype(dtype, copy)


@implements(own=True)
def full(
    shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C", *, device: Any = None
) -> Any:
    _require_plain(order, device)
    if not _can_hold(fill_value, dtype):
        return np.full(shape, fill_value, dtype)
    sizes = tuple(as_size(size, "a size in shape") for size in as_tuple(shape))
    value = as_operand(fill_value, dtype)
    if not value.ndim and constants.is_literal(node_of(value)):
        return Tensor(constants.filled(sizes, value.item(), value.dtype), is_array=True)
    return _fresh(assignable(value, sizes, value.dtype))


@implements(own=True)
def full_like(
    a: Tensor, fill_value: Any, dtype: Any = None, order: Any = "K", subok: bool = True,
    shape: Any = None, *, device: Any = None,
) -> Any:  # fmt: skip
    dtype = a.dtype if dtype is None else dtype
    return full(a.extents if shape is None else shape, fill_value, dtype, order, device=device)


def _register_filled(name: str, value: int) -> None:
    @implements(getattr(np, name), own=True)
    def filled(shape: Any, dtype: Any = None, order: Any = "C", *, device: Any = None) -> Any:
        if not is_supported(np.dtype(dtype)):
            return getattr(np, name)(shape, dtype)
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
    _require_plain(None, device)
    return compute((N, N if M is None else M), lambda i, j: (i + k == j).astype(dtype))


@implements()
def identity(n: Any, dtype: Any = None) -> Any:
    return eye(n, dtype=np.dtype(dtype))


@implements()
def arange(
    start: Any, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None
) -> Any:
    """For bounds that are run-time sizes."""
    _require_plain(None, device)
    start, stop = (0, start) if stop is None else (start, stop)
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
    _require_plain(None, device)
    common = np.result_type(
        *(x if isinstance(x, int | float) else as_operand(x).dtype for x in (start, stop)), 1.0
    )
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
    return (points, where(as_operand(steps) > 0, step, np.nan)) if retstep else points


@implements()
def logspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10.0) -> Any:
    return np.power(base, linspace(start, stop, num, endpoint))


@implements()
def meshgrid(*xi: Tensor, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    require_default("indexing", indexing, "xy", "ij")
    places = [*range(len(xi))]
    if indexing == "xy":
        places[:2] = places[1::-1]
    lines = [
        x.reshape([-1 if axis == place else 1 for axis in range(len(xi))])
        for x, place in zip(xi, places, strict=True)
    ]
    return tuple(lines if sparse else np.broadcast_arrays(*lines))


def _register_question(original: Callable[..., Any]) -> None:
    """For a function that looks only at dtypes."""

    @implements(original, own=True)
    def answer(*args: Any, **kwargs: Any) -> Any:
        return original(
            *(np.empty(0, x.dtype) if isinstance(x, Tensor | Expr) else x for x in args), **kwargs
        )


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
def size(a: Tensor, axis: int | None = None) -> Any:
    return a.size if axis is None else for_user(a.extents[axis])


@implements(own=True)
def isscalar(element: Any) -> bool:
    return element.ndim == 0 if isinstance(element, Tensor) else bool(np.isscalar(element))


@implements(own=True)
def iterable(y: Any) -> bool:
    return y.ndim > 0 if isinstance(y, Tensor) else np.iterable(y)


@implements(own=True)
def broadcast_shapes(*args: Any) -> Any:
    given = (tuple(as_size(size, "a size") for size in as_tuple(shape)) for shape in args)
    return tuple(map(for_user, shapes.broadcast_shapes(*given)))
