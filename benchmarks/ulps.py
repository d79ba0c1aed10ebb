"""The worst error of each scalar function against mpmath, in ulps: ulps.py [POINTS] [NAME ...]

A complex error is measured against the magnitude of the result.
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


REAL = {
    "cbrt": lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)),
    "erf": mpmath.erf,
    "erfc": mpmath.erfc,
    "gamma": mpmath.gamma,
    "gammaln": lambda x: mpmath.loggamma(x).real,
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
TRUTHS = ALSO_COMPLEX | REAL
BINARY = ("arctan2", "hypot", "power", "remainder")
# Beyond this the result is 0 or inf, and mpmath takes long to say so.
GROWING = {"exp", "exp2", "expm1", "sinh", "cosh", "tanh", "erf", "erfc", "gamma"}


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


def operands(name, dtype, count):
    x, y = points(dtype, count, 0), points(dtype, count, 1)
    if np.dtype(dtype).kind == "c":
        x, y = (
            (part.clip(-2000, 2000) for part in (x, y))
            if name in GROWING | {"sin", "cos", "tan"}
            else (x, y)
        )
        return [(x + 1j * y).astype(dtype)]
    if name.startswith("gamma"):  # the logarithm's error is absolute near its negative zeros
        x = abs(x) if name == "gammaln" else x.clip(-180.5, 180)
        return [x[(x > 0) | (x % 1 != 0)]]
    if name == "power":  # over the whole range of the result too
        reach = np.random.default_rng(2).uniform(-1, 1, len(x)) * np.log(np.finfo(dtype).max)
        with np.errstate(all="ignore"):
            wide = np.nan_to_num(reach / np.log(abs(x)), posinf=1, neginf=1).astype(dtype)
        return [abs(x), np.where(np.arange(len(x)) % 2, wide, y.clip(-99, 99))]
    return [x, y] if name in BINARY else [x.clip(-2000, 2000) if name in GROWING else x]


def worst(name, dtype, count):
    """The error, and where it is."""
    arrays, limits = operands(name, dtype, count), np.finfo(dtype)
    function = getattr(np if hasattr(np, name) else scipy.special, name)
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
                exponent = max(mpmath.frexp(abs(truth))[1] - 1 if truth else -9999, limits.minexp)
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
