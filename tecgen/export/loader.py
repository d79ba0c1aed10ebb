"""Turns an exported module into Python functions."""

import os
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from tecgen.errors import KindError
from tecgen.export.manifest import Contents
from tecgen.export.shared_library import SharedLibrary
from tecgen.export.signatures import Signature
from tecgen.frontend.calls import bridges, writes
from tecgen.frontend.calls.bridges import hidden_from_dynamo
from tecgen.frontend.tensors.blame import blame
from tecgen.runtime import arrays, devices
from tecgen.runtime.arrays import Library


class ExportedModule(SimpleNamespace):
    """An exported module. Its attributes are its functions."""

    def __repr__(self) -> str:
        return "\n".join(function.__doc__ for function in vars(self).values())


def open_module(folder: str | os.PathLike[str]) -> ExportedModule:
    with blame("load"):
        if not isinstance(folder, str | os.PathLike):
            raise KindError(f"folder must be a path, not {folder!r}")
        contents = Contents(Path(os.path.realpath(folder, strict=True)))
    code = _code(contents)
    names = contents.manifest["functions"]
    return ExportedModule(**{name: ExportedFunction(contents, name, code) for name in names})


def _code(contents: Contents) -> Any:
    with blame("load"):
        if "programs" not in contents.manifest:
            return SharedLibrary(contents)
        from tecgen.export.cubins import Cubins

        return Cubins(contents)


class ExportedFunction:
    """It pickles with its code, so the process that gets it needs no folder."""

    def __init__(self, contents: Contents, name: str, code: Any = None) -> None:
        self._contents, self._code = contents, code or _code(contents)
        self._signature = Signature(contents.manifest["functions"][name])
        self.__name__ = self.__qualname__ = name
        self.__doc__ = f"{name}{self._signature}"

    @hidden_from_dynamo
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        with blame(self.__name__):
            seeds, positional, named = self._signature.seeds(args, kwargs)
            given = self._signature.arrays(positional, named)
            library = devices.common_library(given)
            if library.is_torch and bridges.intercepting(given.values()):
                problem = "an exported function cannot be traced or transformed by PyTorch"
                raise KindError(problem, "Call the function that it was made of.")
            for argument, array in given.items():
                arrays.require_no_gradient(library, array, argument)
            inputs = [library.readable(array, argument) for argument, array in given.items()]
            sizes = self._signature.sizes(inputs)
            outputs = [library.empty(*form) for form in self._signature.outputs(sizes)]
            targets = self._targets(given, library)
            # The code writes to a dense copy of an array that has another layout.
            olds = {
                n: inputs[n].copy()
                for n, target in targets.items()
                if library.device is None and not np.may_share_memory(target, inputs[n])
            }
            self._code.run(self.__name__, sizes, library, inputs, seeds, outputs)
            for number, target in targets.items():
                if number in olds:
                    arrays.store(target, inputs[number], olds[number])
                arrays.note_write([*given.values()][number])
            return self._signature.structure([library.wrap(output) for output in outputs])

    def _targets(self, given: dict[str, Any], library: Library) -> dict[int, Any]:
        """The arrays that it writes, by their numbers."""
        named = [*given.items()]
        for number in self._signature.written:
            for name, array in named[:number] + named[number + 1 :]:
                if devices.overlap(named[number][1], array):
                    raise writes.overlapping(named[number][0], name)
        return {
            n: devices.writable(named[n][1], named[n][0], library) for n in self._signature.written
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return ExportedFunction, (self._contents, self.__name__)

    def __repr__(self) -> str:
        return f"<exported function {self.__doc__}>"
