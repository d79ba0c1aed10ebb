from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import python, random

import tecgen as tg

X, Y = np.array([1.0, 2]), np.array([3.0, 5])


def test_argnums_picks_one_gradient_or_a_tuple_of_them():
    assert_array_equal(tg.grad(tg.dot)(X, Y), Y)
    assert_array_equal(tg.grad(tg.dot, -1)(X, Y), X)
    assert_array_equal(tg.grad(tg.dot, (1, 0))(X, Y), (X, Y))
    value, (gradient,) = tg.value_and_grad(tg.dot, [0])(X, y=Y)
    assert (value, gradient.tolist()) == (13, [3, 5])


def test_a_gradient_has_the_structure_and_dtype_of_its_argument():
    class Line(NamedTuple):
        slope: object
        unused: object

    gradient = tg.grad(lambda line: (line.slope * Y).sum())(Line(np.float32(2), X))
    assert (gradient.slope, gradient.slope.dtype, gradient.unused.tolist()) == (8, "f4", [0, 0])


def test_gradients_nest_to_any_order_and_take_python_floats():
    assert tg.grad(tg.grad(tg.grad(lambda x: x**4)))(2.0) == 48
    assert tg.jit(lambda x: x * tg.grad(lambda y: y * y)(3.0))(np.float64(2)) == 12


def test_a_closure_over_the_same_tensor_is_a_constant():
    inner = tg.jit(lambda x: tg.grad(lambda y: (x * y).sum())(x))
    assert_array_equal(inner(X), X)
    assert_array_equal(tg.grad(lambda x: (x * inner(x)).sum())(X), 2 * X)


def test_an_inner_gradient_at_a_concrete_point_can_close_over_a_tensor():
    assert tg.grad(lambda z: tg.grad(lambda y: y * y * z)(3.0))(2.0) == 6


def test_a_pullback_from_outside_a_trace_works_inside_one():
    _, pullback = tg.vjp(lambda x: x**3, X)
    assert_array_equal(tg.grad(lambda g: pullback(g)[0].sum())(Y), 3 * X * X)


def test_a_gradient_is_traced_once_and_serves_other_batch_sizes(traces):
    gradient = tg.grad(lambda x: tg.squared_l2_norm(tg.pinv(x)))
    gradient(random((50, 2, 2)))
    traces.clear()
    gradient(random((50, 2, 2)))
    assert not traces
    compiles = tg.cache_info().compiles
    gradient(random((7, 11, 2, 2)))
    assert tg.cache_info().compiles == compiles


def test_vjp_takes_cotangents_in_the_structure_of_the_outputs():
    outputs, pullback = tg.vjp(lambda x, y: (x * y, (x.sum(), x > y)), X, Y)
    assert outputs[1][0] == 3
    assert_array_equal(pullback((X, (10.0, None))), [X * Y + 10, X * X])
    assert_array_equal(pullback((None, (1, outputs[1][1]))), [[1, 1], [0, 0]])


def test_a_pullback_is_that_of_the_moment_of_the_call():
    x, weights = X.copy(), Y.copy()

    def function(x):
        return x * x * weights

    _, pullback = tg.vjp(function, x)
    x[:], weights[:] = 7, 1
    assert_array_equal(pullback(np.ones(2))[0], 2 * X * Y)
    assert_array_equal(tg.vjp(function, x)[1](np.ones(2))[0], [14, 14])


def test_zero_cotangents_for_the_vectors_of_an_svd_do_no_harm_at_repeats():
    (u, s, vh), pullback = tg.vjp(tg.svd, np.eye(3, 2))
    assert_allclose(pullback((0 * u, s, 0 * vh))[0], np.eye(3, 2), atol=1e-15)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: tg.grad(tg.sum)(np.arange(3)), TypeError, "x is int64, which has no gradient"),
        (lambda: tg.grad(tg.sum)(3), TypeError, "int64"),
        (lambda: tg.grad(tg.sum)([1.0]), TypeError, "np.asarray"),
        (lambda: tg.vjp(tg.t, np.eye(2, dtype=int)), TypeError, "int64"),
        (lambda: tg.grad(tg.exp)(X), ValueError, r"one number, but returns float64\[2\]"),
        (lambda: tg.grad(tg.sum)(X * 1j), TypeError, "real float, but returns complex128"),
        (lambda: tg.grad(tg.svd)(np.eye(2)), TypeError, "not a tuple"),
        (lambda: tg.grad(tg.sum, 1)(X), ValueError, "argnums=1 is out of range"),
        (lambda: tg.grad(tg.sum, 0.5), TypeError, "argnums must be an integer"),
        (lambda: tg.grad(3), TypeError, "a function is needed"),
        (lambda: tg.vjp(tg.exp, X)[1](np.ones(3)), ValueError, r"shape \(3,\), but its output"),
        (lambda: tg.vjp(tg.exp, X)[1](X * 1j), TypeError, "complex128, but its output"),
        (lambda: tg.vjp(tg.qr, np.eye(2))[1](np.eye(2)), TypeError, "2 outputs"),
    ],
)
def test_a_mistake_is_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


