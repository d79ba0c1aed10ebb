"""``for`` and ``while``. A loop runs as Python's does, until compiling its steps is better.

That is when data decide whether it goes on, or when it is long. If its steps cannot be compiled,
as when its counter indexes a list, one with a fixed count is unrolled after all.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

from tecgen.errors import LimitError
from tecgen.frontend.syntax import masks, walks
from tecgen.frontend.syntax.branches import Truth, truth
from tecgen.frontend.syntax.frames import Exit, Frame, Suite
from tecgen.frontend.syntax.steps import Rewind, Steps, Turn
from tecgen.frontend.tensors import context, limits
from tecgen.frontend.tensors.numbers import WeakNumber
from tecgen.frontend.tracing import attempts

# Unrolling finds the zeros of small matrices. It pays for so many steps and tensors at most.
_MAX_UNROLLED, _MAX_TENSORS = 8, 1500
# A loop that makes no tensor is left to Python for so many steps, with those of the loops in it.
_MAX_PYTHONS = 20_000
# The first steps may differ from the rest, as when a name starts as None.
_MAX_PEELED = 2
_DUE = cast(Exit, object())  # in place of a signal: the remaining steps are to be compiled


def for_(frame: Frame, iterable: Any, body: Suite, orelse: Suite | None) -> Exit | None:
    if (walk := walks.counted(iterable)) is None or not context.is_tracing():
        return _Driver(frame, _drawing(iter(iterable), body)).run(orelse)
    length = walks.as_number(walk.length)
    if now := walk.length_now:
        turn = Turn(lambda k: truth(k < now()), lambda k: body(walk.item(k)), body)
        return _Driver(frame, turn).run(orelse)
    end = None if walk.length is walks.MAX_STEPS else walk.length
    turn = Turn(lambda k: truth(k < length), lambda k: body(walk.item(k)), body, end)
    return _Driver(frame, turn).run(orelse)


def while_(
    frame: Frame, test: Callable[[], Truth], body: Suite, orelse: Suite | None
) -> Exit | None:
    turn = Turn(lambda _: test(), lambda _: body(), body if context.is_tracing() else None)
    return _Driver(frame, turn).run(orelse)


def _drawing(items: Iterator[Any], body: Suite) -> Turn:
    drawn: list[Any] = []

    def has_next(_: int) -> bool:
        drawn.extend(itertools.islice(items, 1))
        return bool(drawn)

    return Turn(has_next, lambda _: body(drawn.pop()), None)


class _Driver:
    def __init__(self, frame: Frame, turn: Turn) -> None:
        self._frame, self._turn, self._first = frame, turn, len(frame.parked)
        self._done, self._failures, self._is_unrolled = (
            0,
            list[Exception](),
            attempts.current().unrolls,
        )
        self._learned, self._start = context.current().learned, _spent()
        self._site = turn.body and turn.body.__code__

    def run(self, orelse: Suite | None) -> Exit | None:
        frame, first = self._frame, self._first
        try:
            signal = frame.resume(first, Exit.END, self._steps())
        except LimitError:
            if not self._failures:
                raise
            raise self._failures[-1] from None
        # A break in the `else` is that of a loop around this one.
        frame.parked += [way._replace(exit=Exit.END) for way in frame.take(first, Exit.BREAK)]
        if signal is None and orelse:
            return frame.resume(first, Exit.END, frame.attempt(orelse, first))
        return frame.resume(first, Exit.END, None if signal is Exit.BREAK else signal)

    def _steps(self) -> Exit | None:
        self._test()
        outcome = self._on_trial() if self._needs_a_trial() else self._in_python()
        while outcome is _DUE:
            outcome = self._compiled()
        return outcome

    def _test(self) -> None:
        self._going = self._frame.attempt(lambda: self._turn.goes_on(self._done), self._first)

    def _in_python(self) -> Exit | None:
        while self._going is not False:
            if self._going is Exit.RAISED:
                return Exit.RAISED
            if signal := _DUE if self._is_due() else self._step():
                return signal
        return None

    def _on_trial(self) -> Exit | None:
        """The steps that show a loop to be long are taken back, so that none is compiled twice."""
        with Rewind(self._frame) as start:
            outcome = self._in_python()
        if outcome is _DUE and start.is_possible():
            start.go_back()
            self._done, self._going = 0, True
        elif outcome is _DUE:
            self._is_unrolled = True
            return self._in_python()
        return outcome

    def _step(self) -> Exit | None:
        frame, before = self._frame, _spent()
        if isinstance(self._going, WeakNumber):
            frame.look()
            stays, context.current().active = masks.split(self._going.node)
            frame.park(Exit.END)
            context.current().active = stays
        signal = frame.attempt(functools.partial(self._turn.step, self._done), self._first)
        self._done += 1
        self._learned["steps"] = self._learned.get("steps", 0) + 1
        most = self._learned.get(("cost", self._site), _Cost(0, 0))
        self._learned["cost", self._site] = _Cost(*map(max, _spent().since(before), most))
        if (left := frame.resume(self._first, Exit.CONTINUE, signal)) is None:
            self._test()
        return left

    def _needs_a_trial(self) -> bool:
        length, each = self._turn.length, self._learned.get(("cost", self._site))
        if not self._site or self._going is not True or self._is_unrolled or self._is_due():
            return False
        return length > 2 and not each if length else not each or bool(each.tensors)

    def _is_due(self) -> bool:
        length, each = self._turn.length, self._learned.get(("cost", self._site))
        if not self._site:
            return False
        if self._going is not True or (length is None and len(self._frame.parked) > self._first):
            if len(self._failures) > _MAX_PEELED:
                raise self._failures[-1]
            return True
        if self._is_unrolled or not each or (length or 3) <= 2:
            return False
        was_long = ("plan", self._site) in self._learned
        if not each.tensors:
            steps = (
                length * each.steps if length and was_long else _spent().since(self._start).steps
            )
            return bool(steps > _MAX_PYTHONS)
        if length is None and was_long:
            return True
        count = length or self._done + 1
        return bool(count > _MAX_UNROLLED or count * each.tensors > _MAX_TENSORS)

    def _compiled(self) -> Exit | None:
        steps, failure = Steps(self._frame, self._turn, self._done, self._going), None
        with Rewind(self._frame) as start:
            try:
                signal = steps.compile(("plan", self._site), may_peel=not self._failures)
            except Exception as error:
                is_final = (
                    isinstance(failure := error, LimitError) or attempts.current().has_learned
                )
                if is_final or not start.is_possible():
                    raise context.refused(error)  # noqa: B904
        if failure:
            start.go_back()
            self._failures.append(failure)
            self._is_unrolled |= len(self._failures) > _MAX_PEELED
            return self._step() or self._in_python()
        self._learned["loops"] = self._learned.get("loops", 0) + 1
        if self._going is True:
            attempts.note_a_liberty(self._turn.length or 1)
        if not steps.left_over:
            return signal
        self._done, self._is_unrolled = self._turn.length - steps.left_over, True
        return self._in_python()


class _Cost(NamedTuple):
    tensors: int
    steps: int  # of Python's loops

    def since(self, earlier: _Cost) -> _Cost:
        return _Cost(self.tensors - earlier.tensors, self.steps - earlier.steps)


def _spent() -> _Cost:
    """So far. A compiled loop is dear to compile, however few tensors it makes."""
    learned = context.current().learned
    tensors = limits.tensors_made() + learned.get("loops", 0) * _MAX_TENSORS // 3
    return _Cost(tensors, learned.get("steps", 0))
