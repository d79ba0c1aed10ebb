"""Prints the statements of a ``CBuilder`` as the body of a C function, without what is unused."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from tecgen.codegen.c import words
from tecgen.codegen.c.operations import (
    ATOM,
    CValue,
    any_of,
    as_half,
    from_half,
    printed,
    stored_type,
    value_type,
)
from tecgen.codegen.tir import Tir, tirx, type_of
from tecgen.ir.origins import Origin

CITE, RETURN = "cite", "return"  # calls that stand for a comment, and for that statement
_MAX_INDENT = 40
_NAME = re.compile(r"\b[A-Za-z_]\w*")


class CArray(NamedTuple):
    """An array that C knows by name. One with a ``length`` lies on the function's stack."""

    name: str
    type: str
    length: int = 0

    @property
    def bytes(self) -> int:
        return self.length * np.dtype(self.type).itemsize


@dataclass
class _Line:
    """Only a line that ``sets`` no variable of the function is needed for its own sake."""

    text: str
    sets: str | None = None
    stack_bytes: int = 0
    bodies: list[list[_Line | Origin]] = field(default_factory=list)
    is_needed: bool = False


class CBody:
    """``arrays`` gives each buffer's memory and its offset there. Any other buffer is a cell."""

    def __init__(
        self,
        statements: Sequence[Any],
        names: words.CNames,
        values: dict[Tir, CValue],
        arrays: dict[Tir, tuple[CArray, Tir]],
        origins: Sequence[Origin],
    ) -> None:
        self._names, self._values, self._arrays, self._origins = names, values, arrays, origins
        self._stores = Counter(buffer for x in statements for buffer in _stored(x))
        self._stem, self._counters, self._constants = "", list[str](), set[str]()
        self._cited: object = None
        own = dict.fromkeys(array for array, _ in arrays.values() if array.length)
        self._lines: list[_Line | Origin] = [
            _Line(f"{stored_type(x.type)} {x.name}[{x.length}] = {{0}};", x.name, x.bytes)
            for x in own
        ]
        self.written: set[str] = set()
        self._lines += (line for x in statements for line in self._statement(x, 0))
        self.used: set[str] = set()
        self.stack_bytes = 0
        while self._mark(self._lines):
            pass

    def text(self) -> str:
        return "".join(f"{line}\n" for line in self._shown(self._lines, 4))

    # From TIR

    def _value(self, node: Tir) -> CValue:
        return printed(node, self._named)

    def _named(self, node: Tir) -> CValue:
        source = getattr(node, "source", node)
        if source not in self._arrays:
            return self._values[source]
        value = any_of(type_ := type_of(node), self._element(source, node.indices[0]))
        return from_half(value) if type_ == "float16" else value

    def _element(self, buffer: Tir, index: Tir) -> str:
        array, offset = self._arrays[buffer]
        return f"{array.name}[{self._value(tirx.Add(offset, index)).text}]"

    def _statement(self, node: Any, depth: int) -> Iterator[_Line | Origin]:
        if isinstance(node, tirx.BufferStore):
            yield from self._store(node)
        elif isinstance(node, tirx.SeqStmt):
            yield from _joined(line for part in node.seq for line in self._statement(part, depth))
        elif isinstance(node, tirx.For):
            yield from self._loop(node, depth)
        elif isinstance(node, tirx.While):
            body = [*self._statement(node.body, depth)]
            yield _Line(f"while ({self._value(node.condition).text})", bodies=[body])
        elif isinstance(node, tirx.IfThenElse):
            test, ways = self._value(node.condition), [node.then_case, node.else_case]
            if test.low == test.high:
                yield from self._statement(ways[not test.low], depth)
                return
            yield _Line(f"if ({test.text})", bodies=[[*self._statement(x, depth)] for x in ways])
        elif isinstance(node, tirx.Evaluate) and hasattr(node.value, "args"):
            name, operand = node.value.args
            if name.value == RETURN:
                yield _Line(f"return {self._value(operand).text};")
                return
            self._stem = words.assigned_at(origin := self._origins[operand.value])
            yield origin

    def _loop(self, node: Any, depth: int) -> Iterator[_Line]:
        count = self._value(node.extent)
        if count.high <= 0:
            return
        if depth == len(self._counters):
            self._counters.append(self._names.close_to("ijklmpqr"[depth % 8]))
        name, is_int = self._counters[depth], count._replace(low=0).fits_an_int
        self._values[node.loop_var] = CValue(name, ATOM, 0, count.high - 1, is_int)
        head = f"for ({'int' if is_int else 'int64_t'} {name} = 0; {name} < {count.at_least(2)}; "
        yield _Line(f"{head}{name}++)", bodies=[[*self._statement(node.body, depth + 1)]])

    def _store(self, node: Any) -> Iterator[_Line]:
        buffer, value, type_ = node.buffer, self._value(node.value), type_of(node.value)
        if buffer in self._arrays:
            array = self._arrays[buffer][0]
            self.written.add(array.name)
            stored = as_half(value) if type_ == "float16" else value
            text = f"{self._element(buffer, node.indices[0])} = {stored.text};"
            yield _Line(text, array.name if array.length else None)
        elif buffer in self._values:
            if (name := self._values[buffer].text) != value.text:
                yield _Line(f"{name} = {value.text};", name)
        elif self._stores[buffer] == 1 and self._is_simple(value):
            self._values[buffer] = value
        else:
            name, kind = self._names.numbered(self._stem), value_type(type_)
            self._values[buffer] = own = any_of(type_, name)
            if self._stores[buffer] == 1:
                is_int = own.is_int or (type_ == "int64" and value.fits_an_int)
                kind = "bool" if (type_, value.high) == ("uint8", 1) else kind
                kind = "const int" if is_int and type_ == "int64" else f"const {kind}"
                self._values[buffer] = CValue(name, ATOM, value.low, value.high, is_int)
                self._constants.add(name)
            yield _Line(f"{kind} {name} = {value.text};", name, max(np.dtype(type_).itemsize, 4))

    def _is_simple(self, value: CValue) -> bool:
        """Whether it is a number, or a name for what never changes."""
        is_number = value.low == value.high or re.fullmatch(r"-?[\d.]+(e[-+]\d+)?f?", value.text)
        return bool(is_number) or value.text in self._constants or value.text in self._counters

    # To text

    def _mark(self, lines: Sequence[_Line | Origin]) -> bool:
        """Whether it has found more lines that are needed."""
        has_found = False
        for line in (x for x in reversed(lines) if isinstance(x, _Line)):
            has_inner = sum(map(self._mark, reversed(line.bodies))) > 0
            is_needed = has_inner if line.bodies else line.sets is None or line.sets in self.used
            if is_needed and not line.is_needed:
                line.is_needed = has_found = True
                self.used.update(_NAME.findall(line.text))
                self.stack_bytes += line.stack_bytes + 8 * bool(line.bodies)
            has_found |= has_inner
        return has_found

    def _shown(self, lines: Sequence[_Line | Origin], indent: int) -> Iterator[str]:
        margin, origin = " " * min(indent, _MAX_INDENT), None
        for line in lines:
            if isinstance(line, Origin):
                origin = line
                continue
            if not line.is_needed:
                continue
            if origin is not None and origin.lines != self._cited:
                yield from (margin + x for x in words.cited(origin, 94 - len(margin)))
                self._cited = origin.lines
            origin = None
            yield from words.wrapped(line.text + " {" * bool(line.bodies), margin)
            for number, body in enumerate(line.bodies):
                inner = [*self._shown(body, indent + 4)]
                yield from [f"{margin}}} else {{"] * bool(number and inner) + inner
            yield from [f"{margin}}}"] * bool(line.bodies)


def _joined(lines: Iterable[_Line | Origin]) -> list[_Line | Origin]:
    """With ``double v = x;`` for ``double v = 0.0; v = x;``."""
    kept: list[_Line | Origin] = []
    for line in lines:
        last = kept[-1] if kept else None
        if (
            isinstance(last, _Line)
            and isinstance(line, _Line)
            and last.stack_bytes
            and line.sets == last.sets
            and _NAME.findall(line.text).count(last.sets) == 1
        ):
            last.text = f"{last.text.split()[0]} {line.text}"
            continue
        kept.append(line)
    return kept


def _stored(node: Any) -> Iterator[Tir]:
    if isinstance(node, tirx.BufferStore):
        yield node.buffer
    elif isinstance(node, tirx.IfThenElse):
        yield from (x for way in (node.then_case, node.else_case) for x in _stored(way))
    elif isinstance(node, tirx.SeqStmt | tirx.For | tirx.While):
        parts = node.seq if isinstance(node, tirx.SeqStmt) else [node.body]
        yield from (x for part in parts for x in _stored(part))
