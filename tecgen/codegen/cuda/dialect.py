"""Where CUDA C, as TVM prints it, differs from plain C."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from tecgen.codegen.c.dialect import CDialect
from tecgen.codegen.tir import Tir, int64, sequence, tirx, type_of
from tecgen.ir.index import Index

_REINTERPRETATIONS = {
    ("float32", "uint32"): "__float_as_uint",
    ("uint32", "float32"): "__uint_as_float",
    ("float64", "uint64"): "__double_as_longlong",
    ("uint64", "float64"): "__longlong_as_double",
}
# Under the limit on Jacobi sweeps, which must stay a loop.
_MAX_UNROLLED = 36


class CudaDialect(CDialect):
    spellings: ClassVar[Mapping[str, str]] = {"fmuladd": "fma"}

    def __init__(self) -> None:
        # The C printer does not analyse a Bind, so the readable form is also the real one.
        CDialect.__init__(self, for_reading=True)
        # True unrolls short loops, so that the arrays they index can be registers. False keeps
        # outer loops, or the compiler would unroll them until it spills. None leaves it to choose.
        self.unrolls: bool | None = None

    def loop_statement(self, counter: Tir, count: Index, body: Sequence[Any]) -> Any:
        is_short = not isinstance(count, int) or count <= _MAX_UNROLLED
        is_outer = any(isinstance(statement, tirx.For | tirx.IfThenElse) for statement in body)
        kind = tirx.ForKind.UNROLLED if self.unrolls and is_short else tirx.ForKind.SERIAL
        stays = (
            self.unrolls is not None and kind == tirx.ForKind.SERIAL and (is_outer or not is_short)
        )
        notes = {"disable_unroll": True} if stays else {}
        return tirx.For(
            counter, int64(0), self.index(count), kind, sequence(body), annotations=notes
        )

    def allocate(self, type_: str, length: int = 1, scope: str = "local") -> Tir:
        # Wide loads from shared memory need 16 bytes. More would only pad the stack.
        alignment = 16 if scope == "shared" else np.dtype(type_).itemsize
        buffer = tirx.decl_buffer(
            (length,), type_, scope, scope=scope, data_alignment=alignment, layout=None
        )
        self.emit(tirx.AllocBuffer(buffer))
        return buffer

    def literal(self, number: Any, type_: str) -> Tir:
        """TVM prints a float64 with 15 decimal places, so that 1e-16 would become 0."""
        if type_ == "float64" and not (math.isfinite(number) and float(f"{number:.15f}") == number):
            bits = tirx.const(int(np.float64(number).view(np.uint64)), "uint64")
            return self.reinterpreted(bits, type_)
        with np.errstate(over="ignore"):
            return super().literal(np.dtype(type_).type(number).item(), type_)

    def rounded_product(self, a: Tir, b: Tir) -> Tir:
        type_ = type_of(a)
        return tirx.call_extern(type_, "__dmul_rn" if type_ == "float64" else "__fmul_rn", a, b)

    def reinterpreted(self, expr: Tir, type_: str) -> Tir:
        name = _REINTERPRETATIONS.get((type_of(expr), type_))
        return tirx.call_extern(type_, name, expr) if name else tirx.Cast(type_, expr)
