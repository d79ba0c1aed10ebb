"""The code of the thread pool. It needs only libc, so that an exported module can hold a copy.

A caller never waits for a worker to start: it runs whatever task nobody has claimed. So a pool
whose workers are asleep, were never created or did not survive a fork is only slower.
"""

from __future__ import annotations

from typing import Any

from tecgen.codegen.cpu import interrupts
from tecgen.codegen.cpu.native import NativeFunction, as_module, as_pointer, call_function
from tecgen.codegen.cpu.systems import OperatingSystem
from tecgen.codegen.tir import Tir, int64, ir, tirx
from tecgen.codegen.values import Value
from tecgen.ir.dtypes import BOOL
from tecgen.ir.index import Index
from tecgen.runtime.threads import Field

# About a millisecond: enough to bridge stages and calls, too short to slow a BLAS call much.
_YIELDS_BEFORE_SLEEP = 2000


class _PoolFunction(NativeFunction):
    def __init__(self) -> None:
        super().__init__(for_reading=False)
        self.pointer = self.parameter("pool_data", "handle")
        self.fields = self.integers("pool", self.pointer)

    def place(self, field: Index) -> Tir:
        return tirx.reinterpret("handle", self.fields.shifted(field).address())

    def on(self, kind: str, field: Field, *operands: Value | int) -> Value:
        return self.atomic(kind, self.place(field), *operands)

    def run_unclaimed(self, is_worker: bool, first: int = 1) -> Value:
        """Run tasks from ``first`` on until all are claimed, and return whether there were any."""
        found = self.variable(self.on("load", Field.UNCLAIMED) > 0)
        going = self.variable(found.value)
        with self.repeat(going):
            task = self.on("load", Field.UNCLAIMED)
            going.value = task > 0
            with (
                self.when(going.value),
                self.when(self.on("replace", Field.UNCLAIMED, task, task - 1).equals(task)),
            ):
                if is_worker:
                    self.call("fesetenv", self.place(Field.FLOAT_MODE))
                function, frame = (self.fields[f] for f in (Field.FUNCTION, Field.FRAME))
                number = (task + (first - 1)).parts[0]
                self.call_address(function.parts[0], as_pointer(frame.parts[0]), number)
                self.on("add", Field.UNFINISHED, -1)
        return found.value

    def offer(self, function: Value, frame: Value, tasks: Value) -> None:
        self.fields[Field.FUNCTION], self.fields[Field.FRAME] = function, frame
        self.call("fegetenv", self.place(Field.FLOAT_MODE))
        self.on("exchange", Field.UNFINISHED, tasks)
        self.on("exchange", Field.UNCLAIMED, tasks)

    def await_tasks(self, system: OperatingSystem, poll: Any, watch: Tir | None) -> None:
        waiting = self.variable(self.on("load", Field.UNFINISHED) > 0)
        with self.repeat(waiting):
            system.give_way(self)
            if poll is not None:
                self.emit(call_function(poll, as_pointer(watch)))
            waiting.value = self.on("load", Field.UNFINISHED) > 0


def launch(
    system: OperatingSystem, worker_symbol: str, guest_symbol: str = "", poll: Any = None
) -> Any:
    """``launch(pool, function, frame, tasks)`` runs ``function(frame, task)`` for every task.

    Given ``poll``, it takes a watch too, and calls ``poll(watch)`` while it waits.
    """
    f = _PoolFunction()
    function, frame, tasks = (f.integer(f.parameter(n)) for n in ("function", "frame", "tasks"))
    watch = None if poll is None else f.parameter("watch")
    has_pool = f.on("exchange", Field.BUSY, 1).equals(0)
    has_workers = has_pool & f.fields[Field.RUN_TEAM].equals(0)
    if guest_symbol:
        with f.when(has_pool & ~has_workers):
            f.offer(function, frame, tasks)
            if watch is not None:
                f.fields[Field.CALLERS_WATCH] = f.integer(watch)
            # A team of any other size than the usual would end or start threads.
            arguments = f.address_of(guest_symbol).parts[0], f.pointer, int64(0), int64(0)
            f.call_address(f.fields[Field.RUN_TEAM].parts[0], *arguments)
    with f.when(has_workers):
        _start_workers(f, system, tasks - 1, worker_symbol)
        f.offer(function, frame, tasks - 1)
        for _ in f.loop(f.as_index(f.on("load", Field.ASLEEP).minimum(tasks - 1))):
            f.on("add", Field.ASLEEP, -1)
            system.post(f, f.place(Field.SEMAPHORE))
    own = has_pool.select(has_workers.select(tasks.like(1), 0), tasks)
    for task in f.loop(f.as_index(own)):
        f.call_address(function.parts[0], as_pointer(frame.parts[0]), f.index(task))
    with f.when(has_pool):
        f.run_unclaimed(is_worker=False)
        f.await_tasks(system, poll, watch)
        f.on("exchange", Field.BUSY, 0)
    return f.function()


