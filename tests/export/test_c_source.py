"""The target "c". `pytest --through-c` runs the ordinary tests through its code generator."""

import json
import pickle
import re
import runpy
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import assert_close, needs, random, run
from through_c import SANITIZED, WARNINGS

import tecgen as tg
from tecgen.ir.graph import Input, Program
from tecgen.ir.interpreter import interpret
from tecgen.tools.cli import main
from tecgen.transforms.patterns import with_formulas

VECTOR = tg.Spec("n", "float64")
GAINS = np.array([0.25, -1e-310, np.inf])


def ranked(x, i):
    out = 2 * np.sort(x)
    x[i] = 0
    return out


def settle(level, sqrt, NAN, tg_max):
    while abs(level).max() > 1:
        level = level / 2
    scratch = np.linalg.solve(sqrt, level)
    return scratch * GAINS, np.sqrt(NAN) > tg_max


FUNCTIONS = {
    "ranked": (ranked, [VECTOR, tg.Spec((), "int64")]),
    "table": (lambda x, y: x[:, None] * y.conj(), [VECTOR, tg.Spec("m", "complex64")]),
    "settle": (
        settle,
        [tg.Spec(s, d) for s, d in [(3, "f8"), ((3, 3), "f8"), (2, "f2"), (2, "u1")]],
    ),
}


def source_of(folder):
    return (folder / f"{folder.name}.c").read_text()


def code_of(folder):
    """Without the prelude and the comments."""
    return re.sub(r"/\*.*?\*/", "", source_of(folder).rpartition("#define TG_")[2], flags=re.S)


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    tg.lower(tg.sqrt, VECTOR)  # TVM is imported as on this system
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", "")
        patch.setattr("sys.platform", "win32")
        tg.export(folder := tmp_path_factory.mktemp("c") / "kit", FUNCTIONS, target="c")
    return folder


def test_exporting_needs_no_compiler_and_loading_names_one(kit, tmp_path, monkeypatch):
    assert sorted(path.name for path in kit.iterdir()) == ["kit.c", "kit.h", "manifest.json"]
    manifest = json.loads((kit / "manifest.json").read_text())
    assert (manifest["format_version"], manifest["source"], manifest["needs"]) == (4, "kit.c", {})
    assert main(["export", "sqrt", "f32:n", "--target", "c", "-o", str(tmp_path / "roots")]) == 0
    monkeypatch.setenv("CC", "no-such-cc")
    with pytest.raises(RuntimeError, match="loading C source needs a C compiler"):
        tg.load(tmp_path / "roots")


@needs("cc")
def test_a_loaded_function_does_what_the_original_does(kit):
    module = tg.load(kit)
    given = np.array([40.0, -3, 1]), random((3, 3)), np.float16([4, 9]), np.uint8([2, 2])
    found, expected = pickle.loads(pickle.dumps(module.settle))(*given), settle(*given)
    np.testing.assert_allclose(found[0], expected[0], rtol=1e-11)
    assert_array_equal(found[1], expected[1], strict=True)
    x = np.array([3.0, 1, 2])
    assert module.ranked(x, np.int64(1)).tolist() == [2, 4, 6]
    assert x.tolist() == [3, 0, 2]
    with pytest.raises(IndexError):
        module.ranked(x, np.int64(3))
    assert module.table(np.ones(0), np.complex64([1j])).shape == (0, 1)
    assert module.table(x, np.complex64([1j])).ravel().tolist() == [-3j, 0, -2j]


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize(
    "compiler",
    [
        pytest.param(f"{cc} {language}", marks=needs(cc))
        for cc in ("gcc", "clang")
        for language in ("-std=c99", "-xc++ -std=c++11", "-xc++ -std=c++20")
    ],
)
def test_the_source_draws_no_warning(kit, tmp_path, compiler, level):
    command = [*compiler.split(), level, *WARNINGS, "-c", kit / "kit.c", "-o", tmp_path / "kit.o"]
    assert run(*command) == ""


