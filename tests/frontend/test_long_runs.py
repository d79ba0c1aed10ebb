"""The progress bar, what Ctrl-C says, and the notice of a slow compile."""

import io
import os
import re
import signal
import sys
import threading
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import random

import tecgen as tg
from tecgen.compiler import notices, pipeline, progress
from tecgen.frontend import trees


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS", 0)
    monkeypatch.setattr(progress, "_ITEMS_IN_LANES", 7)


def halved(x, floor=0.1):
    while abs(x).max() > floor:
        x = np.sin(x) / 2
    return {"x": x, "total": x.sum()}


def noisy(x):
    return x + np.random.normal(size=3)


def written(x):
    x[1] = x[0]


MAPS = {
    "a loop": (halved, (301, 3), {}),
    "other axes": (
        lambda x: (np.outer(x, x), 1.0),
        (3, 101),
        {"in_axes": 1, "out_axes": (2, None)},
    ),
    "draws": (noisy, (101, 3), {}),
    "a write": (written, (101, 3), {}),
    "long sums": (lambda x: x @ x, (9, 200_000), {}),
    "products": (lambda x: x @ random((300, 40)), (37, 300), {}),
    "lanes or LAPACK": (tg.svdvals, (33, 20, 20), {}),
}


@pytest.mark.parametrize("case", MAPS)
def test_a_bar_counts_the_items_and_changes_no_bit(case, small_pieces, capsys):
    function, shape, axes = MAPS[case]
    outcomes = []
    for is_shown in (False, True):
        np.random.seed(1)
        x = random(shape)
        outcomes.append(trees.leaves([x, tg.vmap(function, **axes, progress=is_shown)(x)]))
    for plain, shown in zip(*outcomes, strict=True):
        assert_array_equal(shown, plain, strict=True)
    count = shape[axes.get("in_axes", 0)]
    assert re.search(rf"100%.* {count}/{count} \[\d\d:\d\d<00:00", capsys.readouterr().err)


def test_a_later_piece_that_fails_names_its_item_and_writes_nothing(small_pieces):
    @tg.vmap(progress=True)
    def checked(x):
        assert x[0] > 0
        x[1] = 5

    x = np.ones((100, 2))
    x[77, 0] = 0
    with pytest.raises(AssertionError, match="for item 77"):
        checked(x)
    assert (x[:, 1] == 1).all()


def test_a_map_with_a_bar_still_nests(capsys):
    squares = tg.vectorize(lambda x: x * x, progress=True)
    assert tg.grad(lambda x: squares(x).sum())(np.arange(3.0)).tolist() == [0, 2, 4]
    assert not capsys.readouterr().err
    assert squares(np.ones((2, 3))).sum() == 6 and "6/6" in capsys.readouterr().err


def test_a_keyword_that_is_no_array_is_shared():
    @tg.vmap
    def shifted(x, by, *, times, way):
        return (x + by if way == "up" else x - by) * times

    x = np.arange(3.0)
    assert shifted(x, by=0.5, times=2, way="up").tolist() == [1, 3, 5]
    assert shifted(x, by=x, times=np.float64(2), way="up").tolist() == [0, 4, 8]
    with tg.interpreted():
        assert shifted(x, by=1.5, times=2, way="down").tolist() == [-3, -1, 1]


def plain(x):
    while x != 0:  # never ends for NaN
        x = x - 1
    return x


def second_of_two(x):
    count = 0
    while count < 5 + abs(np.nan_to_num(x)):
        count += 1
    while x != 0:  # never ends for NaN
        x = x - 1
    return x + count


def inner(x):
    total = 0.0
    for _ in range(100):
        y = x
        while y != 0:  # never ends for NaN
            y, total = y - 1, total + 1
    return total


def with_refills(x):
    v = np.ones(4)
    while x != 0:  # never ends for NaN
        x, v = x - 1, np.sin(v) + np.exp(-v) * np.log(2 + v)
    return v


def stage_by_stage(x):
    v = np.ones(5000)
    while x != 0:  # never ends for NaN
        x, v = x - 1, np.cumsum(v) / 5000
    return v.sum()


def _interrupted(function, x):
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt) as caught:
        function(x)
    return str(caught.value)


@pytest.mark.parametrize("function", [plain, second_of_two, inner, with_refills, stage_by_stage])
def test_ctrl_c_names_the_items_that_never_stop_and_their_loop(function, small_pieces):
    x = np.full(100, 3.0)
    for mapped in (tg.vmap(function), tg.vmap(function, progress=True)):
        expected = mapped(x)
        x[[57, 58]] = np.nan
        said = _interrupted(mapped, x)
        assert said.startswith(f"{function.__name__}: items 57 to 58 were still running, in the")
        assert said.endswith("# never ends for NaN") and "\n" not in said
        x[:] = 3
        assert_array_equal(mapped(x), expected)


def test_ctrl_c_names_a_loop_with_a_count_and_one_that_is_not_mapped():
    def long(x, steps):
        for _ in range(steps):
            x = np.cos(x)
        return x

    mapped, alone = tg.vmap(long, (0, None)), tg.jit(plain)
    mapped(np.ones(3), np.int64(1)), alone(np.float64(1))
    said = _interrupted(lambda x: mapped(x, np.int64(2**60)), np.ones(3))
    assert re.fullmatch(r"long: items 0 to 2 were .* loop at .*: for _ in range\(steps\)", said)
    assert _interrupted(alone, np.float64(-1)).startswith("plain: it was still running, in the")


@pytest.mark.sampled(1)
@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_slow_compile_tells_a_terminal_once_which_line_costs_most(is_terminal, monkeypatch):
    class Stream(io.StringIO):
        def isatty(self):
            return is_terminal

    def slowly(*args, lowered=pipeline.lowered_for):
        deadline = time.monotonic() + (30 if is_terminal else 0.1)
        while not stream.getvalue() and time.monotonic() < deadline:
            time.sleep(0.01)
        return lowered(*args)

    @tg.jit
    def f(x):
        y = x + 1
        z = np.sin(np.exp(y))
        return z * 2

    monkeypatch.setattr(sys, "stderr", stream := Stream())
    monkeypatch.setattr(notices, "SLOW_SECONDS", 0)
    monkeypatch.setattr(pipeline, "lowered_for", slowly)
    f(np.ones(3)), f(np.ones(3))
    expected = (
        r"tecgen: still compiling f\..*\n.*test_long_runs.py:\d+: z = np.sin\(np.exp\(y\)\)\n"
    )
    assert re.fullmatch(expected * is_terminal, stream.getvalue())
