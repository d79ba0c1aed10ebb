"""What ``np.errstate(...="raise")`` means for a ufunc, told from its operands and its result."""

import functools
import math
import operator
import sys
from collections.abc import Callable

import numpy as np

from tecgen.ir import scalar
from tecgen.ir.dtypes import DType
from tecgen.ir.scalar import Operand, Scalar

_NAMES = {"divide": "divide by zero", "over": "overflow", "under": "underflow"}
_OF_INTEGERS = ("floor_divide", "remainder", "fmod")
_WITH_POLES_AT_ONE = ("log1p", "arctanh")
_SHRINKING = ("multiply", "divide", "square", "power", "exp", "exp2")


def raising() -> tuple[str, ...]:
    return tuple(mode for mode, action in np.geterr().items() if action == "raise")


def unchanged() -> Callable[[], bool]:
    """A test that the same errors raise as now. It runs on every call, and ``geterr`` is slow."""
    current = sys.modules["numpy._core.umath"]._extobj_contextvar.get
    state, modes = current(), raising()
    return lambda: current() is state or raising() == modes


def message(mode: str, ufunc: str) -> str:
    return f"{_NAMES.get(mode, 'invalid value')} encountered in {ufunc}"


def can_occur(mode: str, ufunc: str, dtype: DType) -> bool:
    if dtype.kind not in "fc":
        return mode == "divide" and ufunc in _OF_INTEGERS
    return mode != "under" or ufunc in _SHRINKING


def occurs(mode: str, ufunc: str, result: Scalar, *operands: Operand) -> Scalar:
    if result.dtype.kind not in "fc":
        return scalar.equal(scalar.cast(operands[1], result.dtype), 0)
    given = [scalar.cast(x, result.dtype) for x in operands]
    if mode == "invalid":
        return _all([~scalar.equal(result, result), *(scalar.equal(x, x) for x in given)])
    is_finite = _all([abs(x) < math.inf for x in given])
    has_no_zero = _all([abs(x) > 0 for x in given])
    if mode == "under":
        return is_finite & has_no_zero & (abs(result) < float(np.finfo(result.dtype).tiny))
    is_regular = has_no_zero & (ufunc not in _WITH_POLES_AT_ONE)
    is_new = is_finite & scalar.equal(abs(result), math.inf)
    return is_new & (is_regular if mode == "over" else ~is_regular)


def _all(tests: list[Scalar]) -> Scalar:
    return functools.reduce(operator.and_, tests)
