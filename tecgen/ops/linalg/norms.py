"""Norms. One that is representable is returned: nothing overflows or underflows on the way."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tecgen.errors import OptionError, ShapeError
from tecgen.frontend.tensors.notation import fold
from tecgen.frontend.tensors.shapes import several_axes
from tecgen.frontend.tensors.tensor import Tensor, elementwise
from tecgen.ir.dtypes import inexact, is_complex, real_part, widest, working
from tecgen.ir.functions import GAP
from tecgen.ir.scalar import Reducer
from tecgen.ops.checks import as_flag, require_axes, require_one_of
from tecgen.ops.define import AnyArray, op
from tecgen.ops.linalg.svd import svdvals
from tecgen.ops.reductions import reduce_over
from tecgen.ops.shape import moved_last

_MATRIX_ORDERS = ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


@op("x")
def norm(
    x: AnyArray,
    p: Any = "fro",
    axis: Any = None,
    keepdim: bool = False,
    *,
    keepdims: bool = False,
    out: AnyArray = None,
) -> AnyArray:
    """A vector norm over one axis, or a matrix norm over two.

    With ``axis=None``, a string ``p`` takes the last two axes (or the only one), and a number
    takes the last axis. See ``vector_norm`` and ``matrix_norm`` for the orders.

    >>> tg.norm(np.array([[3.0, 4.0], [5.0, 12.0]]), 2)
    array([ 5., 13.])
    """
    if axis is None:
        axes = tuple(range(x.ndim))[-2 if isinstance(p, str) else -1 :]
    elif len(axes := several_axes(axis, x.ndim)) not in (1, 2):
        raise ShapeError(f"axis={axis} must name one axis or two", "Use tg.vector_norm for more.")
    if len(axes) == 2:
        return _matrix_norm(x, p, axes, keepdim, "p")
    return _vector_norm(x, 2 if p == "fro" else _order(p, "p"), axes, keepdim)


@op("x")
def vector_norm(
    x: AnyArray, axis: Any = None, keepdims: bool = False, ord: float = 2, *, keepdim: bool = False
) -> AnyArray:
    """``sum(abs(x) ** ord) ** (1 / ord)`` over ``axis``, or over all of ``x``.

    An ``ord`` of 0 counts non-zeros; ±inf gives the largest or the smallest magnitude.

    >>> print(tg.vector_norm(np.array([3.0, -4.0]), ord=1))
    7.0
    """
    return _vector_norm(x, _order(ord, "ord"), several_axes(axis, x.ndim), keepdims)


@op("x")
def matrix_norm(
    x: AnyArray, keepdims: bool = False, ord: Any = "fro", *, keepdim: bool = False
) -> AnyArray:
    """The norm of each matrix: ``(..., m, n) -> (...)``.

    ``"fro"``; ``"nuc"``, the sum of the singular values; or the largest (the smallest, for a
    negative ``ord``) column sum (1), singular value (2) or row sum (inf).

    >>> print(tg.matrix_norm(np.array([[1.0, -2.0], [3.0, 4.0]]), ord=1))
    6.0
    """
    require_axes(x, "x", 2)
    return _matrix_norm(x, ord, (x.ndim - 2, x.ndim - 1), keepdims, "ord")


@op("x", "y")
def dist(x: AnyArray, y: AnyArray, p: float = 2) -> AnyArray:
    """The ``p``-norm of all of ``x - y``, which broadcast.

    >>> print(tg.dist(np.array([4.0, 5.0]), np.array([1.0, 1.0])))
    5.0
    """
    dtype = inexact(np.result_type(x.dtype, y.dtype))
    gap = elementwise(GAP, x.astype(working(dtype)), y.astype(working(dtype)))
    return _vector_norm(gap, _order(p, "p"), range(gap.ndim), False).astype(real_part(dtype))


@op("x")
def squared_l2_norm(x: AnyArray) -> AnyArray:
    """The sum of ``abs(x) ** 2`` over all of ``x``.

    >>> print(tg.squared_l2_norm(np.array([3.0, 4.0])))
    25.0
    """
    dtype = inexact(x.dtype)

    def add_squares(term: Any, axes: Sequence[Any]) -> Any:
        z = term.astype(widest(dtype))
        square = z.real * z.real + z.imag * z.imag if is_complex(dtype) else z * z
        return fold(Reducer.SUM, square, axes).astype(real_part(dtype))

    return reduce_over(x, range(x.ndim), False, add_squares)


def _order(p: Any, name: str) -> float:
    if isinstance(p, bool) or not isinstance(p, int | float) or math.isnan(p):
        raise OptionError(f"{name}={p!r} is not the order of a vector norm, which is a real number")
    return float(p)


def _vector_norm(x: Tensor, p: float, axes: Sequence[int], keep: Any) -> Tensor:
    x = x.astype(inexact(x.dtype))
    dtype = real_part(x.dtype)
    return reduce_over(x, axes, keep, lambda term, k: fold(Reducer.NORM, term, k, dtype, float(p)))


def _matrix_norm(x: Tensor, p: Any, axes: Sequence[int], keep: Any, name: str) -> Tensor:
    require_one_of(p, name, _MATRIX_ORDERS)
    if p == "fro":
        return _vector_norm(x, 2, axes, keep)
    dtype = inexact(x.dtype)
    matrices = moved_last(x, axes).astype(working(dtype))
    if p in ("nuc", 2, -2):
        sizes = svdvals(matrices)
    else:
        sizes = _vector_norm(matrices, 1, [x.ndim - (2 if abs(p) == 1 else 1)], False)
    order = 1 if p == "nuc" else math.copysign(math.inf, p)
    result = _vector_norm(sizes, order, [sizes.ndim - 1], False).astype(real_part(dtype))
    if not as_flag(keep, "keepdims"):
        return result
    return result.reshape([1 if axis in axes else size for axis, size in enumerate(x.extents)])
