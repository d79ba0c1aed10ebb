"""Calls cuSOLVER's dense routines on a batch of column-major matrices, one after another.

Every matrix is finite and scaled. Each routine overwrites its first buffer, and its status goes
to ``info`` on the device, where generated code turns a failure into NaN.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from ctypes import byref, c_byte, c_int, c_void_p
from dataclasses import dataclass
from typing import Any

import numpy as np

from tecgen.errors import SetupError
from tecgen.runtime.cuda import libraries
from tecgen.runtime.cuda.arrays import DeviceLibrary
from tecgen.runtime.cuda.memory import DeviceArray

_PREFIXES = {"float32": "S", "float64": "D", "complex64": "C", "complex128": "Z"}
_COMPLEX_NAMES = {"orgqr": "ungqr", "syevd": "heevd"}
_ALLOC_FAILED = 2
_WITH_VECTORS, _LOWER, _NOT_TRANSPOSED = 1, 0, 0
_INT32 = np.dtype("int32")


@dataclass(frozen=True)
class Batch:
    """Equal items, one after another. The last axis of an item runs down a column."""

    address: int
    item_shape: tuple[int, ...]
    item_bytes: int

    def __getitem__(self, number: int) -> c_void_p:
        return c_void_p(self.address + number * self.item_bytes)


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(libraries.load("cusolver"), f"cusolverDn{name}")(*arguments):
        message = f"cuSOLVER's {name} failed with status {status}"
        raise (MemoryError if status == _ALLOC_FAILED else SetupError)(message)


class _Handle:
    def __init__(self) -> None:
        _call("Create", byref(value := c_void_p()))
        self.value = value
        weakref.finalize(self, _call, "Destroy", value).atexit = False


_of_this_thread = threading.local()


class Solver:
    def __init__(self, library: DeviceLibrary, dtype: str, count: int) -> None:
        self._library, self._dtype, self._count = library, np.dtype(dtype), count
        handles = vars(_of_this_thread)
        if (key := f"device{library.device.number}") not in handles:
            handles[key] = _Handle()
        self._handle = handles[key].value
        _call("SetStream", self._handle, c_void_p(library.stream))
        # These must outlive the work that is queued on them.
        self.workspaces: list[DeviceArray] = []

    def _run(self, routine: str, *arguments: Any) -> None:
        name, underscore, suffix = routine.partition("_")
        name = _COMPLEX_NAMES.get(name, name) if self._dtype.kind == "c" else name
        _call(_PREFIXES[self._dtype.name] + name + underscore + suffix, self._handle, *arguments)

    def _buffer(self, length: int) -> c_void_p:
        self.workspaces.append(self._library.empty((max(length, 1),), self._dtype))
        return c_void_p(self.workspaces[-1].address)

    def _workspace(self, routine: str, *arguments: Any) -> tuple[c_void_p, int]:
        self._run(f"{routine}_bufferSize", *arguments, byref(length := c_int()))
        return self._buffer(length.value), length.value

    def gesvd(self, a: Batch, s: Batch, u: Batch, vh: Batch, info: Batch, wanted: Batch) -> None:
        """Needs m >= n. ``u`` with no columns asks for the values alone."""
        (n, m), columns = a.item_shape, u.item_shape[0]
        job = c_byte(ord("N" if not columns else "S" if columns == n else "A"))
        work, real_work = self._workspace("gesvd", m, n), self._buffer(5 * n)
        for i in self._those(wanted):
            factors = (s[i], u[i], m, vh[i], n)
            self._run("gesvd", job, job, m, n, a[i], m, *factors, *work, real_work, info[i])

    def _those(self, flags: Batch) -> Iterator[int]:
        """This waits for the stream, which costs little beside an SVD that it can save."""
        array = DeviceArray(self._library.device, flags.address, (self._count,), _INT32, None)
        return map(int, np.flatnonzero(array.download(self._library.stream)))

    def geqrf(self, a: Batch, tau: Batch, info: Batch) -> None:
        n, m = a.item_shape
        work = self._workspace("geqrf", m, n, a[0], m)
        for i in range(self._count):
            self._run("geqrf", m, n, a[i], m, tau[i], *work, info[i])

    def orgqr(self, a: Batch, info: Batch, tau: Batch) -> None:
        (n, m), (k,) = a.item_shape, tau.item_shape
        work = self._workspace("orgqr", m, n, k, a[0], m, tau[0])
        for i in range(self._count):
            self._run("orgqr", m, n, k, a[i], m, tau[i], *work, info[i])

    def syevd(self, a: Batch, values: Batch, info: Batch) -> None:
        n = a.item_shape[0]
        work = self._workspace("syevd", _WITH_VECTORS, _LOWER, n, a[0], n, values[0])
        for i in range(self._count):
            self._run("syevd", _WITH_VECTORS, _LOWER, n, a[i], n, values[i], *work, info[i])

    def getrf(self, a: Batch, pivots: Batch, info: Batch) -> None:
        n = a.item_shape[0]
        work, _ = self._workspace("getrf", n, n, a[0], n)
        for i in range(self._count):
            self._run("getrf", n, n, a[i], n, work, pivots[i], info[i])

    def getrs(self, b: Batch, info: Batch, a: Batch, pivots: Batch) -> None:
        sides, n = b.item_shape
        for i in range(self._count if sides else 0):
            self._run("getrs", _NOT_TRANSPOSED, n, sides, a[i], n, pivots[i], b[i], n, info[i])


def run(
    library: DeviceLibrary, routine: str, dtype: str, count: int, buffers: Sequence[Batch]
) -> Any:
    """Returns what must stay alive until the work is done."""
    solver = Solver(library, dtype, count)
    method: Callable[..., None] = getattr(solver, routine)
    method(*buffers)
    return solver.workspaces
