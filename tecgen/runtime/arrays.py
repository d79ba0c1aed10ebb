"""Arrays of any library in and out. Inside, everything is a NumPy view of the same memory."""

from __future__ import annotations

import copy
import math
import sys
import weakref
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tecgen.errors import KindError, OptionError

Array: TypeAlias = NDArray[Any]

_DLPACK_CPU, _DLPACK_PINNED = 1, 3
# JAX copies a buffer that is aligned less.
_ALIGNMENT = 64


class Library:
    """NumPy, and the base for libraries that share memory through DLPack."""

    def view(self, array: Any, name: str) -> Array:
        if isinstance(array, np.ndarray) and "numpy.ma" in sys.modules and np.ma.isMA(array):
            raise KindError(f"{name} is a masked array", f"Use {name}.filled(value).")
        return np.asarray(array)

    def records_gradients(self) -> bool:
        """What a function may close over depends on this, so a trace serves one answer only."""
        return False

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return np.empty(shape, dtype)

    def wrap(self, array: Array) -> Any:
        return array if array.ndim else array[()]

    def writable_view(self, array: Any, name: str) -> Array:
        view = self.view(array, name)
        if not view.flags.writeable or isinstance(array, np.generic):
            raise OptionError(f"{name} is read-only")
        if view.size and any(
            n > 1 and not s for n, s in zip(view.shape, view.strides, strict=True)
        ):
            raise OptionError(f"{name} is a broadcast view, whose elements share memory")
        return view


class _Foreign(Library):
    def __init__(self, namespace: Any) -> None:
        self._namespace = namespace

    def view(self, array: Any, name: str) -> Array:
        try:
            return np.from_dlpack(array)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            dtype = getattr(array, "dtype", "unknown")
            raise KindError(f"{name}, of dtype {dtype}, cannot be read: {error}") from None

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        memory = np.empty(math.prod(shape) * dtype.itemsize + _ALIGNMENT, np.uint8)
        return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _ALIGNMENT)

    def wrap(self, array: Array) -> Any:
        result = self._namespace.from_dlpack(array)
        # JAX narrows 64-bit results unless it is told not to, and integers would wrap.
        is_narrowed = array.dtype.kind in "iu" and getattr(result, "dtype", None) != array.dtype
        if is_narrowed and not np.array_equal(np.from_dlpack(result), array):
            raise OptionError(
                f"the {array.dtype} result does not fit in {result.dtype}",
                "For JAX, set jax_enable_x64.",
            )
        return result


class _Torch(_Foreign):
    def records_gradients(self) -> bool:
        return bool(self._namespace.is_grad_enabled())

    def view(self, array: Any, name: str) -> Array:
        if self._namespace.autograd.forward_ad.unpack_dual(array).tangent is not None:
            raise KindError(f"{name} has a forward-mode tangent, which tecgen does not compute")
        # DLPack drops the lazy negation and conjugation bits.
        return super().view(array.detach().resolve_conj().resolve_neg(), name)

    def wrap(self, array: Array) -> Any:
        return self._namespace.from_numpy(array)

    def writable_view(self, array: Any, name: str) -> Array:
        if array.is_conj() or array.is_neg():
            raise OptionError(f"{name} is a lazily conjugated or negated view")
        return super().writable_view(array, name)


NUMPY = Library()
_snapshots: weakref.WeakValueDictionary[Any, Array] = weakref.WeakValueDictionary()


def is_array(value: Any) -> bool:
    if isinstance(value, np.generic):
        return not isinstance(value, str)
    return hasattr(type(value), "__dlpack__")


def library_of(array: Any) -> Library:
    if isinstance(array, np.ndarray | np.generic):
        return NUMPY
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(array, torch.Tensor):
        return _Torch(torch)
    if hasattr(array, "__array_namespace__"):
        return _Foreign(array.__array_namespace__())
    package = sys.modules.get(type(array).__module__.partition(".")[0])
    return _Foreign(package if hasattr(package, "from_dlpack") else np)


def common_library(arrays: Mapping[str, Any]) -> Library:
    """The library of the results: the first that is not NumPy. Checks the devices."""
    foreign = {n: a for n, a in arrays.items() if not isinstance(a, np.ndarray | np.generic)}
    if not foreign:
        return NUMPY
    places = dict.fromkeys(arrays, "cpu") | {n: _device(a, n) for n, a in foreign.items()}
    if set(places.values()) != {"cpu"}:
        listed = ", ".join(f"{name} is on {place}" for name, place in places.items())
        if len(set(places.values())) > 1:
            raise OptionError(f"the arrays are on different devices: {listed}")
        raise OptionError(f"only CPU arrays are supported, but {listed}")
    return library_of(next(iter(foreign.values())))


def _device(array: Any, name: str) -> str:
    try:
        kind, number = array.__dlpack_device__()
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError):
        if getattr(array, "device", None) is None:
            raise KindError(f"{name} is a {type(array).__name__}, which holds no data") from None
        return str(array.device)
    if kind in (_DLPACK_CPU, _DLPACK_PINNED):
        return "cpu"
    return str(getattr(array, "device", f"DLPack device {int(kind)}:{number}"))


def contiguous(array: Any, name: str) -> Array:
    """The array in row-major order, aligned and in native byte order. Copies only if it is not."""
    view = library_of(array).view(array, name)
    if view.flags.c_contiguous and view.flags.aligned and view.dtype.isnative:
        return view
    return np.array(view, view.dtype.newbyteorder("="), order="C")


def constant(array: Any, name: str) -> Array:
    """The values of an array that a trace fixes, and that therefore gets no gradient."""
    common_library({name: array})
    if getattr(array, "requires_grad", False) and library_of(array).records_gradients():
        raise KindError(
            f"{name} requires a gradient, but is a constant here",
            "Pass it as an array argument of a jitted function, or detach it.",
        )
    return contiguous(array, name)


def frozen(array: Any) -> Any:
    """The array as it is now, whatever is written to it later."""
    return array.clone() if hasattr(array, "clone") else copy.copy(array)


def snapshot(array: Array) -> Array:
    """A copy of a contiguous array. Traces that capture it unchanged share one."""
    key = (array.ctypes.data, array.shape, array.dtype)
    kept = _snapshots.get(key)
    if kept is None or kept.tobytes() != array.tobytes():
        kept = _snapshots[key] = array.copy()
    return kept
