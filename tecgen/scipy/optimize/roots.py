"""``brentq``, ``newton``, ``root`` and ``fsolve``."""

from collections import namedtuple
from typing import Any, ClassVar

import numpy as np

from tecgen.errors import KindError
from tecgen.frontend.tensors.tensor import mapped
from tecgen.ir.functions import STAND_IN
from tecgen.numpy.registry import require_default
from tecgen.scipy.callbacks import Staged, as_args, bound, number, real, search, solving, vector
from tecgen.scipy.methods import EPS, ROOT_EPS, brent, dogleg, newton as open_methods
from tecgen.scipy.methods.marquardt import Tolerances
from tecgen.scipy.optimize.fits import LeastSquares
from tecgen.scipy.optimize.problems import Equations, for_a_method, limit, with_options
from tecgen.scipy.outcomes import SolverResult, failed, nan_where, pythons, refused, warned
from tecgen.scipy.table import solver

Roots = namedtuple("Roots", "root converged zero_der")


class RootOutcome(SolverResult):
    messages: ClassVar = {True: "converged", False: "convergence error"}

    def __missing__(self, key: str) -> Any:
        if key != "flag":
            raise KeyError(key)
        return self.message_for(self["converged"])


class SystemOutcome(SolverResult):
    messages: ClassVar = {
        dogleg.CONVERGED: "The solution converged.",
        dogleg.EXHAUSTED: "The limit on evaluations was reached.",
        dogleg.STUCK: "No step makes the residuals smaller, or they are not finite.",
        dogleg.SLOW: "The iteration is not making good progress.",
    }


def _report(x: Any, has_converged: Any, steps: Any, calls: Any) -> Any:
    counts = {"iterations": pythons(steps), "function_calls": pythons(calls)}
    return x, RootOutcome(root=x, converged=pythons(has_converged), **counts)


@solver
def brentq(
    f: Any,
    a: Any,
    b: Any,
    args: Any = (),
    xtol: Any = 2e-12,
    rtol: Any = 4 * EPS,
    maxiter: Any = 100,
    full_output: bool = False,
    disp: bool = True,
) -> Any:
    """A root of ``f`` between ``a`` and ``b``, where it has opposite signs."""
    function = bound(f, "f", as_args(args))
    g = Staged(lambda x: number(function(pythons(x)), "the result of f"), 0.0)
    is_bad = refused(xtol <= 0, "xtol must be positive") | refused(
        rtol < 4 * EPS, "rtol is too small"
    )
    x, status, steps = search(brent.root, g, number(a, "a"), number(b, "b"), xtol, rtol, maxiter)
    problem = "f(a) and f(b) must have different signs, and f must not be NaN"
    is_bad = is_bad | failed(status > brent.EXHAUSTED, problem, ValueError)
    if disp:
        is_bad = is_bad | failed(status == brent.EXHAUSTED, "Failed to converge")
    has_converged = status == brent.CONVERGED
    x = pythons(nan_where(is_bad, solving(g, x, has_converged)))
    return _report(x, has_converged, steps + 1, steps + 2) if full_output else x


@solver
def newton(
    func: Any,
    x0: Any,
    fprime: Any = None,
    args: Any = (),
    tol: Any = 1.48e-8,
    maxiter: Any = 50,
    fprime2: Any = None,
    x1: Any = None,
    rtol: Any = 0.0,
    full_output: bool = False,
    disp: bool = True,
) -> Any:
    """A root of ``func`` near ``x0``. For an array, each element has its own equation."""
    x0, is_array = real(x0, "x0"), np.size(x0) > 1
    given = [func] if fprime is None else [x for x in (func, fprime, fprime2) if x is not None]
    functions = [bound(x, "func", args) for x in given]
    f = Staged(lambda x: [real(g(x[()]), "the result of func", x0.shape) for g in functions], x0)
    is_bad = refused(tol <= 0, "tol must be positive") | refused(
        maxiter < 1, "maxiter must be positive"
    )
    if fprime is not None:
        x1 = None
    elif x1 is None or is_array:
        gap = EPS**0.33 if is_array else 1e-4
        x1 = x0 * (1 + gap) + np.where(x0 >= 0, gap, -gap)
    else:
        x1 = real(x1, "x1", x0.shape)
        is_bad = is_bad | refused(x1 == x0, "x1 and x0 must be different")
    x, has_converged, steps = search(
        open_methods.root, f, x0, x1, tol, 0 if is_array else rtol, maxiter
    )
    if disp or is_array:
        is_bad = is_bad | failed(~has_converged.any(), "Failed to converge")
    found = x  # an element that has failed must not spoil the derivatives of the others
    x = solving(lambda x: np.where(has_converged, f(x)[0], x - found), x)
    x = mapped(STAND_IN, nan_where(is_bad, x), nan_where(is_bad | ~has_converged, x))[()]
    if not full_output:
        return x
    if is_array:
        return Roots(x, has_converged, ~has_converged & (f(x)[1] == 0 if x1 is None else False))
    return _report(x, has_converged.all(), steps, steps * len(given) + (x1 is not None))


