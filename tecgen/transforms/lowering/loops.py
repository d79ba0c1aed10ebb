"""Takes out of loops the work that transforms leave behind in them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

from tecgen.ir import graph, loops, printer
from tecgen.ir.graph import Loop, Node, Primitive, Program
from tecgen.transforms.items.loops import batch_of, item_axis


def prune(program: Program) -> Program:
    """Drop the carries, the stacked results and the operands that nothing needs."""
    if not program.loops:
        return program
    used = loops.sources(program.steps, program.outputs)
    steps = [step for step in program.steps if not used.isdisjoint(graph.writes(step))]
    originals = (step for step in steps if isinstance(step, Primitive))

    def results_of(step: Primitive) -> Sequence[Node]:
        flags = [node in used for node in next(originals).results]
        return _parted(step, flags) if isinstance(step, Loop) else step.results

    return program.rebuilt(steps, {}, results_of=results_of)


def _parted(loop: Loop, is_used: Sequence[bool]) -> Sequence[Node]:
    """The results that are the same for all items come from a loop of their own."""
    batch = batch_of(loop)
    varies = [item_axis(node, batch) is not None for node in loop.results]
    common = [used and not own for used, own in zip(is_used, varies, strict=True)]
    rest = [used and own for used, own in zip(is_used, varies, strict=True)]
    if not any(common) or not any(rest):
        return _pruned(loop, is_used)
    if any(
        item_axis(x, batch) is not None
        for x in compress(loop.body.inputs, loops.needed(loop, common)[0])
    ):
        return _pruned(loop, is_used)
    pairs = zip(_pruned(loop, rest), _pruned(loop, common), strict=True)
    return [pair[flag] for pair, flag in zip(pairs, common, strict=True)]


def _pruned(loop: Loop, is_used: Sequence[bool]) -> Sequence[Node]:
    operands, results = loops.needed(loop, is_used)
    carried, scanned, _ = map(sum, loop.split(operands))
    body = loop.body
    pruned = replace(
        loop,
        body=prune(
            Program((*compress(body.inputs, operands),), (*compress(body.outputs, results),))
        ),
        operands=(*compress(loop.operands, operands),),
        forms=(*compress(loop.forms, results),),
        stacked=(*compress(loop.stacked, results[loop.carried :]),),
        carried=carried,
        scanned=scanned,
    )
    kept = iter(pruned.results)
    return [next(kept) if flag else old for old, flag in zip(loop.results, results, strict=True)]


def merge_repeats(program: Program) -> Program:
    """Run a loop once that was traced twice, as a solver is by the two sides of a custom_vjp."""
    if sum(isinstance(step, Loop) for step in program.all_steps) < 2:
        return program
    return _merged(program.with_bodies(_merged))


def _merged(program: Program) -> Program:
    if len(program.loops) < 2:
        return program
    moved: dict[Node, Node] = {}
    firsts: dict[object, Node] = {}
    for node in program.inputs:
        if node.value is not None and not isinstance(node, graph.LiftedConstant):
            key = node.shape, node.dtype, node.value.tobytes()
            moved[node] = firsts.setdefault(key, node)
    for step in program.steps:
        made = Program((), graph.writes(step)).rebuilt([step], moved).outputs
        (copy,) = dict.fromkeys(graph.producers(made))
        text = printer.show_step(copy), *graph.reads(copy)
        for position, (old, new) in enumerate(zip(graph.writes(step), made, strict=True)):
            moved[old] = graph.original(firsts.setdefault((text, position), new))
    return Program(program.inputs, tuple(moved.get(node, node) for node in program.outputs))
