"""NumPy's functions that apply a user's: ``vectorize`` and ``piecewise``."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tecgen.errors import OptionError
from tecgen.frontend.syntax.statements import traceable
from tecgen.frontend.tensors.tensor import Tensor, node_of
from tecgen.ir.dtypes import BOOL
from tecgen.numpy.conversion import as_operand
from tecgen.numpy.registry import implements
from tecgen.numpy.vectorizing import Broadcaster


def for_each(function: Callable[..., Any], arrays: Sequence[Any], signature: str) -> Any:
    """``function`` mapped over the leading axes, which broadcast."""
    return Broadcaster(function, signature)(*arrays)


def call_vectorized(wrapper: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """What a ``np.vectorize`` gives."""
    given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    keys = [key for key in given if key not in wrapper.excluded]

    def function(*items: Any) -> Any:
        own = given | dict(zip(keys, items, strict=True))
        positional = [*map(own.pop, range(len(args)))]
        return traceable(wrapper.pyfunc)(*positional, **own)

    each = Broadcaster(function, wrapper.signature, has_otypes=bool(wrapper.otypes))
    found = each(*map(given.get, keys))
    results = found if isinstance(found, tuple) else (found,)
    dtypes = wrapper.otypes or [x.dtype for x in results]
    pairs = zip(results, dtypes, strict=True)
    results = (*(Tensor(node_of(x.astype(dtype)), True, True) for x, dtype in pairs),)
    return results if results[1:] else results[0]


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
