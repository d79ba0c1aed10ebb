"""The handles of cuSOLVER and cuBLAS: one for each thread and device."""

import threading
import weakref
from ctypes import byref, c_void_p
from typing import Any, NamedTuple

import numpy as np

from tecgen.errors import SetupError
from tecgen.runtime.cuda import driver, libraries
from tecgen.runtime.cuda.arrays import DeviceLibrary
from tecgen.runtime.lapack import routine_name


class Spelling(NamedTuple):
    title: str
    prefix: str
    suffix: str  # of the functions on handles
    out_of_memory: int


SPELLINGS = {
    "cusolver": Spelling("cuSOLVER", "cusolverDn", "", 2),
    "cublas": Spelling("cuBLAS", "cublas", "_v2", 3),
}


class Handle:
    def __init__(self, name: str, architecture: str, idle: list[c_void_p]) -> None:
        self._code, self._spelling = libraries.load(name, architecture), SPELLINGS[name]
        try:
            self._value = idle.pop()
        except IndexError:
            self._value = c_void_p()
            with driver.beside_any_capture():
                self._call(f"Create{self._spelling.suffix}", byref(self._value))
        # To destroy it would wait for the context, and free memory that a graph may use.
        weakref.finalize(self, idle.append, self._value).atexit = False

    def call(self, name: str, *arguments: Any) -> None:
        self._call(name, self._value, *arguments)

    def _call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._code, self._spelling.prefix + name)(*arguments):
            message = f"{self._spelling.title}'s {name} failed with status {status}"
            raise (MemoryError if status == self._spelling.out_of_memory else SetupError)(message)


_of_this_thread = threading.local()
_idle: dict[str, list[c_void_p]] = {}  # those of threads that have ended


def on_stream(name: str, library: DeviceLibrary) -> Handle:
    own = vars(_of_this_thread)
    if (key := f"{name}{library.device.number}") not in own:
        own[key] = Handle(name, library.device.architecture, _idle.setdefault(key, []))
    handle: Handle = own[key]
    handle.call(f"SetStream{SPELLINGS[name].suffix}", c_void_p(library.stream))
    return handle


def routine(real_name: str, dtype: str) -> str:
    """``"syevd"`` is ``"Zheevd"`` in complex128."""
    name = routine_name(real_name, dtype)
    return name[0].upper() + name[1:]


def scalar(value: float, dtype: str) -> bytes:
    """cuBLAS takes a scalar by its address on the host, and has read it when it returns."""
    return np.array(value, dtype).tobytes()
