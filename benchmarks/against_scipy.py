"""Times SciPy's solvers, compiled and in a Python loop, on one core: against_scipy.py [NAME ...]

Optimistix, Diffrax and heyoka are timed too, where they are installed. An error is the median, over
a sample of the items, of the distance from a solve with the tightest tolerances.
"""

import importlib.util
import os
import sys
import time

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import brentq, curve_fit, minimize, root

import tecgen as tg
from tecgen.tools.table import duration, markdown, progress
from tecgen.tools.timer import best_time

ITEMS, SAMPLE, ROUNDS, SECONDS = 20_000, 32, 3, 0.2
TIMES, TIGHT = np.linspace(0, 4, 30), dict.fromkeys(("ftol", "xtol", "gtol"), 1e-15)
_random = np.random.default_rng(0)
RATES = _random.uniform(0.5, 2, (ITEMS, 3))


def decay(t, a, k, c, xp=np):
    return a * xp.exp(-k * t) + c


SIGNALS = _random.normal(decay(TIMES, *RATES.T[..., None]), 0.02)


def fit(y, tight=False):
    return curve_fit(decay, TIMES, y, [1, 1, 1], **TIGHT if tight else {})[0]


def bounded_fit(y, tight=False):
    return curve_fit(decay, TIMES, y, [1, 1, 1], bounds=(0, [1.8, 3, 3]), **TIGHT if tight else {})[
        0
    ]


def kepler(p, tight=False):
    return brentq(
        lambda x: x - 0.45 * p[0] * np.sin(x) - p[1], 0, 4, xtol=1e-17 if tight else 2e-12
    )


def three_equations(p, tight=False):
    def system(x):
        a, b, c = x
        return [a**3 + b - p[0], b + np.sin(c) / 2 - p[1] * a, c + a * b - p[2]]

    return root(system, [1, 1, 1], tol=1e-14 if tight else None).x


def _valley(n):
    def valley(p, tight=False):
        def height(x):
            return np.sum(10 * p[0] * (x[1:] - x[:-1] ** 2) ** 2 + (p[1] / 2 - x[:-1]) ** 2)

        return minimize(height, np.zeros(n), **{"jac": "cs", "tol": 1e-12} if tight else {}).x

    return valley


def prey(t, y, a, b, c):
    return [a * y[0] - b * y[0] * y[1], y[0] * y[1] - c * y[1]]


def robertson(t, y, a, b, c):
    slow, fast = 0.04 * a * y[0] - 1e4 * b * y[1] * y[2], 3e7 * c * y[1] ** 2
    return [-slow, slow - fast, fast]


def smooth(p, tight=False):
    tolerance = 1e-13 if tight else 1e-8
    return solve_ivp(prey, (0, 10), [1, 2], args=p, rtol=tolerance, atol=tolerance).y[:, -1]


def stiff(p, tight=False):
    rtol = 1e-11 if tight else 1e-6
    course = solve_ivp(robertson, (0, 1e4), [1, 0, 0], "Radau", args=p, rtol=rtol, atol=rtol / 1e4)
    return course.y[:, -1]


def _in_jax(one):
    import jax

    jax.config.update("jax_enable_x64", True)
    mapped = jax.jit(jax.vmap(lambda item: one(jax.numpy, item)))
    return lambda items: np.asarray(mapped(items))


def optimistix():
    import optimistix as ox

    def one(xp, y):
        solver = ox.LevenbergMarquardt(1.49e-8, 1.49e-8)
        found = ox.least_squares(
            lambda p, _: decay(TIMES, *p, xp) - y, solver, xp.ones(3), throw=False
        )
        return found.value

    return _in_jax(one)


