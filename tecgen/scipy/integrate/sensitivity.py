"""Gives an integral the derivative of the exact one, by integrating its derivative too.

The steps that suit a function need not suit its derivative, as ``1 + p * cos(80 * x)`` shows at
``p = 0``. So the steps of the value are never differentiated.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tecgen.frontend import trees
from tecgen.frontend.tensors import context
from tecgen.frontend.tensors.tensor import Tensor, mapped, node_of
from tecgen.frontend.tracing import tracer
from tecgen.frontend.tracing.pullbacks import Linearized, variable
from tecgen.frontend.transforms.custom import with_pullback
from tecgen.frontend.transforms.jacobians import stop_gradient
from tecgen.ir import functions as fn, graph
from tecgen.ir.graph import Input, Node, Program
from tecgen.numpy.conversion import as_operand
from tecgen.numpy.creation import arange
from tecgen.scipy.callbacks import Staged

# With more numbers than this, to go back through the steps costs less than a derivative for each.
MOST_DIRECTIONS = 16
_GOLDEN_ANGLE = np.pi * (3 - 5**0.5)


def differentiated_as(
    nearby: Callable[[Any, Any, Any], Sequence[Any]], problem: Any, solution: Sequence[Any]
) -> list[Any]:
    """The ``solution``, with the derivatives that ``nearby(solution, problem, moved)`` has by
    ``moved``. That is a copy of ``problem``, a tree of tensors and staged functions, in which only
    what is differentiated by is a new object. ``nearby`` is traced if a derivative is taken.
    """
    given = [context.current().active or node_of(as_operand(True)), *_nodes_in(problem)]
    found = [node_of(stop_gradient(as_operand(x))) for x in solution]

    def backward(varies: tuple[bool, ...]) -> Program:
        def pulled_back(tensors: Sequence[Tensor]) -> list[Tensor]:
            own, rest = tensors[: len(given)], tensors[len(given) :]
            moved = [variable(x) if flag else x for x, flag in zip(own, varies, strict=True)]
            # The value has been through the checks.
            with context.inside(node_of(own[0])), context.setting(is_trusted=True):
                pair = (_with_tensors(problem, iter(x[1:])) for x in (own, moved))
                outputs = [*map(node_of, nearby(rest[: len(found)], *pair))]
            linear = Linearized([*itertools.compress(moved, varies)], outputs)
            shares = iter(linear.pull_back(rest[len(found) :], have_holes=True))
            pairs = zip(given, varies, strict=True)
            return [next(shares) if flag else Tensor(graph.zeros_like(x)) for x, flag in pairs]

        inputs = [Input("operand", x.shape, x.dtype) for x in (*given, *found, *found)]
        with np.errstate(all="ignore"):
            return Program((*inputs,), tracer.trace(pulled_back, inputs).program.outputs)

    return [*map(Tensor, with_pullback("an integral", (given, (), (), found), backward, True))]


def _nodes_in(problem: Any) -> Iterator[Node]:
    for leaf in trees.leaves(problem):
        if isinstance(leaf, Staged | Tensor):
            yield from leaf.given if isinstance(leaf, Staged) else [node_of(leaf)]


def _with_tensors(problem: Any, tensors: Iterator[Tensor]) -> Any:
    def replaced(leaf: Any) -> Any:
        if isinstance(leaf, Staged):
            return leaf.with_given([node_of(next(tensors)) for _ in leaf.given])
        return next(tensors) if isinstance(leaf, Tensor) else leaf

    return trees.mapped(replaced, problem)


def with_slopes_of(value: Any, twin: Any) -> Any:
    return mapped(fn.STAND_IN, stop_gradient(value), twin)


class Parameters:
    """Those of the tensors that a function is given which a derivative moves."""

    def __init__(self, function: Staged, moved: Staged) -> None:
        self.flags = [a is not b for a, b in zip(function.given, moved.given, strict=True)]
        self.values, self.moved = (
            [*map(Tensor, itertools.compress(x.given, self.flags))] for x in (function, moved)
        )

    def put(self, function: Staged, values: Sequence[Tensor]) -> Staged:
        new, pairs = map(node_of, values), zip(function.given, self.flags, strict=True)
        return function.with_given([next(new) if flag else old for old, flag in pairs])


class Directions:
    """The directions in which the ``values`` move, along the first axis of each of ``tangents``.

    If they hold up to ``most`` real numbers, each has its own, and the set ``is_whole``. Otherwise
    one direction mixes them all. It serves to choose the steps, and those are differentiated.
    """

    def __init__(self, values: Sequence[Tensor], most: int) -> None:
        sizes = np.concatenate([np.maximum(abs(_reals(x)), 1) for x in values])
        sizes = stop_gradient(np.where(np.isfinite(sizes), sizes, 1))
        count = sizes.extents[0]
        self.is_whole = isinstance(count, int) and count <= most
        # A tolerance for the value holds for the change that this much of a direction makes.
        self.scales = sizes if self.is_whole else np.ones(1)
        if self.is_whole:
            rows = as_operand(np.eye(count))
        else:
            rows = (sizes * (1.5 + np.cos(_GOLDEN_ANGLE * arange(sizes.size))))[None]
        self.tangents, start = [], 0
        for x in values:
            own, start = rows[:, start : start + _reals(x).size], start + _reals(x).size
            own = own[:, : x.size] + 1j * own[:, x.size :] if x.dtype.kind == "c" else own
            self.tangents.append(own.reshape(len(rows), *x.shape).astype(x.dtype))

    def linear(self, slopes: Any, moved: Sequence[Tensor]) -> Any:
        """What has these ``slopes``, one for each direction along their first axis."""
        amounts = np.concatenate([*map(_reals, moved)])
        return (amounts.reshape(-1, *[1] * (slopes.ndim - 1)) * slopes).sum(0)


def spoiled(x: Any, is_bad: Any, moved: Sequence[Tensor]) -> Any:
    """Where it ``is_bad``, it has NaN for its derivative by all that is ``moved``."""
    return x + np.where(is_bad, np.nan, 0) * np.concatenate([*map(_reals, moved)]).sum()


def _reals(x: Any) -> Any:
    parts = (x.real, x.imag) if x.dtype.kind == "c" else (x,)
    return np.concatenate([part.reshape(-1) for part in parts]).astype(float)
