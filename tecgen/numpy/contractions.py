"""Products of tensors."""

import functools
import itertools
import operator
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tecgen.errors import OptionError, ShapeError
from tecgen.frontend.tensors.notation import compute, element_of, fold, reduce_axis
from tecgen.frontend.tensors.shapes import as_tuple, several_axes
from tecgen.frontend.tensors.tensor import Tensor, derived, node_of, turned
from tecgen.ir import index as ix
from tecgen.ir.dtypes import BOOL, INT64, working
from tecgen.ir.scalar import Reducer
from tecgen.numpy.conversion import as_operand
from tecgen.numpy.registry import implements
from tecgen.ops import products

# NumPy's search for the best order takes factorial time.
_MAX_SEARCHED = 5


def _as_numbers(product: Any, x: Tensor, y: Tensor, dtype: Any = None) -> Any:
    wanted = np.result_type(x.dtype, y.dtype) if dtype is None else np.dtype(dtype)
    return product(*(v.astype(INT64 if wanted == BOOL else wanted) for v in (x, y))).astype(wanted)


@implements(np.matmul, np.linalg.matmul)
def matmul(x1: Tensor, x2: Tensor, /, out: Any = None, *, dtype: Any = None) -> Any:
    return _as_numbers(products.matmul, x1, x2, dtype)


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(x1: Tensor, x2: Tensor, /, out: Any = None, *, axis: int = -1) -> Any:
    return _as_numbers(lambda x, y: products.vecdot(x, y, axis), x1, x2)


# NumPy has these two from 2.2 on.
@implements(getattr(np, "matvec", "matvec"))
def matvec(x1: Tensor, x2: Tensor, /, out: Any = None) -> Any:
    return matmul(x1, x2[..., None])[..., 0]


@implements(getattr(np, "vecmat", "vecmat"))
def vecmat(x1: Tensor, x2: Tensor, /, out: Any = None) -> Any:
    return matmul(x1.conj()[..., None, :], x2)[..., 0, :]


@implements()
def dot(a: Tensor, b: Tensor, out: Any = None) -> Any:
    if not a.ndim or not b.ndim:
        return a * b
    return matmul(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@implements()
def vdot(a: Tensor, b: Tensor, /) -> Any:
    return vecdot(a.ravel(), b.ravel())


@implements()
def inner(a: Tensor, b: Tensor, /) -> Any:
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


@implements(np.outer, np.linalg.outer)
def outer(a: Tensor, b: Tensor, out: Any = None) -> Any:
    return a.ravel()[:, None] * b.ravel()


@implements()
def kron(a: Tensor, b: Tensor) -> Any:
    ndim, every = max(a.ndim, b.ndim), slice(None)
    x, y = (v[(*[None] * (ndim - v.ndim), ...)] for v in (a, b))
    blocks = x[(*(every, None) * ndim, ...)] * y[(*(None, every) * ndim, ...)]
    return blocks.reshape([*map(operator.mul, x.extents, y.extents)])


@implements()
def cross(
    a: Tensor, b: Tensor, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None
) -> Any:
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    x, y = np.moveaxis(a, axisa, -1), np.moveaxis(b, axisb, -1)
    if x.extents[-1] == y.extents[-1] == 2:
        return x[..., 0] * y[..., 1] - x[..., 1] * y[..., 0]
    if (x.extents[-1], y.extents[-1]) in ((2, 3), (3, 2)):  # a zero times infinity would be NaN
        (x0, x1, *x2), (y0, y1, *y2) = (np.moveaxis(v, -1, 0) for v in (x, y))
        plane = (x1 * y2[0], -(x0 * y2[0])) if y2 else (-(x2[0] * y1), x2[0] * y0)
        return np.stack([*plane, x0 * y1 - x1 * y0], axisc)
    return np.moveaxis(products.cross(x, y, -1), -1, axisc)


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Tensor, b: Tensor, axes: Any = 2) -> Any:
    is_count = not isinstance(axes, list | tuple) and not np.ndim(axes)
    pairs = ([*range(-axes, 0)], [*range(axes)]) if is_count else axes
    left, right = (
        several_axes([*as_tuple(own)], x.ndim, "axes") for own, x in zip(pairs, (a, b), strict=True)
    )
    if [a.extents[n] for n in left] != [b.extents[n] for n in right]:
        raise ShapeError(f"the axes {left} of {a} do not match the axes {right} of {b}")
    names = [left[right.index(n)] if n in right else a.ndim + n for n in range(b.ndim)]
    kept = [name for name in (*range(a.ndim), *names) if name not in left]
    return _contracted([_Factor(a, [*range(a.ndim)]), _Factor(b, names)], kept)


