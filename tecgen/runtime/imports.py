"""Imports TVM's packages without their side effects on the host program."""

import importlib
import sys
import threading
from types import ModuleType
from typing import Any


class _Hider:
    """Makes packages look absent, to the current thread only."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self._names, self._thread = names, threading.get_ident()

    def find_spec(self, name: str, *_: Any) -> None:
        if name in self._names and threading.get_ident() == self._thread:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


def import_quietly(name: str, without: tuple[str, ...]) -> ModuleType:
    """Import ``name``, keep ``sys.excepthook``, and leave the optional ``without`` unimported.

    TVM imports PyTorch whenever it is installed, which takes seconds.
    """
    hider: Any = _Hider(without)
    hook = sys.excepthook
    sys.meta_path.insert(0, hider)
    try:
        return importlib.import_module(name)
    finally:
        sys.meta_path.remove(hider)
        sys.excepthook = hook


def ffi() -> Any:
    return sys.modules.get("tvm_ffi") or import_quietly("tvm_ffi", without=("torch", "ml_dtypes"))
