"""Counts the steps of a loop that need no tests, and emits them, in vectors if they can be."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Sequence

from tecgen.codegen.expressions import Point
from tecgen.codegen.stage_builder import StageBuilder
from tecgen.codegen.updates import write
from tecgen.codegen.values import Value, shuffle
from tecgen.ir import index as ix, scalar
from tecgen.ir.dtypes import BOOL
from tecgen.ir.index import Index
from tecgen.ir.scalar import Load, Scalar
from tecgen.transforms.items.affine import MAX_NUMBER
from tecgen.transforms.items.folding import COMBINERS
from tecgen.transforms.items.statements import Write
from tecgen.transforms.items.sweeps import StepRange

# Ctrl-C is noticed after so many.
_MAX_STEPS = 1 << 16


class SweepWriter:
    """``known`` has the values that were computed before the loop."""

    def __init__(
        self, k: StageBuilder, sweep: StepRange, at: Point, known: dict[Scalar, Value]
    ) -> None:
        self._k, self._sweep, self._at, self._known = k, sweep, at, dict(known)

    def run(self, left: Value | None) -> Value:
        """Take as many steps as can be, of at most ``left``. Returns their number."""
        k, sweep, width = self._k, self._sweep, self._sweep.width
        is_modest = k.constant(True, BOOL)
        for number, symbol in sweep.symbols.items():
            value = k.evaluate_into(self._known, number, self._at)
            k.define(symbol, value.parts[0])
            is_modest &= k.is_within(value + MAX_NUMBER, 2 * MAX_NUMBER)
        limit = self._steps_of(sweep.going) + 1 if left is None else left
        taken = k.variable(k.number(0))
        with k.when(is_modest & (limit >= (1 if sweep.may_overrun else width))):
            each = (map(self._steps_of, ways) for ways in sweep.requirements)
            safe = _least([self._steps_of([]), *(functools.reduce(Value.maximum, x) for x in each)])
            if sweep.may_overrun:
                steps = safe.masked(2**64 - width).minimum(limit)
            else:
                steps = safe.minimum(limit).masked(2**64 - width)
            taken.value, goes_on = self._take(steps)
            for counter, pace in sweep.counters.items():
                self._set(counter, self._known[counter] + taken.value * pace)
            if sweep.flag:
                self._set(sweep.flag, (taken.value < limit) & goes_on)
        return taken.value

    def _steps_of(self, conditions: Sequence[Index]) -> Value:
        """The number of steps before one of them is negative."""
        k, step = self._k, self._sweep.step
        steps = k.number(_MAX_STEPS)
        for condition in conditions:
            first, pace = (
                k.number(ix.substitute(condition, {**self._at, step: 0})),
                ix.stride(condition, step),
            )
            assert isinstance(pace, int)
            if pace < 0:
                within = first if pace == -1 else first / -pace
                steps = steps.minimum(within + 1)
            steps = (first >= 0).select(steps, 0)
        return steps

    def _take(self, steps: Value) -> tuple[Value, Value]:
        """How many of them were taken, and whether the tests held in the last."""
        k, sweep, width = self._k, self._sweep, self._sweep.width
        neutrals = [
            k.constant(scalar.identity(x.reducer, x.term.dtype), x.term.dtype, width)
            for x in sweep.totals
        ]
        totals, first = [*map(k.variable, neutrals)], k.variable(k.number(0))
        goes_on = k.variable(k.constant(True, BOOL))
        with k.repeat(going := k.variable(steps > 0)):
            step = k.as_index(first.value) + k.lane(width)
            at, known = {**self._at, sweep.step: step}, dict(self._known)
            value_of = functools.partial(k.evaluate_into, known, at=at)
            tests = [k.constant(False, BOOL), *((~value_of(x)).any() for x in sweep.usual)]
            with k.when(functools.reduce(operator.or_, tests), is_rare=True):
                going.value = k.constant(False, BOOL)
            with k.otherwise():
                self._act(at, value_of)
                if sweep.tests:
                    goes_on.value = functools.reduce(operator.and_, map(value_of, sweep.tests))
                for own, total, neutral in zip(sweep.totals, totals, neutrals, strict=True):
                    term = value_of(own.term)
                    if sweep.may_overrun:
                        term = (k.number(step) < steps).select(term, neutral)
                    total.value = _combiner(own.reducer)(total.value, term)
                self._hand_on(value_of)
                first.value = first.value + width
                going.value = (first.value < steps) & goes_on.value
        for own, total in zip(sweep.totals, totals, strict=True):
            combine = _combiner(own.reducer)
            before = k.evaluate(own.carry, self._at)
            self._set(own.carry, combine(before, total.value.across_lanes(combine)))
        return first.value.minimum(steps), goes_on.value

    def _act(self, at: Point, value_of: Callable[[Scalar], Value]) -> None:
        k = self._k
        for action in self._sweep.actions:
            if isinstance(action, Write):
                write(k, k.array(action.tensor), action.operands, action.combiner, at, value_of)
            else:
                value_of(action)

    def _hand_on(self, value_of: Callable[[Scalar], Value]) -> None:
        latest = self._sweep.latest
        for carry, value in zip(latest, [*map(value_of, latest.values())], strict=True):
            self._set(carry, value if value.lanes == 1 else shuffle([value], [value.lanes - 1]))

    def _set(self, carry: Load, value: Value) -> None:
        indices = tuple(ix.substitute(index, self._at) for index in carry.indices)
        self._k.array(carry.tensor)[indices] = value


def _least(values: Iterable[Value]) -> Value:
    return functools.reduce(Value.minimum, values)


def _combiner(reducer: scalar.Reducer) -> Callable[[Value, Value], Value]:
    combine = COMBINERS[reducer].vector
    assert combine
    return combine
