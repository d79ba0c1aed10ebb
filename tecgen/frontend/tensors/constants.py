"""Tensors that depend on no argument. Their values are known while tracing."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence

import numpy as np

from tecgen.ir import graph, index as ix, scalar
from tecgen.ir.dtypes import DType, as_dtype
from tecgen.ir.graph import Compute, Independent, Input, Node, Program, While
from tecgen.ir.index import Index, Var
from tecgen.runtime import arrays
from tecgen.runtime.arrays import HostArray

# A larger constant is left for the kernel to compute, which then need not keep it.
_MAX_FOLDED = 4096
_unknown: weakref.WeakSet[Node] = weakref.WeakSet()
_deferred: weakref.WeakSet[Node] = weakref.WeakSet()


class Literal(Input):
    """An array that the traced function made. What is computed from such alone is one too."""


class Fill(Compute):
    """A literal whose elements are all alike, and so take no memory."""


def literal(array: HostArray) -> Input:
    value = arrays.snapshot(np.asarray(array, as_dtype(array.dtype, "an array"), order="C"))
    return Literal("constant", value.shape, value.dtype, value)


def filled(shape: Sequence[Index], value: scalar.Number, dtype: DType) -> Node:
    return Fill(tuple(map(Var, shape)), scalar.const(value, dtype))


def is_literal(node: Node) -> bool:
    return isinstance(node, Literal) or (isinstance(node, Fill) and _is_small(node))


def _is_small(node: Node) -> bool:
    return (
        all(type(n) is int for n in node.shape)
        and ix.estimate(ix.product(node.shape)) <= _MAX_FOLDED
    )


def folded(node: Node) -> Node:
    """``node`` as a literal, if it is small and reads only those and captured arrays."""
    if type(node) is not Compute:
        return node
    sources = [load.tensor for load in node.loads]
    is_known = all(is_literal(x) or getattr(x, "value", None) is not None for x in sources)
    return evaluated(node) if is_known and any(map(is_literal, sources)) else node


def evaluated(node: Node) -> Node:
    value = value_of(node) if _is_small(node) else None
    return node if value is None else literal(value)


def defer(nodes: Iterable[Node]) -> None:
    """For what is far slower to compute here than in the kernel, as a loop's results are."""
    _deferred.update(nodes)


def value_of(node: Node, is_needed: bool = False) -> HostArray | None:
    """The value, or ``None`` if it depends on an argument or a run-time size. Unless it
    ``is_needed``, also if it depends on what is deferred, or on a loop that could take long."""
    from tecgen.ir.interpreter import interpret

    if isinstance(node, Input):
        return node.value
    if _needs_an_argument(node):
        return None
    program = Program((), (node,)).with_constants()
    if any(x.value is None for x in program.inputs) or any(map(_varies, program.steps)):
        return None
    if not is_needed and any(x in _deferred for s in program.steps for x in graph.writes(s)):
        return None
    if not is_needed and any(isinstance(x, While) for x in program.all_steps):
        return None
    return None if program.symbols else interpret(program, [])[0]


def _needs_an_argument(node: Node) -> bool:
    """It stops at the first that it finds, so that a long program's tests take linear time."""
    waiting, seen = [node], {node}
    while waiting:
        if (own := waiting.pop()) in _unknown or (isinstance(own, Input) and own.value is None):
            _unknown.add(node)
            return True
        new = [x for step in graph.producers([own]) for x in graph.reads(step) if x not in seen]
        seen.update(new)
        waiting += new
    return False


def _varies(step: object) -> bool:
    if not isinstance(step, Compute):
        return False
    indices = [
        part.index for part in step.parts if isinstance(part, scalar.Position | scalar.Guard)
    ]
    indices += (reduction.length for reduction in step.reductions)
    has_size = any(isinstance(atom, ix.Symbol) for index in indices for atom in ix.atoms(index))
    return has_size or isinstance(step, Independent)
