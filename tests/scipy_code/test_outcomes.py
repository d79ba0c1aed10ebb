"""What a solver does with hard problems, bad numbers and bad calls."""

import warnings

import numpy as np
import pytest
import solver_problems as problems
from numpy.testing import assert_allclose, assert_array_equal
from oracle import same, same_for_each
from scipy.integrate import IntegrationWarning, odeint, quad, solve_ivp
from scipy.optimize import (
    brentq,
    curve_fit,
    least_squares,
    minimize,
    minimize_scalar,
    newton,
    nnls,
    root,
)
from solver_calls import NOISE, TIGHT, T, decay
from support import sourceless

import tecgen as tg
from tecgen.scipy import optimize

pytestmark = pytest.mark.sampled(16)
SIGNALS = np.array([decay(T, 2, 1) + NOISE, T * np.nan, decay(T, 1, 3) - NOISE])


@pytest.mark.skipif(not problems.NIST_FOLDER.is_dir(), reason="NIST's data is not here")
@pytest.mark.parametrize("name", problems.NIST)
@pytest.mark.sampled(27)
def test_nists_certified_values_and_deviations(name):
    model, (x, y, starts, values, deviations) = problems.NIST[name], problems.certified(name)

    def solved(start):
        found = least_squares(lambda p: model(x, *p) - y, start, **TIGHT).x
        return found, np.sqrt(np.diag(curve_fit(model, x, y, found)[1]))

    found, spread = tg.vmap(solved)(starts)
    assert_allclose(found, [values] * 2, rtol=1e-6)
    # The residuals of Lanczos1 are rounding errors.
    assert_allclose(spread, [deviations] * 2, rtol=1e-2 if name == "Lanczos1" else 1e-5)


@pytest.mark.parametrize(("f", "method", "end", "start"), problems.ODES)
def test_a_classic_equation_has_no_larger_error_than_in_scipy(f, method, end, start):
    def last(rtol):
        return solve_ivp(f, (0, end), start, method, rtol=rtol, atol=rtol * 1e-4).y[:, -1]

    truth = last(1e-9)
    assert abs(tg.jit(last)(np.float64(1e-5)) - truth).max() < 2 * abs(last(1e-5) - truth).max()


def test_a_stiff_solution_is_right_between_its_steps():
    times, rates = np.linspace(0, 10, 101), np.array([[1e2], [1e4], [1e8]])
    found = tg.vmap(lambda k: odeint(lambda y, t: k * (np.cos(t) - y), [1], times, mxstep=500))(
        rates
    )
    exact = (rates**2 * np.cos(times) + rates * np.sin(times) + np.exp(-rates * times)) / (
        rates**2 + 1
    )
    assert_allclose(found[..., 0], exact, atol=1e-7)


def test_an_empty_range_has_no_integral_but_a_derivative():
    def integrals(b):
        last = solve_ivp(lambda t, y: -2 * y, (0, b), [1.0]).y[0, -1]
        return np.array([quad(lambda x: np.sin(x) / x, 0, b)[0], quad(np.cos, 0, b)[0], last])

    values, slopes = tg.jvp(integrals, (np.float64(0),), (1.0,))
    assert_allclose([*values, *slopes[1:]], [0, 0, 1, 1, -2])


@pytest.mark.sampled(8)
def test_a_solver_within_another_is_compiled_though_all_is_constant():
    def last(p):
        def f(t, y):
            return quad(lambda x: np.exp(-p * x * y[0]), 0, t)[0] - y

        return solve_ivp(f, (0, 2), [1.0], rtol=1e-8, atol=1e-11).y[0, -1]

    assert tg.jit(last)(0.7) == pytest.approx(last(0.7))


def test_a_minimum_on_a_kink_has_no_gradient_and_a_start_on_one_is_left():
    def lowest(a):
        return minimize_scalar(lambda x: (x - a) ** 2 + 5 * abs(x), bounds=(-9, 9)).x

    assert_allclose(tg.vmap(tg.grad(lowest))(np.array([1.0, 4])), [np.nan, 1])
    found = tg.jit(lambda a: minimize(lambda x: (abs(x[0]) - a) ** 2, [0.0]).x)(np.float64(2))
    assert_allclose(found, [2], rtol=1e-5)


