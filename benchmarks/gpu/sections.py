"""The parts of the hardware check. Each gives its cases: a name, and a function that returns the
numbers of the outputs that are wrong."""

import contextlib
import ctypes
import functools
import importlib
import importlib.util
import platform
from pathlib import Path

import numpy as np
import precompiled
from checks import data
from large import LARGE

import tecgen as tg
from tecgen.errors import OptionError
from tecgen.export import manifest
from tecgen.frontend import trees
from tecgen.runtime import devices
from tecgen.runtime.cuda import driver, libraries, memory
from tecgen.runtime.cuda.steps import every_step

HERE = Path(__file__).parent


class Unavailable(Exception):
    """This machine lacks something optional that the part needs."""


def _optional(name):
    if not importlib.util.find_spec(name):
        raise Unavailable(f"{name} is not installed")
    return importlib.import_module(name)


def is_close(result, expected, ulps=500) -> bool:
    if result.dtype.kind not in "fc" or result.shape != expected.shape:
        return np.array_equal(result, expected)
    scale = np.max(abs(expected), initial=0, where=np.isfinite(expected))
    ulps = 2 if result.dtype == np.float16 else ulps
    return np.allclose(result, expected, 0, ulps * float(np.finfo(result.dtype).eps) * scale, True)


def wrong_outputs(results, expected, ulps=500):
    pairs = zip(trees.leaves(results), expected, strict=True)
    found = ((devices.constant(x, "a result"), truth) for x, truth in pairs)
    return [number for number, pair in enumerate(found) if not is_close(*pair, ulps)]


def _stored(name):
    with np.load(HERE / f"{name}.npz") as file:
        inputs, outputs = ([file[k] for k in file if k[:3] == kind] for kind in ("arr", "out"))
        return inputs, outputs, int(file["ulps"])


def _exported(place, names=None):
    def check(name):
        inputs, *expected = _stored(name)
        return wrong_outputs(
            functions[name](*(place(x) if x.ndim else x for x in inputs)), *expected
        )

    functions = vars(tg.load(HERE / "checked"))
    return ((name, functools.partial(check, name)) for name in names or functions)


def _plain(x):
    return memory.copy_to(driver.device(0), x)


def _programs(module="checked"):
    return manifest.read(HERE / module)["programs"]


def _is_all_ours(program) -> bool:
    return all("kernel" in step for step in every_step(program["steps"]))


def _waits(program) -> bool:
    """Whether it checks an index, tests a loop's end, or has cuSOLVER iterate."""

    def any_waits(steps):
        return any(
            "test" in x or x.get("routine", "").startswith(("gesvd", "syevd")) for x in steps
        ) or any(any_waits(x.get("steps", ())) for x in steps)

    return program["has_fault"] or any_waits(program["steps"])


def sanitizer_probe():
    """It runs no kernel, so a sanitizer that fails here has not started."""
    yield "copy", lambda: wrong_outputs(_plain(np.ones(3)), [np.ones(3)])


def dlpack():
    yield from _exported(_plain)


def own_kernels():
    """The programs that call no library of NVIDIA's."""
    yield from _exported(_plain, [name for name, x in _programs().items() if _is_all_ours(x)])


def large():
    def check(name):
        case = LARGE[name]
        inputs = [data(shape, case.dtype) for shape in case.shapes]
        expected = case.truth(*(x.astype(float) for x in inputs))
        return wrong_outputs(getattr(module, name)(*map(_plain, inputs)), [expected])

    module = tg.load(HERE / "large_module")
    yield from ((name, functools.partial(check, name)) for name in LARGE)


def pytorch():
    """On a side stream, and in column-major order so that each input is copied on the device."""
    import torch

    with torch.cuda.stream(torch.cuda.Stream()):
        yield from _exported(lambda x: torch.from_numpy(np.asfortranarray(x)).cuda())


def jit():
    import torch
    from calls import CALLS

    def check(pairs):
        results, expected = zip(*pairs(torch.Tensor.cuda), strict=True)
        return wrong_outputs(
            [x.detach() for x in results], [x.detach().numpy() for x in expected], 10**4
        )

    with precompiled.replaying(HERE):
        yield from ((name, functools.partial(check, pairs)) for name, pairs in CALLS.items())


