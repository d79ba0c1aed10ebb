"""Reverse mode through long loops and loops of unknown length, and implicit gradients."""

import arm
import kalman
import numpy as np
import pytest
import spot_fit
from numpy.testing import assert_allclose
from support import assert_is_gradient, interpreted, needs, random

import tecgen as tg
from tecgen.compiler.plan import Plan
from tecgen.frontend import trees
from tecgen.frontend.calls.function import trace_specs
from tecgen.transforms.autodiff import checkpoints, nests


def drift(a, x, steps):
    return tg.fori_loop(0, steps, lambda i, x: x + np.sin(a * x + i) / 100, x).sum()


@pytest.mark.parametrize("order", ["vmap of grad", "grad of vmap", "grad of two maps"])
def test_each_count_of_steps_is_taken_back_through_the_checkpoints(order, monkeypatch):
    monkeypatch.setattr(checkpoints, "_ROOMY", (4, 1))
    steps, a, x = np.arange(-2, 142), random(144), random(2)
    each = tg.vmap(drift, (0, None, 0))
    if order == "vmap of grad":
        found = tg.vmap(tg.grad(drift), (0, None, 0))(a, x, steps)
    elif order == "grad of vmap":
        found = tg.grad(lambda a: each(a, x, steps).sum())(a)
    else:  # the test has only the inner axis, and the carries both
        a, steps = a.reshape(12, 12), steps[::12]
        found = tg.grad(lambda a: tg.vmap(each, (0, None, None))(a, x, steps).sum())(a).ravel()
        a, steps = a.ravel(), np.tile(steps, 12)
    assert_allclose(found, tg.vmap(tg.jacfwd(drift), (0, None, 0))(a, x, steps), atol=1e-14)


def warp_until(a, b):
    cost = np.full((len(a) + 1, len(b) + 1), 1e3)
    cost[0, 0], rows = 0, 0
    for i in range(len(a)):
        if a[i] > 1.5:
            break
        rows += 1
        for j in range(len(b)):
            cost[i + 1, j + 1] = (a[i] - b[j]) ** 2 + min(
                cost[i, j], cost[i, j + 1], cost[i + 1, j]
            )
    return cost[rows, -1]


@pytest.mark.parametrize("order", ["vmap of grad", "grad of vmap"])
def test_items_that_stop_at_different_rows_of_a_table_are_taken_back_together(order):
    data = random((21, 14)), random((21, 70), seed=1)
    assert len({*np.argmax(data[0] > 1.5, axis=1)}) > 4
    if order == "vmap of grad":
        found = tg.vmap(tg.grad(warp_until, (0, 1)))(*data)
    else:
        found = tg.grad(lambda *x: tg.vmap(warp_until)(*x).sum(), (0, 1))(*data)
    assert_is_gradient(found, lambda *x: sum(map(warp_until, *x)), data)


def autoregress(x, order):
    y = x.copy()
    for i in range(8, len(x)):
        for j in range(order):
            y[i] += x[i - j] * np.sin(y[i - j - 1]) / 10
    return y @ y


def nearly_sorted(x, _):
    y = np.arange(len(x)) / 3 + x
    for i in range(1, len(y)):
        value, j = y[i], i - 1
        while j >= 0 and y[j] > value:
            y[j + 1], j = y[j], j - 1
        y[j + 1] = value
    return np.sin(y) @ x


@pytest.mark.parametrize("function", [autoregress, nearly_sorted])
def test_a_loop_of_unknown_length_within_another_keeps_no_table_for_each_step(function):
    def scratch(length):
        trace = trace_specs(tg.grad(function), [np.ones(length), np.int64(3)])
        return Plan("nest", trace).native.scratch_bytes

    assert scratch(40_000) < 12 * scratch(4000)
    x, orders = random((3, 4000)), np.array([3, 0, 1])
    found = tg.vmap(tg.grad(function))(x, orders)
    assert_is_gradient([found], lambda x: sum(map(function, x, orders)), [x])


def test_an_idle_item_of_a_merged_nest_keeps_its_counter_on_the_axis():
    def shifted(x, order):
        def step(i, y):
            for j in range(order):
                y[i - 10**9] += np.sin(y[i - 10**9 - j - 1]) / 10
            return y

        return np.sum(tg.fori_loop(10**9 + 8, 10**9 + len(x), step, x.copy()) ** 2)

    x, orders = random((3, 1500)), np.array([3, 1, 2])
    along = tg.vmap(lambda x, n: tg.jvp(lambda x: shifted(x, n), (x,), (x,))[1])(x, orders)
    assert_allclose((tg.vmap(tg.grad(shifted))(x, orders) * x).sum(1), along)


def test_a_pullback_that_is_not_linear_gets_the_whole_cotangent_of_an_outer_step():
    clipped = tg.custom_vjp(lambda x: x)
    clipped.defvjp(lambda x: (x, None), lambda _, g: (np.clip(g, -1, 1),))

    def total(x, order):
        y = x.copy()
        for i in range(8, len(x)):
            weight = clipped(x[i])
            for j in range(order):
                y[i] += weight * (0.9 + 0 * y[i - j - 1])
        return y.sum()

    assert tg.grad(total)(np.ones(1500), np.int64(3))[10] == 2