def test_the_gradient_of_a_root_does_not_come_from_the_steps():
    bracketed = tg.grad(lambda a: brentq(lambda x: x * x - a, 0, 9))
    from_the_root = tg.grad(lambda a: newton(lambda x: x * x - a, 4.0))
    assert_allclose(
        [bracketed(16.0), from_the_root(16.0), tg.grad(bracketed)(16.0)], [1 / 8, 1 / 8, -1 / 256]
    )


def test_the_gradient_of_a_misfit_is_right_for_every_set_of_rates():
    def prey(t, y, a, b, c):
        return [a * y[0] - b * y[0] * y[1], y[0] * y[1] - c * y[1]]

    def misfit(rates, tolerance):
        found = solve_ivp(
            prey, (0, 12), [1, 1], t_eval=4 * T, args=rates, rtol=tolerance, atol=tolerance
        )
        return ((found.y - 1.5) ** 2).sum()

    rates = np.random.default_rng(0).uniform(0.5, 2, (20_000, 3))
    tight = tg.vmap(lambda rates: misfit(rates, 1e-12))
    expected = np.transpose(
        [(tight(rates + h) - tight(rates - h)) / 2e-5 for h in 1e-5 * np.eye(3)]
    )
    found = tg.vmap(tg.grad(lambda rates: misfit(rates, 1e-6)))(rates)
    assert (
        np.linalg.norm(found - expected, axis=1) < 0.01 * np.linalg.norm(expected, axis=1)
    ).all()


def test_a_failed_item_that_is_left_out_spoils_no_shared_gradient():
    def total(stretch, signals):
        rates = tg.vmap(lambda y: curve_fit(decay, stretch * T, y)[0][1])(signals)
        return np.where(np.isnan(rates), 0, rates).sum()

    value, slope = tg.value_and_grad(total)(np.float64(2), SIGNALS)
    assert slope == pytest.approx(-value / 2, rel=1e-4)


def test_what_scipy_raises_for_is_nan():
    def searches(a):
        return [
            brentq(lambda x: x * x - a, 0, 3),
            newton(lambda x: x * x - a, 1.0),
            least_squares(lambda x: x - 1, a, bounds=(0, 9)).x[0],
            curve_fit(decay, T, SIGNALS[0], maxfev=int(25 * a + 27))[0][0],
            minimize_scalar(lambda x: x, bounds=(0, a)).x,
            nnls(np.eye(2) * np.sqrt(a), np.ones(2))[1],
        ]

    found = np.array(tg.vmap(searches)(np.array([4.0, -1])))
    assert_allclose(found[:, 0], searches(4.0), atol=1e-5)
    assert np.isnan(found[:, 1]).all()


def test_what_scipy_reports_is_reported():
    def searches(a):
        blowing_up = solve_ivp(lambda t, y: a * y * y, (0, 2), [1.0], t_eval=[0.5, 1.5])
        return blowing_up.y[0], [
            blowing_up.success,
            root(lambda x: x * x + a, [3.0]).success,
            minimize(lambda x: -a * x @ x, [1.0, 2]).success,
            minimize_scalar(lambda x: -a * x * x + x).success,
            brentq(
                lambda x: x**3 + a + 1,
                -9,
                0,
                maxiter=int(4 - 900 * min(a, 0)),
                full_output=True,
                disp=False,
            )[1].converged,
        ]

    states, flags = tg.vmap(searches)(np.array([-1.0, 1]))
    assert_allclose(states, [[1 / 1.5, 1 / 2.5], [2, np.nan]], rtol=1e-2)
    assert np.array(flags).tolist() == [[True, False]] * 5


