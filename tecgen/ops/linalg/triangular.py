"""Triangular systems."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tecgen.codegen.hints import Array, Batch, LaneProblem, Solver, Value
from tecgen.codegen.lanes.lanes import Lanes, total_size
from tecgen.codegen.lapack.problem import LapackProblem
from tecgen.codegen.lapack.right_sides import RightSides
from tecgen.codegen.lapack.vectors import normalize_columns
from tecgen.codegen.loops import Span
from tecgen.codegen.scaling import excess, safe_range
from tecgen.frontend.tensors.notation import compute
from tecgen.frontend.tensors.tensor import Tensor
from tecgen.ir.dtypes import BOOL
from tecgen.ir.index import Index
from tecgen.ops.checks import as_flag
from tecgen.ops.define import AnyArray, op
from tecgen.ops.elementwise import where
from tecgen.ops.linalg.define import MatrixFunction, cusolver_routine, form
from tecgen.ops.linalg.matrices import require_square
from tecgen.ops.linalg.solve import SOLVE, through_solution
from tecgen.ops.linalg.substitution import InRange, quotient, solve_sides, substitute
from tecgen.ops.linalg.systems import System

_MAX_UNCOPIED_SIDES = 4


@op("x", "y")
def solve_triangular(
    x: AnyArray, y: AnyArray, lower: bool = False, unit_diagonal: bool = False
) -> AnyArray:
    """``inv(x) @ y`` for the upper triangle of ``x``, or the ``lower``, by substitution.

    Shapes are those of ``solve``. With ``unit_diagonal``, the diagonal is taken to be 1, and is not
    read either. A zero on the diagonal gives NaN.

    >>> tg.solve_triangular(np.array([[2.0, 1.0], [0.0, 3.0]]), np.array([4.0, 6.0]))
    array([1., 2.])
    """
    lower, unit = as_flag(lower, "lower"), as_flag(unit_diagonal, "unit_diagonal")
    system = System(x, y)
    require_square(system.x)
    return system.for_sides(TRIANGULAR(system.x, system.y, lower=lower, unit=unit)[0])


def _triangle(x: Tensor, lower: bool, diagonal: Any = None) -> Tensor:
    """One triangle of ``x``, with the given number or else its own on the diagonal."""

    def element(*at: Any) -> Any:
        i, j = at[-2:] if lower else at[:-3:-1]
        own = x[at] if diagonal is None else x.dtype.type(diagonal)
        return where(i > j, x[at], where(i < j, 0, own))

    return compute(x.extents, element)


def _reference(a: Any, y: Any, *, lower: bool, unit: bool) -> Sequence[Any]:
    a = np.tril(a) if lower else np.triu(a)
    return SOLVE.reference(np.where(np.eye(len(a), dtype=bool) & unit, 1, a), y)  # type: ignore[no-any-return]


def _in_lanes(problem: LaneProblem, *, lower: bool, unit: bool) -> None:
    problem.unroll(up_to=4)
    b, a, n = problem.lanes, problem.matrix(), problem.rows
    is_regular = b.variable(True, BOOL)
    for i in b.spread(0, n):
        for j in b.range(i + 1, n) if lower else b.range(i):
            a[i, j] = b.number(0, a.dtype)
        if unit:
            a[i, i] = b.number(1, a.dtype)
    columns = InRange(b, a)
    for i in b.range(n):
        is_regular.value = is_regular.value & ~a[i, i].equals(0)

    def solved(b: Lanes, x: Array) -> None:
        substitute(b, a, x, lower, lambda rest, i: quotient(rest, a[i, i]))

    solve_sides(problem, columns, is_regular.value & columns.is_finite, solved)


def _for_large(problem: LapackProblem, *, lower: bool, unit: bool) -> None:
    """For a few right sides, a copy of the matrix would cost more than all the arithmetic."""
    k, sides = problem.k, RightSides(problem, excess)
    needs_copy = k.variable(k.constant(sides.at_once > _MAX_UNCOPIED_SIDES, BOOL))
    if sides.at_once <= _MAX_UNCOPIED_SIDES:
        for block in sides.blocks():
            sides.load(block, k.constant(True, BOOL))
            for j, _, _ in sides.each(block):
                stands = _where_it_lies(problem, sides.c.column(j), lower, unit)
                needs_copy.value = needs_copy.value | ~stands
            sides.store(block, lambda _: k.constant(1, problem.real))
    with k.when(needs_copy.value):
        _by_lapack(problem, lower, unit)


def _where_it_lies(problem: LapackProblem, x: Array, lower: bool, unit: bool) -> Value:
    """Substitutes along whichever axis is contiguous. Returns whether no scaling was needed."""
    k, n, a = problem.k, problem.rows, problem.operand(0)
    matrix, (low, high) = problem.primitive.operands[0], safe_range(problem.real)
    is_by_rows = not all(
        k.array(load.tensor).stride_along(load.indices, matrix.axes[-2]) == 1
        for load in matrix.loads
    )
    width, stands = 2 * k.target.lanes(problem.dtype), k.variable(k.constant(True, BOOL))
    for step in k.loop(n):
        i = step if lower else n - 1 - step
        start, count = (0, i) if lower == is_by_rows else (i + 1, n - 1 - i)
        rest = k.variable(x[i])
        if is_by_rows:
            sums = k.variable(k.constant(0, problem.dtype, width))
            for first, lanes in k.chunks(Span.whole(count), width):
                j, total = start + first + k.lane(lanes), sums if lanes == width else rest
                total.value = (-a(i, j)).multiply_add(x[j], total.value)
            rest.value = rest.value + sums.value.across_lanes(operator.add)
        pivot = problem.number(1) if unit else a(i, i)
        x[i] = unknown = quotient(rest.value, pivot)
        is_moderate = (total_size(pivot) > 2 * low) & (total_size(pivot) < high)
        stands.value = stands.value & is_moderate & (total_size(unknown) < high)
        for j in () if is_by_rows else k.vectors(Span.whole(count), width // 2):
            x[start + j] = (-a(start + j, i)).multiply_add(unknown, x[start + j])
    return stands.value


def _by_lapack(problem: LapackProblem, lower: bool, unit: bool) -> None:
    k, n, read = problem.k, problem.rows, problem.operand(0)
    a, sizes = problem.matrix(n, n), problem.vector(n, problem.real)

    def entry(i: Index, j: Index) -> Value:
        return (k.at_least(i, j) if lower else k.at_least(j, i)).select(read(i, j), 0)

    k.fill(a, entry)
    for i in k.loop(n if unit else 0):
        a[i, i] = problem.number(1)
    is_solvable = k.variable(~normalize_columns(k, a, sizes, excess).is_nan())
    for i in k.loop(n):
        is_solvable.value = is_solvable.value & ~a[i, i].equals(0)
    sides = RightSides(problem, excess)
    for block in sides.blocks():
        sides.load(block, is_solvable.value)
        with k.when(is_solvable.value):
            how = ("L", "L" if lower else "U", "N", "N", n, block.stop - block.start)
            problem.call_blas("trsm", *how, problem.number(1), a, sides.c)
        sides.store(block, sizes.read)


def _substitute(solver: Solver, how: int, b: Batch, _: Batch, a: Batch) -> None:
    from_the_left, upper, with_diagonal, (sides, n) = 0, 1, 0, b.item_shape
    if sides:
        solver.run_blas(from_the_left, upper, how, with_diagonal, n, sides, 1.0, a, n, b, n)


@cusolver_routine
def _trsm(solver: Solver, *buffers: Batch) -> None:
    _substitute(solver, 0, *buffers)


@cusolver_routine
def _trsm_adjoint(solver: Solver, *buffers: Batch) -> None:
    _substitute(solver, solver.adjoint, *buffers)


def upper_on_gpu(transpose: Any, y: Any, adjoint: bool = False) -> Any:
    """``inv(R) @ y`` or ``inv(R).mH @ y``, given ``R.mT``. It scales and checks nothing."""
    return (_trsm_adjoint if adjoint else _trsm)([y.mT, transpose])[0].mT


def _on_gpu(a: Any, y: Any, *, lower: bool, unit: bool) -> list[Any]:
    """Elimination leaves an upper triangle as it is, and a reversed lower one is upper."""
    a = _triangle(a, lower, 1 if unit else None)
    return [SOLVE(a[..., ::-1, ::-1], y[..., ::-1, :])[0][..., ::-1, :]] if lower else SOLVE(a, y)


def _pullback(
    g: Sequence[Tensor], x: Sequence[Tensor], a: Tensor, y: Tensor, *, lower: bool, unit: bool
) -> list[Tensor]:
    g_a, g_y = through_solution(
        g[0], x[0], a, y, lambda c: solve_triangular(a.mH, c, not lower, unit)
    )
    return [_triangle(g_a, lower, 0 if unit else None), g_y]


TRIANGULAR = MatrixFunction(
    "solve_triangular", cores=(2, 2), forms=lambda a, y, **_: [form(y, *y.extents[-2:])],
    reference=_reference, in_lanes=_in_lanes, lanes_up_to=(16, 24), lapack=_for_large,
    gpu=_on_gpu, pullback=_pullback, example=lambda x: x + x.shape[-1] * np.eye(x.shape[-1]),
    register_bytes=392,
)  # fmt: skip
