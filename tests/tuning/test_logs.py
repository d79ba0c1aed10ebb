import json
import logging
import os
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from support import python, random

import tecgen as tg
from tecgen.codegen.target import host_target
from tecgen.frontend.calls import dispatch
from tecgen.frontend.calls.function import trace_specs
from tecgen.schedules import records
from tecgen.schedules.choose import choose, default_choices, with_setting
from tecgen.schedules.fingerprint import fingerprint, machine
from tecgen.tools.bench.cases import SUITE
from tecgen.tools.tuning import shipped
from tecgen.tools.tuning.log import TuningLog
from tecgen.transforms import lowering

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
SHIPPED = sorted(Path(tg.__file__).parent.glob("tuning_logs/*.jsonl"))


def choices(function, *shapes):
    trace = trace_specs(function, [tg.Spec(shape, "float32") for shape in shapes])
    return choose(lowering.lower(trace.program), host_target())


def negate(x):
    return -x


def line(grain=20, size=1000, **changes):
    """A record for ``negate``, as the first version of the format has it."""
    fields = {
        "format": 1,
        "kind": "schedule",
        "target": machine(host_target()),
        "step": "3f48496a69f789e3",
        "sizes": [size],
        "rule": "Map",
        "knobs": {"grain": grain},
    }
    return json.dumps(fields | changes) + "\n"


def grain(size=1000):
    return choices(negate, (size,))[0].knobs["grain"]


