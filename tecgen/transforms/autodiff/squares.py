"""The square of a length is smooth at 0, where the length has a kink.

So ``(c * norm(x)) ** 2`` keeps its value, and takes the derivatives of ``sum((c * x) ** 2)``.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from tecgen.ir import functions as fn, graph, index as ix, scalar
from tecgen.ir.graph import Compute, Node
from tecgen.ir.index import Index, Var
from tecgen.ir.scalar import Apply, Const, Load, Reduce, Reducer, Scalar, applies, cast

# How many parts of two lengths are compared, to see that they are one formula written twice
_MAX_COMPARED = 200


class _Length(NamedTuple):
    """``scale * sqrt(sum(abs(term) ** 2, axes))``. A ``term`` that ``is_squared`` is that sum."""

    axes: tuple[Var, ...]
    term: Scalar
    scale: Scalar
    is_squared: bool = False

    def at(self, indices: dict[Var, Index]) -> _Length:
        axes = tuple(Var(axis.extent, "k") for axis in self.axes)
        moved = indices | dict(zip(self.axes, map(graph.position, axes), strict=True))
        term, scale = (scalar.substitute(x, moved) for x in (self.term, self.scale))
        return _Length(axes, term, scale, self.is_squared)


class Squares:
    """It takes the stages of a program in order, and remembers those that are lengths."""

    def __init__(self) -> None:
        self._stages: dict[Node, _Length] = {}
        self._parts: dict[Scalar, _Length] = {}

    def smoothed(self, part: Scalar) -> Scalar:
        """A rule for ``scalar.rewrite``."""
        if part.dtype.kind != "f":
            return part
        if (twin := self._twin(part)) is not None:
            return fn.STAND_IN(part, cast(twin, part.dtype))
        if length := self._length(part):
            self._parts[part] = length
        return part

    def remember(self, stage: Compute, body: Scalar) -> None:
        """``body`` is the stage's, as it was smoothed."""
        if body in self._parts:
            self._stages[stage] = self._parts[body]

    def _length(self, part: Scalar) -> _Length | None:
        if isinstance(part, Load) and part.tensor in self._stages:
            assert isinstance(part.tensor, Compute)
            indices = dict(zip(part.tensor.axes, part.indices, strict=True))
            is_plain = not part.guarded and all(map(ix.is_affine, part.indices))
            return self._stages[part.tensor].at(indices) if is_plain else None
        if isinstance(part, Reduce) and part.reducer is Reducer.NORM and part.p == 2:
            return _Length(part.axes, part.source, scalar.const(1, part.dtype))
        if applies(part, fn.ABS, fn.HYPOT):
            term = fn.COMPLEX(*part.operands) if part.op is fn.HYPOT else part.operands[0]
            return _Length((), term, scalar.const(1, part.dtype))
        if applies(part, fn.SQRT, fn.LENGTH):
            return _Length((), part.operands[0], scalar.const(1, part.dtype), is_squared=True)
        if applies(part, fn.CAST, fn.STAND_IN):
            return self._parts.get(part.operands[-1])
        if applies(part, fn.NEG) and (own := self._parts.get(part.operands[0])):
            return own._replace(scale=-own.scale)
        if applies(part, fn.MUL, fn.DIV):
            for x, factor in [part.operands, part.operands[::-1]][: 1 + (part.op is fn.MUL)]:
                # With more axes, the factor would have the sum repeated along them.
                if (own := self._parts.get(x)) and (not own.axes or factor.free <= x.free):
                    return own._replace(scale=part.op(own.scale, factor))
        return None

    def _twin(self, part: Scalar) -> Scalar | None:
        if not isinstance(part, Apply) or not (first := self._parts.get(part.operands[0])):
            return None
        x, last = part.operands[0], part.operands[-1]
        if part.op is fn.MUL and (second := self._parts.get(last)):
            sums = (scalar.reduce(Reducer.SUM, own.axes, own.term) for own in (first, second))
            is_same = first.is_squared == second.is_squared and _is_same(*sums)
            return _product(first, second.scale) if is_same else None
        if part.op.name != "power" or not isinstance(last, Const) or (p := last.value.real) < 2:
            return None
        if p % 2:  # it is flat at 0 for as many orders as it has derivatives
            return None if first.is_squared else scalar.where(scalar.equal(x, 0), 0, part)
        square = fn.STAND_IN(x * x, cast(_product(first, first.scale), x.dtype))
        return square if p == 2 else square ** (p / 2)


def _product(length: _Length, scale: Scalar) -> Scalar:
    """The scales go inside, because their product could overflow."""
    axes, term, own, is_squared = length.at({})
    if is_squared:
        return term * own * scalar.where(term < 0, math.nan, scale)
    left, right = (
        term if isinstance(c, Const) and c.value == 1 else term * c for c in (own, scale)
    )
    square: Scalar = (left.conj() * right).real
    return scalar.reduce(Reducer.SUM, axes, square) if axes else square


def _is_same(a: Scalar, b: Scalar) -> bool:
    """Whether two expressions are one formula, as ``norm(x - y)`` is when it is written twice."""
    pairs = [(a, b)]
    for _ in range(_MAX_COMPARED):
        if not (pairs := [(a, b) for a, b in pairs if a is not b]):
            return True
        a, b = pairs.pop()
        if isinstance(a, Load) and isinstance(b, Load):
            a, b = sorted((a, b), key=lambda x: x.tensor.serial)
            if type(b.tensor) is Compute:
                pairs.append((a, graph.element(b.tensor, b.indices)))
            elif not _is_same_constant(a, b):
                return False
        elif isinstance(a, Load) or isinstance(b, Load):
            other, load = (b, a) if isinstance(a, Load) else (a, b)
            if not isinstance(load, Load) or type(load.tensor) is not Compute:
                return False
            pairs.append((other, graph.element(load.tensor, load.indices)))
        elif isinstance(a, Reduce) and isinstance(b, Reduce) and _form(a) == _form(b):
            same = dict(zip(b.axes, map(graph.position, a.axes), strict=True))
            pairs.append((a.source, scalar.substitute(b.source, same)))
        elif isinstance(a, Apply) and isinstance(b, Apply) and _form(a) == _form(b):
            pairs += zip(a.operands, b.operands, strict=True)
        else:
            return False
    return False


def _is_same_constant(a: Load, b: Load) -> bool:
    x, y = (getattr(load.tensor, "value", None) for load in (a, b))
    if x is None or y is None or (a.indices, a.dtype, x.shape) != (b.indices, b.dtype, y.shape):
        return False
    return bool((x == y).all())


def _form(part: Apply | Reduce) -> tuple[object, ...]:
    if isinstance(part, Apply):
        return part.op, part.dtype, len(part.operands)
    return part.reducer, part.dtype, part.p, [axis.extent for axis in part.axes]
