"""The ufuncs of ``scipy.special``. They go by name, so that SciPy need not be imported."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from tecgen.frontend.tensors.tensor import elementwise
from tecgen.ir import functions as fn
from tecgen.numpy.registry import IMPLEMENTATIONS, implements
from tecgen.numpy.ufuncs import promoted_for, weakly

MODULE = "scipy.special"
_ROWS = (
    "erf erfc erfcx erfinv erfcinv ndtr log_ndtr ndtri gamma gammaln beta betaln gammainc "
    "gammaincc logit log_expit xlogy xlog1py entr rel_entr i0 i0e i1 i1e j0 j1 "
    "expm1 log1p exp2 cbrt"
)


def ufunc_named(name: str) -> Any:
    """With ``SCIPY_ARRAY_API`` set, SciPy's public name is a wrapper around the ufunc."""
    public = getattr(sys.modules.get(MODULE), name, None)
    return getattr(public, "__wrapped__", public)


class Extension:
    """With ``SCIPY_ARRAY_API`` set, SciPy looks for its functions in the namespace's ``special``.

    It has a formula in other functions for some of those that are missing here.
    """

    def __getattr__(self, name: str) -> Any:
        if f"{MODULE}.{getattr(ufunc := ufunc_named(name), '__name__', '')}" not in IMPLEMENTATIONS:
            raise AttributeError(f"{MODULE}.{name} is not implemented for tensors")
        return ufunc


def _expit(x: Any) -> Any:
    """No exponential overflows, in the value or in its gradient."""
    small = np.exp(np.where(is_negative := x < 0, x, -x))
    return np.where(is_negative, small, 1) / (1 + small)


def _of_row(name: str, *operands: Any) -> Any:
    return elementwise(getattr(fn, name.upper()), *operands)


def _register(name: str, formula: Callable[..., Any]) -> None:
    @implements(f"{MODULE}.{name}")
    def special(*operands: Any, out: Any = None) -> Any:
        return formula(*promoted_for(ufunc_named(name), *map(weakly, operands)))


for _name in _ROWS.split():
    _register(_name, functools.partial(_of_row, _name))
_register("psi", functools.partial(_of_row, "digamma"))
_register("expit", _expit)
_register("chdtr", lambda v, x: _of_row("gammainc", v / 2, x / 2))
_register("chdtrc", lambda v, x: _of_row("gammaincc", v / 2, x / 2))
