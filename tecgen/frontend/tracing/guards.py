"""Tells when a trace is stale, because something that its function read has changed."""

import functools
import mmap
import operator
import sys
import weakref
from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import numpy as np

from tecgen.errors import KindError, UsageError
from tecgen.frontend import trees
from tecgen.frontend.tensors import float_errors
from tecgen.frontend.tracing.captures import PLAIN_TYPES, Captures, Members, Probe
from tecgen.frontend.tracing.statics import key_of
from tecgen.runtime import arrays, devices

# What a shortcut gives in place of a result when it does not apply
STALE = object()


class State:
    """What a function can read, as it is now."""

    def __init__(self, captures: Captures) -> None:
        self.captures = captures
        self.contents = {key: contents_test(x) for key, x in captures.arrays.items()}

    def has_moved(self, key: Hashable) -> bool:
        """Whether a place has another value now, or an array there other contents."""
        place = self.captures.places[key]
        test = self.contents.get(id(place.value))
        return not is_same(place.read(), place.value) or (test is not None and not test())


class Guards:
    """The places that are ``hidden`` are arguments of the trace, so only their forms must stay."""

    def __init__(self, state: State | None = None, hidden: Collection[Hashable] = ()) -> None:
        self.entries: list[tuple[Probe, Any]] = []
        self.arrays: list[Any] = []  # those whose values the trace may hold
        self.has_tensors = False  # whether the trace used any of PyTorch's
        if state is None:
            return
        captures = state.captures
        for key, place in captures.places.items():
            if key in hidden:
                self.require(functools.partial(_has_form, place.read, form_of(place.value)))
            elif not isinstance(place.holder, tuple):
                self.entries.append((place.read, place.value))
        for key, array in captures.arrays.items():
            if not captures.parents[key].issubset(hidden):
                self.arrays += [array] if arrays.is_array(array) else []
                self.entries += [(test, True)] if (test := state.contents[key]) else []
        self.require(float_errors.unchanged())

    def require(self, test: Probe) -> None:
        self.entries.append((test, True))

    def never(self) -> None:
        """For a trace that serves only the call that made it."""
        self.require(lambda: False)

    def holds(self) -> bool:
        for read, value in self.entries:
            if (now := read()) is not value and not is_same(now, value):
                return False
        return True


def is_same(a: Any, b: Any) -> bool:
    if isinstance(a, Members):
        return len(a) == len(b) and (all(map(operator.is_, a, b)) or all(map(is_same, a, b)))
    return a is b or (isinstance(a, PLAIN_TYPES) and key_of(a) == key_of(b))


def form_of(value: Any) -> Any:
    """Of what can be a hidden argument; or else ``None``."""
    if type(value) in (np.ndarray, np.memmap) and value.flags.c_contiguous:
        is_usable = value.flags.aligned and value.dtype.isnative and value.dtype.kind in "biufc"
        return (value.shape, value.dtype) if is_usable else None
    return type(value) if type(value) is float or isinstance(value, np.inexact) else None


def _has_form(read: Probe, form: Hashable) -> bool:
    return bool(form_of(read()) == form)


def contents_test(array: Any) -> Probe | None:
    """Whether it still holds what it does now. ``None`` is for one that cannot change."""
    if isinstance(array, np.ndarray):
        return None if _is_read_only_file(array) else _host_test(array)
    if arrays.is_jax(array):
        return None
    if isinstance(array, np.void) or not arrays.is_array(array):
        held = memoryview(array).tobytes()
        return lambda: memoryview(array).tobytes() == held
    try:
        library = devices.common_library({"": array})
        if library.is_torch:
            return _torch_test(array, library)
        kept = library.on_host(array, "").tobytes()
    except (UsageError, RuntimeError):  # the trace cannot read it either
        return None
    return lambda: library.on_host(array, "").tobytes() == kept


def _host_test(array: Any) -> Probe:
    shape, dtype = array.shape, array.dtype
    if dtype.hasobject or not dtype.itemsize:
        members = Members(array.flat)
        return lambda: is_same(Members(array.flat), members)
    dense = np.asarray(array.T if array.flags.f_contiguous and array.ndim > 1 else array)
    kept = arrays.snapshot(np.asarray(dense, order="C"))
    if not dense.flags.c_contiguous:
        return lambda: array.shape == shape and arrays.has_same_bits(kept, dense.copy())
    bits, starts = arrays.as_bytes(dense).data, cast(bytearray, kept.base).startswith
    # It keeps the snapshot, so that other traces share it.
    return lambda _=kept: starts(bits) and array.shape == shape and array.dtype is dtype  # type: ignore[misc]


def _is_read_only_file(array: Any) -> bool:
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap) and memoryview(array).readonly


def _torch_test(tensor: Any, library: arrays.Library) -> Probe:
    """A write through ``.data`` leaves its version alone, so on the host its bits count too."""

    def facts() -> Any:
        return tensor.data_ptr(), tensor.shape, tensor.is_inference() or tensor._version

    kept = facts()
    holds = (lambda: True) if library.device else _host_test(library.view(tensor, ""))
    return lambda: facts() == kept and holds()


@contextmanager
def noting_tensors(tests: list[Probe]) -> Iterator[None]:
    """Adds tests of each PyTorch tensor that is used, also of those that a constant comes from."""
    torch: Any = sys.modules.get("torch")
    if torch is None:
        yield
        return
    found: dict[int, Any] = {}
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
    for reference in found.values():
        if (facts := _facts(reference)) is not None:
            tests.append(functools.partial(_has_facts, reference, facts))


def _facts(reference: Any) -> Any:
    if (tensor := reference()) is None:
        return None
    wants_gradient = tensor.requires_grad and sys.modules["torch"].is_grad_enabled()
    return wants_gradient, tensor.is_inference() or tensor._version


def _has_facts(reference: Any, facts: Any) -> bool:
    return _facts(reference) in (facts, None)


def _loses_slope(tensor: Any, result: Any) -> bool:
    """A trace runs outside ``torch.func``, so what it computes from a tensor there has none."""
    functorch = sys.modules["torch"]._C._functorch
    if not functorch.is_gradtrackingtensor(tensor) or functorch.is_dead_tensor_wrapper(tensor):
        return False
    return any(map(arrays.is_torch, trees.leaves(result)))
