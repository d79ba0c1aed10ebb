"""A minimum by BFGS, with a whole matrix or with the last few steps.

Nocedal and Wright, "Numerical Optimization" (2006), sections 6.1 and 7.2. An unknown that the
gradient presses against a bound stays there, as in Bertsekas's projected Newton method (1982).
"""

import numpy as np

from tecgen.scipy.methods import EPS, RUNNING, Callback, Floats
from tecgen.scipy.methods.algebra import length
from tecgen.scipy.methods.line_search import search

CONVERGED, EXHAUSTED, STALLED, UNDEFINED = range(4)


def dense(objective: Callback, x: Floats, gtol: Floats, most: Floats) -> tuple[Floats, ...]:
    """Returns the point, the status, the numbers of steps and of evaluations, and the estimate of
    the inverse Hessian."""
    value, gradient = objective(x, is_first=True)
    inverse, gain, is_fresh = np.eye(len(x)), length(gradient) / 2, True
    steps, count = 0, 1
    status = _status(value, gradient, gtol, most <= 0)
    while status == RUNNING:
        direction = -(inverse @ gradient)
        guess = -2.02 * gain / (gradient @ direction)  # the last decrease is expected again
        t = guess if guess < 1 and (is_fresh or guess > 1e-10) else 1.0
        point, is_found, tries = search(objective, (x, value, gradient), direction, t, None, None)
        s, y = point[0] - x, point[2] - gradient
        if is_found and s @ y > 0:
            rho, image = 1 / (s @ y), inverse @ y
            half = (0.5 * rho * (1 + rho * (y @ image))) * s - rho * image
            inverse = inverse + (np.outer(half, s) + np.outer(s, half))
        steps, count = steps + 1, count + tries
        if is_found:
            gain, (x, value, gradient) = value - point[1], point
            status = _status(value, gradient, gtol, steps >= most)
        elif is_fresh:
            status = STALLED
        else:
            inverse, gain = np.eye(len(x)), length(gradient) / 2
        is_fresh = not is_found
    return x, status, steps, count, inverse


def limited(
    objective: Callback,
    x: Floats,
    box: tuple[Floats, Floats],
    tolerances: tuple[Floats, Floats],
    most: tuple[Floats, Floats],
    memory: int,
) -> tuple[Floats, ...]:
    """The ``tolerances`` are for the gradient and the gain. It takes at ``most`` so many steps and
    evaluations."""
    (lower, upper), (gtol, ftol) = box, tolerances
    x = x if lower is None else np.clip(x, lower, upper)
    value, gradient = objective(x, is_first=True)
    moves, changes = np.zeros((memory, len(x))), np.zeros((memory, len(x)))
    steps, count, is_fresh, was_slow = 0, 1, True, False
    status = _status(value, _projected(x, gradient, lower, upper), gtol, most[0] <= 0)
    while status == RUNNING:
        is_free = ~_is_blocked(x, -gradient, lower, upper)
        direction = _two_loops(-gradient * is_free, moves * is_free, changes * is_free)
        direction = np.where(_is_blocked(x, direction, lower, upper), 0, direction)
        t = 1 / length(direction) if is_fresh else 1.0
        point, is_found, tries = search(objective, (x, value, gradient), direction, t, lower, upper)
        steps, count = steps + 1, count + tries
        if is_found:
            moves = np.vstack([point[0] - x, moves[:-1]])
            changes = np.vstack([point[2] - gradient, changes[:-1]])
            is_slow = value - point[1] <= ftol * max(abs(value), abs(point[1]), 1)
            x, value, gradient = point
            is_exhausted = steps >= most[0] or count >= most[1]
            status = _status(value, _projected(x, gradient, lower, upper), gtol, is_exhausted)
            # One small gain may be an accident, such as a wall that was near.
            status, was_slow = CONVERGED if is_slow and was_slow else status, is_slow
        elif is_fresh:
            status = CONVERGED if was_slow else STALLED
        else:
            moves = np.zeros_like(moves)
        is_fresh = not is_found
    return x, status, steps, count


def _two_loops(q: Floats, moves: Floats, changes: Floats) -> Floats:
    """The inverse Hessian times ``q``. The latest pair is first, and one with no curvature is left
    out."""
    products, squares = (moves * changes).sum(1), (changes * changes).sum(1)
    is_convex = products > EPS * np.sqrt(squares * (moves * moves).sum(1))
    rho, alpha, scale = np.where(is_convex, 1 / products, 0), np.zeros(len(moves)), 0.0
    for k in range(len(moves)):
        alpha[k] = rho[k] * (moves[k] @ q)
        q = q - alpha[k] * changes[k]
        scale = products[k] / squares[k] if scale == 0 and is_convex[k] else scale
    q = q * (scale or 1.0)
    for k in reversed(range(len(moves))):
        q = q + (alpha[k] - rho[k] * (changes[k] @ q)) * moves[k]
    return q


def _is_blocked(x: Floats, direction: Floats, lower: Floats, upper: Floats) -> Floats:
    if lower is None:
        return np.zeros(len(x), bool)
    return ((x <= lower) & (direction < 0)) | ((x >= upper) & (direction > 0))


def _projected(x: Floats, gradient: Floats, lower: Floats, upper: Floats) -> Floats:
    return gradient if lower is None else np.clip(gradient, x - upper, x - lower)


def _status(value: Floats, gradient: Floats, gtol: Floats, is_exhausted: Floats) -> Floats:
    if not np.isfinite(value + gradient.sum()):
        return UNDEFINED
    return CONVERGED if abs(gradient).max() <= gtol else EXHAUSTED if is_exhausted else RUNNING
