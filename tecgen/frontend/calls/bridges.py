"""How calls on another library's arrays reach the module in ``interop`` that knows it."""

import functools
import sys
import weakref
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

import numpy as np

from tecgen.frontend import trees
from tecgen.runtime import arrays

Hidden = TypeVar("Hidden", bound=Callable[..., Any])

# For "torch", "dynamo", "jax" and "cupy": a function that imports the module and returns it.
LOADERS: dict[str, Callable[[], Any]] = {}
# By a label, because a string is what ``torch.compile`` always treats as a constant.
DISPATCHERS: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


@functools.cache
def of(library: str) -> Any:
    return LOADERS[library]()


@functools.lru_cache(maxsize=256)
def for_quick_calls(kind: type) -> Any:
    """The module for arrays of this type, if their pointers can go straight to a kernel."""
    if issubclass(kind, getattr(sys.modules.get("torch"), "Tensor", ())):
        return of("torch")
    return of("cupy") if kind is getattr(sys.modules.get("cupy"), "ndarray", None) else None


def intercepting(values: Iterable[Any]) -> Any:
    """The module that takes the call, if a framework is tracing or transforming it."""
    if "jax" not in sys.modules and "torch" not in sys.modules:
        return None
    given = [x for value in values for x in trees.leaves(value) if type(x) is not np.ndarray]
    if any(map(arrays.is_jax_tracer, given)):
        return of("jax")
    is_torchs = any(map(arrays.is_torch, given)) and of("torch").is_intercepted(given)
    return of("torch") if is_torchs else None


def is_in_a_graph(array: Any) -> bool:
    """Whether a tracer of PyTorch's would keep whatever is read from it now as a constant."""
    return arrays.is_torch(array) and of("torch").is_building_a_graph()


def is_read_by_dynamo() -> bool:
    return "torch" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def hidden_from_dynamo(function: Hidden) -> Hidden:
    """``torch.compile`` breaks its graph there, and leaves tecgen's own Python alone."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if is_read_by_dynamo():
            return sys.modules["torch"].compiler.disable(function)(*args, **kwargs)
        return function(*args, **kwargs)

    return cast(Hidden, call)
