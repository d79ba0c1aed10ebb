"""Finds what a function can read besides its arguments' arrays.

Its code is read, not run: its globals, cells and defaults, those of the functions that they lead
to, the items of containers, and the attributes of objects. Where the code only looks into an
object, the attributes that it names are enough.
"""

import dataclasses
import enum
import functools
import gc
import inspect
import io
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from types import (
    BuiltinMethodType,
    CellType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

import numpy as np

from tecgen.errors import PACKAGE, is_installed
from tecgen.frontend.tensors.tensor import Tensor
from tecgen.frontend.tracing.bytecode import names_in
from tecgen.runtime import arrays

MISSING = object()
PLAIN_TYPES = (int, float, complex, str, bytes, type(None), np.generic)
_UNCHANGING = (*PLAIN_TYPES, np.dtype, slice, range, type(...), enum.Enum)
Probe = Callable[[], Any]

_MAX_OBJECTS, _MAX_LIBRARY_FUNCTIONS = 20_000, 30
# A longer container is one place.
_MAX_ITEMS = 64
# Their functions treat a tensor as they do an array or a number, or refuse it.
_TRANSPARENT = frozenset(
    ["builtins", "cmath", "functools", "itertools", "math", "numpy", "operator", "tecgen"]
)
_TRANSPARENT |= {"_functools", "_operator"}
# What their functions give depends on their arguments alone.
_STATELESS = _TRANSPARENT | {"cupy", "jax", "jaxlib", "ml_dtypes", "scipy", "torch", "tvm"}
_STATELESS |= {"pytest", "_pytest"} | sys.stdlib_module_names - {"os"}
_NOT_DATA = frozenset(
    ["asyncio", "concurrent", "logging", "re", "tecgen", "threading", "typing", "weakref"]
)
_UNREPEATABLE = ("numpy.random", "random", "scipy.stats", "secrets", "time", "datetime", "uuid")
_CONSTRUCTORS = ("__new__", "__init__", "__post_init__")
_NEVER_IMPLIED = (*_CONSTRUCTORS, "__repr__", "__str__", "__del__", "__annotate_func__")
_WRAPPED = {property: "fget", functools.cached_property: "func", staticmethod: "__func__"}
_WRAPPED[classmethod] = "__func__"


class Members(tuple[Any, ...]):
    """What a container held at one time."""


class Place(NamedTuple):
    """A global or an attribute by its name, an item by its ``(key,)``, or else a cell, or what a
    container has."""

    holder: Any
    name: Hashable
    read: Probe
    value: Any
    is_users: bool  # a library may change its own state as it likes


class Captures:
    """``roots`` are a function and its static arguments, by the names that it has for them."""

    def __init__(self, roots: Mapping[str, Any]) -> None:
        self.places: dict[Hashable, Place] = {}  # by the holder's id and the name
        self.arrays: dict[int, Any] = {}
        self.tensors: list[Tensor] = []
        self.generators: list[Any] = []
        self.iterators: list[Any] = []
        self.tells_types = self.may_not_repeat = False
        # The ids of objects and the keys of places, each with those that lead to it
        self.parents: dict[Hashable, set[Hashable]] = defaultdict(set)
        self.pinned: set[Hashable] = set()  # no copy of some parent could lead elsewhere

        self._objects: dict[int, Any] = {}
        self._queue: deque[tuple[Any, bool]] = deque()
        self._aliases: dict[int, set[Hashable]] = defaultdict(set)
        self.names, self._bare = set[Hashable](), set[Hashable]([None])
        self._stored, self._library_functions = set[str](), 0
        # A function's own package counts as the user's code, wherever it is installed.
        first = next(iter(roots.values()))
        self._home = _package_of(inspect.unwrap(getattr(first, "func", first)))
        for name, value in roots.items():
            self._reach(value, "root", True, "self" if value is first else name)
        holders: list[tuple[Any, bool]] = []
        while self._queue:
            while self._queue:
                if self._look_into(*(entry := self._queue.popleft())):
                    holders.append(entry)
            for holder in holders:
                self._look_at_attributes(*holder)
        self.is_complete = len(self._objects) < _MAX_OBJECTS

    def _reach(self, value: Any, parent: Hashable, is_users: bool, name: Hashable = None) -> None:
        """A ``parent`` of ``None`` is one that cannot be copied."""
        if isinstance(value, _UNCHANGING) or value is MISSING:
            return
        self.parents[id(value)].add(parent)
        self.pinned.update([id(value)] * (parent is None))
        self._aliases[id(value)].add(
            name if isinstance(name, str) and name.isidentifier() else None
        )
        if id(value) not in self._objects and len(self._objects) < _MAX_OBJECTS:
            self._objects[id(value)] = value
            self._queue.append((value, is_users))

    def _note(
        self, holder: Any, name: Hashable, read: Probe, owner: Any, is_users: bool, alias: str = ""
    ) -> None:
        """``owner`` is the object whose copy could have another value there, if any."""
        key, parent = (id(holder), name), None if owner is None else id(owner)
        self.parents[key].add(parent)
        self.pinned.update([key] * (parent is None))
        if key in self.places:
            self._aliases[id(self.places[key].value)].update([alias] * bool(alias))
            return
        value = read()
        if not is_users and (callable(value) or isinstance(value, ModuleType)):
            self._reach(value, None, False)  # a library does not replace its functions
            return
        self.places[key] = Place(holder, name, read, value, is_users)
        for member in value if isinstance(value, Members) else ():
            self._reach(member, None, is_users)
        if not isinstance(value, Members):
            self._reach(value, key, is_users, alias or name)

    def _note_item(self, table: Any, name: Hashable, owner: Any, is_users: bool) -> None:
        self._note(table, name, functools.partial(table.get, name, MISSING), owner, is_users)

    def _is_users(self, value: Any) -> bool:
        """Whether a function, a class or a module is not a library's."""
        path = getattr(sys.modules.get(_package_of(value)), "__file__", None) or ""
        if isinstance(value, FunctionType):
            path = value.__code__.co_filename
        if path.startswith(PACKAGE) or _package_of(value) in sys.builtin_module_names:
            return False
        is_home = _package_of(value) == self._home and self._home not in _STATELESS
        return is_home or not is_installed(path)

    def _look_into(self, value: Any, is_users: bool) -> bool:
        """Returns whether it can have attributes to watch."""
        is_code = isinstance(value, FunctionType | BuiltinMethodType | ModuleType | type)
        home = value if is_code else type(value)
        if _module_of(home).startswith(_UNREPEATABLE) and not self._is_users(home):
            self.may_not_repeat = True
        if isinstance(value, Tensor):
            self.tensors.append(value)
        elif arrays.is_array(value):
            self.arrays[id(value)] = value
        elif _is_generator(value):
            self.generators.append(value)
        elif isinstance(value, MethodType):
            code = getattr(value.__func__, "__code__", None)
            self._reach(value.__func__, id(value), is_users)
            self._reach(value.__self__, id(value), is_users, code and (*code.co_varnames, None)[0])
        elif isinstance(value, functools.partial):
            for part in (value.func, value.args, value.keywords):
                self._reach(part, id(value), is_users)
        elif type(value) in _WRAPPED:
            self._reach(getattr(value, _WRAPPED[type(value)]), None, is_users)
        else:
            return self._look_into_other(value, home, is_users)
        return False

    def _look_into_other(self, value: Any, home: Any, is_users: bool) -> bool:
        package, is_own = _package_of(home), self._is_users(home)
        if callable(value) and not is_own and package not in _TRANSPARENT:
            self.tells_types |= not isinstance(value, type) or package not in _STATELESS
        if inspect.getattr_static(value, "__wrapped__", None) is not None:
            # Only `Call` looks for the copy of a function.
            is_called = package == "tecgen" and hasattr(type(value), "_renamed")
            self._reach(value.__wrapped__, id(value) if is_called else None, is_users)
        if isinstance(value, BuiltinMethodType):
            if not isinstance(value.__self__, ModuleType):
                self._reach(value.__self__, None, is_users)
        elif isinstance(value, FunctionType):
            self._library_functions += not is_own and package not in _STATELESS
            is_followed = self._library_functions <= _MAX_LIBRARY_FUNCTIONS
            if is_own or (is_followed and package not in _STATELESS):
                self._look_into_code(value, is_own)
        elif isinstance(value, tuple | frozenset | list | dict | set | deque):
            self._look_into_container(value, is_users)
            return is_own
        elif isinstance(value, Iterator) and not is_own:
            self.iterators += [value] * (is_users and not isinstance(value, io.IOBase))
        elif package == "tecgen" and not isinstance(value, ModuleType | type):
            self._reach(
                vars(value).get("_reads") if hasattr(value, "__dict__") else None, None, True
            )
        elif isinstance(value, ModuleType) or is_own or (package in _RECORDS and home is not value):
            return True
        elif package not in _NOT_DATA and not (callable(value) and hasattr(value, "__name__")):
            hasattr(value, "__dict__")  # which makes the table that it then refers to
            self._note(value, None, functools.partial(_referents, value), None, False)
        return False

    def _look_into_container(self, value: Any, is_users: bool) -> None:
        is_short = len(value) <= _MAX_ITEMS and not isinstance(value, set | frozenset | deque)
        if not is_short and isinstance(value, tuple | frozenset):
            for member in value:
                self._reach(member, None, is_users)
        elif not is_short:
            self._note(value, None, functools.partial(_contents, value), None, is_users)
        elif isinstance(value, dict):
            self._note(value, None, functools.partial(Members, value), None, is_users)
            for key in [*value]:
                read = functools.partial(dict.get, value, key, MISSING)
                self._note(value, (key,), read, value, is_users)
        else:
            self._note(value, None, functools.partial(len, value), None, is_users)
            for number in range(len(value)):
                self._note(
                    value, (number,), functools.partial(_item, value, number), value, is_users
                )

    def _look_into_code(self, function: FunctionType, is_users: bool) -> None:
        names, table = names_in(function.__code__), function.__globals__
        self.names |= names.attributes
        self._stored |= names.stored
        self._bare |= names.bare
        self.tells_types |= names.tells_types
        self.may_not_repeat |= any(x.startswith(("rand", "urand")) for x in names.attributes)
        for module in names.modules:
            self._reach(sys.modules.get(module), None, is_users, module)
        for defaults in (function.__defaults__, function.__kwdefaults__):
            self._reach(defaults, id(function), is_users)
        reads_any = not names.globals.isdisjoint(("globals", "eval"))
        for name in sorted({*names.globals, *(_ordinary(table) if reads_any else ())}):
            self._note_item(table, name, function, is_users)
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            self._note(
                cell, None, functools.partial(_cell_contents, cell), function, is_users, name
            )

    def _look_at_attributes(self, holder: Any, is_users: bool) -> None:
        """Properties and ``__getattr__`` are not called, since they may have effects."""
        is_bare = not self._aliases[id(holder)].isdisjoint(self._bare)
        if isinstance(holder, ModuleType):
            self._look_at_module(holder, is_bare)
            return
        kinds = (holder if isinstance(holder, type) else type(holder)).__mro__[:-1]
        classes = [*filter(self._is_users, kinds)]
        has_foreign_method = any(self.names & vars(x).keys() for x in kinds if x not in classes)
        is_whole = is_bare or has_foreign_method or not self._bare.isdisjoint(("self", "__dict__"))
        own: Any = {} if isinstance(holder, type) else getattr(holder, "__dict__", {})
        owner = holder if _can_be_copied(holder) else None
        is_open = is_whole or not self._stored <= own.keys()
        if is_open and not isinstance(holder, type):
            self._note(own, None, functools.partial(Members, own), None, is_users)
        for name in [*own]:
            if name in self.names or is_whole:
                self._note_item(own, name, owner, is_users)
                self._aliases[id(own[name])].update([None] * is_whole)
        for kind in classes:
            for name, member in [*vars(kind).items()]:
                is_data = is_whole and not name.startswith("_" * 2) and not callable(member)
                if isinstance(member, MemberDescriptorType) and holder is not kind:
                    if is_data or name in self.names:
                        read = functools.partial(getattr, holder, name, MISSING)
                        self._note(holder, name, read, None, is_users)
                elif is_data or name in self.names:
                    self._note(kind, name, functools.partial(vars(kind).get, name), None, is_users)
                    self._note_item(own, name, owner, is_users)  # it may come to hide the class's
                elif _is_implied(name, kind, isinstance(holder, type)):
                    self._reach(member, None, is_users)

    def _look_at_module(self, module: ModuleType, is_bare: bool) -> None:
        table: Any = vars(module)
        is_users = self._is_users(module)
        is_whole = is_users and is_bare and not self._bare.isdisjoint(("getattr", "vars"))
        if is_users and not self._stored <= table.keys():
            self._note(table, None, functools.partial(Members, table), None, True)
        for name in _ordinary(table) if is_whole else sorted(self.names & table.keys(), key=str):
            if is_users or _package_of(module) not in _STATELESS:
                self._note_item(table, name, module if is_users else None, is_users)
            elif callable(table[name]) or isinstance(table[name], ModuleType):
                self._reach(table[name], None, False, name)


# Their objects hold the user's own data, as attributes.
_RECORDS = ("argparse", "collections", "types")


def _is_generator(value: Any) -> bool:
    kinds = [getattr(sys.modules.get("random"), "Random", ())]
    if module := sys.modules.get("numpy.random"):
        kinds += module.Generator, module.RandomState, module.BitGenerator, module.SeedSequence
    return isinstance(value, (*kinds,)) and type(value).__name__ != "SystemRandom"


def _is_implied(name: str, kind: type, is_class: bool) -> bool:
    """Whether code can run this method without naming it."""
    if dataclasses.is_dataclass(kind) and name in ("__eq__", "__hash__", "__init__", "__setattr__"):
        return False
    is_special = name.startswith("__") and isinstance(vars(kind)[name], FunctionType)
    return name == "forward" or (is_special and (is_class or name not in _NEVER_IMPLIED))


def _can_be_copied(value: Any) -> bool:
    kinds = type(value).__mro__[:-1]
    is_odd = any(vars(kind).keys() & {"__slots__", "__del__", "__new__"} for kind in kinds)
    return type(value) is SimpleNamespace or not (is_odd or isinstance(value, type))


def _ordinary(table: Iterable[str]) -> list[str]:
    return [name for name in table if not name.startswith("__")]


def _contents(container: Any) -> Members:
    return Members((*container, *container.values()) if isinstance(container, dict) else container)


def _referents(value: Any) -> Members:
    """What a library's object holds, also one that is written in C."""
    return Members(x for x in gc.get_referents(value) if not isinstance(x, type | FunctionType))


def _item(items: Any, number: int) -> Any:
    return items[number] if number < len(items) else MISSING


def _cell_contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _module_of(value: Any) -> str:
    if isinstance(value, FunctionType):  # `functools.wraps` gives it the module of another
        return str(value.__globals__.get("__name__"))
    return str(
        value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
    )


def _package_of(value: Any) -> str:
    return _module_of(value).partition(".")[0]
