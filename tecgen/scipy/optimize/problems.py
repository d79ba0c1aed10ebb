"""What the solvers' arguments have in common: derivatives, bounds and options."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tecgen.errors import KindError, OptionError
from tecgen.frontend.tensors import constants
from tecgen.frontend.tensors.tensor import node_of
from tecgen.numpy.registry import require_default
from tecgen.scipy.callbacks import Staged, finite, linearized, matrix, real, run
from tecgen.scipy.methods.differences import mended


class Equations:
    """A vector of residuals. Its Jacobian is the user's, or else exact."""

    def __init__(self, function: Callable[[Any], Any], jacobian: Any, x: Any) -> None:
        self.residuals, self._is_exact = Staged(function, x), jacobian is None

        def both(x: Any) -> tuple[Any, Any]:
            if jacobian is None:
                return linearized(self.residuals, x)
            f = self.residuals(x)
            return f, matrix(jacobian(x), "the Jacobian", (len(f), len(x)))

        self._both = Staged(both, x)
        self.count = len(self.residuals(x))

    def for_a_step(self, x: Any, is_first: bool) -> tuple[Any, Any]:
        f, jacobian = self._both(x)
        if self._is_exact:
            jacobian = run(mended, self.residuals, x, f, jacobian, is_first)
        return f, jacobian

    def at_a_solution(self, x: Any) -> tuple[Any, Any]:
        f, jacobian = self._both(x)
        return f, finite(jacobian)


def for_a_method(evaluate: Callable[[Any, bool], Any], x0: Any) -> Callable[..., Any]:
    """``evaluate(x, is_first)``, traced once for all the later points."""
    later = Staged(lambda x: evaluate(x, False), x0)
    return lambda x, is_first=False: evaluate(x, True) if is_first else later(x)


def given_derivative(jac: Any) -> bool:
    """The name of a difference scheme asks for the derivative, which is exact here."""
    if not callable(jac):
        require_default("jac", jac, None, False, "2-point", "3-point", "cs")
    return callable(jac)


def limit(given: Any, default: int) -> Any:
    """On steps or evaluations. ``None`` and 0 ask for the default."""
    return default if given is None else np.where(given == 0, default, given)[()]


def box(bounds: Any, n: int) -> tuple[Any, Any]:
    """The lower and the upper ones, or ``None`` twice if they are known to be infinite."""
    ends = (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else bounds
    if len(ends) != 2:
        raise OptionError("bounds must be a pair, of the lower ones and the upper ones")
    given = [real(end, "a bound") for end in ends]
    known = [constants.value_of(node_of(end)) for end in given]
    lower, upper = (real(end, "a bound", (n,)) for end in given)
    is_open = all(
        x is not None and (x == sign * np.inf).all() for x, sign in zip(known, (-1, 1), strict=True)
    )
    return (None, None) if is_open else (lower, upper)


def with_options(
    given: Mapping[str, Any] | None, tol: Any, tolerances: str, **defaults: Any
) -> Any:
    """``tol`` is the default of the options that are named in ``tolerances``."""
    own = {name: x for name, x in (given or {}).items() if x is not None}
    for name in own.keys() - defaults.keys():
        if name != "disp" or own[name]:
            advice = f"Compiled, this method takes {', '.join(defaults)}."
            raise KindError(f"the option {name!r} is not supported", advice)
    own.pop("disp", None)
    return (defaults | dict.fromkeys(tolerances.split() * (tol is not None), tol) | own).values()
