"""The step that minimizes a sum of squares within a sphere.

Moré, "The Levenberg-Marquardt algorithm: implementation and theory" (1978), sections 3 and 5.
"""

import numpy as np

from tecgen.scipy.methods import Floats
from tecgen.scipy.methods.algebra import damped, length, substituted

_MOST_TRIES = 12


def step_within(r: Floats, z: Floats, radius: Floats, slack: float) -> tuple[Floats, Floats]:
    """The ``p`` with the least ``|r p + z|``, and whether the sphere holds it back.

    Newton's method finds the shift for which ``1 / |p|`` is ``1 / radius``, within that ``slack``.
    """
    top, step = r, -substituted(r, z)
    size, shift = length(step), 0.0
    low, high, tries = 0.0, length(z @ r) / radius, 0
    is_held = not size <= (1 + slack) * radius
    goes_on = is_held and high > 0
    while goes_on:
        low, high = (low, shift) if size < radius else (shift, high)
        q = substituted(top, step, transposed=True)
        shift += (size - radius) / radius * (size * size) / (q @ q)
        if not low < shift <= high:
            shift = max(1e-3 * high, np.sqrt(low * high))
        top, rest = damped(r, z, np.full(len(z), shift))
        step = -substituted(top, rest)
        size, tries = length(step), tries + 1
        goes_on = abs(size - radius) > slack * radius and tries < _MOST_TRIES
    factor = radius / size if size > (1 + slack) * radius else 1.0
    return np.where(high > 0, step * factor, 0), is_held
