"""A minimum from values alone, by Nelder and Mead's simplex.

The rules are those of Lagarias, Reeds, Wright and Wright (1998). The coefficients that adapt to the
number of unknowns are Gao and Han's (2012).
"""

import numpy as np

from tecgen.scipy.methods import Callback, Floats

CONVERGED, OUT_OF_EVALUATIONS, OUT_OF_STEPS, UNDEFINED = range(4)


def minimum(
    f: Callback,
    points: Floats,
    box: tuple[Floats, Floats],
    tolerances: tuple[Floats, Floats],
    most: tuple[Floats, Floats],
    adapts: bool,
) -> tuple[Floats, ...]:
    """The ``tolerances`` are for the points and the values. It takes at ``most`` so many steps and
    evaluations. Returns the points and their values in order, the status, and those two numbers."""
    n = points.shape[1]
    grow, cut, shrink = (1 + 2 / n, 0.75 - 0.5 / n, 1 - 1 / n) if adapts else (2, 0.5, 0.5)

    def at(x: Floats) -> tuple[Floats, Floats]:
        x = x if box[0] is None else np.clip(x, *box)
        value = f(x)
        return x, np.inf if np.isnan(value) else value

    points, values = points.copy(), np.zeros(n + 1)
    known, steps, count = 0, 1, 0
    while True:
        while known <= n:
            points[known], values[known] = at(points[known])
            known, count = known + 1, count + 1
        order = np.argsort(values, kind="stable")
        points[:], values[:] = points[order], values[order]
        is_small = abs(points - points[0]).max() <= tolerances[0]
        is_done = is_small and values[-1] - values[0] <= tolerances[1]
        if is_done or steps >= most[0] or count >= most[1] or not np.isfinite(values[0]):
            break
        centre = points[:-1].mean(0)
        away = centre - points[-1]
        x, value = at(centre + away)
        steps, count = steps + 1, count + 1
        if value < values[0] or value >= values[-2]:
            is_best, is_outside = value < values[0], value < values[-1]
            other, its_value = at(
                centre + (grow if is_best else cut if is_outside else -cut) * away
            )
            count += 1
            if its_value < min(value, values[-1]) or (its_value == value < values[-1]):
                x, value = other, its_value
            elif not is_best:
                known = 1
        if known == 1:
            points[:] = points[0] + shrink * (points - points[0])
        else:
            points[-1], values[-1] = x, value
    status = CONVERGED if is_done else OUT_OF_EVALUATIONS if count >= most[1] else OUT_OF_STEPS
    return points, values, status if np.isfinite(values[0]) else UNDEFINED, steps, count
