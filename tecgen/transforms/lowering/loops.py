"""Takes out of loops the work that transforms leave behind in them."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import compress, permutations
from typing import TypeVar

from tecgen.ir import functions as fn, graph, loops, printer, scalar, versions
from tecgen.ir.dtypes import INT64
from tecgen.ir.graph import Compute, Form, Loop, Node, Primitive, Program, Step, While
from tecgen.ir.scalar import Const, Load, Pick, Scalar
from tecgen.transforms.items.axes import batch_of, item_axis
from tecgen.transforms.lowering.fusion import fuse

T = TypeVar("T")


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
        return with_only(loop, is_used)
    if any(
        item_axis(x, batch) is not None
        for x in compress(loop.body.inputs, loops.needed(loop, common)[0])
    ):
        return with_only(loop, is_used)
    pairs = zip(with_only(loop, rest), with_only(loop, common), strict=True)
    return [pair[flag] for pair, flag in zip(pairs, common, strict=True)]


def with_only(loop: Loop, is_used: Sequence[bool]) -> Sequence[Node]:
    """Its results, of which those that are used come from a loop that does nothing else."""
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


def share_counters(program: Program) -> Program:
    """One counter for all items of a while loop that indexes by it, so that it reads whole vectors.

    It is right for each item that is still going, and the others' steps make no difference.
    """
    used = {*program.outputs, *(node for step in program.steps for node in graph.reads(step))}
    found: dict[Primitive, dict[int, Scalar]] = {
        loop: _counters(loop, used) for loop in program.loops
    }
    if not any(found.values()):
        return program
    originals = (step for step in program.steps if isinstance(step, Primitive))

    def results_of(step: Primitive) -> Sequence[Node]:
        counters = found.get(next(originals))
        return (
            _with_shared(step, counters).results
            if isinstance(step, Loop) and counters
            else step.results
        )

    return program.with_primitives(results_of)


def _counters(loop: Loop, used: Container[Node]) -> dict[int, Scalar]:
    """The carries that only count, each with its step."""
    stages = (x for step in loop.body.all_steps for x in graph.expressions(step))
    has_gathers = any(isinstance(part, Pick) for stage in stages for part in stage.parts)
    if not isinstance(loop, While) or not (has_gathers or versions.tables(loop)):
        return {}
    found: dict[int, Scalar] = {}
    for n, (old, new) in enumerate(zip(loop.body.inputs, loop.body.outputs, strict=False)):
        if not isinstance(new, Compute) or not new.axes or not scalar.applies(new.body, fn.WHERE):
            continue
        going, own = (scalar.load(x, new.axes) for x in (loop.body.inputs[0], old))
        test, following, kept = new.body.operands
        is_alike = not loop.operands[n].body.free and loop.results[n] not in used
        if (test, kept) == (going, own) and is_alike and scalar.applies(following, fn.ADD):
            is_count = following.operands[0] is own and isinstance(following.operands[1], Const)
            found |= {n: following.operands[1]} if is_count and old.dtype == INT64 else {}
    return found


def _with_shared(loop: Loop, counters: Mapping[int, Scalar]) -> Loop:
    inputs, operands, forms = [*loop.body.inputs], [*loop.operands], [*loop.forms]
    seen: list[Node] = [*inputs]
    for n in counters:
        inputs[n], operands[n] = replace(inputs[n], shape=()), Compute((), operands[n].body)
        seen[n], forms[n] = (
            graph.filled(seen[n].shape, scalar.load(inputs[n], ())),
            Form((), INT64, 0),
        )
    outputs = [*loop.body.outputs]
    for n, step in counters.items():
        outputs[n] = graph.filled((), scalar.load(inputs[n], ()) + step)
    body = Program((*inputs,), Program(loop.body.inputs, (*outputs,)).applied(seen))
    return replace(loop, body=fuse(body), operands=(*operands,), forms=(*forms,))


def join_reductions(program: Program) -> Program:
    """One loop for reductions along the same moving length, as a gather's and its check's are."""
    reductions = [loop for loop in program.loops if isinstance(loop, While) and loop.is_unordered]
    for first, second in permutations(reductions, 2):
        # If the second needed more, the first would wait, perhaps until its operand is overwritten.
        more = {*graph.reads(second)}.difference(graph.reads(first), program.inputs)
        if not more and _take_the_same_steps(first, second):
            if first in _readers(program, second.results):
                continue
            moved = _joined(first, second)
            steps = _readers(program, moved)
            return join_reductions(program.rebuilt(steps, moved))
    return program


def _readers(program: Program, nodes: Iterable[Node]) -> list[Step]:
    """The steps that read them, however indirectly."""
    reached, steps = {*nodes}, []
    for step in program.steps:
        if not reached.isdisjoint(graph.reads(step)):
            reached.update(graph.writes(step))
            steps.append(step)
    return steps


def _take_the_same_steps(first: Loop, second: Loop) -> bool:
    """Each starts with a test and a counter, which depend on no other carry."""

    def formulas(loop: Loop) -> list[Scalar] | None:
        inputs, outputs = loop.body.inputs, loop.body.outputs[:2]
        given = {x: operand.body for x, operand in zip(inputs, loop.operands, strict=True)}
        starts = [given[x] for x in inputs[:2]]
        known: dict[Node, Scalar] = {x: given[x] for x in inputs[loop.carried :] if not x.shape}
        known |= {
            x: scalar.load(y, ()) for x, y in zip(inputs[:2], first.body.inputs, strict=False)
        }
        stages = [x for x in outputs if isinstance(x, Compute) and not x.shape]
        if len(stages) < 2 or not all(x in known for y in stages for x in graph.reads(y)):
            return None

        def outside(part: Scalar) -> Scalar:
            return known[part.tensor] if isinstance(part, Load) else part

        return [*starts, *(scalar.rewrite(x.body, outside) for x in stages)]

    return (own := formulas(first)) is not None and own == formulas(second)


def _joined(first: Loop, second: Loop) -> dict[Node, Node]:
    """The results of one loop that does the work of both."""
    counting = first.body.inputs[:2]
    outputs = second.body.applied((*counting, *second.body.inputs[2:]))

    def both(own: Sequence[T], other: Sequence[T]) -> tuple[T, ...]:
        count, more = first.carried, second.carried
        return *own[:count], *other[2:more], *own[count:], *other[more:]

    body = Program(both(first.body.inputs, second.body.inputs), both(first.body.outputs, outputs))
    operands, forms = both(first.operands, second.operands), both(first.forms, second.forms)
    results = replace(first, body=body, operands=operands, forms=forms, carried=len(forms)).results
    moved: dict[Node, Node] = dict(zip(both(first.results, second.results), results, strict=True))
    return moved | dict(zip(second.results[:2], results, strict=False))


def merge_repeats(program: Program) -> Program:
    """Run a loop once that was traced twice, as a solver is by the two sides of a custom_vjp."""
    if sum(isinstance(step, Loop) for step in program.all_steps) < 2:
        return program
    return _merged(program.with_bodies(_merged))


def _merged(program: Program) -> Program:
    return program if len(program.loops) < 2 else with_equal_steps_merged(program)


def with_equal_steps_merged(program: Program) -> Program:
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
