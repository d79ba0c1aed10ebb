"""The Hermitian eigenproblem."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tecgen.codegen.hints import Array, Batch, LaneProblem, Solver
from tecgen.codegen.lapack.problem import BLOCK, LapackProblem
from tecgen.codegen.lapack.vectors import normalize
from tecgen.codegen.scaling import excess, nan_unless, one_or_nan
from tecgen.frontend.tensors.tensor import Tensor
from tecgen.ir.dtypes import INT32, is_complex, real_part
from tecgen.ops.checks import require_one_of
from tecgen.ops.define import AnyArray, op
from tecgen.ops.linalg import jacobi, tridiagonal
from tecgen.ops.linalg.cotangents import (
    Cotangents,
    gaps,
    is_repeated,
    masked,
    nonzeros_by_column,
    or_zeros,
    skew,
    unless_phase_matters,
)
from tecgen.ops.linalg.define import MatrixFunction, cusolver_routine, form
from tecgen.ops.linalg.matrices import (
    as_matrices,
    columns,
    diagonal,
    hermitian_from_lower,
    rows,
    with_diagonal,
)
from tecgen.ops.linalg.ranges import MATRIX, normalized, or_nan, per_matrix, scaled

_MAX_JACOBI_ORDER = 4


class EighResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


@op("x")
def eigh(x: AnyArray, UPLO: str = "L") -> EighResult:
    """Eigenvalues, ascending, and eigenvectors, in columns, of Hermitian matrices.

    ``(..., n, n) -> (..., n), (..., n, n)``. Only the triangle that ``UPLO`` names is read.

    >>> a = np.array([[2.0, 1.0], [1.0, 2.0]])
    >>> values, vectors = tg.eigh(a)
    >>> values, np.allclose(a @ vectors, vectors * values)
    (array([1., 3.]), True)
    """
    return EighResult(*EIGH(as_hermitian(x, UPLO)))


@op("x")
def eigvalsh(x: AnyArray, UPLO: str = "L") -> AnyArray:
    """The eigenvalues of ``eigh`` alone: ``(..., n, n) -> (..., n)``.

    >>> tg.eigvalsh(np.array([[2.0, 1.0], [1.0, 2.0]]))
    array([1., 3.])
    """
    return EIGH(as_hermitian(x, UPLO))[0]


def as_hermitian(x: Tensor, triangle: str) -> Tensor:
    x = as_matrices(x)
    require_one_of(triangle.upper() if isinstance(triangle, str) else triangle, "UPLO", ("L", "U"))
    return hermitian_from_lower(x if triangle.upper() == "L" else x.mH)


def _in_lanes(problem: LaneProblem) -> None:
    problem.unroll(up_to=3)
    b, a = problem.lanes, problem.matrix()
    size = b.normalize(a, excess)
    vectors = b.identity(problem.rows, problem.rows, a.dtype) if problem.is_used(1) else None
    method = jacobi if problem.rows <= _MAX_JACOBI_ORDER else tridiagonal
    values = method.diagonalize(b, a, vectors)
    one = one_or_nan(values[0] * size)
    problem.store(0, lambda i: values[i] * size)
    if vectors is not None:
        problem.store(1, lambda i, j: vectors[i, j] * one)


def _by_lapack(problem: LapackProblem) -> None:
    k, order = problem.k, problem.rows
    a, values = problem.matrix(order, order), problem.vector(order, problem.real)
    length = 1 + 2 * order * order + (6 + BLOCK) * order
    integers = 3 + 5 * order
    work: list[Array | int] = [problem.vector(length), length]
    if problem.is_complex:
        work += [problem.vector(length, problem.real), length]
    work += [problem.vector(integers, INT32), integers]

    k.fill(a, problem.operand(0))
    size = normalize(k, a.flattened(), excess)
    converged = problem.call(
        "syevd", "V" if problem.is_used(1) else "N", "L", order, a, values, *work
    )
    one = nan_unless(converged & ~size.is_nan(), k.constant(1, problem.real))
    problem.store_vector(problem.results[0], values, size * one)
    if problem.is_used(1):
        problem.store(problem.results[1], a, one)


@cusolver_routine
def _syevd(solver: Solver, a: Batch, values: Batch, info: Batch) -> None:
    with_vectors, lower, n = 1, 0, a.item_shape[0]
    problem = with_vectors, lower, n, a, n, values
    solver.run(*problem, *solver.workspace(*problem), info, iterates=True)


def _on_gpu(a: Any) -> list[Any]:
    a, exponent, is_finite = normalized(a, MATRIX, np.finfo(a.dtype).maxexp // 4)
    vectors, values, info = _syevd([a.mT], (a.extents[-1:], real_part(a.dtype)))
    is_good = is_finite & (per_matrix(info) == 0)
    values = or_nan(is_good, scaled(values[..., None, :], exponent))[..., 0, :]
    return [values, or_nan(is_good, vectors.mT)]


def _pullback(g: Cotangents, factors: Sequence[Tensor], _: Tensor) -> list[Tensor]:
    w, v = factors
    g_w, g_v = or_zeros(g[0], w), g[1]
    if g_v is None:
        return [v * columns(g_w) @ v.mH]
    use = nonzeros_by_column(g_v)
    core = masked(rows(use) + columns(use), skew(along := v.mH @ g_v) / gaps(w))
    g_a = v @ with_diagonal(core, g_w) @ v.mH
    return [unless_phase_matters(g_a, diagonal(along).imag, g_v) if is_complex(v.dtype) else g_a]


EIGH = MatrixFunction(
    "eigh", reference=np.linalg.eigh, example=lambda x: x + x.conj().mT,
    forms=lambda a: [form(a, a.extents[-1], dtype=real_part(a.dtype)), form(a, *a.extents[-2:])],
    in_lanes=_in_lanes, lanes_up_to=(16, 96), lapack=_by_lapack, gpu=_on_gpu, pullback=_pullback,
    is_iterative=True, max_unthreaded_order=25, signless=(1,),
    kinks=lambda results, _: (results[0], is_repeated(results[0])),
)  # fmt: skip
