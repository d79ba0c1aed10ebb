"""Forward mode. It has no table of its own: each rule is a pullback, transposed.

A pullback is linear in its cotangent, so its own pullback takes tangents to tangents.

Beside each tangent goes a condition: whether that element moves at all. One that does not has a
tangent of 0, even beside an infinite slope. A tangent that is 0 by chance proves nothing: that of
``x ** 3`` is at 0, yet ``cbrt(x ** 3)`` has a slope of 1.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, NamedTuple

from tecgen.ir import functions as fn, graph, index as ix, loops, origins, scalar
from tecgen.ir.dtypes import BOOL, FLOAT32
from tecgen.ir.graph import AnyCotangent, Compute, Loop, Node, Primitive, Program, Step
from tecgen.ir.index import Var
from tecgen.ir.scalar import Apply, Const, Load, Pick, Reduce, Reducer, Scalar, applies
from tecgen.ir.tables import TABLE
from tecgen.ir.updates import Update
from tecgen.runtime.variables import set_to
from tecgen.transforms.autodiff import reducers, scalars
from tecgen.transforms.autodiff.reverse import Tape, kinked, masked, nonzeros
from tecgen.transforms.autodiff.scalars import ALWAYS, Cotangent, both, either
from tecgen.transforms.autodiff.scatter import Share
from tecgen.transforms.lowering.stages import hoisted

_NEVER = Const(False, BOOL)
# The slopes of these are finite wherever their values are, so a mask would only cost time.
_TAME = (
    *(fn.ADD, fn.SUB, fn.GAP, fn.NEG, fn.MUL, fn.CAST, fn.CONJ, fn.REAL, fn.IMAG, fn.COMPLEX),
    *(fn.ABS, fn.MAXIMUM, fn.MINIMUM, fn.SIN, fn.COS),
)
# A condition with no more parts is copied to where it is read, and never stored.
_MAX_COPIED = 24
_follows_zeros = ContextVar("following zeros", default=False)


class _Tangent(NamedTuple):
    value: Node
    moves: Node


class _Term(NamedTuple):
    """One element of a tangent."""

    value: Scalar
    moves: Scalar


_Tangents = Sequence[_Tangent | None]


def following_zeros() -> AbstractContextManager[object]:
    """A product with a fixed 0 does not move either, as ``k * t`` in ``sqrt(k * t)`` at ``t = 0``.
    Asking that costs time in every product."""
    return set_to(_follows_zeros, True)


def push_forward(
    inputs: Sequence[Node], tangents: Sequence[Node | None], outputs: Sequence[Node]
) -> tuple[list[Node], list[Node]]:
    """The outputs, to be used in place of the originals, and their tangents."""
    given = [_Tangent(t, _is_nonzero(t)) if t else None for t in tangents]
    results, pushed = _pushed(inputs, given, outputs)
    return results, [tangent.value for tangent in pushed]


def _pushed(
    inputs: Sequence[Node], tangents: _Tangents, outputs: Sequence[Node]
) -> tuple[list[Node], list[_Tangent]]:
    given = {x: tangent for x, tangent in zip(inputs, tangents, strict=True) if tangent}
    tape = Tape([*given], outputs)
    walk = _Walk(given, _wanted(tape))
    for step in loops.steps_from(given, tape.outputs):
        with origins.deriving(step.origin):
            walk.take(step)
    results = [walk.moved.get(node, node) for node in tape.outputs]
    return results, [walk.tangents.get(node) or _at_rest(node) for node in results]


def _at_rest(node: Node) -> _Tangent:
    return _Tangent(graph.zeros_like(node), graph.filled(node.shape, _NEVER))


def _is_nonzero(node: Node) -> Node:
    return graph.compute(node.shape, lambda *at: ~scalar.equal(scalar.load(node, at), 0))


def _wanted(tape: Tape) -> set[Node]:
    """The tensors whose tangents those of the outputs need. Others may not even have one."""
    wanted = tape.varying.intersection(tape.outputs)
    for step in reversed(tape.steps):
        if wanted.isdisjoint(graph.writes(step)):
            continue
        operands = graph.reads(step)
        if isinstance(step, Compute):
            active = scalars.sloped(step.body, tape.varying)
            operands = [load.tensor for load in step.loads if load in active]
        elif step.definition.is_composite and step.definition.is_transposable(step):
            operands = operands[: -len(step.results)]
        wanted.update(tape.varying.intersection(operands))
    return wanted


class _Walk:
    """A loop is replaced by one that also carries tangents, and so is all that reads it."""

    def __init__(self, tangents: Mapping[Node, _Tangent], wanted: set[Node]) -> None:
        self.tangents, self.moved, self._wanted = dict(tangents), dict[Node, Node](), wanted

    def take(self, old: Step) -> None:
        step, is_wanted = old, [node in self._wanted for node in graph.writes(old)]
        if any(node in self.moved for node in graph.reads(old)):
            copies = Program((), graph.writes(old)).rebuilt([old], self.moved).outputs
            (step,) = dict.fromkeys(graph.producers(copies))
        operands = [self.tangents.get(node) for node in graph.reads(step)]
        if not any(is_wanted) or not any(operands):
            return
        results: Sequence[Node] = graph.writes(step)
        if isinstance(step, Loop):
            results, tangents = _through_loop(step, operands)
            self.moved.update(zip(graph.writes(old), results, strict=True))
        elif isinstance(step, Update):
            tangents = [_through_update(step, operands)]
        elif isinstance(step, Primitive) and not step.definition.is_transposable(step):
            tangents = operands[-len(results) :]
        elif isinstance(step, Primitive) or _needs_transposing(step):
            tangents = [
                self._by_pullback(step, x) if w and x.dtype.kind in "fc" else None
                for x, w in zip(results, is_wanted, strict=True)
            ]
        else:
            tangents = [_through_stage(step, self.tangents)]
        self.tangents.update((x, t) for x, t in zip(results, tangents, strict=True) if t)

    def _by_pullback(self, step: Step, result: Node) -> _Tangent | None:
        given = {x: self.tangents[x] for x in graph.reads(step) if x in self.tangents}
        value, sources = _transposed(step, result, {x: t.value for x, t in given.items()})
        if value is None:
            return None
        if isinstance(step, Compute):
            return _through_reduction(step, value, self.tangents)
        if step.definition.only_adds:
            counts = {x: _cast_like(t.moves, x) for x, t in given.items()}
            return _Tangent(value, _is_nonzero(_transposed(step, result, counts)[0] or value))
        batch = result.shape[: len(result.shape) - step.forms[step.results.index(result)].core]
        cores = dict(zip(graph.reads(step), step.cores, strict=True))
        count = nonzeros([(given[x].moves, cores[x]) for x in sources], batch)
        moves = graph.compute(result.shape, lambda *at: scalar.load(count, at[: len(batch)]) > 0)
        if kinks := step.definition.kinks_of(step).get(result):
            value = kinked(value, result, kinks, moves)
        return _Tangent(masked(count, value), moves)


def _through_update(step: Update, tangents: _Tangents) -> _Tangent:
    old, new = (t or _at_rest(x) for t, x in zip(tangents[:2], step.operands, strict=False))
    value = step.of(old.value, new.value, step.combiner)
    return _Tangent(value, step.of(old.moves, new.moves, step.combiner and fn.OR))


def _transposed(
    step: Step, result: Node, tangents: Mapping[Node, Node]
) -> tuple[Node | None, list[Node]]:
    """The tangent of ``result``, and the operands that it comes from."""
    probe = AnyCotangent("cotangent", result.shape, result.dtype)
    shares = Tape.of_step(step, [*tangents]).shares(
        [Share(probe) if node is result else None for node in graph.writes(step)]
    )
    linear = {x: share.tensor for x, share in zip(tangents, shares, strict=True) if share}
    # A mask asks whether the cotangent is 0, which has no meaning for a probe.
    pullback = Program((), (*linear.values(),))
    pullback = pullback.rebuilt(loops.steps_from([probe], pullback.outputs), {}, _unmasked)
    (found,) = Tape([probe], pullback.outputs).shares([Share(tangents[x]) for x in linear])
    if found is None:
        return None, []
    steps, at_zero = loops.steps_from([probe], [found.tensor]), graph.zeros_like(probe)
    return Program((), (found.tensor,)).rebuilt(steps, {probe: at_zero}).outputs[0], [*linear]


def _unmasked(_: Compute, node: Compute) -> Compute:
    body = scalar.rewrite(node.body, lambda x: x.operands[1] if applies(x, fn.MASKED) else x)
    return Compute(node.axes, body)


def _cast_like(node: Node, like: Node) -> Node:
    return graph.compute(node.shape, lambda *at: scalar.cast(scalar.load(node, at), like.dtype))


def _needs_transposing(stage: Compute) -> bool:
    return isinstance(stage.body, Reduce) and stage.body.reducer is not Reducer.SUM


def _through_reduction(stage: Compute, value: Node, tangents: Mapping[Node, _Tangent]) -> _Tangent:
    """For one that is no sum, whose tangent is ``value``."""
    node = stage.body
    assert isinstance(node, Reduce)
    own = reducers.term_cotangent(stage, scalar.const(1, stage.dtype))
    moves = both(own.taken if own else _NEVER, _term_of(stage, node.source, tangents).moves)
    tangent, any_moves = scalar.load(value, map(graph.position, stage.axes)), _any(node.axes, moves)
    any_moves = (condition := _condition(stage, any_moves)).body
    if node.reducer not in (Reducer.MAX, Reducer.MIN):
        tangent = fn.MASKED(any_moves, tangent)
    if is_kink := reducers.kink(stage):
        at_kinks = scalars.or_zero(is_kink & moves, node.source)
        tangent = fn.KINKED(tangent, scalar.reduce(Reducer.SUM, node.axes, at_kinks))
    return _Tangent(Compute(stage.axes, tangent), condition)


def _through_stage(stage: Compute, tangents: Mapping[Node, _Tangent]) -> _Tangent | None:
    tangent, moves = _term_of(stage, stage.body, tangents)
    if moves is _NEVER and isinstance(tangent, Const):
        return None
    if isinstance(tangent, Reduce) and applies(tangent.source, fn.ADD):
        # The tangent of a matrix product is two of them, and the rules know those.
        halves = (scalar.with_operands(tangent, [term]) for term in tangent.source.operands)
        left, right = (_stored(Compute(stage.axes, half)) for half in halves)
        value = Compute(stage.axes, left + right)
    else:
        value = _with_slopes_apart(stage, tangent, {t.value for t in tangents.values()})
    return _Tangent(value, _condition(stage, moves))


def _condition(stage: Compute, moves: Scalar) -> Compute:
    """It is stored along only the axes that it depends on, and a small one not at all."""
    node = hoisted(Compute(stage.axes, moves), every=True)
    if len(node.parts) <= _MAX_COPIED and not _is_irregular(node):
        return node
    axes = tuple(axis for axis in stage.axes if axis in node.body.free)
    return Compute(stage.axes, _stored(Compute(axes, node.body)))


def _is_irregular(stage: Compute) -> bool:
    return any(isinstance(part, Pick) or applies(part, TABLE) for part in stage.parts)


def _any(axes: Sequence[Var], moves: Scalar) -> Scalar:
    """Each side of an ``or`` is taken alone, so that for a matrix product it is little work."""
    if applies(moves, fn.OR):
        return either(*(_any(axes, side) for side in moves.operands))
    if not (own := [axis for axis in axes if axis in moves.free]):
        return moves
    return scalar.reduce(Reducer.SUM, own, scalar.cast(moves, FLOAT32)) > 0


def _term_of(stage: Compute, root: Scalar, tangents: Mapping[Node, _Tangent]) -> _Term:
    active, found = scalars.varying(root, tangents), dict[Scalar, _Term]()
    for node in filter(active.__contains__, stage.parts):
        if isinstance(node, Load):
            value, moves = tangents[node.tensor]
            found[node] = _Term(scalar.load(value, node.indices, node.guarded), _read(moves, node))
        elif any(x in found for x in node.operands) and (term := _through_scalar(node, found)):
            found[node] = term
    return found.get(root, _Term(scalar.zero(root.dtype), _NEVER))


def _read(moves: Node, like: Load) -> Scalar:
    if not isinstance(moves, Compute) or not all(map(ix.is_affine, like.indices)):
        return scalar.load(moves, like.indices, like.guarded)
    element = graph.element(moves, like.indices)
    return scalar.with_guarded_loads(element) if like.guarded else element


def _through_scalar(node: Scalar, found: Mapping[Scalar, _Term]) -> _Term | None:
    if isinstance(node, Apply) and not applies(node, fn.WHERE, TABLE):
        if not (terms := [*_terms(node, found)]):
            return None
        values, moves = zip(*terms, strict=True)
        return _Term(functools.reduce(operator.add, values), functools.reduce(either, moves))
    own = (  # these are linear
        found.get(x, (scalar.zero(x.dtype), _NEVER)) if x.dtype.kind in "fc" else (x, x)
        for x in node.operands
    )
    values, moves = zip(*own, strict=True)
    value = scalar.with_operands(node, values)
    if isinstance(node, Reduce):
        return _Term(value, _any(node.axes, moves[0]))
    if isinstance(node, Apply):
        return _Term(value, Apply(node.op, moves, BOOL))
    return _Term(value, scalar.with_operands(node, moves))


def _terms(node: Apply, found: Mapping[Scalar, _Term]) -> Iterator[_Term]:
    probe = scalar.load(source := AnyCotangent("cotangent", (), node.dtype), ())
    assert node.op.pullback and isinstance(probe, Load)
    values = node.op.pullback(probe, node, *node.operands)
    choices = node.op.taken(*node.operands) if node.op.taken else [None] * len(values)
    for operand, value, chosen in zip(node.operands, values, choices, strict=True):
        if operand in found and value is not None:
            seed = Cotangent(scalar.cast(found[operand].value, value.dtype), chosen or ALWAYS)
            if share := scalars.pull_back(value, seed, {source}).get(probe):
                zero, moves = scalar.zero(node.dtype), both(seed.taken, found[operand].moves)
                if _follows_zeros.get() and (factor := _fixed_factor(node, found)) is not None:
                    moves = both(moves, ~scalar.equal(factor, 0))
                term = scalar.rewrite(share.dense(), lambda x: zero if x is probe else x)  # noqa: B023
                if value is not probe and not _is_tame(node):
                    term = fn.MASKED(moves, term)
                if node.op.kink:
                    term = fn.kinked(term, operand, moves & node.op.kink(*node.operands))
                yield _Term(term, moves)


def _fixed_factor(node: Apply, found: Mapping[Scalar, _Term]) -> Scalar | None:
    factors = node.operands if node.op is fn.MUL else node.operands[: node.op is fn.DIV]
    return next((x for x in factors if x not in found), None)


def _is_tame(node: Apply) -> bool:
    if not isinstance(last := node.operands[-1], Const):
        return node.op in _TAME
    return node.op in (*_TAME, fn.DIV) or (node.op is fn.POW and last.value.real >= 1)


def _with_slopes_apart(stage: Compute, tangent: Scalar, tangents: set[Node]) -> Compute:
    """The stage's value and its slopes are stored, so that many tangents can share them."""
    if stage.reductions or _is_irregular(stage):
        return Compute(stage.axes, tangent)
    if any(isinstance(part, Apply) and part.op.is_lazy for part in scalar.walk(tangent)):
        return Compute(stage.axes, tangent)

    linear: set[Scalar] = set()

    def rule(part: Scalar) -> Scalar:
        if part is stage.body:
            return _stored(stage)
        if isinstance(part, Load) and part.tensor in tangents:
            linear.add(part)
        elif not linear.isdisjoint(part.operands):
            operands = [x if x in linear or not _is_slope(x) else apart(x) for x in part.operands]
            linear.add(part := scalar.with_operands(part, operands))
        return part

    def apart(slope: Scalar) -> Scalar:
        return _stored(Compute(tuple(axis for axis in stage.axes if axis in slope.free), slope))

    return Compute(stage.axes, scalar.rewrite(tangent, rule))