def guest(system: OperatingSystem, poll: Any) -> Any:
    """What each thread of another library's team runs. It leaves the thread as it found it."""
    f = _PoolFunction()
    own_mode = tirx.reinterpret("handle", tirx.address_of(f.allocate("int64", 4)[0]))
    f.call("fegetenv", own_mode)
    f.run_unclaimed(is_worker=True, first=0)
    f.call("fesetenv", own_mode)
    if poll is not None:  # the team's own barrier would not notice Ctrl-C
        f.await_tasks(system, poll, f.fields[Field.CALLERS_WATCH].parts[0])
    return f.function()


def _start_workers(
    f: _PoolFunction, system: OperatingSystem, wanted: Value, worker_symbol: str
) -> None:
    going = f.variable(f.fields[Field.WORKERS] < wanted)
    with f.when(going.value & f.fields[Field.HAS_SEMAPHORE].equals(0)):
        going.value = system.make_semaphore(f, f.place(Field.SEMAPHORE))
        f.fields[Field.HAS_SEMAPHORE] = going.value.select(f.number(1), f.number(0))
    with f.repeat(going):
        count, code = f.fields[Field.WORKERS], f.address_of(worker_symbol).parts[0]
        handle = f.place(f.as_index(count) + Field.HANDLES)
        has_started = system.start_thread(f, handle, as_pointer(code), f.pointer)
        f.fields[Field.WORKERS] = has_started.select(count + 1, count)
        going.value = has_started & (count + 1 < wanted)


def worker(system: OperatingSystem) -> Any:
    f = _PoolFunction()
    idle, going = f.variable(f.number(0)), f.variable(f.constant(True, BOOL))
    with f.repeat(going):
        # Tasks are looked for once more after this, so that no wake-up is missed.
        is_tired = idle.value >= _YIELDS_BEFORE_SLEEP
        with f.when(is_tired):
            f.on("add", Field.ASLEEP, 1)
        idle.value = (~f.run_unclaimed(is_worker=True) & ~is_tired).select(idle.value + 1, 0)
        with f.when(is_tired):
            system.wait(f, f.place(Field.SEMAPHORE))
        with f.otherwise():
            system.give_way(f)
        going.value = f.on("load", Field.STOPPING).equals(0)
    return f.function()


def stop(system: OperatingSystem) -> Any:
    """Ends the workers, unless a call is under way. Later calls run on their own thread."""
    f = _PoolFunction()
    with f.when(f.on("exchange", Field.BUSY, 1).equals(0)):
        f.on("exchange", Field.STOPPING, 1)
        workers = f.as_index(f.fields[Field.WORKERS])
        for _ in f.loop(workers):
            system.post(f, f.place(Field.SEMAPHORE))
        for number in f.loop(workers):
            system.join_thread(f, f.place(number + Field.HANDLES))
    return f.function()


class PoolModule:
    """The pool that all kernels of a process share. ``lend(pool)`` writes where its code is."""

    is_for_c = False

    def __init__(self, system: OperatingSystem) -> None:
        self._system = system

    def ir_module(self, lower_entries: Any) -> Any:
        system, poll, f = self._system, ir.GlobalVar("poll_signals"), NativeFunction(False)
        fields = f.integers("pool", as_pointer(f.parameter("address")))
        fields[Field.LAUNCH_CODE], fields[Field.STOP_CODE] = map(f.address_of, ("launch", "stop"))
        public = {"launch": launch(system, "worker", "guest", poll), "guest": guest(system, poll)}
        public |= {"worker": worker(system), "stop": stop(system)}
        private = {poll: interrupts.poll(system)}
        return as_module({"lend": f.function()}, public, private, lower_entries)
