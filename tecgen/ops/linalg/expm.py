"""The matrix exponential, by scaling and squaring a Taylor polynomial.

Squaring ``I + small`` would magnify the rounding of that sum. So each diagonal entry is kept as
``1 + x`` while it is not small, and only ``x`` is stored. Too many squarings then cost time but no
digits, and a stiff matrix keeps its slow modes.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tecgen.codegen.hints import Array, LaneProblem, Value
from tecgen.codegen.lanes.lanes import Lanes, total_size
from tecgen.codegen.scaling import nan_unless
from tecgen.frontend.tensors.tensor import Tensor
from tecgen.ir.dtypes import BOOL, FLOAT32, real_part
from tecgen.ir.index import Index
from tecgen.ops.define import AnyArray, op
from tecgen.ops.linalg.define import NOT_NEEDED, MatrixFunction, by_rows, form
from tecgen.ops.linalg.matrices import as_matrices, require_square, zeros
from tecgen.ops.linalg.ranges import MATRIX, exponent_of, peaks, scaled
from tecgen.ops.shape import concatenate

# The polynomial is one in X⁴ with cubic coefficients (Paterson and Stockmeyer, 1973). For single
# and double precision: their number, and the size of X up to which the rest is under half an ulp.
_CUBICS_AND_REACH = {True: (2, 0.42), False: (4, 0.65)}


@op("x")
def expm(x: AnyArray) -> AnyArray:
    """The matrix exponential: ``(..., n, n) -> (..., n, n)``. Each matrix has its own scaling.

    >>> tg.expm(np.array([[0.0, 3.0], [0.0, 0.0]]))
    array([[1., 3.],
           [0., 1.]])
    """
    x = as_matrices(x)
    require_square(x)
    return EXPM(x)[0]


def _reference(a: Any) -> list[Any]:
    from scipy.linalg import expm

    return [expm(a)]


def _in_lanes(problem: LaneProblem) -> None:
    problem.unroll(up_to=4)
    b, x, n, real = problem.lanes, problem.matrix(), problem.rows, problem.real
    cubics, reach = _CUBICS_AND_REACH[real == FLOAT32]
    size = _growth(b, x)
    is_finite, limits = ~size.is_nan(), np.finfo(real)
    exponent = (size * (1 / reach)).minimum(float(limits.max)).split()[0] + 1
    squarings = (size > reach).select(exponent, 0)
    # In two steps, because the whole power may be subnormal.
    first = squarings.minimum(limits.maxexp // 2)
    units = (-first).two_to_the(), (first - squarings).two_to_the()
    b.assign(x, lambda i, j: is_finite.select(x[i, j] * units[0] * units[1], 0))

    e, spare = _less_identity(b, x, cubics), b.array(x.shape, x.dtype)
    ones = b.tabulate((n,), real, lambda _: b.number(1, real))
    busy, left = b.variable(False, BOOL), b.variable(0, real)
    busy.value, left.value = squarings > 0, squarings
    for _ in b.sweeps(limits.maxexp + 2, busy):
        b.assign(spare, lambda i, j: e[i, j] * (ones[i] + ones[j]))
        b.multiply(spare, e, e)
        squares = left.value > 0
        b.assign(e, lambda i, j: squares.select(spare[i, j], e[i, j]))  # noqa: B023
        for i in b.spread(0, n):
            whole = e[i, i] + ones[i]
            is_small = squares & (total_size(whole) < 0.5)
            e[i, i], ones[i] = is_small.select(whole, e[i, i]), (~is_small).select(ones[i], 0)
        left.value = left.value - 1
        busy.value = left.value > 0
    for i in b.spread(0, n):
        e[i, i] = e[i, i] + ones[i]
    one = nan_unless(is_finite, b.number(1, real))
    problem.store(0, lambda i, j: e[i, j] * one)


def _growth(b: Lanes, x: Array) -> Value:
    """``‖|X|⁴‖ ** (1/4)``, which bounds the terms, or ``‖X‖`` if less. NaN unless finite."""
    n, real = x.shape[0], real_part(x.dtype)
    sums, earlier, zeros = (b.tabulate((n,), real, lambda _: b.number(0, real)) for _ in range(3))
    for i in b.range(n):
        b.assign(zeros, lambda j: total_size(x[i, j] * 0) + zeros[j])  # noqa: B023
        b.assign(sums, lambda j: total_size(x[i, j]) + sums[j])  # noqa: B023
    norm = _peak(b, sums)
    for _ in b.range(3):
        b.assign(earlier, sums.read)
        b.assign(sums, zeros.read)
        for i in b.range(n):
            b.assign(sums, lambda j: total_size(x[i, j]).multiply_add(earlier[i], sums[j]))  # noqa: B023
    root = _peak(b, sums).sqrt().sqrt()
    return (root < norm).select(root, norm) + _peak(b, zeros)


def _peak(b: Lanes, v: Array) -> Value:
    peak = b.variable(0, v.dtype)
    for i in b.range(v.shape[0]):
        peak.value = v[i].maximum(peak.value)
    return peak.value


def _less_identity(b: Lanes, x: Array, cubics: int) -> Array:
    """``exp(X) - I`` for a small ``X``."""
    powers = [x]
    for _ in range(3):
        powers.append(b.tabulate(x.shape, x.dtype, lambda i, j: b.number(0, x.dtype)))
        b.multiply(powers[-1], powers[-2], x)
    total, previous = b.array(x.shape, x.dtype), b.array(x.shape, x.dtype)
    for cubic in reversed(range(cubics)):
        total, previous = previous, total
        weights = [1 / math.factorial(4 * cubic + power) for power in range(4)]

        def element(i: Index, j: Index, weights: Sequence[float] = weights) -> Value:
            terms = [powers[power - 1][i, j] * weights[power] for power in (3, 2, 1)]
            return terms[0] + terms[1] + terms[2]

        b.assign(total, element)
        for i in b.spread(0, x.shape[0] if cubic else 0):
            total[i, i] = total[i, i] + weights[0]
        if cubic < cubics - 1:
            b.multiply(total, previous, powers[3])
    return total


def _pullback(g: Sequence[Tensor], _: Sequence[Tensor], a: Tensor) -> list[Tensor]:
    """The corner of ``expm([[Aᴴ, G], [0, Aᴴ]])`` (Mathias, 1996). It is linear in ``G``."""
    n, exponent = a.extents[-1], exponent_of(peaks(g[0], MATRIX))
    halves = [a.mH, scaled(g[0], -exponent)], [zeros(a.extents, a.dtype), a.mH]
    whole = expm(concatenate([concatenate(half, -1) for half in halves], -2))
    return [scaled(whole[..., :n, n:], exponent)]


EXPM = MatrixFunction(
    "expm", forms=lambda a: [form(a, *a.extents[-2:])], reference=_reference,
    in_lanes=_in_lanes, lanes_up_to=(10, 12), lapack=by_rows(_in_lanes), pullback=_pullback,
    gpu=NOT_NEEDED, stays_in_threads=True, max_unthreaded_order=48,
    example=lambda x: x / x.shape[-1] ** 0.5, register_bytes=200,
)  # fmt: skip
