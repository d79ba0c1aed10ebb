"""Linear least squares with no negative unknown.

Lawson and Hanson, "Solving Least Squares Problems" (1974), chapter 23.
"""

import numpy as np

from tecgen.scipy.methods import EPS, Floats
from tecgen.scipy.methods.algebra import column_lengths, damped, length, reduced, substituted


def solve(a: Floats, b: Floats, most: Floats) -> tuple[Floats, Floats]:
    """Also returns whether so many changes of the set sufficed."""
    n = a.shape[1]
    r, z = reduced(a, b)
    columns = column_lengths(r)
    columns = np.where(columns > 0, columns, 1)
    r, numbers = r / columns, np.arange(n)
    x, is_free, is_barred = np.zeros(n), np.zeros(n, bool), np.zeros(n, bool)
    is_optimal, count = True, 0  # whether x is so, with the unknowns that are free
    while count <= most:
        is_new = np.zeros(n, bool)
        if is_optimal:
            pull = np.where(is_free | is_barred, 0, (z - r @ x) @ r)
            if not pull.max() > 4 * EPS * length(z):
                break
            is_new, count = numbers == pull.argmax(), count + 1
        top, rest = damped(r * (is_free | is_new), z, 1.0 - (is_free | is_new))
        target = substituted(top, rest)
        # Rounding may make a column look useful that adds nothing to the others.
        if is_optimal and not ((target[is_new] > 0).all() and abs(np.diag(top)).min() > n * EPS):
            is_barred, count = is_barred | is_new, count - 1
            continue
        is_free, is_barred = is_free | is_new, np.zeros(n, bool)
        shares = np.where(is_free & (target <= 0), x / (x - target), np.inf)
        is_optimal = not shares.min() <= 1
        x = target if is_optimal else x + shares.min() * (target - x)
        is_free = is_free & (x > 0) & (is_optimal | (shares > shares.min()))
        x = np.where(is_free, x, 0)
    return x / columns, count <= most
