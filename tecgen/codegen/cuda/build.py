"""Runs TVM's CUDA printer, and then NVIDIA's compiler."""

import functools
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import resources

from tecgen.codegen.cuda.module import GpuModule
from tecgen.codegen.stages import Scheduled
from tecgen.codegen.target import GpuTarget
from tecgen.codegen.tir import tvm
from tecgen.ir.graph import Program
from tecgen.runtime.background import interruptibly
from tecgen.runtime.cuda import nvrtc
from tecgen.runtime.loader import Artifact

_KERNEL = 'extern "C" __global__'
_ONLY_PRINT = "TVM_COMPILE_FORCE_FALLBACK"


class GpuBuild:
    def __init__(self, program: Program, choices: Sequence[Scheduled], target: GpuTarget) -> None:
        self._architecture = target.architecture
        self._make_module = functools.partial(GpuModule, program, choices, target)

    @functools.cached_property
    def module(self) -> GpuModule:
        return self._make_module()

    def tir(self) -> str:
        return str(self.module.ir_module().script())

    def source(self) -> str:
        """TVM's kernels behind our own prelude, because its own needs the toolkit's headers."""
        prelude = resources.files("tecgen").joinpath("codegen/cuda/prelude.cuh").read_text()
        kernels = self.module.ir_module()
        target = tvm.target.Target({"kind": "cuda", "arch": "sm_80"})
        if not kernels.functions:
            return prelude
        with _without_compiling():
            built = tvm.get_global_func("target.build.cuda")(kernels, target)
        return prelude + "".join(str(built.inspect_source("cuda")).partition(_KERNEL)[1:])

    def artifact(self) -> Artifact:
        source = self.source()
        cubin = interruptibly(lambda: nvrtc.compile_source(source, self._architecture))
        return Artifact(cubin.image, self.module.description())


@contextmanager
def _without_compiling() -> Iterator[None]:
    """Where it finds a driver, TVM would compile the source itself, with fast math."""
    before, os.environ[_ONLY_PRINT] = os.environ.get(_ONLY_PRINT), "1"
    try:
        yield
    finally:
        os.environ.pop(_ONLY_PRINT) if before is None else os.environ.update({_ONLY_PRINT: before})
