"""``try`` and ``with``. A kernel cannot run a handler for some items, so that is refused."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any

from tecgen.errors import KindError, LimitError
from tecgen.frontend.syntax.builtins import class_of
from tecgen.frontend.syntax.calls import method
from tecgen.frontend.syntax.frames import Frame
from tecgen.frontend.tensors import context
from tecgen.frontend.tensors.tensor import Tensor

_OUR_CLASSES = re.compile(r"\b(Tensor|WeakNumber|Size|Counted|Generated|Growing|Appender|Text)\b")


@contextlib.contextmanager
def caught(kinds: Callable[[], Any]) -> Iterator[None]:
    """Around the statements that have a handler for these ``kinds`` of exception."""
    now = context.current()
    checks, hazards = len(now.checks), len(now.hazards)
    try:
        yield
    except Exception as found:
        if context.is_tracing() and _is_for_a_tensor(found) and isinstance(found, kinds()):
            context.refused(found)
        raise
    finally:
        possible = [(x.kind, x.line) for check in now.checks[checks:] for x in check.failures]
        for kind, line in (*possible, *((kind, "") for kind in now.hazards[hazards:])):
            if issubclass(kind, kinds()):
                error = KindError(
                    f"data may cause {_builtin(kind).__name__} here, and a compiled function "
                    "cannot run its handler",
                    "Test for that case with if, or move the try outside the compiled function.",
                )
                error.line = line
                raise context.refused(error.at_users_line()) from None


def _builtin(kind: type) -> type:
    return next(x for x in kind.__mro__ if not x.__module__.startswith("tecgen"))


def _is_for_a_tensor(error: Exception) -> bool:
    """Whether the real value might not have caused it."""
    if isinstance(error, AttributeError) and class_of(error.obj) is not type(error.obj):
        return hasattr(class_of(error.obj), error.name or "")
    return isinstance(error, KindError | LimitError) or bool(_OUR_CLASSES.search(str(error)))


@contextlib.contextmanager
def cleaned_up(frame: Frame | None) -> Iterator[None]:
    """Around statements after which some code must run, however they end."""
    count = len(frame.parked) if frame else 0
    try:
        yield
    finally:
        if frame and len(frame.parked) > count:
            problem = (
                "data decide whether a return, a break or a continue leaves a with or a finally"
            )
            error = KindError(problem, "Leave after that block.")
            raise context.refused(error.at_users_line()) from None


def managed(frame: Frame | None, manager: Any) -> Any:
    if isinstance(manager, contextlib.suppress):
        return _both(manager, caught(lambda: manager._exceptions))  # type: ignore[attr-defined]
    is_users = method(manager, "__exit__") or hasattr(manager, "gen")
    return _both(manager, cleaned_up(frame)) if is_users and context.is_tracing() else manager


@contextlib.contextmanager
def _both(manager: Any, guard: Any) -> Iterator[Any]:
    with manager as value, guard:
        yield value


def matched(subject: Any, tells_types: bool) -> Any:
    if tells_types and isinstance(subject, Tensor):
        error = KindError("match cannot tell the class of a traced value", "Use isinstance.")
        raise context.refused(error.at_users_line())
    return subject
