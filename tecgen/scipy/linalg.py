"""``scipy.linalg``. Where SciPy raises for a matrix's numbers, that matrix gets NaN.

To overwrite an argument is only ever allowed, and never done.
"""

from typing import Any

import numpy as np

from tecgen.errors import KindError, OptionError, ShapeError
from tecgen.frontend.tensors import context
from tecgen.frontend.tensors.shapes import as_int
from tecgen.numpy.conversion import as_operand
from tecgen.numpy.functions import for_each
from tecgen.numpy.registry import require_default
from tecgen.ops.linalg import cholesky as factors, expm as exponential, triangular
from tecgen.ops.linalg.matrices import require_square
from tecgen.scipy.callbacks import run
from tecgen.scipy.methods import elimination
from tecgen.scipy.outcomes import pythons
from tecgen.scipy.table import replaces, scipys

__all__ = [
    "block_diag", "cho_factor", "cho_solve", "cholesky", "det", "eigh", "eigvalsh", "expm", "inv",
    "lstsq", "lu_factor", "lu_solve", "norm", "pinv", "qr", "solve", "solve_banded",
    "solve_triangular", "svd", "svdvals",
]  # fmt: skip
__getattr__ = scipys(__name__)
# The triangles that each structure has, and whether the other one mirrors the one that is read
_MIRRORED = {"sym": False, "symmetric": False, "her": True, "hermitian": True}
_DEFINITE = ("pos", "positive definite")
_BANDS = {
    "diagonal": (0, 0), "tridiagonal": (1, 1), "upper triangular": (0, None),
    "lower triangular": (None, 0), "banded": (None, None), "gen": (None, None),
    "general": (None, None), None: (None, None),
}  # fmt: skip


def _floats(*values: Any) -> list[Any]:
    """In the least of LAPACK's dtypes that holds them all."""
    context.current().hazards += np.linalg.LinAlgError, ValueError
    given = [*map(as_operand, values)]
    dtype = np.result_type(*(np.promote_types(x.dtype, np.float32) for x in given))
    return [x.astype(dtype) for x in given]


def _matrices(a: Any) -> Any:
    return as_operand(np.atleast_2d(*_floats(a)))


def _whole(a: Any, lower: bool, conjugates: bool = True) -> Any:
    """From one triangle."""
    half = np.tril(a, -1) if lower else np.triu(a, 1)
    diagonal = np.where(np.eye(a.shape[-1], dtype=bool), a.real if conjugates else a, 0)
    return half + (half.conj() if conjugates else half).mT + diagonal


def _structured(a: Any, structure: Any, lower: bool) -> Any:
    require_square(a, "a")
    if structure in (*_MIRRORED, *_DEFINITE):
        return _whole(a, lower, _MIRRORED.get(structure, True))
    if structure not in _BANDS:
        raise OptionError(f"assume_a={structure!r} is not a structure of matrices")
    below, above = _BANDS[structure]
    a = a if below is None else np.triu(a, -below)
    return a if above is None else np.tril(a, above)


def _transposed(a: Any, trans: Any) -> Any:
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise OptionError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    return a if trans in (0, "N") else a.mT if trans in (1, "T") else a.conj().mT


@replaces
def solve(
    a: Any,
    b: Any,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: Any = None,
    transposed: bool = False,
) -> Any:
    a, b = _floats(np.atleast_2d(as_operand(a)), np.atleast_1d(as_operand(b)))
    if transposed and a.dtype.kind == "c":
        raise KindError("transposed=True is for real matrices, as in SciPy")
    a = _transposed(_structured(a, assume_a, lower), int(transposed))
    if a.shape[-1] == 1 and b.ndim == 1:
        return b / a[..., 0]
    if assume_a in _DEFINITE:
        return factors.cholesky_solve(factors.cholesky(a), b)
    return np.linalg.solve(a, b)


@replaces
def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    a, b = _floats(a, b)
    is_lower = bool(lower) == (trans in (0, "N"))
    return triangular.solve_triangular(_transposed(a, trans), b, is_lower, bool(unit_diagonal))


