"""Iterative refinement of least squares, with residuals in doubled precision (Björck, 1967).

For a tall ``B = Q R``, it solves ``r + B z = c`` and ``Bᴴ r = d``. With ``c = y`` and ``d = 0``,
``z`` is the fit and ``r`` its residual. With ``c = 0`` and ``d = y``, ``r`` is the shortest
solution for the wide ``Bᴴ``. Refining ``z`` alone would leave an error in the square of the
condition number.
"""

from typing import Any

import numpy as np

from tecgen.codegen.hints import Array, LaneProblem, RightSide, Value
from tecgen.codegen.lanes.lanes import Lanes, larger, total_size
from tecgen.frontend.tensors.tensor import Tensor
from tecgen.ir.dtypes import BOOL, is_complex, real_part
from tecgen.ir.graph import Form
from tecgen.ir.index import Index
from tecgen.ops import reductions
from tecgen.ops.linalg import householder
from tecgen.ops.linalg.define import NOT_NEEDED, MatrixFunction, by_rows, form
from tecgen.ops.linalg.qr import qr
from tecgen.ops.linalg.ranges import COLUMN, normalized, scaled
from tecgen.ops.linalg.systems import SideBySide

# Each step gains the digits that the condition number leaves.
_MAX_STEPS = 40


def refined(a: Any, y: Any) -> tuple[Any, Any]:
    """The solution and the squared residual of a ``System``, if it is finite and of full rank."""
    sides, is_tall = SideBySide(a, y), a.extents[-2] >= a.extents[-1]
    tall, exponents, _ = normalized(a if is_tall else a.mH, COLUMN)
    y = sides.joined(y)
    if not is_tall:
        exponents = exponents.mT - (reference := reductions.max(exponents, -1, keepdims=True))
    y, y_exponents, _ = normalized(y if is_tall else scaled(y, -exponents), COLUMN)
    x, misfit = REFINE(tall, y, *qr(tall), is_tall=is_tall)
    x = scaled(x, y_exponents - (exponents.mT if is_tall else reference))
    return sides.split(x), sides.split(scaled(misfit[..., None, :], 2 * y_exponents))[..., 0, :]


def _forms(tall: Tensor, y: Tensor, *_: Tensor, is_tall: bool) -> list[Form]:
    unknowns, sides = tall.extents[-1 if is_tall else -2], y.extents[-1]
    return [form(y, unknowns, sides), form(y, sides, dtype=real_part(y.dtype))]


def _reference(tall: Any, y: Any, *_: Any, is_tall: bool) -> list[Any]:
    a = tall if is_tall else tall.conj().T
    x = np.linalg.pinv(a, rcond=0) @ y
    return [x, (abs(a @ x - y) ** 2).sum(0)]


def _in_lanes(problem: LaneProblem, *, is_tall: bool) -> None:
    b, tall, q, r = problem.lanes, problem.matrix(), problem.matrix(2), problem.matrix(3)
    # Every product then runs along rows.
    tall_t, q_t = (b.tabulate(x.shape[::-1], x.dtype, x.transposed().read) for x in (tall, q))
    for side in problem.right_sides():
        _refine(side, (tall, tall_t), (q, q_t), r, is_tall)


