"""Sends every call on NumPy arrays to the GPU, so that the ordinary tests run there."""

import contextlib

import numpy as np
import pytest

from mock_gpu import to_gpu, to_host
from tecgen.frontend import trees
from tecgen.frontend.calls import dispatch
from tecgen.frontend.tensors import context
from tecgen.runtime.cuda.memory import DeviceArray


def _sent(value, copies):
    if isinstance(value, list):
        return [_sent(item, copies) for item in value]
    if isinstance(value, tuple):
        return trees.mapped(lambda leaf: _sent(leaf, copies), value)
    is_data = type(value) is np.ndarray and value.dtype.kind in "biufc" and value.itemsize <= 16
    if not is_data or value.dtype.char in "gG":
        return value
    if id(value) not in copies:
        copies[id(value)] = value, to_gpu(value)
    return copies[id(value)][1]


def _fetched(value):
    return to_host(value)[()] if isinstance(value, DeviceArray) else value


@contextlib.contextmanager
def routed():
    call = dispatch.Dispatcher._call

    def call_on_gpu(self, args, kwargs, *_):
        values = trees.leaves((*args, *kwargs.values()))
        is_foreign = any(hasattr(x, "__dlpack__") and not isinstance(x, np.ndarray) for x in values)
        if context.is_tracing() or is_foreign:
            return call(self, args, kwargs, None, [])
        copies = {}
        sent = {name: _sent(value, copies) for name, value in kwargs.items()}
        result = call(self, _sent(args, copies), sent, None, [])
        for array, copy in copies.values():
            if (now := to_host(copy)).tobytes() != array.astype(now.dtype).tobytes():
                array[...] = now
        if isinstance(sent.get("out"), DeviceArray):
            return kwargs["out"]
        return trees.mapped(_fetched, result)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dispatch.Dispatcher, "_call", call_on_gpu)
        dispatch.forget_plans()
        yield
