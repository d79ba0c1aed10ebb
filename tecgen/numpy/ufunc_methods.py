"""A ufunc's ``reduce``, ``reduceat``, ``accumulate``, ``outer`` and ``at``."""

import functools
import inspect
import itertools
from typing import Any

import numpy as np

from tecgen.errors import IndexingError, KindError, OptionError
from tecgen.frontend.tensors.shapes import one_axis, several_axes
from tecgen.frontend.tensors.tensor import Tensor, raise_where
from tecgen.ir.index import product
from tecgen.numpy import indexing
from tecgen.numpy.conversion import as_operand, promoted
from tecgen.numpy.creation import full
from tecgen.numpy.registry import Implementation
from tecgen.numpy.ufuncs import FORMULAS
from tecgen.ops.running import running_extreme

_REDUCTIONS: dict[np.ufunc, Any] = {
    np.add: np.sum, np.multiply: np.prod, np.maximum: np.max, np.minimum: np.min,
    np.fmax: np.nanmax, np.fmin: np.nanmin, np.logical_and: np.all, np.logical_or: np.any,
}  # fmt: skip
_MAX_UNROLLED = 256


def method(ufunc: np.ufunc, name: str) -> Implementation | None:
    def reduce(
        array: Any,
        axis: Any = 0,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        **options: Any,
    ) -> Any:
        x = _terms(ufunc, array, dtype)
        if ufunc in _REDUCTIONS:
            options |= {"dtype": dtype} if ufunc in (np.add, np.multiply) else {}
            return _REDUCTIONS[ufunc](x, axis=axis, keepdims=keepdims, **options)
        if options.keys() - {"initial"}:
            raise KindError(f"it takes no keyword {', '.join(options.keys() - {'initial'})}=")
        axes = several_axes(axis, x.ndim)
        if len(axes) > 1 and ufunc.identity is None:
            raise OptionError("the order of its terms matters, so it takes only one axis")
        rows = np.moveaxis(x, axes, range(len(axes)))
        rows = rows.reshape((product(rows.extents[: len(axes)]), *rows.extents[len(axes) :]))
        start = [full(rows.extents[1:], value, x.dtype) for value in options.values()]
        if not start and not len(rows):
            return ufunc.reduce(np.empty(x.extents, x.dtype), axis, keepdims=keepdims)
        # One that has an identity is associative too, so halves can be combined.
        while ufunc.identity is not None and (half := len(rows) // 2):
            rows = np.concatenate([ufunc(rows[:half], rows[half : 2 * half]), rows[2 * half :]])
        rows = [*start, *_unrolled(rows, 0)]
        total = functools.reduce(ufunc, rows)
        return np.expand_dims(total, axes) if keepdims else total

    def reduceat(
        array: Any, indices: Any, axis: int = 0, dtype: Any = None, out: Any = None
    ) -> Any:
        from tecgen.frontend.transforms.mapping import vmap

        rows, starts = np.moveaxis(_terms(ufunc, array, dtype), axis, 0), as_operand(indices)
        if starts.ndim != 1 or starts.dtype.kind not in "iu":
            raise KindError(f"indices must be a vector of integers, not {starts}")
        starts = starts.astype(int)
        raise_where((starts < 0) | (starts >= len(rows)), IndexingError, "an index is off its axis")
        stops = np.maximum(np.append(starts, len(rows))[1:], starts + 1)
        each = vmap(lambda start, stop: reduce(rows[start:stop], 0, dtype))
        return np.moveaxis(each(starts, stops), 0, axis)

    def accumulate(array: Any, axis: int = 0, dtype: Any = None, out: Any = None) -> Any:
        x = _terms(ufunc, array, dtype)
        if ufunc in (np.add, np.multiply):
            return (np.cumsum if ufunc is np.add else np.cumprod)(x, axis, dtype)
        if ufunc in (np.maximum, np.minimum):
            return running_extreme(x, one_axis(axis, x.ndim), ufunc is np.maximum)
        totals = [*itertools.accumulate(_unrolled(x, axis), ufunc)]
        return np.stack(totals, axis) if totals else x

    def outer(A: Any, B: Any, /, out: Any = None) -> Any:
        x, y = as_operand(A), as_operand(B)
        return ufunc(x[(..., *[None] * y.ndim)], y)

    def at(a: Any, indices: Any, b: Any, /) -> None:
        # NumPy converts each result, where the scatters convert the values.
        is_extreme, given, held = ufunc in (np.maximum, np.minimum), promoted(a, b), promoted(a)
        if (
            held.kind in "biu"
            and given != held
            and (is_extreme or "b" in held.kind or given.kind in "fc")
        ):
            raise KindError(f"{promoted(b)} values do not fit {held}", "Convert them with .astype.")
        if is_extreme:
            indexing.extreme_at(ufunc, a, indices, b)
            return
        if ufunc is np.subtract:  # an unsigned term is widened before it is negated
            b = -as_operand(b, as_operand(a).dtype)
        indexing.add_at(a, indices, b)

    methods: dict[str, Any] = {"reduce": reduce, "accumulate": accumulate, "outer": outer}
    methods |= {"at": at} if ufunc in (np.add, np.subtract, np.maximum, np.minimum) else {}
    methods |= {"reduceat": reduceat} if ufunc in _REDUCTIONS else {}
    if ufunc not in FORMULAS or ufunc.nin != 2 or name not in methods:
        return None
    return Implementation(methods[name], inspect.signature(methods[name]), is_own=name == "at")


def _terms(ufunc: np.ufunc, array: Any, dtype: Any) -> Tensor:
    """In the dtype of the result, which the first term has too."""
    x = as_operand(array, dtype)
    if dtype is not None or ufunc in (np.add, np.multiply):
        return x
    return x.astype(ufunc.reduce(np.ones(1, x.dtype)).dtype)


def _unrolled(x: Tensor, axis: int) -> Any:
    rows = np.moveaxis(x, axis, 0)
    if len(rows) > _MAX_UNROLLED:
        raise KindError(
            f"it is written out term by term, so the axis can have {_MAX_UNROLLED} at most"
        )
    return rows
