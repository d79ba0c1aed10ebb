"""Adaptive quadrature by a Gauss-Kronrod pair, with extrapolation where the integrand is singular.

Piessens, de Doncker, Überhuber and Kahaner, "QUADPACK" (1983), sections 2.2 and 3.4. The intervals
are halved level by level, and Wynn's epsilon algorithm finds the limit of those sums.
"""

import numpy as np

from tecgen.frontend.transforms.jacobians import stop_gradient
from tecgen.scipy.methods import EPS, Callback, Floats

# Kronrod's nodes lie between Gauss's ten.
_ADDED = [0.9956571630258081, 0.9301574913557082, 0.7808177265864169, 0.5627571346686047]
_ADDED += [0.2943928627014602]
_gauss = np.polynomial.legendre.leggauss(10)
_NODES = np.array([*_gauss[0], 0, *_ADDED, *np.negative(_ADDED)])
_KRONROD = np.linalg.solve(np.polynomial.legendre.legvander(_NODES, 20).T, 2 * np.eye(21)[0])
_GAP = _KRONROD - np.pad(_gauss[1], (0, 11))
_COLUMNS = 13


def integral(
    f: Callback, edges: Floats, epsabs: Floats, epsrel: Floats, limit: int
) -> tuple[Floats, Floats, Floats]:
    """From the first of the ``edges`` to the last, with an estimate of the error, and the places at
    which the range was cut. It makes at most ``limit`` intervals."""
    given, room = len(edges) - 1, 2 * limit + len(edges)
    lefts, rights, depths = np.zeros(room), np.zeros(room), np.zeros(room)
    areas, errors = np.zeros(room), np.zeros(room)
    lefts[:given], rights[:given] = edges[:-1], edges[1:]
    count = 1 + int(np.count_nonzero(edges[1:] < edges[-1]))
    diagonal, changes = np.full(_COLUMNS, np.nan), np.full(_COLUMNS, np.nan)
    best, best_error, first_error = 0.0, np.inf, np.nan
    done, level, goes_on = 0, 1, edges[0] < edges[-1]
    while goes_on:
        if lefts[done] < rights[done]:
            areas[done], errors[done] = _rule(f, lefts[done], rights[done])
        done += 1
        if done < count:
            continue
        total, error = areas[:count].sum(), errors[:count].sum()
        tolerance = max(epsabs, epsrel * abs(total))
        if not error >= best_error or abs(total - best) > error + best_error:
            best, best_error = total, error
        is_level_done = np.where(depths[:count] < level, errors[:count], 0).sum() <= tolerance
        if error > tolerance and is_level_done:
            diagonal, changes, guess, doubt = _extrapolated(total, diagonal, changes)
            first_error, level = error if level == 1 else first_error, level + 1
            if doubt < best_error and error < first_error:  # a sum that diverges has a limit too
                best, best_error = guess, doubt
        goes_on = best_error > tolerance and np.isfinite(total) and count + 2 < room
        if goes_on:
            worst = np.where(depths[:count] < level, errors[:count], -1).argmax()
            left, right, depth = lefts[worst], rights[worst], depths[worst] + 1
            areas[worst], errors[worst] = 0, 0
            lefts[count], rights[count], depths[count] = left, (left + right) / 2, depth
            lefts[count + 1], rights[count + 1], depths[count + 1] = rights[count], right, depth
            count += 2
    return best, best_error, np.where(lefts < rights, lefts, edges[-1])


def _rule(f: Callback, left: Floats, right: Floats) -> tuple[Floats, Floats]:
    half, middle = (right - left) / 2, (left + right) / 2
    values = np.zeros(len(_NODES))
    for k in range(len(_NODES)):
        values[k] = half * f(middle + half * _NODES[k])
    area = _KRONROD @ values
    spread, gap = _KRONROD @ abs(values - area / 2), abs(_GAP @ values)
    share = 200 * gap / spread
    error = spread * min(1, share * np.sqrt(share)) if spread > 0 else gap
    return area, stop_gradient(max(error, 50 * EPS * (_KRONROD @ abs(values))))


def _extrapolated(total: Floats, diagonal: Floats, changes: Floats) -> tuple[Floats, ...]:
    """The table's next diagonal, its changes, and its steadiest limit with an error."""
    entries = [total]
    for k in tuple(range(_COLUMNS - 1)):
        entries.append((diagonal[k - 1] if k else 0) + 1 / (entries[k] - diagonal[k]))
    new = np.array(entries)
    new_changes = stop_gradient(abs(new - diagonal))
    doubts = (new_changes + changes)[2::2]
    doubts = np.where(np.isnan(doubts), np.inf, doubts)
    guess = new[2::2][doubts.argmin()]
    return new, new_changes, guess, stop_gradient(max(doubts.min(), 5 * EPS * abs(guess)))
