"""The determinant. Its gradient is the cofactors, which exist for a singular matrix too."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tecgen.codegen.hints import Array, LaneProblem, Value
from tecgen.codegen.lanes.lanes import Lanes
from tecgen.codegen.lapack.problem import LapackProblem
from tecgen.codegen.scaling import RunningProduct, Scaled
from tecgen.frontend.tensors.notation import compute
from tecgen.frontend.tensors.tensor import Tensor, mapped, node_of
from tecgen.ir import functions as fn
from tecgen.ir.dtypes import INT32, widest
from tecgen.ops import reductions
from tecgen.ops.define import AnyArray, op
from tecgen.ops.elementwise import where
from tecgen.ops.linalg import closed_forms, lu
from tecgen.ops.linalg.cotangents import masked
from tecgen.ops.linalg.define import MatrixFunction, form
from tecgen.ops.linalg.matrices import (
    as_matrices,
    columns,
    diagonal,
    identity,
    is_empty,
    require_square,
    with_diagonal,
    zeros,
)
from tecgen.ops.linalg.ranges import or_nan, per_matrix, scaled
from tecgen.ops.linalg.solve import solve
from tecgen.ops.linalg.svd import svd
from tecgen.ops.shape import concatenate

Finish = Callable[["Scaled | Value"], list[Value]]


@op("x")
def det(x: AnyArray) -> AnyArray:
    """The determinant, as accurate as by LU with partial pivoting: ``(..., n, n) -> (...)``.

    A pivot that is exactly zero gives 0. The product of the pivots cannot overflow on the way.

    >>> tg.det(np.array([[[1.0, 2.0], [3.0, 4.0]], [[2.0, 0.0], [0.0, 3.0]]]))
    array([-2.,  6.])
    """
    x = as_matrices(x)
    require_square(x)
    return zeros(x.extents[:-2], x.dtype) + 1 if is_empty(x) else DET(x)[0]


def in_lanes(problem: LaneProblem, finish: Finish) -> list[Value]:
    """``finish`` of the determinant."""
    b, a = problem.lanes, problem.matrix()
    if not closed_forms.applies(problem):
        return finish(_by_elimination(b, a))
    cofactors = closed_forms.Cofactors(a, problem.rows)
    stands, quick = cofactors.det_stands(), finish(cofactors.det)
    results = [b.variable(0, value.dtype) for value in quick]
    for result, value in zip(results, quick, strict=True):
        result.value = value
    with b.rarely(~stands):
        # Loaded again, so that the first copy need never leave the registers.
        by_elimination = finish(_by_elimination(b, problem.matrix()))
        for result, careful in zip(results, by_elimination, strict=True):
            result.value = stands.select(result.value, careful)
    return [result.value for result in results]


def _by_elimination(b: Lanes, a: Array) -> Scaled:
    factors, total = lu.LuInLanes(b, a), b.running_product(a.dtype)
    for j in b.range(factors.order):
        stayed, size = factors.pivots[j].equals(b.position(j, a.dtype)), factors.columns.sizes[j]
        total.multiply(a[j, j])
        total.multiply(stayed.select(size, -size))
    return total.scaled()


def by_lapack(problem: LapackProblem) -> Scaled:
    k, factors = problem.k, lu.LuByLapack(problem)
    total = RunningProduct(k, problem.dtype, lanes=1)
    for j in k.loop(problem.rows):
        stayed = factors.pivots[j].equals(k.number(j + 1).cast(INT32))
        total.multiply(factors.a[j, j])
        total.multiply(stayed.select(factors.sizes[j], -factors.sizes[j]))
    return total.scaled()


def _in_lanes(problem: LaneProblem) -> None:
    def plain(x: Scaled | Value) -> list[Value]:
        return [x.plain().cast(problem.dtype) if isinstance(x, Scaled) else x]

    (value,) = in_lanes(problem, plain)
    problem.store(0, lambda: value)


def _by_lapack(problem: LapackProblem) -> None:
    problem.results[0][()] = by_lapack(problem).plain().cast(problem.dtype) + 0


def signed_pivots(a: Any) -> tuple[Any, Any, Any, Any]:
    """On a GPU: the determinant's factors and powers of two, and where it is finite and not 0."""
    factors, pivots, extra, is_finite, is_regular = lu.on_gpu(a)

    def pivot(*at: Any) -> Any:
        return where(pivots[at] == at[-1] + 1, factors[*at, at[-1]], -factors[*at, at[-1]])

    return compute(pivots.extents, pivot).astype(widest(a.dtype)), extra, is_finite, is_regular


