"""Element types, and the few questions that the compiler asks about them."""

from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tecgen.errors import KindError
from tecgen.runtime.arrays import bfloat16
from tecgen.runtime.variables import set_to

DType: TypeAlias = np.dtype[Any]

BOOL: DType = np.dtype("bool")
BYTE: DType = np.dtype("uint8")
INT32: DType = np.dtype("int32")
INT64: DType = np.dtype("int64")
FLOAT16: DType = np.dtype("float16")
FLOAT32: DType = np.dtype("float32")
FLOAT64: DType = np.dtype("float64")

_SUPPORTED = {
    "bool",
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    *("float16", "float32", "float64", "complex64", "complex128"),
}


@dataclass
class BfloatStandIn:
    """The IR has no bfloat16. ``frontend/tracing/tracer.py`` says what takes its place."""

    dtype: DType
    is_used: bool = False

    def taken(self) -> DType:
        self.is_used = True
        return self.dtype


_stand_in: ContextVar[BfloatStandIn] = ContextVar("for bfloat16")


def bfloat16_as(dtype: DType) -> AbstractContextManager[BfloatStandIn]:
    return set_to(_stand_in, BfloatStandIn(dtype))


def is_bfloat16(value: Any) -> bool:
    """For NumPy's, PyTorch's and JAX's ways to name it."""
    if isinstance(value, np.dtype):
        return value.kind == "V" and value.name == "bfloat16"
    return str(getattr(value, "__name__", value)).removeprefix("torch.") == "bfloat16"


def array_dtype(value: Any, argument: str = "dtype") -> DType:
    """Like ``as_dtype``, for an argument or a result, which may be bfloat16."""
    return bfloat16() if is_bfloat16(value) else as_dtype(value, argument)


def as_dtype(value: Any, argument: str = "dtype") -> DType:
    """A supported dtype in native byte order. PyTorch's dtypes are understood by name."""
    if type(value).__module__ == "torch":
        value = str(value).removeprefix("torch.")
    if is_bfloat16(value):
        return _stand_in.get(BfloatStandIn(FLOAT32)).taken()
    try:
        name = np.dtype(value).name
    except (TypeError, ValueError, SyntaxError):
        raise KindError(f"{argument}={value!r} is not a dtype") from None
    if name not in _SUPPORTED:
        raise KindError(f"{argument} is {name}, which is not supported")
    native: DType = np.dtype(name)
    return native


def is_supported(dtype: DType) -> bool:
    return dtype.name in _SUPPORTED


def is_complex(dtype: DType) -> bool:
    return dtype.kind == "c"


def is_integer(dtype: DType) -> bool:
    return dtype.kind in "iu"


def real_part(dtype: DType) -> DType:
    return (FLOAT32 if dtype.itemsize == 8 else FLOAT64) if is_complex(dtype) else dtype


def inexact(dtype: DType) -> DType:
    """Integers become float64."""
    return FLOAT64 if is_integer(dtype) else dtype


def working(dtype: DType) -> DType:
    """The type to compute in: float16 is only for storage."""
    return FLOAT32 if dtype == FLOAT16 else dtype


def widest(dtype: DType) -> DType:
    """The 64-bit type of the same kind."""
    return np.dtype("complex128") if is_complex(dtype) else np.dtype(f"{dtype.kind}8")
