"""Brings a program to the form that schedules expect: one loop nest for each stored tensor."""

from tecgen.ir import functions as fn, scalar
from tecgen.ir.graph import Compute, Input, Node, Program, expressions, position, view
from tecgen.ir.index import Var, offset, product, row_major_strides
from tecgen.ir.scalar import Apply, Load, Reduce, Scalar, applies


def drop_twins(program: Program) -> Program:
    """Remove the formulas that were there only to be differentiated."""
    twins = fn.STAND_IN, fn.KINKED
    parts = (part for step in program.steps for node in expressions(step) for part in node.parts)
    if not any(applies(part, *twins) for part in parts):
        return program
    return program.with_scalars(lambda x: x.operands[0] if applies(x, *twins) else x)


def hoist_reductions(program: Program) -> Program:
    """Give each reduction a stage of its own; fusion then brings back those that fit.

    ``y[i, j] = x[i, j] / sum(x[i, k])`` becomes ``s[i] = sum(x[i, k]); y[i, j] = x[i, j] / s[i]``.
    """
    return program.rewritten(lambda _, node: hoisted(node))


def hoisted(node: Compute, every: bool = False) -> Compute:
    inner_axes = [axis for reduction in reversed(node.reductions) for axis in reduction.axes]
    order: list[Var] = list(dict.fromkeys([*node.axes, *inner_axes]))

    def hoist(part: Scalar) -> Scalar:
        # A short reduction inside another stays: storing it would take a value for every term.
        if not isinstance(part, Reduce):
            return part
        if not every and part.is_short and part.free - set(node.axes):
            return part
        axes = tuple(axis for axis in order if axis in part.free)
        return scalar.load(Compute(axes, part), axes)

    return Compute(node.axes, scalar.rewrite(node.body, hoist))


def split_masked_products(program: Program) -> Program:
    """Run a contraction with masked terms as a plain one, and redo the results that are NaN."""

    def split(_: Compute, node: Compute) -> Compute:
        def rule(part: Scalar) -> Scalar:
            if not isinstance(part, Reduce) or part.is_short or part.free - set(node.axes):
                return part
            if not isinstance(term := part.source, Apply) or term.op is not fn.MASKED:
                return part
            return unless_nan(scalar.with_operands(part, term.operands[1:]), part, node)

        return Compute(node.axes, scalar.rewrite(node.body, rule))

    return program.rewritten(split)


def unless_nan(quick: Scalar, careful: Scalar, stage: Compute) -> Scalar:
    """``quick`` from a stage of its own, and ``careful`` where that is NaN."""
    axes = tuple(axis for axis in stage.axes if axis in quick.free)
    stored = scalar.load(Compute(axes, quick), axes)
    return fn.RESCUE(scalar.equal(stored, stored), stored, careful)


def drop_empty_work(program: Program) -> Program:
    """Remove reductions over nothing and loads from empty tensors."""

    def rule(part: Scalar) -> Scalar:
        if isinstance(part, Reduce) and part.length == 0:
            return scalar.const(scalar.identity(part.reducer, part.dtype), part.dtype)
        if isinstance(part, Load) and product(part.tensor.shape) == 0:
            return scalar.const(0, part.dtype)
        return part

    return program.with_scalars(rule)


def separate_outputs(program: Program) -> Program:
    """Give each output memory of its own, with no more copies than that takes."""
    outputs: list[Node] = []
    for node in map(_same_memory, program.outputs):
        outputs.append(view(node) if isinstance(node, Input) or node in outputs else node)
    return Program(program.inputs, tuple(outputs))


def _same_memory(node: Node) -> Node:
    """The tensor that ``node`` merely reshapes, or else ``node``."""
    if not (isinstance(node, Compute) and isinstance(node.body, Load)):
        return node
    source = node.body.tensor
    read = offset(node.body.indices, row_major_strides(source.shape))
    written = offset([position(axis) for axis in node.axes], row_major_strides(node.shape))
    return source if read == written and product(source.shape) == product(node.shape) else node
