"""Least squares in a box, by steps that stay strictly inside it and bounce off its walls.

Branch, Coleman and Li, "A subspace, interior, and conjugate gradient method for large-scale
bound-constrained minimization problems" (1999), with the whole space for the subspace.
"""

import numpy as np

from tecgen.scipy.methods import EPS, RUNNING, Callback, Floats
from tecgen.scipy.methods.algebra import column_lengths, damped, length
from tecgen.scipy.methods.marquardt import SMALL_GRADIENT, UNSOUND, Fit, Tolerances, verdict
from tecgen.scipy.methods.trust_region import step_within


def fit(
    model: Callback, x: Floats, weights: Floats, limits: Tolerances, lower: Floats, upper: Floats
) -> Fit:
    """As Marquardt's. With no bounds at all, they are ``None``."""
    x = _inside(x, lower, upper, 1e-10, 1e-10)
    cost, r, z = model(x, is_first=True)
    columns = column_lengths(r)
    scale = np.where(columns > 0, columns, 1) if weights is None else weights
    stretch, _, optimality = _affine_scaling(x, z @ r, scale, lower, upper)
    radius, count = length(x / stretch) or 1.0, 1
    status = RUNNING if np.isfinite(cost + columns.sum()) else UNSOUND
    status = SMALL_GRADIENT if status == RUNNING and optimality < limits.gtol else status
    while status == RUNNING:
        stretch, curvature, optimality = _affine_scaling(x, z @ r, scale, lower, upper)
        top, rest = (r * stretch, z) if lower is None else damped(r * stretch, z, curvature)
        scaled, is_held = step_within(top, rest, radius, 0.03)
        if lower is not None:
            room = (lower - x) / stretch, (upper - x) / stretch
            scaled = _feasible(scaled, top, rest, radius, room, max(0.995, 1 - optimality))
        trial = _inside(x + stretch * scaled, lower, upper, EPS, 1e-300)
        new_cost, new_r, new_z = model(trial)
        predicted, gain, size = -_change(scaled, top, rest), cost - new_cost, length(scaled)
        if not np.isfinite(gain + new_r.sum()):
            gain = -np.inf
        ratio = gain / predicted if predicted > 0 else float(gain == 0)

        grows = ratio > 0.75 and is_held and size > 0.95 * radius
        radius = 2 * radius if grows else 0.25 * size if ratio < 0.25 else radius
        # A step that was short only because the region was small proves nothing.
        has_small_gain = not grows and gain < limits.ftol * cost and ratio > 0.25
        has_small_step = not grows and length(trial - x) < limits.xtol * (limits.xtol + length(x))
        if gain > 0:
            x, cost, r, z = trial, new_cost, new_r, new_z
        if weights is None:
            scale = np.maximum(scale, column_lengths(r))

        count += 1
        status = verdict(has_small_gain, has_small_step or radius == 0, count >= limits.evaluations)
        if status == RUNNING and _affine_scaling(x, z @ r, scale, lower, upper)[2] < limits.gtol:
            status = SMALL_GRADIENT
    return Fit(x, status, count)


def _inside(x: Floats, lower: Floats, upper: Floats, share: float, least: float) -> Floats:
    if lower is None:
        return x
    low, high = (np.clip(abs(end) * share, least, (upper - lower) / 2) for end in (lower, upper))
    return np.where(x < lower + low, lower + low, np.where(x > upper - high, upper - high, x))


def _affine_scaling(
    x: Floats, gradient: Floats, scale: Floats, lower: Floats, upper: Floats
) -> tuple[Floats, Floats, Floats]:
    """An unknown moves less as it nears the bound downhill. Gives that stretch, the curvature that
    it adds to the model, and the measure of optimality."""
    if lower is None:
        return 1 / scale, None, abs(gradient).max()
    distance = np.where(gradient > 0, x - lower, upper - x)
    has_wall = (distance < np.inf) & (gradient != 0)
    stretch = np.sqrt(np.where(has_wall, distance * scale, 1)) / scale
    optimality = abs(np.where(has_wall, distance, 1) * gradient).max()
    return stretch, np.where(has_wall, abs(gradient) / scale, 0), optimality


def _change(step: Floats, r: Floats, z: Floats) -> Floats:
    return (r @ step) @ (z + 0.5 * (r @ step))


def _feasible(
    step: Floats, r: Floats, z: Floats, radius: Floats, room: Floats, caution: Floats
) -> Floats:
    """One that leaves the box is cut short, reflected, or replaced by one along the gradient."""
    if ((step >= room[0]) & (step <= room[1])).all():
        return step

    def reaches(start: Floats, direction: Floats) -> Floats:
        walls = (np.where(direction > 0, room[1], room[0]) - start) / direction
        return np.where(direction == 0, np.inf, walls)

    def best_along(start: Floats, direction: Floats, least: Floats) -> Floats:
        square, along = direction @ direction, start @ direction
        sphere = (
            np.sqrt(along * along + square * max(0, radius**2 - start @ start)) - along
        ) / square
        most, image = min(sphere, caution * reaches(start, direction).min()), r @ direction
        best = -(image @ (z + r @ start)) / (image @ image)
        return start + min(most, max(least, best)) * direction

    walls = reaches(0, step)
    corner = walls.min() * step
    bounced = np.where(walls == walls.min(), -step, step)
    step = caution * corner
    for other in (
        best_along(corner, bounced, (1 - caution) * walls.min()),
        best_along(np.zeros_like(step), -(z @ r), 0),
    ):
        step = np.where(_change(other, r, z) < _change(step, r, z), other, step)
    return step
