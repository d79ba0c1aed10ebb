"""The state of the one thread pool that all kernels share. ``codegen/cpu/pool.py`` has its code.

TVM's own pool is one for each calling thread, and hangs a forked child.
"""

import atexit
import ctypes
import enum
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tecgen.runtime import forks, interrupts, settings


class Field(enum.IntEnum):
    """Places in an int64 array, which starts as zeros."""

    BUSY = 0  # a caller has the pool; any other runs its tasks by itself
    WORKERS = 1
    LAUNCH_CODE = 2
    STOP_CODE = 3
    FUNCTION = 4
    FRAME = 5
    WATCH = 6  # the address of what `interrupts` shares with kernels, or 0 outside Python
    HAS_SEMAPHORE = 7
    STOPPING = 8
    UNCLAIMED = 9
    FLOAT_MODE = 10  # the caller's fenv_t, which has at most 32 bytes
    UNFINISHED = 16
    ASLEEP = 17
    RUN_TEAM = 18  # of a pool without workers: OpenMP's GOMP_parallel, whose threads serve
    CALLERS_WATCH = 19
    SEMAPHORE = 24
    HANDLES = 32


POOL_LENGTH = Field.HANDLES + settings.MAX_THREADS
_pool = np.zeros(POOL_LENGTH, np.int64)
POOL_ADDRESS = _pool.ctypes.data
_guest = np.zeros(Field.HANDLES, np.int64)
_pool[Field.WATCH] = _guest[Field.WATCH] = interrupts.ADDRESS


@functools.cache
def count() -> int:
    """The number of threads, fixed by the first kernel that a process loads."""
    return settings.num_threads()


@functools.cache
def pool_beside(library: str) -> int:
    """The pool for calls from a shared library. If that has OpenMP, it borrows those threads,
    which spin for milliseconds after their work and would keep ours from the cores."""
    if (run_team := getattr(ctypes.CDLL(library), "GOMP_parallel", None)) is None:
        return int(POOL_ADDRESS)
    _guest[Field.RUN_TEAM] = ctypes.cast(run_team, ctypes.c_void_p).value or 0
    return int(_guest.ctypes.data)


def needs_code() -> bool:
    return not _pool[Field.LAUNCH_CODE]


def adopt(lend: Callable[[int], Any], owner: object) -> None:
    """Run the pool on the code that came with one kernel, which then is never unloaded."""
    lend(POOL_ADDRESS)
    _guest[Field.LAUNCH_CODE] = _pool[Field.LAUNCH_CODE]
    for kept in (_pool, owner):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(kept))
    stop = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)(int(_pool[Field.STOP_CODE]))
    atexit.register(stop, POOL_ADDRESS)


def _close() -> None:
    """The workers are not copied into a child, which is usually one of several anyway."""
    _pool[Field.BUSY] = _guest[Field.BUSY] = 1


forks.register(after_in_child=_close)
