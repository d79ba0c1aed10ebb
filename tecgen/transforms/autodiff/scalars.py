"""The chain rule within one expression."""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from tecgen.ir import functions as fn, scalar
from tecgen.ir.dtypes import BOOL
from tecgen.ir.graph import Compute, Node
from tecgen.ir.scalar import Apply, Const, Load, Pick, Scalar, where

ALWAYS: Scalar = Const(True, BOOL)


class Cotangent(NamedTuple):
    """``value`` where ``taken`` holds. Elsewhere it is nothing, whatever ``value`` is there."""

    value: Scalar
    taken: Scalar = ALWAYS

    def dense(self) -> Scalar:
        return or_zero(self.taken, self.value)


def or_zero(condition: Scalar, value: Scalar) -> Scalar:
    return where(condition, value, scalar.zero(value.dtype))


def varies(node: Compute, tensors: Container[Node]) -> bool:
    return any(x.tensor in tensors for x in node.loads) and node.body in varying(node.body, tensors)


def varying(root: Scalar, tensors: Container[Node]) -> set[Scalar]:
    """The parts of ``root`` that have a derivative with respect to ``tensors``."""
    found: set[Scalar] = set()
    for node in scalar.walk(root):
        if isinstance(node, Load):
            varies = node.tensor in tensors
        else:
            varies = any(operand in found for operand in node.operands) and not _is_flat(node)
        if varies and node.dtype.kind in "fc":
            found.add(node)
    return found


def sloped(root: Scalar, tensors: Container[Node]) -> set[Scalar]:
    """Those of the ``varying`` parts that the derivative of ``root`` passes through."""
    active = varying(root, tensors)
    return set(scalar.postorder([root], lambda node: filter(active.__contains__, node.operands)))


def _is_flat(node: Scalar) -> bool:
    return isinstance(node, Apply) and (
        node.op.pullback is fn.FLAT or node.dtype.kind in node.op.flat
    )


def pull_back(
    root: Scalar,
    seed: Cotangent,
    tensors: Container[Node],
    is_used: Scalar = ALWAYS,
    counts: bool = False,
) -> dict[Load | Pick, Cotangent]:
    """The cotangent of each read of ``tensors``, in an expression with no reduction.

    A kink matters only where ``root`` ``is_used``. If it ``counts``, every slope is 1.
    """
    active, cotangents = varying(root, tensors), {root: seed}
    for node in reversed(list(scalar.walk(root))):
        if not isinstance(node, Apply) or node not in active or node not in cotangents:
            continue
        g, taken = cotangents[node]
        assert node.op.pullback
        values = node.op.pullback(g, node, *node.operands)
        choices = node.op.taken(*node.operands) if node.op.taken else [None] * len(values)
        for operand, value, chosen in zip(node.operands, values, choices, strict=True):
            if operand in active and value is not None:
                if counts:
                    value = scalar.cast(g, operand.dtype)
                elif node.op.kink:
                    value = fn.kinked(value, operand, both(is_used, node.op.kink(*node.operands)))
                share = Cotangent(value, both(taken, chosen or ALWAYS))
                earlier = cotangents.get(operand)
                cotangents[operand] = share if earlier is None else _sum(earlier, share)
    return {n: g for n, g in cotangents.items() if isinstance(n, Load | Pick) and n in active}


def both(a: Scalar, b: Scalar) -> Scalar:
    return b if a is ALWAYS else a if b is ALWAYS else a & b


def either(a: Scalar, b: Scalar) -> Scalar:
    return a if a is b else ALWAYS if ALWAYS in (a, b) else a | b


def _sum(a: Cotangent, b: Cotangent) -> Cotangent:
    if a.taken is b.taken:
        return Cotangent(a.value + b.value, a.taken)
    return Cotangent(a.dense() + b.dense(), either(a.taken, b.taken))