@replaces
def inv(
    a: Any,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: Any = None,
    lower: bool = False,
) -> Any:
    a = _structured(_floats(a)[0], assume_a, lower)
    if assume_a in _DEFINITE:
        return factors.cholesky_solve(factors.cholesky(a), np.eye(a.shape[-1], dtype=a.dtype))
    return np.linalg.inv(a)


@replaces
def det(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    (a,) = _floats(a)
    return np.linalg.det(a.astype(np.promote_types(a.dtype, float)))


@replaces
def norm(
    a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False, check_finite: bool = True
) -> Any:
    a = as_operand(a)
    found = np.linalg.norm(a, ord, axis, keepdims)
    is_pythons = ord in {1: (None, 2), 2: (1, np.inf)}.get(a.ndim, ()) and a.dtype.char in "fdFD"
    return pythons(found.astype(float)) if is_pythons and axis is None and not keepdims else found


@replaces
def lstsq(
    a: Any,
    b: Any,
    cond: Any = None,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    lapack_driver: Any = None,
) -> Any:
    require_default("lapack_driver", lapack_driver, None, "gelsd", "gelss", "gelsy")
    a, b = _floats(a, b)
    x, squares, rank, values = np.linalg.lstsq(
        a, b, np.finfo(a.dtype).eps if cond is None else cond
    )
    if lapack_driver == "gelsy" or not squares.size:
        values = None if lapack_driver == "gelsy" else values
        return x, squares[:0].astype(x.dtype), pythons(rank.astype(int)), values
    return (
        x,
        squares[0] if b.ndim == 1 else squares,
        pythons(rank.astype(int)),
        values,
    )


@replaces
def pinv(
    a: Any,
    *,
    atol: Any = None,
    rtol: Any = None,
    return_rank: bool = False,
    check_finite: bool = True,
) -> Any:
    (a,) = _floats(a)
    share = max(a.shape[-2:]) * float(np.finfo(a.dtype).eps) if rtol is None else rtol
    if atol is not None:
        share = share + atol / np.maximum(np.linalg.svdvals(a)[0], np.finfo(a.dtype).tiny)
    found = np.linalg.pinv(a, share)
    return (found, np.linalg.matrix_rank(a, rtol=share)) if return_rank else found


@replaces
def eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    type: int = 1,
    check_finite: bool = True,
    subset_by_index: Any = None,
) -> Any:
    """With a ``b``, its Cholesky factor makes the problem an ordinary one."""
    require_default("type", type, 1)
    a, *others = (_whole(x, lower) for x in _floats(*(x for x in (a, b) if x is not None)))
    first, last = (
        (0, a.shape[-1] - 1)
        if subset_by_index is None
        else (as_int(x, "subset_by_index") for x in subset_by_index)
    )
    if subset_by_index is not None and not 0 <= first <= last < a.shape[-1]:
        raise OptionError(f"subset_by_index must be two places in order, below {a.shape[-1]}")
    if others:
        factor = factors.cholesky(*others)
        a = triangular.solve_triangular(
            factor, triangular.solve_triangular(factor, a, True).conj().mT, True
        )
    if eigvals_only:
        return np.linalg.eigvalsh(a)[..., first : last + 1]
    values, vectors = (x[..., first : last + 1] for x in np.linalg.eigh(a))
    return values, triangular.solve_triangular(factor.conj().mT, vectors) if others else vectors


@replaces
def eigvalsh(a: Any, b: Any = None, **options: Any) -> Any:
    return eigh(a, b, eigvals_only=True, **options)


@replaces
def svd(
    a: Any,
    full_matrices: bool = True,
    compute_uv: bool = True,
    overwrite_a: bool = False,
    check_finite: bool = True,
    lapack_driver: str = "gesdd",
) -> Any:
    require_default("lapack_driver", lapack_driver, "gesdd", "gesvd")
    (a,) = _floats(a)
    return (*np.linalg.svd(a, full_matrices),) if compute_uv else np.linalg.svdvals(a)


