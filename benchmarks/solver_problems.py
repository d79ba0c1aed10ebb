"""Published test problems for the solvers."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy import arctan, cos, exp, pi, sin, sqrt

NIST_FOLDER = Path(__file__).parents[2] / "shared" / "nist" / "nonlinear"


def _decays(x, *b):
    return b[0] * exp(-b[1] * x) + b[2] * exp(-b[3] * x) + b[4] * exp(-b[5] * x)


def _peaks(x, *b):
    return b[0] * exp(-b[1] * x) + sum(
        b[k] * exp(-(((x - b[k + 1]) / b[k + 2]) ** 2)) for k in (2, 5)
    )


def _rational(x, *b):
    split = len(b) // 2 + 1
    return np.polyval(np.array(b[:split][::-1]), x) / np.polyval(np.array([*b[split:][::-1], 1]), x)


def _seasons(x, *b):
    waves = (12, b[1], b[2]), b[3:6], b[6:9]
    return b[0] + sum(c * cos(2 * pi * x / p) + s * sin(2 * pi * x / p) for p, c, s in waves)


NIST = {
    **dict.fromkeys(["Misra1a", "BoxBOD"], lambda x, a, b: a * (1 - exp(-b * x))),
    "Misra1b": lambda x, a, b: a * (1 - (1 + b * x / 2) ** -2),
    "Misra1c": lambda x, a, b: a * (1 - (1 + 2 * b * x) ** -0.5),
    "Misra1d": lambda x, a, b: a * b * x / (1 + b * x),
    **dict.fromkeys(["Chwirut1", "Chwirut2"], lambda x, a, b, c: exp(-a * x) / (b + c * x)),
    **dict.fromkeys(["Lanczos1", "Lanczos2", "Lanczos3"], _decays),
    **dict.fromkeys(["Gauss1", "Gauss2", "Gauss3"], _peaks),
    **dict.fromkeys(["Kirby2", "Hahn1", "Thurber"], _rational),
    "DanWood": lambda x, a, b: a * x**b,
    "Nelson": lambda x, a, b, c: a - b * x[0] * exp(-c * x[1]),
    "MGH09": lambda x, a, b, c, d: a * (x * x + x * b) / (x * x + x * c + d),
    "MGH10": lambda x, a, b, c: a * exp(b / (x + c)),
    "MGH17": lambda x, a, b, c, d, e: a + b * exp(-x * d) + c * exp(-x * e),
    "Roszman1": lambda x, a, b, c, d: a - b * x - arctan(c / (x - d)) / pi,
    "ENSO": _seasons,
    "Rat42": lambda x, a, b, c: a / (1 + exp(b - c * x)),
    "Rat43": lambda x, a, b, c, d: a / (1 + exp(b - c * x)) ** (1 / d),
    "Eckerle4": lambda x, a, b, c: a / b * exp(-0.5 * ((x - c) / b) ** 2),
    "Bennett5": lambda x, a, b, c: a * (b + x) ** (-1 / c),
}


class Certified(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    starts: np.ndarray
    values: np.ndarray
    deviations: np.ndarray


def certified(name):
    text = (NIST_FOLDER / f"{name}.dat").read_text()
    table = np.loadtxt(re.findall(r"^ +b\d+ += (.*)", text, re.MULTILINE))
    y, *x = np.loadtxt(text.splitlines()[60:]).T
    y = np.log(y) if name == "Nelson" else y
    return Certified(np.squeeze(x), y, table.T[:2].copy(), table[:, 2], table[:, 3])


# Moré, Garbow and Hillstrom, "Testing unconstrained optimization software" (1981). Three of their
# problems are among NIST's.


def _helical_valley(x):
    turn = arctan(x[1] / x[0]) / (2 * pi) + (0.5 if x[0] < 0 else 0)
    return np.array([10 * (x[2] - 10 * turn), 10 * (np.hypot(x[0], x[1]) - 1), x[2]])


def _bard(x):
    y = np.array([14, 18, 22, 25, 29, 32, 35, 39, 37, 58, 73, 96, 134, 210, 439]) / 100
    u = np.arange(1.0, 16)
    return y - x[0] - u / ((16 - u) * x[1] + np.minimum(u, 16 - u) * x[2])


def _gaussian(x):
    t = np.arange(7, -8, -1) / 2
    return x[0] * exp(-x[1] * (t - x[2]) ** 2 / 2) - np.round(exp(-t * t / 2) / sqrt(2 * pi), 4)


def _gulf(x):
    t = np.arange(1, 11) / 100
    return exp(-(abs(25 + (-50 * np.log(t)) ** (2 / 3) - x[1]) ** x[2]) / x[0]) - t


def _powell_singular(x):
    a, b, c, d = x.reshape(-1, 4).T
    return np.concatenate([a + 10 * b, 5**0.5 * (c - d), (b - 2 * c) ** 2, 10**0.5 * (a - d) ** 2])


def _wood(x):
    a, b, c, d = x
    pairs = [10 * (b - a * a), 1 - a, 90**0.5 * (d - c * c), 1 - c]
    return np.array([*pairs, 10**0.5 * (b + d - 2), (b - d) / 10**0.5])


def _brown_dennis(x):
    t = np.arange(1, 21) / 5
    return (x[0] + t * x[1] - exp(t)) ** 2 + (x[2] + x[3] * sin(t) - cos(t)) ** 2


def _biggs(x):
    t = np.arange(1, 14) / 10
    return _decays(t, x[2], x[0], -x[3], x[1], x[5], x[4]) - _decays(t, 1, 1, -5, 10, 3, 4)


def _watson(x):
    powers = (np.arange(1, 30) / 29)[:, None] ** np.arange(len(x))
    slopes = powers[:, :-1] @ (np.arange(1, len(x)) * x[1:])
    return np.append(slopes - (powers @ x) ** 2 - 1, [x[0], x[1] - x[0] ** 2 - 1])


def _second_penalty(x):
    e, y = exp(x / 10), exp(np.arange(1, len(x) + 1) / 10)
    small = 1e-5**0.5 * np.concatenate([e[1:] + e[:-1] - y[1:] - y[:-1], e[1:] - exp(-0.1)])
    return np.append(small, [x[0] - 0.2, np.arange(len(x), 0, -1) @ x**2 - 1])


def _variably_dimensioned(x):
    total = np.arange(1, len(x) + 1) @ (x - 1)
    return np.append(x - 1, [total, total**2])


def _chebyquad(x):
    terms = [np.ones_like(x), 2 * x - 1]
    for _ in x[1:]:
        terms.append(2 * terms[1] * terms[-1] - terms[-2])
    means = [0 if k % 2 else 1 / (1 - k * k) for k in range(1, len(x) + 1)]
    return np.array(terms[1:]).mean(1) - np.array(means)


_T, _I = np.arange(1, 11) / 11, np.arange(1.0, 11)
_GREEN = np.minimum.outer(_T, _T) * (1 - np.maximum.outer(_T, _T))
_BAND = np.tri(10, k=1) - np.tri(10, k=-6) - np.eye(10)
MGH = {
    "Rosenbrock": (lambda x: np.array([10 * (x[1] - x[0] ** 2), 1 - x[0]]), [-1.2, 1]),
    "Freudenstein and Roth": (
        lambda x: (
            x[0]
            + np.array([((5 - x[1]) * x[1] - 2) * x[1] - 13, ((x[1] + 1) * x[1] - 14) * x[1] - 29])
        ),
        [0.5, -2],
    ),
    "Powell, badly scaled": (
        lambda x: np.array([1e4 * x.prod() - 1, exp(-x).sum() - 1.0001]),
        [0, 1],
    ),
    "Brown, badly scaled": (lambda x: np.array([x[0] - 1e6, x[1] - 2e-6, x.prod() - 2]), [1, 1]),
    "Beale": (lambda x: np.array([1.5, 2.25, 2.625]) - x[0] * (1 - x[1] ** _I[:3]), [1, 1]),
    "Jennrich and Sampson": (lambda x: 2 + 2 * _I - exp(_I * x[0]) - exp(_I * x[1]), [0.3, 0.4]),
    "helical valley": (_helical_valley, [-1, 0, 0]),
    "Bard": (_bard, [1, 1, 1]),
    "Gaussian": (_gaussian, [0.4, 1, 0]),
    "Gulf": (_gulf, [5, 2.5, 0.15]),
    "Box": (lambda x: _decays(_I / 10, 1, x[0], -1, x[1], -x[2], 1) + x[2] * exp(-_I), [0, 10, 20]),
    "Powell, singular": (_powell_singular, [3, -1, 0, 1]),
    "Wood": (_wood, [-3, -1, -3, -1]),
    "Brown and Dennis": (_brown_dennis, [25, 5, -5, -1]),
    "Biggs": (_biggs, [1, 2, 1, 1, 1, 1]),
    "Watson": (_watson, [0] * 6),
    "Rosenbrock, extended": (
        lambda x: np.append(10 * (x[1::2] - x[::2] ** 2), 1 - x[::2]),
        [-1.2, 1] * 5,
    ),
    "Powell, extended": (_powell_singular, [3, -1, 0, 1] * 2),
    "first penalty": (lambda x: np.append(1e-5**0.5 * (x - 1), x @ x - 0.25), _I[:4]),
    "second penalty": (_second_penalty, [0.5] * 4),
    "variably dimensioned": (_variably_dimensioned, 1 - _I / 10),
    "trigonometric": (lambda x: 10 - cos(x).sum() + _I * (1 - cos(x)) - sin(x), [0.1] * 10),
    "Brown, almost linear": (lambda x: np.append(x[:-1] + x.sum() - 11, x.prod() - 1), [0.5] * 10),
    "boundary value": (lambda x: (x + _T + 1) ** 3 / 242 - np.diff(np.pad(x, 1), 2), _T * (_T - 1)),
    "integral equation": (lambda x: x + _GREEN @ (x + _T + 1) ** 3 / 22, _T * (_T - 1)),
    "Broyden, tridiagonal": (
        lambda x: (3 - 2 * x) * x - np.pad(x, 1)[:-2] - 2 * np.pad(x, 1)[2:] + 1,
        [-1] * 10,
    ),
    "Broyden, banded": (lambda x: x * (2 + 5 * x * x) + 1 - _BAND @ (x * (1 + x)), [-1] * 10),
    "linear": (lambda x: np.pad(x, (0, 5)) - x.sum() / 5 - 1, [1] * 5),
    "linear, of rank 1": (lambda x: _I * (_I[:5] @ x) - 1, [1] * 5),
    "linear, with zeros": (lambda x: (_I - 1) * (_I < 10) * (_I[1:4] @ x[1:4]) - 1, [1] * 5),
    "Chebyquad": (_chebyquad, _I[:7] / 8),
}


def starts_of(name):
    """The published one, and 10 and 100 times as far out."""
    start, factors = np.array(MGH[name][1], float), np.array([[1.0], [10], [100]])
    return factors * start if start.any() else (factors + start) * (factors > 1)


# From Hairer, Nørsett and Wanner's two volumes


def robertson(t, y):
    slow, fast = 0.04 * y[0] - 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
    return [-slow, slow - fast, fast]


def hires(t, y):
    bound = 280 * y[5] * y[7]
    return [
        -1.71 * y[0] + 0.43 * y[1] + 8.32 * y[2] + 0.0007,
        1.71 * y[0] - 8.75 * y[1],
        -10.03 * y[2] + 0.43 * y[3] + 0.035 * y[4],
        8.32 * y[1] + 1.71 * y[2] - 1.12 * y[3],
        -1.745 * y[4] + 0.43 * y[5] + 0.43 * y[6],
        -bound + 0.69 * y[3] + 1.71 * y[4] - 0.43 * y[5] + 0.69 * y[6],
        bound - 1.81 * y[6],
        1.81 * y[6] - bound,
    ]


def van_der_pol(t, y):
    return [y[1], ((1 - y[0] ** 2) * y[1] - y[0]) / 1e-6]


def arenstorf(t, state):
    (x, y, u, v), moon = state, 0.012277471
    earths = (1 - moon) / ((x + moon) ** 2 + y * y) ** 1.5
    moons = moon / ((x - 1 + moon) ** 2 + y * y) ** 1.5
    return [
        u,
        v,
        x + 2 * v - earths * (x + moon) - moons * (x - 1 + moon),
        y - 2 * u - (earths + moons) * y,
    ]


# The equation, its method, its end and its start
ODES = [
    (robertson, "Radau", 1e8, [1, 0, 0]),
    (hires, "Radau", 321.8122, [1, 0, 0, 0, 0, 0, 0, 0.0057]),
    (van_der_pol, "Radau", 2, [2, 0]),
    (arenstorf, "RK45", 17.065216560157963, [0.994, 0, 0, -2.0015851063790825]),
    (arenstorf, "DOP853", 17.065216560157963, [0.994, 0, 0, -2.0015851063790825]),
]
