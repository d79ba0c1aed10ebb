"""SciPy, for functions that tecgen traces.

A function whose source is read can call SciPy's own names, which lead here. Code with no source
imports these. Outside a trace, and on constants, each does what SciPy's does.
"""

import importlib
from typing import Any

from tecgen.frontend.syntax import calls

MODULES = ("special", "stats", "fft", "linalg", "optimize", "integrate")


def _standing_for(function: Any) -> Any:
    from tecgen.scipy.table import standing_for

    return standing_for(function)


def __getattr__(name: str) -> Any:
    if name not in MODULES:
        raise AttributeError(f"module 'tecgen.scipy' has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")


# The functions of scipy.fft are objects of the package uarray.
calls.PACKAGES.update(scipy=_standing_for, uarray=_standing_for)
