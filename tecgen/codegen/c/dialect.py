"""How C spells the operations that LLVM has as intrinsics. CUDA C differs in a few of them."""

from collections.abc import Callable, Mapping
from typing import ClassVar

from tecgen.codegen.builder import Builder
from tecgen.codegen.tir import Tir, tirx, type_of


class CDialect(Builder):
    # The functions that do not have LLVM's names
    spellings: ClassVar[Mapping[str, str]] = {"fmuladd": "tg_mad", "fma": "tg_fused"}

    def intrinsic(self, name: str, *parts: Tir) -> Tir:
        type_, name = type_of(parts[0]), self.spellings.get(name, name)
        return tirx.call_extern(type_, name if type_ == "float64" else f"{name}f", *parts)

    def rounded_product(self, a: Tir, b: Tir) -> Tir:
        """The prelude tells the compiler to fuse nothing."""
        return tirx.Mul(a, b)

    def wrapping(self, node: Callable[..., Tir], a: Tir, b: Tir) -> Tir:
        """In C, only unsigned arithmetic that is as wide as an int may overflow."""
        unsigned = "uint64" if type_of(a).endswith("64") else "uint32"
        return tirx.Cast(type_of(a), node(tirx.Cast(unsigned, a), tirx.Cast(unsigned, b)))

    def unlikely(self, condition: Tir) -> Tir:
        return condition
