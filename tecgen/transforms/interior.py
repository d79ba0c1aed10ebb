"""The part of a stencil away from its edges, where no index is tested, clamped or wrapped."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from tecgen.ir import bounds, functions as fn, index as ix, scalar
from tecgen.ir.index import Atom, Index, Positive, Remainder, Var
from tecgen.ir.scalar import Const, Guard, Load, Position, Scalar

# An edge runs element by element, so it must be thin.
_MAX_EDGE = 32


class Interior(NamedTuple):
    """``bodies`` are right but for the first and last few places of each of ``edges``."""

    bodies: list[Scalar]
    edges: dict[Var, tuple[int, int]]


def interior_of(bodies: Sequence[Scalar], axes: Sequence[Var]) -> Interior | None:
    """``None`` if a loop along the last of ``axes`` would gain nothing."""
    finder = _EdgeFinder(axes)
    plain = [scalar.rewrite(body, finder.simplified) for body in bodies]
    return Interior(plain, finder.edges) if any(finder.edges.get(axes[-1], ())) else None


class _EdgeFinder:
    def __init__(self, axes: Sequence[Var]) -> None:
        self._axes, self._along = set(axes), axes[-1]
        self.edges: dict[Var, tuple[int, int]] = {}

    def simplified(self, part: Scalar) -> Scalar:
        if not part.operands and part.free.isdisjoint(self._axes):
            return part
        if isinstance(part, Guard):
            index = self._plain(part.index)
            holds, fails = self._width(index), self._width(-index - 1)
            truth = holds <= fails
            return (
                scalar.guard(int(truth) - 1)
                if self._assume(index if truth else -index - 1)
                else part
            )
        if isinstance(part, Position):
            return Position(self._plain(part.index))
        if isinstance(part, Load):
            load = Load(part.tensor, (*map(self._plain, part.indices),), False)
            is_inside = not part.guarded or self._assume(*bounds.margins(load))
            return load if is_inside else scalar.with_guarded_loads(load)
        if scalar.applies(part, fn.AND, fn.OR, fn.NOT) and all(
            isinstance(x, Const) for x in part.operands
        ):
            return scalar.guard(int(part.op.reference(*(x.value for x in part.operands))) - 1)  # type: ignore[attr-defined]
        return part

    def _plain(self, index: Index) -> Index:
        """Along another axis such an index costs little, and its edge would cost whole rows."""
        for atom in reversed([*ix.atoms(index)]):
            is_ready = all(map(ix.is_affine, atom.operands))
            is_along = is_ready and self._along in ix.variables(*atom.operands)
            if is_along and (value := self._value_of(atom)) is not None:
                return self._plain(ix.substitute(index, {atom: value}))
        return index

    def _value_of(self, atom: Atom) -> Index | None:
        if isinstance(atom, Positive):
            x = atom.operands[0]
            is_kept = self._width(x) <= self._width(-x)
            return (x if is_kept else 0) if self._assume(x if is_kept else -x) else None
        dividend, divisor = atom.operands
        for turns in (0, 1, -1):
            rest = dividend - turns * divisor
            if self._assume(rest, divisor - 1 - rest):
                return rest if isinstance(atom, Remainder) else turns
        return None

    def _assume(self, *margins: Index) -> bool:
        """Widen the edges so that all are >= 0 between them, if thin ones will do."""
        if any(self._width(margin) == math.inf for margin in margins):
            return False
        for margin in margins:
            for axis in ix.variables(margin) & self._axes:
                front, back = self.edges.get(axis, (0, 0))
                width, rises = (
                    int(self._width(margin)),
                    ix.estimate(ix.stride(margin, axis) or 0) > 0,
                )
                self.edges[axis] = (max(front, width), back) if rises else (front, max(back, width))
        return True

    def _width(self, margin: Index) -> float:
        """How many places at one end of an axis it is negative at, or inf if that is not a few."""
        if (least := ix.least(margin)) >= 0:
            return 0
        axes = ix.variables(margin) & self._axes
        if least == -math.inf or len(axes) != 1:
            return math.inf
        (axis,) = axes
        if not isinstance(step := ix.stride(margin, axis), int):
            return math.inf
        width = math.ceil(-least / abs(step))
        is_thin = width <= _MAX_EDGE and (
            not isinstance(axis.extent, int) or 4 * width <= axis.extent
        )
        return width if is_thin else math.inf
