"""Forward differences, for where an exact derivative is not finite and the function is."""

import numpy as np

from tecgen.scipy.methods import EPS, Callback, Floats


def mended(function: Callback, x: Floats, value: Floats, derivative: Floats) -> Floats:
    """The last axis of the ``derivative`` goes with ``x``."""
    if np.isfinite(derivative.sum()) or not np.isfinite(value.sum()):
        return derivative
    quotients, k = np.zeros(derivative.shape), 0
    while k < len(x) and not np.isfinite(derivative.sum()):
        is_moved = np.arange(len(x)) == k
        step = np.sqrt(EPS) * np.where(x == 0, 1, x)
        gap = function(np.where(is_moved, x + step, x)) - value
        quotients, k = np.where(is_moved, gap[..., None] / step, quotients), k + 1
    return np.where(np.isfinite(derivative), derivative, quotients)
