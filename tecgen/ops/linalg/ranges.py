"""Exact scaling of tensors by powers of two. An exponent is a float64, and has no gradient."""

import math
from typing import Any

from tecgen.frontend.tensors.tensor import Tensor, mapped
from tecgen.ir import functions as fn
from tecgen.ir.dtypes import is_complex, widest
from tecgen.ops import reductions
from tecgen.ops.elementwise import maximum, where

MATRIX, COLUMN = (-2, -1), -2


def exponent_of(size: Tensor) -> Any:
    """``floor(log2(size))``, and 0 for 0, infinity and NaN."""
    return mapped(fn.exponent, size)


def scaled(x: Tensor, exponent: Tensor) -> Any:
    """``x * 2 ** exponent``, which broadcast."""
    return mapped(fn.scaled, x.astype(widest(x.dtype)), exponent).astype(x.dtype)


def peaks(x: Any, axis: Any) -> Any:
    """The largest magnitude of any part, with the axes kept."""
    size = maximum(abs(x.real), abs(x.imag)) if is_complex(x.dtype) else abs(x)
    return reductions.max(size, axis, keepdims=True)


def normalized(x: Any, axis: Any, power: int = 0) -> tuple[Any, Any, Any]:
    """``x`` scaled along ``axis``, the exponents taken out, and where it is finite.

    Its peak is then about ``2 ** power``. What is not finite becomes 0.
    """
    peak = peaks(x, axis)
    exponent, is_finite = exponent_of(peak), peak < math.inf
    exponent = exponent - power if power else exponent
    return where(is_finite, scaled(x, -exponent), 0), exponent, is_finite


def or_nan(condition: Any, x: Any) -> Any:
    return where(condition, x, complex(math.nan, math.nan) if is_complex(x.dtype) else math.nan)


def per_matrix(x: Any) -> Any:
    return x[..., None, None]
