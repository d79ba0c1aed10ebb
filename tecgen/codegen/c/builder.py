"""One function of C source: what a schedule rule builds with."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from tecgen.codegen.c import words
from tecgen.codegen.c.dialect import CDialect
from tecgen.codegen.c.operations import ATOM, CValue, any_of
from tecgen.codegen.c.printer import CITE, RETURN, CArray, CBody
from tecgen.codegen.expressions import Point
from tecgen.codegen.folds import Fold
from tecgen.codegen.lanes.items import ItemBuilder
from tecgen.codegen.loops import Span, piece_length
from tecgen.codegen.memory import Array, flat_buffer, stored_as
from tecgen.codegen.stages import Stages
from tecgen.codegen.tir import Tir, int64, sequence, tirx
from tecgen.codegen.values import Value, type_name
from tecgen.ir import index as ix
from tecgen.ir.dtypes import DType, is_complex
from tecgen.ir.graph import Node
from tecgen.ir.index import Atom, Index, Shape, Symbol
from tecgen.ir.origins import Origin
from tecgen.ir.scalar import Apply

# Microcontrollers have small stacks. What is larger, or finds it full, goes to scratch memory.
_STACK_BYTES, _MAX_ARRAY_BYTES = 4096, 1024
# A scalar function that costs this much is written once, and called.
_MIN_CALLED = 24


class CEntry(Stages):
    """What a stage can get from the function that calls it."""

    names: words.CNames
    size_names: dict[Symbol, str]

    @abstractmethod
    def memory(self, home: Node) -> CArray: ...

    @abstractmethod
    def scalar_function(self, node: Apply) -> str: ...


class CBuilder(CDialect, ItemBuilder):
    module: CEntry
    cites_lines, runs_in_stretches = True, False

    def __init__(self, module: CEntry) -> None:
        CDialect.__init__(self, for_reading=False)
        ItemBuilder.__init__(self, module)
        self.variables: dict[Tir, CValue] = {}
        self.buffers: dict[Tir, tuple[CArray, Tir]] = {}
        self._origins: list[Origin] = []
        self._stack_left, self._own_names = _STACK_BYTES, list[tuple[Tir, str]]()

    def atom(self, atom: Atom) -> Tir:
        if atom not in self._atoms and isinstance(atom, Symbol):
            self.define(atom, var := tirx.Var(name := self.module.size_names[atom], "int64"))
            self.variables[var] = CValue(name, ATOM, 0, 2**63 - 1)
        return super().atom(atom)

    def parameter(self, name: str, dtype: DType) -> Value:
        self.variables[var := tirx.Var(name, type_name(dtype))] = any_of(type_name(dtype), name)
        return Value(self, [var], dtype, 1)

    def give_back(self, value: Value) -> None:
        self.emit(tirx.Evaluate(tirx.call_extern("void", RETURN, value.parts[0])))

    def cite(self, origin: Origin) -> None:
        if origin.lines:
            self.emit(tirx.Evaluate(tirx.call_extern("void", CITE, len(self._origins))))
            self._origins.append(origin)

    def function(self) -> Any:
        return tirx.PrimFunc([*self.buffers, *self.variables], sequence(self.statements()))

    def body(self, names: words.CNames) -> CBody:
        """Its arrays are named last, when all those of the module that it uses have their names."""
        buffers = dict(self.buffers)
        for buffer, stem in self._own_names:
            array, offset = buffers[buffer]
            buffers[buffer] = array._replace(name=names.numbered(stem)), offset
        return CBody(self.statements(), names, dict(self.variables), buffers, self._origins)

    def applied(self, node: Apply, values: Sequence[Value]) -> Value:
        if node.op.cost < _MIN_CALLED or any(is_complex(x.dtype) for x in (node, *node.operands)):
            return super().applied(node, values)
        call = type_name(node.dtype), self.module.scalar_function(node)
        operands = (value.operands[0] for value in values)
        return Value.of(self, node.dtype, 1, tirx.call_extern, *call, *operands)

    # Memory

    def stored_array(self, node: Node) -> Array:
        home, offset = self.module.home(node)
        buffer, memory = flat_buffer(self.module.name(node), node.dtype), self.module.memory(home)
        first = self.index(offset // stored_as(node.dtype).itemsize)
        self.buffers[buffer] = memory._replace(length=0), first
        return self.dense_array(buffer, node.shape, node.dtype, planar=False)

    def scratch(self, shape: Shape, dtype: DType, planar: bool = False) -> Array:
        size = ix.product(shape) * dtype.itemsize
        if not isinstance(size, int) or size > min(self._stack_left, _MAX_ARRAY_BYTES):
            return replace(self.array(self.module.temporary(shape, dtype)), planar=planar)
        self._stack_left -= size
        buffer, element = flat_buffer("local", dtype), stored_as(dtype)
        self.buffers[buffer] = CArray("", element.name, size // element.itemsize or 1), int64(0)
        self._own_names.append(
            (buffer, words.assigned_at(self._origins[-1]) if self._origins else "")
        )
        return self.dense_array(buffer, shape, dtype, planar)

    # With one thread, all of a grid is its own.

    def each(self, extents: Sequence[Index]) -> Iterator[Shape]:
        return self.grid([*map(Span.whole, extents)])

    def share(self, extents: Sequence[Index], grain: int) -> Iterator[tuple[Shape, Span]]:
        return ((outer, Span.whole(extents[-1])) for outer in self.each(extents[:-1]))

    def long_total(self, fold: Fold, at: Point) -> Value:
        """In the pieces that a CPU's threads would take, so that rounding errors grow as slowly."""
        (first, *inner), total = fold.reduction.axes, self.variable(fold.identity())
        for piece in self.blocks(Span.whole(first.extent), piece_length(inner)):
            total.value = fold.combine(total.value, fold.along_lanes([at], piece, 1, run=4)[0])
        return total.value