def test_a_record_of_format_1_still_names_its_step(logs):
    assert grain() == 100
    logs.user.write_text(line(written_by_a_later_version=True))
    assert grain() == 20


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("\ufeff" + line(), id="BOM"),
        pytest.param(line(500) + "\ufeff" + line(), id="BOM of a joined file"),
        pytest.param((line(500) + line()).replace("\n", "\r\n"), id="CRLF"),
        pytest.param("\n" + line(500) + " \t\n\n" + line() + "\n", id="blank lines"),
        pytest.param(line(20.0, 1e3), id="whole numbers with a point"),
        pytest.param(line().rstrip(), id="no last newline"),
        pytest.param(line() + line(500)[:40], id="cut"),
        pytest.param(line() + line(500)[:-2], id="cut after an inner brace"),
    ],
)
def test_other_forms_of_a_file_read_as_the_clean_one_and_take_appends(logs, text):
    logs.user.write_bytes(text.encode())
    assert grain() == 20
    TuningLog().append(line(500, size=9000).encode())
    assert (grain(), grain(9000)) == (20, 500)


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        ("__import__('os').abort()\n", "not JSON"),
        ("[" * 100_000 + "\n", "not JSON"),
        ("[1, 2]\n", '"format" is missing'),
        (line(format=2), "format 2"),
        (line(key=2), "key 2"),
        (line(kind="recipe"), '"kind" must be'),
        (line(sizes=["1000"]), "whole numbers"),
        (line(True), '"grain" must be of type int'),
        (line(knobs={"colour": 1}), "no knob 'colour'"),
        (line(7), "grain is 7, but must be one of"),
        (line(rule="Lapack"), "not a rule for this step"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_record_is_skipped_with_its_file_and_line(logs, bad, reason):
    logs.user.write_text(line(500) + "\n" + bad)
    with pytest.warns(UserWarning, match=rf"user.jsonl, line 3: .*{reason}"):
        assert grain() == 500


def test_a_file_of_rubbish_does_not_flood_the_screen(logs):
    logs.user.write_text("rubbish\n" * 500 + line())
    with pytest.warns(UserWarning) as caught:
        assert grain() == 20
    assert len(caught) == 11 and "490 more" in str(caught[-1].message)


def test_a_tile_that_would_not_fit_the_registers_is_refused():
    (default,) = choices(tg.matmul, (500, 500), (500, 500))
    offered = default.rule.knobs(default.subject, host_target())
    huge = records.Setting.of(
        "PackedContraction", {n: max(offered[n]) for n in ("rows", "vectors")}
    )
    with pytest.raises(ValueError, match="do not go together"):
        with_setting(default, huge, host_target())


def test_a_record_for_another_cpu_is_not_applied(logs):
    logs.user.write_text(line(target="Other CPU 0123456789abcdef"))
    assert grain() == 100


def test_a_record_serves_nearby_sizes_only_and_the_nearest_wins(logs):
    logs.user.write_text(line(20, size=1000) + line(500, size=1600))
    sizes = (499, 500, 1200, 1300, 3200, 3201)
    assert [grain(size) for size in sizes] == [100, 20, 20, 500, 500, 100]


def test_named_logs_come_first_then_the_users_then_the_shipped(logs, tmp_path, monkeypatch):
    (logs.shipped / "cpu.jsonl").write_text(line(20))
    assert grain() == 20
    logs.user.write_text(line(500))
    assert grain() == 500
    (folder := tmp_path / "team").mkdir()
    (folder / "a.jsonl").write_text(line(20))
    (file := tmp_path / "mine.txt").write_text(line(500))
    for named, winner in (([folder, file], folder / "a.jsonl"), ([file, folder], file)):
        monkeypatch.setenv("TECGEN_TUNING_LOGS", os.pathsep.join(map(str, named)))
        assert choices(negate, (1000,))[0].log == str(winner)
    monkeypatch.setenv("TECGEN_TUNING_LOGS", "off")
    assert grain() == 100
    monkeypatch.setenv("TECGEN_TUNING_LOGS", str(tmp_path / "typo"))
    with pytest.warns(UserWarning, match="typo, which does not exist"):
        assert grain() == 500


@pytest.mark.parametrize("name", ["log.JSONL", "Log.Jsonl", "log.ndjson", "log.jsonl.txt"])
@pytest.mark.filterwarnings("error")
def test_a_folders_log_is_found_however_it_was_saved(logs, tmp_path, monkeypatch, name):
    (folder := tmp_path / "team [1]").mkdir()
    (folder / name).write_text(line(20))
    (folder / "ZZ.jsonl").write_text(line(500))
    (folder / "._log.jsonl").write_bytes(b"\0\5\26\7")
    (folder / "archive.jsonl").mkdir()
    monkeypatch.setenv("TECGEN_TUNING_LOGS", str(folder))
    assert grain() == 20


@pytest.mark.parametrize("spelling", ['"{}"', " {} ", "'{}'", f"{os.pathsep} {{}}"])
def test_quotes_and_spaces_around_a_path_are_dropped(logs, tmp_path, monkeypatch, spelling):
    (file := tmp_path / "my log.jsonl").write_text(line(20))
    monkeypatch.setenv("TECGEN_TUNING_LOGS", spelling.format(file))
    assert grain() == 20


def test_a_folder_with_only_other_files_is_a_warning(logs, tmp_path, monkeypatch):
    (folder := tmp_path / "team").mkdir()
    (folder / "log.json").write_text(line(20))
    monkeypatch.setenv("TECGEN_TUNING_LOGS", str(folder))
    with pytest.warns(UserWarning, match=r"team, which holds no \.jsonl"):
        assert grain() == 100


def test_a_step_is_the_same_in_any_program_and_under_any_names():
    def steps(function, *shapes):
        return [fingerprint(choice.step) for choice in choices(function, *shapes)]

    def larger(other, a, b):
        return tg.sum(other), b @ a

    x, y = (300, 400), (400, 500)
    (product,) = steps(tg.matmul, x, y)
    assert product.sizes == (300,)
    assert product in steps(larger, (77,), y, x)
    assert product in steps(tg.grad(lambda a, b: tg.squared_l2_norm(a @ b)), x, y)
    assert steps(tg.matmul, ("k", 400), y)[0].structure == product.structure
    assert steps(tg.matmul, x, (400, 501))[0].structure != product.structure
    assert steps(lambda a: a + 1, x) != steps(lambda a: a + 2, x)


def test_a_new_record_takes_effect_in_spite_of_the_cache(logs, caplog):
    function, x = tg.jit(negate), random((1000,), "float32")
    function(x)
    logs.user.write_text(line(500))
    dispatch.forget_plans()
    with caplog.at_level(logging.INFO, "tecgen"):
        np.testing.assert_array_equal(function(x), -x)
    assert str(logs.user) in caplog.text and "grain=500" in caplog.text

    script = """
        import logging
        logging.basicConfig(level="INFO", stream=sys.stdout)
        tg.jit(lambda x: -x)(np.ones(1001, "float32"))
        print("tvm" in sys.modules, "tecgen.tools.tuning.session" in sys.modules)
    """
    output = python(script, TECGEN_TUNING_LOGS=logs.user)
    assert str(logs.user) in output and output.endswith("False False")


def test_appends_from_several_processes_lose_nothing(logs):
    script = """
import sys
from tecgen.tools.tuning.log import TuningLog
log = TuningLog(sys.argv[1])
print(flush=True), sys.stdin.read()
for n in range(300):
    log.append(b'{"format": 1, "kind": "trial", "id": "%b %d", "pad": "%b"}\\n'
               % (sys.argv[2].encode(), n, b"x" * 9000))
"""
    logs.user.write_text(line()[:30])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [
        subprocess.Popen([sys.executable, "-c", script, logs.user, n], **pipes) for n in "ab"
    ]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.close()
    for writer in writers:
        with writer:
            assert writer.wait(60) == 0
    expected = [f"{name} {n}" for name in "ab" for n in range(300)]
    assert sorted(fields["id"] for fields in logs.read("trial")) == sorted(expected)


def test_regeneration_writes_records_that_the_benchmarks_calls_use(logs, machine, capsys):
    shipped.main(["--group", "call", "--seconds", "0", "--folder", str(logs.shipped)])
    (path,) = logs.shipped.iterdir()
    assert logs.read("trial", path) == [] and not logs.user.exists()
    assert "pinv(x) float64 5x5" in capsys.readouterr().out
    os.environ["TECGEN_TUNING_LOGS"] = ""
    for case in (case for case in SUITE if case.group == "call"):
        lowered = lowering.lower(shipped.workload(case).program)
        assert {choice.log for choice in choose(lowered, host_target())} == {str(path)}


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.name)
def test_a_shipped_log_is_not_stale(path):
    with warnings.catch_warnings(action="error"):
        found = records.read_schedules(path)
    if {record.machine for record in found} != {machine(host_target())}:
        pytest.skip("it is for another CPU")
    programs = (lowering.lower(shipped.workload(case).program) for case in SUITE)
    steps = {fingerprint(c.step): c for p in programs for c in default_choices(p, host_target())}
    for record in found:
        with_setting(steps[record.step], record.setting, host_target())


def test_a_record_joined_to_a_cut_trial_is_reported(logs):
    logs.user.write_text('{"format": 1, "kind": "trial", "sea' + line())
    with pytest.warns(UserWarning, match="line 1: skipped"):
        assert grain() == 100
