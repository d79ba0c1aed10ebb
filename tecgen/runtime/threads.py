"""Sets up TVM's thread pool, which reads its settings only from the environment."""

import functools
import os

from tecgen.runtime import settings

# A millisecond or two: enough to bridge stages and calls, too short to slow a BLAS call much.
_SPIN_COUNT = "2000"


@functools.cache
def configure() -> int:
    """The number of threads, fixed by the first kernel that a process loads."""
    count = settings.num_threads()
    os.environ["TVM_NUM_THREADS"] = str(count)
    # By default TVM pins the calling thread to CPU 0, and idle workers spin for 0.4 s.
    os.environ["TVM_BIND_THREADS"] = "0"
    os.environ.setdefault("TVM_THREAD_POOL_SPIN_COUNT", _SPIN_COUNT)
    os.register_at_fork(after_in_child=_run_serially)
    return count


def _run_serially() -> None:
    # The workers were not copied into the child, which would wait for them for ever.
    os.environ["TVM_NUM_THREADS"] = "1"
