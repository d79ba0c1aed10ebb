"""Which axis a loop takes for its items, and items too large for the registers and for L1."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_is_gradient, random, rules

import tecgen as tg


def ring(u, c):
    for _ in range(12):
        u = u + c * (np.roll(u, 1) + np.roll(u, -2) - 2 * u)
    return u


def plate(u, c):
    u = u.reshape(-1, 70).copy()
    for _ in range(12):
        u[1:-1, 2:-1] += c * (u[2:, 2:-1] + u[1:-1, :-3] - 2 * u[1:-1, 2:-1])
    return u


def power_method(u, c):
    a, x = u.reshape(-1, 70), u[:70]
    for _ in range(12):
        x = (a @ x) @ a + c
        x = x / np.abs(x).sum()
    return x


def points(u, c):
    a = u.reshape(-1, 2)
    while np.abs(a).max() > c:
        a = a / np.sqrt(4 + (a * a).sum(1))[:, None]
    return a


PROGRAMS = [ring, plate, power_method, points]


def _items(count, size):
    return random((count, size)), np.linspace(0.05, 0.2, count)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("size", [280, 4060, 4130, 21_000])
@pytest.mark.parametrize("function", PROGRAMS)
def test_an_item_of_any_size_gives_the_undecorated_result(function, size):
    data = _items(11, size)
    assert_allclose(tg.vmap(function)(*data), [*map(function, *data)], atol=1e-12)


@pytest.mark.parametrize("function", PROGRAMS)
def test_a_large_item_stays_in_one_kernel(function):
    specs = tg.Spec(("n", 21_000), "float64"), tg.Spec(("n",), "float64")
    assert "StageByStage" not in rules(tg.vmap(function), *specs, target="cpu")


@pytest.mark.sampled(4)
@pytest.mark.parametrize("function", PROGRAMS)
def test_the_gradient_of_a_large_item(function):
    def loss(u, c):
        return np.sin(function(u, c)).sum()

    data = _items(3, 4900)
    found = tg.vmap(tg.grad(loss, (0, 1)))(*data)
    assert_is_gradient(found, lambda *x: sum(map(loss, *x)), data)


def test_the_mapped_axis_is_not_taken_for_a_longer_one_that_all_items_share():
    def filtered(x):
        weights = np.ones(100)
        for _ in range(20):
            weights = weights / 2 + 1
            x = np.sin(x * weights[3])
        return x

    x = random(40)
    assert_allclose(tg.jit(tg.vmap(filtered))(x), [*map(filtered, x)], atol=1e-12)
    assert "in lanes" in tg.lower(tg.vmap(filtered), x, target="cpu").schedule


def test_a_loop_that_writes_its_copy_leaves_the_argument_alone():
    def running(x):
        x = x.copy()
        for i in range(1, len(x)):
            x[i] += x[i - 1]
        return x

    x = random((37, 90))
    assert_allclose(tg.vmap(running)(x), np.cumsum(x, 1), atol=1e-12)
    assert_array_equal(x, random((37, 90)))


def test_adding_to_a_slice_is_one_pass():
    def smoothed(u):
        u = u.copy()
        u[1:-1] += u[2:] - u[:-2]
        return u

    assert len(rules(smoothed, random(5000), target="cpu")) == 1
