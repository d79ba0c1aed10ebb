import itertools
import random

import pytest

import tecgen as tg
from tecgen.frontend.calls.function import trace_specs


def trace(element, size, extent=lambda n: n):
    def function(x):
        return tg.compute(extent(x.shape[0]), lambda i: element(x, i, x.shape[0]))

    return trace_specs(function, [tg.Spec([size], "float32")])


@pytest.mark.parametrize("size", [10, 10**9, "n"])
@pytest.mark.parametrize(
    ("element", "needs_guard"),
    [
        (lambda x, i, n: x[n - 1 - i], False),
        (lambda x, i, n: x[(i + 3) % n], False),
        (lambda x, i, n: x[i // 2 * 2], False),
        (lambda x, i, n: x[tg.maximum(i - 1, 0)] + x[tg.minimum(i + 1, n - 1)], False),
        (lambda x, i, n: tg.where(i + 1 < n, x[i + 1], 0), True),
        (lambda x, i, n: tg.where(i == 0, 0, x[i - 1]), True),
        (lambda x, i, n: tg.where(i != n - 1, x[i + 1], 0), True),
        (lambda x, i, n: tg.where((i < 1) | (i > n - 2), 0, x[i - 1] + x[i + 1]), True),
        (lambda x, i, n: tg.where((i > 0) & (x[i] > 0), x[i - 1], 0), True),
        (lambda x, i, n: tg.where(2 * i < n, x[2 * i], 0), True),
    ],
)
def test_indices_that_stay_inside_are_accepted(element, needs_guard, size):
    (output,) = trace(element, size).program.outputs
    assert any(load.guarded for load in output.loads) == needs_guard


@pytest.mark.parametrize("size", [10, 10**9, "n"])
@pytest.mark.parametrize(
    "element",
    [
        lambda x, i, n: x[i + 1],
        lambda x, i, n: x[i - 1],
        lambda x, i, n: x[2 * i],
        lambda x, i, n: tg.where(i > 0, x[i + 1], 0),
        lambda x, i, n: tg.where(i > 0, 0, x[i - 1]),
        lambda x, i, n: tg.where(x[i] > 0, x[i - 1], 0),
        lambda x, i, n: tg.where((i > 0) | (x[i] > 0), x[i - 1], 0),
        lambda x, i, n: tg.where(i > 0, x[i - 1], 0) + x[i - 1],
    ],
)
def test_indices_that_can_escape_are_refused(element, size):
    with pytest.raises(ValueError, match=r"the index .* can leave axis 0"):
        trace(element, size)


def test_halving_a_run_time_size_is_understood():
    assert trace(lambda x, i, n: x[2 * i + 1], "n", lambda n: n // 2).program.outputs


def test_the_check_is_exact_on_small_random_indices():
    rng = random.Random(0)
    for _ in range(300):
        a, b, c, d, e = (rng.randint(-3, 3) for _ in range(5))
        m, size = rng.randint(1, 4), rng.randint(1, 9)

        def place(i, j, a=a, b=b, c=c, m=m):
            return (a * i + b * j) // m + c + i * j % 3

        def function(x, d=d, e=e):
            return tg.compute((4, 3), lambda i, j: tg.where(d * i + j > e, x[place(i, j)], 0))

        reached = [place(p, q) for p, q in itertools.product(range(4), range(3)) if d * p + q > e]
        try:
            accepted = bool(trace_specs(function, [tg.Spec([size], "float32")]))
        except ValueError:
            accepted = False
        assert accepted == all(0 <= index < size for index in reached)


def test_a_load_that_many_conditions_share_is_checked_once():
    def element(x, i, n):
        value, inside = x[i - 1], i > 0
        for step in range(2, 60):
            value = tg.where(i % step == 0, value, -value)
            inside = (inside & (i % step > 0)) | (inside & (i > step))
        return tg.where(inside, value, 0)

    (output,) = trace(element, 100).program.outputs
    assert [load.guarded for load in output.loads] == [True]


def test_a_share_of_a_run_time_size_stays_inside():
    (output,) = trace(
        lambda x, i, n: tg.where(i * n // 3 < (i + 1) * n // 3, x[i * n // 3], 0), "n", lambda _: 3
    ).program.outputs
    assert [load.guarded for load in output.loads] == [True]
