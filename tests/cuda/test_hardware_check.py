"""The check that is meant for a real GPU, on the mock."""

import importlib
import re
import subprocess
import sys

import batched
import make_bundle
import mock_gpu
import numpy as np
import pytest
import rehearsal
import run
import sections
from checks import CHECKS
from launches import described
from mock_gpu import arrays
from support import needs, rules

import tecgen as tg
from tecgen.compiler.pipeline import Pipeline
from tecgen.frontend import trees
from tecgen.ir.graph import PRIMITIVES
from tecgen.runtime.cuda.steps import every_step
from tecgen.schedules.cuda import RULES

pytestmark = needs("g++")


@pytest.mark.parametrize(
    "name",
    [*CHECKS, *(pytest.param(x, marks=pytest.mark.sampled(12)) for x in make_bundle.EXAMPLES)],
)
@pytest.mark.sampled(12)
def test_each_check_passes(gpu, tmp_path, name):
    function, inputs = CHECKS.get(name) or make_bundle.example_entries()[name]
    tg.export(tmp_path / "checked", {name: (function, inputs)}, "cuda:sm_90")
    results = getattr(tg.load(tmp_path / "checked"), name)(*map(gpu.to_gpu, inputs))
    expected = make_bundle.reference(function, inputs)
    assert sections.wrong_outputs(results, expected, make_bundle.allowed_ulps(name)) == []


@pytest.mark.sampled(4)
def test_the_checks_use_every_rule():
    listed = {type(rule).__name__ for family in RULES.values() for rule in family}
    missing = listed | {"UserSchedule", "StageByStage"}
    for function, inputs in CHECKS.values():
        missing -= {*rules(function, *inputs, target="cuda:sm_90")}
    assert not missing


def test_the_checks_call_every_routine_of_cusolver():
    large = (entry for name, entry in CHECKS.items() if name.startswith("large_"))
    steps = (step for entry in large for step in every_step(described(*entry)["steps"]))
    routines = {name for name, definition in PRIMITIVES.items() if definition.cusolver}
    assert {step["routine"] for step in steps if "routine" in step} == routines


@pytest.mark.sampled(12)
@pytest.mark.parametrize("name", batched.BATCHES)
def test_the_programs_for_pytorch_do_the_work_of_the_examples(name):
    torch, inputs = pytest.importorskip("torch"), batched.data(name, 40)
    found = batched.in_pytorch(torch, name, map(torch.from_numpy, inputs))
    expected = trees.leaves(importlib.import_module(name).run(*inputs))[0]
    np.testing.assert_allclose(found, expected, 1e-3, 1e-3)


@pytest.fixture(scope="module")
def small_bundle(tmp_path_factory):
    pytest.importorskip("torch")
    rehearsal.make(folder := tmp_path_factory.mktemp("hardware") / "bundle", is_brief=True)
    return folder


@pytest.fixture
def in_the_bundle(small_bundle, gpu, monkeypatch):
    monkeypatch.setattr(sections, "HERE", small_bundle)
    with rehearsal.shrunk(is_brief=True):
        yield


@pytest.mark.parametrize(("part", "count"), [("jit", 4), ("speed", 1), ("c_launcher", 7)])
@pytest.mark.sampled(8)
def test_a_part_passes_with_only_numpy_and_pytorch(small_bundle, part, count):
    command = [sys.executable, small_bundle / "run.py", "--part", part]
    environment = rehearsal.environment(small_bundle, is_brief=True)
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    assert done.stdout.split().count("ok") == count


@pytest.mark.parametrize(
    ("part", "count"),
    [(x, 5) for x in ("dlpack", "pytorch", "cupy")]
    + [("own_kernels", 3), ("graphs", 3), ("library_graphs", 2), ("large", 1)]
    + [("sanitizer_probe", 1)],
)
@pytest.mark.sampled(8)
def test_a_part_passes_with_no_compiler(in_the_bundle, monkeypatch, capsys, part, count):
    arrays.put_torch_on_the_gpu(monkeypatch)
    monkeypatch.setitem(sys.modules, "cupy", arrays.cupy())
    monkeypatch.delattr(Pipeline, "build")
    assert run.run_part(part) == 0, capsys.readouterr().out
    assert capsys.readouterr().out.count(" ok\n") == count


def test_a_wrong_value_fails_its_case_alone(in_the_bundle, monkeypatch, capsys):
    def placed(x):
        return mock_gpu.to_gpu(x * np.float32(1.001) if x.dtype.kind == "c" else x)

    monkeypatch.setattr(sections, "_plain", placed)
    assert run.run_part("own_kernels") == 1
    assert re.search(r"transpose +FAILED: outputs \[0\] are wrong", capsys.readouterr().out)


def test_correctness_comes_first_and_the_sanitizer_sees_every_kernel():
    commands = {part.name: part.command for part in run.commands()}
    assert [*commands][-1] == "speed"
    parts = {command[-1] for command in commands.values()}
    assert parts == {*sections.SECTIONS, "speed"} - {"sanitizer_probe"}
    for tool in ("memcheck", "racecheck", "synccheck"):
        options = commands[tool][1 : commands[tool].index(sys.executable)]
        assert options == ["--tool", tool, "--error-exitcode", "1"]


def script(text):
    return [sys.executable, "-uc", text]


def test_a_part_that_hangs_crashes_or_is_missing_costs_only_itself(tmp_path, monkeypatch):
    parts = [
        ("hangs", script("import time; time.sleep(1000)"), 1),
        ("crashes", script("import os; print('so far'); os._exit(3)"), 1000),
        ("missing", [tmp_path / "absent"], 1),
        ("fine", script("print('done')"), 1000),
    ]
    monkeypatch.setattr(run, "commands", lambda: [run.Part(*x) for x in parts])
    results = tmp_path / "results.txt"
    assert run.run_all(200, results) == 3
    lines = [line.split(": ")[:2] for line in results.read_text().splitlines()]
    assert lines == [
        ["== hangs", "FAILED"],
        ["so far"],
        ["== crashes", "FAILED with status 3"],
        ["== missing", "FAILED"],
        ["done"],
        ["== fine", "passed"],
        ["1 parts passed, 3 FAILED, 0 not run"],
    ]


def test_a_sanitizer_that_cannot_start_is_no_failure_of_the_kernels(tmp_path, monkeypatch):
    finds_a_race = script("exit(1)")
    probes = {
        "absent": [tmp_path / "compute-sanitizer"],
        "unsupported": script("print('========= Error: Device not supported'); print(1); exit(1)"),
        "quiet": script("print('========= Internal Sanitizer Error: no memory')"),
        "working": script("print('========= ERROR SUMMARY: 0 errors')"),
    }
    parts = [run.Part(name, finds_a_race, 1, probe) for name, probe in probes.items()]
    parts.append(run.Part("cupy", script(f"print('no CuPy'); exit({run.NOT_RUN})"), 1))
    monkeypatch.setattr(run, "commands", lambda: parts)
    results = tmp_path / "results.txt"
    assert run.run_all(1000, results) == 1
    absent, *others = results.read_text().splitlines()
    assert re.match("== absent: not run: the sanitizer cannot start: .*No such file", absent)
    assert others == [
        "== unsupported: not run: the sanitizer cannot start: Error: Device not supported",
        "== quiet: not run: the sanitizer cannot start: Internal Sanitizer Error: no memory",
        "== working: FAILED with status 1",
        "no CuPy",
        "== cupy: not run: no CuPy",
        "0 parts passed, 1 FAILED, 4 not run",
    ]
