"""The types of mapped functions, for type checkers alone."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Protocol, overload

Own = ParamSpec("Own")
Rest = ParamSpec("Rest")


class MappedFunction(Protocol[Own]):
    """It has the parameters of its function. Where that takes a ``float``, this takes an array of
    them, which Python's types cannot say. So up to eight leading arguments may be of any type."""

    __name__: str

    @overload
    def __call__(self, *args: Own.args, **kwargs: Own.kwargs) -> Any: ...
    @overload
    def __call__(
        self: MappedFunction[Concatenate[Any, Rest]],
        a: Any,
        /,
        *args: Rest.args,
        **kwargs: Rest.kwargs,
    ) -> Any: ...
    @overload
    def __call__(
        self: MappedFunction[Concatenate[Any, Any, Rest]],
        a: Any,
        b: Any,
        /,
        *args: Rest.args,
        **kwargs: Rest.kwargs,
    ) -> Any: ...
    @overload
    def __call__(
        self: MappedFunction[Concatenate[Any, Any, Any, Rest]],
        a: Any,
        b: Any,
        c: Any,
        /,
        *args: Rest.args,
        **kwargs: Rest.kwargs,
    ) -> Any: ...
    @overload
    def __call__(
        self: MappedFunction[Concatenate[Any, Any, Any, Any, Rest]],
        a: Any,
        b: Any,
        c: Any,
        d: Any,
        /,
        *args: Rest.args,
        **kwargs: Rest.kwargs,
    ) -> Any: ...
    @overload
    def __call__(
        self: MappedFunction[Concatenate[Any, Any, Any, Any, Any, Rest]],
        a: Any,
        b: Any,
        c: Any,
        d: Any,
        e: Any,
        /,
        *args: Rest.args,
        **kwargs: Rest.kwargs,
    ) -> Any: ...
    @overload
    def __call__(
        self: MappedFunction[Concatenate[Any, Any, Any, Any, Any, Any, Rest]],
        a: Any,
        b: Any,
        c: Any,
        d: Any,
        e: Any,
        f: Any,
        /,
        *args: Rest.args,
        **kwargs: Rest.kwargs,
    ) -> Any: ...
    @overload
    def __call__(
        self: MappedFunction[Concatenate[Any, Any, Any, Any, Any, Any, Any, Rest]],
        a: Any,
        b: Any,
        c: Any,
        d: Any,
        e: Any,
        f: Any,
        g: Any,
        /,
        *args: Rest.args,
        **kwargs: Rest.kwargs,
    ) -> Any: ...
    @overload
    def __call__(
        self: MappedFunction[Concatenate[Any, Any, Any, Any, Any, Any, Any, Any, Rest]],
        a: Any,
        b: Any,
        c: Any,
        d: Any,
        e: Any,
        f: Any,
        g: Any,
        h: Any,
        /,
        *args: Rest.args,
        **kwargs: Rest.kwargs,
    ) -> Any: ...
    def __get__(self, instance: object, owner: type | None = None, /) -> Callable[..., Any]: ...


class MappingDecorator(Protocol):
    def __call__(self, function: Callable[Own, Any], /) -> MappedFunction[Own]: ...
