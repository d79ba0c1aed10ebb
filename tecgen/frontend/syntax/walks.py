"""What a ``for`` can walk by a counter: ranges, arrays, and ``zip`` and its kin of those."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tecgen.errors import KindError, OptionError
from tecgen.frontend.syntax.growing import Growing
from tecgen.frontend.syntax.values import RANGES
from tecgen.frontend.tensors import constants
from tecgen.frontend.tensors.numbers import ANY_INTEGER, WeakNumber, limits_of, of_size
from tecgen.frontend.tensors.sizes import Size, as_index, for_user
from tecgen.frontend.tensors.tensor import Tensor, as_array, mapped, node_of, raise_where
from tecgen.ir import functions as fn, index as ix
from tecgen.ir.dtypes import INT64
from tecgen.transforms.moving import moves

MAX_STEPS = 1 << 50  # no loop lives to take more


class Counted:
    """``item(k)`` for each ``k`` below ``length``: an integer, a size, or a number from data.

    ``k`` is an integer, or a number that is below the length's upper limit for every item.
    """

    def __init__(self, length: Any, item: Callable[[Any], Any], length_now: Any = None) -> None:
        """``length_now`` gives the length of what may grow while it is walked."""
        self.length, self.item, self.length_now = as_count(length), item, length_now

    def __iter__(self) -> Iterator[Any]:
        if not isinstance(self.length, int):
            advice = "Walk it with a for statement, or with sum, min, max, any or all."
            raise KindError("data decide the length of this range", advice).at_users_line()
        return map(self.item, range(self.length))

    def __reversed__(self) -> Any:
        return Counted(self.length, lambda k: self.item(_at_least_0(self.length - 1 - k)))


def as_count(value: Any) -> Any:
    """An integer as Python's own: concrete, a run-time size, or a number from data."""
    if isinstance(value, Size | ix.Term):
        return of_size(as_index(value)) if moves(as_index(value)) else for_user(as_index(value))
    if not isinstance(value, Tensor):
        return operator.index(value)
    if value.extents or value.dtype.kind not in "iub":
        raise KindError(f"{value} cannot be interpreted as an integer").at_users_line()
    node = value.node if isinstance(value, WeakNumber) else node_of(value)
    if (known := constants.value_of(node)) is not None:
        return int(known)
    if isinstance(value, WeakNumber):
        return WeakNumber(node_of(Tensor(value.node).astype(INT64, copy=False)), value.limits)
    wide = value.astype(INT64)
    if value.dtype == np.uint64:
        raise_where(wide < 0, OverflowError, "an integer does not fit in int64")
    ends = np.iinfo(value.dtype if value.dtype.kind != "b" else np.uint8)
    return WeakNumber(node_of(wide), (ends.min, min(ends.max, (1 << 63) - 1)))


def as_number(count: Any) -> Any:
    return of_size(count.index) if isinstance(count, Size) else count


def clamped(number: Any, low: int, high: int) -> Any:
    if not isinstance(number := as_number(number), WeakNumber):
        return min(max(number, low), high)
    (least, most), x = number.limits, Tensor(number.node)
    x = mapped(lambda k: fn.MINIMUM(k, high), x) if most > high else x
    x = mapped(lambda k: fn.MAXIMUM(k, low), x) if least < low else x
    return WeakNumber(node_of(x), (min(max(least, low), high), min(max(most, low), high)))


def _at_least_0(number: Any) -> Any:
    return clamped(number, 0, MAX_STEPS)


def _unchecked(function: Callable[..., Any], limits: tuple[int, int], *numbers: Any) -> Any:
    """For arithmetic that cannot overflow for an item that takes a step."""
    given = [Tensor(x.node) if isinstance(x, WeakNumber) else x for x in map(as_number, numbers)]
    found = function(*given)
    return WeakNumber(node_of(found), limits) if isinstance(found, Tensor) else found


def range_(*bounds: Any) -> Any:
    given = [*map(as_count, bounds)]
    if all(isinstance(x, int) for x in given) or len(given) > 3:
        return range(*given)
    start, stop, step = (0, *given, 1) if len(given) == 1 else (*given, 1)[:3]
    if not isinstance(step, int):
        raise_where(
            Tensor((as_number(step) == 0).node), OptionError, "range() arg 3 must not be zero"
        )
    elif not step:
        raise ValueError("range() arg 3 must not be zero")
    if isinstance(step, int) and not any(isinstance(x, Tensor) for x in given):
        span = (as_index(stop) - as_index(start)) * (1 if step > 0 else -1)
        length = ix.ceil_div(ix.maximum(span, 0), abs(step))
    else:
        length = _traced_length(start, stop, step)
    (first, last), (low, high) = limits_of(start), limits_of(stop)
    rises, falls = limits_of(step)[1] > 0, limits_of(step)[0] < 0
    least = min([first] * rises + [low + 1] * falls, default=0)
    most = max([high - 1] * rises + [last] * falls + [least])
    is_exact = isinstance(start, int) and isinstance(step, int)

    def item(k: Any) -> Any:
        if is_exact:
            return start + k * step if step != 1 else start + k if start else k
        return clamped(
            _unchecked(lambda a, s, n: a + n * s, ANY_INTEGER, start, step, k), least, most
        )

    made = _TracedRange(length, item)
    made.start, made.stop, made.step = start, stop, step
    return made


