"""Divided differences of a function at ascending points, which may be close or equal."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tecgen.frontend.tensors.notation import compute
from tecgen.frontend.tensors.tensor import Tensor, node_of
from tecgen.frontend.tracing.pullbacks import Linearized, variable
from tecgen.ops.elementwise import maximum, minimum, where
from tecgen.ops.linalg.matrices import columns, rows, zeros
from tecgen.ops.linalg.ranges import MATRIX, peaks

Elementwise = Callable[[Any], Any]
_EPS = float(np.finfo(np.float64).eps)


def derivative(f: Elementwise) -> Elementwise:
    def slope(x: Tensor) -> Any:
        linear = Linearized([x := variable(x)], [node_of(f(x))])
        return linear.pull_back([zeros(x.extents, x.dtype) + 1])[0]

    return slope


def first(f: Elementwise, w: Any) -> Any:
    """``(f(a) - f(b)) / (a - b)`` for each pair of the float64 ``w``: ``(..., n) -> (..., n, n)``.

    Where that would cancel it is the mean of the derivative, by Lobatto's rule with 5 points. The
    rule stands if Simpson's agrees with it, and it misses no step in ``f``.
    """
    a, b, slope = rows(w), columns(w), derivative(f)
    gap, middle = a - b, a * 0.5 + b * 0.5

    def slope_at(points: Any) -> Any:
        # With the batch axes as they are in `w`, for what `f` closes over.
        return slope(points.reshape((*w.extents[:-1], w.extents[-1] ** 2))).reshape(points.extents)

    own, centre, inner = slope(w), slope_at(middle), slope_at(middle + gap * (3 / 28) ** 0.5)
    ends = rows(own) + columns(own)
    lobatto = ends / 20 + (inner + inner.mT) * (49 / 180) + centre * (16 / 45)
    is_smooth = abs(lobatto - (ends + 4 * centre) / 6) <= abs(lobatto) * _EPS**0.5

    values = f(w)
    rise, size = rows(values) - columns(values), abs(rows(values)) + abs(columns(values))
    error, noise = abs(lobatto * gap - rise), abs(lobatto) * peaks(b, MATRIX) * (64 * _EPS)
    stands = (error <= size * _EPS) | (is_smooth & (error <= size * _EPS ** (2 / 3) + noise))
    return where(gap == 0, rows(own), where(stands, lobatto, rise / where(gap == 0, 1, gap)))


def second(f: Elementwise, w: Any, firsts: Any) -> Any:
    """The next differences, of each three points: ``(..., n) -> (..., n, n, n)``.

    Where the quotient cannot tell it from half the mean second derivative, it is that.
    """
    bends = derivative(derivative(f))(w)

    def element(*at: Any) -> Any:
        batch, (i, k, j) = at[:-3], at[-3:]
        low, high = minimum(minimum(i, k), j), maximum(maximum(i, k), j)
        middle = maximum(minimum(i, k), minimum(maximum(i, k), j))
        upper, lower = firsts[*batch, high, middle], firsts[*batch, middle, low]
        span = w[*batch, high] - w[*batch, low]
        mean = (bends[*batch, i] + bends[*batch, k] + bends[*batch, j]) / 6
        noise = (abs(upper) + abs(lower) + abs(mean * w[*batch, high])) * (16 * _EPS)
        return where(abs(mean * span - (upper - lower)) > noise, (upper - lower) / span, mean)

    return compute((*firsts.extents, w.extents[-1]), element)
