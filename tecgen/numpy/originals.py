"""What stands for NumPy's own functions in a function whose source is read."""

import functools
from typing import Any

import numpy as np

from tecgen.frontend.syntax.calls import call_unread, callee, reaches_data
from tecgen.frontend.syntax.growing import Growing
from tecgen.frontend.tensors.blame import blame
from tecgen.frontend.tracing import attempts, ownership
from tecgen.ir.dtypes import is_supported
from tecgen.numpy import protocols
from tecgen.numpy.conversion import as_operand, is_symbolic, leaves

# What these make may be written later, so it is a tensor even if it is a constant.
_FILLED = ("zeros", "ones", "empty", "full")
_MAKERS = {*_FILLED, *(f"{name}_like" for name in _FILLED)}
_MAKERS |= {"eye", "identity", "array", "copy", "diag", "arange", "linspace", "tile"}
_COPIERS = ("copy", "astype", "flatten")
_TAKE_FUNCTIONS = (np.apply_along_axis, np.fromfunction)


def standing_for(function: Any) -> Any:
    if ownership.is_of_numpys_random(function):
        return lambda *args, **kwargs: protocols.call(function, args, kwargs)
    if isinstance(getattr(function, "__self__", None), np.ndarray):
        return functools.partial(_method, function)
    if type(function) is np.vectorize and callable(function.pyfunc):
        return functools.partial(_vectorized, function)
    if isinstance(function, type):
        if issubclass(function, np.number | np.bool_):
            return functools.partial(_converted, function)
        if function is np.ndarray:
            return functools.partial(_uninitialized, function)
    if any(function is x for x in _TAKE_FUNCTIONS):
        return lambda f, *args, **kwargs: _call(function, callee(f), *args, **kwargs)
    return functools.partial(_call, function)


def _has_tensors(args: Any, kwargs: Any) -> bool:
    return any(map(is_symbolic, leaves((*args, *kwargs.values()))))


def _call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    name = getattr(function, "__name__", "")
    args = (*(x.as_array() if type(x) is Growing else x for x in args),)
    is_public = any(vars(module).get(name) is function for module in (np, np.linalg))
    if not is_public or isinstance(function, type):
        return call_unread(function, *args, **kwargs)
    if not _has_tensors(args, kwargs):
        if name not in _MAKERS or attempts.is_cautious():
            return call_unread(function, *args, **kwargs)
        attempts.note_a_liberty()
    elif not protocols.knows(function):
        return function(*args, **kwargs)
    return protocols.call(function, args, kwargs)


def _method(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    array = method.__self__
    if type(array) is not np.ndarray or not is_supported(array.dtype):
        return method(*args, **kwargs)
    if _has_tensors(args, kwargs):
        return getattr(as_operand(array), method.__name__)(*args, **kwargs)
    made = method(*args, **kwargs)
    if method.__name__ not in _COPIERS or made is array or attempts.is_cautious():
        return made
    attempts.note_a_liberty()
    return as_operand(made) if is_supported(made.dtype) else made


def _vectorized(wrapper: Any, /, *args: Any, **kwargs: Any) -> Any:
    from tecgen.numpy.functions import call_vectorized

    if not reaches_data((wrapper, *args), kwargs):
        return wrapper(*args, **kwargs)
    with blame("np.vectorize"):
        return call_vectorized(wrapper, args, kwargs)


def _converted(kind: type, /, *args: Any) -> Any:
    if not _has_tensors(args, {}):
        return kind(*args)
    made = as_operand(args[0], kind)
    return made if made.ndim else made[()]


def _uninitialized(kind: type, /, *args: Any, **kwargs: Any) -> Any:
    is_plain = len(args) <= 2 and kwargs.keys() <= {"shape", "dtype"}
    return _call(np.empty, *args, **kwargs) if is_plain else kind(*args, **kwargs)
