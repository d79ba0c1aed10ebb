"""What is particular to a GPU. ``make test-gpu`` also runs the ordinary tests on the mock."""

import ctypes
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from checks import CHECKS
from mock_gpu import to_gpu, to_host
from mock_gpu.arrays import Foreign
from numpy.testing import assert_allclose, assert_array_equal
from support import LAYOUTS, assert_close, interpreted, random

import tecgen as tg
from tecgen.compiler.gpu_plan import GpuPlan
from tecgen.frontend.calls.function import trace_specs
from tecgen.runtime import devices
from tecgen.runtime.cuda import driver, libraries, memory, nvrtc
from tecgen.schedules.choose import choose
from tecgen.tools.cli import main
from tecgen.tools.tuning import candidates

pytestmark = pytest.mark.usefixtures("gpu")


def downloads(gpu):
    return gpu.cell("downloads").value


def test_a_result_stays_on_its_device_and_nothing_goes_through_the_host(gpu):
    x, before = to_gpu(random((100, 3, 3)), device=1), downloads(gpu)
    result = tg.matmul(tg.pinv(x, rcond=1e-12), x, alpha=2)
    assert (result.__dlpack_device__(), downloads(gpu)) == ((2, 1), before)
    assert_allclose(to_host(result), np.tile(2 * np.eye(3), (100, 1, 1)), atol=1e-9)


def test_arrays_on_different_devices_are_refused_but_a_scalar_goes_anywhere():
    x = np.ones(3)
    with pytest.raises(ValueError, match="x is on cuda:0, y is on cuda:1"):
        tg.dot(to_gpu(x), to_gpu(x, device=1))
    with pytest.raises(ValueError, match="x is on cuda:0, y is on cpu"):
        tg.dot(to_gpu(x), x)
    assert_array_equal(to_host(tg.maximum(to_gpu(x), np.float64(2))), [2, 2, 2])


@pytest.mark.parametrize("layout", ["fortran", "reversed", "strided"])
def test_any_layout_is_read_and_written_on_the_device(layout):
    x = random((5, 5), "complex64")
    out = to_gpu(LAYOUTS[layout](x))
    assert tg.matmul(out, out, out=out) is out
    assert_close(to_host(out), x @ x)


def test_captured_arrays_of_either_kind_are_constants():
    here, there = np.arange(3.0), to_gpu(np.full(3, 2.0))
    assert_array_equal(to_host(tg.jit(lambda x: x * there + here)(there)), [4, 5, 6])


def test_a_new_batch_size_compiles_nothing():
    tg.det(to_gpu(random((100, 2, 2))))
    before = tg.cache_info().compiles
    tg.det(to_gpu(random((7, 301, 2, 2))))
    assert tg.cache_info().compiles == before


def test_dlpack_copies_and_moves_an_array_only_as_it_is_asked_to():
    values = np.arange(6.0).reshape(2, 3).T
    x = to_gpu(values)

    def taken(**options):
        capsule = x.__dlpack__(**options)
        tensor = memory._capsule_pointer(capsule, b"dltensor").contents
        lender = SimpleNamespace(__dlpack__=lambda stream: capsule)
        view = memory.from_dlpack(lender, "x", driver.device(tensor.device_id), 1)
        assert_array_equal(to_host(view), values)
        return tensor.device_id, view.address == x.address

    assert taken() == taken(copy=False, dl_device=(2, 0)) == (0, True)
    assert (taken(copy=True), taken(dl_device=(2, 1))) == ((0, False), (1, False))
    for copy in (None, True):
        assert_array_equal(np.from_dlpack(x, device="cpu", copy=copy), values)
    for device, copy in [((1, 0), False), ((2, 1), False), ((2, 99), None), ((10, 0), True)]:
        with pytest.raises(BufferError, match="DLPack's device"):
            x.__dlpack__(dl_device=device, copy=copy)


