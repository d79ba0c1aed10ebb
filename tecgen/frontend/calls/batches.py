"""Which axes of a call's arrays to trace as run-time sizes, and which calls such a trace serves.

It is a guess. If the function turns out to need a size's value, it is traced again with it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

from tecgen.compiler.pipeline import Trace
from tecgen.compiler.plan import SizesByName
from tecgen.ir import index as ix
from tecgen.ir.index import Index, Shape, Symbol, Term

Shapes = Mapping[str, Shape]
# The arguments of a call -> the axis that vmap maps, for each array by its name
MappedAxes = Callable[[Mapping[str, Any]], Mapping[str, int]]

# A shorter leading axis is taken for a batch only once its length has changed.
_MIN_BATCH = 32
# No axis of an item that runs in lanes is longer.
MAX_ITEM_AXIS = 512
_MAX_REMEMBERED = 256


class Guesser:
    def __init__(self, mapped_axes: MappedAxes = lambda _: {}) -> None:
        self._mapped_axes = mapped_axes
        self._earlier: dict[Hashable, Shapes] = {}

    def options(self, values: Mapping[str, Any], shapes: Shapes, kind: Hashable) -> list[Shapes]:
        """Shapes to trace with, the boldest first. The last must work."""
        mapped = {(n, axis) for n, axis in self._mapped_axes(values).items() if n in shapes}
        leading = {(name, 0): ix.estimate(shape[0]) for name, shape in shapes.items() if shape}
        own = {*mapped, *self._changed(shapes, kind)}
        inner = {n for shape in shapes.values() for n in shape[1:]}
        lengths = {n for n in leading.values() if n >= _MIN_BATCH and n not in inner}
        lengths = {n for n in lengths if n > MAX_ITEM_AXIS or (n == max(lengths) and not mapped)}
        lengths |= {n for name, axis in own if (n := ix.estimate(shapes[name][axis])) >= _MIN_BATCH}
        bold = own | {place for place, n in leading.items() if n in lengths}
        choices = dict.fromkeys(map(frozenset, (bold, own, mapped, ())))
        return [_with_symbols(shapes, axes) for axes in choices]

    def _changed(self, shapes: Shapes, kind: Hashable) -> Iterable[tuple[str, int]]:
        if len(self._earlier) > _MAX_REMEMBERED:
            self._earlier.clear()
        key = kind, *(shape[1:] for shape in shapes.values())
        earlier, self._earlier[key] = self._earlier.get(key, shapes), shapes
        return ((name, 0) for name, shape in shapes.items() if shape != earlier[name])


def _with_symbols(shapes: Shapes, axes: frozenset[tuple[str, int]]) -> Shapes:
    """Axes of one length get one symbol."""
    symbols: dict[Index, Symbol] = {}

    def size(name: str, axis: int, n: Index) -> Index:
        is_free = (name, axis) in axes
        return symbols.setdefault(n, Symbol(f"n{len(symbols)}", ix.estimate(n))) if is_free else n

    return {name: tuple(size(name, *x) for x in enumerate(shape)) for name, shape in shapes.items()}


def sizes_in(traced: Iterable[Shape], actual: Iterable[Shape]) -> dict[str, int] | None:
    """The run-time sizes that make the one shapes the others, if there are such."""
    pairs = [x for shapes in zip(traced, actual, strict=True) for x in zip(*shapes, strict=True)]
    sizes = {size.name: ix.estimate(n) for size, n in pairs if isinstance(size, Symbol)}
    with ix.assuming(sizes):
        return sizes if all(ix.estimate(size) == n for size, n in pairs) else None


class Range:
    """The sizes for which a trace is what tracing with their values would give.

    Ops compare sizes by form, so those that they told apart must differ in value too.
    """

    def __init__(
        self, trace: Trace, told_apart: Sequence[tuple[Term, object]], batches: Iterable[str]
    ) -> None:
        pairs = dict.fromkeys((a, b) for a, b in told_apart if isinstance(b, int | Term))
        gaps = (a - b for a, b in pairs)
        self._not_zero = [gap for gap in dict.fromkeys(gaps) if not ix.variables(gap)]
        self._not_negative, self.batches = trace.lengths, frozenset(batches)

    def holds(self, sizes: SizesByName) -> bool:
        with ix.assuming(sizes):
            return self.holds_by(ix.estimate)

    def holds_by(self, value: Callable[[Index], Any]) -> bool:
        """Each question about a framework's symbolic size becomes one of its guards."""
        is_apart = all(value(gap) != 0 for gap in self._not_zero)
        return is_apart and all(value(length) >= 0 for length in self._not_negative)

    def hints(self, sizes: SizesByName) -> SizesByName:
        """One schedule serves every length of a mapped axis."""
        return {name: ix.TYPICAL_SIZE if name in self.batches else n for name, n in sizes.items()}
