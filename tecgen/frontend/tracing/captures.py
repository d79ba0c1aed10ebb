"""Finds what a function can read besides its arguments' arrays.

Its code is read, not run: its globals, cells and defaults, those of the functions that they lead
to, the items of containers, and the attributes of objects. Where the code only looks into an
object or a dict, the attributes and keys that it names are enough.
"""

import dataclasses
import enum
import gc
import inspect
import sys
import threading
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from functools import cache, cached_property, partial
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

from tecgen.frontend.tensors.tensor import Tensor
from tecgen.frontend.tracing import ownership
from tecgen.frontend.tracing.bytecode import names_in
from tecgen.frontend.tracing.ownership import STATELESS, package_of
from tecgen.runtime import arrays

MISSING = object()
PLAIN_TYPES = (int, float, complex, str, bytes, type(None), np.number, np.bool_, np.datetime64)
Probe = Callable[[], Any]

_UNCHANGING = (*PLAIN_TYPES, np.dtype, slice, range, type(...))
_MAX_LIBRARY_OBJECTS, _MAX_LIBRARY_FUNCTIONS = 20_000, 30
# A longer container is one place.
_MAX_ITEMS = 64
_NEVER_IMPLIED = ("__new__", "__init__", "__post_init__", "__repr__", "__str__", "__del__")
_MADE_FOR_DATACLASSES = ("__eq__", "__hash__", "__init__", "__setattr__")
_CACHED = type(cache(id))
_DICT_METHODS = frozenset(name for name in vars(dict) if not name.startswith("__"))


class Members(tuple[Any, ...]):
    """What a container held at one time."""


