"""The one module that imports the TVM compiler, which takes seconds and only a compile needs."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from tecgen.errors import LimitError
from tecgen.runtime import imports

_ffi = imports.ffi()
with imports.quietly(without=("torch",)):
    import tvm as tvm

ir, tirx = tvm.ir, tvm.tirx
structural_equal = _ffi.structural_equal

Tir: TypeAlias = Any  # an expression or a buffer: TVM ships no types for them


def int64(value: int) -> Tir:
    if not -(2**63) <= value < 2**63:
        raise LimitError("a size in this program does not fit in 64 bits")
    return tirx.IntImm("int64", value)


def type_of(expr: Tir) -> str:
    return str(expr.ty.dtype)


def sequence(statements: Sequence[Any]) -> Any:
    if len(statements) > 1:
        return tirx.SeqStmt(list(statements))
    return statements[0] if statements else tirx.Evaluate(0)
