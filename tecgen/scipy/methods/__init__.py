"""The numerical methods, in plain Python for one item. They are compiled as users' code is.

The arguments have been checked, and are float64. A function may give NaN anywhere.
"""

from collections.abc import Callable
from typing import Any

Floats = Any  # an array, or one number
Callback = Callable[..., Any]

EPS = 2.0**-52
ROOT_EPS = 1.49012e-8  # as SciPy rounds it, for its default tolerances
# The status of an iteration that goes on. The others are SciPy's.
RUNNING = 99
