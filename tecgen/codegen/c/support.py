"""The C that generated code stands on: a prelude, helpers, and sizes in terms of those."""

import functools
import re
import string
from importlib import resources

from tecgen.ir import index as ix
from tecgen.ir.index import Index

_PRECISIONS = (
    {"real": "double", "f": "", "F": "", "bits": "uint64_t"}
    | {"largest": "DBL_MAX", "splitter": "134217729.0"},
    {"real": "float", "f": "f", "F": "F", "bits": "uint32_t"}
    | {"largest": "FLT_MAX", "splitter": "4097.0f"},
)
_OWN_NAME = re.compile(r"\btg_\w+")


def prelude() -> str:
    return _file("prelude.h")


def helpers_for(code: str) -> str:
    """Those that ``code`` calls, since a compiler warns of any other."""
    wanted, found = names_in(code), list[str]()
    for name, text in reversed(_helpers().items()):
        if name in wanted:
            wanted.update(_OWN_NAME.findall(text))
            found.insert(0, f"{text}\n\n")
    return "".join(found)


def names_in(code: str) -> set[str]:
    """Outside its comments, none of which has a second line."""
    return set(re.findall(r"\b[A-Za-z_]\w*", re.sub(r"/\*.*", "", code)))


def own_names() -> set[str]:
    return {*_helpers(), *(name for name in names_in(prelude()) if "_" in name)}


@functools.cache
def _helpers() -> dict[str, str]:
    paragraphs = map(string.Template, _file("helpers.h").strip().split("\n\n")[1:])
    texts = (paragraph.substitute(words) for paragraph in paragraphs for words in _PRECISIONS)
    return {_OWN_NAME.findall(text)[0]: text for text in texts}


def _file(name: str) -> str:
    return resources.files("tecgen").joinpath(f"codegen/c/{name}").read_text()


class InC(ix.Evaluator):
    """Writes an index whose symbols are ``int64_t``."""

    add, multiply = staticmethod("({} + {})".format), staticmethod("({} * {})".format)

    def bare(self, index: Index) -> str:
        """For where it is no operand."""
        text = str(self(index))
        return text[1:-1] if isinstance(index, ix.Sum) else text

    def positive(self, x: str) -> str:
        return f"tg_max({x}, 0)"

    def one_if_zero(self, x: str, index: ix.Term) -> str:
        return f"tg_one_if_zero({x})"

    def divide(self, a: str, b: str, atom: ix.Atom) -> tuple[str, str]:
        return f"tg_floor_div({a}, {b})", f"tg_floor_mod({a}, {b})"
