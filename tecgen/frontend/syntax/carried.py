"""What a compiled loop carries: variables, items and attributes, and the tensors that it writes."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from types import CellType
from typing import Any, NamedTuple

from tecgen.errors import CarryShapeError, KindError, UsageError
from tecgen.frontend import trees
from tecgen.frontend.syntax import renamed, values
from tecgen.frontend.syntax.appending import Appender
from tecgen.frontend.syntax.carrier import Carrier, flag
from tecgen.frontend.syntax.frames import Frame, Way
from tecgen.frontend.syntax.notes import notes
from tecgen.frontend.syntax.renamed import Renamed
from tecgen.frontend.syntax.values import BLANK, Join, Kind, Partial, Unusable
from tecgen.frontend.tensors.storage import Owned, chosen
from tecgen.frontend.tensors.tensor import Tensor
from tecgen.frontend.tracing import snapshots
from tecgen.frontend.tracing.captures import MISSING, Captures
from tecgen.frontend.tracing.carries import as_carried
from tecgen.frontend.tracing.guards import is_same
from tecgen.frontend.tracing.snapshots import WHOLE, Holder, Spot
from tecgen.ir.graph import Node
from tecgen.transforms import moving


class Unsettled(Exception):
    """The pass has shown its forecast to be wrong, and has mended it."""


class _Hints(NamedTuple):
    names: list[str]
    storages: list[int]
    has_exits: bool


class Forecast:
    """What a pass assumes. The ``hints`` come from the last time that this code was compiled."""

    def __init__(self, frame: Frame, reach: Captures, hints: _Hints | None, may_peel: bool) -> None:
        self.frame, self.older, self.may_peel = frame, reach.parents, may_peel
        self._reachable = [*dict.fromkeys(x._place.storage.owner for x in reach.tensors)]
        hints = hints or _Hints([], [], False)
        slots = (slot for slot in map(frame.own_slot, hints.names) if values.is_data(slot.get()))
        # Like its value, with a `Kind` for each leaf that changes
        self.models: dict[Spot, Any] = {slot: _as_carried(Kind.of(slot.get())) for slot in slots}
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

    def hints(self) -> _Hints:
        own = (x for x, kind in self.models.items() if type(kind) is Kind and self.frame.is_own(x))
        numbers = [n for n, x in enumerate(self._reachable) if x in self.storages]
        return _Hints([*map(self.frame.name_of, own)], numbers, self.has_exits)

    def flushed(self) -> dict[Owned, Node]:
        return {x: x.read(None) for x in self.storages if x not in self.doubted}

    def hide(self, slot: Spot, error: UsageError) -> None:
        if not isinstance(slot.holder.of, CellType):
            raise error.at_users_line()
        self.models.pop(slot, None)
        self.hidden[slot] = error


def _as_carried(kind: Kind) -> Kind:
    return kind.with_limits(as_carried)


class _Leaf(NamedTuple):
    kind: Kind
    carry: Node
    first: Any
    entered: Tensor | None


class Carried:
    """Puts the carries in their places, and after the steps takes their next values from there."""

    def __init__(self, plan: Forecast, body: Carrier, firsts: Mapping[Owned, Node]) -> None:
        self._plan, self._body, self._frame = plan, body, plan.frame
        self._reads = notes().unset_reads
        self._storages = {x: body.carry(node, "an array of a loop") for x, node in firsts.items()}
        for storage, carry in self._storages.items():
            storage.hold(carry)
            storage.active = body.going or storage.active
        self._appenders = [self._appender(*entry) for entry in plan.appended.items()]
        self._firsts = {slot: slot.get() for slot in (*plan.models, *plan.hidden)}
        self._leaves: dict[Spot, list[_Leaf]] = {}
        # Variables that name one list share its copy.
        lists = {id(self._firsts[x]): x for x in plan.models if values.containers(self._firsts[x])}
        self._leaders = {x: lists.get(id(self._firsts[x]), x) for x in plan.models}
        for slot, model in [x for x in plan.models.items() if self._leaders[x[0]] == x[0]]:
            self._enter(slot, model)
        for slot, leader in self._leaders.items():
            slot.put(leader.get())
        for slot, error in plan.hidden.items():
            slot.put(Unusable(error))
        for storage, doubt in plan.doubted.items():
            storage.doubt(doubt)
        self._entered = self._frame.survey.snapshot()
        self._outputs: dict[Spot, tuple[Any, Node | None]] = {}
        self._arrays: dict[Node, Renamed] = {}

    def _appender(self, holder: Holder, last: Spot) -> Appender:
        if (names := self._frame.names_for(holder.of)) is None or self._body.going:
            raise self._frame.changing(Spot(holder, WHOLE), "loop", self._plan.samples[holder])
        made = Appender(holder.of, last)
        for slot in names:
            slot.put(made)
        return made

    def _enter(self, slot: Spot, model: Any) -> None:
        leaves = self._leaves[slot] = []
        name = self._frame.name_of(slot)

        def entered(kind: Any, first: Any) -> Any:
            if not isinstance(kind, Kind):
                return kind
            carry = self._body.carry(kind.node_for(first), f"{name} of a loop")
            leaves.append(_Leaf(kind, carry, first, made := kind.value_of(carry)))
            renamed.enter(made, first)
            self._body.hand_on(carry, carry)
            return made

        try:
            self._require_private(slot, [x for x, own in self._leaders.items() if own == slot])
            slot.put(values.zipped(model, self._firsts[slot], entered, name))
        except UsageError as error:
            self._plan.hide(slot, error)
            raise Unsettled from None

    def _require_private(self, slot: Spot, allowed: Collection[Spot]) -> None:
        """A list or a dict is carried as a copy, so nothing else may see it."""
        for container in values.containers(slot.get()):
            if (names := self._frame.names_for(container)) is None or not {*names} <= {*allowed}:
                name, kind = self._frame.name_of(slot), type(container).__name__
                raise KindError(
                    f"a loop binds {name} to a shared {kind}", "Use a tuple or an array."
                )

    def phases(self, ways: Sequence[Way], goes_on: bool) -> list[int]:
        """How far each way has rotated the arrays. They get their first names back."""
        plan, found = self._plan, []
        turns = [
            *self._rotations({slot: self._entered[slot.holder][slot.key] for slot in plan.rotation})
        ]
        for way in ways:
            now = [way.state[slot.holder][slot.key] for slot in plan.rotation]
            alike = (
                n for n, x in enumerate(turns) if all(map(lambda a, b: a is b, x.values(), now))
            )
            found.append(next(alike, -1))
            for slot, value in turns[0].items():
                way.state[slot.holder][slot.key] = value
        if -1 in found or (goes_on and found[-1]):
            plan.rotation, plan.period, plan.may_rotate = {}, 1, False
            raise Unsettled
        return found

    def _rotations(self, now: dict[Spot, Any]) -> Iterator[dict[Spot, Any]]:
        for _ in range(self._plan.period):
            yield now
            now = {slot: now[source] for slot, source in self._plan.rotation.items()}

    # After the steps

    def leave(self, written: Collection[Owned], is_sure: bool) -> None:
        """``is_sure`` says that there is a first step."""
        changed, self._is_sure = snapshots.changes(self._entered), is_sure
        self._is_mended = self._mend_storages(written)
        if not self._find_a_rotation(changed):
            self._mend_slots(changed)
        if self._is_mended:
            raise Unsettled
        for storage, carry in self._storages.items():
            self._body.hand_on(carry, storage.read(None))
        self._written = [x for x in self._storages if x in written]
        for slot, leader in self._leaders.items():
            if slot.get() is not leader.get():
                raise KindError(
                    f"{self._frame.name_of(slot)} is a second name for a list at first only"
                )
        for slot in self._leaves:
            self._hand_on(slot)
        for slot in changed:
            if slot not in self._plan.models and slot.key is not WHOLE:
                self._outputs[slot] = self._output(slot)
        self._rows = [x.rows(self._body, self._arrays, self._plan.older) for x in self._appenders]
        self._untangle(written)

    def _mend_storages(self, written: Collection[Owned]) -> bool:
        plan, before = self._plan, ({*self._plan.storages}, {*self._plan.doubted})
        for storage in (x for x in written if x.serial < self._body.since):
            if storage.error:
                plan.doubted.setdefault(storage, storage.error)
            elif moving.moves(*storage.shape):
                raise moving.refusal("an array that a loop writes")
            else:
                plan.storages[storage] = None
        for storage in plan.guesses.intersection(plan.storages).difference(written):
            plan.guesses.remove(storage)
            del plan.storages[storage]
        return before != ({*plan.storages}, {*plan.doubted})

    def _find_a_rotation(self, changed: Sequence[Spot]) -> bool:
        plan = self._plan
        slots = [x for x in changed if x.key is not WHOLE and plan.may_rotate and not plan.rotation]
        olds = {id(self._entered[x.holder][x.key]): x for x in slots}
        arrays = (x for x in slots if isinstance(x.get(), list) or getattr(x.get(), "ndim", 0) > 0)
        sources = {x: olds[id(x.get())] for x in arrays if id(x.get()) in olds}
        for slot in sources:
            cycle = [slot]
            while cycle[-1] in sources and sources[cycle[-1]] not in cycle:
                cycle.append(sources[cycle[-1]])
            if sources.get(cycle[-1]) == slot and not self._frame.survey.is_outside(slot.holder.of):
                plan.rotation[slot], plan.period = sources[slot], math.lcm(plan.period, len(cycle))
                plan.models.pop(slot, None)
                self._is_mended = True
        return bool(slots and plan.rotation)

    def _mend_slots(self, changed: Sequence[Spot]) -> None:
        plan, frame = self._plan, self._frame
        plan.reads_unset |= notes().unset_reads != self._reads
        for slot in plan.guesses.intersection(plan.models).difference(changed):
            del plan.models[slot]
            self._is_mended = True
        for slot in dict.fromkeys([*plan.models, *changed]):
            if frame.survey.is_outside(slot.holder.of):
                raise frame.changing(slot, "loop")
            if slot.key is WHOLE:
                self._note_a_list(slot)
                continue
            model = plan.models.get(slot, self._entered[slot.holder][slot.key])
            is_variable = isinstance(slot.holder.of, CellType)
            is_unread = type(model) is Unusable or (model is MISSING and not plan.reads_unset)
            if is_variable and (is_unread or slot == frame.result):
                continue
            try:
                self._widen(slot, model, is_variable)
                self._require_private(slot, changed)
            except UsageError as error:
                plan.hide(slot, error)
                self._is_mended = True

    def _note_a_list(self, slot: Spot) -> None:
        old, now = self._entered[slot.holder], slot.holder.of
        if any(now is x.items for x in self._appenders):
            return
        if type(now) is not list or len(now) < len(old) or not all(map(is_same, old, now)):
            raise self._frame.changing(slot, "loop", old)
        self._plan.samples[slot.holder] = now[len(old) :]
        self._plan.appended[slot.holder] = self._frame.survey.cell(CellType(MISSING))
        self._is_mended = True

    def _widen(self, slot: Spot, model: Any, is_variable: bool) -> None:
        name = self._frame.name_of(slot)

        def widened(old: Any, new: Any) -> Any:
            if new is BLANK or is_same(old, new) or (old is BLANK and not values.is_data(new)):
                return old if new is BLANK else new
            kind = _as_carried(Kind.of(new) if old is BLANK else values.common_kind(old, new, name))
            if old is not BLANK:
                _require_one_type(name, Kind.of(old), Kind.of(new), kind, self._plan.may_peel)
            self._is_mended |= not isinstance(old, Kind) or kind != old
            return kind

        self._is_mended |= slot not in self._plan.models
        self._plan.models[slot] = made = values.zipped(model, slot.get(), widened, name)
        if type(made) is Partial and not is_variable:
            raise values.mismatch(name, "unset" if model is MISSING else model, slot.get())

    def _hand_on(self, slot: Spot) -> None:
        leaves = iter(self._leaves[slot])

        def hand_on(kind: Any, new: Any) -> None:
            if isinstance(kind, Kind) and (leaf := next(leaves)) and new is not BLANK:
                self._body.hand_on(leaf.carry, kind.node_for(new))
                if kind.is_array:
                    self._arrays[leaf.carry] = Renamed(
                        self._body, new, leaf.entered, leaf.first, slot
                    )

        try:
            values.zipped(self._plan.models[slot], slot.get(), hand_on, "")
        except UsageError as error:
            self._plan.hide(slot, error)
            raise Unsettled from None

    def _output(self, slot: Spot) -> tuple[Any, Node | None]:
        """For a variable that each step sets before it reads it: its value with a ``_Leaf`` for
        each tensor, and whether it was ever set."""
        (value, is_set), body = values.opened(slot.get(), MISSING), self._body
        if type(value) is Unusable or value is BLANK:
            return slot.get(), None

        def carried(leaf: Any) -> Any:
            if not isinstance(leaf, Tensor) or renamed.is_older(leaf, body.since):
                return leaf
            if moving.moves(*(kind := Kind.of(leaf)).shape):
                raise moving.refusal(self._frame.name_of(slot))
            new, carry = kind.node_for(leaf), body.carry(kind.node_for(BLANK))
            body.hand_on(carry, new if is_set is True else chosen(is_set.node, new, carry))
            if kind.is_array:
                self._arrays[carry] = Renamed(body, leaf)
            return _Output(_at_first(kind), carry)

        try:
            if id(value) not in self._plan.older or isinstance(value, Tensor | tuple):
                if any(id(x) in self._plan.older for x in values.containers(value)):
                    raise KindError(f"a loop binds {self._frame.name_of(slot)} to a shared list")
                value = trees.mapped(carried, value)
        except UsageError as error:
            return Unusable(error), None
        if self._is_sure and is_set is True:
            return value, None
        return value, body.ever(flag(True) if is_set is True else is_set.node)

    def _untangle(self, written: Collection[Owned]) -> None:
        truly = {x for x in written if not x.error}
        if self._plan.may_peel and any(x.entered in truly for x in self._arrays.values()):
            raise KindError("the first step writes to another array than the later ones")
        if hazards := renamed.at_risk([*self._arrays.values()], truly):
            for own in hazards:
                if own.slot is None:
                    raise own.error()
                self._plan.hide(own.slot, own.error())
            raise Unsettled

    # After the loop

    def finish(self, results: Mapping[Node, Node], phases: Mapping[int, Node]) -> None:
        plan, frame, made = self._plan, self._frame, dict[Node, Tensor]()
        for storage in self._written:
            storage.hold(
                self._body.for_the_active(self._storages[storage], results, storage.active)
            )

        def result(kind: Kind, carry: Node) -> Tensor:
            return made.setdefault(carry, kind.value_of(results[carry]))

        for slot, carried in self._leaves.items():
            model, own = plan.models[slot], (result(leaf.kind, leaf.carry) for leaf in carried)
            leaves = [next(own) if isinstance(x, Kind) else x for x in trees.leaves(model)]
            slot.put(trees.filled(model, leaves))
        for slot, leader in self._leaders.items():
            slot.put(leader.get())
        for slot, (value, is_set) in self._outputs.items():
            if id(value) not in plan.older or isinstance(value, tuple):
                value = trees.mapped(
                    lambda x: result(x.kind, x.carry) if type(x) is _Output else x, value
                )
            slot.put(
                frame.joined(slot, Join(results[is_set]), value, slot.get()) if is_set else value
            )
        for appender, rows in zip(self._appenders, self._rows, strict=True):
            made |= appender.finish(rows, results)
        renamed.link(
            [(own, made[x]) for x, own in self._arrays.items() if x in made], results, self._is_sure
        )
        for storage, error in plan.doubted.items():
            storage.doubt(error)
        turns = [*self._rotations({slot: slot.get() for slot in plan.rotation})]
        for phase, condition in phases.items():
            join = Join(condition)
            for slot, value in turns[phase].items():
                slot.put(frame.joined(slot, join, value, slot.get()))


@dataclass
class _Output(trees.Leaf):
    kind: Kind
    carry: Node


def _at_first(kind: Kind) -> Kind:
    """Until it is set, its carry holds 0."""
    return (
        replace(kind, limits=(min(kind.limits[0], 0), max(kind.limits[1], 0)))
        if kind.limits
        else kind
    )


def _require_one_type(name: str, old: Kind, new: Kind, both: Kind, may_peel: bool) -> None:
    """Only a Python number may become what the steps make of it. If a step makes one of another
    number, that step is better run by itself, unless that has been tried."""
    is_kept = old.limits or (old.dtype, old.is_array) == (both.dtype, both.is_array)
    is_alike = (new.dtype, not new.limits) == (both.dtype, not both.limits)
    if not is_kept or not (is_alike or ((new.limits or both.narrow) and not may_peel)):
        problem = f"{name} enters a step of a loop as {old}, but leaves it as {new}"
        raise CarryShapeError(problem, "Give it its first value in that dtype.")
