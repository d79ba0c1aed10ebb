"""Checks of options and operands that several ops share."""

from collections.abc import Sequence
from typing import Any

from tecgen.errors import KindError, OptionError, ShapeError
from tecgen.frontend.tensors.tensor import Tensor


def as_flag(value: Any, name: str) -> bool:
    if not isinstance(value, int):
        raise KindError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def require_one_of(value: Any, name: str, allowed: Sequence[Any]) -> None:
    if isinstance(value, bool) or value not in allowed:
        raise OptionError(f"{name}={value!r} is not one of {', '.join(map(repr, allowed))}")


def require_axes(x: Tensor, name: str, least: int) -> None:
    if x.ndim < least:
        wanted = "1 axis" if least == 1 else f"{least} axes"
        raise ShapeError(f"{name} must have at least {wanted}, but has {x.ndim}")


def require_scalar(x: Tensor, name: str) -> None:
    if x.ndim:
        raise ShapeError(f"{name} must be a single number, but has shape {x.extents}")
