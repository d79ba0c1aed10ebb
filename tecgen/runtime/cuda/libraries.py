"""Finds NVIDIA's shared libraries: in Python packages first, and then on the system."""

import ctypes
import functools
import importlib.util
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tecgen.errors import SetupError

_INSTALL = "Install it with: pip install 'tecgen[cuda]'."
# name -> (what it is, its files from the newest, what to do without it)
_LIBRARIES = {
    "driver": ("the CUDA driver", ["libcuda.so.1"], "Install NVIDIA's driver."),
    "nvrtc": ("NVRTC, the CUDA compiler", ["libnvrtc.so.13", "libnvrtc.so.12"], _INSTALL),
    "cusolver": ("cuSOLVER", ["libcusolver.so.12", "libcusolver.so.11"], _INSTALL),
}
# A package's library does not always say where those that it needs are.
_LOAD_FIRST = {
    "nvrtc": ["libnvrtc-builtins.so.*"],
    "cusolver": ["libnvJitLink.so.*", "libcublasLt.so.*", "libcublas.so.*", "libcusparse.so.*"],
}


@functools.cache
def load(name: str) -> Any:
    what, files, advice = _LIBRARIES[name]
    reasons = []
    for file in files:
        for folder in [*(folder for folder in _folders() if (folder / file).exists()), None]:
            try:
                for pattern in _LOAD_FIRST.get(name, ()):
                    for needed in folder.glob(pattern) if folder else ():
                        ctypes.CDLL(str(needed))
                return ctypes.CDLL(str(folder / file) if folder else file)
            except OSError as error:
                reasons.append(str(error))
    raise SetupError(f"{what} cannot be loaded ({reasons[0]}). {advice}")


def _folders() -> Iterator[Path]:
    package = importlib.util.find_spec("nvidia")
    for root in (package and package.submodule_search_locations) or ():
        yield from sorted(Path(root).glob("*/lib"))
    yield Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda", "lib64")
