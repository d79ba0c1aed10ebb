"""The inverse."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tecgen.codegen.hints import Array, LaneProblem
from tecgen.codegen.lanes.lanes import Lanes, as_column
from tecgen.codegen.lapack.problem import BLOCK, LapackProblem
from tecgen.codegen.lapack.vectors import along
from tecgen.codegen.scaling import nan_unless
from tecgen.frontend.tensors.tensor import Tensor
from tecgen.ir.dtypes import real_part
from tecgen.ops.define import AnyArray, op
from tecgen.ops.linalg import closed_forms, lu
from tecgen.ops.linalg.define import MatrixFunction, form
from tecgen.ops.linalg.matrices import as_matrices, identity, require_square
from tecgen.ops.linalg.solve import solve
from tecgen.ops.linalg.substitution import quotient


@op("x")
def inv(x: AnyArray) -> AnyArray:
    """The inverse, as accurate as by LU with partial pivoting: ``(..., n, n) -> (..., n, n)``.

    A pivot that is exactly zero gives NaN.

    >>> tg.inv(np.array([[2.0, 1.0], [1.0, 1.0]]))
    array([[ 1., -1.],
           [-1.,  2.]])
    """
    x = as_matrices(x)
    require_square(x)
    return INV(x)[0]


def _reference(a: Any) -> list[Any]:
    try:
        return [np.linalg.inv(a)]
    except np.linalg.LinAlgError:
        return [np.nan]


def _in_lanes(problem: LaneProblem) -> None:
    b, a = problem.lanes, problem.matrix()
    if not closed_forms.applies(problem):
        problem.unroll(up_to=9)
        problem.store(0, _by_elimination(b, a).read)
        return
    b.unrolls = True
    cofactors = closed_forms.Cofactors(a, problem.rows)
    scale, stands = 1 / cofactors.det, cofactors.inverse_stands()
    x = b.tabulate(a.shape, a.dtype, lambda i, j: cofactors.cofactor(j, i) * scale)
    with b.rarely(~stands):
        careful = _by_elimination(b, problem.matrix())
        b.assign(x, lambda i, j: stands.select(x[i, j], careful[i, j]))
    problem.store(0, x.read)


def _by_elimination(b: Lanes, a: Array) -> Array:
    factors, real = lu.LuInLanes(b, a), real_part(a.dtype)
    ones = b.tabulate((factors.order,), real, lambda i: b.position(i, real))
    factors.permute(b, as_column(ones))
    x = b.tabulate(a.shape, a.dtype, lambda i, j: ones[i].equals(b.position(j, real)))
    one = b.number(1, a.dtype)
    scales = b.tabulate((factors.order,), a.dtype, lambda i: quotient(one, a[i, i]))
    factors.substitute(b, x, lambda rest, i: rest * scales[i])
    with b.rarely(factors.columns.is_scaled | ~factors.is_solvable):
        sizes = factors.columns.sizes
        b.assign(x, lambda i, j: x[i, j] / nan_unless(factors.is_solvable, sizes[i]))
    return x


def _by_lapack(problem: LapackProblem) -> None:
    k, n, factors = problem.k, problem.rows, lu.LuByLapack(problem)
    with k.when(factors.is_solvable):
        problem.call("getri", n, factors.a, factors.pivots, problem.vector(BLOCK * n), BLOCK * n)
    scales = factors.sizes
    for i in along(k, scales):
        scales[i] = nan_unless(factors.is_solvable, 1 / scales[i])
    k.fill(problem.results[0].transposed(), lambda j, i: factors.a[i, j] * scales[i])


def _pullback(g: Sequence[Tensor], x: Sequence[Tensor], _: Tensor) -> list[Tensor]:
    return [-(x[0].mH @ g[0] @ x[0].mH)]


INV = MatrixFunction(
    "inv", forms=lambda a: [form(a, *a.extents[-2:])], reference=_reference,
    in_lanes=_in_lanes, lanes_up_to=(16, 96), lapack=_by_lapack, pullback=_pullback,
    gpu=lambda a: [solve(a, identity(a.extents[-2:], a.dtype))], register_bytes=392,
)  # fmt: skip
