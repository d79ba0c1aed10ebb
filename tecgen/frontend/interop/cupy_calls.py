"""A repeated call on dense CuPy arrays, which hands their pointers straight to the kernels."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

from tecgen.frontend.tracing import statics
from tecgen.runtime import cache

_PLAIN = frozenset({int, bool, str, type(None)})


def call(
    ndarray: type,
    slow: Callable[..., Any],
    shortcuts: Mapping[Hashable, Any],
    args: Any,
    kwargs: dict[str, Any],
) -> Any:
    key, given = [ndarray, *kwargs], []
    for value in (*args, *kwargs.values()) if kwargs else args:
        if (kind := type(value)) is ndarray and value.flags.c_contiguous:
            key += value.dtype, value.shape, value.device.id
            given.append(value)
        elif kind in _PLAIN or kind is float:
            key += kind, statics.bits(value) if kind is float else value
        else:
            return slow(args, kwargs, None, [])
    found = shortcuts.get(signature := tuple(key))
    if found is None or (result := found(given)) is None:
        return slow(args, kwargs, signature, [*map(id, given)])
    cache.counts.memory_hits += 1
    return result
