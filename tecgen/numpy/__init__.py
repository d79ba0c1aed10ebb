"""NumPy, for functions that tecgen traces: ``import tecgen.numpy as np``.

Outside a trace every name does what NumPy's does. Inside one, its functions take and make tensors.
It is also a tensor's array API namespace.
"""

from typing import Any

import numpy

from tecgen.numpy import fft as fft, linalg as linalg, methods, random as random

__all__ = numpy.__all__
__array_api_version__ = methods.API_VERSIONS[-1]
methods.install()


def __getattr__(name: str) -> Any:
    if name == "special":
        from tecgen.numpy.scipy_ufuncs import Extension

        return Extension()
    original = getattr(numpy, name)
    from tecgen.numpy.protocols import counterpart

    return globals().setdefault(name, counterpart(original, __name__, name))


def __dir__() -> list[str]:
    return dir(numpy)
