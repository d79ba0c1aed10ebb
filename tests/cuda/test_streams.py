"""Streams, graphs and memory, with the arrays of each kind of library."""

import gc
import json
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from mock_gpu import arrays, captured, to_gpu, to_host
from mock_gpu.arrays import STREAM, Foreign
from numpy.testing import assert_array_equal
from support import assert_close, random

import tecgen as tg
from tecgen.errors import PACKAGE
from tecgen.export import manifest
from tecgen.frontend.calls.dispatch import forget_plans
from tecgen.runtime import cache
from tecgen.runtime.cuda import driver

pytestmark = pytest.mark.usefixtures("gpu")
LARGE = 130  # one such matrix goes to cuSOLVER


@pytest.fixture
def cupy(gpu, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", fake := arrays.cupy())
    return fake


def overwrite(array, values):
    tg.matmul(to_gpu(values), to_gpu(np.eye(values.shape[-1])), out=array.view)


def forget_everything():
    forget_plans()
    cache._loaded.clear()
    gc.collect()
    with driver.device(0):
        driver.device(0)._release_retired()


def test_kernels_and_cusolver_run_on_the_current_stream_of_cupy(gpu, cupy):
    assert to_host(tg.det(x := cupy.asarray(2 * np.eye(LARGE))).view) == pytest.approx(2.0**LARGE)
    assert (gpu.library().mock_last_stream(), x.shape) == (STREAM, (LARGE, LARGE))
    assert gpu.cusolver().calls[-1] == ("getrf", STREAM)


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "float32", "int64", "complex128"])
def test_a_scalar_comes_by_value_or_from_the_device(gpu, dtype):
    x, scalar = np.zeros(3, dtype), np.array(-3 + 2j if "complex" in dtype else -3).astype(dtype)
    function, placed = tg.jit(lambda x, s: x + s), to_gpu(x)
    assert_array_equal(to_host(function(placed, to_gpu(scalar))), x + scalar, strict=True)
    before = gpu.cell("launches").value, gpu.library().mock_memory_used()
    result = function(placed, scalar)
    assert gpu.cell("launches").value == before[0] + 1
    assert gpu.library().mock_memory_used() <= before[1] + x.nbytes
    assert_array_equal(to_host(result), x + scalar, strict=True)


def test_a_constant_and_a_scalar_argument_can_share_a_kernel():
    x = to_gpu(np.ones((2, 3, 3)) + np.eye(3))
    assert_close(to_host(tg.pinv(x)), np.linalg.inv(to_host(x)))
    assert_close(to_host(tg.pinv(x, 0.5)), np.full((2, 3, 3), 1 / 12))


def test_a_graph_keeps_its_scalars_constants_scratch_and_code(cupy):
    """It is captured on the very first call."""
    weights, x = random((50,)), cupy.asarray(np.zeros((3, 50)))

    def function(x, scale):
        return x / (x * weights).sum() * scale

    with captured(STREAM) as replay:
        result = tg.jit(function)(x, scale := np.array(2.5))
    scale[()] = np.nan
    forget_everything()
    for seed in (1, 2):
        overwrite(x, values := random((3, 50), seed=seed))
        replay()
        assert_close(to_host(result.view), function(values, 2.5), ulps=1000)


def test_a_graph_can_hold_a_loop_and_a_direct_method_of_cusolver(cupy):
    def function(a):
        return tg.scan(lambda y, _: (tg.solve(a, y), None), a[:, :1], length=2)[0]

    a = cupy.asarray(np.zeros((LARGE, LARGE)))
    with captured(STREAM) as replay:
        result = tg.jit(function)(a)
    overwrite(a, values := random((LARGE, LARGE)) + 50 * np.eye(LARGE))
    replay()
    assert_close(to_host(result.view), np.linalg.inv(values)[:, :1], ulps=100)


def test_a_module_of_the_first_format_takes_a_scalar_in_a_graph(cupy, tmp_path):
    specs = [tg.Spec((2,), "float64"), tg.Spec((), "float64")]
    tg.export(folder := tmp_path / "old", {"f": (lambda x, s: x * s, specs)}, "cuda:sm_90")
    contents = manifest.read(folder)
    program = contents["programs"]["f"]
    del program["scalars"]
    for step in program["steps"]:
        step["arguments"] = [{"size": 0} if "word" in x else x for x in step["arguments"]]
    contents["checksum"] = manifest._checksum(contents)
    (folder / manifest.FILE).write_text(json.dumps(contents))
    x = cupy.asarray(np.array([1.0, 2]))
    with captured(STREAM) as replay:
        result = tg.load(folder).f(x, np.float64(0.1))
    replay()
    assert_array_equal(to_host(result.view), [0.1, 0.2])


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: x[x.argmax() // 2 + x[0].astype(int)], (5,)),
        (lambda x: tg.while_loop(lambda x: x.sum() > 1, lambda x: x / 2, x), (2000,)),
        (tg.eigvalsh, (LARGE, LARGE)),
    ],
)
def test_a_call_that_needs_the_host_says_so_and_spoils_no_capture(cupy, function, shape):
    x = cupy.asarray(np.ones(shape))
    with captured(STREAM), pytest.raises(ValueError, match="cannot be captured in a CUDA graph"):
        tg.jit(function)(x)