def _system(function: Any, jac: Any, x0: Any, args: Any, is_transposed: Any) -> Equations:
    """With ``jac=True``, the function gives the Jacobian too."""
    call, has_both = bound(function, "the function", as_args(args)), jac is True
    slopes = bound(jac, "the Jacobian", as_args(args)) if callable(jac) else None

    def residuals(x: Any) -> Any:
        return vector(
            np.ravel(real(call(x)[0] if has_both else call(x), "the result")), "the result"
        )

    def jacobian(x: Any) -> Any:
        found = real(slopes(x) if slopes else call(x)[1], "the Jacobian")
        return found.T if is_transposed else found

    return Equations(residuals, jacobian if slopes or has_both else None, x0)


def _by_dogleg(system: Equations, x0: Any, xtol: Any, most: Any, factor: Any, diag: Any) -> Any:
    if system.count != (n := len(x0)):
        raise KindError(f"the function gives {system.count} equations for {n} unknowns")
    weights = diag if diag is None else real(diag, "diag", (n,))
    step = for_a_method(system.for_a_step, x0)
    x, status, count = search(
        dogleg.solve, step, x0, weights, xtol, limit(most, 200 * (n + 1)), factor
    )
    is_solved = status == dogleg.CONVERGED
    x = solving(
        system.residuals, np.where(np.isfinite(system.residuals(x)).all(), x, np.nan), is_solved
    )
    counts = {"nfev": pythons(count), "njev": pythons(count)}
    return SystemOutcome(
        x=x, fun=system.residuals(x), status=pythons(status), success=pythons(is_solved), **counts
    )


@solver
def root(
    fun: Any,
    x0: Any,
    args: Any = (),
    method: str = "hybr",
    jac: Any = None,
    tol: Any = None,
    callback: Any = None,
    options: Any = None,
) -> Any:
    """An ``x`` near ``x0`` with ``fun(x) = 0``."""
    require_default("callback", callback, None)
    require_default("method", method := method.lower(), "hybr", "lm")
    x0, shared = (
        vector(np.ravel(real(x0, "x0")), "x0"),
        {"col_deriv": False, "factor": 100, "diag": None},
    )
    if method == "hybr":
        is_transposed, factor, diag, xtol, most = with_options(
            options, tol, "xtol", **shared, xtol=ROOT_EPS, maxfev=0
        )
        return _by_dogleg(_system(fun, jac, x0, args, is_transposed), x0, xtol, most, factor, diag)
    is_transposed, factor, diag, ftol, xtol, gtol, most = with_options(
        options, tol, "xtol", **shared, ftol=ROOT_EPS, xtol=ROOT_EPS, gtol=0.0, maxiter=0
    )
    system, limits = (
        _system(fun, jac, x0, args, is_transposed),
        Tolerances(ftol, xtol, gtol, most),
    )
    weights = diag if diag is None else real(diag, "diag", x0.shape)
    x, status, count = LeastSquares(system).solved("lm", x0, (None, None), weights, limits, factor)
    reason = np.where(status > 0, dogleg.CONVERGED, dogleg.SLOW)
    counts = {"nfev": pythons(count), "njev": pythons(count)}
    return SystemOutcome(
        x=x, fun=system.residuals(x), status=pythons(reason), success=pythons(status > 0), **counts
    )


@solver
def fsolve(
    func: Any,
    x0: Any,
    args: Any = (),
    fprime: Any = None,
    full_output: Any = 0,
    col_deriv: Any = 0,
    xtol: Any = ROOT_EPS,
    maxfev: Any = 0,
    *,
    factor: Any = 100,
    diag: Any = None,
) -> Any:
    """``root(func, x0).x``. With ``full_output``, also the counts, the status and the message."""
    x0 = vector(np.ravel(real(x0, "x0")), "x0")
    found = _by_dogleg(_system(func, fprime, x0, args, col_deriv), x0, xtol, maxfev, factor, diag)
    if not full_output:
        warned(found.status != dogleg.CONVERGED, "the iteration did not converge", RuntimeWarning)
    counts = {"fvec": found.fun, "nfev": found.nfev, "njev": found.njev}
    return (found.x, counts, found.status, found.message) if full_output else found.x
