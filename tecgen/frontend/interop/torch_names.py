"""The functions that PyTorch's graphs call, by the names that stand for them there."""

import secrets
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch

from tecgen.errors import ModuleError
from tecgen.runtime import arrays, cache

# A graph that is saved, or cached by a compiler, must not find another function under its name.
_PROCESS = secrets.token_hex(4)
# A graph may run at any later time, so these are kept.
_functions: dict[str, Any] = {}
_names: dict[Hashable, str] = {}


class Marked(NamedTuple):
    """``mark`` is a forward call's last result, which tells the backward call what trace ran."""

    function: Any
    mark: Any

    def pullback(self, *options: Any) -> "Marked":
        return Marked(self.function.pullback(*options), self.mark)


def name_of(key: Hashable, make: Callable[[], Any]) -> str:
    with cache.lock:
        if key not in _names:
            function = make()
            _names[key] = f"{function.name}#{len(_names)}@{_PROCESS}"
            _functions[_names[key]] = function
        return _names[key]


def named(name: str) -> Any:
    if name not in _functions:
        problem = f"the graph calls {name.partition('#')[0]} as another process traced it"
        raise ModuleError(problem, "Trace the model again in this one.")
    return _functions[name]


def call_by_name(function: Any, given: Sequence[Any]) -> Sequence[Any]:
    if isinstance(function, Marked):
        function, given = function.function, [*given, function.mark]
    tensors = [x if arrays.is_torch(x) else torch.tensor(x, device="cpu") for x in given]
    outputs: Sequence[Any] = torch.ops.tecgen.call(tensors, name_of(function, lambda: function))
    return outputs
