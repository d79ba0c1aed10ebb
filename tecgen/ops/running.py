"""Running sums and products. Floats are accumulated in double precision."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from tecgen.codegen.hints import SerialProblem
from tecgen.codegen.loops import Span
from tecgen.frontend.tensors.notation import compute, unchecked
from tecgen.frontend.tensors.tensor import Tensor, mapped
from tecgen.ir.dtypes import BOOL, BYTE, is_integer, widest, working
from tecgen.ir.functions import FIXED, MASKED
from tecgen.ir.index import product
from tecgen.ir.scalar import Reducer, identity
from tecgen.ops.elementwise import where
from tecgen.ops.primitives import NOT_NEEDED, SerialFunction


def running(function: SerialFunction, x: Tensor, axis: int) -> Tensor:
    columns = x.astype(working(x.dtype)).reshape(
        (*x.extents[: axis + 1], product(x.extents[axis + 1 :]))
    )
    return function(columns)[0].reshape(x.extents).astype(x.dtype)


def running_extreme(x: Tensor, axis: int, is_maximum: bool) -> Tensor:
    """The largest or the smallest so far. It is read from ``x``, and so has a gradient."""
    numbers = x.astype(BYTE) if x.dtype == BOOL else x
    keys = numbers if is_maximum else ~numbers if is_integer(numbers.dtype) else -numbers
    peaks = running(_RUNNING_MAXIMUM, mapped(FIXED, keys) if keys.dtype.kind == "f" else keys, axis)
    is_peak = (keys == peaks) | (keys != keys)
    places = running(
        _RUNNING_MAXIMUM, compute(x.extents, lambda *at: where(is_peak[at], at[axis], 0)), axis
    )
    return unchecked(x.extents, lambda *at: x[*at[:axis], places[at], *at[axis + 1 :]])


def _accumulating(start: float | None, step: Any) -> Any:
    def serial(problem: SerialProblem) -> None:
        k, (out,) = problem.k, problem.results
        dtype = out.dtype if is_integer(out.dtype) else widest(out.dtype)
        for j in problem.along(out.shape[1], vectors=2):
            # Adding to -0.0 changes no number, where adding to 0.0 would change one.
            number = identity(Reducer.MAX, dtype) if start is None else start
            first = k.constant(complex(number, -0.0) if dtype.kind == "c" else number, dtype)
            total = k.variable(first.broadcast(problem.lanes_at(j)))
            # With range and digits to spare, a pair is added first, which halves the waiting.
            in_pairs = step is operator.add and dtype != out.dtype
            for start_row, count in k.chunks(Span.whole(out.shape[0]), 1 + in_pairs):
                rows = [
                    [x(start_row + n, j).cast(dtype) for x in problem.operands]
                    for n in range(count)
                ]
                if count == 2:
                    out[start_row, j] = (total.value + rows[0][0]).cast(out.dtype)
                    rows = [[rows[0][0] + rows[1][0]]]
                total.value = step(total.value, *rows[0])
                out[start_row + count - 1, j] = total.value.cast(out.dtype)

    return serial


def _backwards(function: SerialFunction, *operands: Any) -> Any:
    return function(*(x[..., ::-1, :] for x in operands))[0][..., ::-1, :]


def _shifted(x: Any, step: int, edge: float) -> Any:
    """In each row the next, or the one before, and ``edge`` where there is none."""

    def element(*at: Any) -> Any:
        i = at[-2] + step
        return where((i >= 0) & (i < x.extents[-2]), x[*at[:-2], i, at[-1]], edge)

    return compute(x.extents, element)


def _recurrence_pullback(g: Sequence[Any], y: Sequence[Any], a: Any, _: Any) -> list[Any]:
    """Nothing is divided, so zeros are exact."""
    carried = _backwards(RECURRENCE, _shifted(a, 1, 0).conj(), g[0])
    return [mapped(MASKED, carried, carried * _shifted(y[0], -1, 0).conj()), carried]


def _product_pullback(g: Sequence[Any], y: Sequence[Any], x: Any) -> list[Any]:
    carried = _backwards(RECURRENCE, _shifted(x, 1, 0).conj(), g[0])
    return [mapped(MASKED, carried, carried * _shifted(y[0], -1, 1).conj())]


def _recurrence_reference(a: Any, b: Any) -> list[Any]:
    y = b.copy()
    for i in range(1, len(y)):
        y[i] += np.where(y[i - 1] == 0, 0, a[i] * y[i - 1])
    return [y]


CUMSUM: SerialFunction = SerialFunction(
    "running_sum", axis_names=("nm", "nm"), reference=lambda x: [x.cumsum(0)], is_oblivious=True,
    serial=_accumulating(-0.0, operator.add), only_adds=True,
    pullback=lambda g, *_: [_backwards(CUMSUM, g[0])],
)  # fmt: skip
CUMPROD = SerialFunction(
    "running_product", axis_names=("nm", "nm"), reference=lambda x: [x.cumprod(0)],
    serial=_accumulating(1, operator.mul), is_oblivious=True,
    pullback=_product_pullback,
)  # fmt: skip
_RUNNING_MAXIMUM = SerialFunction(
    "running_maximum", axis_names=("nm", "nm"), reference=lambda x: [np.maximum.accumulate(x)],
    serial=_accumulating(None, lambda peak, x: peak.maximum(x)), is_oblivious=True,
    pullback=NOT_NEEDED,
)  # fmt: skip
# y[i] = a[i] * y[i - 1] + b[i], from 0. A factor of a zero is not used, and so poisons nothing.
RECURRENCE = SerialFunction(
    "recurrence", axis_names=("nm", "nm", "nm"), reference=_recurrence_reference,
    serial=_accumulating(0, lambda y, a, b: y.equals(0).select(b, a * y + b)), is_oblivious=True,
    pullback=_recurrence_pullback,
)  # fmt: skip
