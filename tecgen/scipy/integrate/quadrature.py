"""``quad``."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.integrate import IntegrationWarning

from tecgen.errors import OptionError
from tecgen.frontend.tensors.shapes import as_int
from tecgen.frontend.tensors.tensor import raise_where
from tecgen.frontend.transforms.control import scan
from tecgen.frontend.transforms.gradients import grad
from tecgen.frontend.transforms.jacobians import jvp, stop_gradient
from tecgen.frontend.transforms.mapping import vmap
from tecgen.numpy.conversion import as_operand
from tecgen.numpy.registry import require_default
from tecgen.scipy.callbacks import Staged, as_args, bound, number, run, search, solving, vector
from tecgen.scipy.integrate.sensitivity import (
    MOST_DIRECTIONS,
    Directions,
    Parameters,
    differentiated_as,
    spoiled,
    with_slopes_of,
)
from tecgen.scipy.methods import EPS, jumps, kronrod
from tecgen.scipy.outcomes import nan_where, pythons, warned
from tecgen.scipy.table import solver

_MORE_INTERVALS = 4  # for a derivative, which is rougher than its function


@solver
def quad(
    func: Any,
    a: Any,
    b: Any,
    args: Any = (),
    full_output: Any = 0,
    epsabs: Any = 1.49e-8,
    epsrel: Any = 1.49e-8,
    limit: int = 50,
    points: Any = None,
) -> Any:
    """The integral of ``func`` from ``a`` to ``b``, which may be infinite, and its error."""
    require_default("full_output", full_output, 0, False)
    if (limit := as_int(limit, "limit")) < 1:
        raise OptionError("limit must be positive")
    function, a, b = bound(func, "func", as_args(args)), number(a, "a"), number(b, "b")
    low, high = np.where(b < a, b, a), np.where(b < a, a, b)
    has_low, has_high = np.isfinite(low), np.isfinite(high)
    is_finite, is_empty = has_low & has_high, a == b
    origin = np.where(has_low, low, np.where(has_high, high, 0))
    width = np.where(is_finite, high, origin) - origin

    def integrand(u: Any) -> Any:
        """A finite range runs from 0 to 1. An infinite one has its far ends on both sides of 0."""
        x = origin + np.where(is_finite, width * u, (1 - abs(u)) / u)
        value = number(function(pythons(x)), "the result of func")
        return value * np.where(is_finite, width, 1 / u) * np.where(is_finite, 1, 1 / u)

    edges = [np.where(has_low, 0.0, -1), 0.0, np.where(has_high & ~has_low, 0.0, 1)]
    is_bad = np.isnan(a) | np.isnan(b)
    if points is not None and len(points):
        raise_where(as_operand(~is_finite), OptionError, "points need a finite range")
        shares = (vector(points, "points") - origin) / np.where(is_empty, 1, width)
        knots = as_operand([0.0, *np.sort(np.clip(shares, 0, 1)), 1.0])
        edges, integrand = [*map(float, range(len(knots)))], _in_pieces(integrand, knots)
        is_bad = is_bad | np.isnan(knots).any()
    area, error = _integral(Staged(integrand, 0.0), as_operand(edges), (epsabs, epsrel), limit)
    # An empty range still has the derivative f(a), if that is finite.
    area = np.where(is_empty & ~(is_finite & np.isfinite(area)), 0, np.where(b < a, -area, area))
    error = np.where(is_empty, 0, error)
    has_failed = ~(error <= np.maximum(epsabs, epsrel * abs(area)))
    warned(has_failed, "the tolerance was not reached", IntegrationWarning)
    return pythons(nan_where(is_bad, area)), pythons(error)


def _in_pieces(integrand: Callable[[Any], Any], knots: Any) -> Callable[[Any], Any]:
    """With each of the ``knots`` at a whole number, where it stays when a derivative moves it."""

    def stretched(u: Any) -> Any:
        piece = np.minimum(u.astype(int), len(knots) - 2)
        width = knots[piece + 1] - knots[piece]
        value = integrand(knots[piece] + width * (u - piece))
        is_void = (stop_gradient(width) == 0) & ~np.isfinite(stop_gradient(value))
        return width * np.where(is_void, 0, value)

    return stretched


def _integral(f: Staged, edges: Any, tolerances: Any, limit: int) -> tuple[Any, Any]:
    area, error, cuts = search(kronrod.integral, f, edges, *tolerances, limit)
    problem = f.from_sources(), [number(x, "a tolerance") for x in tolerances], cuts
    (area,) = differentiated_as(functools.partial(_nearby, limit), problem, [area])
    return area, error


def _nearby(limit: int, found: Any, problem: Any, moved: Any) -> list[Any]:
    """The derivative starts from the value's intervals, so it misses nothing that those show."""
    (f, (epsabs, epsrel), cuts), moved_f = problem, moved[0]
    parameters, edges = Parameters(f, moved_f), np.sort(cuts)
    if not parameters.moved:
        return [*found]
    directions = Directions(parameters.values, MOST_DIRECTIONS)

    def slope(_: None, direction: Any) -> tuple[None, Any]:
        tangents, scale = direction

        def integrand(u: Any) -> Any:
            found = jvp(lambda x: parameters.put(f, x)(u), (parameters.values,), (tangents,))[1]
            found = np.where(np.isinf(stop_gradient(found)), 0, found)  # a node on a singularity
            return found if directions.is_whole else with_slopes_of(found, moved_f(u))

        given = Staged(integrand, 0.0), edges
        tolerances, room = (epsabs / scale, epsrel), _MORE_INTERVALS * limit
        if directions.is_whole:
            area, error = _integral(*given, tolerances, room)
        else:
            area, error, _ = run(kronrod.integral, *given, *tolerances, room)
        is_sound = error <= np.maximum(1e3 * tolerances[0], np.maximum(epsrel, 1e-3) * abs(area))
        return None, nan_where(~is_sound, area)

    _, slopes = scan(slope, None, (directions.tangents, directions.scales))
    total = directions.linear(slopes, parameters.moved) if directions.is_whole else slopes[0]
    if switches := f.switches([False, *parameters.flags]):
        total = total + _of_jumps(f, switches, parameters, edges, 1e-9 * abs(found[0]), limit)
    return [spoiled(total, np.isnan(total), parameters.moved)]