def _stored(node: Compute) -> Scalar:
    return scalar.load(node, map(graph.position, node.axes))


def _is_slope(part: Scalar) -> bool:
    return isinstance(part, Apply) and part.dtype.kind in "fc"


def _through_loop(loop: Loop, tangents: _Tangents) -> tuple[Sequence[Node], _Tangents]:
    varies, results_vary = loops.spread(loop, [t is not None for t in tangents], scalars.varies)
    inputs, operands = loop.body.inputs, graph.reads(loop)
    probes = [
        _Tangent(*map(loops.placeholder, _at_rest(x))) if flag else None
        for x, flag in zip(inputs, varies, strict=True)
    ]
    outputs, pushed = _pushed(inputs, probes, loop.body.outputs)
    extra = [n for n, flag in enumerate(results_vary) if flag]
    given: list[Any] = [x for probe in filter(None, probes) for x in probe]
    step = Program((*inputs, *given), (*outputs, *(x for n in extra for x in pushed[n])))

    body = loops.Body()
    arguments = body.like(loop, operands)
    for n in (n for n, flag in enumerate(varies) if flag):
        wholes = tangents[n] or _at_rest(operands[n])
        enter = body.carry if n < loop.carried else body.slice
        arguments += map(enter, wholes) if n < loop.carried + loop.scanned else wholes
    made, owners = step.applied(arguments), [*range(len(outputs)), *sorted(extra * 2)]
    order = sorted(range(len(made)), key=lambda n: owners[n] >= loop.carried)
    stacked = [loop.stacked[n - loop.carried] for n in owners if n >= loop.carried]
    found = body.results_like(loop, [made[n] for n in order], stacked)
    results = [found[order.index(n)] for n in range(len(made))]
    rest = iter(results[len(outputs) :])
    by_owner = {n: _Tangent(next(rest), next(rest)) for n in extra}
    return results[: len(outputs)], [by_owner.get(n) for n in range(len(outputs))]
