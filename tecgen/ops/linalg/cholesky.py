"""The Cholesky factorization.

Nothing in it can overflow, because every partial sum is bounded by the diagonal. A row whose
diagonal entry is nearly subnormal is first lifted, with its column, so that it loses no digits.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tecgen.codegen.hints import Batch, LaneProblem, Solver, Value
from tecgen.codegen.lanes.lanes import squared_magnitude
from tecgen.codegen.lapack.problem import LapackProblem
from tecgen.codegen.lapack.vectors import normalize
from tecgen.codegen.scaling import nan_unless
from tecgen.frontend.tensors.tensor import Tensor
from tecgen.ir.dtypes import BOOL, DType
from tecgen.ops.checks import as_flag
from tecgen.ops.define import AnyArray, op
from tecgen.ops.elementwise import where
from tecgen.ops.linalg import matrices
from tecgen.ops.linalg.define import MatrixFunction, cusolver_routine, form
from tecgen.ops.linalg.ranges import MATRIX, or_nan, peaks, per_matrix
from tecgen.ops.linalg.systems import System
from tecgen.ops.linalg.triangular import TRIANGULAR, solve_triangular


@op("x")
def cholesky(x: AnyArray, upper: bool = False) -> AnyArray:
    """The lower triangular ``L`` with ``x = L @ L.mH``, or with ``upper`` its adjoint.

    ``(..., n, n) -> (..., n, n)``. It reads only the triangle that it returns. A matrix that is
    not positive definite gives NaN.

    >>> tg.cholesky(np.array([[4.0, 2.0], [2.0, 10.0]]))
    array([[2., 0.],
           [1., 3.]])
    """
    x, upper = matrices.as_matrices(x), as_flag(upper, "upper")
    matrices.require_square(x)
    (factor,) = CHOLESKY(matrices.hermitian_from_lower(x.mT if upper else x))
    return factor.mT if upper else factor


@op("factor", "y")
def cholesky_solve(factor: AnyArray, y: AnyArray, upper: bool = False) -> AnyArray:
    """``inv(x) @ y``, given ``factor = cholesky(x, upper)``. Shapes are those of ``solve``.

    >>> factor = tg.cholesky(np.array([[4.0, 2.0], [2.0, 10.0]]))
    >>> tg.cholesky_solve(factor, np.array([8.0, 22.0]))
    array([1., 2.])
    """
    system = System(factor, y, "factor")
    matrices.require_square(system.x, "factor")
    lower = system.x.mH if as_flag(upper, "upper") else system.x
    (halfway,) = TRIANGULAR(lower, system.y, lower=True, unit=False)
    return system.for_sides(TRIANGULAR(lower.mH, halfway, lower=False, unit=False)[0])


def _reference(a: Any) -> list[Any]:
    try:
        return [np.linalg.cholesky(a)]
    except np.linalg.LinAlgError:
        return [np.nan]


def _lifting(dtype: DType) -> tuple[float, float]:
    """The diagonal entries that are too small, and the factor for their rows."""
    limits = np.finfo(dtype)
    return float(limits.tiny / limits.eps), float(1 / limits.eps)


def _lift(diagonal: Value) -> Value:
    least, factor = _lifting(diagonal.dtype)
    return (diagonal.real < least).select(diagonal.like(factor), 1)


def _in_lanes(problem: LaneProblem) -> None:
    problem.unroll(up_to=6)
    b, a, n = problem.lanes, problem.matrix(), problem.rows
    lifts = b.tabulate((n,), problem.real, lambda i: _lift(a[i, i]))
    is_definite = b.variable(True, BOOL)
    for j in b.main_loop(n):
        pivot = b.variable(0, problem.real)
        pivot.value = a[j, j].real * lifts[j] * lifts[j]
        for k in b.range(j):
            pivot.value = pivot.value - squared_magnitude(a[j, k])
        is_definite.value = is_definite.value & (pivot.value > 0) & (pivot.value < math.inf)
        root = pivot.value.sqrt()
        a[j, j], scale = root.cast(a.dtype), 1 / root
        for rows in b.tiles(j + 1, n):
            rests = [b.variable(0, a.dtype) for _ in rows]
            for rest, i in zip(rests, rows, strict=True):
                rest.value = a[i, j] * lifts[i] * lifts[j]
            for k in b.range(j):
                factor = -a[j, k].conj()
                for rest, i in zip(rests, rows, strict=True):
                    rest.value = a[i, k].multiply_add(factor, rest.value)
            for rest, i in zip(rests, rows, strict=True):
                a[i, j] = rest.value * scale
    b.assign(lifts, lambda i: nan_unless(is_definite.value, 1 / lifts[i]))
    problem.store(0, lambda i, j: b.is_at_least(i, j).select(a[i, j], 0) * lifts[i])


def _by_lapack(problem: LapackProblem) -> None:
    """LAPACK gets the transpose, so that every copy runs along rows."""
    k, n, read = problem.k, problem.rows, problem.operand(0)
    a, lifts = problem.matrix(n, n).transposed(), problem.vector(n, problem.real)
    for i in k.loop(n):
        lifts[i] = _lift(read(i, i))
    k.fill(a, lambda i, j: read(i, j) * lifts[i] * lifts[j])
    one = normalize(k, a.flattened(), lambda peak: nan_unless(peak < math.inf, peak.like(1)))
    is_definite = k.variable(problem.call("potrf", "U", n, a.transposed()))
    for i in k.loop(n):  # some implementations take a NaN pivot for a positive one
        is_definite.value = is_definite.value & (a[i, i].real > 0)
    one = nan_unless(is_definite.value, one)
    k.fill(problem.results[0], lambda i, j: k.at_least(i, j).select(a[i, j], 0) * (one / lifts[i]))


@cusolver_routine
def _potrf(solver: Solver, a: Batch, info: Batch) -> None:
    upper, n = 1, a.item_shape[0]
    solver.run(upper, n, a, n, *solver.workspace(upper, n, a, n), info)


def _on_gpu(a: Any) -> list[Any]:
    least, factor = _lifting(a.dtype)
    lifts = where(matrices.diagonal(a).real < least, factor, 1).astype(a.real.dtype)
    a = a * matrices.rows(lifts) * matrices.columns(lifts)
    is_finite = peaks(a, MATRIX) < math.inf
    packed, info = _potrf([where(is_finite, a, 0)])
    lower = matrices.upper_triangle(packed.mT).mT / matrices.rows(lifts)
    return [or_nan((per_matrix(info) == 0) & (peaks(lower, MATRIX) < math.inf), lower)]


def _pullback(g: Sequence[Tensor], factor: Sequence[Tensor], _: Tensor) -> list[Tensor]:
    """``L⁻ᴴ H L⁻¹``, where ``2 H`` mirrors the lower triangle of ``Lᴴ g`` (Murray, 2016)."""
    upper = factor[0].mH
    core = matrices.hermitian_from_lower(upper @ matrices.upper_triangle(g[0].mT).mT) * 0.5
    return [solve_triangular(upper, solve_triangular(upper, core).mH)]


CHOLESKY = MatrixFunction(
    "cholesky", forms=lambda a: [form(a, *a.extents[-2:])], reference=_reference,
    in_lanes=_in_lanes, lanes_up_to=(16, 96), lapack=_by_lapack, gpu=_on_gpu, pullback=_pullback,
    example=lambda x: x @ x.conj().mT + x.shape[-1] * np.eye(x.shape[-1]), register_bytes=392,
)  # fmt: skip
