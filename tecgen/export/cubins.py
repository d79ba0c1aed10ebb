"""Runs the cubins of a module for a GPU."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tecgen import ops
from tecgen.compiler.gpu_plan import launcher
from tecgen.errors import IndexingError, ModuleError, OptionError
from tecgen.export.header import STATUSES
from tecgen.export.manifest import Contents
from tecgen.export.signatures import error_for, halves_of
from tecgen.ir.dtypes import INT32
from tecgen.ir.index import value_of
from tecgen.runtime.arrays import Library
from tecgen.runtime.cuda import driver, libraries
from tecgen.runtime.cuda.arrays import DeviceLibrary
from tecgen.runtime.cuda.launcher import Constants, Image


class Cubins:
    def __init__(self, contents: Contents) -> None:
        ops.import_all()  # for cuSOLVER's routines
        manifest = contents.manifest
        self._architecture, self._programs = manifest["target"]["architecture"], {}
        self._cuda, self._suitable = manifest["target"].get("cuda", 0), set[driver.Device]()
        self._functions = manifest["functions"]
        self._bound = functools.lru_cache(maxsize=64)(launcher)
        for name, entry in manifest["programs"].items():
            cubin, *constants = (contents[file] for file in (entry["cubin"], *entry["constants"]))
            values = Constants([np.frombuffer(data, np.uint8) for data in constants])
            self._programs[name] = Image(cubin, entry), values

    def run(
        self,
        name: str,
        sizes: Mapping[str, int],
        library: Library,
        inputs: Sequence[Any],
        seeds: Sequence[int],
        outputs: Sequence[Any],
    ) -> None:
        if not isinstance(library, DeviceLibrary):
            raise OptionError(
                f"the module is for cuda:{self._architecture}, but the arrays are on cpu"
            )
        if library.device not in self._suitable:
            self._require_suitable(library.device)
            self._suitable.add(library.device)
        image, constants = self._programs[name]
        halves = (half for seed in seeds for half in divmod(seed, 1 << 32)[::-1])
        names = halves_of(self._functions[name].get("seeds", ()))
        sizes = {**sizes, **dict(zip(names, halves, strict=True))}
        values = tuple(value_of(size, sizes) for size in image.description["sizes"])
        faults = [library.empty((), INT32)] if image.description.get("has_fault") else []
        entry, bound = self._functions[name], self._bound(image, constants, values)
        written = entry.get("written", ())
        forms = ((inputs[n].shape, inputs[n].dtype) for n, m in written if m >= len(outputs))
        outputs = [*outputs, *(library.empty(*form) for form in forms)]
        olds = {n: bound.copied(library, inputs[n]) for n in entry.get("partly_written", ())}
        bound.run(library, [olds.get(n, x) for n, x in enumerate(inputs)], [*outputs, *faults])
        for code in filter(None, (int(library.on_host(fault, "the checks")) for fault in faults)):
            if code not in image.description.get("index_codes", [code]):
                raise error_for(entry, f"{name}: {STATUSES['ERROR_RAISED'][1]}")
            raise IndexingError(STATUSES["ERROR_INDEX"][1])
        for number, output in written:
            bound.store(library, inputs[number], outputs[output], olds.get(number))

    def _require_suitable(self, gpu: driver.Device) -> None:
        """A cubin runs on its own major version, from its own minor version on."""
        built, present = self._architecture, gpu.architecture
        if built[:-1] != present[:-1] or built[-1] > present[-1]:
            raise ModuleError(
                f"the module is for {built}, but the GPU, {gpu.name}, is {present}",
                f"Export it for cuda:{present}.",
            )
        if self._cuda > (newest := libraries.driver_version()[0]):
            raise ModuleError(
                f"the module was compiled by CUDA {self._cuda}, but the driver is for {newest}",
                f"Export it with CUDA {newest}'s compiler, or upgrade the driver.",
            )
