"""The singular value decomposition."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tecgen.codegen.hints import Array, Batch, LaneProblem, Solver, Value
from tecgen.codegen.lanes.lanes import Lanes
from tecgen.codegen.lapack.problem import BLOCK, LapackProblem
from tecgen.codegen.lapack.vectors import normalize
from tecgen.codegen.scaling import nan_unless, one_or_nan, power_near
from tecgen.frontend.tensors.tensor import Tensor
from tecgen.ir.dtypes import BOOL, INT32, is_complex, real_part
from tecgen.ir.graph import Form
from tecgen.ir.index import estimate
from tecgen.ops.checks import as_flag
from tecgen.ops.define import AnyArray, op
from tecgen.ops.elementwise import where
from tecgen.ops.linalg import bidiagonal, householder, jacobi
from tecgen.ops.linalg.bidiagonal import Factors
from tecgen.ops.linalg.cotangents import (
    Cotangents,
    gaps,
    is_repeated,
    leading_columns,
    masked,
    nonzeros_by_column,
    or_zeros,
    over_singular_values,
    skew,
    unless_phase_matters,
    uses_extra_columns,
)
from tecgen.ops.linalg.define import MatrixFunction, cusolver_routine, form
from tecgen.ops.linalg.matrices import as_matrices, columns, diagonal, identity, rows, with_diagonal
from tecgen.ops.linalg.ranges import MATRIX, normalized, or_nan, peaks, per_matrix, scaled
from tecgen.ops.shape import concatenate

_MAX_JACOBI_ORDER = 7


class SVDResult(NamedTuple):
    U: Any
    S: Any
    Vh: Any


@op("x")
def svd(x: AnyArray, full_matrices: bool = False) -> SVDResult:
    """``x = U @ diag(S) @ Vh``, with ``S`` descending and ``U`` and ``Vh`` orthonormal.

    ``(..., m, n) -> (..., m, r), (..., r), (..., r, n)`` for ``r = min(m, n)``;
    ``full_matrices`` makes ``U`` and ``Vh`` square.

    >>> a = np.array([[3.0, 0.0], [0.0, -4.0]])
    >>> u, s, vh = tg.svd(a)
    >>> s, np.allclose(u * s @ vh, a)
    (array([4., 3.]), True)
    """
    x, full = as_matrices(x), as_flag(full_matrices, "full_matrices")
    return SVDResult(*SVD(x, full=full))


@op("x")
def svdvals(x: AnyArray) -> AnyArray:
    """The singular values, descending: ``(..., m, n) -> (..., min(m, n))``.

    >>> tg.svdvals(np.array([[3.0, 0.0], [0.0, -4.0]]))
    array([4., 3.])
    """
    return SVDVALS(as_matrices(x))[0]


def _forms(a: Tensor, *, full: bool = False) -> list[Form]:
    m, n = a.extents[-2:]
    r = min(m, n)
    s = form(a, r, dtype=real_part(a.dtype))
    return [form(a, m, m if full else r), s, form(a, n if full else r, n)]


def _scaled_tall(problem: LaneProblem) -> tuple[Array, Value]:
    """The matrix, or its transpose if it is wide, and what it was divided by."""
    a, limits = problem.matrix(), np.finfo(problem.dtype)
    # As large as its squares allow, which leaves the most room for small columns.
    lift = 2.0 ** (limits.maxexp // 2 - 14)
    least = float(limits.tiny) * lift
    size = problem.lanes.normalize(a, lambda peak: power_near(peak).maximum(least) * (1 / lift))
    return (a if problem.rows >= problem.columns else a.transposed()), size


def _by_jacobi(b: Lanes, a: Array, basis: int) -> Factors:
    """``basis`` is the number of columns of ``u``, or 0 for the values alone."""
    if not basis:
        return Factors(jacobi.orthogonalize(b, a, None), None, None)
    v = b.identity(a.shape[1], a.shape[1], a.dtype)
    values = jacobi.orthogonalize(b, a, v)
    # QR leaves the good singular vectors as they are, up to sign, and completes them to a basis.
    u = householder.QR(b, a).q(b, basis)
    b.assign(v, lambda i, j: (a[j, j].real < 0).select(-v[i, j], v[i, j]))
    return Factors(values, u, v)


def _factors(b: Lanes, a: Array, basis: int) -> Factors:
    long, short = map(estimate, a.shape)
    if short <= _MAX_JACOBI_ORDER:
        return _by_jacobi(b, a, basis)
    bases = [
        b.array(shape, a.dtype) if basis else None for shape in ((long, basis), (short, short))
    ]
    found = Factors(b.array((short,), real_part(a.dtype)), *bases)
    with b.rarely(left := bidiagonal.decompose(b, a, found)):
        b.assign(a, lambda i, j: left.select(a[i, j], 0))
        for x, careful in zip(found, _by_jacobi(b, a, basis), strict=True):
            if x is not None and careful is not None:
                b.assign(x, lambda *at: left.select(careful[at], x[at]))  # noqa: B023
    return found


def _values_in_lanes(problem: LaneProblem, result: int = 0) -> None:
    a, size = _scaled_tall(problem)
    values = _factors(problem.lanes, a, 0).values
    problem.store(result, lambda i: values[i] * size)


def _in_lanes(problem: LaneProblem, *, full: bool) -> None:
    if not problem.is_used(0) and not problem.is_used(2):
        _values_in_lanes(problem, result=1)
        return
    a, size = _scaled_tall(problem)
    values, u, v = _factors(problem.lanes, a, estimate(a.shape[0 if full else 1]))
    assert u is not None and v is not None
    one = one_or_nan(values[0] * size)
    problem.store(1, lambda i: values[i] * size)
    if problem.rows >= problem.columns:
        problem.store(0, lambda i, j: u[i, j] * one)
        problem.store(2, lambda i, j: v[j, i].conj() * one)
    else:
        problem.store(0, lambda i, j: v[i, j].conj() * one)
        problem.store(2, lambda i, j: u[j, i] * one)


class LapackSvd:
    """``a = u @ diag(s) @ vh`` for a tall matrix. ``job`` is LAPACK's: N, S or A."""

    def __init__(self, problem: LapackProblem, rows: int, columns: int, job: str) -> None:
        self._problem, self._job = problem, job
        self.a = problem.matrix(rows, columns)
        self.s = problem.vector(columns, problem.real)
        self.u = problem.matrix(*{"N": (1, 1), "S": (rows, columns), "A": (rows, rows)}[job])
        self.vh = problem.matrix(*((1, 1) if job == "N" else (columns, columns)))

        # The documented minimum for both routines, and room for blocking.
        square = 0 if job == "N" else columns * columns
        blocked = rows if job == "A" else min(rows, 2 * columns)
        length = 4 * square + 10 * columns + rows + BLOCK * (blocked + columns)
        self._work: list[Array | int] = [problem.vector(length), length]
        if problem.is_complex:
            reals = 7 * columns + (0 if job == "N" else 5 * square + 2 * rows * columns)
            self._work.append(problem.vector(reals, problem.real))
        self._integers = problem.vector(8 * columns, INT32)

    def factor(self, load: Callable[[Array], Value]) -> Value:
        """Factor what ``load`` puts in ``a``, if it says that is finite. Returns success.

        Divide and conquer is quicker but can fail to converge; QR iteration then takes over.
        """
        problem, k = self._problem, self._problem.k
        done = k.variable(k.constant(False, BOOL))
        common = (*self.a.shape, self.a, self.s, self.u, self.vh, *self._work)
        for attempt in k.loop(2):
            with k.when(~done.value), k.when(load(self.a)):
                with k.when(k.at_least(0, attempt)):
                    done.value = problem.call("gesdd", self._job, *common, self._integers)
                with k.otherwise():
                    done.value = problem.call("gesvd", self._job, self._job, *common)
        return done.value