@pytest.mark.parametrize("bounds", [(-np.inf, np.inf), (0, 9)])
def test_parameters_that_cannot_be_told_apart_still_give_the_best_curve(bounds):
    def fit(y):
        return curve_fit(lambda t, a, b, k, unused: decay(t, a * b, k), T, y, bounds=bounds)

    (a, b, k, _), covariance = tg.jit(fit)(SIGNALS[0])
    assert_allclose([a * b, k], curve_fit(decay, T, SIGNALS[0])[0], rtol=1e-4)
    assert np.isinf(covariance).all() if bounds[0] else np.isfinite(covariance).all()


def test_nnls_meets_the_conditions_of_optimality_at_any_rank():
    random = np.random.default_rng(0)
    a, b = random.normal(size=(500, 5, 7)), random.normal(size=(500, 5))
    a[::2, :, 3], a[::3, :, 0] = a[::2, :, 1] + a[::2, :, 2], 0
    x, norms = tg.vmap(lambda a, b: nnls(a, b))(a, b)
    assert (x >= 0).all()
    assert_allclose(norms, [nnls(*item)[1] for item in zip(a, b, strict=True)], atol=1e-9)


def _with_a_handler(y):
    tries = 1
    try:
        found = curve_fit(decay, T, y)[0]
        tries += 1
        edge = brentq(lambda t: decay(t, *found) - 1.5, 0, 3)
    except (RuntimeError, ValueError):
        return -1.0, tries
    else:
        tries *= 10
    return np.round(edge, 4), tries


def _with_two_handlers(y):
    out = np.zeros(2)
    try:
        try:
            out[0] = np.round(_rate(y, 100 if y[0] > 1.5 else 2), 4)
            out[1] = 5
        except RuntimeError as error:
            out[1] = isinstance(error, RuntimeError)
    except Exception:
        out -= 1
    finally:
        out *= 2
    return out


def _rate(y, most):
    return curve_fit(decay, T, y, maxfev=most)[0][1] if y[1] != 0 else 0.0


def _retrying(y):
    for most in (2, 100):
        try:
            return np.round(_rate(np.nan_to_num(y, nan=1.0), most), 3) + most
        except RuntimeError:
            continue
    return 0.0


def _catching_a_warning(y):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            power = 1 + np.sign(y[1] - 1) / 2 + T[np.nan_to_num(y).argmax()]
            return np.round(quad(lambda x: x ** -np.minimum(power, 1), 0, 1)[0], 4)
        except (IntegrationWarning, ValueError):
            return -1.0


@pytest.mark.parametrize(
    "function", [_catching_a_warning, _with_a_handler, _with_two_handlers, _retrying]
)
@pytest.mark.filterwarnings("ignore:Covariance")
def test_a_handler_runs_for_the_items_that_fail(function):
    same_for_each(function, SIGNALS[::2] if function is _retrying else SIGNALS)


def test_a_handler_can_raise_again():
    @tg.vmap
    def solved(a):
        try:
            return newton(lambda x: x * x - a, 1.0)
        except RuntimeError:
            raise

    assert_allclose(solved(np.array([4.0, 9])), [2, 3])
    with pytest.raises(RuntimeError, match="converge"):
        solved(np.array([4.0, -1]))


def test_a_whole_result_can_be_returned_and_its_message_printed(capsys):
    @tg.vmap
    def solved(a):
        found = root(lambda x: x * x - a, 1.0)
        if not found.success:
            print(found.message)
        return found

    found = solved(np.array([4.0, -1]))
    assert (found.x[0], found.success.tolist()) == (2, [True, False])
    assert capsys.readouterr().out == f"{found.message[1]}\n"


def test_an_event_cuts_the_wanted_times_short():
    def last(height):
        def ground(t, y):
            return y[0]

        ground.terminal = True
        fall = solve_ivp(lambda t, y: [y[1], -1], (0, 3), [height, 0], t_eval=T, events=ground)
        return len(fall.t), fall.y[:, -1], fall.t_events[0].size, fall.status

    same_for_each(last, [0.5, 2, 9])


def test_the_users_function_can_raise():
    def checked(x, a):
        assert a > 0, "a must be positive"
        return x - a

    with pytest.raises(AssertionError, match="a must be positive"):
        tg.vmap(lambda a: brentq(checked, -5, 5, a))(np.array([1.0, -1]))


