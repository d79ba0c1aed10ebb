"""``minimize`` and ``minimize_scalar``."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from tecgen.errors import OptionError, ShapeError
from tecgen.frontend.transforms.gradients import value_and_grad
from tecgen.numpy.registry import require_default
from tecgen.scipy.callbacks import (
    Staged,
    as_args,
    bound,
    finite,
    matrix,
    number,
    real,
    run,
    search,
    solving,
    stationary,
    vector,
)
from tecgen.scipy.methods import EPS, brent, quasi_newton, simplex
from tecgen.scipy.methods.differences import mended
from tecgen.scipy.optimize.problems import box, for_a_method, given_derivative, with_options
from tecgen.scipy.outcomes import SolverResult, nan_where, pythons, refused
from tecgen.scipy.table import replaces, solver


class MinimumOutcome(SolverResult):
    messages: ClassVar = {
        0: "Optimization terminated successfully.",
        1: "The limit on iterations or evaluations was reached.",
        2: "The tolerance was not reached.",
        3: "The function is not finite, or has no minimum there.",
    }


class _Objective:
    """With ``jac=True``, the function gives its gradient too."""

    def __init__(self, fun: Any, jac: Any, args: Any, x0: Any) -> None:
        call = bound(fun, "fun", as_args(args))
        slopes = (
            bound(jac, "jac", as_args(args)) if jac is not True and given_derivative(jac) else None
        )
        self._is_exact = jac is not True and not slopes

        def given(x: Any) -> tuple[Any, Any]:
            value, gradient = (call(x), slopes(x)) if slopes else call(x)
            return number(value, "the result of fun"), real(gradient, "the gradient", x.shape)

        if self._is_exact:
            self.value: Callable[[Any], Any] = Staged(
                lambda x: number(call(x[()]), "the result of fun"), x0
            )
            self._both = Staged(value_and_grad(lambda x: self.value(x)), x0)
        else:
            self._both, self.value = Staged(given, x0), lambda x: self._both(x)[0]

    def for_a_step(self, x: Any, is_first: bool) -> tuple[Any, Any]:
        value, gradient = self._both(x)
        if self._is_exact:
            gradient = run(mended, self.value, x, value, gradient, is_first)
        return value, gradient

    def gradient(self, x: Any) -> Any:
        return finite(self._both(x)[1])

    def outcome(self, x: Any, ends: Any, *counts: Any, stalled: int = 0) -> Any:
        """A search with the status ``stalled`` has come as near as rounding lets it."""
        status, steps, count = counts
        x = np.where(np.isfinite(self.value(x)), x, np.nan)

        def equation(x: Any) -> Any:
            return stationary(self.gradient(x), x, *ends)

        # At a smooth minimum the slope is far less than it is nearby. At a kink it is not.
        slope = equation(x)
        nearby = equation(x - np.sign(slope) * 0.05 * (1 + abs(x)))
        is_kink = abs(slope).max() > 0.02 * abs(nearby - slope).max()
        x = solving(equation, x, ((status == 0) | (status == stalled)) & ~is_kink)[()]
        return MinimumOutcome(
            x=x, fun=self.value(x), status=pythons(status), success=pythons(status == 0),
            nit=pythons(steps), nfev=pythons(count),
        )  # fmt: skip


def _box(bounds: Any, n: int) -> tuple[Any, Any]:
    if bounds is None or hasattr(bounds, "lb"):
        return box(bounds or (-np.inf, np.inf), n)
    if any(len(pair) != 2 for pair in bounds):
        raise ShapeError("bounds must have a pair for each unknown")
    ends = (
        [x if pair[k] is None else pair[k] for pair in bounds]
        for k, x in enumerate((-np.inf, np.inf))
    )
    return box([*ends], n)


@solver
def minimize(
    fun: Any,
    x0: Any,
    args: Any = (),
    method: Any = None,
    jac: Any = None,
    hess: Any = None,
    hessp: Any = None,
    bounds: Any = None,
    constraints: Any = (),
    tol: Any = None,
    callback: Any = None,
    options: Any = None,
) -> Any:
    """A local minimum of ``fun`` within the ``bounds``, by BFGS, L-BFGS-B or Nelder-Mead."""
    unused = {
        "hess": hess,
        "hessp": hessp,
        "constraints": constraints or None,
        "callback": callback,
    }
    for option, value in unused.items():
        require_default(option, value, None)
    name = method or ("BFGS" if bounds is None else "L-BFGS-B")
    name = {x.lower(): x for x in _METHODS}.get(str(name).lower(), name)
    require_default("method", name, *_METHODS)
    if name == "BFGS":
        require_default("with BFGS, bounds", bounds, None)
    x0 = vector(x0, "x0")
    lower, upper = _box(bounds, len(x0))
    if lower is not None:
        x0 = nan_where(refused(lower > upper, "an upper bound is less than its lower one"), x0)
    return _METHODS[name](_Objective(fun, jac, args, x0), x0, (lower, upper), tol, options)


def _bfgs(objective: _Objective, x0: Any, ends: Any, tol: Any, options: Any) -> Any:
    gtol, most = with_options(options, tol, "gtol", gtol=1e-5, maxiter=200 * len(x0))
    x, *counts, inverse = search(
        quasi_newton.dense, for_a_method(objective.for_a_step, x0), x0, gtol, most
    )
    found = objective.outcome(x, ends, *counts, stalled=quasi_newton.STALLED)
    found.update(jac=objective.gradient(found.x), njev=found.nfev, hess_inv=inverse)
    return found


def _limited(objective: _Objective, x0: Any, ends: Any, tol: Any, options: Any) -> Any:
    gtol, ftol, steps, count, memory = with_options(
        options, tol, "gtol ftol", gtol=1e-5, ftol=1e7 * EPS, maxiter=15000, maxfun=15000, maxcor=10
    )
    step = for_a_method(objective.for_a_step, x0)
    x, *counts = search(quasi_newton.limited, step, x0, ends, (gtol, ftol), (steps, count), memory)
    found = objective.outcome(x, ends, *counts, stalled=quasi_newton.STALLED)
    found.update(jac=objective.gradient(found.x), njev=found.nfev)
    return found


def _nelder_mead(objective: _Objective, x0: Any, ends: Any, tol: Any, options: Any) -> Any:
    defaults = {"maxiter": None, "maxfev": None, "adaptive": False, "initial_simplex": None}
    xatol, fatol, *most, adapts, points = with_options(
        options, tol, "xatol fatol", xatol=1e-4, fatol=1e-4, **defaults
    )
    n, (lower, upper) = len(x0), ends
    # If one limit is given, it is the only one that counts.
    most = [(200 * n if most == [None, None] else 10**7) if x is None else x for x in most]
    if points is None:
        x0 = x0 if lower is None else np.clip(x0, lower, upper)
        points = np.vstack(
            [x0, np.where(np.eye(n, dtype=bool), np.where(x0 == 0, 0.00025, 1.05 * x0), x0)]
        )
    points = matrix(points, "initial_simplex", (n + 1, n))
    points = points if lower is None else np.where(points > upper, 2 * upper - points, points)
    points, values, *counts = search(
        simplex.minimum, objective.value, points, ends, (xatol, fatol), most, adapts
    )
    found = objective.outcome(points[0], ends, *counts)
    found.update(final_simplex=(points, values))
    return found


_METHODS = {"BFGS": _bfgs, "L-BFGS-B": _limited, "Nelder-Mead": _nelder_mead}


@solver
def minimize_scalar(
    fun: Any,
    bracket: Any = None,
    bounds: Any = None,
    args: Any = (),
    method: Any = None,
    tol: Any = None,
    options: Any = None,
) -> Any:
    """A local minimum of a function of one number: within the ``bounds``, or downhill from a
    ``bracket``."""
    name = str(method or ("brent" if bounds is None else "bounded")).lower()
    require_default("method", name, "brent", "bounded")
    if (name == "bounded") == (bounds is None):
        raise OptionError("bounds go with the method 'bounded', which needs them")
    given = bounds if name == "bounded" else (0.0, 1.0) if bracket is None else bracket
    if len(given) not in ((2,) if name == "bounded" else (2, 3)):
        raise ShapeError(f"bounds are 2 numbers and a bracket 2 or 3, not {len(given)}")
    points, objective = [number(x, "an end") for x in given], _Objective(fun, None, args, 0.0)
    f, ends, is_bracket, before = objective.value, (None, None), True, 0
    if name == "bounded":
        (xatol, most), (a, b) = with_options(options, tol, "xatol", xatol=1e-5, maxiter=500), points
        is_bad = refused(~((a <= b) & np.isfinite(b - a)), "bounds must be finite, and in order")
        x, ends, tolerances = None, (a, b), (xatol / 3, EPS**0.5)
    else:
        xtol, most = with_options(options, tol, "xtol", xtol=1.48e-8, maxiter=500)
        if len(points) == 2:
            *points, is_bracket, before = search(brent.bracket, f, *points)
        (a, x, b), tolerances, is_bad = points, (1e-11, xtol), False
        if len(given) == 3:
            is_sound = ((x - a) * (b - x) > 0) & (f(x) < f(a)) & (f(x) < f(b))
            is_bad = refused(~is_sound, "the middle point of the bracket must be the lowest")
        a, b = np.minimum(a, b), np.maximum(a, b)
    is_bad = is_bad | np.logical_not(is_bracket)
    start = nan_where(is_bad, a), x if x is None else nan_where(is_bad, x), b
    x, status, count = search(brent.minimum, f, *start, *tolerances, most)
    return objective.outcome(x, ends, status, count - (name == "brent"), count + before)


@replaces
def rosen(x: Any) -> Any:
    """Rosenbrock's function, on which people first try a minimizer."""
    x = real(x, "x")
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2, 0)


@replaces
def rosen_der(x: Any) -> Any:
    return value_and_grad(lambda x: rosen(x).sum())(real(x, "x"))[1]
