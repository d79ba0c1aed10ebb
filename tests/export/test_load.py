import functools
import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import LAYOUTS, needs, python, random

import tecgen as tg
from tecgen.runtime import host

pytestmark = needs("cc")
WEIGHTS = np.array([0.25, 0.5, 2])
VECTOR = tg.Spec("n", "float64")


def smooth(x):
    def convolve(x, w):
        k = tg.reduce_axis(3)
        return tg.compute(x.shape[0] - 2, lambda i: tg.sum(x[i + k] * w[k], axis=k))

    return tg.jit(convolve)(x, WEIGHTS)[::2]


def awkward(double, pair, power, out0):
    return [(double**power).sum(), (pair[0] > pair[1], out0)]


FUNCTIONS = {
    "fit": (
        functools.partial(tg.lstsq, rcond=1e-3),
        [tg.Spec(("n", 3, 2), "complex64"), tg.Spec(("n", 3, "k"), "complex64")],
    ),
    "smooth": (smooth, [VECTOR]),
    "product": (tg.matmul, [tg.Spec(("m", "k"), "float32"), tg.Spec(("k", "n"), "float32")]),
    "awkward": (
        awkward,
        [tg.Spec(("int", "class"), "float16"), (np.zeros(2), np.zeros(2)), 2, tg.Spec((), "int8")],
    ),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    tg.export(folder := tmp_path_factory.mktemp("exports") / "kit", FUNCTIONS)
    return folder


@pytest.fixture
def copy(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "kit")


@pytest.mark.parametrize(("batch", "sides"), [(0, 1), (3, 0), (1, 1), (999, 2)])
def test_a_loaded_function_returns_what_the_original_does(folder, batch, sides):
    x, y = random((batch, 3, 2), "complex64"), random((batch, 3, sides), "complex64")
    result, expected = tg.load(folder).fit(x, y=y), tg.lstsq(x, y, rcond=1e-3)
    assert result._fields == expected._fields
    for ours, theirs in zip(result, expected, strict=True):
        assert_array_equal(ours, theirs, strict=True)


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_captured_constants_and_derived_sizes_travel(folder, layout):
    x = np.arange(11.0)
    assert_array_equal(
        tg.load(folder).smooth(layout(x)), np.convolve(x, WEIGHTS[::-1], "valid")[::2]
    )


@pytest.mark.parametrize("sizes", [(0, 3, 4), (3, 0, 4), (3, 4, 0), (1, 1, 1), (70, 1100, 333)])
def test_every_size_can_be_given_at_run_time(folder, sizes):
    x, y = (random(shape, "int8").astype("float32") for shape in (sizes[:2], sizes[1:]))
    assert_array_equal(tg.load(folder).product(x, y), x @ y, strict=True)


def test_tuples_static_values_and_names_that_c_reserves(folder):
    function, x, pair = tg.load(folder).awkward, np.ones((2, 3), "f2"), (np.eye(2)[0], np.eye(2)[1])
    for total, (mask, same) in (function(x, pair, 2, np.int8(5)), function(x, pair, np.int8(5))):
        assert (type(total), total, mask.tolist(), same) == (np.float16, 6, [True, False], 5)
    with pytest.raises(ValueError, match="power was exported as 2"):
        function(x, pair, 3, np.int8(5))


def test_pytorch_tensors_come_back_as_tensors(folder):
    torch = pytest.importorskip("torch")
    assert torch.equal(tg.load(folder).product(torch.eye(2), torch.ones(2, 1)), torch.ones(2, 1))


@pytest.mark.parametrize(
    ("name", "arguments", "error", "message"),
    [
        ("smooth", [np.ones(3, "f4")], TypeError, r"smooth: x: float64\[n\] was exported.*float32"),
        ("smooth", [np.ones((3, 1))], ValueError, r"has shape \(3, 1\)"),
        ("smooth", [np.ones(1)], ValueError, "n - 2 is negative, with n=1"),
        ("smooth", [[1.0, 2, 3]], TypeError, "np.asarray"),
        ("smooth", [], TypeError, "the arguments must be x"),
        ("smooth", [np.ones(3)] * 2, TypeError, "the arguments must be x"),
        ("product", [np.ones((2, 3), "f4")] * 2, ValueError, r"\(2, 3\), with m=2, k=3"),
    ],
)
def test_a_wrong_argument_is_named(folder, name, arguments, error, message):
    with pytest.raises(error, match=message):
        getattr(tg.load(folder), name)(*arguments)


def test_a_python_number_and_a_series_are_taken_as_arrays(tmp_path):
    pandas, specs = pytest.importorskip("pandas"), [tg.Spec(("n",), "float32"), np.float32(1)]
    tg.export(tmp_path / "scaling", {"scaled": (lambda x, factor: x * factor, specs)})
    scaled, x = tg.load(tmp_path / "scaling").scaled, pandas.Series([1, 2], dtype="float32")
    assert scaled(x, 0.5).tolist() == [0.5, 1] and scaled(x, 3).dtype == np.float32
    with pytest.raises(TypeError, match="factor"):
        scaled(x, 1j)


def test_a_python_float_is_fixed_and_the_header_and_the_error_say_so(tmp_path):
    tg.export(tmp_path / "m", {"f": (lambda x, gain: x * gain, [np.ones(2), 3.7])}, target="c")
    assert "Fixed: gain = 3.7" in (tmp_path / "m" / "m.h").read_text()
    with pytest.raises(ValueError, match="export it as a NumPy scalar"):
        tg.load(tmp_path / "m").f(np.ones(2), 3.5)


def test_loading_imports_no_part_of_tvm(folder):
    assert python(f"""
        assert tg.load({str(folder)!r}).smooth(np.ones(3)) == [2.75]
        print([name for name in sys.modules if name.startswith("tvm")])
    """) == "[]"  # fmt: skip


def rewrite(path, change):
    path.write_bytes(change(path.read_bytes()))


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("libkit.so", lambda data: data[:5000], "libkit.so does not match its checksum"),
        ("libkit.so", None, "libkit.so is missing"),
        ("manifest.json", None, "not a tecgen export"),
        ("manifest.json", lambda data: data[:100], "manifest.json is damaged"),
        ("manifest.json", lambda data: b"[]", "manifest.json is damaged"),
        ("manifest.json", lambda data: data.replace(b"float64", b"float32"), "its checksum"),
        ("manifest.json", lambda data: data.replace(b'version": 1', b'version": 9'), "newer"),
    ],
)
def test_a_damaged_or_newer_module_is_refused(copy, file, change, message):
    rewrite(copy / file, change) if change else (copy / file).unlink()
    with pytest.raises(ValueError, match=message):
        tg.load(copy)


