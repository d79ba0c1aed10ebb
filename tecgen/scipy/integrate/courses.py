"""The solution of a differential equation, and its derivatives.

Those solve the sensitivity equations, beside a copy of the state and with steps of their own.
Hairer, Nørsett and Wanner, "Solving Ordinary Differential Equations I" (1993), I.14.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.integrate

from tecgen.frontend.transforms.gradients import grad
from tecgen.frontend.transforms.jacobians import jvp, stop_gradient
from tecgen.frontend.transforms.mapping import vmap
from tecgen.numpy.conversion import as_operand
from tecgen.scipy.callbacks import Staged, run, search
from tecgen.scipy.integrate.crossings import Crossings
from tecgen.scipy.integrate.sensitivity import (
    MOST_DIRECTIONS,
    Directions,
    Parameters,
    differentiated_as,
    spoiled,
)
from tecgen.scipy.methods import Callback, radau, runge_kutta, stepping
from tecgen.scipy.methods.stepping import Course, Stepper
from tecgen.scipy.outcomes import nan_where

MOST_STEPS = 10_000_000
_EVENT_SLACK = 0.01  # the share of the run by which two integrations may differ on an event's time


class InitialValueProblem(NamedTuple):
    method: str
    f: Staged
    jacobian: Staged | None  # for the stiff method
    span: tuple[Any, Any]
    y0: Any
    rtol: Any
    atol: Any
    limits: tuple[Any, Any, Any]  # the first step or None, the longest, and their number
    times: Any
    events: Sequence[tuple[Staged, Any]]
    size: int  # of the user's state. Derivatives may follow it.
    earlier: Staged | None = None  # the sides of the switches that those derivatives move


def solved(problem: InitialValueProblem, careful: Callback | None = None) -> Course:
    found: Course = stop_gradient(_integrated(problem, careful))
    facts = found._replace(t=None, y=None, table=None, event=as_operand(found.event))
    whole = problem._replace(f=problem.f.from_sources()), facts
    t, y, table = differentiated_as(_nearby, whole, found[:3])
    return found._replace(t=t, y=y, table=table)


def _integrated(problem: InitialValueProblem, careful: Callback | None) -> Course:
    """``careful`` makes another attempt at a step of the method's."""
    name, f, jacobian, span, y0, rtol, atol, (first, *limits), times, events, *_ = problem
    if jacobian:
        attempt = run(radau.collocation, f, jacobian, rtol, atol, bool(times.size or events))
        order, terms, safety = 3, 3, 0.7
    else:
        tableau = getattr(scipy.integrate, name)
        attempt = run(runge_kutta.pair, f, tableau, rtol, atol)
        order, safety = tableau.error_estimator_order, 0.9
        terms = 7 if name == "DOP853" else tableau.P.shape[1]
    stepper = Stepper(careful(attempt) if careful else attempt, order, terms, safety, rtol, atol)
    first = search(stepping.first_step, stepper, f, *span, y0) if first is None else first
    found: Course = run(stepping.integrate, stepper, f, span, y0, (first, *limits), times, events)
    return found


def _nearby(found: Any, whole: Any, moved_whole: Any) -> tuple[Any, ...]:
    (t, y, table), (problem, course), moved = found, whole, moved_whole[0]
    f, (t0, end), times = problem.f, problem.span, problem.times
    y0 = moved.y0
    if moved.span[0] is not t0:
        y0 = y0 - f(t0, problem.y0) * (moved.span[0] - t0)
    last, rows = _at_fixed_times(problem, Parameters(f, moved.f), y0, t, y, course.steps)
    if moved.times is not times:
        rows = rows + vmap(f)(times, table) * moved.times[:, None]
    rows = np.where(np.isnan(table), 0, rows)
    # The run ends at a given time, or where an event's level is 0.
    delay = np.where(course.status == stepping.FINISHED, moved.span[1], 0)
    # The equation may jump just there, so its slope is taken on the way in.
    way_in = zip((t, y), course.approach, strict=True)
    slope = f(*(x + stop_gradient(near - x) for x, near in way_in))
    for number, (level, _) in enumerate(problem.events):
        by_time, by_state = grad(level, (0, 1))(t, y)
        rise = moved.events[number][0](t, y) + np.vdot(by_state, last).real
        rate = by_time + np.vdot(by_state, slope).real
        delay = np.where(course.event == number, -rise / rate, delay)
    has_delay = problem.events or moved.span[1] is not end
    lost = np.where(course.status == stepping.FAILED, np.nan, 0) * (last.sum().real + delay)
    return delay + lost, last + lost + slope * delay if has_delay else last + lost, rows


