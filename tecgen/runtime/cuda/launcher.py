"""Runs a cubin on a call's arrays, by the description that ``steps.py`` explains."""

from __future__ import annotations

import ctypes
import functools
import math
import struct
import weakref
from collections import defaultdict
from collections.abc import Mapping, Sequence
from ctypes import c_int64, c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tecgen.runtime.cuda import driver, memory
from tecgen.runtime.cuda.arrays import DeviceLibrary
from tecgen.runtime.cuda.driver import Device
from tecgen.runtime.cuda.memory import DeviceArray
from tecgen.runtime.cuda.steps import Binding, Script, SizeReader

MAX_RANK = 64
_BYTE = np.dtype("uint8")
# The one hand-written kernel, which `codegen/cuda/prelude.cuh` has
COPY_KERNEL, COPY_THREADS = "copy_strided", 256
# A graph does not say when it is last replayed, so the code and constants that it uses stay.
_in_graphs: set[Image | Constants] = set()


class Image:
    """A cubin, loaded on each device when it is first used there."""

    def __init__(self, cubin: bytes, description: Mapping[str, Any]) -> None:
        self._cubin, self.description = cubin, description
        self._modules: dict[Device, int] = {}
        self._functions: dict[tuple[Device, str], int] = {}

    def function(self, device: Device, name: str) -> int:
        if (device, name) not in self._functions:
            with driver.beside_any_capture():
                self._functions[device, name] = driver.result(
                    c_void_p, "cuModuleGetFunction", self._module(device), name.encode()
                )
        return self._functions[device, name]

    def _module(self, device: Device) -> int:
        if device not in self._modules:
            module = driver.result(c_void_p, "cuModuleLoadData", self._cubin)
            size, self._modules[device] = len(self._cubin), module
            weakref.finalize(self, device.retire, "cuModuleUnload", module, size).atexit = False
        return self._modules[device]


class Constants:
    """Captured arrays, copied to each device once."""

    def __init__(self, values: Sequence[NDArray[Any]]) -> None:
        self._values = values
        self._copies: dict[Device, list[DeviceArray]] = {}

    def on(self, device: Device) -> list[DeviceArray]:
        if device not in self._copies:
            self._copies.setdefault(device, [memory.copy_to(device, x) for x in self._values])
        return self._copies[device]


class Launcher:
    """An image with its run-time sizes filled in. ``routines`` say how to call cuSOLVER's."""

    def __init__(
        self,
        image: Image,
        constants: Constants,
        sizes: Mapping[str, int],
        value_of: SizeReader,
        routines: Mapping[str, Any],
    ) -> None:
        self._image, self._constants = image, constants
        self._scalars: Sequence[int] = image.description.get("scalars", ())
        self._binding = functools.partial(Binding, sizes, value_of, routines)
        self._scratch_bytes = value_of(image.description["scratch_bytes"], sizes)
        # Each with the addresses of the constants. A call takes one, so threads share none.
        self._idle: dict[Device, list[tuple[Script, list[int]]]] = defaultdict(list)

    def run(
        self, library: DeviceLibrary, inputs: Sequence[Any], outputs: Sequence[DeviceArray]
    ) -> None:
        """An input is a device array or a host scalar. Any layout and any overlap will do."""
        with library.device:
            inputs = [self._dense(library, x, number) for number, x in enumerate(inputs)]
            arrays = [x for x in inputs if isinstance(x, DeviceArray)]
            results = [
                out
                if out.is_contiguous and not any(map(out.may_overlap, arrays))
                else library.temporary(out.shape, out.dtype)
                for out in outputs
            ]
            addresses = [getattr(x, "address", 0) for x in inputs]
            self.enqueue(library, self.words(inputs), addresses, [x.address for x in results])
            for result, out in zip(results, outputs, strict=True):
                if result is not out:
                    self._copy(library, result, out)
            library.finish()

    def copied(self, library: DeviceLibrary, array: DeviceArray) -> DeviceArray:
        """A dense copy, for this call alone."""
        with library.device:
            dense: DeviceArray = library.temporary(array.shape, array.dtype)
            self._copy(library, array, dense)
        return dense

    def store(
        self, library: DeviceLibrary, target: DeviceArray, new: DeviceArray, old: DeviceArray | None
    ) -> None:
        """Copy ``new``, but for the elements that have the same bits in ``old``."""
        with library.device:
            self._copy(library, new, target, old.address if old else 0)
            library.finish()

    def words(self, inputs: Sequence[Any]) -> list[int]:
        """The bytes of those inputs that are host scalars."""
        scalars = map(dict(enumerate(inputs)).get, self._scalars)
        held = (x.tobytes() if isinstance(x, np.ndarray) else b"" for x in scalars)
        return [word for data in held for word in struct.unpack("2q", data.ljust(16, b"\0"))]

    def enqueue(
        self, library: DeviceLibrary, words: list[int], inputs: list[int], outputs: list[int]
    ) -> None:
        """On the addresses of dense arrays that do not overlap, with the device current."""
        if is_captured := driver.is_captured(library.stream):
            _in_graphs.update((self._image, self._constants))
        idle = self._idle[library.device]
        try:
            script, constants = ready = idle.pop()
        except IndexError:
            if not is_captured:
                library.device.tidy()
            script, constants = ready = self._prepared(library.device)
        scratch = library.temporary((self._scratch_bytes,), _BYTE) if self._scratch_bytes else None
        first = scratch.address if scratch else 0
        script.run(library, [0, first, *words, *inputs, *constants, *outputs])
        idle.append(ready)

    def _prepared(self, device: Device) -> tuple[Script, list[int]]:
        function = functools.partial(self._image.function, device)
        binding = self._binding(function, 2 * len(self._scalars), device.architecture)
        constants = [x.address for x in self._constants.on(device)]
        return Script(self._image.description["steps"], binding), constants

    def _dense(self, library: DeviceLibrary, array: Any, number: int) -> Any:
        is_on_device = isinstance(array, DeviceArray)
        if array.is_contiguous if is_on_device else number in self._scalars:
            return array
        if is_on_device:
            return self.copied(library, array)
        dense: DeviceArray = library.temporary(array.shape, array.dtype)
        # The first format takes no scalar by value. A graph would repeat a copy from the host.
        for offset, byte in enumerate(array.tobytes()):
            driver.call("cuMemsetD8Async", dense.address + offset, byte, 1, library.stream)
        return dense

    def _copy(
        self, library: DeviceLibrary, source: DeviceArray, target: DeviceArray, old: int = 0
    ) -> None:
        if not (count := math.prod(source.shape)):
            return
        layout = copy_layout(count, source.dtype, source.shape, source.steps, target.steps, old)
        values = c_int64(source.address), c_int64(target.address), (c_int64 * len(layout))(*layout)
        pointers = (c_void_p * len(values))(*map(ctypes.addressof, values))
        function = self._image.function(library.device, COPY_KERNEL)
        grid = -(-count // COPY_THREADS), 1, 1, COPY_THREADS, 1, 1
        driver.call("cuLaunchKernel", function, *grid, 0, library.stream, pointers, None)


def copy_layout(
    count: Any,
    dtype: np.dtype[Any],
    shape: Sequence[Any],
    source_steps: Sequence[int],
    target_steps: Sequence[int],
    old: Any,
) -> list[Any]:
    """The fields of the last argument of ``COPY_KERNEL``."""
    fields = [count, len(shape), dtype.itemsize, dtype.itemsize // (1 + (dtype.kind == "c"))]
    for axes in (shape, source_steps, target_steps):
        fields += [*axes, *[0] * (MAX_RANK - len(shape))]
    return [*fields, old]
