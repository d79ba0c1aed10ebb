"""What stands for a value in a compiled branch or loop must not be told from it, silently."""

import contextlib
import functools
import hashlib
import io
import itertools
import math
import warnings

import numpy as np
import pytest
from oracle import same

import tecgen as tg

X = np.sin(np.arange(13.0) * 1.7) + 0.1
TABLE, STATUS = np.arange(4.0), {"error": None, "key": 1}
CASES = []


def case(function):
    CASES.append(function)
    return function


@case
def generators_with_a_seed(x):
    new, old, digest = np.random.default_rng(1), np.random.RandomState(0), hashlib.sha256()
    for _ in range(12):
        x = x + new.normal()
    for _ in range(12):
        x = x + old.rand()
    for _ in range(12):
        digest.update(b"step")
        x = x + 1
    return x + digest.digest()[0]


@case
def iterators_that_hide_their_progress(x):
    doubled, turns, total = map(lambda a: a * 2, range(99)), itertools.cycle([1, 2, 3]), 0.0  # noqa: C417
    for value in x:
        total += value * sum(itertools.islice(doubled, 2))
    for value in x:
        total += value * next(turns)
    return total


@case
def a_list_times_a_counter(x):
    return sum(np.polyval([1.0] + [0.0] * i, x) for i in range(12))


@case
def handlers_around_a_dict(x):
    weights, total = {3: 5.0, 11: 6.0}, 0.0
    for i in range(len(x)):
        try:
            total += weights[i] * x[i]
        except Exception:
            total += 1
    for i in range(len(x)):
        with contextlib.suppress(Exception):
            total += i.bit_length() * x[i]
    return total + weights[np.arange(4)[3]]


@functools.singledispatch
def kind(value):
    return 0.0


kind.register(int, lambda value: 2.0)
kind.register(np.ndarray, lambda value: 1.0)


@case
def questions_about_a_counter(x):
    total = 0.0
    for i in range(len(x)):
        total += kind(i) + kind(x) + (i.__class__ is int) + getattr(i, "size", 3) + x[i]
    for i in range(len(x)):
        total += x[i] * (i is not len(x) - 1)
    return total


@case
def a_list_that_numpy_sees(x):
    found, total = [], 0
    for i in range(12):
        total += np.array(found).size
        found.append(x[i])
    return total


@case
def a_first_step_on_a_python_integer(x):
    last, total = 0, 0.0
    for value in (x * 9).astype(np.int8):
        total += float(last - 100) + float(last * 0 + 100)
        last = value
    return total


@case
def a_constant_that_float32_cannot_hold(x):
    return float(1e300 if x[0] < 5 else np.float32(x[0]))


@case
def steps_beyond_what_a_kernel_has(x):
    series = sum(x[0] ** i / math.factorial(i) for i in range(25))
    halves = sum(x[i] * 2 ** (i - 5) for i in range(13))
    return series, halves, sum(x[i : i + 2].sum() ** 2 for i in range(0, 26, 2))


@case
def reductions_that_need_each_other(x):
    return sum(np.argmax(x[k:]) + x[k:].std() for k in range(len(x)))


@case
def swaps_that_data_decide(x):
    a, b = x, x + 1
    for i in range(8):
        if a[i] > 0:
            a, b = b, a
        a[0] += 1
    return a - b


@case
def a_write_to_the_best_row(x):
    rows = x[:12].reshape(12, 1)
    best = rows[0]
    for row in rows:
        if row[0] > best[0]:
            best = row
    best[0] = 99


def _put(target, value):
    target[0] = value


def _positive(value):
    if value > 0:
        return value


@case
def helpers_that_write_or_find_nothing(x):
    own = TABLE * 2
    _put(own, x[0])
    found = _positive(x[2])
    return own, 0.0 if found is None else found


@case
def a_sieve(x):
    is_prime = np.ones(101, bool)
    for i in range(2, 10 + int(x[1])):
        is_prime[i * i :: i] = False
    return is_prime, pow(int(x[1] * 9), 77, 1009)


@case
def output_that_the_function_redirects(x):
    with contextlib.redirect_stdout(text := io.StringIO()):
        print("seen", np.float64)
    with warnings.catch_warnings(record=True, action="always") as caught:
        warnings.warn("noted", stacklevel=1)
    return x * len(text.getvalue()) + len(caught)


@pytest.mark.parametrize("function", CASES)
def test_it_gives_what_python_gives(function):
    same(function, X)


def a_draw_in_a_branch(x):
    generator = np.random.default_rng(0)
    if x[0] > 5:
        generator.normal()
    return generator.normal()


def a_report(x):
    if x[0] > 5:
        STATUS["error"] = "too large"


def a_removal(x):
    if x[0] > 5:
        STATUS.pop("key")


def a_list_that_the_caller_also_names(x):
    own = other = [0.0]

    def change():
        nonlocal own
        if x[0] > 5:
            own = [x[1]]

    change()
    own[0] = 7.0
    return other[0]


@pytest.mark.parametrize(
    "function",
    [
        a_draw_in_a_branch,
        a_report,
        a_removal,
        a_list_that_the_caller_also_names,
        lambda x: len([1.0] * int(x[0])),
    ],
)
def test_it_is_refused_and_changes_nothing(function):
    with pytest.raises(TypeError, match=r"test_stand_ins.py:\d+"):
        tg.jit(function)(X)
    assert STATUS == {"error": None, "key": 1}


def test_an_integer_that_is_small_for_some_data_does_not_wrap():
    def below_the_best(x):
        return max(0, x[0]) - 1

    assert tg.jit(below_the_best)(np.uint8([7])) == 6
    with pytest.raises(OverflowError, match="does not fit in uint8"):
        tg.jit(below_the_best)(np.uint8([0]))


def test_a_size_that_comes_at_run_time_can_be_tested(tmp_path):
    def fourth(x):
        if not len(x):
            return -1.0
        return x[int(len(x) > 3) * 3] / len(x)

    tg.export(tmp_path / "m", {"f": (fourth, [tg.Spec("n", "float64")])})
    assert [tg.load(tmp_path / "m").f(X[:n]) for n in (0, 2, 5)] == [-1, X[0] / 2, X[3] / 5]
