"""Lets Ctrl-C end a kernel's loops. ``codegen/cpu/interrupts.py`` has the kernel's side.

Python handles signals in its main thread alone. So now and then a kernel that was called there
takes the GIL and has the handlers run. If one raises, every loop of that call ends.
"""

import ctypes
import enum
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tecgen.runtime import forks


class WatchField(enum.IntEnum):
    """Places in an int64 array."""

    MAIN_THREAD = 0
    IS_STOPPED = 1
    DEADLINE = 2  # in nanoseconds; the handlers are not run again before it
    ENSURE_GIL = 3
    RELEASE_GIL = 4
    CHECK_SIGNALS = 5
    FETCH_ERROR = 6
    ERROR = 7  # its type, value and traceback
    SIGHTED = 10  # how many sightings the kernel has left, or would have with more room
    SIGHTINGS = 11


class Sighting(NamedTuple):
    """The items from ``first`` to ``last`` were in a loop. ``schedules/witness.py`` saw it."""

    loop: int  # its place among all the steps of the lowered program
    is_sure: bool  # if not, their group had been through this loop and any beside it
    first: int
    last: int


MAX_SIGHTINGS = 4096
_watch = np.zeros(WatchField.SIGHTINGS + MAX_SIGHTINGS * len(Sighting._fields), np.int64)
ADDRESS = _watch.ctypes.data
_FUNCTIONS = ("PyGILState_Ensure", "PyGILState_Release", "PyErr_CheckSignals", "PyErr_Fetch")
_restore = ctypes.PYFUNCTYPE(None, *[ctypes.c_void_p] * 3)(("PyErr_Restore", ctypes.pythonapi))


def interruptible(run: Callable[..., Any]) -> Callable[..., Any]:
    functions = (ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p) for name in _FUNCTIONS)
    _watch[WatchField.ENSURE_GIL : WatchField.ERROR] = [
        function.value or 0 for function in functions
    ]
    _watch[WatchField.MAIN_THREAD] = threading.main_thread().ident or 0

    fields, is_stopped, sighted = _watch.data, int(WatchField.IS_STOPPED), int(WatchField.SIGHTED)

    def call(*arguments: Any) -> None:
        fields[sighted] = 0
        run(*arguments)
        if fields[is_stopped] and threading.get_ident() == fields[WatchField.MAIN_THREAD]:
            fields[is_stopped] = 0
            _restore(*_watch[WatchField.ERROR : sighted].tolist())  # which raises it

    return call


def sightings() -> list[Sighting]:
    """Those that the call which was just interrupted has left. They are given only once."""
    if threading.get_ident() != _watch[WatchField.MAIN_THREAD]:
        return []
    count, _watch[WatchField.SIGHTED] = _watch[WatchField.SIGHTED], 0
    rows = _watch[WatchField.SIGHTINGS :].reshape(MAX_SIGHTINGS, -1)[:count]
    return [Sighting(*row) for row in rows.tolist()]


forks.register(after_in_child=lambda: _watch.put([0, 1], [threading.get_ident(), 0]))
