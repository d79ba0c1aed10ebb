"""The user's function, as a solver calls it, and the way into the solver's own code."""

import copy
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tecgen.errors import KindError, ShapeError
from tecgen.frontend.syntax.statements import traceable
from tecgen.frontend.tensors import context
from tecgen.frontend.tensors.tensor import Tensor, fresh, node_of
from tecgen.frontend.tracing import attempts, effects, tracer
from tecgen.frontend.tracing.carries import require_function
from tecgen.frontend.transforms.jacobians import jacfwd, stop_gradient
from tecgen.ir import graph, index as ix, loops, scalar
from tecgen.ir.dtypes import FLOAT64
from tecgen.ir.graph import Compute, Node, Primitive, Program, Step
from tecgen.numpy.conversion import as_operand
from tecgen.ops.roots import custom_root
from tecgen.ops.shape import concatenate

_FEW_NUMBERS = 8
_MOST_STEPS = 300  # that are traced again in each use of a function


class Staged:
    """``function`` of tensors like the ``examples``. It is traced once, for any number of uses.

    It is ``given`` the tensors that it closes over.
    """

    def __init__(self, function: Callable[..., Any], *examples: Any) -> None:
        inputs = [
            loops.placeholder(node_of(as_operand(x)), "an argument") for x in (True, *examples)
        ]
        with context.inside(inputs[0]) as noted, context.setting(is_trusted=False):
            found = function(*map(fresh, inputs[1:]))
            outputs, self._structure = tracer.flatten(found)
        self._checks, self._dtypes = noted, [x.dtype for x in inputs]
        outputs += [check.codes for check in noted]
        self._program, self.given = loops.closed(inputs, outputs, loops.steps_from(inputs, outputs))

    def __call__(self, *arguments: Any) -> Any:
        active = context.current().active
        given = map(as_operand, (Tensor(active) if active else True, *arguments), self._dtypes)
        found = iter(self._program.applied([*map(node_of, given), *self.given]))
        result = self._structure(map(fresh, found))
        context.current().checks.extend(x._replace(codes=next(found)) for x in self._checks)
        return result

    def with_given(self, given: Sequence[Node]) -> "Staged":
        (made := copy.copy(self)).given = [*given]
        return made

    def from_sources(self) -> "Staged":
        """The same, given the few numbers from which its own tensors are computed.

        Derivatives by ``b`` and by ``cos(b)`` may each be infinite, though they cancel.
        """
        inputs = self._program.inputs[: len(self._dtypes)]
        earlier = scalar.postorder(_small(self.given), lambda step: _small(graph.reads(step)))
        if len(steps := [*itertools.islice(earlier, _MOST_STEPS + 1)]) > _MOST_STEPS:
            return self
        outputs = self._program.applied([*inputs, *self.given])
        made = copy.copy(self)
        steps += loops.steps_from([*inputs, *self.given], outputs)
        made._program, made.given = loops.closed(inputs, outputs, steps)
        return made

    def switches(self, moves: Sequence[bool]) -> "Staged | None":
        """A function that gives two vectors: the sides and the gaps of the places where this one
        may jump. Each argument, and then each tensor that is given, ``moves`` or does not."""
        from tecgen.transforms.autodiff.switches import switches

        inputs, outputs = self._program.inputs, self._program.outputs
        moving = [*itertools.compress(inputs[1:], moves)]
        found = switches(outputs[: len(outputs) - len(self._checks)], moving)
        arguments = inputs[1 : len(self._dtypes)]
        if not (found := [x for x in found if loops.steps_from(arguments, [x.side])]):
            return None
        vectors = [concatenate([*map(Tensor, x)], None) for x in zip(*found, strict=True)]
        made = copy.copy(self)
        made._program, made._checks = Program(inputs, (*map(node_of, vectors),)), []
        made._structure = tuple
        return made


def _small(nodes: Sequence[Node]) -> Iterator[Step]:
    """The plain steps that make these floats from few numbers."""
    for step in graph.producers([node for node in nodes if node.dtype.kind in "fc"]):
        sizes = (ix.product(node.shape) for node in (*graph.reads(step), *graph.writes(step)))
        is_plain = type(step) in (Compute, Primitive)
        if is_plain and all(size in range(_FEW_NUMBERS + 1) for size in sizes):
            yield step


def bound(function: Any, name: str, args: Any = (), kwargs: Any = None) -> Callable[..., Any]:
    """The user's ``function``, whose ``args`` follow those that the solver gives."""
    require_function(function, name)

    def call(*own: Any) -> Any:
        with effects.none_in(function, "a compiled solver", args, kwargs):
            return traceable(function)(*own, *args, **kwargs or {})

    return call


def run(method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calls one of `methods/`. Whatever the user's code needs, its loops are compiled."""
    hazards = context.current().hazards
    count = len(hazards)
    with context.setting(is_trusted=True), attempts.like(attempts.Attempt()):
        found = traceable(method)(*args, **kwargs)
    del hazards[count:]
    return found


def search(method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """``run``, for a method whose steps are not differentiated."""
    return stop_gradient(run(method, *args, **kwargs))


def solving(equation: Callable[[Any], Any], x: Any, is_sound: Any = True) -> Any:
    """``x``, with the derivatives of a solution of ``equation(x) = 0``. Unless it ``is_sound``
    they are NaN."""
    with context.setting(is_trusted=True):
        factor = np.where(is_sound, 1, np.nan)
        return custom_root(lambda x: equation(x) * factor, x, lambda _, x: x)


def stationary(gradient: Any, x: Any, lower: Any, upper: Any) -> Any:
    """What is 0 at a minimum in a box: each slope, times the distance to the bound downhill."""
    if lower is None:
        return gradient
    distance = np.where(gradient > 0, x - lower, np.where(gradient < 0, upper - x, 1))
    return np.where(distance < 1, distance, 1) * gradient


def linearized(function: Callable[[Any], Any], x: Any) -> tuple[Any, Any]:
    """Its value and its Jacobian."""
    jacobian, value = jacfwd(lambda x: (y := function(x), y), has_aux=True)(x)
    return value, jacobian


def finite(derivative: Any) -> Any:
    """Such a slope as that of ``sqrt(a * t)`` at ``t = 0`` comes out as NaN, and is 0."""
    return np.where(np.isfinite(derivative), derivative, 0)


def real(value: Any, name: str, shape: Sequence[int] | None = None) -> Any:
    """As float64, broadcast to a ``shape``."""
    x = as_operand(value)
    if x.dtype.kind == "c":
        raise KindError(f"{name} must be real, not {x}")
    if shape is not None and x.size == 1:
        return np.broadcast_to(x.astype(FLOAT64).reshape(()), shape)
    if shape is not None and x.shape != tuple(shape):
        raise ShapeError(f"{name} is {x}, but must have the shape {tuple(shape)}")
    return x.astype(FLOAT64)


def number(value: Any, name: str) -> Any:
    return as_operand(real(value, name, ())).reshape(-1)[0]


def vector(value: Any, name: str) -> Any:
    x = as_operand(np.atleast_1d(real(value, name)))
    if x.ndim > 1 or not isinstance(x.size, int) or not x.size:
        raise ShapeError(f"{name} must be a vector with a fixed length of 1 or more, not {x}")
    return x


def matrix(value: Any, name: str, shape: tuple[int, int]) -> Any:
    x = as_operand(np.atleast_2d(real(value, name)))
    if x.shape != shape:
        raise ShapeError(f"{name} is {x}, but must have the shape {shape}")
    return x


def as_args(args: Any) -> tuple[Any, ...]:
    return args if isinstance(args, tuple) else (args,)
