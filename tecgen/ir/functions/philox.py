"""Random bits as a function of a counter: Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011)."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tecgen.ir.dtypes import FLOAT64
from tecgen.ir.functions import fitted
from tecgen.ir.functions.arithmetic import FLAT, Vector
from tecgen.ir.functions.exponentials import near_one
from tecgen.ir.functions.series import polynomial
from tecgen.ir.scalar import Apply, ScalarFunction, cast

BITS = np.dtype(np.uint64)
_MULTIPLIERS, _KEY_STEPS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)
_ROUNDS, _WORD = 10, (1 << 32) - 1
_ONE = 0x3FF << 52


def _philox(shifted: Any, masked: Any, xor: Any) -> Callable[..., Any]:
    """Each word lies in the low half of 64 bits, where one instruction gives a whole product."""

    def halves(low: Any, high: Any, key: Any) -> list[Any]:
        words, keys = [low, shifted(low, -32), high, shifted(high, -32)], [key, shifted(key, -32)]
        for _ in range(_ROUNDS):
            a, b = (masked(words[2 * n], _WORD) * factor for n, factor in enumerate(_MULTIPLIERS))
            first = xor(shifted(b, -32), xor(words[1], keys[0]))
            words = [first, b, xor(shifted(a, -32), xor(words[3], keys[1])), a]
            keys = [k + step for k, step in zip(keys, _KEY_STEPS, strict=True)]
        return [xor(masked(words[n], _WORD), shifted(words[n + 1], 32)) for n in (0, 2)]

    return halves


_of_arrays = _philox(lambda x, n: x << n if n > 0 else x >> -n, operator.and_, operator.xor)
_of_vectors = _philox(
    lambda x, n: x.shifted(n),
    lambda x, mask: x.masked(mask),
    lambda x, y: x.bitwise("bitwise_xor", y),
)


def _from_one_to_two(bits: Vector) -> Vector:
    return bits.shifted(-12).bitwise("bitwise_or", _ONE).bits_as(FLOAT64)


def _vector_normal(*operands: Vector) -> Vector:
    """Its own logarithm and sine are shorter, since they need not be good to the last bit."""
    radius, turn = map(_from_one_to_two, _of_vectors(*operands))
    (k, m), x = near_one(radius - (1 - 2.0**-53)), turn - 1.5
    s = (m.like(1) - m) / (m + 1)
    square = s.multiply_add(polynomial(s * s, fitted.NORMAL_LOG), k * -math.log(2))
    return square.sqrt() * (x * polynomial(x * x, fitted.NORMAL_SINE))


def _normal(*operands: Any) -> Any:
    radius, turn = ((bits >> 12) * 2.0**-52 for bits in _of_arrays(*operands))
    return np.sqrt(-2 * np.log(radius + 2.0**-53)) * np.sin((turn - 0.5) * math.pi)


def _of_bits(dtype: Any) -> Callable[..., Apply]:
    return lambda op, *operands: Apply(op, tuple(cast(x, BITS) for x in operands), dtype)


# (the counter's low half, its high half, the key) -> the low half of the result
PHILOX = ScalarFunction(
    "philox", dtypes="u", cost=48, pullback=FLAT, build=_of_bits(BITS),
    reference=lambda *x: _of_arrays(*x)[0], vector=lambda *x: _of_vectors(*x)[0],
)  # fmt: skip
# The same -> a normal variate from both halves (Box and Muller, 1958)
PHILOX_NORMAL = ScalarFunction(
    "philox_normal", dtypes="u", cost=96, pullback=FLAT, build=_of_bits(FLOAT64),
    reference=_normal, vector=_vector_normal,
)  # fmt: skip
# The leading 52 of 64 bits, as a fraction
UNIT = ScalarFunction(
    "unit", dtypes="u", build=_of_bits(FLOAT64),
    reference=lambda bits: (bits >> 12) * 2.0**-52, pullback=FLAT,
    vector=lambda bits: _from_one_to_two(bits) - 1,
)  # fmt: skip
