import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import definite, finite_differences, random

import tecgen as tg

X = np.array([1.0, 2, 3])


def two_results(p, y):
    return {"scaled": p["x"] * y, "total": (p["x"] ** 2).sum()}


@pytest.mark.parametrize("jacobian", [tg.jacfwd, tg.jacrev])
def test_a_jacobian_is_a_tree_of_results_with_a_tree_of_arguments_in_each(jacobian):
    found = jacobian(two_results, (0, 1))({"x": X}, 2.0)
    assert_array_equal(found["scaled"][0]["x"], 2 * np.eye(3))
    assert_array_equal(found["scaled"][1], X)
    assert (found["total"][0]["x"].tolist(), found["total"][1]) == ([2, 4, 6], 0)


@pytest.mark.parametrize("jacobian", [tg.jacfwd, tg.jacrev])
def test_the_axes_of_the_result_come_first(jacobian):
    a = random((2, 3))
    assert_allclose(
        jacobian(lambda b: a @ b)(random((3, 4))), np.einsum("ik,jl->ijkl", a, np.eye(4))
    )


def test_hessian():
    assert_allclose(tg.hessian(lambda x: x.prod())(X), [[0, 3, 2], [3, 0, 1], [2, 1, 0]])


def test_has_aux():
    def f(x):
        return (x**2).sum(), {"double": 2 * x, "none": None}

    (value, aux), gradient = tg.value_and_grad(f, has_aux=True)(X)
    assert (value, aux["double"].tolist(), gradient.tolist()) == (14, [2, 4, 6], [2, 4, 6])
    for transform in (tg.grad, tg.jacfwd, tg.jacrev, tg.hessian):
        derivative, aux = transform(f, has_aux=True)(X)
        assert derivative.flat[0] == 2 and aux["double"][2] == 6 and aux["none"] is None
    value, pullback, aux = tg.vjp(f, X, has_aux=True)
    assert (value, pullback(1.0)[0].tolist(), aux["double"][2]) == (14, [2, 4, 6], 6)
    assert tg.jvp(f, (X,), (X,), has_aux=True)[:2] == (14, 28)
    with pytest.raises(TypeError, match=r"must return \(value, aux\)"):
        tg.grad(np.sum, has_aux=True)(X)


def test_stop_gradient():
    def f(x):
        return (x * tg.stop_gradient({"x": x})["x"]).sum()

    assert_array_equal([tg.grad(f)(X), tg.jacfwd(f)(X)], [X, X])


def test_the_branch_that_is_not_taken_adds_no_nan():
    roots = tg.vmap(lambda x: tg.cond(x > 0, tg.sqrt, lambda x: 0 * x, x))
    x = np.array([-1.0, 4])
    assert_array_equal(tg.grad(lambda x: roots(x).sum())(x), [0, 0.25])
    assert_array_equal(tg.jvp(roots, (x,), (np.ones(2),))[1], [0, 0.25])


def test_a_branch_within_a_scan_has_the_gradient_of_the_unrolled_loop():
    def step(c, x, choose):
        return choose(x > 0, lambda: np.sqrt(x) * c, lambda: np.log(-x) + c * c)

    def unrolled(c, xs):
        for x in xs:
            c = step(c, x, lambda test, yes, no: np.where(test, yes(), no()))
        return c

    def scanned(c, xs):
        return tg.scan(lambda c, x: (step(c, x, tg.cond), None), c, xs)[0]

    xs = np.array([2.0, -3, -0.5, 4])
    for found, expected in zip(
        *(tg.grad(f, (0, 1))(0.7, xs) for f in (scanned, unrolled)), strict=True
    ):
        assert np.isfinite(found).all()
        assert_allclose(found, expected)


def test_a_last_carry_that_is_not_used_adds_no_nan():
    def total(x):
        return tg.scan(lambda c, _: (np.sqrt(c - 1), c), x, length=3)[1].sum()  # 5, 2, 1

    assert_allclose(tg.grad(total)(5.0), 1 + 1 / 4 + 1 / 8)


def heron(a):
    return tg.while_loop(lambda x: abs(x * x - a) > 1e-14 * a, lambda x: (x + a / x) / 2, a)


@pytest.mark.sampled(4)
def test_a_while_loop_has_both_modes_to_any_order():
    assert_allclose(tg.vmap(tg.jacfwd(tg.jacfwd(heron)))(X + 1), -((X + 1) ** -1.5) / 4)
    assert_allclose(tg.vmap(tg.grad(heron))(X + 1), (X + 1) ** -0.5 / 2)
    assert_allclose(tg.vmap(tg.grad(tg.grad(heron)))(X + 1), -((X + 1) ** -1.5) / 4)
    assert_allclose(tg.grad(lambda x: x * heron(tg.stop_gradient(x)))(4.0), 2)


@tg.custom_vjp
def root(a):
    return heron(a)


