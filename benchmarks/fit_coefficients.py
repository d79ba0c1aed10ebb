"""Prints the coefficients of ``tecgen/ir/functions/gammas.py`` and of ``erfc``, lowest first."""

import mpmath

mpmath.mp.dps = 60


def scaled_erfc(t):
    """(1 + 2x) exp(x²) erfc(x) at t = (x - 4) / (x + 4), as in Shepherd and Laframboise (1981)."""
    x = 4 * (1 + t) / (1 - t)
    return (1 + 2 * x) * mpmath.exp(x * x) * mpmath.erfc(x)


def log_gamma_near_2(z):
    return mpmath.loggamma(2 + z) / z if abs(z) > 1e-30 else mpmath.digamma(2)


for function, interval, terms in (
    (scaled_erfc, (-1, 0.76), 23),
    (log_gamma_near_2, (-0.5, 0.5), 18),
):
    coefficients, error = mpmath.chebyfit(function, interval, terms, error=True)
    print(f"{function.__name__}, to {float(error):.0e}:", (*map(float, coefficients[::-1]),))
