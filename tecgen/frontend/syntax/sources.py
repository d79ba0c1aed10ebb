"""Finds a function's syntax tree, and checks that it compiles to the function's own code."""

import __future__

import ast
import dis
import functools
import inspect
import warnings
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType
from typing import Any, NamedTuple

from tecgen.frontend.syntax.scopes import Definition, own_nodes

NameAndLine = tuple[str, int]  # a name and a line: a pickle need not keep the name of the file
_carried: dict[NameAndLine, set[str]] = {}


class Found(NamedTuple):
    definition: Definition
    class_name: str  # of the innermost class around it, which renames its private names


def excerpts(codes: Iterable[CodeType]) -> dict[NameAndLine, str]:
    """For each, its file with only the lines that ``find`` needs. The others are left empty."""
    found = {}
    for code in codes:
        for text in [x for x in (*carried_for(code), *on_disk(code)) if find(code, x)][:1]:
            lines, kept = text.split("\n"), set[int]()
            for statement in _parsed(text):
                numbers = range(_first_line(statement) - 1, statement.end_lineno or 0)
                imports = any(isinstance(x, ast.alias) for x in own_nodes([statement]))
                kept.update(numbers if imports or code.co_firstlineno - 1 in numbers else ())
            own = (line * (n in kept) for n, line in enumerate(lines[: max(kept) + 1]))
            found[code.co_name, code.co_firstlineno] = "\n".join(own)
    return found


def remember(texts: Mapping[NameAndLine, str]) -> None:
    """For functions that were pickled with these."""
    for key, text in texts.items():
        _carried.setdefault(key, set()).add(text)


def carried_for(code: CodeType) -> tuple[str, ...]:
    return (*_carried.get((code.co_name, code.co_firstlineno), ()),)


def on_disk(code: CodeType) -> list[str]:
    """The text of its file or its notebook's cell, if there is one."""
    try:
        return ["".join(inspect.findsource(code)[0])]
    except OSError:
        return []


def find(code: CodeType, text: str) -> Found | None:
    for statement in _parsed(text):
        if _first_line(statement) <= code.co_firstlineno <= (statement.end_lineno or 0):
            own = [x for x in _definitions(statement, "") if _may_be(x.definition, code)]
            # A notebook compiles each statement by itself, which changes the code a little.
            if own and any(_compiles_to(x, statement, code) for x in (text, statement)):
                return own[-1]
    return None


def compiled(source: str | ast.stmt, like: CodeType) -> CodeType:
    flags = like.co_flags & __future__.annotations.compiler_flag | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    return _compiled(source, like.co_filename, flags)  # type: ignore[no-any-return]


@functools.lru_cache(maxsize=8)
def _compiled(source: str | ast.stmt, file: str, flags: int) -> Any:
    module = source if isinstance(source, str) else ast.Module([source], [])
    with warnings.catch_warnings(action="ignore"):  # Python gave them when it read the file
        return compile(module, file, "exec", flags, dont_inherit=True)


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        yield from codes_in(constant) if isinstance(constant, CodeType) else ()


@functools.lru_cache(maxsize=32)
def _parsed(text: str) -> list[ast.stmt]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text).body
    except (SyntaxError, ValueError):
        return []


def _first_line(node: Any) -> int:
    return int(min(x.lineno for x in (node, *getattr(node, "decorator_list", ()))))


def _definitions(node: ast.AST, class_name: str) -> Iterator[Found]:
    """Outer ones come first."""
    if isinstance(node, Definition):
        yield Found(node, class_name)
    for child in ast.iter_child_nodes(node):
        yield from _definitions(child, node.name if isinstance(node, ast.ClassDef) else class_name)


def _may_be(node: Definition, code: CodeType) -> bool:
    if (_first_line(node), getattr(node, "name", "<lambda>")) != (
        code.co_firstlineno,
        code.co_name,
    ):
        return False
    if not isinstance(node, ast.Lambda):
        return True
    start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
    spans = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if d]
    return bool(spans) and all(start < first and last <= end for first, last in spans)


def _compiles_to(source: str | ast.stmt, statement: ast.stmt, code: CodeType) -> bool:
    try:
        module = compiled(source, code)
    except SyntaxError:
        return False
    # pytest has its own code for each assert, and that moves the jumps around it.
    is_from_pytest = any(name[0] == "@" for x in codes_in(code) for name in x.co_names)
    asserts = (x for x in ast.walk(statement) if is_from_pytest and isinstance(x, ast.Assert))
    skipped = {n for x in asserts for n in range(x.lineno, (x.end_lineno or 0) + 1)}

    def steps(root: CodeType) -> Any:
        found = [step for x in codes_in(root) for step in _steps(x) if step[0] not in skipped]
        return {x[:2] + x[3:] for x in found if x[3]} if is_from_pytest else found

    rivals = (x for x in codes_in(module) if x.co_firstlineno == code.co_firstlineno)
    return any(_parameters(x) == _parameters(code) and steps(x) == steps(code) for x in rivals)


def _parameters(code: CodeType) -> Any:
    return code.co_name, inspect.getargs(code), code.co_posonlyargcount, code.co_freevars


def _steps(code: CodeType) -> Iterator[tuple[Any, ...]]:
    """Each instruction: where its text ends, its kind, and its operand if that is in the text."""
    for step in dis.get_instructions(code):
        place, operand = step.positions, None
        if step.opcode in dis.hasconst:
            operand = code.co_consts[step.arg or 0]
            operand = sorted(map(repr, operand)) if isinstance(operand, frozenset) else operand
        elif step.opcode in (*dis.hasname, *dis.haslocal, *dis.hasfree, *dis.hascompare):
            operand = step.argval
        elif step.opname.endswith(("_OP", "INT")):
            operand = step.arg
        if place and place.end_col_offset and step.opname != "EXTENDED_ARG":
            shown = "" if operand is None or isinstance(operand, CodeType) else repr(operand)
            yield place.end_lineno, place.end_col_offset, step.opname, shown
