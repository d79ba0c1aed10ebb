"""Lowering for C source, whose machine may be short of memory, and slow with a ``double``."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np

from tecgen.ir import functions as fn, graph, scalar
from tecgen.ir.dtypes import FLOAT32, FLOAT64, real_part
from tecgen.ir.graph import Compute, Node, Primitive, Program
from tecgen.ir.scalar import Apply, Const, Reduce, Reducer, Scalar, ScalarFunction, applies, where
from tecgen.transforms import lowering
from tecgen.transforms.lowering import sizes
from tecgen.transforms.lowering.loops import with_equal_steps_merged
from tecgen.transforms.patterns import with_formulas

# So few terms lose next to nothing in their own type.
_MAX_NARROW_SUM = 16
# A sum of float32 squares above the first is not affected by terms that underflowed.
_TRUSTED, _LIFT = 2.0**-90, 2.0**100


def _by_libm(op: ScalarFunction, name: str) -> ScalarFunction:
    def vector(x: fn.Vector, *others: fn.Vector) -> fn.Vector:
        return x.intrinsic(name, *others)

    changes = {"real": None, "rewrite": None, "cost": 4}
    return dataclasses.replace(op, name=f"libm_{name}", vector=vector, **changes)  # type: ignore[arg-type]


# Our own formulas for these take a float32 through float64.
_ROWS = {"sin": fn.SIN, "cos": fn.COS, "tan": fn.TAN, "erfc": fn.ERFC}
_ROWS |= {"pow": fn.POW, "hypot": fn.HYPOT}
_LIBM = {op: _by_libm(op, name) for name, op in _ROWS.items()}


def lowered(program: Program) -> Program:
    def narrowed(program: Program) -> Program:
        return _everywhere(program, lambda x: x.with_scalars(_in_single_precision))

    def with_fixed_sizes(program: Program) -> Program:
        """No other program will share its code. The passes after this one bring in doubles."""
        return narrowed(sizes.generalize(program, frees_batches=False))

    program = _everywhere(with_formulas(program), with_equal_steps_merged)
    program = _everywhere(program, lambda x: x.with_primitives(_with_narrow_settings))
    return narrowed(lowering.lower(program, instead={sizes.generalize: with_fixed_sizes}))


def _everywhere(program: Program, rewrite: Callable[[Program], Program]) -> Program:
    return rewrite(program.with_bodies(rewrite))


def _in_single_precision(node: Scalar) -> Scalar:
    if real_part(node.dtype) != FLOAT32:
        return node
    if isinstance(node, Reduce) and node.reducer is Reducer.NORM:
        is_plain = node.p == 2 and node.source.dtype == FLOAT32 and _is_short(node)
        return _length(node) if is_plain else node
    if not isinstance(node, Apply):
        return node
    first = node.operands[0]
    if node.op is fn.CAST and isinstance(first, Reduce) and first.source.dtype == node.dtype:
        is_narrowed = first.reducer is Reducer.SUM and _is_short(first)
        return scalar.reduce(Reducer.SUM, first.axes, first.source) if is_narrowed else node
    if node.op is fn.ABS and first.dtype == np.complex64:
        return _LIBM[fn.HYPOT](*fn.parts(first))
    if node.op not in _LIBM or node.dtype != FLOAT32:
        return node
    formula = node.op.rewrite and node.op.rewrite(*node.operands)
    is_kept = formula and not applies(formula, fn.CAST)  # as a square is
    return node if is_kept else Apply(_LIBM[node.op], node.operands, FLOAT32)


def _is_short(total: Reduce) -> bool:
    return isinstance(total.length, int) and total.length <= _MAX_NARROW_SUM


def _length(norm: Reduce) -> Scalar:
    def squares(x: Scalar) -> Scalar:
        return scalar.reduce(Reducer.SUM, norm.axes, x * x)

    plain = squares(norm.source)
    lift = where(plain < 1, scalar.const(_LIFT, FLOAT32), 1 / _LIFT)
    careful = fn.SQRT(squares(norm.source * lift)) / lift
    return fn.RESCUE((plain >= _TRUSTED) & (plain < math.inf), fn.SQRT(plain), careful)


def _with_narrow_settings(step: Primitive) -> Sequence[Node]:
    """A constant such as a cutoff takes the precision of the matrices."""

    def narrowed(operand: Compute) -> Compute:
        is_const = isinstance(operand.body, Const)
        value = getattr(operand.body if is_const else graph.original(operand), "value", None)
        if value is None or operand.shape or operand.dtype != FLOAT64 or not abs(value) < 1:
            return operand
        near = np.float32(value)
        near = near if abs(float(near)) <= abs(value) else np.nextafter(near, np.float32(0))
        return Compute((), scalar.const(float(near), FLOAT32))

    if not step.definition.in_lanes or real_part(step.operands[0].dtype) != FLOAT32:
        return step.results
    return dataclasses.replace(step, operands=tuple(map(narrowed, step.operands))).results
