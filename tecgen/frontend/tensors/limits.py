"""The limits on a traced program. Past them, compiling would take very long."""

import itertools
import math
from contextlib import AbstractContextManager
from contextvars import ContextVar

from tecgen.errors import LimitError
from tecgen.ir import index as ix
from tecgen.ir.graph import Primitive, Program
from tecgen.ir.scalar import Position, Scalar
from tecgen.runtime.variables import set_to

MAX_RANK = 64  # NumPy's
MAX_DEPTH = 5_000
MAX_INDEX_PARTS = 128
MAX_INTEGER = 2**63 - 1
MAX_TENSORS = 50_000
MAX_REDUCTIONS = 5_000
_ADVICE = "Recursion, and a loop over a list or an iterator, are unrolled: loop over an array."

_made: ContextVar[list[int] | None] = ContextVar("tensors made", default=None)


def counting() -> AbstractContextManager[object]:
    return set_to(_made, [0])


def tensors_made() -> int:
    return (_made.get() or [0])[0]


def check_tensor(shape: ix.Shape) -> None:
    if len(shape) > MAX_RANK:
        raise LimitError(f"a tensor has {len(shape)} axes, but the limit is {MAX_RANK}")
    if math.prod(size for size in shape if isinstance(size, int)) > MAX_INTEGER // 16:
        raise LimitError(f"a tensor of shape {shape} is too large for any memory")
    (count := _made.get() or [0])[0] += 1
    if count[0] > MAX_TENSORS:
        raise LimitError(f"the program makes more than the limit of {MAX_TENSORS} tensors", _ADVICE)


def check_element(node: Scalar) -> None:
    if node.depth > MAX_DEPTH:
        advice = "Use tg.reduce_axis in place of a Python loop."
        raise LimitError(f"an expression is nested beyond the limit of {MAX_DEPTH}", advice)
    if not isinstance(node, Position):
        return
    if any(itertools.islice(ix.atoms(node.index), MAX_INDEX_PARTS, None)):
        raise LimitError(f"an index has more than the limit of {MAX_INDEX_PARTS} parts")
    # Bounds are proved for exact integers. Only a sum or a product may wrap on the way.
    if any(ix.magnitude(x) > MAX_INTEGER for atom in ix.atoms(node.index) for x in atom.operands):
        raise LimitError("an index can overflow 64 bits", "Apply % to the factors first.")


def check_program(program: Program) -> None:
    count = sum(isinstance(step, Primitive) or len(step.reductions) for step in program.all_steps)
    if count > MAX_REDUCTIONS:
        raise LimitError(
            f"the program has {count} reductions, products and decompositions, "
            f"but the limit is {MAX_REDUCTIONS}",
            _ADVICE,
        )