def _of_jumps(
    f: Staged, switches: Staged, parameters: Parameters, cuts: Any, least: Any, room: int
) -> Any:
    """A jump that comes earlier adds its height for that stretch."""
    befores, afters, count = search(jumps.located, f, switches, cuts, least, room)
    values = parameters.values

    def at(u: Any, moving: Any) -> Any:
        return parameters.put(switches, moving)(u)

    def added(cause: jumps.Cause, before: Any) -> Any:
        def gap(u: Any, moving: Any = values) -> Any:
            return at(u, moving)[1][cause.number]

        # The place moves, for a second derivative.
        u = solving(gap, before)
        height = parameters.put(f, jumps.pushed(values, cause.pushes))(u) - f(u)
        return np.where(cause.is_real, height / grad(gap)(u) * gap(u, parameters.moved), 0)

    def term(before: Any, after: Any) -> Any:
        (sides, gaps), (_, rates) = jvp(switches, (before,), (1.0,))
        is_near, ways = run(jumps.closing, gaps, rates, EPS, 1.0)
        is_cause = jumps.flips(sides, switches(after)[0]) & is_near
        found, has_more = run(jumps.causes, at, before, values, is_cause, ways)
        total = sum(added(cause, before) for cause in found)
        return np.where(np.isnan(before), 0, nan_where(has_more | ~is_cause.any(), total))

    return nan_where(count > room, vmap(term)(befores, afters).sum())
