"""The records by which XLA's one handler finds a kernel. ``codegen/cpu/xla.py`` has its code.

A compiled JAX program holds a digest and no address, so in another process it fails cleanly.
"""

import ctypes
import enum
from collections.abc import Sequence
from typing import Any

import numpy as np

from tecgen.runtime import imports, interrupts, lapack, loader
from tecgen.runtime.arrays import HostArray
from tecgen.runtime.loader import Artifact, Kernel

BUCKETS = 1 << 12
_UNKNOWN = "tecgen: this kernel was compiled in another process, so trace the function again"
_INTERRUPTED = "tecgen: a signal ended the loop"


class CallField(enum.IntEnum):
    """Places in an int64 array."""

    NEXT = 0
    DIGEST = 1
    CALL = 2  # TVMFFIFunctionCall
    FUNCTION = 3
    TABLE = 4
    CONSTANT_COUNT = 5
    CONSTANTS = 6
    COMPLAINTS = 7  # the messages for its faults, or 0
    GET_BLAS_THREADS = 8  # 0, unless its own threads share the calls to BLAS
    SET_BLAS_THREADS = 9
    WATCH = 10


class XlaHandler:
    """XLA may run a program at any later time, so nothing that is added is ever freed."""

    def __init__(self, artifact: Artifact) -> None:
        self._kept: list[Any] = [module := loader.linked(artifact.object_code)]
        self.address, records = (module.get_function(name)() for name in ("handler", "records"))
        self._records = (ctypes.c_int64 * (BUCKETS + 2)).from_address(records)
        self._records[BUCKETS:] = [*map(self._text, (_UNKNOWN, _INTERRUPTED))]
        self._digests: set[int] = set()
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def add(
        self,
        digest: int,
        kernel: Kernel,
        table: HostArray,
        constants: Sequence[HostArray],
        complaints: Sequence[str],
    ) -> None:
        if digest in self._digests:
            return
        self._digests.add(digest)
        self._kept += kernel, table, constants
        blas = (kernel.shares_calls and lapack.thread_controls()) or (None, None)
        record = [
            self._records[digest % BUCKETS],
            digest,
            _address(imports.ffi().LIB.TVMFFIFunctionCall),
            kernel.function.__chandle__(),
            id(table),
            len(constants),
            self._words([*map(id, constants)]),
            self._words([*map(self._text, complaints)]) if complaints else 0,
            *map(_address, blas),
            interrupts.ADDRESS,
        ]
        self._records[digest % BUCKETS] = self._words(record)

    def _words(self, values: Sequence[int]) -> int:
        self._kept.append(array := np.array(values, np.int64))
        return int(array.ctypes.data)

    def _text(self, text: str) -> int:
        self._kept.append(buffer := ctypes.create_string_buffer(text.encode(errors="replace")))
        return ctypes.addressof(buffer)


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0
