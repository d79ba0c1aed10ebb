"""Indexing by integer arrays and by masks, for reading and for writing."""

import copy
import itertools
from collections.abc import Callable, Iterable, Sequence
from types import EllipsisType
from typing import Any

import numpy as np

from tecgen.errors import IndexingError, KindError, OptionError, ShapeError
from tecgen.frontend.tensors import checks, constants, views
from tecgen.frontend.tensors.elements import as_place
from tecgen.frontend.tensors.notation import compute, element_of, unchecked
from tecgen.frontend.tensors.numbers import ANY_INTEGER, Limits, WeakNumber, limits_of, of_size
from tecgen.frontend.tensors.shapes import broadcast_shapes, one_axis
from tecgen.frontend.tensors.sharing import is_row_major
from tecgen.frontend.tensors.slices import formula_of, slicer
from tecgen.frontend.tensors.tensor import (
    Expr,
    Tensor,
    derived,
    detached,
    is_basic,
    is_in_order,
    is_scalar,
    mapped,
    node_of,
    raise_where,
    require_array,
    typed_scalar,
)
from tecgen.frontend.transforms.jacobians import stop_gradient
from tecgen.ir import functions as fn
from tecgen.ir.dtypes import BOOL, BYTE, INT32, INT64, working
from tecgen.ir.graph import Node, position
from tecgen.ir.index import Var, product, row_major_strides
from tecgen.ir.scalar import Pick, Reducer, Scalar, cast, identity, load
from tecgen.ir.updates import ON_AXIS, Destination, as_data, updated
from tecgen.numpy.conversion import as_operand, as_stored, assignable, promoted, require_storable
from tecgen.numpy.registry import depends_on_data, implements, require_default
from tecgen.ops.elementwise import where
from tecgen.ops.shape import broadcast_to
from tecgen.runtime import arrays
from tecgen.transforms.moving import moves

# Writes at this many fixed places are made one by one, which costs nothing in lanes.
_MAX_SINGLE_WRITES = 32


