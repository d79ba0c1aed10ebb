"""Runs the primitives of a chain. One that it needs several times is compiled once, as a function.

A gradient needs most of them three or four times, and they are often half of its code.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tecgen.codegen.lanes.lanes import Lanes
from tecgen.codegen.lanes.packing import Group
from tecgen.codegen.lanes.problem import LaneProblem
from tecgen.codegen.lookahead import Lookahead
from tecgen.codegen.loops import Span
from tecgen.ir import graph, index as ix
from tecgen.ir.graph import Compute, Node, Primitive
from tecgen.transforms.items.statements import Local, Solve, Statement, flat

# For a smaller matrix, passing it would take about as long as the work.
_MIN_ELEMENTS = 9


class _Shared(NamedTuple):
    operands: Sequence[Node]
    results: Sequence[Node]
    call: Callable[[], None]


class PrimitiveWriter:
    """``k`` is an ``ItemBuilder``."""

    def __init__(self, k: Any, statements: Sequence[Statement], width: int) -> None:
        self._k, self._width, self._shared = k, width, dict[Hashable, _Shared]()
        calls = (x for x in flat(statements) if isinstance(x, Solve) and _may_be_shared(x))
        self._uses = Counter(map(_key, calls) if k.has_subroutines else ())

    def run(self, call: Solve, ahead: Lookahead | None) -> None:
        k, step = self._k, call.primitive
        k.module.used.update(call.used)
        for result in step.results:
            if not k.is_placed(result):
                k.keep_in_lanes(result, self._width)
        if self._uses[key := _key(call)] < 2:
            self._written_out(k, step, ahead)
            return
        if key not in self._shared:
            self._shared[key] = self._subroutine(call)
        operands, results, run = self._shared[key]
        for own, operand in zip(operands, step.operands, strict=True):
            self._store(own, operand)
        run()
        for target, own in zip(call.used, results, strict=True):
            self._store(target, graph.view(own))

    def _written_out(self, k: Any, step: Primitive, ahead: Lookahead | None = None) -> None:
        width = self._width
        for within in k.grid([*map(Span.whole, step.batch_shape(0)[1:])]):
            if step.definition.serial:
                for item in [k.lane(width)] if step.definition.is_oblivious else k.loop(width):
                    k.run_serial(step, (item, *within), ahead)
                continue
            group = Group(k, Lanes(k, width), 0, width)
            problem = LaneProblem(step, group, lambda n, within=within: (n, *within))  # type: ignore[misc]
            step.definition.in_lanes(problem, **step.options)

    def _subroutine(self, call: Solve) -> _Shared:
        k, step = self._k, call.primitive
        operands = [Local("operand", x.shape, x.dtype, None, bool(x.shape)) for x in step.operands]
        own = replace(step, operands=tuple(map(graph.view, operands)))
        results = [own.results[x.position] for x in step.results if x in call.used]
        k.module.used.update(results)
        for result in results:
            k.keep_in_lanes(result, self._width)
        key, tensors = (_key(call), self._width), [*operands, *results]
        return _Shared(
            operands, results, k.subroutine(key, tensors, lambda f: self._written_out(f, own))
        )

    def _store(self, target: Node, values: Compute) -> None:
        k = self._k
        for rest in k.grid([*map(Span.whole, values.shape[1:])]):
            at = (k.lane(self._width), *rest)[: len(values.shape)]
            point = dict(zip(values.axes, at, strict=True))
            k.array(target)[at] = k.evaluate(values.body, point)


def _tensors(step: Primitive) -> list[Node]:
    return [*step.operands, *step.results]


def _may_be_shared(call: Solve) -> bool:
    step = call.primitive
    shapes = [node.shape[1:] for node in _tensors(step)]
    is_fixed = all(isinstance(ix.product(shape), int) for shape in shapes)
    is_large = ix.estimate(ix.product(shapes[0][-2:])) >= _MIN_ELEMENTS
    return is_fixed and is_large and not step.definition.serial


def _key(call: Solve) -> Hashable:
    step = call.primitive
    forms = tuple((x.shape, x.dtype, x in call.used) for x in _tensors(step))
    return step.definition, repr(step.options), step.cores, forms