@needs("cc", "nm")
def test_without_malloc_it_has_no_state_and_calls_only_libm_and_memcpys_kin(kit, tmp_path):
    options = "-Dkit_NO_MALLOC", "-fno-stack-protector", "-fno-pie"
    run("cc", *options, "-c", kit / "kit.c", "-o", tmp_path / "kit.o")
    symbols = [line.split()[-2:] for line in run("nm", tmp_path / "kit.o").splitlines()]
    assert {kind for kind, _ in symbols} <= {"T", "t", "r", "U"}
    assert {name for kind, name in symbols if kind == "U"} <= {
        "sqrtf",
        "memcpy",
        "memcmp",
        "memset",
    }
    public = {f"kit_{name}_{form}" for name in FUNCTIONS for form in ("with", "scratch")}
    assert {name for kind, name in symbols if kind == "T"} == {*public, "kit_error_text"}


@needs("cc")
@pytest.mark.parametrize("flag", ["-ffast-math", "-Ofast", "-ffinite-math-only"])
def test_fast_math_is_refused(kit, flag):
    done = subprocess.run(["cc", flag, "-fsyntax-only", kit / "kit.c"], capture_output=True)
    assert done.returncode and b"Compile this file without -ffast-math" in done.stderr


@needs("gcc")
def test_gcc_fuses_no_product_that_must_be_rounded(tmp_path, monkeypatch):
    given = {dtype: random((40, 3), dtype) for dtype in ("f8", "c8", "c16")}
    functions = {name: (tg.cross, [x, x]) for name, x in given.items()}
    tg.export(tmp_path / "m", functions, target="c")
    monkeypatch.setenv("CC", "gcc -march=native -ffp-contract=fast")
    assert not any(
        f(given[name], given[name]).any() for name, f in vars(tg.load(tmp_path / "m")).items()
    )


@needs("cc")
@pytest.mark.parametrize("target", ["c", "cpu"])
def test_the_callers_scratch_is_checked_and_may_lie_anywhere(kit, tmp_path, target):
    code = [kit / "kit.c"]
    if target == "cpu":
        tg.export(kit := tmp_path / "kit", {name: FUNCTIONS[name] for name in ("ranked", "table")})
        code = [kit / "libkit.a", "-pthread"]
    driver, program = Path(__file__).with_name("scratch.c"), tmp_path / "main"
    run(*SANITIZED.split(), *WARNINGS, f"-I{kit}", driver, *code, "-lm", "-o", program)
    assert run(program) == ""


def test_it_has_the_users_names_and_lines(kit):
    source = source_of(kit)
    assert re.search(r"int kit_settle_with\([^)]*const double\s+\*level,", source)
    assert re.search(r"static const double \w+_GAINS\[3\]", source)
    assert re.search(r"/\* test_c_source.py:\d+: level = level / 2 \*/", source)
    assert str(Path(__file__).parent) not in source


HOSTILE_ERRORS = "one", "two", "three", "four"
HOSTILE = r'''
def f(x, θ):
    """*/ #error one /* ??/
    *\\
    / #error two \0 \u202e \\"""
    y = x * len("*/ #error three /* ??= ")  # tg_fused(  é *??/
    return y.sum() + \
        θ
'''


@needs("cc")
def test_the_users_text_stays_text(tmp_path):
    (tmp_path / "a *").mkdir()
    (file := tmp_path / "a *" / "??*\n#error four\\.py").write_text(HOSTILE, "utf-8")
    function = runpy.run_path(str(file))["f"]
    tg.export(folder := tmp_path / "m", {"f": (function, [VECTOR, tg.Spec((), float)])}, "c")
    text = source_of(folder) + (folder / "m.h").read_text()
    assert text.isascii() and all(re.search(rf"#error\W+{n}", text) for n in HOSTILE_ERRORS)
    assert "Dekker" not in text
    run("cc", "-std=c99", *WARNINGS, "-c", folder / "m.c", "-o", tmp_path / "m.o")
    assert tg.load(folder).f(np.ones(2), np.float64(1)) == function(np.ones(2), 1)


