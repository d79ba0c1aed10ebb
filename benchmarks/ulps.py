"""The worst error of each scalar function against mpmath, in ulps: ulps.py [POINTS] [NAME ...]

A complex error is measured against the magnitude of the result. Near the zeros of a function in
SCALES, it is measured against that scale.
"""

import sys

import mpmath
import numpy as np
import scipy.special

import tecgen as tg
from tecgen.tools.table import markdown


def _floor_mod(x, y):
    with mpmath.workprec(2200):
        return x - y * mpmath.floor(x / y)


def _erfcx(x):
    if x > 1e4:
        return mpmath.polyval([-15 / 8, 3 / 4, -1 / 2, 1], x**-2) / (x * mpmath.sqrt(mpmath.pi))
    return mpmath.exp(x * x) * mpmath.erfc(x) if x > -30 else mpmath.inf


def _log_ndtr(x):
    if x < 0:
        return mpmath.log(_erfcx(-x / mpmath.sqrt(2)) / 2) - x * x / 2
    return mpmath.log1p(-mpmath.ncdf(-min(x, 50)))


def _erfcinv(y):
    """Newton's method, from a start that is good to a few digits."""
    if y > 1:
        return -_erfcinv(2 - y)
    x = mpmath.mpf(min(scipy.special.erfcinv(float(y)), 27.3))
    for _ in range(5):
        x += mpmath.log(mpmath.erfc(x) / y) * _erfcx(x) * mpmath.sqrt(mpmath.pi) / 2
    return x


def _log_beta(a, b):
    with mpmath.workprec(1300):
        return (mpmath.loggamma(a) + mpmath.loggamma(b) - mpmath.loggamma(a + b)).real


def _lower_gamma(a, x):
    if x > a + 1:
        return 1 - _upper_gamma(a, x)
    series = mpmath.hyp1f1(1, a + 1, x, maxterms=10**6)
    return mpmath.exp(a * mpmath.log(x) - x - mpmath.loggamma(a + 1)) * series


def _upper_gamma(a, x):
    if x <= a + 1:
        with mpmath.workprec(300):
            return 1 - _lower_gamma(a, x)
    fraction = 0
    for n in range(int(400 + 20 * a**0.4), 0, -1):
        fraction = n * (a - n) / (x - a + 2 * n + 1 + fraction)
    return mpmath.exp(a * mpmath.log(x) - x - mpmath.loggamma(a)) / (x - a + 1 + fraction)


SPECIAL = {
    "erf": mpmath.erf,
    "erfc": mpmath.erfc,
    "erfcx": _erfcx,
    "erfinv": lambda x: mpmath.erfinv(x) if abs(x) < 0.5 else _erfcinv(1 - x),
    "erfcinv": _erfcinv,
    "ndtr": mpmath.ncdf,
    "log_ndtr": _log_ndtr,
    "ndtri": lambda p: -mpmath.sqrt(2) * _erfcinv(2 * p),
    "gamma": mpmath.gamma,
    "gammaln": lambda x: mpmath.loggamma(x).real,
    "digamma": mpmath.digamma,
    "beta": lambda a, b: mpmath.exp(max(_log_beta(a, b), -2000)),
    "betaln": _log_beta,
    "gammainc": _lower_gamma,
    "gammaincc": _upper_gamma,
    "logit": lambda p: mpmath.log(p / (1 - p)),
    "expit": mpmath.sigmoid,
    "log_expit": lambda x: -mpmath.log1p(mpmath.exp(-x)),
    "xlogy": lambda x, y: x * mpmath.log(y),
    "xlog1py": lambda x, y: x * mpmath.log1p(y),
    "entr": lambda x: -x * mpmath.log(x),
    "i0": lambda x: mpmath.besseli(0, x),
    "i0e": lambda x: mpmath.besseli(0, abs(x)) * mpmath.exp(-abs(x)),
    "i1": lambda x: mpmath.sign(x) * mpmath.besseli(1, abs(x)),
    "i1e": lambda x: mpmath.sign(x) * mpmath.besseli(1, abs(x)) * mpmath.exp(-abs(x)),
    "j0": lambda x: mpmath.besselj(0, abs(x)),
    "j1": lambda x: mpmath.sign(x) * mpmath.besselj(1, abs(x)),
}
SCALES = {
    "gammaln": lambda x: max(1, -x) if x < 0 else 0,
    "digamma": lambda x: mpmath.log(2 - x) if x < 0 else 0,
    "betaln": lambda a, b: max(1, min(a, b)),
    **dict.fromkeys(["j0", "j1"], lambda x: abs(x) ** -0.5 if abs(x) > 2 else 0),
}
REAL = {
    "cbrt": lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)),
    "sinc": mpmath.sincpi,
    "deg2rad": mpmath.radians,
    "rad2deg": mpmath.degrees,
    "exp2": lambda x: mpmath.power(2, x),
    "arctan2": mpmath.atan2,
    "hypot": mpmath.hypot,
    "power": mpmath.power,
    "remainder": _floor_mod,
}
ALSO_COMPLEX = {
    **{name: getattr(mpmath, name) for name in ["sqrt", "exp", "expm1", "log", "log1p", "log10"]},
    "log2": lambda x: mpmath.log(x, 2),
    **{name: getattr(mpmath, name) for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]},
    **{
        f"arc{name}": getattr(mpmath, f"a{name}")
        for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]
    },
}
TRUTHS = ALSO_COMPLEX | REAL | SPECIAL
BINARY = ("arctan2", "hypot", "power", "remainder")
# Beyond this the result is 0 or inf, and mpmath takes long to say so.
GROWING = {"exp", "exp2", "expm1", "sinh", "cosh", "tanh", "erf", "erfc", "gamma"}
GROWING |= {"ndtr", "expit", "log_expit", "i0", "i1"}