def _on_gpu(a: Any) -> list[Any]:
    signed, extra, is_finite, is_regular = signed_pivots(a)
    sizes = scaled(extra * 0 + 1, extra)[..., 0, :]
    total = reductions.prod(concatenate([signed, sizes], -1), -1).astype(a.dtype)
    return [or_nan(is_finite, where(is_regular, per_matrix(total), 0))[..., 0, 0]]


def _pullback(g: Sequence[Tensor], result: Sequence[Tensor], a: Tensor) -> list[Tensor]:
    cofactors = _by_minors(a) if a.extents[-1] <= 3 else _by_factoring(a, result[0])
    return [(g[0][..., None, None] * cofactors.conj()).astype(a.dtype)]


def _by_minors(a: Tensor) -> Tensor:
    n, a = a.extents[-1], a.astype(widest(a.dtype))

    def element(*at: Any) -> Any:
        *batch, i, j = at

        def entry(down: int, right: int) -> Any:
            return a[*batch, (i + down) % n, (j + right) % n]

        if n == 3:
            return entry(1, 1) * entry(2, 2) - entry(1, 2) * entry(2, 1)
        return where(i == j, entry(1, 1), -entry(1, 1)) if n == 2 else a.dtype.type(1)

    return compute(a.extents, element)


def _by_factoring(a: Any, value: Any) -> Any:
    """``det(a) * inv(a).mT`` where both are accurate, and from the SVD elsewhere.

    The SVD alone would be slower, and less accurate for a badly scaled matrix.
    """
    n, limits, value = a.extents[-1], np.finfo(a.dtype), value[..., None, None]
    inverse = solve(a, identity((n, n), a.dtype)).mT
    # The condition number of the determinant, which the scale of a row or a column leaves alone.
    condition = reductions.sum(abs(a * inverse), (-2, -1), keepdims=True)
    is_regular = (condition < n * float(limits.eps) ** (-1 / 3)) & (
        (abs(value) >= float(limits.tiny)) & (abs(value) <= float(limits.max))
    )
    # A matrix of zeros costs no iterations.
    return where(is_regular, value * inverse, _by_svd(where(is_regular, 0, a)))


def _by_svd(a: Any) -> Any:
    """In the fixed bases of its SVD, ``a`` is ``diag(s) + change``, where ``change`` is 0.

    The cofactors of that, to first order in ``change``, have an exact derivative at any rank.
    """
    u, s, vh = svd(mapped(fn.FIXED, a))
    change = u.mH @ (a - mapped(fn.FIXED, a)) @ vh.mH
    but_two = _others(with_diagonal(columns(s), zeros(s.extents, s.dtype) + 1))
    core = with_diagonal(masked(change.mT, -change.mT * but_two), _others(s + diagonal(change)))
    # This is 0, but makes the next derivative infinite rather than wrong.
    core = core + change**1.5
    left = mapped(fn.STAND_IN, u.conj() * columns(_others(s)), u.conj() @ core)
    return det(u @ vh)[..., None, None] * (left @ vh.conj())


def _others(x: Tensor) -> Any:
    from tecgen.transforms.autodiff.products import product_of_others

    return Tensor(product_of_others(node_of(x))).astype(x.dtype)


DET = MatrixFunction(
    "det", forms=lambda a: [form(a)], reference=lambda a: [np.linalg.det(a)],
    in_lanes=_in_lanes, lanes_up_to=(16, 96), lapack=_by_lapack, gpu=_on_gpu, pullback=_pullback,
    register_bytes=392,
)  # fmt: skip
