"""The rank rule, which every route and the interpreter share.

A singular value counts if it is above ``rcond`` times the largest. Each comparison is in float64,
and works on arrays, tensors and the code generator's values alike.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tecgen.errors import KindError, OptionError
from tecgen.frontend.tensors.tensor import Tensor, as_tensor
from tecgen.ir.dtypes import FLOAT64, is_complex
from tecgen.ops.checks import require_scalar


def checked_rcond(value: Any) -> Any:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise KindError(f"rcond must be a real number or None, not {value!r}")
    if not value >= 0:
        raise OptionError(f"rcond must be 0 or more, not {value}")
    return np.array(float(value))


def cutoff(rcond: Tensor | None, x: Tensor) -> Tensor:
    if rcond is None:
        # Above the noise of a rounded low-rank matrix, yet slow to grow with the number of rows.
        short, long = sorted(x.extents[-2:])
        default = float(np.finfo(x.dtype).eps) * (short + math.sqrt(long))
        return as_tensor(np.float64(default), "rcond")
    require_scalar(rcond, "rcond")
    if is_complex(rcond.dtype):
        raise KindError(f"rcond must be real, not {rcond.dtype}")
    return rcond.astype(FLOAT64)


def counts(value: Any, largest: Any, rcond: Any) -> Any:
    return value > largest * rcond


def proves_full_rank(squares: Any, inverse_squares: Any, rcond: Any) -> Any:
    """From the sums of squares of ``R`` and its inverse, whose product bounds ``cond(R) ** 2``."""
    return squares * inverse_squares * rcond * rcond < 1


def reference(a: Any, rcond: Any, by_column: bool) -> tuple[Any, int]:
    """The pseudo-inverse and the rank, in NumPy."""
    axis = int(a.shape[0] < a.shape[1])
    peak = np.maximum(abs(a.real), abs(a.imag)).max(axis, keepdims=True)
    own = np.linalg.svdvals(a / np.ldexp(0.5, np.frexp(peak)[1]))
    stands = by_column and proves_full_rank(sum(own**2), sum(own**-2), rcond)
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    kept = counts(s, s[0], 0 if stands else rcond)
    return vh.conj().T * np.where(kept, 1 / s, 0) @ u.conj().T, kept.sum()
