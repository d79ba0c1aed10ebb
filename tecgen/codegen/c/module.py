"""A whole program as C source: its constants, a function for each stage, and their caller."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from tecgen.codegen.c import words
from tecgen.codegen.c.builder import CBuilder, CEntry
from tecgen.codegen.c.operations import literal, stored_type, value_type
from tecgen.codegen.c.printer import CArray
from tecgen.codegen.c.support import InC, names_in
from tecgen.codegen.expressions import ExpressionBuilder
from tecgen.codegen.memory import stored_as
from tecgen.codegen.stages import Arena, Scheduled
from tecgen.codegen.target import Target
from tecgen.ir import graph, index as ix
from tecgen.ir.dtypes import is_complex
from tecgen.ir.graph import Input, Node, Program
from tecgen.ir.index import Index, Symbol
from tecgen.ir.scalar import Apply

ALIGNMENT = 8
# Small tensors lie on the stack of the entry function, while that lasts.
_STACK_BYTES, _MAX_ARRAY_BYTES = 2048, 512
# For a function's saved registers, and for what it spills beside its variables
_FRAME_BYTES = 256


class CModule(CEntry):
    """``definitions`` end with the function ``entry``, and their names start with ``prefix``.

    That takes scratch memory, the ``sizes``, and then the inputs that are not constants and the
    outputs. ``arrays`` are the names for those.
    """

    def __init__(
        self,
        program: Program,
        choices: Sequence[Scheduled],
        target: Target,
        prefix: str,
        name: str,
        sizes: Mapping[Symbol, str],
        arrays: Sequence[str],
    ) -> None:
        super().__init__(program, target)
        # A compiler may assume that arrays of two types never share their memory.
        self.arena = Arena(ALIGNMENT, keeps_types_apart=True)
        self.definitions, self.functions = dict[str, str](), dict[str, Any]()
        self._prefix, self._file_names = prefix, words.CNames()
        self.entry = self._file_name(name)
        self.names = words.CNames(["scratch"])
        self.size_names = {symbol: self.names.close_to(name) for symbol, name in sizes.items()}
        given = [x for x in self.arguments if getattr(x, "value", None) is None]
        self._memories = {
            node: CArray(self.names.close_to(name), stored_as(node.dtype).name)
            for node, name in zip(given, arrays, strict=True)
        }
        self.parameters = [
            (f"{'const ' * (node in program.inputs)}{stored_type(x.type)} *", x.name)
            for node, x in self._memories.items()
        ]
        self._declared, self._lines, self._called = dict[str, str](), list[str](), set[str]()
        self._stack_left, self._stage_bytes, self._callee_bytes = _STACK_BYTES, 0, 0
        self._cited: list[str] = []
        has_complex = any(is_complex(node.dtype) for node in self.used)
        self._marks = "TG_COMPLEX TG_STAGE" if has_complex else "TG_STAGE"
        self.emit_stages(choices)
        self._define_entry([self.size_names[symbol] for symbol in sizes])

    @property
    def stack_bytes(self) -> int:
        """If every variable had a place of its own."""
        entry = _STACK_BYTES - self._stack_left + 8 * (len(self._memories) + len(self.size_names))
        return entry + self._stage_bytes + self._callee_bytes + 2 * _FRAME_BYTES

    def _file_name(self, text: str) -> str:
        return f"{self._prefix}_{self._file_names.close_to(text).rstrip('_')}"

    def _size(self, index: Index) -> str:
        return InC(self.size_names.__getitem__).bare(index)

    # Memory

    def keep(self, node: Node) -> None:
        self.memory(self.home(node)[0])

    def memory(self, home: Node) -> CArray:
        if home not in self._memories:
            is_constant = home in self.arguments
            self._memories[home] = self._constant(home) if is_constant else self._placed(home)
        return self._memories[home]

    def _placed(self, node: Node) -> CArray:
        size, element = ix.product(node.shape) * node.dtype.itemsize, stored_as(node.dtype)
        origin, names = graph.origin_of(node), self.names
        stem = words.assigned_at(origin) or "work"
        name = names.close_to(origin.name) if origin.name else names.numbered(stem)
        kind = stored_type(element.name)
        if isinstance(size, int) and size <= min(self._stack_left, _MAX_ARRAY_BYTES):
            self._stack_left -= ix.round_up(size, 32)
            self._declared[name] = f"{kind} {name}[{size // element.itemsize or 1}]"
        else:
            start = f"({kind} *)(void *)(scratch + {self._size(self.arena.place(node))})"
            self._declared[name] = f"{kind} *const {name} = {start}"
        return CArray(name, element.name)

    def _constant(self, node: Node) -> CArray:
        assert isinstance(node, Input) and node.value is not None
        element = np.dtype(np.uint16) if node.dtype == np.float16 else stored_as(node.dtype)
        flat = np.ascontiguousarray(node.value, node.dtype).reshape(-1).view(element).tolist()
        type_ = element.name
        numbers = ", ".join(literal(x, type_).text for x in flat or [0])
        name = self._file_name(node.name)
        self.definitions[name] = "\n".join([
            f"static const {stored_type(type_)} {name}[{len(flat) or 1}] = {{",
            *(f"    {line.strip()}" for line in re.findall(r".{1,95}(?:, |$)", numbers)),
            "};\n",
        ])  # fmt: skip
        return CArray(name, stored_as(node.dtype).name)

    # Functions

    def scalar_function(self, node: Apply) -> str:
        dtypes = [operand.dtype for operand in node.operands]
        name = "_".join(["tg", node.op.name, *dict.fromkeys(dtype.name for dtype in dtypes)])
        if name not in self.definitions:
            k, letters = CBuilder(self), "xyzuvw"[: len(dtypes)]
            k.give_back(ExpressionBuilder.applied(k, node, [*map(k.parameter, letters, dtypes)]))
            body = k.body(words.CNames(letters))
            given = (f"{value_type(x.name)} {a}" for a, x in zip(letters, dtypes, strict=True))
            head = f"static {value_type(node.dtype.name)} {name}({', '.join(given)})"
            self.definitions[name] = f"{head} {{\n{body.text()}}}\n"
            self._callee_bytes = max(self._callee_bytes, body.stack_bytes + _FRAME_BYTES)
        return name

    @contextmanager
    def threads(self, work: Index) -> Iterator[CBuilder]:
        """A stage, as for a CPU, which here has one thread whatever the work."""
        assert self.origin
        k, cited = CBuilder(self), words.cited(self.origin)
        k.cite(self.origin)
        yield k
        body = k.body(words.CNames(self.names.taken))
        if not (text := body.text()):
            return
        name = self._file_name(f"stage{len(self.functions) + 1}")
        kinds = {x.text: "int64_t " for x in k.variables.values()}
        for array, _ in k.buffers.values():
            is_read_only = array.name not in body.written
            kind = f"{'const ' * is_read_only}{stored_type(array.type)} *TG_RESTRICT "
            kinds |= {} if array.length or array.name in self.definitions else {array.name: kind}
        given = [x for x in kinds if x in body.used]
        # What no stage has written is blank, and a compiler would warn that it is read.
        for blank in {*given} & self._declared.keys() - self._called - body.written:
            self._declared[blank] += " = {0}" * self._declared[blank].endswith("]")
        head = f"{self._marks} void {name}({', '.join(kinds[x] + x for x in given)}) {{"
        self.definitions[name] = "\n".join([*words.wrapped(head), f"{text}}}\n"])
        self.functions[name] = k.function
        self._stage_bytes = max(self._stage_bytes, body.stack_bytes + _FRAME_BYTES + 8 * len(given))
        self._called.update(given)
        self._lines += cited if cited != self._cited else []
        self._lines += words.wrapped(f"{name}({', '.join(given)});")
        self._cited = cited

    @contextmanager
    def _repeating(self, counter: Symbol, count: Index | None, test: Node | None) -> Iterator[None]:
        self.size_names[counter] = name = self.names.close_to("step")
        outer, self._lines = self._lines, []
        yield
        holds = [] if count is None else [f"{name} < {self._size(count)}"]
        if test is not None:
            holds.append(f"{self.memory(test).name}[0] > 0")
        head = f"for (int64_t {name} = 0; {' && '.join(holds)}; {name}++) {{"
        self._lines = [*outer, head, *(f"    {line}" for line in self._lines), "}"]

    def timed(self, clock: Node, slot: int) -> NoReturn:
        raise NotImplementedError("standard C has no clock to profile with")

    def _define_entry(self, sizes: Sequence[str]) -> None:
        lines = [f"{text};" for name, text in self._declared.items() if name in self._called]
        lines += self._lines
        used = names_in("\n".join(lines))
        given = [("char *", "scratch"), *(("int64_t ", x) for x in sizes), *self.parameters]
        lines[:0] = (f"(void){name};" for _, name in given if name not in used)
        head = f"static void {self.entry}({', '.join(map(''.join, given))}) {{"
        body = (f"    {line}" for line in lines)
        self.definitions[self.entry] = "\n".join([*words.wrapped(head), *body, "}\n"])
        needed = {self.entry}
        for name, text in reversed([*self.definitions.items()]):
            if name in needed:
                needed.update(names_in(text))
            else:
                del self.definitions[name]
