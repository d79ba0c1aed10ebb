"""What rewritten code calls in place of a function: its twin, or ours from the table."""

from __future__ import annotations

import functools
import inspect
import io
import os
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from tecgen.errors import PACKAGE, PLAIN_PYTHON, is_installed
from tecgen.frontend import trees
from tecgen.frontend.syntax.functions import rewritten
from tecgen.frontend.syntax.notes import note_an_effect
from tecgen.frontend.tensors import constants, context
from tecgen.frontend.tensors.sizes import Size
from tecgen.frontend.tensors.tensor import Traced, node_of
from tecgen.frontend.tracing import attempts, effects, ownership
from tecgen.frontend.tracing.captures import Captures, cell_contents
from tecgen.runtime import arrays

StandIn = Callable[..., Any]
# By the id of a real function, what stands for it
TABLE: dict[int, StandIn] = {}
# For each of these packages, a function from any callable of theirs to what stands for it
PACKAGES: dict[str, Callable[[Any], StandIn]] = {}
# They know tensors, or have their own ways to tell a lazy array.
_LEFT_ALONE = ownership.STATELESS.union(["os", "array_api_compat", "array_api_extra", "numba"])
_WATCHED = (type(None), ModuleType, type, list, dict, set, deque, np.ufunc, io.IOBase, ContextVar)


def stands_for(*originals: Any) -> Callable[[StandIn], StandIn]:
    def register(function: StandIn) -> StandIn:
        TABLE.update(dict.fromkeys(map(id, originals), function))
        return function

    return register


def is_traced(value: Any) -> bool:
    return any(isinstance(leaf, Traced | Size) for leaf in trees.leaves(value))


def reaches_data(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether they hold a tensor that is no constant, or a function that closes over one."""
    found = Captures({"": next(filter(callable, args), None), "*": (*args, *kwargs.values())})
    return any(constants.value_of(node_of(x)) is None for x in found.tensors)


def callee(function: Any) -> Any:
    if (ours := TABLE.get(id(function))) or not context.is_tracing():
        return ours if ours and context.is_tracing() else function
    kind = type(function)
    if ownership.is_of_numpys_random(function):
        return PACKAGES["numpy"](function)
    if _may_change_unseen(function):
        note_an_effect(
            f"calls a method of a {type(function.__self__).__name__}, which may change it"
        )
    if kind is functools.partial:
        return functools.partial(callee(function.func), *function.args, **function.keywords)
    if kind is MethodType and (package := _package(function.__self__)) == "scipy":
        return PACKAGES[package](function)
    if kind is MethodType:
        return MethodType(callee(function.__func__), function.__self__)
    if kind.__module__.startswith("numba.") and hasattr(function, "py_func"):
        return callee(function.py_func)
    package = _package(function)
    if package == "numba" and getattr(function, "__name__", "") == "prange":
        return callee(range)
    if package in PACKAGES and (kind is not FunctionType or not _is_users(function)):
        return PACKAGES[package](function)
    if kind is FunctionType:
        return _twin(function)
    if kind is type and type(function.__init__) is FunctionType and _may_be_read(function.__init__):
        return functools.partial(_made, function)
    own = method(function, "__call__")
    return functools.partial(own, function) if own else function


def _may_change_unseen(function: Any) -> bool:
    """Whether it is a method of an object whose state no snapshot can restore."""
    owner = getattr(function, "__self__", None) if inspect.isroutine(function) else None
    if ownership.is_generator(owner):
        return True
    is_known = isinstance(owner, _WATCHED) or arrays.is_array(owner)
    is_a_value = getattr(type(owner), "__hash__") not in (None, object.__hash__)  # noqa: B009
    return inspect.isbuiltin(function) and not (is_known or is_a_value)


def _package(function: Any) -> str:
    owner = getattr(function, "__self__", None) if inspect.isbuiltin(function) else None
    if owner is not None and not inspect.ismodule(owner):
        return ownership.package_of(type(owner))
    is_code = isinstance(function, FunctionType | type) or inspect.isbuiltin(function)
    return ownership.package_of(function if is_code else type(function))


def _is_users(function: Any) -> bool:
    file = function.__code__.co_filename
    return file.startswith(PLAIN_PYTHON) or not (file.startswith(PACKAGE) or is_installed(file))


def _may_be_read(function: Any) -> bool:
    if _is_users(function):
        return True
    return ownership.package_of(function) not in _LEFT_ALONE and not attempts.is_cautious()


def _twin(function: Any) -> Any:
    if _is_users(function):
        return rewritten(function)
    if function.__code__.co_filename.startswith(PACKAGE):
        return function
    return functools.partial(_in_a_library if _may_be_read(function) else call_unread, function)


def call_unread(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A library that is given the path of a file is taken to open it."""
    result = function(*args, **kwargs)
    paths = (x for x in (*args, *kwargs.values()) if isinstance(x, str | os.PathLike))
    if any(map(os.path.isfile, paths)):
        effects.note_input_or_output("open")
    return result


def _in_a_library(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Its code is read only if it may meet a tensor."""
    given = [*args, *kwargs.values(), *map(cell_contents, function.__closure__ or ())]
    given += [getattr(x, "__dict__", None) for x in args[:1] if not isinstance(x, type)]
    if not any(map(_leads_to_tensors, given)):
        return call_unread(function, *args, **kwargs)
    attempts.note_a_liberty()
    return rewritten(function)(*args, **kwargs)


def _leads_to_tensors(value: Any) -> bool:
    if isinstance(value, dict):
        value = [*value.values()]
    items = value if isinstance(value, list | tuple) else [value]
    return any(isinstance(x, Traced) or (type(x) is FunctionType and _is_users(x)) for x in items)


def _made(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    is_plain = kind.__new__ is object.__new__
    made = object.__new__(kind) if is_plain else kind.__new__(kind, *args, **kwargs)
    if isinstance(made, kind):
        callee(made.__init__)(*args, **kwargs)
    return made


def method(of: Any, name: str) -> Any:
    """The twin of a special method that was written in Python, if ``of`` has one."""
    found = getattr(type(of), name, None)
    is_plain = type(found) is FunctionType and inspect.getattr_static(type(of), name) is found
    return _twin(found) if is_plain and _may_be_read(found) else None
