"""Calls of SciPy's solvers on three parameters between 0.8 and 1.6, with tight tolerances."""

import math

import numpy as np
from scipy.integrate import odeint, quad, solve_ivp
from scipy.optimize import (
    Bounds,
    brentq,
    curve_fit,
    fsolve,
    least_squares,
    minimize,
    minimize_scalar,
    newton,
    nnls,
    root,
    rosen,
    rosen_der,
)

T = np.linspace(0, 3, 12)
NOISE = np.random.default_rng(0).normal(0, 0.03, 12)
GAPS = np.where(np.arange(12) % 5 == 2, np.nan, 0)
DESIGN = np.random.default_rng(1).normal(size=(12, 5))
TIGHT = {"ftol": 1e-15, "xtol": 1e-15, "gtol": 1e-15}
FINE = {"rtol": 1e-10, "atol": 1e-12}


def decay(t, a, k):
    return a * np.exp(-k * t)


def signal(p):
    return decay(T, p[0], p[1]) + p[2] * NOISE


def fitted(*args, **options):
    return np.append(*curve_fit(*args, **TIGHT, **options))


def robust(p, **options):
    found = least_squares(
        lambda x, y: decay(T, *x) - y, [1, 1], args=(signal(p),), **TIGHT, **options
    )
    return np.hstack([found.x, found.cost, found.fun, found.success])


def system(x, p):
    return [
        x[0] ** 3 + x[1] - p[0],
        x[1] + np.sin(x[2]) / 2 - p[1] * x[0],
        x[2] + x[0] * x[1] - p[2],
    ]


def valley(x, p):
    return np.sum(5 * p[0] * (x[1:] - x[:-1] ** 2) ** 2 + (p[1] - x[:-1]) ** 2) + p[2] * x[0]


def lowest(p, **options):
    found = minimize(valley, np.zeros(3), (p,), **options)
    return np.append(found.x, found.fun)


def prey(t, y, a, b, c):
    return [a * y[0] - b * y[0] * y[1], y[0] * y[1] - c * y[1] + 0.1 * math.sin(t)]


def course(p, method):
    return solve_ivp(prey, (0, 3), [p[0], 1], method, T, args=p, **FINE).y


def landing(p):
    def ground(t, y):
        return y[0] - 0.1 * p[2]

    def ceiling(t, y):
        return y[0] - 9

    ground.terminal, ground.direction, ceiling.terminal = True, -1, True
    fall = solve_ivp(
        lambda t, y: [y[1], -p[0] - p[1] * y[1]], (0, 50), [0, 3], events=[ceiling, ground], **FINE
    )
    return np.hstack(
        [
            fall.t_events[1][0],
            fall.y_events[1][0],
            fall.t[-1],
            fall.y[1, -1],
            fall.status,
            len(fall.t_events[0]),
        ]
    )