def diffrax(is_stiff=False):
    import diffrax as dx

    f, end, start, solver, tolerances = (
        (robertson, 1e4, [1.0, 0, 0], dx.Kvaerno5(), (1e-6, 1e-10))
        if is_stiff
        else (prey, 10.0, [1.0, 2], dx.Dopri5(), (1e-8, 1e-8))
    )

    def one(xp, p):
        term, control = (
            dx.ODETerm(lambda t, y, _: xp.array(f(t, y, *p))),
            dx.PIDController(*tolerances),
        )
        return dx.diffeqsolve(
            term, solver, 0, end, None, xp.array(start), stepsize_controller=control
        ).ys[0]

    return _in_jax(one)


def heyoka():
    import heyoka as hy

    y, width = hy.make_vars("x", "y"), 8
    start = np.repeat([[1.0], [2]], width, 1)
    system = [*zip(y, prey(0, y, *(hy.par[k] for k in range(3))), strict=True)]
    batch = hy.taylor_adaptive_batch(system, start, tol=1e-8)

    def run(items):
        found = np.empty((len(items), 2))
        for first in range(0, len(items), width):
            batch.set_time(0.0)
            batch.state[:], batch.pars[:] = start, items[first : first + width].T
            batch.propagate_until(10.0)
            found[first : first + width] = batch.state.T
        return found

    return run


# The function, its items, the target against SciPy, and the other peers with their targets
CASES = {
    "`curve_fit`, 3 parameters, 30 points": (fit, SIGNALS, 150, {"optimistix": (optimistix, 10)}),
    "`curve_fit`, with bounds": (bounded_fit, SIGNALS, 1000, {}),
    "`brentq`": (kepler, RATES, 200, {}),
    "`root`, 3 unknowns": (three_equations, RATES, 100, {}),
    "`minimize`, 2 unknowns": (_valley(2), RATES, 500, {}),
    "`minimize`, 8 unknowns": (_valley(8), RATES, 500, {}),
    "`solve_ivp`, `RK45` at 1e-8": (
        smooth,
        RATES,
        2000,
        {"diffrax": (diffrax, 10), "heyoka": (heyoka, 1)},
    ),
    "`solve_ivp`, `Radau` at 1e-6": (stiff, RATES, 1000, {"diffrax": (lambda: diffrax(True), 10)}),
}


def rows(name, function, items, target, others):
    progress(name)
    ours, start = tg.vmap(function), time.perf_counter()
    found, first = ours(items), time.perf_counter() - start
    truth = np.array([function(item, True) for item in items[:SAMPLE]])
    peers = {"SciPy": (lambda items: np.array([*map(function, items)]), SAMPLE, target)}
    for peer, (make, target) in others.items():
        if importlib.util.find_spec(peer):
            peers[peer] = make(), ITEMS // 10, target

    def error(found):
        return f"{np.median(abs(found[:SAMPLE] - truth).reshape(SAMPLE, -1).max(1)):.0e}"

    for peer, (theirs, count, target) in peers.items():
        errors, turns = f"{error(found)} / {error(theirs(items[:count]))}", []
        for _ in range(ROUNDS):
            runs = (ours, ITEMS), (theirs, count)
            turns.append(
                [best_time(lambda f=f, n=n: f(items[:n]), SECONDS, 1) / n for f, n in runs]
            )
        own, other = np.min(turns, 0)
        yield {
            "call": name, "tecgen": duration(own), "peer": f"{peer}, {duration(other)}",
            "speed-up": f"{float(f'{other / own:.2g}'):,g}", "target": f"{target:,}",
            "errors": errors, "first call": duration(first),
        }  # fmt: skip


def on_one_core():
    """BLAS and XLA choose their threads when they are loaded."""
    if len(cores := os.sched_getaffinity(0)) > 1:
        os.sched_setaffinity(0, {max(cores)})
        os.execv(sys.executable, [sys.executable, *sys.argv])
    tg.jit(np.negative)(np.ones(1))


if __name__ == "__main__":
    on_one_core()
    chosen = [name for name in CASES if any(word in name for word in sys.argv[1:] or [""])]
    print(markdown([row for name in chosen for row in rows(name, *CASES[name])]))
