"""All that the tuner knows about where kernels run: which targets can, and how to run one."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from tecgen.errors import OptionError
from tecgen.jit.plan import Chooser, Plan
from tecgen.jit.tracing import Trace
from tecgen.runtime import arrays
from tecgen.runtime.arrays import Array
from tecgen.schedules.target import Target, host_target


def runnable_target(name: str) -> Target:
    if name != "cpu":
        raise OptionError(
            f"target={name!r} cannot be tuned here, because its kernels must run on this machine",
            "Use 'cpu'.",
        )
    return host_target()


def upload(operands: Sequence[Array], target: Target) -> Sequence[Any]:
    """NumPy arrays as the operands of a kernel."""
    return operands


class Executable:
    """A program, compiled with one schedule."""

    def __init__(self, trace: Trace, chooser: Chooser, target: Target) -> None:
        self._plan = Plan("candidate", trace, chooser)

    def results(self, operands: Sequence[Any]) -> list[Array]:
        return [np.asarray(result) for result in self._plan.run(operands, _Poisoned())]

    def seconds(self, operands: Sequence[Any], calls: int) -> float:
        """The time that ``calls`` calls take to finish, output allocation included."""
        run, start = self._plan.run, time.perf_counter()
        for _ in range(calls):
            run(operands, arrays.NUMPY)
        return time.perf_counter() - start


class _Poisoned(arrays.Library):
    """New memory often still holds the right answer, which would hide a missing store."""

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return np.full(shape, np.nan if dtype.kind in "fc" else 113, dtype)
