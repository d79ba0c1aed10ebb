"""The implicit Runge-Kutta method Radau IIA of order 5, for stiff equations.

Hairer and Wanner, "Solving Ordinary Differential Equations II" (1996), IV.5 and IV.8.
"""

import numpy as np

from tecgen.frontend.transforms.jacobians import stop_gradient
from tecgen.scipy.callbacks import solving
from tecgen.scipy.methods import EPS, Callback, Floats
from tecgen.scipy.methods.runge_kutta import interpolated, mean_square

_NODES = np.array([(4 - 6**0.5) / 10, (4 + 6**0.5) / 10, 1])
_POWERS = _NODES[:, None] ** np.arange(1, 4)
# From the changes at the nodes to the terms of the polynomial through them, and to its slopes there
_TERMS = np.linalg.inv(_POWERS)
_SLOPES = (_POWERS / _NODES[:, None] * np.arange(1, 4)) @ _TERMS
_ERROR = np.array([-13 - 7 * 6**0.5, -13 + 7 * 6**0.5, -1]) / 3
# In the eigenvectors of that, Newton's system falls apart into a real one and a complex one.
_values, _vectors = np.linalg.eig(_SLOPES)
_order = np.argsort(-_values.imag)[[1, 0]]
_REAL, _COMPLEX = float(_values[_order[0]].real), complex(_values[_order[1]])
_INTO, _BACK = np.linalg.inv(_vectors)[_order], _vectors.T[_order]
_MOST_ITERATIONS = 7
_PROBE = 0.4  # about where the polynomial strays most
# As a squared error, it halves the step.
_DIVERGED = 100.0


def collocation(
    f: Callback, jacobian: Callback, rtol: Floats, atol: Floats, is_dense: bool
) -> Callback:
    """A stiff component is right at the end of any step. If the output ``is_dense``, the
    polynomial must be so within the step too. The state's derivatives share its Jacobian."""

    def attempt(t: Floats, y: Floats, slope: Floats, h: Floats, last: Floats) -> tuple[Floats, ...]:
        def defect(changes: Floats) -> Floats:
            slopes = [f(t + node * h, y + changes[k]) for k, node in enumerate(_NODES.tolist())]
            return np.stack(slopes) - _SLOPES @ changes * (1 / h)

        matrix = jacobian(t, y)
        unit = np.eye(len(matrix))
        real = np.linalg.inv(_REAL / h * unit - matrix)
        complex_ = np.linalg.inv(_COMPLEX * (1 / h) * unit - matrix)

        def correction(defects: Floats) -> Floats:
            first = _times(real, _INTO[0].real @ defects)
            second = _times(complex_, _INTO[1] @ defects)
            return np.outer(_BACK[0].real, first) + np.outer(2 * _BACK[1], second).real

        terms, ratio = last[0], h / last[1]
        onwards = [interpolated(terms, 1 + node * ratio) for node in _NODES.tolist()]
        changes, has_converged, iterations = _newton(
            defect, correction, np.stack(onwards) - terms.sum(0), 1 / (atol + rtol * abs(y)), rtol
        )
        changes = solving(defect, stop_gradient(changes))
        new, lead = y + changes[2], _ERROR @ changes / h
        weights = 1 / (atol + rtol * np.maximum(abs(y), abs(new)))
        estimate = _times(real, slope + lead)
        error = mean_square(estimate * weights)
        calls = 3 * iterations + 1
        if has_converged and error > 1:  # very stiff components need to be damped once more
            error = min(error, mean_square(_times(real, f(t, y + estimate) + lead) * weights))
            calls += 1
        terms = _TERMS @ changes
        if is_dense:
            within = f(t + _PROBE * h, y + interpolated(terms, _PROBE))
            gap = within - np.array([1, 2 * _PROBE, 3 * _PROBE**2]) @ terms / h
            error, calls = max(error, mean_square(_times(real, gap) * weights)), calls + 1
        return new, f(t + h, new), error if has_converged else _DIVERGED, terms, calls

    return attempt


def _times(matrix: Floats, blocks: Floats) -> Floats:
    return (blocks.reshape(-1, len(matrix)) @ matrix.T).ravel()


def _newton(
    defect: Callback, correction: Callback, changes: Floats, weights: Floats, rtol: Floats
) -> tuple[Floats, Floats, Floats]:
    tolerance = np.max(np.maximum(10 * EPS / rtol, np.minimum(0.003, np.sqrt(rtol))))
    earlier, count, has_converged = np.inf, 0, False
    goes_on = np.isfinite(changes.sum())
    while goes_on:
        step = correction(defect(changes))
        changes, size = changes + step, np.sqrt(mean_square(step * weights))
        rate, earlier, count = size / earlier, size, count + 1
        has_converged = size < 0.1 * tolerance or (
            count > 1 and rate * size < (1 - rate) * tolerance
        )
        goes_on = not has_converged and rate < 0.9 and count < _MOST_ITERATIONS
    return changes, has_converged, count
