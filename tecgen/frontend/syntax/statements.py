"""All that rewritten code calls, and the way into such code."""

import sys
from collections.abc import Callable
from typing import Any

from tecgen.frontend.syntax import calls, functions, maths, operators, walks  # noqa: F401
from tecgen.frontend.syntax.branches import (
    and_ as and_,
    branch as branch,
    choice as choice,
    not_ as not_,
    or_ as or_,
    truth as truth,
)
from tecgen.frontend.syntax.builtins import Generated as Generated, class_of, listed as listed
from tecgen.frontend.syntax.calls import callee as callee
from tecgen.frontend.syntax.frames import Exit as Exit, Frame as Frame, optional as optional
from tecgen.frontend.syntax.growing import growable as growable
from tecgen.frontend.syntax.handlers import (
    caught as caught,
    cleaned_up as cleaned_up,
    managed as managed,
    matched as matched,
    try_ as try_,
)
from tecgen.frontend.syntax.loops import for_ as for_, while_ as while_
from tecgen.frontend.syntax.operators import (
    assign as assign,
    binary as binary,
    compare as compare,
    in_place as in_place,
    indexed as indexed,
    writable as writable,
)
from tecgen.frontend.syntax.texts import formatted as formatted, joined as joined
from tecgen.frontend.syntax.values import read as read
from tecgen.frontend.tensors import context
from tecgen.frontend.tracing.captures import MISSING

functions.statements.cell_contents = sys.modules[__name__]


def unset() -> Any:
    return MISSING


def owner(of: Any, name: str) -> Any:
    if name == "__class__" and class_of(of) is not type(of):
        return _Classed(class_of(of))
    return operators.owner(of, name)


class _Classed:
    def __init__(self, kind: type) -> None:
        self.kind = kind

    __class__ = property(lambda self: self.kind)


def walker(function: Any) -> Any:
    return (context.is_tracing() and walks.WALKERS.get(id(function))) or callee(function)


def traceable(function: Any) -> Callable[..., Any]:
    """``function``, for a transform to call. The items that raise within are still active after."""

    def call(*args: Any, **kwargs: Any) -> Any:
        with context.setting(active=context.current().active, catchers=()):
            return callee(function)(*args, **kwargs)

    return call