class _Factor(NamedTuple):
    tensor: Tensor
    names: list[Any]


@implements(own=True)
def einsum(*operands: Any, out: Any = None, dtype: Any = None, optimize: Any = None) -> Any:
    """Whatever ``optimize`` is, the factors are contracted in pairs, in a cheap order."""
    formula, given = (
        (operands[0], operands[1:]) if isinstance(operands[0], str) else _as_text(operands)
    )
    tensors = [*map(as_operand, given)]
    left, arrow, right = formula.replace(" ", "").partition("->")
    if len(terms := left.split(",")) != len(tensors):
        raise OptionError(f"{formula!r} has {len(terms)} operands, but {len(tensors)} were given")
    factors = [_Factor(x, _names(term, x.ndim)) for x, term in zip(tensors, terms, strict=True)]
    every = [name for factor in factors for name in factor.names]
    spread = sorted({name for name in every if isinstance(name, int)})
    lone = sorted(name for name in every if isinstance(name, str) and every.count(name) == 1)
    kept = _names(right, len(right.replace("...", "")) + len(spread)) if arrow else [*spread, *lone]
    if len(set(kept)) < len(kept) or not set(kept) <= set(every):
        raise OptionError(
            f"each axis of the result of {formula!r} must be named once, and be an operand's"
        )
    if len(factors) == 1 and kept and set(every) == set(kept) and out is None:
        return _view(factors[0], kept)  # for which NumPy ignores dtype=
    if dtype is not None:
        factors = [_Factor(x.astype(dtype, casting="safe"), names) for x, names in factors]
    return Tensor(node_of(_contracted(factors, kept)))  # in whatever order suits the operands


