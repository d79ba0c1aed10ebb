"""What a release stored, and a program written against it, work in every later one."""

import json
import pickle
import platform
import shutil
import sys
from pathlib import Path

import mock_gpu
import numpy as np
import programs
import pytest
from numpy.testing import assert_allclose
from support import assert_close, needs, random, run

import tecgen as tg
from tecgen.codegen.target import Target
from tecgen.export import manifest
from tecgen.frontend.calls.function import trace_specs
from tecgen.schedules.choose import choose
from tecgen.schedules.fingerprint import fingerprint
from tecgen.schedules.records import read_schedules
from tecgen.tools.tuning.log import TuningLog
from tecgen.transforms import lowering

HERE = Path(__file__).parent
RELEASES = sorted(path.parent for path in HERE.glob("*/tuning.jsonl"))
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="the module is for x86-64")


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


def stored(name):
    """Runs a test on each release that stored something of this name."""
    paths = sorted(HERE.glob(f"*/{name}"))
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.parent.name)


def for_the_mock(module, tmp_path):
    """The mock cannot run cubins, so it gets the same source from its own compiler."""
    folder = Path(shutil.copytree(module, tmp_path / module.name))
    contents = json.loads((folder / manifest.FILE).read_text())
    for source in folder.glob("*.cu"):
        image = mock_gpu.compile_source(source.read_text(), "sm_90").image
        source.with_suffix(".cubin").write_bytes(image)
        contents["files"][source.with_suffix(".cubin").name] = manifest._digest(image)
    contents["checksum"] = manifest._checksum(contents)
    (folder / manifest.FILE).write_text(json.dumps(contents))
    return folder


@needs("cc", "ar")
@pytest.mark.sampled(4)
def test_a_script_over_the_public_api_runs():
    assert "exported dot and dot_grad" in run(sys.executable, HERE / "script.py")


def test_every_tuning_record_finds_its_step(release, monkeypatch):
    monkeypatch.setenv("TECGEN_TUNING_LOGS", str(log := release / "tuning.jsonl"))
    machine = Target(**json.loads((release / "machine.json").read_text()))
    lowered = (lowering.lower(trace_specs(*call).checked) for call in programs.TUNED.values())
    choices = (choice for program in lowered for choice in choose(program, machine))
    used = {fingerprint(choice.step) for choice in choices if choice.log}
    assert used == {record.step for record in read_schedules(log)} != set()


def test_a_tuning_log_can_be_resumed(release, tmp_path):
    log = TuningLog(shutil.copy(release / "tuning.jsonl", tmp_path))
    trials = [line for line in map(json.loads, log.path.open()) if line["kind"] == "trial"]
    searches = {trial["search"] for trial in trials}
    assert sum(len(log.trials(search)) for search in searches) == len(trials) > 0


@on_x86
def test_an_exported_module_loads_and_computes(release):
    module = tg.load(release / "fitting")
    x, misfit = module.fit(np.eye(4, 2)[None], np.ones((1, 4, 1)))
    assert (x.ravel().tolist(), misfit.tolist()) == ([1, 1], [2**0.5])
    assert module.smooth(np.float32([1, 2, 3, 4]), np.ones(3, "f4")).tolist() == [6, 9]
    assert module.shifted(np.ones((1, 3))).tolist() == [[1, 2, 3]]
    assert module.head(np.arange(6.0), np.ones(3)).tolist() == [0, 1]
    assert_close(module.singular_values(a := random((40, 30))), np.linalg.svdvals(a))


@needs("cc")
@on_x86
def test_a_new_export_has_the_same_c_signatures(release, tmp_path):
    tg.export(tmp_path / "fitting", programs.EXPORTED, "cpu:x86-64-v2")
    headers = ((x / "fitting/fitting.h").read_text() for x in (release, tmp_path))
    old, new = (text.replace(",\n", "\n").splitlines() for text in headers)
    declarations = [line for line in old if line.endswith(");") or " = " in line]
    assert len(declarations) >= 13 and set(declarations) <= set(new)


