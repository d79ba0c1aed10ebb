"""Sorting, searching, and what rests on them."""

import math
from typing import Any

import numpy as np

from tecgen.errors import IndexingError, KindError, OptionError, ShapeError
from tecgen.frontend.tensors import constants
from tecgen.frontend.tensors.notation import compute, element_of, unchecked
from tecgen.frontend.tensors.shapes import as_size, one_axis, several_axes
from tecgen.frontend.tensors.tensor import Tensor, raise_where
from tecgen.ir.dtypes import BOOL, BYTE, FLOAT64, INT32, INT64
from tecgen.ir.index import product
from tecgen.numpy.conversion import as_operand, promoted
from tecgen.numpy.indexing import scattered
from tecgen.numpy.registry import depends_on_data, implements, require_default, require_numbers
from tecgen.ops.elementwise import where
from tecgen.ops.shape import moved_last
from tecgen.ops.sorting import in_order, order_of, places_in
from tecgen.transforms import moving

_KINDS = (None, "stable", "quicksort", "mergesort", "heapsort")
_ROUNDINGS = {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}


def _order(x: Tensor, descending: bool) -> Any:
    """Along the last axis. Equal elements keep their order in either direction."""
    return x.extents[-1] - 1 - order_of(x[..., ::-1])[..., ::-1] if descending else order_of(x)


@implements()
def argsort(
    a: Tensor, axis: Any = -1, kind: Any = None, *, stable: Any = None, descending: bool = False
) -> Any:
    require_default("kind", kind, *_KINDS)
    x, axis = (a.ravel(), 0) if axis is None else (np.atleast_1d(a), axis)
    return np.moveaxis(_order(np.moveaxis(x, axis, -1), descending), -1, axis)


@implements()
def sort(
    a: Tensor, axis: Any = -1, kind: Any = None, *, stable: Any = None, descending: bool = False
) -> Any:
    require_default("kind", kind, *_KINDS)
    x, axis = (a.ravel(), 0) if axis is None else (np.moveaxis(a, axis, -1), axis)
    return np.moveaxis(in_order(x, _order(x, descending)), -1, axis)


def _require_on_the_axis(kth: Tensor, a: Tensor, axis: Any) -> None:
    if kth.dtype.kind not in "iu":
        raise KindError(f"kth must be an integer, not {kth.dtype}")
    n = as_operand(product(a.extents) if axis is None else a.extents[one_axis(axis, a.ndim)])
    raise_where(((kth < -n) | (kth >= n)) & (n > 0), IndexingError, "kth is out of bounds")


@implements()
def partition(a: Tensor, kth: Tensor, axis: Any = -1) -> Any:
    _require_on_the_axis(kth, a, axis)
    return sort(a, axis)


@implements()
def argpartition(a: Tensor, kth: Tensor, axis: Any = -1) -> Any:
    _require_on_the_axis(kth, a, axis)
    return argsort(a, axis)


@implements()
def lexsort(keys: list[Tensor], axis: int = -1) -> Any:
    order = argsort(keys[0], axis)
    for key in keys[1:]:
        order = np.take_along_axis(order, argsort(np.take_along_axis(key, order, axis), axis), axis)
    return order


