"""Lets Ctrl-C end the wait for a compiler, which itself cannot be stopped.

The main thread hands the work to another. If it is interrupted, that one finishes unheeded.
A process of its own could be killed, but TVM takes longer to load a module than to compile it.
"""

import atexit
import ctypes
import threading
from collections.abc import Callable
from concurrent import futures
from typing import Any, TypeVar

from tecgen.runtime import forks

T = TypeVar("T")
# Another thread may get the signal, and then nothing wakes this one.
_SECONDS_ASLEEP = 0.1
_running: set[futures.Future[Any]] = set()


def interruptibly(work: Callable[[], T]) -> T:
    if threading.current_thread() is not threading.main_thread():
        return work()
    outcome = futures.Future[T]()

    def run() -> None:
        _running.add(outcome)
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)
        finally:
            _running.discard(outcome)

    try:
        threading.Thread(target=run, name="tecgen compiler", daemon=True).start()
    except RuntimeError:  # there is no room for a thread, or Python is exiting
        return work()
    while not outcome.done():
        futures.wait([outcome], _SECONDS_ASLEEP)
    return outcome.result()


def _wait() -> None:
    futures.wait([*_running])


@atexit.register
def _spare_the_compiler() -> None:
    """Lets the process end while a compiler is still at work."""
    if all(outcome.done() for outcome in [*_running]):
        return
    try:
        libc, cxx = ctypes.CDLL(None), ctypes.CDLL("libstdc++.so.6")
        # C's exit would destroy LLVM's globals under it. Only glibc tells a handler the status.
        libc.on_exit(libc._exit, None)
        libc.__cxa_atexit(libc.fflush, None, None)
        # Python unwinds a thread that comes back too late, and TVM then calls std::terminate.
        cxx._ZSt13set_terminatePFvvE(libc.pause)
    except (AttributeError, OSError, TypeError):
        _wait()


# A child would inherit the locks that the compiler holds.
forks.register(before=_wait, after_in_child=_running.clear)
