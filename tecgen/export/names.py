"""The names of a module, of its functions and of their parameters."""

import re
from collections.abc import Container, Iterable
from typing import Any

from tecgen.codegen.c.words import identifier
from tecgen.errors import KindError, OptionError

# A module's own header includes these, directly or not.
_NEEDED_HEADERS = ("stdbool", "stdint", "features")
# The other headers of C and POSIX whose names are identifiers.
STANDARD_HEADERS = """
    aio alloca assert byteswap complex cpio ctype dirent dlfcn endian errno fcntl fenv float fmtmsg
    fnmatch ftw getopt glob grp iconv inttypes iso646 langinfo libgen libintl limits locale malloc
    math memory monetary mqueue ndbm netdb nl_types poll pthread pwd regex sched search semaphore
    setjmp signal spawn stdalign stdarg stdatomic stdbit stdckdint stddef stdio stdlib stdnoreturn
    string strings syscall syslog tar termios tgmath threads time uchar ulimit unistd utime utmpx
    wchar wctype wordexp
"""


def require_module_name(name: str) -> None:
    require_identifier(name, "the folder's name")
    if name in _NEEDED_HEADERS:
        raise OptionError(
            f"the module's header would hide the standard <{name}.h>, which it needs",
            "Give the folder another name.",
        )


def require_identifier(name: Any, what: str) -> None:
    if not isinstance(name, str):
        raise KindError(f"{what} must be a string, not {name!r}")
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise OptionError(
            f"{what}, {name!r}, is not a C identifier",
            "Use letters, digits and underscores, and do not start with a digit.",
        )


def parameter_names(wanted: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """Distinct names, close to those wanted, that C, C++ and Python all accept."""
    names: list[str] = []
    for name in map(identifier, wanted):
        names.append(first_free(name, [*names, *taken]))
    return names


def first_free(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name


def require_free(module: str, names: Iterable[str], own_source: str) -> None:
    taken = set(re.findall(r"\w+", own_source))
    for symbol in (f"{module}_{name}" for name in names):
        if symbol in taken:
            raise OptionError(f"the C name {symbol} is taken by the module itself")
