"""What is noted while a function is traced, for every later call to act on."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tecgen.compiler.pipeline import Complaint
from tecgen.ir import graph, index as ix, origins, scalar
from tecgen.ir.graph import Node
from tecgen.ir.index import Index


class Check(NamedTuple):
    """The call fails if ``codes`` is not all 0. Code ``n`` stands for ``complaints[n - 1]``."""

    codes: Node
    complaints: tuple[Complaint, ...]


@dataclass
class Guesses:
    """The sizes and the floats that a trace tries to do without the values of, by their names."""

    names: frozenset[str] = frozenset()
    demanded: set[str] = field(default_factory=set)  # their values were needed after all
    as_arrays: set[str] = field(default_factory=set)  # they were used like NumPy's own numbers
    batches: set[str] = field(default_factory=set)  # vmap ran over them


@dataclass
class Notes:
    guesses: Guesses = field(default_factory=Guesses)
    warnings: list[str] = field(default_factory=list)
    not_negative: list[Index] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)
    # A condition outside which the present code has no effect, as in a branch
    active: Node | None = None
    # The serial number at which the innermost loop, branch or map began
    floor: int = -1


_current: ContextVar[Notes | None] = ContextVar("notes", default=None)


@contextmanager
def taken(notes: Notes | None = None) -> Iterator[Notes]:
    token = _current.set(notes := notes or Notes())
    try:
        yield notes
    finally:
        _current.reset(token)


def current() -> Notes:
    return _current.get() or Notes()


@contextmanager
def inside(active: Node | None = None) -> Iterator[list[Check]]:
    """For a body that runs otherwise than once. Its checks are for the caller to bring out."""
    outer = current()
    inner = replace(outer, checks=[], active=active or outer.active, floor=origins.next_serial())
    with taken(inner):
        yield inner.checks


def for_any_size() -> AbstractContextManager[None]:
    """For a transform, which is right whether or not sizes of different forms are equal."""
    return ix.telling_apart(None)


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


def demand(*names: str) -> None:
    """The values of these arguments or sizes are needed, so the trace is void if it lacks them."""
    guesses = current().guesses
    guesses.demanded.update(guesses.names.intersection(names))


def demand_size(size: Index) -> None:
    demand(*ix.symbol_names(size))
