"""How a call of one of SciPy's functions reaches ours."""

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from types import MethodType
from typing import Any

import numpy as np

from tecgen.errors import KindError, UsageError
from tecgen.frontend.syntax.calls import call_unread, reaches_data
from tecgen.frontend.syntax.growing import Growing
from tecgen.frontend.tensors import context
from tecgen.frontend.tensors.blame import blame
from tecgen.frontend.tracing import attempts
from tecgen.ops.define import Formula
from tecgen.scipy import MODULES


def standing_for(function: Any) -> Any:
    if isinstance(ufunc := getattr(function, "__wrapped__", None), np.ufunc):
        return ufunc  # SCIPY_ARRAY_API wraps it
    if ours := _ours(function):
        return ours
    return functools.partial(_unreplaced, function)


def _unreplaced(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Some of SciPy's code works on tensors. Where it does not, its own error would mislead."""
    try:
        return call_unread(function, *args, **kwargs)
    except Exception as error:
        home = ".".join(str(getattr(function, "__module__", "")).split(".")[:2])
        module = home.removeprefix("scipy.")
        if module not in ("linalg", "optimize", "integrate") or not reaches_data(args, kwargs):
            raise
        problem = f"{home}.{function.__name__} is not implemented for tensors"
        raise KindError(
            problem, f"These are: {', '.join(_module(module).__all__)}."
        ).at_users_line() from error


def _ours(function: Any) -> Any:
    owner = function.__self__ if isinstance(function, MethodType) else function
    if type(owner).__module__.startswith("scipy.stats."):
        return _module("stats").standing_for(function)
    name = getattr(function, "__name__", "")
    for module in MODULES:
        if vars(sys.modules.get(f"scipy.{module}", sys)).get(name) is function:
            return vars(_module(module)).get(name) if name in _module(module).__all__ else None
    return None


def _module(name: str) -> Any:
    return importlib.import_module(f"tecgen.scipy.{name}")


def replaces(formula: Formula, is_solver: bool = False) -> Formula:
    """For SciPy's function of this name, in the module of this name. It has SciPy's parameters in
    SciPy's order, as far as it honours them.

    On constants SciPy's own runs. A solver is compiled even then, unless the trace needs its value.
    """
    module, name = "scipy." + formula.__module__.split(".")[2], formula.__name__

    def public(*args: Any, **kwargs: Any) -> Any:
        if is_free := is_solver and context.is_tracing() and not attempts.is_cautious():
            attempts.note_a_liberty()
        if is_free or (context.is_tracing() and reaches_data(args, kwargs)):
            return applied(formula, f"{module}.{name}", args, kwargs)
        return call_unread(getattr(importlib.import_module(module), name), *args, **kwargs)

    functools.update_wrapper(public, formula)
    public.__signature__ = inspect.signature(vars(public).pop("__wrapped__"))
    return public


solver = functools.partial(replaces, is_solver=True)


def applied(formula: Formula, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    signature = inspect.signature(formula)
    args = [x.as_array() if type(x) is Growing else x for x in args]
    try:
        with blame(name), np.errstate(all="ignore"):
            try:
                signature.bind(*args, **kwargs)
            except TypeError as error:
                advice = f"Compiled, it takes {', '.join(signature.parameters)}."
                raise KindError(str(error), advice) from None
            return formula(*args, **kwargs)
    except UsageError as error:
        raise error.at_users_line() from None


def scipys(module: str) -> Callable[[str], Any]:
    """The ``__getattr__`` of one of our modules: any other name is SciPy's own."""

    def attribute(name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        found = getattr(importlib.import_module(module.removeprefix("tecgen.")), name)
        wrapped = getattr(found, "__wrapped__", None)
        return wrapped if isinstance(wrapped, np.ufunc) else found

    return attribute
