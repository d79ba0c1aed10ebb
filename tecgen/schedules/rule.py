"""What a schedule rule is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from tecgen.ir.index import Index
from tecgen.schedules.target import Target

# The values worth trying for each knob. The first is the default.
Knobs: TypeAlias = Mapping[str, Sequence[int]]
Subject = TypeVar("Subject")
# The work that pays for one more thread, in percent of the usual amount.
GRAINS = (100, 20, 500)


def trying(default: int, *others: int) -> tuple[int, ...]:
    """The values of a knob, without repeats, and without others that came out as 0."""
    return tuple(dict.fromkeys([default, *filter(None, others)]))


def grained(work: Index, grain: int) -> Index:
    return work * 100 // grain


class Rule(ABC, Generic[Subject]):
    """A family of loop nests.

    ``matches`` and ``knobs`` may look at the likely value of a run-time size. ``apply`` may not:
    its code must be right for every size, and is cached under the rule and its knobs alone.
    Tuning logs hold the names of rules and knobs, so a name must keep its meaning.
    """

    @abstractmethod
    def matches(self, stage: Subject, target: Target) -> bool: ...

    def competes(self, stage: Subject, target: Target) -> bool:
        """Whether it is right for a stage that another rule gets by default, and might win."""
        return False

    @abstractmethod
    def knobs(self, stage: Subject, target: Target) -> Knobs: ...

    def accepts(self, stage: Subject, target: Target, knobs: Mapping[str, int]) -> bool:
        """Whether these values of the knobs go together."""
        return True

    @abstractmethod
    def apply(self, module: Any, stage: Subject, knobs: Any) -> None:
        """Emit the stage into the target's module. ``knobs`` has each knob as an attribute."""


class Span(NamedTuple):
    """The part ``start:stop`` of an axis of length ``total``.

    Loops rely on ``start``, and ``stop`` unless it is the end, being multiples of their step.
    """

    start: Index
    stop: Index
    total: Index

    @staticmethod
    def whole(extent: Index) -> Span:
        return Span(0, extent, extent)
