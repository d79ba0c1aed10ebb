"""``custom_vjp``: a function with a pullback that the user gives.

The two sides are traced with the function, into a program that the step then carries.
"""

from __future__ import annotations

import functools
import math
import types
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple

from tecgen.errors import KindError, OptionError, ShapeError
from tecgen.frontend import trees
from tecgen.frontend.calls.compiled import Function, Params
from tecgen.frontend.calls.dispatch import Dispatcher
from tecgen.frontend.calls.function import Call, as_tensors
from tecgen.frontend.syntax.statements import traceable
from tecgen.frontend.tensors import checks, context
from tecgen.frontend.tensors.blame import at_users_line, blame
from tecgen.frontend.tensors.numbers import WeakNumber
from tecgen.frontend.tensors.shapes import as_int, as_tuple
from tecgen.frontend.tensors.sharing import is_written
from tecgen.frontend.tensors.tensor import Tensor, as_array, is_number, node_of
from tecgen.frontend.tracing import tracer
from tecgen.frontend.tracing.carries import require_function
from tecgen.frontend.tracing.pullbacks import variable
from tecgen.frontend.tracing.tracer import tensors_in, with_tensors
from tecgen.ir import graph, loops, origins, scalar
from tecgen.ir.graph import Form, Node, Primitive, Program, Structural
from tecgen.runtime.signatures import signature_of
from tecgen.runtime.variables import set_to
from tecgen.transforms.batching import batched

# A side that calls the function on other arguments gets its pullback this many levels deep.
_MAX_DEPTH = 2
# Makes a pullback's program, once it is known which of the arguments vary
Backward = Callable[[tuple[bool, ...]], Program]


class _Open(NamedTuple):
    """A call whose sides are being traced. The same call within them gives its results."""

    function: custom_vjp[...]
    arguments: list[Any]
    result: Any


_open: ContextVar[tuple[_Open, ...]] = ContextVar("custom_vjp", default=())