def _scaled_svd(problem: LapackProblem, job: str, values: Array) -> tuple[LapackSvd, Value]:
    """Factor the matrix, or its transpose if it is wide. Also returns 1, or NaN on failure."""
    k, is_tall = problem.k, problem.rows >= problem.columns
    rows, columns = sorted((problem.rows, problem.columns), reverse=True)
    factors = LapackSvd(problem, rows, columns, job)
    size = k.variable(k.constant(0, problem.real))

    def load(a: Array) -> Value:
        k.fill(a if is_tall else a.transposed(), problem.operand(0))
        size.value = normalize(k, a.flattened())
        return ~size.value.is_nan()

    one = nan_unless(factors.factor(load), k.constant(1, problem.real))
    problem.store_vector(values, factors.s, size.value * one)
    return factors, one


def _by_lapack(problem: LapackProblem, *, full: bool) -> None:
    u, s, vh = problem.results
    factors, one = _scaled_svd(problem, "A" if full else "S", s)
    if problem.rows < problem.columns:
        u, vh = vh.transposed(), u.transposed()
    problem.store(u, factors.u, one)
    problem.store(vh, factors.vh, one)


@cusolver_routine
def _gesvd(
    solver: Solver, a: Batch, s: Batch, u: Batch, vh: Batch, info: Batch, sent: Batch
) -> None:
    """Needs m >= n. ``u`` with no columns asks for the values alone."""
    (n, m), width = a.item_shape, u.item_shape[0]
    job = "N" if not width else "S" if width == n else "A"
    work = *solver.workspace(m, n), solver.buffer(5 * n)
    solver.run(job, job, m, n, a, m, s, u, m, vh, n, *work, info, only=sent, iterates=True)


