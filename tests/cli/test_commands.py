import sys

import numpy as np
import pytest
from support import needs

import tecgen as tg
from tecgen.tools.bench.runner import agrees
from tecgen.tools.cli import main


@pytest.fixture
def command(capsys):
    def run(line):
        try:
            status = main(line.split())
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("line", "text"),
    [
        ("show matmul f32:512,512 f32:512,512", "sum(x[i, k] * y[k, j], k < 512)"),
        ("show norm --arg p=inf c64:n,3 --arg axis=-1", "p=inf"),
        ("show lstsq float64:n,6,3 f64:6 --arg driver=gels", "by_column=True"),
        (
            "show matmul f32:n,3 f32:3,4 --grad",
            "out0[i, j] = sum(cotangent0[i, k] * y[j, k], k < 4)",
        ),
        ("show lstsq f64:n,6,3 f64:n,6,1 --grad", "= pinv("),
        ("show t i32:64,64 --stage schedule", "# Transpose("),
        ("show dot f64:n f64:n --stage source --target cpu:aarch64", "fmla"),
    ],
)
def test_show(command, line, text):
    status, out, _ = command(line)
    assert status == 0 and text in out


@needs("cc")
def test_export_with_the_backward_pass(command, tmp_path):
    assert command(f"export norm f64:n,2 --arg p=2 --grad -o {tmp_path}/lengths")[0] == 0
    module, x = tg.load(tmp_path / "lengths"), np.array([[3.0, 4]])
    assert module.norm(x) == [5]
    assert module.norm_grad(x, np.array([10.0]))[0].tolist() == [[6, 8]]


def test_show_finds_a_function_in_the_current_folder(command, tmp_path, monkeypatch):
    (tmp_path / "my_ops.py").write_text("def twice(x):\n    return x + x\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))
    assert "out = x + x" in command("show my_ops:twice f32:")[1]
    assert command("show my_ops:twice f32: f32:")[0] == 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "COMMAND"),
        ("show t i32:3,3 --grad", "needs a float"),
        ("export t f32:3,3", "-o/--output"),
        ("export t f32:3,3 -o my-module", "not a C identifier"),
        ("frobnicate", "invalid choice"),
        ("show jit f32:3", "neither module:function nor one of"),
        ("show nowhere:f f32:3", "cannot import 'nowhere'"),
        ("show norm 3,3", "not DTYPE:SHAPE"),
        ("show norm f33:3", "not a dtype"),
        ("show norm f32:3x3", "plain name"),
        ("show matmul f32:3,4", "missing a required argument: 'y'"),
        ("show matmul f32:3,4 f32:5,6", "4 columns but y has 5 rows"),
        ("show norm f32:3 --arg p", "NAME=VALUE"),
        ("show norm f32:3 --arg q=1", "unexpected keyword"),
        ("show norm f32:3 --target gpu", "not known"),
        ("show norm f32:3 --target cpu:i686", "32-bit"),
        ("show norm f32:3 --arg p={[1]:2}", "not the order"),
        ("bench norm f32:n,3", "a number for every size"),
        ("cache purge", "invalid choice"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(command, line, message):
    status, out, err = command(line)
    assert (status, out, err.count("\n")) == (2, "", 1) and message in err


def test_cache_info_and_clear(command, tmp_path, monkeypatch):
    monkeypatch.setenv("TECGEN_CACHE_DIR", str(tmp_path))
    (tmp_path / f"{'a' * 64}.kernel").write_bytes(b"x")
    assert f"{tmp_path}: 1 kernels" in command("cache info")[1]
    assert "removed 1 kernels" in command("cache clear")[1]
    assert "0 kernels" in command("cache info")[1]


def test_doctor(command):
    status, out, _ = command("doctor")
    rows = dict(line.split(maxsplit=1) for line in out.splitlines())
    assert status == 0 and rows["self-test"] == "passed"
    assert (
        rows["apache-tvm"].startswith("0.27") and {"CPU", "threads", "GPU", "cache"} <= rows.keys()
    )


@pytest.mark.sampled(4)
def test_bench_prints_progress_and_a_checked_table(command):
    status, out, err = command("bench norm f32:100,3 --arg p=2 --rounds 1")
    header, _, row = ([cell.strip() for cell in line.split("|")] for line in out.splitlines())
    cells = dict(zip(header, row, strict=True))
    assert status == 0 and "[1/1]" in err
    assert cells["result"] == "ok" and cells["NumPy"].endswith("s") and float(cells["speed-up"]) > 0


def test_bench_notices_a_wrong_result():
    truth = np.linspace(1, 2, 500)
    assert agrees(truth.astype("float32"), truth)
    assert not agrees((truth * 1.01).astype("float32"), truth)
    assert not agrees(np.where(truth > 1.9, np.nan, truth), truth)
