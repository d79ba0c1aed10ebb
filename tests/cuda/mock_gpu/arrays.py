"""Stand-ins for array libraries, whose arrays lie in the mock's memory."""

import contextlib
import ctypes
import time
import weakref
from types import SimpleNamespace

import numpy as np

from mock_gpu import captured, library, to_gpu, to_host
from tecgen.runtime.cuda import driver, memory

STREAM = 0xABC00000000


class Foreign:
    """An array of a library that tecgen knows only through DLPack, as it knows JAX."""

    def __init__(self, array):
        self.view = memory.from_dlpack(array, "array", driver.device(0), 1)
        self.streams = []

    def __dlpack_device__(self):
        return self.view.__dlpack_device__()

    def __dlpack__(self, *, stream):
        self.streams.append(stream)
        return self.view.__dlpack__()

    def __array_namespace__(self):
        return SimpleNamespace(from_dlpack=Foreign)


class CupyArray:
    def __init__(self, view):
        self.view, self.shape, self.dtype = view, view.shape, view.dtype
        self.data, self.device = SimpleNamespace(ptr=view.address), SimpleNamespace(id=0)
        self.strides = tuple(step * view.dtype.itemsize for step in view.steps)
        self.flags = SimpleNamespace(c_contiguous=view.is_contiguous)

    def __dlpack_device__(self):
        return self.view.__dlpack_device__()

    def __dlpack__(self, *, stream):
        """With CuPy's fault: it divides a stride by an itemsize that has no sign."""
        capsule = self.view.__dlpack__()
        strides = memory._capsule_pointer(capsule, b"dltensor").contents.strides
        for axis, stride in enumerate(self.strides if strides else ()):
            strides[axis] = stride % 2**64 // self.dtype.itemsize
        return capsule


def _give_back(address):
    """CuPy gives memory to its next array at once, even if a graph uses it."""
    with driver.beside_any_capture():
        driver.device(0).free(address, 0, driver.device(0).stream)


def cupy():
    def empty(shape, dtype):
        device, size = driver.device(0), int(np.prod(shape)) * dtype.itemsize
        with driver.beside_any_capture():
            address = device.allocate(max(size, 1), device.stream)
        array = CupyArray(memory.DeviceArray(device, address, shape, dtype, None))
        weakref.finalize(array, _give_back, address).atexit = False
        return array

    stream = SimpleNamespace(ptr=STREAM)
    return SimpleNamespace(
        __name__="cupy",
        ndarray=CupyArray,
        empty=empty,
        asarray=lambda x: CupyArray(to_gpu(x)),
        flip=lambda x: CupyArray(to_gpu(np.flip(to_host(x.view)))),
        cuda=SimpleNamespace(
            Device=driver.device,
            get_current_stream=lambda: stream,
            Stream=lambda non_blocking: contextlib.nullcontext(),
        ),
        __spec__=SimpleNamespace(),
    )


def as_tensor(x):
    """A real tensor, on the CPU as far as PyTorch knows."""
    import torch

    array = to_gpu(x := np.array(x, order="A"))
    held = (ctypes.c_char * array.nbytes).from_address(array.address)
    held.owner = array
    return torch.from_numpy(np.ndarray(x.shape, x.dtype, held, strides=x.strides))


class Event:
    """The mock's work is done when it is queued, so the host's clock serves."""

    def __init__(self, enable_timing):
        self.synchronize = lambda: None

    def record(self):
        self.time = time.perf_counter()

    def elapsed_time(self, later):
        return 1e3 * (later.time - self.time)


def put_torch_on_the_gpu(patch):
    """The tensors from ``as_tensor`` and ``empty`` then claim to be on the GPU."""
    import torch

    of_graphs, is_capturing = [], []

    def is_cuda(tensor):
        return bool(
            library().mock_is_allocated(tensor.data_ptr(), tensor.itemsize * bool(tensor.numel()))
        )

    def empty(shape, dtype, device):
        assert str(device) in ("cuda", "cuda:0")
        tensor = as_tensor(np.zeros(shape, str(dtype).removeprefix("torch.")))
        of_graphs.extend([tensor] * len(is_capturing))
        return tensor

    def to(tensor, *args, real=torch.Tensor.to, **options):
        return tensor.cuda() if args == ("cuda",) else real(tensor, *args, **options)

    @contextlib.contextmanager
    def graph(made):
        is_capturing.append(True)
        try:
            with captured(STREAM) as made.replay:
                yield
        finally:
            is_capturing.clear()

    patch.setattr(torch, "empty", empty)
    patch.setattr(torch.Tensor, "is_cuda", property(is_cuda))
    patch.setattr(torch.Tensor, "is_cpu", property(lambda x: not is_cuda(x)))
    patch.setattr(torch.Tensor, "get_device", lambda x: is_cuda(x) - 1)
    patch.setattr(torch.Tensor, "__dlpack_device__", lambda x: (1 + is_cuda(x), 0))
    patch.delattr(torch._C, "_cuda_getCurrentRawStream", raising=False)
    patch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(cuda_stream=STREAM))
    patch.setattr(torch.Tensor, "cuda", lambda tensor: as_tensor(tensor.numpy()))
    patch.setattr(torch.Tensor, "to", to)
    patch.setattr(torch.cuda, "Event", Event)
    patch.setattr(torch.cuda, "synchronize", lambda: None)
    patch.setattr(torch.cuda, "Stream", object)
    patch.setattr(torch.cuda, "stream", contextlib.nullcontext)
    patch.setattr(torch.cuda, "CUDAGraph", SimpleNamespace)
    patch.setattr(torch.cuda, "graph", graph)
