"""Collects TIR statements, and spells the few operations that differ between back ends."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias, TypeVar

from tecgen.codegen.pending import ON_STACK, Cell, Pending, finish
from tecgen.codegen.tir import Tir, ir, tirx

T = TypeVar("T")
Part: TypeAlias = Any  # a `Pending`, or an expression that costs nothing to repeat
_SIMPLE = (ir.Var, tirx.IntImm, tirx.FloatImm, tirx.Broadcast)


@functools.cache
def _intrinsic(name: str) -> tuple[Any, Tir]:
    call = tirx.call_llvm_pure_intrin("bool", f"llvm.{name}")
    return call.op, call.args[0]


class Emitter:
    """``for_reading`` gives the same code in a form that prints well, but must not be compiled."""

    def __init__(self, for_reading: bool) -> None:
        self.for_reading = for_reading
        self._blocks: list[list[Any]] = [[]]
        self.era = 0  # counts its statements and the edges of its blocks
        self._results: list[dict[Hashable, Any]] = [{}]  # for each open block

    def emit(self, statement: Any) -> None:
        self._blocks[-1].append(statement)
        self.era += 1

    def statements(self) -> list[Any]:
        finish(self._blocks[0])
        return self._blocks[0]

    @property
    def current_block(self) -> list[Any]:
        return self._blocks[-1]

    @contextmanager
    def block(self) -> Iterator[list[Any]]:
        """Collect what is emitted, instead of adding it to the current block."""
        statements: list[Any] = []
        self._blocks.append(statements)
        self._results.append({})
        self.era += 1
        yield statements
        self._results.pop()
        self.era += 1
        finish(self._blocks.pop())

    def once(self, key: Hashable, emit: Callable[[], T]) -> T:
        """What ``emit`` gives, or has given for that key in a block that is still open."""
        found = next((own for own in self._results if key in own), self._results[-1])
        if key not in found:
            found[key] = emit()
        return found[key]  # type: ignore[no-any-return]

    def compute(self, type_: str, make: Callable[..., Tir], *operands: Any) -> Part:
        """The expression ``make(*operands)``, as it is here. It must have no effect."""
        if self.for_reading:
            return self.bind(make(*operands))
        self._blocks[-1].append(pending := Pending(make, operands, type_, self.era))
        return pending

    def perform(self, make: Callable[..., Any], *operands: Any) -> None:
        """Emit the statement ``make(*operands)``."""
        self.emit(make(*operands) if self.for_reading else Pending(make, operands, "", self.era))

    def bind(self, expr: Tir) -> Tir:
        """Compute ``expr`` here, once."""
        if isinstance(expr, _SIMPLE):
            return expr
        if self.for_reading:
            self.emit(tirx.Bind(name := tirx.Var("v", expr.ty), expr))
            return name
        self.emit((cell := self.cell(str(expr.ty.dtype))).store(expr))
        return cell.loaded

    def cell(self, type_: str) -> Cell:
        if self.for_reading:
            return Cell(type_, self.allocate)
        self._blocks[-1].append((cell := Cell(type_)).allocation())
        return cell

    def allocate(self, type_: str, length: int = 1) -> Tir:
        """A few elements on the stack."""
        buffer = tirx.decl_buffer((length,), type_, "cell", scope="local", layout=None)
        self.emit(tirx.AllocBuffer(buffer, annotations={} if self.for_reading else ON_STACK))
        return buffer

    # What differs between LLVM and CUDA

    def literal(self, number: Any, type_: str) -> Tir:
        return tirx.const(number, type_)

    def intrinsic(self, name: str, *parts: Tir) -> Tir:
        op, number = _intrinsic(name)
        return ir.Call(op, [number, *parts], None, (), None, parts[0].ty)

    def rounded_product(self, a: Tir, b: Tir) -> Tir:
        """LLVM would fuse it into a following sum in some places and not in others, so that
        a*b - b*a is not zero, and an element's bits depend on its place in the array."""
        return self.intrinsic("arithmetic.fence", tirx.Mul(a, b))

    def wrapping(self, node: Callable[..., Tir], a: Tir, b: Tir) -> Tir:
        """Integer arithmetic that wraps as NumPy's does.

        TVM tells LLVM that none overflows, signed or not. At twice the width that is true, and
        LLVM narrows the operation again.
        """
        type_ = str(a.ty.dtype)
        bits, by, lanes = type_.lstrip("uint").partition("x")
        signed = (tirx.Cast(f"int{bits}{by}{lanes}", x) for x in (a, b))
        exact = node(*(tirx.Cast(f"int{2 * int(bits)}{by}{lanes}", x) for x in signed))
        return tirx.Cast(type_, exact)

    def unlikely(self, condition: Tir) -> Tir:
        return tirx.call_llvm_pure_intrin("bool", "llvm.expect", condition, tirx.const(False))

    def reinterpreted(self, expr: Tir, type_: str) -> Tir:
        return tirx.reinterpret(type_, expr)
