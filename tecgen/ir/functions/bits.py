"""The bits of integers, and their divisors."""

import numpy as np

from tecgen.ir.functions.arithmetic import FLAT, Vector
from tecgen.ir.functions.steps import FLOOR_DIVIDE
from tecgen.ir.scalar import ScalarFunction


def _shifted(x: Vector, places: Vector, how: str) -> Vector:
    """Too long a shift moves every bit out, where the machine's would be undefined."""
    last = 8 * x.dtype.itemsize - 1
    fits = (places >= 0) & (places <= last)
    bounded = fits.select(places, last)
    if how == "shift_left":
        return fits.select(x.bits().bitwise(how, bounded.bits()).bits_as(x.dtype), 0)
    moved = x.bitwise(how, bounded)
    return fits.select(moved, moved.bitwise(how, 1))


BIT_AND, BIT_OR, BIT_XOR = (
    ScalarFunction(
        name, dtypes="iu", reference=getattr(np, name), pullback=FLAT,
        vector=lambda x, y, name=name: x.bitwise(name, y),
    )
    for name in ("bitwise_and", "bitwise_or", "bitwise_xor")
)  # fmt: skip
INVERT = ScalarFunction(
    "invert", dtypes="iu", reference=np.invert, real=lambda x: -x - 1, pullback=FLAT,
)  # fmt: skip
LEFT_SHIFT = ScalarFunction(
    "left_shift", dtypes="iu", reference=np.left_shift, pullback=FLAT,
    vector=lambda x, places: _shifted(x, places, "shift_left"),
)  # fmt: skip
RIGHT_SHIFT = ScalarFunction(
    "right_shift", dtypes="iu", reference=np.right_shift, pullback=FLAT,
    vector=lambda x, places: _shifted(x, places, "shift_right"),
)  # fmt: skip


def _euclids(x: Vector, y: Vector) -> Vector:
    def step(a: Vector, b: Vector) -> tuple[Vector, list[Vector]]:
        rest = a.truncated_division(b)[1]
        return ~rest.equals(0), [b.equals(0).select(a, b), rest]

    first = [abs(each).bits().broadcast(max(x.lanes, y.lanes)) for each in (x, y)]
    return first[0].iterated(first, step)[0].bits_as(x.dtype)


GCD = ScalarFunction("gcd", dtypes="iu", reference=np.gcd, vector=_euclids, pullback=FLAT, cost=200)
LCM = ScalarFunction(
    "lcm", dtypes="iu", reference=np.lcm, pullback=FLAT,
    real=lambda x, y: abs(FLOOR_DIVIDE(x, GCD(x, y))) * abs(y),
)  # fmt: skip
