"""How often each solver succeeds, beside SciPy: solver_quality.py [nist] [mgh] [fits] [odes]

A search succeeds if it says so, and its cost is as low as the other's within a part in a million.
"""

import sys
import warnings
from collections import Counter

import numpy as np
import solver_problems as problems
from scipy.integrate import solve_ivp
from scipy.optimize import curve_fit, least_squares, minimize, root

import tecgen as tg
from tecgen.tools.table import markdown, progress

TIGHT = dict.fromkeys(("ftol", "xtol", "gtol"), 1e-15)


def both(function, *arrays):
    """Its results for each item, compiled and undecorated."""
    plain = [function(*item) for item in zip(*arrays, strict=True)]
    return tg.vmap(function)(*arrays), np.array(plain)


def successes(ours, theirs, floor=1e-10):
    least = np.fmin(ours, theirs)
    return [np.isfinite(x) & (x <= least * (1 + 1e-6) + floor) for x in (ours, theirs)]


class Tally(Counter):
    def add(self, label, name, ours, theirs):
        self.update({(label, "runs"): len(ours), (label, 0): ours.sum(), (label, 1): theirs.sum()})
        if (ours != theirs).any():
            progress(f"{label}, {name}: {ours.sum()} for SciPy's {theirs.sum()}")

    def rows(self):
        labels = dict.fromkeys(label for label, _ in self)
        columns = {"runs": "runs", "tecgen": 0, "SciPy": 1}
        return [
            {"problems": x, **{k: f"{self[x, v]:,}" for k, v in columns.items()}} for x in labels
        ]


def nist():
    tally, limits = Tally(), {"ftol": 1e-15, "xtol": 1e-15, "maxfev": 10_000}
    for name, model in problems.NIST.items():
        x, y, starts, values, deviations = problems.certified(name)

        def solved(start, model=model, x=x, y=y):
            return least_squares(lambda p: model(x, *p) - y, start, **TIGHT).x

        def spread(start, model=model, x=x, y=y):
            return np.sqrt(np.diag(curve_fit(model, x, y, start, **limits)[1]))

        found = ((abs(x / values - 1) < 1e-6).all(1) for x in both(solved, starts))
        tally.add("NIST, values to 6 digits, `least_squares`", name, *found)
        found = ((abs(x / deviations - 1) < 1e-4).all(1) for x in both(spread, starts[1:]))
        tally.add("NIST, deviations to 4 digits, `curve_fit`", name, *found)
    return tally.rows()


def mgh():
    searches = {
        "`least_squares`": lambda f, x: least_squares(f, x),
        "`least_squares`, `lm`": lambda f, x: least_squares(f, x, method="lm"),
        "`minimize`": lambda f, x: minimize(lambda x: (f(x) ** 2).sum(), x),
        "`minimize`, `L-BFGS-B`": lambda f, x: minimize(
            lambda x: (f(x) ** 2).sum(), x, method="L-BFGS-B"
        ),
        "`root`": lambda f, x: root(f, x),
    }
    tally = Tally()
    for name, (f, _) in problems.MGH.items():
        starts = problems.starts_of(name)
        for label, search in searches.items():

            def cost(start, f=f, search=search):
                try:
                    found = search(f, start)
                except ValueError:
                    return np.nan
                return (f(found.x) ** 2).sum() if found.success else np.nan

            if label != "`root`" or len(f(starts[0])) == len(starts[0]):
                tally.add(
                    f"Moré, Garbow and Hillstrom, {label}",
                    name,
                    *successes(*both(cost, starts), 1e-8),
                )
    return tally.rows()


def fits(count=2500):
    t, random, tally = np.linspace(0, 5, 30), np.random.default_rng(0), Tally()
    models = {
        "decay": lambda t, a, b, c: a * np.exp(-b * t) + c,
        "peak": lambda t, a, b, c: a * np.exp(-(((t - b) / c) ** 2)),
        "Hill": lambda t, a, b, c: a * t**c / (b**c + t**c),
        "two decays": lambda t, a, b, c: a * np.exp(-b * t) + np.exp(-(b + c) * t),
    }
    for name, model in models.items():
        truth, noise = (
            random.uniform(0.3, 3, (3, count, 1)),
            10 ** random.uniform(-3, -0.5, (count, 1)),
        )
        signals = model(t, *truth) + noise * random.standard_normal((count, len(t)))
        for label, bounds in (("no bounds", (-np.inf, np.inf)), ("bounds", (0, [2.5, 4, np.inf]))):

            def cost(y, model=model, bounds=bounds):
                try:
                    found = curve_fit(model, t, y, [1, 1, 1], bounds=bounds)[0]
                except RuntimeError:
                    return np.nan
                return ((model(t, *found) - y) ** 2).sum()

            tally.add(f"Noisy fits, {label}, `curve_fit`", name, *successes(*both(cost, signals)))
    return tally.rows()


def odes():
    rows, tolerances = [], np.array([1e-3, 1e-6, 1e-9])
    for f, method, end, start in problems.ODES:

        def last(rtol, f=f, method=method, end=end, start=start):
            return solve_ivp(f, (0, end), start, method, rtol=rtol, atol=rtol * 1e-4).y[:, -1]

        truth, row = last(1e-13), {"equation": f"`{f.__name__}`, `{method}`"}
        errors = [abs(x - truth).max(1) / abs(truth).max() for x in both(last, tolerances)]
        rows.append(
            row
            | {
                f"rtol {x:.0e}": f"{a:.0e} / {b:.0e}"
                for x, a, b in zip(tolerances, *errors, strict=True)
            }
        )
    return rows


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or ("nist", "mgh", "fits", "odes"):
        print(markdown(globals()[part]()), end="\n\n", flush=True)
