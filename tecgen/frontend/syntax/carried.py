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
from tecgen.frontend.syntax.forecasts import Forecast, Unsettled, for_a_carry
from tecgen.frontend.syntax.frames import Way
from tecgen.frontend.syntax.notes import notes
from tecgen.frontend.syntax.renamed import Renamed
from tecgen.frontend.syntax.values import BLANK, Join, Kind, Partial, Unusable
from tecgen.frontend.tensors.storage import Owned, chosen
from tecgen.frontend.tensors.tensor import Tensor
from tecgen.frontend.tracing import snapshots
from tecgen.frontend.tracing.captures import MISSING
from tecgen.frontend.tracing.guards import is_same
from tecgen.frontend.tracing.snapshots import WHOLE, Holder, Spot
from tecgen.ir.graph import Node
from tecgen.transforms import moving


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
        self._appenders = [self._appender(*entry) for entry in plan.appended.items()]
        self._firsts = {spot: spot.get() for spot in (*plan.models, *plan.hidden)}
        self._leaves: dict[Spot, list[_Leaf]] = {}
        # Variables that name one list share its copy.
        lists = {id(self._firsts[x]): x for x in plan.models if values.containers(self._firsts[x])}
        self._leaders = {x: lists.get(id(self._firsts[x]), x) for x in plan.models}
        for spot, model in [x for x in plan.models.items() if self._leaders[x[0]] == x[0]]:
            self._enter(spot, model)
        # Only now, since the first value of a variable may be a view of one of these
        for storage, carry in self._storages.items():
            storage.hold(carry)
            storage.active = body.going or storage.active
        for spot, leader in self._leaders.items():
            spot.put(leader.get())
        for spot, error in plan.hidden.items():
            spot.put(Unusable(error))
        for storage, doubt in plan.doubted.items():
            storage.doubt(doubt)
        self._entered = self._frame.survey.snapshot()
        self._outputs: dict[Spot, tuple[Any, Node | None]] = {}
        self._arrays: dict[Node, Renamed] = {}

    def _appender(self, holder: Holder, last: Spot) -> Appender:
        if (names := self._frame.names_for(holder.of)) is None or self._body.going:
            raise self._frame.changing(Spot(holder, WHOLE), "loop", self._plan.samples[holder])
        made = Appender(holder.of, last)
        for spot in names:
            spot.put(made)
        return made

    def _enter(self, spot: Spot, model: Any) -> None:
        leaves = self._leaves[spot] = []
        name = self._frame.name_of(spot)

        def entered(kind: Any, first: Any) -> Any:
            if not isinstance(kind, Kind):
                return kind
            carry = self._body.carry(kind.node_for(first), f"{name} of a loop")
            leaves.append(_Leaf(kind, carry, first, made := kind.value_of(carry)))
            renamed.enter(made, first)
            self._body.hand_on(carry, carry)
            return made

        try:
            self._require_private(spot, [x for x, own in self._leaders.items() if own == spot])
            spot.put(values.zipped(model, self._firsts[spot], entered, name))
        except UsageError as error:
            self._plan.hide(spot, error)
            raise Unsettled from None

    def _require_private(self, spot: Spot, allowed: Collection[Spot]) -> None:
        """A list or a dict is carried as a copy, so nothing else may see it."""
        for container in values.containers(spot.get()):
            if (names := self._frame.names_for(container)) is None or not {*names} <= {*allowed}:
                name, kind = self._frame.name_of(spot), type(container).__name__
                raise KindError(
                    f"a loop binds {name} to a shared {kind}", "Use a tuple or an array."
                )

    def phases(self, ways: Sequence[Way], goes_on: bool) -> list[int]:
        """How far each way has rotated the arrays. They get their first names back."""
        plan, found = self._plan, []
        turns = [
            *self._rotations({spot: self._entered[spot.holder][spot.key] for spot in plan.rotation})
        ]
        for way in ways:
            now = [way.state[spot.holder][spot.key] for spot in plan.rotation]
            alike = (
                n for n, x in enumerate(turns) if all(map(lambda a, b: a is b, x.values(), now))
            )
            found.append(next(alike, -1))
            for spot, value in turns[0].items():
                way.state[spot.holder][spot.key] = value
        if -1 in found or (goes_on and found[-1]):
            plan.rotation, plan.period, plan.may_rotate = {}, 1, False
            raise Unsettled
        return found

    def _rotations(self, now: dict[Spot, Any]) -> Iterator[dict[Spot, Any]]:
        for _ in range(self._plan.period):
            yield now
            now = {spot: now[source] for spot, source in self._plan.rotation.items()}

    # After the steps

    def leave(self, written: Collection[Owned], is_sure: bool) -> None:
        """``is_sure`` says that there is a first step."""
        changed, self._is_sure = snapshots.changes(self._entered), is_sure
        self._is_mended = self._mend_storages(written)
        if not self._find_a_rotation(changed):
            self._mend_spots(changed)
        if self._is_mended:
            raise Unsettled
        for storage, carry in self._storages.items():
            self._body.hand_on(carry, storage.read(None))
        self._written = [x for x in self._storages if x in written]
        for spot, leader in self._leaders.items():
            if spot.get() is not leader.get():
                raise KindError(
                    f"{self._frame.name_of(spot)} is a second name for a list at first only"
                )
        for spot in self._leaves:
            self._hand_on(spot)
        for spot in changed:
            if spot not in self._plan.models and spot.key is not WHOLE:
                self._outputs[spot] = self._output(spot)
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
        spots = [x for x in changed if x.key is not WHOLE and plan.may_rotate and not plan.rotation]
        olds = {id(self._entered[x.holder][x.key]): x for x in spots}
        arrays = (x for x in spots if isinstance(x.get(), list) or getattr(x.get(), "ndim", 0) > 0)
        sources = {x: olds[id(x.get())] for x in arrays if id(x.get()) in olds}
        for spot in sources:
            cycle = [spot]
            while cycle[-1] in sources and sources[cycle[-1]] not in cycle:
                cycle.append(sources[cycle[-1]])
            if sources.get(cycle[-1]) == spot and not self._frame.survey.is_outside(spot.holder.of):
                plan.rotation[spot], plan.period = sources[spot], math.lcm(plan.period, len(cycle))
                plan.models.pop(spot, None)
                self._is_mended = True
        return bool(spots and plan.rotation)

    def _mend_spots(self, changed: Sequence[Spot]) -> None:
        plan, frame = self._plan, self._frame
        plan.reads_unset |= notes().unset_reads != self._reads
        for spot in plan.guesses.intersection(plan.models).difference(changed):
            del plan.models[spot]
            self._is_mended = True
        for spot in dict.fromkeys([*plan.models, *changed]):
            if frame.survey.is_outside(spot.holder.of):
                raise frame.changing(spot, "loop")
            if spot.key is WHOLE:
                self._note_a_list(spot)
                continue
            model = plan.models.get(spot, self._entered[spot.holder][spot.key])
            is_variable = isinstance(spot.holder.of, CellType)
            is_unread = type(model) is Unusable or (model is MISSING and not plan.reads_unset)
            if is_variable and (is_unread or spot == frame.result):
                continue
            try:
                self._widen(spot, model, is_variable)
                self._require_private(spot, changed)
            except UsageError as error:
                plan.hide(spot, error)
                self._is_mended = True

    def _note_a_list(self, spot: Spot) -> None:
        old, now = self._entered[spot.holder], spot.holder.of
        if any(now is x.items for x in self._appenders):
            return
        if type(now) is not list or len(now) < len(old) or not all(map(is_same, old, now)):
            raise self._frame.changing(spot, "loop", old)
        self._plan.samples[spot.holder] = now[len(old) :]
        self._plan.appended[spot.holder] = self._frame.survey.cell(CellType(MISSING))
        self._is_mended = True

    def _widen(self, spot: Spot, model: Any, is_variable: bool) -> None:
        name = self._frame.name_of(spot)

        def widened(old: Any, new: Any) -> Any:
            if new is BLANK or is_same(old, new) or (old is BLANK and not values.is_data(new)):
                return old if new is BLANK else new
            kind = for_a_carry(Kind.of(new) if old is BLANK else values.common_kind(old, new, name))
            if old is not BLANK:
                _require_one_type(name, Kind.of(old), Kind.of(new), kind, self._plan.may_peel)
            self._is_mended |= not isinstance(old, Kind) or kind != old
            return kind

        self._is_mended |= spot not in self._plan.models
        self._plan.models[spot] = made = values.zipped(model, spot.get(), widened, name)
        if type(made) is Partial and not is_variable:
            raise values.mismatch(name, "unset" if model is MISSING else model, spot.get())

    def _hand_on(self, spot: Spot) -> None:
        leaves = iter(self._leaves[spot])

        def hand_on(kind: Any, new: Any) -> None:
            if isinstance(kind, Kind) and (leaf := next(leaves)) and new is not BLANK:
                self._body.hand_on(leaf.carry, kind.node_for(new))
                if kind.is_array:
                    self._arrays[leaf.carry] = Renamed(
                        self._body, new, leaf.entered, leaf.first, spot
                    )

        try:
            values.zipped(self._plan.models[spot], spot.get(), hand_on, "")
        except UsageError as error:
            self._plan.hide(spot, error)
            raise Unsettled from None

    def _output(self, spot: Spot) -> tuple[Any, Node | None]:
        """For a variable that each step sets before it reads it: its value with a ``_Leaf`` for
        each tensor, and whether it was ever set."""
        (value, is_set), body = values.opened(spot.get(), MISSING), self._body
        if type(value) is Unusable or value is BLANK:
            return spot.get(), None

        def carried(leaf: Any) -> Any:
            if not isinstance(leaf, Tensor) or renamed.is_older(leaf, body.since):
                return leaf
            if moving.moves(*(kind := Kind.of(leaf)).shape):
                raise moving.refusal(self._frame.name_of(spot))
            new, carry = kind.node_for(leaf), body.carry(kind.node_for(BLANK))
            body.hand_on(carry, new if is_set is True else chosen(is_set.node, new, carry))
            if kind.is_array:
                self._arrays[carry] = Renamed(body, leaf)
            return _Output(_at_first(kind), carry)

        try:
            if id(value) not in self._plan.older or isinstance(value, Tensor | tuple):
                if any(id(x) in self._plan.older for x in values.containers(value)):
                    raise KindError(f"a loop binds {self._frame.name_of(spot)} to a shared list")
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
                if own.spot is None:
                    raise own.error()
                self._plan.hide(own.spot, own.error())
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

        for spot, carried in self._leaves.items():
            model, own = plan.models[spot], (result(leaf.kind, leaf.carry) for leaf in carried)
            leaves = [next(own) if isinstance(x, Kind) else x for x in trees.leaves(model)]
            spot.put(trees.filled(model, leaves))
        for spot, leader in self._leaders.items():
            spot.put(leader.get())
        for spot, (value, is_set) in self._outputs.items():
            if id(value) not in plan.older or isinstance(value, tuple):
                value = trees.mapped(
                    lambda x: result(x.kind, x.carry) if type(x) is _Output else x, value
                )
            spot.put(
                frame.joined(spot, Join(results[is_set]), value, spot.get()) if is_set else value
            )
        for appender, rows in zip(self._appenders, self._rows, strict=True):
            made |= appender.finish(rows, results)
        renamed.link(
            [(own, made[x]) for x, own in self._arrays.items() if x in made], results, self._is_sure
        )
        for storage, error in plan.doubted.items():
            storage.doubt(error)
        turns = [*self._rotations({spot: spot.get() for spot in plan.rotation})]
        for phase, condition in phases.items():
            join = Join(condition)
            for spot, value in turns[phase].items():
                spot.put(frame.joined(spot, join, value, spot.get()))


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
