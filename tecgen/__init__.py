"""Compiles plain Python and NumPy code for millions of items, with gradients, on Apache TVM.

``vmap`` compiles a function of one item for many, ``jit`` a function of whole arrays, and ``grad``
a gradient. The docstrings' examples assume ``import numpy as np`` and ``import tecgen as tg``.
"""

import sys
from types import ModuleType
from typing import Any

from tecgen import bytecode  # noqa: F401

# isort: split
import lazy_loader

from tecgen import former_modules, numpy, scipy, version  # noqa: F401
from tecgen.export.api import export  # noqa: F401
from tecgen.frontend import interop

# __init__.pyi lists the public names. Each one's module is imported when it is first used.
_imported, _, _names = lazy_loader.attach_stub(__name__, __file__)
# lazy_loader gives this module a class that cloudpickle refuses, lest the package `export` replace
# the function. That package has been imported by now, so it cannot.
sys.modules[__name__].__class__ = ModuleType

__version__ = version.VERSION
__all__ = [name for name in _names if name not in ("numpy", "scipy")]


def __getattr__(name: str) -> Any:
    if name not in _names:
        raise AttributeError(f"module 'tecgen' has no attribute {name!r}")
    found = _imported(name)
    found.__module__ = __name__  # so a pickle names it by its public path, wherever its code moves
    return found


def __dir__() -> list[str]:
    return [*_names, "__version__"]


for _name in globals().keys() & __all__:
    __getattr__(_name)
former_modules.install()
interop.install()