root.defvjp(lambda a: (root(a),) * 2, lambda x, g: (g / (2 * x),))


def test_custom_vjp_gives_a_solver_its_implicit_gradient_to_any_order():
    assert_allclose(root(4.0), 2)
    assert_allclose(tg.grad(lambda a: tg.vmap(root)(a).sum())(X), X**-0.5 / 2)
    assert_allclose(tg.vmap(tg.grad(tg.grad(root)))(X), -(X**-1.5) / 4)
    assert_allclose(tg.vmap(tg.hessian(root))(X), -(X**-1.5) / 4)


def test_a_solver_that_both_sides_run_is_run_once():
    own = tg.custom_vjp(heron)
    own.defvjp(lambda a: (heron(a),) * 2, lambda x, g: (g / (2 * x),))
    assert tg.lower(tg.value_and_grad(own), X[0]).schedule.count("The while") == 1


def test_custom_vjp_with_arguments_that_get_no_gradient():
    clipped = tg.custom_vjp(lambda limit, x, unused: x, nondiff_argnums=(0,))
    clipped.defvjp(lambda _, x, __: (x, None), lambda limit, _, g: (g.clip(-limit, limit), None))
    assert tg.grad(lambda x: clipped(3, x, x) @ (X * X))(X).tolist() == [1, 3, 3]


def test_custom_vjp_keeps_promotion_and_gives_nan_for_a_stray_index():
    scaled = tg.custom_vjp(lambda x, i, by: x * by)
    scaled.defvjp(
        lambda x, i, by: (x * by, (x, i)), lambda kept, g: (g * kept[0][kept[1]], None, None)
    )
    x = np.float32([2, 3])
    assert scaled(x, 0, 2.0).dtype == scaled(x, 0, 2).dtype == "float32"
    slope = tg.grad(lambda x, i: scaled(x, i, 2.0).sum())
    assert_array_equal([slope(x, np.int64(1)), slope(x, np.int64(2))], [[3, 3], [np.nan] * 2])


def test_mistakes_with_custom_vjp():
    def closing_over(scale):
        scaled = tg.custom_vjp(lambda x: x * scale)
        scaled.defvjp(lambda x: (scaled(x), None), lambda _, g: (g * scale,))
        return scaled(scale)

    with pytest.raises(TypeError, match="not among the arguments"):
        tg.grad(closing_over)(2.0)
    own = tg.custom_vjp(lambda x: x.sum())
    with pytest.raises(ValueError, match="defvjp"):
        tg.grad(own)(X)
    own.defvjp(lambda x: (x.sum(), None), lambda _, g: (g,))
    with pytest.raises(ValueError, match=r"argument 0 is float64\[3\], but its cotangent"):
        tg.grad(own)(X)


def test_the_tangent_of_a_matrix_that_many_problems_share():
    def solved(matrix):
        return tg.vmap(lambda rows: tg.vmap(lambda b: np.linalg.solve(matrix, b))(rows))(sides)

    matrix, sides = np.diag([1.0, 2, 4]), random((11, 2, 3))
    _, tangent = tg.jvp(solved, (matrix,), (np.diag([0.0, 0, 1]),))
    assert_allclose(tangent, sides * [0, 0, -1 / 16])


def test_the_columns_that_complete_a_basis_have_nan_for_a_tangent():
    a, direction = random((4, 2)), random((4, 2), seed=1)
    tangent = tg.jvp(lambda a: np.linalg.svd(a).U ** 2, (a,), (direction,))[1]
    thin = finite_differences(lambda a: np.linalg.svd(a).U[:, :2] ** 2, [a], [direction])
    assert_allclose(tangent[:, :2], thin, atol=1e-7)
    assert np.isnan(tangent[:, 2:]).all()


@pytest.mark.parametrize("inner", [tg.jacfwd, tg.jacrev])
@pytest.mark.parametrize("outer", [tg.jacfwd, tg.jacrev])
@pytest.mark.sampled(8)
def test_second_derivatives_of_a_matrix_function_in_either_mode(outer, inner):
    a, b = definite((2, 2)), definite((3, 2, 2))[1]

    def f(t):  # its square is the matrix itself
        root = tg.hermitian_function(tg.sqrt, a + t * t * b)
        return (root @ root)[1, 0]

    assert_allclose(outer(inner(f))(0.7), 2 * b[1, 0])


def test_a_tangent_must_match_its_primal():
    with pytest.raises(ValueError, match=r"primals\[0\] is float64\[3\], but its tangent"):
        tg.jvp(np.sin, (X,), (X[1:],))
    with pytest.raises(TypeError, match="must be tuples"):
        tg.jvp(np.sin, X, X)


def test_jvp_reads_the_source_of_its_function():
    def halved(x):
        while x > 1:
            x = x / 2
        return x

    assert tg.jvp(halved, (6.0,), (1.0,)) == (0.75, 0.125)
