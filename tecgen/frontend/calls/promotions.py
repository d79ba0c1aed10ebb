"""Finds the lines at which a constant, such as ``np.eye(3)``, makes float32 work float64."""

from collections.abc import Iterable, Iterator

from tecgen.errors import SourceLine
from tecgen.ir import graph
from tecgen.ir.dtypes import FLOAT64, real_part
from tecgen.ir.graph import Compute, Loop, Node, Program, Region, Step
from tecgen.ir.scalar import Const
from tecgen.transforms.lowering.stages import drop_twins


def promotion_report(program: Program) -> Iterator[str]:
    constants = (node for node in program.inputs if node.value is not None)
    if places := dict.fromkeys(_promotions(program, constants)):
        yield from (f"A float64 constant makes narrower floats float64 at {x}" for x in places)
        yield "  Give it their dtype, as in np.eye(3, dtype=x.dtype), or make it a Python number."


def _promotions(program: Program, known: Iterable[Node]) -> Iterator[SourceLine]:
    constants = {*known}
    # With what is made of them alone, such as the conversion that a product begins with
    narrow = set[Node](filter(_is_narrow, program.inputs)) - constants
    for step in drop_twins(program).steps:
        reads, writes = {*graph.reads(step)}, graph.writes(step)
        if isinstance(step, Loop | Region):
            pairs = zip(step.body.inputs, step.operands, strict=False)
            given = [*pairs][step.carried if isinstance(step, Loop) else 0 :]
            yield from _promotions(step.body, (own for own, x in given if _is_from(x, constants)))
        elif _is_filled(step) or (reads and reads <= constants):
            constants.update(writes)
        elif reads & narrow and any(map(_is_wide, reads & constants)):
            if any(map(_is_wide, writes)):
                yield step.place
        elif reads and reads <= narrow:
            narrow.update(writes)
        narrow.update(node for node in writes if _is_narrow(node) and node not in constants)


def _is_filled(step: Step) -> bool:
    return isinstance(step, Compute) and isinstance(step.body, Const) and bool(step.shape)


def _is_from(operand: graph.Compute, constants: set[Node]) -> bool:
    return bool(operand.loads) and all(load.tensor in constants for load in operand.loads)


def _is_wide(node: Node) -> bool:
    return real_part(node.dtype) == FLOAT64


def _is_narrow(node: Node) -> bool:
    return node.dtype.kind in "fc" and not _is_wide(node)
