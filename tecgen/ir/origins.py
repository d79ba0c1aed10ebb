"""When a step was made, by which of the user's lines, and under what name.

None of that is part of its meaning.
"""

import itertools
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import NamedTuple

from tecgen.errors import SourceLine, users_place
from tecgen.runtime.variables import set_to

# A node can only read nodes with lower numbers.
next_serial = itertools.count().__next__


class Origin(NamedTuple):
    place: SourceLine
    label: str = ""  # the user's name for the stage
    is_derivative: bool = False  # it only serves the derivative of that stage
    fused: tuple[SourceLine, ...] = ()  # the lines of the stages that it took in, and then its own

    @property
    def lines(self) -> tuple[SourceLine, ...]:
        return tuple(line for line in self.fused or (self.place,) if line.file)

    @property
    def name(self) -> str:
        return f"d_{self.label}" if self.label and self.is_derivative else self.label


_inherited: ContextVar[Origin | None] = ContextVar("origin", default=None)


def current() -> Origin:
    return _inherited.get() or Origin(users_place())


def at(origin: Origin) -> AbstractContextManager[object]:
    """What is made within stands for a step from ``origin``."""
    return set_to(_inherited, origin)


def deriving(origin: Origin) -> AbstractContextManager[object]:
    return at(origin._replace(is_derivative=True))


def named(label: str) -> AbstractContextManager[object]:
    return at(Origin(current().place, label) if label else current())
