"""One call of a rewritten function, and the ways that its items take through it.

One way is traced at a time, with the mask of its items. The others are parked, each with Python's
state as it left it, until the trace reaches the place that they went to. Tensors are not part of
that state: a write leaves alone the items that are not active.
"""

from __future__ import annotations

import dis
import enum
import traceback
from collections.abc import Callable, Mapping, Sequence
from types import CellType
from typing import Any, NamedTuple

from tecgen.compiler.trace import Failure
from tecgen.errors import KindError, SourceLine, UsageError, is_tecgens
from tecgen.frontend.syntax import growing, masks, values
from tecgen.frontend.syntax.masks import Mask
from tecgen.frontend.syntax.notes import notes
from tecgen.frontend.syntax.rewriting import is_rewritten
from tecgen.frontend.syntax.values import Join, Partial, Unusable
from tecgen.frontend.tensors import context
from tecgen.frontend.tracing import attempts, effects, snapshots
from tecgen.frontend.tracing.captures import MISSING, Captures, cell_contents
from tecgen.frontend.tracing.snapshots import WHOLE, Snapshot, Spot, Survey
from tecgen.ir import graph, scalar
from tecgen.ir.dtypes import INT32
from tecgen.ir.graph import Node


class Exit(enum.Enum):
    """Where a way goes. A block that runs to its end gives ``None``."""

    BREAK, CONTINUE, RETURN = "break", "continue", "return"
    END = "the end of this statement"
    CAUGHT = "a handler"
    RAISED = "nowhere"


Suite = Callable[..., Exit | None]
Route = Callable[[Node, bool], Node]


class Way(NamedTuple):
    exit: Exit
    mask: Mask
    state: Snapshot


