"""Forward differences, for where an exact derivative is not finite and the function is."""

import numpy as np

from tecgen.scipy.methods import EPS, Callback, Floats


def mended(function: Callback, x: Floats, value: Floats, derivative: Floats) -> Floats:
    """The last axis of the ``derivative`` goes with ``x``."""
    rows = derivative.T.copy()
    is_bad, k = not np.isfinite(rows.reshape(len(x), -1).sum(1).sum()), 0
    while is_bad and k < len(x):
        step = np.sqrt(EPS) * (x[k] or 1.0)
        quotient = (function(np.where(np.arange(len(x)) == k, x + step, x)) - value) / step
        rows[k] = np.where(np.isfinite(rows[k]), rows[k], quotient)
        k += 1
    return rows.T
