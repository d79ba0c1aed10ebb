"""What ``jit`` and ``grad`` return."""

from __future__ import annotations

import functools
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, TypeVar

from tecgen.frontend.calls import interpreting
from tecgen.frontend.calls.bridges import is_read_by_dynamo
from tecgen.frontend.syntax import sources
from tecgen.frontend.tracing.captures import Captures
from tecgen.runtime.signatures import signature_of

Function = Callable[..., Any]
Params = ParamSpec("Params")
Decorated = TypeVar("Decorated", bound=Function)
Recipe = list[tuple[Any, ...]]  # makers, such as jit, each with its options


class Compiled:
    """Acts as the function that it wraps, and pickles as the recipe for itself, without kernels."""

    __wrapped__: Function

    def __init__(self, entry: Function, maker: Function, function: Function, *options: Any) -> None:
        """``entry``, named for ``function``, as the result of ``maker(function, *options)``."""
        functools.update_wrapper(self, function)
        vars(self).pop("_renamed", None)
        self.entry = self.in_python = entry
        inner = function if isinstance(function, Compiled) else None
        # The arguments of a call -> the axis that vmap maps, for each array by its name
        self.mapped_axes: Callable[..., Any] = inner.mapped_axes if inner else lambda _: {}
        self._original: Any = inner._original if inner else function
        self._recipe: Recipe = [*(inner._recipe if inner else []), (maker, *options)]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if interpreting.is_in_use and interpreting.is_on():
            return self.in_python(*args, **kwargs)
        return self.entry(*args, **kwargs)

    @property
    def __signature__(self) -> inspect.Signature:
        return signature_of(self.__wrapped__)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        bound = functools.partial if is_read_by_dynamo() else types.MethodType
        return self if instance is None else bound(self, instance)

    def __repr__(self) -> str:
        return f"tecgen.{self._recipe[-1][0].__name__}({self.__wrapped__!r})"

    def __reduce__(self) -> Any:
        """A decorator takes the name of its function, by which ``pickle`` would have found that."""
        holder: Any = sys.modules.get(getattr(self._original, "__module__", None) or "")
        for name in getattr(self._original, "__qualname__", "").split("."):
            holder = getattr(holder, name, None)
        if not isinstance(holder, Compiled) or holder._original is not self._original:
            return *_Remade(self._original, self._recipe).__reduce__(), self._sources()
        # Another process can import a module, but may not have this one's main script.
        if holder is self and self.__module__ != "__main__":
            return self._original.__qualname__
        return *_Remade(holder._renamed, self._recipe).__reduce__(), self._sources()

    def _sources(self) -> dict[sources.NameAndLine, str]:
        """The text of the user's functions that it reaches."""
        places = Captures({"": self._original}).places.values()
        return sources.excerpts([x.value for x in places if x.name == "__code__"])

    def __setstate__(self, texts: dict[sources.NameAndLine, str]) -> None:
        sources.remember(texts)

    @functools.cached_property
    def _renamed(self) -> Function:
        """The original function, under a name that leads to it."""
        f = self._original
        copy = types.FunctionType(f.__code__, f.__globals__, None, f.__defaults__, f.__closure__)
        copy.__kwdefaults__, copy.__qualname__ = f.__kwdefaults__, f"{f.__qualname__}._renamed"
        return copy


class _Remade(NamedTuple):
    """Pickles as nested calls of public functions."""

    function: Function
    recipe: Recipe

    def __reduce__(self) -> Any:
        *earlier, (maker, *options) = self.recipe
        return maker, (_Remade(self.function, earlier) if earlier else self.function, *options)
