"""Values in nested tuples, named tuples, lists, dicts and dataclasses. Anything else is a leaf."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tecgen.errors import KindError


class Leaf:
    """A base for a dataclass that is not to be taken apart."""


def branches(tree: Any) -> dict[str, Any] | None:
    """The branches by how Python reaches each, as in ``['x']``; or ``None`` for a leaf."""
    if isinstance(tree, tuple | list):
        return {f"[{number}]": branch for number, branch in enumerate(tree)}
    if isinstance(tree, dict):
        return {f"[{key!r}]": tree[key] for key in keys(tree)}
    if is_record(tree):
        return {f".{name}": getattr(tree, name) for name in keys(tree)}
    return None


def is_record(value: Any) -> bool:
    kind = type(value)
    return hasattr(kind, "__dataclass_fields__") and not (
        isinstance(value, Leaf) or hasattr(kind, "__dlpack__")
    )


def keys(tree: Any) -> list[Any]:
    """Of a dict, in an order that does not depend on how it was filled; or of a dataclass."""
    if isinstance(tree, dict):
        return sorted(tree, key=repr)
    fields = [field.name for field in dataclasses.fields(tree) if hasattr(tree, field.name)]
    others = (name for name in getattr(tree, "__dict__", ()) if name not in fields)
    return [*fields, *(name for name in others if _is_state(type(tree), name))]


def _is_state(kind: type, name: str) -> bool:
    is_cached = isinstance(getattr(kind, name, None), functools.cached_property)
    return not is_cached and not name.startswith("__")


def like(original: Any, items: Iterable[Any]) -> Any:
    """A tree of the same kind as ``original``, with these branches."""
    if isinstance(original, tuple | list):
        return getattr(type(original), "_make", list if isinstance(original, list) else tuple)(
            items
        )
    if isinstance(original, dict):
        made = copy.copy(original)
        made.update(zip(keys(original), items, strict=True))
        return made
    made = object.__new__(type(original))  # its own checks are meant for arrays
    for name, item in zip(keys(original), items, strict=True):
        object.__setattr__(made, name, item)
    return made


def mapped_with_names(function: Callable[[str, Any], Any], tree: Any, name: str) -> Any:
    """A dataclass in which nothing changes stays the object that it is."""
    if (old := branches(tree)) is None:
        return function(name, tree)
    new = [mapped_with_names(function, branch, name + step) for step, branch in old.items()]
    if is_record(tree) and all(a is b for a, b in zip(leaves(new), leaves(tree), strict=False)):
        return tree
    return like(tree, new)


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    return mapped_with_names(lambda _, leaf: function(leaf), tree, "")


def copied(tree: Any) -> Any:
    """The same leaves, in containers and dataclasses that can be changed at no cost to these."""
    if (found := branches(tree)) is None:
        return tree
    if not is_record(tree):
        return like(tree, map(copied, found.values()))
    made = copy.copy(tree)
    for name in keys(tree):
        object.__setattr__(made, name, copied(getattr(tree, name)))
    return made


def named_leaves(tree: Any, name: str) -> Iterator[tuple[str, Any]]:
    if (found := branches(tree)) is None:
        yield name, tree
    for step, branch in (found or {}).items():
        yield from named_leaves(branch, (name + step).lstrip("."))


def leaves(tree: Any) -> list[Any]:
    if (found := branches(tree)) is None:
        return [tree]
    return [leaf for branch in found.values() for leaf in leaves(branch)]


def filled(tree: Any, values: Iterable[Any]) -> Any:
    """``tree`` with ``values`` in place of its leaves."""
    remaining = iter(values)
    return mapped(lambda _: next(remaining), tree)


def paired(model: Any, tree: Any, name: str, whose: str) -> Iterator[tuple[str, Any, Any]]:
    """Each leaf of ``model``, with its name and what ``tree`` has in its place.

    ``whose`` names ``tree`` in the error, if it has other branches.
    """
    if (wanted := branches(model)) is None:
        yield name, model, tree
        return
    found = branches(tree)
    is_other_class = is_record(model) and type(tree) is not type(model)
    if found is None or found.keys() != wanted.keys() or is_other_class:
        raise mismatch(name, model, tree, whose)
    for step, branch in wanted.items():
        yield from paired(branch, found[step], (name + step).lstrip("."), whose)


def mismatch(name: str, model: Any, found: Any, whose: str) -> KindError:
    return KindError(f"{name} is {described(model)}, but in {whose} it is {described(found)}")


def described(tree: Any) -> str:
    if isinstance(tree, dict):
        return f"a dict with the keys {keys(tree)}"
    if isinstance(tree, tuple | list):
        return f"a {type(tree).__name__} of {len(tree)}"
    if is_record(tree):
        return f"a {type(tree).__name__}"
    if hasattr(tree, "shape") and hasattr(tree, "dtype"):
        return f"{tree.dtype}[{', '.join(map(str, tree.shape))}]"
    return repr(tree)
