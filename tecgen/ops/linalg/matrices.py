"""Checks of matrices, and the small formulas that decompositions share."""

from collections.abc import Sequence
from typing import Any

from tecgen.errors import KindError, ShapeError
from tecgen.frontend.tensors.notation import compute
from tecgen.frontend.tensors.tensor import Tensor
from tecgen.ir.dtypes import FLOAT16, FLOAT32, DType, inexact
from tecgen.ops.checks import require_axes
from tecgen.ops.elementwise import where

# LAPACK's integers have 32 bits, and its workspace is about 5 * min(m, n) ** 2.
_MAX_SHORT_SIDE = 20_000
_MAX_LONG_SIDE = 2**31 - 1 - 5 * _MAX_SHORT_SIDE**2


def as_matrices(x: Tensor, name: str = "x") -> Tensor:
    """``x`` in a dtype that can be factored, with matrices of a fixed size."""
    require_axes(x, name, 2)
    if x.dtype == FLOAT16:
        raise KindError(f"{name} is float16, which is too coarse to factor", "Use float32.")
    if not all(isinstance(size, int) for size in x.extents[-2:]):
        raise ShapeError(f"only the batch axes of {name} can have run-time sizes")
    if min(x.extents[-2:]) > _MAX_SHORT_SIDE or max(x.extents[-2:]) > _MAX_LONG_SIDE:
        raise ShapeError(f"the matrices of {name} are too large for LAPACK's 32-bit integers")
    return x.astype(inexact(x.dtype))


def is_empty(x: Tensor) -> bool:
    return 0 in x.extents[-2:]


def require_square(x: Tensor, name: str = "x") -> None:
    if x.extents[-1] != x.extents[-2]:
        raise ShapeError(f"{name} must be square, but is {x.extents[-2]} by {x.extents[-1]}")


def hermitian_from_lower(x: Tensor) -> Tensor:
    """The Hermitian matrices that have the lower triangle of ``x``."""
    require_square(x)

    def element(*at: Any) -> Any:
        *batch, i, j = at
        return where(i > j, x[at], where(i < j, x[*batch, j, i].conj(), x[at].real))

    return compute(x.extents, element)


def upper_triangle(x: Tensor) -> Tensor:
    return compute(x.extents, lambda *at: where(at[-2] <= at[-1], x[at], 0))


def zeros(shape: Sequence[Any], dtype: DType) -> Tensor:
    return compute(shape, lambda *_: dtype.type(0))


def identity(shape: Sequence[Any], dtype: DType) -> Tensor:
    return compute(shape, lambda *at: where(at[-1] == at[-2], 1, 0).astype(dtype))


def rows(v: Any) -> Any:
    """``v`` as a factor for the rows of a matrix."""
    return v[..., :, None]


def columns(v: Any) -> Any:
    """``v`` as a factor for the columns of a matrix."""
    return v[..., None, :]


def with_diagonal(x: Tensor, values: Any) -> Any:
    return where(identity(values.extents[-1:] * 2, FLOAT32) > 0, columns(values), x)


def diagonal(x: Tensor) -> Any:
    return compute(x.extents[:-1], lambda *at: x[*at, at[-1]])
