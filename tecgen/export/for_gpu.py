"""Writes a module for a GPU: for each function a cubin, its source and its constants, and a
launcher in C for them all."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tecgen.codegen.target import GpuTarget
from tecgen.compiler.pipeline import Pipeline
from tecgen.export import c_launcher
from tecgen.export.interface import Interface
from tecgen.runtime.background import interruptibly
from tecgen.runtime.cuda import nvrtc
from tecgen.runtime.cuda.steps import every_step


def write(
    folder: Path, module: str, functions: Sequence[Interface], target: GpuTarget
) -> dict[str, Any]:
    """Returns the manifest's entries for what it wrote."""
    programs = {function.name: _compile(folder, function, target) for function in functions}
    c_launcher.write(folder, module, functions, programs, target.architecture)
    steps = (step for program in programs.values() for step in every_step(program["steps"]))
    routines = dict.fromkeys(step["routine"] for step in steps if "routine" in step)
    cuda, _ = nvrtc.version(target.architecture)
    return {
        "target": {"architecture": target.architecture, "features": [], "cuda": cuda},
        "needs": {"cusolver": [*routines]},
        "programs": programs,
    }


def _compile(folder: Path, function: Interface, target: GpuTarget) -> dict[str, Any]:
    pipeline = Pipeline(function.name, function.program, target)
    build, values = pipeline.build("for export"), pipeline.lowered.constants
    source, name = build.source(), function.name
    (folder / f"{name}.cu").write_text(source)
    cubin = interruptibly(lambda: nvrtc.compile_source(source, target.architecture))
    (folder / f"{name}.cubin").write_bytes(cubin.image)
    constants = [f"{name}.{number}.bin" for number in range(len(values))]
    for file, constant in zip(constants, values, strict=True):
        (folder / file).write_bytes(constant.tobytes())
    return {
        "cubin": f"{name}.cubin",
        "constants": constants,
        "has_fault": function.trace.fault is not None,
        **({"index_codes": function.index_codes} if "raises" in function.described() else {}),
        "sizes": [
            function.show(s) if s in function.symbol_names else s.hint for s in build.module.symbols
        ],
        **build.module.description(),
    }