def _register_place_of(extreme: Any, original: Any, ignoring_nan: Any, worst: float) -> None:
    @implements(original)
    def place_of(a: Tensor, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
        """The first such element, or the first NaN."""
        if axis is None:
            found = place_of(a.ravel(), 0)
            return found[(*[None] * a.ndim, ...)] if keepdims else found
        n = a.extents[line := one_axis(axis, a.ndim)]
        is_best = (a == extreme(a, line, keepdims=True)) | (a != a)
        dtype = INT32 if isinstance(n, int) and n < 2**31 else INT64  # to fill more lanes
        places = compute(a.extents, lambda *at: where(is_best[at], at[line], n - 1).astype(dtype))
        return places.min(line, keepdims).astype(INT64)

    @implements(ignoring_nan)
    def of_numbers(a: Tensor, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
        if a.dtype.kind == "f":
            raise_where(np.all(a != a, axis), OptionError, "All-NaN slice encountered")
            a = where(a == a, a, worst)
        return place_of(a, axis, keepdims=keepdims)


_register_place_of(np.max, np.argmax, np.nanargmax, -math.inf)
_register_place_of(np.min, np.argmin, np.nanargmin, math.inf)


@implements()
def searchsorted(a: Tensor, v: Tensor, side: str = "left", sorter: Any = None) -> Any:
    require_default("side", side, "left", "right")
    if a.ndim != 1:
        raise ShapeError(f"the sorted array must have one axis, but is {a}")
    if moving.moves(*a.extents):
        raise moving.refusal("the sorted array")
    dtype = np.result_type(a.dtype, v.dtype, BYTE if a.dtype == v.dtype == BOOL else BOOL)
    ascending = a
    if sorter is not None:
        if (order := as_operand(sorter)).extents != a.extents:
            raise ShapeError(f"sorter is {order}, but must have the length of {a}")
        ascending = a[where(order < 0, as_operand(a.extents[0]), order.astype(INT64))]
    return places_in(ascending.astype(dtype), v.astype(dtype), side == "right")


@implements()
def isin(element: Tensor, test_elements: Tensor, *, invert: bool = False) -> Any:
    if test_elements.size == 0:
        return np.full_like(element, invert, BOOL)
    ascending = sort(test_elements, None)
    places = np.minimum(searchsorted(ascending, element), ascending.extents[0] - 1)
    return (_at(ascending, places) == element) != bool(invert)


@implements()
def digitize(x: Tensor, bins: Tensor, right: bool = False) -> Any:
    if bins.extents == (0,):
        return np.zeros_like(x, INT64)
    falls = bins[0] > bins[-1]
    rising = where(falls, bins[::-1], bins)
    raise_where(rising[:-1] > rising[1:], OptionError, "bins must rise or fall monotonically")
    places = searchsorted(rising, x, "left" if right else "right")
    return where(falls, bins.extents[0] - places, places)


@implements()
def interp(
    x: Tensor, xp: Tensor, fp: Tensor, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    if xp.ndim != 1 or xp.extents != fp.extents or xp.extents == (0,):
        raise ShapeError(f"xp and fp must be vectors of one length, not 0, but are {xp} and {fp}")
    casting = "same_kind" if period is None else "unsafe"
    x, xp = (v.astype(FLOAT64, casting=casting) for v in (x, xp))
    fp = fp.astype(np.result_type(fp.dtype, FLOAT64))
    if period is not None:
        raise_where(as_operand(period) == 0, OptionError, "period must not be 0")
        x, xp, left, right = x % abs(period), xp % abs(period), None, None
        xp, fp = (in_order(v, order_of(xp)) for v in (xp, fp))
        xp = np.concatenate([xp[-1:] - abs(period), xp, xp[:1] + abs(period)])
        fp = np.concatenate([fp[-1:], fp, fp[:1]])
    after = places_in(xp, x, after_equals=True)
    i = np.maximum(after - 1, 0)
    j = np.minimum(i + 1, xp.extents[0] - 1)
    (x0, x1), (y0, y1) = ([_at(v, k) for k in (i, j)] for v in (xp, fp))
    slope = (y1 - y0) / where(i == j, 1, x1 - x0)
    y = slope * (x - x0) + y0
    # Beside an infinite value, the line from one end may be NaN where that from the other is not.
    other = slope * (x - x1) + y1
    y = where(y == y, y, where((other != other) & (y0 == y1), y0, other))
    y = where((x == x0) & (y != y), y0, y)
    y = where(x > xp[-1], fp[-1] if right is None else right, y)
    y = where(x < xp[0], fp[0] if left is None else left, y)
    return where((x == x) | (xp.extents == (1,)), y, math.nan)


def _at(vector: Tensor, places: Tensor) -> Tensor:
    return unchecked(places.extents, lambda *at: vector[element_of(places, at)])


def _inexact(x: Tensor) -> Tensor:
    return x if x.dtype.kind in "fc" else x.astype(FLOAT64)


def _sorted_rows(a: Tensor, axis: Any) -> tuple[Any, tuple[int, ...]]:
    axes = several_axes(axis, a.ndim)
    x = moved_last(a, axes)
    kept = x.extents[: a.ndim - len(axes)]
    return sort(x.reshape((*kept, product(x.extents[len(kept) :])))), axes


@implements()
def median(
    a: Tensor,
    axis: Any = None,
    out: Any = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Any:
    rows, axes = _sorted_rows(_inexact(a), axis)
    if (n := rows.extents[-1]) == 0:
        return np.mean(a, axis, keepdims=keepdims)
    middle = rows[..., n // 2]
    if n % 2 != 1:
        middle = np.mean(np.stack([rows[..., (n - 1) // 2], middle]), 0)
    middle = where(np.isnan(rows[..., -1]), math.nan, middle)
    return np.expand_dims(middle, axes) if keepdims else middle


def _quantile(a: Tensor, q: Any, axis: Any, method: str, keepdims: bool, skips_nan: bool) -> Any:
    require_default("method", method, "linear", "midpoint", *_ROUNDINGS)
    if method == "linear" and promoted(q).kind in "biu":  # 0 or 1, which need no arithmetic
        method = "lower"
    if method not in _ROUNDINGS:
        require_numbers(a)
        a = _inexact(a)
    (rows, axes), share = _sorted_rows(a, axis), as_operand(q, FLOAT64)
    if skips_nan and rows.extents[-1] == 0:
        return np.nanmean(a, axis, keepdims=keepdims)
    is_valid = (share >= 0) & (share <= 1)
    problem = "a quantile must be from 0 to 1, and a percentile from 0 to 100"
    raise_where(~is_valid, OptionError, problem)
    for_each_row, lines = (..., *[None] * (rows.ndim - 1)), np.moveaxis(rows, -1, 0)
    share = where(is_valid, share, 0)

    def line(place: Tensor) -> Any:
        if not skips_nan:
            return lines[place.astype(INT64)]
        return unchecked(
            place.extents, lambda *at: lines[place[at].astype(INT64), *at[share.ndim :]]
        )

    last: Any = np.maximum(np.sum(lines == lines, 0) - 1, 0) if skips_nan else rows.extents[-1] - 1
    if skips_nan:
        t = (place := share[for_each_row] * last) % 1
    else:
        t = ((place := share * last) % 1)[for_each_row]
    if method in _ROUNDINGS:
        found = line(_ROUNDINGS[method](place))
    else:
        # As in NumPy, the next value counts even with a weight of 0: an infinite one gives NaN.
        low, high = line(below := np.floor(place)), line(where(below < last, below + 1, below))
        t = (t if method == "linear" else np.ceil(t) / 2).astype(promoted(rows, q))
        found = where(t < 0.5, low + (high - low) * t, high - (high - low) * (1 - t))
    if a.dtype.kind == "f" and not skips_nan:
        found = where(np.isnan(lines[-1]), math.nan, found)
    return np.expand_dims(found, [n + share.ndim for n in axes]) if keepdims else found


def _register_quantile(original: Any, whole: int, skips_nan: bool) -> None:
    @implements(original)
    def quantile(
        a: Tensor, q: Any, axis: Any = None, out: Any = None, overwrite_input: bool = False,
        method: str = "linear", keepdims: bool = False,
    ) -> Any:  # fmt: skip
        share = q if isinstance(q, int | float | Tensor) else as_operand(q)
        return _quantile(
            a, share if whole == 1 else share / whole, axis, method, keepdims, skips_nan
        )


_register_quantile(np.quantile, 1, skips_nan=False)
_register_quantile(np.percentile, 100, skips_nan=False)
_register_quantile(np.nanquantile, 1, skips_nan=True)
_register_quantile(np.nanpercentile, 100, skips_nan=True)


@implements()
def nanmedian(
    a: Tensor, axis: Any = None, out: Any = None, overwrite_input: bool = False,
    keepdims: bool = False,
) -> Any:  # fmt: skip
    x = _inexact(a)
    middles = [_quantile(x, 0.5, axis, side, keepdims, True) for side in ("lower", "higher")]
    return np.mean(np.stack(middles), 0)


@implements()
def bincount(x: Tensor, /, weights: Any = None, minlength: int = 0) -> Any:
    if not minlength:
        raise depends_on_data("np.bincount with no minlength=")
    if x.dtype.kind not in "biu":
        raise KindError(f"it counts integers, not {x.dtype}")
    places, length = x.astype(INT64), as_size(minlength, "minlength")
    if x.dtype.kind == "i":
        raise_where(x < 0, IndexingError, "np.bincount takes no negative numbers")
    if not isinstance(length, int) or (1 if x.dtype == BOOL else np.iinfo(x.dtype).max) >= length:
        problem = "np.bincount cannot grow beyond minlength, since a traced shape is fixed"
        raise_where(x >= as_operand(length), IndexingError, problem)
    terms = None if weights is None else as_operand(weights).astype(FLOAT64, casting="safe")
    return _counted(places, terms, length)


def _counted(places: Tensor, weights: Tensor | None, length: Any) -> Tensor:
    terms = np.ones_like(places) if weights is None else weights
    if places.ndim != 1 or terms.extents != places.extents:
        raise ShapeError(f"it takes a vector, and weights of its shape, not {places} and {terms}")
    return scattered(Tensor(constants.filled((length,), 0, terms.dtype)), places, terms)


@implements(shares=True)
def histogram(
    a: Tensor, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    places, edges = _binned(a.ravel(), bins, range)
    count = len(edges) - 1
    if weights is None:
        counts = _counted(places, None, count + 2)[1:-1].copy()
    elif (w := as_operand(weights)).extents != a.extents:
        raise ShapeError(f"the weights are {w}, but the array is {a}")
    else:
        terms = w.ravel().astype(np.result_type(w.dtype, FLOAT64))
        counts = _counted(places, terms, count + 2)[1:-1].astype(w.dtype)
    return (counts / np.diff(edges).astype(FLOAT64) / counts.sum() if density else counts), edges


@implements()
def histogram2d(
    x: Tensor,
    y: Tensor,
    bins: Any = 10,
    range: Any = None,
    density: Any = None,
    weights: Any = None,
) -> Any:
    if x.ndim != 1 or x.extents != y.extents:
        raise ShapeError(f"x and y must be vectors of one length, not {x} and {y}")
    is_pair = isinstance(bins, list | tuple) or np.ndim(bins) > 0
    given = zip(
        (x, y),
        bins if is_pair and len(bins) == 2 else (bins, bins),
        (None, None) if range is None else range,
        strict=True,
    )
    axes = [_binned(values, *rest) for values, *rest in given]
    (rows, down), (columns, across) = axes
    shape = len(down) + 1, len(across) + 1
    terms = None if weights is None else as_operand(weights, FLOAT64)
    counts = _counted(rows * shape[1] + columns, terms, shape[0] * shape[1]).reshape(shape)
    counts = counts[1:-1, 1:-1].astype(FLOAT64)
    return (
        (counts / np.outer(np.diff(down), np.diff(across)) / counts.sum() if density else counts),
        down,
        across,
    )


def _binned(x: Any, bins: Any, ends: Any) -> tuple[Any, Any]:
    """The bin of each value, from 1 on and with one more at each end; and the edges."""
    if isinstance(bins, str):
        raise depends_on_data(f"a histogram with bins={bins!r}")
    edges: Any = as_operand(bins)
    if edges.ndim:
        raise_where(~(edges[:-1] <= edges[1:]), OptionError, "bins must rise monotonically")
    else:
        edges = _even_edges(_inexact(x), edges, ends)
    return where(x == edges[-1], len(edges) - 1, searchsorted(edges, x, "right")), edges


def _even_edges(x: Any, bins: Tensor, ends: Any) -> Any:
    if (count := as_size(bins, "bins")) == 0:
        raise OptionError("bins must be positive")
    if ends is None:
        ends = (0, 1) if x.extents == (0,) else (x.min(), x.max())
    low, high = (as_operand(end, promoted(*ends, 1.0)) for end in ends)
    margin = (low == high).astype(low.dtype) * 0.5
    edges = np.linspace(low - margin, high + margin, count + 1).astype(promoted(x, *ends))
    problem = "the range of a histogram must be finite, and wide enough for its bins"
    raise_where(~(edges[:-1] < edges[1:]), OptionError, problem)
    return edges
