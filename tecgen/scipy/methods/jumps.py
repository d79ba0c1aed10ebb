"""What a jump in an equation adds to the derivatives of its solution, if the jump moves.

Galán, Feehery and Barton, "Parametric sensitivity functions for hybrid discrete/continuous systems"
(1999). A function of ``switches`` gives their sides, which change at a jump, and their gaps, which
pass through 0 there.
"""

import numpy as np

from tecgen.frontend.transforms.jacobians import jvp, stop_gradient
from tecgen.scipy.methods import EPS, Callback, Floats

# As a squared error, it shortens a step as much as any does.
_TOO_LONG = 1e30
_HALVINGS = 60


def flips(before: Floats, after: Floats) -> Floats:
    return (before < after) | (before > after)


def weighted(weights: Floats, gaps: Floats) -> Floats:
    return np.where(weights != 0, weights * gaps, 0).sum()


def _weights(has_flipped: Floats, gaps: Floats, rates: Floats, reach: Floats) -> Floats:
    """Those with which the gaps add up to the way past the jump. They are all 0 if no gap closes
    within ``reach``. One that is far from 0 has only followed the jump."""
    is_cause = has_flipped & (rates != 0) & (abs(gaps) <= abs(rates) * reach)
    return stop_gradient(np.where(is_cause, 1 / (rates * is_cause.sum()), 0))


def minding(
    attempt: Callback,
    f: Callback,
    watched: tuple[Callback, Callback, Callback],
    sizes: tuple[int, int],
    span: tuple[Floats, Floats],
    atol: Floats,
) -> Callback:
    """``attempt``, for a state that is followed by its derivatives. It crosses a jump only with a
    tiny step, and then adds the jump times its advance. Where that is not known it adds NaN.

    ``watched`` has the switches, the sides of those that moved in earlier derivatives, and the
    advances from the weights of the gaps. The ``sizes`` are those of the state and of the user's.
    """
    (switches, earlier, advances), (n, first), start = watched, sizes, span[0]
    length = abs(span[1] - start)

    def careful(t: Floats, z: Floats, slope: Floats, h: Floats, last: Floats) -> tuple[Floats, ...]:
        new, new_slope, error, terms, calls = attempt(t, z, slope, h, last)
        y, jump = z[:n], stop_gradient(new_slope - slope)[:n]
        (sides, gaps), (_, rates) = jvp(switches, (t, y), (1.0, slope[:n]))
        (new_sides, _), (_, new_rates) = jvp(switches, (t + h, new[:n]), (1.0, new_slope[:n]))
        has_flipped = flips(sides, new_sides)
        is_twice = flips(earlier(t, y), earlier(t + h, new[:n])).any()
        # Only at a jump does the error fall no faster than the step.
        if (has_flipped.any() or is_twice) and 1e-6 * (h / length) ** 2 < error < 1:
            if abs(h) > max(1e-9 * abs(t - start), 1e-14 * length, 200 * EPS * abs(t)):
                error = _TOO_LONG
            elif t != start:
                weights = _weights(has_flipped, gaps, rates, max(1e3 * abs(h), 1e-6 * length))
                is_large = abs(jump) * length > atol + 1e-5 * abs(y)
                slides = (weights * new_rates < 0).any()
                is_lost = has_flipped.any() and (slides or not weights.any()) and is_large.any()
                if is_lost or (is_twice and is_large[:first].any()):
                    jump = jump * np.nan
                new = new + np.outer(advances(t, z, weights), jump).ravel()
                new_slope = f(t + h, new)
        return new, new_slope, error, terms, calls

    return careful


def located(
    f: Callback, switches: Callback, edges: Floats, least: Floats, room: int
) -> tuple[Floats, Floats, Floats]:
    """The places just before and after each jump of ``f`` by more than ``least``, and their number.
    No switch may flip twice between two ``edges``. If those run from -1 to 1, the ends meet."""
    found, count, piece = np.full((2, room), np.nan), 0, 1
    x, last, first = edges[0], np.float64(1 - EPS), np.float64(EPS - 1)
    if x < 0 < edges[-1] and flips(switches(last)[0], switches(first)[0]).any():
        found[:, 0], count = (last, first), 1
    sides = switches(x)[0]
    while piece < len(edges) and count <= room:
        before, after = x, edges[piece]
        if flips(sides, switches(after)[0]).any():
            for _ in range(_HALVINGS):
                middle = (before + after) / 2
                if flips(sides, switches(middle)[0]).any():
                    after = middle
                else:
                    before = middle
            if before > edges[0] and after < edges[-1] and abs(f(after) - f(before)) > least:
                found[:, min(count, room - 1)] = before, after
                count += 1
        else:
            piece += 1
        x, sides = after, switches(after)[0]
    return found[0], found[1], count


def weights_between(switches: Callback, before: Floats, after: Floats) -> Floats:
    (sides, gaps), (_, rates) = jvp(switches, (before,), (1.0,))
    return _weights(flips(sides, switches(after)[0]), gaps, rates, 1e-6)
