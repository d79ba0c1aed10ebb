"""Linear systems."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tecgen.codegen.hints import Array, Batch, LaneProblem, Solver
from tecgen.codegen.lanes.lanes import Lanes
from tecgen.codegen.lapack.problem import LapackProblem
from tecgen.codegen.lapack.right_sides import RightSides
from tecgen.codegen.scaling import excess
from tecgen.frontend.tensors.tensor import Tensor
from tecgen.ops.define import AnyArray, op
from tecgen.ops.linalg import lu
from tecgen.ops.linalg.cotangents import masked, nonzeros_by_column
from tecgen.ops.linalg.define import MatrixFunction, cusolver_routine, form
from tecgen.ops.linalg.matrices import columns, require_square
from tecgen.ops.linalg.ranges import or_nan, scaled
from tecgen.ops.linalg.substitution import quotient, solve_sides
from tecgen.ops.linalg.systems import SideBySide, System, finite_columns


@op("x", "y")
def solve(x: AnyArray, y: AnyArray) -> AnyArray:
    """``inv(x) @ y``, by LU with partial pivoting: ``(..., n, n), (..., n, k) -> (..., n, k)``.

    Batch axes broadcast, and a 1-D ``y`` drops the ``k`` axis. A pivot that is exactly zero
    gives NaN.

    >>> tg.solve(np.array([[2.0, 1.0], [1.0, 3.0]]), np.array([4.0, 7.0]))
    array([1., 2.])
    """
    system = System(x, y)
    require_square(system.x)
    return system.for_sides(SOLVE(system.x, system.y)[0])


def _reference(a: Any, y: Any) -> Sequence[Any]:
    try:
        return [np.linalg.solve(a, finite_columns(y))]
    except np.linalg.LinAlgError:
        return [np.nan]


def _in_lanes(problem: LaneProblem) -> None:
    problem.unroll(up_to=8)
    a = problem.matrix()
    factors = lu.LuInLanes(problem.lanes, a)

    def solved(b: Lanes, x: Array) -> None:
        factors.permute(b, x)
        factors.substitute(b, x, lambda rest, i: quotient(rest, a[i, i]))

    solve_sides(problem, factors.columns, factors.is_solvable, solved)


def _by_lapack(problem: LapackProblem) -> None:
    factors, sides = lu.LuByLapack(problem), RightSides(problem, excess)
    for block in sides.blocks():
        sides.load(block, factors.is_solvable)
        with problem.k.when(factors.is_solvable):
            count = block.stop - block.start
            problem.call("getrs", "N", problem.rows, count, factors.a, factors.pivots, sides.c)
        sides.store(block, factors.sizes.read)


@cusolver_routine
def _getrs(solver: Solver, b: Batch, info: Batch, a: Batch, pivots: Batch) -> None:
    as_it_is, (sides, n) = 0, b.item_shape
    if sides:
        solver.run(as_it_is, n, sides, a, n, pivots, b, n, info)


def _on_gpu(a: Any, y: Any) -> list[Any]:
    if 0 in y.extents:
        return [y]
    factors, pivots, a_excess, is_finite, is_regular = lu.on_gpu(a)
    sides = SideBySide(a, y)
    y, y_excess, y_is_finite = lu.into_range(sides.joined(y))
    x = scaled(_getrs([y.mT, factors, pivots])[0].mT, y_excess - a_excess.mT)
    return [sides.split(or_nan(is_finite & is_regular & y_is_finite, x))]


def through_solution(
    g: Tensor, x: Tensor, a: Tensor, y: Tensor, solve_adjoint: Callable[[Tensor], Tensor]
) -> list[Tensor]:
    """The cotangents of ``a`` and ``y``, given that of ``x = inv(a) @ y``."""
    sides = SideBySide(a, y)
    given = sides.joined(g)
    g_y = solve_adjoint(given)
    solution = masked(columns(nonzeros_by_column(given)), sides.joined(x))
    return [-(g_y @ solution.mH), sides.split(g_y)]


def _pullback(g: Sequence[Tensor], x: Sequence[Tensor], a: Tensor, y: Tensor) -> list[Tensor]:
    return through_solution(g[0], x[0], a, y, lambda given: solve(a.mH, given))


SOLVE = MatrixFunction(
    "solve", cores=(2, 2), forms=lambda a, y: [form(y, *y.extents[-2:])], reference=_reference,
    in_lanes=_in_lanes, lanes_up_to=(16, 96), lapack=_by_lapack, gpu=_on_gpu, pullback=_pullback,
    register_bytes=392,
)  # fmt: skip
