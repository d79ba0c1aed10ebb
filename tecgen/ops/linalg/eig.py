"""The general eigenproblem."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tecgen.codegen.hints import Array, LaneProblem, Value
from tecgen.codegen.lapack.problem import BLOCK, LapackProblem
from tecgen.codegen.lapack.vectors import along, normalize
from tecgen.codegen.scaling import excess, nan_unless, one_or_nan, power_near
from tecgen.frontend.tensors.tensor import Tensor
from tecgen.ir.dtypes import is_complex
from tecgen.ir.graph import Form
from tecgen.ops.define import AnyArray, op
from tecgen.ops.elementwise import where
from tecgen.ops.linalg import eigenpairs, schur
from tecgen.ops.linalg.cotangents import (
    Cotangents,
    is_repeated,
    masked,
    nan_if_any,
    nonzeros_by_column,
    or_zeros,
    resolved,
    unless_phase_matters,
)
from tecgen.ops.linalg.define import NOT_NEEDED, MatrixFunction, form
from tecgen.ops.linalg.eigenpairs import complex_of
from tecgen.ops.linalg.matrices import (
    as_matrices,
    columns,
    diagonal,
    identity,
    require_square,
    rows,
    with_diagonal,
)
from tecgen.ops.linalg.ranges import COLUMN, MATRIX, peaks
from tecgen.ops.linalg.solve import solve


class EigResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


@op("x")
def eig(x: AnyArray) -> EigResult:
    """Eigenvalues, in no set order, and eigenvectors of length 1, in columns. Both are complex.

    ``(..., n, n) -> (..., n), (..., n, n)``. For a real matrix, an eigenvalue is exactly real, or
    has a positive imaginary part and is followed by its conjugate.

    >>> a = np.array([[0.0, -1.0], [1.0, 0.0]])
    >>> values, vectors = tg.eig(a)
    >>> values.imag, np.allclose(a @ vectors, vectors * values)
    (array([ 1., -1.]), True)
    """
    x = as_matrices(x)
    require_square(x)
    return EigResult(*EIG(x))


@op("x")
def eigvals(x: AnyArray) -> AnyArray:
    """The eigenvalues of ``eig`` alone: ``(..., n, n) -> (..., n)``.

    >>> np.sort(tg.eigvals(np.array([[1.0, 5.0], [0.0, 2.0]])))
    array([1.+0.j, 2.+0.j])
    """
    x = as_matrices(x)
    require_square(x)
    return EIG(x)[0]


def _forms(a: Tensor) -> list[Form]:
    n, dtype = a.extents[-1], complex_of(a.dtype)
    return [form(a, n, dtype=dtype), form(a, n, n, dtype=dtype)]


def _in_lanes(problem: LaneProblem) -> None:
    b, a, z = problem.lanes, problem.matrix(), None
    if problem.is_used(1):
        b.assign(z := schur.padded(b, problem.rows, a.dtype), b.is_diagonal)
    # Balancing comes before the scaling to 1, which could flush what it would have lifted.
    outer = b.normalize(a, excess)
    schur.balance(b, a, z)
    inner = b.normalize(a)
    t, has_failed = schur.reduce(b, a, z)
    values, one = eigenpairs.eigenvalues(b, t), nan_unless(~has_failed, one_or_nan(outer * inner))
    problem.store(0, lambda i: values[i] * (inner * one) * outer)
    if z is not None:
        vectors = eigenpairs.eigenvectors(b, t, z, values)
        problem.store(1, lambda i, j: vectors[i, j] * one)


def _by_lapack(problem: LapackProblem) -> None:
    k, n, has_vectors = problem.k, problem.rows, problem.is_used(1)
    a, unused, length = (
        problem.matrix(n, n),
        problem.matrix(1, 1),
        (2 * BLOCK + 4) * n + BLOCK * (BLOCK + 1),
    )
    vectors = problem.matrix(n, n) if has_vectors else unused
    parts = [problem.vector(n) for _ in range(1 if problem.is_complex else 2)]
    work: list[Array | int] = [problem.vector(length), length]
    work += [problem.vector(2 * n, problem.real)] if problem.is_complex else []

    k.fill(a, problem.operand(0))
    size = normalize(k, a.flattened(), _beyond_geev)
    job = "V" if has_vectors else "N"
    converged = problem.call("geev", "N", job, n, a, *parts, unused, vectors, *work)
    one = nan_unless(converged & ~size.is_nan(), k.constant(1, problem.real))
    for i in along(k, parts[0]):
        value = parts[0][i] if problem.is_complex else parts[0][i].with_imag(parts[1][i])
        problem.results[0][i] = value * (size * one)
    if has_vectors and problem.is_complex:
        problem.store(problem.results[1], vectors, one)
    elif has_vectors:
        _store_pairs(problem, vectors, parts[1], one)


def _beyond_geev(peak: Value) -> Value:
    """``geev`` must find nothing to scale: in some builds it does not scale its results back."""
    power, reach = power_near(peak), 2.0 ** (np.finfo(peak.dtype).maxexp // 4)
    return power / power.maximum(1 / reach).minimum(reach)


def _store_pairs(problem: LapackProblem, packed: Array, imaginary: Array, one: Value) -> None:
    """LAPACK puts the two parts of a conjugate pair's vector in neighbouring columns."""
    k, out = problem.k, problem.results[1]
    for j in k.loop(problem.rows):
        # After a failure the values are not to be trusted, not even for indexing.
        is_first = (imaginary[j] > 0) & k.at_least(problem.rows - 2, j)
        is_second = (imaginary[j] < 0) & k.at_least(j, 1)
        real = k.as_index(is_second.select(k.number(j - 1), k.number(j)))
        imag = k.as_index(is_first.select(k.number(j + 1), k.number(j)))
        sign = (is_first.cast(problem.real) - is_second.cast(problem.real)) * one
        for i in k.loop(problem.rows):
            out[i, j] = (packed[i, real] * one).with_imag(packed[i, imag] * sign + 0)


