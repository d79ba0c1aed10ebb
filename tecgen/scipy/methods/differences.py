"""Forward differences, for where an exact derivative is of no use."""

import numpy as np

from tecgen.scipy.methods import EPS, Callback, Floats


def mended(
    function: Callback, x: Floats, value: Floats, derivative: Floats, is_first: bool
) -> Floats:
    """The last axis of the ``derivative`` goes with ``x``. A slope may not be finite though the
    function is. And at the start, slopes of 0 may be those of a kink, such as ``abs(x)`` has."""
    rows = derivative.T.copy()
    is_flat = ~rows.reshape(len(x), -1).any(1) if is_first else np.zeros(len(x), bool)
    is_bad, k = is_flat.any() or not np.isfinite(rows.reshape(len(x), -1).sum(1).sum()), 0
    while is_bad and k < len(x):
        step = np.sqrt(EPS) * (x[k] or 1.0)
        quotient = (function(np.where(np.arange(len(x)) == k, x + step, x)) - value) / step
        rows[k] = np.where(
            np.isfinite(rows[k]) & ~(is_flat[k] & np.isfinite(quotient)), rows[k], quotient
        )
        k += 1
    return rows.T
