"""Decides whether a candidate's results are right.

Every element must agree with the default schedule's. A sample must also agree with the
interpreter, which shares nothing with the code generator, wherever that is affordable.
"""

import functools
import itertools
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tecgen.ir import functions as fn, graph, index as ix, scalar
from tecgen.ir.graph import Compute, Loop, Node, Primitive, Program, Scan, Step
from tecgen.ir.index import Index
from tecgen.ir.interpreter import interpret
from tecgen.ir.scalar import Reduce, Scalar
from tecgen.runtime.arrays import HostArray

# The interpreter holds all terms of a step at once, in extended precision.
_MAX_TERMS = 1 << 22
_TERMS_IN_A_CALL = 1024  # it calls NumPy for each matrix
_USUAL_STEPS = 16  # of a while loop
_SAMPLE_SIZES = (64, 8, 2)
_COARSER = 256  # the root of the ratio of bfloat16's eps to float32's

# For some run-time sizes, the positions along them that are sampled.
Sample = Mapping[Index, HostArray]
Run = Callable[[Sequence[HostArray]], list[HostArray]]


class _Oracle(NamedTuple):
    """The interpreter's results on a sample, and how far from each a right one may be."""

    sample: Sample
    expected: list[HostArray]
    slack: list[HostArray]


class Reference:
    """``run_default`` gives the default schedule's results for some operands."""

    def __init__(
        self,
        traced: Program,
        lowered: Program,
        operands: Sequence[HostArray],
        run_default: Run,
    ) -> None:
        traced, lowered = traced.without_regions(), lowered.without_regions()
        self._outputs, self._is_signless = lowered.outputs, _signless_outputs(lowered)
        self._is_half = [*map(_is_bfloat16, traced.outputs)]
        defaults = run_default(operands)
        self._expected = self._comparable(defaults)
        self._slack = [_rounding_slack(expected) for expected in self._expected]
        for slack in itertools.compress(self._slack, self._is_half):
            slack *= _COARSER
        self._widen(self._slack, self._expected, run_default, operands)
        self._oracle: _Oracle | None = None
        if (part := _affordable(traced, lowered)) is not None:
            self._oracle = self._consult(*part, operands)
        self.is_disputed = False  # whether the interpreter finds the default wrong
        if not self.accepts(defaults):
            self._oracle, self.is_disputed = None, not any(self._is_signless)
            if self.is_disputed:
                warnings.warn(
                    "the default schedule and the interpreter disagree, so candidates are "
                    "compared with the default alone",
                    stacklevel=2,
                )

    @property
    def is_independent(self) -> bool:
        return self._oracle is not None

    def accepts(self, results: Sequence[HostArray]) -> bool:
        found = self._comparable(results)
        if not _are_close(found, self._expected, self._slack):
            return False
        if self._oracle is None:
            return True
        sample, expected, slack = self._oracle
        return _are_close(self._sampled(found, sample), expected, slack)

    def _consult(self, program: Program, sample: Sample, operands: Sequence[HostArray]) -> _Oracle:
        # Captured constants become arguments, so that they are sampled too.
        values = [*operands, *(node.value for node in program.inputs if node.value is not None)]
        inputs = tuple(replace(node, value=None) for node in program.inputs)
        parts = [_taken(x, node, sample) for x, node in zip(values, inputs, strict=True)]
        run = functools.partial(interpret, Program(inputs, program.applied(inputs)))
        expected, slack = self._comparable(run(parts)), self._sampled(self._slack, sample)
        # Its rounding noise counts too, as in a residual that the kernel knows to be 0.
        if not _are_close(self._sampled(self._expected, sample), expected, slack):
            self._widen(slack, expected, run, parts)
        return _Oracle(sample, expected, slack)

    def _widen(
        self,
        slack: Sequence[HostArray],
        expected: Sequence[HostArray],
        run: Run,
        operands: Sequence[HostArray],
    ) -> None:
        """Where rounding the input moves a result far, as with a nearly singular matrix, so may
        another order of the same arithmetic."""
        for seed in range(3):
            moved = self._comparable(run([_jiggled(x, seed) for x in operands]))
            for allowed, a, b in zip(slack, moved, expected, strict=True):
                np.fmax(allowed, 32 * _gap(a, b), out=allowed)

    def _sampled(self, results: Sequence[HostArray], sample: Sample) -> list[HostArray]:
        pairs = zip(results, self._outputs, strict=True)
        return [_taken(result, node, sample).flatten() for result, node in pairs]

    def _comparable(self, results: Sequence[HostArray]) -> list[HostArray]:
        halves = zip(results, self._is_half, strict=True)
        results = [fn.FROM_BFLOAT16.reference(x) if is_half else x for x, is_half in halves]
        pairs = zip(results, self._is_signless, strict=True)
        return [np.ravel(abs(result) if is_signless else result) for result, is_signless in pairs]