def _pullback(g: Cotangents, results: Sequence[Any], a: Tensor) -> list[Tensor]:
    """``V⁻ᴴ core Vᴴ`` (Boeddeker et al., 2017). The diagonal term keeps each vector's length."""
    w, v = results
    g_w, g_v = or_zeros(g[0], w), g[1]
    if g_v is None:
        right = rows(g_w) * v.mH
    else:
        along_v = v.mH @ g_v
        turn = along_v - (v.mH @ v) * columns(diagonal(along_v).real)
        gaps = resolved(columns(w) - rows(w), peaks(columns(w), MATRIX))
        core = masked(columns(nonzeros_by_column(g_v)), turn / gaps.conj())
        right = with_diagonal(core, g_w) @ v.mH
    g_a = nan_if_any(_is_defective(a, w, v), solve(v.mH, right))
    if g_v is not None:  # a real vector stays real
        is_free = (w.imag != 0) | is_complex(a.dtype)
        g_a = unless_phase_matters(g_a, where(is_free, diagonal(along_v).imag, 0), g_v)
    return [g_a if is_complex(a.dtype) else g_a.real]


def _is_defective(a: Any, w: Any, v: Any) -> Any:
    """Which eigenvalues are ill-conditioned, and as near another as rounding can move them.

    The bound on that, ``eps |V⁻¹| |A| |V|``, does not grow for a matrix that is only badly scaled.
    """
    left = abs(solve(v, identity(v.extents[-2:], v.dtype))).mT
    reach = (left * (abs(a) @ abs(v))).sum(axis=COLUMN, keepdims=True)
    gap = resolved(columns(w) - rows(w), reach)
    is_alone = columns(nonzeros_by_column(gap != gap)) <= 1
    return ~is_alone & ~(peaks(left, COLUMN) < float(np.finfo(w.dtype).eps) ** -0.25)


EIG = MatrixFunction(
    "eig", forms=_forms, reference=np.linalg.eig, in_lanes=_in_lanes, lanes_up_to=(16, 96),
    lapack=_by_lapack, gpu=NOT_NEEDED, stays_in_threads=True, pullback=_pullback,
    is_iterative=True, max_unthreaded_order=32, signless=(0, 1), register_bytes=72,
    kinks=lambda results, _: (results[0], is_repeated(results[0])),
)  # fmt: skip
