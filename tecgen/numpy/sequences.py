"""Running sums, differences, integrals, convolutions and polynomials."""

import math
from typing import Any

import numpy as np

from tecgen.errors import ShapeError
from tecgen.frontend.tensors import context
from tecgen.frontend.tensors.notation import compute, fold, reduce_axis
from tecgen.frontend.tensors.shapes import as_size, one_axis, several_axes
from tecgen.frontend.tensors.tensor import Tensor
from tecgen.ir import index as ix
from tecgen.ir.dtypes import BOOL, FLOAT64, INT64, is_integer, working
from tecgen.ir.scalar import Reducer
from tecgen.numpy.conversion import as_operand, promoted
from tecgen.numpy.rearranging import along
from tecgen.numpy.registry import implements, require_default, require_numbers
from tecgen.numpy.statistics import accumulator
from tecgen.ops.elementwise import where
from tecgen.ops.primitives import SerialFunction
from tecgen.ops.running import CUMPROD, CUMSUM, running
from tecgen.ops.shape import broadcast_to


def _register_running(function: SerialFunction, start: int, name: str) -> None:
    @implements(getattr(np, f"cum{name}"))
    def flattening(a: Tensor, axis: Any = None, dtype: Any = None, out: Any = None) -> Tensor:
        x, axis = (a.ravel(), 0) if axis is None else (np.atleast_1d(a), axis)
        x = x.astype(wanted := accumulator(a, dtype))
        numbers = x.astype(INT64) if wanted == BOOL else x
        return running(function, numbers, one_axis(axis, x.ndim)).astype(wanted)

    @implements(getattr(np, f"nancum{name}"))
    def of_numbers(a: Tensor, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        return flattening(where(a == a, a, a.dtype.type(start)), axis, dtype)

    @implements(getattr(np, f"cumulative_{name}"))
    def standard(
        x: Tensor, /, *, axis: Any = None, dtype: Any = None, out: Any = None,
        include_initial: bool = False,
    ) -> Any:  # fmt: skip
        if axis is None and x.ndim > 1:
            raise ShapeError("axis= is needed for more than one axis")
        totals = flattening(x, axis, dtype)
        if not include_initial:
            return totals
        line = one_axis(axis or 0, totals.ndim)
        return np.pad(
            totals, [(int(n == line), 0) for n in range(totals.ndim)], constant_values=start
        )


_register_running(CUMSUM, 0, "sum")
_register_running(CUMPROD, 1, "prod")


@implements(shares=True)
def diff(a: Tensor, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if not as_size(n, "n"):
        return a
    axis = one_axis(axis, a.ndim)
    edge = (*a.extents[:axis], 1, *a.extents[axis + 1 :])
    parts = [as_operand(x) for x in (prepend, a, append) if x is not None]
    x = np.concatenate([x if x.ndim else broadcast_to(x, edge) for x in parts], axis)
    for _ in range(n):
        later, earlier = x[along(axis, slice(1, None))], x[along(axis, slice(-1))]
        x = later != earlier if x.dtype == BOOL else later - earlier
    return x


def _along_axis(vector: Tensor, axis: int, ndim: int) -> Any:
    return vector[(slice(None), *[None] * (ndim - 1 - axis))]


@implements()
def trapezoid(y: Tensor, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    line = one_axis(axis, y.ndim)
    if x is not None:
        x = as_operand(x)
        dx = _along_axis(diff(x), line, y.ndim) if x.ndim == 1 else diff(x, axis=axis)
    return np.sum(dx * (y[along(line, slice(1, None))] + y[along(line, slice(-1))]) / 2.0, axis)


@implements()
def gradient(f: Tensor, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    require_default("edge_order", edge_order, 1, 2)
    require_numbers(f)
    axes, f = several_axes(axis, f.ndim), f if f.dtype.kind in "fc" else f.astype(FLOAT64)
    spacings = [*varargs] * len(axes) if len(varargs) == 1 and not np.ndim(varargs[0]) else varargs
    if len(spacings := spacings or [1.0] * len(axes)) != len(axes):
        raise ShapeError(f"{len(axes)} axes need as many spacings, or one for all")
    slopes = [_slopes(f, *pair, edge_order) for pair in zip(axes, spacings, strict=True)]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _slopes(f: Tensor, axis: int, spacing: Any, edge_order: int) -> Any:
    """Those of the parabola through each three points."""
    if f.extents[axis] in range(edge_order + 1):
        raise ShapeError(f"axis {axis} of {f} is too short for edge_order={edge_order}")

    def part(x: Any, *ends: int | None) -> Any:
        return x[along(axis, slice(*ends))] if np.ndim(x) else x

    h = spacing
    if np.ndim(spacing):
        h = _along_axis(diff(as_operand(spacing, promoted(spacing, np.float64(0)))), axis, f.ndim)[
            (None,) * axis
        ]
    chords = diff(f, axis=axis) / h
    bends = diff(chords, axis=axis) / (part(h, 1, None) + part(h, -1))
    if np.ndim(spacing):
        a, b = part(h, -1), part(h, 1, None)
        inner = (a / b * part(f, 2, None) - b / a * part(f, -2)) / (a + b)
        inner = inner + (b - a) / (a * b) * part(f, 1, -1)
    else:
        inner = (part(f, 2, None) - part(f, -2)) / (2.0 * h)
    first, last = part(chords, 1), part(chords, -1, None)
    if edge_order == 2:
        first = first - part(bends, 1) * part(h, 1)
        last = last + part(bends, -1, None) * part(h, -1, None)
    return np.concatenate([first, inner, last], axis).astype(f.dtype)


@implements()
def unwrap(p: Tensor, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Any:
    steps, dtype = diff(p, axis=axis), promoted(p, period)
    half, is_even = (period // 2, period % 2 == 0) if is_integer(dtype) else (period / 2, True)
    wrapped = (steps - (low := -half)) % period + low
    wrapped = where((wrapped == low) & (steps > 0) & is_even, half, wrapped)
    turns = where(abs(steps) < (period / 2 if discont is None else discont), 0, wrapped - steps)
    return (p + np.cumulative_sum(turns, axis=axis, include_initial=True)).astype(dtype)


@implements()
def convolve(a: Tensor, v: Tensor, mode: str = "full") -> Any:
    require_default("mode", mode, "full", "same", "valid")
    x, w = np.atleast_1d(a), np.atleast_1d(v)
    if x.ndim != 1 or w.ndim != 1 or 0 in (*x.extents, *w.extents):
        raise ShapeError(f"it takes two vectors that are not empty, not {a} and {v}")
    x, w = (w, x) if ix.estimate(w.extents[0]) > ix.estimate(x.extents[0]) else (x, w)
    (n,), (m,), dtype = x.extents, w.extents, np.result_type(x.dtype, w.dtype)
    if mode != "full":
        context.require_not_negative(n - m)
    start, length = {
        "full": (0, n + m - 1),
        "same": ((m - 1) // 2, n),
        "valid": (m - 1, n - m + 1),
    }[mode]
    x, w = (y.astype(INT64 if dtype == BOOL else working(dtype)) for y in (x, w))

    def element(i: Any) -> Any:
        j = i + start - (k := reduce_axis(m))
        term = x[j] * w[k]
        return fold(Reducer.SUM, term if mode == "valid" else where((j >= 0) & (j < n), term, 0), k)

    return compute(length, element).astype(dtype)


@implements()
def correlate(a: Tensor, v: Tensor, mode: str = "valid") -> Any:
    if ix.estimate(ix.product(v.extents)) > ix.estimate(ix.product(a.extents)):
        return convolve(a[::-1], v.conj(), mode)[::-1]
    return convolve(a, v[::-1].conj(), mode)


@implements()
def polyval(p: Tensor, x: Tensor) -> Any:
    total = np.zeros_like(x)
    for coefficient in p:
        total = total * x + coefficient
    return total


@implements(shares=True)
def polyder(p: Tensor, m: int = 1) -> Any:
    for _ in range(as_size(m, "m")):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@implements()
def vander(x: Tensor, N: Any = None, increasing: bool = False) -> Any:
    count, base = len(x) if N is None else N, x.astype(np.promote_types(x.dtype, int))
    powers = np.cumulative_prod(
        broadcast_to(base[:, None], (x.extents[0], count)), axis=1, include_initial=True
    )[:, :count]
    return powers if increasing else powers[:, ::-1]


@implements()
def polyfit(x: Tensor, y: Tensor, deg: int, rcond: Any = None, *, w: Any = None) -> Any:
    rcond = len(x) * float(np.finfo((x + 0.0).dtype).eps) if rcond is None else rcond
    design, sides = vander(x.astype(np.result_type(x.dtype, FLOAT64)), deg + 1), y * 1.0
    if w is not None:
        design, sides = design * as_operand(w)[:, None], (sides.T * w).T
    scale = np.linalg.norm(design, axis=0)
    return (np.linalg.lstsq(design / scale, sides, rcond)[0].T / scale).T
