"""Reductions."""

import builtins
import math
from typing import Any

import numpy as np

from tecgen.errors import KindError, OptionError, ShapeError
from tecgen.frontend.tensors.notation import fold
from tecgen.frontend.tensors.numbers import WeakNumber
from tecgen.frontend.tensors.shapes import several_axes
from tecgen.frontend.tensors.sizes import Sizes, for_user
from tecgen.frontend.tensors.tensor import Tensor, as_tensor, mapped, node_of, raise_where
from tecgen.ir import scalar
from tecgen.ir.dtypes import (
    BOOL,
    BYTE,
    FLOAT64,
    INT32,
    INT64,
    DType,
    as_dtype,
    is_complex,
    widest,
    working,
)
from tecgen.ir.functions import LENGTH, STAND_IN
from tecgen.ir.index import product
from tecgen.ir.scalar import Reducer
from tecgen.numpy.conversion import as_operand
from tecgen.numpy.registry import implements
from tecgen.ops import reductions
from tecgen.ops.elementwise import where as choose
from tecgen.ops.shape import broadcast_to


def accumulator(x: Tensor, dtype: Any) -> DType:
    """NumPy's dtype for a sum or a product."""
    if dtype is not None:
        return as_dtype(dtype)
    return x.dtype if x.dtype.kind in "fc" else INT64 if x.dtype == BOOL else widest(x.dtype)


def _numbers(x: Tensor) -> Tensor:
    return x.astype(BYTE) if x.dtype == BOOL else x


def _only(where: Any, x: Tensor, otherwise: Any) -> Any:
    if where is True:
        return x
    return choose(broadcast_to(as_operand(where), x.extents), x, x.dtype.type(otherwise))


def _floats(x: Tensor, dtype: Any = None) -> Tensor:
    if dtype is not None and as_dtype(dtype).kind not in ("c" if is_complex(x.dtype) else "fc"):
        problem = f"a mean of {x.dtype} cannot be taken in {as_dtype(dtype)}"
        raise KindError(problem, "Leave dtype= out, and convert the result with .astype.")
    return x.astype(dtype if dtype is not None else x.dtype if x.dtype.kind in "fc" else FLOAT64)


def _count(x: Tensor, axis: Any, keepdims: bool, where: Any) -> Any:
    if where is not True:
        return sum(broadcast_to(as_operand(where), x.extents), axis, keepdims=keepdims)
    count = product([x.extents[n] for n in several_axes(axis, x.ndim)])
    # A kernel gets a captured array at run time, so it is not tied to one batch size.
    return as_tensor(np.array(count), "count") if isinstance(count, int) else as_operand(count)


@implements()
def sum(
    a: Tensor, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False,
    initial: Any = None, where: Any = True,
) -> Any:  # fmt: skip
    wanted = accumulator(a, dtype)
    total = reductions.sum(_only(where, _numbers(a.astype(wanted)), 0), axis, keepdims)
    return (total if initial is None else total + as_operand(initial, wanted)).astype(wanted)


@implements()
def prod(
    a: Tensor, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False,
    initial: Any = None, where: Any = True,
) -> Any:  # fmt: skip
    wanted = accumulator(a, dtype)
    total = reductions.prod(_only(where, _numbers(a.astype(wanted)), 1), axis, keepdims)
    return (total if initial is None else total * as_operand(initial, wanted)).astype(wanted)


