"""Imports TVM's packages without their side effects on the host program."""

import importlib
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

_TORCH_ADDON = "tvm_ffi._optional_torch_c_dlpack"


class _Hider:
    """Makes packages look absent, to the current thread only."""

    def __init__(self, names: tuple[str, ...]) -> None:
        self._names, self._thread = names, threading.get_ident()

    def find_spec(self, name: str, *_: Any) -> None:
        if name in self._names and threading.get_ident() == self._thread:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


@contextmanager
def quietly(without: tuple[str, ...]) -> Iterator[None]:
    """Keep ``sys.excepthook``, and leave the optional packages ``without`` unimported.

    TVM imports PyTorch whenever it is installed, which takes seconds.
    """
    hider: Any = _Hider(without)
    hook = sys.excepthook
    with _ctrl_c_put_off(), _without_torch_addon():
        sys.meta_path.insert(0, hider)
        try:
            yield
        finally:
            sys.meta_path.remove(hider)
            sys.excepthook = hook


@contextmanager
def _without_torch_addon() -> Iterator[None]:
    """Beside an older PyTorch, TVM builds a C++ extension that tecgen never uses.

    ``TVM_FFI_DISABLE_TORCH_C_DLPACK`` stops ``tvm_ffi`` from doing so, but not ``tvm.relax``.
    """
    real = sys.modules.get(_TORCH_ADDON)
    sys.modules[_TORCH_ADDON] = ModuleType(_TORCH_ADDON)
    try:
        yield
    finally:
        if real:
            sys.modules[_TORCH_ADDON] = real
        else:
            sys.modules.pop(_TORCH_ADDON, None)


@contextmanager
def _ctrl_c_put_off() -> Iterator[None]:
    """TVM cannot be imported again once an import of it has been cut short."""
    handler, presses = signal.getsignal(signal.SIGINT), []
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, lambda *press: presses.append(press))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if presses:
            handler(*presses[0])


def ffi() -> Any:
    with quietly(without=("torch", "ml_dtypes")):
        return importlib.import_module("tvm_ffi")
