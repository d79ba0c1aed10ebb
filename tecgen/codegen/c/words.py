"""The user's words in C source: as names that C accepts, or as comments that stay comments."""

from __future__ import annotations

import itertools
import keyword
import os
import re
import textwrap
from collections.abc import Iterable, Iterator

from tecgen.ir.origins import Origin

_KEYWORDS_AND_MACROS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char16_t char32_t
    char8_t class co_await co_return co_yield compl concept const const_cast consteval constexpr
    constinit continue decltype default delete do double dynamic_cast else enum explicit export
    extern false float for friend goto if inline int long mutable namespace new noexcept not not_eq
    nullptr operator or or_eq private protected public register reinterpret_cast requires restrict
    return short signed sizeof static static_assert static_cast struct switch template this
    thread_local throw true try typedef typeid typename typeof union unsigned using virtual void
    volatile wchar_t while xor xor_eq
    I NULL complex errno imaginary linux max stderr stdin stdout unix
"""
_UNUSABLE = frozenset([*_KEYWORDS_AND_MACROS.split(), *keyword.kwlist])
# Types and macros of the standard headers.
_RESERVED_FORMS = re.compile(r"\w+_t|[A-Z][A-Z0-9_]+[A-Z0-9]")
# What a definition must not hide: our own names, the functions that it calls, and more macros.
_IN_USE = re.compile(
    r"tg\d*_.*[^_]|(sqrt|fabs|copysign|floor|ceil|trunc|rint|fmod|fma|pow|sin|cos|tan|erfc|hypot)f?"
    r"|malloc|free|environ|math_errhandling|i386|mips|powerpc|sparc|sun|sys_errlist|sys_nerr"
    r"|M_.*[^_]"
)
_WIDTH = 100
_ASSIGNED = re.compile(r"(\w+(?:, \w+)?)(?:\[[^=]*\])? [-+*/@]?= ", re.ASCII)


def identifier(text: str) -> str:
    """A name close to ``text`` that C, C++ and Python all accept."""
    name = re.sub(r"[\W_]+", "_", text, flags=re.ASCII).strip("_")
    name = name if name[:1].isalpha() else f"arg{name}"
    return name + "_" * bool(name in _UNUSABLE or _RESERVED_FORMS.fullmatch(name))


class CNames:
    """Gives the variables of a function distinct names."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken, self._numbers = set(taken), dict[str, Iterator[int]]()

    def close_to(self, text: str) -> str:
        name = identifier(text)
        name += "_" * bool(_IN_USE.fullmatch(name))
        if name in self.taken:
            return self.numbered(text)
        self.taken.add(name)
        return name

    def numbered(self, text: str = "") -> str:
        stem = f"{identifier(text).rstrip('_')}_v" if text else "v"
        stem = "v" if _IN_USE.fullmatch(stem) else stem
        numbers = self._numbers.setdefault(stem, itertools.count(1))
        name = next(name for n in numbers if (name := f"{stem}{n}") not in self.taken)
        self.taken.add(name)
        return name


def assigned_at(origin: Origin) -> str:
    """What its last line of Python assigns to, if anything."""
    found = _ASSIGNED.match(origin.lines[-1].text) if origin.lines else None
    return found[1] if found else ""


def cited(origin: Origin, width: int = 88) -> list[str]:
    """Its lines, as comments."""
    texts = (f"{os.path.basename(x.file)}:{x.number}: {x.text}" for x in origin.lines)
    return [line for text in texts for line in comment(text.removesuffix(": "), width)]


def comment(text: str, width: int = 88) -> list[str]:
    """Lines in printable ASCII. Each is a comment by itself, so no backslash can join two."""
    escaped = re.sub(r"[^ -~]", lambda found: ascii(found[0])[1:-1], " ".join(text.split()))
    inert = re.sub(r"(\*(?=/)|/(?=\*)|\?(?=\?))", r"\1 ", escaped)
    return [f"/* {line} */" for line in textwrap.wrap(inert, width, break_on_hyphens=False)]


def wrapped(text: str, margin: str = "") -> list[str]:
    if len(margin + text) <= _WIDTH:
        return [margin + text]
    # An index stays on one line.
    whole = re.sub(r"\[[^][]{,60}]", lambda found: found[0].replace(" ", "\0"), text)
    breaker = textwrap.TextWrapper(_WIDTH, margin, margin + "    ")
    breaker.break_long_words = breaker.break_on_hyphens = False
    return [line.replace("\0", " ") for line in breaker.wrap(whole)]
