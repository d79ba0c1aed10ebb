"""Which of NVIDIA's libraries is taken, among stand-ins that only know their version."""

import sys
from concurrent.futures import ThreadPoolExecutor

import mock_gpu
import numpy as np
import pytest
from support import needs, run
from tecgen.frontend.function import trace_specs

import tecgen as tg
from tecgen.codegen.cpu.build import find_target
from tecgen.compiler.pipeline import Pipeline
from tecgen.runtime.cuda import libraries, nvrtc

pytestmark = needs("g++")
FILES = {
    13: ["cu13/lib/libnvrtc.so.13", "cu13/lib/libcusolver.so.12", "cu13/lib/libcublas.so.13"],
    12: [
        "cuda_nvrtc/lib/libnvrtc.so.12",
        "cusolver/lib/libcusolver.so.11",
        "cublas/lib/libcublas.so.12",
    ],
}


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(major):
        source = tmp_path / "version.cc"
        source.write_text(
            f'extern "C" void nvrtcVersion(int* a, int* b) {{ *a = {major}; *b = 4; }}'
        )
        for path in (tmp_path / "nvidia" / name for name in FILES[major]):
            path.parent.mkdir(parents=True, exist_ok=True)
            run("g++", "-shared", "-fPIC", source, "-o", path)

    monkeypatch.setattr(libraries, "_driver", mock_gpu.library)
    monkeypatch.setattr(libraries, "_folders", lambda: sorted(tmp_path.glob("nvidia/*/lib")))
    libraries._library.cache_clear()
    yield install
    libraries._library.cache_clear()


@pytest.mark.parametrize(("driver", "major"), [(12080, 12), (13000, 13), (14010, 13)])
def test_each_library_is_the_newest_that_the_driver_runs(install, driver, major):
    install(12), install(13)
    with mock_gpu.setting("version", driver):
        assert nvrtc.describe() == f"NVRTC {major}.4"
        found = [libraries.load(name)._name for name in ("nvrtc", "cusolver", "cublas")]
    assert [path.rpartition("nvidia/")[2] for path in found] == FILES[major]


@pytest.mark.parametrize(("gpu_model", "major"), [("sm_61", 12), ("sm_70", 12), ("sm_75", 13)])
def test_a_gpu_gets_the_newest_libraries_that_have_code_for_it(install, gpu_model, major):
    install(12), install(13)
    program = trace_specs(tg.sqrt, [np.ones(3)]).program
    assert Pipeline("f", program, find_target(f"cuda:{gpu_model}")).key.endswith(f"NVRTC {major}.4")
    found = [libraries.load(name, gpu_model)._name for name in ("nvrtc", "cusolver", "cublas")]
    assert [path.rpartition("nvidia/")[2] for path in found] == FILES[major]


def test_an_old_gpu_with_only_cuda_13_is_told_to_install_12(install, tmp_path, monkeypatch):
    install(13)
    monkeypatch.setenv("PATH", str(tmp_path)), monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.setitem(libraries._LIBRARIES, "nvrtc", libraries._Files("NVRTC", "absent.{0}", ()))
    with pytest.raises(RuntimeError, match=r"tecgen\[cuda12\]"):
        nvrtc.compile_source("", "sm_70")
    with pytest.raises(RuntimeError, match="sm_50 or later"):
        nvrtc.compile_source("", "sm_37")


def test_a_call_asks_for_the_libraries_of_its_own_gpu(gpu, monkeypatch):
    asked, load = set(), libraries.load
    monkeypatch.setattr(libraries, "load", lambda *which: asked.add(which) or load(*which))
    x = gpu.to_gpu(np.eye(70))
    with ThreadPoolExecutor(1) as new_thread:  # which has no handle yet
        new_thread.submit(tg.cholesky, x).result()
    assert asked - {("driver",), ("driver", "")} == {("cusolver", "sm_90")}


def test_a_compiler_that_is_too_new_is_passed_over_with_advice(install, tmp_path, monkeypatch):
    install(13)
    (nvcc := tmp_path / "nvcc").write_text(f"#!{sys.executable}\nprint('tools, release 13.1, V')")
    nvcc.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path)), monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.setitem(libraries._LIBRARIES, "nvrtc", libraries._Files("NVRTC", "absent.{0}", ()))
    assert nvrtc.describe() == f"{nvcc} 13.1"
    with mock_gpu.setting("version", 12040), pytest.raises(RuntimeError, match=r"tecgen\[cuda12\]"):
        nvrtc.describe()
    with mock_gpu.setting("version", 11080), pytest.raises(RuntimeError, match="12 or later"):
        nvrtc.describe()


def test_another_compiler_does_not_get_the_cached_kernel(gpu, monkeypatch):
    def compiles():
        before = tg.cache_info().compiles
        tg.jit(lambda x: x * 1.75)(gpu.to_gpu(np.ones(3)))
        return tg.cache_info().compiles - before

    assert [compiles(), compiles()] == [1, 0]
    monkeypatch.setattr(nvrtc, "describe", lambda _: "the mock's next compiler")
    assert compiles() == 1


def test_a_module_from_a_newer_cuda_than_the_driver_is_refused(gpu, tmp_path):
    tg.export(tmp_path / "new", {"f": (tg.sqrt, [x := np.ones(3)])}, "cuda:sm_90")
    with gpu.setting("version", 12080), pytest.raises(ValueError, match="the driver is for 12"):
        tg.load(tmp_path / "new").f(gpu.to_gpu(x))
