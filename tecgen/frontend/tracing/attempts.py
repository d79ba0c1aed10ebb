"""Traces a function again where the first attempt chose badly.

A bold attempt compiles long loops, and makes NumPy's new arrays tensors. It may learn that a list
must be held in a tensor, and is then repeated. A function that needs the values which those choices
hide is traced with its loops unrolled, and at last with real arrays too.
"""

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from tecgen.errors import LimitError
from tecgen.runtime.variables import set_to

Made = TypeVar("Made")
_MAX_UNROLLED = 1_000_000


@dataclass
class Attempt:
    unrolls: bool = False
    is_cautious: bool = False  # it takes no liberty at all
    # By the place where each is made, the lists whose length data decide, with an item's kinds
    growing: dict[Hashable, Any] = field(default_factory=dict)
    seeds_a_stream: bool = False  # np.random.seed does, because a compiled body draws after it
    has_learned: bool = False  # of such a list, or of that
    has_overlooked: bool = False  # whether a branch or a loop left part of Python's state unwatched
    # The steps of each loop that was compiled by choice, and 0 for any other choice
    liberties: list[int] = field(default_factory=list)


_current: ContextVar[Attempt | None] = ContextVar("attempt", default=None)


def current() -> Attempt:
    return _current.get() or Attempt()


def is_cautious() -> bool:
    return current().is_cautious


def note_a_liberty(steps: int = 0) -> None:
    current().liberties.append(steps)


def like(earlier: Attempt) -> AbstractContextManager[Attempt]:
    own = Attempt(earlier.unrolls, earlier.is_cautious, {**earlier.growing}, earlier.seeds_a_stream)
    return set_to(_current, own)


def first_to_succeed(
    trace: Callable[[], Made], start_again: Callable[[], bool], has_leaked: Callable[[], bool]
) -> tuple[Made, Attempt]:
    """``start_again`` takes back what the function has changed, and returns whether it could."""
    attempt, first = Attempt(), None
    while True:
        with like(attempt) as attempt:
            try:
                made = trace()
                if (
                    attempt.is_cautious
                    or not (attempt.liberties and has_leaked())
                    or not start_again()
                ):
                    return made, attempt
            except Exception as error:
                is_modest = max(attempt.liberties, default=_MAX_UNROLLED + 1) <= _MAX_UNROLLED
                may_help = attempt.has_learned or (is_modest and not isinstance(error, LimitError))
                if attempt.is_cautious or not may_help or not start_again():
                    if first:
                        raise first from None
                    raise
                if attempt.has_learned:
                    continue
                first = first or error
        has_loops = any(attempt.liberties) and not attempt.unrolls
        attempt = Attempt(unrolls=True, is_cautious=not has_loops)
