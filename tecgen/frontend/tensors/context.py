"""The context of a trace: what every later call must act on, and where in a body it is."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tecgen.compiler.pipeline import Complaint
from tecgen.ir import graph, origins, scalar
from tecgen.ir.graph import Node
from tecgen.ir.index import Index


class Check(NamedTuple):
    """The call fails if ``codes`` is not all 0. Code ``n`` stands for ``complaints[n - 1]``."""

    codes: Node
    complaints: tuple[Complaint, ...]


@dataclass
class Context:
    warnings: list[str] = field(default_factory=list)
    not_negative: list[Index] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    # A condition outside which the present code has no effect, as in a branch
    active: Node | None = None
    # The serial number at which the innermost loop, branch or map began
    floor: int = -1


_current: ContextVar[Context | None] = ContextVar("context", default=None)


@contextmanager
def entered(context: Context | None = None) -> Iterator[Context]:
    token = _current.set(context := context or Context())
    try:
        yield context
    finally:
        _current.reset(token)


def current() -> Context:
    return _current.get() or Context()


@contextmanager
def inside(active: Node | None = None) -> Iterator[list[Check]]:
    """For a body that runs otherwise than once. Its checks are for the caller to bring out."""
    outer = current()
    inner = replace(outer, checks=[], active=active or outer.active, floor=origins.next_serial())
    with entered(inner):
        yield inner.checks


def is_tracing() -> bool:
    return _current.get() is not None


def warn_on_each_call(message: str) -> None:
    """A warning raised while tracing would be seen on the first call only."""
    current().warnings.append(message)


def require_not_negative(margin: Index) -> None:
    """A check that must wait for the run-time sizes."""
    if not isinstance(margin, int):
        current().not_negative.append(margin)


def check(codes: Node, *complaints: Complaint) -> None:
    """A check that must wait for the data."""
    given, active = codes, current().active
    if active:
        flag = scalar.load(active, ())
        codes = graph.compute(
            given.shape, lambda *at: scalar.where(flag, scalar.load(given, at), 0)
        )
    current().checks.append(Check(codes, complaints))