def test_a_bfloat16_result_reaches_another_library_as_bfloat16():
    x = np.array([[1.5, -2, 3], [0, 5, 2.0**100]], ml_dtypes.bfloat16)
    result = tg.jit(lambda x: x * 2)(Foreign(to_gpu(x.T))).view
    assert result.dtype == x.dtype
    assert_array_equal(to_host(result), x.T * 2)


@pytest.mark.parametrize("version", [None, (1, 0)])
def test_a_copy_of_bfloat16_on_the_host_keeps_its_dtype(version):
    torch, x = pytest.importorskip("torch"), to_gpu(np.array([1.5, -2], ml_dtypes.bfloat16))
    copy = torch.from_dlpack(x.__dlpack__(dl_device=(1, 0), max_version=version))
    assert (copy.dtype, copy.tolist()) == (torch.bfloat16, [1.5, -2])


@pytest.mark.parametrize("function", [tg.svdvals, lambda x: tg.eigh(x).eigenvalues])
def test_a_matrix_that_does_not_converge_or_holds_nan_harms_no_other(gpu, monkeypatch, function):
    x = np.tile(np.eye(130), (3, 1, 1))
    x[0, 0, 0], x[1, 1, 1] = np.nan, 0.5
    monkeypatch.setattr(gpu.cusolver(), "fails_to_converge", lambda a: int(a[1, 1] < a[0, 0]))
    assert_array_equal(to_host(function(to_gpu(x))), np.outer([np.nan, np.nan, 1], np.ones(130)))


def test_only_a_rank_deficient_matrix_costs_an_svd(gpu):
    x = random((3, 100, 140))
    x[1, 0] = x[1, 1]
    gpu.cusolver().calls.clear()
    assert_close(to_host(tg.pinv(to_gpu(x), 1e-10)), np.linalg.pinv(x, 1e-10), ulps=200)
    assert [name for name, _ in gpu.cusolver().calls].count("gesvd") == 1


@pytest.mark.parametrize(("function", "limit"), [(tg.pinv, 30), (lambda x: tg.lstsq(x, x)[0], 42)])
def test_a_large_fit_of_full_rank_takes_few_launches_and_forms_no_q(gpu, function, limit):
    x = random((150, 100))
    placed, calls, before = to_gpu(x), gpu.cusolver().calls, gpu.cell("launches").value
    calls.clear()
    result = to_host(tg.jit(function)(placed))
    assert gpu.cell("launches").value - before + len(calls) <= limit
    assert {name for name, _ in calls} == {"geqrf", "trsm_v2", "ormqr"}
    assert_close(result, np.linalg.pinv(x) if function is tg.pinv else np.eye(100), ulps=200)


def test_the_mock_cusolver_refuses_a_wide_svd(gpu):
    x = ctypes.c_void_p((kept := to_gpu(np.ones(1000))).address)
    job = ord("N")
    status = gpu.cusolver().cusolverDnDgesvd(1, job, job, 2, 3, x, 2, x, x, 2, x, 3, x, 9, x, x)
    assert (status, kept.nbytes) == (3, 8000)


