"""``scipy.special``. Its ufuncs take tensors by themselves."""

import math
from typing import Any

import numpy as np

from tecgen.errors import KindError
from tecgen.frontend.transforms.jacobians import stop_gradient
from tecgen.numpy.conversion import as_operand
from tecgen.scipy.table import replaces, scipys

__all__ = ["log_softmax", "logsumexp", "softmax"]
__getattr__ = scipys(__name__)


def _floats(*values: Any) -> list[Any]:
    dtype = np.result_type(*(as_operand(x).dtype for x in values))
    if dtype.kind == "c":
        raise KindError(f"it does not take {dtype} numbers")
    return [as_operand(x, dtype if dtype.kind == "f" else float) for x in values]


def _peak(x: Any, axis: Any) -> Any:
    """The result does not depend on it, so it has no gradient."""
    peak = stop_gradient(np.max(x, axis, keepdims=True, initial=-math.inf))
    return np.where(np.isfinite(peak), peak, 0)


@replaces
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    """The largest terms are summed apart, so that a result near 0 keeps its digits."""
    a, b = (*_floats(a), 1) if b is None else np.broadcast_arrays(*_floats(a, b))
    a = np.atleast_1d(a if isinstance(b, int) else np.where(b == 0, -math.inf, a))
    gaps = a - (peak := _peak(a, axis))
    terms = b * np.exp(gaps)
    lead, rest = (np.where(x, terms, 0).sum(axis, keepdims=True) for x in (gaps == 0, gaps != 0))
    is_near = abs(rest) < abs(lead) / 2
    lead, rest = np.where(is_near, lead, lead + rest), np.where(is_near, rest, 0)
    log = np.log(abs(lead) if return_sign else lead) + np.log1p(rest / np.where(is_near, lead, 1))
    found = [x if keepdims else np.squeeze(x, axis)[()] for x in (log + peak, np.sign(lead))]
    return (*found,) if return_sign else found[0]


@replaces
def softmax(x: Any, axis: Any = None) -> Any:
    (x,) = _floats(x)
    weights = np.exp(x - stop_gradient(x.max(axis, keepdims=True)))
    return weights / weights.sum(axis, keepdims=True)


@replaces
def log_softmax(x: Any, axis: Any = None) -> Any:
    (x,) = _floats(x)
    gaps = x - _peak(x, axis)
    return gaps - np.log(np.exp(gaps).sum(axis, keepdims=True))
