"""The back end for C source, which runs no compiler."""

import functools
from collections.abc import Iterable, Sequence

from tecgen.codegen.c import support
from tecgen.codegen.c.module import CModule
from tecgen.codegen.stages import Scheduled
from tecgen.codegen.target import Target
from tecgen.codegen.tir import tvm
from tecgen.ir import printer
from tecgen.ir.graph import Program

# What a module's header gives its source
INCLUDES = "#include <stdbool.h>\n#include <stdint.h>\n"


class CBuild:
    def __init__(self, program: Program, choices: Sequence[Scheduled], target: Target) -> None:
        self._program, self.module = program, functools.partial(CModule, program, choices, target)

    def whole(self) -> CModule:
        """With every size that can be given at run time as a parameter."""
        program, names = self._program, printer.tensor_names(self._program)
        given = (x for x in program.inputs if x.value is None)
        sizes = {symbol: symbol.name for symbol in program.symbols}
        return self.module("tg0", "run", sizes, [names[x] for x in (*given, *program.outputs)])

    def tir(self) -> str:
        functions = self.whole().functions.items()
        return str(tvm.IRModule({name: function() for name, function in functions}).script())

    def source(self) -> str:
        return INCLUDES + joined(self.whole().definitions.values())


def joined(definitions: Iterable[str]) -> str:
    """Behind what they need."""
    code = "\n".join(definitions)
    return f"{support.prelude()}\n{support.helpers_for(code)}{code}"
