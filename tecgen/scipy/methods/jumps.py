"""What a jump in an equation adds to the derivatives of its solution, if the jump moves.

Galán, Feehery and Barton, "Parametric sensitivity functions for hybrid discrete/continuous systems"
(1999). A function of ``switches`` gives their sides, which change at a jump, and their gaps, which
pass through 0 there. It takes the time, and a list of the arrays that a derivative moves.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tecgen.frontend.transforms.gradients import grad
from tecgen.frontend.transforms.jacobians import stop_gradient
from tecgen.scipy.methods import EPS, Callback, Floats

_HALVINGS = 60
_MOST_AT_ONE_PLACE = 2
_ONE_PLACE = 1e-9  # of the range. `sign` flips twice within it.
# A gap that would take longer to close than this share of the range has only followed the jump.
_REACH = 1e-6
# A switch that needs a larger relative push than this hardly moves.
_LONGEST_PUSH = 1e-3
# As a squared error, it shortens a step as much as any does.
_TOO_LONG = 1e30
# The error at a jump falls only as fast as the step. Over the whole range, and as a share of the
# tolerance, that of a smooth step soon falls below this.
_SMOOTH = 1e-7


class Cause(NamedTuple):
    """A switch that flips at a place, with those that are tied to it."""

    is_real: Floats  # or else there are no more
    number: Floats
    pushes: Sequence[Floats]  # added to the arrays that move, they flip it and no other


def flips(before: Floats, after: Floats) -> Floats:
    return (before < after) | (before > after)


def causes(
    switches: Callback, t: Floats, moving: Sequence[Floats], is_left: Floats, ways: Floats
) -> tuple[list[Cause], Floats]:
    """Of those switches that are left, whose gaps must change by ``ways`` to flip. Also whether
    some remain. A jump that does not move may lie there too, so time cannot tell their heights."""
    sides, found = switches(t, moving)[0], []
    for _ in range(_MOST_AT_ONE_PLACE):
        number = is_left.argmax()
        slopes = grad(lambda moving, number=number: switches(t, moving)[1][number])(moving)
        share = ways[number] / sum(np.vdot(x, x).real for x in slopes)
        is_near, pushes = True, []
        for x, slope in zip(moving, slopes, strict=True):
            push = (share * slope).astype(x.dtype)
            is_near = is_near & (abs(push) <= _LONGEST_PUSH * (1 + abs(x))).all()
            beyond_rounding = 8 * np.finfo(x.dtype).eps * abs(x) * np.sign(push)
            pushes.append(push + np.where(push != 0, beyond_rounding, 0))
        has_flipped = flips(sides, switches(t, pushed(moving, pushes))[0])
        found.append(Cause(is_left.any() & is_near, number, stop_gradient(pushes)))
        is_left = is_left & ~np.where(is_near, has_flipped, np.arange(len(sides)) == number)
    return found, is_left.any()


def pushed(moving: Sequence[Floats], pushes: Sequence[Floats]) -> list[Floats]:
    return [x + push for x, push in zip(moving, pushes, strict=True)]


def closing(gaps: Floats, rates: Floats, h: Floats, length: Floats) -> tuple[Floats, Floats]:
    """Which gaps are about to close, and changes that take them well past 0 in a step ``h``."""
    is_near = (rates != 0) & (abs(gaps) <= abs(rates) * max(1e3 * abs(h), _REACH * length))
    return is_near, 2 * (h * rates + np.copysign(gaps, h * rates))


def minding(attempt: Callback, has_flipped: Callback, crossed: Callback, span: Floats) -> Callback:
    """``attempt``, which crosses a jump only with a tiny step. ``crossed`` mends its result."""
    start, length = span[0], abs(span[1] - span[0])

    def careful(t: Floats, z: Floats, slope: Floats, h: Floats, last: Floats) -> tuple[Floats, ...]:
        new, new_slope, error, terms, calls = attempt(t, z, slope, h, last)
        if has_flipped(t, z, t + h, new) and (_SMOOTH * h / length) ** 2 < error < 1:
            if abs(h) > max(_ONE_PLACE * abs(t - start), 1e-14 * length, 200 * EPS * abs(t)):
                error = _TOO_LONG
            else:
                new, new_slope = crossed(t, z, slope, h, new, new_slope)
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
        before, after = x, max(x, edges[piece])
        if flips(sides, switches(after)[0]).any():
            for _ in range(_HALVINGS):
                middle = (before + after) / 2
                if flips(sides, switches(middle)[0]).any():
                    after = middle
                else:
                    before = middle
            after += _ONE_PLACE
            if before > edges[0] and after < edges[-1] and abs(f(after) - f(before)) > least:
                found[:, min(count, room - 1)] = before, after
                count += 1
        else:
            piece += 1
        x, sides = after, switches(after)[0]
    return found[0], found[1], count