class custom_vjp(Generic[Params]):
    """``function``, with the gradient that ``defvjp`` gives it. It is compiled like ``jit``.

    The arguments at ``nondiff_argnums`` get no gradient, and come first in those of ``bwd``.

    >>> @tg.custom_vjp
    ... def rounded(x):
    ...     return np.round(x)
    >>> rounded.defvjp(lambda x: (rounded(x), None), lambda kept, cotangent: (cotangent,))
    >>> print(tg.grad(lambda x: 3 * rounded(x))(0.4))
    3.0
    """

    def __init__(
        self, function: Callable[Params, Any], nondiff_argnums: Sequence[int] = ()
    ) -> None:
        self._call, self._function = Call(function, "custom_vjp"), function
        functools.update_wrapper(self, function, updated=())
        with blame("custom_vjp"):
            self._others = sorted(as_int(n, "nondiff_argnums") for n in as_tuple(nondiff_argnums))
        self._signature = signature_of(function)
        self._sides: list[Function] = []
        self._reads = function, self._sides  # so a trace that calls it is stale after a defvjp
        self._entry = Dispatcher(
            self._call.name,
            lambda args, kwargs: (self._call.named(args, kwargs), None),
            self._trace,
            self,
            is_implicit=True,
            has_stand_ins=True,
        ).entry()

    def defvjp(self, fwd: Function, bwd: Function) -> None:
        """``fwd(*args)`` gives the result and what to keep. ``bwd(kept, cotangent)`` gives a tuple
        with a cotangent for each argument, or ``None`` for 0."""
        with blame("defvjp"):
            require_function(fwd, "fwd")
            require_function(bwd, "bwd")
        self._sides[:] = fwd, bwd

    def __call__(self, *args: Params.args, **kwargs: Params.kwargs) -> Any:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        if bound.kwargs:
            raise KindError("a function with custom_vjp takes no keyword-only arguments")
        return self._entry(*bound.args)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str:
        return self._function.__qualname__

    def _trace(self, values: dict[str, Any]) -> Any:
        args = [as_tensors(x, name) for name, x in values.items()]
        own = [x for n, x in enumerate(args) if n not in self._others]
        fixed = [args[n] for n in self._others]
        nodes = [tracer.node_of_value(x, "an argument") for x in tensors_in(own)]
        identity = [*nodes, *map(_identity, trees.leaves(fixed))]
        calls = [call for call in _open.get() if call.function is self]
        for call in calls:
            if len(call.arguments) == len(identity) and all(
                map(_is_same, call.arguments, identity)
            ):
                return as_tensors(call.result, "the result")

        # Copies, so that they are told from the same tensors in a closure.
        given, since = [node_of(variable(Tensor(x))) for x in nodes], origins.next_serial()
        copies = self._merged(_with(own, given), fixed)
        pairs = [*zip(trees.leaves([*values.values()]), trees.leaves(copies), strict=True)]
        outputs, structure = tracer.flatten(traceable(self._function)(*copies))
        for original, copy in pairs:
            if type(copy) is Tensor and is_written(copy):
                as_array(original, "an argument")[...] = copy
        steps = loops.made_since(since, outputs)
        made = {node for step in steps for node in graph.writes(step)}
        read = dict.fromkeys([*(x for step in steps for x in graph.reads(step)), *outputs])
        closed_over = [x for x in read if x not in made and x not in given]
        backward, kept = None, list[Node]()
        if self._sides and len(calls) < _MAX_DEPTH:
            backward, kept = self._backward(own, nodes, fixed, outputs, structure)
        groups = nodes, closed_over, kept, outputs
        found = with_pullback(self._call.name, groups, (lambda _: backward) if backward else None)
        return structure(map(Tensor, found))

    def _merged(self, own: Sequence[Any], fixed: Sequence[Any]) -> list[Any]:
        args = [*as_tensors(list(own), "the arguments")]
        for position, value in zip(self._others, fixed, strict=True):
            args.insert(position, as_tensors(value, "the arguments"))
        return args

    def _backward(
        self,
        own: list[Any],
        nodes: list[Node],
        fixed: list[Any],
        outputs: Sequence[Node],
        structure: Any,
    ) -> tuple[Program, list[Node]]:
        """From the arguments, the results and their cotangents, and what else the sides read."""
        assert self._sides
        (fwd, bwd), name = map(traceable, self._sides), self._call.name
        inputs = [loops.placeholder(x, "an argument of fwd") for x in nodes]
        results = [loops.placeholder(x, "a result of fwd") for x in outputs]
        given = [loops.placeholder(x, "a cotangent of bwd") for x in outputs]
        own = _with(own, inputs)
        identity = [*inputs, *map(_identity, trees.leaves(fixed))]
        call = _Open(self, identity, structure(map(Tensor, results)))
        with set_to(_open, (*_open.get(), call)), context.inside() as noted:
            pair = fwd(*self._merged(own, fixed))
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                found = trees.described(pair)
                raise KindError(f"fwd of {name} must return (result, residuals), not {found}")
            cotangents = bwd(*fixed, pair[1], structure(map(Tensor, given)))
        with blame(f"bwd of {name}"), at_users_line():
            nodes = _cotangents(own, cotangents)
            if noted:
                nodes = [_nan_after(checks.combined(noted).codes, node) for node in nodes]
            every = [*inputs, *results, *given]
            return loops.closed(every, nodes, loops.steps_from(every, nodes))


def _with(arguments: list[Any], nodes: Sequence[Node]) -> Any:
    """A Python number goes on promoting like one."""

    def standing_for(leaf: Any, node: Node) -> Tensor:
        return WeakNumber(node) if isinstance(leaf, WeakNumber) or is_number(leaf) else Tensor(node)

    return with_tensors(arguments, map(standing_for, tensors_in(arguments), nodes))


def _nan_after(fault: Node, node: Node) -> Node:
    """A pullback has no way to have the call refused, for an index that is off its axis."""
    is_sound = scalar.equal(scalar.load(fault, ()), 0)
    one = scalar.where(is_sound, scalar.const(1, node.dtype), math.nan)  # a factor keeps it linear
    spoiled = graph.compute(node.shape, lambda *at: scalar.load(node, at) * one)
    return spoiled if node.dtype.kind in "fc" else node


def _identity(leaf: Any) -> Any:
    return tracer.node_of_value(leaf, "an argument") if isinstance(leaf, Tensor) else leaf


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, int | float | str) and a == b)


