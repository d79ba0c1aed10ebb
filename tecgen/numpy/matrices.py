"""``numpy.linalg``. Where NumPy raises ``LinAlgError`` for a matrix, that matrix gets NaN."""

import math
from typing import Any

import numpy as np

from tecgen.errors import KindError, OptionError, ShapeError
from tecgen.frontend.tensors.numbers import WeakNumber
from tecgen.frontend.tensors.shapes import as_int, several_axes
from tecgen.frontend.tensors.tensor import Tensor, is_number, node_of, raise_where
from tecgen.ir.dtypes import FLOAT16, FLOAT64, real_part, widest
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
    return cholesky.cholesky(_floats(a)[0], upper)


@implements(np.linalg.eigh)
def _eigh(a: Tensor, UPLO: str = "L") -> Any:
    return eigh.eigh(_floats(a)[0], UPLO.upper())


@implements(np.linalg.eigvalsh)
def _eigvalsh(a: Tensor, UPLO: str = "L") -> Any:
    return eigh.eigvalsh(_floats(a)[0], UPLO.upper())


@implements(np.linalg.qr)
def _qr(a: Tensor, mode: str = "reduced") -> Any:
    require_default("mode", mode, "reduced", "complete", "r")
    return qr.qr(_floats(a)[0], mode)


@implements(np.linalg.svd)
def _svd(
    a: Tensor, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    x = hermitian_from_lower(*_floats(a)) if hermitian else _floats(a)[0]
    return svd.svd(x, full_matrices) if compute_uv else svd.svdvals(x)


def _widened(x: Tensor) -> Tensor:
    """NumPy computes in double precision. Its cutoffs lie below the noise of anything less."""
    if x.dtype == FLOAT16:
        raise KindError("float16 is not supported, as in NumPy", "Convert it to float32.")
    return x.astype(widest(x.dtype))


def _noise(x: Tensor) -> Any:
    """The standard's cutoff, as a share of the largest singular value."""
    return max(as_matrices(x).extents[-2:]) * float(np.finfo(x.dtype).eps)


def _require_one_tolerance(*are_given: bool) -> None:
    if all(are_given):
        raise OptionError("two tolerances were given, where one is needed")


@implements(np.linalg.pinv)
def _pinv(a: Tensor, rcond: Any = None, hermitian: bool = False, *, rtol: Any = ...) -> Any:
    _require_one_tolerance(rcond is not None, rtol is not ...)
    (x,) = _floats(a)
    if rcond is None:
        rcond = 1e-15 if rtol is ... else _noise(x) if rtol is None else rtol
    return pinv.pinv(_widened(x), rcond, hermitian).astype(x.dtype)


@implements(np.linalg.matrix_rank)
def _matrix_rank(A: Tensor, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    _require_one_tolerance(tol is not None, rtol is not None)
    if A.ndim < 2:
        return WeakNumber(node_of(np.any(A != 0).astype(int)), (0, 1))
    x = hermitian_from_lower(*_floats(A)) if hermitian else _floats(A)[0]
    if A.dtype.kind in "fc":  # a rank cannot be NaN
        raise_where(x != x, np.linalg.LinAlgError, "a matrix that holds NaN has no rank")
    if tol is None and not np.ndim(rtol):
        return matrix_rank.matrix_rank(_widened(x), _noise(x) if rtol is None else rtol)
    values = svd.svdvals(_widened(x)).astype(x.real.dtype)
    limit = (
        as_operand(rtol)[..., None] * values[..., :1] if tol is None else as_operand(tol)[..., None]
    )
    return np.count_nonzero(values > limit, -1)


@implements(np.linalg.lstsq)
def _lstsq(a: Tensor, b: Tensor, rcond: Any = None) -> Any:
    """The residuals' shape cannot follow the rank, so they are NaN where NumPy's are left out."""
    if a.ndim != 2 or b.ndim > 2:
        raise ShapeError(
            f"it takes one matrix and its right sides, not {a} and {b}", "Use tg.lstsq."
        )
    x, y = _floats(a, b)
    dtype, real, x, y = x.dtype, real_part(x.dtype), _widened(x), _widened(y)
    # LAPACK takes its unit roundoff for a cutoff that is not between 0 and 1.
    if isinstance(rcond, Tensor):
        rcond = where((rcond > 0) & (rcond < 1), rcond.astype(FLOAT64), 2.0**-53)
    else:
        rcond = _noise(x) if rcond is None else rcond if 0 < rcond < 1 else 2.0**-53
    fit = lstsq.lstsq(x, y, rcond, "gelsd")
    residuals = where(fit.rank == x.extents[1], np.atleast_1d(fit.residuals), math.nan)
    residuals = residuals if x.extents[0] > x.extents[1] else residuals[:0]
    rank, values = fit.rank.astype(np.int32), fit.singular_values.astype(real)
    return fit.solution.astype(dtype), residuals.astype(real), rank, values


@implements(np.linalg.matrix_power, shares=True)
def matrix_power(a: Tensor, n: int) -> Any:
    if a.ndim < 2:
        raise ShapeError(f"it takes matrices, not {a}")
    require_square(a, "a")
    base = np.linalg.inv(a) if (n := as_int(n, "n")) < 0 else a
    if not n:
        return np.full_like(a, identity(a.extents, a.dtype))
    result = base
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
    if len(axes) == 1 and is_number(ord) and ord == 0:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    is_default = ord is None or (isinstance(ord, str) and ord == "f")
    return norms.norm(x, "fro" if is_default else ord, axes, keepdims)


@implements(np.linalg.vector_norm)
def vector_norm(x: Tensor, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    (x,) = _floats(x)
    if is_number(ord) and ord == 0:  # NaN counts as one
        return np.count_nonzero(x, axis, keepdims=keepdims).astype(real_part(x.dtype))
    return norms.vector_norm(x, axis, keepdims, ord)


@implements(np.linalg.matrix_norm)
def matrix_norm(x: Tensor, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return norms.matrix_norm(_floats(x)[0], keepdims, ord)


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


@implements()
def roots(p: Tensor) -> Any:
    if p.ndim != 1:
        raise ShapeError(f"p must be a vector, not {p}")
    if len(p) < 2:
        return np.zeros_like(p, FLOAT64, shape=0)
    problem = "the leading coefficient is 0, so the number of roots depends on the data"
    raise_where(p[0] == 0, OptionError, problem)
    row = -p[1:] / p[0]
    return np.linalg.eigvals(np.vstack([row, np.eye(len(row) - 1, len(row), dtype=row.dtype)]))
