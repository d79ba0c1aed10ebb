"""``numpy.linalg``. Where NumPy raises ``LinAlgError`` for a matrix, that matrix gets NaN."""

import math
from typing import Any

import numpy as np

from tecgen.errors import OptionError, ShapeError
from tecgen.frontend.tensors.shapes import as_int, several_axes
from tecgen.frontend.tensors.tensor import Tensor
from tecgen.ir.dtypes import FLOAT64
from tecgen.numpy.conversion import as_operand
from tecgen.numpy.registry import implements, require_default
from tecgen.ops.elementwise import where
from tecgen.ops.linalg import (
    cholesky,
    det,
    eig,
    eigh,
    inv,
    lstsq,
    matrix_rank,
    norms,
    pinv,
    qr,
    slogdet,
    solve,
    svd,
)
from tecgen.ops.linalg.matrices import as_matrices, hermitian_from_lower, identity, require_square


def _floats(*operands: Tensor) -> list[Tensor]:
    """NumPy computes in double precision if any operand is an integer."""
    dtype = np.result_type(*(x.dtype if x.dtype.kind in "fc" else FLOAT64 for x in operands))
    return [x.astype(dtype) for x in operands]


def _register_plain(op: Any) -> None:
    @implements(getattr(np.linalg, op.__name__))
    def plain(a: Tensor) -> Any:
        return op(*_floats(a))


for _op in (det.det, slogdet.slogdet, inv.inv, eig.eig, eig.eigvals, svd.svdvals):
    _register_plain(_op)


@implements(np.linalg.solve)
def _solve(a: Tensor, b: Tensor) -> Any:
    return solve.solve(*_floats(a, b))


@implements(np.linalg.cholesky)
def _cholesky(a: Tensor, /, *, upper: bool = False) -> Any:
    return cholesky.cholesky(*_floats(a), upper)


@implements(np.linalg.eigh)
def _eigh(a: Tensor, UPLO: str = "L") -> Any:
    return eigh.eigh(*_floats(a), UPLO.upper())


@implements(np.linalg.eigvalsh)
def _eigvalsh(a: Tensor, UPLO: str = "L") -> Any:
    return eigh.eigvalsh(*_floats(a), UPLO.upper())


@implements(np.linalg.qr)
def _qr(a: Tensor, mode: str = "reduced") -> Any:
    require_default("mode", mode, "reduced", "complete", "r")
    return qr.qr(*_floats(a), mode)


@implements(np.linalg.svd)
def _svd(
    a: Tensor, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    x = hermitian_from_lower(*_floats(a)) if hermitian else _floats(a)[0]
    return svd.svd(x, full_matrices) if compute_uv else svd.svdvals(x)


def _cutoff(rcond: Any, rtol: Any) -> Any:
    if rcond is not None and rtol is not None:
        raise OptionError("two tolerances were given, where one is needed")
    return rtol if rcond is None else rcond


@implements(np.linalg.pinv)
def _pinv(a: Tensor, rcond: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    return pinv.pinv(*_floats(a), _cutoff(rcond, rtol), hermitian)


@implements(np.linalg.matrix_rank)
def _matrix_rank(A: Tensor, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    if A.ndim < 2:
        return np.any(A != 0).astype(int)
    x = hermitian_from_lower(*_floats(A)) if hermitian else _floats(A)[0]
    if (limit := _cutoff(tol, rtol)) is None or (tol is None and not np.ndim(rtol)):
        return matrix_rank.matrix_rank(x, rtol)
    values = svd.svdvals(x)
    scale = values[..., :1] if tol is None else 1
    return np.count_nonzero(values > as_operand(limit)[..., None] * scale, -1)


@implements(np.linalg.lstsq)
def _lstsq(a: Tensor, b: Tensor, rcond: Any = None) -> Any:
    """The residuals' shape cannot follow the rank, so they are NaN where NumPy's are left out."""
    if a.ndim != 2 or b.ndim > 2:
        raise ShapeError(
            f"it takes one matrix and its right sides, not {a} and {b}", "Use tg.lstsq."
        )
    x, y = _floats(a, b)
    if isinstance(rcond, int | float) and rcond < 0:
        rcond = float(np.finfo(x.dtype).eps)
    fit = lstsq.lstsq(x, y, rcond, "gelsd")
    residuals = where(fit.rank == x.extents[1], np.atleast_1d(fit.residuals), math.nan)
    residuals = residuals if x.extents[0] > x.extents[1] else residuals[:0]
    return fit.solution, residuals, fit.rank.astype(np.int32), fit.singular_values


@implements(np.linalg.matrix_power)
def matrix_power(a: Tensor, n: int) -> Any:
    if a.ndim < 2:
        raise ShapeError(f"it takes matrices, not {a}")
    require_square(a, "a")
    base = np.linalg.inv(a) if (n := as_int(n, "n")) < 0 else a
    result = base if n else identity(a.extents, a.dtype)
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


@implements(np.linalg.norm)
def norm(x: Tensor, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    (x,), axes = _floats(x), several_axes(axis, x.ndim)
    if ord is None and (axis is None or len(axes) <= 2):
        return norms.vector_norm(x, axis, keepdims)
    if len(axes) == 1 and isinstance(ord, str):
        raise OptionError(f"ord={ord!r} is for matrices")
    return norms.norm(x, "fro" if ord in ("f", None) else ord, axes, keepdims)


@implements(np.linalg.vector_norm)
def vector_norm(x: Tensor, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    return norms.vector_norm(*_floats(x), axis, keepdims, ord)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Tensor, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return norms.matrix_norm(*_floats(x), keepdims, ord)


@implements(np.linalg.cond)
def cond(x: Tensor, p: Any = None) -> Any:
    x = as_matrices(_floats(x)[0])
    if p in (None, 2, -2):
        values = svd.svdvals(x)
        ratio = values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    else:
        ratio = matrix_norm(x, ord=p) * matrix_norm(inv.inv(x), ord=p)
    return where((ratio != ratio) & np.all(x == x, (-2, -1)), math.inf, ratio)


@implements(np.linalg.cross)
def cross(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Any:
    if (x1.extents[axis], x2.extents[axis]) != (3, 3):
        raise ShapeError(f"axis={axis} must have length 3 in {x1} and in {x2}")
    return np.cross(x1, x2, axis=axis)


@implements(np.linalg.diagonal, own=True)
def diagonal(x: Tensor, /, *, offset: int = 0) -> Any:
    return np.diagonal(x, offset, -2, -1)


@implements(np.linalg.trace)
def trace(x: Tensor, /, *, offset: int = 0, dtype: Any = None) -> Any:
    return np.trace(x, offset, -2, -1, dtype)
