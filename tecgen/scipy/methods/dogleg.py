"""As many equations as unknowns, by steps between Newton's and that of steepest descent.

Powell, "A hybrid method for nonlinear equations" (1970), with the true Jacobian at every step.
"""

import numpy as np

from tecgen.scipy.methods import EPS, RUNNING, Callback, Floats
from tecgen.scipy.methods.algebra import column_lengths, length

CONVERGED, EXHAUSTED, STUCK, SLOW = 1, 2, 4, 5
_MOST_SLOW_STEPS = 30


def solve(
    system: Callback, x: Floats, weights: Floats, xtol: Floats, most: Floats, factor: Floats
) -> tuple[Floats, Floats, Floats]:
    """``system(x)`` gives the residuals and their Jacobian. Returns the status and the number of
    evaluations too."""
    f, jacobian = system(x, is_first=True)
    columns = column_lengths(jacobian)
    scale = np.where(columns > 0, columns, 1) if weights is None else weights
    radius = factor * (length(scale * x) or 1.0)
    floor = EPS * EPS * (length(scale * x) or length(f))  # for a root at 0
    count, slow = 1, 0
    status = RUNNING if np.isfinite(f.sum() + columns.sum()) else STUCK
    while status == RUNNING:
        a, square = jacobian * (1 / scale), f @ f
        newton = _newtons(a, f)
        scaled = _dogleg(a, f, newton, radius)
        size, trial, image = length(scaled), x + scaled / scale, a @ scaled
        new_f, new_jacobian = system(trial)
        gain, predicted = square - new_f @ new_f, -(image @ (2 * f + image))
        if not np.isfinite(gain + new_jacobian.sum()):
            gain = -np.inf
        ratio = gain / predicted if predicted > 0 else 0.0

        radius = min(radius, size) if count == 1 else radius
        if ratio < 0.1:
            radius = 0.5 * min(radius, size)
        elif ratio > 0.5:
            radius = 2 * size if abs(ratio - 1) < 0.1 else max(radius, 2 * size)
        if ratio >= 1e-4:
            x, f, jacobian = trial, new_f, new_jacobian
        if weights is None:
            scale = np.maximum(scale, column_lengths(jacobian))

        count, slow = count + 1, 0 if gain > 1e-3 * square or ratio > 0.9 else slow + 1
        negligible = max(xtol, EPS) * length(scale * x) + floor
        # Near a root that is ill-conditioned, a change of x within xtol explains the residuals.
        is_explained = (abs(f) <= max(xtol, 4 * EPS) * (abs(jacobian) @ abs(x))).all()
        if length(newton) <= negligible or not f.any() or (is_explained and ratio < 0.1):
            status = CONVERGED
        elif radius <= EPS * length(scale * x) + floor:
            status = STUCK
        elif count >= most or slow >= _MOST_SLOW_STEPS:
            status = EXHAUSTED if count >= most else SLOW
    return x, status, count


def _newtons(a: Floats, f: Floats) -> Floats:
    step = np.linalg.solve(a, -f)
    if np.isfinite(step.sum()):
        return step
    return np.linalg.solve(a + 16 * EPS * np.eye(len(f)), -f)


def _dogleg(a: Floats, f: Floats, newton: Floats, radius: Floats) -> Floats:
    if newton @ newton <= radius * radius:
        return newton
    gradient = f @ a
    steepness, image = length(gradient), a @ gradient
    size = min(radius, steepness**3 / (image @ image))
    cauchy = gradient * (-size / steepness if steepness > 0 else 0.0)
    leg = newton - cauchy
    along, left = cauchy @ leg, max(0, radius * radius - cauchy @ cauchy)
    share = left / (along + np.sqrt(along * along + (leg @ leg) * left))
    return np.where(share > 0, cauchy + share * leg, cauchy)
