"""Links a compiled object file into this process, with neither a C compiler nor TVM's.

A kernel exports ``run(table, scratch, *inputs, *outputs)`` and ``scratch_bytes(table)``. The
table is int64: the thread count, the pool's address, the run-time sizes, then the address of each
external routine. Where the scratch would be more than ``MAX_BYTES``, its size is -1.

Each argument is the ``id`` of a NumPy array, from which the kernel reads only the data pointer, as
``PyArray_DATA`` does. DLPack would cost more than a small kernel, and refuses read-only arrays.
The caller answers for shapes and dtypes, and keeps the arrays alive.
"""

import functools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tecgen.runtime import imports, interrupts, lapack, threads

# In an array object, the data pointer follows the header that every Python object has.
DATA_POINTER_OFFSET = object.__basicsize__
# A pointer at the start of a bytes object stands for an array, whose id is this far from its own.
BYTES_AS_ARRAY = bytes.__basicsize__ - 1 - DATA_POINTER_OFFSET
# No memory is this large, and no index arithmetic on less overflows.
MAX_BYTES = 2.0**56


def checked_scratch(size: int) -> int:
    if not 0 <= size <= MAX_BYTES:
        raise MemoryError(
            "the call needs more scratch memory than any machine has. "
            "The gradient of a loop keeps the carries of every step."
        )
    return size


@dataclass(frozen=True)
class Artifact:
    """What the compiler produces and the disk cache stores."""

    object_code: bytes
    # For a CPU: LAPACK's routines, whether threads share them, whether a loop may run long, and
    # the length of the thread pool's object file, which comes first.
    # For a GPU: its steps.
    details: Any


class Kernel:
    def __init__(self, artifact: Artifact) -> None:
        self._threads = threads.count()
        routines, shares_calls, has_loops, pool_length = artifact.details
        self._addresses = [lapack.address(routine) for routine in routines]
        self._module, self.shares_calls = linked(artifact.object_code[pool_length:]), shares_calls
        self.function = run = self._module.get_function("run")
        run = interrupts.interruptible(run) if has_loops else run
        run = lapack.with_one_blas_thread(run) if shares_calls else run
        self.run = lapack.apart_from_forks(run) if self._addresses else run
        self.scratch_bytes = self._module.get_function("scratch_bytes")
        if pool_length and threads.needs_code():
            pool = linked(artifact.object_code[:pool_length])
            threads.adopt(pool.get_function("lend"), (pool, _session()))

    def table(self, sizes: Sequence[int]) -> NDArray[np.int64]:
        return np.array([self._threads, threads.POOL_ADDRESS, *sizes, *self._addresses], np.int64)


def with_pool(table: NDArray[np.int64], pool: int) -> NDArray[np.int64]:
    (other := table.copy())[1] = pool
    return other


def linked(object_code: bytes) -> Any:
    # The loader would ask a C++ compiler for its runtime library, which kernels do not need.
    return _session().load_module(object_code, cxx=os.devnull)


@functools.cache
def _session() -> Any:
    imports.ffi()
    import tvm_ffi_orcjit

    return tvm_ffi_orcjit.ExecutionSession(orc_rt=None)
