"""Sums, products, means and extremes: over axes of a tensor, or over a ``reduce_axis``."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tecgen.errors import KindError, ShapeError
from tecgen.frontend.tensors import context
from tecgen.frontend.tensors.notation import compute, fold, is_reduce_axis, reduce_axis
from tecgen.frontend.tensors.shapes import as_tuple, several_axes
from tecgen.frontend.tensors.tensor import Expr, Tensor, typed_scalar, var_of
from tecgen.ir.dtypes import BOOL, INT64, DType, as_dtype, inexact, is_complex, is_integer, widest
from tecgen.ir.index import product
from tecgen.ir.scalar import Reducer
from tecgen.ops.checks import as_flag
from tecgen.ops.define import AnyArray, op

# (term, the reduce axes) -> their reduction
Reduction = Callable[[Any, Sequence[Any]], Any]


def reduce_over(x: Tensor, axes: Sequence[int], keep: Any, how: Reduction) -> Tensor:
    """``how`` applied over ``axes`` of ``x``. With ``keep`` they stay, with length 1."""
    summed = {axis: reduce_axis(x.extents[axis]) for axis in sorted(axes)}
    kept = [axis for axis in range(x.ndim) if as_flag(keep, "keepdims") or axis not in summed]

    def element(*at: Any) -> Any:
        indices = dict(zip(kept, at, strict=True)) | summed
        return how(x[tuple(indices[axis] for axis in range(x.ndim))], list(summed.values()))

    return compute([1 if axis in summed else x.extents[axis] for axis in kept], element)


def _reduce(x: Any, axis: Any, keep: Any, how: Reduction) -> Any:
    if isinstance(x, Tensor) and not is_reduce_axis(axis):
        return reduce_over(x, several_axes(axis, x.ndim), keep, how)
    return how(Expr(typed_scalar(x)), as_tuple(axis))


@op("x", elements=True)
def sum(
    x: AnyArray, axis: Any = None, keepdims: bool = False, *, dim: Any = None, keepdim: bool = False
) -> AnyArray:
    """The sum. Integers are added in 64 bits, and float32 is accurate at any length.

    >>> tg.sum(np.array([[1, 5], [3, 2]]), axis=1)
    array([6, 5])
    """

    def add(term: Any, axes: Sequence[Any]) -> Any:
        dtype = widest(term.dtype) if is_integer(term.dtype) else term.dtype
        return fold(Reducer.SUM, term.astype(dtype), axes)

    return _reduce(x, axis, keepdims, add)


@op("x")
def mean(
    x: AnyArray, axis: Any = None, keepdims: bool = False, *, dim: Any = None, keepdim: bool = False
) -> AnyArray:
    """The arithmetic mean; NaN of nothing. Integers become float64.

    >>> tg.mean(np.array([[1, 5], [3, 2]]), axis=1)
    array([3. , 2.5])
    """
    dtype = inexact(x.dtype)
    axes = several_axes(axis, x.ndim)
    count: Any = product([x.extents[axis] for axis in axes])
    # A kernel gets a captured array at run time, so it is not tied to one batch size.
    count = np.array(count, float) if isinstance(count, int) else count

    def average(term: Any, axes: Sequence[Any]) -> Any:
        return (fold(Reducer.SUM, term.astype(widest(dtype)), axes) / count).astype(dtype)

    return reduce_over(x, axes, keepdims, average)


@op("x", elements=True)
def prod(
    x: AnyArray,
    axis: Any = None,
    keepdim: bool = False,
    dtype: Any = None,
    *,
    input: AnyArray = None,
    dim: Any = None,
    keepdims: bool = False,
    out: AnyArray = None,
) -> AnyArray:
    """The product over ``axis``: an int, a list or array of them, or ``None`` for all.

    ``dtype`` casts before multiplying; integers default to int64. Floats are multiplied in
    float64, and nothing overflows or underflows on the way to a result that is representable.

    >>> tg.prod(np.array([[1, 5], [3, 2]]), axis=1)
    array([5, 6])
    """
    wanted = None if dtype is None else as_dtype(dtype)
    if wanted is not None and wanted == BOOL:
        raise KindError(f"dtype={dtype!r} is not a number type")

    def multiply(term: Any, axes: Sequence[Any]) -> Any:
        return fold(
            Reducer.PROD,
            term.astype(_product_dtype(term.dtype) if wanted is None else wanted),
            axes,
        )

    return _reduce(x, axis, keepdim, multiply)


def _product_dtype(dtype: DType) -> DType:
    return INT64 if is_integer(dtype) and np.can_cast(dtype, INT64) else dtype


def _extreme(reducer: Reducer) -> Reduction:
    def pick(term: Any, axes: Sequence[Any]) -> Any:
        result = fold(reducer, term, axes)
        if is_complex(term.dtype):
            raise KindError(f"{term.dtype} numbers have no order", "Use abs(x) or x.real.")
        if any(var_of(axis).extent == 0 for axis in axes):
            raise ShapeError(f"an axis of length 0 has no {reducer.value}imum")
        for axis in axes:
            context.require_not_negative(var_of(axis).extent - 1)
        return result

    return pick


@op("x", elements=True)
def max(
    x: AnyArray, axis: Any = None, keepdims: bool = False, *, dim: Any = None, keepdim: bool = False
) -> AnyArray:
    """The largest element, or NaN if there is one.

    >>> tg.max(np.array([[1, 5], [3, 2]]), axis=1)
    array([5, 3])
    """
    return _reduce(x, axis, keepdims, _extreme(Reducer.MAX))


@op("x", elements=True)
def min(
    x: AnyArray, axis: Any = None, keepdims: bool = False, *, dim: Any = None, keepdim: bool = False
) -> AnyArray:
    """The smallest element, or NaN if there is one.

    >>> tg.min(np.array([[1, 5], [3, 2]]), axis=1)
    array([1, 2])
    """
    return _reduce(x, axis, keepdims, _extreme(Reducer.MIN))
