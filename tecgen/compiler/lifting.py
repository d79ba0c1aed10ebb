"""Keeps a program whose constants change from being compiled for each of their values.

The first program of an outline has its constants in its code. In later ones, those that differ
come at run time. The arithmetic is the same, so this changes no result.
"""

from collections.abc import Hashable

import numpy as np

from tecgen.ir import functions as fn, graph, scalar
from tecgen.ir.graph import Compute, Program, Variable
from tecgen.ir.scalar import Const, Scalar
from tecgen.runtime import cache
from tecgen.transforms.items.loops import is_embedded

# Not a power, say, which a constant exponent turns into products.
_EXACT = (fn.ADD, fn.SUB, fn.MUL, fn.DIV, fn.LT, fn.LE, fn.EQ, fn.MAXIMUM, fn.MINIMUM, fn.WHERE)
_firsts: dict[Hashable, set[Hashable]] = {}


def lifted(program: Program) -> Program:
    stages = [node for step in program.all_steps for node in graph.expressions(step)]
    numbers = dict.fromkeys(x for node in stages for x in _numbers(node))
    tables = {
        x: x.value.tobytes() for x in program.inputs if is_embedded(x) and x.value is not None
    }
    outline = (
        *((node.shape[1:], node.dtype) for node in program.inputs),
        *((step.place, *(x.shape[1:] for x in graph.writes(step))) for step in program.all_steps),
    )
    own: set[Hashable] = {*numbers, *tables.values()}
    first = _firsts.get(outline) or cache.remember(_firsts, outline, own, 4096)
    if own <= first:
        return program
    moved = [x for x in tables if tables[x] not in first]
    inputs = [
        Variable(x.name, x.shape, x.dtype, x.value) if x in moved else x for x in program.inputs
    ]
    program = Program(tuple(inputs), program.applied(inputs))
    loads = {
        x: scalar.load(Variable("constant", (), x.dtype, np.array(x.value, x.dtype)), ())
        for x in numbers
        if x not in first
    }

    def replaced(part: Scalar) -> Scalar:
        if not scalar.applies(part, *_EXACT):
            return part
        return scalar.with_operands(part, [loads.get(x, x) for x in part.operands])  # type: ignore[call-overload]

    def stage(_: Compute, node: Compute) -> Compute:
        body = scalar.rewrite(node.body, replaced)
        return Compute(node.axes, loads.get(body, body))  # type: ignore[call-overload]

    return program.with_bodies(lambda body: body.rewritten(stage)).rewritten(stage).with_constants()


def _numbers(node: Compute) -> list[Const]:
    """Passes look for 0 and 1, as in a mask."""
    used = [x for part in node.parts if scalar.applies(part, *_EXACT) for x in part.operands]
    return [x for x in (*used, node.body) if type(x) is Const and x.value not in (0, 1)]