@needs("cc")
@pytest.mark.parametrize("target", ["c", "cpu"])
def test_a_function_may_have_the_name_of_anothers_form(tmp_path, target):
    functions = {"f": (tg.sqrt, [VECTOR]), "f_with": (tg.abs, [VECTOR])}
    tg.export(tmp_path / "m", functions, target)
    assert "int m_f_with_(void *scratch" in (tmp_path / "m" / "m.h").read_text()
    assert tg.load(tmp_path / "m").f_with(np.array([-4.0])) == [4]


def test_a_failed_export_leaves_the_old_one(tmp_path):
    tg.export(folder := tmp_path / "tg", {"f": (tg.sqrt, [VECTOR])}, target="c")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    with pytest.raises(ValueError, match="tg_max is taken by the module"):
        tg.export(folder, {"max": (tg.max, [VECTOR])}, target="c")
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path != folder} == before


def steer(q, a, x):
    unit = q / np.linalg.norm(q)
    turned = np.linalg.inv(a) @ x + tg.pinv(a) @ np.sin(x) ** 7 + np.hypot(x, 2) ** x
    return unit, turned.sum() + np.exp(np.cos(x)) @ np.arctan2(x, 3)


@needs("cc")
def test_a_float32_program_has_no_double(tmp_path):
    given = [random(shape, "float32") for shape in (4, (3, 3), 3)]
    tg.export(tmp_path / "m", {"f": (steer, given)}, target="c")
    assert "double" not in code_of(tmp_path / "m")
    assert not re.search(r"\d\.\d+(e[-+]\d+)?(?![\de]|f\b)", code_of(tmp_path / "m"))
    f = tg.load(tmp_path / "m").f
    for scale in (1, 1e30, 1e-30):
        unit, total = f(given[0] * np.float32(scale), *given[1:])
        expected = steer(*(np.float64(x) for x in given))
        assert_close(unit, expected[0], "float32", ulps=2)
        assert_close(total, expected[1], "float32", ulps=50)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: np.linalg.svd(a),
        lambda a: np.linalg.solve(a @ a.T + np.eye(len(a)), np.arange(len(a))),
        lambda a: np.cumsum(a * np.tri(len(a)) + np.linspace(0.1, 7, len(a)), 0),
    ],
    ids=["svd", "solve", "cumsum"],
)
def test_the_source_does_not_grow_with_the_sizes(function):
    small, large = (
        len(tg.lower(function, tg.Spec((n, n), float), target="c").source) for n in (300, 1200)
    )
    assert large < 1.1 * small


N = 300
PATTERNS = {
    "fill": np.full((2, N), -0.0),
    "band": np.eye(N, N + 3, k=2, dtype="f4") - np.eye(N, N + 3, dtype="f4"),
    "triangle": np.tri(N, dtype=bool),
    "diagonal": np.diag(random(N, "complex64")),
    "tall": np.eye(N, 5) * np.arange(1, 6),
    "wide": np.eye(5, N) * np.arange(N),
    "grid": np.stack([np.tile(random(20), (N, 1))] * 2, 1),
    "range": np.arange(-7, 3 * N, 3),
    "wrapping": np.arange(N).astype("u1"),
    "halves": np.arange(N, dtype="f2") * np.float16(0.1),
    "spaced": np.linspace(0.1, 7.3, N),
    "few": np.concatenate([[np.nan, 1], np.zeros(N), [-np.inf]]),
    "none": random((N, 2)),
}


@pytest.mark.parametrize("name", PATTERNS)
def test_a_constant_with_a_pattern_becomes_a_formula_with_the_same_bits(name):
    table = PATTERNS[name]
    constant = Input("table", table.shape, table.dtype, table)
    program = with_formulas(Program((constant,), (constant,)))
    assert interpret(program, [])[0].tobytes() == table.tobytes()
    assert (sum(x.size for x in program.constants) <= N) == (name != "none")


@needs("cc")
def test_a_large_decomposition_needs_no_lapack(tmp_path):
    a = random((150, 110))
    tg.export(tmp_path / "m", {"f": (tg.svdvals, [a])}, target="c")
    assert_close(tg.load(tmp_path / "m").f(a), np.linalg.svdvals(a), ulps=50)
