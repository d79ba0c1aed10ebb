"""``numpy.random``, for functions that tecgen traces."""

from typing import Any

import numpy

from tecgen.frontend.tracing.ownership import is_of_numpys_random


def __getattr__(name: str) -> Any:
    original = getattr(numpy.random, name)
    if not is_of_numpys_random(original):
        return original
    from tecgen.numpy.protocols import counterpart

    return globals().setdefault(name, counterpart(original, __name__, name))


def __dir__() -> list[str]:
    return dir(numpy.random)