def _cotangents(arguments: list[Any], found: Any) -> list[Node]:
    if not isinstance(found, tuple | list) or len(found) != len(arguments):
        raise KindError(
            f"it must return a tuple with a cotangent for each of {len(arguments)} arguments, "
            f"not {trees.described(found)}"
        )
    nodes: list[Node] = []
    for number, (argument, cotangent) in enumerate(zip(arguments, found, strict=True)):
        cotangent = trees.mapped(lambda _: None, argument) if cotangent is None else cotangent
        for name, x, g in trees.paired(argument, cotangent, f"argument {number}", "its cotangent"):
            if not tracer.is_value(x):
                continue
            x = tracer.node_of_value(x, name)
            if g is None or x.dtype.kind not in "fc":
                nodes.append(graph.zeros_like(x))
            elif (g := Tensor(tracer.node_of_value(g, name))).extents == x.shape:
                nodes.append(node_of(g.astype(x.dtype)))
            else:
                raise ShapeError(f"{name} is {Tensor(x)}, but its cotangent is {g}")
    return nodes


def with_pullback(
    name: str,
    groups: Sequence[Sequence[Node]],
    backward: Backward | None,
    is_linear: bool = False,
) -> Sequence[Node]:
    """The last of the four ``groups`` of ``_Step``'s operands, with that derivative. It may be
    known that the pullback ``is_linear`` in its cotangents."""
    operands = [node for group in groups for node in group]
    forms = tuple(Form(x.shape, x.dtype, len(x.shape)) for x in groups[-1])
    views, cores = tuple(map(graph.view, operands)), tuple(len(x.shape) for x in operands)
    facts = backward and functools.cache(backward), len(groups[0]), len(groups[1]), is_linear
    return _Step(CUSTOM_VJP, {"name": name}, views, cores, forms, *facts).results


@dataclass(frozen=True, eq=False, repr=False)
class _Step(Primitive):
    """Its operands are the arguments, what the function and then ``backward`` close over, and the
    function's results."""

    # Its program takes the arguments, the results, their cotangents, and what it closes over.
    backward: Backward | None
    arguments: int
    closed_over: int
    is_linear: bool

    @functools.cached_property
    def has_linear_backward(self) -> bool:
        from tecgen.transforms.autodiff.linearity import linear_outputs

        if self.backward is None:  # `check_derivative` has the error for that
            return True
        backward = self.backward((True,) * self.arguments)
        given = backward.inputs[self.arguments + len(self.forms) :][: len(self.forms)]
        pairs = zip(linear_outputs(backward, given), backward.outputs, strict=True)
        return all(is_linear for is_linear, x in pairs if x.dtype.kind in "fc")


class _Custom(Structural):
    def check_derivative(self, step: Any, varies: Sequence[bool]) -> None:
        name = step.options["name"]
        if step.backward is None:
            raise OptionError(
                f"{name} has no gradient here", f"Call {name}.defvjp(fwd, bwd) first."
            )
        if any(varies[step.arguments :][: step.closed_over]):
            raise KindError(
                f"{name} has a custom_vjp, but is differentiated by a tensor that is not among "
                "the arguments that bwd gives cotangents for",
                "Pass it as one. For a solver, use custom_root, which takes such tensors.",
            )

    def pulled_back(
        self, step: Any, given: Sequence[Node | None], varies: Sequence[bool]
    ) -> Sequence[Node | None]:
        operands = graph.reads(step)
        kept = operands[step.arguments + step.closed_over : len(operands) - len(given)]
        dense = (g or graph.zeros_like(x) for g, x in zip(given, step.results, strict=True))
        backward = step.backward((*varies[: step.arguments],))
        found = backward.applied([*operands[: step.arguments], *step.results, *dense, *kept])
        return [*found, *[None] * (len(operands) - len(found))]

    def mapped(self, step: Any, operands: Sequence[Node]) -> Sequence[Node]:
        pairs = [*zip(operands, step.operands, strict=True)]
        size = next(new.shape[0] for new, old in pairs if len(new.shape) > len(old.shape))
        views = tuple(graph.view(graph.repeated(new, size, old)) for new, old in pairs)
        forms = tuple(replace(form, shape=(size, *form.shape)) for form in step.forms)

        def for_all(varies: tuple[bool, ...]) -> Program:
            own = zip((program := step.backward(varies)).inputs, varies, pairs, strict=False)
            shared = {x for x, flag, (new, old) in own if not flag and new.shape == old.shape}
            return batched(program, size, shared)

        backward = step.backward and functools.cache(for_all)
        return replace(step, operands=views, forms=forms, backward=backward).results  # type: ignore[no-any-return]

    def is_transposable(self, step: Any) -> bool:
        return bool(step.is_linear or step.has_linear_backward)


CUSTOM_VJP = _Custom("custom_vjp", is_composite=True)
