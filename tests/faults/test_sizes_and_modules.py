"""Empty and run-time sizes, and the loading, naming and pickling of exported modules."""

import ctypes
import itertools
import pickle
import platform
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import needs, python, run

import tecgen as tg

N, M = tg.Spec(("n",), "float64"), tg.Spec(("m",), "float64")
ERROR_SIZE = 2

QUESTIONS = {
    "==": lambda x, y: x.shape[0] == 1,
    "!=": lambda x, y: 2 * x.shape[0] != 4,
    "NumPy's integer": lambda x, y: np.int64(1) == x.shape[0],
    "truth": lambda x, y: x.shape[0] % 2,
    "another size": lambda x, y: x.shape == y.shape,
    "shape": lambda x, y: x[1:].shape == (1,),
    "list": lambda x, y: 2 in x.shape,
    "set": lambda x, y: x.shape[0] in {1, 2},
}


@pytest.mark.parametrize("name", QUESTIONS)
def test_a_branch_on_a_run_time_size_is_taken_when_the_export_runs(name, tmp_path):
    def function(x, y):
        return x if QUESTIONS[name](x, y) else -x

    tg.export(tmp_path / "a", {"f": (function, [N, M])})
    exported = tg.load(tmp_path / "a").f
    for x, y in itertools.product(map(np.ones, range(1, 4)), map(np.ones, (1, 2))):
        assert_array_equal(exported(x, y), function(x, y))


@pytest.mark.parametrize("question", [{1: True}.get, eval("lambda n: bool(n == 1)")])
def test_a_question_about_a_run_time_size_that_cannot_wait_is_refused(question, tmp_path):
    with pytest.raises(TypeError, match="not known until run time"):
        tg.export(tmp_path / "a", {"f": (lambda x: x if question(len(x)) else -x, [N])})


def test_what_holds_for_every_size_can_still_be_asked():
    def function(x, y):
        n = x.shape[0]
        assert x.shape == (n, 3) != y.shape and x.shape != (5, 4) and x.shape[:1] != (5, 3)
        assert n == (x + 1).shape[0] and n != n + 1 and n != -1 and n + 1 and n != "n"
        return tg.reshape(x, (3, n))[:, : n - 1] * n

    assert "float64[3, " in tg.lower(function, tg.Spec(("n", 3), "float64"), M).expression


def wrapped(x, y):
    return tg.compute(x.shape, lambda i: y[i % y.shape[0]])


def wrapped_if_any(x, y):
    m = y.shape[0]
    return tg.compute(x.shape, lambda i: tg.where(0 * i + m > 0, y[i % m], x[i]))


