"""The derivatives of integrals, where the steps of the value would not do, against closed forms."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import odeint, quad, solve_ivp
from scipy.special import ellipk, ndtr

import tecgen as tg

TIGHT = {"rtol": 1e-7, "atol": 1e-10}
DOSES = np.linspace(0.1, 0.9, 30)


def last(f, y0, end, method="RK45", **options):
    return solve_ivp(f, (0, end), y0, method, **TIGHT, **options).y[0, -1]


def doses_until(t, times):
    total = 0.0
    for time in times:
        if t > time:
            total += 1
    return total


def normal(x):
    return np.exp(-x * x / 2) / math.sqrt(2 * math.pi)


# The integral, its closed form, and a point
QUADS = {
    "detail": (
        lambda p: quad(lambda x: 1 + p[0] * np.cos(80 * x), 0, 3)[0],
        lambda p: 3 + p[0] * np.sin(240) / 80, [0],
    ),
    "a jump": (
        lambda p: quad(lambda x: x * p[1] if x < p[0] else 5.0, 0, p[2])[0],
        lambda p: p[1] * p[0] ** 2 / 2 + 5 * (p[2] - p[0]), [0.7, 2, 3],
    ),
    "a jump at a point": (
        lambda p: quad(lambda x: x if x < p[0] else 5.0, 0, 3, points=[p[0]])[0],
        lambda p: p[0] ** 2 / 2 + 5 * (3 - p[0]), [0.7],
    ),
    "a jump that leaves its point": (
        lambda p: quad(lambda x: x if x < p[0] else 5.0, 0, 4, points=[1])[0],
        lambda p: p[0] ** 2 / 2 + 5 * (4 - p[0]), [1],
    ),
    "a jump amid the whole line": (
        lambda p: quad(lambda x: normal(x) * (x < p[0]), -np.inf, np.inf)[0],
        lambda p: ndtr(p[0]), [0],
    ),
    "three jumps at one place": (
        lambda p: quad(lambda x: 5 * (x > 1) + (x > p[0]) + 3 * (x > p[1]), 0, 3)[0],
        lambda p: 22 - p[0] - 3 * p[1], [1, 1],
    ),
    "a point beyond the range": (
        lambda p: quad(lambda x: np.exp(-p[0] * abs(x - 1)), 0, p[1], points=[1, 4])[0],
        lambda p: (2 - np.exp(-p[0]) - np.exp(p[0] * (1 - p[1]))) / p[0], [1, 3],
    ),
    "stairs": (
        lambda p: quad(lambda x: np.floor(p[0] * x), 0, 1, limit=200)[0],
        lambda p: 3 - 6 / p[0], [3.4],
    ),
    "a kink": (
        lambda p: quad(lambda x: abs(x - p[0]), 0, 1)[0],
        lambda p: (p[0] ** 2 + (1 - p[0]) ** 2) / 2, [0.3],
    ),
    "a singular end": (
        lambda p: quad(lambda x: (p[0] - x) ** -p[1], 0, p[0])[0],
        lambda p: p[0] ** (1 - p[1]) / (1 - p[1]), [2, 0.4],
    ),
    "the period of a pendulum": (
        lambda p: quad(lambda x: (np.cos(x) - np.cos(p[0])) ** -0.5, 0, p[0])[0],
        lambda p: 2**0.5 * ellipk(np.sin(p[0] / 2) ** 2), [1.2],
    ),
    "many numbers": (
        lambda p: quad(lambda x: 1 + p @ np.cos(np.arange(1, 41) * x), 0, 3)[0],
        lambda p: 3 + p @ (np.sin(3 * np.arange(1, 41)) / np.arange(1, 41)), [0] * 40,
    ),
    "jumps in a loop": (
        lambda p: quad(lambda x: doses_until(x, p), 0, 1, limit=900)[0],
        lambda p: (1 - p).sum(), DOSES,
    ),
}  # fmt: skip


def falls(t, y):
    return y[0]


falls.terminal = True


def equations(method):
    def end_of(f, y0, end, **options):
        return last(f, y0, end, method, **options)

    return {
        "at rest": (lambda p: end_of(lambda t, y: -y, p, 8), lambda p: p[0] * np.exp(-8), [0]),
        "detail": (
            lambda p: end_of(lambda t, y: 1 + p[0] * np.cos(80 * t), [0], 3),
            lambda p: 3 + p[0] * np.sin(240) / 80, [0],
        ),
        "a fast mode that is not excited": (
            lambda p: end_of(lambda t, y: [y[1], -300 * y[1]], p, 5),
            lambda p: p[0] + p[1] / 300, [1, 0],
        ),
        "an infusion": (
            lambda p: end_of(lambda t, y: p[2] * (t < p[0]) - p[1] * y, [0], 3),
            lambda p: p[2] / p[1] * (np.exp(p[1] * (p[0] - 3)) - np.exp(-3 * p[1])), [1, 0.5, 2],
        ),
        "a threshold": (
            lambda p: end_of(lambda t, y: -p[0] * y if y[0] > p[1] else -3 * y, [1], 2),
            lambda p: p[1] * np.exp(-3 * (2 + np.log(p[1]) / p[0])), [0.8, 0.4],
        ),
        "a tank that empties": (
            lambda p: end_of(lambda t, y: [y[1], -p[0] if y[1] > 0 else 0], [0, p[1]], 4),
            lambda p: p[1] ** 2 / p[0] / 2, [1.5, 2],
        ),
        "a start that moves past a switch": (
            lambda p: solve_ivp(lambda t, y: 2 * (t > 1) - y, p, [1], method, **TIGHT).y[0, -1],
            lambda p: np.exp(p[0] - p[1]) + 2 - 2 * np.exp(1 - p[1]), [0.2, 2],
        ),
        "a small jump beside a large state": (
            lambda p: solve_ivp(
                lambda t, y: 0.02 * (t < p[0]) - 1e-4 * (y - 293), (0, 10), [300], method
            ).y[0, -1],
            lambda p: 200 * np.exp(1e-4 * (p[0] - 10)), [3.3],
        ),
        "a jump at the start": (
            lambda p: solve_ivp(
                lambda t, y: 2 * (t > p[0]) - y, (p[0], 3), [0], method, **TIGHT
            ).y[0, -1],
            lambda p: 2 - 2 * np.exp(p[0] - 3), [1],
        ),
        "three jumps at one place": (
            lambda p: end_of(lambda t, y: 5 * (t < 2) + (t < p[0]) + 3 * (t < p[1]) - y, [0], 3),
            lambda p: np.exp(p[0] - 3) + 3 * np.exp(p[1] - 3), [2, 2],
        ),
        "a root of the time": (
            lambda p: end_of(lambda t, y: np.sqrt(p[0] * t), [0], 1),
            lambda p: np.sqrt(p[0]) / 1.5, [2],
        ),
        "an event": (
            lambda p: solve_ivp(
                lambda t, y: [y[1], -p[0]], (0, 9), [p[1], 0], method, events=falls, **TIGHT
            ).t[-1],
            lambda p: np.sqrt(2 * p[1] / p[0]), [9.8, 3],
        ),
        "the wanted times": (
            lambda p: solve_ivp(
                lambda t, y: -p[0] * y, (0, 3), [1], method, p[1:], **TIGHT
            ).y.sum(),
            lambda p: np.exp(-p[0] * p[1:]).sum(), [0.7, 1, 2],
        ),
        "many numbers": (
            lambda p: end_of(lambda t, y: 1 + p @ np.cos(np.arange(1, 41) * t), [0], 3),
            lambda p: 3 + p @ (np.sin(3 * np.arange(1, 41)) / np.arange(1, 41)), [0] * 40,
        ),
        "jumps in a loop": (
            lambda p: end_of(lambda t, y: doses_until(t, p), [0], 1), lambda p: (1 - p).sum(), DOSES
        ),
    }  # fmt: skip


CASES = {f"quad, {name}": case for name, case in QUADS.items()}
CASES |= {f"{m}, {name}": x for m in ("RK45", "Radau") for name, x in equations(m).items()}
CASES["complex"] = (
    lambda p: last(lambda t, y: (1j * p[0] - 1) * y, [p[1] + 1j * p[0]], 2, "DOP853").imag,
    lambda p: ((p[1] + 1j * p[0]) * np.exp(2j * p[0] - 2)).imag, [1.5, 2],
)  # fmt: skip

# It is the transpose of reverse mode, so a few cases do.
IN_FORWARD_MODE = "quad, a jump", "RK45, an event", "RK45, many numbers", "Radau, an infusion"


def differences(function, p, step=1e-5):
    return np.array([function(p + h) - function(p - h) for h in step * np.eye(len(p))]) / (2 * step)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.sampled(22)
def test_the_derivative_is_that_of_the_exact_integral(name):
    integral, exact, p = CASES[name]
    mode = tg.jacfwd if name in IN_FORWARD_MODE else tg.grad
    expected = differences(exact, p := np.array(p, float))
    assert_allclose(mode(integral)(p), expected, atol=3e-5 * abs(expected).max())


@pytest.mark.parametrize(
    "name", ["quad, a jump", "quad, a kink", "RK45, an event", "Radau, the wanted times"]
)
@pytest.mark.sampled(12)
def test_so_is_the_second(name):
    integral, exact, p = CASES[name]
    expected = differences(lambda p: differences(exact, p, 1e-4), p := np.array(p, float), 1e-4)
    assert_allclose(tg.hessian(integral)(p), expected, atol=1e-4 * abs(expected).max())


@pytest.mark.sampled(8)
def test_a_second_derivative_with_detail_of_its_own_gets_steps_of_its_own():
    def integral(p):
        return last(lambda t, y: 1 + p * p * np.cos(80 * t), [0], 3)

    assert tg.grad(tg.grad(integral))(0.0) == pytest.approx(np.sin(240) / 40, rel=1e-4)


@pytest.mark.parametrize(
    "derivative",
    [
        lambda p: tg.hessian(CASES["RK45, an infusion"][0])(p),
        lambda p: tg.grad(lambda p: last(lambda t, y: -np.sign(y) * p[0], [p[1]], 0.51))(p),
        lambda p: tg.grad(lambda p: quad(lambda x: p[np.argmax(p * [x, 1, 0])], 0, 1)[0])(p * 0.9),
        lambda p: tg.grad(lambda p: solve_ivp(lambda t, y: p[0] * y * y, (0, 3), [1]).t[-1])(p),
    ],
    ids=["twice through a jump", "sliding along one", "a jump with no known place", "a blow-up"],
)
@pytest.mark.sampled(12)
def test_a_derivative_that_cannot_be_had_is_nan(derivative):
    assert np.isnan(derivative(np.array([1, 0.5, 2]))).any()


@pytest.mark.sampled(8)
def test_an_event_on_a_jump_has_the_gradient_from_before_it():
    def landing(height):
        def f(t, y):
            return [y[1], -9.8 if y[0] > 0 else 0]

        return solve_ivp(f, (0, 30), [height, 0], events=falls, **TIGHT).y[1, -1]

    heights = np.linspace(1, 2, 200)
    assert_allclose(tg.vmap(tg.grad(landing))(heights), -np.sqrt(4.9 / heights), rtol=1e-4)


@pytest.mark.sampled(8)
def test_the_times_before_a_blow_up_keep_their_gradient_beside_other_items():
    def early(k):
        return odeint(lambda y, t: k * y * y, [1], [0, 0.5, 3])[1, 0]

    rates = np.array([0.1, 1, 0.2])
    found = tg.grad(lambda k: tg.vmap(early)(k).sum())(rates)
    assert_allclose(found, 0.5 / (1 - rates / 2) ** 2, rtol=1e-5)
