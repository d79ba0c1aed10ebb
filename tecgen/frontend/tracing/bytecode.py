"""What a function's code names, and how it uses it."""

import dis
import functools
from types import CodeType
from typing import NamedTuple

_GLOBALS = ("LOAD_GLOBAL", "LOAD_NAME", "STORE_GLOBAL", "DELETE_GLOBAL")
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "STORE_ATTR", "DELETE_ATTR")
_TYPE_QUESTIONS = frozenset(
    [
        "type",
        "isinstance",
        "hasattr",
        "getattr",
        "dir",
        "vars",
        "id",
        "__class__",
        "isscalar",
        "iterable",
        "print",
    ]
)


class Names(NamedTuple):
    globals: frozenset[str]
    modules: frozenset[str]
    attributes: frozenset[str]  # and strings, which may name some
    stored: frozenset[str]  # the attributes that it sets
    bare: frozenset[str]  # of values that it hands on or works with, and not only looks into
    tells_types: bool  # whether it could tell a tensor from the float or array that it stands for


@functools.lru_cache(maxsize=1024)
def names_in(code: CodeType) -> Names:
    """With those of the functions within it."""
    steps = _steps(code)
    found: dict[str, set[str]] = {field: set() for field in Names._fields[:-1]}
    tells_types = False
    for (before, _), (kind, names), (after, _) in zip(
        steps[-1:] + steps, steps, steps[1:], strict=False
    ):
        if kind in _GLOBALS:
            found["globals"].update(names)
        elif kind == "IMPORT_NAME":
            found["modules"].update(names)
        elif kind in (*_ATTRIBUTES, "IMPORT_FROM", "LOAD_CONST"):
            found["attributes"].update(names)
        if kind == "STORE_ATTR":
            found["stored"].add(names[-1])
        if kind == "IMPORT_FROM" or (
            "LOAD_" in kind and kind not in ("LOAD_CONST", "LOAD_CLOSURE")
        ):
            found["bare"].update(names[:-1] if after in _ATTRIBUTES else names)
        tells_types |= (
            kind.startswith("MATCH_")
            or (kind == "PUSH_EXC_INFO" and after != "WITH_EXCEPT_START")
            or (kind == "IS_OP" and before != "LOAD_CONST")
        )
    tells_types |= not _TYPE_QUESTIONS.isdisjoint(found["globals"] | found["attributes"])
    for inner in (names_in(x) for x in code.co_consts if isinstance(x, CodeType)):
        for field, names_there in found.items():
            names_there |= getattr(inner, field)
        tells_types |= inner.tells_types
    return Names(*map(frozenset, found.values()), tells_types)  # type: ignore[arg-type, call-arg]


def _steps(code: CodeType) -> list[tuple[str, list[str]]]:
    """Each instruction, with the names in it. ``x["k"]`` counts as ``x.k``."""
    steps: list[tuple[str, list[str]]] = []
    is_after_text = False
    for step in dis.get_instructions(code):
        given = step.argval if type(step.argval) is tuple else (step.argval,)
        is_read = step.opname == "BINARY_SUBSCR" or (step.opname, step.argrepr) == (
            "BINARY_OP",
            "[]",
        )
        if is_after_text and (is_read or step.opname == "STORE_SUBSCR"):
            steps[-1] = "LOAD_ATTR" if is_read else "STORE_ATTR", ["__getitem__", *steps[-1][1]]
        elif step.opname != "EXTENDED_ARG":
            steps.append((step.opname, [name for name in given if isinstance(name, str)]))
        is_after_text = step.opname == "LOAD_CONST" and isinstance(step.argval, str)
    return steps
