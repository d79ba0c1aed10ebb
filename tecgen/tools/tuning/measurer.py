"""Compiles, checks and times candidates. It runs in a worker process, which may die of one."""

import time
import warnings
from collections.abc import Sequence
from typing import NamedTuple

from tecgen.codegen.target import Target
from tecgen.compiler.pipeline import lowered_for
from tecgen.compiler.trace import Trace
from tecgen.runtime.arrays import HostArray
from tecgen.tools.bench import peers
from tecgen.tools.bench.cases import Case
from tecgen.tools.reference import Reference
from tecgen.tools.timer import SETTLE_SECONDS, best_time
from tecgen.tools.tuning import device, transport
from tecgen.tools.tuning.space import Schedule, Space

_TURN_SECONDS = 0.012
_NUMPY_SECONDS = 0.2


class Loaded(NamedTuple):
    compile_seconds: float
    run_seconds: float
    is_checked_independently: bool


class Measurer:
    """One workload."""

    def __init__(self, program: bytes, operands: Sequence[HostArray], target: Target) -> None:
        traced = transport.unpacked(program)
        lowered = lowered_for(traced, target)
        self._trace, self._target = Trace(traced, tuple, ()), target
        self._arrays, self._operands = operands, device.upload(operands, target)
        self._executables: dict[Schedule, device.Executable] = {}
        self._space = Space(lowered, target)

        start = time.perf_counter()
        default = self._compiled(self._space.default)
        self._compile_seconds = time.perf_counter() - start
        self._reference = Reference(
            traced, lowered, operands, lambda other: default.results(device.upload(other, target))
        )

    def summary(self) -> Loaded:
        ((seconds,),) = self.race([self._space.default], 1)
        return Loaded(self._compile_seconds, seconds, self._reference.is_independent)

    def check(self, schedule: Schedule) -> bool:
        return self._reference.accepts(self._compiled(schedule).results(self._operands))

    def race(self, schedules: Sequence[Schedule], rounds: int) -> list[list[float]]:
        """Each schedule's best time in each round. They take turns, and turns at going first."""
        executables = [*map(self._compiled, schedules)]
        times: list[list[float]] = [[] for _ in schedules]
        for number in range(rounds):
            for n in range(len(schedules))[:: -1 if number % 2 else 1]:
                times[n].append(executables[n].seconds(self._operands, _TURN_SECONDS))
        return times

    def time_numpy(self, case: Case) -> float | None:
        """``None`` if NumPy has no such call."""

        time.sleep(SETTLE_SECONDS)
        try:
            call = peers.prepare("numpy", case, list(self._arrays))
            with warnings.catch_warnings(action="ignore"):
                return best_time(call, _NUMPY_SECONDS)
        except (LookupError, TypeError, ValueError):
            return None

    def _compiled(self, schedule: Schedule) -> device.Executable:
        if schedule not in self._executables:
            self._executables[schedule] = device.Executable(
                self._trace,
                lambda lowered, target: Space(lowered, target).choices(schedule),
                self._target,
            )
        return self._executables[schedule]
