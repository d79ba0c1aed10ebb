"""Calls the shared library of a module for a CPU, or one that it builds of a module's C source."""

import ctypes
import struct
import sys
from collections.abc import Callable, Container, Mapping, Sequence
from pathlib import Path
from typing import Any

from tecgen.errors import IndexingError, ModuleError, OptionError, ShapeError
from tecgen.export.header import STATUSES
from tecgen.export.manifest import Contents
from tecgen.export.signatures import error_for
from tecgen.runtime import cache, files, host, lapack, threads
from tecgen.runtime.arrays import Library

_opened: dict[str, ctypes.CDLL] = {}  # by checksum
_DYNAMIC_SYMBOLS, _SYMBOL_BYTES, _WEAK = 11, 24, 0x20


class SharedLibrary:
    def __init__(self, contents: Contents) -> None:
        manifest = contents.manifest
        self._name, self._functions = manifest["name"], manifest["functions"]
        self._routines = manifest["needs"].get("lapack", ())
        if "source" in manifest:
            self._build(contents)
        else:
            self._link(contents)

    def _build(self, contents: Contents) -> None:
        from tecgen.export.toolchain import built_here

        source = contents.manifest["source"]
        texts = {name: contents[name] for name in (source, f"{self._name}.h")}
        path, checksum = contents.folder / f"lib{self._name}.so", contents.manifest["checksum"]
        self._library = _open(path, checksum, lambda: built_here(source, texts))

    def _link(self, contents: Contents) -> None:
        folder, manifest, file = contents.folder, contents.manifest, f"lib{self._name}.so"
        code, built_for = contents[file], manifest["target"]["architecture"]
        if sys.platform != "linux":
            raise ModuleError(f"{folder} is for Linux, but this system is {sys.platform}")
        if built_for != host.cpu().architecture:
            raise ModuleError(
                f"{folder} is for the CPU {built_for}, but this one is {host.cpu().architecture}"
            )
        routines = {f"{name}_".encode() for name in self._routines}
        checksum = manifest["files"][file]
        self._library = _open(folder / file, checksum, lambda: _with_optional(code, routines))
        if feature := self._symbol("missing_feature", ctypes.c_char_p)():
            raise ModuleError(
                f"{folder} needs the CPU feature {feature.decode()}, which this machine lacks",
                "Export it for this machine, or for an older CPU such as cpu:x86-64-v2.",
            )
        self._symbol("set_num_threads")(threads.count())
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
        seeds: Sequence[int],
        outputs: Sequence[Any],
    ) -> None:
        if library.device is not None:
            raise OptionError("the module is for a CPU, but the arrays are on a GPU")
        given, made = ([ctypes.c_void_p(x.ctypes.data) for x in own] for own in (inputs, outputs))
        run = self._symbol(name)
        run = lapack.apart_from_forks(run) if self._routines else run
        if status := run(
            *map(ctypes.c_int64, sizes.values()), *given, *map(ctypes.c_uint64, seeds), *made
        ):
            text = self._symbol("error_text", ctypes.c_char_p)(status).decode()
            if status == STATUSES["ERROR_MEMORY"][0]:
                raise MemoryError(f"{name}: {text}")
            if status == STATUSES["ERROR_RAISED"][0]:
                raise error_for(self._functions[name], f"{name}: {text}")
            raise (IndexingError if status == STATUSES["ERROR_INDEX"][0] else ShapeError)(text)


def _open(path: Path, checksum: str, code: Callable[[], bytes]) -> ctypes.CDLL:
    """Loads the bytes that were verified, whatever has become of their file."""
    with cache.lock:
        if checksum not in _opened:
            with files.temporary(path.name[-200:]) as copy:
                copy.write_bytes(code())
                # The system remembers a library by the spelling of its path.
                spelling = f"{copy.parent}/{'./' * len(_opened)}{copy.name}"
                try:
                    _opened[checksum] = ctypes.CDLL(spelling)
                except OSError as error:
                    raise ModuleError(f"{path} cannot be loaded: {error}") from None
        return _opened[checksum]


def _with_optional(code: bytes, symbols: Container[bytes]) -> bytes:
    """A 64-bit ELF library with these symbols made weak, because LAPACK is supplied afterwards.

    Its file keeps them strong, or a C program's linker would leave LAPACK out.
    """
    patched = bytearray(code)
    first, size, count = struct.unpack_from("<Q10xHH", code, 0x28)
    sections = [struct.unpack_from("<4xI16xQQI", code, first + n * size) for n in range(count)]
    for kind, start, length, strings in sections:
        for place in (
            range(start, start + length, _SYMBOL_BYTES) if kind == _DYNAMIC_SYMBOLS else ()
        ):
            name = sections[strings][1] + struct.unpack_from("<I", code, place)[0]
            if code[name : code.index(0, name)] in symbols:
                patched[place + 4] = _WEAK | code[place + 4] & 0x0F
    return bytes(patched)
