"""Keeps from TOPI's C++ operators the arguments on which they would end the process."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

from tecgen.errors import KindError, OptionError
from tecgen.runtime.variables import set_to

_REDUCTIONS = ("sum", "prod", "max", "min", "argmax", "argmin", "all", "any")
# The places that take None. Elsewhere it is followed as a null pointer.
_OPTIONAL = {
    **dict.fromkeys((*_REDUCTIONS, "transpose", "squeeze", "reverse_sequence"), (1,)),
    **dict.fromkeys(("layer_norm", "instance_norm"), (2,)),
    **dict.fromkeys(("group_norm", "strided_slice"), (1, 2)),
}
# The lists of integers that are divided by
_DIVISORS = {"strided_slice": (3, "strides"), "space_to_batch_nd": (1, "block_shape")}

_is_guarding = ContextVar("is_guarding", default=False)


def guarding(tvm: Any) -> AbstractContextManager[object]:
    """Outside this, TOPI behaves as it always does."""
    _install(tvm)
    return set_to(_is_guarding, True)


@functools.cache
def _install(tvm: Any) -> None:
    for module in (tvm.topi.cpp, tvm.topi.cpp.nn):
        for name, operator in [*vars(module).items()]:
            if callable(operator) and not name.startswith("_"):
                setattr(module, name, _guarded(tvm, name, operator))


def _guarded(tvm: Any, name: str, operator: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any) -> Any:
        if not _is_guarding.get():
            return operator(*args)
        _check(tvm, name, args)
        # It reads a name for its stage, which TOPI's Python does not pass.
        return operator(*args, name) if name == "batch_to_space_nd" else operator(*args)

    return call


def _check(tvm: Any, name: str, args: tuple[Any, ...]) -> None:
    divisors, called = _DIVISORS.get(name, (None, ""))
    for place, value in enumerate(args):
        for item in value if isinstance(value, list | tuple | tvm.ir.Array) else [value]:
            if item is None and place not in _OPTIONAL.get(name, ()):
                raise KindError(f"TOPI's {name} cannot take None in its argument {place + 1}")
            if place == divisors and isinstance(item, int | tvm.tirx.IntImm) and not int(item):
                raise OptionError(f"TOPI's {name} cannot take a 0 in its {called}")
    if name == "dynamic_strided_slice":
        lengths = (n for bound in args[1:] for n in bound.shape)
        if not all(isinstance(n, tvm.tirx.IntImm) for n in lengths):
            raise KindError("TOPI's strided_slice needs bounds of a fixed length")
