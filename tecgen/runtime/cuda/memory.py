"""Arrays in a GPU's memory, and their way in and out through DLPack."""

from __future__ import annotations

import ctypes
import math
import weakref
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint64
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tecgen.errors import KindError
from tecgen.runtime.arrays import bfloat16, without_memory
from tecgen.runtime.cuda import driver
from tecgen.runtime.cuda.driver import Device

DLPACK_CPU, DLPACK_CUDA = 1, 2
DEFAULT_STREAM = 1  # its number in DLPack, and its handle in the driver
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_BFLOAT, _BOOL = 4, 6


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_uint64),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (("header", c_uint64 * 4), ("tensor", _DLTensor))


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(POINTER(_DLTensor), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@dataclass(eq=False, slots=True)
class DeviceArray:
    """``strides`` count elements, or are ``None`` for row-major order. ``owner`` has the memory."""

    device: Device
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    owner: Any
    strides: tuple[int, ...] | None = None

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def steps(self) -> tuple[int, ...]:
        return _row_major(self.shape) if self.strides is None else self.strides

    @property
    def is_contiguous(self) -> bool:
        axes = zip(self.shape, self.steps, _row_major(self.shape), strict=True)
        return not self.nbytes or all(n == 1 or step == dense for n, step, dense in axes)

    def may_overlap(self, other: DeviceArray) -> bool:
        (start, stop), (other_start, other_stop) = self._bounds(), other._bounds()
        return start < other_stop and other_start < stop

    def _bounds(self) -> tuple[int, int]:
        size = self.dtype.itemsize
        reaches = [(n - 1) * step * size for n, step in zip(self.shape, self.steps, strict=True)]
        back, forth = (sum(pick(reach, 0) for reach in reaches) for pick in (min, max))
        return self.address + back, self.address + forth + size

    def download(self, stream: int) -> NDArray[Any]:
        if not self.nbytes:
            return np.empty(self.shape, self.dtype)
        start, stop = self._bounds()
        memory = np.empty(stop - start, np.uint8)
        with self.device:
            if driver.is_captured(stream):
                raise driver.needs_the_host()
            driver.call("cuMemcpyDtoHAsync_v2", memory.ctypes.data, start, len(memory), stream)
            driver.call("cuStreamSynchronize", stream)
        strides = [step * self.dtype.itemsize for step in self.steps]
        return np.array(
            np.ndarray(self.shape, self.dtype, memory, self.address - start, strides), order="C"
        )

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CUDA, self.device.number

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Any stream may use it, because a result is complete before it is handed out this way."""
        here = self.__dlpack_device__()
        kind, number = wanted = here if dl_device is None else tuple(dl_device)
        if wanted == here and not copy:
            return self._capsule()
        if copy is not None and not copy:
            raise BufferError(f"the array is on DLPack's device {here}, so {wanted} needs a copy")
        if wanted == (DLPACK_CPU, 0):
            # NumPy marks the capsule as a copy only if it made one itself.
            values = self.download(DEFAULT_STREAM)
            return _capsule_of(values, self.dtype, max_version=max_version, copy=copy)
        if kind != DLPACK_CUDA or not 0 <= number < driver.device_count():
            raise BufferError(f"the array cannot be copied to DLPack's device {wanted}")
        return copy_to(driver.device(number), self.download(DEFAULT_STREAM))._capsule()

    def _capsule(self) -> Any:
        """NumPy makes it, for a stand-in that it never reads, and frees it in the end."""
        strides = tuple(step * self.dtype.itemsize for step in self.steps)
        layout = {"shape": self.shape, "typestr": self.dtype.str, "strides": strides or None}
        stand_in = SimpleNamespace(
            __array_interface__={"version": 3, "data": (self.address, False), **layout}, owner=self
        )
        capsule = _capsule_of(np.asarray(stand_in), self.dtype)
        tensor = _capsule_pointer(capsule, b"dltensor").contents
        tensor.device_type, tensor.device_id = self.__dlpack_device__()
        return capsule


def _capsule_of(array: NDArray[Any], dtype: np.dtype[Any], **options: Any) -> Any:
    """NumPy refuses bfloat16, so it exports the bits, and the capsule is given their real type."""
    if dtype.name != "bfloat16":
        return array.__dlpack__(**options)
    capsule = array.view(np.uint16).__dlpack__(**options)
    pointer = _capsule_pointer(capsule, name := _capsule_name(capsule))
    if name == b"dltensor_versioned":
        ctypes.cast(pointer, POINTER(_VersionedTensor)).contents.tensor.code = _BFLOAT
    else:
        pointer.contents.code = _BFLOAT
    return capsule


def _row_major(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def dtype_named(name: str, argument: str) -> np.dtype[Any]:
    try:
        dtype: np.dtype[Any] = bfloat16() if name == "bfloat16" else np.dtype(name)
    except TypeError:
        raise KindError(f"{argument} is {name}, which is not supported") from None
    return dtype


def from_dlpack(array: Any, name: str, device: Device, stream: int) -> DeviceArray:
    """A view that is ready to be read on ``stream``."""
    try:
        capsule = array.__dlpack__(stream=stream)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise KindError(f"{name} cannot be read: {error}") from None
    tensor = _capsule_pointer(capsule, b"dltensor").contents
    kind = "bool" if tensor.code == _BOOL else f"{_KINDS.get(tensor.code, 'unknown')}{tensor.bits}"
    shape = tuple(tensor.shape[: tensor.ndim]) if tensor.ndim else ()
    strides = None
    if tensor.strides:
        # CuPy divides a negative stride in bytes as if it had no sign.
        size = max(tensor.bits // 8, 1)
        strides = tuple(c_int64(n * size).value // size for n in tensor.strides[: tensor.ndim])
    if not tensor.data and 0 not in shape:
        raise without_memory(array, name)
    address = tensor.data + tensor.byte_offset
    return DeviceArray(device, address, shape, dtype_named(kind, name), capsule, strides)


class _Allocation:
    def __init__(self, device: Device, size: int) -> None:
        self.address = device.allocate(size := max(size, 1), device.stream)
        weakref.finalize(self, device.retire, "cuMemFree_v2", self.address, size).atexit = False


class _Loan:
    def __init__(self, device: Device, size: int, stream: int) -> None:
        self.address = device.allocate(size := max(size, 1), stream)
        weakref.finalize(self, device.free, self.address, size, stream).atexit = False


def allocate(device: Device, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
    """For the device's own stream, and for any other once that has been waited for."""
    memory = _Allocation(device, math.prod(shape) * dtype.itemsize)
    return DeviceArray(device, memory.address, shape, dtype, memory)


def borrow(
    device: Device, shape: tuple[int, ...], dtype: np.dtype[Any], stream: int
) -> DeviceArray:
    """For ``stream`` alone, which gives it back in its own order, with no wait."""
    memory = _Loan(device, math.prod(shape) * dtype.itemsize, stream)
    return DeviceArray(device, memory.address, shape, dtype, memory)


def copy_to(device: Device, values: NDArray[Any]) -> DeviceArray:
    """A copy of a contiguous array that any stream can read at once."""
    with device, driver.beside_any_capture():
        array = allocate(device, values.shape, values.dtype)
        if values.nbytes:
            source = values.ctypes.data, values.nbytes
            driver.call("cuMemcpyHtoDAsync_v2", array.address, *source, device.stream)
        driver.wait(device.stream)
    return array
