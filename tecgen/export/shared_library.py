"""Calls the shared library of a module for a CPU."""

import ctypes
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tecgen.errors import ModuleError, OptionError, ShapeError
from tecgen.export import manifest as manifests
from tecgen.export.header import STATUSES
from tecgen.export.manifest import Manifest
from tecgen.runtime import cache, host, lapack, threads
from tecgen.runtime.arrays import Library

_opened: dict[str, ctypes.CDLL] = {}  # by checksum


class SharedLibrary:
    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self._name, built_for = manifest["name"], manifest["target"]["architecture"]
        file = f"lib{self._name}.so"
        manifests.verified(folder, manifest, file)
        if built_for != host.cpu().architecture:
            raise ModuleError(
                f"{folder} is for the CPU {built_for}, but this one is {host.cpu().architecture}"
            )
        self._library = _open(folder / file, manifest["files"][file])
        if feature := self._symbol("missing_feature", ctypes.c_char_p)():
            raise ModuleError(
                f"{folder} needs the CPU feature {feature.decode()}, which this machine lacks",
                "Export it for this machine, or for an older CPU such as cpu:x86-64-v2.",
            )
        self._symbol("set_num_threads")(threads.count())
        self._routines = manifest["needs"]["lapack"]
        for number, routine in enumerate(self._routines):
            self._symbol("bind_routine", None)(number, ctypes.c_void_p(lapack.address(routine)))

    def _symbol(self, name: str, returns: Any = ctypes.c_int) -> Any:
        function = getattr(self._library, f"{self._name}_{name}")
        function.restype = returns
        return function

    def run(
        self,
        name: str,
        sizes: Mapping[str, int],
        library: Library,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
    ) -> None:
        if library.device is not None:
            raise OptionError("the module is for a CPU, but the arrays are on a GPU")
        pointers = (ctypes.c_void_p(array.ctypes.data) for array in (*inputs, *outputs))
        run = self._symbol(name)
        run = lapack.apart_from_forks(run) if self._routines else run
        if status := run(*map(ctypes.c_int64, sizes.values()), *pointers):
            is_memory = status == STATUSES["ERROR_MEMORY"][0]
            text = self._symbol("error_text", ctypes.c_char_p)(status).decode()
            raise MemoryError(f"{name}: {text}") if is_memory else ShapeError(text)


def _open(path: Path, checksum: str) -> ctypes.CDLL:
    """Binds lazily, which ``ctypes.CDLL`` cannot, because LAPACK is supplied afterwards."""
    with cache.lock:
        if checksum not in _opened:
            libc = ctypes.CDLL(None)
            libc.dlopen.restype, libc.dlerror.restype = ctypes.c_void_p, ctypes.c_char_p
            # The system remembers a library by the spelling of its path, even once it is replaced.
            spelling = f"{path.parent}/{'./' * len(_opened)}{path.name}"
            handle = libc.dlopen(os.fsencode(spelling), os.RTLD_LAZY)
            if not handle:
                raise ModuleError(f"{path} cannot be loaded: {os.fsdecode(libc.dlerror())}")
            _opened[checksum] = ctypes.CDLL(spelling, handle=handle)
        return _opened[checksum]
