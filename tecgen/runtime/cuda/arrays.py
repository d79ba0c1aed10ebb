"""CUDA arrays of any library in and out, on that library's current stream."""

from __future__ import annotations

import functools
import operator
import sys
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from tecgen.errors import KindError, OptionError
from tecgen.runtime import arrays
from tecgen.runtime.cuda import driver, memory
from tecgen.runtime.cuda.memory import DEFAULT_STREAM, DeviceArray


class DeviceLibrary(arrays.Library):
    """Any DLPack library. Its stream and allocator are unknown, so a call runs on tecgen's own
    stream, and waits for that one."""

    device: driver.Device
    clock: Counter[int]  # nanoseconds by stage, which only a profile keeps

    def __init__(self, namespace: Any, number: int) -> None:
        self._namespace, self.device = namespace, driver.device(number)
        self.stream: int = self._current_stream() or DEFAULT_STREAM

    def _current_stream(self) -> int:
        return self.device.stream

    def view(self, array: Any, name: str) -> Any:
        return memory.from_dlpack(array, name, self.device, self.stream)

    def readable(self, array: Any, name: str) -> Any:
        """A view in any layout, or a host scalar."""
        if isinstance(array, np.ndarray | np.generic):
            return arrays.contiguous(array, name)
        if arrays.is_torch(array):
            array = arrays.plain_tensor(array, name)
        return self.view(array, name)

    def on_host(self, array: Any, name: str) -> Any:
        return self.readable(array, name).download(self.stream)

    def writable_view(self, array: Any, name: str) -> Any:
        if isinstance(array, np.ndarray | np.generic):
            raise OptionError(f"the arrays are on different devices: {name} is on cpu")
        if arrays.is_torch(array):
            arrays.require_materialized(array, name)
        elif not isinstance(array, DeviceArray) and not arrays.is_cupy(array):
            raise OptionError(f"{name} is read-only", "On a GPU it must be PyTorch's or CuPy's.")
        view = self.readable(array, name)
        arrays.require_distinct_elements(view.shape, view.steps, name)
        return view

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        self.device.tidy()
        return memory.allocate(self.device, shape, dtype)

    def temporary(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        """Memory that may be dropped as soon as its work is queued."""
        return memory.borrow(self.device, shape, dtype, self.stream)

    def finish(self) -> None:
        """Called after the last kernel of a call, while its arrays are still alive."""
        driver.wait(self.stream)

    def wrap(self, array: Any) -> Any:
        if self._namespace is np or not hasattr(self._namespace, "from_dlpack"):
            return array
        result = self._namespace.from_dlpack(array)
        self.require_same_integers(array, result)
        return result


class _StreamOrdered(DeviceLibrary, ABC):
    """A library whose allocator reuses memory only in the order of its stream."""

    _has_guests = False
    address_of: Callable[[Any], int]

    def readable(self, array: Any, name: str) -> Any:
        is_own = isinstance(array, np.ndarray | np.generic) or self._owns(array)
        self._has_guests |= not is_own
        return super().readable(array, name)

    @abstractmethod
    def _owns(self, array: Any) -> bool: ...

    @abstractmethod
    def maker(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Callable[[], Any]:
        """What makes one of its own arrays."""

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        array = self.maker(shape, dtype)()
        return DeviceArray(self.device, self.address_of(array), shape, dtype, array)

    def temporary(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        return self.empty(shape, dtype)

    def finish(self) -> None:
        # Another library could hand out its array's memory as soon as the call returns.
        if self._has_guests:
            super().finish()

    def wrap(self, array: DeviceArray) -> Any:  # type: ignore[override]
        return array.owner


class _TorchOnGpu(_StreamOrdered):
    is_torch, address_of = True, operator.methodcaller("data_ptr")

    def _owns(self, array: Any) -> bool:
        return arrays.is_torch(array)

    def _current_stream(self) -> int:
        # PyTorch's own compiler uses this one, which makes no object.
        if raw := getattr(self._namespace._C, "_cuda_getCurrentRawStream", None):
            return int(raw(self.device.number))
        return int(self._namespace.cuda.current_stream(self.device.number).cuda_stream)

    def records_gradients(self) -> bool:
        return bool(self._namespace.is_grad_enabled())

    def view(self, array: Any, name: str) -> Any:
        if not arrays.is_torch(array):
            return super().view(array, name)
        dtype = memory.dtype_named(str(array.dtype).removeprefix("torch."), name)
        shape = tuple(array.shape)
        return DeviceArray(self.device, array.data_ptr(), shape, dtype, array, array.stride())

    def maker(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Callable[[], Any]:
        torch = self._namespace
        kind, device = _in_torchs_terms(dtype, self.device.number)

        def make() -> Any:
            try:
                return torch.empty(shape, dtype=kind, device=device)
            except torch.OutOfMemoryError as error:
                raise MemoryError(str(error)) from None

        return make


@functools.cache
def _in_torchs_terms(dtype: np.dtype[Any], number: int) -> tuple[Any, Any]:
    torch = sys.modules["torch"]
    return getattr(torch, dtype.name), torch.device("cuda", number)


class _CuPy(_StreamOrdered):
    address_of = operator.attrgetter("data.ptr")

    def _owns(self, array: Any) -> bool:
        return arrays.is_cupy(array)

    def _current_stream(self) -> int:
        with self._namespace.cuda.Device(self.device.number):
            return int(self._namespace.cuda.get_current_stream().ptr)

    def view(self, array: Any, name: str) -> Any:
        if not arrays.is_cupy(array):
            return super().view(array, name)
        size = array.dtype.itemsize
        if any(stride % size for stride in array.strides):
            raise KindError(f"the strides of {name} are not whole elements", "Pass a copy.")
        steps = tuple(stride // size for stride in array.strides)
        return DeviceArray(self.device, array.data.ptr, array.shape, array.dtype, array, steps)

    def temporary(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        # CuPy would hand out memory again that a graph goes on writing to.
        if driver.is_captured(self.stream):
            return memory.borrow(self.device, shape, dtype, self.stream)
        return self.empty(shape, dtype)

    def maker(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Callable[[], Any]:
        def make() -> Any:
            with self._namespace.cuda.Device(self.device.number):
                return self._namespace.empty(shape, dtype)

        return make


ORDERED: dict[str, type[_StreamOrdered]] = {"torch": _TorchOnGpu, "cupy": _CuPy}


def library_of(array: Any, number: int) -> DeviceLibrary:
    if arrays.is_torch(array):
        return _TorchOnGpu(sys.modules["torch"], number)
    if arrays.is_cupy(array):
        return _CuPy(sys.modules["cupy"], number)
    return DeviceLibrary(arrays.namespace_of(array), number)