def _as_text(operands: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    def text(numbers: Sequence[Any]) -> str:
        letters = string.ascii_uppercase + string.ascii_lowercase
        return "".join("..." if n is Ellipsis else letters[n] for n in numbers)

    pairs = len(operands) // 2 * 2
    result = "".join(f"->{text(numbers)}" for numbers in operands[pairs:])
    return ",".join(map(text, operands[1:pairs:2])) + result, operands[:pairs:2]


def _names(term: str, ndim: int) -> list[Any]:
    """Letters, and for the axes of an ellipsis their places from its end."""
    front, dots, back = term.partition("...")
    spread = ndim - len(front + back)
    if not set(front + back) <= set(string.ascii_letters) or spread < 0 or (spread and not dots):
        raise OptionError(f"{term!r} does not name {ndim} axes")
    return [*front, *range(-spread, 0), *back]


def _view(factor: _Factor, kept: list[Any]) -> Tensor:
    """A transpose, or a diagonal, which NumPy lets one write to."""
    x, names = factor
    if len(names) == len(kept):
        return turned(x, [*map(names.index, kept)])

    def put(new: Tensor) -> Tensor:
        whole, lines = x.copy(), np.ix_(*map(range, new.extents))
        whole[tuple(lines[kept.index(name)] for name in names)] = new
        return whole

    return derived(x, lambda current: _contracted([_Factor(current, names)], kept), put)


def _contracted(factors: list[_Factor], kept: list[Any]) -> Tensor:
    dtype = np.result_type(*(x.dtype for x, _ in factors))
    lengths: dict[Any, Any] = {}
    for x, names in factors:
        for name, length in zip(names, x.extents, strict=True):
            if lengths.setdefault(name, length) not in (1, length) and length != 1:
                raise ShapeError(f"the axis {name!r} has the lengths {lengths[name]} and {length}")
            lengths[name] = lengths[name] if length == 1 else length
    factors = [
        _Factor(x.astype(INT64 if dtype == BOOL else working(dtype)), own) for x, own in factors
    ]
    for step in _order(factors, kept, lengths):
        taken = [factors.pop(n) for n in sorted(step, reverse=True)][::-1]
        needed = {*kept, *(name for _, names in factors for name in names)}
        present = dict.fromkeys(name for _, names in taken for name in names)
        names = [name for name in present if name in needed] if factors else kept
        factors.append(_product(taken, names, lengths))
    return factors[0].tensor.astype(dtype)


def _order(factors: list[_Factor], kept: list[Any], lengths: dict[Any, Any]) -> list[Any]:
    if len(factors) <= 2:
        return [range(len(factors))]
    numbers = {name: number for number, name in enumerate(lengths)}
    operands: list[Any] = []
    for _, names in factors:
        shape = [max(ix.estimate(lengths[name]), 1) for name in names]
        operands += np.broadcast_to(0.0, shape), [*map(numbers.get, names)]
    search = "optimal" if len(factors) <= _MAX_SEARCHED else "greedy"
    path: list[Any] = np.einsum_path(
        *operands, [*map(numbers.get, kept)], optimize=(search, 2**62)
    )[0]
    return path[1:]


def _product(factors: list[_Factor], kept: list[Any], lengths: dict[Any, Any]) -> _Factor:
    if len(factors) == 2:
        factors = _with_one_summed_axis(factors, kept, lengths)
    present = dict.fromkeys(name for _, names in factors for name in names)
    summed = {name: reduce_axis(lengths[name]) for name in present if name not in kept}

    def element(*at: Any) -> Any:
        places = dict(zip(kept, at, strict=True)) | summed
        term = functools.reduce(
            operator.mul, (element_of(x, [*map(places.get, own)]) for x, own in factors)
        )
        return fold(Reducer.SUM, term, [*summed.values()]) if summed else term

    return _Factor(compute([lengths[name] for name in kept], element), kept)


def _with_one_summed_axis(
    pair: list[_Factor], kept: list[Any], lengths: dict[Any, Any]
) -> list[_Factor]:
    """So that the schedules see a matrix product. What only one factor has is summed first."""
    shared = [
        name for name in dict.fromkeys(pair[0].names) if name in pair[1].names and name not in kept
    ]
    needs_merging = len(shared) > 1 and all(set(names) & set(kept) for _, names in pair)
    lengths[merged := tuple(shared)] = ix.product([lengths[name] for name in shared])
    result = []
    for factor in pair:
        own = [name for name in dict.fromkeys(factor.names) if name in kept]
        if needs_merging or not set(factor.names) <= {*kept, *shared}:
            factor = _product([factor], [*own, *shared], lengths)
        if needs_merging:
            factor = _Factor(
                factor.tensor.reshape([lengths[n] for n in (*own, merged)]), [*own, merged]
            )
        result.append(factor)
    return result


@implements(np.linalg.multi_dot)
def multi_dot(arrays: list[Tensor], *, out: Any = None) -> Tensor:
    ranks = [x.ndim for x in arrays]
    if len(ranks) < 2 or {*ranks} - {1, 2} or 1 in ranks[1:-1]:
        raise ShapeError("it takes two arrays or more, all matrices but the first and the last")
    factors = [_Factor(x, [n, n + 1]) for n, x in enumerate(arrays)]
    factors[0], factors[-1] = (
        _Factor(arrays[0], factors[0].names[-arrays[0].ndim :]),
        _Factor(arrays[-1], factors[-1].names[: arrays[-1].ndim]),
    )
    for (x, _), (y, _) in itertools.pairwise(factors):
        if x.extents[-1] != y.extents[0]:
            raise ShapeError(f"{x} and {y} cannot be multiplied")
    return _contracted(factors, factors[0].names[:-1] + factors[-1].names[1:])
