"""Finds NVIDIA's shared libraries: in Python packages first, and then on the system."""

import ctypes
import functools
import importlib.util
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tecgen.errors import SetupError

# The major versions of CUDA, from the newest, each with the extra that installs its libraries.
_EXTRAS = {13: "cuda", 12: "cuda12"}
# The oldest GPU that each has code for: 75 is sm_75.
_OLDEST_GPU = {13: 75, 12: 50}


class _Files(NamedTuple):
    """``{0}`` is CUDA's major version, and ``{1}`` one less."""

    title: str
    own: str
    needed: tuple[str, ...]  # a package's library does not always say where these are


_BLAS = ("libcublasLt.so.{0}", "libcublas.so.{0}")
_LIBRARIES = {
    "nvrtc": _Files("NVRTC, the CUDA compiler", "libnvrtc.so.{0}", ("libnvrtc-builtins.so.{0}.*",)),
    "cublas": _Files("cuBLAS", _BLAS[1], _BLAS[:1]),
    "cusolver": _Files(
        "cuSOLVER", "libcusolver.so.{1}", ("libnvJitLink.so.{0}", *_BLAS, "libcusparse.so.*")
    ),
}


def load(name: str, architecture: str = "") -> Any:
    """The driver, or the newest library of that name that the driver and such a GPU can run."""
    return _driver() if name == "driver" else _library(name, usable_versions(architecture))


def is_installed(name: str, architecture: str = "") -> bool:
    try:
        load(name, architecture)
    except SetupError:
        return False
    return True


def driver_version() -> tuple[int, int]:
    """That of the newest CUDA that it knows."""
    load("driver").cuDriverGetVersion(ctypes.byref(version := ctypes.c_int()))
    return divmod(version.value // 10, 100)


def usable_versions(architecture: str = "") -> tuple[int, ...]:
    """A driver runs any CUDA up to its own major version. With none, code is only compiled."""
    newest = driver_version()[0] if is_installed("driver") else 0
    if 0 < newest < min(_EXTRAS):
        raise SetupError(f"the driver is for CUDA {newest}, but {min(_EXTRAS)} or later is needed")
    versions = [major for major in _EXTRAS if major <= newest or not newest]
    if architecture:
        gpu = int("".join(filter(str.isdecimal, architecture)))
        versions = [major for major in versions if gpu >= _OLDEST_GPU[major]]
    if not versions:
        oldest = min(_OLDEST_GPU.values())
        raise SetupError(f"the GPU is {architecture}, but sm_{oldest} or later is needed")
    return tuple(versions)


@functools.cache
def _driver() -> Any:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        message = f"the CUDA driver cannot be loaded ({error}). Install NVIDIA's driver."
        raise SetupError(message) from None


@functools.cache
def _library(name: str, versions: tuple[int, ...]) -> Any:
    files, folders, reasons = _LIBRARIES[name], [*_folders()], []
    for major in versions:
        own, *needed = (file.format(major, major - 1) for file in (files.own, *files.needed))
        for folder in [*(folder for folder in folders if (folder / own).exists()), None]:
            try:
                for pattern in needed:
                    for path in _beside(folder, pattern) if folder else ():
                        ctypes.CDLL(str(path))
                return ctypes.CDLL(str(folder / own) if folder else own)
            except OSError as error:
                reasons.append(str(error))
    advice = f"Install it with: pip install 'tecgen[{_EXTRAS[versions[0]]}]'."
    raise SetupError(f"{files.title} cannot be loaded ({reasons[0]}). {advice}")


def _beside(folder: Path, pattern: str) -> list[Path]:
    """CUDA 13's packages share a folder, and CUDA 12's have one each."""
    found = [*folder.glob(pattern)]
    if not found and folder.parent.parent.name == "nvidia":
        found = [*folder.parent.parent.glob(f"*[a-z]/lib/{pattern}")]
    return sorted(found)


def _folders() -> Iterator[Path]:
    package = importlib.util.find_spec("nvidia")
    for root in (package and package.submodule_search_locations) or ():
        yield from sorted(Path(root).glob("*/lib"))
    yield Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda", "lib64").absolute()
