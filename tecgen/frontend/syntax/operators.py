"""Operators, attributes and indexing, where Python's own would miss a tensor or a source."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from types import FunctionType
from typing import Any

import numpy as np

from tecgen.errors import KindError
from tecgen.frontend import trees
from tecgen.frontend.syntax import algorithms, values
from tecgen.frontend.syntax.branches import Thunk, and_, not_, truth
from tecgen.frontend.syntax.calls import callee, is_traced, method
from tecgen.frontend.syntax.functions import rewritten
from tecgen.frontend.syntax.growing import Growing
from tecgen.frontend.syntax.notes import is_in_a_body
from tecgen.frontend.syntax.texts import text
from tecgen.frontend.syntax.values import Join, Kind, Partial
from tecgen.frontend.syntax.walks import as_count, as_number
from tecgen.frontend.tensors import aliases, checks, constants, context
from tecgen.frontend.tensors.numbers import WeakNumber, is_weak
from tecgen.frontend.tensors.sizes import Size, Sizes, are_equal, as_index
from tecgen.frontend.tensors.tensor import Tensor, Traced, borrowed, is_scalar, node_of
from tecgen.frontend.tracing import attempts, effects
from tecgen.ir.dtypes import BOOL, is_supported
from tecgen.transforms.moving import moves

_NAMES = {
    "Add": "add", "Sub": "sub", "Mult": "mul", "MatMult": "matmul", "Div": "truediv", "Mod": "mod",
    "FloorDiv": "floordiv", "Pow": "pow", "LShift": "lshift", "RShift": "rshift", "BitOr": "or",
    "BitXor": "xor", "BitAnd": "and", "Eq": "eq", "NotEq": "ne", "Lt": "lt", "LtE": "le",
    "Gt": "gt", "GtE": "ge",
}  # fmt: skip
_PLAIN = frozenset([int, float, bool, complex, Tensor, WeakNumber, np.ndarray, np.float64])
_COMPARISONS = ("Eq", "NotEq", "Lt", "LtE", "Gt", "GtE")
_MAX_CHOICES = 64


def binary(kind: str, a: Any, b: Any) -> Any:
    name = f"__{_NAMES[kind]}__"
    if not _PLAIN.issuperset((type(a), type(b))) and context.is_tracing():
        if kind == "Mod" and isinstance(a, str):
            return text(operator.mod, a, b)
        is_sequence = all(isinstance(x, tuple) for x in (a, b)) or type(a) is type(b) is list
        if kind in _COMPARISONS and is_sequence and is_traced((a, b)):
            return rewritten(algorithms.compared)(a, b, functools.partial(binary, kind))
        if Size in (type(a), type(b)) and not _is_of_sizes(kind, a, b):
            a, b = as_number(a), as_number(b)
        goes_first = type(b) is type(a) or not isinstance(b, type(a))
        if goes_first and (own := method(a, name)) and (found := own(a, b)) is not NotImplemented:
            return found
    return getattr(operator, name)(a, b)


def _is_of_sizes(kind: str, a: Any, b: Any) -> bool:
    """Whether the result is a size, or is known now. Otherwise a size is a number like any."""
    if not all(isinstance(x, Size | int | np.integer) for x in (a, b)):
        return not all(map(is_weak, (a, b))) and not moves(
            *(x.index for x in (a, b) if type(x) is Size)
        )
    if moves(*map(as_index, (a, b))):
        return False
    if kind in ("Eq", "NotEq"):
        return are_equal(a, b) is not None
    return kind in ("Add", "Sub", "Mult", "FloorDiv", "Mod")


def in_place(kind: str, a: Any, b: Any) -> Any:
    name = f"__i{_NAMES[kind]}__"
    if isinstance(a, np.ndarray) and context.is_tracing():
        _require_a_real_write(b)
    elif not hasattr(type(a), name) or (isinstance(a, Tensor) and is_scalar(a)):
        return binary(kind, a, b)
    if (
        context.is_tracing()
        and (own := method(a, name))
        and (found := own(a, b)) is not NotImplemented
    ):
        return found
    return getattr(operator, name)(a, b)


def compare(kinds: Sequence[str], is_pure: bool, a: Any, b: Any, *later: Thunk) -> Any:
    if kinds[0] in ("Is", "IsNot", "In", "NotIn"):
        found = _is(a, b) if kinds[0].startswith("Is") else _is_in(a, b)
        found = not_(found) if "Not" in kinds[0] else found
    else:
        found = binary(kinds[0], a, b)
    if not later:
        return found
    return and_(found, lambda: compare(kinds[1:], is_pure, b, later[0](), *later[1:]), is_pure)


def _is(a: Any, b: Any) -> Any:
    if type(a) is Partial:
        return not_(truth(a.is_set))
    if a is b or not (isinstance(a, Tensor) or isinstance(b, Tensor)):
        return a is b
    if all(type(x) is bool or (isinstance(x, WeakNumber) and x.dtype == BOOL) for x in (a, b)):
        return a == b
    if all(is_weak(x) and Kind.of(x).dtype.kind == "i" for x in (a, b)):
        raise context.refused(
            KindError("is cannot compare traced integers", "Use ==.").at_users_line()
        )
    if type(a) is type(b) is Tensor and not is_scalar(a) and not is_scalar(b):
        first, second = (aliases.ancestors(x._place.storage.owner) for x in (a, b))
        if first != second and first & second:
            problem = "whether these are the same array depends on the data"
            raise context.refused(KindError(problem, "Keep a flag for that.").at_users_line())
    return False


def _is_in(item: Any, container: Any) -> Any:
    if isinstance(container, Growing):
        is_it = functools.partial(binary, "Eq", item)
        return rewritten(algorithms.has)(container, is_it, lambda _: True, True)
    if isinstance(container, Tensor) or (isinstance(container, np.ndarray) and is_traced(item)):
        return truth((container == item).any())
    if isinstance(container, range) and isinstance(item, Tensor) and is_scalar(item):
        ends = min(container, default=1), max(container, default=0)
        return truth(
            (item >= ends[0]) & (item <= ends[1]) & ((item - ends[0]) % container.step == 0)
        )
    is_plain = type(container) in (list, tuple, set, frozenset, Sizes)
    is_small = is_plain and len(container) <= _MAX_CHOICES
    if is_small and is_traced((item, *container)):
        alike = (x for x in container if values.is_data(x) == values.is_data(item))
        tests = (x is item or truth(binary("Eq", item, x)) for x in alike)
        return functools.reduce(operator.or_, tests, False)
    return item in container


def assign(name: Any, value: Any) -> Any:
    """``:=``, for the variable that the function ``name`` reads."""
    if name.__closure__:
        name.__closure__[0].cell_contents = value
    else:
        name.__globals__[name.__code__.co_names[0]] = value
    return value


def writable(value: Any) -> Any:
    """For a variable that is written in place: an array that NumPy has just made, as a tensor."""
    if type(value) is tuple:
        return (*map(writable, value),)
    is_new = type(value) is np.ndarray and value.base is None and id(value) not in effects.outside()
    if (
        not is_new
        or not is_supported(value.dtype)
        or not context.is_tracing()
        or attempts.is_cautious()
    ):
        return value
    attempts.note_a_liberty()
    return borrowed(value, constants.literal)


def _require_a_real_write(*operands: Any) -> None:
    is_known = all(
        isinstance(x, Tensor) and constants.value_of(node_of(x)) is not None
        for x in trees.leaves(operands)
        if isinstance(x, Traced)
    )
    if not is_known or is_in_a_body():
        raise KindError(
            "the function writes to an array that it neither made nor got as an argument",
            "Pass it as an argument, or write to a copy.",
        ).at_users_line()


def indexed(container: Any) -> Any:
    if isinstance(container, Traced) or not context.is_tracing():
        return container
    if isinstance(container, np.ndarray):
        return _OfNumPy(container)
    if type(container) in (list, tuple):
        return _OfSequence(container)
    return _OfObject(container) if method(container, "__getitem__") else container


class _Indexed:
    def __init__(self, container: Any) -> None:
        self._of = container

    def __delitem__(self, key: Any) -> None:
        del self._of[key]


class _OfObject(_Indexed):
    def __getitem__(self, key: Any) -> Any:
        return method(self._of, "__getitem__")(self._of, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        (method(self._of, "__setitem__") or operator.setitem)(self._of, key, value)


class _OfNumPy(_Indexed):
    def __getitem__(self, key: Any) -> Any:
        parts = trees.leaves(key)
        parts += (
            end for x in [*parts] if isinstance(x, slice) for end in (x.start, x.stop, x.step)
        )
        if not is_traced(parts) or not is_supported(self._of.dtype):
            return self._of[key]
        return borrowed(self._of, constants.literal)[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        _require_a_real_write(key, value)
        self._of[key] = value


class _OfSequence(_Indexed):
    """Data can choose among numbers, or among a few arrays or tuples."""

    def __getitem__(self, key: Any) -> Any:
        if not isinstance(key, Tensor) or isinstance(key := as_count(key), int):
            return self._of[key]
        items = self._of
        if not items:
            raise IndexError(f"{type(items).__name__} index out of range")
        if all(values.is_data(x) and not isinstance(x, Tensor | np.ndarray) for x in items):
            kind = functools.reduce(
                lambda a, b: values.common_kind(a, b, "an item"), items, items[0]
            )
            table = Tensor(constants.literal(np.array(items, kind.dtype)))
            return kind.value_of(node_of(table[key]))
        if len(items) > _MAX_CHOICES or values.containers(tuple(items)):
            problem = (
                f"data choose an item of a {type(items).__name__} that is long, or holds lists"
            )
            raise KindError(problem, "Make it an array with np.array.").at_users_line()
        is_off = (key >= len(items)) | (key < -len(items))
        checks.fail_where(is_off.node, IndexError, f"{type(items).__name__} index out of range")
        found, place = items[0], key % len(items)
        for number, item in enumerate(items[1:], 1):
            found = Join((place == number).node)(item, found, "an item of a list")
        return found

    def __setitem__(self, key: Any, value: Any) -> None:
        if not isinstance(key, Tensor) or isinstance(key := as_count(key), int):
            self._of[key] = value
            return
        problem = "data choose which item of a list is set"
        raise KindError(problem, "Use an array, such as np.zeros(n).").at_users_line()


def owner(of: Any, name: str) -> Any:
    """What has the attribute ``name``. For a property, that reaches the twins of its functions."""
    found: Any = getattr(type(of), name, None)
    is_pythons = type(found) is property and type(found.fget) is FunctionType
    return (
        _Property(of, found)
        if is_pythons and not isinstance(of, Traced) and context.is_tracing()
        else of
    )


class _Property:
    def __init__(self, of: Any, found: property) -> None:
        object.__setattr__(self, "parts", (of, found))

    def __getattribute__(self, name: str) -> Any:
        of, found = object.__getattribute__(self, "parts")
        try:
            return callee(found.fget)(of)
        except AttributeError:
            if not hasattr(type(of), "__getattr__"):
                raise
            return type(of).__getattr__(of, name)

    def __setattr__(self, name: str, value: Any) -> None:
        of, found = object.__getattribute__(self, "parts")
        is_plain = found.fset and not method(of, "__setattr__")
        callee(found.fset)(of, value) if is_plain else setattr(of, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(object.__getattribute__(self, "parts")[0], name)
