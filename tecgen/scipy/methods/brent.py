"""A root in a bracket, and a minimum in an interval.

Brent, "Algorithms for Minimization without Derivatives" (1973), chapters 4 and 5.
"""

import numpy as np

from tecgen.scipy.methods import Callback, Floats

CONVERGED, EXHAUSTED, UNDEFINED, UNBRACKETED = range(4)
_GOLDEN = (3 - 5**0.5) / 2


def root(
    f: Callback, a: Floats, b: Floats, xtol: Floats, rtol: Floats, most: Floats
) -> tuple[Floats, Floats, Floats]:
    """Returns the status and the number of steps too. The root is between ``b``, the best point so
    far, and ``c``."""
    fa, fb = f(a), f(b)
    c, fc, count = a, fa, 0
    step = before = b - a
    if np.isnan(fa) or np.isnan(fb):
        status = UNDEFINED
    else:
        status = UNBRACKETED if np.sign(fa) * np.sign(fb) > 0 else EXHAUSTED
    while status == EXHAUSTED:
        if abs(fc) < abs(fb):
            a, b, c, fa, fb, fc = b, c, b, fb, fc, fb
        tolerance, half = (xtol + rtol * abs(b)) / 2, (c - b) / 2
        if fb == 0 or abs(half) < tolerance or count >= most:
            status = CONVERGED if fb == 0 or abs(half) < tolerance else EXHAUSTED
            break
        s = fb / fa
        if a == c:  # the secant
            p, q = 2 * half * s, s - 1
        else:  # inverse quadratic interpolation
            t, r = fa / fc, fb / fc
            p, q = s * (2 * half * t * (t - r) - (b - a) * (r - 1)), (1 - t) * (r - 1) * (s - 1)
        guess = p / q
        is_inside = 0 <= guess * np.sign(half) < 1.5 * abs(half) - tolerance / 2
        is_useful = abs(before) >= tolerance and abs(fa) > abs(fb) and 2 * abs(guess) < abs(before)
        before, step = (step, guess) if is_inside and is_useful else (half, half)
        a, fa = b, fb
        b = b + (step if abs(step) > tolerance else np.copysign(tolerance, half))
        fb, count = f(b), count + 1
        if (fb > 0) == (fc > 0):
            c, fc, step, before = a, fa, b - a, b - a
        status = UNDEFINED if np.isnan(fb) else status
    return b, status, count


def minimum(
    f: Callback, a: Floats, x: Floats, b: Floats, xtol: Floats, rtol: Floats, most: Floats
) -> tuple[Floats, Floats, Floats]:
    """From ``x`` on. ``w`` is the second best point so far, and ``v`` the third."""
    x = a + _GOLDEN * (b - a) if x is None else x
    v = w = x
    fv = fw = fx = f(x)
    step, before, count = 0.0, 0.0, 1
    while True:
        tolerance, middle = xtol + rtol * abs(x), (a + b) / 2
        is_done = abs(x - middle) <= 2 * tolerance - (b - a) / 2
        if is_done or count >= most or np.isnan(x):
            break
        r, q = (x - w) * (fx - fv), (x - v) * (fx - fw)
        vertex = ((x - v) * q - (x - w) * r) / (2 * (r - q))
        if abs(before) > tolerance and abs(vertex) < abs(before) / 2 and a < x + vertex < b:
            is_near_an_end = min(x + vertex - a, b - x - vertex) < 2 * tolerance
            before, step = step, np.copysign(tolerance, middle - x) if is_near_an_end else vertex
        else:
            before = (a if x >= middle else b) - x
            step = _GOLDEN * before
        u = x + (step if abs(step) >= tolerance else np.copysign(tolerance, step))
        fu, count = f(u), count + 1
        if fu <= fx or (np.isnan(fx) and not np.isnan(fu)):
            a, b = (x, b) if u >= x else (a, x)
            v, fv, w, fw, x, fx = w, fw, x, fx, u, fu
        else:
            a, b = (u, b) if u < x else (a, u)
            if fu <= fw or w == x:
                v, fv, w, fw = w, fw, u, fu
            elif fu <= fv or v in (x, w):
                v, fv = u, fu
    return x, UNDEFINED if np.isnan(fx + x) else CONVERGED if is_done else EXHAUSTED, count


def bracket(f: Callback, a: Floats, b: Floats) -> tuple[Floats, ...]:
    """Goes downhill in steps that grow, by the golden ratio or to the vertex of a parabola. Returns
    three points, whether the middle one is the lowest, and the number of evaluations."""
    fa, fb = f(a), f(b)
    if fa < fb:
        a, b, fa, fb = b, a, fb, fa
    c = b + (2 - _GOLDEN) * (b - a)
    fc, count = f(c), 3
    while fc < fb and count < 1000:
        r, q = (b - a) * (fb - fc), (b - c) * (fb - fa)
        reach = ((b - c) * q - (b - a) * r) / (2 * (r - q)) / (c - b)
        further = c + (c - b) * (min(reach - 1, 109) if reach > 1.1 else 2 - _GOLDEN)
        a, b, c, fa, fb, fc, count = b, c, further, fb, fc, f(further), count + 1
    return a, b, c, fb <= fc and (fb < fa or fb < fc) and np.isfinite(c + fb), count
