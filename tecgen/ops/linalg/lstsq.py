"""Least squares."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tecgen.codegen.hints import Array, LaneProblem, RightSide, Value
from tecgen.codegen.lanes.lanes import Lanes, squared_magnitude
from tecgen.codegen.lapack.problem import LapackProblem
from tecgen.codegen.lapack.right_sides import RightSides
from tecgen.codegen.lapack.vectors import squared_length
from tecgen.codegen.scaling import nan_unless, times_ratio
from tecgen.frontend.tensors.tensor import Tensor, mapped
from tecgen.ir import functions as fn, index as ix
from tecgen.ir.dtypes import FLOAT32, FLOAT64, INT64, real_part
from tecgen.ir.graph import Form
from tecgen.ir.index import Index
from tecgen.ops import reductions
from tecgen.ops.checks import as_flag, require_one_of
from tecgen.ops.define import AnyArray, op
from tecgen.ops.elementwise import where
from tecgen.ops.linalg import householder, rank, ranked_qr, refinement
from tecgen.ops.linalg.cotangents import Cotangents, masked, nonzeros_by_column, or_zeros
from tecgen.ops.linalg.define import MatrixFunction, form
from tecgen.ops.linalg.matrices import columns, is_empty, zeros
from tecgen.ops.linalg.pinv import PINV, if_only_noise_is_cut, size_of
from tecgen.ops.linalg.ranges import COLUMN, normalized, or_nan, per_matrix, scaled
from tecgen.ops.linalg.svd import LapackSvd, through_singular_values
from tecgen.ops.linalg.systems import SideBySide, System, finite_columns


class LstsqResult(NamedTuple):
    solution: Any
    residuals: Any
    rank: Any
    singular_values: Any


@op("x", "y", scalars={"rcond": rank.checked_rcond})
def lstsq(
    x: AnyArray, y: AnyArray, rcond: Any = None, driver: str | None = None, refine: bool = False
) -> LstsqResult:
    """The shortest ``solution`` that minimises the length of ``x @ solution - y``.

    ``(..., m, n), (..., m, k) -> solution (..., n, k), residuals (..., k), rank (...)`` and
    ``singular_values``. Batch axes broadcast, and a 1-D ``y`` drops the ``k`` axis.
    ``residuals`` is always that length, squared.

    The drivers ``"gelsd"`` and ``"gelss"`` return the singular values, and the others none.
    ``"gels"`` judges each column against its own size, for badly scaled problems of full rank.
    ``refine`` improves a fit of full rank until it is the exact one for the given floats.

    >>> design = np.array([[1.0, 0.0], [1.0, 1.0], [1.0, 2.0]])
    >>> tg.lstsq(design, np.array([1.0, 3.0, 5.0])).solution
    array([1., 2.])
    """
    require_one_of(driver, "driver", (None, "gels", "gelsy", "gelsd", "gelss"))
    system, values = System(x, y), driver in ("gelsd", "gelss")
    x, y = system.x, system.y
    cutoff, is_whole = rank.cutoff(rcond, x), False
    if driver == "gels" and rcond is not None:  # it may keep what the singular values would not
        found = LSTSQ(x, y, cutoff, by_column=True, values=False)[2]
        is_whole = per_matrix(found) == min(x.extents[-2:])
    x = if_only_noise_is_cut(x, rcond, is_whole)
    results = LSTSQ(x, y, cutoff, by_column=driver == "gels", values=values)
    results += [] if values else [zeros((*x.extents[:-2], 0), real_part(x.dtype))]
    if as_flag(refine, "refine") and not is_empty(x):
        results[:2] = _refined(x, y, *results[:3])
    if is_empty(x):
        results[:2] = zeros(results[0].extents, x.dtype), reductions.sum((y.conj() * y).real, -2)
    return LstsqResult(*map(system.for_sides, results[:2]), *map(system.for_matrices, results[2:]))


def _refined(a: Tensor, y: Tensor, solution: Any, residuals: Any, found: Any) -> list[Any]:
    """The better values where the rank is full, with the derivatives of the plain ones."""
    is_full = (found == min(a.extents[-2:]))[(..., *[None] * (residuals.ndim - found.ndim))]
    stands = is_full & (residuals >= 0)
    better, misfit = refinement.refined(mapped(fn.FIXED, a), mapped(fn.FIXED, y))
    return [
        mapped(fn.STAND_IN, where(columns(stands), better, solution), solution),
        mapped(fn.STAND_IN, where(stands, misfit, residuals), residuals),
    ]


def _forms(a: Tensor, y: Tensor, rcond: Tensor, *, by_column: bool, values: bool) -> list[Form]:
    (m, n), k, real = a.extents[-2:], y.extents[-1], real_part(a.dtype)
    forms = [form(y, n, k), form(y, k, dtype=real), form(a, dtype=INT64)]
    return forms + [form(a, min(m, n), dtype=real)] * values


def _reference(a: Any, y: Any, rcond: Any, *, by_column: bool, values: bool) -> list[Any]:
    inverse, count = rank.reference(a, rcond, by_column)
    x = inverse @ finite_columns(y)
    return [x, (abs(a @ x - y) ** 2).sum(0), count] + [np.linalg.svdvals(a)] * values


def _in_lanes(problem: LaneProblem, *, by_column: bool, values: bool) -> None:
    factors = ranked_qr.QrInLanes(problem, problem.scalar(2), by_column, values)
    problem.store(2, lambda: factors.rank)
    if values:
        scale = nan_unless(factors.usable, factors.reference)
        problem.store(3, lambda j: factors.values[j] * scale)
    for side in problem.right_sides():
        _solve_in_lanes(side, factors)


def _solve_in_lanes(side: RightSide, factors: ranked_qr.QrInLanes) -> None:
    b, n, y = side.lanes, factors.short, side.vector()
    x = y
    if not factors.is_tall:
        x = b.tabulate((factors.long,), y.dtype, lambda i: b.number(0, y.dtype))
        b.assign(x.resized(n), lambda i: times_ratio(y[i], factors.reference, factors.sizes[i]))
    size = nan_unless(factors.usable, b.normalize(x))
    if factors.is_tall:
        factors.qr.apply_adjoint(b, x)
    misfit = b.variable(0, size.dtype)
    misfit.value = b.squared_length(x, n)

    given = b.tabulate((n,), x.dtype, x.read)
    substitute = householder.solve_upper if factors.is_tall else householder.solve_upper_adjoint
    substitute(b, factors.r, x, n)
    with b.if_any(factors.is_truncated), b.seldom():
        misfit.value = misfit.value + _solve_truncated(b, factors, given, x)

    if not factors.is_tall:
        factors.qr.apply(b, x)
    side.store_vector(
        0,
        lambda i: times_ratio(
            x[i], size, factors.sizes[i] if factors.is_tall else factors.reference
        ),
    )
    side.store_number(1, misfit.value * size * size)


def _solve_truncated(b: Lanes, factors: ranked_qr.QrInLanes, given: Array, x: Array) -> Any:
    """Replace ``x`` in the truncated lanes. Returns the squared length of what they leave out."""
    n, truncated = factors.short, factors.is_truncated
    weights, dropped = b.array((n,), x.dtype), b.variable(0, factors.values.dtype)
    for j in b.range(n):
        share = b.dot(factors.left.column(j), given)
        dropped.value = dropped.value + (~factors.counts(j)).select(squared_magnitude(share), 0)
        weights[j] = factors.inverted(j, share).conj()
    for i in b.spread(0, n):
        x[i] = truncated.select(b.dot(weights, factors.right.row(i)), x[i])
    return truncated.select(dropped.value, 0)


def _by_lapack(problem: LapackProblem, *, by_column: bool, values: bool) -> None:
    """All the right-hand sides that share this matrix are solved from one factorization."""
    k, sides = problem.k, RightSides(problem)
    factors = ranked_qr.QrByLapack(problem, problem.operand(2)(), sides.at_once, by_column)
    residuals, found = problem.results[1:3]
    found[()] = factors.rank
    if values:
        _store_singular_values(problem, factors)

    def weigh_row(i: Index, value: Value) -> Value:
        return times_ratio(value, factors.reference, factors.sizes[i])

    misfits = problem.vector(sides.at_once, FLOAT64)
    for block in sides.blocks():
        sides.load(block, factors.usable, None if factors.is_tall else weigh_row)
        with k.when(factors.usable):
            _solve_by_lapack(problem, factors, sides.c, block.stop - block.start, misfits)
        sides.store(block, lambda i: factors.sizes[i] if factors.is_tall else factors.reference)
        for j, group, side in sides.each(block):
            size = sides.sizes[j].cast(FLOAT64)
            residuals[(*group, side)] = (misfits[j] * size * size).cast(problem.real)


def _solve_by_lapack(
    problem: LapackProblem, factors: ranked_qr.QrByLapack, c: Array, width: Index, misfits: Array
) -> None:
    """Overwrite the right-hand sides in ``c`` with solutions, and store the squared residuals."""
    k, short, svd = problem.k, factors.short, factors.svd
    one, zero = problem.number(1), problem.number(0)
    if factors.is_tall:
        factors.multiply_by_q(c, width, adjoint=True)
    for j in k.loop(width):
        misfits[j] = squared_length(k, c.column(j), short)
    with k.when(factors.is_regular):
        how = "N" if factors.is_tall else problem.adjoint
        problem.call_blas("trsm", "L", "U", how, "N", short, width, one, factors.r, c)
    with k.otherwise():
        first, second = (svd.u, svd.vh) if factors.is_tall else (svd.vh, svd.u)
        how = problem.adjoint if factors.is_tall else "N"
        z = problem.matrix(short, ix.estimate(c.shape[1]))
        problem.call_blas("gemm", how, "N", short, width, short, one, first, c, zero, z)
        for j in k.loop(width):
            misfits[j] = misfits[j] + squared_length(k, z.column(j), k.as_index(factors.rank))
            factors.divide_by_singular_values(z.column(j))
        problem.call_blas("gemm", how, "N", short, width, short, one, second, z, zero, c)
    if not factors.is_tall:
        factors.multiply_by_q(c, width, adjoint=False)


def _store_singular_values(problem: LapackProblem, factors: ranked_qr.QrByLapack) -> None:
    svd = LapackSvd(problem, factors.short, factors.short, "N")
    converged = svd.factor(lambda a: factors.copy_r(a) & factors.usable)
    problem.store_vector(problem.results[3], svd.s, nan_unless(converged, factors.reference))


def _on_gpu(a: Any, y: Any, rcond: Any, *, by_column: bool, values: bool) -> list[Any]:
    f, sides, n = ranked_qr.QrOnGpu(a, rcond, by_column), SideBySide(a, y), min(a.extents[-2:])
    y = sides.joined(y)
    y = y if f.is_tall else scaled(y, f.reference - f.exponents.mT)
    y, exponent, is_finite = normalized(y, COLUMN)
    c = f.reflectors.adjoint_times(y) if f.is_tall else y
    cut = f.truncated(c[..., :n, :], values)
    z = where(cut.applies, cut.solution, f.substituted(c[..., :n, :]))
    misfit = (cut.left_out + ranked_qr.squares(c[..., n:, :], COLUMN)).astype(cut.left_out.dtype)

    x = (
        scaled(z, exponent - f.exponents.mT)
        if f.is_tall
        else scaled(f.reflectors.q_times(z), exponent - f.reference)
    )
    is_usable = cut.rank >= 0
    x, misfit = (or_nan(is_usable & is_finite, v) for v in (x, scaled(misfit, 2 * exponent)))
    singular_values = or_nan(is_usable, scaled(cut.values, f.reference))[..., 0]
    found = where(is_usable, cut.rank, 0)[..., 0, 0]
    return [sides.split(x), sides.split(misfit)[..., 0, :], found, singular_values][: 3 + values]


def _pullback(
    cotangents: Cotangents,
    results: Sequence[Tensor],
    a: Any,
    y: Tensor,
    rcond: Tensor,
    *,
    by_column: bool,
    values: bool,
) -> list[Tensor]:
    """The rule for ``pinv(a) @ y``, applied to vectors. Valid where the rank is constant."""
    of_values = through_singular_values(cotangents[3], a) if values else None
    g_solution, g_residuals = cotangents[:2]
    if g_solution is None and g_residuals is None:
        return [or_zeros(of_values, a)]
    sides = SideBySide(a, y)
    g = sides.joined(or_zeros(g_solution, results[0]))
    weight = sides.joined(columns(or_zeros(g_residuals, results[1])))
    use = columns(nonzeros_by_column(g)) + (weight != 0).astype(FLOAT32)
    x = masked(use, sides.joined(results[0]))
    # At full rank a projection is exactly zero, and its rounding errors would be magnified.
    (m, n), found = a.extents[-2:], results[2][..., None, None]
    misfit = where(found == m, 0, masked(use, sides.joined(y) - a @ x))

    terms = [] if of_values is None else [of_values]
    g_y: Any = None if g_residuals is None else 2 * weight * misfit
    if g_solution is not None:
        p: Any = PINV(a, rcond, by_column=by_column)[0]
        size = size_of(p)
        unit, pulled = p * (1 / size), p.mH @ g
        unreached = where(found == n, 0, g * size - p @ (a @ (g * size)))
        terms += [(misfit * size) @ (unit @ pulled).mH, (unit.mH @ x) @ unreached.mH]
        g_y = pulled if g_y is None else pulled + g_y
    return [sum(terms, -(g_y @ x.mH)), sides.split(g_y)]


LSTSQ = MatrixFunction(
    "lstsq", cores=(2, 2, 0), forms=_forms, reference=_reference,
    in_lanes=_in_lanes, lanes_up_to=(12, 40), lapack=_by_lapack, gpu=_on_gpu, pullback=_pullback,
    is_latency_bound=True, register_bytes=200,
)  # fmt: skip
