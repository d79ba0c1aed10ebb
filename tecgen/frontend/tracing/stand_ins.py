"""Lets tensors stand in for the arrays and floats that a function closes over.

Other threads may be using the user's objects, so those that lead to such a value are copied.
"""

import copy
import functools
from collections.abc import Hashable, Iterable, Mapping
from types import CellType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from tecgen.frontend import trees
from tecgen.frontend.tensors.tensor import Tensor
from tecgen.frontend.tracing.captures import Captures
from tecgen.frontend.tracing.guards import form_of


def replaceable(captures: Captures) -> list[Hashable]:
    """The places to which every way leads through objects that can be copied."""
    usable = (key for key, place in captures.places.items() if form_of(place.value))
    return [key for key in usable if None not in _leading_to(captures, [key])]


def _leading_to(captures: Captures, keys: Iterable[Hashable]) -> set[Hashable]:
    found, fresh = set[Hashable](), {*keys}
    while fresh:
        found |= fresh
        fresh = {parent for key in fresh for parent in captures.parents.get(key, ())} - found
    return found


def rebound(
    captures: Captures, roots: Iterable[Any], tensors: Mapping[Hashable, Tensor]
) -> dict[int, Any]:
    """By their ids, copies of the objects that lead to these places, which have the tensors."""
    changed, copies = _leading_to(captures, tensors), dict[int, Any]()

    def copy_of(old: Any) -> Any:
        if id(old) not in changed or id(old) in copies:
            return copies.get(id(old), old)
        own = [
            key for key in changed if key in captures.places and id(old) in captures.parents[key]
        ]
        values = {captures.places[key].name: key for key in own}
        if isinstance(old, tuple):
            items = (value_at(values[n,]) if (n,) in values else x for n, x in enumerate(old))
            copies[id(old)] = trees.like(old, items)
        elif isinstance(old, MethodType):
            copies[id(old)] = MethodType(copy_of(old.__func__), copy_of(old.__self__))
        elif isinstance(old, functools.partial):
            function, args, keywords = map(copy_of, (old.func, old.args, old.keywords))
            copies[id(old)] = functools.partial(function, *args, **keywords)
        elif not own and not isinstance(old, FunctionType):  # compiled, so it looks for the copy
            copies[id(old)] = old
            copy_of(old.__wrapped__)
        else:
            copies[id(old)] = new = _shell(old)  # before its parts, which may lead back to it
            for key in own:
                _put(old, new, captures.places[key][:2], value_at(key))
            if isinstance(old, FunctionType):
                new.__defaults__, new.__kwdefaults__ = map(
                    copy_of, (old.__defaults__, old.__kwdefaults__)
                )
        return copies[id(old)]

    def value_at(key: Hashable) -> Any:
        return tensors[key] if key in tensors else copy_of(captures.places[key].value)

    for root in roots:
        copy_of(root)
    return copies


def _shell(old: Any) -> Any:
    if isinstance(old, FunctionType):
        cells = tuple(map(_new_cell, old.__closure__ or ()))
        new: Any = FunctionType(old.__code__, dict(old.__globals__), old.__name__, None, cells)
    elif isinstance(old, dict | list):
        return copy.copy(old)
    elif isinstance(old, ModuleType | SimpleNamespace):
        new = ModuleType(old.__name__) if isinstance(old, ModuleType) else SimpleNamespace()
    else:
        new = object.__new__(type(old))
    vars(new).update(vars(old))
    return new


def _new_cell(cell: CellType) -> CellType:
    return CellType() if cell == CellType() else CellType(cell.cell_contents)


def _put(old: Any, new: Any, place: tuple[Any, Any], value: Any) -> None:
    holder, name = place
    if isinstance(holder, CellType):
        new.__closure__[[*map(id, old.__closure__)].index(id(holder))].cell_contents = value
    elif isinstance(name, tuple):
        new[name[0]] = value
    else:
        (new.__globals__ if isinstance(old, FunctionType) else vars(new))[name] = value