def _on_gpu(a: Any, *, full: bool) -> list[Any]:
    m, n = a.extents[-2:]
    if m >= n:
        return _tall_on_gpu(a, m if full else n)
    u, s, vh = _tall_on_gpu(a.mT, n if full else m)
    return [vh.mT, s, u.mT]


def _tall_on_gpu(a: Any, width: int) -> list[Any]:
    """By QR iteration, cuSOLVER's most robust method. A matrix of zeros is never sent."""
    (m, n), dtype = a.extents[-2:], a.dtype
    a, exponent, is_finite = normalized(a, MATRIX)
    is_sent = peaks(a, MATRIX) > 0
    outputs = [((n,), real_part(dtype)), ((width, m), dtype), ((n * bool(width), n), dtype)]
    _, s, *bases, info = _gesvd([a.mT, is_sent[..., 0, 0].astype(INT32)], *outputs)
    is_good = is_finite & (~is_sent | (per_matrix(info) == 0))
    s = or_nan(is_good, where(is_sent, scaled(s[..., None, :], exponent), 0))[..., 0, :]
    u, vh = (or_nan(is_good, where(is_sent, x, identity(x.extents[-2:], dtype))) for x in bases)
    return [u.mT, s, vh.mT]


def through_singular_values(g: Tensor | None, a: Tensor) -> Tensor | None:
    if g is None:
        return None
    u, _, vh = svd(a)
    return u * columns(g) @ vh  # type: ignore[no-any-return]


def _uses_null_vector(g: Tensor, count: int) -> bool:
    """A single extra column of a real basis is fixed up to its sign, so it has a derivative."""
    return g.extents[-1] == count + 1 and not is_complex(g.dtype) and uses_extra_columns(g, count)


def _through_null_vector(g: Tensor, v: Tensor, s: Tensor, u: Tensor) -> Any:
    """``a @ n = 0`` for the last column ``n`` of ``v``, so ``dn = -pinv(a) @ da @ n``."""
    along, use = g[..., -1:].mT @ v[..., :-1], nonzeros_by_column(g[..., -1:])
    weights = masked(columns(use), over_singular_values(along, columns(s), s[..., None, :1]))
    return -(u @ weights.mT) * v[..., -1:].mT


