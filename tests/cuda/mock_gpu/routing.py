"""Sends every call on NumPy arrays to the mock GPU, so that the ordinary tests run there."""

import contextlib

import numpy as np
import pytest

from mock_gpu import to_gpu, to_host
from tecgen.frontend import trees
from tecgen.frontend.calls import dispatch
from tecgen.frontend.tensors import context
from tecgen.runtime.cuda.memory import DeviceArray


def _sent(value):
    if isinstance(value, list):
        return [_sent(item) for item in value]
    if isinstance(value, tuple):
        return trees.mapped(_sent, value)
    is_data = type(value) is np.ndarray and value.dtype.kind in "biufc" and value.itemsize <= 16
    return to_gpu(value) if is_data and value.dtype.char not in "gG" else value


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
        sent = {name: _sent(value) for name, value in kwargs.items()}
        result = call(self, _sent(args), sent, None, [])
        if isinstance(sent.get("out"), DeviceArray):
            kwargs["out"][...] = to_host(result)
            return kwargs["out"]
        return trees.mapped(_fetched, result)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dispatch.Dispatcher, "_call", call_on_gpu)
        dispatch.forget_plans()
        yield