def _at_fixed_times(
    problem: InitialValueProblem, parameters: Parameters, y0: Any, t: Any, y: Any, steps: Any
) -> tuple[Any, Any]:
    """What has the derivatives of the state at ``t``, and of the table."""
    n, has_start = len(y0), y0 is not problem.y0
    if not parameters.moved and not has_start:
        return y, np.broadcast_to(y, (problem.times.size, n))
    # The stiff method's work on the Jacobian serves all directions.
    most = MOST_DIRECTIONS * (problem.size if problem.jacobian else 1)
    directions = Directions([*parameters.values, *[problem.y0] * has_start], most)
    count, tangents = len(directions.scales), directions.tangents[: len(parameters.values)]
    starts = directions.tangents[-1] if has_start else np.zeros((count, n))
    values = parameters.values if directions.is_whole else parameters.moved

    def followed(function: Callable[..., Any], z: Any) -> Any:
        """``function(parameters, y)``, and then its derivatives along a new first axis."""

        def along(tangents: Any, slopes: Any) -> Any:
            return jvp(function, (parameters.values, z[:n]), (tangents, slopes))[1]

        found = vmap(along)(tangents, z[n:].reshape(count, n))
        found = found if directions.is_whole else stop_gradient(found)
        return np.concatenate([function(values, z[:n])[None], found])

    def slopes(t: Any, z: Any) -> Any:
        found = followed(lambda values, y: parameters.put(problem.f, values)(t, y), z)
        is_start = t == stop_gradient(problem.span[0])
        # Such a slope as that of sqrt(a * t) at t = 0 comes out as NaN, and is 0.
        return np.where(is_start & np.isnan(stop_gradient(found)), 0, found).ravel()

    z0 = np.concatenate([problem.y0 if directions.is_whole else y0, starts.ravel()])
    rtol, atol = (np.broadcast_to(x, n) for x in (problem.rtol, problem.atol))
    # A derivative may stay at 0, where no relative tolerance can be met.
    floor = atol + 1e-4 * rtol * np.fmax(abs(problem.y0), abs(y)) + 1e-300

    def of_the_state(function: Staged) -> Staged:
        return Staged(lambda t, z: function(t, z[:n]), 0.0, z0)

    jacobian = problem.jacobian and of_the_state(problem.jacobian)
    # Its steps must not pass over a pulse that the value's steps met.
    longest = np.fmin(problem.limits[1], 2 * abs(t - problem.span[0]) / steps)
    larger = problem._replace(
        f=Staged(slopes, 0.0, z0), jacobian=jacobian, span=(problem.span[0], t), y0=z0,
        rtol=np.tile(rtol, 1 + count), atol=np.append(atol, floor / directions.scales[:, None]),
        limits=(None, longest, MOST_STEPS), events=(),
    )  # fmt: skip
    careful = None
    if crossings := Crossings(problem.f, parameters, problem.earlier, n):
        careful = crossings.care(larger, followed, directions.is_whole)
        # An event may lie on a jump, which must then not be crossed.
        events = [(of_the_state(level), way) for level, way in problem.events]
        larger = larger._replace(earlier=Staged(crossings.sides, 0.0, z0), events=events)
    course = solved(larger, careful) if directions.is_whole else _integrated(larger, careful)
    moved = [*parameters.moved, *[y0] * has_start]
    is_near = abs(course.t - t) <= _EVENT_SLACK * abs(t - problem.span[0])
    has_failed = (course.status == stepping.FAILED) | ~is_near
    table: Any = np.where(np.isnan(course.table) & ~has_failed, course.y, course.table)
    if not directions.is_whole:
        rows = table[:, :n]
        return spoiled(course.y[:n], has_failed, moved), spoiled(rows, np.isnan(rows), moved)
    last = nan_where(has_failed, course.y)
    rows = table[:, n:].reshape(-1, count, n).swapaxes(0, 1)
    return directions.linear(last[n:].reshape(count, n), moved), directions.linear(rows, moved)
