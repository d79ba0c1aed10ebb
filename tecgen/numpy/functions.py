"""NumPy's functions that apply a user's: ``vectorize`` and ``piecewise``."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tecgen.errors import KindError, OptionError, ShapeError
from tecgen.frontend.syntax.statements import traceable
from tecgen.frontend.tensors.numbers import WeakNumber
from tecgen.frontend.tensors.shapes import broadcast_shapes
from tecgen.frontend.tensors.tensor import Tensor, node_of
from tecgen.frontend.transforms.mapping import vmap
from tecgen.ir import index as ix
from tecgen.ir.dtypes import BOOL
from tecgen.numpy.conversion import as_operand
from tecgen.numpy.registry import implements

Cores = list[list[str]]
_AXES = r"\((?:\w+(?:,\w+)*)?\)"


def parsed(signature: str) -> tuple[Cores, Cores]:
    """The names of the axes of each argument, and of each result."""
    text = "".join(str(signature).split())
    if not re.fullmatch(f"{_AXES}(,{_AXES})*->{_AXES}(,{_AXES})*", text):
        raise OptionError(f"{signature!r} is not a signature", 'Write one like "(n),(n)->()".')
    given, made = (
        [re.findall(r"\w+", x) for x in re.findall(_AXES, side)] for side in text.split("->")
    )
    return given, made


def leading_axes(shapes: Sequence[Any], cores: Cores, lengths: dict[str, Any]) -> list[Any]:
    """What each shape has before its named axes, whose ``lengths`` it adds to."""
    if len(shapes) != len(cores):
        raise KindError(f"the signature has {len(cores)} arrays where there are {len(shapes)}")
    for shape, names in zip(shapes, cores, strict=True):
        if len(shape) < len(names):
            raise ShapeError(f"the shape {shape} has too few axes for ({','.join(names)})")
        for name, length in zip(names[::-1], shape[::-1], strict=False):
            if lengths.setdefault(name, length) != length:
                raise ShapeError(f"the axis {name} is both {lengths[name]} and {length} long")
    return [shape[: len(shape) - len(names)] for shape, names in zip(shapes, cores, strict=True)]


def for_each(function: Callable[..., Any], arrays: Sequence[Any], signature: str | None) -> Any:
    """``function`` mapped over the leading axes, which broadcast."""
    given, made = parsed(signature) if signature else ([[] for _ in arrays], None)
    arrays, lengths = [*map(as_operand, arrays)], dict[str, Any]()
    leads = leading_axes([x.extents for x in arrays], given, lengths)
    batch = broadcast_shapes(*leads)

    def one(*items: Any) -> Any:
        found = function(*items)
        results = [*map(as_operand, found if isinstance(found, tuple) else [found])]
        if any(leading_axes([x.extents for x in results], made or [[] for _ in results], lengths)):
            shown = ", ".join(map(str, results))
            raise ShapeError(
                f"the function returns {shown}, which has more axes than its signature"
            )
        return (*results,)

    def flat(x: Any, lead: Any) -> Any:
        core = x.extents[len(lead) :]
        return (
            np.broadcast_to(x, (*batch, *core)).reshape((ix.product(batch), *core)) if lead else x
        )

    each = vmap(one, (*(0 if lead else None for lead in leads),)) if batch else one
    found = each(*map(flat, arrays, leads))
    results = (*(x.reshape((*batch, *x.extents[bool(batch) :])) for x in found),)
    return results if results[1:] else results[0]


def call_vectorized(wrapper: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """What a ``np.vectorize`` gives. With no signature, its function gets Python's numbers."""
    given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    keys = [key for key in given if key not in wrapper.excluded]

    def function(*items: Any) -> Any:
        numbers = (x if wrapper.signature else _as_pythons(x) for x in items)
        own = given | dict(zip(keys, numbers, strict=True))
        positional = [*map(own.pop, range(len(args)))]
        return traceable(wrapper.pyfunc)(*positional, **own)

    found = for_each(function, [*map(given.get, keys)], wrapper.signature)
    results = found if isinstance(found, tuple) else (found,)
    dtypes = wrapper.otypes or [x.dtype for x in results]
    pairs = zip(results, dtypes, strict=True)
    results = (*(Tensor(node_of(x.astype(dtype)), True, True) for x, dtype in pairs),)
    return results if results[1:] else results[0]


def _as_pythons(x: Tensor) -> Tensor:
    return (
        x if x.dtype == np.uint64 else WeakNumber(node_of(x.astype(type(x.dtype.type(0).item()))))
    )


@implements()
def piecewise(x: Tensor, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    is_list = isinstance(condlist, list | tuple)
    is_single = (
        not is_list and np.ndim(condlist) <= x.ndim and (x.ndim <= 1 or not np.ndim(condlist))
    )
    conditions = [as_operand(each, BOOL) for each in ([condlist] if is_single else condlist)]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~np.any(np.stack(conditions), 0))
    if len(funclist) != len(conditions):
        raise OptionError(f"there are {len(funclist)} functions, for {len(conditions)} conditions")
    flat = x.reshape(-1)
    found = np.zeros_like(flat)
    for condition, piece in zip(conditions, funclist, strict=True):
        mask = np.broadcast_to(condition, x.shape).reshape(-1)
        found[mask] = traceable(piece)(flat[mask], *args, **kw) if callable(piece) else piece
    return found.reshape(x.shape)
