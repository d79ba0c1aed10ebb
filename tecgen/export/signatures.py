"""Checks a call against a function's entry in a manifest."""

from __future__ import annotations

import builtins
import collections
import functools
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tecgen.errors import KindError, OptionError, RangeError, ShapeError
from tecgen.frontend import trees
from tecgen.frontend.calls import labels
from tecgen.frontend.tensors.shapes import as_int
from tecgen.frontend.tensors.tensor import is_number, not_an_array
from tecgen.frontend.tracing.generators import is_numpys, seed_from
from tecgen.ir import index as ix
from tecgen.ir.dtypes import DType, array_dtype
from tecgen.ir.index import value_of
from tecgen.runtime import arrays

SizeValues = dict[str, int]


class Signature:
    def __init__(self, entry: Mapping[str, Any]) -> None:
        self._entry, self._inputs = entry, entry["inputs"]
        self._all = {argument["name"]: argument["value"] for argument in entry["arguments"]}
        self._required = {n: tree for n, tree in self._all.items() if not _is_static(tree)}
        # The first release's modules do not check these themselves.
        lengths = (ix.parse(size) for output in entry["outputs"] for size in output["shape"])
        self._divisors = {ix.show(size) for length in lengths for size in ix.divisors(length)}
        self.written: dict[int, int] = dict(entry.get("written", ()))
        self.structure = _structure(entry["returns"])

    def __str__(self) -> str:
        inputs, outputs = (", ".join(map(_shown, self._entry[n])) for n in ("inputs", "outputs"))
        return f"({inputs}) -> ({outputs})"

    def seeds(
        self, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[list[int], Sequence[Any], dict[str, Any]]:
        """They come last, or by name. Also gives the other arguments."""
        names, others = self._entry.get("seeds", ()), dict(kwargs)
        unnamed = [name for name in names if name not in kwargs]
        if unnamed and (count := len(args) - len(unnamed)) + len(kwargs) < len(self._required):
            raise KindError(f"the arguments must be {', '.join([*self._required, *names])}")
        if unnamed:
            others.update(zip(unnamed, args[count:], strict=True))
            args = args[:count]
        return [_as_seed(others.pop(name), name) for name in names], args, others

    def arrays(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The arrays by name. Static arguments may be left out, but cannot be changed."""
        positional = self._all if len(args) > len(self._required) else self._required
        given = dict(zip(positional, args, strict=False)) | dict(kwargs)
        is_complete = self._required.keys() <= given.keys() <= self._all.keys()
        if len(given) != len(args) + len(kwargs) or not is_complete:
            raise KindError(f"the arguments must be {', '.join(self._required) or 'none'}")
        given = labels.as_arrays(given)
        found = (
            x for n, tree in self._all.items() if n in given for x in _leaves(given[n], tree, n)
        )
        return {x["name"]: _as_array(*pair, x) for x, pair in zip(self._inputs, found, strict=True)}

    def sizes(self, views: Sequence[Any]) -> SizeValues:
        """The run-time sizes, in the order of the C parameters."""
        sizes: SizeValues = {}
        for entry, view in zip(self._inputs, views, strict=True):
            if view.dtype.name != entry["dtype"]:
                raise KindError(f"{_shown(entry)} was exported, but the array is {view.dtype}")
            for size, extent in zip(entry["shape"], view.shape, strict=False):
                if size in self._entry["sizes"]:
                    sizes.setdefault(size, extent)
            self._require(len(view.shape) == len(entry["shape"]), entry, view, sizes)
        for entry, view in zip(self._inputs, views, strict=True):
            self._require(view.shape == _shape(entry, sizes), entry, view, sizes)
        for divisor in self._divisors:
            if not value_of(divisor, sizes):
                raise ShapeError(f"a size is divided by {divisor}, which is 0{_where(sizes)}")
        for length in self._entry["not_negative"]:
            if value_of(length, sizes) < 0:
                raise ShapeError(f"an axis is too short: {length} is negative{_where(sizes)}")
        return {name: sizes[name] for name in self._entry["sizes"]}

    def _require(self, fits: bool, entry: Mapping[str, Any], view: Any, sizes: SizeValues) -> None:
        if not fits:
            raise ShapeError(
                f"{_shown(entry)} was exported, but the array has shape {view.shape}{_where(sizes)}"
            )

    def outputs(self, sizes: SizeValues) -> list[tuple[tuple[int, ...], DType]]:
        return [
            (_shape(entry, sizes), array_dtype(entry["dtype"])) for entry in self._entry["outputs"]
        ]


def halves_of(seeds: Sequence[str]) -> list[str]:
    """Their names among a kernel's sizes."""
    return [f"{seed}__{half}" for seed in seeds for half in ("low", "high")]


def _as_seed(value: Any, name: str) -> int:
    seed = int(seed_from(value, {})) if is_numpys(value) else as_int(value, name)
    if not 0 <= seed < 1 << 64:
        raise RangeError(f"{name} must fit in 64 bits, and not be negative")
    return seed


def _shape(entry: Mapping[str, Any], sizes: SizeValues) -> tuple[int, ...]:
    return tuple(value_of(size, sizes) for size in entry["shape"])


def _shown(entry: Mapping[str, Any]) -> str:
    return f"{entry['name']}: {entry['dtype']}[{', '.join(map(str, entry['shape']))}]"


def _where(sizes: SizeValues) -> str:
    return ", with " + ", ".join(f"{n}={size}" for n, size in sizes.items()) if sizes else ""


def _is_static(tree: Any) -> bool:
    return isinstance(tree, dict) and all(map(_is_static, tree.get("items", ())))


def _as_array(value: Any, name: str, entry: Mapping[str, Any]) -> Any:
    """A Python number takes the dtype that was exported, if it would in arithmetic with that."""
    if type(value) in (bool, int, float, complex) and not entry["shape"]:
        dtype = array_dtype(entry["dtype"])
        if np.result_type(dtype, value) == dtype:
            return dtype.type(value)
    if not arrays.is_array(value):
        raise not_an_array(value, name)
    return value


def _leaves(value: Any, tree: Any, name: str) -> Iterator[tuple[Any, str]]:
    if isinstance(tree, int):
        yield value, name
    elif "static" in tree:
        if repr(value) != tree["static"]:
            advice = ["To have it vary, export it as a NumPy scalar."] * is_number(value)
            problem = f"{name} was exported as {tree['static']}, and cannot be {value!r}"
            raise OptionError(problem, *advice)
    else:
        for step, branch, own in _branches(value, tree, name):
            yield from _leaves(branch, own, name + step)


def _branches(value: Any, tree: Any, name: str) -> Iterator[tuple[str, Any, Any]]:
    given, items = trees.branches(value) or {}, tree["items"]
    steps = [f"[{key!r}]" for key in tree.get("keys", range(len(items)))]
    if trees.is_record(value):
        steps = [f".{field}" for field in tree.get("fields", ())]
    if [*given] != steps or trees.branches(value) is None:
        wanted = (
            f"dict with the keys {tree['keys']}" if "keys" in tree else f"tuple of {len(items)}"
        )
        raise KindError(f"{name} must be a {wanted}")
    return zip(steps, given.values(), items, strict=True)


def _structure(tree: Any) -> Callable[[Sequence[Any]], Any]:
    """A dataclass comes back as a named tuple, and what is static in it as its text."""
    if isinstance(tree, int):
        return operator.itemgetter(tree)
    if "static" in tree:
        return lambda _: None if tree["static"] == "None" else tree["static"]
    parts = [_structure(item) for item in tree["items"]]
    make: Any = list if tree.get("type") == "list" else tuple
    if "fields" in tree:
        make = _named_tuple(tree["type"], (*tree["fields"],))._make
    if "keys" in tree:
        return lambda flat: {key: part(flat) for key, part in zip(tree["keys"], parts, strict=True)}
    return lambda flat: make([part(flat) for part in parts])


@functools.cache
def _named_tuple(name: str, fields: tuple[str, ...]) -> Any:
    make: Any = collections.namedtuple
    kind = make(name, fields, rename=True)
    kind.__reduce__ = lambda items: (_named_items, (name, fields, tuple(items)))
    return kind


def _named_items(name: str, fields: tuple[str, ...], items: tuple[Any, ...]) -> Any:
    return _named_tuple(name, fields)._make(items)


def error_for(entry: Mapping[str, Any], text: str) -> Exception:
    """A status does not tell which of its exceptions a function raised, so this is each of them."""
    kinds = tuple(getattr(builtins, name) for name in entry["raises"])
    error: Exception = (kinds[0] if len(kinds) == 1 else type("Raised", kinds, {}))(text)
    return error
