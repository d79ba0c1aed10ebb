"""Random bits as a function of a counter: Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011)."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tecgen.ir.dtypes import FLOAT64
from tecgen.ir.functions.arithmetic import FLAT, Vector
from tecgen.ir.scalar import Apply, ScalarFunction, cast

BITS = np.dtype(np.uint64)
_MULTIPLIERS, _KEY_STEPS = (0xD2511F53, 0xCD9E8D57), (0x9E3779B9, 0xBB67AE85)
_ROUNDS, _WORD = 10, (1 << 32) - 1
_ONE = 0x3FF << 52


def _philox(shifted: Any, masked: Any, xor: Any) -> Callable[..., Any]:
    """Each word lies in the low half of 64 bits, where one instruction gives a whole product."""

    def first_two_words(low: Any, high: Any, key: Any) -> Any:
        words, keys = [low, shifted(low, -32), high, shifted(high, -32)], [key, shifted(key, -32)]
        for _ in range(_ROUNDS):
            a, b = (masked(words[2 * n], _WORD) * factor for n, factor in enumerate(_MULTIPLIERS))
            first = xor(shifted(b, -32), xor(words[1], keys[0]))
            words = [first, b, xor(shifted(a, -32), xor(words[3], keys[1])), a]
            keys = [k + step for k, step in zip(keys, _KEY_STEPS, strict=True)]
        return xor(masked(words[0], _WORD), shifted(words[1], 32))

    return first_two_words


def _unit(bits: Vector) -> Vector:
    return (bits.shifted(-12).bitwise("bitwise_or", _ONE)).bits_as(FLOAT64) - 1


# (the counter's low half, its high half, the key) -> the low half of the result
PHILOX = ScalarFunction(
    "philox", dtypes="u", cost=48, pullback=FLAT,
    build=lambda op, *operands: Apply(op, tuple(cast(x, BITS) for x in operands), BITS),
    reference=_philox(lambda x, n: x << n if n > 0 else x >> -n, operator.and_, operator.xor),
    vector=_philox(
        lambda x, n: x.shifted(n), lambda x, mask: x.masked(mask),
        lambda x, y: x.bitwise("bitwise_xor", y),
    ),
)  # fmt: skip
# The leading 52 of 64 bits, as a fraction
UNIT = ScalarFunction(
    "unit", dtypes="u", build=lambda op, bits: Apply(op, (bits,), FLOAT64),
    reference=lambda bits: (bits >> 12) * 2.0**-52, vector=_unit, pullback=FLAT,
)  # fmt: skip
