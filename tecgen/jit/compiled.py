"""What ``jit`` and ``grad`` return."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]


class Compiled(functools.partial[Any]):
    """Acts as the function that it wraps, and pickles as the recipe for itself, without kernels.

    It is a ``partial`` because that forwards a call in C.
    """

    __wrapped__: Function
    __qualname__: str
    _recipe: tuple[Any, ...]

    @classmethod
    def of(cls, entry: Function, maker: Function, function: Function, *options: Any) -> Compiled:
        """``entry``, named for ``function``, as the result of ``maker(function, *options)``."""
        compiled = cls(entry)
        functools.update_wrapper(compiled, function)
        vars(compiled).pop("_inner", None)  # that of a wrapped Compiled
        compiled._recipe = (maker, *options)
        return compiled

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"tecgen.{self._recipe[0].__name__}({self.__wrapped__!r})"

    def __reduce__(self) -> Any:
        maker, *options = self._recipe
        if not self._took_its_name():
            return maker, (self.__wrapped__, *options)
        # Another process can import a module, but may not have this one's main script.
        return (
            self.__qualname__ if self.__module__ != "__main__" else (maker, (self._inner, *options))
        )

    def _took_its_name(self) -> bool:
        """Whether it was applied as a decorator, at a place that ``pickle`` can find."""
        found: Any = sys.modules.get(self.__module__)
        for name in getattr(self, "__qualname__", "").split("."):
            found = getattr(found, name, None)
        return found is self and isinstance(self.__wrapped__, types.FunctionType)

    @functools.cached_property
    def _inner(self) -> Function:
        """The wrapped function, under a name that leads to it."""
        f: Any = self.__wrapped__
        inner = types.FunctionType(f.__code__, f.__globals__, None, f.__defaults__, f.__closure__)
        inner.__kwdefaults__, inner.__qualname__ = f.__kwdefaults__, f"{self.__qualname__}._inner"
        return inner
