"""``numpy.fft``, for functions that tecgen traces."""

from typing import Any

import numpy


def __getattr__(name: str) -> Any:
    original = getattr(numpy.fft, name)
    from tecgen.numpy.protocols import counterpart

    return globals().setdefault(name, counterpart(original, __name__, name))


def __dir__() -> list[str]:
    return dir(numpy.fft)