def _is_bfloat16(node: Node) -> bool:
    return isinstance(node, Compute) and getattr(node.body, "op", None) is fn.TO_BFLOAT16


def _gap(a: HostArray, b: HostArray) -> HostArray:
    """0 where two values are the same, NaN and inf too; NaN where only one is NaN."""
    if a.dtype.kind not in "fc":
        return np.asarray(a != b, np.float32)
    with np.errstate(all="ignore"):
        return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, abs(a - b))


def _are_close(
    found: Sequence[HostArray], expected: Sequence[HostArray], slack: Sequence[HostArray]
) -> bool:
    triples = zip(found, expected, slack, strict=True)
    return all((_gap(a, b) <= allowed).all() for a, b, allowed in triples)


def _rounding_slack(expected: HostArray) -> HostArray:
    """Half the digits, of an element or of a typical one."""
    if expected.dtype.kind not in "fc":
        return np.zeros(expected.shape, np.float32)
    sizes = np.nan_to_num(abs(expected), nan=0, posinf=0)
    typical = np.median(sizes[:: sizes.size // 4096 | 1]) if sizes.size else 0
    tolerance = np.sqrt(np.finfo(expected.dtype).eps)
    return np.asarray(tolerance * sizes + tolerance * typical)


def _jiggled(x: HostArray, seed: int) -> HostArray:
    if x.dtype.kind not in "fc":
        return x
    limits = np.finfo(x.dtype)
    factors = 1 + limits.eps * np.random.default_rng(seed).choice([-2, -1, 1, 2], 10007)
    with np.errstate(all="ignore"):
        return np.asarray(x * np.resize(factors.astype(limits.dtype), x.shape))


def _signless_outputs(program: Program) -> list[bool]:
    """Whether each output depends on singular vectors or eigenvectors."""
    signless: set[Node] = set()
    for step in program.steps:
        if signless.intersection(graph.reads(step)):
            signless.update(graph.writes(step))
        if isinstance(step, Loop) and any(_signless_outputs(step.body)):
            signless.update(step.results)
        elif isinstance(step, Primitive):
            signless.update(step.results[n] for n in step.definition.signless)
    return [node in signless for node in program.outputs]


def _affordable(traced: Program, lowered: Program) -> tuple[Program, Sample] | None:
    """The whole program, or else a few items of each batch, the first and the last among them."""
    if ix.estimate(_terms(traced)) <= _MAX_TERMS:
        return traced, {}
    # Lowering makes a size a run-time one only if its items are independent but for reductions.
    reduced = {a.extent for node in _expressions(lowered) for r in node.reductions for a in r.axes}
    reduced |= {step.count for step in lowered.all_steps if isinstance(step, Scan)}
    declared = {size for node in lowered.inputs for size in node.shape}
    batches = ({*lowered.symbols} & declared) - {*traced.symbols} - reduced
    for count in _SAMPLE_SIZES:
        lengths = {symbol: min(symbol.hint, count) for symbol in batches}
        if ix.estimate(ix.substitute(_terms(lowered), lengths)) <= _MAX_TERMS:
            return lowered, {
                s: np.linspace(0, s.hint - 1, n, dtype=int) for s, n in lengths.items()
            }
    return None


def _terms(program: Program) -> Index:
    """What it costs to interpret."""

    def within(root: Scalar) -> Index:
        parts = scalar.postorder([root], lambda n: () if isinstance(n, Reduce) else n.operands)
        return 1 + sum(n.length * within(n.source) for n in parts if isinstance(n, Reduce))

    def of_step(step: Step) -> Index:
        own = sum(ix.product(node.shape) * within(node.body) for node in graph.expressions(step))
        if isinstance(step, Loop):
            each = _terms(step.body) + _TERMS_IN_A_CALL * len(step.body.steps)
            return own + each * (_USUAL_STEPS if step.count is None else step.count)
        is_stage = isinstance(step, Compute)
        return own if is_stage else own + _TERMS_IN_A_CALL * ix.product(step.batch_shape(0))  # type: ignore[union-attr]

    return sum(map(of_step, program.steps))


def _expressions(program: Program) -> list[Compute]:
    return [node for step in program.all_steps for node in graph.expressions(step)]


def _taken(array: HostArray, node: Node, sample: Sample) -> Any:
    array = array.reshape(tuple(map(ix.estimate, node.shape)))
    for axis, size in enumerate(node.shape):
        if size in sample:
            array = array.take(sample[size], axis)
    return array