class _Selection:
    """``x[key]`` as a ``view`` whose leading axes are indexed by ``indices``, which broadcast.

    NumPy puts the axes of their ``shape`` at ``place`` among the others. In one that
    ``keeps_masks``, a mask that is not constant stays in ``mask`` instead.
    """

    def __init__(self, x: Tensor, key: tuple[Any, ...], keeps_masks: bool = False) -> None:
        items, self._keeps_masks = [_as_item(item) for item in key], keeps_masks
        named = sum(_axes_named(item) for item in items)
        marks = [
            n for n, item in enumerate(items) if _axes_named(item) and not isinstance(item, slice)
        ]
        is_together = marks == [*range(marks[0], marks[-1] + 1)]
        basic: list[Any] = []
        self.indices: list[Tensor] = []
        self.limits: list[Limits] = []  # of each of the indices
        self.mask: Tensor | None = None
        chosen: list[int] = []
        for item in views.spelled_out(tuple(items), x.ndim, named):
            if item is None or isinstance(item, slice):
                basic.append(item)
                continue
            axis = sum(entry is not None for entry in basic)
            self._add(as_operand(item), x.extents[axis : axis + _axes_named(item)])
            self.limits += [limits_of(item)] * (len(self.indices) - len(self.limits))
            chosen += range(len(basic), len(basic) + _axes_named(item))
            basic += [slice(None)] * _axes_named(item)
        self.view = np.moveaxis(x[tuple(basic)], chosen, range(len(chosen)))
        self.place = chosen[0] if is_together else 0
        self.lengths, self.rest = self.view.extents[: len(chosen)], self.view.extents[len(chosen) :]
        try:
            self.shape = broadcast_shapes(
                *(index.extents for index in self.indices), what="indices' shapes"
            )
        except ShapeError as error:
            raise IndexingError(*error.args) from None

    def _add(self, item: Tensor, lengths: Sequence[Any]) -> None:
        if item.dtype != BOOL:
            self.indices.append(mapped(as_place, item))
            return
        if item.extents != tuple(lengths) or not item.ndim:
            raise IndexingError(f"a mask of shape {item.extents} does not fit the axes {lengths}")
        if (known := constants.value_of(node_of(item))) is not None:
            self.indices += map(as_operand, known.nonzero())
        elif self._keeps_masks and self.mask is None:
            self.mask = item
        else:
            self.indices += nonzero(item)
            self.limits += [(0, n - 1) if isinstance(n, int) else ANY_INTEGER for n in lengths]

    def arranged(self, value: Any, shape: Sequence[Any]) -> Tensor:
        """A value to be written, with the axes of the indices, of this ``shape``, first."""
        whole = (*self.rest[: self.place], *shape, *self.rest[self.place :])
        own = range(self.place, self.place + len(shape))
        moved: Tensor = np.moveaxis(
            assignable(value, whole, self.view.dtype), own, range(len(shape))
        )
        return moved

    def check(self) -> None:
        for index, length, limits in zip(self.indices, self.lengths, self.limits, strict=True):
            if not _fits(limits, length):
                is_off = mapped(lambda i, n=length: cast(checks.is_off(i, n), INT32), index)
                checks.note(node_of(is_off), length)

    def marked(self, places: Iterable[Scalar]) -> tuple[Scalar, ...]:
        triples = zip(places, self.limits, self.lengths, strict=True)
        return tuple(ON_AXIS(x) if _fits(ends, n) and ends[0] >= 0 else x for x, ends, n in triples)

    def flat_places(self) -> Tensor:
        """One row-major position for each point of ``shape``. The indices are checked."""
        self.check()
        flat: Any = 0
        for index, length in zip(self.indices, self.lengths, strict=True):
            flat = flat * length + where(index < 0, index + length, index)
        return broadcast_to(flat, self.shape).reshape(product(self.shape))

    def write(self, values: Tensor, combiner: Any = None) -> None:
        """``values`` have the axes of the indices first. The indices are checked."""
        self.check()
        terms, rest, chosen = ([*map(Var, x)] for x in (self.shape, self.rest, self.lengths))
        indices = (node_of(broadcast_to(index, self.shape)) for index in self.indices)
        places = self.marked(load(index, map(position, terms)) for index in indices)

        def read(node: Node) -> Scalar:
            return Pick((*chosen,), places, load(node, (*chosen, *map(position, rest))))

        value = load(node_of(values), map(position, (*terms, *rest)))
        how = {"combiner": combiner, "is_unique": self._is_unique()}
        self.view._place.update(read, [*terms, *rest], value, **how)

    def _is_unique(self) -> bool:
        known = [constants.value_of(node_of(index)) for index in self.indices if self.shape]
        if (
            not known
            or any(x is None for x in known)
            or not all(type(n) is int for n in self.lengths)
        ):
            return False
        flat = np.ravel_multi_index(known, [max(n, 1) for n in self.lengths], "wrap")  # type: ignore[call-overload]
        return len(np.unique(flat)) == np.size(flat)


def _as_item(item: Any) -> Any:
    if isinstance(item, bool | np.bool_):
        raise KindError("a tensor cannot be indexed by True or False", "Use None for a new axis.")
    if isinstance(item, list | tuple | range):
        return as_operand(item, None if len(item) else INT64)
    return as_operand(item) if arrays.is_array(item) else item


def _fits(limits: Limits, length: Any) -> bool:
    return isinstance(length, int) and -length <= limits[0] and limits[1] < length


def _axes_named(item: Any) -> int:
    if item is None or item is Ellipsis:
        return 0
    return max(item.ndim, 1) if isinstance(item, Tensor) and item.dtype == BOOL else 1


def _as_basic(key: tuple[Any, ...]) -> tuple[Any, ...] | None:
    """The key with Python's integers, if its arrays are all constant integers."""
    items = [_as_item(item) for item in key]
    tensors = [item for item in items if isinstance(item, Tensor)]
    if any(
        x.ndim or x.dtype.kind not in "iu" or not constants.is_literal(node_of(x)) for x in tensors
    ):
        return None
    return tuple(int(item) if isinstance(item, Tensor) else item for item in items)


def _is_advanced(key: tuple[Any, ...]) -> bool:
    """Whether it holds an array or a list, for which NumPy copies. A scalar index gives a view."""
    return not all(is_basic(item) or is_scalar(item) for item in key)