def _register_extreme(reducer: Reducer, pair: np.ufunc, *originals: Any) -> Any:
    @implements(*originals[:-1])
    def extreme(
        a: Tensor, axis: Any = None, out: Any = None, keepdims: bool = False, initial: Any = None,
        where: Any = True,
    ) -> Any:  # fmt: skip
        x = _numbers(a)
        if initial is None and where is not True:
            raise OptionError("where= needs initial=")
        if initial is None or is_complex(x.dtype):
            return getattr(reductions, reducer.value)(x, axis, keepdims).astype(a.dtype)
        x, axes = _only(where, x, scalar.identity(reducer, x.dtype)), several_axes(axis, x.ndim)
        found = reductions.reduce_over(x, axes, keepdims, lambda term, k: fold(reducer, term, k))
        return pair(found, as_operand(initial, x.dtype)).astype(a.dtype)

    @implements(originals[-1])
    def of_numbers(a: Tensor, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
        if a.dtype.kind != "f":
            return extreme(a, axis, keepdims=keepdims)
        found = extreme(
            _only(a == a, a, scalar.identity(reducer, a.dtype)), axis, keepdims=keepdims
        )
        return choose(any(a == a, axis, keepdims=keepdims), found, math.nan)

    return extreme


max = _register_extreme(Reducer.MAX, np.maximum, np.max, np.amax, np.nanmax)
min = _register_extreme(Reducer.MIN, np.minimum, np.min, np.amin, np.nanmin)


@implements()
def ptp(a: Tensor, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    return max(a, axis, keepdims=keepdims) - min(a, axis, keepdims=keepdims)


@implements()
def any(
    a: Tensor, axis: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True
) -> Any:
    return max(a.astype(BOOL).astype(INT32), axis, None, keepdims, 0, where) > 0


@implements()
def all(
    a: Tensor, axis: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True
) -> Any:
    return ~any(~a.astype(BOOL), axis, keepdims=keepdims, where=where)


@implements()
def count_nonzero(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Any:
    return sum(a.astype(BOOL), axis, keepdims=keepdims)


@implements()
def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return WeakNumber(node_of(all(np.isclose(as_operand(a), b, rtol, atol, equal_nan))))


@implements()
def array_equal(a1: Tensor, a2: Tensor, equal_nan: bool = False) -> Any:
    if Sizes(map(for_user, a1.extents)) != Sizes(map(for_user, a2.extents)):
        return False
    agrees = (a1 == a2) | ((a1 != a1) & (a2 != a2)) if equal_nan else a1 == a2
    return WeakNumber(node_of(all(agrees)))


@implements()
def mean(
    a: Tensor, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False,
    *, where: Any = True,
) -> Any:  # fmt: skip
    x = _floats(a, dtype)
    if where is True:
        return reductions.mean(x, axis, keepdims).astype(x.dtype)
    total = sum(x, axis, widest(x.dtype), keepdims=keepdims, where=where)
    return (total / _count(x, axis, keepdims, where)).astype(x.dtype)


@implements()
def var(
    a: Tensor, axis: Any = None, dtype: Any = None, out: Any = None, ddof: Any = 0,
    keepdims: bool = False, *, where: Any = True, correction: Any = None,
) -> Any:  # fmt: skip
    if correction is not None and ddof != 0:
        raise OptionError("ddof= and correction= are the same option: give one")
    x = (given := _floats(a, dtype)).astype(working(given.dtype))
    gap = x - mean(x, axis, keepdims=True, where=where)
    squares = gap.real * gap.real + gap.imag * gap.imag if is_complex(x.dtype) else gap * gap
    freedom = _count(x, axis, keepdims, where) - (ddof if correction is None else correction)
    total = sum(squares, axis, keepdims=keepdims, where=where)
    return (total / np.maximum(freedom, 0)).astype(given.real.dtype if dtype is None else dtype)


@implements()
def std(
    a: Tensor, axis: Any = None, dtype: Any = None, out: Any = None, ddof: Any = 0,
    keepdims: bool = False, *, where: Any = True, correction: Any = None,
) -> Any:  # fmt: skip
    square = var(a, axis, dtype, None, ddof, keepdims, where=where, correction=correction)
    value: Any = np.where(square == 0, 0, np.sqrt(square))
    return mapped(lambda x, s: STAND_IN(x, LENGTH(s)), value, square)


def _register_ignoring_nan(name: str) -> None:
    @implements(getattr(np, f"nan{name}"))
    def of_numbers(
        a: Tensor, axis: Any = None, dtype: Any = None, out: Any = None, *rest: Any,
        where: Any = True, **options: Any,
    ) -> Any:  # fmt: skip
        counts = (a == a) & where
        found = getattr(np, name)(a, axis, dtype, None, *rest, where=counts, **options)
        ddof = options.get("correction", options.get("ddof", rest[0] if rest else None))
        if name not in ("var", "std") or ddof is None or a.dtype.kind not in "fc":
            return found
        return choose(sum(counts, axis).reshape(found.extents) > ddof, found, math.nan)


for _name in ("sum", "prod", "mean", "var", "std"):
    _register_ignoring_nan(_name)


@implements()
def average(
    a: Tensor,
    axis: Any = None,
    weights: Any = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    w = np.ones_like(_floats(a)) if weights is None else as_operand(weights)
    if w.extents != a.extents:
        axes = () if axis is None else several_axes(axis, a.ndim)
        if w.extents != tuple(a.extents[n] for n in axes):
            raise ShapeError(f"weights of shape {w.extents} do not fit {a} along axis={axis}")
        w = np.moveaxis(w[(..., *[None] * (a.ndim - w.ndim))], range(w.ndim), axes)
    dtype = np.result_type(_floats(a).dtype, w.dtype)
    scale = sum(w, axis, dtype, keepdims=keepdims)
    if weights is not None:
        raise_where(scale == 0, ZeroDivisionError, "the weights sum to zero")
    result = sum(a.astype(dtype) * w.astype(dtype), axis, keepdims=keepdims) / scale
    return (result, broadcast_to(scale, result.extents)) if returned else result


@implements()
def trace(
    a: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Any:
    return sum(np.diagonal(a, offset, axis1, axis2), -1, dtype)


@implements()
def cov(
    m: Tensor, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None,
    fweights: Any = None, aweights: Any = None,
) -> Any:  # fmt: skip
    if builtins.max(m.ndim, np.ndim(y)) > 2:
        raise ShapeError("it takes vectors and matrices")
    given = [m] if y is None else [m, as_operand(y)]
    x = np.concatenate([np.atleast_2d(v if rowvar or v.ndim < 2 else v.T) for v in given])
    x = x.astype(np.result_type(x.dtype, FLOAT64))
    ddof = int(not bias) if ddof is None else ddof
    if fweights is None and aweights is None:
        gap = x - mean(x, 1, keepdims=True)
        return np.squeeze(gap @ gap.conj().T / np.maximum(as_operand(x.extents[1] - ddof), 0))
    counts, trust = (as_operand(1 if w is None else w, FLOAT64) for w in (fweights, aweights))
    if fweights is not None and as_operand(fweights).dtype.kind == "f":
        raise_where(counts != np.rint(counts), KindError, "fweights must be integers")
    for weights, w in ((fweights, counts), (aweights, trust)):
        if weights is not None and as_operand(weights).dtype.kind not in "bu":
            raise_where(w < 0, OptionError, "weights cannot be negative")
    gap, total = x - average(x, 1, w := counts * trust, keepdims=True), sum(w)
    freedom = np.maximum(total - ddof * sum(w * trust) / total, 0)
    return np.squeeze(gap @ (gap * w).conj().T / freedom)


@implements()
def corrcoef(x: Tensor, y: Any = None, rowvar: bool = True) -> Any:
    if not (c := cov(x, y, rowvar)).ndim:
        return c / c
    spread = np.sqrt(np.diagonal(c).real)
    c = c / spread[:, None] / spread
    return c if is_complex(c.dtype) else np.clip(c, -1, 1)
