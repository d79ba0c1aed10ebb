"""Finds the device of a call's arrays, and the library of its results."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tecgen.errors import KindError, OptionError
from tecgen.runtime import arrays
from tecgen.runtime.arrays import HostArray, Library

# DLPack's kinds of memory: plain and pinned, and a GPU's own and managed.
_ON_CPU, _ON_GPU = (1, 3), (2, 13)
_MAX_OVERLAP_WORK: Any = 100_000


def common_library(given: Mapping[str, Any]) -> Library:
    """The library of the results: the first that is not NumPy. Checks the devices.

    A NumPy scalar goes with any device. A tensor that requires a gradient comes before the rest.
    """
    foreign = {n: a for n, a in given.items() if not isinstance(a, np.ndarray | np.generic)}
    if not foreign:
        return arrays.NUMPY
    places = {
        n: _device(a, n) if n in foreign else "cpu"
        for n, a in given.items()
        if n in foreign or a.ndim
    }
    listed = ", ".join(f"{name} is on {place}" for name, place in places.items())
    if len(set(places.values())) > 1:
        raise OptionError(f"the arrays are on different devices: {listed}")
    leader = max(foreign.values(), key=lambda array: getattr(array, "requires_grad", False))
    kind, _, number = next(iter(places.values())).partition(":")
    if kind == "cuda":
        from tecgen.runtime.cuda.arrays import library_of

        return library_of(leader, int(number))
    if kind != "cpu":
        raise OptionError(f"only CPU and CUDA arrays are supported, but {listed}")
    return arrays.library_of(leader)


def _device(array: Any, name: str) -> str:
    try:
        kind, number = array.__dlpack_device__()
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError):
        if getattr(array, "device", None) is None:
            problem = f"{name} is a {type(array).__name__}, which holds no data"
            raise KindError(problem, "Pass it as an argument of a jitted function.") from None
        return f"the device {array.device}" if ":" in str(array.device) else str(array.device)
    if kind in _ON_CPU + _ON_GPU:
        return "cpu" if kind in _ON_CPU else f"cuda:{number}"
    return f"DLPack device {int(kind)}:{number}"


def constant(array: Any, name: str) -> HostArray:
    """The values of an array that a trace fixes, on the host."""
    library = common_library({name: array})
    arrays.require_no_gradient(library, array, name)
    return library.on_host(array, name)


def writable(array: Any, name: str, library: Library) -> Any:
    """A view for the results of a call in ``library``."""
    return (library if library.device else arrays.library_of(array)).writable_view(array, name)


def overlap(a: Any, b: Any) -> bool:
    """Whether two arrays may have an element in common."""
    if a is b:
        return 0 not in a.shape
    try:
        x, y = (common_library({"": array}).view(array, "") for array in (a, b))
    except (KindError, OptionError, RuntimeError):  # one that a framework traces has no memory
        return False
    if isinstance(x, np.ndarray) and isinstance(y, np.ndarray):
        return np.may_share_memory(x, y, max_work=_MAX_OVERLAP_WORK)
    return type(x) is type(y) and x.may_overlap(y)
