"""A GPU for machines that have none: a driver, a compiler and cuSOLVER, all on the CPU.

It shows that the generated CUDA C computes the right values, with no race and no stray access.
It shows nothing about speed, NVIDIA's compiler, or streams that really run ahead of the host.
"""

import contextlib
import ctypes
import functools
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

from mock_gpu.cusolver import Cusolver
from tecgen.runtime.cuda import driver, libraries, memory, nvrtc

_HERE = Path(__file__).parent
_COMPILE = ["g++", "-std=c++20", "-fPIC", "-w", "-U_FORTIFY_SOURCE"]
_WATCHED = ["-fsanitize=thread", "--param=tsan-instrument-func-entry-exit=0"]
_AS_A_GPU = ["-ffp-contract=off", "-march=native", "-fno-math-errno"]


@functools.cache
def library():
    with tempfile.TemporaryDirectory() as folder:
        command = [*_COMPILE, "-O1", "-shared", _HERE / "driver.cc", "-o", f"{folder}/driver.so"]
        subprocess.run(command, check=True)
        built = ctypes.CDLL(f"{folder}/driver.so", ctypes.RTLD_GLOBAL)
    built.mock_last_stream.restype = built.mock_memory_used.restype = ctypes.c_size_t
    built.mock_is_allocated.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    return built


@functools.cache
def cusolver():
    return Cusolver(library())


def compile_source(source, architecture):
    """Stands in for NVRTC."""
    source = source.replace("__shared__ int64_t launch_shared[]", '"C" char* launch_shared')
    source = re.sub(
        r"__shared__ alignas\(\d+\) ([\w ]+) (\w+)\[(\d+)\];",
        r"\1* \2 = (\1*)mock_shared(__LINE__, \3 * sizeof(\1));",
        source,
    )
    for name, listed in dict(
        re.findall(r"__global__ void .*?(\w+)\(([^()]*)\) \{", source)
    ).items():
        kinds = [part.rpartition(" ")[0] for part in listed.split(", ") if part]
        values = ", ".join(f"*({kind}*)values[{number}]" for number, kind in enumerate(kinds))
        source += '\nextern "C" __attribute__((no_sanitize("thread")))'
        source += f" void launch_{name}(void** values) {{ {name}({values}); }}"
        sizes = "".join(f"sizeof({kind}), " for kind in kinds)
        source += (
            f'\nextern "C" {{ size_t function_{name}[] = {{(size_t)launch_{name}, {sizes}0}}; }}'
        )
    with tempfile.TemporaryDirectory() as folder:
        header = ["-include", _HERE / "device.h"]
        compiling = [
            *_COMPILE,
            *_WATCHED,
            *_AS_A_GPU,
            *header,
            "-pipe",
            "-xc++",
            "-c",
            "-",
            "-ok.o",
        ]
        subprocess.run(compiling, input=source, text=True, cwd=folder, check=True)
        subprocess.run(["gcc", "-shared", "k.o", "-ok.so"], cwd=folder, check=True)
        image = Path(folder, "k.so").read_bytes()
    return nvrtc.Cubin(b"MOCKCUBN" + len(image).to_bytes(8, "little") + image, "")


@contextlib.contextmanager
def installed():
    real_load = libraries.load
    mocks = {"driver": library, "cusolver": cusolver, "cublas": cusolver}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            libraries,
            "load",
            lambda name, *gpu: mocks[name]() if name in mocks else real_load(name, *gpu),
        )
        patch.setattr(nvrtc, "compile_source", compile_source)
        patch.setattr(nvrtc, "describe", lambda *_: "the mock's compiler")
        patch.setattr(nvrtc, "version", lambda *_: (13, 0))
        yield


def cell(name):
    """One of the driver's counters or settings."""
    return ctypes.c_int.in_dll(library(), f"mock_{name}")


@contextlib.contextmanager
def setting(name, value):
    before, cell(name).value = cell(name).value, value
    try:
        yield
    finally:
        cell(name).value = before


@contextlib.contextmanager
def captured(stream):
    """The work for ``stream`` within it goes into a graph. Gives the function that replays it."""
    graph, stream = ctypes.c_void_p(), ctypes.c_void_p(stream)

    def call(name, *arguments):
        with driver.device(0):
            if status := library()[name](*arguments):
                raise driver.failure(name, status)

    call("cuStreamBeginCapture_v2", stream, 0)
    try:
        yield lambda: call("cuGraphLaunch", graph, stream)
    finally:
        call("cuStreamEndCapture", stream, ctypes.byref(graph))


def to_gpu(x, device=0):
    """``x`` with its own strides, in an allocation that holds no more than it spans."""
    x = np.asarray(x)
    if not (x.size and x.dtype.isnative and x.flags.aligned) or any(
        s % x.itemsize for s in x.strides
    ):
        x = np.array(x, x.dtype.newbyteorder("="), order="C")
    if x.flags.c_contiguous:
        return memory.copy_to(driver.device(device), x)
    start, stop = np.lib.array_utils.byte_bounds(x)
    span = memory.copy_to(
        driver.device(device), np.frombuffer(ctypes.string_at(start, stop - start), "u1")
    )
    steps = tuple(stride // x.itemsize for stride in x.strides)
    address = span.address + x.ctypes.data - start
    return memory.DeviceArray(span.device, address, x.shape, x.dtype, span, steps)


def to_host(array):
    return array.download(array.device.stream)
