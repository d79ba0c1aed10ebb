"""``jvp``, and whole Jacobians in either mode."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tecgen.errors import KindError, ShapeError
from tecgen.frontend import trees
from tecgen.frontend.calls.compiled import Compiled, Function, Params
from tecgen.frontend.calls.function import as_tensors
from tecgen.frontend.syntax.statements import traceable
from tecgen.frontend.tensors.blame import blame
from tecgen.frontend.tensors.numbers import WeakNumber
from tecgen.frontend.tensors.tensor import Tensor, detached, mapped, node_of
from tecgen.frontend.tracing import items, tracer
from tecgen.frontend.tracing.carries import require_function
from tecgen.frontend.tracing.pullbacks import Linearized, variable
from tecgen.frontend.tracing.tracer import tensors_in, with_tensors
from tecgen.frontend.transforms.control import on_arrays_too
from tecgen.frontend.transforms.gradients import (
    Derivative,
    as_variables,
    differentiable,
    without_aux,
)
from tecgen.ir import functions as fn, graph, index as ix, loops, scalar
from tecgen.ir.dtypes import is_complex
from tecgen.ir.graph import Node
from tecgen.ir.index import Index
from tecgen.ir.scalar import Scalar
from tecgen.runtime import arrays
from tecgen.transforms.autodiff.forward import push_forward


@on_arrays_too
def jvp(function: Function, primals: Any, tangents: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """``function(*primals)``, and its derivative in the direction of ``tangents``.

    With ``has_aux`` the function returns ``(outputs, aux)``, and ``aux`` comes third.

    >>> tg.jvp(np.square, (np.array([1.0, 3.0]),), (np.ones(2),))
    (array([1., 9.]), array([2., 6.]))
    """
    with blame("jvp"):
        require_function(function, "function")
        if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
            raise KindError("primals and tangents must be tuples, with an entry for each argument")
        variables = as_variables(differentiable(tuple(primals), "primals"))
        pairs = trees.paired(variables, tuple(tangents), "primals", "tangents")
        directions = [_direction(*entry) for entry in pairs if isinstance(entry[1], Tensor)]
    result = traceable(function)(*as_tensors(variables, "primals"))
    with blame("jvp"):
        value = without_aux(result)[0] if has_aux else result
        nodes, structure = tracer.flatten(result)
        outputs, pushed = push_forward([*map(node_of, tensors_in(variables))], directions, nodes)
    result, derivative = structure(map(Tensor, outputs)), with_tensors(value, map(Tensor, pushed))
    return (result[0], derivative, result[1]) if has_aux else (result, derivative)


def _direction(name: str, primal: Tensor, tangent: Any) -> Node:
    if not tracer.is_value(tangent):
        raise trees.mismatch(name, primal, tangent, "tangents")
    given = Tensor(tracer.node_of_value(tangent, name))
    problem = f"{name} is {primal}, but its tangent is {given}"
    if given.extents != primal.extents:
        raise ShapeError(problem)
    if is_complex(given.dtype) and not is_complex(primal.dtype):
        raise KindError(problem)
    return node_of(given.astype(primal.dtype))


def jacfwd(
    function: Callable[Params, Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[Params, Any]:
    """The Jacobian for real arguments, column by column, compiled like ``jit``.

    Each result gives a tree like the arguments, whose leaves have its axes and then theirs.

    >>> tg.jacfwd(lambda p: p * p[0])(np.array([2.0, 3.0]))
    array([[4., 0.],
           [3., 2.]])
    """
    return _ByColumns(jacfwd, function, argnums, has_aux).compiled()


def jacrev(
    function: Callable[Params, Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[Params, Any]:
    """Like ``jacfwd``, but row by row, and for real results.

    >>> tg.jacrev(lambda p: p * p[0])(np.array([2.0, 3.0]))
    array([[4., 0.],
           [3., 2.]])
    """
    return _ByRows(jacrev, function, argnums, has_aux).compiled()


def hessian(
    function: Callable[Params, Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[Params, Any]:
    """The second derivatives of ``function``: ``jacfwd`` of ``jacrev``.

    >>> tg.hessian(lambda p: p[0] ** 2 * p[1])(np.array([1.0, 3.0]))
    array([[6., 2.],
           [2., 0.]])
    """
    both: Any = jacfwd(jacrev(function, argnums, has_aux), argnums, has_aux)
    made = Compiled(both.entry, hessian, function, argnums, has_aux)
    vars(made)["__name__"] = f"{getattr(function, '__name__', 'function')}_hessian"
    return made


class _ByColumns(Derivative):
    def derived(self, variables: Any, value: Any, aux: Any) -> Any:
        with blame(self.kind):
            inputs = [*map(node_of, tensors_in(variables))]
            _require_real(inputs, "argument", "jacrev")
            nodes, structure = tracer.flatten((value, aux))
            basis = _Basis([*dict.fromkeys(inputs)])
            nodes, tangents = push_forward([*basis.probes], [*basis.probes.values()], nodes)
            batch = items.mapped(basis.wholes, [*tangents, *nodes], spares=True)
            blocks = (
                with_tensors(variables, (basis.part(batch.whole(t), x, True) for x in inputs))
                for t in tangents
            )
            jacobian = with_tensors(value, blocks)
        aux = structure(Tensor(batch[node]) for node in nodes)[1]
        return (jacobian, aux) if self.has_aux else jacobian


class _ByRows(Derivative):
    def derived(self, variables: Any, value: Any, aux: Any) -> Any:
        with blame(self.kind):
            nodes = [node_of(variable(Tensor(node))) for node in tracer.flatten(value)[0]]
            _require_real(nodes, "result", "jacfwd")
            linear = Linearized(tensors_in(variables), nodes, aux)
            blocks = (with_tensors(variables, _rows(linear, nodes, node)) for node in nodes)
            jacobian = with_tensors(value, blocks)
        return (jacobian, linear.aux) if self.has_aux else jacobian


def _rows(linear: Linearized, outputs: Sequence[Node], node: Node) -> Sequence[Tensor]:
    if not node.shape:
        one = Tensor(graph.filled((), scalar.const(1, node.dtype)))
        return linear.pull_back([one if x is node else None for x in outputs])  # type: ignore[no-any-return]
    basis = _Basis([node])
    given = [Tensor(basis.probes[node]) if x is node else None for x in outputs]
    found = [*map(node_of, linear.pull_back(given, have_holes=True))]
    batch = items.mapped(basis.wholes, found, spares=True)
    return [basis.part(batch.whole(x), node, False) for x in found]


def _require_real(nodes: Sequence[Node], what: str, other: str) -> None:
    if not nodes:
        raise KindError(f"there is no {what} to differentiate")
    for node in nodes:
        if node.dtype.kind != "f":
            advice = [f"Use {other}, or split it into its parts."] * is_complex(node.dtype)
            raise KindError(f"each {what} must be a real float, but one is {node.dtype}", *advice)


class _Basis:
    """A unit vector for each element of some tensors. ``probes`` stand for any one of them."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.probes = {node: loops.placeholder(node, "a unit vector") for node in nodes}
        self._starts: dict[Node, Index] = {}
        count: Index = 0
        for node in nodes:
            self._starts[node], count = count, count + ix.product(node.shape)
        self.wholes: dict[Node, Node] = {self.probes[x]: self._units(x, count) for x in nodes}

    def _number(self, node: Node, at: Sequence[Index]) -> Index:
        return self._starts[node] + ix.offset(at, ix.row_major_strides(node.shape))

    def _units(self, node: Node, count: Index) -> Node:
        def element(number: Index, *at: Index) -> Scalar:
            gap = number - self._number(node, at)
            is_own = scalar.guard(gap) & scalar.guard(-gap)
            return scalar.where(is_own, scalar.const(1, node.dtype), scalar.zero(node.dtype))

        return graph.compute((count, *node.shape), element)

    def part(self, whole: Node, node: Node, last: bool) -> Tensor:
        """Of the results for all unit vectors those for ``node``, with its axes first or last."""
        rest, rank = whole.shape[1:], len(node.shape)

        def element(*at: Index) -> Scalar:
            own, others = (at[len(rest) :], at[: len(rest)]) if last else (at[:rank], at[rank:])
            return scalar.load(whole, (self._number(node, own), *others))

        return Tensor(
            graph.compute((*rest, *node.shape) if last else (*node.shape, *rest), element)
        )


def stop_gradient(x: Any) -> Any:
    """``x``, or each leaf of it, with no derivative.

    >>> print(tg.grad(lambda x: x * tg.stop_gradient(x))(3.0))
    3.0
    """

    def stopped(leaf: Any) -> Any:
        if (
            isinstance(leaf, Tensor)
            and (x := Tensor(tracer.node_of_value(leaf, "x"))).dtype.kind in "fc"
        ):
            fixed = mapped(fn.FIXED, x)
            return WeakNumber(node_of(fixed)) if isinstance(leaf, WeakNumber) else fixed
        return leaf.detach() if arrays.is_torch(leaf) else detached(leaf)

    return trees.mapped(stopped, x)
