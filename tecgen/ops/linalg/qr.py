"""The QR decomposition."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tecgen.codegen.hints import Batch, LaneProblem, Solver
from tecgen.codegen.lapack.problem import BLOCK, LapackProblem
from tecgen.codegen.lapack.vectors import normalize_columns
from tecgen.codegen.scaling import nan_unless, one_or_nan
from tecgen.frontend.tensors.notation import compute
from tecgen.frontend.tensors.tensor import Tensor, mapped
from tecgen.ir.functions import CORRECTED
from tecgen.ir.graph import Form
from tecgen.ir.scalar import equal
from tecgen.ops.checks import require_one_of
from tecgen.ops.define import AnyArray, op
from tecgen.ops.elementwise import where
from tecgen.ops.linalg import householder, strip_qr
from tecgen.ops.linalg.cotangents import Cotangents, leading_columns, or_zeros, resolved
from tecgen.ops.linalg.define import MatrixFunction, cusolver_routine, form
from tecgen.ops.linalg.matrices import (
    as_matrices,
    columns,
    diagonal,
    hermitian_from_lower,
    upper_triangle,
)
from tecgen.ops.linalg.ranges import COLUMN, MATRIX, normalized, or_nan, peaks, scaled
from tecgen.ops.linalg.solve import solve
from tecgen.ops.shape import concatenate


class QRResult(NamedTuple):
    Q: Any
    R: Any


@op("x")
def qr(x: AnyArray, mode: str = "reduced") -> AnyArray:
    """``x = Q @ R``, with ``Q`` orthonormal, ``R`` upper triangular, and LAPACK's signs.

    ``(..., m, n) -> (..., m, r), (..., r, n)``, where ``r`` is ``min(m, n)``, or ``m`` for
    ``mode="complete"``. ``mode="r"`` returns ``R`` alone.

    >>> q, r = tg.qr(np.array([[3.0], [4.0]]))
    >>> q.T, r
    (array([[-0.6, -0.8]]), array([[-5.]]))
    """
    x = as_matrices(x)
    require_one_of(mode, "mode", ("reduced", "complete", "r"))
    factors = QR(x, mode=mode)
    return factors[0] if mode == "r" else QRResult(*factors)


def _forms(a: Tensor, *, mode: str) -> list[Form]:
    m, n = a.extents[-2:]
    inner = m if mode == "complete" else min(m, n)
    return [form(a, m, inner), form(a, inner, n)][mode == "r" :]


def _in_lanes(problem: LaneProblem, *, mode: str) -> None:
    b, a = problem.lanes, problem.matrix()
    sizes, largest = b.normalize_columns(a)
    factors, one = householder.QR(b, a), one_or_nan(largest)
    problem.store(-1, lambda i, j: factors.r(b, i, j) * sizes[j] * one)
    if mode != "r":
        q = factors.q(b, problem.rows if mode == "complete" else min(problem.rows, problem.columns))
        problem.store(0, lambda i, j: q[i, j] * one)


def _by_lapack(problem: LapackProblem, *, mode: str) -> None:
    if strip_qr.applies(problem.rows, problem.columns):
        factors = strip_qr.StripQr(problem, problem.results[-1])
        if mode != "r" and problem.is_used(0):
            factors.store_q(problem.results[0])
        return
    k, m, n = problem.k, problem.rows, problem.columns
    reflectors = min(m, n)
    basis = m if mode == "complete" else reflectors
    room = problem.matrix(m, max(n, basis))
    a = room.resized(m, n)
    sizes, tau = problem.vector(n, problem.real), problem.vector(reflectors)
    length = BLOCK * (max(n, basis) + BLOCK + 1)
    work = problem.vector(length)

    k.fill(a, problem.operand(0))
    one = nan_unless(~normalize_columns(k, a, sizes).is_nan(), k.constant(1, problem.real))
    problem.call("geqrf", m, n, a, tau, work, length)
    k.fill(
        problem.results[-1].transposed(),
        lambda j, i: k.at_least(j, i).select(a[i, j] * sizes[j], 0) * one,
    )
    if mode != "r":
        problem.call("orgqr", m, basis, reflectors, room, tau, work, length)
        problem.store(problem.results[0], room, one)


@cusolver_routine
def _geqrf(solver: Solver, a: Batch, tau: Batch, info: Batch) -> None:
    n, m = a.item_shape
    solver.run(m, n, a, m, tau, *solver.workspace(m, n, a, m), info)


@cusolver_routine
def _orgqr(solver: Solver, a: Batch, info: Batch, tau: Batch) -> None:
    (n, m), (k,) = a.item_shape, tau.item_shape
    solver.run(m, n, k, a, m, tau, *solver.workspace(m, n, k, a, m, tau), info)


def _reflect(solver: Solver, how: int, c: Batch, info: Batch, a: Batch, tau: Batch) -> None:
    from_the_left, (sides, m), (k,) = 0, c.item_shape, tau.item_shape
    if sides:
        problem = from_the_left, how, m, sides, k, a, m, tau, c, m
        solver.run(*problem, *solver.workspace(*problem), info)


@cusolver_routine
def _ormqr(solver: Solver, *buffers: Batch) -> None:
    _reflect(solver, 0, *buffers)


@cusolver_routine
def _ormqr_adjoint(solver: Solver, *buffers: Batch) -> None:
    _reflect(solver, solver.adjoint, *buffers)


class ReflectorsOnGpu:
    """``Q @ r``, for tall, finite matrices with columns of about 1. ``Q`` is square."""

    def __init__(self, a: Any) -> None:
        *self._reflectors, _ = _geqrf([a.mT], (a.extents[-1:], a.dtype))
        self.r = upper_triangle(self._reflectors[0].mT[..., : a.extents[-1], :])

    def q_times(self, x: Any) -> Any:
        """``x`` has a row for each column of ``r``."""
        *batch, n, sides = x.extents
        shape = (*batch, sides, self._reflectors[0].extents[-1])
        x = x.mT
        padded = compute(shape, lambda *at: where(at[-1] < n, x[at], 0))
        return _ormqr([padded, *self._reflectors])[0].mT

    def adjoint_times(self, x: Any) -> Any:
        return _ormqr_adjoint([x.mT, *self._reflectors])[0].mT


def _on_gpu(a: Any, *, mode: str) -> list[Any]:
    *batch, m, n = a.extents
    is_finite, basis = peaks(a, MATRIX) < math.inf, m if mode == "complete" else min(m, n)
    a, exponents, _ = normalized(a, COLUMN)
    packed, tau, _ = _geqrf([a.mT], ((min(m, n),), a.dtype))
    r = or_nan(is_finite, scaled(upper_triangle(packed.mT[..., :basis, :]), exponents))
    if mode == "r":
        return [r]
    room = compute((*batch, basis, m), lambda *at: where(at[-2] < n, packed[at], 0))
    return [or_nan(is_finite, _orgqr([room, tau])[0].mT), r]


def _pullback(g: Cotangents, factors: Sequence[Tensor], a: Tensor, *, mode: str) -> list[Tensor]:
    """NaN unless the leading ``min(m, n)`` columns are independent."""
    k = min(a.extents[-2:])
    q, r = (qr(a).Q if mode == "r" else factors[0][..., :k]), factors[-1][..., :k, :]
    g_q = None if mode == "r" else leading_columns(g[0], k, "Q", 'Use mode="reduced".')
    g_q, g_r = or_zeros(g_q, q), or_zeros(g[-1], factors[-1])[..., :k, :]
    if a.extents[-1] == k:
        return [_tall_pullback(g_q, g_r, q, r)]
    # The columns beyond the square are Q times the rest of R.
    g_rest = g_r[..., k:]
    g_square = _tall_pullback(g_q + a[..., k:] @ g_rest.mH, g_r[..., :k], q, r[..., :k])
    return [concatenate([g_square, q @ g_rest], axis=-1)]


def _tall_pullback(g_q: Any, g_r: Any, q: Any, r: Any) -> Any:
    turn = hermitian_from_lower(r @ upper_triangle(g_r).mH - g_q.mH @ q)
    return solve(_unless_dependent(r), (g_q + q @ turn).mH).mH


def _unless_dependent(r: Any) -> Any:
    """``r``, with NaN for a column that only rounding parts from the span of those before it."""
    pivots = resolved(columns(diagonal(r)), peaks(r, COLUMN))
    return mapped(lambda x, pivot: CORRECTED(equal(pivot, pivot), x, pivot), r, pivots)


QR = MatrixFunction(
    "qr", forms=_forms,
    reference=lambda a, mode: [np.linalg.qr(a, "r")] if mode == "r" else np.linalg.qr(a, mode),
    in_lanes=_in_lanes, lanes_up_to=(16, 32), lapack=_by_lapack, gpu=_on_gpu, pullback=_pullback,
    is_latency_bound=True, register_bytes=288,
)  # fmt: skip
