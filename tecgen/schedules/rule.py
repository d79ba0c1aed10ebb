"""What a schedule rule is."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeAlias, TypeVar

from tecgen.ir.index import Index
from tecgen.schedules.target import Target

if TYPE_CHECKING:
    from tecgen.codegen.module import Module

# The values worth trying for each knob. The first is the default.
Knobs: TypeAlias = Mapping[str, Sequence[int]]
Subject = TypeVar("Subject")


class Rule(ABC, Generic[Subject]):
    """A family of loop nests.

    ``matches`` and ``knobs`` may look at the likely value of a run-time size. ``apply`` may not:
    its code must be right for every size, and is cached under the rule and its knobs alone.
    """

    @abstractmethod
    def matches(self, stage: Subject, target: Target) -> bool: ...

    @abstractmethod
    def knobs(self, stage: Subject, target: Target) -> Knobs: ...

    @abstractmethod
    def apply(self, module: Module, stage: Subject, knobs: Any) -> None:
        """Emit the stage. ``knobs`` has the chosen value of each knob as an attribute."""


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