def test_gradients_do_not_import_pytorch():
    assert python("tg.grad(tg.norm)(np.ones(3)); print('torch' in sys.modules)") == "False"


class TestPyTorch:
    @pytest.fixture
    def torch(self):
        return pytest.importorskip("torch")

    @pytest.mark.parametrize(
        ("function", "dtype", "shapes"),
        [
            (tg.matmul, "complex128", [(2, 3), (3, 2)]),
            (tg.norm, "complex128", [(3,)]),
            (tg.prod, "float64", [(5,)]),
            (tg.pinv, "float64", [(3, 2)]),
            (tg.jit(lambda x, y: tg.lstsq(x, y).solution), "float64", [(3, 2), (3,)]),
        ],
    )
    def test_gradcheck_passes_at_first_and_second_order(self, torch, function, dtype, shapes):
        tensors = [torch.tensor(random(shape, dtype), requires_grad=True) for shape in shapes]
        assert torch.autograd.gradcheck(function, tensors)
        assert torch.autograd.gradgradcheck(function, tensors)

    def test_backward_fills_grad_beside_numpy_operands_and_integer_results(self, torch):
        x, y = torch.eye(3, 2, dtype=torch.float64, requires_grad=True), np.array([1.0, 2, 3])
        result = tg.lstsq(x, y, rcond=1e-9)
        y[:] = 0
        result.solution.sum().backward()
        assert_allclose(x.grad, [[-1, -2], [-1, -2], [3, 3]])
        assert not result.rank.requires_grad

    def test_where_holds_across_separate_calls(self, torch):
        x = torch.tensor([-1.0, 4], requires_grad=True)
        tg.where(x > 0, tg.sqrt(x), 0).sum().backward()
        assert x.grad.tolist() == [0, 0.25]

    def test_a_change_in_place_before_the_backward_pass_is_an_error(self, torch):
        x = torch.ones(2, requires_grad=True) * 2
        y = tg.norm(x)
        x += 1
        with pytest.raises(RuntimeError, match="inplace"):
            y.backward()

    def test_no_derivative_is_dropped_silently(self, torch):
        weights = torch.ones(2, requires_grad=True)
        function = tg.jit(lambda x: x * weights)
        with torch.no_grad():
            function(torch.ones(2))
        with pytest.raises(TypeError, match="requires a gradient"):
            function(torch.ones(2))
        forward = torch.autograd.forward_ad
        with forward.dual_level(), pytest.raises(TypeError, match="forward-mode"):
            dual = forward.make_dual(torch.ones(2), torch.ones(2))
            tg.jit(lambda x: x * dual)(torch.ones(2))

    def test_a_lazy_zero_cotangent_counts_as_zeros(self, torch):
        x = torch.ones(50, requires_grad=True)
        torch.sgn(tg.sqrt(x)).sum().backward()
        assert x.grad.tolist() == [0] * 50

    def test_a_result_can_be_changed_in_place(self, torch):
        x = torch.ones(2, requires_grad=True)
        tg.sqrt(x).mul_(4).sum().backward()
        assert x.grad.tolist() == [2, 2]


def test_the_gradient_of_a_mean_serves_every_batch_size():
    gradient = tg.grad(lambda x: (x * x).mean())
    gradient(np.ones((1000, 3)))
    before = tg.cache_info().compiles
    np.testing.assert_allclose(gradient(np.ones((1001, 3))), np.full((1001, 3), 2 / 3003))
    assert tg.cache_info().compiles == before
