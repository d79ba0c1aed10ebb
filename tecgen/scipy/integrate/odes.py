"""``solve_ivp`` and ``odeint``."""

from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NoReturn

import numpy as np

from tecgen.errors import KindError, OptionError, ShapeError
from tecgen.numpy.conversion import as_operand
from tecgen.numpy.registry import require_default
from tecgen.scipy.callbacks import (
    Staged,
    as_args,
    bound,
    finite,
    linearized,
    matrix,
    number,
    real,
    vector,
)
from tecgen.scipy.integrate.courses import MOST_STEPS, InitialValueProblem, solved
from tecgen.scipy.methods import EPS, ROOT_EPS, stepping
from tecgen.scipy.outcomes import SolverResult, nan_where, pythons, refused
from tecgen.scipy.table import solver
from tecgen.transforms.moving import moves

_EXPLICIT, _STIFF = ("RK45", "RK23", "DOP853"), ("Radau", "BDF", "LSODA")


class CourseOutcome(SolverResult):
    messages: ClassVar = {
        stepping.FAILED: "The steps became too small or too many, or the start is not finite.",
        stepping.FINISHED: "The solver successfully reached the end of the integration interval.",
        stepping.STOPPED: "A termination event occurred.",
    }


class _LastOnly:
    """An array with an axis along the steps, of which only the last place is kept."""

    def __init__(self, last: Any, is_transposed: bool = False) -> None:
        self._last, self._is_transposed = last, is_transposed

    def __getitem__(self, key: Any) -> Any:
        keys = [*key] if isinstance(key, tuple) else [key]
        if len(keys) == 1 and self._last.ndim and not self._is_transposed:
            return _LastOnly(self._last[key])
        place = keys.pop(0 if self._is_transposed else -1)
        if not (isinstance(place, int | np.integer) and place == -1):
            self.refuse_as_a_result()
        return self._last[(*keys,)]

    def __iter__(self) -> Iterator[Any]:
        if self._is_transposed or not self._last.ndim:
            self.refuse_as_a_result()
        return map(_LastOnly, self._last)

    def __getattr__(self, name: str) -> Any:
        if name == "T":
            return _LastOnly(self._last, not self._is_transposed)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        self.refuse_as_a_result()

    def refuse_as_a_result(self, *_: Any, **__: Any) -> NoReturn:
        problem = "data decide the number of steps, so only t[-1] and y[:, -1] are known"
        raise KindError(
            problem, "Give solve_ivp the times that you want, as t_eval."
        ).at_users_line()


_ARITHMETIC = ("add", "sub", "mul", "truediv", "pow", "matmul")
_OTHER_USES = "array array_ufunc array_function len setitem neg abs lt le gt ge eq ne"
for _name in (*_ARITHMETIC, *(f"r{name}" for name in _ARITHMETIC), *_OTHER_USES.split()):
    setattr(_LastOnly, f"__{_name}__", _LastOnly.refuse_as_a_result)


@solver
def solve_ivp(
    fun: Any,
    t_span: Any,
    y0: Any,
    method: Any = "RK45",
    t_eval: Any = None,
    dense_output: bool = False,
    events: Any = None,
    vectorized: bool = False,
    args: Any = None,
    *,
    rtol: Any = 1e-3,
    atol: Any = 1e-6,
    first_step: Any = None,
    max_step: Any = np.inf,
    jac: Any = None,
) -> Any:
    """Solves ``dy/dt = fun(t, y)`` from ``y0`` on, over ``t_span`` or until a terminal event."""
    if dense_output:
        raise KindError("data decide the size of a dense output", "Give the times as t_eval.")
    if len(t_span) != 2:
        raise ShapeError(f"t_span must be 2 numbers, not {len(t_span)}")
    span, args = (*(number(t, "t_span") for t in t_span),), () if args is None else (*args,)
    y0, function = _state(y0), bound(fun, "fun", args)
    f = _slopes(lambda t, y: function(t, y[:, None] if vectorized else y), y0)
    times = real(np.zeros(0) if t_eval is None else t_eval, "t_eval")
    if times.ndim != 1:
        raise ShapeError(f"t_eval must be a vector, not {times}")
    if moves(*times.extents):
        problem = "t_eval has a length that data decide"
        raise KindError(problem, "Solve once for all the times, with an `if` in the equation.")
    direction = np.where(span[1] < span[0], -1, 1)
    is_outside = (direction * (times - span[0]) < 0) | (direction * (times - span[1]) > 0)
    is_bad = refused(is_outside, "t_eval must lie within t_span")
    is_bad = is_bad | refused(~(direction * np.diff(times) > 0), "t_eval must be in order")
    is_bad = is_bad | refused(~np.isfinite(y0), "y0 must be finite")
    given = () if events is None else [events] if callable(events) else events
    watched = [_event(event, args, y0) for event in given]
    jacobian = bound(jac, "jac", args) if callable(jac) else None if jac is None else lambda *_: jac
    found = _course(
        getattr(method, "__name__", method), f, jacobian, span, nan_where(is_bad, y0),
        (rtol, atol), (first_step, max_step, MOST_STEPS), times, watched,
    )  # fmt: skip
    t, y = (_LastOnly(found.t), _LastOnly(found.y)) if t_eval is None else (times, found.table.T)
    if watched and t_eval is not None:
        count = np.count_nonzero(direction * (times - found.t) <= 0)
        t, y = t[:count], y[:, :count]
    counts = [pythons(as_operand(found.event == k).astype(int)) for k in range(len(watched))]
    ends = ([as_operand(x)[None][:count] for count in counts] for x in (found.t, found.y))
    t_events, y_events = (None, None) if events is None else ends
    return CourseOutcome(
        t=t, y=y, sol=None, t_events=t_events, y_events=y_events, nfev=pythons(found.evaluations),
        status=pythons(found.status), success=pythons(found.status >= 0),
    )  # fmt: skip


