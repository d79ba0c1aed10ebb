"""``quad``."""

from typing import Any

import numpy as np
from scipy.integrate import IntegrationWarning

from tecgen.errors import OptionError
from tecgen.frontend.tensors.shapes import as_int
from tecgen.frontend.tensors.tensor import raise_where
from tecgen.frontend.transforms.jacobians import stop_gradient
from tecgen.numpy.conversion import as_operand
from tecgen.numpy.registry import require_default
from tecgen.scipy.callbacks import Staged, as_args, bound, number, run, vector
from tecgen.scipy.methods import kronrod
from tecgen.scipy.outcomes import nan_where, pythons, warned
from tecgen.scipy.table import solver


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
    if points is not None and len(points):
        raise_where(as_operand(~is_finite), OptionError, "points need a finite range")
        shares = (vector(points, "points") - origin) / np.where(is_empty, 1, width)
        edges = [0.0, *np.sort(np.clip(shares, 0, 1)), 1.0]
    f, edges = Staged(integrand, 0.0), as_operand(edges)
    area, error = run(kronrod.integral, f, edges, epsabs, epsrel, limit)
    # An empty range still has the derivative f(a), if that is finite.
    area = np.where(is_empty & ~(is_finite & np.isfinite(area)), 0, np.where(b < a, -area, area))
    error = np.where(is_empty, 0, stop_gradient(error))
    has_failed = ~(error <= np.maximum(epsabs, epsrel * abs(area)))
    warned(has_failed, "the tolerance was not reached", IntegrationWarning)
    is_bad = np.isnan(a) | np.isnan(b) | np.isnan(edges).any()
    return pythons(nan_where(is_bad, area)), pythons(error)
