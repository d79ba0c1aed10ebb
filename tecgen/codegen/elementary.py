"""``exp`` and ``log`` in vector arithmetic, to about an ulp. LLVM would call libm for each lane."""

import math
from collections.abc import Sequence

import numpy as np

from tecgen.codegen.scaling import nan_unless, split, two_to_the, whole_magic
from tecgen.codegen.values import Value

# log(2) as a short part, whose product with any exponent is exact, and the rest.
_LOG_2 = {4: (355 / 512, -2.1219444005469057e-4), 8: (2977044471 / 2**32, 1.9082149292705877e-10)}
# Terms of each series that leave less than a tenth of an ulp.
_EXP_TERMS, _LOG_TERMS = {4: 7, 8: 13}, {4: 4, 8: 10}


def exp(x: Value) -> Value:
    """``2 ** k * exp(r)``, where ``abs(r) <= log(2) / 2``."""
    size, limits = x.dtype.itemsize, np.finfo(x.dtype)
    reach = (limits.nmant + 3 - limits.minexp) * math.log(2)
    x = x.maximum(-reach).minimum(reach)
    k = _nearest_whole(x * (1 / math.log(2)))
    r = x
    for part in _LOG_2[size]:
        r = k.multiply_add(x.like(-part), r)
    tail = _polynomial(r, [1 / math.factorial(n) for n in range(2, _EXP_TERMS[size] + 1)])
    # In two steps, so that overflow and subnormal results come out by themselves.
    half = _nearest_whole(k * 0.5)
    return ((r * r).multiply_add(tail, r) + 1) * two_to_the(half) * two_to_the(k - half)


def log(x: Value) -> Value:
    """``k * log(2) + log(1 + f)``, by the series of ``2 * atanh(s)`` in ``s = f / (2 + f)``."""
    k, mantissa = split(x)
    is_high = mantissa > math.sqrt(2)
    k, f = is_high.select(k + 1, k), is_high.select(mantissa * 0.5, mantissa) - 1
    s, (short, rest) = f / (f + 2), _LOG_2[x.dtype.itemsize]
    terms = [2 / (2 * n + 1) for n in range(1, _LOG_TERMS[x.dtype.itemsize] + 1)]
    # The exact f comes last, so that the rounding of s reaches only a small correction.
    shortfall = s * (f - s * s * _polynomial(s * s, terms))
    result = k.multiply_add(x.like(short), f - k.multiply_add(x.like(-rest), shortfall))
    result = x.equals(0).select(x.like(-math.inf), (x < math.inf).select(result, x))
    return nan_unless(x >= 0, result)


def _nearest_whole(x: Value) -> Value:
    magic = 1.5 * whole_magic(x.dtype)
    return (x + magic) - magic


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.multiply_add(x, x.like(coefficient))
    return total