@solver
def odeint(
    func: Any,
    y0: Any,
    t: Any,
    args: Any = (),
    Dfun: Any = None,
    *,
    rtol: Any = None,
    atol: Any = None,
    hmax: Any = 0.0,
    mxstep: int = 0,
    tfirst: bool = False,
) -> Any:
    """The states at the times ``t``, by ``solve_ivp``'s stiff method."""

    def time_first(function: Any, name: str) -> Callable[..., Any]:
        call = bound(function, name, as_args(args))
        return call if tfirst else lambda t, y: call(y, t)

    y0, times = vector(y0, "y0"), vector(t, "t")
    gaps = np.diff(times)
    y0 = nan_where(refused((gaps > 0).any() & (gaps < 0).any(), "t must be in order"), y0)
    f, jacobian = _slopes(time_first(func, "func"), y0), Dfun and time_first(Dfun, "Dfun")
    tolerances = [ROOT_EPS if x is None else x for x in (rtol, atol)]
    limits = None, np.where(hmax > 0, hmax, np.inf), mxstep * len(times) or MOST_STEPS
    return _course(
        "LSODA", f, jacobian, (times[0], times[-1]), y0, tolerances, limits, times, ()
    ).table


def _state(y0: Any) -> Any:
    y = as_operand(y0)
    if y.ndim != 1 or not y.size:
        raise ShapeError(f"y0 must be a vector, not {y}")
    return y.astype(complex if y.dtype.kind == "c" else float)


def _slopes(function: Callable[..., Any], y0: Any) -> Staged:
    def slopes(t: Any, y: Any) -> Any:
        found = as_operand(function(t[()], y))
        if found.size not in (1, y.size) or (found.dtype.kind == "c" and y.dtype.kind != "c"):
            raise ShapeError(f"the function gives {found} for the state {y}")
        return np.broadcast_to(found.astype(y.dtype).reshape(-1), y.shape)

    return Staged(slopes, 0.0, y0)


def _event(event: Any, args: Any, y0: Any) -> tuple[Staged, Any]:
    function = bound(event, "an event", args)
    if getattr(event, "terminal", False) != 1:
        problem = "data decide how often an event happens that is not terminal"
        raise KindError(problem, "Set its terminal to True, or look for it among values at t_eval.")
    level = Staged(lambda t, y: number(function(t[()], y), "the result of an event"), 0.0, y0)
    return level, getattr(event, "direction", 0)


def _course(
    name: Any,
    f: Staged,
    jacobian: Any,
    span: Any,
    y0: Any,
    tolerances: Any,
    limits: Any,
    times: Any,
    events: Any,
) -> Any:
    rtol, atol = (real(x, "a tolerance", y0.shape if np.ndim(x) else None) for x in tolerances)
    (first, longest, most), rtol, n = limits, np.maximum(rtol, 100 * EPS), len(y0)
    is_bad = refused(atol < 0, "atol must not be negative") | np.isnan(span[1] - span[0])
    is_bad = is_bad | refused(longest <= 0, "max_step must be positive")
    if name in _EXPLICIT:
        require_default(f"with {name}, jac", jacobian, None)
        matrices = None
    elif name in _STIFF:
        y0 = real(y0, f"with {name}, y0")

        def slopes(t: Any, y: Any) -> Any:
            found = jacobian(t[()], y) if jacobian else linearized(lambda y: f(t, y), y)[1]
            return finite(matrix(found, "the Jacobian", (n, n)))

        matrices = Staged(slopes, 0.0, y0)
    else:
        raise OptionError(f"method must be one of {_EXPLICIT + _STIFF}, not {name!r}")
    if first is not None:
        first = number(first, "first_step")
        is_sound = (first > 0) & (first <= abs(span[1] - span[0]))
        is_bad = is_bad | refused(~is_sound, "first_step must be positive, and within t_span")
    limits, y0 = (first, number(longest, "max_step"), most), nan_where(is_bad, y0)
    return solved(
        InitialValueProblem(name, f, matrices, span, y0, rtol, atol, limits, times, events, n)
    )