def test_the_gradient_of_a_merged_nest_has_a_gradient(monkeypatch):
    monkeypatch.setattr(nests, "_ELEMENTS_FOR_A_STAGE", 0)
    for block in ("_ROOMY", "_TIGHT"):
        monkeypatch.setattr(checkpoints, block, (4, 2))

    def total(x, count):
        y = x.copy()
        for i in range(count):
            j = 0
            while j < i % 3:
                y[i], j = y[i] + x[i - j] * np.sin(y[i - j - 1]), j + 1
        return y @ y

    def slope(x, count):
        return tg.grad(total)(x, count) @ np.cos(np.arange(80))

    x, count = random(80), np.array(5)
    found = interpreted(tg.grad(slope))(x, count)
    assert_is_gradient([found], lambda x: interpreted(slope)(x, count), [x])


def settle(a):
    """Its steps are long enough for lanes to be refilled, and range from none to hundreds."""
    x = np.ones(4)
    while np.abs(x).max() * a[0, 0] > 0.05:
        x = np.tanh(np.linalg.solve(np.eye(4) + a @ a.T / 50, np.sin(x))) * 0.99
    return (x * a[1]).sum()


@pytest.mark.parametrize("count", [1, 7, 601])
def test_items_that_are_regrouped_by_their_steps_get_their_own_gradients(count):
    a = random((count, 4, 4)) * [0.6, 0.3, 0.3, 0.3]
    found = tg.vmap(tg.grad(settle))(a)
    assert_allclose(found, tg.vmap(tg.jacfwd(settle))(a), atol=1e-11)
    assert_is_gradient([found[-1]], settle, [a[-1]])


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("steps", [400, 1009])
def test_a_long_scan_in_blocks_has_the_gradient_of_its_steps(steps, reverse):
    def total(x, forcing):
        def step(x, force):
            return x + np.sin(x[::-1] + force) / 100, x[0]

        last, seen = tg.scan(step, x, forcing, reverse=reverse)
        return last.sum() + seen @ np.cos(forcing)

    point, direction = ((random(20, seed=n), random(steps, seed=n)) for n in (0, 1))
    along = sum(map(np.vdot, tg.grad(total, (0, 1))(*point), direction))
    assert_allclose(along, tg.jvp(total, point, direction)[1])


@pytest.mark.parametrize("kind", [int, np.int64])
def test_memory_grows_far_slower_than_the_steps(kind):
    def scratch(steps):
        trace = trace_specs(tg.grad(drift), [np.float64(1), np.ones(2000), kind(steps)])
        return Plan("drift", trace).native.scratch_bytes

    assert scratch(20_000) < 15 * scratch(200)


@needs("cc")
@pytest.mark.sampled(6)
@pytest.mark.parametrize("example", [kalman, spot_fit, arm], ids=lambda x: x.__name__)
def test_an_example_has_a_reverse_mode_gradient_also_in_an_export(example, tmp_path):
    def loss(*data):
        return np.sum(np.sin(trees.leaves(example.run(*data))[0]))

    data = example.data(5)
    tg.export(tmp_path / "slopes", {"gradient": (tg.grad(loss), list(data))})
    direction = random(data[0].shape)
    along = tg.jvp(lambda x: loss(x, *data[1:]), data[:1], [direction])[1]
    assert_allclose(np.vdot(tg.load(tmp_path / "slopes").gradient(*data), direction), along, 1e-6)


def bisect(f, x):
    def halve(ends):
        middle = (ends[0] + ends[1]) / 2
        return tg.cond(f(middle) > 0, lambda: (ends[0], middle), lambda: (middle, ends[1]))

    return tg.fori_loop(0, 60, lambda _, ends: halve(ends), (x * 0, x))[0]


def square_root(a):
    return tg.custom_root(lambda x: x * x - a, a + 1, bisect)


@pytest.mark.parametrize("inner", [tg.grad, tg.jacfwd])
@pytest.mark.parametrize("outer", [tg.grad, tg.jacfwd])
def test_a_root_has_the_derivatives_of_its_equation_and_not_of_its_steps(inner, outer):
    a = np.linspace(0.5, 9, 7)
    assert_allclose(tg.vmap(square_root)(a), a**0.5)
    assert_allclose(tg.vmap(inner(square_root))(a), a**-0.5 / 2)
    assert_allclose(tg.vmap(outer(inner(square_root)))(a), -(a**-1.5) / 4)


def test_a_root_may_be_a_tree():
    def solution(m, b):
        def excess(x):
            return m @ np.append(x["v"], x["s"]) - b

        def solve(*_):
            return {"v": (x := np.linalg.solve(m, b))[:2], "s": x[2]}

        found = tg.custom_root(excess, None, solve)
        return found["v"].sum() * found["s"]

    def plain(m, b):
        return (x := np.linalg.solve(m, b))[:2].sum() * x[2]

    point = random((3, 3)), random(3)
    for found, expected in zip(
        *(tg.grad(f, (0, 1))(*point) for f in (solution, plain)), strict=True
    ):
        assert_allclose(found, expected)


@pytest.mark.parametrize(
    ("f", "x0", "error", "message"),
    [
        (np.sum, np.ones(3), ValueError, "1 equations for 3 unknowns"),
        (np.sin, np.ones(3, complex), TypeError, "real floats, not complex128"),
    ],
)
def test_an_equation_that_defines_no_derivative_is_refused(f, x0, error, message):
    with pytest.raises(error, match=message):
        tg.custom_root(f, x0, lambda f, x: x)