@pytest.mark.parametrize("pick", [1, 2])
@pytest.mark.parametrize(
    "name", ["map", "transpose", "tiled", "small_products", "matrix_vector", "reductions", "chain"]
)
def test_other_knobs_give_the_same_answer(name, pick):
    def chooser(program, target):
        choices = choose(program, target)
        for choice in choices:
            for knob, values in choice.rule.knobs(choice.subject, target).items():
                choice.knobs[knob] = values[pick % len(values)]
        return choices

    function, inputs = CHECKS[name]
    placed = [*map(to_gpu, inputs)]
    plan = GpuPlan(name, trace_specs(function, inputs), 0, chooser)
    results = plan.run(placed, devices.common_library({"x": placed[0]}))
    expected = interpreted(lambda *x: (function(*x),))(*inputs)[0]
    for result, truth in zip(results, expected if len(results) > 1 else [expected], strict=True):
        assert_close(to_host(result), truth, ulps=50)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("__syncthreads();", "", "(race on|read of unwritten) shared memory"),
        ("= p_x_data[", "= p_x_data[1 + ", "out-of-bounds read"),
    ],
)
def test_the_mock_catches_a_planted_fault(gpu, monkeypatch, tmp_path, old, new, message):
    def compile_wrongly(source, architecture):
        assert old in source
        return gpu.compile_source(source.replace(old, new), architecture)

    monkeypatch.setattr(nvrtc, "compile_source", compile_wrongly)
    tg.export(tmp_path / "faulty", {"t": (tg.t, [x := random((40, 50))])}, "cuda:sm_90")
    with pytest.raises(RuntimeError, match=message):
        tg.load(tmp_path / "faulty").t(to_gpu(x))


def test_an_export_takes_run_time_sizes_and_checks_its_device(tmp_path):
    specs = [tg.Spec(("m", "k"), "float32"), tg.Spec(("k", "n"), "float32")]
    for name in ("sm_90", "sm_80"):
        tg.export(
            tmp_path / name, {"f": (lambda x, y: x @ y + np.float32(1), specs)}, f"cuda:{name}"
        )
    function = tg.load(tmp_path / "sm_90").f
    for m, k, n in [(0, 3, 4), (3, 0, 4), (33, 5000, 2)]:
        x, y = np.ones((m, k), "f4"), np.ones((k, n), "f4")
        assert_array_equal(to_host(function(to_gpu(x), to_gpu(y))), x @ y + 1, strict=True)
    with pytest.raises(ValueError, match="is for cuda:sm_90, but the arrays are on cpu"):
        function(x, y)
    with pytest.raises(ValueError, match="is for sm_80, but the GPU, Mock GPU, is sm_90"):
        tg.load(tmp_path / "sm_80").f(to_gpu(x), to_gpu(y))


def test_the_tuner_searches_the_knobs_of_a_gpu_and_calls_use_the_record(
    tmp_path, monkeypatch, caplog
):
    class InThisProcess(SimpleNamespace):
        def ask(self, method, *arguments, limit=0):
            if isinstance(method, str):
                return getattr(self.subject, method)(*arguments)
            self.subject = method(*arguments)

        def close(self):
            pass

    monkeypatch.setattr(candidates, "Worker", InThisProcess)
    x, log = random((40, 50), "float32"), tmp_path / "gpu.jsonl"
    tuned = tg.tune(tg.t, x, target="cuda", trials=2, log=log)
    assert tuned.schedule.startswith("TiledTranspose(") and log.read_text().count('"ok"') == 2
    monkeypatch.setenv("TECGEN_TUNING_LOGS", str(log))
    with caplog.at_level("INFO", "tecgen"):
        assert_array_equal(tg.t(x), x.T)
        assert "gpu.jsonl" not in caplog.text
        assert_array_equal(to_host(tg.t(to_gpu(x))), x.T)
        assert "gpu.jsonl" in caplog.text


def test_running_out_of_gpu_memory_is_a_memory_error():
    with pytest.raises(MemoryError, match="out of memory"):
        tg.matmul(to_gpu(np.ones((50_000, 1))), to_gpu(np.ones((1, 50_000))))


def test_the_doctor_describes_the_gpu_and_explains_what_is_missing(capsys, monkeypatch):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(
            libraries._LIBRARIES, "absent", libraries._Files("cuSOLVER", "libabsent.so", ())
        )
        load = libraries.load
        patch.setattr(
            libraries, "load", lambda name, *_: load("absent" if name == "cusolver" else name)
        )
        assert main(["doctor"]) == 0
    report = capsys.readouterr().out
    assert "Mock GPU (sm_90), with a driver for CUDA 13.0" in report
    assert "cuSOLVER cannot be loaded (libabsent.so" in report
