"""What the solvers that eliminate share in lanes: scaling only where needed, and substitution."""

from collections.abc import Callable

from tecgen.codegen.hints import Array, LaneProblem, Value
from tecgen.codegen.lanes.lanes import Lanes, total_size
from tecgen.codegen.scaling import (
    excess,
    nan_unless,
    power_near,
    rough_size,
    safe_range,
    times_ratio,
)
from tecgen.ir.dtypes import BOOL, is_complex, real_part
from tecgen.ir.index import Index, estimate

# (what is left of an equation, its number) -> its unknown
Divide = Callable[[Value, Index], Value]


class InRange:
    """Divides each column of ``a`` by its ``excess``, kept in ``sizes``. Few groups need it."""

    def __init__(self, b: Lanes, a: Array) -> None:
        (rows, columns), real = a.shape, real_part(a.dtype)
        low, high = safe_range(real)
        is_moderate, is_finite = b.variable(True, BOOL), b.variable(True, BOOL)
        for j in b.searching(0, columns, [is_moderate], lambda x, y: [x[0] & y[0]]):
            total = b.variable(0, real)
            for i in b.range(rows):
                total.value = total.value + total_size(a[i, j])
            is_inside = (total.value > 4 * estimate(rows) * low) & (total.value < high)
            is_moderate.value = is_moderate.value & is_inside
        self.sizes = b.tabulate((columns,), real, lambda _: b.number(1, real))
        self.is_scaled = ~is_moderate.value
        with b.rarely(self.is_scaled):
            for j in b.range(columns):
                self.sizes[j] = size = b.normalize(a.column(j), excess)
                is_finite.value = is_finite.value & ~size.is_nan()
        self.is_finite = is_finite.value


def quotient(a: Value, b: Value) -> Value:
    """``a / b``, which is exactly 1 if they are equal."""
    if not is_complex(b.dtype):
        return a / b
    unit = b.conj() / power_near(rough_size(b))
    return a * unit / (b * unit).real


def substitute(b: Lanes, t: Array, x: Array, lower: bool, divide: Divide | None) -> None:
    """``x = inv(t) @ x`` for one triangle of ``t``. With no ``divide`` its diagonal is 1."""
    order = t.shape[0]
    if b.is_too_few(x.shape[1]):
        for c in b.range(x.shape[1]):
            _substitute_by_columns(b, t, x.column(c), lower, divide)
        return
    for columns in b.tiles(0, estimate(x.shape[1])):
        for i in b.range(order) if lower else b.reversed(order):
            rests = [b.variable(0, x.dtype) for _ in columns]
            for rest, c in zip(rests, columns, strict=True):
                rest.value = x[i, c]
            for k in b.range(i) if lower else b.reversed(order, i + 1):
                factor = -t[i, k]
                for rest, c in zip(rests, columns, strict=True):
                    rest.value = factor.multiply_add(x[k, c], rest.value)
            for rest, c in zip(rests, columns, strict=True):
                x[i, c] = divide(rest.value, i) if divide else rest.value


def _substitute_by_columns(
    b: Lanes, t: Array, x: Array, lower: bool, divide: Divide | None
) -> None:
    """The same arithmetic, in an order in which the equations are independent."""
    order = t.shape[0]
    for k in b.range(order) if lower else b.reversed(order):
        if divide:
            x[k] = divide(x[k], k)
        unknown = x[k]
        for i in b.spread(k + 1, order) if lower else b.spread(0, k):
            x[i] = (-t[i, k]).multiply_add(unknown, x[i])


def solve_sides(
    problem: LaneProblem, matrix: InRange, is_solvable: Value, solve: Callable[[Lanes, Array], None]
) -> None:
    """Load the right-hand sides as columns, ``solve`` in place, undo the scaling, and store."""
    for b, x in problem.columns_in_place():
        own = InRange(b, x)
        solve(b, x)
        with b.rarely(matrix.is_scaled | own.is_scaled | ~is_solvable):
            for c in b.range(x.shape[1]):
                _unscale(b, x.column(c), nan_unless(is_solvable, own.sizes[c]), matrix.sizes)


def _unscale(b: Lanes, x: Array, size: Value, sizes: Array) -> None:
    b.assign(x, lambda i: times_ratio(x[i], size, sizes[i]))