def getitem(x: Tensor, key: tuple[Any, ...]) -> Any:
    is_copy, has_dots = _is_advanced(key), any(item is Ellipsis for item in key)
    if (basic := _as_basic(key)) is not None:
        return copy.copy(x[basic]) if is_copy else x[basic]
    key = tuple(detached(_as_item(item)) for item in key)
    node = _picked(x, key, compute)
    # NumPy lays the axes of the indices out first, wherever they stand.
    rest = [
        *itertools.dropwhile(lambda item: not isinstance(item, slice | EllipsisType | None), key)
    ]
    are_leading = all(isinstance(item, slice | EllipsisType | None) for item in rest)
    if is_copy or not (node.shape or has_dots):
        return Tensor(node, has_dots, are_leading and all(map(is_in_order, (x, *key))))

    def put(new: Tensor) -> Tensor:
        setitem(whole := x.copy(), key, new)
        return whole

    is_dense = is_row_major(x) and all(map(_takes_all, rest))
    # It is checked only here: after a write it may be read again outside this map or loop.
    return derived(x, lambda current: Tensor(_picked(current, key, unchecked)), put, is_dense)


def _takes_all(item: Any) -> bool:
    ends = (item.start, item.stop, item.step) if isinstance(item, slice) else [Ellipsis]
    return item is Ellipsis or all(end is None for end in ends)


def _picked(x: Tensor, key: tuple[Any, ...], make: Callable[..., Tensor]) -> Node:
    chosen = _Selection(x, key)
    start, stop, view = chosen.place, chosen.place + len(chosen.shape), chosen.view

    def element(*at: Any) -> Any:
        places = (typed_scalar(element_of(index, at[start:stop])) for index in chosen.indices)
        return view[*map(Expr, chosen.marked(places)), *at[:start], *at[stop:]]

    shape = (*chosen.rest[:start], *chosen.shape, *chosen.rest[start:])
    make = unchecked if all(map(_fits, chosen.limits, chosen.lengths)) else make
    return constants.folded(node_of(make(shape, element)))


def setitem(x: Tensor, key: tuple[Any, ...], value: Any) -> None:
    if (basic := _as_basic(key)) is not None:
        x[basic] = value
        return
    if not _is_advanced(key):
        require_storable(value, x.dtype)
    if len(key) == 1 and (mask := _as_item(key[0])).dtype == BOOL and not mask.ndim:
        x, key = x[None], (mask[None],)  # one condition is a mask of a new axis
    chosen = _Selection(x, key, keeps_masks=True)
    if chosen.mask is not None:
        if not chosen.shape and _set_masked(key, chosen, value):
            return
        chosen = _Selection(x, key)
    view, count = chosen.view, product(chosen.shape)
    values = detached(chosen.arranged(value, chosen.shape))
    if count in range(_MAX_SINGLE_WRITES) and all(
        constants.is_literal(node_of(i)) for i in chosen.indices
    ):
        places = np.broadcast_arrays(*map(np.array, chosen.indices))
        for at in np.ndindex(chosen.shape):
            view[tuple(int(place[at]) for place in places)] = values[at]
        return
    chosen.write(values)


def stepped(item: slice, length: Any) -> Any:
    """The places of a slice whose step is a tensor, for a write."""
    if constants.value_of(node_of(step := as_operand(item.step))) is not None:
        return item
    raise_where(step <= 0, OptionError, "the step of a slice must be positive if data give it")
    span = compute(length, lambda i: i)[item.start : item.stop]
    count = (of_size(span.extents[0]) + step - 1) // step.clip(1)
    start = of_size(span._place.window.walks[0].start)
    return start + compute(length, lambda i: i)[:count] * step


def _set_masked(key: tuple[Any, ...], chosen: _Selection, value: Any) -> bool:
    """Returns whether it could: the value must be one for all that the mask chooses."""
    try:
        values = chosen.arranged(value, (1,))[0]
    except ShapeError:
        return False
    assert chosen.mask is not None
    items = [
        item for item in map(_as_item, key) if _axes_named(item) and not isinstance(item, slice)
    ]
    at = tuple(
        entry
        for item in items
        for entry in ([slice(None)] * item.ndim if getattr(item, "ndim", 0) else [item])
    )
    mask = chosen.mask[(..., *[None] * len(chosen.rest))]
    chosen.view[at] = where(mask, values, chosen.view[at])
    return True


