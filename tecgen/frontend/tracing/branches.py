"""What the two kinds of branch share, ``tg.cond`` and Python's ``if``."""

from collections.abc import Sequence

from tecgen.frontend.tensors import context
from tecgen.ir import graph, index as ix, loops, scalar, versions
from tecgen.ir.graph import Node, Primitive, Program
from tecgen.ir.scalar import Apply
from tecgen.ir.updates import Update

# A branch with less arithmetic than this is quicker computed than skipped.
_MIN_SKIPPED = 200


def while_active(condition: Node) -> Node:
    """So an item that has stopped, or took another branch, holds up no inner loop."""
    if (active := context.current().active) is None:
        return condition
    return graph.filled((), scalar.load(condition, ()) & scalar.load(active, ()))


def first_version(node: Node, since: int) -> Node | None:
    """The tensor from before a branch that ``node`` equals where the branch is not taken."""
    return next((x for x in versions.earlier(node, since) if x.serial < since), None)


def skipping(taken: Node, since: int, outputs: Sequence[Node]) -> Sequence[Node]:
    """The results of a branch that began at that serial number, with none of its work done unless
    some item takes it. Elsewhere they mean nothing, but for the tensors that it updates."""
    own = [node for node in dict.fromkeys(outputs) if node.serial > since]
    steps = loops.made_since(since, own)
    firsts = {node: first_version(node, since) for node in own}
    tables = [x for x in firsts.values() if x]
    if len({*tables}) < len(tables) or not _is_worth_skipping(steps):
        return outputs
    body = loops.Body()
    flag = body.carry(taken)
    carries = {x: body.carry(first or graph.zeros_like(x)) for x, first in firsts.items()}
    moved: dict[Node, Node] = {first: carries[x] for x, first in firsts.items() if first}
    copies = Program((), (*own,)).rebuilt(steps, moved).outputs
    found = dict(zip(own, body.branch([flag, *copies])[1:], strict=True))
    return [found.get(node, node) for node in outputs]


def _is_worth_skipping(steps: Sequence[graph.Step]) -> bool:
    work = 0
    for step in steps:
        if isinstance(step, Primitive) and not isinstance(step, Update):
            return True
        for node in graph.expressions(step)[isinstance(step, Update) :]:
            terms = ix.product([*node.shape, *(reduction.length for reduction in node.reductions)])
            work += ix.estimate(terms) * sum(x.op.cost for x in node.parts if isinstance(x, Apply))
    return work >= _MIN_SKIPPED