@needs("g++")
def test_a_module_for_a_gpu_runs_every_routine(release, tmp_path):
    folder = for_the_mock(release / "on_gpu", tmp_path)

    def call(name, *arrays):
        results = getattr(tg.load(folder), name)(*map(mock_gpu.to_gpu, arrays))
        return [*map(mock_gpu.to_host, results if isinstance(results, tuple) else [results])]

    a, z = random((20, 18)), random((20, 18), "complex64")
    h = z.mT.conj() @ z
    with mock_gpu.installed():
        (u, s, vh), (q, r), (w, v) = call("svd", a), call("qr", z), call("eigh", h)
        (values,), (x,) = call("svdvals", z), call("solve", a[:18], a[2:, :3].copy())
    assert_close(u * s @ vh, a, ulps=100)
    assert_close(q @ r, z, ulps=100)
    assert_close(v * w @ v.mT.conj(), h, ulps=100)
    assert_close(values, np.linalg.svdvals(z), ulps=100)
    assert_allclose(a[:18] @ x, a[2:, :3], atol=1e-10)


def assert_loops_work(module, there=np.asarray, back=np.asarray):
    assert back(module.filtered(there(np.zeros(1)), there(np.full((1, 2), 4.0)))).tolist() == [
        [1, 1.75]
    ]
    assert_allclose(back(module.square_root(there(np.array([4.0, 9])))), [2, 3])
    table = there(np.arange(6, dtype="f4").reshape(3, 2))
    found = module.looked_up(table, there(np.array([2, 0])))
    assert (back(found["picked"]).tolist(), back(found["count"])) == ([[4, 5], [0, 1]], 1)
    with pytest.raises(IndexError):
        module.looked_up(table, there(np.array([3])))


@on_x86
@stored("loops")
def test_a_module_with_loops_and_checks_runs(path):
    assert_loops_work(tg.load(path))


@needs("g++")
@stored("loops_on_gpu")
def test_a_module_with_loops_and_checks_runs_on_a_gpu(path, tmp_path):
    folder = for_the_mock(path, tmp_path)
    with mock_gpu.installed():
        assert_loops_work(tg.load(folder), mock_gpu.to_gpu, mock_gpu.to_host)


@on_x86
@stored("transforms.pickle")
def test_pickled_transforms_open(path):
    kept, x = pickle.loads(path.read_bytes()), np.diag([3.0, 2])
    assert kept["vmap"](np.zeros(1), np.full((2, 1), 4.0)).tolist() == [[1], [1.75]]
    assert kept["jacfwd"](np.ones(3)).tolist() == kept["jacrev"](np.ones(3)).tolist()
    assert kept["hessian"](np.ones(2)).tolist() == [[2, 0], [0, 2]]
    assert kept["custom_vjp"](1.0) == 0.5
    assert kept["scheduled"](x).tolist() == [[6, 0], [0, 4]]
    sine, inverse = kept["numpy"]
    assert (sine(np.zeros(1)).tolist(), inverse) == ([0], tg.numpy.linalg.inv)
    assert_allclose(kept["loaded"](np.array([16.0])), [4])
    assert [*map(type, kept["results"])] == [*map(type, [tg.eig(x), tg.slogdet(x), tg.polar(x)])]


def test_pickles_open(release):
    kept, x = pickle.loads((release / "functions.pickle").read_bytes()), np.array([3.0, 4])
    assert [name for name, value in kept["public"].items() if value is not getattr(tg, name)] == []
    assert kept["by name"] is programs.decorated
    assert kept["jit"](np.ones(3)).tolist() == [1, 2, 3]
    assert_allclose(kept["grad"](x), [0.6, 0.8])
    assert kept["value_and_grad"](x)[0] == 10
    assert kept["spec"] == tg.Spec(("n", 3), "float32")
    a = np.diag([3.0, 2])
    fresh = [tg.svd(a), tg.qr(a), tg.eigh(a), tg.lstsq(a, a), tg.cache_info()]
    assert [*map(type, kept["results"])] == [*map(type, fresh)]
    assert kept["tuned"].trials == 1 and isinstance(kept["error"], IndexError)


def test_a_pickle_opens_before_tecgen_is_imported(release):
    name = "closure-{}.{}.pickle".format(*sys.version_info)
    if not (release / name).exists():
        pytest.skip("cloudpickle stores the bytecode of one version of Python")
    script = f"""
import pickle, numpy as np
function = pickle.load(open({str(release / name)!r}, "rb"))
import tecgen as tg
print(function(np.array([-2.0, 3])), tg.jit(abs)(np.array(-1)))
"""
    assert run(sys.executable, "-c", script) == "[-4.  9.] 1"
