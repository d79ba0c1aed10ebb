"""Slices with tensors for bounds, such as ``x[i : i + 3]`` and ``a[i, :i]``."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Hashable
from typing import Any, NamedTuple

from tecgen.errors import ShapeError
from tecgen.frontend.tensors import checks, context
from tecgen.ir import functions as fn, graph, index as ix, printer, scalar
from tecgen.ir.graph import Compute, Input, Node
from tecgen.ir.index import Index, Symbol
from tecgen.ir.scalar import Const, Load, Scalar, where
from tecgen.transforms.moving import Fixer, Moving

_LONGEST_RANGE = 1 << 40
_CUT_SHORT = "the end of its axis cuts a slice short, but it must keep its length"
_ON_FORMS: dict[Any, Any] = {
    fn.ADD: operator.add,
    fn.SUB: operator.sub,
    fn.MUL: operator.mul,
    fn.NEG: operator.neg,
}


class Bound(NamedTuple):
    """An int64 from data, which lies from ``low`` to ``high``."""

    node: Node
    low: float = -math.inf
    high: float = math.inf


class Slicer(Fixer):
    """Gives slices the same length where the formulas of their bounds show that they have it."""

    def __init__(self) -> None:
        super().__init__()
        self._lengths: dict[Hashable, Moving] = {}
        self._names: dict[Hashable, Symbol] = {}
        self.chosen: dict[Hashable, Any] = {}  # the places that each mask chooses
        self._form = functools.cache(self._form_of)

    def sliced(self, start: Any, stop: Any, step: int, extent: Index) -> tuple[Index, Index]:
        """The first index and the length. Each bound is a ``Bound``, an index or ``None``."""
        n, ends = self.number(extent), (0, extent) if step > 0 else (-1, extent - 1)

        def placed(bound: Any, default: Index) -> tuple[Scalar, Index, bool]:
            """As Python takes it, its form, and whether those surely agree."""
            if bound is None:
                return self.number(default), default, True
            if isinstance(bound, int):
                index = (
                    ix.maximum(bound + extent, ends[0]) if bound < 0 else ix.minimum(bound, ends[1])
                )
                return self.number(index), index, True
            if not isinstance(bound, Bound):
                bound = Bound(graph.filled((), self.number(bound)))
            value, form = scalar.load(bound.node, ()), self._form(bound.node)
            if bound.low >= 0 and isinstance(ends[1], int) and bound.high <= ends[1]:
                return value, form, True
            value = where(value < 0, value + n, value)
            value = fn.MINIMUM(fn.MAXIMUM(value, ends[0]), self.number(ends[1]))
            return value, form + extent * (bound.high < 0), False

        (first, begin, is_exact), (last, end, also) = (
            placed(*pair)
            for pair in zip((start, stop), ends[:: 1 if step > 0 else -1], strict=True)
        )
        reach, form = (last - first, end - begin) if step > 0 else (first - last, begin - end)
        count = fn.MAXIMUM(reach, 0)
        count = count if abs(step) == 1 else fn.FLOOR_DIVIDE(count + (abs(step) - 1), abs(step))
        key, is_new = (form, abs(step)), False
        if isinstance(form, int):
            length: Index = ix.ceil_div(max(form, 0), abs(step))
        else:
            is_new = key not in self._lengths
            length = own = self._lengths.setdefault(key, Moving(graph.filled((), count), extent))
            if own.most == _LONGEST_RANGE:
                own.most = extent
        if not is_new and not (is_exact and also and isinstance(form, int)):
            differs = graph.filled((), ~scalar.equal(count, self.number(length)))
            checks.fail_where(differs, ShapeError, _CUT_SHORT)
        if start is None or isinstance(start, int):
            return begin, length
        return Moving(graph.filled((), fn.MAXIMUM(first, 0)), extent), length

    def counted(self, span: Node, step: int) -> Index:
        """The length of ``range(0, span, step)``, which a slice of that span shares."""
        if isinstance(form := self._form(span), int):
            return -(-max(form, 0) // step)
        count = fn.FLOOR_DIVIDE(fn.MAXIMUM(scalar.load(span, ()), 0) + (step - 1), step)
        own = Moving(graph.filled((), count), _LONGEST_RANGE)
        length = self._lengths.setdefault((form, step), own)
        if length is not own:
            checks.fail_where(
                graph.filled((), ~scalar.equal(count, self.number(length))), ShapeError, _CUT_SHORT
            )
        return length

    def _form_of(self, node: Node) -> Index:
        """A polynomial in names for the numbers that are no sums or products of others."""

        def form(part: Scalar) -> Any:
            if isinstance(part, Const):
                return int(part.value.real)
            if isinstance(part, Load) and not part.indices:
                return self._form(part.tensor)
            if scalar.applies(part, fn.CAST) and part.operands[0].dtype.kind in "iu":
                return form(part.operands[0])
            if not scalar.applies(part, *_ON_FORMS) or None in (xs := [*map(form, part.operands)]):
                return None
            return _ON_FORMS[part.op](*xs)

        if isinstance(node, Input) and node.value is not None and not node.shape:
            return int(node.value) if node.dtype.kind in "iu" else self._name(node.value.tobytes())
        if not isinstance(node, Compute) or node.shape:
            return self._name(graph.original(node))
        found = form(node.body) if node.dtype.kind in "iu" else None
        if found is None:
            return self._name((printer.show_step(node), *map(self._form, graph.reads(node))))
        return found  # type: ignore[no-any-return]

    def _name(self, key: Hashable) -> Symbol:
        return self._names.setdefault(key, Symbol(f"#bound{len(self._names)}"))


def formula_of(node: Node, depth: int = 8) -> Hashable:
    """The same for tensors that are computed alike from the same others."""
    if isinstance(node, Input) and node.value is not None:
        return node.shape, node.dtype, node.value.tobytes()
    if not isinstance(node, Compute) or not depth:
        return graph.original(node)
    return printer.show_step(node), *(formula_of(x, depth - 1) for x in graph.reads(node))


def slicer() -> Slicer:
    """That of the present trace."""
    own = context.current().slicers
    if not own:
        own.append(Slicer())
    return own[0]  # type: ignore[return-value]
