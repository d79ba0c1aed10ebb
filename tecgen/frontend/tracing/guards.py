"""Tells when a trace is stale, because something that its function read has changed."""

import functools
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from tecgen.errors import KindError
from tecgen.frontend import trees
from tecgen.frontend.tracing.captures import MISSING, PLAIN_TYPES, Members, Probe, survey
from tecgen.frontend.tracing.statics import key_of
from tecgen.runtime import arrays

# What a shortcut gives in place of a result when it does not apply
STALE = object()


class Watch:
    def __init__(self) -> None:
        self.entries: list[tuple[Probe, Any]] = []
        self.arrays: list[Any] = []
        self.has_tensors = False  # whether the trace used any of PyTorch's

    def holds(self) -> bool:
        for read, value in self.entries:
            if (now := read()) is not value and not _is_same(now, value):
                return False
        return True

    def guarding(self, run: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """``run``, but giving ``None`` once the trace is stale."""
        return (lambda inputs: run(inputs) if self.holds() else STALE) if self.entries else run


@contextmanager
def watching(function: Any, statics: Iterable[Any], sees_writes: bool = False) -> Iterator[Watch]:
    """Trace within it. What the trace itself changes, such as a count of calls, is left out.

    One that ``sees_writes`` also compares the bytes of each NumPy array, and the version of each
    tensor, on every call.
    """
    roots, watch = [function, *statics], Watch()
    if function is None:
        yield watch
        return
    before = survey(roots)
    tensors: dict[int, Any] = {}
    with _noting_tensors(tensors) if "torch" in sys.modules else nullcontext():
        yield watch
    for place, (read, value) in survey(roots).items():
        earlier = before.get(place, (read, value))[1]
        if earlier is None or earlier is MISSING or _is_same(value, earlier):
            watch.entries.append((read, value))
            for x in value if isinstance(value, tuple) else [value]:
                if sees_writes and isinstance(x, np.ndarray):
                    watch.entries.append((x.tobytes, x.tobytes()))
    for tensor in (tensor for tensor in tensors.values() if tensor() is not None):
        read = functools.partial(_wants_gradient, tensor)
        watch.entries.append((read, read()))
        if sees_writes and not tensor().is_inference():
            watch.entries.append(
                (functools.partial(_was_written, tensor, tensor()._version), False)
            )
        watch.has_tensors = True


def _wants_gradient(reference: Any) -> bool:
    tensor = reference()
    return tensor is not None and tensor.requires_grad and sys.modules["torch"].is_grad_enabled()


def _was_written(reference: Any, version: int) -> bool:
    return (tensor := reference()) is not None and tensor._version != version


@contextmanager
def _noting_tensors(found: dict[int, Any]) -> Iterator[None]:
    """Sees every PyTorch tensor that is used, also those that a constant is computed from."""
    torch: Any = sys.modules["torch"]
    losses: list[bool] = []

    class Noting(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
        def __torch_function__(self, call: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = call(*args, **(kwargs or {}))
            for value in (*args, *(kwargs or {}).values()):
                for x in value if isinstance(value, list | tuple) else [value]:
                    if arrays.is_torch(x):
                        found[id(x)] = weakref.ref(x)
                        losses.append(call is not torch.Tensor.detach and _loses_slope(x, result))
            return result

    with Noting():
        yield
    if any(losses):  # only now, because PyTorch's operators swallow a TypeError
        problem = "the function closes over a tensor that torch.func is differentiating"
        raise KindError(problem, "Pass it as an argument.")


def _loses_slope(tensor: Any, result: Any) -> bool:
    """A trace runs outside ``torch.func``, so what it computes from a tensor there has none."""
    functorch = sys.modules["torch"]._C._functorch
    if not functorch.is_gradtrackingtensor(tensor) or functorch.is_dead_tensor_wrapper(tensor):
        return False
    return any(map(arrays.is_torch, trees.leaves(result)))


def _is_same(a: Any, b: Any) -> bool:
    if isinstance(a, Members):
        return len(a) == len(b) and all(x is y or _is_same(x, y) for x, y in zip(a, b, strict=True))
    return a is b or (isinstance(a, PLAIN_TYPES) and key_of(a) == key_of(b))
