"""The few calls of the CUDA driver that running a program needs."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

from tecgen.errors import OptionError, SetupError
from tecgen.runtime.cuda import libraries

_OUT_OF_MEMORY = 2
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76
_PARAMETERS: dict[str, list[Any]] = {
    "cuInit": [c_uint],
    "cuGetErrorString": [c_int, c_void_p],
    "cuDriverGetVersion": [c_void_p],
    "cuDeviceGetCount": [c_void_p],
    "cuDeviceGet": [c_void_p, c_int],
    "cuDeviceGetName": [c_void_p, c_int, c_int],
    "cuDeviceGetAttribute": [c_void_p, c_int, c_int],
    "cuDevicePrimaryCtxRetain": [c_void_p, c_int],
    "cuCtxPushCurrent_v2": [c_void_p],
    "cuCtxPopCurrent_v2": [c_void_p],
    "cuCtxSynchronize": [],
    "cuStreamSynchronize": [c_void_p],
    "cuModuleLoadData": [c_void_p, c_char_p],
    "cuModuleUnload": [c_void_p],
    "cuModuleGetFunction": [c_void_p, c_void_p, c_char_p],
    "cuLaunchKernel": [c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p],
    "cuMemAlloc_v2": [c_void_p, c_size_t],
    "cuMemFree_v2": [c_uint64],
    "cuMemcpyHtoDAsync_v2": [c_uint64, c_void_p, c_size_t, c_void_p],
    "cuMemcpyDtoHAsync_v2": [c_void_p, c_uint64, c_size_t, c_void_p],
}


@functools.cache
def _function(name: str) -> Any:
    function = getattr(libraries.load("driver"), name)
    function.argtypes = _PARAMETERS[name]
    return function


def call(name: str, *arguments: Any) -> None:
    if status := _function(name)(*arguments):
        text = c_char_p()
        _function("cuGetErrorString")(status, byref(text))
        message = f"CUDA error {status} in {name}: {(text.value or b'unknown').decode()}"
        raise (MemoryError if status == _OUT_OF_MEMORY else SetupError)(message)


def result(kind: Any, name: str, *arguments: Any) -> Any:
    """What a call writes through its first argument."""
    call(name, byref(found := kind()), *arguments)
    return found.value


def device_count() -> int:
    call("cuInit", 0)
    return int(result(c_int, "cuDeviceGetCount"))


class Device:
    """One GPU, in the primary context that PyTorch, CuPy and JAX also use."""

    def __init__(self, number: int) -> None:
        if not 0 <= number < (count := device_count()):
            raise OptionError(f"there is no GPU {number}: the driver sees {count}")
        self.number, handle = number, result(c_int, "cuDeviceGet", number)
        call("cuDeviceGetName", name := ctypes.create_string_buffer(256), len(name), handle)
        self.name = name.value.decode()
        major, minor = (
            result(c_int, "cuDeviceGetAttribute", part, handle)
            for part in (_CAPABILITY_MAJOR, _CAPABILITY_MINOR)
        )
        self.architecture = f"sm_{major}{minor}"
        self._context = result(c_void_p, "cuDevicePrimaryCtxRetain", handle)

    @contextmanager
    def current(self) -> Iterator[None]:
        """Direct this thread's calls here, and then back to wherever they went before."""
        call("cuCtxPushCurrent_v2", self._context)
        try:
            yield
        finally:
            result(c_void_p, "cuCtxPopCurrent_v2")

    def release(self, how: str, handle: int) -> None:
        """Free memory or unload a module, once no kernel can be using it."""
        with self.current():
            call("cuCtxSynchronize")
            call(how, handle)


@functools.cache
def device(number: int) -> Device:
    return Device(number)