def test_a_module_survives_a_new_name_and_a_reformatted_manifest(copy):
    rewrite(copy / "manifest.json", lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"))
    assert tg.load(copy.rename(copy.with_name("moved here"))).smooth(np.ones(3)) == [2.75]


def test_the_manifest_gives_the_version_the_signatures_and_the_needs(folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    assert (manifest["format_version"], manifest["needs"]) == (1, {"lapack": []})
    assert manifest["functions"]["product"]["sizes"] == ["m", "k", "n"]
    assert manifest["functions"]["product"]["outputs"][0]["shape"] == ["m", "n"]


@pytest.mark.skipif(
    host.cpu().architecture != "x86_64" or "fma4" in host.cpu().features, reason="needs a newer x86"
)
def test_a_module_for_another_cpu_is_refused_with_the_feature(tmp_path):
    tg.export(tmp_path / "old", {"f": (tg.sqrt, [VECTOR])}, target="cpu:bdver2")
    with pytest.raises(ValueError, match="needs the CPU feature"):
        tg.load(tmp_path / "old")


def test_a_new_export_replaces_the_old_and_keeps_the_users_files(copy):
    old = tg.load(copy)
    (copy / "notes.txt").write_text("mine")
    for factor in (2, 3):
        tg.export(copy, {"scale": (lambda x, factor: x * factor, [VECTOR, factor])})
        assert tg.load(copy).scale(np.ones(1)) == [factor]
    assert old.smooth(np.ones(3)) == [2.75]
    assert (copy / "notes.txt").read_text() == "mine"
    assert [path.name for path in copy.parent.iterdir()] == ["kit"]


@pytest.mark.parametrize(
    ("compiler", "message"), [("false", "failed with status 1"), ("no-such-cc", "apt install gcc")]
)
def test_a_failed_export_changes_nothing(copy, monkeypatch, compiler, message):
    before = {path: path.read_bytes() for path in copy.iterdir()}
    monkeypatch.setenv("CC", compiler)
    with pytest.raises(RuntimeError, match=message):
        tg.export(copy, {"f": (tg.sqrt, [VECTOR])})
    assert {path: path.read_bytes() for path in copy.parent.rglob("*") if path != copy} == before


def test_the_current_folder_stays_and_checks_wait_for_the_run_time_sizes(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    functions = {"fourth": (lambda EOF: EOF[3], [VECTOR]), "largest": (tg.max, [VECTOR])}
    tg.export(".", functions | {"slope": (tg.grad(lambda x: x[-2]), [VECTOR])})
    module = tg.load(".")
    assert module.fourth(np.arange(4.0)) == 3 and module.slope(np.ones(2)).tolist() == [1, 0]
    for function, length in ((module.fourth, 3), (module.largest, 0), (module.slope, 1)):
        with pytest.raises(ValueError, match="an axis is too short"):
            function(np.ones(length))


def test_a_run_time_size_counts_from_the_end_where_it_is_negative(tmp_path):
    def ends(x, w):
        n, k = x.shape[0], w.shape[0]
        return x[-k:], x[:-k], x[-k], x[: n - 1], x[-(n // 2) :], x[n - 3 :], x[-k::-2]

    tg.export(tmp_path / "ends", {"f": (ends, [VECTOR, tg.Spec("k", float)])})
    function = tg.load(tmp_path / "ends").f
    for arrays in [(np.arange(7.0), np.ones(2)), (np.arange(3.0), np.ones(3))]:
        for result, expected in zip(function(*arrays), ends(*arrays), strict=True):
            assert_array_equal(result, expected, strict=True)
    with pytest.raises(ValueError, match="n - 3 is negative"):
        function(np.ones(2), np.ones(1))
    with pytest.raises(TypeError, match="the size n is not known until run time"):
        tg.lower(lambda x: [x, -x, 2 * x][: x.shape[0]], VECTOR)


@pytest.mark.parametrize("name", ["thesis.tex", "manifest.json"])
def test_a_folder_that_is_not_an_export_is_left_alone(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(ValueError, match="is not a tecgen export, so it is left alone"):
        tg.export(tmp_path, {"f": (tg.sqrt, [VECTOR])})
    assert [path.read_text() for path in tmp_path.iterdir()] == ["{}"]


@pytest.mark.parametrize(
    ("folder_name", "name"),
    [
        ("a-b", "f"),
        ("1st", "f"),
        ("é", "f"),
        ("ok", "f();"),
        ("ok", "f\n"),
        ("ok", "error_text"),
        ("tg", "aligned"),
    ],
)
def test_a_name_that_c_cannot_take_is_refused(tmp_path, folder_name, name):
    with pytest.raises(ValueError, match=r"not a C identifier|taken by the module"):
        tg.export(tmp_path / folder_name, {name: (tg.sqrt, [VECTOR])})
    assert not list(tmp_path.iterdir())
