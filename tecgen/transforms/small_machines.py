"""Lowering for C source, whose machine may be short of memory and have no ``double``."""

from tecgen.ir import functions as fn, scalar
from tecgen.ir.dtypes import FLOAT32, real_part
from tecgen.ir.graph import Program
from tecgen.ir.scalar import Reduce, Reducer, Scalar, applies
from tecgen.transforms import lowering
from tecgen.transforms.lowering.loops import with_equal_steps_merged

# So few terms lose next to nothing in their own type.
_MAX_NARROW_SUM = 16


def lowered(program: Program) -> Program:
    program = with_equal_steps_merged(program.with_bodies(with_equal_steps_merged))
    return _everywhere(lowering.lower(program), _narrow_sum)


def _everywhere(program: Program, rule) -> Program:
    return program.with_bodies(lambda body: body.with_scalars(rule)).with_scalars(rule)


def _narrow_sum(node: Scalar) -> Scalar:
    if not applies(node, fn.CAST) or not isinstance(total := node.operands[0], Reduce):
        return node
    is_narrow = total.source.dtype == node.dtype and real_part(node.dtype) == FLOAT32
    is_short = isinstance(total.length, int) and total.length <= _MAX_NARROW_SUM
    if total.reducer is Reducer.SUM and is_narrow and is_short:
        return scalar.reduce(Reducer.SUM, total.axes, total.source)
    return node
