"""Keys for static values. Two have the same key only if a trace cannot tell them apart."""

import struct
from collections.abc import Hashable
from typing import Any

import numpy as np

from tecgen.runtime import arrays

bits = struct.Struct("d").pack


def key_of(value: Any, holders: tuple[int, ...] = ()) -> Any:
    """Tells apart 1, 1.0 and True, and 0.0 and -0.0, wherever they lie. NaN matches itself."""
    if (kind := type(value)) in (str, int, bool):
        return kind, value
    if isinstance(value, np.generic):
        return value.dtype, value.tobytes()
    if isinstance(value, float | complex):
        return kind, bits(value.real), bits(value.imag)
    if id(value) in holders:
        return holders.index(id(value))
    holders += (id(value),)
    if isinstance(value, tuple | list | dict | set | frozenset):
        items = value.items() if isinstance(value, dict) else value
        return kind, *(key_of(item, holders) for item in items)
    if arrays.is_array(value):
        return kind, id(value)
    own = value if isinstance(value, Hashable) else id(value)
    # An `==` that was written in Python, as a dataclass's is, hides the types of the fields.
    if hasattr(kind.__eq__, "__code__"):
        return kind, own, key_of(object.__getstate__(value), holders)
    return kind, own
