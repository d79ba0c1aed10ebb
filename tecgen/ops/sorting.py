"""Stable sorting and searching along the last axis. NaN comes after every number."""

from typing import Any

import numpy as np

from tecgen.codegen.hints import Array, SerialProblem, StageBuilder
from tecgen.errors import KindError
from tecgen.frontend.tensors.notation import element_of, fold, reduce_axis, unchecked
from tecgen.frontend.tensors.tensor import Expr, Tensor
from tecgen.ir.dtypes import BOOL, BYTE, INT32, INT64, is_complex, working
from tecgen.ir.index import Index, minimum
from tecgen.ir.scalar import Reducer, const
from tecgen.ops.elementwise import where
from tecgen.ops.primitives import NOT_NEEDED, SerialFunction

# Up to this length, counting the elements before each one is quicker, and runs in lanes.
_MAX_COUNTED = 24
# Steps of a binary search on an axis whose length is not known.
_MOST_HALVINGS = 44


def _precedes(a: Any, b: Any) -> Any:
    return (a < b) | ((a == a) & (b != b)) if a.dtype.kind in "fc" else a < b


def order_of(x: Tensor) -> Tensor:
    """The indices that sort the last axis."""
    if is_complex(x.dtype):
        raise KindError(f"{x.dtype} numbers have no order", "Use abs(x) or x.real.")
    x, n = x.astype(BYTE if x.dtype == BOOL else working(x.dtype)), x.extents[-1]
    if not isinstance(n, int) or n > _MAX_COUNTED:
        return MERGE_SORT(x)[0]

    def rank(*at: Any) -> Any:
        k = reduce_axis(n)
        own, other = x[at], x[*at[:-1], k]
        is_before = where(k < at[-1], ~_precedes(own, other), _precedes(other, own))
        return fold(Reducer.SUM, is_before.astype(INT32), k)

    def holder(*at: Any) -> Any:
        k = reduce_axis(n)
        is_here = ranks[*at[:-1], k] == at[-1].astype(INT32)
        return fold(Reducer.SUM, where(is_here, k.astype(INT32), 0), k).astype(INT64)

    ranks = unchecked(x.extents, rank)
    return unchecked(x.extents, holder)


def in_order(x: Tensor, order: Tensor) -> Tensor:
    return unchecked(order.extents, lambda *at: x[*at[:-1], order[at]])


def places_in(ascending: Tensor, values: Tensor, after_equals: bool) -> Tensor:
    """Where each value would go in a sorted vector. The search has no branch, so it is SIMD."""
    n = ascending.extents[0]
    halvings = n.bit_length() if isinstance(n, int) else _MOST_HALVINGS
    length = np.array(n, INT64) if isinstance(n, int) else n

    def element(*at: Any) -> Any:
        value, passed = element_of(values, at), Expr(const(0, INT64))
        for step in (1 << level for level in reversed(range(halvings))):
            probe = ascending[passed + (step - 1)]
            is_after = ~_precedes(value, probe) if after_equals else _precedes(probe, value)
            passed = where(is_after & (passed + step <= length), passed + step, passed)
        return passed

    return unchecked(values.extents, element)


def _merge_sort(problem: SerialProblem) -> None:
    """Runs double in length, from one pair of arrays into the other and back."""
    k, (order, spare_order, keys, spare_keys) = problem.k, problem.results
    for i in k.loop(n := order.shape[0]):
        keys[i], order[i] = problem.operands[0](i), k.number(i)
    run = k.variable(k.number(1))
    going = k.variable(run.value < k.number(n))
    with k.repeat(going):
        length = k.as_index(run.value)
        _merge_runs(k, (keys, order), (spare_keys, spare_order), length)
        _merge_runs(k, (spare_keys, spare_order), (keys, order), 2 * length)
        run.value = run.value * 4
        going.value = run.value < k.number(n)


def _merge_runs(
    k: StageBuilder, source: tuple[Array, Array], target: tuple[Array, Array], length: Index
) -> None:
    keys, n = source[0], source[0].shape[0]
    for pair in k.loop(k.let((n + 2 * length - 1) // (2 * length))):
        start = k.let(pair * 2 * length)
        middle, stop = (k.let(minimum(start + count * length, n)) for count in (1, 2))
        left, right = k.variable(k.number(start)), k.variable(k.number(middle))
        for place in k.loop(start, stop):
            i, j = left.value, right.value
            a, b = (keys[k.as_index(x.minimum(k.number(stop - 1)))] for x in (i, j))
            is_less = (b < a) | (a.is_nan() & ~b.is_nan())
            takes_right = (j < k.number(stop)) & (is_less | (i >= k.number(middle)))
            taken = k.as_index(takes_right.select(j, i))
            for to, of in zip(target, source, strict=True):
                to[place] = of[taken]
            step = takes_right.cast(INT64)
            left.value, right.value = i + 1 - step, j + step


def _reference(x: Any) -> list[Any]:
    return [np.argsort(x, kind="stable"), 0, 0, 0]


# All results but the first are its workspace.
MERGE_SORT = SerialFunction(
    "merge_sort", axis_names=("n",) * 5, dtypes=lambda dtype: [INT64, INT64, dtype, dtype],
    serial=_merge_sort, reference=_reference, pullback=NOT_NEEDED,
)  # fmt: skip
