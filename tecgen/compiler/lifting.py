"""Keeps a program whose constants or lengths change from being compiled for each of their values.

The first program of an outline has them in its code. In later ones, those that differ come at run
time. With their values put back it is the program that was traced, so no choice here can be wrong.
"""

from collections.abc import Hashable, Iterable, Mapping

import numpy as np

from tecgen.ir import functions as fn, graph, index as ix, scalar
from tecgen.ir.graph import Compute, Input, LiftedConstant, Loop, Program, Region, Step
from tecgen.ir.index import Index, Symbol
from tecgen.ir.scalar import Const, Scalar
from tecgen.runtime import cache
from tecgen.transforms.items.axes import is_embedded
from tecgen.transforms.lowering import lower
from tecgen.transforms.lowering.sizes import renumbered

# Not a power, say, which a constant exponent turns into products.
_EXACT = (fn.ADD, fn.SUB, fn.MUL, fn.DIV, fn.LT, fn.LE, fn.EQ, fn.MAXIMUM, fn.MINIMUM, fn.WHERE)
# A shorter axis is worth a kernel of its own.
_MIN_LENGTH = 32
_firsts: dict[Hashable, set[Hashable]] = {}


def lifted(program: Program) -> Program:
    stages = [node for step in program.all_steps for node in graph.expressions(step)]
    numbers = dict.fromkeys(x for node in stages for x in _numbers(node))
    tables = {
        x: x.value.tobytes() for x in program.inputs if is_embedded(x) and x.value is not None
    }
    outline = (
        *((node.shape[1:], node.dtype) for node in program.inputs if node.value is None),
        *((step.place, *(x.shape[1:] for x in graph.writes(step))) for step in program.all_steps),
    )
    own: set[Hashable] = {*numbers, *tables.values(), *_integers(program)}
    first = _firsts.get(outline) or cache.remember(_firsts, outline, own, 4096)
    if not first.issuperset([*numbers, *tables.values()]):
        program = _with_variables(program, numbers, tables, first)
    # Lowering already frees a length that is only walked from end to end.
    if (moving := _integers(program) - first) and _integers(lower(program)) & moving:
        return _with_sizes(program.without_composites(), moving)
    return program


def _with_variables(
    program: Program, numbers: Iterable[Const], tables: Mapping[Input, bytes], first: set[Hashable]
) -> Program:
    moved = [x for x in tables if tables[x] not in first]
    inputs = [
        LiftedConstant(x.name, x.shape, x.dtype, x.value) if x in moved else x
        for x in program.inputs
    ]
    program = Program(tuple(inputs), program.applied(inputs))
    loads: dict[Scalar, Scalar] = {
        x: scalar.load(LiftedConstant("constant", (), x.dtype, np.array(x.value, x.dtype)), ())
        for x in numbers
        if x not in first
    }

    def replaced(part: Scalar) -> Scalar:
        if not scalar.applies(part, *_EXACT):
            return part
        return scalar.with_operands(part, [loads.get(x, x) for x in part.operands])

    def stage(_: Compute, node: Compute) -> Compute:
        body = scalar.rewrite(node.body, replaced)
        return Compute(node.axes, loads.get(body, body))

    return program.with_bodies(lambda body: body.rewritten(stage)).rewritten(stage).with_constants()


def _numbers(node: Compute) -> list[Const]:
    """Passes look for 0 and 1, as in a mask."""
    used = [x for part in node.parts if scalar.applies(part, *_EXACT) for x in part.operands]
    return [x for x in (*used, node.body) if type(x) is Const and x.value not in (0, 1)]


def _with_sizes(program: Program, moving: set[int]) -> Program:
    """An integer near a multiple of an argument's length is taken to follow that length."""
    if any(_needs_fixed_sizes(step, moving) for step in program.all_steps):
        return program
    lengths = dict.fromkeys(n for x in program.inputs for n in x.shape[:1] if n in moving)
    sizes, extents = dict[int, Index](), _extents(program)
    for n in (*lengths, *sorted(moving)):
        assert isinstance(n, int)
        leaders = [m for m in sizes if isinstance(sizes[m], Symbol) and m in lengths]
        fits = [(abs(n - k * m), k, m) for m in leaders if (k := round(n / m))]
        if fits and min(fits)[0] < min(fits)[2] / 4:
            _, k, m = min(fits)
            sizes.setdefault(n, k * sizes[m] + (n - k * m))
        elif n in extents:
            sizes.setdefault(n, Symbol(f"m{len(sizes)}", n))
    return renumbered(program, sizes)


def _needs_fixed_sizes(step: Step, moving: set[int]) -> bool:
    """A user's schedule is for the lengths that it got, and an algorithm for its matrix's."""
    if isinstance(step, Compute | Loop | Region):
        return isinstance(step, Region)
    cores = (x.shape[len(step.batch_shape(n)) :] for n, x in enumerate(step.operands))
    return not step.axis_names and any(map(moving.intersection, cores))


def _extents(program: Program) -> set[Index]:
    made = (node for step in program.all_steps for node in graph.writes(step))
    return {n for node in (*program.inputs, *made) for n in node.shape}


def _integers(program: Program) -> set[int]:
    """The large ones in its shapes and indices."""
    indices = _extents(program)
    for part in (x for step in program.all_steps for e in graph.expressions(step) for x in e.parts):
        indices.update(scalar.indices_in(part))
    inner = [x for index in indices for atom in ix.atoms(index) for x in atom.operands]
    factors = (abs(n) for index in (*indices, *inner) for n in ix.terms(index).values())
    return {n for n in factors if n >= _MIN_LENGTH}
