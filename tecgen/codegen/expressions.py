"""Emits a scalar expression of the IR, for one point or for a vector of them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, TypeAlias

from tecgen.codegen.values import Value
from tecgen.ir import index as ix
from tecgen.ir import scalar
from tecgen.ir.index import Index, Var
from tecgen.ir.scalar import Apply, Const, Guard, Load, Op, Position, Reduce, Scalar
from tecgen.schedules.stage import always_computed

if TYPE_CHECKING:
    from tecgen.codegen.kernel import Kernel

Point: TypeAlias = Mapping[Var, Index]
Known: TypeAlias = Mapping[Scalar, Value]


def _intrinsic(name: str) -> Callable[..., Value]:
    return lambda first, *rest: first.intrinsic(name, *rest)


_OPERATIONS: dict[Op, Callable[..., Value]] = {
    Op.ADD: operator.add,
    Op.SUB: operator.sub,
    Op.MUL: operator.mul,
    Op.DIV: operator.truediv,
    Op.NEG: operator.neg,
    Op.ABS: operator.abs,
    Op.LT: operator.lt,
    Op.LE: operator.le,
    Op.AND: operator.and_,
    Op.OR: operator.or_,
    Op.NOT: operator.invert,
    Op.REAL: operator.attrgetter("real"),
    Op.IMAG: operator.attrgetter("imag"),
    Op.EQ: Value.equals,
    Op.POW: Value.power,
    Op.CONJ: Value.conj,
    Op.WHERE: Value.select,
    Op.COMPLEX: Value.with_imag,
    Op.MAXIMUM: Value.maximum,
    Op.MINIMUM: Value.minimum,
    **{
        op: _intrinsic(op.name.lower())
        for op in (Op.SQRT, Op.EXP, Op.LOG, Op.SIN, Op.COS, Op.ATAN2, Op.COPYSIGN)
    },
}


def evaluate(k: Kernel, root: Scalar, at: Point, known: Known) -> Value:
    done = dict(known)
    for node in scalar.postorder([root], lambda n: () if n in known else always_computed(n)):
        if node not in done:
            done[node] = _emit(k, node, at, done)
    return done[root]


def _emit(k: Kernel, node: Scalar, at: Point, done: Known) -> Value:
    if isinstance(node, Const):
        return k.constant(node.value, node.dtype)
    if isinstance(node, Position):
        return k.number(ix.substitute(node.index, at))
    if isinstance(node, Guard):
        return k.at_least(ix.substitute(node.index, at), 0)
    if isinstance(node, Load):
        array = k.array(node.tensor)
        indices = (ix.substitute(index, at) for index in node.indices)
        return array.read_guarded(*indices) if node.guarded else array.read(*indices)
    if isinstance(node, Reduce):
        return k.fold(node).total(at, done)
    assert isinstance(node, Apply)
    if node.op is Op.CAST:
        return done[node.operands[0]].cast(node.dtype)
    if node.op is Op.RESCUE:
        trusted, quick = done[node.operands[0]], done[node.operands[1]]
        result = k.variable(quick)
        with k.when((~trusted).any()):
            result.value = trusted.select(quick, evaluate(k, node.operands[2], at, done))
        return result.value
    return _OPERATIONS[node.op](*(done[operand] for operand in node.operands))
