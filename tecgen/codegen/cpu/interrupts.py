"""The code by which a long loop learns that its caller was interrupted."""

from typing import Any

from tecgen.codegen.cpu.native import NativeFunction, as_address, as_pointer, call_function
from tecgen.codegen.cpu.systems import OperatingSystem
from tecgen.codegen.tir import Tir
from tecgen.codegen.values import Value
from tecgen.ir.dtypes import BOOL
from tecgen.runtime.interrupts import WatchField

# The operations between two looks at the clock, and the nanoseconds between two at Python.
_WORK, _PAUSE = 1 << 20, 50_000_000


def watch_for_caller(f: NativeFunction, system: OperatingSystem, address: Value) -> Value:
    """``address`` for a call from Python's main thread, which starts afresh; otherwise 0."""
    watch = f.variable(f.number(0))
    with f.when(address > 0):
        fields = f.integers("watch", as_pointer(address.parts[0]))
        with f.when(fields[WatchField.MAIN_THREAD].equals(system.this_thread(f))):
            fields[WatchField.IS_STOPPED], fields[WatchField.DEADLINE] = f.number(0), f.number(0)
            watch.value = address
    return watch.value


def poll(system: OperatingSystem) -> Any:
    """``poll(watch)`` runs Python's signal handlers, if this is its main thread and it is time."""
    f = NativeFunction(for_reading=False)
    pointer = f.parameter("watch", "handle")
    with f.when(f.integer(as_address(pointer)) > 0):
        fields = f.integers("fields", pointer)
        is_main = fields[WatchField.MAIN_THREAD].equals(system.this_thread(f))
        with f.when(is_main & fields[WatchField.IS_STOPPED].equals(0)):
            now, deadline = system.nanoseconds(f), fields[WatchField.DEADLINE]
            is_due = now >= deadline
            with f.when(is_due & (deadline > 0)):
                state = f.result_of(fields[WatchField.ENSURE_GIL].parts[0])
                with f.when(f.result_of(fields[WatchField.CHECK_SIGNALS].parts[0]) < 0):
                    places = (fields.shifted(WatchField.ERROR + n).address() for n in range(3))
                    f.call_address(fields[WatchField.FETCH_ERROR].parts[0], *places)
                    f.atomic("exchange", fields.shifted(WatchField.IS_STOPPED).address(), 1)
                f.call_address(fields[WatchField.RELEASE_GIL].parts[0], state.parts[0])
            with f.when(is_due):
                fields[WatchField.DEADLINE] = now + _PAUSE
    return f.apart("look_for_signals")


class Patience:
    """Counts a function's work, so that only a long loop pays for a look."""

    def __init__(self, f: NativeFunction, watch: Tir, poll: Any) -> None:
        self._f, self._watch, self._poll = f, watch, poll
        self._left = f.variable(f.number(_WORK))

    def is_wanted(self, work: Value | int) -> Value:
        f = self._f
        self._left.value = self._left.value - (work + 1)
        is_wanted = f.variable(f.constant(True, BOOL))
        with f.when(self._left.value < 0, is_rare=True):
            with f.when(f.integer(self._watch) > 0):
                f.emit(call_function(self._poll, as_pointer(self._watch)))
                place = as_pointer(self._watch + 8 * int(WatchField.IS_STOPPED))
                is_wanted.value = f.atomic("load", place).equals(0)
            # After an interrupt, each loop around this one looks too.
            self._left.value = is_wanted.value.select(f.number(_WORK), 0)
        return is_wanted.value
