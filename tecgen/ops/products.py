"""Matrix, dot and cross products. Integers stay integers; float16 is computed in float32."""

from typing import Any

import numpy as np

from tecgen.errors import KindError, OptionError, ShapeError
from tecgen.frontend.tensors import context
from tecgen.frontend.tensors.notation import compute, fold, reduce_axis
from tecgen.frontend.tensors.shapes import broadcast_shapes, one_axis, pad
from tecgen.frontend.tensors.tensor import Tensor
from tecgen.ir.dtypes import DType, working
from tecgen.ir.scalar import Reducer
from tecgen.ops.checks import as_flag, require_axes, require_scalar
from tecgen.ops.define import AnyArray, op
from tecgen.ops.shape import broadcast_to, moved_last


def _alpha(value: Any) -> Any:
    if isinstance(value, bool) or not isinstance(value, int | float | complex):
        raise KindError(f"alpha must be a number, not {value!r}")
    if isinstance(value, int) and abs(value) >= 2**63:
        raise OptionError(f"alpha={value} does not fit in 64 bits")
    return None if value == 1 and not isinstance(value, complex) else np.array(value)


@op("x", "y", scalars={"alpha": _alpha})
def matmul(
    x: AnyArray,
    y: AnyArray,
    transpose_x: bool = False,
    transpose_y: bool = False,
    alpha: Any = 1.0,
    *,
    out: AnyArray = None,
) -> AnyArray:
    """``alpha * x @ y``: ``(..., m, k), (..., k, n) -> (..., m, n)``. Batch axes broadcast.

    A flag swaps the last two axes, and does not conjugate. A 1-D ``x`` is a row and a 1-D ``y`` a
    column, whose added axis is dropped; its flag turns it the other way, and keeps the axis.

    >>> tg.matmul(np.array([[1, 2], [3, 4]]), np.array([1, 1]))
    array([3, 7])
    """
    require_axes(x, "x", 1)
    require_axes(y, "y", 1)
    if as_flag(transpose_x, "transpose_x"):
        x = x[:, None] if x.ndim == 1 else x.mT
    if as_flag(transpose_y, "transpose_y"):
        y = y[None, :] if y.ndim == 1 else y.mT
    depth, height = x.extents[-1], y.extents[-min(y.ndim, 2)]
    if depth != height:
        would_fit = y.ndim > 1 and y.extents[-1] == depth
        advice = [f"Did you mean transpose_y={not transpose_y}?"] if would_fit else []
        raise ShapeError(f"x has {depth} columns but y has {height} rows", *advice)

    dtype = np.result_type(x.dtype, y.dtype)
    if alpha is None:
        return _contract(x, y, dtype).astype(dtype)
    require_scalar(alpha, "alpha")
    # Like a Python number, alpha can change the kind of the result but not its precision.
    dtype = np.result_type(dtype, alpha.dtype.type(0).item())
    scaled: Tensor = _contract(x, y, dtype) * alpha.astype(working(dtype))
    return scaled.astype(dtype)


def _contract(x: Tensor, y: Tensor, dtype: DType) -> Tensor:
    batch = broadcast_shapes(x.extents[:-2], y.extents[:-2], what="batch shapes")
    rows, columns = x.extents[-2:-1], y.extents[-2:][1:]
    x = broadcast_to(x.astype(working(dtype)), batch + x.extents[-2:])
    y = broadcast_to(y.astype(working(dtype)), batch + y.extents[-2:])
    k = reduce_axis(x.extents[-1])

    def element(*at: Any) -> Any:
        front, back = at[: len(batch + rows)], at[len(batch + rows) :]
        return fold(Reducer.SUM, x[*front, k] * y[*at[: len(batch)], k, *back], k)

    return compute(batch + rows + columns, element)


