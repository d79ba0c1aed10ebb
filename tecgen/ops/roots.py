"""``custom_root``: a solver's result, differentiated by the equation that it solves."""

from collections.abc import Sequence
from typing import Any

from tecgen.errors import KindError, ShapeError
from tecgen.frontend import trees
from tecgen.frontend.calls.compiled import Function
from tecgen.frontend.calls.function import as_tensors
from tecgen.frontend.syntax.statements import traceable
from tecgen.frontend.tensors import context
from tecgen.frontend.tensors.blame import at_users_line, blame
from tecgen.frontend.tensors.tensor import Tensor, fresh, node_of
from tecgen.frontend.tracing import effects, tracer
from tecgen.frontend.tracing.carries import require_function
from tecgen.frontend.transforms.control import on_arrays_too
from tecgen.frontend.transforms.custom import with_pullback
from tecgen.frontend.transforms.gradients import vjp
from tecgen.frontend.transforms.jacobians import jacfwd, stop_gradient
from tecgen.ir import index as ix, loops
from tecgen.ir.graph import Input, Node, Program
from tecgen.ops.linalg.solve import solve as solve_linear
from tecgen.ops.shape import concatenate
from tecgen.transforms.autodiff.forward import following_zeros


@on_arrays_too
def custom_root(f: Function, x0: Any, solve: Function) -> Any:
    """``solve(f, x0)``, which must return an ``x`` with ``f(x) = 0``, in any way it likes.

    Its derivatives, by the tensors that ``f`` closes over, come from the implicit function theorem
    and not from the solver's steps. ``x`` is a tree of real floats, and ``f(x)`` has as many
    elements. They take one dense solve with the Jacobian of ``f``, and are NaN where that is
    singular.

    >>> def newton(f, x):
    ...     while abs(f(x)) > 1e-12:
    ...         x = x - f(x) / tg.grad(f)(x)
    ...     return x
    >>> def root(a):
    ...     return tg.custom_root(lambda x: x * x - a, a, newton)
    >>> print(tg.grad(root)(16.0).round(9))
    0.125
    """
    with blame("custom_root"):
        require_function(f, "f")
        require_function(solve, "solve")
    found, structure = tracer.flatten(
        traceable(solve)(f, as_tensors(trees.copied(x0), "x0")), "the root"
    )
    unknowns = [loops.placeholder(node, "the root") for node in found]
    with context.inside(), effects.none_in(f, "the equation of custom_root"):
        residuals, _ = tracer.flatten(
            traceable(f)(structure(map(fresh, unknowns))), "the result of f"
        )
    with blame("custom_root"), at_users_line():
        _require_a_square_system(unknowns, residuals)
    equation, given = loops.closed(unknowns, residuals, loops.steps_from(unknowns, residuals))
    root = _implicit(equation, given, [node_of(stop_gradient(Tensor(node))) for node in found])
    return structure(iter(root))


def _require_a_square_system(unknowns: Sequence[Node], residuals: Sequence[Node]) -> None:
    for node in (*unknowns, *residuals):
        if node.dtype.kind != "f":
            raise KindError(f"the root and f's result must be real floats, not {Tensor(node)}")
    counts = [sum(ix.product(node.shape) for node in nodes) for nodes in (residuals, unknowns)]
    if counts[0] != counts[1] or not unknowns:
        raise ShapeError("f gives {} equations for {} unknowns".format(*counts))


def _implicit(equation: Program, given: Sequence[Node], found: Sequence[Node]) -> list[Tensor]:
    """``equation`` takes the unknowns, and then what is ``given``."""
    varying = [node for node in given if node.dtype.kind in "fc"]
    others = [node for node in given if node.dtype.kind not in "fc"]
    groups = varying, found, found, others

    def joined(parts: Sequence[Tensor]) -> Tensor:
        return concatenate([part.reshape(-1) for part in parts])  # type: ignore[no-any-return]

    def pulled_back(tensors: Sequence[Tensor]) -> list[Tensor]:
        rest = iter(tensors)
        parameters, x, g, fixed = ([next(rest) for _ in group] for group in groups)

        def residual(x: Sequence[Tensor], *parameters: Tensor) -> Tensor:
            own = dict(zip((*varying, *others), map(node_of, (*parameters, *fixed)), strict=True))
            outputs = equation.applied([*map(node_of, x), *(own[node] for node in given)])
            return joined([*map(Tensor, outputs)])

        with following_zeros():
            blocks = jacfwd(lambda x: residual(x, *parameters))(x)
        jacobian = concatenate([b.reshape(b.extents[0], -1) for b in blocks], axis=1)
        value, pullback = vjp(lambda *own: residual(x, *own), *parameters)
        return [*pullback(-solve_linear(jacobian.mT, joined(g)).astype(value.dtype))]

    def backward(_: tuple[bool, ...]) -> Program:
        """It is traced only if a derivative is taken."""
        inputs = [Input("operand", x.shape, x.dtype) for group in groups for x in group]
        return Program((*inputs,), tracer.trace(pulled_back, inputs).program.outputs)

    operands = varying, (), others, found
    return [
        *map(Tensor, with_pullback("custom_root", operands, backward, True) if varying else found)
    ]
