"""Says where a mistake was made: in which op, on which operands, at which of the user's lines."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from tecgen.errors import UsageError
from tecgen.frontend.tensors.tensor import Tensor


@contextmanager
def blame(name: str, operands: Mapping[str, Any] | None = None) -> Iterator[None]:
    """Name an op and its operands in any mistake that is found within. The outermost op wins."""
    try:
        yield
    except UsageError as error:
        shown = {n: x for n, x in (operands or {}).items() if isinstance(x, Tensor)}
        error.where, error.operands = name, ", ".join(f"{n}: {x}" for n, x in shown.items())
        raise


@contextmanager
def at_users_line() -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise error.at_users_line() from None
