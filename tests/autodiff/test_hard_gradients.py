"""Gradients at kinks, zeros, repeats and extreme scales."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_is_gradient, interpreted, random

import tecgen as tg
from tecgen.frontend.calls.function import trace_specs
from tecgen.ir.index import estimate, product
from tecgen.transforms import lowering

NAN, INF = math.nan, math.inf


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (tg.norm, np.float32([5e25, 12e25]), [5 / 13, 12 / 13]),
        (tg.norm, np.float32([3e38, 3e38]), [0.5**0.5] * 2),
        (tg.norm, np.float16([36000, 48000, 60000]), np.float16([0.6, 0.8, 1]) * 0.5**0.5),
        (tg.norm, [5e-14, 12e-14], [5 / 13, 12 / 13]),
        (tg.norm, [5e-300, 12e-300], [5 / 13, 12 / 13]),
        (tg.norm, [1.2e308, 1.6e308], [0.6, 0.8]),
        (tg.norm, [5e-324, 5e-324j], [0.5**0.5, 0.5**0.5 * 1j]),
        (lambda x: tg.norm(x, 3), [1e308] * 27, [1 / 9] * 27),
        (lambda x: tg.norm(x, 0.5), [1e200, 1e-200], [1, 1e200]),
        (tg.norm, [5 + 12j], [(5 + 12j) / 13]),
        (lambda x: tg.norm(x, 2, -1).sum(), [[0.0, 0], [5, 12]], [[0, 0], [5 / 13, 12 / 13]]),
        (lambda x: tg.norm(x, INF), [-7.0, 7, 1], [-0.5, 0.5, 0]),
        (lambda x: tg.norm(x, 40), np.float32([1e30, 0]), [1, 0]),
        (lambda x: tg.norm(x, 0.5), [4.0, 0], [1, 0]),
        (lambda x: tg.norm(x, 0), [4.0, 0], [0, 0]),
        (lambda x: sum(tg.norm(x, p) for p in (1, 3, -1, INF)), [0.0, 0], [0, 0]),
        (lambda x: tg.norm(x, "nuc"), np.diag([2.0, 2, 0]), np.diag([1, 1, 0])),
        (lambda x: tg.matrix_norm(x, ord=2), np.eye(2), np.eye(2) / 2),
        (lambda x: abs(x).sum(), [-2.0, 0, 3], [-1, 0, 1]),
        (tg.max, [3.0, 1, 3], [0.5, 0, 0.5]),
        (lambda x: tg.maximum(x, 1).sum(), [0.0, 1, 2], [0, 0.5, 1]),
        (lambda x: (x**0 + x**2 + 0.0**x).sum(), [0.0, 1], [0, 2]),
        (lambda x: tg.pinv(x).sum(), 2 * np.eye(2), np.full((2, 2), -0.25)),
        (lambda x: tg.pinv(x).sum(), np.zeros((2, 2)), np.zeros((2, 2))),
        (
            lambda x: tg.lstsq(x, np.array([1.0, 2, 3])).solution.sum(),
            np.eye(3, 2),
            [[-1, -2], [-1, -2], [3, 3]],
        ),
        (lambda x: tg.svd(x).S.sum(), np.eye(3), np.eye(3)),
        (lambda x: (tg.eigh(x).eigenvalues ** 2).sum(), np.eye(3), 2 * np.eye(3)),
        (tg.det, [[1.0, 2], [2, 4]], [[4, -2], [-2, 1]]),
        (tg.det, np.diag([2.0, 3, 0, 5]), np.diag([0, 0, 30, 0])),
        (tg.det, np.zeros((4, 4)), np.zeros((4, 4))),
        (tg.det, 1e-100 * np.eye(4), 1e-300 * np.eye(4)),
    ],
)
@pytest.mark.sampled(12)
def test_the_gradient_has_its_closed_form(function, x, expected):
    x = np.asarray(x)
    gradient = tg.grad(function)(x)
    assert gradient.dtype == x.dtype
    tolerance = 8 * np.finfo(x.dtype).eps
    assert_allclose(gradient, expected, tolerance, tolerance * np.abs(expected).max())


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_prod_gradient_is_the_product_of_the_other_entries(dtype):
    x = np.array([[2, 3, 4], [5, 0, 7], [0, 0, 4], [INF, 2, 3]], dtype)
    expected = [[12, 8, 6], [0, 35, 0], [0, 0, 0], [6, INF, INF]]
    assert_array_equal(tg.grad(lambda x: x.prod(1).sum())(x), expected)


@pytest.mark.parametrize(("dtype", "power"), [("float32", 100), ("float64", 900)])
def test_no_partial_product_overflows_in_the_gradient_of_prod(dtype, power):
    exponents = np.tile([power, -power], 40)
    for order in (exponents, np.sort(exponents)):
        x = np.ldexp(1.0, order).astype(dtype)
        assert_array_equal(tg.grad(tg.prod)(x), 1 / x)
    x[0] = 0
    assert_array_equal(tg.grad(tg.prod)(x), [2.0**power] + [0] * 79)


def test_a_long_product_with_a_zero_and_subnormal_factors():
    x = np.tile([1.999, 1 / 1.999], 2500)
    x[:5] = 0, 2.0**-1070, 2.0**1000, 2.0**70, 3
    expected = np.zeros(5000)
    expected[0] = 3 / 1.999
    assert_allclose(tg.grad(tg.prod)(x), expected, rtol=1e-11)


def test_the_zeros_of_prod_are_exact_in_higher_derivatives():
    second = tg.grad(lambda x: tg.grad(tg.prod)(x)[0])
    third = tg.grad(lambda x: second(x)[1])
    assert_array_equal(second(np.array([0.0, 0, 3, 5])), [0, 15, 0, 0])
    assert_array_equal(third(np.array([0.0, 0, 0, 5])), [0, 0, 5, 0])


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("rank", [0, 2, 3])
def test_det_has_a_second_derivative_at_any_rank(rank, dtype):
    weights = random((4, 4), dtype)

    def slope(x):
        return (tg.grad(lambda x: tg.det(x).real)(x) * weights).real.sum()

    for x in (random((4, rank), dtype) @ random((rank, 4), dtype), np.diag(np.arange(4) < rank)):
        x = x.astype(dtype)
        assert_is_gradient([interpreted(tg.grad(slope))(x)], interpreted(slope), [x])


@pytest.mark.parametrize("p", [0.5, 2, 3])
def test_the_second_derivative_of_a_norm_scales_with_its_argument(p):
    curvature = tg.grad(lambda x: tg.grad(lambda x: tg.norm(x, p))(x)[0])
    x = np.array([3.0, 4])
    for scale in (2.0**700, 2.0**-700):
        assert_allclose(curvature(x * scale) * scale, curvature(x), rtol=1e-13)


def test_a_smooth_function_of_a_zero_singular_value_has_a_second_derivative():
    slope = tg.grad(lambda a: (tg.svdvals(a) ** 2).sum())
    assert interpreted(tg.grad(lambda a: slope(a)[2, 2]))(np.diag([2.0, 1, 0]))[2, 2] == 2


def test_the_gradient_of_pairwise_distances_stores_no_differences():
    gradient = tg.grad(lambda a, b: tg.norm(a[:, None] - b, 2, -1).sum(), (0, 1))
    program = lowering.lower(trace_specs(gradient, [tg.Spec((600, 128), "float32")] * 2).program)
    assert max(estimate(product(step.shape)) for step in program.steps) == 600 * 600


def total(function):
    return tg.grad(lambda x: function(x).sum())


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tg.where(x > 0, tg.sqrt(x), 0),
        lambda x: tg.where(x <= 0, 0, tg.exp(tg.log(x) / 2)),
        lambda x: tg.compute(3, lambda i: tg.where(x[i] > 0, tg.sqrt(x[i]), 0)),
        lambda x: tg.sqrt(x)[2:],
    ],
)
def test_the_branch_not_taken_adds_nothing_at_any_order(function):
    x = np.array([-1.0, 0, 4])
    assert_allclose(total(function)(x), [0, 0, 1 / 4])
    assert_allclose(total(total(function))(x), [0, 0, -1 / 32])


def test_a_cotangent_that_happens_to_be_zero_keeps_its_derivative():
    slope = total(lambda x: tg.where(x > 0, (tg.sqrt(x) - 1) ** 2, 0))
    assert_allclose(total(slope)(np.array([1.0])), [0.5])


@pytest.mark.parametrize(
    "function",
    [
        lambda w, rows: rows @ w,
        lambda w, rows: tg.lstsq(w, rows[..., None]).solution[..., 0],
        lambda w, rows: tg.pinv(rows[..., None] * w[:, :2])[:, 0],
    ],
)
def test_masked_rows_of_nan_do_not_reach_a_shared_parameter(function):
    w, rows = random((12, 3)), random((20, 12))
    rows[3] = NAN

    def loss(w, rows):
        return tg.where(rows[:, :1] == rows[:, :1], function(w, rows), 0).sum()

    expected = interpreted(tg.grad(lambda *x: function(*x).sum()))(w, np.delete(rows, 3, 0))
    assert_allclose(tg.grad(loss)(w, rows), expected, atol=1e-12)


def test_nan_that_is_used_reaches_the_gradient():
    assert np.isnan(total(lambda x: tg.where(x < 0, tg.sqrt(x), 0))(np.array([-1.0]))).all()


@pytest.mark.parametrize(("dtype", "scale"), [("float32", 2.0**-90), ("float64", 2.0**800)])
@pytest.mark.parametrize(
    "solver", [lambda a, y: tg.pinv(a) @ y, lambda a, y: tg.lstsq(a, y).solution]
)
def test_a_solver_has_a_gradient_at_any_scale(solver, dtype, scale):
    gradient = tg.grad(lambda a, y: solver(a, y).sum())
    a, y = random((5, 3), dtype), random((5, 1), dtype)
    assert_allclose(gradient(a * scale, y * scale) * scale, gradient(a, y), rtol=1e-4)


def test_gels_has_the_gradient_of_the_badly_scaled_problem_that_it_solves(solve_by):
    a, y, scales = random((6, 3)), random(6), np.array([1e-12, 1, 1e12])

    def gradient(a, weights):
        return tg.grad(lambda a: (tg.lstsq(a, y, driver="gels").solution * weights).sum())(a)

    expected = interpreted(gradient)(a, np.ones(3))
    assert_allclose(solve_by(gradient, a * scales, scales) * scales, expected, rtol=1e-9)


def test_a_simple_eigenvector_has_a_gradient_beside_repeated_eigenvalues():
    def loss(x):
        values, vectors = tg.eigh(x)
        return (vectors[:, 0].sum()) ** 2 + values.sum()

    x = np.diag([1.0, 3, 3])
    assert_is_gradient([tg.grad(loss)(x)], interpreted(loss), [x])


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: tg.svd(x, full_matrices=True).U, (4, 2)),
        (lambda x: tg.svd(x, full_matrices=True).Vh[1:3], (2, 4)),
        (lambda x: tg.qr(x, "complete").Q[:, -1], (4, 2)),
    ],
)
def test_the_extra_columns_of_a_full_basis_have_no_derivative(function, shape):
    with pytest.raises(ValueError, match="after the first 2 are arbitrary"):
        total(function)(random(shape))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tg.pinv(x).sum() + tg.pinv(x.T).sum(),
        lambda x: sum(part.sum() for part in tg.lstsq(x, x[:, :2] ** 2)[:2]),
        lambda x: tg.lstsq(x.T, x[0]).solution.sum(),
        lambda x: sum(part.sum() for part in (*tg.svd(x), *tg.svd(x.T), *tg.qr(x), *tg.qr(x.T))),
    ],
)
def test_no_rule_builds_a_large_square_for_a_long_matrix(function):
    program = trace_specs(tg.grad(function), [tg.Spec((1000, 3), float)]).program
    assert max(product(step.shape) for step in program.steps if hasattr(step, "shape")) == 3000
