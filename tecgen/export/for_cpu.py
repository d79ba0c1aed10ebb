"""Writes a module for a CPU: a shared and a static library, and their header."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tecgen.codegen.cpu import build
from tecgen.codegen.target import Target
from tecgen.compiler.pipeline import Pipeline
from tecgen.export import header, wrappers
from tecgen.export.interface import Interface
from tecgen.export.toolchain import Toolchain
from tecgen.runtime.features import FEATURES


def write(
    folder: Path, module: str, functions: Sequence[Interface], target: Target
) -> dict[str, Any]:
    """Returns the manifest's entries for what it wrote."""
    architecture = build.architecture(target)
    toolchain = Toolchain(architecture)
    features = {name: FEATURES[architecture][name] for name in build.required_features(target)}
    wrappers.require_free_names(module, functions)
    # Beside the module, so that an export needs room in only one place.
    with tempfile.TemporaryDirectory(prefix=".", dir=folder) as temporary:
        work = Path(temporary)
        compiled = [
            _compile(work, function, f"tecgen_{len(module)}{module}_{number}_", target)
            for number, function in enumerate(functions)
        ]
        routines = {name: counts for c in compiled for name, counts in c.routines.items()}
        described = f"{architecture}, with the CPU features in manifest.json"
        stacks = {x.interface: x.stack_bytes + wrappers.STACK_BYTES for x in compiled}
        (work / f"{module}.h").write_text(header.for_cpu(module, stacks, described, [*routines]))
        toolchain.make_libraries(
            work,
            module,
            wrappers.source(module, compiled, features, routines),
            [f"{function.prefix}kernel.o" for function in compiled],
            [f"{module}_*"],
        )
        for name in (f"lib{module}.so", f"lib{module}.a", f"{module}.h"):
            (work / name).rename(folder / name)
    return {
        "target": {"architecture": architecture, "features": [*features]},
        "needs": {"lapack": [*routines]},
    }


def _compile(work: Path, function: Interface, prefix: str, target: Target) -> wrappers.ObjectFile:
    compiler = Pipeline(function.name, function.program, target).build("for export")
    module = compiler.module(prefix)
    (work / f"{prefix}kernel.o").write_bytes(compiler.object_code(module))
    result = wrappers.ObjectFile(
        function, prefix, module.symbols, module.routines, module.is_threaded, module.stack_bytes
    )
    for number, constant in enumerate(function.constants):
        (work / wrappers.constant_name(result, number)).write_bytes(constant.tobytes())
    return result
