"""pandas' and xarray's objects as arguments: their bare arrays, if their labels agree.

Arrays meet by position, where those libraries would align them. So a call is refused wherever the
two could differ. Neither library is ever imported here.
"""

import itertools
import sys
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tecgen.errors import KindError, ShapeError
from tecgen.frontend import trees

# For arrays by name, the part that the call gives to some of their axes, such as being mapped.
# Axes with the same part are paired.
Roles = Callable[[Mapping[str, Any]], Mapping[str, Mapping[int, Hashable]]]


class _LabelledAxis(NamedTuple):
    array: str
    place: int  # counted from the end
    length: int
    dimension: Hashable  # xarray's name for it
    labels: Any  # an index of pandas, if it has one

    def agrees_with(self, other: "_LabelledAxis") -> bool:
        names = self.dimension, other.dimension
        if self.length != other.length or (None not in names and names[0] != names[1]):
            return False
        return self.labels is None or other.labels is None or self.labels.equals(other.labels)

    def __str__(self) -> str:
        own = f"the dimension {self.dimension!r}" if self.dimension is not None else "the labels"
        if self.labels is not None:
            own += f" [{', '.join([*map(str, self.labels[:3]), *['...'] * (self.length > 3)])}]"
        return f"{own} of {self.array.replace('=', '')}"


def mapping(axes: Callable[[Mapping[str, Any]], Mapping[str, int]]) -> Roles:
    """The roles under ``vmap``, whose ``axes`` gives the mapped axis of each array."""
    return lambda values: {name: {axis: "mapped"} for name, axis in axes(values).items()}


def as_arrays(values: dict[str, Any], roles: Roles = lambda _: {}) -> dict[str, Any]:
    """``values``, with an array in place of each labelled leaf."""
    if (pandas := sys.modules.get("pandas")) is None:  # xarray imports it too
        return values
    xarray = sys.modules.get("xarray")
    kinds = [getattr(pandas, name, ()) for name in ("Series", "DataFrame", "Index")]
    kinds += (getattr(xarray, name, ()) for name in ("DataArray", "Variable"))
    labelled, axes = (*kinds,), dict[str, list[_LabelledAxis]]()
    if not any(isinstance(x, labelled) for value in values.values() for x in trees.leaves(value)):
        return values

    def converted(name: str, leaf: Any) -> Any:
        if not isinstance(leaf, labelled):
            return leaf
        axes[name] = [*_axes_of(leaf, name)]
        shown = name.replace("=", "")
        return (
            _of_pandas(leaf, shown) if isinstance(leaf, labelled[:3]) else _of_xarray(leaf, shown)
        )

    values = {name: trees.mapped_with_names(converted, x, name) for name, x in values.items()}
    parts = roles(values)
    for one, other in itertools.combinations(axes, 2):
        _require_agreement(axes[one], axes[other], parts.get(one, {}), parts.get(other, {}))
    return values


def _of_pandas(table: Any, name: str) -> Any:
    columns = [*table.items()] if table.ndim == 2 else [(None, table)]
    for label, column in columns:
        if column.dtype.kind not in "biufc":
            which = name if label is None else f"the column {label!r} of {name}"
            raise KindError(f"{which} holds {column.dtype}, not numbers", "Convert it, or drop it.")
    array = table.to_numpy()
    if array.dtype == object:  # columns of several kinds, or ones that can hold pd.NA
        dtypes = (getattr(x.dtype, "numpy_dtype", x.dtype) for _, x in columns)
        has_gaps = np.any(np.asarray(table.isna()))
        dtype = np.result_type(*dtypes, *[np.float32] * int(has_gaps))
        array = table.to_numpy(dtype, **({"na_value": np.nan} if has_gaps else {}))
    # It may be a copy, to which a write would be lost.
    (view := array.view()).flags.writeable = False
    return view


def _of_xarray(array: Any, name: str) -> Any:
    if array.chunks is not None:
        raise KindError(
            f"{name} is a chunked {type(array).__name__}, which is not in memory",
            'Use xarray.apply_ufunc(..., dask="parallelized") with tg.vectorize, '
            f"or {name}.compute().",
        )
    return array.data


def _axes_of(leaf: Any, name: str) -> Iterator[_LabelledAxis]:
    if hasattr(type(leaf), "dims"):
        indexes = getattr(leaf, "indexes", {})
        named = [(dimension, indexes.get(dimension)) for dimension in leaf.dims]
    else:
        named = [(None, labels) for labels in getattr(leaf, "axes", [None])]
    for number, (length, (dimension, labels)) in enumerate(zip(leaf.shape, named, strict=True)):
        yield _LabelledAxis(name, number - leaf.ndim, length, dimension, labels)


def _require_agreement(
    ones: list[_LabelledAxis],
    others: list[_LabelledAxis],
    roles: Mapping[int, Hashable],
    other_roles: Mapping[int, Hashable],
) -> None:
    for (m, a), (n, b) in itertools.product(enumerate(ones), enumerate(others)):
        is_paired = m in roles and roles[m] == other_roles.get(n)
        is_same = a.dimension is not None and a.dimension == b.dimension
        if (is_same or (is_paired and a.length == b.length)) and not a.agrees_with(b):
            raise _disagreement(a, b)
        if is_same and m in roles and n in other_roles and not is_paired:
            raise _disagreement(a, b, "are in other places")
    # Any other two axes of one length may meet, unless each has a partner that agrees with it.
    ones = [a for m, a in enumerate(ones) if m not in roles]
    others = [b for n, b in enumerate(others) if n not in other_roles]
    has_one_shape = [a.length for a in ones] == [b.length for b in others]
    pairs = [(a, b) for a in ones for b in others if a.length == b.length]
    taken: dict[tuple[str, int], _LabelledAxis] = {}
    for a, b in sorted(pairs, key=lambda pair: pair[0].place != pair[1].place):
        if a[:2] not in taken and b[:2] not in taken and a.agrees_with(b):
            taken |= {a[:2]: b, b[:2]: a}
    if has_one_shape and len(taken) == 2 * len(ones):
        for a in (a for a in ones if taken[a[:2]].place != a.place):
            raise _disagreement(a, taken[a[:2]], "are in other places")
    for a, b in pairs:
        may_meet = a.place == b.place or None in (a.dimension, b.dimension)
        if may_meet and a[:2] not in taken and b[:2] not in taken:
            raise _disagreement(a, b)


def _disagreement(a: _LabelledAxis, b: _LabelledAxis, how: str = "disagree") -> ShapeError:
    return ShapeError(
        f"{a} and {b} {how}, and arrays are matched by position",
        "Align them first, or pass .to_numpy() if position is what you mean.",
    )
