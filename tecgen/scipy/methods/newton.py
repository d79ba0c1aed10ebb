"""A root near a start, by the secant, Newton's or Halley's method. Each element is an equation."""

import numpy as np

from tecgen.scipy.methods import Callback, Floats


def root(
    f: Callback, x: Floats, other: Floats, atol: Floats, rtol: Floats, most: Floats
) -> tuple[Floats, Floats, Floats]:
    """``f`` gives a list of the value and the derivatives that are known. With none, the secant
    starts from an ``other`` point too. Returns which have converged, and the number of steps."""
    is_open, has_converged, count = np.isfinite(x), np.zeros(x.shape, bool), 0
    if other is not None:
        earlier = f(other)[0]
        stays = abs(f(x)[0]) >= abs(earlier)
        earlier = np.where(stays, earlier, f(x)[0])
        x, other = np.where(stays, x, other), np.where(stays, other, x)
    while is_open.any() and count < most:
        value, *slopes = f(x)
        step = value / (slopes[0] if slopes else (value - earlier) / (x - other))
        if len(slopes) > 1:
            correction = step * slopes[1] / (2 * slopes[0])
            step = np.where(abs(correction) < 1, step / (1 - correction), step)
        step = np.where(value == 0, 0, step)
        if not slopes:
            other, earlier = x, value
        is_open = is_open & np.isfinite(step)
        has_converged = has_converged | (is_open & (abs(step) <= atol + rtol * abs(x)))
        x, is_open, count = np.where(is_open, x - step, x), is_open & ~has_converged, count + 1
    return x, has_converged, count
