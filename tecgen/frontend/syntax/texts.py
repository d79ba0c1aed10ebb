"""``print``, logging, and text that is made of traced values. They happen when the program runs."""

from __future__ import annotations

import copy
import functools
import inspect
import operator
import sys
import warnings
from collections.abc import Callable, Collection, Iterator
from io import IOBase
from typing import Any, NoReturn

from tecgen.errors import KindError, warn
from tecgen.frontend import trees
from tecgen.frontend.syntax.calls import PACKAGES, StandIn, stands_for
from tecgen.frontend.syntax.notes import notes
from tecgen.frontend.syntax.walks import as_number
from tecgen.frontend.tensors import constants, context
from tecgen.frontend.tensors.numbers import WeakNumber
from tecgen.frontend.tensors.sizes import Size
from tecgen.frontend.tensors.tensor import Tensor, is_scalar
from tecgen.frontend.tracing import effects, tracer
from tecgen.frontend.tracing.captures import PLAIN_TYPES
from tecgen.ir.graph import Node

_LEVELS = ("debug", "info", "warning", "error", "critical", "log")


class Later:
    """A call on the values that its arguments' tensors have now."""

    def __init__(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        self._function, self._given = function, trees.mapped(_as_it_is_now, (args, kwargs))
        parts = (x for x in trees.leaves(self._given) if isinstance(x, _Number | Later))
        self.nodes: list[Node] = [node for part in parts for node in part.nodes]

    def run(self, arrays: Iterator[Any]) -> Any:
        args, kwargs = trees.mapped(
            lambda x: x.run(arrays) if isinstance(x, _Number | Later) else x, self._given
        )
        return self._function(*args, **kwargs)


class _Number:
    def __init__(self, x: Tensor) -> None:
        self.nodes = [tracer.node_of_value(x, "what is printed")]
        self._kind = "item" if isinstance(x, WeakNumber) else "scalar" if is_scalar(x) else "array"

    def run(self, arrays: Iterator[Any]) -> Any:
        array = next(arrays)
        return (
            array.item() if self._kind == "item" else array[()] if self._kind == "scalar" else array
        )


def _as_it_is_now(leaf: Any) -> Any:
    if isinstance(leaf, Tensor | Size):
        return _Number(as_number(leaf))
    if (
        isinstance(leaf, (*PLAIN_TYPES, Later, type, IOBase))
        or callable(leaf)
        or inspect.ismodule(leaf)
    ):
        return leaf
    if any(isinstance(x, Tensor) for x in trees.leaves([*getattr(leaf, "__dict__", {}).values()])):
        problem = f"a {type(leaf).__name__} that holds traced values cannot be printed"
        raise KindError(problem, "Print those values.").at_users_line()
    return copy.copy(leaf) if isinstance(leaf, Collection) or hasattr(leaf, "__dict__") else leaf


class Text(Later):
    """A string that data decide. It can be printed, or be the message of an exception."""

    def __add__(self, other: Any) -> Any:
        return text(operator.add, self, other)

    def __radd__(self, other: Any) -> Any:
        return text(operator.add, other, self)

    def _refuse(self, *_: Any) -> NoReturn:
        problem = "text that is made of traced values can only be printed"
        raise context.refused(KindError(problem, "Return the values instead.").at_users_line())

    __eq__ = __lt__ = __bool__ = __len__ = __getitem__ = __int__ = __float__ = __hash__ = _refuse

    def __str__(self) -> str:
        """For an exception, whose message is fixed."""
        if self._function not in (_joined, operator.add):
            first = self._given[0][0]
            return first if isinstance(first, str) else "..."
        return "".join(map(str, self._given[0]))


def text(function: Callable[..., str], /, *args: Any, **kwargs: Any) -> Any:
    given = trees.leaves((args, kwargs))
    if not context.is_tracing() or not any(isinstance(x, Tensor | Size | Text) for x in given):
        return function(*args, **kwargs)
    made = Text(function, *args, **kwargs)
    known = [*map(constants.value_of, made.nodes)]
    return made if any(x is None for x in known) else made.run(iter(known))


def _joined(*parts: str) -> str:
    return "".join(parts)


def _formatted(value: Any, conversion: int, spec: str) -> str:
    return format({-1: lambda x: x, 97: ascii, 114: repr, 115: str}[conversion](value), spec)


joined, formatted = functools.partial(text, _joined), functools.partial(text, _formatted)
for _original in (str, repr, format, ascii):
    stands_for(_original)(functools.partial(text, _original))


def _say(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    if not all(map(operator.is_, context.outlets(), context.current().outlets)):
        return _with_a_file(function, *args, **kwargs)  # type: ignore[no-any-return]
    if what := effects.cannot_print():
        message = f"print and logging are left out of {what}"
        context.warn_on_each_call(message) if "GPU" in what else warn(message)
        return
    call = Later(function, *args, **kwargs)
    context.current().transcript.say(call.run, call.nodes)


@stands_for(print)
def _print(*args: Any, file: Any = None, **kwargs: Any) -> None:
    if file is None or file is sys.stdout or file is sys.stderr:
        stream = "stderr" if file is sys.stderr else "stdout"
        to_stream = functools.wraps(print)(
            lambda *own, **named: print(*own, file=getattr(sys, stream), **named)
        )
        _say(to_stream, *args, **kwargs)
    else:
        _with_a_file(print, *args, file=file, **kwargs)


def _with_a_file(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """It happens while tracing, and so each call is traced."""
    name, call = function.__name__, Later(function, *args, **kwargs)
    known = [*map(constants.value_of, call.nodes)]
    if any(x is None for x in known) or (context.may_not_run_once() and name != "open"):
        problem = (
            f"a compiled function cannot call {name} in a branch, a loop or a map, or on its data"
        )
        raise KindError(problem, "Use print, or return the values.").at_users_line()
    effects.note_input_or_output(name)
    notes().effects += 1
    return call.run(iter(known)) if known else function(*args, **kwargs)


def _of_logging(function: Any) -> StandIn:
    is_output = getattr(function, "__name__", "") in _LEVELS
    return functools.partial(_say, function) if is_output else function


def _of_files(function: Any) -> StandIn:
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if name == "write" and owner in (sys.stdout, sys.stderr):
        return functools.partial(_print, end="", file=owner)
    is_quiet = isinstance(function, type) or owner in (sys.stdout, sys.stderr)
    return function if is_quiet else functools.partial(_with_a_file, function)


def _of_builtins(function: Any) -> StandIn:
    is_text = isinstance(getattr(function, "__self__", None), str) and function.__name__ in (
        "format",
        "join",
    )
    return functools.partial(text, function) if is_text else function


PACKAGES.update(builtins=_of_builtins, logging=_of_logging, _io=_of_files, io=_of_files)
stands_for(warnings.warn)(functools.partial(_say, warnings.warn))
