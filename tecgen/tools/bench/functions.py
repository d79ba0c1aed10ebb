"""Finds the function that a command line names."""

import functools
import importlib
import os
import sys
from collections.abc import Callable
from typing import Any

from tecgen.errors import OptionError
from tecgen.frontend.calls.function import jit
from tecgen.frontend.transforms.gradients import grad
from tecgen.ops.define import OPS
from tecgen.tools.bench.cases import Case


def find(name: str) -> Callable[..., Any]:
    """An op by name, or ``module:function`` from the current folder or the Python path."""
    module_name, colon, attribute = name.partition(":")
    if not colon:
        if name not in OPS:
            raise OptionError(f"{name!r} is neither module:function nor one of {', '.join(OPS)}")
        return OPS[name]
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(module_name)
    except Exception as error:
        raise OptionError(f"cannot import {module_name!r}: {error}") from None
    function = getattr(module, attribute, None)
    if not callable(function):
        raise OptionError(f"the module {module_name!r} has no function {attribute!r}")
    return function  # type: ignore[no-any-return]


def timed(case: Case) -> Callable[..., Any]:
    """The function of a case's operands that is timed."""
    function = jit(find(case.function)) if ":" in case.function else find(case.function)
    if case.grad:
        return grad(case.loss(function, OPS["squared_l2_norm"]))
    return functools.partial(function, **case.options)
