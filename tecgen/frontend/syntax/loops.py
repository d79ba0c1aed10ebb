"""``for`` and ``while``. A loop runs as Python's does, until compiling its steps is better.

That is when data decide whether it goes on, or when it is long. If its steps cannot be compiled,
as when its counter indexes a list, one with a fixed count is unrolled after all.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tecgen.errors import LimitError
from tecgen.frontend.syntax import masks, walks
from tecgen.frontend.syntax.branches import Truth, truth
from tecgen.frontend.syntax.frames import Exit, Frame, Suite
from tecgen.frontend.syntax.notes import notes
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
        self._done, self._failures = 0, list[Exception]()
        self._is_unrolled = attempts.current().unrolls
        self._notes, self._site = notes(), turn.body and turn.body.__code__
        self._start = self._spent()

    def run(self, orelse: Suite | None) -> Exit | None:
        frame, first = self._frame, self._first
        try:
            with context.setting(catchers=()):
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
        signal = self._on_trial() if self._needs_a_trial() else self._in_python()
        while signal is None and self._going is not False:
            signal = self._compiled()
        return signal

    def _test(self) -> None:
        self._going = self._frame.attempt(lambda: self._turn.goes_on(self._done), self._first)

    def _in_python(self) -> Exit | None:
        """Until the loop ends, or its remaining steps are to be compiled."""
        while self._going is not False:
            if self._going is Exit.RAISED:
                return Exit.RAISED
            if self._is_due():
                break
            if signal := self._step():
                return signal
        return None

    def _on_trial(self) -> Exit | None:
        """The steps that show a loop to be long are taken back, so that none is compiled twice."""
        with Rewind(self._frame) as start:
            signal = self._in_python()
        if signal or self._going is False:
            return signal
        builds_data = not self._spent().since(self._start).tensors and start.has_grown()
        if builds_data or not start.is_possible():
            self._is_unrolled = True
            return self._in_python()
        start.go_back()
        self._done, self._going = 0, True
        return None

    def _step(self) -> Exit | None:
        frame, before = self._frame, None if self._is_unrolled else self._spent()
        if isinstance(self._going, WeakNumber):
            frame.look()
            stays, context.current().active = masks.split(self._going.node)
            frame.park(Exit.END)
            context.current().active = stays
        signal = frame.attempt(functools.partial(self._turn.step, self._done), self._first)
        self._done += 1
        self._notes.steps += 1
        if before:
            most = self._notes.costs.get(self._site, _Cost(0, 0))
            self._notes.costs[self._site] = _Cost(*map(max, self._spent().since(before), most))
        if (left := frame.resume(self._first, Exit.CONTINUE, signal)) is None:
            self._test()
        return left

    def _needs_a_trial(self) -> bool:
        if not self._site or self._going is not True or self._is_unrolled or self._is_due():
            return False
        length, each = self._turn.length, self._notes.costs.get(self._site)
        if length is None:
            return each is None or each.tensors > 0
        return each is None and length > _MAX_UNROLLED

    def _is_due(self) -> bool:
        if not self._site:
            return False
        has_exits = self._turn.length is None and len(self._frame.parked) > self._first
        if self._going is True and not has_exits:
            return not self._is_unrolled and self._is_long()
        if len(self._failures) > _MAX_PEELED:
            raise self._failures[-1]
        return True

    def _is_long(self) -> bool:
        length, each = self._turn.length, self._notes.costs.get(self._site)
        was_compiled = self._site in self._notes.hints
        # Even two dear steps are compiled, or a nest of such loops would double at each level.
        if each is None or (length is not None and length - self._done <= (2 if self._done else 1)):
            return False
        if not each.tensors:
            if length is not None and was_compiled:
                return bool(length * each.steps > _MAX_PYTHONS)
            return self._spent().since(self._start).steps > _MAX_PYTHONS
        if length is None and was_compiled:
            return True
        count = self._done + 1 if length is None else length
        return bool(count > _MAX_UNROLLED or count * each.tensors > _MAX_TENSORS)

    def _compiled(self) -> Exit | None:
        steps, failure = Steps(self._frame, self._turn, self._done, self._going), None
        with Rewind(self._frame) as start:
            try:
                signal = steps.compile(self._site, may_peel=not self._failures)
            except Exception as error:
                is_final = isinstance(error, LimitError) or attempts.current().has_learned
                if is_final or not start.is_possible():
                    raise context.refused(error)  # noqa: B904
                failure = error
        if failure:
            start.go_back()
            self._failures.append(failure)
            self._is_unrolled |= len(self._failures) > _MAX_PEELED
            return self._step() or self._in_python()
        self._notes.loops += 1
        if self._going is True:
            attempts.note_a_liberty(self._turn.length or 1)
        self._going, self._is_unrolled = steps.left_over > 0, True
        if steps.left_over:
            self._done = self._turn.length - steps.left_over
        return signal or self._in_python()

    def _spent(self) -> _Cost:
        """So far. A compiled loop is dear to compile, however few tensors it makes."""
        tensors = limits.tensors_made() + self._notes.loops * _MAX_TENSORS // 3
        return _Cost(tensors, self._notes.steps)


class _Cost(NamedTuple):
    tensors: int
    steps: int  # of Python's loops

    def since(self, earlier: _Cost) -> _Cost:
        return _Cost(self.tensors - earlier.tensors, self.steps - earlier.steps)
