"""A call's arguments, taken apart into what a kernel gets and a static remainder."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from tecgen.frontend import trees
from tecgen.frontend.tensors.numbers import WeakNumber
from tecgen.frontend.tensors.tensor import Tensor, node_of, not_an_array
from tecgen.frontend.tracing import statics
from tecgen.runtime import arrays


class Slot(str):
    """Stands for the array or the float of this name."""


class Arguments:
    """A dataclass that is hashed by its identity is taken apart, unless ``objects`` stay whole."""

    def __init__(
        self,
        values: Mapping[str, Any],
        is_array: Callable[[Any], bool] = arrays.is_array,
        keeps_objects: bool = False,
    ) -> None:
        self.arrays: dict[str, Any] = {}
        self.has_objects = False
        self._statics: list[Any] = []
        self._weak: list[str] = []
        self._is_array, self._keeps_objects = is_array, keeps_objects
        self._key: list[Any] = []
        self.template = {name: self._take_apart(value, name) for name, value in values.items()}

    def _take_apart(self, value: Any, name: str) -> Any:
        self._key.append(name)
        if self._is_array(value):
            self.arrays[name] = value
            self._key.append(Slot)
            if arrays.is_traced_number(value):
                self._weak.append(name)
                self._key.append(WeakNumber)
            return Slot(name)
        if (branches := trees.branches(value)) is not None and not self._is_whole(value):
            self._key += type(value), *map(statics.key_of, value if isinstance(value, dict) else ())
            return trees.like(value, [self._take_apart(x, name + at) for at, x in branches.items()])
        is_lazy = hasattr(type(value), "read_direct") or hasattr(type(value), "map_blocks")
        if is_lazy or not isinstance(value, Hashable):
            raise not_an_array(value, name.replace("=", ""))
        self._key.append(statics.key_of(value))
        self._statics.append(value)
        return Static(value)

    def _is_whole(self, value: Any) -> bool:
        """Whether it is a dataclass that serves as a static value."""
        if not trees.is_record(value) or not _has_hash(value):
            return False
        held = [*filter(self._is_array, trees.leaves(value))]
        if not held or hash(value) != object.__hash__(value):
            return not held
        self.has_objects = True
        return self._keeps_objects and all(map(arrays.is_array, held))

    def key(self) -> Hashable:
        return tuple(self._key)

    def statics(self) -> list[Any]:
        return self._statics

    def filled(self, tensors: Sequence[Tensor]) -> dict[str, Any]:
        given = dict(zip(self.arrays, tensors, strict=True))
        given |= {name: WeakNumber(node_of(given[name])) for name in self._weak}

        def fill(leaf: Any) -> Any:
            return given[leaf] if isinstance(leaf, Slot) else leaf.value

        return {name: trees.mapped(fill, value) for name, value in self.template.items()}


def _has_hash(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


class Static:
    """Stands for a value that is not taken apart."""

    def __init__(self, value: Any) -> None:
        self.value = value
