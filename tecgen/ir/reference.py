"""What each primitive means, one matrix at a time, in NumPy. Part of the interpreter."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tecgen.ir.dtypes import is_integer, widest
from tecgen.ir.graph import Primitive

Array: TypeAlias = NDArray[Any]


def run(
    primitive: Primitive, operands: Sequence[Array], shapes: Sequence[tuple[int, ...]]
) -> list[Array]:
    results = [
        np.full(shape, 0 if is_integer(form.dtype) else np.nan, form.dtype)
        for shape, form in zip(shapes, primitive.forms, strict=True)
    ]
    batches = [a.shape[: a.ndim - core] for a, core in zip(operands, primitive.cores, strict=True)]
    for at in np.ndindex(max(batches, key=len)):
        problem = [
            array[at[: len(batch)]].astype(widest(array.dtype))
            for array, batch in zip(operands, batches, strict=True)
        ]
        if np.isfinite(problem[0]).all():
            values = _MEANINGS[primitive.kind](*problem, **primitive.options)
            for result, form, value in zip(results, primitive.forms, values, strict=True):
                result[at[: result.ndim - form.core]] = value
    return results


def _svd(a: Array, *, full: bool) -> Sequence[Any]:
    return np.linalg.svd(a, full_matrices=full)


def _qr(a: Array, *, mode: Any) -> Sequence[Any]:
    return [np.linalg.qr(a, "r")] if mode == "r" else np.linalg.qr(a, mode)


def _cutoff(a: Array, rcond: Array, by_column: bool) -> Array:
    lengths = np.linalg.norm(a, axis=int(a.shape[0] < a.shape[1]), keepdims=True)
    stands = by_column and lengths.all() and np.linalg.cond(a / lengths) * rcond < 1
    return np.zeros(()) if stands else rcond


def _lstsq(a: Array, y: Array, rcond: Array, *, by_column: bool, values: bool) -> Sequence[Any]:
    singular, cutoff = np.linalg.svdvals(a), _cutoff(a, rcond, by_column)
    rank = np.sum(singular > cutoff * singular[0])
    solution = np.linalg.pinv(a, cutoff) @ _finite_columns(y)
    residuals = (abs(a @ solution - y) ** 2).sum(0)
    return [solution, residuals, rank, *([singular] if values else [])]


def _solve(a: Array, y: Array) -> Sequence[Any]:
    try:
        return [np.linalg.solve(a, _finite_columns(y))]
    except np.linalg.LinAlgError:
        return [np.nan]


def _finite_columns(y: Array) -> Array:
    return np.where(np.isfinite(y).all(0), y, np.nan)


_MEANINGS: dict[str, Callable[..., Sequence[Any]]] = {
    "svd": _svd,
    "svdvals": lambda a: [np.linalg.svdvals(a)],
    "qr": _qr,
    "eigh": np.linalg.eigh,
    "pinv": lambda a, rcond, by_column: [np.linalg.pinv(a, _cutoff(a, rcond, by_column))],
    "lstsq": _lstsq,
    "solve": _solve,
    "det": lambda a: [np.linalg.det(a)],
}
