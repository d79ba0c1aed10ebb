"""The context of a trace: what every later call must act on, and where in a body it is."""

import itertools
import sys
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from tecgen.compiler.trace import Check, Failure
from tecgen.errors import IndexingError, KindError, users_line
from tecgen.ir import graph, origins, scalar
from tecgen.ir.dtypes import INT32, INT64
from tecgen.ir.graph import Node
from tecgen.ir.index import Index, Var
from tecgen.ir.scalar import Reducer
from tecgen.runtime.variables import set_to
from tecgen.transforms.moving import Fixer, moves


@dataclass
class SecondTrace:
    """A second trace, in which tensors stand in for floats and for arrays that are closed over."""

    # By its id, the copy of an object that leads to stand-ins
    rebound: Mapping[int, Any] = field(default_factory=dict)
    has_strong_floats: bool = False  # a Python float was used as NumPy's float64 is


class Journal(dict[Any, Any]):
    """The earlier state of each storage that has been written ``since`` a serial number."""

    def __init__(self) -> None:
        self.since = origins.next_serial()


@dataclass(eq=False)
class Activation:
    """A function, or a body within it that may not write to what is older."""

    since: int = -1
    active: Node | None = None
    outer: "Activation | None" = None
    # Gives an integer that differs each time that the body runs, if it has one
    number: Callable[[], Node] | None = None
    streams: dict[Any, Any] = field(default_factory=dict)  # the state here of each random stream
    afterwards: list[Callable[[], None]] = field(default_factory=list)


@dataclass
class Context:
    warnings: list[str] = field(default_factory=list)
    not_negative: list[Index] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    # A condition outside which the present code has no effect, as in a branch
    active: Node | None = None
    start: int = -1  # the serial number at which the trace began
    # The serial number at which the innermost loop, branch or map began
    since: int = -1
    # The same for the innermost that may not write to what is older
    floor: int = -1
    loop_floor: int = -1  # and for the innermost such loop
    active_at_start: Node | None = None  # of the innermost loop
    # The arrays that data may have made the same as others
    aliases: tuple[Any, ...] = ()
    journals: list[Journal] = field(default_factory=list)
    # What Python would raise for some floats, where the program goes on with NaN or inf
    hazards: list[type[Exception]] = field(default_factory=list)
    is_trusted: bool = False  # the code cannot fail, so it needs no checks
    # The `try` statements whose handlers could run from here, the innermost last
    catchers: tuple[Any, ...] = ()
    # The trace ends in the first of these, whatever the function does about them.
    refusals: list[Exception] = field(default_factory=list)
    # For each loop by its place among the loops, what the numbers in its carry have become
    settled: dict[Hashable, Any] = field(default_factory=dict)
    place: Hashable = ()
    loops: Iterator[int] = field(default_factory=itertools.count)
    trial: SecondTrace | None = None
    scope: Activation = field(default_factory=Activation)
    generators: Any = None  # what `tracing/generators.py` knows of NumPy's
    transcript: Any = None  # of what is printed, by the function or by one item of a map
    # Where output went when the trace began
    outlets: tuple[Any, ...] = field(default_factory=lambda: outlets())
    sourceless: set[str] = field(default_factory=set)  # files that a function was not found in
    of_python: list[Any] = field(default_factory=list)  # the notes of `syntax/`, once it has any
    slicers: list[Fixer] = field(default_factory=list)  # one, once a slice's bound was a tensor


def outlets() -> tuple[Any, ...]:
    return sys.stdout, sys.stderr, warnings.filters


_current: ContextVar[Context | None] = ContextVar("context", default=None)


def entered(context: Context | None = None) -> AbstractContextManager[Context]:
    return set_to(_current, context or Context())


def current() -> Context:
    return _current.get() or Context()


@contextmanager
def inside(
    active: Node | None = None,
    loop: Hashable = None,
    may_write: bool = False,
    number: Callable[[], Node] | None = None,
) -> Iterator[list[Check]]:
    """For a body that runs otherwise than once. Its checks are for the caller to bring out."""
    outer, since = current(), origins.next_serial()
    floor = outer.floor if may_write else since
    inner = replace(outer, checks=[], active=active or outer.active, since=since, floor=floor)
    inner.catchers = ()
    if loop is not None:
        inner.place, inner.loops, inner.active_at_start = loop, itertools.count(), inner.active
        inner.loop_floor = outer.loop_floor if may_write else since
    if not may_write:
        inner.scope = Activation(since, inner.active, outer.scope, number)
    with entered(inner):
        yield inner.checks
    for action in () if may_write else inner.scope.afterwards:
        action()


@contextmanager
def setting(**fields: Any) -> Iterator[None]:
    now = current()
    earlier = {name: getattr(now, name) for name in fields}
    vars(now).update(fields)
    try:
        yield
    finally:
        vars(now).update(earlier)


def only_once() -> Node:
    """The ``number`` of a body that runs at most once where it stands."""
    return graph.filled((), scalar.const(0, INT64))


@contextmanager
def journal() -> Iterator[Journal]:
    (journals := current().journals).append(Journal())
    try:
        yield journals[-1]
    finally:
        journals.pop()


def refused(error: Exception) -> Exception:
    """An error to raise, which no handler in the traced function can hide."""
    current().refusals.append(error)
    return error


def may_not_run_once() -> bool:
    """Whether the present code is in a compiled branch or loop, or in a map."""
    now = current()
    return now.active is not None or now.since != now.start


def refuse_in_a_trial(what: str) -> None:
    """The first trace then serves, which had the real values."""
    if current().trial:
        raise refused(KindError(f"{what} needs a value"))


def rebound(function: Any) -> Any:
    trial = current().trial
    return trial.rebound.get(id(function), function) if trial else function


def is_tracing() -> bool:
    return _current.get() is not None


def warn_on_each_call(message: str) -> None:
    """A warning raised while tracing would be seen on the first call only."""
    current().warnings.append(message)


def fixed(node: Node) -> Node:
    """With no size that data decide in its formula, unless its shape has one."""
    context = _current.get()
    return context.slicers[0].fixed(node) if context and context.slicers else node


def require_not_negative(margin: Index) -> None:
    """A check that must wait for the run-time sizes."""
    if moves(margin):
        codes = graph.filled((), scalar.cast(scalar.guard(-1 - margin), INT32))
        check(codes, Failure(IndexingError, "a slice is too short for its use", users_line()))
    elif not isinstance(margin, int):
        current().not_negative.append(margin)


def check(codes: Node, *failures: Failure) -> None:
    """A check that must wait for the data."""
    if current().is_trusted:
        return
    if moves(*codes.shape):
        axes = [Var(extent, "k") for extent in codes.shape]
        worst = scalar.reduce(Reducer.MAX, axes, scalar.load(codes, axes))
        codes = graph.filled((), scalar.where(worst > 0, worst, 0))
    given, active = (codes := fixed(codes)), current().active
    if active:
        flag = scalar.load(active, ())
        codes = graph.compute(
            given.shape, lambda *at: scalar.where(flag, scalar.load(given, at), 0)
        )
    current().checks.append(Check(codes, failures))
