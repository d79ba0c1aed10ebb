"""The table of scalar functions, one family a file. ``ScalarFunction`` explains the columns.

The cotangent of a complex value is ``dL/dRe + i dL/dIm``, so a pullback conjugates its slope.
"""

import importlib
from typing import Any

from tecgen.ir.functions.arithmetic import *  # noqa: F403
from tecgen.ir.functions.choices import *  # noqa: F403
from tecgen.ir.functions.elementary import *  # noqa: F403
from tecgen.ir.scalar import FUNCTIONS, ScalarFunction

# Linear algebra needs none of these, so they wait until a row is missed.
_LATER = (
    "bits",
    "turns",
    "exponentials",
    "powers",
    "steps",
    "hyperbolic",
    "arcs",
    "normal",
    "gammas",
    "incomplete",
    "entropies",
    "bessel",
    "philox",
    "bfloat",
)


def every_row() -> list[ScalarFunction]:
    for family in _LATER:
        importlib.import_module(f"{__name__}.{family}")
    return [*FUNCTIONS.values()]


def __getattr__(name: str) -> Any:
    for family in _LATER if name.isupper() else ():
        if row := getattr(importlib.import_module(f"{__name__}.{family}"), name, None):
            return globals().setdefault(name, row)
    raise AttributeError(f"there is no scalar function {name}")
