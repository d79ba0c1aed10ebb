"""``grad``, ``value_and_grad`` and ``vjp``."""

from __future__ import annotations

import functools
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from inspect import Parameter, Signature
from typing import Any

import numpy as np

from tecgen.errors import KindError, OptionError, ShapeError
from tecgen.frontend import trees
from tecgen.frontend.calls import dispatch
from tecgen.frontend.calls.bridges import hidden_from_dynamo
from tecgen.frontend.calls.compiled import Compiled, Function, Params
from tecgen.frontend.calls.dispatch import Dispatcher, is_traced
from tecgen.frontend.calls.function import Call, Spec, trace_specs
from tecgen.frontend.tensors import context
from tecgen.frontend.tensors.blame import blame
from tecgen.frontend.tensors.shapes import as_int, as_tuple
from tecgen.frontend.tensors.tensor import Tensor, as_tensor, node_of, not_an_array
from tecgen.frontend.tracing import tracer
from tecgen.frontend.tracing.pullbacks import Linearized, pull_back_program, variable
from tecgen.frontend.tracing.tracer import tensors_in, with_tensors
from tecgen.ir.dtypes import array_dtype, as_dtype, is_complex
from tecgen.ir.graph import Node, compute
from tecgen.ir.scalar import const
from tecgen.runtime import arrays