def _pullback(g: Cotangents, factors: Sequence[Tensor], a: Tensor, *, full: bool) -> list[Tensor]:
    """With ``1 / (s_j² - s_i²)`` split into partial fractions, so that nothing is squared."""
    r, advice = min(a.extents[-2:]), "Use full_matrices=False."
    u, s, v = factors[0][..., :r], factors[1], factors[2].mH[..., :r]
    g_u, g_v, g_s = g[0], None if g[2] is None else g[2].mH, or_zeros(g[1], s)
    if g_u is not None and _uses_null_vector(g_u, r):
        (rest,) = _pullback([g_u[..., :r], *g[1:]], factors, a, full=full)
        return [rest + _through_null_vector(g_u, factors[0], s, v).mT]
    if g_v is not None and _uses_null_vector(g_v, r):
        (rest,) = _pullback([*g[:2], g_v[..., :r].mT], factors, a, full=full)
        return [rest + _through_null_vector(g_v, factors[2].mT, s, u)]
    g_u, g_v = leading_columns(g_u, r, "U", advice), leading_columns(g_v, r, "V", advice)
    if g_u is None and g_v is None:
        return [u * columns(g_s) @ v.mH]

    g_u, g_v = or_zeros(g_u, u), or_zeros(g_v, v)
    use = nonzeros_by_column(g_u) + nonzeros_by_column(g_v)
    along_u, along_v = u.mH @ g_u, v.mH @ g_v
    turn_u, turn_v = skew(along_u), skew(along_v)
    core = (turn_u + turn_v) / gaps(s) + (turn_u - turn_v) / (columns(s) + rows(s))
    sizes = columns(s), s[..., None, :1]
    if is_complex(a.dtype):
        g_s = g_s + masked(use, over_singular_values(diagonal(turn_u - turn_v), 2 * s, s[..., :1]))
    g_a = u @ with_diagonal(masked(rows(use) + columns(use), core), g_s)
    if a.extents[-2] > r:
        g_a = g_a + masked(columns(use), over_singular_values(g_u - u @ along_u, *sizes))
    g_a = g_a @ v.mH
    if a.extents[-1] > r:
        g_a = g_a + u @ masked(columns(use), over_singular_values(g_v - v @ along_v, *sizes)).mH
    if is_complex(a.dtype):
        g_a = unless_phase_matters(g_a, diagonal(along_u + along_v).imag, g_u, g_v)
    return [g_a]


def _kinks(s: Any, a: Tensor) -> tuple[Tensor, Any]:
    """A singular value of 0 is its own negative repeated, unless the matrix is real and square."""
    if a.extents[-2] == a.extents[-1] and not is_complex(a.dtype):
        return s, is_repeated(s)
    return s, is_repeated(concatenate([s, -s], axis=-1))[..., : s.extents[-1]]


SVD = MatrixFunction(
    "svd", forms=_forms, reference=lambda a, full: np.linalg.svd(a, full),
    in_lanes=_in_lanes, lanes_up_to=(16, 96), lapack=_by_lapack, gpu=_on_gpu, pullback=_pullback,
    is_iterative=True, max_unthreaded_order=32, signless=(0, 2), register_bytes=200,
    kinks=lambda results, a: _kinks(results[1], a),
)  # fmt: skip
SVDVALS = MatrixFunction(
    "svdvals", forms=lambda a: _forms(a)[1:2], reference=lambda a: [np.linalg.svdvals(a)],
    in_lanes=_values_in_lanes, lanes_up_to=(16, 96), is_iterative=True,
    lapack=lambda problem: _scaled_svd(problem, "N", problem.results[0]),
    gpu=lambda a: [_tall_on_gpu(a if a.extents[-2] >= a.extents[-1] else a.mT, 0)[1]],
    pullback=lambda g, _, a: [through_singular_values(g[0], a)], register_bytes=200,
    kinks=lambda results, a: _kinks(results[0], a),
)  # fmt: skip