class Frame:
    """``names`` closes over the function's own variables."""

    def __init__(self, names: Any = lambda: (), has_closures: bool = False) -> None:
        self._cells = dict(zip(names.__code__.co_freevars, names.__closure__ or (), strict=True))
        self._cells["the result"] = CellType(MISSING)
        self._given, self._has_closures = [*map(cell_contents, self._cells.values())], has_closures
        self.code: Sequence[Any] = ()  # the functions through which it reaches everything else
        self.parked: list[Way] = []
        self._survey: Survey | None = None
        self._error: Exception | None = None

    def run(self, body: Suite) -> Any:
        self.code = [body]
        signal = self.attempt(body, 0) or self.returns(None)
        return self.finished(self.resume(0, Exit.RETURN, signal), "the result")

    def finished(self, signal: Exit | None, name: str) -> Any:
        """Its result, unless every way has raised."""
        if signal:
            assert self._error
            raise self._error
        found, noted = self._cells["the result"].cell_contents, context.current().checks
        count, value = len(noted), values.read(found, name)
        if type(found) is Partial and found.missing is None and len(noted) > count:
            notes().optional = value, found, noted[-1]
        return value

    def returns(self, value: Any) -> Exit:
        self._cells["the result"].cell_contents = value
        return Exit.RETURN

    # Python's state

    @property
    def survey(self) -> Survey:
        if self._survey is None:
            self._survey = Survey(effects.outside())
            self._own = {self._survey.cell(cell): name for name, cell in self._cells.items()}
        return self._survey

    @property
    def result(self) -> Spot:
        return self.survey.cell(self._cells["the result"])

    def look(self) -> Captures:
        """Finds what has come within reach."""
        held = [*map(cell_contents, self._cells.values())]
        roots = {"": self.code[0], **{f"*{n}": x for n, x in enumerate((*self.code, *held))}}
        self.survey.extend(found := Captures(roots, self._skips))
        return found

    def _skips(self, container: Any) -> bool:
        """A large table from outside would be walked at every branch. The trace's end looks."""
        if is_skipped := self.survey.is_outside(container):
            attempts.current().has_overlooked = True
        return is_skipped

    def name_of(self, spot: Spot) -> str:
        _ = self.survey
        if spot in self._own or isinstance(spot.key, str):
            return self._own.get(spot) or str(spot.key)
        if isinstance(spot.holder.of, CellType):
            return "a nonlocal name"
        what = f"a {type(spot.holder.of).__name__}"
        return what if spot.key is WHOLE else f"an item of {what}"

    def own_spot(self, name: str) -> Spot:
        return self.survey.cell(self._cells[name])

    def is_own(self, spot: Spot) -> bool:
        return spot in self._own

    def names_for(self, container: Any) -> list[Spot] | None:
        """The variables that hold it, or ``None`` if anything else may."""
        key, given = (
            id(container),
            Captures({"": None, "*": self._given, "**": self._around()}, self._skips),
        )
        if self.survey.is_outside(container) or key in given.parents:
            return None
        found = [spot for spot in self._own if spot.get() is container]
        ways = self.look().parents.get(key, set()) - {"root"}
        is_private = ways <= {(id(spot.holder.of), None) for spot in found}
        return found if is_private else None

    def _around(self) -> list[Any]:
        own = {*map(id, self._cells.values())}
        cells = (cell for code in self.code for cell in code.__closure__ or ())
        return [cell_contents(cell) for cell in cells if id(cell) not in own]

    # Ways

    def attempt(self, block: Callable[[], Any], first: int | None = None) -> Any:
        """Runs a block. Where other ways wait, as all from ``first`` on do, an exception of its
        own is only for the active items."""
        try:
            return block()
        except Exception as error:
            if first is not None and len(self.parked) <= first:
                raise
            if (failure := _as_failure(error)) is None:
                raise context.refused(error)  # noqa: B904
            context.check(graph.filled((), scalar.const(1, INT32)), failure)
            self._error = error
            return Exit.RAISED

    def park(self, exit: Exit) -> None:
        if exit is not Exit.RAISED:
            self.parked.append(Way(exit, context.current().active, self.survey.snapshot()))

    def take(self, first: int, *exits: Exit) -> list[Way]:
        taken = [way for way in self.parked[first:] if way.exit in exits]
        self.parked[first:] = [way for way in self.parked[first:] if way.exit not in exits]
        return taken

    def resume(self, first: int, exit: Exit, signal: Exit | None) -> Exit | None:
        """The ways that were parked from ``first`` on for this ``exit`` go on from here. So does
        the present one, unless its ``signal`` is for another place."""
        signal = None if signal is exit else signal
        if not (ways := self.take(first, exit)):
            return signal
        if signal:
            self.park(signal)
            self.go_on(ways.pop())
        for way in reversed(ways):
            self.join(way)
        return None

    def go_on(self, way: Way) -> None:
        self.restore(way.state)
        context.current().active = way.mask

    def restore(self, state: Snapshot) -> None:
        """A memo that a branch has filled is left as it is."""
        for spot in snapshots.changes(state):
            if self.survey.is_outside(spot.holder.of):
                self._require_a_memo(spot, state[spot.holder])
            elif isinstance(spot.holder, snapshots.Irreversible):
                raise context.refused(self.changing(spot, "branch"))
            else:
                spot.holder.restore(state[spot.holder])

    def join(self, way: Way, route: Route = lambda node, _: node) -> None:
        """Makes one of that way and the present one."""
        now = context.current()
        join = Join(masks.telling(way.mask, now.active), route)
        now.active = masks.union([way.mask, now.active])
        is_over = way.exit is Exit.RETURN and not self._has_closures
        doubtful: list[tuple[Spot | None, Any]] = []
        for spot in snapshots.changes(way.state):
            if self.survey.is_outside(spot.holder.of):
                self._require_a_memo(spot, way.state[spot.holder])
            elif spot.key is WHOLE:
                doubtful.append((None, spot))
            elif not (is_over and self.is_own(spot)) or spot == self.result:
                pair = way.state[spot.holder][spot.key], spot.get()
                spot.put(joined := self.joined(spot, join, *pair))
                kept = {*map(id, values.containers(joined))}
                doubtful += ((spot, x) for x in values.containers(pair) if id(x) not in kept)
        for holder, container in doubtful:
            self._require_unseen(holder, container, way)

    def joined(self, spot: Spot, join: Join, yes: Any, no: Any) -> Any:
        name, is_variable = self.name_of(spot), isinstance(spot.holder.of, CellType)
        try:
            if type(joined := join(yes, no, name)) is Partial and not is_variable:
                raise values.mismatch(name, *("unset" if x is MISSING else x for x in (yes, no)))
        except UsageError as error:
            if is_variable:
                return Unusable(error)
            raise context.refused(error.at_users_line()) from None
        return joined

    def _require_unseen(self, spot: Spot | None, what: Any, way: Way) -> None:
        """For a container that a ``spot`` now has a copy of, or else for one that has another
        length on each way. A variable through which that could be seen becomes unusable."""
        is_over = way.exit is Exit.RETURN
        if spot is None:
            names = self.names_for(what.holder.of)
            if (
                is_over
                and names is not None
                and self.result not in names
                and not self._has_closures
            ):
                return
            error = self.changing(what, "branch", way.state[what.holder])
            spoiled = None if names is None or (is_over and self.result in names) else names
        else:
            names = self.names_for(what)
            problem = f"which {type(what).__name__} {self.name_of(spot)} is depends on the data"
            error = KindError(problem, "Choose among tuples or arrays, or choose a copy.")
            is_unseen = names is not None and (is_over or not names)
            # A caller may have another name for what is not in a variable of this function.
            spoiled = ([] if is_unseen else [spot]) if self.is_own(spot) else None
        if spoiled is None:
            raise context.refused(error.at_users_line())
        for own in spoiled:
            own.put(Unusable(error))

    def changing(self, spot: Spot, statement: str, items: Any = ()) -> UsageError:
        """``items`` are those that a list has had besides."""
        advice = "Write into an array that the function makes or gets as an argument."
        if isinstance(spot.holder, snapshots.Irreversible):
            what = "an array that is no tensor, or advances an iterator or a random generator"
        elif self.survey.is_outside(spot.holder.of):
            what = f"{self.name_of(spot)} outside the function"
        else:
            what = f"the length or the keys of {self.name_of(spot)}"
            growing.note_growth(spot.holder.of, [*spot.holder.of, *items], self.look().tensors)
        return KindError(f"a compiled {statement} changes {what}", advice).at_users_line()

    def _require_a_memo(self, spot: Spot, other: Any) -> None:
        now = spot.holder.contents()
        if spot.key is not WHOLE:
            is_new = effects.is_a_memo(other[spot.key], now[spot.key])
        elif is_new := isinstance(now, Mapping) and other.keys() <= now.keys():
            pairs = ((other.get(key, MISSING), new) for key, new in now.items())
            is_new = all(old is new or effects.is_a_memo(old, new) for old, new in pairs)
        if not is_new:
            spot.holder.restore(other)
        effects.changed_in_a_body(self.changing(spot, "branch"), may_be_a_memo=is_new)


def optional(value: Any) -> Any:
    """For a result that is assigned to a name, which can hold ``None`` for some items."""
    last, noted = notes().optional, context.current().checks
    if last and value is last[0] and noted and noted[-1] is last[2]:
        noted.pop()
        return last[1]
    return value


def _as_failure(error: Exception) -> Failure | None:
    """``None`` unless Python too would surely raise it."""
    *_, (frame, _) = steps = [*traceback.walk_tb(error.__traceback__)]
    code = frame.f_code
    is_raised = (is_rewritten(code) and _is_a_raise(error)) or hasattr(error, "is_from_data")
    is_pythons = isinstance(error, ArithmeticError | LookupError | UnboundLocalError)
    if not is_raised and (
        isinstance(error, KindError) or not (is_pythons or type(error) is ValueError)
    ):
        return None
    own = (SourceLine(f.f_code.co_filename, n) for f, n in reversed(steps) if not is_tecgens(f))
    text = str(error.args[0]) if isinstance(error, UsageError) else str(error)
    text = text or type(error).__name__
    return Failure(type(error), text, str(next(own, "")))


def _is_a_raise(error: Exception) -> bool:
    last: Any = error.__traceback__
    while last.tb_next:
        last = last.tb_next
    return bool(dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS")
