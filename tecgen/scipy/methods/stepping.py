"""Integrates with steps that adapt, reads values off their polynomials, and stops at an event.

Hairer, Nørsett and Wanner, "Solving Ordinary Differential Equations I" (1993), II.4 and II.6.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tecgen.frontend.transforms.jacobians import stop_gradient
from tecgen.scipy.methods import EPS, RUNNING, Callback, Floats, brent
from tecgen.scipy.methods.runge_kutta import interpolated, mean_square

FAILED, FINISHED, STOPPED = -1, 0, 1


class Stepper(NamedTuple):
    # From a time, a state, its slope, a step, and the last polynomial with its step. Gives the next
    # state, its slope, the square of the error over the tolerance, the polynomial's terms, and the
    # number of evaluations.
    attempt: Callback
    order: int  # of the error's estimate
    terms: int
    safety: float
    rtol: Floats
    atol: Floats


class Course(NamedTuple):
    t: Floats
    y: Floats
    table: Floats  # the states at the wanted times, and NaN for those that were not reached
    status: Floats
    evaluations: Floats
    event: Floats  # the number of the one that stopped it, or -1
    steps: Floats
    approach: tuple[Floats, Floats]  # a time and a state just before the last


def first_step(stepper: Stepper, f: Callback, t: Floats, end: Floats, y: Floats) -> Floats:
    scale, order = stepper.atol + stepper.rtol * abs(y), stepper.order
    slope = f(t, y)
    size, speed = np.sqrt(mean_square(y / scale)), np.sqrt(mean_square(slope / scale))
    probe = min(1e-6 if min(size, speed) < 1e-5 else 0.01 * size / speed, abs(end - t))
    h = np.copysign(probe, end - t)
    change = max(speed, np.sqrt(mean_square((f(t + h, y + h * slope) - slope) / scale)) / probe)
    step = (0.01 / change) ** (1 / (order + 1)) if change > 1e-15 else max(1e-6, probe * 1e-3)
    step = min(100 * probe, step)
    return step if step > 0 else 1e-6


def integrate(
    stepper: Stepper,
    f: Callback,
    span: tuple[Floats, Floats],
    y: Floats,
    limits: tuple[Floats, Floats, Floats],
    times: Floats,
    events: Sequence[tuple[Callback, Floats]],
) -> Course:
    """The ``limits`` are the first step, the longest, and their number. An event is a function, and
    the direction in which it must pass through 0."""
    (t, end), (size, longest, most) = span, stop_gradient(limits)
    direction = np.where(end < t, -1.0, 1.0)
    slope, signs = f(t, y), _signs(events, t, y)
    table = np.where((times == t)[:, None] & (t == end), y, np.nan)
    base, origin, last = t, y, (np.zeros((stepper.terms, len(y)), y.dtype), 1.0)
    filled, steps, calls, growth, crossed = 0, 0, 2, 10.0, np.zeros(len(events), bool)
    status = FAILED if not np.isfinite(abs(y).sum() + t) else RUNNING
    status = FINISHED if status == RUNNING and t == end else status
    while status == RUNNING:
        size = min(size, longest)
        is_last = size >= direction * (end - t)
        later = end if is_last else t + direction * size
        h = later - t
        new, new_slope, error, terms, more = stepper.attempt(t, y, slope, h, last)
        factor = stop_gradient(
            stepper.safety * np.exp(np.log(error) * (-0.5 / (stepper.order + 1)))
        )
        size = stop_gradient(abs(h)) * min(growth, max(0.2, factor))
        steps, calls, growth = steps + 1, calls + more, 10.0 if error < 1 else 1.0
        if error < 1:
            while filled < len(times) and direction * (times[filled] - later) <= 0:
                table[filled] = y + interpolated(terms, (times[filled] - t) / h)
                filled += 1
            base, origin, last, t, y, slope = t, y, (terms, h), later, new, new_slope
            status = FINISHED if is_last else status
            if events:
                earlier, signs = signs, _signs(events, t, y)
                ways = np.array([way for _, way in events])
                crossed = (earlier * signs <= 0) & (ways * (signs - earlier) >= 0)
                status = STOPPED if crossed.any() else status
        elif size < 10 * EPS * abs(t) + 1e-300:
            status = FAILED
        if status == RUNNING and (steps >= most or h == 0 or np.isinf(t)):
            status = FAILED
    event = -1
    if events and status == STOPPED:
        share, event = stop_gradient(_first_event(events, crossed, base, origin, *last))
        t, y = base + share * last[1], origin + interpolated(last[0], share)
    back = np.fmin(1e-9 * abs((t - span[0]) / (t - base)), 1)
    approach = t + back * (base - t), y + back * (origin - y)
    return Course(t, y, table, status, calls, event, steps, approach)


def _signs(events: Sequence[tuple[Callback, Floats]], t: Floats, y: Floats) -> Floats:
    return np.sign(np.array([event(t, y) for event, _ in events]))


def _first_event(
    events: Sequence[tuple[Callback, Floats]],
    crossed: Floats,
    t: Floats,
    y: Floats,
    terms: Floats,
    h: Floats,
) -> tuple[Floats, Floats]:
    """The share of the step at which it happens, and its number."""
    first, found = np.inf, -1
    for number, (event, _) in enumerate(events):

        def level(share: Floats, event: Callback = event) -> Floats:
            return event(t + share * h, y + interpolated(terms, share))

        if crossed[number]:
            share, status, _ = brent.root(level, np.float64(0), np.float64(1), EPS, 4 * EPS, 200)
            # Rounding may take the polynomial's end back to the other side.
            share = 1.0 if status == brent.UNBRACKETED else share
            first, found = (share, number) if share < first else (first, found)
    return first, found
