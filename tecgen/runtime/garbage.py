"""Spares the compiler most of Python's searches for garbage."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_OBJECTS = 1_000_000


@contextmanager
def rarely_collected() -> Iterator[None]:
    """A trace or a build makes so many objects that Python would keep searching the process."""
    first, *others = gc.get_threshold()
    if not 0 < first < _OBJECTS:
        yield
        return
    gc.set_threshold(_OBJECTS, *others)
    try:
        yield
    finally:
        gc.set_threshold(first, *others)
