"""Decides whether a candidate's results are right.

Every element must agree with the default schedule's. A sample must also agree with the
interpreter, which shares nothing with the code generator, wherever that is affordable.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tecgen.ir import graph
from tecgen.ir import index as ix
from tecgen.ir.graph import Node, Primitive, Program
from tecgen.ir.index import Index, Symbol
from tecgen.ir.interpreter import interpret
from tecgen.runtime.arrays import Array

# The interpreter holds all terms of a step at once, in extended precision.
_MAX_TERMS = 1 << 22
_SAMPLE_SIZES = (64, 8, 2)
# The results whose signs, or complex phases, each algorithm is free to choose.
_VECTORS = {"svd": (0, 2), "eigh": (1,)}

# For some run-time sizes, the positions along them that are sampled.
Sample = Mapping[Index, Array]


class Reference:
    """``run_default`` gives the default schedule's results for some operands."""

    def __init__(
        self,
        traced: Program,
        lowered: Program,
        operands: Sequence[Array],
        run_default: Callable[[Sequence[Array]], list[Array]],
    ) -> None:
        self._outputs, self._is_signless = lowered.outputs, _signless_outputs(lowered)
        defaults = run_default(operands)
        self._expected = self._comparable(defaults)
        self._slack = [_rounding_slack(expected) for expected in self._expected]
        # Where rounding the input moves a result far, as with a nearly singular matrix, so may
        # another order of the same arithmetic.
        for seed in range(3):
            moved = self._comparable(run_default([_jiggled(x, seed) for x in operands]))
            for slack, a, b in zip(self._slack, moved, self._expected, strict=True):
                np.fmax(slack, 32 * _gap(a, b), out=slack)

        self._sample: Sample = {}
        self._interpreted: list[Array] | None = None
        if (sample := _affordable_sample(traced, lowered)) is not None:
            self._interpret(lowered, operands, sample)
        if not self.accepts(defaults):
            self._interpreted = None
            if not any(self._is_signless):
                warnings.warn(
                    "the default schedule and the interpreter disagree, so candidates are "
                    "compared with the default alone",
                    stacklevel=2,
                )

    @property
    def is_independent(self) -> bool:
        return self._interpreted is not None

    def accepts(self, results: Sequence[Array]) -> bool:
        found = self._comparable(results)
        if not all(map(_is_close, found, self._expected, self._slack)):
            return False
        return self._interpreted is None or all(
            map(_is_close, self._sampled(found), self._interpreted, self._sampled(self._slack))
        )

    def _interpret(self, lowered: Program, operands: Sequence[Array], sample: Sample) -> None:
        # Captured constants become arguments, so that they are sampled too.
        values = [*operands, *(node.value for node in lowered.inputs if node.value is not None)]
        inputs = tuple(replace(node, value=None) for node in lowered.inputs)
        parts = [_taken(x, node, sample) for x, node in zip(values, inputs, strict=True)]
        results = interpret(Program(inputs, lowered.applied(inputs)), parts)
        self._sample, self._interpreted = sample, self._comparable(results)

    def _sampled(self, results: Sequence[Array]) -> list[Array]:
        pairs = zip(results, self._outputs, strict=True)
        return [_taken(result, node, self._sample).ravel() for result, node in pairs]

    def _comparable(self, results: Sequence[Array]) -> list[Array]:
        pairs = zip(results, self._is_signless, strict=True)
        return [np.ravel(abs(result) if is_signless else result) for result, is_signless in pairs]


def _gap(a: Array, b: Array) -> Array:
    """0 where two values are the same, NaN and inf too; NaN where only one is NaN."""
    if a.dtype.kind not in "fc":
        return np.asarray(a != b, np.float32)
    with np.errstate(all="ignore"):
        return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, abs(a - b))


def _is_close(found: Array, expected: Array, slack: Array) -> bool:
    return bool((_gap(found, expected) <= slack).all())


def _rounding_slack(expected: Array) -> Array:
    """Half the digits, of an element or of a typical one."""
    if expected.dtype.kind not in "fc":
        return np.zeros(expected.shape, np.float32)
    sizes = np.nan_to_num(abs(expected), nan=0, posinf=0)
    typical = np.median(sizes[:: sizes.size // 4096 | 1]) if sizes.size else 0
    tolerance = np.sqrt(np.finfo(expected.dtype).eps)
    return np.asarray(tolerance * sizes + tolerance * typical)


def _jiggled(x: Array, seed: int) -> Array:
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
        if isinstance(step, Primitive):
            signless.update(step.results[n] for n in _VECTORS.get(step.kind, ()))
    return [node in signless for node in program.outputs]


def _affordable_sample(traced: Program, lowered: Program) -> Sample | None:
    """A few items of each batch, the first and the last among them."""
    expressions = [node for step in lowered.steps for node in graph.expressions(step)]
    reduced = {a.extent for node in expressions for r in node.reductions for a in r.axes}
    declared = {size for node in lowered.inputs for size in node.shape}
    # Lowering makes a size a run-time one only if its items are independent but for reductions.
    batches = ({*lowered.symbols} & declared) - {*traced.symbols} - reduced
    primitives = [step for step in lowered.steps if isinstance(step, Primitive)]
    for count in _SAMPLE_SIZES:

        def length(symbol: Symbol, count: int = count) -> int:
            return min(symbol.hint, count) if symbol in batches else symbol.hint

        terms = [
            ix.product(node.shape) * (1 + sum(r.length for r in node.reductions))
            for node in expressions
        ]
        # Each matrix is a call from Python.
        terms += [1024 * ix.product(step.batch_shape(0)) for step in primitives]
        if ix.evaluate(sum(terms), length) <= _MAX_TERMS:
            return {s: np.linspace(0, s.hint - 1, length(s)).astype(int) for s in batches}
    return None


def _taken(array: Array, node: Node, sample: Sample) -> Any:
    array = array.reshape(tuple(map(ix.estimate, node.shape)))
    for axis, size in enumerate(node.shape):
        if size in sample:
            array = array.take(sample[size], axis)
    return array