# What keeps its value out of sight of the garbage collector, or has one for each thread
_READERS: dict[type, Callable[[Any], Any]] = {
    ContextVar: lambda variable: variable.get(MISSING),
    threading.local: lambda local: Members(vars(local).values()),
    weakref.ref: lambda reference: reference(),
}
_DESCRIBED = {
    property: ("fget", "fset", "fdel"),
    cached_property: ("func",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}


class Reading(NamedTuple):
    """A global or an attribute by its name, an item by its ``(key,)``, or else a cell, or what a
    container has."""

    holder: Any
    name: Hashable
    read: Probe
    value: Any
    is_users: bool  # a library may change its own state as it likes


class Captures:
    """``roots`` are a function and its static arguments, by the names that it has for them.

    The members of a long container are left out if ``skips`` says so of it.
    """

    def __init__(
        self, roots: Mapping[str, Any], skips: Callable[[Any], bool] = lambda _: False
    ) -> None:
        self._skips = skips
        self.places: dict[Any, Reading] = {}  # by the holder's id and the name
        self.arrays: dict[int, Any] = {}  # and other things whose memory can be written
        self.tensors: list[Tensor] = []
        self.generators: list[Any] = []
        self.iterators: list[Any] = []
        self.names = set[Any]()  # of attributes, in all the code
        self.tells_types = self.may_draw = False
        # The ids of objects and the keys of places, each with those that lead to it. The parent
        # None is one that cannot be copied.
        self.parents: dict[Hashable, set[Hashable]] = defaultdict(set)

        self._objects: dict[int, Any] = {}
        self._queue: deque[tuple[Any, bool]] = deque()
        self._aliases: dict[int, set[Hashable]] = defaultdict(set)
        self.bare, self._stored = set[Hashable]([None]), set[str]()
        self._library_objects = self._library_functions = 0
        # Each is looked at again as more code turns up, until it is watched whole.
        self._holders: list[tuple[Callable[[Any, bool], bool], Any, bool]] = []
        first = next(iter(roots.values()))
        self._home = package_of(inspect.unwrap(getattr(first, "func", first)))
        for name, value in roots.items():
            self._reach(value, "root", True, "self" if value is first else name)
        while self._queue:
            while self._queue:
                self._look_into(*self._queue.popleft())
            self._holders = [x for x in self._holders if not x[0](*x[1:])]
        self.reads_a_clock = any(ownership.is_clock(x, self.names) for x in self._objects.values())
        self.is_complete = self._library_objects < _MAX_LIBRARY_OBJECTS

    def _reach(self, value: Any, parent: Hashable, is_users: bool, name: Hashable = None) -> None:
        if (
            isinstance(value, _UNCHANGING) and not isinstance(value, enum.Enum)
        ) or value is MISSING:
            return
        self.parents[id(value)].add(parent)
        self._aliases[id(value)].add(
            name if isinstance(name, str) and name.isidentifier() else None
        )
        if id(value) not in self._objects and (
            is_users or self._library_objects < _MAX_LIBRARY_OBJECTS
        ):
            self._library_objects += not is_users
            self._objects[id(value)] = value
            self._queue.append((value, is_users))

    def _note(
        self,
        holder: Any,
        name: Hashable,
        read: Probe,
        owner: Any,
        is_users: bool,
        alias: Any = None,
    ) -> None:
        """``owner`` is the object whose copy could have another value there, if any. The code
        calls the value by the ``alias``, if it has one."""
        key, value = (id(holder), name), read()
        self.parents[key].add(None if owner is None else id(owner))
        if not is_users and (callable(value) or isinstance(value, ModuleType)):
            self._reach(value, None, False)  # a library does not replace its functions
        elif not isinstance(value, Members):
            value = self.places.setdefault(key, Reading(holder, name, read, value, is_users)).value
            self._reach(value, key, is_users, alias)
        elif key not in self.places:
            self.places[key] = Reading(holder, name, read, value, is_users)
            for member in () if len(value) > _MAX_ITEMS and self._skips(holder) else value:
                self._reach(member, None, is_users)

    def _note_entry(
        self, table: Any, name: str, owner: Any, is_users: bool, is_whole: bool
    ) -> None:
        read = partial(table.get, name, MISSING)
        self._note(table, name, read, owner, is_users, None if is_whole else name)

    def _note_keys(self, table: Any, is_users: bool) -> None:
        self._note(table, None, partial(Members, table), None, is_users)

    def _is_bare(self, value: Any) -> bool:
        return not self._aliases[id(value)].isdisjoint(self.bare)

    def _look_into(self, value: Any, is_users: bool) -> None:
        is_code = isinstance(value, FunctionType | BuiltinMethodType | ModuleType | type)
        maker = value if is_code else type(value)
        package, is_own = package_of(maker), ownership.is_users(maker, self._home)
        self.may_draw |= not is_own and ownership.module_of(maker).startswith(ownership.RANDOM)
        if isinstance(value, Tensor):
            self.tensors.append(value)
        elif ownership.is_generator(value):
            self.generators.append(value)
        elif arrays.is_array(value) or _is_buffer(value):
            self._look_into_array(value, is_own, is_users)
        elif isinstance(value, ModuleType):
            self._holders.append((self._look_at_module, value, is_own))
        elif type(value) in _DESCRIBED:
            for name in _DESCRIBED[type(value)]:
                self._reach(getattr(value, name), None, is_users)
        elif type(value) in _READERS:
            self._note(value, None, partial(_READERS[type(value)], value), None, is_users)
        elif isinstance(value, enum.Enum):  # only its methods can read what changes
            for member in vars(maker).values() if is_own else ():
                if isinstance(member, FunctionType | property):
                    self._reach(member, None, is_users)
        else:
            if callable(value):
                self._look_into_callable(value, package, is_own, is_users)
            if isinstance(value, dict):
                self._holders.append((self._look_at_items, value, is_users))
            elif isinstance(value, tuple | frozenset | list | set | deque):
                self._look_at_items(value, is_users)
            elif not is_own and not (callable(value) and hasattr(value, "__name__")):
                self._look_into_foreign(value, package, is_users)
            if is_own and not isinstance(value, BuiltinMethodType):
                self._holders.append((self._look_at_attributes, value, is_users))

    def _look_into_array(self, array: Any, is_own: bool, is_users: bool) -> None:
        self.arrays[id(array)] = array
        if isinstance(array, np.ndarray):
            for member in array.flat if array.dtype == object else ():
                self._reach(member, None, is_users)
            if is_own:
                self._holders.append((self._look_at_attributes, array, is_users))
            elif type(array) not in (np.ndarray, np.memmap):  # such as a masked one
                self._reach(vars(array), None, False)

    def _look_into_callable(self, value: Any, package: str, is_own: bool, is_users: bool) -> None:
        if isinstance(value, MethodType):
            code = getattr(value.__func__, "__code__", None)
            self._reach(value.__func__, id(value), is_users)
            self._reach(value.__self__, id(value), is_users, code and (*code.co_varnames, None)[0])
            return
        if isinstance(value, partial):
            for part in (value.func, value.args, value.keywords):
                self._reach(part, id(value), is_users)
            return
        if not is_own and package not in ownership.TRANSPARENT:
            self.tells_types |= not isinstance(value, type) or package not in STATELESS
        if inspect.getattr_static(value, "__wrapped__", None) is not None:
            # Only a compiled function looks for the copy of what it wraps.
            is_compiled = package == "tecgen" and hasattr(type(value), "_renamed")
            self._reach(value.__wrapped__, id(value) if is_compiled else None, is_users)
            for result in _remembered(value) if is_users and type(value) is _CACHED else ():
                self._reach(result, None, False)
        if isinstance(value, BuiltinMethodType) and not isinstance(value.__self__, ModuleType):
            self._reach(value.__self__, None, is_users)
        elif isinstance(value, FunctionType) and (is_own or package not in STATELESS):
            self._library_functions += not is_own
            if is_own or self._library_functions <= _MAX_LIBRARY_FUNCTIONS:
                self._look_into_code(value, is_own)
        elif not is_own and not isinstance(value, type):
            # What `custom_vjp`, `np.vectorize` and `singledispatch` call
            held = getattr(value, "__dict__", {})
            for inner in (
                held.get("_reads"),
                held.get("pyfunc"),
                *held.get("registry", {}).values(),
            ):
                self._reach(inner, None, is_users)

    def _look_into_foreign(self, value: Any, package: str, is_users: bool) -> None:
        """An object of a library's class."""
        if package == "tecgen":
            self._reach(getattr(value, "__dict__", {}).get("_reads"), None, is_users)
        if package in ownership.MACHINERY or isinstance(value, MethodType | partial):
            return
        if isinstance(value, Iterator):
            self.iterators.extend([value] if is_users else [])
        elif package in ownership.RECORDS:
            self._holders.append((self._look_at_attributes, value, is_users))
        else:
            hasattr(value, "__dict__")  # which makes the table that it then refers to
            self._note(value, None, partial(_referents, value), None, False)

    def _look_into_code(self, function: FunctionType, is_users: bool) -> None:
        code, table = function.__code__, function.__globals__
        names = names_in(code)
        self.names |= names.attributes
        self._stored |= names.stored
        self.bare |= names.bare
        self.tells_types |= names.tells_types
        self.may_draw |= any(x.startswith(("rand", "urand")) for x in names.attributes)
        if is_users:  # a notebook's autoreload replaces it
            self.places[id(function), "__code__"] = Reading(
                function, "__code__", partial(getattr, function, "__code__"), code, False
            )
        for module in names.modules:
            self._reach(sys.modules.get(module), None, is_users, module)
        for defaults in (function.__defaults__, function.__kwdefaults__):
            self._reach(defaults, id(function), is_users)
        reads_any = not names.globals.isdisjoint(("globals", "eval"))
        for name in sorted({*names.globals, *(_ordinary(table) if reads_any else ())}):
            self._note_entry(table, name, function, is_users, reads_any)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._note(cell, None, partial(cell_contents, cell), function, is_users, name)

    # Each of these returns whether it has watched the holder whole.

    def _look_at_items(self, value: Any, is_users: bool) -> bool:
        is_whole = (
            type(value) is not dict or self._is_bare(value) or bool(self.names & _DICT_METHODS)
        )
        is_long = len(value) > _MAX_ITEMS or isinstance(value, set | frozenset | deque)
        if is_whole and is_long and isinstance(value, tuple | frozenset):
            for member in value:
                self._reach(member, None, is_users)
        elif is_whole and is_long:
            self.places.pop((id(value), None), None)  # which had only its keys
            self._note(value, None, partial(_contents, value), None, is_users)
        elif isinstance(value, dict):
            if is_whole or not self._stored <= value.keys():
                self._note_keys(value, is_users)
            for key in [*value] if is_whole else sorted(self.names & value.keys()):
                read = partial(dict.get, value, key, MISSING)
                self._note(value, (key,), read, value, is_users, None if is_whole else key)
        else:
            self._note(value, None, partial(len, value), None, is_users)
            for number in range(len(value)):
                self._note(value, (number,), partial(_item, value, number), value, is_users)
        return is_whole

    def _look_at_attributes(self, holder: Any, is_users: bool) -> bool:
        """Properties and ``__getattr__`` are not called, since they may have effects."""
        is_class = isinstance(holder, type)
        kinds = (holder if is_class else type(holder)).__mro__[:-1]
        classes = [kind for kind in kinds if ownership.is_users(kind, self._home)]
        foreign = {name for kind in kinds if kind not in classes for name in vars(kind)}
        # A library's method may read any of them.
        is_whole = self._is_bare(holder) or not self.bare.isdisjoint(("self", "__dict__"))
        is_whole |= "__getattr__" in foreign or not foreign.isdisjoint(self.names)
        own: Any = {} if is_class else getattr(holder, "__dict__", {})
        if isinstance(holder, FunctionType):
            is_whole, own = False, own if self._stored or own.keys() - {"__wrapped__"} else {}
        owner = holder if _can_be_copied(holder) else None
        may_grow = is_whole or not self._stored <= own.keys()
        if may_grow and own is getattr(holder, "__dict__", MISSING):
            self._note_keys(own, is_users)
        for name in [name for name in own if is_whole or name in self.names]:
            self._note_entry(own, name, owner, is_users, is_whole)
        for kind in classes:
            if is_class or len(classes) > 1:  # it may gain a name, which hides another
                self._note(kind, None, vars(kind).__len__, None, False)
            for name, member in [*vars(kind).items()]:
                is_data = is_whole and not name.startswith("__") and not callable(member)
                if not is_data and name not in self.names:
                    if _is_implied(name, kind, is_class):
                        self._reach(member, None, is_users)
                elif isinstance(member, MemberDescriptorType) and not is_class:
                    read = partial(getattr, holder, name, MISSING)
                    self._note(holder, name, read, None, is_users, None if is_whole else name)
                else:
                    read = partial(vars(kind).get, name)
                    self._note(kind, name, read, None, is_users, None if is_whole else name)
                    if not is_class:  # the object's own may come to hide it
                        self._note_entry(own, name, owner, is_users, is_whole)
        return False  # more code may name more of its methods

    def _look_at_module(self, module: ModuleType, is_users: bool) -> bool:
        table: Any = vars(module)
        is_whole = is_users and self._is_bare(module) and bool(self.bare & {"getattr", "vars"})
        if is_users and (is_whole or not self._stored <= table.keys()):
            self._note_keys(table, True)
        for name in _ordinary(table) if is_whole else sorted(self.names & table.keys()):
            if is_users or package_of(module) not in STATELESS:
                self._note_entry(table, name, module if is_users else None, is_users, is_whole)
            elif callable(table[name]) or isinstance(table[name], ModuleType):
                self._reach(table[name], None, False, name)
        return is_whole


def _is_implied(name: str, kind: type, is_class: bool) -> bool:
    """Whether code can run this method without naming it."""
    if dataclasses.is_dataclass(kind) and name in _MADE_FOR_DATACLASSES:
        return False
    is_special = name.startswith("__") and isinstance(vars(kind)[name], FunctionType)
    is_special &= not name.startswith("__annotate")
    return name == "forward" or (is_special and (is_class or name not in _NEVER_IMPLIED))


def _is_buffer(value: Any) -> bool:
    """Such as a ``bytearray``, an ``array.array`` or a number of ``ctypes``."""
    try:
        return not memoryview(value).readonly
    except (TypeError, ValueError, BufferError):
        return False


def _can_be_copied(value: Any) -> bool:
    kinds = type(value).__mro__[:-1]
    is_odd = any(vars(kind).keys() & {"__slots__", "__del__", "__new__"} for kind in kinds)
    return type(value) is SimpleNamespace or not is_odd


def _ordinary(table: Iterable[str]) -> list[str]:
    return [name for name in table if not name.startswith("__")]


def _contents(container: Any) -> Members:
    return Members((*container, *container.values()) if isinstance(container, dict) else container)


def _referents(value: Any) -> Members:
    """What a library's object holds, also one that is written in C."""
    return Members(x for x in gc.get_referents(value) if not isinstance(x, type))


def _remembered(function: Any) -> Iterator[Any]:
    """The results of a function under ``functools.cache`` that a caller can write to."""
    for x in gc.get_referents(function):
        held = x.values() if type(x) is dict and x is not vars(function) else [x]
        yield from (y for y in held if arrays.is_array(y) or isinstance(y, tuple | list))


def _item(items: Any, number: int) -> Any:
    return items[number] if number < len(items) else MISSING


def cell_contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING
