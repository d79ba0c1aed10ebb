"""Products that go to cuBLAS. They are small here, and so is the limit."""

import pytest
from mock_gpu import to_gpu, to_host
from support import assert_close, random

import tecgen as tg
from tecgen.errors import SetupError
from tecgen.runtime.cuda import libraries
from tecgen.schedules.cuda import blas


@pytest.fixture
def calls(gpu, monkeypatch):
    for name, value in {"_MIN_SIDE": 16, "_MIN_TERMS": 1, "MAX_TERMS": 40}.items():
        monkeypatch.setattr(blas, name, value)
    gpu.cusolver().calls.clear()
    return gpu.cusolver().calls


@pytest.mark.parametrize(
    ("function", "dtype", "shapes", "count"),
    [
        (lambda x, y: x @ y, "float32", [(20, 30), (30, 17)], 1),
        (lambda x, y: x.T @ y.T, "float64", [(30, 20), (17, 30)], 1),
        (lambda x, y: x.conj().mT @ y, "complex64", [(2, 3, 30, 20), (2, 3, 30, 17)], 1),
        (lambda x, y: x @ y.conj().T, "complex128", [(3, 20, 30), (17, 30)], 1),
        (lambda x, y: x[2:, 1:31] @ y[3:, :-2] * 2 + 1, "float32", [(22, 35), (33, 19)], 1),
        (lambda x, y: x @ y, "float32", [(20, 90), (90, 17)], 3),
        (lambda x, y: x.conj() @ y, "complex64", [(20, 30), (30, 17)], 0),
        (lambda x, y: x[:, ::2] @ y[::-1], "float32", [(20, 60), (30, 17)], 0),
        (lambda x, y: x @ y, "float32", [(2, 1, 20, 30), (3, 30, 17)], 0),
        (lambda x, y: x @ y, "int32", [(20, 30), (30, 17)], 0),
    ],
)
def test_cublas_gets_what_it_can_read_in_place(calls, function, dtype, shapes, count):
    arrays = [random(shape, dtype) for shape in shapes]
    result = to_host(tg.jit(function)(*map(to_gpu, arrays)))
    assert_close(result, function(*arrays), dtype)
    assert len(calls) == count


def test_one_module_runs_with_cublas_and_without_at_any_size(calls, tmp_path, monkeypatch):
    specs = [tg.Spec(("m", "k"), "float64"), tg.Spec(("k", "n"), "float64")]
    tg.export(tmp_path / "product", {"f": (tg.matmul, specs)}, "cuda:sm_90")

    def calls_made():
        calls.clear()
        function = tg.load(tmp_path / "product").f
        for m, k, n in [(0, 3, 4), (3, 0, 4), (2, 3, 0), (5, 41, 3)]:
            x, y = random((m, k)), random((k, n))
            assert_close(to_host(function(to_gpu(x), to_gpu(y))), x @ y)
        return len(calls)

    def without_cublas(name, *_, load=libraries.load):
        if name == "cublas":
            raise SetupError("cuBLAS cannot be loaded")
        return load(name)

    assert calls_made() > 0
    monkeypatch.setattr(libraries, "load", without_cublas)
    assert calls_made() == 0
