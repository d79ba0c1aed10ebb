"""``scipy.stats.norm``."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from types import MethodType
from typing import Any

import numpy as np
import scipy.stats

from tecgen.errors import KindError
from tecgen.frontend.syntax.calls import call_unread, callee, reaches_data
from tecgen.frontend.tensors import context
from tecgen.frontend.tensors.tensor import elementwise
from tecgen.ir.functions.normal import LOG_NDTR, NDTR, NDTRI
from tecgen.numpy.conversion import as_operand
from tecgen.scipy.table import applied, scipys

__all__ = ["norm"]
__getattr__ = scipys(__name__)
_ROOT_2PI = math.sqrt(2 * math.pi)
# Of the standardized argument and the scale
_OF_VALUES: dict[str, Callable[..., Any]] = {
    "pdf": lambda z, scale: np.exp(-z * z / 2) / _ROOT_2PI / scale,
    "logpdf": lambda z, scale: -z * z / 2 - math.log(_ROOT_2PI) - np.log(scale),
    "cdf": lambda z, _: elementwise(NDTR, z),
    "sf": lambda z, _: elementwise(NDTR, -z),
    "logcdf": lambda z, _: elementwise(LOG_NDTR, z),
    "logsf": lambda z, _: elementwise(LOG_NDTR, -z),
}
_SIDES = {"ppf": 1, "isf": -1}


def _formula(name: str) -> Callable[..., Any]:
    def floats(x: Any, loc: Any, scale: Any) -> tuple[Any, ...]:
        x, loc, scale = (as_operand(each, float) for each in (x, loc, scale))
        return x, loc, np.where(scale > 0, scale, math.nan)

    def of_values(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
        x, loc, scale = floats(x, loc, scale)
        return _OF_VALUES[name]((x - loc) / scale, scale)

    def quantile(q: Any, loc: Any = 0, scale: Any = 1) -> Any:
        q, loc, scale = floats(q, loc, scale)
        return elementwise(NDTRI, q) * _SIDES[name] * scale + loc

    return quantile if name in _SIDES else of_values


def _rvs(loc: Any = 0, scale: Any = 1, size: Any = None, random_state: Any = None) -> Any:
    if random_state is None:
        random_state = scipy.stats.norm.random_state
    elif not hasattr(random_state, "normal"):
        random_state = callee(np.random.RandomState)(random_state)
    found = callee(random_state.normal)(loc, scale, size)
    return as_operand(found) if size is None else found


def _method(name: str, /, *args: Any, **kwargs: Any) -> Any:
    if context.is_tracing() and (name == "rvs" or reaches_data(args, kwargs)):
        if name not in (*_OF_VALUES, *_SIDES, "rvs"):
            raise KindError(f"norm.{name} is not implemented for tensors").at_users_line()
        formula = _rvs if name == "rvs" else _formula(name)
        return applied(formula, f"scipy.stats.norm.{name}", args, kwargs)
    return call_unread(getattr(scipy.stats.norm, name), *args, **kwargs)


@dataclass(frozen=True)
class _Frozen:
    loc: Any = 0
    scale: Any = 1

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name == "rvs":
            return functools.partial(_method, name, self.loc, self.scale)
        return functools.partial(_method, name, loc=self.loc, scale=self.scale)


class _Normal:
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        is_ours = context.is_tracing() and reaches_data(args, kwargs)
        return (_Frozen if is_ours else scipy.stats.norm)(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        found = getattr(scipy.stats.norm, name)
        is_public = isinstance(found, MethodType) and not name.startswith("_")
        return functools.partial(_method, name) if is_public else found


norm = _Normal()


def standing_for(function: Any) -> Any:
    """For ``norm``, or a method of it, frozen or not."""
    if function is scipy.stats.norm:
        return norm
    owner = getattr(function, "__self__", None)
    if owner is scipy.stats.norm:
        return getattr(norm, function.__name__)
    if type(getattr(owner, "dist", None)) is not type(scipy.stats.norm):
        return None
    found: Any = getattr(_Frozen(*owner.args, **owner.kwds), function.__name__, None)
    is_draw = function.__name__ == "rvs"
    return functools.partial(found, random_state=owner.random_state) if is_draw else found
