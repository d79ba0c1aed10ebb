"""The pseudo-inverse."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tecgen.codegen.hints import LaneProblem
from tecgen.codegen.lapack.problem import LapackProblem
from tecgen.codegen.lapack.vectors import along
from tecgen.codegen.scaling import nan_unless
from tecgen.frontend.tensors import constants
from tecgen.frontend.tensors.tensor import Tensor, mapped, node_of
from tecgen.ir import functions as fn
from tecgen.ir.dtypes import real_part
from tecgen.ops.checks import as_flag
from tecgen.ops.define import AnyArray, op
from tecgen.ops.elementwise import where
from tecgen.ops.linalg import rank, ranked_qr
from tecgen.ops.linalg.cotangents import nan_if_any
from tecgen.ops.linalg.define import MatrixFunction, form
from tecgen.ops.linalg.matrices import (
    as_matrices,
    columns,
    hermitian_from_lower,
    identity,
    is_empty,
)
from tecgen.ops.linalg.norms import vector_norm
from tecgen.ops.linalg.ranges import exponent_of, or_nan, scaled
from tecgen.ops.linalg.svd import svdvals


@op("x", scalars={"rcond": rank.checked_rcond})
def pinv(
    x: AnyArray, rcond: Any = None, hermitian: bool = False, *, out: AnyArray = None
) -> AnyArray:
    """The Moore-Penrose pseudo-inverse: ``(..., m, n) -> (..., n, m)``.

    ``rcond`` defaults to ``eps * (min(m, n) + sqrt(max(m, n)))``. With ``hermitian``, only the
    lower triangle is read.

    >>> tg.pinv(np.array([[3.0], [4.0]]))
    array([[0.12, 0.16]])
    """
    x = as_matrices(x)
    if as_flag(hermitian, "hermitian"):
        x = hermitian_from_lower(x)
    return PINV(if_only_noise_is_cut(x, rcond), rank.cutoff(rcond, x), by_column=False)[0]


def if_only_noise_is_cut(x: Tensor, rcond: Tensor | None, is_whole: Any = False) -> Any:
    """``x``, with NaN for its derivatives if ``rcond`` drops a singular value that matters.

    The rules take what is dropped for 0, and err by its ratio to the least value that is kept.
    """
    if rcond is None or is_empty(x):
        return x
    eps = float(np.finfo(x.dtype).eps)
    noise = eps * sum(x.extents[-2:])
    if (known := constants.value_of(node_of(rcond))) is not None and (known <= noise).all():
        return x
    s = columns(svdvals(mapped(fn.FIXED, x)))
    is_kept = rank.counts(s, s[..., :1], rank.cutoff(rcond, x)) | is_whole
    least = where(is_kept, s, math.inf).min(axis=-1, keepdims=True)
    matters = ~is_kept & (s > least * math.sqrt(eps)) & (s > s[..., :1] * noise)
    return mapped(fn.STAND_IN, x, nan_if_any(matters, x))


def _in_lanes(problem: LaneProblem, *, by_column: bool) -> None:
    """For a tall matrix, the adjoint of the result is ``Q @ pinv(R)ᴴ``."""
    b = problem.lanes
    factors = ranked_qr.QrInLanes(problem, problem.scalar(1), by_column, values=False)
    n, inverse = factors.short, factors.inverse
    with b.if_any(factors.is_truncated), b.seldom():
        first, second = factors.right, factors.left
        first, second = (first, second) if factors.is_tall else (second, first)
        for j in b.range(n):
            b.assign(first.column(j), lambda i: factors.inverted(j, first[i, j]))  # noqa: B023
        b.assign(
            inverse,
            lambda i, j: factors.is_truncated.select(
                b.dot(second.row(j), first.row(i)), inverse[i, j]
            ),
        )
    c = b.tabulate((factors.long, n), problem.dtype, lambda i, j: b.number(0, problem.dtype))
    b.assign(c.resized(n, n), lambda i, j: inverse[j, i].conj())
    factors.qr.apply_to_columns(b, c)
    scales = b.tabulate(
        (n,), problem.real, lambda j: nan_unless(factors.usable, 1 / factors.sizes[j])
    )
    if factors.is_tall:
        problem.store(0, lambda i, j: c[j, i].conj() * scales[i])
    else:
        problem.store(0, lambda i, j: c[i, j] * scales[j])


def _by_lapack(problem: LapackProblem, *, by_column: bool) -> None:
    """For a tall matrix, the adjoint of the result is ``Q @ pinv(R).mH``."""
    k = problem.k
    short = min(problem.rows, problem.columns)
    factors = ranked_qr.QrByLapack(problem, problem.operand(1)(), short, by_column)
    svd, c = factors.svd, problem.matrix(factors.long, short)
    with k.when(factors.usable):
        k.fill(c.transposed(), lambda j, i: problem.number(0))
        with k.when(factors.is_regular):
            k.fill(c.resized(short, short), lambda i, j: factors.inverse[j, i].conj())
        with k.otherwise():
            for j in k.loop(short):
                factors.divide_by_singular_values(svd.vh.column(j))
            one, zero = problem.number(1), problem.number(0)
            problem.call_blas("gemm", "N", "N", short, short, short, one, svd.u, svd.vh, zero, c)
        factors.multiply_by_q(c, short, adjoint=False)
    scales = factors.sizes
    for j in along(k, scales):
        scales[j] = nan_unless(factors.usable, 1 / scales[j])
    if factors.is_tall:
        k.fill(problem.results[0], lambda j, i: c[i, j].conj() * scales[j])
    else:
        k.fill(problem.results[0].transposed(), lambda j, i: c[i, j] * scales[j])


def _on_gpu(a: Any, rcond: Any, *, by_column: bool) -> list[Any]:
    """For a tall matrix, the adjoint of the result is ``Q @ pinv(R).mH``."""
    f = ranked_qr.QrOnGpu(a, rcond, by_column)
    cut = f.truncated(identity(f.inverse.extents, a.dtype), values=False)
    adjoint = where(cut.applies, cut.solution.mH if f.is_tall else cut.solution, f.inverse.mH)
    p = or_nan(cut.rank >= 0, scaled(f.reflectors.q_times(adjoint), -f.exponents))
    return [p.mH if f.is_tall else p]


def _pullback(
    g: Sequence[Tensor], p: Sequence[Tensor], a: Tensor, *_: Any, **__: Any
) -> list[Tensor]:
    """Valid where the rank is locally constant (Golub and Pereyra, 1973).

    Going through the SVD would divide by gaps between singular values, which are zero for a
    matrix as ordinary as the identity.
    """
    if a.extents[-2] < a.extents[-1]:
        return [_tall_pullback(g[0].mH, p[0].mH, a.mH).mH]
    return [_tall_pullback(g[0], p[0], a)]


def _tall_pullback(g: Any, p: Any, a: Any) -> Any:
    size = size_of(p)
    core, left = g @ p.mH, g.mH @ (p @ (p * (1 / size)).mH)
    right = core.mH - core.mH @ (p @ a)
    return p.mH @ (right - core) + (left - a @ (p @ left)) * size


def size_of(p: Tensor) -> Any:
    """Taken out of one factor, so that ``p @ p.mH`` overflows only if the gradient does."""
    exponent = exponent_of(vector_norm(p, (-2, -1), keepdims=True, ord=math.inf))
    return mapped(fn.POWER_OF_TWO, exponent).astype(real_part(p.dtype))


# `by_column` judges rank as the driver "gels" does. Lanes would win at larger sizes too, but not
# for a group that is rank-deficient.
PINV = MatrixFunction(
    "pinv", cores=(2, 0), forms=lambda a, rcond, **_: [form(a, a.extents[-1], a.extents[-2])],
    reference=lambda a, rcond, by_column: rank.reference(a, rcond, by_column)[:1],
    in_lanes=_in_lanes, lanes_up_to=(12, 40), lapack=_by_lapack, gpu=_on_gpu, pullback=_pullback,
    is_latency_bound=True, register_bytes=200,
)  # fmt: skip
