"""Checks what is to be exported, and writes the module for its target."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tecgen.codegen.target import CTarget, GpuTarget
from tecgen.errors import KindError, OptionError, warn
from tecgen.export import folders, manifest
from tecgen.export.header import OWN_NAMES
from tecgen.export.interface import Interface
from tecgen.export.names import require_identifier, require_module_name
from tecgen.frontend.tensors.blame import blame
from tecgen.runtime import cache, float_mode
from tecgen.version import VERSION

Functions = Mapping[str, tuple[Callable[..., Any], Sequence[Any]]]


@float_mode.standard()
def write_module(folder: str | os.PathLike[str], functions: Functions, target: str) -> None:
    with blame("export"):
        if not isinstance(folder, str | os.PathLike):
            raise KindError(f"folder must be a path, not {folder!r}")
        module, place = os.path.basename(os.path.abspath(folder)), Path(os.path.realpath(folder))
        require_module_name(module)
        _check(functions)
        folders.replaceable_files(place)
    interfaces = [Interface(name, *entry, functions) for name, entry in functions.items()]
    for message in (message for face in interfaces for message in face.trace.warnings):
        warn(message)

    with blame("export"), cache.lock:
        from tecgen.codegen.cpu.build import find_target

        machine = find_target(target)
        with folders.replacing(place) as new:
            if isinstance(machine, GpuTarget):
                from tecgen.export import for_gpu

                written = for_gpu.write(new, module, interfaces, machine)
            elif isinstance(machine, CTarget):
                from tecgen.export import for_c

                written = for_c.write(new, module, interfaces, machine)
            else:
                from tecgen.export import for_cpu

                written = for_cpu.write(new, module, interfaces, machine)
            written["target"] = {"name": target, **written["target"]}
            described = {face.name: face.described() for face in interfaces}
            about = {"tecgen_version": VERSION, "name": module}
            manifest.write(new, about | written | {"functions": described})


def _check(functions: Any) -> None:
    form = 'Write {"name": (function, [spec, ...])}.'
    if not isinstance(functions, Mapping):
        raise KindError(f"functions must be a dict, not a {type(functions).__name__}", form)
    if not functions:
        raise OptionError("functions is empty", form)
    for name, entry in functions.items():
        require_identifier(name, "a function's name")
        if name in OWN_NAMES:
            raise OptionError(f"the name {name!r} is taken by the module itself")
        is_pair = isinstance(entry, tuple | list) and len(entry) == 2
        if not is_pair or not isinstance(entry[1], tuple | list):
            raise KindError(f"the entry for {name!r} is not a function and a list of specs", form)
