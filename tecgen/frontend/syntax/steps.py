"""Compiles the remaining steps of a loop. What they carry is found by tracing them.

Each pass assumes that some variables and some tensors change, and sees which do. It is taken back,
and the next assumes more, until one finds nothing new.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from tecgen.compiler.trace import Check
from tecgen.errors import KindError, OptionError, RangeError, ShapeError
from tecgen.frontend.syntax import masks, values, walks
from tecgen.frontend.syntax.branches import Truth
from tecgen.frontend.syntax.carried import Carried
from tecgen.frontend.syntax.carrier import Carrier, flag
from tecgen.frontend.syntax.forecasts import Forecast, Unsettled
from tecgen.frontend.syntax.frames import Exit, Frame, Suite, Way
from tecgen.frontend.syntax.notes import notes
from tecgen.frontend.tensors import checks, constants, context
from tecgen.frontend.tensors.numbers import WeakNumber, limits_of
from tecgen.frontend.tensors.sizes import as_index
from tecgen.frontend.tracing import snapshots
from tecgen.frontend.tracing.branches import while_active
from tecgen.frontend.tracing.captures import MISSING
from tecgen.frontend.tracing.carries import Faults
from tecgen.ir import graph, index as ix, loops, scalar
from tecgen.ir.dtypes import INT64
from tecgen.ir.graph import Loop, Node, Program, While
from tecgen.transforms.lowering.loops import prune

_MAX_PASSES = 24
_MAX_FORESEEN = 500  # the steps that are run while tracing, to see whether a check will fail
_MAX_FORESEEN_IN_A_NEST = 5000
_FEW_STEPS = 1024  # its gradient can keep every one of so many


class Turn(NamedTuple):
    """The test before step ``k`` of a loop, and that step. One with no ``body`` is never compiled,
    and a ``while`` has no ``length``."""

    goes_on: Callable[[Any], Truth]
    step: Callable[[Any], Exit | None]
    body: Suite | None
    length: Any = None


class Rewind:
    """Can take back what is traced within."""

    def __init__(self, frame: Frame) -> None:
        self._frame, self._now = frame, context.current()
        self.captures = frame.look()
        self._state, self._effects = frame.survey.snapshot(), notes().effects
        now, self._journal = self._now, context.journal()
        lists = now.checks, now.refusals, now.warnings, now.not_negative, now.hazards
        self._lengths = [(own, len(own)) for own in (*lists, now.transcript.messages)]
        self._kept = now.active, now.aliases, [*frame.parked]
        self._outer_journals = [(own, len(own)) for own in now.journals]

    def __enter__(self) -> Self:
        self._written = self._journal.__enter__()
        return self

    def __exit__(self, *_: Any) -> None:
        self._journal.__exit__(None, None, None)

    def is_possible(self) -> bool:
        has_effects = notes().effects != self._effects
        return not has_effects and snapshots.can_be_restored(self._state)

    def has_grown(self) -> bool:
        """Whether a container has another length."""
        return any(spot.key is snapshots.WHOLE for spot in snapshots.changes(self._state))

    def go_back(self, keeps_notes: bool = False) -> None:
        for storage, earlier in self._written.items():
            # An object that outlives a step may hold a newer one, which must not seem unwritten.
            if storage.serial < self._written.since:
                vars(storage).update(earlier, _cells={**earlier["_cells"]})
        for journal, length in self._outer_journals:
            while len(journal) > length:
                journal.popitem()
        snapshots.restore(self._state)
        self._now.active, self._now.aliases, self._frame.parked[:] = self._kept
        for own, length in () if keeps_notes else self._lengths:
            del own[length:]


class Steps:
    """``going`` is the test of the first of them, which has the number ``done``."""

    def __init__(self, frame: Frame, turn: Turn, done: int, going: Truth) -> None:
        self._frame, self._turn, self._done, self._going = frame, turn, done, going
        self._most = walks.MAX_STEPS if turn.length is None else limits_of(turn.length)[1]
        self.left_over = 0  # the last steps, which do not make up a period

    def compile(self, key: Hashable, may_peel: bool) -> Exit | None:
        hints, plan = notes().hints, None
        for _ in range(_MAX_PASSES):
            with Rewind(self._frame) as start:
                plan = plan or Forecast(self._frame, start.captures, hints.get(key), may_peel)
                try:
                    finish = self._traced(plan)
                except Unsettled:
                    finish = None
            if not start.is_possible():
                raise KindError("a compiled loop has effects outside the function").at_users_line()
            start.go_back(keeps_notes=finish is not None)
            if finish:
                hints[key] = plan.hints()
                return finish()
        raise KindError("the types of this loop's variables never settle").at_users_line()

    def _is_a_scan(self, plan: Forecast) -> bool:
        length = self._turn.length
        if length is None or isinstance(length, WeakNumber) or plan.has_exits:
            return False
        return plan.period == 1 or (isinstance(length, int) and length - self._done >= plan.period)

    def _traced(self, plan: Forecast) -> Callable[[], Exit | None]:
        """One pass. What it returns gives the loop's results to the frame."""
        frame, firsts = self._frame, plan.flushed()
        body = Carrier(None if self._is_a_scan(plan) else while_active(_as_node(self._going)))
        counter = body.carry(graph.filled((), scalar.const(self._done, INT64)))
        with context.inside(body.going, self._turn.body, may_write=True) as noted:
            everyone, first = context.current().active, len(frame.parked)
            carried = Carried(plan, body, firsts)
            with context.journal() as written:
                more = self._period(plan, body, counter, first)
            ways = frame.take(first, *Exit)
            if not body.going and (more is False or ways[1:] or ways[0].mask is not everyone):
                plan.has_exits = True
                raise Unsettled
            ends = _Ends(body, ways, carried.phases(ways, more is not False), everyone)
            for way in reversed(ways):
                frame.go_on(way) if way is ways[-1] else frame.join(way)
            carried.leave(written, is_sure=self._going is True)
        limit = body.ever(_beyond_our_limits(noted)) if self._may_be_unrolled(noted) else None
        results = self._closed(body, counter, plan.period, more, faults := Faults(body, noted))
        if limit and _is_surely_set(results[limit]):
            raise KindError(
                "a step of this loop needs Python's own integers or slices"
            ).at_users_line()
        is_endless = self._going is True and self._is_endless

        def finish() -> Exit | None:
            constants.defer(results.values())
            faults.note([results[x] for x in faults.carries])
            carried.finish(results, {n: results[x] for n, x in ends.phases.items()})
            return ends.finish(frame, results, is_endless)

        return finish

    def _may_be_unrolled(self, noted: Sequence[Check]) -> bool:
        length = self._turn.length
        return isinstance(length, int) and length <= _MAX_FORESEEN and any(map(_is_ours, noted))

    def _period(self, plan: Forecast, body: Carrier, counter: Node, first: int) -> Any:
        """Parks every way. Returns the mask of those that go on, or ``False``."""
        frame, turn, self._is_endless = self._frame, self._turn, True
        around = None if body.going else first
        for phase in range(plan.period):
            k = self._number(counter, phase, is_stopped_late=bool(body.going))
            signal = frame.resume(
                first, Exit.CONTINUE, frame.attempt(functools.partial(turn.step, k), around)
            )
            test: Any = True
            if body.going and signal is None:
                following = WeakNumber(_plus(counter, phase + 1), (0, walks.MAX_STEPS))
                test = frame.attempt(functools.partial(turn.goes_on, following))
                self._is_endless &= test is True
            if signal or test is False or test is Exit.RAISED:
                frame.park(signal or test or Exit.END)
                return False
            if phase < plan.period - 1 and test is not True:
                frame.look()
                stays, context.current().active = masks.split(test.node)
                frame.park(Exit.END)
                context.current().active = stays
        frame.park(Exit.END)
        return while_active(_as_node(test))

    def _number(self, counter: Node, phase: int, is_stopped_late: bool) -> Any:
        """An item that has stopped may see more steps, and must keep within the limits too."""
        last = max(self._most - 1, self._done)
        k = WeakNumber(
            _plus(counter, phase), (self._done, walks.MAX_STEPS if is_stopped_late else last)
        )
        return walks.clamped(k, self._done, last)

    def _closed(
        self, body: Carrier, counter: Node, period: int, more: Any, faults: Faults
    ) -> Mapping[Node, Node]:
        for old, new in zip(faults.carries, faults.following, strict=True):
            body.hand_on(old, new, for_all=True)
        if not body.going:
            body.hand_on(counter, _plus(counter, period))
            steps = ix.maximum(as_index(self._turn.length) - self._done, 0)
            self.left_over = ix.estimate(steps % period)
            return body.scanned(steps // period)
        body.hand_on(body.going, faults.unless_found(more or flag(False)), for_all=True)
        # One counter for all items lets the loops within read whole vectors.
        has_loops = any(isinstance(x, Loop) for x in loops.made_since(body.since, body.following))
        body.hand_on(counter, _plus(counter, period), for_all=has_loops)
        most = ix.ceil_div(max(self._most - self._done, 0), period)
        return body.repeated(most if 0 < most <= _FEW_STEPS else None)


def _is_ours(check: Check) -> bool:
    """Whether it may fail where Python would not, as for an integer beyond 64 bits."""
    return any(failure.kind in (RangeError, OptionError, ShapeError) for failure in check.failures)


def _beyond_our_limits(noted: Sequence[Check]) -> Node:
    code = checks.combined([*filter(_is_ours, noted)]).codes
    return graph.filled((), scalar.load(code, ()) > 0)


def _is_surely_set(result: Node) -> bool:
    """Whether a flag of a loop needs no data, is quick to find out, and is true."""
    program = prune(Program((), (result,)).with_constants())
    if _steps_in(program) > _MAX_FORESEEN_IN_A_NEST:
        return False
    return bool(constants.value_of(program.outputs[0], is_needed=True))


def _steps_in(program: Program) -> float:
    """Of all its loops. One with no known end is taken to go through the bits of an integer."""
    total = 0.0
    for loop in program.loops:
        most = isinstance(loop, While) and loop.most_steps
        count = most or 64 if loop.count is None else ix.estimate(loop.count)
        total += count * max(1, _steps_in(loop.body))
    return total


def _as_node(test: Truth) -> Node:
    return test.node if isinstance(test, WeakNumber) else flag(test)


def _plus(counter: Node, step: int) -> Node:
    return graph.filled((), scalar.load(counter, ()) + step) if step else counter


class _Ends:
    """Notes how each item has left the loop."""

    def __init__(
        self, body: Carrier, ways: Sequence[Way], phases: Sequence[int], everyone: masks.Mask
    ) -> None:
        def noted(chosen: Sequence[Way]) -> Node | None:
            return body.ever(masks.union(way.mask for way in chosen)) if chosen else None

        self._broke, self._returned = (
            noted([way for way in ways if way.exit is exit]) for exit in (Exit.BREAK, Exit.RETURN)
        )
        self.phases = {
            phase: body.ever(
                masks.union(w.mask for w, n in zip(ways, phases, strict=True) if n == phase)
            )
            for phase in {*phases} - {0}
        }
        self._raised, sound = None, masks.union(way.mask for way in ways) if ways else flag(False)
        if sound and everyone and sound is not everyone:
            has_raised = scalar.load(everyone, ()) & ~scalar.load(sound, ())
            self._raised = body.ever(graph.filled((), has_raised))

    def finish(self, frame: Frame, results: Mapping[Node, Node], is_endless: bool) -> Exit | None:
        now = context.current()
        if self._raised:
            now.active = masks.split(results[self._raised])[1]
        if self._returned:
            frame.result.put(values.opened(frame.result.get(), MISSING)[0])
            if is_endless and not self._broke:
                return Exit.RETURN
        for exit, taken in ((Exit.RETURN, self._returned), (Exit.BREAK, self._broke)):
            if taken:
                now.active, others = masks.split(results[taken])
                frame.park(exit)
                frame.result.put(MISSING)
                now.active = others
        return None
