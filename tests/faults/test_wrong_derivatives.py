"""Where a formula for a derivative breaks down, the result is right or NaN."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_is_gradient, interpreted, random

import tecgen as tg
import tecgen.numpy as tnp

norm = np.linalg.norm
MODES = pytest.mark.parametrize("mode", [tg.jacfwd, tg.jacrev])
PAIRS = [(outer, inner) for outer in (tg.jacfwd, tg.jacrev) for inner in (tg.jacfwd, tg.jacrev)]


def second_derivatives(f, x):
    return [interpreted(outer(inner(f)))(x) for outer, inner in PAIRS]


def scanned(x):
    return np.sqrt(tg.scan(lambda c, v: (np.maximum(c + v, 0),) * 2, 0.0, x)[1])


def counted_down(x):
    return tg.while_loop(lambda s: s[1] > 0, lambda s: (np.sqrt(s[0].clip(0)), s[1] - 1), (x, 1))[0]


def written(x):
    y = tnp.zeros(3)
    y[2] = x[2]
    return np.sqrt(y)


LAST = np.diag([0, 0, 0.25])
AT_REST = [
    (lambda x: np.sqrt(np.maximum(x, 0)), LAST),
    (lambda x: (2 * np.where(x > 0, x, 0)) ** 0.5 / 2**0.5, LAST),
    (lambda x: np.arccos(x.clip(-1, 1)), np.zeros((3, 3))),
    (lambda x: np.sqrt(np.pad(x[2:], (2, 0))), LAST),
    (written, LAST),
    (counted_down, LAST),
    (scanned, LAST),
    (lambda x: np.sqrt(np.cumsum(x.clip(0))), LAST),
    (lambda x: np.sqrt(np.sort(x.clip(0))), LAST),
    (lambda x: np.sqrt(np.stack([x, 0 * tg.stop_gradient(x)]).max(0)), LAST),
    (lambda x: np.sqrt(x.clip(0)[:2] @ np.ones((2, 3))), np.zeros((3, 3))),
    (lambda x: tg.cholesky(x.clip(0)[:, None, None])[:, 0, 0], LAST),
    (lambda x: np.sqrt(norm(x.clip(0)[:, None], axis=1)), LAST),
]


@pytest.mark.parametrize(("f", "expected"), AT_REST)
def test_a_tangent_that_a_choice_made_zero_stays_zero_beside_an_infinite_slope(f, expected):
    assert_allclose(interpreted(tg.jacfwd(f))(np.array([-10.0, -2, 4])), expected)


@pytest.mark.parametrize(("f", "expected"), AT_REST)
@pytest.mark.sampled(4)
def test_and_so_it_does_in_a_compiled_batch(f, expected):
    x = np.tile([-10.0, -2, 4], (40, 1))
    assert_allclose(tg.vmap(tg.jacfwd(f))(x), [expected] * 40)


@pytest.mark.parametrize("size", [2, 50])
def test_the_zeros_of_a_unit_vector_add_nothing_beside_an_infinite_slope(size):
    x = np.arange(size) ** 2.0
    with np.errstate(divide="ignore"):
        assert_allclose(tg.jacfwd(np.sqrt)(x), np.diag(0.5 / x**0.5))
        assert_allclose(tg.hessian(lambda x: (x**1.5).sum())(x), np.diag(0.75 / x**0.5))
    assert tg.jvp(lambda x: np.sqrt(x).sum(), (x,), (np.eye(size)[1],))[1] == 0.5


@pytest.mark.parametrize("f", [lambda x: np.cbrt(x**3), lambda x: np.sqrt(x.clip(-1, 1) ** 2)])
def test_a_tangent_that_is_zero_by_chance_hides_no_infinite_slope(f):
    assert np.isnan(np.diag(interpreted(tg.jacfwd(f))(np.zeros(2)))).all()


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: np.cos(np.sqrt(x)), 0.0),
        (lambda x: np.cbrt(x) ** 3, 0.0),
        (lambda x: np.arccos(x) ** 2, 1.0),
    ],
)
def test_nor_does_a_cotangent(f, x):
    """The slopes are -1/2, 1 and -2. An element that is left out still adds nothing."""
    assert_array_equal(tg.grad(lambda x: f(x)[0])(np.full(2, x)), [math.nan, 0])


def in_a_loop(x):
    return tg.fori_loop(0, 2, lambda _, total: total + norm(x) ** 2 / 2, 0.0)


ONES, TWICE = np.ones(2), 2 * np.eye(2)
SQUARES = [
    (lambda x: norm(x) ** 2, TWICE),
    (lambda x: norm(x) * norm(x), TWICE),
    (lambda x: 0.5 * norm(x + 1 - ONES) * 4 * norm(x + 1 - ONES), 2 * TWICE),
    (lambda x: np.square(norm(x[None])), TWICE),
    (lambda x: np.exp(-((norm(x) / 2) ** 2)), -TWICE / 4),
    (lambda x: tg.dist(x + 1, ONES) ** 2, TWICE),
    (lambda x: abs(x[0] + 1j * x[1]) ** 2, TWICE),
    (lambda x: (abs(x) ** 2).sum(), TWICE),
    (lambda x: np.hypot(x[0], x[1]) ** 2, TWICE),
    (lambda x: np.sqrt((x * x).sum()) ** 2, TWICE),
    (lambda x: np.std(x) ** 2, [[0.5, -0.5], [-0.5, 0.5]]),
    (lambda x: norm(x) ** 3 + (abs(x) ** 2.5).sum() + norm(x) ** 4, 0 * TWICE),
    (lambda x: (norm(np.stack([x, 2 * x]), axis=1) ** 2)[1], 4 * TWICE),
    (in_a_loop, TWICE),
    # Kinks in a branch that is not taken
    (lambda x: np.where(abs(x) < 1, x * x, 2 * abs(x) - 1).sum(), TWICE),
    (lambda x: np.where(norm(x) > 1e-4, 2 - 2 * np.cos(norm(x)), x @ x), TWICE),
]


@pytest.mark.parametrize(("f", "expected"), SQUARES)
def test_the_square_of_a_length_has_its_second_derivative_at_zero(f, expected):
    assert_allclose(second_derivatives(f, np.zeros(2)), [expected] * 4)
    x = np.array([0.3, -0.7])
    assert_is_gradient([interpreted(tg.grad(f))(x)], interpreted(f), [x])


@pytest.mark.parametrize(("f", "expected"), SQUARES)
@pytest.mark.sampled(5)
def test_and_so_it_has_in_a_compiled_batch(f, expected):
    assert_allclose(tg.vmap(tg.hessian(f))(np.zeros((40, 2), "float32")), [expected] * 40)


def test_the_fourth_power_of_a_norm_has_its_fourth_derivative():
    f = tg.grad(tg.grad(tg.grad(tg.grad(lambda t: norm(t * ONES) ** 4))))
    assert interpreted(f)(np.array(0.0)) == 4 * 24


@pytest.mark.parametrize(
    "f",
    [
        norm,
        lambda x: np.cos(norm(x)),
        lambda x: np.cos(norm(np.stack([x, x + 1]), axis=1))[0],
        lambda x: norm(x) * norm(2 * x),
        lambda x: norm(x, 3) ** 2,
        lambda x: norm(x, math.inf) ** 2,
        lambda x: np.cosh(np.std(x)),
        lambda x: np.cos(np.hypot(x[0], x[1])),
        lambda x: (np.log1p(np.exp(-abs(x))) + np.maximum(x, 0)).sum(),
    ],
)
def test_any_other_second_derivative_through_a_kink_is_nan(f):
    assert np.isnan([np.diag(found) for found in second_derivatives(f, np.zeros(2))]).all()


@pytest.mark.parametrize(
    ("values", "a"),
    [
        (tg.eigvalsh, np.diag([0.0, 0, 1])),
        (tg.svdvals, np.zeros((2, 2))),
        (tg.svdvals, np.array([[1.0, 0], [0, 0], [0, 0]])),
        (lambda a: tg.eigvals(a).real, np.zeros((2, 2))),
    ],
)
def test_a_second_derivative_at_repeated_zeros_is_right_or_nan(values, a):
    turn = np.zeros(a.shape)
    turn[0, 1] = turn[1, 0] = turn[-1, 1] = 1

    def f(t):
        return (values(a + t * turn) ** 2).sum()

    exact = interpreted(f)(np.array(1.0)) + interpreted(f)(np.array(-1.0)) - 2 * (a * a).sum()
    found = np.array(second_derivatives(f, np.array(0.0)))
    assert (np.isnan(found) | np.isclose(found, exact)).all()


@MODES
def test_an_angle_has_a_slope_of_zero_at_the_origin(mode):
    assert_array_equal(tg.grad(lambda z: np.angle(z) @ np.arange(2.0))(np.array([0j, 1])), [0, 1j])
    assert_array_equal(mode(lambda p: np.arctan2(p[0], p[1]))(np.zeros(2)), [0, 0])


def determinant(a):
    return np.prod(tg.eigvals(a)).real


@MODES
def test_the_eigenvalues_of_a_defective_matrix_have_no_derivative(mode):
    turn = np.linalg.qr(random((2, 2)))[0]
    defective = [[[0, 1], [-1, -2]], [[0, 1], [0, 0]], turn @ [[3, 1], [0, 3]] @ turn.T]
    sound = np.array([np.eye(2), [[1, 1e10], [0, 2]], [[1, 1], [1e-8, 1]], [[0, 1], [-1, 0]]])
    found = tg.vmap(mode(determinant))(np.array([*defective, *sound]))
    assert np.isnan(found[:3]).all()
    assert_allclose(found[3:], sound[:, ::-1, ::-1] * [[1, -1], [-1, 1]], 1e-6, 1e-9)


@MODES
def test_qr_has_no_derivative_at_dependent_columns(mode):
    a = random((3, 4, 3))
    a[0, :, 1] = a[0, :, 0] / 3
    a[1] *= [1e-100, 1, 1e100]
    found = tg.vmap(mode(lambda a: (tg.qr(a).R ** 2).sum()))(a)
    assert np.isnan(found[0]).all() and np.isfinite(found[1]).all()
    assert_allclose(found[2], 2 * a[2])


@MODES
@pytest.mark.parametrize("solver", [tg.pinv, lambda a, cut: tg.lstsq(a, np.ones(3), cut).solution])
def test_a_cutoff_that_drops_more_than_noise_leaves_no_derivative(mode, solver):
    u, v = (np.linalg.qr(random((3, 3), seed=seed))[0] for seed in (0, 1))
    slope = interpreted(mode(lambda a: solver(a, 0.1).sum()))
    assert np.isnan(slope(u * [2, 1, 0.15] @ v)).all()
    for a in (u * [2, 1, 0] @ v, u * [2, 1, 0.5] @ v):
        assert_is_gradient([slope(a)], interpreted(lambda a: solver(a, 0.1).sum()), [a])


@pytest.mark.parametrize(
    "vectors", [lambda a: tg.eigh(a)[1], lambda a: tg.eig(a)[1], lambda a: tg.svd(a).U]
)
def test_a_function_of_a_vectors_arbitrary_phase_has_no_gradient(vectors):
    a = random((3, 3), "complex128")
    assert np.isnan(interpreted(tg.grad(lambda a: vectors(a)[1, 0].imag))(a)[1, 0])
    size = interpreted(lambda a: abs(vectors(a)[1, 0]))
    assert_is_gradient([interpreted(tg.grad(lambda a: abs(vectors(a)[1, 0])))(a)], size, [a])


def test_the_vector_of_a_rounded_zero_singular_value_has_no_tangent():
    a = np.array([[1, 0], [0, 1e-17], [0, 0]])
    tangent = interpreted(lambda a: tg.jvp(lambda a: tg.svd(a).U, (a,), (np.ones((3, 2)),))[1])(a)
    assert np.isnan(tangent[2, 1]) and np.isfinite(tangent[:, 0]).all()


def doubling(bwd):
    f = tg.custom_vjp(lambda x: 2 * x)
    f.defvjp(lambda x: (2 * x, x), lambda x, g: (bwd(x, g),))
    return f


def halves(g, step):
    return tg.scan(lambda c, _: (step(c), None), g, length=2)[0]


A = np.array([[2.0, 1], [0, 4]])


@pytest.mark.parametrize(
    "bwd",
    [
        lambda x, g: np.sign(g),
        lambda x, g: g.clip(-1, 1),
        lambda x, g: g / norm(g),
        lambda x, g: g + 1,
        lambda x, g: x,
        lambda x, g: np.where(g > 0, g, 0),
        lambda x, g: g * g,
        lambda x, g: tg.stop_gradient(g),
        lambda x, g: halves(g, np.tanh),
        lambda x, g: halves(g, lambda c: c + x),
        lambda x, g: np.linalg.solve(A + g, x),
    ],
)
def test_forward_mode_goes_through_a_function_whose_bwd_is_not_linear(bwd):
    x = np.array([[1.0, 2], [3, 4]])
    assert_array_equal(interpreted(tg.jacfwd(doubling(bwd)))(x[0]), TWICE)
    assert_array_equal(interpreted(tg.jacfwd(tg.vmap(doubling(bwd))))(x)[1, :, 1], TWICE)


@pytest.mark.parametrize(
    "bwd",
    [
        lambda x, g: np.where(x > 1, g / x, 0) - A @ g,
        lambda x, g: np.stack([g[1], g.sum()]),
        lambda x, g: np.linalg.solve(A * x, g),
        lambda x, g: np.cumsum(g)[np.argsort(-x)],
        lambda x, g: halves(g, lambda c: c * x),
        lambda x, g: tg.vjp(lambda y: norm(y) * np.sqrt(y)[::-1], x)[1](g)[0],
    ],
)
def test_forward_mode_transposes_a_linear_bwd(bwd):
    x = np.array([1.0, 2])
    rows = [interpreted(bwd)(x, g) for g in np.eye(2)]
    assert_allclose(interpreted(tg.jacfwd(doubling(bwd)))(x), rows)
