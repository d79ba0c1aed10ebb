"""What a C function does around its kernel, for any target: check its sizes and pointers, and
hold back what it writes to its arguments."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from tecgen.codegen.c.support import InC
from tecgen.compiler.trace import MAX_GRID
from tecgen.export.header import prototype
from tecgen.export.interface import Interface
from tecgen.ir import index as ix
from tecgen.ir.graph import Node
from tecgen.ir.index import Index, Shape
from tecgen.runtime.loader import MAX_BYTES

# No array is larger than this. Up to the second, one fits in any machine that C source is for.
MAX_ARRAY, ANY_MACHINES = "(SIZE_MAX / 2)", 1 << 30
# A size times so small a factor does not wrap round.
_HARMLESS = 16


class Writes(NamedTuple):
    """What is written to arguments waits in ``bytes`` of ``memory``, until all has gone well."""

    bytes: Index
    before: list[str]
    inputs: list[str]  # for the kernel
    outputs: list[str]
    after: list[str]


class CArguments:
    """Without ``names``, the parameters have ours, so that none of the user's can hide anything."""

    def __init__(self, module: str, face: Interface, names: Iterable[str] | None = None) -> None:
        self._module, self._face, self._arrays = module, face, [*face.inputs, *face.outputs]
        self.names = [*(names or (f"given{n}" for n in range(len(face.parameter_names))))]
        own = dict(zip(face.parameter_names, self.names, strict=True))
        self.size_names = [own[name] for name in face.size_names]
        self.sizes = dict(zip(face.sizes, self.size_names, strict=True))
        self.pointers = [own[name] for name in (*face.input_names, *face.output_names)]
        for seed, (low, high) in zip(map(own.get, face.seed_names), face.seeds, strict=True):
            self.sizes |= {low: f"(int64_t)(uint32_t){seed}", high: f"(int64_t)({seed} >> 32)"}
        self.in_c = InC(self.sizes.__getitem__)

    def prototype(self, *more: str, form: str = "") -> str:
        return prototype(self._module, self._face, self.names, more, form)

    def bytes_of(self, node: Node) -> str:
        """For sizes that have passed the checks."""
        return str(self.in_c(_bytes(node)))

    def status(self, fault: str) -> str:
        """For a kernel's fault that is not 0."""
        codes, module = self._face.index_codes, self._module
        if len(codes) in (0, len(self._face.trace.failures)):
            return f"{module}_ERROR_INDEX" if codes else f"{module}_ERROR_RAISED"
        is_index = " || ".join(f"{fault} == {code}" for code in codes)
        return f"({is_index}) ? {module}_ERROR_INDEX : {module}_ERROR_RAISED"

    def bad_sizes(self, *computed: Index) -> list[str]:
        """Conditions to test in order. After them, no length and none of ``computed`` wraps."""
        face = self._face
        tensors = [(x.dtype.itemsize, *x.shape) for x in face.tensors]
        lengths = [*face.trace.lengths, *(n for x in (*tensors, *face.trace.grids) for n in x)]
        terms = [term for index in dict.fromkeys([*lengths, *computed]) for term in _terms(index)]
        found = [
            *(f"{size} < 0 || {size} > INT64_C({MAX_BYTES:.0f})" for size in self.size_names),
            *self._exceeding(terms, MAX_BYTES),
            *(f"{self.in_c(length)} < 0" for length in face.trace.lengths),
            *self._exceeding(tensors, MAX_BYTES),
            *self._exceeding(face.trace.grids, MAX_GRID),
            *self._exceeding([(x.dtype.itemsize, *x.shape) for x in self._arrays], MAX_ARRAY),
        ]
        return [*dict.fromkeys(found)]

    def _exceeding(self, products: Iterable[Shape], most: float | str) -> Iterator[str]:
        """Of those that differ only in their fixed factors, the largest is tested."""
        largest: dict[Shape, int] = {}
        for factors in products:
            moving: Shape = tuple(x for x in factors if not isinstance(x, int))
            fixed = abs(math.prod(x for x in factors if isinstance(x, int)))
            largest[moving] = max(largest.get(moving, 0), min(fixed, 1 << 100))
        limit = f"(float){most}" if isinstance(most, str) else f"{most:.8g}f"
        for moving, fixed in largest.items():
            if fixed > (0 if moving else ANY_MACHINES):
                floats = (f"(float){self.in_c(x)}" for x in moving)
                yield f"tg_exceeds({' * '.join([f'{fixed}.0f', *floats])}, {limit})"

    def nulls(self) -> list[str]:
        found = []
        for pointer, node in zip(self.pointers, self._arrays, strict=True):
            moving = dict.fromkeys(self.in_c(x) for x in node.shape if not isinstance(x, int))
            test = " && ".join([f"!{pointer}", *(f"{length} > 0" for length in moving)])
            found += [test] * (0 not in node.shape)
        return found

    def checks(self, *computed: Index) -> list[str]:
        return [
            *refusal(self.bad_sizes(*computed), f"{self._module}_ERROR_SIZE"),
            *refusal(self.nulls(), f"{self._module}_ERROR_NULL"),
        ]

    def writes(self, alignment: int) -> Writes:
        face, count = self._face, len(self._face.inputs)
        kept = sorted(face.trace.partly_written)
        waiting = [*face.updates, *(face.inputs[n] for n in kept)]
        *starts, end = accumulate((ix.round_up(_bytes(x), alignment) for x in waiting), initial=0)
        places = [f"memory + {self.in_c(start)}" for start in starts]
        outputs = [*self.pointers[count:], *places[: len(face.updates)]]
        olds = dict(zip(kept, places[len(face.updates) :], strict=True))

        def store(n: int, *pointers: str) -> str:
            size, element = self.bytes_of(face.inputs[n]), face.inputs[n].dtype.itemsize
            return f"tg_store({', '.join(pointers)}, (size_t){size}, {element});"

        written = face.trace.written.items()
        return Writes(
            end,
            [store(n, old, self.pointers[n], "NULL") for n, old in olds.items()],
            [olds.get(n, pointer) for n, pointer in enumerate(self.pointers[:count])],
            outputs,
            [store(n, self.pointers[n], outputs[m], olds.get(n, "NULL")) for n, m in written],
        )


def refusal(conditions: Sequence[str], result: str) -> list[str]:
    return [f"if ({condition}) return {result};" for condition in conditions]


def _bytes(node: Node) -> Index:
    return ix.product(node.shape) * node.dtype.itemsize


def _terms(index: Index) -> Iterator[Shape]:
    """The factors of each of its terms that could wrap round, the innermost first."""
    for monomial, factor in ix.terms(index).items():
        for operand in (x for atom in monomial for x in atom.operands):
            yield from _terms(operand)
        if len(monomial) > 1 or abs(factor) > _HARMLESS:
            yield (factor, *monomial)
