"""Index notation: the language that ops, built in or not, are written in."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from tecgen.errors import KindError, OptionError, ShapeError
from tecgen.frontend.tensors import checks, context
from tecgen.frontend.tensors.blame import blame
from tecgen.frontend.tensors.shapes import as_size, as_tuple, broadcast_indices
from tecgen.frontend.tensors.tensor import (
    Expr,
    ReduceAxis,
    Tensor,
    node_of,
    range_test,
    typed_scalar,
    var_of,
)
from tecgen.ir import bounds, graph, index as ix, origins, scalar
from tecgen.ir.dtypes import DType
from tecgen.ir.index import Var
from tecgen.ir.scalar import Position, Reduce, Reducer
from tecgen.runtime.signatures import signature_of


def reduce_axis(extent: Any, name: str = "k") -> Any:
    """An index over ``range(extent)``, to be the ``axis`` of a sum, max, min or prod.

    The extent may depend on the indices around it, as in ``reduce_axis(i + 1)``.

    >>> @tg.jit
    ... def moving_sum(x):
    ...     k = tg.reduce_axis(2)
    ...     return tg.compute((len(x) - 1,), lambda i: tg.sum(x[i + k], axis=k))
    >>> moving_sum(np.array([1, 2, 3]))
    array([3, 5])
    """
    with blame("reduce_axis"):
        _require_name(name)
        if not isinstance(extent, Expr):
            return ReduceAxis(Var(as_size(extent, "extent"), name))
        if not isinstance(stop := typed_scalar(extent), Position):
            raise KindError("an extent may depend on indices, but not on data", "Use tg.where.")
        return ReduceAxis(Var(ix.maximum(ix.ends(stop.index)[1], 0), name), stop.index)


def compute(shape: Any, element: Callable[..., Any], name: str | None = None) -> Tensor:
    """The tensor whose element at ``(i, j, ...)`` is ``element(i, j, ...)``.

    For use inside ``jit``. An index that can leave its axis is a ``ValueError``, unless a
    ``where`` on the indices guards it. One that comes from data is checked when the program runs.
    A schedule, a profile and ``lower`` know the stage by its ``name``.

    >>> @tg.jit
    ... def steps(x):
    ...     return tg.compute((len(x) - 1,), lambda i: x[i + 1] - x[i])
    >>> steps(np.array([1, 4, 9]))
    array([3, 5])
    """
    result = unchecked(shape, element, name)
    node = node_of(result)
    assert isinstance(node, graph.Compute)
    checks.note_picks(node)
    return result


def unchecked(shape: Any, element: Callable[..., Any], name: str | None = None) -> Tensor:
    """Like ``compute``, for indices from data that are known to lie on their axes."""
    with blame("compute"):
        if not context.is_tracing():
            problem = "tensors exist only while a function is traced"
            raise KindError(problem, "Decorate it with tg.jit.")
        if name is not None:
            _require_name(name)
        extents = [as_size(size, "a size in shape") for size in as_tuple(shape)]
        names = _index_names(element, len(extents))
    axes = tuple(map(Var, extents, names))
    value = element(*(Expr(Position(graph.position(axis))) for axis in axes))
    with blame("compute"), origins.named(name or ""):
        body = typed_scalar(value)
        if body.free - set(axes):
            raise ShapeError(
                "the element depends on an index that is neither its own nor reduced",
                "Reduce it, as in tg.sum(..., axis=k).",
            )
        node = bounds.checked(graph.Compute(axes, body), context.require_not_negative)
        return Tensor(node, is_row_major=True)


def element_of(x: Tensor, at: Sequence[Any]) -> Any:
    """``x[at]`` as an element, even if no index varies. ``x`` broadcasts to the axes of ``at``."""
    key = broadcast_indices(at, x.extents)
    found = x[key]
    return found if isinstance(found, Expr) else Expr(typed_scalar(found))


def is_reduce_axis(axis: Any) -> bool:
    return any(isinstance(entry, Expr) for entry in as_tuple(axis))


def fold(
    reducer: Reducer, term: Any, axis: Any, dtype: DType | None = None, p: float = 0.0
) -> Expr:
    """``term`` reduced over one ``reduce_axis``, or over a sequence of them."""
    given: Sequence[Any] = as_tuple(axis)
    if not all(isinstance(entry, ReduceAxis) for entry in given):
        raise KindError(f"the axis of an element must come from tg.reduce_axis, but is {axis!r}")
    axes, source = [var_of(entry) for entry in given], typed_scalar(term)
    inner = [a for node in scalar.walk(source) if isinstance(node, Reduce) for a in node.axes]
    if len(set(axes)) < len(axes) or set(axes) & set(inner):
        raise ShapeError("one reduce_axis is reduced twice", "Make another with tg.reduce_axis.")
    if tests := [*filter(None, map(range_test, given))]:
        neutral = scalar.const(scalar.identity(reducer, source.dtype), source.dtype)
        source = scalar.where(functools.reduce(operator.and_, tests), source, neutral)
    return Expr(scalar.reduce(reducer, axes, source, dtype, p))


def _require_name(name: Any) -> None:
    if not isinstance(name, str):
        raise KindError(f"name must be a string, not {name!r}")
    if not name or not name.isprintable():
        raise OptionError(f"name must be some printable text, not {name!r}")


def _index_names(element: Any, count: int) -> list[str]:
    if not callable(element):
        raise KindError(f"element must be a function of the indices, not {element!r}")
    try:
        bound = signature_of(element).bind(*range(count))
    except TypeError:
        raise ShapeError(
            f"the shape has {count} axes, so element must take {count} indices"
        ) from None
    names = [name for name, value in bound.arguments.items() if isinstance(value, int)]
    return names + ["i"] * (count - len(names))
