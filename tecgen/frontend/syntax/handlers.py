"""``try`` and ``with``.

Where a solver fails for some items, they are parked, and the ``try`` is traced again for them with
its exception raised at once. No handler can run for any other failure on data, so that is refused.
"""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

from tecgen.errors import IndexingError, KindError, LimitError, RangeError
from tecgen.frontend.syntax import masks
from tecgen.frontend.syntax.builtins import class_of
from tecgen.frontend.syntax.calls import method
from tecgen.frontend.syntax.frames import Exit, Frame, Suite, Way
from tecgen.frontend.tensors import context
from tecgen.frontend.tensors.tensor import Tensor
from tecgen.ir.graph import Node

_OUR_CLASSES = re.compile(r"\b(Tensor|WeakNumber|Size|Counted|Generated|Growing|Appender|Text)\b")


class Catcher:
    def __init__(self, frame: Frame, due: Exception | None = None) -> None:
        self.frame, self.due, self.ways = frame, due, list[tuple[Way, Exception]]()


def try_(frame: Frame, statement: Suite) -> Exit | None:
    first, catcher = len(frame.parked), Catcher(frame)
    signal = frame.attempt(lambda: statement(catcher), first)
    for way, error in catcher.ways:
        frame.park(signal or Exit.END)
        frame.parked[:] = (x for x in frame.parked if x is not way)
        frame.go_on(way)
        signal = frame.attempt(functools.partial(statement, Catcher(frame, error)))
    return frame.resume(first, Exit.END, signal) if catcher.ways else signal


def handled_where(condition: Node, error: Exception) -> None:
    """Python would raise ``error`` for these items. They go to its handler, or else go on."""
    now = context.current()
    catcher = next((x for kinds, x in reversed(now.catchers) if isinstance(error, kinds())), None)
    if not catcher:
        now.hazards.append(type(error))
        return
    vars(error)["is_from_data"] = True
    catcher.frame.look()
    now.active, others = masks.split(condition)
    catcher.frame.park(Exit.CAUGHT)
    catcher.ways.append((catcher.frame.parked[-1], error))
    now.active = others


@contextlib.contextmanager
def caught(kinds: Callable[[], Any], catcher: Catcher | None = None) -> Iterator[None]:
    """Around the statements that have a handler for these ``kinds`` of exception."""
    if catcher and catcher.due:
        raise catcher.due
    now = context.current()
    checks, hazards = len(now.checks), len(now.hazards)
    try:
        with context.setting(catchers=(*now.catchers, (kinds, catcher))):
            yield
    except Exception as found:
        if context.is_tracing() and _is_for_a_tensor(found) and isinstance(found, kinds()):
            context.refused(found)
        raise
    finally:
        possible = [(x.kind, x.line) for check in now.checks[checks:] for x in check.failures]
        for kind, line in (*possible, *((kind, "") for kind in now.hazards[hazards:])):
            if issubclass(kind := _as_in_python(kind), kinds()):
                error = KindError(
                    f"data may cause {_builtin(kind).__name__} here, and a compiled function "
                    "cannot run its handler",
                    "Test for that case with if, or move the try outside the compiled function.",
                )
                error.line = line
                raise context.refused(error.at_users_line()) from None


def _as_in_python(kind: type) -> type:
    """Some of our errors are a ``ValueError`` as well as what Python would raise."""
    return IndexError if kind is IndexingError else OverflowError if kind is RangeError else kind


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
        with context.setting(catchers=()):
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
