"""Compiles CUDA C to a cubin, which needs no GPU. TVM's own step would turn on fast math."""

import ctypes
import functools
import os
import re
import shutil
import subprocess
import tempfile
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

from tecgen.errors import SetupError
from tecgen.runtime.cuda import libraries

_OPTIONS = ["--std=c++17", "--fmad=false", "--ptxas-options=-v"]


class Cubin(NamedTuple):
    image: bytes
    log: str  # has each kernel's registers and spills


def describe(architecture: str = "") -> str:
    """The compiler that would be used, with its version."""
    return "{} {}.{}".format(_nvcc_instead(architecture) or "NVRTC", *version(architecture))


def version(architecture: str = "") -> tuple[int, int]:
    if nvcc := _nvcc_instead(architecture):
        return _nvcc_version(nvcc)
    nvrtc = libraries.load("nvrtc", architecture)
    nvrtc.nvrtcVersion(byref(major := c_int()), byref(minor := c_int()))
    return major.value, minor.value


def compile_source(source: str, architecture: str) -> Cubin:
    options = [f"--gpu-architecture={architecture}", *_OPTIONS]
    if nvcc := _nvcc_instead(architecture):
        cubin = _with_nvcc(nvcc, source, options)
    else:
        cubin = _with_nvrtc(libraries.load("nvrtc", architecture), source, options)
    if not cubin.image:
        errors = (line for line in cubin.log.splitlines() if "error" in line)
        reason = " ".join((" ".join(errors) or cubin.log).split())[:1000]
        raise SetupError(f"{describe(architecture)} could not compile for {architecture}: {reason}")
    return cubin


def _nvcc_instead(architecture: str) -> str | None:
    try:
        libraries.load("nvrtc", architecture)
    except SetupError:
        home = os.path.join(os.environ.get("CUDA_HOME") or "/usr/local/cuda", "bin")
        for nvcc in filter(None, (shutil.which("nvcc"), shutil.which("nvcc", path=home))):
            if _nvcc_version(nvcc)[0] in libraries.usable_versions(architecture):
                return nvcc
        raise
    return None


@functools.cache
def _nvcc_version(nvcc: str) -> tuple[int, int]:
    said = subprocess.run([nvcc, "--version"], capture_output=True, text=True, errors="replace")
    found = re.search(r"release (\d+)\.(\d+)", said.stdout)
    return (int(found[1]), int(found[2])) if found else (0, 0)


def _with_nvrtc(nvrtc: Any, source: str, options: list[str]) -> Cubin:
    program = c_void_p()
    if status := nvrtc.nvrtcCreateProgram(byref(program), source.encode(), b"k.cu", 0, None, None):
        raise SetupError(f"NVRTC failed to start, with status {status}")

    def fetch(measure: Any, read: Any) -> bytes:
        measure(program, byref(size := c_size_t()))
        read(program, contents := ctypes.create_string_buffer(max(size.value, 1)))
        return contents.raw[: size.value]

    try:
        encoded = (c_char_p * len(options))(*(option.encode() for option in options))
        failed = nvrtc.nvrtcCompileProgram(program, len(options), encoded)
        log = fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
        image = b"" if failed else fetch(nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
        return Cubin(image, log.rstrip(b"\0").decode(errors="replace"))
    finally:
        nvrtc.nvrtcDestroyProgram(byref(program))


def _with_nvcc(nvcc: str, source: str, options: list[str]) -> Cubin:
    with tempfile.TemporaryDirectory(prefix="tecgen-") as folder:
        Path(folder, "k.cu").write_text(source)
        command = [os.path.abspath(nvcc), "--cubin", *options, "k.cu", "-o", "k.cubin"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        image = b"" if done.returncode else Path(folder, "k.cubin").read_bytes()
        return Cubin(image, done.stdout + done.stderr)
