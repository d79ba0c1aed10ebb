"""Traces the body of a loop once, on a tree of carries that it must hand on unchanged in form."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tecgen.errors import CarryShapeError, KindError, ShapeError, UsageError
from tecgen.frontend import trees
from tecgen.frontend.tensors import checks, context
from tecgen.frontend.tensors.numbers import WeakNumber
from tecgen.frontend.tensors.tensor import Tensor, is_number, node_of
from tecgen.frontend.tracing import tracer
from tecgen.ir import graph, loops, scalar
from tecgen.ir.dtypes import INT32, DType, is_integer
from tecgen.ir.graph import Node

_KINDS = "biufc"


class Carries:
    """The leaves of ``init``. A Python number among them takes the dtype that the body gives it."""

    def __init__(self, init: Any, name: str, kind: str) -> None:
        self._init, self._name, self._kind = trees.mapped(lambda x: x, init), name, kind
        named = [(n, x) for n, x in trees.named_leaves(init, name) if tracer.is_value(x)]
        self.first = {name: tracer.node_of_value(x, name) for name, x in named}
        self._open = {n for n, x in named if isinstance(x, WeakNumber) or is_number(x)}
        self._open -= {n for n in self._open if self.first[n].dtype.kind == "b"}

    def tree(self, nodes: Sequence[Node]) -> Any:
        pairs = zip(self.first, nodes, strict=True)
        leaves = (WeakNumber(x) if n in self._open else Tensor(x) for n, x in pairs)
        return tracer.with_tensors(self._init, leaves)

    def entered(self, body: loops.Body) -> list[Node]:
        return [body.carry(x, f"{name} of a {self._kind}") for name, x in self.first.items()]

    def following(self, result: Any) -> list[Node] | None:
        """The next carries; or ``None`` if a number got its dtype, and the body must see that."""
        nodes, settled = [], False
        for name, old, new in trees.paired(self._init, result, self._name, "the body's result"):
            if not tracer.is_value(old) or not tracer.is_value(new):
                if tracer.is_value(old) or tracer.is_value(new) or old != new:
                    shown = Tensor(self.first[name]) if name in self.first else old
                    raise trees.mismatch(name, shown, new, "the body's result")
                continue
            first, node = self.first[name], tracer.node_of_value(new, name)
            is_weak = isinstance(new, WeakNumber) or is_number(new)
            if is_weak and _rank(node.dtype) <= _rank(first.dtype):
                node = converted(node, first.dtype)
            elif name in self._open and _rank(node.dtype) >= _rank(first.dtype):
                settled |= node.dtype != first.dtype
                first = self.first[name] = converted(first, node.dtype)
                if not is_weak:
                    self._open.remove(name)
            if (node.shape, node.dtype) != (first.shape, first.dtype):
                raise _changed(name, first, node)
            nodes.append(node)
        return None if settled else nodes


def _rank(dtype: DType) -> int:
    return _KINDS.index("i" if dtype.kind == "u" else dtype.kind)


def converted(node: Node, dtype: DType) -> Node:
    """Raises for an integer that is known, and does not fit."""
    if (
        is_integer(node.dtype)
        and (known := getattr(node, "value", None)) is not None
        and not node.shape
    ):
        scalar.const(int(known), dtype)
    return node_of(Tensor(node).astype(dtype))


def _changed(name: str, first: Node, new: Node) -> UsageError:
    problem = f"{name} enters the body as {Tensor(first)}, but leaves it as {Tensor(new)}"
    if first.shape != new.shape:
        return CarryShapeError(problem, "A carry must keep its shape.")
    return KindError(problem, "Give it its first value in that dtype, or use .astype.")


class Faults:
    """Brings the checks of indices out of a body, as one more carry: the first fault's code."""

    def __init__(self, body: loops.Body, noted: Sequence[context.Check]) -> None:
        self.following: list[Node] = []
        if noted:
            code, self._complaints = checks.combined(noted)
            earlier = scalar.load(body.carry(graph.filled((), scalar.const(0, INT32))), ())
            own = scalar.where(earlier > 0, earlier, scalar.load(code, ()))
            self.following.append(graph.filled((), own))

    def unless_found(self, going: Node) -> Node:
        """A search that has run off the end of an array would otherwise never stop."""
        for code in self.following:
            is_sound = scalar.equal(scalar.load(code, ()), 0)
            return graph.filled((), scalar.load(going, ()) & is_sound)
        return going

    def note(self, results: Sequence[Node]) -> None:
        for code in results:
            context.current().checks.append(context.Check(code, self._complaints))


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
    return converted(node, np.dtype(bool))