def test_what_is_dropped_during_a_capture_does_not_spoil_it(cupy):
    x, dropped = cupy.asarray(np.ones(2)), [tg.exp(to_gpu(np.ones(2)))]
    with captured(STREAM) as replay:
        dropped.clear()
        result = tg.sqrt(x)
    replay()
    assert_array_equal(to_host(result.view), [1, 1])


@pytest.mark.parametrize("dtype", ["int16", "float32", "complex128"])
def test_the_negative_strides_of_cupy_are_read_and_written(cupy, dtype):
    x = random((4, 4), dtype)[::-1, ::-1]
    flipped = cupy.asarray(x)
    assert_array_equal(to_host(tg.jit(lambda y: y + flipped)(to_gpu(x))), x + x)
    assert_close(to_host(tg.matmul(to_gpu(x), flipped)), x @ x)
    assert_close(to_host(tg.matmul(flipped, flipped, out=flipped).view), x @ x)


def test_a_call_on_any_dlpack_library_waits_for_its_own_stream_alone(gpu):
    x = Foreign(to_gpu(np.tile([3.0, 4], 5000)))
    tg.norm(x)
    forget_everything()
    before = gpu.cell("context_waits").value
    for _ in range(3):
        result = tg.norm(x)
    assert (type(result), to_host(result.view)) == (Foreign, pytest.approx(5 * 5000**0.5))
    assert gpu.cell("context_waits").value == before
    assert set(x.streams) == {gpu.library().mock_last_stream()}


@pytest.mark.parametrize("has_pools", [1, 0])
def test_dropped_memory_is_given_back_in_time(gpu, monkeypatch, has_pools):
    with gpu.setting("has_pools", has_pools):
        monkeypatch.setattr(driver, "device", lambda _, own=driver.Device(0): own)  # noqa: B008
    x, before = Foreign(to_gpu(np.ones(2**20))), gpu.library().mock_memory_used()
    function = tg.jit(lambda x: x / x.sum())
    with gpu.setting("runs_kernels", 0):
        for _ in range(30):
            function(x)
    assert gpu.library().mock_memory_used() - before < 10 * x.view.nbytes


def test_threads_that_share_a_plan_get_their_own_results():
    function = tg.jit(lambda x, s: (x * s).sum() + x)
    given = [to_gpu(np.full(40, float(n))) for n in range(64)]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda x: to_host(function(x, np.float64(2)))[0], given)
    assert [*results] == [81 * n for n in range(64)]


def python_calls(function):
    """How many functions of tecgen's run for it. The mock's allocators use some too."""
    count = 0

    def note(frame, event, _):
        nonlocal count
        files = [caller.f_code.co_filename for caller, _ in traceback.walk_stack(frame)]
        is_own = files[0].startswith(PACKAGE) and arrays.__file__ not in files
        count += event == "call" and is_own

    gc.disable()
    sys.setprofile(note)
    try:
        function()
    finally:
        sys.setprofile(None)
        gc.enable()
    return count


@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_a_repeated_call_does_little_on_the_host_however_many_kernels_it_has(
    gpu, cupy, monkeypatch, library
):
    place, fetch = cupy.asarray, lambda x: to_host(x.view)
    if library == "torch":
        pytest.importorskip("torch")
        arrays.put_torch_on_the_gpu(monkeypatch)
        place, fetch = arrays.as_tensor, np.asarray

    def softmax(x, scale):
        return (y := np.exp(scale * (x - x.max()))) / y.sum()

    function, first, x = tg.jit(softmax), place(random((9000,))), random((9000,), seed=1)
    for scale in (2.0, 3.0, 3.0, 2.0):
        function(first, scale)
    placed, before = place(x), gpu.cell("launches").value
    assert python_calls(lambda: function(placed, 2.0)) in range(10, 35)
    assert gpu.cell("launches").value >= before + 5
    for scale in (2.0, 3.0):
        assert_close(fetch(function(placed, scale)), softmax(x, scale))
    assert_close(
        fetch(function(place(x.reshape(90, 100).T), 2.0)), softmax(x, 2).reshape(90, 100).T
    )