def _captured(function, name, first=lambda: None):
    """``function`` is captured on zeros, after ``first``, and replayed on its data."""
    import torch

    inputs, *expected = _stored(name)
    tensors = [torch.from_numpy(np.zeros_like(x)).cuda() if x.ndim else x.copy() for x in inputs]
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        first()
        results = function(*tensors)
    for tensor, x in zip(tensors, inputs, strict=True):
        tensor[...] = torch.from_numpy(x) if x.ndim else 0
    graph.replay()
    return wrong_outputs(results, *expected)


def _graphs_of(are_ours):
    """Each is captured on its first call. One that waits must refuse, and spoil nothing."""
    import torch

    def check(name):
        if not _waits(programs[name]):
            return _captured(functions[name], name)
        tensors = [torch.from_numpy(x).cuda() for x in _stored(name)[0]]

        def refused():
            with contextlib.suppress(OptionError):
                functions[name](*tensors)
                raise AssertionError("a call that waits was captured")

        return _captured(functions["scalars"], "scalars", refused)

    functions, programs = vars(tg.load(HERE / "checked")), _programs()
    names = [name for name, x in programs.items() if _is_all_ours(x) == are_ours]
    return ((name, functools.partial(check, name)) for name in names)


def graphs():
    yield from _graphs_of(are_ours=True)


def library_graphs():
    """cuBLAS and cuSOLVER have a process of their own, in case they spoil a capture."""
    # Without cuBLAS a product would run as our own kernel, and pass.
    libraries.load("cublas", driver.device(0).architecture)
    yield from _graphs_of(are_ours=False)


def _c_launcher():
    if (built_on := (HERE / "from_c/machine.txt").read_text()) != platform.machine():
        raise Unavailable(f"the bundle's C library is for {built_on}")
    for name in ("driver", "cublas", "cusolver"):
        ctypes.CDLL(libraries.load(name, driver.device(0).architecture)._name, ctypes.RTLD_GLOBAL)
    launcher = ctypes.CDLL(str(HERE / "from_c/from_c.so"))
    launcher.from_c_error_text.restype = ctypes.c_char_p
    return launcher


def c_launcher():
    """The exported C functions, on a side stream, and in a graph unless they wait."""
    import torch

    def check(name, in_a_graph):
        inputs, expected, ulps = _stored(name)
        outputs = [_plain(np.zeros_like(x, order="C")) for x in expected]
        placed = [*map(_plain, inputs), *outputs]
        graph = torch.cuda.CUDAGraph()
        queue = torch.cuda.graph(graph) if in_a_graph else torch.cuda.stream(torch.cuda.Stream())
        with queue, driver.device(0):
            pointers = *(x.address for x in placed), torch.cuda.current_stream(0).cuda_stream
            if status := launcher[f"from_c_{name}"](*map(ctypes.c_void_p, pointers)):
                raise RuntimeError(launcher.from_c_error_text(status).decode())
        if in_a_graph:
            graph.replay()
        torch.cuda.synchronize()
        return wrong_outputs(outputs, expected, ulps)

    launcher = _c_launcher()
    for name, program in _programs("from_c").items():
        yield name, functools.partial(check, name, False)
        if not _waits(program):
            yield f"{name}, captured", functools.partial(check, name, True)


def cupy():
    """On a side stream, with negative strides."""
    cupy = _optional("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        yield from _exported(lambda x: cupy.flip(cupy.asarray(np.flip(x).copy())))


def jax():
    jax = _optional("jax")
    if jax.default_backend() != "gpu":
        raise Unavailable("JAX has no GPU")
    with jax.enable_x64():
        yield from _exported(jax.numpy.asarray)


_ON_OWN_ARRAYS = sanitizer_probe, dlpack, own_kernels, large
_ON_OTHERS_ARRAYS = pytorch, jit, graphs, library_graphs, c_launcher, cupy, jax
SECTIONS = {f.__name__: f for f in (*_ON_OWN_ARRAYS, *_ON_OTHERS_ARRAYS)}
