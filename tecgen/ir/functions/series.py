"""What the approximations share. They are vector arithmetic: LLVM would call libm for each lane."""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tecgen.errors import KindError
from tecgen.ir.dtypes import FLOAT64
from tecgen.ir.functions.arithmetic import MULTIPLY_ADD, Vector
from tecgen.ir.scalar import Apply, Operand, Scalar, ScalarFunction, cast, const, promotion_types

# The cost that tuned schedules assume of the functions with the longest code.
DEAR = 160
_LONG = 16


def nearest_whole(x: Vector) -> Vector:
    magic = 1.5 * 2.0 ** np.finfo(x.dtype).nmant
    return (x + magic) - magic


def polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    return _nested(x, [*map(x.like, coefficients)], type(x).multiply_add)


def horner(x: Scalar, coefficients: Sequence[float]) -> Scalar:
    """``polynomial``, for a formula."""
    return _nested(x, [const(c, x.dtype) for c in coefficients], MULTIPLY_ADD)  # type: ignore[no-any-return]


def _nested(x: Any, terms: Sequence[Any], multiply_add: Callable[..., Any]) -> Any:
    """A long one would wait for each step, so all but its leading terms make four short chains."""
    if len(terms) >= _LONG:
        square = x * x
        a, b, c, d = (_nested(square * square, terms[k::4], multiply_add) for k in range(3, 7))
        terms = *terms[:3], multiply_add(multiply_add(d, x, c), square, multiply_add(b, x, a))
    return functools.reduce(lambda total, term: multiply_add(total, x, term), reversed(terms))


def as_floats(op: ScalarFunction, *operands: Operand) -> Scalar:
    """Promotion for a function that NumPy has no ufunc for."""
    kinds = (kind() if isinstance(kind, type) else kind for kind in promotion_types(operands))
    dtype = np.result_type(*kinds)
    dtype = dtype if dtype.kind in "fc" else FLOAT64
    if dtype.kind not in op.dtypes:
        raise KindError(f"{op.name} does not take {dtype} numbers")
    return Apply(op, tuple(cast(x, dtype) for x in operands), dtype)


def special(
    name: str, formula: Callable[..., Scalar], pullback: Any, **more: Any
) -> ScalarFunction:
    """The row for SciPy's function of that name. Its ``formula`` gets doubles."""

    def in_doubles(*operands: Scalar) -> Scalar:
        return cast(formula(*(cast(x, FLOAT64) for x in operands)), operands[0].dtype)

    def scipys(*operands: Any) -> Any:
        return getattr(importlib.import_module("scipy.special"), name)(*operands)

    columns = {"dtypes": "f", "reference": scipys, "cost": DEAR, **more}
    return ScalarFunction(name, build=as_floats, real=in_doubles, pullback=pullback, **columns)
