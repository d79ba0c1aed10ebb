"""Random Python source, compiled, against the interpreter and finite differences."""

import os
import random as stdlib_random

import numpy as np
import pytest
from numpy.testing import assert_allclose
from random_python import defined, drawn
from support import SEED, random

import tecgen as tg

COUNT = max(round(8 * float(os.environ.get("TECGEN_FUZZ_EFFORT", 1))), 1)
RAISED = (KeyError, AssertionError, IndexError)
# The one refusal that these programs can meet
ALIASES = "whether two arrays are the same|gives an array a second name"


def drawn_case(mode, number, size):
    rng = stdlib_random.Random(f"{SEED} {mode} {number}")
    source = drawn(rng, size, may_raise=mode == "value")
    items, n = rng.choice([1, 9, 9]), rng.choice([5, 10, 20])
    print(source, f"{items=} {n=}", sep="\n")
    keys = np.arange(items) + rng.randrange(50)
    return rng, defined(source), *random((2, items, n), seed=number), keys


def each(function, items):
    return tg.vmap(function) if items > 1 else lambda *xs: function(*(x[0] for x in xs))[None]


def unless_refused(call):
    try:
        return call()
    except TypeError as error:
        with pytest.raises(TypeError, match=ALIASES):
            raise error
        pytest.skip("data decide which arrays are the same")


@pytest.mark.parametrize("number", range(2 * COUNT))
def test_values_writes_and_exceptions_are_pythons(number):
    _, function, xs, ys, keys = drawn_case("value", number, 14)
    own, theirs = (xs.copy(), ys.copy(), keys), (xs.copy(), ys.copy(), keys)
    compiled = tg.jit(each(lambda *given: np.float64(function(*given)), len(keys)))
    try:
        expected = [function(*item) for item in zip(*theirs, strict=True)]
    except RAISED as error:
        with pytest.raises(type(error)):
            unless_refused(lambda: compiled(*own))
        return
    assert_allclose(unless_refused(lambda: compiled(*own)), expected, rtol=1e-9, atol=1e-9)
    assert_allclose(own[:2], theirs[:2], rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("number", range(COUNT // 2))
@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_derivatives_agree_with_finite_differences(mode, number):
    rng, function, xs, ys, keys = drawn_case(mode, number, 8)
    directions = random(xs.shape, seed=number + 100)

    def slope(step):
        ends = [zip(xs + t * directions, ys.copy(), keys, strict=True) for t in (step, -step)]
        return np.subtract(*([function(*item) for item in end] for end in ends)) / (2 * step)

    def value(x, y, key):
        return np.float64(function(x, y.copy(), key))

    def derivative(f, x, y, key, direction):
        if mode == "forward":
            return tg.jvp(lambda x: f(x, y, key), (x,), (direction,))[1]
        return (tg.grad(lambda x: f(x, y, key).sum())(x) * direction).sum(-1)

    whole = each(lambda *given: derivative(value, *given), len(keys))
    if rng.random() < 0.5:
        whole = lambda *given: derivative(each(value, len(keys)), *given)  # noqa: E731
    found = unless_refused(lambda: tg.jit(whole)(xs, ys, keys, directions))
    expected = slope(1e-6)
    is_smooth = np.isclose(expected, slope(3e-6), rtol=1e-5, atol=1e-5)
    assert_allclose(found[is_smooth], expected[is_smooth], rtol=1e-4, atol=1e-4)