def _refine(
    side: RightSide, talls: tuple[Array, Array], qs: tuple[Array, Array], r: Array, is_tall: bool
) -> None:
    b, y, (m, n), real = side.lanes, side.vector(), talls[0].shape, real_part(r.dtype)
    long, short = (b.tabulate((k,), y.dtype, lambda _: b.number(0, y.dtype)) for k in (m, n))
    answer, eps = short if is_tall else long, float(np.finfo(real).eps)
    busy, last, before_last = (
        b.variable(True, BOOL),
        b.variable(np.inf, real),
        b.variable(np.inf, real),
    )
    for is_active in _steps(b, busy):
        f, g = _DoubleSum(b, m, y.dtype), _DoubleSum(b, n, y.dtype)
        (f if is_tall else g).add(y.read)
        f.add(lambda i: -long[i])
        f.subtract_product(talls[1].read, short)
        g.subtract_product(lambda i, j: talls[0][i, j].conj(), long)

        # With h = Qᴴ f - R⁻ᴴ g, the corrections are f - Q h and R⁻¹ h.
        d_long, h = f.rounded(), g.rounded()
        householder.solve_upper_adjoint(b, r, h, n)
        b.assign(h, lambda j: -h[j])  # noqa: B023
        for i in b.range(m):
            for j in b.along(n):
                h[j] = qs[0][i, j].conj().multiply_add(d_long[i], h[j])
        for j in b.range(n):
            for i in b.along(m):
                d_long[i] = qs[1][j, i].multiply_add(-h[j], d_long[i])
        householder.solve_upper(b, r, h, n)

        change, size, moves = b.variable(0, real), b.variable(0, real), b.variable(False, BOOL)
        for i in b.range(answer.shape[0]):
            step = (h if is_tall else d_long)[i]
            change.value = total_size(step).maximum(change.value)
            size.value = larger(total_size(answer[i]), size.value)
            moves.value = moves.value | (total_size(step) > total_size(answer[i]) * eps)
        # One of the two vectors can lag a step behind the other.
        improves = is_active & (change.value < before_last.value)
        for x, d in ((long, d_long), (short, h)):
            b.assign(x, lambda i: improves.select(x[i] + d[i], x[i]))  # noqa: B023
        busy.value = improves & moves.value & (change.value > size.value * (eps * eps))
        before_last.value, last.value = last.value, change.value
    side.store_vector(0, answer.read)
    side.store_number(1, b.squared_length(long) if is_tall and m != n else b.number(0, real))


def _steps(b: Lanes, busy: Any) -> Any:
    active = b.variable(True, BOOL)
    for _ in b.sweeps(_MAX_STEPS, busy):
        yield active.value
        active.value = busy.value


class _DoubleSum:
    """A vector of sums, each with its total rounding error (Ogita, Rump and Oishi, 2005)."""

    def __init__(self, b: Lanes, length: Index, dtype: Any) -> None:
        self._b, self._length = b, length
        self._high, self._low = (
            b.tabulate((length,), dtype, lambda _: b.number(0, dtype)) for _ in "hl"
        )

    def add(self, term: Any) -> None:
        for i in self._b.along(self._length):
            self._high[i], error = _two_sum(self._high[i], term(i))
            self._low[i] = self._low[i] + error

    def subtract_product(self, entry: Any, x: Array) -> None:
        """Subtract ``x[k] * entry(k, i)`` from sum ``i``, for every ``k``."""
        for k in self._b.range(x.shape[0]):
            factor = -x[k]
            for i in self._b.along(self._length):
                high, low = self._high[i], self._low[i]
                for product, error in _exact_products(entry(k, i), factor):
                    high, lost = _two_sum(high, product)
                    low = low + (lost + error)
                self._high[i], self._low[i] = high, low

    def rounded(self) -> Array:
        self._b.assign(self._high, lambda i: self._high[i] + self._low[i])
        return self._high


def _two_sum(a: Value, b: Value) -> tuple[Value, Value]:
    total = a + b
    of_b = total - a
    return total, (a - (total - of_b)) + (b - of_b)


def _exact_products(a: Value, b: Value) -> list[tuple[Value, Value]]:
    """Rounded products and their errors, which add up to ``a * b``."""
    pairs = [(a, b)]
    if is_complex(a.dtype):
        pairs = [(a, b.real), ((-a.imag).with_imag(a.real), b.imag)]
    return [
        (rounded := x * y, x.product_error(y.with_imag(y) if is_complex(x.dtype) else y, rounded))
        for x, y in pairs
    ]


REFINE = MatrixFunction(
    "refine", cores=(2, 2, 2, 2), forms=_forms, reference=_reference,
    in_lanes=_in_lanes, lanes_up_to=(12, 32), lapack=by_rows(_in_lanes),
    gpu=NOT_NEEDED, stays_in_threads=True, pullback=NOT_NEEDED,
)  # fmt: skip
