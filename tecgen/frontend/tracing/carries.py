"""Traces the body of a loop once, on a tree of carries that it must hand on unchanged in form."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from tecgen.compiler.trace import Check
from tecgen.errors import CarryShapeError, KindError, ShapeError, UsageError
from tecgen.frontend import trees
from tecgen.frontend.tensors import checks, context
from tecgen.frontend.tensors.numbers import ANY_INTEGER, Limits, WeakNumber, is_weak, limits_of
from tecgen.frontend.tensors.tensor import Tensor, is_scalar, node_of
from tecgen.frontend.tracing import tracer
from tecgen.ir import functions as fn, graph, loops, scalar
from tecgen.ir.dtypes import INT32, DType, is_integer
from tecgen.ir.graph import Node

_KINDS = "biufc"
# An integer that starts within these, and moves by small steps, cannot overflow in any lifetime.
_MODEST, _SMALL_STEP = (-(1 << 62), 1 << 62), 1 << 12


class Carries:
    """The leaves of ``init``. A Python number among them becomes what the body makes of it.

    The body is then traced again. Its own loops start from what they had become, or else each
    level of loops would double the work.
    """

    def __init__(self, init: Any, name: str, kind: str) -> None:
        self._init, self._name, self._kind = trees.mapped(lambda x: x, init), name, kind
        named = [(n, x) for n, x in trees.named_leaves(init, name) if tracer.is_value(x)]
        self.first = {name: tracer.node_of_value(x, name) for name, x in named}
        self._arrays = {name for name, x in named if not is_scalar(x)}
        self._numbers = {name: x for name, x in named if is_weak(x)}
        self._weak = {name: as_carried(limits_of(x)) for name, x in self._numbers.items()}
        outer = context.current()
        self.place, self._refusals = (outer.place, next(outer.loops)), len(outer.refusals)
        self._settled = outer.settled.setdefault(self.place, {})
        self._recalled = {name for name in self._numbers if name in self._settled}
        for name in self._recalled:
            if _rank(self._settled[name][0]) >= _rank(self.first[name].dtype):
                self._settle(name, *self._settled[name])

    def tree(self, nodes: Sequence[Node]) -> Any:
        def leaf(name: str, node: Node) -> Tensor:
            if name in self._weak:
                return WeakNumber(node, self._weak[name])
            return Tensor(node, name in self._arrays, is_row_major=True)

        return tracer.with_tensors(self._init, map(leaf, self.first, nodes))

    def entered(self, body: loops.Body) -> list[Node]:
        return [body.carry(x, f"{name} of a {self._kind}") for name, x in self.first.items()]

    def following(self, result: Any) -> list[Node] | None:
        """The next carries; or ``None`` if a number has changed, and the body must see that."""
        nodes, changes = [], dict[str, tuple[DType, Limits | None]]()
        for name, old, new in trees.paired(self._init, result, self._name, "the body's result"):
            if not tracer.is_value(old) or not tracer.is_value(new):
                if tracer.is_value(old) or tracer.is_value(new) or old != new:
                    shown = Tensor(self.first[name]) if name in self.first else old
                    raise trees.mismatch(name, shown, new, "the body's result")
                continue
            first, node = self.first[name], tracer.node_of_value(new, name)
            limits = as_carried(limits_of(new)) if is_weak(new) else None
            is_open = name in self._weak or name in self._recalled
            if limits and _rank(node.dtype) <= _rank(first.dtype):
                if self._weak.get(name) == _MODEST != limits and is_integer(first.dtype):
                    changes[name] = first.dtype, limits
                node = converted(new, first.dtype)
            elif is_open and not node.shape and _rank(node.dtype) >= _rank(first.dtype):
                is_same = (node.dtype, limits) == (first.dtype, self._weak.get(name))
                changes |= {} if is_same else {name: (node.dtype, limits)}
                first = node
            if (node.shape, node.dtype) != (first.shape, first.dtype):
                raise _changed(name, first, node)
            nodes.append(node)
        self._recalled, self._changes = set(), changes
        return None if changes else nodes

    def restart(self) -> None:
        """Outside the body, after ``following`` gave ``None``."""
        del context.current().refusals[self._refusals :]
        for name, change in self._changes.items():
            self._settle(name, *change)

    def _settle(self, name: str, dtype: DType, limits: Limits | None) -> None:
        self.first[name], self._settled[name] = (
            converted(self._numbers[name], dtype),
            (dtype, limits),
        )
        if limits is None:
            self._weak.pop(name, None)
        elif self._weak.get(name) != ANY_INTEGER:
            self._weak[name] = limits


def as_carried(limits: Limits) -> Limits:
    return _MODEST if max(map(abs, limits)) <= _MODEST[1] + _SMALL_STEP else ANY_INTEGER


def _rank(dtype: DType) -> int:
    return _KINDS.index("i" if dtype.kind == "u" else dtype.kind)


def converted(number: Any, dtype: DType) -> Node:
    """A Python number in another dtype, which it must fit."""
    if isinstance(number, WeakNumber):
        return node_of(number.fitted(dtype))
    if isinstance(number, int) and dtype.kind in "iu":
        scalar.const(number, dtype)
    return node_of(Tensor(tracer.node_of_value(number, "a number")).astype(dtype))


def _changed(name: str, first: Node, new: Node) -> UsageError:
    problem = f"{name} enters the body as {Tensor(first)}, but leaves it as {Tensor(new)}"
    if first.shape != new.shape:
        return CarryShapeError(problem, "A carry must keep its shape.")
    return KindError(problem, "Give it its first value in that dtype, or use .astype.")


class StepCounter:
    """One more carry, once a step asks for its number."""

    def __init__(self, body: loops.Body) -> None:
        self._body, self._carry = body, list[Node]()

    def number(self) -> Node:
        self._carry = self._carry or [self._body.carry(context.only_once())]
        return self._carry[0]

    @property
    def following(self) -> list[Node]:
        return [graph.filled((), scalar.load(x, ()) + 1) for x in self._carry]


class Faults:
    """Brings the checks out of a body, as one more carry: the first fault's code."""

    def __init__(self, body: loops.Body, noted: Sequence[Check]) -> None:
        self.carries: list[Node] = []
        self.following: list[Node] = []
        if noted:
            code, self._failures, _ = checks.combined(noted)
            self.carries.append(body.carry(graph.filled((), scalar.const(0, INT32))))
            earlier = scalar.load(self.carries[0], ())
            own = scalar.where(earlier > 0, earlier, graph.element(code, ()))
            if not any(check.codes.shape for check in noted):  # a sound step then only tests them
                are_sound = (scalar.equal(scalar.load(check.codes, ()), 0) for check in noted)
                own = fn.RESCUE(functools.reduce(operator.and_, are_sound), earlier, own)
            self.following.append(graph.filled((), own))

    def unless_found(self, going: Node) -> Node:
        """A search that has run off the end of an array would otherwise never stop."""
        for code in self.following:
            is_sound = scalar.equal(scalar.load(code, ()), 0)
            return graph.filled((), scalar.load(going, ()) & is_sound)
        return going

    def note(self, results: Sequence[Node]) -> None:
        for code in results:
            context.current().checks.append(Check(code, self._failures))


def require_function(function: Callable[..., Any], name: str) -> None:
    if not callable(function):
        raise KindError(f"{name} must be a function, not {function!r}")


def as_condition(value: Any, name: str) -> Node:
    if not tracer.is_value(value):
        raise KindError(f"{name} must be one truth value, not {trees.described(value)}")
    node = tracer.node_of_value(value, name)
    if node.shape:
        advice = "Reduce it with .any() or .all(), or map the whole with tg.vmap."
        raise ShapeError(f"{name} must be one truth value, not {Tensor(node)}", advice)
    return node_of(Tensor(node).astype(bool))
