"""What a pass over the body of a loop assumes about the values that its steps change."""

from __future__ import annotations

from types import CellType
from typing import Any, NamedTuple

from tecgen.errors import UsageError
from tecgen.frontend.syntax import values
from tecgen.frontend.syntax.frames import Frame
from tecgen.frontend.syntax.values import Kind
from tecgen.frontend.tensors.storage import Owned
from tecgen.frontend.tracing.captures import Captures
from tecgen.frontend.tracing.carries import as_carried
from tecgen.frontend.tracing.snapshots import Holder, Spot
from tecgen.ir.graph import Node
from tecgen.transforms import moving


class Unsettled(Exception):
    """The pass has shown its forecast to be wrong, and has mended it."""


class Hints(NamedTuple):
    names: list[str]
    storages: list[int]
    has_exits: bool


class Forecast:
    """What a pass assumes. The ``hints`` come from the last time that this code was compiled."""

    def __init__(self, frame: Frame, reach: Captures, hints: Hints | None, may_peel: bool) -> None:
        self.frame, self.older, self.may_peel = frame, reach.parents, may_peel
        self._reachable = [*dict.fromkeys(x._place.storage.owner for x in reach.tensors)]
        hints = hints or Hints([], [], False)
        spots = (spot for spot in map(frame.own_spot, hints.names) if values.is_data(spot.get()))
        # Like its value, with a `Kind` for each leaf that changes
        self.models: dict[Spot, Any] = {spot: for_a_carry(Kind.of(spot.get())) for spot in spots}
        found = (x for n, x in enumerate(self._reachable) if n in hints.storages)
        self.storages = dict.fromkeys(
            x for x in found if not x.error and not moving.moves(*x.shape)
        )
        self.guesses: set[Any] = {*self.models, *self.storages}
        self.hidden: dict[Spot, UsageError] = {}  # whose old values must not be read
        self.doubted: dict[Owned, Exception] = {}
        self.appended: dict[Holder, Spot] = {}  # each list, with a place for its last item
        self.samples: dict[Holder, list[Any]] = {}  # of what is appended
        # Each variable that gets the array of another. After a `period` all have their own again.
        self.rotation: dict[Spot, Spot] = {}
        self.period, self.may_rotate = 1, True
        self.has_exits, self.reads_unset = hints.has_exits, False

    def hints(self) -> Hints:
        own = (x for x, kind in self.models.items() if type(kind) is Kind and self.frame.is_own(x))
        numbers = [n for n, x in enumerate(self._reachable) if x in self.storages]
        return Hints([*map(self.frame.name_of, own)], numbers, self.has_exits)

    def flushed(self) -> dict[Owned, Node]:
        return {x: x.read(None) for x in self.storages if x not in self.doubted}

    def hide(self, spot: Spot, error: UsageError) -> None:
        if not isinstance(spot.holder.of, CellType):
            raise error.at_users_line()
        self.models.pop(spot, None)
        self.hidden[spot] = error


def for_a_carry(kind: Kind) -> Kind:
    return kind.with_limits(as_carried)
