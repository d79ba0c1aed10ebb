"""``profile``, the summary of ``show``, and ``bench`` on a user's function."""

import re
import textwrap

import mock_gpu
import pytest
import scheduled
from scheduled import blur
from support import needs, random

import tecgen as tg
from tecgen.tools.bench import checks
from tecgen.tools.bench.cases import Case
from tecgen.tools.cli import main

FIRST = blur.__code__.co_firstlineno


def test_each_stage_has_its_name_rule_time_and_line():
    found = tg.profile(blur, random((40, 50)))
    assert [(x.name, x.rule) for x in found.stages] == [("rows", "Map"), ("out", "Map")]
    assert [x.line for x in found.stages] == [f"{scheduled.__file__}:{FIRST + n}" for n in (2, 3)]
    assert all(x.seconds > 0 for x in found.stages)
    assert re.search(r"\| rows +\| Map +\| [\d.]+ .s +\| \d+% +\| .*scheduled.py:\d+", str(found))


def test_a_loop_has_a_row_for_each_stage_of_its_body():
    def power(a):
        return tg.fori_loop(0, 3, lambda _, x: tg.qr(a @ x)[0], a)

    found = tg.profile(power, tg.Spec((90, 90), "float64")).stages
    assert [x.rule for x in found][:1] == ["StageByStage"]
    assert {"scan", "scan: qr"} <= {x.name for x in found}
    assert all(x.seconds > 0 for x in found)


def test_fused_and_scheduled_stages_are_one_row():
    (stage,) = tg.profile(tg.jit(blur, scheduled.tiled), random((40, 50))).stages
    assert (stage.name, stage.rule) == ("rows, out", "UserSchedule")
    (stage,) = tg.profile(scheduled.softmax, random((40, 900))).stages
    assert stage.name.startswith("peak, e") and stage.rule.startswith("RowBlocks")


@needs("g++")
def test_it_runs_where_the_arrays_are():
    with mock_gpu.installed():
        found = tg.profile(blur, mock_gpu.to_gpu(random((40, 50)))).stages
    assert [(x.name, x.rule) for x in found] == [("rows", "CoalescedMap"), ("out", "CoalescedMap")]
    assert all(x.seconds > 0 for x in found)


def test_the_command_names_a_gradients_stages(capsys):
    assert main(["profile", "scheduled:blur", "f32:30,30", "--grad"]) == 0
    forward, backward = capsys.readouterr().out.split("The backward pass")
    assert "| rows " in forward and "| d_rows " in backward


def test_the_commands_own_caller_is_no_stages_line(capsys):
    assert main(["profile", "exp", "f32:5"]) == 0
    assert ".py" not in capsys.readouterr().out


def test_a_schedule_opens_with_its_stages():
    lines = tg.lower(blur, tg.Spec((40, 50), "float32")).schedule.splitlines()
    assert re.fullmatch(
        rf"# Map\(.*\) +rows: float32\[40, 48\] +scheduled.py:{FIRST + 2}", lines[0]
    )
    assert any(line.strip().startswith("def stage0_rows(") for line in lines)


def test_an_index_never_has_the_name_of_a_tensor_or_a_size():
    def weighted(k, i):
        terms = tg.reduce_axis(k.shape[1])
        return tg.compute(k.shape[:1], lambda row: tg.sum(k[row, terms] * i[terms], axis=terms))

    text = tg.lower(weighted, tg.Spec(("k1", 4), "f4"), tg.Spec(4, "f4")).expression
    assert "out[row] = sum(k[row, k2] * i[k2], k2 < 4)" in text


@pytest.fixture
def module(tmp_path, monkeypatch):
    source = """
        def differences(image):
            return {"across": image[:, 1:] - image[:, :-1], "total": image.sum()}

        def wrong_in_a_corner(x):
            found = differences(x)
            found["across"][0, 0] += 1
            return found

        def of_another_shape(x):
            return differences(x[1:])
    """
    (tmp_path / "own_functions.py").write_text(textwrap.dedent(source))
    monkeypatch.syspath_prepend(tmp_path)


@pytest.mark.sampled(4)
def test_bench_checks_and_times_against_a_baseline(module, capsys):
    command = ["bench", "own_functions:differences", "f32:90,90", "--rounds", "1", "--baseline"]
    assert main([*command, "own_functions:differences"]) == 0
    table = capsys.readouterr().out
    assert re.search(r"baseline +\| speed-up.*differences\(image\).*\| ok", table, re.S)


@pytest.mark.parametrize("baseline", ["wrong_in_a_corner", "of_another_shape"])
def test_one_wrong_element_is_wrong(module, baseline):
    operands = (("float32", (90, 90)),)
    assert not checks.is_right(
        Case("own_functions:differences", operands, baseline=f"own_functions:{baseline}")
    )


def test_without_a_baseline_the_result_is_still_checked(monkeypatch):
    case = Case("scheduled:blur", (("float32", (20, 30)),))
    assert checks.is_right(case)
    monkeypatch.setattr(
        checks, "_leaves", lambda tree, real=checks._leaves: [x + 1 for x in real(tree)]
    )
    assert not checks.is_right(case)
