"""Arrays of any library in and out. Inside, everything is a NumPy view of the same memory."""

from __future__ import annotations

import copy
import math
import sys
import weakref
from collections.abc import Sequence
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from tecgen.errors import KindError, OptionError, warn
from tecgen.runtime import threads

HostArray: TypeAlias = NDArray[Any]

# JAX copies a buffer that is aligned less.
_ALIGNMENT = 64
# What a subclass of ndarray may replace, and still compute the same
_HARMLESS = {
    f"__{name}__"
    for name in [
        "array_finalize",
        "array_priority",
        "array_wrap",
        "doc",
        "hash",
        "init",
        "module",
        "new",
        "reduce",
        "reduce_ex",
        "repr",
        "setstate",
        "str",
    ]
}


def bfloat16() -> np.dtype[Any]:
    import ml_dtypes

    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


def _is_bfloat16(array: Any) -> bool:
    return str(getattr(array, "dtype", "")).endswith("bfloat16")


class Library:
    """NumPy, and the base for libraries that share memory through DLPack."""

    device: Any = None  # a GPU
    is_torch = False
    pool: int | None = None  # of the threads that its calls run on, if those are not our own

    def readable(self, array: Any, name: str) -> HostArray:
        """An argument of any library, as a kernel can take it."""
        return contiguous(array, name)

    def on_host(self, array: Any, name: str) -> HostArray:
        return self.readable(array, name)

    def view(self, array: Any, name: str) -> HostArray:
        if isinstance(array, np.ndarray) and "numpy.ma" in sys.modules and np.ma.isMA(array):
            raise KindError(f"{name} is a masked array", f"Use {name}.filled(value).")
        if type(array) is not np.ndarray and isinstance(array, np.ndarray) and _has_units(array):
            warn(
                f"{name} is a {type(array).__name__}, whose units or own arithmetic are dropped. "
                f"Pass np.asarray({name}) if its bare numbers are what you mean."
            )
        return np.asarray(array)

    def records_gradients(self) -> bool:
        """What a function may close over depends on this, so a trace serves one answer only."""
        return False

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> HostArray:
        return np.empty(shape, dtype)

    def wrap(self, array: HostArray) -> Any:
        return array if array.ndim else array[()]

    def writable_view(self, array: Any, name: str) -> HostArray:
        view = self.view(array, name)
        if not view.flags.writeable or isinstance(array, np.generic):
            raise OptionError(f"{name} is read-only")
        require_distinct_elements(view.shape, view.strides, name)
        return view

    def require_same_integers(self, array: Any, result: Any) -> None:
        """JAX narrows 64-bit results unless it is told not to, and integers would wrap."""
        if array.dtype.kind not in "iu" or getattr(result, "dtype", array.dtype) == array.dtype:
            return
        if not np.array_equal(self.on_host(array, "result"), self.on_host(result, "result")):
            raise OptionError(
                f"the {array.dtype} result does not fit in {result.dtype}",
                "For JAX, set jax_enable_x64.",
            )


class _Foreign(Library):
    def __init__(self, namespace: Any) -> None:
        self._namespace = namespace

    def view(self, array: Any, name: str) -> HostArray:
        if _is_bfloat16(array) and hasattr(array, "__array__"):  # NumPy's DLPack refuses it
            return np.asarray(array)
        try:
            view = np.from_dlpack(array)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            dtype = getattr(array, "dtype", "unknown")
            raise KindError(f"{name}, of dtype {dtype}, cannot be read: {error}") from None
        if view.flags.owndata and view.size:  # NumPy makes up memory for a null pointer
            raise without_memory(array, name)
        return view

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> HostArray:
        memory = np.empty(math.prod(shape) * dtype.itemsize + _ALIGNMENT, np.uint8)
        return np.ndarray(shape, dtype, memory, -memory.ctypes.data % _ALIGNMENT)

    def wrap(self, array: HostArray) -> Any:
        if array.dtype.kind == "V":
            return self._namespace.asarray(array)
        result = self._namespace.from_dlpack(array)
        self.require_same_integers(array, result)
        return result


