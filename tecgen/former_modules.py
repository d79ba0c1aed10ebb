"""Opens the pickles of earlier releases, which name functions by modules that have moved.

Public names now pickle as ``tecgen.NAME``, so this table does not grow.
"""

import functools
import importlib
import sys
from types import ModuleType
from typing import Any

# The module in a release -> those that now have its names.
_MOVED = {
    "frontend.compiled": "former_modules",
    "frontend.control": "frontend.transforms.control",
    "frontend.custom": "frontend.transforms.custom",
    "frontend.function": "frontend.calls.function",
    "frontend.gradients": "frontend.transforms.gradients",
    "frontend.jacobians": "frontend.transforms.jacobians",
    "frontend.mapping": "frontend.transforms.mapping",
    "frontend.notation": "frontend.tensors.notation",
    "frontend.tensor": "frontend.tensors.tensor",
    "jit": "frontend",
    "jit.compiled": "former_modules",
    "jit.function": "frontend.calls.function",
    "jit.gradients": "frontend.transforms.gradients",
    "jit.notation": "frontend.tensors.notation",
    "jit.tensor": "frontend.tensors.tensor",
    "jit.views": "frontend.tensors.views",
    "ops.decompositions": "ops.linalg.svd ops.linalg.qr ops.linalg.eigh",
    "ops.norms": "ops.linalg.norms",
    "ops.solvers": "ops.linalg.pinv ops.linalg.lstsq ops.linalg.solve ops.linalg.det",
    "tuning": "tools.tuning",
    "tuning.api": "tools.tuning.api",
}


def install() -> None:
    """As entries of ``sys.modules``: a real package ``jit`` would replace the function."""
    for former, homes in _MOVED.items():
        module = sys.modules[f"tecgen.{former}"] = ModuleType(f"tecgen.{former}")
        vars(module).update(__getattr__=functools.partial(_moved, homes), __path__=[])


def _moved(homes: str, name: str) -> Any:
    for home in () if name.startswith("__") else homes.split():
        if hasattr(module := importlib.import_module(f"tecgen.{home}"), name):
            return getattr(module, name)
    raise AttributeError(name)


def _rebuilt(function: Any, recipe: list[tuple[Any, ...]]) -> Any:
    for maker, *options in recipe:
        function = maker(function, *options)
    return function
