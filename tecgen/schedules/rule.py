"""What a schedule rule is."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Generic, TypeAlias, TypeVar

from tecgen.codegen.hints import CpuModule, GpuModule
from tecgen.codegen.target import Target
from tecgen.ir.index import Index

# The values worth trying for each knob. The first is the default.
KnobOptions: TypeAlias = Mapping[str, Sequence[int]]
Subject = TypeVar("Subject")
BackEnd = TypeVar("BackEnd")
# The work that pays for one more thread, in percent of the usual amount.
GRAINS = (100, 20, 500)


class Knobs(SimpleNamespace):
    """The value of each knob, as an attribute."""

    def __getattr__(self, name: str) -> int:
        raise AttributeError(f"the rule has no knob {name!r}")


def trying(default: int, *others: int) -> tuple[int, ...]:
    """The values of a knob, without repeats, and without others that came out as 0."""
    return tuple(dict.fromkeys([default, *filter(None, others)]))


def grained(work: Index, grain: int) -> Index:
    """A grain of 0 is for one thread."""
    return grain and work * 100 // grain


class Rule(ABC, Generic[Subject, BackEnd]):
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
    def knobs(self, stage: Subject, target: Target) -> KnobOptions: ...

    def accepts(self, stage: Subject, target: Target, knobs: Mapping[str, int]) -> bool:
        """Whether these values of the knobs go together."""
        return True

    def suits_blocks(self, stage: Subject, knobs: Knobs, axes: int) -> bool:
        """Whether it is as good on a block of the first ``axes`` axes, on one thread."""
        return False

    def variant(self, stage: Subject, target: Target) -> str:
        """What a tuning record must agree with, besides the stage's formulas."""
        return ""

    def checked_code(self, stage: Subject, target: Target, knobs: Knobs) -> str:
        """What decides the code, besides the rule and its knobs. Raises if they are illegal."""
        return ""

    @abstractmethod
    def apply(self, module: BackEnd, stage: Subject, knobs: Knobs) -> None:
        """Emit the stage into the target's module."""


CpuRule: TypeAlias = Rule[Subject, CpuModule]
GpuRule: TypeAlias = Rule[Subject, GpuModule]
