"""``if``, and the expressions that evaluate only some of their operands."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tecgen.errors import ShapeError, UsageError
from tecgen.frontend import trees
from tecgen.frontend.syntax import masks, values
from tecgen.frontend.syntax.frames import Exit, Frame, Route, Suite
from tecgen.frontend.syntax.growing import Growing
from tecgen.frontend.tensors import constants, context
from tecgen.frontend.tensors.numbers import WeakNumber, of_size
from tecgen.frontend.tensors.sizes import Size, are_equal
from tecgen.frontend.tensors.tensor import Tensor, node_of
from tecgen.frontend.tracing import snapshots, tracer
from tecgen.frontend.tracing.branches import skipping
from tecgen.ir import origins
from tecgen.ir.dtypes import BOOL
from tecgen.ir.graph import Node

Truth = bool | WeakNumber
Thunk = Callable[[], Any]


def truth(value: Any) -> Truth:
    """``bool(value)``, which may come at run time."""
    value = value.length if type(value) is Growing else value
    if isinstance(value, Size) and are_equal(value, 0) is None:
        value = of_size(value.index)
    if not isinstance(value, Tensor) or not context.is_tracing():
        return bool(value)
    if any(size != 1 for size in value.extents):
        problem = f"the truth value of an array is ambiguous, and this is {value}"
        raise ShapeError(problem, "Use .any() or .all().").at_users_line()
    x = Tensor(tracer.node_of_value(value, "a condition"))
    node = node_of(x[(0,) * x.ndim].astype(BOOL, copy=False) if x.ndim else x.astype(BOOL, False))
    known = constants.value_of(node)
    return WeakNumber(node) if known is None else bool(known)


def not_(test: Truth) -> Truth:
    return WeakNumber(values.negated(test.node)) if isinstance(test, WeakNumber) else not test


def branch(frame: Frame, test: Truth, yes: Suite, no: Suite | None) -> Exit | None:
    if not isinstance(test, WeakNumber):
        return yes() if test else no and no()
    frame.look()
    return _both_ways(frame, test.node, yes, no)


def _both_ways(frame: Frame, condition: Node, yes: Suite, no: Suite | None) -> Exit | None:
    now, first, before = context.current(), len(frame.parked), frame.survey.snapshot()
    now.active, other = masks.split(condition)
    arms = [_Arm(frame, before).traced(yes)]
    frame.park(arms[0].signal or Exit.END)
    frame.restore(before)
    now.active = other
    arms.append(_Arm(frame, before).traced(no or (lambda: None)))
    if arms[0].signal or arms[1].signal:
        return frame.resume(first, Exit.END, arms[1].signal)
    (way,) = frame.take(first, Exit.END)
    frame.join(way, _route([arms[1].moved, arms[0].moved]))
    return None


def _route(moved: Sequence[dict[Node, Node]]) -> Route:
    return lambda node, is_first: moved[is_first].get(node, node)


class _Arm:
    """One that only computes values is skipped where no item takes it, if that pays."""

    def __init__(self, frame: Frame, before: snapshots.Snapshot) -> None:
        self._frame, self._before = frame, before
        self.moved: dict[Node, Node] = {}

    def traced(self, block: Suite) -> _Arm:
        now, since = context.current(), origins.next_serial()
        mask, count = now.active, len(now.checks)
        with context.journal() as written:
            self.signal: Exit | None = self._frame.attempt(block)
        if mask and now.active is mask and all(storage.serial > since for storage in written):
            nodes = [*self._results(), *(check.codes for check in now.checks[count:])]
            self.moved = dict(zip(nodes, skipping(mask, since, nodes), strict=True))
            now.checks[count:] = (x._replace(codes=self.moved[x.codes]) for x in now.checks[count:])
        return self

    def _results(self) -> list[Node]:
        spots = (x for x in snapshots.changes(self._before) if x.key is not snapshots.WHOLE)
        nodes = []
        for leaf in (x for spot in spots for x in trees.leaves(spot.get())):
            try:
                nodes += [tracer.node_of_value(leaf, "")] if isinstance(leaf, Tensor) else []
            except UsageError:  # it will be unusable
                continue
        return nodes


def choice(test: Truth, yes: Thunk, no: Thunk, is_pure: bool = False) -> Any:
    """``yes() if test else no()``. Pure operands change nothing of Python's state."""
    if not isinstance(test, WeakNumber):
        return yes() if test else no()
    frame, condition = Frame(), test.node
    frame.code = yes, no
    if not is_pure:
        frame.look()
    arms = (lambda: frame.result.put(yes())), (lambda: frame.result.put(no()))
    return frame.finished(_both_ways(frame, condition, *arms), "the value")


def and_(first: Any, second: Thunk, is_pure: bool = False) -> Any:
    return choice(truth(first), second, lambda: first, is_pure)


def or_(first: Any, second: Thunk, is_pure: bool = False) -> Any:
    return choice(truth(first), lambda: first, second, is_pure)
