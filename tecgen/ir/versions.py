"""Follows a tensor through the updates and the loops that may overwrite it.

The old value must have no reader left when it is overwritten, or it is copied first. So these
functions move its readers ahead. None of them decides that memory is reused: the back ends do, from
the order that they are given.
"""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from weakref import WeakKeyDictionary

from tecgen.ir import graph, index as ix, scalar
from tecgen.ir.graph import Compute, Loop, Node, Program, Result, Step
from tecgen.ir.index import Var
from tecgen.ir.scalar import Load, Pick, Scalar
from tecgen.ir.updates import Update

# By a loop's body. In a nest, finding them again would take time exponential in its depth.
_tables: WeakKeyDictionary[Program, dict[tuple[int, int], frozenset[int]]] = WeakKeyDictionary()


def earlier(node: Node, since: int = -1) -> Iterator[Node]:
    """``node``, and the tensors that it is a later version of, from the latest.

    With ``since``, the serial number at which a body began, only those that it equals for an
    item that is not active there.
    """
    while True:
        yield node
        if not isinstance(node, Result):
            return
        step, number = node.primitive, node.position
        is_update = isinstance(step, Update) and step.floor >= since
        if not is_update and not (isinstance(step, Loop) and number in tables(step, since)):
            return
        node = graph.original(step.operands[number])


def tables(loop: Loop, since: int = -1) -> frozenset[int]:
    """The numbers of the carries that its body only updates."""
    if (key := (loop.carried, since)) not in (known := _tables.setdefault(loop.body, {})):
        pairs = enumerate(zip(loop.body.inputs[: loop.carried], loop.body.outputs, strict=False))
        changed = ((n, old, new) for n, (old, new) in pairs if new is not old)
        known[key] = frozenset(n for n, old, new in changed if old in earlier(new, since))
    return known[key]


def overwritten(step: Step) -> dict[int, Node]:
    """The tensors whose memory its results could take, by the number of the operand and result."""
    numbers = [0] if isinstance(step, Update) else tables(step) if isinstance(step, Loop) else ()
    return {n: graph.original(graph.expressions(step)[n]) for n in sorted(numbers)}


def later(steps: Sequence[Step], seeds: Sequence[Node]) -> set[Node]:
    """The seeds, and their later versions."""
    found = set(seeds)
    for step in steps:
        found.update(graph.writes(step)[n] for n, x in overwritten(step).items() if x in found)
    return found


def readers_first(steps: Sequence[Step]) -> Sequence[Step]:
    """The steps, with each that overwrites a tensor after as many of its readers as can be."""
    spent = [[*overwritten(step).values()] for step in steps]
    if not any(spent):
        return steps
    numbers = {step: number for number, step in enumerate(steps)}
    waiting, followers = Counter[int](), defaultdict(list)
    readers = Counter(node for step in steps for node in set(graph.reads(step)))
    for step, number in numbers.items():
        for source in filter(numbers.__contains__, set(graph.producers(graph.reads(step)))):
            waiting[number] += 1
            followers[numbers[source]].append(number)
    ready, held, order = [n for n in numbers.values() if not waiting[n]], list[int](), []
    while ready or held:
        if not ready:
            number = min(held, key=lambda n: (max(map(readers.__getitem__, spent[n])), n))
            held.remove(number)
        else:
            number = heapq.heappop(ready)
            if any(readers[node] > 1 for node in spent[number]):
                held.append(number)
                continue
        order.append(steps[number])
        readers.subtract(set(graph.reads(steps[number])))
        for follower in followers[number]:
            waiting[follower] -= 1
            if not waiting[follower]:
                heapq.heappush(ready, follower)
    return order


def with_reads_apart(node: Compute, tensors: Container[Node], always: bool = False) -> Compute:
    """``node``, with a stage of its own for each read of a part of one of the ``tensors``.

    With ``always``, for a read of all of one too.
    """
    own = [*node.axes, *(axis for reduction in node.reductions for axis in reduction.axes)]

    def apart(part: Scalar) -> Scalar:
        load = part.source if isinstance(part, Pick) else part
        if not isinstance(load, Load) or load.tensor not in tensors or not part.free <= {*own}:
            return part
        # In the order of the tensor's own axes, so that the items come first if they do there.
        leading = (index for index in load.indices if isinstance(index, Var))
        axes = [axis for axis in dict.fromkeys([*leading, *own]) if axis in part.free]
        read, whole = ix.product([axis.extent for axis in axes]), ix.product(load.tensor.shape)
        with ix.assuming(dict.fromkeys(ix.symbol_names(read, whole), 1 << 10)):
            is_all = ix.estimate(read) >= ix.estimate(whole)
        if is_all and not always:
            return part
        fresh = {axis: Var(axis.extent) for axis in axes}
        return scalar.load(Compute((*fresh.values(),), scalar.substitute(part, fresh)), axes)

    if not any(load.tensor in tensors for load in node.loads):
        return node
    return Compute(node.axes, scalar.rewrite(node.body, apart))
