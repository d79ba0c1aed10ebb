"""Report versions, CPU, threads, GPU and cache, and check that kernels compile and run."""

import argparse
import os
import platform
from collections.abc import Callable
from importlib import metadata
from typing import Any

import numpy as np

from tecgen.codegen.target import host_target
from tecgen.errors import SetupError
from tecgen.frontend.calls.function import lower
from tecgen.ops.linalg.pinv import pinv
from tecgen.ops.products import dot, matmul
from tecgen.runtime import devices, host, settings
from tecgen.runtime.cuda import driver, libraries, memory, nvrtc
from tecgen.tools.cli import cache
from tecgen.version import VERSION

_REQUIRED = ("apache-tvm", "apache-tvm-ffi", "apache-tvm-ffi-orcjit", "numpy", "scipy")
_OPTIONAL = ("torch", "jax", "pandas", "xarray", "dask")


def configure(parser: argparse.ArgumentParser) -> None:
    """It takes no arguments."""


def run(arguments: argparse.Namespace) -> int:
    target = host_target()
    rows = {
        "tecgen": VERSION,
        "Python": platform.python_version(),
        **{name: _version(name) or "MISSING: install tecgen again" for name in _REQUIRED},
        **{name: _version(name) or "not installed (optional)" for name in _OPTIONAL},
        "CPU": f"{host.cpu().model} ({host.cpu().architecture}), "
        f"{target.registers} vector registers of {8 * target.vector_bytes} bits",
        "threads": str(settings.num_threads()),
        **_cuda(),
        "cache": cache.summary() + ("" if _cache_is_writable() else " (NOT WRITABLE)"),
        "self-test": _self_test(np.asarray),
    }
    for name, text in rows.items():
        print(f"{name:<22} {text}")
    return int(any(text.startswith(("MISSING", "FAILED")) for text in rows.values()))


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _cuda() -> dict[str, str]:
    """All of it is optional, so what is missing is explained and is no failure."""
    checks = {"GPU": _gpus, "CUDA compiler": _compiler, "cuSOLVER": _cusolver}
    rows = {}
    for name, check in checks.items():
        try:
            rows[name] = check()
        except SetupError as error:
            rows[name] = f"none (optional): {error}"
    if not any(rows[name].startswith("none") for name in ("GPU", "CUDA compiler")):
        rows["GPU self-test"] = _self_test(lambda x: memory.copy_to(driver.device(0), x))
    return rows


def _gpus() -> str:
    gpus = map(driver.device, range(driver.device_count()))
    major, minor = libraries.driver_version()
    listed = ", ".join(f"{gpu.name} ({gpu.architecture})" for gpu in gpus)
    return f"{listed or 'none'}, with a driver for CUDA {major}.{minor}"


def _architecture() -> str:
    """That of the first GPU, on which the choice of libraries depends."""
    try:
        return driver.device(0).architecture if driver.device_count() else ""
    except SetupError:
        return ""


def _compiler() -> str:
    return nvrtc.describe(_architecture())


def _cusolver() -> str:
    libraries.load("cusolver", _architecture())
    return "found"


def _cache_is_writable() -> bool:
    folder = settings.cache_dir().absolute()
    existing = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    return existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)


def _self_test(placed: Callable[[Any], Any]) -> str:
    x = np.array([[1.0, 2.0], [3.0, 4.0], [5.0, 7.0]])
    try:
        # This compiles even if the kernels below are cached.
        assert lower(dot, x[0], x[0]).source
        identity = devices.constant(matmul(pinv(placed(x)), placed(x)), "the result")
    except Exception as error:
        return f"FAILED: {type(error).__name__}: {' '.join(str(error).split())}"
    return "passed" if np.allclose(identity, np.eye(2)) else f"FAILED: pinv(x) @ x is {identity}"
