"""Operations that wait for the end of their block, when it is known how often each is used.

TVM's back end expands and analyses each ``tirx.Bind``, which takes exponential time and crashes on
vectors of conditions. It leaves a cell on the stack alone, but takes ten times as long over one as
over an operation. So a value that is used once is written where it is used.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tecgen.codegen.tir import Tir, tirx

ON_STACK = {"disable_lower_builtin": tirx.const(True)}
# For an index that is a plain number, TVM builds a tree of alias information at each access.
_FIRST = [tirx.Cast("int64", tirx.IntImm("int32", 0))]
# TVM visits expressions by recursion.
_MAX_DEPTH = 24


@functools.cache
def _buffer_type(type_: str) -> Any:
    return tirx.decl_buffer((1,), type_, scope="local", layout=None).ty


class Cell:
    """A place for one TIR value, which LLVM turns into a register."""

    def __init__(self, type_: str, allocate: Callable[[str], Tir] | None = None) -> None:
        # TVM allocates a vector of conditions as bits, but stores it as bytes.
        self.type, self._stored = type_, type_.replace("bool", "uint8")
        stored = self._stored
        self.buffer = allocate(stored) if allocate else tirx.Var("", _buffer_type(stored))
        self._index = [0] if allocate else _FIRST
        loaded = tirx.BufferLoad(self.buffer, self._index)
        self.loaded = loaded if stored == type_ else tirx.Cast(type_, loaded)

    def allocation(self) -> Any:
        return tirx.AllocBuffer(self.buffer, ON_STACK)

    def store(self, expr: Tir) -> Any:
        stored = expr if self._stored == self.type else tirx.Cast(self._stored, expr)
        return tirx.BufferStore(self.buffer, stored, self._index)


class Pending:
    """``make(*operands)``: a value of a type, or else a statement.

    It moves to its use only within one ``era``, in which nothing is stored and no block begins.
    """

    __slots__ = ("cell", "depth", "era", "expr", "make", "operands", "type", "uses")

    def __init__(
        self, make: Callable[..., Tir], operands: Sequence[Any], type_: str, era: int
    ) -> None:
        self.make, self.operands, self.type, self.era = make, operands, type_, era
        self.uses = self.depth = 0
        self.cell: Cell | None = None
        self.expr: Tir = None
        for operand in operands:
            if type(operand) is Pending:
                operand.uses += 1
                if operand.era != era or operand.depth == _MAX_DEPTH:
                    operand.kept()
                elif operand.depth >= self.depth and operand.cell is None:
                    self.depth = operand.depth + 1

    def kept(self) -> Tir:
        """An expression for it that may be used anywhere later in its block, and any number of
        times."""
        if self.cell is None:
            assert self.make is not None, "a value is used after its block"
            self.cell = Cell(self.type)
            self.expr = self.cell.loaded
        return self.expr


def finish(block: list[Any]) -> None:
    """Replace what is pending with statements."""
    for entry in reversed(block):
        if type(entry) is Pending and entry.type and not entry.uses and entry.cell is None:
            for operand in entry.operands:
                if type(operand) is Pending:
                    operand.uses -= 1
    statements = []
    for entry in block:
        if type(entry) is not Pending:
            statements.append(entry)
            continue
        if entry.uses or entry.cell or not entry.type:
            made = entry.make(*[x.expr if type(x) is Pending else x for x in entry.operands])
            if not entry.type:
                statements.append(made)
            elif entry.uses > 1 or entry.cell:
                entry.kept()
                statements += entry.cell.allocation(), entry.cell.store(made)  # type: ignore[union-attr]
            else:
                entry.expr = made
        entry.make = entry.operands = None  # type: ignore[assignment]
    block[:] = statements