def grad(
    function: Callable[Params, Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[Params, Any]:
    """The gradient of a function that returns one real number, compiled like ``jit``.

    ``argnums`` is the position of an argument, or several positions for a tuple of gradients.
    The gradient of a complex argument is ``dL/dRe + i dL/dIm``. With ``has_aux`` the function
    returns ``(value, aux)``, and this ``(gradient, aux)``.

    >>> def energy(x):
    ...     return np.sum(x**2)
    >>> tg.grad(energy)(np.array([1.0, 3.0]))
    array([2., 6.])
    """
    return _Gradient(grad, function, argnums, has_aux).compiled()


def value_and_grad(
    function: Callable[Params, Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[Params, Any]:
    """Like ``grad``, but returns ``(value, gradient)``, which share their work.

    With ``has_aux`` that is ``((value, aux), gradient)``.

    >>> value, slope = tg.value_and_grad(lambda x: x**3)(2.0)
    >>> print(value, slope)
    8.0 12.0
    """
    return _Gradient(value_and_grad, function, argnums, has_aux).compiled()


class Derivative(ABC):
    """What ``maker`` makes of a function, for some of its arguments."""

    def __init__(self, maker: Function, function: Function, argnums: Any, has_aux: bool) -> None:
        self._maker, self.kind, self._function = maker, maker.__name__, function
        self._call, self._argnums, self.has_aux = Call(function, self.kind), argnums, has_aux
        with blame(self.kind):
            self._positions = [as_int(n, "argnums") for n in as_tuple(argnums)]

    @abstractmethod
    def derived(self, variables: Any, value: Any, aux: Any) -> Any:
        """``variables`` has the structure of the derivative, and ``value`` depends on them."""

    def compiled(self) -> Function:
        name = f"{self._call.name}_{self.kind}"
        call = Dispatcher(
            name, self._prepare, self._trace, self._function, has_stand_ins=True
        ).entry()
        entry: Any = Compiled(call, self._maker, self._function, self._argnums, self.has_aux)
        entry.__name__ = entry.__qualname__ = name
        entry.__doc__ = f"The {self.kind} of {self._call.name}, for argnums={self._argnums}."
        return entry  # type: ignore[no-any-return]

    def _chosen(self, values: dict[str, Any]) -> list[str]:
        names = [name for name in values if not name.endswith("=")]
        for position in self._positions:
            if not -len(names) <= position < len(names):
                raise OptionError(
                    f"argnums={self._argnums} is out of range for {len(names)} positional arguments"
                )
        return [names[position] for position in self._positions]

    def _prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[dict[str, Any], Any]:
        if dispatch.is_compiled(self._function):  # as in axis=[0, 1]
            kwargs = {n: tuple(x) if isinstance(x, list) else x for n, x in kwargs.items()}
        values = self._call.named(args, kwargs)
        return values | {n: differentiable(values[n], n) for n in self._chosen(values)}, None

    def _trace(self, values: dict[str, Any]) -> Any:
        chosen = self._chosen(values)
        variables = {name: as_variables(values[name]) for name in chosen}
        value = self._call.on_copies(values | variables)
        is_single = not isinstance(self._argnums, list | tuple)
        own = variables[chosen[0]] if is_single else tuple(variables[name] for name in chosen)
        with blame(self.kind):
            value, aux = without_aux(value) if self.has_aux else (value, None)
        return self.derived(own, value, aux)


class _Gradient(Derivative):
    def derived(self, variables: Any, value: Any, aux: Any) -> Any:
        with blame(self.kind):
            linear = Linearized(tensors_in(variables), [_real_scalar(value)], aux)
        (value,), aux = linear.outputs, linear.aux
        flat = linear.pull_back([Tensor(compute((), lambda: const(1, value.dtype)))])
        gradient = with_tensors(variables, flat)
        if self.kind == "grad":
            return (gradient, aux) if self.has_aux else gradient
        return (value, aux) if self.has_aux else value, gradient


def without_aux(result: Any) -> tuple[Any, Any]:
    if not isinstance(result, tuple | list) or len(result) != 2:
        found = trees.described(result)
        raise KindError(f"with has_aux the function must return (value, aux), not {found}")
    return result[0], result[1]


def _real_scalar(value: Any) -> Node:
    if value is None or trees.branches(value) is not None:
        found = "a tuple" if isinstance(value, tuple) else trees.described(value)
        raise KindError(
            f"the function must return one number, not {found}",
            "Use has_aux=True, or tg.vjp.",
        )
    (node,), _ = tracer.flatten(value)
    if node.shape:
        raise ShapeError(
            f"the function must return one number, but returns {Tensor(node)}",
            "Sum it, or use tg.vjp.",
        )
    if node.dtype.kind != "f":
        raise KindError(f"the function must return a real float, but returns {node.dtype}")
    return node


def differentiable(argument: Any, name: str) -> Any:
    """``argument``, with Python's floats as arrays so that they are not static."""

    def checked(name: str, x: Any) -> Any:
        if x is None or (isinstance(x, str) and x is not argument):
            return x
        if isinstance(x, int | float | complex):
            x = np.asarray(x)
        if not isinstance(x, Tensor) and not arrays.is_array(x):
            raise not_an_array(x, name)
        if (dtype := as_dtype(x.dtype, name)).kind not in "fc":
            raise KindError(f"{name} is {dtype}, which has no gradient", "Convert it to a float.")
        return x

    return trees.mapped_with_names(checked, argument, name)


def as_variables(argument: Any) -> Any:
    def converted(x: Any) -> Any:
        return variable(as_tensor(x, "the argument")) if tracer.is_value(x) else x

    return trees.mapped(converted, argument)


@hidden_from_dynamo
def vjp(function: Function, *args: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """``function(*args)``, and its ``pullback``.

    ``pullback(cotangents)`` takes a cotangent for each output, in the outputs' structure, and
    returns a tuple with a gradient for each argument. ``None`` stands for an unused output. With
    ``has_aux`` the function returns ``(outputs, aux)``, and this ``(outputs, pullback, aux)``.

    >>> squares, pullback = tg.vjp(np.square, np.array([1.0, 3.0]))
    >>> pullback(np.array([1.0, 10.0]))
    (array([ 2., 60.]),)
    """
    call = Call(function, "vjp")
    with blame("vjp"):
        values = {n: differentiable(x, n) for n, x in call.named(args, {}).items()}
    if context.is_tracing() or is_traced(args):
        result, flat_pullback = _traced_vjp(call, values)
    else:
        result, flat_pullback = _compiled_vjp(function, values)
    with blame("vjp"):
        outputs, aux = without_aux(result) if has_aux else (result, None)
    models = trees.mapped(lambda x: x, (outputs, tuple(values.values())))
    unused = (None,) * len(tensors_in(aux))

    @hidden_from_dynamo
    def pullback(cotangents: Any) -> Any:
        with blame("pullback"):
            flat = tuple(_matched(cotangents, models[0]))
        return with_tensors(models[1], flat_pullback(flat + unused))

    return (outputs, pullback, aux) if has_aux else (outputs, pullback)


def _traced_vjp(call: Call, values: dict[str, Any]) -> tuple[Any, Function]:
    variables = {name: as_variables(value) for name, value in values.items()}
    outputs, structure = tracer.flatten(call.on_copies(variables))
    linear = Linearized(tensors_in(tuple(variables.values())), outputs)
    return structure(iter(linear.outputs)), linear.pull_back


def _compiled_vjp(function: Function, values: dict[str, Any]) -> tuple[Any, Function]:
    # A plain function is traced anew, because what it closes over may have changed.
    make = _dispatcher if dispatch.is_compiled(function) else _dispatcher.__wrapped__
    outputs, forward, given = make(function).with_flat(values)
    # The pullback repeats what it needs of the forward pass, perhaps after an update in place.
    arguments, count = tuple(map(arrays.frozen, given)), len(tensors_in(tuple(values.values())))
    wanted = tuple(number < count for number in range(len(arguments)))

    def pullback(cotangents: Sequence[Any]) -> Any:
        used = tuple(g is not None for g in cotangents)
        dtypes = tuple(array_dtype(g.dtype) for g in cotangents if g is not None)
        backward = forward.pullback(wanted, used, False, dtypes)
        return dispatch.call_flat(backward, [*arguments, *(g for g in cotangents if g is not None)])

    return outputs, pullback


@functools.lru_cache(maxsize=64)
def _dispatcher(function: Function) -> Dispatcher:
    return Call(function, "vjp").dispatcher(on_copies=True)


def _matched(cotangent: Any, output: Any) -> Iterator[Any]:
    """A checked cotangent, or ``None``, for each array in ``output``."""
    if (branches := trees.branches(output)) is not None:
        parts = dict.fromkeys(branches) if cotangent is None else trees.branches(cotangent)
        if parts is None or parts.keys() != branches.keys():
            raise KindError(
                f"a {type(output).__name__} of {len(branches)} outputs needs cotangents like it, "
                f"not {trees.described(cotangent)}"
            )
        for step, branch in branches.items():
            yield from _matched(parts[step], branch)
        return
    if not tracer.is_value(output):
        return
    dtype = as_dtype(output.dtype)
    if cotangent is None or dtype.kind not in "fc":
        yield None
        return
    if isinstance(cotangent, int | float | complex):
        cotangent = np.asarray(cotangent)
    if not isinstance(cotangent, Tensor) and not arrays.is_array(cotangent):
        raise not_an_array(cotangent, "cotangent")
    given, wanted = (tuple(getattr(x, "extents", x.shape)) for x in (cotangent, output))
    if given != wanted:
        raise ShapeError(f"a cotangent has shape {given}, but its output has shape {wanted}")
    if is_complex(as_dtype(cotangent.dtype, "cotangent")) and not is_complex(dtype):
        raise KindError(f"a cotangent is {cotangent.dtype}, but its output is {dtype}")
    yield cotangent


def backward_pass(
    function: Function, specs: Sequence[Spec], have_holes: bool = False
) -> tuple[Function, list[Spec]]:
    """``function``'s pullback as a function by itself, and its specs.

    It takes the arguments and then a cotangent for each float or complex output, and returns a
    gradient for each float or complex argument. ``have_holes`` gives the one that PyTorch runs.
    """
    trace = trace_specs(function, specs, on_copies=True)
    program = trace.program
    inputs = program.inputs[: len(specs)]
    wanted = [node.dtype.kind in "fc" for node in inputs]
    used = [node for node in program.outputs if node.dtype.kind in "fc"]
    if not any(wanted) or not used:
        raise KindError("a gradient needs a float or complex argument and result")

    def backward(*tensors: Tensor) -> Any:
        for margin in trace.not_negative:
            context.require_not_negative(margin)
        if trace.fault:
            fault = trace.checked.applied([*map(node_of, tensors[: len(inputs)])])[-1]
            context.check(fault, *trace.failures)
        given = iter(tensors[len(inputs) :])
        cotangents = [next(given) if node in used else None for node in program.outputs]
        return pull_back_program(program, tensors[: len(inputs)], cotangents, wanted, have_holes)

    names = [re.sub(r"\W", "", node.name) for node in inputs]
    names += [f"cotangent{number}" for number in range(len(used))]
    backward.__signature__ = Signature(  # type: ignore[attr-defined]
        [Parameter(name, Parameter.POSITIONAL_ONLY) for name in names]
    )
    return backward, [*specs, *(Spec(node.shape, node.dtype) for node in used)]  # type: ignore[arg-type]
