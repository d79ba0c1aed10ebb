"""Least squares with no bounds, in a trust region that is scaled by the Jacobian's columns.

Moré, "The Levenberg-Marquardt algorithm: implementation and theory" (1978), sections 6 to 8.
"""

from typing import NamedTuple

import numpy as np

from tecgen.scipy.methods import EPS, RUNNING, Callback, Floats
from tecgen.scipy.methods.algebra import column_lengths, length
from tecgen.scipy.methods.trust_region import step_within

UNSOUND, EXHAUSTED, SMALL_GRADIENT, SMALL_GAIN, SMALL_STEP, SMALL_BOTH = range(-1, 5)


class Tolerances(NamedTuple):
    ftol: Floats
    xtol: Floats
    gtol: Floats
    evaluations: Floats


class Fit(NamedTuple):
    x: Floats
    status: Floats
    evaluations: Floats


def verdict(has_small_gain: Floats, has_small_step: Floats, is_exhausted: Floats) -> Floats:
    if has_small_gain:
        return SMALL_BOTH if has_small_step else SMALL_GAIN
    return SMALL_STEP if has_small_step else EXHAUSTED if is_exhausted else RUNNING


def fit(model: Callback, x: Floats, weights: Floats, limits: Tolerances, factor: Floats) -> Fit:
    """``model(x)`` gives half the sum of squares, and the ``reduced`` Jacobian and residuals.

    With no ``weights`` for the unknowns, each has the longest that its column has been.
    """
    cost, r, z = model(x, is_first=True)
    columns = column_lengths(r)
    scale = np.where(columns > 0, columns, 1) if weights is None else weights
    radius = factor * (length(scale * x) or 1.0)
    count, is_first = 1, True
    status = RUNNING if np.isfinite(cost + columns.sum()) else UNSOUND
    if status == RUNNING and _is_flat(cost, r, z, limits.gtol):
        status = SMALL_GRADIENT
    while status == RUNNING:
        scaled, is_held = step_within(r * (1 / scale), z, radius, 0.1)
        step, size = scaled / scale, length(scaled)
        new_cost, new_r, new_z = model(x + step)
        slope, change = z @ (r @ step), r @ step
        predicted, gain = -slope - 0.5 * (change @ change), cost - new_cost
        if not np.isfinite(gain + new_r.sum()):
            gain = -np.inf
        ratio = gain / predicted if predicted > 0 else 0.0

        radius = min(radius, size) if is_first else radius
        if ratio <= 0.25:  # to the minimum of a parabola along the step
            share = 0.5 if gain >= 0 else 0.5 * slope / (slope + gain)
            radius = (share if share > 0.1 and gain > -99 * cost else 0.1) * min(radius, 10 * size)
        elif ratio >= 0.75 or not is_held:
            radius = 2 * size
        has_small_gain = max(abs(gain), predicted) <= max(limits.ftol, EPS) * cost and ratio <= 2
        if ratio >= 1e-4:
            x, cost, r, z, is_first = x + step, new_cost, new_r, new_z, False
        if weights is None:
            scale = np.maximum(scale, column_lengths(r))

        count += 1
        has_small_step = radius <= max(limits.xtol, EPS) * length(scale * x)
        status = verdict(has_small_gain, has_small_step, count >= limits.evaluations)
        if status == RUNNING and _is_flat(cost, r, z, limits.gtol):
            status = SMALL_GRADIENT
    return Fit(x, status, count)


def _is_flat(cost: Floats, r: Floats, z: Floats, tolerance: Floats) -> Floats:
    """Whether the cosine of the angle between the residuals and each column is so small."""
    return ((z @ r) ** 2 <= tolerance * tolerance * 2 * cost * (r * r).sum(0)).all()
