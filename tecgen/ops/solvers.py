"""The pseudo-inverse and least squares, over any leading batch axes.

Singular values above ``rcond`` times the largest count. A matrix that holds NaN or infinity gives
NaN and rank 0, and changes nothing else in its batch.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from tecgen.errors import KindError, OptionError, ShapeError
from tecgen.ir.dtypes import FLOAT64, INT64, is_complex, real_part
from tecgen.jit.shapes import broadcast_shapes, pad
from tecgen.jit.tensor import Tensor, as_tensor
from tecgen.ops.checks import as_flag, require_axes, require_one_of, require_scalar
from tecgen.ops.define import op
from tecgen.ops.matrices import (
    as_matrices,
    hermitian_from_lower,
    is_empty,
    matrix_form,
    primitive,
    zeros,
)
from tecgen.ops.shape import broadcast_to, permuted


class LstsqResult(NamedTuple):
    solution: Any
    residuals: Any
    rank: Any
    singular_values: Any


def _rcond(value: Any) -> Any:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise KindError(f"rcond must be a real number or None, not {value!r}")
    if not value >= 0:
        raise OptionError(f"rcond must be 0 or more, not {value}")
    return np.array(float(value))


def _cutoff(rcond: Tensor | None, x: Tensor) -> Tensor:
    if rcond is None:
        # Above the noise of a rounded low-rank matrix, yet slow to grow with the number of rows.
        short, long = sorted(x.shape[-2:])
        default = float(np.finfo(x.dtype).eps) * (short + math.sqrt(long))
        return as_tensor(np.float64(default), "rcond")
    require_scalar(rcond, "rcond")
    if is_complex(rcond.dtype):
        raise KindError(f"rcond must be real, not {rcond.dtype}")
    return rcond.astype(FLOAT64)


@op("x", scalars={"rcond": _rcond}, out=True)
def pinv(x: Tensor, rcond: Any = None, hermitian: bool = False) -> Tensor:
    """The Moore-Penrose pseudo-inverse: ``(..., m, n) -> (..., n, m)``.

    ``rcond`` defaults to ``eps * (min(m, n) + sqrt(max(m, n)))``. With ``hermitian``, only the
    lower triangle is read.
    """
    x = as_matrices(x)
    if as_flag(hermitian, "hermitian"):
        x = hermitian_from_lower(x)
    if is_empty(x):
        return x.mT
    *batch, m, n = x.shape
    result = matrix_form(batch, (n, m), x.dtype)
    return primitive("pinv", [(x, 2), (_cutoff(rcond, x), 0)], [result])[0]


@op("x", "y", scalars={"rcond": _rcond})
def lstsq(x: Tensor, y: Tensor, rcond: Any = None, driver: str | None = None) -> LstsqResult:
    """The shortest ``solution`` that minimises the length of ``x @ solution - y``.

    ``(..., m, n), (..., m, k) -> solution (..., n, k), residuals (..., k), rank (...)`` and
    ``singular_values``. Batch axes broadcast, and a 1-D ``y`` drops the ``k`` axis.
    ``residuals`` is always that length, squared.

    The drivers ``"gelsd"`` and ``"gelss"`` return the singular values, and the others none.
    ``"gels"`` judges each column against its own size, for badly scaled problems of full rank.
    """
    require_one_of(driver, "driver", (None, "gels", "gelsy", "gelsd", "gelss"))
    require_axes(y, "y", 1)
    x = as_matrices(x.astype(np.result_type(x.dtype, y.dtype)))
    sides = (y[:, None] if y.ndim == 1 else y).astype(x.dtype)
    if x.shape[-2] != sides.shape[-2]:
        raise ShapeError(f"x has {x.shape[-2]} rows but y has {sides.shape[-2]}")
    batch = broadcast_shapes(x.shape[:-2], sides.shape[:-2], what="batch shapes")
    x = x.reshape(pad(x.shape, len(batch) + 2))
    sides = broadcast_to(sides, batch + sides.shape[-2:])

    solution, residuals, rank, values = _solve(x, sides, _cutoff(rcond, x), driver)
    if y.ndim == 1:
        solution, residuals = solution[..., 0], residuals[..., 0]
    values = broadcast_to(values, batch + values.shape[-1:])
    return LstsqResult(solution, residuals, broadcast_to(rank, batch), values)


def _solve(x: Tensor, y: Tensor, rcond: Tensor, driver: str | None) -> LstsqResult:
    """``y`` has the whole batch shape. ``rank`` and the singular values have that of ``x``."""
    *own, m, n = x.shape
    *batch, _, k = y.shape
    real = real_part(x.dtype)
    no_values = zeros((*own, 0), real)
    if is_empty(x):
        residuals = (y.conj() * y).real.sum(axis=-2)
        return LstsqResult(zeros((*batch, n, k), x.dtype), residuals, zeros(own, INT64), no_values)

    # The axes along which x is shared go last, so that one factorization serves them all.
    order = sorted(range(len(batch)), key=lambda axis: own[axis] != batch[axis])
    problems = [batch[axis] for axis in order]
    distinct = [batch[axis] for axis in order if own[axis] == batch[axis]]
    wants_values = driver in ("gelsd", "gelss")
    forms = [
        matrix_form(problems, (n, k), x.dtype),
        matrix_form(problems, (k,), real),
        matrix_form(distinct, (), INT64),
        *[matrix_form(distinct, (min(m, n),), real)] * wants_values,
    ]
    operands = [(x.reshape(*distinct, m, n), 2), (_batch_permuted(y, order), 2), (rcond, 0)]
    results = primitive("lstsq", operands, forms, by_column=driver == "gels", values=wants_values)

    back = [order.index(axis) for axis in range(len(batch))]
    solution, residuals = (_batch_permuted(result, back) for result in results[:2])
    values = results[3].reshape(*own, min(m, n)) if wants_values else no_values
    return LstsqResult(solution, residuals, results[2].reshape(own), values)


def _batch_permuted(x: Tensor, order: list[int]) -> Tensor:
    return permuted(x, [*order, *range(len(order), x.ndim)])
