"""Gaussian elimination with partial pivoting, which ``solve``, ``inv`` and ``det`` share."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tecgen.codegen.hints import Array, Batch, Solver, Value
from tecgen.codegen.lanes.lanes import Lanes, total_size
from tecgen.codegen.lapack.problem import LapackProblem
from tecgen.codegen.lapack.vectors import normalize_columns
from tecgen.codegen.scaling import excess
from tecgen.ir.dtypes import BOOL, INT32, real_part
from tecgen.ir.index import Index, estimate
from tecgen.ops.elementwise import maximum, minimum, where
from tecgen.ops.linalg.define import cusolver_routine
from tecgen.ops.linalg.ranges import COLUMN, MATRIX, exponent_of, peaks, per_matrix, scaled
from tecgen.ops.linalg.substitution import Divide, InRange, quotient, substitute


def _better_pivot(one: Sequence[Value], other: Sequence[Value]) -> list[Value]:
    """Of two sizes with their places: the larger, or else the first."""
    wins = (other[0] > one[0]) | (other[0].equals(one[0]) & (other[1] < one[1]))
    return [wins.select(new, old) for old, new in zip(one, other, strict=True)]


class LuInLanes:
    """Factors ``a`` in place, with the multipliers under the diagonal.

    Step ``j`` swapped row ``j`` with that at the position ``pivots[j]``. The order of the loops is
    Crout's, which stores each entry once.
    """

    def __init__(self, b: Lanes, a: Array) -> None:
        self.a, self.order = a, estimate(a.shape[0])
        self.columns, real = InRange(b, a), real_part(a.dtype)
        self.pivots = b.array((self.order,), real)
        regular = b.variable(True, BOOL)
        for j in b.main_loop(self.order):
            self._eliminate(b, a, j, j)
            peak, place = b.variable(0, real), b.variable(0, real)
            peak.value, place.value = total_size(a[j, j]), b.position(j, real)
            for i in b.searching(j + 1, self.order, [peak, place], _better_pivot):
                is_larger = (size := total_size(a[i, j])) > peak.value
                peak.value = is_larger.select(size, peak.value)
                place.value = is_larger.select(b.position(i, real), place.value)
            self.pivots[j] = place.value
            b.swap_rows(a, j, self.pivots)
            has_pivot = ~a[j, j].equals(0)
            regular.value = regular.value & has_pivot
            for i in b.spread(j + 1, self.order):
                a[i, j] = has_pivot.select(quotient(a[i, j], a[j, j]), 0)
            self._eliminate(b, a.transposed(), j, j + 1)
        self.is_solvable = regular.value & self.columns.is_finite

    def _eliminate(self, b: Lanes, a: Array, j: Index, start: Index) -> None:
        """Bring ``a[start:, j]`` up to date."""
        for rows in b.tiles(start, self.order):
            rests = [b.variable(0, a.dtype) for _ in rows]
            for rest, i in zip(rests, rows, strict=True):
                rest.value = a[i, j]
            for k in b.range(j):
                # Not fused: rounding the product is what lets a multiple of a row cancel exactly.
                for rest, i in zip(rests, rows, strict=True):
                    rest.value = rest.value - a[i, k] * a[k, j]
            for rest, i in zip(rests, rows, strict=True):
                a[i, j] = rest.value

    def permute(self, b: Lanes, x: Array) -> None:
        with b.alone():
            for j in b.range(self.order):
                b.swap_rows(x, j, self.pivots)

    def substitute(self, b: Lanes, x: Array, divide: Divide) -> None:
        substitute(b, self.a, x, True, None)
        substitute(b, self.a, x, False, divide)


class LuByLapack:
    def __init__(self, problem: LapackProblem) -> None:
        order = problem.rows
        self.a, self.pivots = problem.matrix(order, order), problem.vector(order, INT32)
        self.sizes = problem.vector(order, problem.real)
        problem.k.fill(self.a, problem.operand(0))
        is_finite = ~normalize_columns(problem.k, self.a, self.sizes, excess).is_nan()
        self.is_solvable = problem.call("getrf", order, order, self.a, self.pivots) & is_finite


@cusolver_routine
def _getrf(solver: Solver, a: Batch, pivots: Batch, info: Batch) -> None:
    n = a.item_shape[0]
    solver.run(n, n, a, n, solver.workspace(n, n, a, n)[0], pivots, info)


def into_range(x: Any) -> tuple[Any, Any, Any]:
    """Like ``normalized`` by columns, but only as far as elimination needs: more would flush a
    small row to 0."""
    limits, peak = np.finfo(x.dtype), peaks(x, COLUMN)
    low, high = limits.minexp + 2 * limits.nmant, limits.maxexp - 28
    exponent, is_finite = exponent_of(peak), peak < math.inf
    extra = exponent - minimum(maximum(exponent, low), high)
    return where(is_finite, scaled(x, -extra), 0), extra, is_finite


def on_gpu(a: Any) -> tuple[Any, Any, Any, Any, Any]:
    is_finite = peaks(a, MATRIX) < math.inf
    a, extra, _ = into_range(a)
    lu, pivots, info = _getrf([a.mT], (a.extents[-1:], INT32))
    return lu, pivots, extra, is_finite, per_matrix(info) == 0
