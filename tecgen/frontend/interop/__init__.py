"""tecgen's calls inside PyTorch and JAX. A module here is imported only once its framework is."""

import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any, TypeVar, cast

Hidden = TypeVar("Hidden", bound=Callable[..., Any])

# By a label, because a string is what ``torch.compile`` always treats as a constant.
DISPATCHERS: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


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
