"""A module for a GPU, called through its C header."""

import ctypes

import mock_gpu
import numpy as np
import pytest
from mock_gpu import captured, to_gpu, to_host
from mock_gpu.arrays import STREAM
from numpy.testing import assert_array_equal
from support import assert_close, needs, random, run

import tecgen as tg
from tecgen.runtime.cuda import driver
from tecgen.schedules.cuda import blas, footprints

pytestmark = needs("gcc", "g++")
STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror", "-fPIC"]
WEIGHTS = random((3,))


def blend(stream, scale):
    return stream / (stream * WEIGHTS).sum() * scale


def halved(x):
    return tg.while_loop(lambda x: x.sum() > 1, lambda x: x / 2, x)


def set_one(x, i, y):
    x[i] = 5
    y *= 2


def spec(*shape, dtype="float64"):
    return tg.Spec(shape, dtype)


FUNCTIONS = {
    "blend": (blend, [spec("n", 3), spec()]),
    "pick": (lambda x, i: x[i], [spec(4), spec("n", dtype="int64")]),
    "set_one": (set_one, [spec(4), spec(dtype="int64"), spec("n")]),
    "halved": (halved, [spec(2000)]),
    "invert": (tg.inv, [spec("n", 8, 8)]),
    "product": (tg.matmul, [spec("m", "k"), spec("k", "n")]),
    "fit": (lambda x, y: tg.lstsq(x, y, 1e-9)[0], [spec(2, 9, 5), spec(2, 9, 2)]),
}
CALLER = """
#include "maths.h"
extern "C" int from_cpp(const double *x, const double *scale, double *out, CUstream_st *stream) {
    return maths_blend(5, x, scale, out, stream);
}
"""


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    work = tmp_path_factory.mktemp("from_c")
    with mock_gpu.installed(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(footprints, "beats_cusolver", lambda step: step.name == "inv")
        patch.setattr(blas, "_MIN_TERMS", 1)
        tg.export(folder := work / "maths", FUNCTIONS, "cuda:sm_90")
        (work / "caller.cc").write_text(CALLER)
        (work / "routines.c").write_text(mock_gpu.cusolver().in_c())
        run("g++", *STRICT, "-fsyntax-only", "-xc++", folder / "maths.c")
        run("gcc", *STRICT, "-std=c99", "-c", folder / "maths.c", "-o", work / "maths.o")
        sources = work / "caller.cc", work / "maths.o", work / "routines.c"
        run("gcc", *STRICT, "-shared", f"-I{folder}", *sources, "-o", work / "maths.so")
        mock_gpu.library()
        library = ctypes.CDLL(work / "maths.so")
        library.maths_error_text.restype = ctypes.c_char_p
        yield library


def call(function, *arguments):
    values = (getattr(x, "address", x) for x in (*arguments, STREAM))
    with driver.device(0):
        return function(*map(ctypes.c_int64, values))


def result(function, *arguments, shape):
    placed = [to_gpu(x) if isinstance(x, np.ndarray) else x for x in arguments]
    out = to_gpu(np.full(shape, np.nan))
    assert call(function, *placed, out) == 0
    return to_host(out)


def test_cpp_captures_its_first_call_on_its_own_stream(module):
    x, scale, out = random((5, 3)), to_gpu(np.array(2.0)), to_gpu(np.zeros((5, 3)))
    placed = to_gpu(x)
    with captured(STREAM) as replay:
        assert call(module.from_cpp, placed, scale, out) == 0
    assert not to_host(out).any()
    replay()
    assert_close(to_host(out), blend(x, 2), ulps=100)


def test_sizes_come_at_run_time_and_scratch_is_given_back(module):
    for n in (0, 1, 4000):
        x, y = random((n, 3)), random((n % 9, 8, 8)) + 9 * np.eye(8)
        placed = [*map(to_gpu, (x, np.array(2.0), x))]
        call(module.maths_blend, n, *placed)
        before = mock_gpu.library().mock_memory_used()
        assert call(module.maths_blend, n, *placed) == 0
        assert mock_gpu.library().mock_memory_used() == before
        assert_close(to_host(placed[-1]), blend(x, 2), ulps=1000)
        assert_close(result(module.maths_invert, len(y), y, shape=y.shape), np.linalg.inv(y))


def test_loops_cublas_and_cusolver_run(module):
    x, y = random((2, 9, 5)), random((2, 9, 2))
    x[1, :, 0] = x[1, :, 1]
    (calls := mock_gpu.cusolver().calls).clear()
    assert_array_equal(result(module.maths_halved, np.ones(2000), shape=2000), 2.0**-11)
    assert_close(
        result(module.maths_product, 5, 9, 2, x[0].T.copy(), y[0], shape=(5, 2)), x[0].T @ y[0]
    )
    assert_close(result(module.maths_fit, x, y, shape=(2, 5, 2)), np.linalg.pinv(x, 1e-9) @ y)
    names = [name for name, stream in calls if stream == STREAM]
    assert [*map(names.count, ["gemmStridedBatched_64", "geqrf", "gesvd"])] == [1, 2, 1]


def test_arguments_are_written_only_by_a_call_that_succeeds(module):
    x, y = to_gpu(np.zeros(4)), to_gpu(np.ones(300))
    places = [to_gpu(np.array(i)) for i in (2, 4)]
    assert [call(module.maths_set_one, 300, x, i, y) for i in places] == [0, 5]
    assert to_host(x).tolist() == [0, 0, 5, 0] and (to_host(y) == 2).all()


def test_each_mistake_has_its_status(module):
    x, out, inside, outside = map(
        to_gpu, (np.arange(4.0), np.zeros(1), np.array([3]), np.array([4]))
    )
    cases = [(1, x, inside, out), (1, x, 0, out), (-1, x, inside, out), (1, x, outside, out)]
    assert [call(module.maths_pick, *case) for case in cases] == [0, 1, 2, 5]
    with captured(STREAM):
        assert call(module.maths_pick, *cases[0]) == 6
    assert b"cannot be captured" in module.maths_error_text(6)
    assert module.maths_pick(*map(ctypes.c_int64, (0, x.address, 0, 0, 0))) == 6
    assert b"no current context" in module.maths_error_text(6)


@needs("nvcc")
def test_a_cuda_program_passes_its_own_stream(module, tmp_path):
    (tmp_path / "main.cu").write_text(
        '#include "maths.h"\nint run(double *x, cudaStream_t s) { return maths_halved(x, x, s); }'
    )
    folder = module._name.with_suffix("")
    run("nvcc", f"-I{folder}", "-c", tmp_path / "main.cu", "-o", tmp_path / "main.o")
    assert b"maths_halved" in (tmp_path / "main.o").read_bytes()
