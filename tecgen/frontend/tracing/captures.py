"""Finds what a function can read besides its arrays.

The function's code is read, not run: its globals, cells and defaults, those of the functions that
they lead to, the items of containers, and of each object the attributes that this code names.
"""

import dis
import functools
import inspect
import itertools
import os
import sys
from collections import deque
from collections.abc import Callable, Hashable
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

from tecgen.errors import PACKAGE
from tecgen.runtime import arrays

# Each one is checked on every call. The nearest to the function come first.
MAX_WATCHED = 2000

MISSING = object()
# What code can use without naming it.
_IMPLIED = ("__call__", "__getitem__", "__iter__", "__len__", "forward")
# The attributes through which a wrapper leads to what it wraps.
_WRAPPED = {
    MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget",),
    functools.cached_property: ("func",),
}


class Members(tuple[Any, ...]):
    """What a container held at one time."""


PLAIN_TYPES = (int, float, complex, str, bytes, type(None))


Probe = Callable[[], Any]


def survey(roots: list[Any]) -> dict[Hashable, tuple[Probe, Any]]:
    """For each place that a function and its static arguments lead to: a reader, and its value."""
    return _Survey(roots).found


class _Survey:
    def __init__(self, roots: list[Any]) -> None:
        self.found: dict[Hashable, tuple[Probe, Any]] = {}
        self._names = set(_IMPLIED)
        self._reached = [*roots]
        # A function's own package counts as the user's code, wherever it is installed.
        self._home = _package_of(inspect.unwrap(getattr(roots[0], "func", roots[0])))
        holders: list[Any] = []
        seen: set[int] = set()
        done = 0
        while done < len(self._reached):
            for value in self._reached[done : (done := len(self._reached))]:
                if id(value) not in seen and not isinstance(value, PLAIN_TYPES):
                    seen.add(id(value))
                    holders += [value] * self._look_into(value)
            for holder in holders:
                self._look_at_attributes(holder)

    def _note(self, holder: Any, name: Hashable, read: Probe) -> None:
        if (id(holder), name) not in self.found and len(self._reached) < MAX_WATCHED:
            self.found[id(holder), name] = read, (value := read())
            self._reached += value if isinstance(value, Members) else [value]

    def _note_item(self, table: Any, name: str) -> None:
        self._note(table, name, functools.partial(table.get, name, MISSING))

    def _is_users(self, value: Any) -> bool:
        """Whether a function, a class or a module is not a library's."""
        path = getattr(sys.modules.get(_package_of(value)), "__file__", None) or ""
        if isinstance(value, FunctionType):
            path = value.__code__.co_filename
        if path.startswith(PACKAGE) or _package_of(value) in sys.builtin_module_names:
            return False
        return _package_of(value) == self._home or not path.startswith(_libraries())

    def _look_into(self, value: Any) -> bool:
        """Returns whether it can have attributes to watch."""
        if arrays.is_array(value):
            return False
        for kind, names in _WRAPPED.items():
            if isinstance(value, kind):
                self._reached += [getattr(value, name) for name in names]
                return False
        if isinstance(value, tuple | frozenset):
            self._reached += itertools.islice(value, max(MAX_WATCHED - len(self._reached), 0))
        elif isinstance(value, list | dict | set | deque) and len(value) < MAX_WATCHED // 2:
            self._note(value, None, functools.partial(_contents, value))
        elif isinstance(value, FunctionType) and self._is_users(value):
            self._look_into_code(value)
        elif isinstance(value, ModuleType | type):
            return self._is_users(value)
        if inspect.getattr_static(value, "__wrapped__", None) is not None:
            self._reached.append(value.__wrapped__)
        return True

    def _look_into_code(self, function: FunctionType) -> None:
        global_names, modules, names = _names_in(function.__code__)
        self._names.update(names)
        self._reached += [*map(sys.modules.get, modules), function.__defaults__]
        self._reached.append(function.__kwdefaults__)
        for name in global_names:
            self._note_item(function.__globals__, name)
        for cell in function.__closure__ or ():
            self._note(cell, None, functools.partial(_cell_contents, cell))

    def _look_at_attributes(self, holder: Any) -> None:
        """Properties and ``__getattr__`` are not called, since they may have effects."""
        classes = [
            *filter(self._is_users, (holder if isinstance(holder, type) else type(holder)).__mro__)
        ]
        own = {} if isinstance(holder, type) else getattr(holder, "__dict__", {})
        tables = [own, *([holder] if isinstance(holder, dict) else [])]
        if hasattr(type(holder), "__getattr__"):  # as where a torch.nn.Module keeps its parts
            tables += [table for table in own.values() if isinstance(table, dict)]
        for table in tables:
            for name in sorted(self._names & table.keys()):
                self._note_item(table, name)
        for kind in classes:
            for name in sorted(self._names & vars(kind).keys()):
                self._note(kind, name, functools.partial(vars(kind).get, name))
                if isinstance(vars(kind)[name], MemberDescriptorType):
                    self._note(holder, name, functools.partial(getattr, holder, name, MISSING))
                elif not isinstance(holder, type):
                    self._note_item(own, name)  # it may come to hide the class's


def _contents(container: Any) -> Members:
    return Members((*container, *container.values()) if isinstance(container, dict) else container)


def _cell_contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _package_of(value: Any) -> str:
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    return str(name).partition(".")[0]


@functools.cache
def _libraries() -> tuple[str, ...]:
    packages = (path for path in sys.path if path.endswith(("site-packages", "dist-packages")))
    return (os.path.dirname(os.__file__), "<frozen", *packages)


@functools.lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> tuple[list[str], list[str], list[str]]:
    """The globals and the modules that code reads, and whatever may be an attribute or a key."""
    steps = [*dis.get_instructions(code)]
    global_names = [step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")]
    modules = [step.argval for step in steps if step.opname == "IMPORT_NAME"]
    reads = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR", "IMPORT_FROM", "LOAD_CONST")
    names = [s.argval for s in steps if s.opname in reads and isinstance(s.argval, str)]
    for inner in (constant for constant in code.co_consts if isinstance(constant, CodeType)):
        for found, more in zip((global_names, modules, names), _names_in(inner), strict=True):
            found += more
    return global_names, modules, names