DIVIDING = {
    "head": lambda x, y: x[: x.shape[0] // y.shape[0]],
    "rest": lambda x, y: tg.compute(x.shape[0] % y.shape[0], lambda i: i * 1.0),
    "inner": lambda x, y: x[: x.shape[0] // y.shape[0]].sum(keepdims=True),
    "wrapped": wrapped,
}


@needs("cc")
def test_a_division_by_a_run_time_size_of_zero_is_an_error_code(tmp_path):
    functions = DIVIDING | {"wrapped_if_any": wrapped_if_any}
    tg.export(tmp_path / "a", {name: (f, [N, M]) for name, f in functions.items()})
    library, module = ctypes.CDLL(str(tmp_path / "a/liba.so")), tg.load(tmp_path / "a")
    x, out = np.ones(6), np.full(64, 7.0)

    def status(name, n):
        pointers = (ctypes.c_void_p(place) for place in (x.ctypes.data, None, out.ctypes.data))
        return getattr(library, f"a_{name}")(ctypes.c_int64(n), ctypes.c_int64(0), *pointers)

    assert [status(name, 6) for name in DIVIDING] == [ERROR_SIZE] * 4 and (out == 7).all()
    assert status("wrapped", 0) == status("wrapped_if_any", 6) == 0 and out.sum() == 6 + 58 * 7
    for name, function in DIVIDING.items():
        assert_array_equal(getattr(module, name)(x, x[:4]), tg.jit(function)(x, x[:4]))
        with pytest.raises(ValueError, match="with n=6, m=0"):
            getattr(module, name)(x, x[:0])


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the module is for x86-64")
def test_python_refuses_that_division_for_a_module_of_the_first_release():
    module = tg.load(Path(__file__).parents[1] / "released/1cd877b/fitting")
    with pytest.raises(ValueError, match="divided by m, which is 0"):
        module.head(np.ones(6), np.ones(0))


INDICES = {
    "clamped": lambda i, n: tg.minimum(i + 1, n - 1),
    "clipped": lambda i, n: tg.minimum(tg.maximum(i - 1, 0), n - 1),
    "wrapped": lambda i, n: (i + 1) % n,
    "last": lambda i, n: 0 * i + n - 1,
}


@pytest.mark.parametrize("name", INDICES)
def test_an_index_that_is_kept_in_range_serves_an_empty_axis(name):
    def moved(x):
        n = x.shape[0]
        k = tg.reduce_axis(n)
        total = tg.compute(2, lambda j: tg.sum(x[INDICES[name](k, n), j], axis=k))
        return tg.compute(x.shape, lambda i, j: x[INDICES[name](i, n), j]), total

    empty, total = tg.jit(moved)(x := np.ones((0, 2)))
    assert empty.shape == (0, 2) and total.tolist() == [0, 0]
    assert tg.grad(lambda x: sum(part.sum() for part in moved(x)))(x).shape == (0, 2)
    assert "out0" in tg.lower(moved, tg.Spec(("n", 2), "float64")).expression


@needs("cc")
def test_a_module_that_needs_lapack_loads_when_symbols_are_bound_at_once(tmp_path):
    tg.export(tmp_path / "a", {"det": (tg.det, [np.eye(80)])})
    script = f"print(tg.load({str(tmp_path / 'a')!r}).det(-np.eye(80)))"
    assert python(script, LD_BIND_NOW=1) == "1.0"


@pytest.mark.parametrize("name", ["stdint", "stdbool", "features"])
def test_a_module_cannot_have_the_name_of_a_header_that_it_needs(name, tmp_path):
    with pytest.raises(ValueError, match=f"would hide the standard <{name}.h>"):
        tg.export(tmp_path / name, {"f": (tg.norm, [N])})
    assert not [*tmp_path.iterdir()]


@needs("cc")
@pytest.mark.parametrize("name", ["math", "stdio"])
def test_a_module_named_like_another_standard_header_does_not_hide_it(name, tmp_path):
    tg.export(folder := tmp_path / name, {"norm": (tg.norm, [N])})
    (tmp_path / "main.c").write_text(f"""
        #include <math.h>
        #include <stdio.h>
        #include "{name}.h"
        int main(void) {{
            double x[] = {{3, 4}}, y;
            return {name}_norm(2, x, &y) || printf("%g", fmax(y, 0)) < 0;
        }}
    """)
    options = ["-Wall", "-pedantic", "-Werror", "-I", folder, "-lm", "-pthread"]
    run("cc", tmp_path / "main.c", folder / f"lib{name}.a", *options, "-o", tmp_path / "main")
    assert run(tmp_path / "main") == "5"


@needs("cc")
def test_a_loaded_function_pickles_with_its_code(tmp_path):
    tg.export(tmp_path / "a", {"qr": (tg.qr, [np.eye(2)])})
    module = tg.load(tmp_path / "a")
    shutil.rmtree(tmp_path / "a")
    (tmp_path / "kept").write_bytes(pickle.dumps((module.qr, module, module.qr(np.eye(2)))))
    script = f"""
        import pickle
        qr, module, result = pickle.load(open({str(tmp_path / "kept")!r}, "rb"))
        print(qr(2 * np.eye(2)).R[0, 0], module.qr(3 * np.eye(2)).R[0, 0], result.R[0, 0])
    """
    assert python(script) == "2.0 3.0 1.0"


@pytest.mark.parametrize(
    ("tuned", "called"),
    [(("n", 30), (65536, 30)), ((3, "n", 10), (3, 50000, 10)), ((65536, 30), ("n", 30))],
)
def test_a_tuning_record_serves_a_call_whichever_sizes_it_names(
    tuned, called, tmp_path, monkeypatch
):
    tg.tune(tg.vector_norm, tg.Spec(tuned, "float32"), trials=0, log=(log := tmp_path / "log"))
    assert '"run": 4' in log.read_text()
    log.write_text(log.read_text().replace('"run": 4', '"run": 2'))
    monkeypatch.setenv("TECGEN_TUNING_LOGS", str(log))
    assert "run=2" in tg.lower(tg.vector_norm, tg.Spec(called, "float32")).schedule