class _Torch(_Foreign):
    is_torch = True

    def __init__(self, namespace: Any) -> None:
        super().__init__(namespace)
        self.pool = threads.pool_beside(namespace._C.__file__)

    def records_gradients(self) -> bool:
        return bool(self._namespace.is_grad_enabled())

    def view(self, array: Any, name: str) -> HostArray:
        if array.dtype is self._namespace.bfloat16:
            bits = plain_tensor(array, name).view(self._namespace.int16)
            return super().view(bits, name).view(bfloat16())
        return super().view(plain_tensor(array, name), name)

    def wrap(self, array: HostArray) -> Any:
        if array.dtype.kind == "V":
            return self._namespace.from_numpy(array.view(np.int16)).view(self._namespace.bfloat16)
        return self._namespace.from_numpy(array)

    def writable_view(self, array: Any, name: str) -> HostArray:
        require_materialized(array, name)
        return super().writable_view(array, name)


def _has_units(array: Any) -> bool:
    names = ("unit", "units", "dimensionality")
    has_own_arithmetic = type(array).__array_ufunc__ is not np.ndarray.__array_ufunc__
    return has_own_arithmetic or any(getattr(array, name, None) is not None for name in names)


def require_plain_arithmetic(array: Any, name: str) -> None:
    """A tensor computes as an ``ndarray`` does, so it cannot stand for one that does not."""
    if not isinstance(array, np.ndarray) or type(array) in (np.ndarray, np.memmap):
        return
    kinds = type(array).__mro__[: type(array).__mro__.index(np.ndarray)]
    replaced = {name for kind in kinds for name in vars(kind) if hasattr(np.ndarray, name)}
    if (replaced - _HARMLESS or _has_units(array)) and not np.ma.isMA(array):
        raise KindError(
            f"{name} is a {type(array).__name__}, which has units or arithmetic of its own",
            f"Pass np.asarray({name}) if its bare numbers are what you mean.",
        )


def without_memory(array: Any, name: str) -> KindError:
    return KindError(
        f"{name} is a {type(array).__name__} that does not hold its values in memory of its own",
        "Pass a plain tensor; or, if it is being traced, pass it as an argument.",
    )


def is_torch(array: Any) -> bool:
    return isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ()))


def plain_tensor(tensor: Any, name: str) -> Any:
    """A PyTorch tensor whose memory holds its values: no lazy zero, negation or conjugation."""
    if _has_tangent(tensor):
        raise KindError(
            f"{name} has a forward-mode tangent, but is a constant here", "Pass it as an argument."
        )
    if tensor._is_zerotensor():  # autograd makes these, and they have no memory
        return sys.modules["torch"].zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    if tensor.numel() and not _has_storage(tensor):
        raise without_memory(tensor, name)
    return tensor.detach().resolve_conj().resolve_neg()


def _has_tangent(tensor: Any) -> bool:
    torch = sys.modules["torch"]
    # Within an operator's kernel, which autograd has already seen, the question is an error.
    if torch._C._dispatch_tls_is_dispatch_key_excluded(torch._C.DispatchKey.ADInplaceOrView):
        return False
    return torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None


def _has_storage(tensor: Any) -> bool:
    """A wrapper, such as a DTensor, has none, and a sharded parameter's may have been freed."""
    last = tensor.numel() - 1
    try:
        storage = tensor.untyped_storage()
        if not tensor.is_contiguous():
            last = sum(
                (n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True)
            )
        needed = (tensor.storage_offset() + last + 1) * tensor.element_size()
        return bool(storage.data_ptr() and storage.nbytes() >= needed)
    except RuntimeError:
        return False


def note_write(array: Any) -> None:
    """So that autograd refuses to use a tensor that it saved before."""
    if is_torch(array):
        sys.modules["torch"].autograd.graph.increment_version(array)


