"""``raise``, ``try``, ``print`` and files, and running in the interpreter."""

import contextlib
import functools
import logging
import math
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import python, random

import tecgen as tg

ROWS = random((3, 12))


class Odd(Exception):
    def __init__(self, what, size):
        super().__init__(f"{what} of {size}")


def checked(x):
    for i in range(len(x)):
        if x[i] > 5:
            raise Odd("a value", "more than 5")
    assert x[0] > -5, f"{x[0]:.2f} is too low"
    return x.sum()


def test_the_call_raises_for_the_first_item_that_does():
    x = np.zeros((4, 12))
    assert_array_equal(tg.vmap(checked)(x), 0)
    x[2, 7] = 6
    with pytest.raises(Odd, match=r"a value of more than 5, for item 2, at .*raise Odd"):
        tg.vmap(checked)(x)
    x[1, 0] = -6
    with pytest.raises(AssertionError, match=r"(?s)is too low.*for item 1"):
        tg.vmap(checked)(x)


def test_an_export_raises_too(tmp_path):
    tg.export(tmp_path / "m", {"f": (checked, [np.zeros(12)])})
    assert tg.load(tmp_path / "m").f(np.ones(12)) == 12
    with pytest.raises(AssertionError):
        tg.load(tmp_path / "m").f(np.full(12, -9.0))


def handled(function, kind):
    def call(x):
        try:
            return function(x)
        except kind:
            return 0.0

    return call


def suppressed(x):
    with contextlib.suppress(IndexError):
        return x[int(x[0])]
    return 0.0


@pytest.mark.parametrize(
    "function",
    [
        handled(checked, Odd),
        handled(lambda x: x[int(x[0])], LookupError),
        handled(lambda x: math.sqrt(x[0]), ValueError),
        handled(lambda x: 1 / float(x[0]), ZeroDivisionError),
        handled(lambda x: np.linalg.inv(x[:4].reshape(2, 2)).sum(), np.linalg.LinAlgError),
        handled(lambda x: np.unique(x).sum(), Exception),
        handled(lambda x: x.tobytes() and 1.0, AttributeError),
        suppressed,
    ],
)
def test_a_handler_that_data_may_reach_is_refused_and_hides_no_refusal(function):
    with pytest.raises((TypeError, AttributeError), match=r"handler|depends on the data|tobytes"):
        tg.jit(function)(ROWS[0])


def test_a_handler_that_data_cannot_reach_is_no_obstacle():
    assert tg.jit(handled(lambda x: x[0] / 2 + x[int(x[1])], KeyError))(np.ones(2)) == 1.5


def talking(x):
    print("start", x[:2], len(x), sep="|")
    n = 0
    while x[n] < 1 and n < 11:
        if x[n] < 0:
            print(f"{n:>3}: {x[n]:.3f} {x[n] > -1} {float(x[n])!r} {x[n] * 1j}")
        n += 1
    print("%d steps" % n, "{:.1e}".format(x[n]), str(n) + ".", file=sys.stderr)  # noqa: UP031, UP032
    return n


@pytest.mark.parametrize("shape", [(), (3,), (2, 2)])
def test_print_gives_pythons_text_on_each_call_in_the_order_of_the_items(shape, capsys):
    function = functools.reduce(lambda f, _: tg.vmap(f), shape, tg.jit(talking))
    for seed in range(2):
        x = random((*shape, 12), seed=seed)
        expected = [talking(row) for row in x.reshape(-1, 12)], capsys.readouterr()
        assert (function(x).ravel().tolist(), capsys.readouterr()) == expected


def test_a_derivative_prints_too(capsys):
    def square(x):
        print("at", x)
        return x * x

    assert tg.grad(square)(3.0) == 6
    assert capsys.readouterr().out == "at 3.0\n"


def test_logging_happens_on_each_call(caplog):
    @tg.vmap
    def logged(x):
        if x < 0:
            logging.getLogger("theirs").warning("%s is negative", x)
        return x

    logged(np.array([1.0, -2])), logged(np.array([-3.0, 4]))
    assert caplog.messages == ["-2.0 is negative", "-3.0 is negative"]


def test_an_export_leaves_print_out_with_a_warning(tmp_path, capsys):
    with pytest.warns(UserWarning, match="left out of a program for export"):
        tg.export(tmp_path / "m", {"f": (talking, [ROWS[0]])})
    assert tg.load(tmp_path / "m").f(np.ones(12)) == 0
    assert capsys.readouterr() == ("", "")


def test_text_of_traced_values_can_only_be_printed():
    with pytest.raises(TypeError, match="can only be printed"):
        tg.jit(lambda n: len(str(n)))(np.int64(123))


def test_files_are_read_and_written_on_each_call(tmp_path):
    path = tmp_path / "count"
    path.write_text("1")

    def scaled(x):
        with open(path, "r+") as file:
            text = file.read()
            file.write("0")
        return x * int(text)

    assert [tg.jit(scaled)(np.float64(2)) for _ in range(2)] == [2, 20]
    with pytest.raises(TypeError, match="cannot call read in a branch, a loop or a map"):
        tg.vmap(scaled)(np.ones(2))


@pytest.mark.parametrize("read", [np.loadtxt, lambda path: float(path.read_text())])
def test_a_file_that_a_library_reads_is_read_on_each_call(read, tmp_path):
    path = tmp_path / "gain"
    scaled = tg.vmap(lambda x: x * read(path))
    for gain in (2, 3):
        path.write_text(str(gain))
        assert scaled(np.ones(2)).tolist() == [gain, gain]


def test_the_interpreter_runs_the_same_functions_on_real_arrays():
    seen = []

    @tg.jit
    def inner(x):
        seen.append(type(x))
        total, sums = tg.scan(lambda s, v: (s + v, s), 0.0, x, reverse=True)
        total = tg.fori_loop(0, 3, lambda i, s: s + i, total)
        return tg.cond(total > 0, lambda: 1.0, lambda: tg.grad(np.sin)(total)), sums

    with tg.interpreted():
        found = tg.vmap(inner, 1, (0, 1))(ROWS.T)
    assert seen == [np.ndarray] * 3
    expected = [[x[n + 1 :].sum() for x in ROWS] for n in range(12)]
    np.testing.assert_allclose(found[1], expected, atol=1e-12)
    totals = ROWS.sum(1) + 3
    np.testing.assert_allclose(found[0], np.where(totals > 0, 1, np.cos(totals)))


def test_the_environment_can_ask_for_the_interpreter():
    script = (
        "print(tg.vmap(lambda x: x.__class__ is np.float64)(np.ones(1)), tg.cache_info().compiles)"
    )
    assert python(script, TECGEN_INTERPRET=1) == "[ True] 0"
