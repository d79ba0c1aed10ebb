"""All that the tuner knows about where kernels run: which targets can, and how to run one."""

import functools
from collections import Counter
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from tecgen.codegen.target import GpuTarget, Target, gpu_target, host_target
from tecgen.compiler.gpu_plan import GpuPlan
from tecgen.compiler.pipeline import Chooser
from tecgen.compiler.plan import Plan
from tecgen.compiler.trace import Trace
from tecgen.errors import OptionError
from tecgen.runtime import arrays
from tecgen.runtime.arrays import HostArray
from tecgen.runtime.cuda import driver, memory
from tecgen.runtime.cuda.arrays import DeviceLibrary
from tecgen.runtime.cuda.memory import DEFAULT_STREAM
from tecgen.tools.timer import best_time


def runnable_target(name: str) -> Target:
    if name == "cpu":
        return host_target()
    if str(name).partition(":")[0] == "cuda":
        present = gpu_target()
        if name in ("cuda", f"cuda:{present.architecture}"):
            return present
    raise OptionError(
        f"target={name!r} cannot be tuned here, nor profiled: its kernels must run here",
        "Use 'cpu' or 'cuda'.",
    )


def upload(operands: Sequence[HostArray], target: Target) -> Sequence[Any]:
    """NumPy arrays as the operands of a kernel."""
    if isinstance(target, GpuTarget):
        return [memory.copy_to(driver.device(0), x) for x in operands]
    return operands


class Executable:
    """A program, compiled with one schedule."""

    def __init__(self, trace: Trace, chooser: Chooser, target: Target) -> None:
        self._gpu = _Recycling() if isinstance(target, GpuTarget) else None
        name = "candidate"
        self._plan = GpuPlan(name, trace, 0, chooser) if self._gpu else Plan(name, trace, chooser)

    def results(self, operands: Sequence[Any]) -> list[HostArray]:
        if self._gpu:
            return [
                x.download(DEFAULT_STREAM) for x in self._plan.run(operands, _PoisonedGpu(np, 0))
            ]
        return [np.asarray(result) for result in self._plan.run(operands, _Poisoned())]

    def clocked(self, operands: Sequence[Any]) -> Counter[int]:
        """The nanoseconds in each slot, for timed stages whose clock is the first operand."""
        if self._gpu:
            self._gpu.clock = Counter()
            self._plan.run(operands, self._gpu)
            return self._gpu.clock
        operands[0].fill(0)
        self._plan.run(operands, arrays.NUMPY)
        return Counter(dict(enumerate(operands[0].tolist())))

    def seconds(self, operands: Sequence[Any], budget: float) -> float:
        """The time that a call takes to finish, output allocation included."""
        call = functools.partial(self._plan.run, operands, self._gpu or arrays.NUMPY)
        return best_time(call, budget, 1, *([self._gpu.wait] if self._gpu else []))


class _Poisoned(arrays.Library):
    """New memory often still holds the right answer, which would hide a missing store."""

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> HostArray:
        return np.full(shape, np.nan if dtype.kind in "fc" else 113, dtype)


class _PoisonedGpu(DeviceLibrary):
    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        return memory.copy_to(self.device, _Poisoned().empty(shape, dtype))

    temporary = empty


class _Recycling(DeviceLibrary):
    """Gives each call the memory of the last, as PyTorch would. The driver's allocator is slower
    than most kernels. All candidates share it."""

    _arrays: ClassVar[list[Any]] = []

    def __init__(self) -> None:
        super().__init__(np, 0)
        self._taken = 0

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        number, self._taken = self._taken, self._taken + 1
        if [(x.shape, x.dtype) for x in self._arrays[number : number + 1]] != [(shape, dtype)]:
            self._arrays[number : number + 1] = [super().empty(shape, dtype)]
        return self._arrays[number]

    temporary = empty

    def finish(self) -> None:
        self._taken = 0

    def wait(self) -> None:
        with self.device:
            super().finish()