def test_a_solution_that_needs_no_data_can_be_a_shape():
    same(lambda x: x[: round(brentq(lambda n: n - 2, 0, 9))], np.arange(5.0))


def test_code_with_no_source_has_the_same_names():
    solved = sourceless(lambda a: optimize.brentq(lambda x: x * x - a, 0, 9))
    assert_array_equal(tg.vmap(solved)(np.array([4.0, 9])).round(9), [2, solved(9.0).__round__(9)])


def _counting(y):
    calls = []
    return brentq(lambda x: calls.append(1) or x - y[0], 0, 9), len(calls)


def _handled_around_a_loop(y):
    try:
        while y[0] < 9:
            y = y + brentq(lambda x, y: x - y[0], 0, 9, (y,))
    except ValueError:
        pass
    return y


def _course(y, **options):
    return solve_ivp(lambda t, y: -y, (0, 1), y, **options)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda y: curve_fit(decay, T, y[:5]), ValueError, "broadcast"),
        (lambda y: curve_fit(decay, T, y, sigma=T[:3]), ValueError, "sigma"),
        (lambda y: curve_fit(decay, T, y, [5, 5], bounds=(0, 1)), ValueError, "outside the bounds"),
        (lambda y: curve_fit(decay, T, y, bounds=([0] * 3, 1)), ValueError, "a bound"),
        (lambda y: curve_fit(decay, T[y > 0], y[y > 0]), TypeError, "nan_policy"),
        (lambda y: optimize.leastsq(lambda x: x - y, T), TypeError, "leastsq is not implemented"),
        (lambda y: curve_fit(decay, T, y, epsfcn=1e-3), TypeError, "epsfcn"),
        (lambda y: curve_fit(decay, T, y, method="dogbox"), TypeError, "dogbox"),
        (lambda y: curve_fit(decay, T, y / 0 * 0, nan_policy="raise"), ValueError, "NaN"),
        (lambda y: least_squares(lambda x: x - y, y, verbose=2), TypeError, "verbose"),
        (lambda y: least_squares(lambda x: x - y, y, loss="l7"), ValueError, "loss"),
        (lambda y: root(lambda x: x - y, 1.0), TypeError, "12 equations for 1 unknowns"),
        (lambda y: root(lambda x: x - y, y, options={"band": (1, 1)}), TypeError, "band"),
        (lambda y: minimize(lambda x: x - y, y), ValueError, "the result of fun"),
        (lambda y: minimize(np.sum, y, method="SLSQP"), TypeError, "SLSQP"),
        (lambda y: minimize(np.sum, y, constraints=[{}]), TypeError, "constraints"),
        (lambda y: quad(np.sin, 0, y[0], weight="cos"), TypeError, "weight"),
        (lambda y: _course(y).y, TypeError, "t_eval"),
        (lambda y: _course(y).y[:, 0], TypeError, "t_eval"),
        (lambda y: len(_course(y).t), TypeError, "t_eval"),
        (lambda y: np.max(_course(y).y[0]), TypeError, "t_eval"),
        (lambda y: y * _course(y).t, TypeError, "t_eval"),
        (lambda y: _course(y, dense_output=True), TypeError, "t_eval"),
        (lambda y: _course(y, t_eval=T[y[0] > T]), TypeError, "t_eval has a length"),
        (lambda y: _course(y, t_eval=[0.5, 2]), ValueError, "within t_span"),
        (lambda y: _course(y, events=lambda t, y: y[0]), TypeError, "not terminal"),
        (lambda y: _course(y, method="Euler"), ValueError, "method"),
        (_counting, TypeError, "a compiled solver cannot do each time"),
        (_handled_around_a_loop, TypeError, "cannot run its handler"),
    ],
)
def test_a_bad_call_is_named_at_the_users_line(function, error, message):
    with pytest.raises(error, match=f"(?s){message}.*test_outcomes.py"):
        tg.jit(function)(SIGNALS[0])
