"""Each function compiles as its own source, wherever that is."""

import ast
import functools
import linecache
import runpy
import traceback

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracle import same_for_each
from support import python

import tecgen as tg

X = np.array([-1.0, 2])
SOURCE = """import numpy as np
def f(x):
    if x > 0:
        return np.sum(x, axis=None)
    return 0.0
"""


def test_lambdas_on_one_line():
    own = lambda x: 1 if x > 0 else 2, lambda x: 3 if x > 0 else 4, (lambda: lambda x: x or 5)()
    for function in own:
        same_for_each(function, X)


def test_a_decorated_method():
    def doubled(function):
        @functools.wraps(function)
        def wrapper(*args):
            return 2 * function(*args)

        return wrapper

    class Model:
        @tg.jit
        @doubled
        def size(self, x):
            assert x != 0
            return x if x > 0 else -x

    assert Model().size(np.float64(-3)) == 6


def test_a_cell_of_a_notebook(monkeypatch):
    name, scope = "<cell 1>", {"__name__": "__main__"}
    monkeypatch.setitem(linecache.cache, name, (0, None, SOURCE.splitlines(True), name))
    for statement in ast.parse(SOURCE).body:
        exec(compile(ast.Module([statement], []), name, "exec"), scope)
    same_for_each(scope["f"], X)


@pytest.mark.parametrize(
    "edit", [("> 0", "< 0"), ("0.0", "1.0"), ("def f", "\ndef f"), ("if", "(")]
)
def test_a_file_that_has_changed_is_not_trusted(tmp_path, edit):
    (path := tmp_path / "edited.py").write_text(SOURCE)
    function = runpy.run_path(str(path))["f"]
    path.write_text(SOURCE.replace(*edit))
    with pytest.raises(TypeError, match="source is missing, or its file has changed"):
        tg.vmap(function)(X)


def test_a_function_with_no_source_is_still_traced():
    assert_array_equal(tg.vmap(eval("lambda x: np.maximum(x, 0)"))(X), [0, 2])


def test_a_pickle_carries_the_source_that_it_needs_and_no_more(tmp_path):
    pytest.importorskip("cloudpickle")
    script, kept = tmp_path / "script.py", tmp_path / "function.pickle"
    script.write_text(
        f"{SOURCE}import cloudpickle, tecgen as tg\nSECRET = 'not for workers'\n"
        "@tg.vmap\ndef g(x):\n    return f(x) or 7.0\n"
        f"open({str(kept)!r}, 'wb').write(cloudpickle.dumps(g))\n"
    )
    python(f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')")
    script.unlink()
    assert b"not for workers" not in kept.read_bytes()
    loaded = f"import pickle; print(pickle.load(open({str(kept)!r}, 'rb'))(np.array([-1.0, 2])))"
    assert python(loaded) == "[7. 2.]"


def test_a_traceback_has_the_users_names_and_lines():
    def broken(x):
        for _ in range(20):
            if x > 0:
                x = x.nothing
        return x

    with pytest.raises(AttributeError) as caught:
        tg.jit(broken)(np.float64(1))
    last = traceback.extract_tb(caught.value.__traceback__)[-1]
    assert (last.name, last.line) == ("broken", "x = x.nothing")


def test_every_kind_of_statement_means_what_it_did():
    def numbers(n):
        for i in range(n):
            if (twice := 2 * i) > 2:
                yield twice

    def everything(x, /, *rest: int, scale=2, **others):
        import math as maths

        class Local:
            size: int = scale

        first: float
        first, *more = numbers(5)
        table = {k: v for k, v in zip("ab", more, strict=False) if k}
        match table:
            case {"a": 6, **left} if left:
                del table["a"]
            case _:
                return None
        try:
            table["a"]
        except KeyError as error:
            first += len(error.args)
        finally:
            first *= 2
        with np.errstate(all="ignore"):
            if x > 0:
                return maths.pi * Local.size + len(f"{first!r:>{scale + 3}}")
        return x * first + len(table) + len(rest) + len(others)

    same_for_each(everything, X)
