"""The code by which an interrupted kernel tells which items it was working on, and in which loop.

Ctrl-C ends every loop early, and so leaves the test of a while loop true for the items that had not
finished. A ``Witness`` looks at those tests afterwards, so the loops themselves pay nothing.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from tecgen.codegen.cpu.native import as_pointer
from tecgen.codegen.hints import CpuBuilder
from tecgen.codegen.memory import Array, declare, flat_buffer
from tecgen.codegen.values import Value
from tecgen.ir import index as ix
from tecgen.ir.dtypes import BOOL
from tecgen.ir.graph import Branch, Loop, Program
from tecgen.ir.index import Index
from tecgen.runtime.interrupts import MAX_SIGHTINGS, Sighting, WatchField
from tecgen.transforms.items.statements import Repeat, Statement

_numbers: weakref.WeakKeyDictionary[Any, dict[Any, int]] = weakref.WeakKeyDictionary()


def can_be_interrupted(module: Any) -> bool:
    return getattr(module, "is_watched", False) and not (module.is_for_c or module.for_reading)


def _number_of(loop: Loop, module: Any) -> int:
    """Its place among the program's steps. A line could not serve: programs share kernels."""
    if module not in _numbers:
        steps = Program((), tuple(module.arguments)).all_steps
        _numbers[module] = {step: number for number, step in enumerate(steps)}
    return _numbers[module][loop]


class _Notebook:
    """Where the function ``f`` leaves sightings. There is a ``watch`` only if it is not 0."""

    def __init__(self, f: Any, watch: Any) -> None:
        self._f, self._watch = f, watch
        self._fields = f.integers("watch", as_pointer(watch))

    def is_stopped(self) -> Value:
        f = self._f
        stopped = f.variable(f.constant(False, BOOL))
        with f.when(f.integer(self._watch) > 0):
            stopped.value = f.atomic("load", self._place(WatchField.IS_STOPPED)) > 0
        return stopped.value  # type: ignore[no-any-return]

    def note(self, *sighting: Value | int) -> None:
        f = self._f
        count = f.atomic("add", self._place(WatchField.SIGHTED), 1)
        with f.when(count < MAX_SIGHTINGS):
            start = f.as_index(count) * len(Sighting._fields) + int(WatchField.SIGHTINGS)
            for n, x in enumerate(sighting):
                self._fields[start + n] = f.number(x) if isinstance(x, int) else x

    def _place(self, field: WatchField) -> Any:
        return self._fields.shifted(int(field)).address()


def unless_interrupted(module: Any) -> AbstractContextManager[None]:
    """Around a stage. An interrupted one leaves results unwritten, which no index may come from."""
    if not can_be_interrupted(module):
        return nullcontext()
    is_stopped = _Notebook(module.main, module.watch()).is_stopped()
    return module.main.when(~is_stopped)  # type: ignore[no-any-return]


@contextmanager
def stage_by_stage(module: Any, loop: Loop) -> Iterator[None]:
    """Around a loop that the entry function runs."""
    if isinstance(loop, Branch) or not can_be_interrupted(module):
        yield
        return
    f, number = module.main, _number_of(loop, module)
    notebook = _Notebook(f, module.watch())
    yield
    with f.when(notebook.is_stopped(), is_rare=True):
        notebook.note(number, 0, 0, -1)
        if loop.tests and len(shape := loop.results[0].shape) == 1:
            f.emit(declare(buffer := flat_buffer("tests", BOOL), module.pointer(loop.results[0])))
            tests = Array(f, buffer, BOOL, shape[0], shape, (1,))
            for item in f.loop(shape[0]):
                with f.when(tests[item]):
                    notebook.note(number, 1, f.number(item), f.number(item))


def _loops(statements: Sequence[Statement]) -> Iterator[Repeat]:
    """In the order in which they end."""
    for statement in statements:
        if isinstance(statement, Repeat):
            yield from _loops(statement.body)
            yield from [] if isinstance(statement.source, Branch) else [statement]


def _outermost(statements: Sequence[Statement]) -> Iterator[Repeat]:
    for statement in statements:
        if isinstance(statement, Repeat):
            yield from (
                _outermost(statement.body) if isinstance(statement.source, Branch) else [statement]
            )


def _has_one_test_for_an_item(loop: Repeat) -> bool:
    return loop.source.tests and len(loop.carries[0].shape) == loop.carries[0].varies


