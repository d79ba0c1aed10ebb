"""Python's built-in functions on traced values. On any others they are Python's own."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np

from tecgen.errors import KindError, OptionError, RangeError
from tecgen.frontend import trees
from tecgen.frontend.syntax import algorithms, walks
from tecgen.frontend.syntax.algorithms import NOTHING
from tecgen.frontend.syntax.appending import Appender
from tecgen.frontend.syntax.branches import choice, not_, truth
from tecgen.frontend.syntax.calls import PACKAGES, callee, is_traced, stands_for
from tecgen.frontend.syntax.functions import rewritten
from tecgen.frontend.syntax.growing import Growing, growable
from tecgen.frontend.syntax.notes import note_an_effect
from tecgen.frontend.syntax.operators import binary
from tecgen.frontend.syntax.texts import Text
from tecgen.frontend.tensors import constants
from tecgen.frontend.tensors.numbers import WeakNumber
from tecgen.frontend.tensors.sizes import Size, for_user
from tecgen.frontend.tensors.tensor import Expr, Tensor, is_scalar, mapped, node_of, raise_where
from tecgen.ir import functions as fn
from tecgen.ir.dtypes import FLOAT64, INT64


def _always(_: Any) -> bool:
    return True


class Generated(Iterator[Any]):
    """A generator expression with one ``for``, whose parts a loop can take."""

    def __init__(self, items: Any, element: Any = lambda x: x, test: Any = _always) -> None:
        self.parts = items, element, test
        self._own: Iterator[Any] | None = None

    def __next__(self) -> Any:
        items, element, test = self.parts
        self._own = self._own or (element(x) for x in items if test(x))
        return next(self._own)


def parts_of(iterable: Any) -> tuple[Any, Any, Any]:
    return (iterable if type(iterable) is Generated else Generated(iterable)).parts


def listed(generated: Generated, place: Hashable) -> Any:
    return rewritten(algorithms.listed)(lambda: growable([], place), *generated.parts)


def is_concrete(iterable: Any) -> bool:
    """Whether Python's own function will do."""
    if isinstance(iterable, Tensor | walks.Counted | Growing | Iterator):
        return False
    return not isinstance(iterable, list | tuple) or not is_traced(iterable)


def as_python(x: Any, dtype: Any) -> Any:
    """A traced scalar as the Python number of this dtype."""
    if isinstance(x := walks.as_number(x), Expr):
        return x.astype(dtype)
    if any(size != 1 for size in x.extents) or (x.dtype.kind == "c" and dtype.kind != "c"):
        raise KindError(
            f"{x} cannot be converted to one Python {dtype.name.rstrip('12468')}"
        ).at_users_line()
    own = Tensor(x.node) if isinstance(x, WeakNumber) else x[(0,) * x.ndim] if x.ndim else x
    node = node_of(own.astype(dtype, copy=False))
    return WeakNumber(node) if (known := constants.value_of(node)) is None else known.item()


def is_symbolic(x: Any) -> bool:
    return isinstance(x, Tensor | Expr | Size)


@stands_for(float)
def as_float(*args: Any) -> Any:
    return as_python(args[0], FLOAT64) if args and is_symbolic(args[0]) else float(*args)


@stands_for(complex)
def as_complex(real: Any = 0, *others: Any, **named: Any) -> Any:
    if not any(map(is_symbolic, (real, *others, *named.values()))):
        return complex(real, *others, **named)
    if not others and not named:
        return as_python(real, np.dtype(complex))
    parts = [as_float(x) for x in (real, *others, *named.values())]
    given = (Tensor(x.node) if isinstance(x, WeakNumber) else np.float64(x) for x in parts)
    return WeakNumber(node_of(mapped(fn.COMPLEX, *given)))


@stands_for(int)
def as_int(*args: Any, **kwargs: Any) -> Any:
    if not args or not is_symbolic(x := args[0]):
        return int(*args, **kwargs)
    if not isinstance(x, Tensor):
        return x if isinstance(x, Size) else x.astype(INT64)
    if x.dtype.kind in "biu":
        return walks.as_count(x[(0,) * x.ndim] if x.ndim and x.size == 1 else x)
    if not isinstance(x := as_python(x, FLOAT64), WeakNumber):
        return int(x)
    value = Tensor(x.node)
    raise_where(value != value, OptionError, "cannot convert float NaN to integer")
    raise_where(abs(value) >= 2.0**63, RangeError, "a float is too large for an integer of 64 bits")
    return WeakNumber(node_of(value.astype(INT64)))


@stands_for(operator.index)
def _index(x: Any) -> Any:
    return walks.as_count(x)


@stands_for(bool)
def _bool(x: Any = False) -> Any:
    return truth(x)


@stands_for(Tensor.item)
def _item(x: Tensor, *at: Any) -> Any:
    x = x[at] if len(at) > 1 else x.flat[at[0]] if at else x
    return {"b": truth, "f": as_float, "c": as_complex}.get(x.dtype.kind, as_int)(x)


@stands_for(len)
def _len(x: Any) -> Any:
    if isinstance(x, walks.Counted | Growing):
        return x.length
    return walks.as_count(for_user(x.extents[0])) if isinstance(x, Tensor) and x.ndim else len(x)