@op("x", "y")
def bmm(x: AnyArray, y: AnyArray, *, out: AnyArray = None) -> AnyArray:
    """A batch of matrix products, with no broadcasting: ``(b, m, k), (b, k, n) -> (b, m, n)``.

    >>> tg.bmm(np.ones((5, 2, 3)), np.ones((5, 3, 1)))[0]
    array([[3.],
           [3.]])
    """
    if x.ndim != 3 or y.ndim != 3:
        raise ShapeError("x and y must each have 3 axes", "Use tg.matmul for other shapes.")
    if x.extents[0] != y.extents[0]:
        raise ShapeError(f"x has {x.extents[0]} matrices but y has {y.extents[0]}")
    if x.extents[2] != y.extents[1]:
        raise ShapeError(f"x has {x.extents[2]} columns but y has {y.extents[1]} rows")
    return x @ y


@op("x", "y")
def dot(x: AnyArray, y: AnyArray, *, out: AnyArray = None) -> AnyArray:
    """The dot product of two vectors, not conjugated: ``(n,), (n,) -> ()``.

    >>> print(tg.dot(np.array([1, 2]), np.array([3, 4])))
    11
    """
    if x.ndim != 1 or y.ndim != 1:
        raise ShapeError(
            "x and y must each have 1 axis",
            "Use tg.matmul for matrices, or tg.vecdot for a batch of vectors.",
        )
    _require_same_length(x, y)
    return x @ y


@op("x", "y")
def vecdot(x: AnyArray, y: AnyArray, axis: int = -1) -> AnyArray:
    """The dot product along ``axis`` of each operand, ``x`` conjugated. Other axes broadcast.

    >>> tg.vecdot(np.array([[1, 2], [3, 4]]), np.array([10, 1]))
    array([12, 34])
    """
    x, y = (moved_last(v, [one_axis(axis, v.ndim)]) for v in (x, y))
    _require_same_length(x, y)
    dtype, shape = np.result_type(x.dtype, y.dtype), broadcast_shapes(x.extents, y.extents)
    x, y = (broadcast_to(v.astype(working(dtype)), shape) for v in (x, y))
    k = reduce_axis(shape[-1])
    total = compute(shape[:-1], lambda *at: fold(Reducer.SUM, x[*at, k].conj() * y[*at, k], k))
    return total.astype(dtype)


def _require_same_length(x: Tensor, y: Tensor) -> None:
    if x.extents[-1] != y.extents[-1]:
        raise ShapeError(f"x has length {x.extents[-1]} but y has length {y.extents[-1]}")


@op("x", "y")
def cross(
    x: AnyArray, y: AnyArray, axis: int | None = None, *, dim: Any = None, out: AnyArray = None
) -> AnyArray:
    """The cross product of the 3-vectors along ``axis``. Other axes broadcast.

    ``None`` is the first axis of length 3, with a warning if there is more than one.
    ``cross(a, a)`` is exactly 0.

    >>> tg.cross(np.array([1, 0, 0]), np.array([0, 1, 0]))
    array([0, 0, 1])
    """
    dtype, shape = np.result_type(x.dtype, y.dtype), broadcast_shapes(x.extents, y.extents)
    lengths = list(zip(pad(x.extents, len(shape)), pad(y.extents, len(shape)), strict=True))
    if axis is None:
        if (3, 3) not in lengths:
            raise ShapeError("x and y have no common axis of length 3")
        axis = lengths.index((3, 3))
        if shape.count(3) > 1:
            context.warn_on_each_call(
                f"cross: more than one axis of {shape} has length 3, and axis {axis} is used. "
                "Pass axis= to choose."
            )
    along = one_axis(axis, len(shape))
    if lengths[along] != (3, 3):
        raise ShapeError(f"axis={axis} must have length 3 in x and y, but has {lengths[along]}")
    x, y = (broadcast_to(v.astype(working(dtype)), shape) for v in (x, y))

    def element(*at: Any) -> Any:
        j, k = ((*at[:along], (at[along] + step) % 3, *at[along + 1 :]) for step in (1, 2))
        return (x[j] * y[k] - x[k] * y[j]).astype(dtype)

    return compute(shape, element)
