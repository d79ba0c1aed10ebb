"""A call's arguments, taken apart into what a kernel gets and a static remainder."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from tecgen.frontend import trees
from tecgen.frontend.tensors.numbers import WeakNumber
from tecgen.frontend.tensors.sharing import like_an_argument
from tecgen.frontend.tensors.tensor import Tensor, node_of, not_an_array
from tecgen.frontend.tracing import statics
from tecgen.frontend.tracing.generators import is_numpys, numpys_global
from tecgen.runtime import arrays

_NOTHING: Mapping[Any, Any] = MappingProxyType({})


class Slot(str):
    """Stands for the array of this name."""


class Arguments:
    """A dataclass that is hashed by its identity is taken apart, unless ``objects`` stay whole.

    One that ``merges`` has one tensor for an array that is passed twice.
    """

    def __init__(
        self,
        values: Mapping[str, Any],
        is_array: Callable[[Any], bool] = arrays.is_array,
        keeps_objects: bool = False,
        merges: bool = False,
    ) -> None:
        self.arrays: dict[str, Any] = {}
        self.has_objects = False
        self.floats: dict[str, float] = {}  # no part of the key
        self.generators: dict[str, Any] = {}  # nor are these, of random numbers
        self.statics: dict[str, Any] = {}
        self._weak: list[str] = []
        self._ways: dict[str, tuple[bool, bool, bool]] = {}
        self._is_array, self._keeps_objects, self._merges = is_array, keeps_objects, merges
        self._key: list[Any] = []
        self.template = {name: self._take_apart(value, name) for name, value in values.items()}

    def _take_apart(self, value: Any, name: str) -> Any:
        self._key.append(name)
        for earlier, array in self.arrays.items() if self._merges else ():
            if array is value:
                self._key.append(earlier)
                return Slot(earlier)
        if self._is_array(value):
            self.arrays[name] = value
            self._ways[name] = ways = _ways_of(value)
            self._key += Slot, ways
            if arrays.is_traced_number(value):
                self._weak.append(name)
                self._key.append(WeakNumber)
            return Slot(name)
        if type(value) is float:
            self.floats[name] = value
            self._key.append(float)
            return Static(value, name)
        if (branches := trees.branches(value)) is not None and not self._is_whole(value):
            self._key += type(value), *map(statics.key_of, value if isinstance(value, dict) else ())
            return trees.like(value, [self._take_apart(x, name + at) for at, x in branches.items()])
        is_lazy = hasattr(type(value), "read_direct") or hasattr(type(value), "map_blocks")
        if is_lazy or not isinstance(value, Hashable):
            raise not_an_array(value, name.replace("=", ""))
        if is_numpys(value) and value is not numpys_global():
            self.generators[name] = value
            self._key += type(value), [*self.generators.values()].index(value)
        else:
            self._key.append(statics.key_of(value))
        self.statics[name.removesuffix("=")] = value
        return Static(value, name)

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

    def filled(
        self,
        tensors: Sequence[Tensor],
        floats: Mapping[str, Tensor] = _NOTHING,
        rebound: Mapping[int, Any] = _NOTHING,
    ) -> dict[str, Any]:
        """``floats`` stand in for some by their names, and ``rebound`` for objects by their ids."""
        given = dict(zip(self.arrays, tensors, strict=True))
        for name, ways in self._ways.items():
            like_an_argument(given[name], *ways)
        given |= {name: WeakNumber(node_of(given[name])) for name in self._weak}

        def fill(leaf: Any) -> Any:
            if isinstance(leaf, Slot):
                return given[leaf]
            return floats.get(leaf.name, rebound.get(id(leaf.value), leaf.value))

        return {name: trees.mapped(fill, value) for name, value in self.template.items()}


def _ways_of(array: Any) -> tuple[bool, bool, bool]:
    """Whether it is a scalar, is known to be in row-major order, and is immutable."""
    if type(array) is np.ndarray:
        return False, array.flags.c_contiguous, False
    if not arrays.is_array(array) or isinstance(array, np.generic):
        return not array.shape, True, False
    if arrays.is_torch(array):
        return False, array.layout == sys.modules["torch"].strided and array.is_contiguous(), False
    is_immutable, flags = arrays.is_jax(array), getattr(array, "flags", None)
    is_dense = flags.c_contiguous if flags else getattr(array, "is_contiguous", False)
    return False, is_immutable or is_dense is True, is_immutable


def _has_hash(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


class Static:
    """Stands for a value that is not taken apart."""

    def __init__(self, value: Any, name: str) -> None:
        self.value, self.name = value, name