@implements()
def flatnonzero(a: Tensor) -> Tensor:
    """Its length is one that data decide. Equal masks give the same length."""
    flags, known = a.astype(BOOL, copy=False).ravel(), slicer().chosen
    if moves(*flags.extents):
        raise depends_on_data("what a mask chooses among the elements that another chose")
    if (key := formula_of(node_of(a))) not in known:
        length, ends = flags.extents[0], np.cumsum(flags)
        places = where(flags, ends - 1, length)
        order = scattered(np.zeros_like(ends), places, compute(length, lambda i: i))
        known[key] = node_of(order[: flags.sum()])
    return Tensor(known[key])


@implements()
def nonzero(a: Tensor) -> tuple[Tensor, ...]:
    flat, strides = flatnonzero(a), row_major_strides(a.extents)
    return (
        (flat,)
        if a.ndim == 1
        else (*(flat // n % m for n, m in zip(strides, a.extents, strict=True)),)
    )


def add_at(x: Any, key: Any, value: Any) -> None:
    """The values are added in order, as NumPy adds them."""
    x, key = _writable(x), key if isinstance(key, tuple) else (key,)
    if not any(isinstance(_as_item(item), Tensor) for item in key):
        x[key] += value
        return
    chosen = _Selection(x, key)
    if x.dtype == (dtype := BYTE if x.dtype == BOOL else working(x.dtype)):
        chosen.write(chosen.arranged(value, chosen.shape), fn.ADD)
        return
    _Selection(wide := x.astype(dtype), key).write(
        chosen.arranged(value, chosen.shape).astype(dtype), fn.ADD
    )
    x[...] = wide.astype(x.dtype)


def scattered(base: Tensor, places: Tensor, values: Tensor, combiner: Any = fn.ADD) -> Tensor:
    """For vectors. A place that is off the axis is skipped."""
    k = Var(places.extents[0])
    place, value = (load(node_of(x), [position(k)]) for x in (places, values))
    return Tensor(updated(Destination(node_of(base), [as_data(place)]), [k], value, combiner))


def extreme_at(ufunc: np.ufunc, x: Any, key: Any, value: Any) -> None:
    """``maximum.at`` or ``minimum.at``. The scatters only find which value wins each place, so
    the gradient is that of reading it."""
    x, key = _writable(x), key if isinstance(key, tuple) else (key,)
    if not any(isinstance(_as_item(item), Tensor) for item in key):
        x[key] = ufunc(x[key], value)
        return
    chosen = _Selection(x, key)
    base, values = chosen.view.ravel(), chosen.arranged(value, chosen.shape).ravel()
    if 0 in (*base.extents, *values.extents):
        return
    width = product(chosen.rest)
    places = (chosen.flat_places()[:, None] * width + compute(width, lambda j: j)).ravel()

    def greatest(terms: Tensor, least: Any) -> Tensor:
        start = Tensor(constants.filled(base.extents, least, terms.dtype))
        return scattered(start, places, terms, fn.MAXIMUM)

    keys = stop_gradient(values.astype(INT32 if x.dtype == BOOL else working(x.dtype)))
    keys = keys if ufunc is np.maximum else -keys if keys.dtype.kind == "f" else ~keys
    peaks = greatest(keys, identity(Reducer.MAX, keys.dtype))

    def number(k: Any) -> Any:
        return where((keys[k] == peaks[places[k]]) | (keys[k] != keys[k]), k, -1)

    winner = greatest(unchecked(keys.extents, number), -1)
    best = unchecked(base.extents, lambda i: values[winner[i]])
    chosen.view[...] = where(winner >= 0, ufunc(base, best), base).reshape(chosen.view.extents)


@implements()
def take(a: Tensor, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    require_default("mode", mode, "raise", "wrap", "clip")
    x, along = (a.ravel(), 0) if axis is None else (a, one_axis(axis, a.ndim))
    places, length = as_operand(_as_item(indices)), x.extents[along]
    places = places.astype(INT64) if places.dtype == BOOL else places
    if mode != "raise":
        places = mapped(as_place, places)
        places = places % length if mode == "wrap" else np.clip(places, 0, length - 1)
    return x[(*[slice(None)] * along, places)]


@implements()
def take_along_axis(arr: Tensor, indices: Tensor, axis: Any = -1) -> Tensor:
    x, along = (arr.ravel(), 0) if axis is None else (arr, one_axis(axis, arr.ndim))
    if x.ndim != indices.ndim:
        raise ShapeError(f"the array has {x.ndim} axes, but the indices have {indices.ndim}")
    shape = broadcast_shapes((*x.extents[:along], 1, *x.extents[along + 1 :]), indices.extents)

    def element(*at: Any) -> Any:
        own = [0 if size == 1 else i for i, size in zip(at, x.extents, strict=True)]
        return x[*own[:along], element_of(indices, at), *own[along + 1 :]]

    return compute(shape, element)


@implements(own=True)
def put_along_axis(arr: Any, indices: Tensor, values: Any, axis: Any) -> None:
    x, along = (
        (_writable(arr).flat, 0) if axis is None else (_writable(arr), one_axis(axis, arr.ndim))
    )
    lines = [
        compute(n, lambda i: i)[(..., *[None] * (x.ndim - 1 - a))] for a, n in enumerate(x.extents)
    ]
    x[*lines[:along], indices, *lines[along + 1 :]] = values


@implements(own=True)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    given = (
        promoted(dst, src) if isinstance(src, int | float | complex | WeakNumber) else promoted(src)
    )
    if not np.can_cast(given, _writable(dst).dtype, casting):
        raise KindError(f"{given} cannot be copied into {dst}", 'Use casting="unsafe".')
    values = as_stored(src, dst.dtype)
    dst[...] = values if where is True else np.where(where, values, dst)


@implements(own=True)
def fill_diagonal(a: Any, val: Any) -> None:
    count = min(_writable(a).extents)
    values = as_stored(val, a.dtype).ravel()
    a[(np.arange(count),) * a.ndim] = values[np.arange(count) % len(values)]


def _writable(x: Any) -> Tensor:
    if not isinstance(x, Tensor):
        raise KindError("a NumPy array cannot be changed here", "Pass it as an argument.")
    return require_array(x)._as_array()


@implements()
def unravel_index(indices: Tensor, shape: Any) -> tuple[Any, ...]:
    rest, digits = mapped(as_place, indices), []
    total = product(shape := tuple(np.atleast_1d(shape).tolist()))
    checks.note(node_of(((rest < 0) | (rest >= total)).astype(INT32)), total)
    for length in reversed(shape):
        rest, digit = divmod(rest, length)
        digits.append(digit)
    return tuple(reversed(digits))


@implements()
def ravel_multi_index(multi_index: list[Tensor], dims: Any) -> Any:
    flat: Any = 0
    for index, length in zip(multi_index, np.atleast_1d(dims).tolist(), strict=True):
        flat = flat * length + unravel_index(index, length)[0]
    return flat


@implements(own=True)
def put(a: Any, ind: Any, v: Any) -> None:
    places, values = as_operand(_as_item(ind)).ravel(), as_stored(v, _writable(a).dtype).ravel()
    a.flat[places] = values[np.arange(len(places)) % len(values)]


@implements(own=True)
def putmask(a: Any, /, mask: Tensor, values: Any) -> None:
    shape, values = _writable(a).extents, as_stored(values, a.dtype)
    a[...] = where(mask.astype(BOOL).reshape(shape), np.resize(values, shape), a)


@implements()
def choose(a: Tensor, choices: Any, out: Any = None) -> Any:
    dtype = promoted(*choices)
    choices = [as_operand(x, dtype) for x in choices]
    places, *options = np.broadcast_arrays(a.astype(INT64) if a.dtype == BOOL else a, *choices)
    places = where(places < 0, len(options), places)
    return take_along_axis(np.stack(options), places[None], 0)[0]


@implements(np.ix_, shares=True)
def open_mesh(*args: Tensor) -> tuple[Tensor, ...]:
    if any(x.dtype == BOOL for x in args):
        raise depends_on_data("np.ix_ of a mask")
    return tuple(np.meshgrid(*args, copy=False, sparse=True, indexing="ij"))
