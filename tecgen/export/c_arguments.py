"""What a C function does first, for any target: check its sizes and pointers."""

from tecgen.compiler.trace import MAX_GRID
from tecgen.export.header import prototype
from tecgen.export.interface import Interface
from tecgen.ir import index as ix
from tecgen.ir.graph import Node
from tecgen.ir.index import Atom
from tecgen.runtime.loader import MAX_BYTES

SIZE_FUNCTIONS = """\
static inline int64_t floor_div(int64_t a, int64_t b) { return a / b - (a % b * b < 0); }
static inline int64_t floor_mod(int64_t a, int64_t b) { return a - floor_div(a, b) * b; }
static inline int64_t one_if_zero(int64_t a) { return a ? a : 1; }
static inline int64_t at_least_zero(int64_t a) { return a > 0 ? a : 0; }
"""


class InC(ix.Evaluator):
    """Writes an index with ``SIZE_FUNCTIONS``."""

    add, multiply = staticmethod("({} + {})".format), staticmethod("({} * {})".format)

    def positive(self, x: str) -> str:
        return f"at_least_zero({x})"

    def one_if_zero(self, x: str, index: ix.Term) -> str:
        return f"one_if_zero({x})"

    def divide(self, a: str, b: str, atom: Atom) -> tuple[str, str]:
        return f"floor_div({a}, {b})", f"floor_mod({a}, {b})"


class CArguments:
    """The parameters have names of ours, so that none of the user's can hide anything."""

    def __init__(self, module: str, face: Interface) -> None:
        self._module, self._face, self._arrays = module, face, [*face.inputs, *face.outputs]
        self.sizes = {symbol: f"size{number}" for number, symbol in enumerate(face.sizes)}
        self.pointers = [f"array{number}" for number in range(len(self._arrays))]
        self._lengths, count = [*self.sizes.values()], len(face.inputs)
        seeds = [f"seed{number}" for number in range(len(face.seeds))]
        self.names = [*self._lengths, *self.pointers[:count], *seeds, *self.pointers[count:]]
        for seed, (low, high) in zip(seeds, face.seeds, strict=True):
            self.sizes |= {low: f"(int64_t)(uint32_t){seed}", high: f"(int64_t)({seed} >> 32)"}

    def prototype(self, *more: str) -> str:
        return prototype(self._module, self._face, self.names, more)

    def bytes_of(self, node: Node) -> str:
        """For sizes that have passed the checks."""
        lengths = map(InC(self.sizes.__getitem__), node.shape)
        return " * ".join([f"(int64_t){node.dtype.itemsize}", *map(str, lengths)])

    def status(self, fault: str) -> str:
        """For a kernel's fault that is not 0."""
        codes = self._face.index_codes
        is_all = len(codes) == len(self._face.trace.failures)
        is_index = "1" if is_all else " || ".join(f"{fault} == {code}" for code in codes) or "0"
        return f"({is_index}) ? {self._module}_ERROR_INDEX : {self._module}_ERROR_RAISED"

    def checks(self) -> str:
        in_c = InC(self.sizes.__getitem__)

        def bytes_of(node: Node) -> str:
            return " * ".join([f"{node.dtype.itemsize}.0", *(str(in_c(n)) for n in node.shape)])

        grids = (
            " * ".join(["1.0", *(str(in_c(n)) for n in grid)]) for grid in self._face.trace.grids
        )
        bad_sizes = [
            *(f"{size} < 0 || {size} > {MAX_BYTES}" for size in self._lengths),
            *dict.fromkeys(f"{bytes_of(node)} > {MAX_BYTES}" for node in self._face.tensors),
            *(f"{count} > {MAX_GRID}" for count in grids),
            *(f"{in_c(length)} < 0" for length in self._face.trace.lengths),
        ]
        pairs = zip(self.pointers, self._arrays, strict=True)
        nulls = [f"(!{pointer} && {bytes_of(node)} > 0)" for pointer, node in pairs]
        return (
            f"if ({' || '.join(bad_sizes) or 0}) return {self._module}_ERROR_SIZE;\n"
            f"    if ({' || '.join(nulls) or 0}) return {self._module}_ERROR_NULL;"
        )
