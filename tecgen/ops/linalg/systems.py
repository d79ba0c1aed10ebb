"""Matrices with right-hand sides, arranged so that one factorization serves all that share it."""

from __future__ import annotations

from typing import Any

import numpy as np

from tecgen.errors import ShapeError
from tecgen.frontend.tensors.shapes import broadcast_shapes, pad
from tecgen.frontend.tensors.tensor import Tensor
from tecgen.ir.index import product
from tecgen.ops.checks import require_axes
from tecgen.ops.linalg.matrices import as_matrices
from tecgen.ops.shape import broadcast_to, permuted


class System:
    """Matrices and right-hand sides, arranged for a primitive.

    ``x`` keeps only the batch axes along which it varies. Those along which it is shared come last
    in ``y``, so that one factorization serves them all.
    """

    def __init__(self, x: Tensor, y: Tensor, name: str = "x") -> None:
        require_axes(y, "y", 1)
        x = as_matrices(x.astype(np.result_type(x.dtype, y.dtype)), name)
        self._is_vector = y.ndim == 1
        y = (y[:, None] if self._is_vector else y).astype(x.dtype)
        if x.extents[-2] != y.extents[-2]:
            raise ShapeError(f"{name} has {x.extents[-2]} rows but y has {y.extents[-2]}")
        self._batch = batch = broadcast_shapes(x.extents[:-2], y.extents[:-2], what="batch shapes")
        self._own = own = pad(x.extents[:-2], len(batch))
        self._order = sorted(range(len(batch)), key=lambda axis: own[axis] != batch[axis])
        distinct = [size for size, whole in zip(own, batch, strict=True) if size == whole]
        self.x = x.reshape(*distinct, *x.extents[-2:])
        self.y = _batch_permuted(broadcast_to(y, batch + y.extents[-2:]), self._order)

    def for_sides(self, result: Tensor) -> Tensor:
        """A result that there is one of for each right-hand side, in the caller's shape."""
        result = _batch_permuted(result, [self._order.index(n) for n in range(len(self._order))])
        return result[..., 0] if self._is_vector else result

    def for_matrices(self, result: Tensor) -> Tensor:
        """A result that there is one of for each matrix, in the caller's shape."""
        core = result.extents[self.x.ndim - 2 :]
        return broadcast_to(result.reshape((*self._own, *core)), self._batch + core)


class SideBySide:
    """Sets all the right-hand sides that share a matrix side by side, as columns."""

    def __init__(self, a: Tensor, y: Tensor) -> None:
        own = a.ndim - 2
        self._batch, self._sides = y.extents[:own], (*y.extents[own:-2], y.extents[-1])
        self._order = [*range(own), y.ndim - 2, *range(own, y.ndim - 2), y.ndim - 1]

    def joined(self, x: Tensor) -> Any:
        return permuted(x, self._order).reshape((*self._batch, x.extents[-2], product(self._sides)))

    def split(self, x: Tensor) -> Tensor:
        x = x.reshape((*self._batch, x.extents[-2], *self._sides))
        return permuted(x, [self._order.index(axis) for axis in range(x.ndim)])


def _batch_permuted(x: Tensor, order: list[int]) -> Tensor:
    return permuted(x, [*order, *range(len(order), x.ndim)])


def finite_columns(y: Any) -> Any:
    return np.where(np.isfinite(y).all(0), y, np.nan)
