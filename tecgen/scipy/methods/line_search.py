"""A step that meets the strong Wolfe conditions, along a line that bends at the walls of a box.

Nocedal and Wright, "Numerical Optimization" (2006), section 3.5. Where rounding hides a decrease
the slope decides, as in Hager and Zhang (2005).
"""

import numpy as np

from tecgen.scipy.methods import EPS, Callback, Floats

_DECREASE, _CURVATURE = 1e-4, 0.9
# After so many tries, any point with a sufficient decrease will do.
_PATIENCE = 12
_MOST_TRIES = 60


def search(
    objective: Callback, start: Floats, direction: Floats, t: Floats, lower: Floats, upper: Floats
) -> tuple[Floats, Floats, Floats]:
    """``start`` and the result are a point with its value and its gradient. The first try is
    ``t``. Also returns whether there is one, and the number of evaluations."""
    x, value, gradient = point = start
    slope = gradient @ direction
    low, low_value, low_slope = 0.0, value, slope
    high, high_value, high_slope = np.inf, np.inf, np.inf
    bend = np.inf
    if lower is not None:
        walls = (np.where(direction > 0, upper, lower) - x) / direction
        bend = np.where(direction == 0, np.inf, walls).min() * (1 + 8 * EPS)
    is_found, tries = False, 0
    while not is_found and tries < _MOST_TRIES and slope < 0:
        trial = x + t * direction if lower is None else np.clip(x + t * direction, lower, upper)
        point = trial, *objective(trial)
        new_value, new_slope, tries = point[1], point[2] @ direction, tries + 1
        is_lower = new_value < value + _DECREASE * min(0, gradient @ (trial - x))
        is_level = new_value <= value + 16 * EPS * abs(value)
        is_sound = np.isfinite(new_value + new_slope)
        has_turned = abs(new_slope) <= -_CURVATURE * slope
        will_do = is_lower and (t >= bend or tries > _PATIENCE)
        is_found = is_sound and (will_do or (has_turned and (is_lower or is_level)))

        if not (is_sound and is_lower and new_value < low_value):
            high, high_value, high_slope = t, new_value, new_slope
        else:
            if new_slope * (high - low) >= 0:
                high, high_value, high_slope = low, low_value, low_slope
            low, low_value, low_slope = t, new_value, new_slope
        if high == np.inf:
            t = 4 * t
        else:
            width = high - low
            share = _cubics_least(high_value - low_value, low_slope * width, high_slope * width)
            t = low + width * (min(share, 0.9) if share > 0.1 else 0.1)
            t = max(t, bend) if low < bend < high else t
    return point, is_found, tries


def _cubics_least(rise: Floats, first: Floats, last: Floats) -> Floats:
    """Where from 0 to 1 a cubic with these slopes at the ends is least, or else a parabola."""
    theta = first + last - 3 * rise
    root = np.sqrt(theta * theta - first * last)
    cubic = 1 - (last + root - theta) / (last - first + 2 * root)
    return cubic if cubic > 0 else -first / (2 * (rise - first))
