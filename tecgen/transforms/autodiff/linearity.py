"""Whether a user's pullback is linear in its cotangent, as it must be to be transposed."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence

from tecgen.ir import functions as fn, graph, loops
from tecgen.ir.graph import AnyCotangent, Compute, Loop, Node, Primitive, Program, Region
from tecgen.ir.scalar import Apply, Const, Load, Pick, Reduce, Reducer, Scalar, applies
from tecgen.ir.tables import TABLE
from tecgen.transforms.autodiff.reverse import Tape
from tecgen.transforms.autodiff.scatter import Share

_ADDITIVE = (fn.ADD, fn.SUB, fn.NEG, fn.CAST, fn.CONJ, fn.REAL, fn.IMAG, fn.COMPLEX, fn.STAND_IN)


def linear_outputs(program: Program, inputs: Collection[Node]) -> list[bool]:
    """Which outputs are linear in ``inputs`` by their form. A zero is."""
    varying, linear = loops.dependents(program.steps, inputs), set(inputs)
    for step in program.steps:
        if isinstance(step, Compute):
            flags: Sequence[bool] = [_is_linear(step, varying, linear)]
        elif varying.isdisjoint(step.results):
            continue
        else:
            flags = _of_results(step, varying, linear)
        linear.update(itertools.compress(graph.writes(step), flags))
    return [node in linear for node in program.outputs]


def _is_linear(stage: Compute, varying: set[Node], linear: set[Node]) -> bool:
    moving, found = set[Scalar](), set[Scalar]()

    def follows(part: Scalar, *terms: Scalar) -> bool:
        """Whether these operands are linear, and the others constant."""
        rest = [*part.operands]
        for term in terms:
            rest.remove(term)
        return found.issuperset(terms) and moving.isdisjoint(rest)

    for part in stage.parts:
        xs = part.operands
        if part.tensor in varying if isinstance(part, Load) else not moving.isdisjoint(xs):
            moving.add(part)
        if isinstance(part, Load | Const):
            holds = part.tensor in linear if isinstance(part, Load) else part.value == 0
        elif isinstance(part, Reduce | Pick):
            is_sum = isinstance(part, Pick) or part.reducer is Reducer.SUM
            holds = is_sum and follows(part, xs[-1])
        elif applies(part, fn.MASKED, fn.KINKED):
            holds = xs[part.op is fn.MASKED] in found
        elif applies(part, fn.MUL, fn.DIV):
            holds = follows(part, xs[0]) or (part.op is fn.MUL and follows(part, xs[1]))
        elif isinstance(part, Apply) and (part.op is fn.WHERE or part.op.is_lazy):
            holds = follows(part, *xs[1:])
        else:
            terms = xs[1::2] if applies(part, TABLE) else xs
            holds = applies(part, TABLE, *_ADDITIVE) and follows(part, *terms)
        if holds and part.dtype.kind in "fc":
            found.add(part)
    return stage.body in found


def _of_results(step: Primitive, varying: set[Node], linear: set[Node]) -> Sequence[bool]:
    operands = graph.reads(step)
    varies, none = [x in varying for x in operands], [False] * len(step.results)
    if isinstance(step, Loop):
        varies = loops.spread(step, varies)[0]
    if not linear.issuperset(itertools.compress(operands, varies)):
        return none
    if isinstance(step, Loop | Region):
        flags = linear_outputs(step.body, [*itertools.compress(step.body.inputs, varies)])
        if isinstance(step, Region):
            return flags
        if not all(itertools.compress(flags[: step.carried], varies)):
            return none
        return [flag and x in varying for flag, x in zip(flags, step.results, strict=True)]
    if step.definition.only_adds:
        return [linear.issuperset(x for x in operands if x.dtype.kind in "fc")]
    if step.definition.is_composite:
        return [x in linear for x in operands[-len(step.results) :]]
    given = [*dict.fromkeys(itertools.compress(operands, varies))]
    return [_has_fixed_slope(step, given, result) for result in step.results]


def _has_fixed_slope(step: Primitive, operands: Sequence[Node], result: Node) -> bool:
    """As a solver has in its right-hand side."""
    if result.dtype.kind not in "fc" or step.definition.serial:
        return False
    probe = Share(AnyCotangent("cotangent", result.shape, result.dtype))
    shares = Tape.of_step(step, operands).shares(
        [probe if x is result else None for x in step.results]
    )
    slopes = [share.tensor for share in shares if share]
    return len(slopes) == len(operands) and not loops.steps_from(operands, slopes)