@replaces
def svdvals(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return np.linalg.svdvals(*_floats(a))


@replaces
def qr(
    a: Any,
    overwrite_a: bool = False,
    lwork: Any = None,
    mode: str = "full",
    pivoting: bool = False,
    check_finite: bool = True,
) -> Any:
    require_default("pivoting", pivoting, False)
    require_default("mode", mode, "full", "economic", "r")
    (a,) = _floats(a)
    if mode != "r":
        return (*np.linalg.qr(a, "complete" if mode == "full" else "reduced"),)
    r = np.linalg.qr(a, "r")
    return (np.concatenate([r, np.zeros_like(a[..., r.shape[-2] :, :])], -2),)


@replaces
def cholesky(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    return factors.cholesky(_matrices(a), not lower)


@replaces
def cho_factor(
    a: Any, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> Any:
    """As in LAPACK, the other triangle is that of ``a``."""
    a = _matrices(a)
    return factors.cholesky(a, not lower) + (np.triu(a, 1) if lower else np.tril(a, -1)), lower


@replaces
def cho_solve(
    c_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    factor, lower = c_and_lower
    factor, b = _floats(factor, b)
    return factors.cholesky_solve(factor, b, not lower)


@replaces
def lu_factor(a: Any, overwrite_a: bool = False, check_finite: bool = True) -> Any:
    return for_each(lambda a: run(elimination.factored, a), [_matrices(a)], "(m,n)->(m,n),(k)")


@replaces
def lu_solve(
    lu_and_piv: Any, b: Any, trans: int = 0, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    def one(lu: Any, pivots: Any, b: Any) -> Any:
        order, a = run(elimination.order_after, pivots), _transposed(lu, trans)
        x = triangular.solve_triangular(a, b if trans else b[order], True, not trans)
        x = triangular.solve_triangular(a, x, False, bool(trans))
        return x[np.argsort(order)] if trans else x

    (lu, b), side = _floats(lu_and_piv[0], b), "(n)" if np.ndim(b) == 1 else "(n,k)"
    return for_each(one, [lu, lu_and_piv[1], b], f"(n,n),(n),{side}->{side}")


@replaces
def solve_banded(
    l_and_u: Any,
    ab: Any,
    b: Any,
    overwrite_ab: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    (below, above), (ab, b) = (as_int(x, "l_and_u") for x in l_and_u), _floats(ab, b)
    if ab.ndim < 2 or min(below, above) < 0 or ab.shape[-2] != below + above + 1:
        raise ShapeError(
            f"ab is {ab}, which has not a row for each of {below} + {above} + 1 diagonals"
        )

    def one(ab: Any, b: Any) -> Any:
        n, padded = len(b), np.pad(ab, ((0, 0), (below, above)))
        rows = np.stack([padded[-1 - k, k : k + n] for k in range(len(ab))], 1)
        return run(elimination.solve_band, rows, b.reshape(n, -1), below).reshape(b.shape)

    side = "(n)" if b.ndim == 1 else "(n,k)"
    return for_each(one, [ab, b], f"(w,n),{side}->{side}")


@replaces
def expm(A: Any) -> Any:
    a = as_operand(np.atleast_2d(as_operand(A)))
    return exponential.expm(
        a.astype(np.promote_types(a.dtype, "f4" if a.dtype.kind in "fc" else float))
    )


@replaces
def block_diag(*arrs: Any) -> Any:
    blocks = [as_operand(np.atleast_2d(as_operand(x))) for x in arrs]
    batch = np.broadcast_shapes(*(x.shape[:-2] for x in blocks))
    shape = (sum(x.shape[axis] for x in blocks) for axis in (-2, -1))
    whole = np.zeros_like(blocks[0], np.result_type(*blocks), shape=(*batch, *shape))
    whole, row, column = as_operand(whole), 0, 0
    for x in blocks:
        whole[..., row : row + x.shape[-2], column : column + x.shape[-1]] = x
        row, column = row + x.shape[-2], column + x.shape[-1]
    return whole
