"""What the hand-derived gradients share. None builds an m by m temporary for a tall matrix."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tecgen.errors import OptionError
from tecgen.frontend.tensors.tensor import Tensor, mapped, node_of
from tecgen.ir import functions as fn
from tecgen.ir.dtypes import FLOAT32
from tecgen.ir.graph import AnyCotangent, Program, position
from tecgen.ir.index import Var
from tecgen.ir.scalar import Scalar, const
from tecgen.ops import reductions
from tecgen.ops.linalg.matrices import columns, rows, zeros
from tecgen.ops.linalg.ranges import COLUMN, MATRIX, or_nan, peaks

# In units of eps times the largest value: about twice the most by which rounding was seen to part
# two equal values, and to lift a singular value from 0.
_GAP_NOISE, _ZERO_NOISE = 32, 2

Cotangents = Sequence[Tensor | None]


def or_zeros(g: Tensor | None, like: Tensor) -> Tensor:
    return zeros(like.extents, like.dtype) if g is None else g


def nonzeros_by_column(g: Tensor) -> Tensor:
    return reductions.sum((g != 0).astype(FLOAT32), -2)  # type: ignore[no-any-return]


def masked(use: Tensor, x: Tensor) -> Any:
    """``x``, with 0 for NaN where ``use``, which broadcasts, is 0."""
    return mapped(fn.MASKED, use, x)


def uses_extra_columns(g: Tensor, count: int) -> bool:
    """Whether a cotangent may be other than 0 after its first ``count`` columns."""
    from tecgen.transforms.autodiff.scatter import is_zero

    *others, extra = (position(Var(n)) for n in (*g.extents[:-1], g.extents[-1] - count))
    return not is_zero(node_of(g), (*others, extra + count))


def leading_columns(g: Tensor | None, count: int, name: str, advice: str) -> Tensor | None:
    """The cotangent of a square basis, whose other columns must not have been used."""
    if g is None or g.extents[-1] == count:
        return g
    # In forward mode, the other columns get NaN for a tangent.
    if any(isinstance(x, AnyCotangent) for x in Program((), (node_of(g),)).with_constants().inputs):
        return g[..., :count] + math.nan * g[..., count:].sum(axis=-1, keepdims=True)  # type: ignore[no-any-return]
    if uses_extra_columns(g, count):
        raise OptionError(
            f"the columns of {name} after the first {count} are arbitrary, and have no derivative",
            advice,
        )
    return g[..., :count]  # type: ignore[no-any-return]


def skew(x: Any) -> Any:
    return (x - x.mH) * 0.5


def gaps(values: Any) -> Any:
    """``values[j] - values[i]`` for sorted values, or NaN where that may be rounding noise."""

    def gap(right: Scalar, left: Scalar, *ends: Scalar) -> Scalar:
        noise = _GAP_NOISE * float(np.finfo(values.dtype).eps) * fn.MAXIMUM(*map(abs, ends))
        return fn.CORRECTED(abs(right - left) > noise, right - left, const(math.nan, values.dtype))

    return mapped(gap, columns(values), rows(values), values[..., None, :1], values[..., None, -1:])


def resolved(gap: Any, largest: Any) -> Any:
    """``gap``, a sum or a difference of values up to ``largest``, or NaN if it may be noise."""
    return or_nan(abs(gap) > largest * (_GAP_NOISE * float(np.finfo(gap.dtype).eps)), gap)


def is_repeated(values: Any) -> Any:
    """Whether each value is too near another for rounding to tell them apart."""
    gap = resolved(columns(values) - rows(values), peaks(columns(values), MATRIX))
    return nonzeros_by_column(gap != gap) > 1


def unless_phase_matters(g_a: Any, turn: Any, *cotangents: Any) -> Any:
    """``g_a``, or NaN if the function depends on the phase of a vector, which is arbitrary.

    ``turn`` is its slope along the phase of each, and ``cotangents`` are those of the vectors.
    """
    sizes = sum(peaks(g, COLUMN) for g in cotangents)
    matters = abs(columns(turn)) > sizes * float(np.finfo(turn.dtype).eps) ** 0.25
    return nan_if_any(matters, g_a)


def nan_if_any(fails: Any, g_a: Any) -> Any:
    """``g_a``, or NaN for a matrix with a column that ``fails``; in forward mode too."""
    is_sound = nonzeros_by_column(fails.mT)[..., None] == 0
    return g_a * or_nan(is_sound, np.finfo(g_a.dtype).dtype.type(1))


def over_singular_values(x: Tensor, s: Any, largest: Any) -> Any:
    """``x / s``, or NaN where ``s`` may be a rounded 0 and ``x`` is not 0."""

    def quotient(x: Scalar, s: Scalar, largest: Scalar) -> Scalar:
        # As a product, the NaN reaches forward mode too.
        return fn.CORRECTED(s > noise * largest, x / s, fn.MASKED(x, x * math.nan))

    noise = float(np.finfo(s.dtype).eps) * _ZERO_NOISE
    return mapped(quotient, x, s, largest)
