"""A program made ready to run on the arrays of one GPU."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

from tecgen.codegen.target import gpu_target
from tecgen.compiler.pipeline import Chooser
from tecgen.compiler.plan import Plan
from tecgen.compiler.trace import Structure, Trace
from tecgen.ir.graph import PRIMITIVES
from tecgen.ir.index import value_of
from tecgen.runtime.arrays import HostArray, Library
from tecgen.runtime.cuda.arrays import ORDERED, DeviceLibrary
from tecgen.runtime.cuda.launcher import Constants, Image, Launcher
from tecgen.runtime.loader import Artifact, checked_scratch
from tecgen.schedules.choose import choose


def launcher(image: Image, constants: Constants, sizes: Sequence[int]) -> Launcher:
    named = {f"s{number}": size for number, size in enumerate(sizes)}
    checked_scratch(value_of(image.description["scratch_bytes"], named))
    routines = {name: definition.cusolver for name, definition in PRIMITIVES.items()}
    return Launcher(image, constants, named, value_of, routines)


class GpuPlan(Plan):
    device: int

    def __init__(
        self, name: str, trace: Trace, device: int, chooser: Chooser = choose, **options: Any
    ) -> None:
        self.device = device
        super().__init__(name, trace, chooser, gpu_target(device=device), **options)

    @staticmethod
    def _load(artifact: Artifact) -> Any:
        return Image(artifact.object_code, artifact.details)

    def _like(self, trace: Trace) -> Plan:
        return GpuPlan(self.name, trace, self.device, sizes=self.sizes)

    def _bind(self, kernel: Any, sizes: Sequence[int]) -> None:
        self._launcher = launcher(kernel, Constants(self._constants), sizes)

    @property
    def has_shortcut(self) -> bool:
        return super().has_shortcut and not self._failures

    def shortcut(
        self, scalars: Sequence[HostArray], structure: Structure
    ) -> Callable[[list[Any]], Any]:
        """For CuPy's arrays."""
        run = self.runner(scalars, sys.modules["cupy"])
        return lambda arrays: structure(iter(run(arrays)))

    def runner(self, scalars: Sequence[HostArray], package: Any) -> Callable[[Any], list[Any]]:
        """It takes dense arrays of PyTorch or CuPy, with ``scalars`` after them.

        This is the whole cost of a repeated call, so it does as little as it can.
        """
        kind, number, enqueue = ORDERED[package.__name__], self.device, self._launcher.enqueue
        first, address = kind(package, number), kind.address_of
        makers, device = [first.maker(*form) for form in self._forms], first.device
        arrays = [None] * (len(self.program.inputs) - len(self.program.constants) - len(scalars))
        words, absent = self._launcher.words([*arrays, *scalars]), [0] * len(scalars)

        def call(given: Sequence[Any]) -> list[Any]:
            library, outputs = kind(package, number), [make() for make in makers]
            with device:
                enqueue(library, words, [*map(address, given), *absent], [*map(address, outputs)])
            return outputs

        return call

    def _execute(self, inputs: Sequence[Any], outputs: Sequence[Any], library: Library) -> None:
        assert isinstance(library, DeviceLibrary)
        self._launcher.run(library, inputs, outputs)

    def _copied(self, array: Any, library: Any) -> Any:
        return self._launcher.copied(library, array)

    def _store(self, target: Any, new: Any, old: Any, library: Any) -> None:
        self._launcher.store(library, target, new, old)

    def _fill(self, inputs: Sequence[Any], out: Any, library: Library) -> None:
        self._launch(inputs, [out], library)