CALLS = {
    "curve_fit": lambda p: fitted(decay, T, signal(p)),
    "curve_fit, sigma": lambda p: fitted(decay, T * p[2], signal(p), [1, 2], 0.1 + T * p[0], True),
    "curve_fit, covariance": lambda p: fitted(decay, T, signal(p), sigma=p[0] * np.eye(12) + 0.3),
    "curve_fit, a bound": lambda p: fitted(decay, T, signal(p), bounds=(0, [p[0] / 2, np.inf])),
    "curve_fit, gaps": lambda p: fitted(decay, T + GAPS[::-1], signal(p) + GAPS, nan_policy="omit"),
    "curve_fit, jac": lambda p: fitted(
        decay,
        T,
        signal(p),
        jac=lambda t, a, k: np.column_stack([decay(t, 1, k), -t * decay(t, a, k)]),
    ),
    "curve_fit, steep at 0": lambda p: fitted(
        lambda t, a, k: a * np.exp(-np.sqrt(k * t)), T, signal(p)
    )[:2],
    "curve_fit, from a kink": lambda p: fitted(
        lambda t, a, k: decay(t, a, abs(k)), T, signal(p), [1, 0]
    )[:2],
    "least_squares": robust,
    "least_squares, lm": lambda p: robust(p, method="lm", x_scale=[1, 3]),
    "least_squares, soft_l1": lambda p: robust(
        p, loss="soft_l1", f_scale=0.03 * p[0], x_scale="jac"
    ),
    "least_squares, huber": lambda p: robust(
        p, loss="huber", f_scale=0.02, bounds=Bounds([0, 0], 9)
    ),
    "least_squares, cauchy": lambda p: robust(p, loss="cauchy", f_scale=0.1),
    "least_squares, arctan": lambda p: robust(p, loss="arctan", f_scale=0.5),
    "nnls": lambda p: np.append(*nnls(DESIGN * p[0], signal(p))),
    "brentq": lambda p: brentq(lambda x, e: x - e * math.sin(x) - p[1], 0, 4, p[0] / 2),
    "newton, secant": lambda p: newton(lambda x: x**3 - p[0] * x - p[1], 2),
    "newton, Halley": lambda p: newton(
        lambda x: x * x - p[0], 1, lambda x: 2 * x, fprime2=lambda x: 2
    ),
    "newton, arrays": lambda p: newton(lambda x: x * np.exp(x) - p, np.ones(3), tol=1e-12),
    "root": lambda p: root(system, [1, 1, 1], (p,), tol=1e-12).x,
    "root, lm": lambda p: root(system, [1, 1, 1], (p,), "lm", tol=1e-12).x,
    "fsolve": lambda p: fsolve(lambda x: np.cos(x) - p[0] * x, 1.0, xtol=1e-12),
    "minimize": lambda p: lowest(p, jac="3-point", tol=1e-9),
    "minimize, a bound": lambda p: lowest(
        p, jac="3-point", bounds=[(None, p[0] / 9), (0, None), (-1, 1)], tol=1e-15
    ),
    "minimize, Nelder-Mead": lambda p: lowest(
        p, method="Nelder-Mead", tol=1e-9, options={"maxiter": 5000}
    ),
    "minimize, jac": lambda p: (
        minimize(
            lambda x: (np.cosh(x - p).sum(), np.sinh(x - p)), np.zeros(3), jac=True, tol=1e-9
        ).x
    ),
    "minimize, rosen": lambda p: minimize(rosen, p, jac=rosen_der, tol=1e-9).x * p,
    "minimize_scalar": lambda p: minimize_scalar(lambda x: np.cosh(x - 4 * p[0]) + p[1] * x).x,
    "minimize_scalar, a bound": lambda p: (
        minimize_scalar(
            lambda x: (x - 3) ** 2 * p[1], bounds=(0, p[0]), options={"xatol": 1e-10}
        ).fun
    ),
    **{name: lambda p, name=name: course(p, name) for name in ("RK45", "RK23", "DOP853", "Radau")},
    "solve_ivp, backwards": lambda p: solve_ivp(prey, (p[0], -p[1]), [1, 2], args=p, **FINE).y[
        :, -1
    ],
    "solve_ivp, complex": lambda p: (
        solve_ivp(lambda t, y: 1j * p[0] * y, (0, 2), [1j * p[1]], **FINE).y[0][-1].real
    ),
    "solve_ivp, stiff": lambda p: solve_ivp(
        lambda t, y: [1e5 * (p[0] * y[1] ** 2 - y[0]), -p[1] * y[0]],
        (0, 2),
        [0, p[2]],
        "LSODA",
        **FINE,
    ).y.T[-1],
    "solve_ivp, events": landing,
    "odeint": lambda p: odeint(prey, [1, 2], T * p[0], (*p,), tfirst=True, **FINE),
    "quad": lambda p: quad(lambda x: math.cos(9 * p[0] * x * x), p[1], -p[2])[0],
    "quad, singular": lambda p: quad(
        lambda x: (p[1] - x) ** (-p[0] / 2), 0, p[1], epsrel=1e-10, epsabs=0
    )[0],
    "quad, a half line": lambda p: quad(lambda x: x ** p[0] * math.exp(-x), p[1], np.inf)[0],
    "quad, the line": lambda p: quad(lambda x, a: 1 / (a + (x - p[1]) ** 2), -np.inf, np.inf, p[0])[
        0
    ],
    "quad, points": lambda p: quad(lambda x: p[0] if x < p[1] else x, 0, 2, points=[p[1]])[0],
    "quad, nested": lambda p: quad(
        lambda x: quad(lambda y: math.exp(x * y), 0, p[0] * x)[0], 0, p[1]
    )[0],
}
