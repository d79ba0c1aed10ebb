"""Writes ``tecgen/ir/functions/fitted.py``: the special functions' polynomials, by Chebyshev
interpolation in mpmath."""

import functools
import textwrap
from pathlib import Path

import mpmath
from mpmath import mpf

mpmath.mp.dps = 120
HEAD = '''"""Polynomials of the special functions, lowest power first.

``benchmarks/fit_coefficients.py`` writes this file.
"""
'''
DIGAMMA_ROOT = mpmath.findroot(mpmath.digamma, 1.46)


def scaled_erfc(t):
    """(1 + 2x) exp(x²) erfc(x) in (x - 4) / (x + 4), as in Shepherd and Laframboise (1981)"""
    x = 4 * (1 + t) / (1 - t)
    return (1 + 2 * x) * mpmath.exp(x * x) * mpmath.erfc(x)


@mpmath.workdps(45)
def _inverse_erf_ratio(w):
    """erfinv(x) / x at w = -log(1 - x²), the variable of Giles (2010)."""
    x = mpmath.sqrt(-mpmath.expm1(-w))
    if w < 50:
        return mpmath.erfinv(x) / x
    level = -w - mpmath.log1p(x)
    return mpmath.findroot(lambda y: mpmath.log(mpmath.erfc(y)) - level, mpmath.sqrt(w)) / x


def erfinv_centre(t):
    """erfinv(x) / x in w - 3.125, for w = -log(1 - x²) up to 6.25"""
    return _inverse_erf_ratio(t + mpf(3.125))


def _erfinv_far(log_w):
    return _inverse_erf_ratio(w := mpmath.exp(log_w)) / mpmath.sqrt(w)


def erfinv_tail(t):
    """erfinv(x) / x / sqrt(w) in log(w) - 2.75, from there to log(w) = 3.75"""
    return _erfinv_far(t + mpf(2.75))


def erfinv_far_tail(t):
    """The same in log(w) - 5.25, beyond that"""
    return _erfinv_far(t + mpf(5.25))


def log_gamma_near_2(z):
    """log(gamma(2 + z)) / z in z, within 1/2"""
    return mpmath.loggamma(2 + z) / z if abs(z) > 1e-30 else mpmath.digamma(2)


def digamma_over_root(t):
    """x digamma(x) / (x - root) in x - 3/2, within 1/2"""
    return (x := t + mpf(1.5)) * mpmath.digamma(x) / (x - DIGAMMA_ROOT)


def _temme(eta):
    """The first coefficients of the uniform expansion (DLMF 8.12)."""
    mu = mpmath.findroot(lambda m: m - mpmath.log1p(m) - eta**2 / 2, eta + eta**2 / 3)
    return (
        1 / mu - 1 / eta,
        1 / eta**3 - 1 / mu**3 - 1 / mu**2 - 1 / (12 * mu),
        3 / mu**5 + 5 / mu**4 + 25 / (12 * mu**3) + 1 / (12 * mu**2) + 1 / (288 * mu) - 3 / eta**5,
    )


def temme_0(eta):
    """Temme's c_0 in eta, within 0.4"""
    return _temme(eta)[0]


def temme_1(eta):
    """His c_1"""
    return _temme(eta)[1]


def temme_2(eta):
    """His c_2"""
    return _temme(eta)[2]


def _far_i(order, t):
    x = 24 / (t + 1)
    return mpmath.besseli(order, x) * mpmath.exp(-x) * mpmath.sqrt(x)


def i0_far(t):
    """sqrt(x) exp(-x) I0(x) in 24 / x - 1, from x = 12"""
    return _far_i(0, t)


def i1_far(t):
    """The same of I1"""
    return _far_i(1, t)


def j0_near(t):
    """J0(x) in x² / 32 - 1, up to x = 8"""
    return mpmath.besselj(0, mpmath.sqrt(32 * (t + 1)))


def j1_near(t):
    """J1(x) / x in the same"""
    return mpmath.besselj(1, x := mpmath.sqrt(32 * (t + 1))) / x


def _hankel(order, t):
    x = 8 / mpmath.sqrt(t)
    wave = mpmath.expj(x - (2 * order + 1) * mpmath.pi / 4)
    factor = mpmath.hankel1(order, x) / wave * mpmath.sqrt(mpmath.pi * x / 2)
    return factor.real, factor.imag * x


def j0_p(t):
    """Hankel's P (DLMF 10.17) of J0, in 64 / x² from x = 8"""
    return _hankel(0, t)[0]


def j0_q(t):
    """x times his Q"""
    return _hankel(0, t)[1]


def j1_p(t):
    """P of J1"""
    return _hankel(1, t)[0]


def j1_q(t):
    """x Q of J1"""
    return _hankel(1, t)[1]


def normal_sine(t):
    """sqrt(2) sin(pi x) / x in x², within 1/2"""
    return mpmath.sqrt(2) * mpmath.sinpi(x := mpmath.sqrt(t)) / x


def normal_log(t):
    """log((1 + s) / (1 - s)) / s in s², for a ratio within a factor sqrt(2) of 1"""
    return 2 * mpmath.atanh(s := mpmath.sqrt(t)) / s


FITS = (
    (scaled_erfc, (-1, 1), 24),
    (erfinv_centre, (-3.125, 3.125), 24),
    (erfinv_tail, (-0.92, 1), 29),
    (erfinv_far_tail, (-1.5, 1.38), 18),
    (log_gamma_near_2, (-0.5, 0.5), 18),
    (digamma_over_root, (-0.5, 0.5), 17),
    (temme_0, (-0.4, 0.4), 12),
    (temme_1, (-0.4, 0.4), 10),
    (temme_2, (-0.4, 0.4), 6),
    (i0_far, (-1, 1), 20),
    (i1_far, (-1, 1), 20),
    (j0_near, (-1, 1), 16),
    (j1_near, (-1, 1), 16),
    *((function, (0, 1), 14) for function in (j0_p, j0_q, j1_p, j1_q)),
    (normal_sine, (0, 0.25), 8),
    (normal_log, (0, 0.02944), 7),
)


def main():
    root = float(DIGAMMA_ROOT)
    lines = [HEAD, "# The positive root of digamma, in two parts"]
    lines.append(f"DIGAMMA_ROOT = {root}, {float(DIGAMMA_ROOT - root)}")
    for function, (low, high), terms in FITS:
        interval = low + mpf(1e-14), high - mpf(2e-14)  # off the ends and the middle, where 0 / 0
        coefficients = mpmath.chebyfit(functools.cache(function), interval, terms)
        inside = mpmath.linspace(*interval, 50)[1:-1:2]
        error = max(abs(mpmath.polyval(coefficients, t) - function(t)) for t in inside)
        numbers = "".join(f"{float(c)!r}, " for c in coefficients[::-1])
        body = textwrap.wrap(numbers, 100, initial_indent=" " * 4, subsequent_indent=" " * 4)
        lines += [f"# {function.__doc__}; to {float(error):.0e}"]
        lines += [f"{function.__name__.upper()} = (", *body, ")  # fmt: skip"]
    path = Path(__file__).parents[1] / "tecgen/ir/functions/fitted.py"
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