class _TracedRange(Counted):
    start: Any
    stop: Any
    step: Any


RANGES.update(dict.fromkeys((range, _TracedRange), range_))


def _traced_length(start: Any, stop: Any, step: Any) -> Any:
    (first, last), (low, high) = limits_of(start), limits_of(stop)
    ends = limits_of(step)
    reach = max(high - first if ends[1] > 0 else 0, last - low if ends[0] < 0 else 0, 0)

    def count(a: Any, b: Any, s: Any) -> Any:
        return (b - a) * s if isinstance(s, int) and abs(s) == 1 else -((a - b) // s)

    most = -(-reach // abs(step)) if isinstance(step, int) else reach
    return clamped(_unchecked(count, ANY_INTEGER, start, stop, step), 0, min(most, MAX_STEPS))


def counted(iterable: Any) -> Counted | None:
    if isinstance(iterable, Counted):
        return iterable
    if isinstance(iterable, Growing):
        return Counted(iterable.length, iterable.__getitem__, lambda: iterable.length)
    if isinstance(iterable, range):
        start, step = iterable.start, iterable.step
        length = max(-((start - iterable.stop) // step), 0)
        return Counted(length, lambda k: start + k * step if (start, step) != (0, 1) else k)
    if isinstance(iterable, Tensor) and iterable.ndim:
        return Counted(iterable.extents[0], iterable.__getitem__)
    if type(iterable) is np.ndarray and iterable.ndim and iterable.dtype.kind in "biufc":
        return Counted(
            len(iterable),
            lambda k: (iterable if type(k) is int else as_array(iterable, "an array"))[k],
        )
    return None


def _enumerate(iterable: Any, start: Any = 0) -> Any:
    if (own := counted(iterable)) is None:
        return enumerate(iterable, start)
    first = as_number(as_count(start))
    return Counted(own.length, lambda k: (first + k, own.item(k)), own.length_now)


def _zip(*iterables: Any, strict: bool = False) -> Any:
    parts = [x for x in map(counted, iterables) if x]
    lengths = [as_index(x.length) for x in parts]
    is_fixed = not any(isinstance(n, Tensor) for n in lengths)
    if (
        not parts
        or len(parts) < len(iterables)
        or (strict and not (is_fixed and len({*lengths}) == 1))
    ):
        return zip(*iterables, strict=strict)
    length = functools.reduce(ix.minimum if is_fixed else _lesser, lengths)

    def length_now() -> Any:
        return functools.reduce(
            _lesser, (x.length_now() if x.length_now else x.length for x in parts)
        )

    may_grow = any(x.length_now for x in parts)
    return Counted(
        length, lambda k: tuple(x.item(k) for x in parts), length_now if may_grow else None
    )


def _lesser(a: Any, b: Any) -> Any:
    limits = 0, min(limits_of(a)[1], limits_of(b)[1])
    return _unchecked(np.minimum, limits, for_user(a), for_user(b))


def _reversed(sequence: Any) -> Any:
    return reversed(sequence if (own := counted(sequence)) is None else own)


def _product(*iterables: Any, repeat: int = 1) -> Any:
    parts = [counted(x) for x in iterables] * repeat
    if any(
        not isinstance(x, range) for x in iterables
    ):  # it reads its arrays before the first step
        return itertools.product(*iterables, repeat=repeat)
    lengths = [x.length for x in parts if x]

    def item(k: Any) -> Any:
        places = (k // math.prod(lengths[n + 1 :]) % length for n, length in enumerate(lengths))
        return tuple(x.item(place) for x, place in zip(parts, places, strict=True) if x)

    return Counted(math.prod(lengths), item)


def _ndindex(*shape: Any) -> Any:
    return _product(
        *map(range, shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape)
    )


def _ndenumerate(array: Any) -> Any:
    if not isinstance(array, Tensor):
        return np.ndenumerate(array)
    places = _ndindex(array.shape)
    return Counted(places.length, lambda k: (at := places.item(k), array[at]))


def _count(start: Any = 0, step: Any = 1) -> Any:
    if not isinstance(start, int) or not isinstance(step, int):
        return itertools.count(start, step)
    return Counted(MAX_STEPS, lambda k: start + k * step)


WALKERS: dict[int, Callable[..., Any]] = {
    id(enumerate): _enumerate,
    id(zip): _zip,
    id(reversed): _reversed,
    id(itertools.product): _product,
    id(itertools.count): _count,
    id(np.ndindex): _ndindex,
    id(np.ndenumerate): _ndenumerate,
}