def require_materialized(tensor: Any, name: str) -> None:
    if tensor.is_conj() or tensor.is_neg():
        raise OptionError(f"{name} is a lazily conjugated or negated view")


def require_distinct_elements(shape: Sequence[int], strides: Sequence[int], name: str) -> None:
    reach = 0
    for step, n in sorted((abs(step), n) for n, step in zip(shape, strides, strict=True) if n > 1):
        if step <= reach and 0 not in shape:
            raise OptionError(f"{name} is a broadcast view, or another whose elements share memory")
        reach += step * (n - 1)


NUMPY = Library()
_snapshots: weakref.WeakValueDictionary[Any, HostArray] = weakref.WeakValueDictionary()


def is_array(value: Any) -> bool:
    if isinstance(value, np.generic):
        return not isinstance(value, str)
    return hasattr(type(value), "__dlpack__") or is_jax_tracer(value)


def is_cupy(array: Any) -> bool:
    return isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ()))


def is_jax(value: Any) -> bool:
    return "jax" in sys.modules and isinstance(value, sys.modules["jax"].Array)


def is_jax_tracer(value: Any) -> bool:
    return "jax" in sys.modules and isinstance(value, sys.modules["jax"].core.Tracer)


def is_traced_number(value: Any) -> bool:
    """Whether JAX made it of a Python number, which takes the dtype of the array that it meets."""
    return is_jax_tracer(value) and not value.shape and getattr(value, "weak_type", False)


def library_of(array: Any) -> Library:
    """The library of an array on the CPU."""
    if isinstance(array, np.ndarray | np.generic):
        return NUMPY
    return torch_library() if is_torch(array) else _Foreign(namespace_of(array))


def torch_library() -> Library:
    return _Torch(sys.modules["torch"])


def namespace_of(array: Any) -> Any:
    if hasattr(array, "__array_namespace__"):
        return array.__array_namespace__()
    package = sys.modules.get(type(array).__module__.partition(".")[0])
    return package if hasattr(package, "from_dlpack") else np


def contiguous(array: Any, name: str) -> HostArray:
    """The array in row-major order, aligned and in native byte order. Copies only if it is not."""
    view = library_of(array).view(array, name)
    if view.flags.c_contiguous and view.flags.aligned and view.dtype.isnative:
        return view
    return np.array(view, view.dtype.newbyteorder("="), order="C")


def require_no_gradient(library: Library, array: Any, name: str) -> None:
    if getattr(array, "requires_grad", False) and library.records_gradients():
        raise KindError(
            f"{name} requires a gradient, but is a constant here",
            "Pass it as an array argument of a jitted function, or detach it.",
        )


def frozen(array: Any) -> Any:
    """The array as it is now, whatever is written to it later."""
    return array.clone() if hasattr(array, "clone") else copy.copy(array)


def store(target: HostArray, new: HostArray, old: HostArray | None) -> None:
    """Copy ``new``, but for the elements that have the same bits in ``old``. Those are dense."""
    if old is None:
        target[...] = new
        return
    word = f"u{min(new.itemsize, 8)}"
    differs = new[..., None].view(word) != old[..., None].view(word)
    np.copyto(target, new, where=differs.any(-1) if new.itemsize > 8 else differs[..., 0])


def snapshot(array: HostArray) -> HostArray:
    """A copy of a contiguous array. Traces that capture it unchanged share one."""
    key = (array.ctypes.data, array.shape, array.dtype)
    if (kept := _snapshots.get(key)) is None or not has_same_bits(kept, array):
        memory = bytearray(as_bytes(array).data)
        kept = _snapshots[key] = np.ndarray(array.shape, array.dtype, memory)
    return kept


def has_same_bits(kept: HostArray, array: HostArray) -> bool:
    """Of a snapshot and a contiguous array of its size. Nothing is copied."""
    return cast(bytearray, kept.base).startswith(as_bytes(array).data)


def as_bytes(array: HostArray) -> HostArray:
    return array.reshape(-1).view(np.uint8)
