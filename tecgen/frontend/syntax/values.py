"""What a name holds where ways join: one value for some items, and another for the rest."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tecgen.errors import CarryShapeError, KindError, UsageError
from tecgen.frontend import trees
from tecgen.frontend.syntax.notes import notes
from tecgen.frontend.tensors import aliases, checks, context
from tecgen.frontend.tensors.numbers import (
    ANY_INTEGER,
    Limits,
    WeakNumber,
    is_weak,
    limits_of,
    of_size,
)
from tecgen.frontend.tensors.sharing import is_row_major
from tecgen.frontend.tensors.sizes import Size
from tecgen.frontend.tensors.storage import chosen
from tecgen.frontend.tensors.tensor import Tensor, as_array, is_number, is_scalar, node_of
from tecgen.frontend.tracing import tracer
from tecgen.frontend.tracing.captures import MISSING
from tecgen.frontend.tracing.guards import is_same
from tecgen.ir import graph, scalar
from tecgen.ir.dtypes import INT64, DType, is_supported
from tecgen.ir.graph import Node
from tecgen.ir.index import Shape

BLANK = object()  # for a value that no item will read
RANGES: dict[type, Callable[..., Any]] = {}  # the classes of ranges, and what makes one
_OF_A_RANGE = ("start", "stop", "step")


class Partial(NamedTuple):
    """``value`` where ``is_set`` holds. Elsewhere it is ``missing``: unset, or ``None``."""

    value: Any
    is_set: Any
    missing: Any


@dataclass
class Unusable(trees.Leaf):
    """Values that have no common form. That matters only if the name is read."""

    error: UsageError


def read(value: Any, name: str, may_be_none: bool = False) -> Any:
    if type(value) is Unusable:
        raise context.refused(value.error.at_users_line())
    if value is not MISSING and type(value) is not Partial:
        return value
    return _read_in_part(value, name, may_be_none)


def _read_in_part(value: Any, name: str, may_be_none: bool) -> Any:
    if value is MISSING or value.missing is MISSING:
        notes().unset_reads += 1
        kind: Any = UnboundLocalError
        problem = f"cannot access local variable {name!r} where it is not associated with a value"
    elif may_be_none:
        return value
    else:
        kind, problem = KindError, f"{name} is None, and for other data it is not"
    if value is MISSING:
        raise kind(problem)
    if value.is_set is not True:
        checks.fail_where(node_of(~Tensor(tracer.node_of_value(value.is_set, name))), kind, problem)
    return read(value.value, name, may_be_none)


def zipped(a: Any, b: Any, leaf: Callable[[Any, Any], Any], name: str) -> Any:
    """A tree like both, of ``leaf`` of their leaves. Either may be missing for some items."""
    for own in (a, b):
        if type(own) is Unusable:
            raise own.error
    for missing in (MISSING, None):
        has_gaps = any(
            x is missing or (type(x) is Partial and x.missing is missing) for x in (a, b)
        )
        if has_gaps and not all(x is missing or x is BLANK for x in (a, b)):
            (x, p), (y, q) = opened(a, missing), opened(b, missing)
            return Partial(zipped(x, y, leaf, name), leaf(p, q), missing)
    return _zipped_trees(a, b, leaf, name)


def opened(value: Any, missing: Any) -> tuple[Any, Any]:
    if type(value) is Partial and value.missing is missing:
        return value[:2]
    return (BLANK, False) if value is missing else (value, BLANK if value is BLANK else True)


def _zipped_trees(a: Any, b: Any, leaf: Callable[[Any, Any], Any], name: str) -> Any:
    model = b if a is BLANK else a
    if a is b or (parts := trees.branches(model)) is None:
        return leaf(a, b)
    sides = [dict.fromkeys(parts, BLANK) if x is BLANK else trees.branches(x) for x in (a, b)]
    if b is not BLANK and (type(b) is not type(model) or [*(sides[1] or ())] != [*parts]):
        raise mismatch(name, a, b)
    made = [_zipped_trees(sides[0][k], sides[1][k], leaf, name) for k in parts]  # type: ignore[index]
    is_kept = all(x is y for x, y in zip(made, parts.values(), strict=True))
    is_alone = isinstance(model, tuple) or a is BLANK or b is BLANK
    return model if is_kept and is_alone else trees.like(model, made)


def mismatch(name: str, a: Any, b: Any) -> UsageError:
    shown = (str(x) if isinstance(x, Kind) else trees.described(x) for x in (a, b))
    problem = "{} is {} for some data, and {} for other data".format(name, *shown)
    return CarryShapeError(problem, "Give it one shape and type on every way that leads here.")


def is_data(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray | np.generic):
        return is_supported(leaf.dtype)
    return isinstance(leaf, Tensor | Size | Kind) or type(leaf) in (bool, int, float, complex)


@dataclass(frozen=True)
class Kind(trees.Leaf):
    """What is known of a number or an array. Only a Python number has ``limits``."""

    shape: Shape
    dtype: DType
    limits: Limits | None
    is_array: bool
    is_row_major: bool
    narrow: DType | None = None  # as a `WeakNumber` has it

    @staticmethod
    def of(leaf: Any) -> Kind:
        if isinstance(leaf, Kind):
            return leaf
        if isinstance(leaf, WeakNumber):
            return Kind((), leaf.dtype, leaf.limits, False, True, leaf.narrow)
        if is_weak(leaf):
            dtype = INT64 if isinstance(leaf, Size) else np.dtype(type(leaf))
            return Kind((), dtype, limits_of(leaf), False, True)
        x = as_array(leaf, "a value")
        return Kind(x.extents, x.dtype, None, not is_scalar(leaf), is_row_major(x) or not x.ndim)

    def joined(self, other: Kind) -> Kind:
        """The dtype is NumPy's for a sum of the two. But a Python integer and a small one of
        NumPy's give Python's, which holds both."""
        both = self, other
        if self.limits or other.limits:
            both = self._as_pythons(other), other._as_pythons(self)
        dtype = np.result_type(*(x.dtype.type(0).item() if x.limits else x.dtype for x in both))
        if all(x.limits for x in both):
            ends = [n for x in both for n in x.limits or ()]
            narrows = [x.narrow for x in both if x.narrow and dtype.kind == x.dtype.kind in "bi"]
            limits = (min(ends), max(ends)) if dtype.kind in "bi" else ANY_INTEGER
            return Kind(
                (), dtype, limits, False, True, np.result_type(*narrows) if narrows else None
            )
        flags = (self.is_array or other.is_array, self.is_row_major and other.is_row_major)
        return Kind(self.shape, dtype, None, *flags)

    def _as_pythons(self, other: Kind) -> Kind:
        is_small = self.dtype.kind in "biu" and self.dtype.itemsize < 8
        if self.limits or self.is_array or not is_small or other.dtype.kind not in "bi":
            return self
        if self.dtype.kind == "b":
            return Kind((), self.dtype, (0, 1), False, True, self.dtype)
        ends = np.iinfo(self.dtype)
        return Kind((), INT64, (ends.min, ends.max), False, True, self.dtype)

    def with_limits(self, widened: Callable[[Limits], Limits]) -> Kind:
        is_integer = self.limits and self.dtype.kind != "b"
        return replace(self, limits=widened(self.limits)) if self.limits and is_integer else self

    def node_for(self, leaf: Any) -> Node:
        if leaf is BLANK:
            return graph.filled(self.shape, scalar.const(0, self.dtype))
        if is_number(leaf) and not isinstance(leaf, Size):
            return graph.filled((), scalar.const(leaf, self.dtype))
        own = of_size(leaf.index) if isinstance(leaf, Size) else leaf
        return node_of(Tensor(tracer.node_of_value(own, "a value")).astype(self.dtype, copy=False))

    def value_of(self, source: Any) -> Tensor:
        if self.limits:
            (number := WeakNumber(source, self.limits)).narrow = self.narrow
            return number
        return Tensor(source, self.is_array, self.is_row_major)

    def __str__(self) -> str:
        name = type(self.dtype.type(0).item()).__name__
        return f"a Python {name}" if self.limits else f"{self.dtype}{[*self.shape]}"


def common_kind(a: Any, b: Any, name: str) -> Kind:
    if not is_data(a) or not is_data(b) or Kind.of(a).shape != Kind.of(b).shape:
        raise mismatch(name, a, b)
    kind = Kind.of(a).joined(Kind.of(b))
    for number in (x for x in (a, b) if type(x) in (int, float) and kind.dtype.kind == "f"):
        with np.errstate(all="ignore"):
            held = float(kind.dtype.type(number))
        if isinstance(number, int) and held != number and kind.dtype.itemsize == 8:
            raise mismatch(name, a, b)
        if (held == 0, math.isinf(held)) != (number == 0, math.isinf(number)):
            kind = replace(kind, dtype=np.dtype(float))
    return kind


class Join:
    """Joins values: the first where ``condition`` holds, and else the second.

    ``route`` may give an equal node for one of the first's or the second's.
    """

    def __init__(
        self, condition: Node, route: Callable[[Node, bool], Node] = lambda x, _: x
    ) -> None:
        self._condition, self._route = condition, route
        self._made: dict[tuple[int, int], tuple[Tensor, Any, Any]] = {}

    def __call__(self, yes: Any, no: Any, name: str) -> Any:
        return zipped(yes, no, lambda a, b: self._leaf(a, b, name), name)

    def _leaf(self, a: Any, b: Any, name: str) -> Any:
        if a is BLANK or b is BLANK or is_same(a, b):
            return b if a is BLANK else a
        if (make := RANGES.get(type(a))) and type(b) in RANGES:
            return make(*(self._leaf(getattr(a, x), getattr(b, x), name) for x in _OF_A_RANGE))
        if (id(a), id(b)) not in self._made:
            kind = common_kind(a, b, name)
            nodes = self._route(kind.node_for(a), True), self._route(kind.node_for(b), False)
            made = kind.value_of(chosen(self._condition, *nodes))
            for leaf, where in ((a, self._condition), (b, negated(self._condition))):
                if Kind.of(leaf).is_array:
                    aliases.link(made._place.storage.owner, as_array(leaf, name)._place, where)
            self._made[id(a), id(b)] = made, a, b
        return self._made[id(a), id(b)][0]


def negated(condition: Node) -> Node:
    return graph.filled((), ~scalar.load(condition, ()))


def containers(value: Any) -> list[Any]:
    """Those in a tree that can be changed."""
    parts = trees.branches(value) or {}
    is_frozen = getattr(getattr(value, "__dataclass_params__", None), "frozen", False)
    is_own = trees.branches(value) is not None and not (isinstance(value, tuple) or is_frozen)
    return [value] * is_own + [x for part in parts.values() for x in containers(part)]
