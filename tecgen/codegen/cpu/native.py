"""Plain C-level functions, and what TIR cannot say: atomics, and addresses of functions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tecgen.codegen.builder import Builder
from tecgen.codegen.memory import Array, declare, flat_buffer
from tecgen.codegen.tir import Tir, ir, sequence, tirx, tvm
from tecgen.codegen.values import Value
from tecgen.ir.dtypes import INT64

_ATOMICS = {
    "add": "%old = atomicrmw add ptr %place, i64 %a seq_cst",
    "exchange": "%old = atomicrmw xchg ptr %place, i64 %a seq_cst",
    "load": "%old = load atomic i64, ptr %place seq_cst, align 8",
    "replace": "%pair = cmpxchg ptr %place, i64 %a, i64 %b seq_cst seq_cst\n"
    "%old = extractvalue { i64, i1 } %pair, 0",
}


def is_pointer(expr: Tir) -> bool:
    return isinstance(expr.ty, ir.PointerType)


def as_pointer(address: Tir) -> Tir:
    return tirx.reinterpret("handle", tirx.Cast("uint64", address))


def as_address(pointer: Tir) -> Tir:
    return tirx.Cast("int64", tirx.reinterpret("uint64", pointer))


def call_function(function: Any, *arguments: Tir) -> Any:
    """The statement that calls another function of the module."""
    return tirx.Evaluate(ir.Call(function, list(arguments), ret_ty=ir.PrimType("int32")))


def as_module(
    entries: Mapping[str, Any],
    public: Mapping[str, Any],
    private: Mapping[Any, Any],
    lower_entries: Any,
    prefix: str = "",
) -> Any:
    """``lower_entries`` is a pass that sees only the ``entries`` as public, or ``None``."""

    def named(functions: Mapping[str, Any]) -> dict[Any, Any]:
        symbols = {prefix + name: function for name, function in functions.items()}
        return {ir.GlobalVar(n): f.with_attr("global_symbol", n) for n, f in symbols.items()}

    module = tvm.IRModule({**private, **named(entries)})
    if lower_entries is not None:
        module = lower_entries(module)
    return tvm.IRModule({**dict(module.functions.items()), **named(public)})


class NativeFunction(Builder):
    """A function for the CPU, with helpers in LLVM's own language."""

    def __init__(self, for_reading: bool) -> None:
        Builder.__init__(self, for_reading)
        self.parameters: list[Tir] = []
        self._helpers: dict[str, str] = {}

    def parameter(self, name: str, type_: Any = "int64") -> Tir:
        self.parameters.append(tirx.Var(name, type_))
        return self.parameters[-1]

    def integer(self, expr: Tir) -> Value:
        return Value(self, [self.bind(expr)], INT64, 1)

    def integers(self, name: str, pointer: Tir) -> Array:
        """The int64 array at ``pointer``."""
        buffer = flat_buffer(name, INT64)
        self.emit(declare(buffer, pointer))
        return Array(self, buffer, INT64, 0, (0,), (1,))

    def with_helpers(self, statements: Sequence[Any]) -> Any:
        body = sequence(statements)
        for text in self._helpers.values():
            body = tirx.AttrStmt(0, "pragma_import_llvm", ir.StringImm(text), body)
        return body

    def function(self, result: Value | None = None) -> Any:
        """The finished function. It returns ``result``, or else 0."""
        value = tirx.const(0, "int32") if result is None else result.parts[0]
        body = self.with_helpers([*self.statements(), tirx.Return(value)])
        return tirx.PrimFunc(self.parameters, body, value.ty)

    def apart(self, name: str) -> Any:
        """Like ``function``, with pointers that do not alias. With any, it is never inlined."""
        body = self.with_helpers(self.statements())
        body = tirx.AttrStmt(0, "compute_scope", ir.StringImm(name), body)
        statements = [body, tirx.Return(tirx.const(0, "int32"))]
        return tirx.PrimFunc(self.parameters, sequence(statements), ir.PrimType("int32"))

    def call(self, name: str, *arguments: Tir) -> Value:
        """Call a function of the C library that returns an int."""
        return self.integer(tirx.Cast("int64", tirx.call_extern("int32", name, *arguments)))

    def atomic(self, kind: str, place: Tir, *operands: Value | int) -> Value:
        """Act on the int64 at ``place``, and return what it held.

        ``"replace"`` stores its second operand if it finds its first.
        """
        values = [x if isinstance(x, Value) else self.number(x) for x in operands]
        parameters = "".join(f", i64 %{name}" for name in "ab"[: len(values)])
        body = f"{_ATOMICS[kind]}\nret i64 %old"
        arguments = [tirx.reinterpret("handle", place), *(value.parts[0] for value in values)]
        return self._helper(f"atomic_{kind}", f"ptr %place{parameters}", body, arguments)

    def call_address(self, address: Tir, *arguments: Tir) -> None:
        """Call the function at an address. Each argument is a pointer or an int64."""
        kinds = ["ptr" if is_pointer(argument) else "i64" for argument in arguments]
        listed = ", ".join(f"{kind} %a{n}" for n, kind in enumerate(kinds))
        body = f"%callee = inttoptr i64 %address to ptr\ncall void %callee({listed})\nret i64 0"
        name = "call_" + "".join(kind[0] for kind in kinds)
        self._helper(name, f"i64 %address, {listed}", body, [address, *arguments])

    def result_of(self, address: Tir) -> Value:
        """Call the function at an address, which takes nothing and returns an int."""
        call = "%callee = inttoptr i64 %address to ptr\n%result = call i32 %callee()"
        body = f"{call}\n%wide = sext i32 %result to i64\nret i64 %wide"
        return self._helper("result_of", "i64 %address", body, [address])

    def request_line(self, place: Tir) -> None:
        body = "call void @llvm.prefetch.p0(ptr %place, i32 0, i32 3, i32 1)\nret i64 0"
        needs = "declare void @llvm.prefetch.p0(ptr, i32, i32, i32)\n"
        self._helper("prefetch", "ptr %place", body, [tirx.reinterpret("handle", place)], needs)

    def address_of(self, symbol: str) -> Value:
        """Where a function of this module that has a global symbol is."""
        body = f"%address = ptrtoint ptr @{symbol} to i64\nret i64 %address"
        return self._helper(f"address_{symbol}", "", body, [], f"declare void @{symbol}()\n")

    def _helper(
        self, name: str, parameters: str, body: str, arguments: Sequence[Tir], needs: str = ""
    ) -> Value:
        self._helpers[name] = f"{needs}define i64 @tecgen_{name}({parameters}) {{\n{body}\n}}\n"
        return self.integer(tirx.call_extern("int64", f"tecgen_{name}", *arguments))
