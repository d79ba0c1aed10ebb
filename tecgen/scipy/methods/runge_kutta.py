"""Explicit Runge-Kutta pairs, with the polynomials that interpolate their steps.

Hairer, Nørsett and Wanner, "Solving Ordinary Differential Equations I" (1993), II.5 and II.6.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tecgen.frontend.transforms.jacobians import stop_gradient
from tecgen.scipy.methods import Callback, Floats


def mean_square(x: Floats) -> Floats:
    return (x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x).mean()


def _combined(weights: Sequence[float], stages: Sequence[Floats]) -> Floats:
    terms = [float(w) * k for w, k in zip(weights, stages, strict=False) if w]
    return sum(terms[1:], terms[0])


def pair(f: Callback, tableau: Any, rtol: Floats, atol: Floats) -> Callback:
    """The ``tableau`` has the coefficients, under the names of SciPy's classes."""

    def attempt(t: Floats, y: Floats, slope: Floats, h: Floats, _: Any) -> tuple[Floats, ...]:
        stages = [slope]

        def extend(rows: Any, nodes: Any) -> None:
            for row, node in zip(rows.tolist(), nodes.tolist(), strict=True):
                stages.append(f(t + node * h, y + h * _combined(row, stages)))

        extend(tableau.A[1:], tableau.C[1:])
        change = h * _combined(tableau.B.tolist(), stages)
        new = y + change
        stages.append(new_slope := f(t + h, new))
        weights = stop_gradient(h / (atol + rtol * np.maximum(abs(y), abs(new))))
        if tableau.order < 8:
            error = mean_square(weights * _combined(tableau.E.tolist(), stages))
            terms = [h * _combined(column, stages) for column in tableau.P.T.tolist()]
            return new, new_slope, error, np.stack(terms), len(stages) - 1
        fifth = mean_square(weights * _combined(tableau.E5.tolist(), stages))
        third = mean_square(weights * _combined(tableau.E3.tolist(), stages))
        extend(tableau.A_EXTRA, tableau.C_EXTRA)
        terms = [change, h * slope - change, 2 * change - h * (slope + new_slope)]
        terms += [h * _combined(row, stages) for row in tableau.D.tolist()]
        error = fifth * (fifth / (fifth + 0.01 * third + 1e-300))
        return new, new_slope, error, np.stack(terms), len(stages) - 1

    return attempt


def interpolated(terms: Floats, share: Floats) -> Floats:
    """The change over that share of a step. The seven terms of the eighth-order pair are nested in
    the share and its complement by turns, and any others in the share alone."""
    total = terms[-1] * share
    for k in reversed(range(len(terms) - 1)):
        total = (total + terms[k]) * (1 - share if len(terms) == 7 and k % 2 else share)
    return total
