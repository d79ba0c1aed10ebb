"""``least_squares``, ``curve_fit`` and ``nnls``."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import numpy as np
from scipy.optimize import OptimizeWarning

from tecgen.errors import KindError, OptionError, ShapeError
from tecgen.frontend.tensors.tensor import raise_where
from tecgen.numpy.conversion import as_operand, is_symbolic
from tecgen.numpy.registry import require_default
from tecgen.ops.linalg.cholesky import cholesky
from tecgen.ops.linalg.pinv import pinv
from tecgen.ops.linalg.triangular import solve_triangular
from tecgen.scipy.callbacks import (
    Staged,
    bound,
    matrix,
    real,
    run,
    search,
    solving,
    stationary,
    vector,
)
from tecgen.scipy.methods import EPS, ROOT_EPS, active_set, marquardt, reflective
from tecgen.scipy.methods.algebra import column_lengths, reduced
from tecgen.scipy.methods.marquardt import Fit, Tolerances
from tecgen.scipy.optimize.problems import Equations, box, for_a_method, given_derivative, limit
from tecgen.scipy.outcomes import SolverResult, failed, nan_where, pythons, refused, warned
from tecgen.scipy.table import solver
from tecgen.transforms import moving

# Of a squared residual: the loss, and its first two derivatives
_LOSSES: dict[str, Callable[[Any], Any]] = {
    "soft_l1": lambda z: (2 * z / ((t := np.sqrt(1 + z)) + 1), 1 / t, -0.5 / (t * t * t)),
    "huber": lambda z: (
        np.where(z <= 1, z, 2 * (t := np.sqrt(np.maximum(z, 1))) - 1),
        1 / t,
        np.where(z <= 1, 0, -0.5 / (t * t * t)),
    ),
    "cauchy": lambda z: (np.log1p(z), t := 1 / (1 + z), -t * t),
    "arctan": lambda z: (np.arctan(z), t := 1 / (1 + z * z), -2 * z * t * t),
}
_UNSOUND = "the residuals are not finite at the start"


class FitOutcome(SolverResult):
    messages: ClassVar = {
        -1: "The start is outside the bounds, or its residuals are not finite.",
        0: "The limit on evaluations was reached.",
        1: "The gradient is within gtol.",
        2: "The gain is within ftol.",
        3: "The step is within xtol.",
        4: "The gain is within ftol, and the step within xtol.",
    }


class LeastSquares:
    def __init__(self, system: Equations, loss: Any = "linear", f_scale: Any = 1.0) -> None:
        self.system, self._square = system, f_scale * f_scale
        if not callable(loss) and loss not in ("linear", *_LOSSES):
            raise OptionError(f"loss must be a function, 'linear' or one of {[*_LOSSES]}")
        self._loss = (
            Staged(bound(loss, "loss"), np.ones(system.count))
            if callable(loss)
            else _LOSSES.get(loss)
        )

    def weighted(self, f: Any, jacobian: Any) -> tuple[Any, Any, Any]:
        """The cost, and the plain problem with its gradient and its curvature (Triggs, 1999)."""
        if not self._loss:
            return 0.5 * (f @ f), f, jacobian
        z = f * f / self._square
        loss, slope, curvature = self._loss(z)
        weight = np.sqrt(np.maximum(slope + 2 * curvature * z, EPS))
        return 0.5 * self._square * loss.sum(), f * slope / weight, jacobian * weight[:, None]

    def gradient(self, x: Any) -> Any:
        f, jacobian = self.system.at_a_solution(x)
        return (f * self._loss(f * f / self._square)[1] if self._loss else f) @ jacobian

    def _model(self, x: Any, is_first: bool) -> tuple[Any, Any, Any]:
        cost, f, jacobian = self.weighted(*self.system.for_a_step(x, is_first))
        return cost, *run(reduced, jacobian, f)

    def solved(
        self,
        method: str,
        x0: Any,
        ends: Any,
        weights: Any,
        limits: Tolerances,
        factor: Any = 100,
        is_bad: Any = False,
    ) -> Fit:
        """The solution is NaN where the start is unsound."""
        require_default("method", method, "trf", "lm")
        (lower, upper), model = ends, for_a_method(self._model, x0)
        if method == "lm" and (lower is not None or self._loss):
            raise OptionError("the method 'lm' takes no bounds and no loss", "Use 'trf'.")
        if method == "lm" and self.system.count < len(x0):
            raise ShapeError(f"'lm' cannot fit {len(x0)} unknowns to {self.system.count} residuals")
        if lower is not None:
            is_bad = is_bad | refused(
                ~(lower < upper), "each lower bound must be less than its upper one"
            )
            is_bad = is_bad | refused(
                (x0 < lower) | (x0 > upper), "the start is outside the bounds"
            )
        x0 = nan_where(is_bad, x0)
        limits = limits._replace(evaluations=limit(limits.evaluations, 200 * (len(x0) + 1)))
        more = (factor,) if method == "lm" else ends
        found: Fit = search(
            (marquardt if method == "lm" else reflective).fit, model, x0, weights, limits, *more
        )
        is_unsound = found.status == marquardt.UNSOUND
        x = solving(
            lambda x: stationary(self.gradient(x), x, lower, upper),
            np.where(is_unsound, np.nan, found.x),
            found.status > 0,
        )
        return found._replace(x=x)


def _weights(x_scale: Any, method: str, n: int) -> Any:
    if x_scale is None or isinstance(x_scale, str):
        require_default("x_scale", x_scale, None, "jac")
        return None if x_scale or method == "lm" else np.ones(n)
    scale = real(x_scale, "x_scale", (n,))
    return nan_where(
        refused(~((scale > 0) & (scale < np.inf)), "x_scale must be positive"), 1 / scale
    )


def _limits(tolerances: Iterable[Any], most: Any) -> Tolerances:
    if isinstance(most, int) and most < 0:
        raise OptionError("the limit on evaluations must be positive")
    return Tolerances._make([*(0.0 if x is None else x for x in tolerances), most])


@solver
def least_squares(
    fun: Any,
    x0: Any,
    jac: Any = "2-point",
    bounds: Any = (-np.inf, np.inf),
    method: str = "trf",
    ftol: Any = 1e-8,
    xtol: Any = 1e-8,
    gtol: Any = 1e-8,
    x_scale: Any = None,
    loss: Any = "linear",
    f_scale: Any = 1.0,
    *,
    max_nfev: Any = None,
    verbose: int = 0,
    args: Any = (),
    kwargs: Any = None,
) -> Any:
    """The ``x`` within the ``bounds`` at which the residuals ``fun(x)`` have the least cost."""
    require_default("verbose", verbose, 0, False)
    x0, residuals = vector(x0, "x0"), bound(fun, "fun", args, kwargs)
    jacobian = bound(jac, "jac", args, kwargs) if given_derivative(jac) else None
    system = Equations(lambda x: vector(residuals(x), "the result of fun"), jacobian, x0)
    problem, (lower, upper) = LeastSquares(system, loss, f_scale), box(bounds, len(x0))
    limits = _limits((ftol, xtol, gtol), max_nfev)
    x, status, count = problem.solved(
        method, x0, (lower, upper), _weights(x_scale, method, len(x0)), limits
    )
    failed(status == marquardt.UNSOUND, _UNSOUND, ValueError)
    f, jacobian = system.at_a_solution(x)
    cost, _, jacobian = problem.weighted(f, jacobian)
    gradient, sides, distance = problem.gradient(x), np.zeros(len(x0), int), 1
    if lower is not None:
        below, above = x - lower, upper - x
        is_low = (
            (below <= above) & (below <= limits.xtol * np.maximum(1, abs(lower))) & (below < np.inf)
        )
        is_high = (
            (above <= below) & (above <= limits.xtol * np.maximum(1, abs(upper))) & (above < np.inf)
        )
        sides = np.where(is_high, 1, np.where(is_low, -1, 0))
        distance = np.where(gradient > 0, below, above)
    return FitOutcome(
        x=x, cost=cost, fun=f, jac=jacobian, grad=gradient, active_mask=sides,
        optimality=abs(gradient * np.where(distance < np.inf, distance, 1)).max(),
        nfev=pythons(count), njev=pythons(count),
        status=pythons(status), success=pythons(status > 0),
    )  # fmt: skip


@solver
def curve_fit(
    f: Any,
    xdata: Any,
    ydata: Any,
    p0: Any = None,
    sigma: Any = None,
    absolute_sigma: bool = False,
    check_finite: Any = None,
    bounds: Any = (-np.inf, np.inf),
    method: Any = None,
    jac: Any = None,
    *,
    full_output: bool = False,
    nan_policy: Any = None,
    ftol: Any = None,
    xtol: Any = None,
    gtol: Any = None,
    maxfev: Any = None,
    max_nfev: Any = None,
    x_scale: Any = None,
    loss: Any = "linear",
    f_scale: Any = 1.0,
    factor: Any = 100,
    verbose: int = 0,
) -> Any:
    """The ``p`` with which ``f(xdata, *p)`` fits ``ydata`` best, and its covariance."""
    require_default("verbose", verbose, 0, False)
    p0 = p0 if p0 is None else vector(np.ravel(real(p0, "p0")), "p0")
    n = _parameters_of(f) if p0 is None else len(p0)
    ends = box(bounds, n)
    method = method or ("lm" if ends[0] is None else "trf")
    p0 = _start(n, *ends) if p0 is None else p0
    if isinstance(xdata, list | tuple | np.ndarray) or is_symbolic(xdata):
        xdata = real(xdata, "xdata")
    data = _Data(xdata, real(ydata, "ydata"), sigma, nan_policy, check_finite)
    model, slopes = bound(f, "f"), bound(jac, "jac") if given_derivative(jac) else None

    def residuals(p: Any) -> Any:
        return data.whitened(
            vector(real(model(data.x, *p), "the result of f") - data.y, "f - ydata")
        )

    system = Equations(
        residuals, slopes and (lambda p: data.whitened(real(slopes(data.x, *p), "jac"))), p0
    )
    if method == "lm" and system.count < n:
        raise KindError(f"{n} parameters cannot be fitted to {system.count} points")
    problem = LeastSquares(system, loss, f_scale)
    defaults = (ROOT_EPS, ROOT_EPS, 0) if method == "lm" else (1e-8,) * 3
    tolerances = (y if x is None else x for x, y in zip((ftol, xtol, gtol), defaults, strict=True))
    limits = _limits(tolerances, maxfev if max_nfev is None else max_nfev)
    points = system.count if data.kept is None else data.kept.sum()
    is_bad = data.is_bad
    if data.kept is not None:
        is_bad = is_bad | failed(
            points < (n if method == "lm" else 1), "too few points are left", TypeError
        )
    x, status, count = problem.solved(
        method, p0, ends, _weights(x_scale, method, n), limits, factor, is_bad
    )
    if method != "lm":
        failed(status == marquardt.UNSOUND, _UNSOUND, ValueError)
    x = nan_where(failed(status == 0, "Optimal parameters not found"), x)
    values, jacobian = system.at_a_solution(x)
    cost, _, jacobian = problem.weighted(values, jacobian)
    covariance = _covariance(jacobian, method)
    if not absolute_sigma:
        covariance = np.where(
            points > n, covariance * (2 * cost / np.maximum(points - n, 1)), np.inf
        )
    covariance = nan_where(status <= 0, np.where(np.isnan(covariance).any(), np.inf, covariance))
    warned(~np.isfinite(covariance).all(), "the covariance cannot be estimated", OptimizeWarning)
    if not full_output:
        return x, covariance
    reason = (
        np.where(status > 1, status - 1, np.where(status == 1, 4, 5)) if method == "lm" else status
    )
    return (
        x,
        covariance,
        {"nfev": pythons(count), "fvec": values},
        FitOutcome.message_for(status),
        pythons(reason),
    )


class _Data:
    """The points of a fit. One that is omitted keeps its place, with a residual of 0."""

    def __init__(self, x: Any, y: Any, sigma: Any, nan_policy: Any, check_finite: Any) -> None:
        if nan_policy not in (None, "raise", "omit"):
            raise OptionError(f"nan_policy must be None, 'raise' or 'omit', not {nan_policy!r}")
        if moving.moves(*y.extents):
            advice = "Put NaN in the points to leave out, and pass nan_policy='omit'."
            raise KindError("data decide the number of points", advice)
        if not y.size:
            raise ShapeError("ydata is empty")
        self.x, self.y, self.kept, self.is_bad = x, y, None, False
        arrays = [y, x] if is_symbolic(x) else [y]
        if check_finite or (check_finite is None and nan_policy is None):
            for each in arrays:
                self.is_bad = self.is_bad | refused(~np.isfinite(each), "the data must be finite")
        elif nan_policy == "raise":
            for each in arrays:
                raise_where(as_operand(np.isnan(each)), ValueError, "the data contain NaN")
        elif nan_policy == "omit":
            gaps = (np.isnan(each).reshape(-1, len(y)).any(0) for each in arrays)
            self.kept = ~np.any(np.stack([*gaps]), 0)
            self.y = np.where(self.kept, y, 0)
        self._weights = self._factor = None
        if sigma is not None and (sigma := real(sigma, "sigma")).ndim == 2 and sigma.size > 1:
            sigma = matrix(sigma, "sigma", (y.size, y.size))
            if self.kept is not None:
                sigma = np.where(np.outer(self.kept, self.kept), sigma, np.eye(y.size))
            self._factor = cholesky(sigma)
        elif sigma is not None:
            self._weights = 1 / real(sigma, "sigma", (y.size,))

    def whitened(self, rows: Any) -> Any:
        columns = rows.T if self._weights is None else rows.T * self._weights
        rows = (columns if self.kept is None else np.where(self.kept, columns, 0)).T
        return rows if self._factor is None else solve_triangular(self._factor, rows, lower=True)


def _parameters_of(f: Any) -> int:
    given = inspect.signature(f).parameters.values()
    count = sum(x.kind in (x.POSITIONAL_ONLY, x.POSITIONAL_OR_KEYWORD) for x in given) - 1
    if count < 1:
        raise OptionError("the number of parameters cannot be told from f", "Give p0.")
    return count


def _start(n: int, lower: Any, upper: Any) -> Any:
    if lower is None:
        return as_operand(np.ones(n))
    beside_one = np.where(lower > -np.inf, lower + 1, np.where(upper < np.inf, upper - 1, 1))
    return as_operand(np.where(np.isfinite(upper - lower), (lower + upper) / 2, beside_one))


def _covariance(jacobian: Any, method: str) -> Any:
    """If the Jacobian has not full rank, it is infinite for 'lm', and else the pseudo-inverse."""
    (m, n), r = jacobian.shape, run(reduced, jacobian, np.zeros(len(jacobian)))[0]
    if method == "lm":
        is_singular = (abs(np.diagonal(r)) <= 4 * EPS * run(column_lengths, r)).any()
        root = nan_where(is_singular, solve_triangular(r, as_operand(np.eye(n))))
    else:
        root = pinv(r, EPS * max(m, n))
    return root @ root.T


@solver
def nnls(A: Any, b: Any, *, maxiter: Any = None) -> Any:
    """The ``x >= 0`` with the least ``norm(A @ x - b)``, and that norm."""
    a, b = real(A, "A"), real(b, "b")
    b = b[:, 0] if b.shape[1:] == (1,) else b
    if a.ndim != 2 or b.shape != a.shape[:1] or not a.size:
        raise ShapeError(
            f"it takes a matrix, and a vector with a number for each row, not {a} and {b}"
        )
    is_bad = refused(~np.isfinite(a), "A must be finite") | refused(
        ~np.isfinite(b), "b must be finite"
    )
    found, has_converged = search(active_set.solve, a, b, limit(maxiter, 3 * a.shape[1]))
    is_bad = is_bad | failed(np.logical_not(has_converged), "the limit on iterations was reached")
    x = nan_where(is_bad, solving(lambda x: np.where(found > 0, (a @ x - b) @ a, x), found))
    return x, pythons(np.linalg.vector_norm(a @ x - b))