class Witness:
    """For the function of a chain, with ``width`` of the ``batch`` at a time."""

    def __init__(
        self, k: CpuBuilder, statements: Sequence[Statement], batch: Index | None, width: int
    ) -> None:
        self._k, self._batch, self._width, self._lanes = k, batch, width, k.lane(width)
        loops = [*_loops(statements)]
        self._is_needed = bool(loops) and can_be_interrupted(k.module)
        if not self._is_needed:
            return
        self._notebook = _Notebook(k, k.capture("watch", k.module.watch()))
        self._going = k.variable(~self._notebook.is_stopped())
        # Only the first number is a parameter, so that alike stages still share a function.
        self._first = _number_of(loops[0].source, k.module)
        self._first_number = k.integer(k.capture("loop", k.module.main.index(self._first)))
        for loop in filter(_has_one_test_for_an_item, loops):
            if not any(loop is x for x in statements):  # it may never be reached
                k.array(loop.carries[0])[self._at(loop)] = k.constant(False, BOOL)

    @functools.cached_property
    def _running(self) -> Array:
        """A copy of a loop's test. Indexing the test itself would keep it out of registers."""
        return self._k.scratch((self._width,), BOOL)

    def unless_stopped(self) -> AbstractContextManager[None]:
        return self._k.when(self._going.value) if self._is_needed else nullcontext()

    def after(self, statements: Sequence[Statement], first: Index) -> None:
        """They have just run for the items from ``first`` on."""
        if not self._is_needed or not (loops := [*_loops(statements)]):
            return
        with self._if_stopped(loops):
            for loop in _outermost(statements):
                self._note(self._number(loop), False, first, first + self._width - 1)
            self._note_running(*self._unfinished(loops), first)

    def after_regrouping(self, statements: Sequence[Statement], first: Index, last: Index) -> None:
        """They have run for the items from ``first`` to ``last``, in an order of their own."""
        if self._is_needed:
            with self._if_stopped([*_loops(statements)]):
                for loop in _outermost(statements):
                    self._note(self._number(loop), False, first, last)

    def after_refills(self, loop: Repeat, firsts: Iterator[Index]) -> None:
        """``firsts`` goes through the groups that waited for it. Items take lanes in order, so
        the first that have not finished were running, and the others had not begun."""
        if not self._is_needed:
            return
        k = self._k
        with self._if_stopped([loop]):
            inner = self._unfinished([*_loops(loop.body)])[0]
            number, left = (inner < 0).select(self._number(loop), inner), self._left()
            for first in firsts:
                self._running[self._lanes] = k.array(loop.carries[0])[self._lanes]
                self._note_running(number, left, first)

    @contextmanager
    def _if_stopped(self, loops: Sequence[Repeat]) -> Iterator[None]:
        work = sum(x.work * (x.count if isinstance(x.count, int) else 1) for x in loops)
        with self._k.when(~self._k.is_wanted(min(work, 1 << 30)), is_rare=True):
            self._going.value = self._k.constant(False, BOOL)
            yield

    def _unfinished(self, loops: Sequence[Repeat]) -> tuple[Value, Any]:
        """The number of the first whose test still holds, or -1. ``_running`` gets that test."""
        k = self._k
        number = k.variable(k.number(-1))
        self._running[self._lanes] = k.constant(False, BOOL)
        for loop in filter(_has_one_test_for_an_item, reversed(loops)):
            tests = k.array(loop.carries[0])[self._at(loop)]
            with k.when(tests.any()):
                number.value, self._running[self._lanes] = self._number(loop), tests
        return number.value, self._left()

    def _left(self) -> Any:
        return self._k.variable(self._k.number(self._width))

    def _note_running(self, number: Value, left: Any, first: Index) -> None:
        for lane in self._k.loop(self._width):
            with self._k.when(self._running[lane] & (left.value > 0)):
                left.value = left.value - 1
                self._note(number, True, first + lane, first + lane)

    def _note(self, number: Value, is_sure: bool, first: Index, last: Index) -> None:
        """The last item of the batch stands in for any past its end."""
        end = -1 if self._batch is None else self._batch - 1
        ends = (self._k.number(ix.minimum(x, end)) for x in (first, last))
        self._notebook.note(number, int(is_sure), *ends)

    def _number(self, loop: Repeat) -> Value:
        return self._first_number + (_number_of(loop.source, self._k.module) - self._first)

    def _at(self, loop: Repeat) -> tuple[Index, ...]:
        return (self._lanes,) * loop.carries[0].varies
