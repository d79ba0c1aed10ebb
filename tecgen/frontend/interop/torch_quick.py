"""A repeated call on plain PyTorch tensors, which hands their pointers straight to the kernel."""

import functools
import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from tecgen.compiler.plan import Plan
from tecgen.frontend.calls.flat import Flat
from tecgen.ir import index as ix
from tecgen.runtime import arrays, devices, threads
from tecgen.runtime.arrays import HostArray
from tecgen.runtime.cache import remember
from tecgen.runtime.loader import BYTES_AS_ARRAY, with_pool

_KINDS = (torch.Tensor, torch.nn.Parameter)
_POOL = threads.pool_beside(torch._C.__file__)
_contiguous, _pointer = torch.Tensor.contiguous, torch.Tensor.data_ptr
_CPU, _BYTE = torch.device("cpu"), np.dtype(np.uint8)


def is_plain(tensor: Any) -> bool:
    """Whether its memory is on the host or a CUDA device, and holds its values as they are."""
    if type(tensor) not in _KINDS or tensor.is_neg() or tensor.is_conj():
        return False
    if not tensor.is_cpu and not tensor.is_cuda:
        return False
    try:
        pointer, storage = tensor.data_ptr(), tensor.untyped_storage()
        if not tensor.is_contiguous():  # a copy will be read, and PyTorch trusts its own storage
            return bool(tensor.is_cpu and pointer and storage.nbytes() and not tensor.is_nested)
        end = storage.data_ptr() + storage.nbytes()
        return bool(pointer and pointer + tensor.nbytes <= end and not pointer % tensor.itemsize)
    except RuntimeError:
        return False


def dtype_of(dtype: np.dtype[Any]) -> Any:
    return getattr(torch, dtype.name)


def runner(plan: Plan, scalars: Sequence[HostArray]) -> Callable[[Sequence[Any]], list[Any]]:
    """It takes plain tensors of the plan's shapes and dtypes. ``scalars`` come after them."""
    if plan.device is not None:
        return plan.runner(scalars, torch)  # type: ignore[attr-defined, no-any-return]
    native = plan.native
    count = sum(node.value is None for node in plan.program.inputs) - len(scalars)
    run, table, size = native.kernel.run, with_pool(native.table, _POOL), native.scratch_bytes
    fixed, has_check = [*scalars, *native.constants], bool(native.failures)
    # No other way to allocate is as quick.
    makers = [
        functools.partial(
            torch.empty_strided,
            shape,
            ix.row_major_strides(shape),
            dtype=dtype_of(dtype),
            device=_CPU,
        )
        for shape, dtype in native.forms
    ]

    pack, split = struct.Struct(f"{count + len(makers)}P").pack, 8 * count

    def call(tensors: Sequence[Any]) -> list[Any]:
        outputs, scratch = [*map(operator.call, makers)], np.empty(size, _BYTE) if size else table
        held = [*map(_contiguous, tensors), *outputs]
        first = id(pointers := pack(*map(_pointer, held))) + BYTES_AS_ARRAY
        inputs, results = (
            range(first, first + split, 8),
            range(first + split, first + len(pointers), 8),
        )
        try:
            if not has_check:
                run(id(table), id(scratch), *inputs, *map(id, fixed), *results)
                return outputs
            fault = np.empty((), np.int32)
            run(id(table), id(scratch), *inputs, *map(id, fixed), *results, id(fault))
        except BaseException as interruption:
            plan.explain(interruption)
            raise
        if fault:
            views = [arrays.contiguous(x, "an argument") for x in tensors]
            raise plan.error(int(fault), [*views, *scalars], arrays.NUMPY)
        return outputs

    return call


def run(flat: Flat, given: Sequence[Any]) -> list[Any]:
    """Nothing is recorded."""
    if not all(map(is_plain, given)):
        return flat.run(given)
    key = tuple([(x.shape, x.dtype, x.get_device()) for x in given])
    if (quick := flat.shortcuts.get(key)) is None:
        outputs = flat.run(given)
        device = devices.common_library({str(n): x for n, x in enumerate(given)}).device
        plan = flat.plan([tuple(x.shape) for x in given], device)
        if plan.has_shortcut:
            remember(flat.shortcuts, key, runner(plan, ()))
        return outputs
    results: list[Any] = quick(given)
    return results