def points(dtype, count, seed):
    """Every magnitude, more of the usual ones, and those near 1 and near multiples of pi / 2."""
    rng, limits = np.random.default_rng(seed), np.finfo(dtype)
    share = count // 6

    def spread(low, high):
        return rng.choice([-1, 1], share) * np.exp2(rng.uniform(low, high, share))

    parts = [
        spread(limits.minexp - limits.nmant, limits.maxexp - 1e-3),
        spread(-12, 11),
        rng.uniform(-1, 1, share),
        rng.uniform(-8, 8, share),
        rng.choice([-1, 1], share) * (1 + spread(-limits.nmant, -1)),
        np.round(spread(0, 22)) * (np.pi / 2),
        [1e22, limits.max, limits.smallest_subnormal, np.log(limits.max) + 0.5, 45.553093477052],
    ]
    return rng.permutation(np.concatenate(parts)).astype(limits.dtype)


def special_operands(name, x, y):
    rng = np.random.default_rng(2)
    if name in ("gamma", "gammaln", "digamma"):  # with more beside the poles
        x = np.where(rng.random(len(x)) < 0.1, rng.integers(-30, 1, len(x)) + np.fmod(y, 1) ** 3, x)
        x = (x.clip(-180.5, 180) if name == "gamma" else x).astype(y.dtype)
        return [x[(x > 0) | (x % 1 != 0)]]
    if name in ("erfinv", "erfcinv", "ndtri", "logit"):
        x = x if name == "erfinv" else abs(x)
        return [x[(x != 0) & (abs(x) < 1 + (name == "erfcinv"))]]
    if name.startswith("gammainc"):  # half of them within 40 deviations of the mean
        a = np.exp(rng.uniform(-20, 14, len(x) // 5))
        near = abs(a + np.sqrt(a) * rng.uniform(-40, 40, len(a)) * rng.random(len(a)) ** 2)
        x = np.where(np.arange(len(a)) % 2, near, abs(x[: len(a)]).clip(1e-40, 1e9))
        return [a.astype(y.dtype), x.astype(y.dtype)]
    if name in ("beta", "betaln", "xlogy", "xlog1py"):
        is_inside = (x != 0) & (y != 0)
        return [abs(x[is_inside]) if "beta" in name else x[is_inside], abs(y[is_inside])]
    return [abs(x[x != 0]) if name == "entr" else x]


def operands(name, dtype, count):
    x, y = points(dtype, count, 0), points(dtype, count, 1)
    if np.dtype(dtype).kind == "c":
        x, y = (
            (part.clip(-2000, 2000) for part in (x, y))
            if name in GROWING | {"sin", "cos", "tan"}
            else (x, y)
        )
        return [(x + 1j * y).astype(dtype)]
    if name in SPECIAL:
        return special_operands(name, x.clip(-2000, 2000) if name in GROWING else x, y)
    if name == "power":  # over the whole range of the result too
        reach = np.random.default_rng(2).uniform(-1, 1, len(x)) * np.log(np.finfo(dtype).max)
        with np.errstate(all="ignore"):
            wide = np.nan_to_num(reach / np.log(abs(x)), posinf=1, neginf=1).astype(dtype)
        return [abs(x), np.where(np.arange(len(x)) % 2, wide, y.clip(-99, 99))]
    return [x, y] if name in BINARY else [x.clip(-2000, 2000) if name in GROWING else x]


def worst(name, dtype, count):
    """The error, and where it is."""
    arrays, limits = operands(name, dtype, count), np.finfo(dtype)
    function = getattr(scipy.special if name in SPECIAL else np, name)
    found = tg.jit(lambda *x: function(*x))(*arrays)
    errors = []
    for ours, *given in zip(found.tolist(), *(x.tolist() for x in arrays), strict=True):
        # The complex formulas of mpmath cancel as many digits as the parts are apart.
        is_complex = isinstance(given[0], complex)
        with mpmath.workprec(4400 if is_complex and "arc" in name else 1200 if is_complex else 150):
            truth = TRUTHS[name](*map(mpmath.mpmathify, given))
            if isinstance(truth, mpmath.mpc) and not is_complex:
                errors.append(0 if np.isnan(ours) else np.inf)
            elif max(abs(truth.real), abs(truth.imag)) > float(limits.max):
                errors.append(0 if max(abs(ours.real), abs(ours.imag)) >= limits.max else np.inf)
            else:
                size = max(abs(truth), SCALES[name](*given) if name in SCALES else 0)
                exponent = max(mpmath.frexp(size)[1] - 1 if size else -9999, limits.minexp)
                error = float(abs(ours - truth) / mpmath.ldexp(1, exponent - limits.nmant))
                errors.append(error if error == error else np.inf)
    place = int(np.argmax(errors))
    return errors[place], [x[place] for x in arrays]


def main(count="30000", *names):
    rows = []
    for name in names or TRUTHS:
        row = {"function": name}
        for dtype in ("float32", "float64", "complex64", "complex128"):
            row[dtype] = ""
            if name in ALSO_COMPLEX or dtype[0] == "f":
                error, place = worst(name, dtype, int(count) // (10 if dtype[0] == "c" else 1))
                row[dtype] = f"{error:.1f}" + (f" at {place}" if error > 4 else "")
        rows.append(row)
    print(markdown(rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