stands_for(range)(walks.range_)


def class_of(x: Any) -> type:
    """What it would be undecorated."""
    if isinstance(x, WeakNumber):
        return type(x.dtype.type(0).item())
    if isinstance(x, Tensor):
        return x.dtype.type if is_scalar(x) else np.ndarray
    if isinstance(x, Growing | Appender | Text):
        return str if isinstance(x, Text) else list
    return int if isinstance(x, Size) else range if isinstance(x, walks.Counted) else type(x)


@stands_for(isinstance)
def _isinstance(x: Any, kinds: Any) -> bool:
    if class_of(x) is type(x):
        return isinstance(x, kinds)
    own = kinds if isinstance(kinds, tuple) else getattr(kinds, "__args__", (kinds,))
    return issubclass(class_of(x), kinds) or (Tensor in own and isinstance(x, Tensor))


@stands_for(type)
def _type(*args: Any, **kwargs: Any) -> Any:
    return class_of(*args) if len(args) == 1 else type(*args, **kwargs)


@stands_for(hasattr)
def _hasattr(x: Any, name: str) -> bool:
    if class_of(x) is type(x) or name == "__array_namespace__":
        return hasattr(x, name)
    return hasattr(class_of(x), name)


@stands_for(getattr)
def _getattr(x: Any, name: str, *default: Any) -> Any:
    if default and class_of(x) is not type(x) and not _hasattr(x, name):
        return default[0]
    return getattr(x, name) if class_of(x) is not type(x) else getattr(x, name, *default)


@stands_for(next)
def _next(*args: Any) -> Any:
    note_an_effect("advances an iterator")
    return next(*args)


@stands_for(pow)
def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None or not is_traced((base, exp, mod)):
        return pow(base, exp, mod)
    return rewritten(algorithms.power)(*map(as_int, (base, exp, mod)))


def _of_functools(function: Any) -> Any:
    """What ``singledispatch`` makes must see the class that a tensor stands for."""
    if not hasattr(function, "dispatch") or not hasattr(function, "registry"):
        return function
    return lambda x, *args, **kwargs: callee(function.dispatch(class_of(x)))(x, *args, **kwargs)


PACKAGES["functools"] = _of_functools


@stands_for(sum)
def _sum(iterable: Any, /, start: Any = 0) -> Any:
    if is_concrete(iterable) and not is_traced(start):
        return sum(iterable, start)
    return rewritten(algorithms.total)(*parts_of(iterable), start)


def _extreme(original: Any, *args: Any, key: Any = None, default: Any = NOTHING) -> Any:
    items = args[0] if len(args) == 1 else args
    options = {"key": key} | ({} if default is NOTHING else {"default": default})
    if not args or (is_concrete(items) and key is None):
        return original(*args, **options)
    measure = callee(key) if key else walks.as_number

    def is_better(new: Any, old: Any) -> Any:
        return binary("Lt" if original is min else "Gt", measure(new), measure(old))

    if len(args) == 1:
        return rewritten(algorithms.best)(*parts_of(items), is_better, default)
    return functools.reduce(
        lambda old, new: choice(truth(is_better(new, old)), lambda: new, lambda: old, True), args
    )


stands_for(min)(functools.partial(_extreme, min))
stands_for(max)(functools.partial(_extreme, max))


@stands_for(any)
def _any(iterable: Any) -> Any:
    return (
        any(iterable)
        if is_concrete(iterable)
        else rewritten(algorithms.has)(*parts_of(iterable), True)
    )


@stands_for(all)
def _all(iterable: Any) -> Any:
    if is_concrete(iterable):
        return all(iterable)
    return not_(truth(rewritten(algorithms.has)(*parts_of(iterable), False)))


@stands_for(sorted)
def _sorted(iterable: Any, /, *, key: Any = None, reverse: bool = False) -> list[Any]:
    if isinstance(iterable, Tensor) and iterable.ndim == 1 and key is None:
        _require_an_order(iterable)
        return [*np.sort(iterable)[:: -1 if reverse else 1]]
    items = [*iterable]
    keys = [*map(callee(key), items)] if key else items
    if not is_traced(keys):
        return [items[n] for n in sorted(range(len(items)), key=keys.__getitem__, reverse=reverse)]
    _require_an_order(keys)
    pairs = rewritten(algorithms.in_order)(
        [*zip(keys, items, strict=True)], operator.itemgetter(0), reverse
    )
    return [item for _, item in pairs]


def _require_an_order(keys: Any) -> None:
    """Where Python puts a NaN, and its neighbours, depends on its way of sorting."""
    for x in (x for x in trees.leaves(keys) if isinstance(x, Tensor) and x.dtype.kind == "f"):
        has_nan: Any = np.isnan(Tensor(node_of(x))).any()
        raise_where(has_nan, OptionError, "sorted() met a NaN, which has no order; use np.sort")


def _taking_a_function(original: Callable[..., Any]) -> Callable[..., Any]:
    return lambda function, *args, **kwargs: original(
        function and callee(function), *args, **kwargs
    )


for _original in (map, filter, functools.reduce):
    stands_for(_original)(_taking_a_function(_original))
