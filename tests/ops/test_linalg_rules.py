"""What every function of matrices promises, whatever it computes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import INEXACT, assert_close, assert_is_gradient, needs, random, rules, wide

import tecgen as tg


def rebuilt_logarithm(x):
    w, v = tg.eig(x)
    return v * tg.log(w)[..., None, :] @ tg.inv(v)


def refined_fit(x):
    return tg.lstsq(x, x.mT, refine=True).solution


# Each reads the lower triangle at least, and is free of any choice of order or sign.
FUNCTIONS = {
    "inv": tg.inv,
    "slogdet": lambda x: tg.slogdet(x).sign * tg.slogdet(x).logabsdet,
    "solve_triangular": lambda x: tg.solve_triangular(x, x.mT, lower=True),
    "unit_triangular": lambda x: tg.solve_triangular(x.mT, x, unit_diagonal=True),
    "cholesky_solve": lambda x: tg.cholesky_solve(x, x.mT),
    "eigvalsh": lambda x: tg.log(tg.eigvalsh(x)),
    "eigvals": lambda x: tg.log(tg.eigvals(x)).sum(-1),
    "eig": rebuilt_logarithm,
    "expm": lambda x: tg.expm(x * 0.5j if x.dtype.kind == "c" else -x),
    "polar": lambda x: sum(tg.polar(x)),
    "hermitian_function": lambda x: tg.hermitian_function(tg.log, x),
    "refine": refined_fit,
}
# Their values at a 1x1 matrix that holds 2.
AT_TWO = {
    "inv": 0.5, "slogdet": np.log(2), "solve_triangular": 1, "unit_triangular": 2,
    "cholesky_solve": 0.5, "eigvalsh": np.log(2), "eigvals": np.log(2), "eig": np.log(2),
    "expm": np.exp(-2), "polar": 3, "hermitian_function": np.log(2), "refine": 1,
}  # fmt: skip
each_function = pytest.mark.parametrize("name", FUNCTIONS)


def tame(count, order, dtype="float64"):
    """With positive, well separated eigenvalues."""
    x = wide(random((count, order, order), dtype)) / (6 * order)
    return (x + np.diag(np.linspace(1, 4, order))).astype(dtype)


@each_function
@pytest.mark.sampled(8)
def test_orders_zero_and_one(solve_by, name):
    assert_close(solve_by(FUNCTIONS[name], np.full((3, 1, 1), 2.0)).ravel(), [AT_TWO[name]] * 3)
    for shape in [(0, 0), (2, 0, 0), (0, 3, 3)]:
        found = solve_by(FUNCTIONS[name], np.ones(shape))
        assert np.shape(found) == shape[: np.ndim(found)] and not np.any(found)


@each_function
@pytest.mark.parametrize(("order", "dtype"), [(3, "float32"), (4, "float64"), (9, "complex64")])
@pytest.mark.sampled(64)
def test_a_bad_matrix_gives_nan_and_changes_no_bit_of_the_others(solve_by, name, order, dtype):
    x = tame(35, order, dtype)
    good = solve_by(FUNCTIONS[name], x)
    x[3, 1, 0], x[17, 2, 0], x[20], x[33] = np.nan, np.inf, 0, x[33] * (np.finfo(dtype).max / 8)
    found = solve_by(FUNCTIONS[name], x)
    assert np.isnan(found[[3, 17]]).all()
    others = np.setdiff1d(np.arange(35), [3, 17, 20, 33])
    assert np.isfinite(good).all()
    assert_array_equal(found[others], good[others])


@each_function
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.sampled(48)
def test_first_and_second_derivatives(solve_by, name, dtype):
    x, function = tame(2, 3, dtype), FUNCTIONS[name]

    def weighted(y):
        return (y * random(y.shape, y.dtype, seed=1)).real.sum()

    def loss(x):
        return weighted(function(x))

    def curvature(x):
        return weighted(tg.grad(loss)(x))

    for f in (loss, curvature):
        assert_is_gradient([solve_by(tg.grad(f), x)], tg.jit(f), [x])


@each_function
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.sampled(32)
def test_gradients_in_single_precision_match_those_in_double(name, dtype):
    x, gradient = tame(5, 5, dtype), tg.grad(lambda x: tg.squared_l2_norm(FUNCTIONS[name](x) + 1))
    assert_close(gradient(x), gradient(wide(x)), dtype, ulps=300)


@needs("cc")
@each_function
@pytest.mark.parametrize("order", [3, 100])
@pytest.mark.sampled(20)
def test_it_exports(name, order, tmp_path):
    spec, x = tg.Spec(("n", order, order), "float64"), tame(3, order)
    tg.export(tmp_path / "m", {"f": (FUNCTIONS[name], [spec])})
    assert_close(tg.load(tmp_path / "m").f(x), tg.jit(FUNCTIONS[name])(x), ulps=1000)


@each_function
@pytest.mark.sampled(8)
def test_small_matrices_stay_in_lanes_through_a_chain(name):
    spec = tg.Spec(("n", 3, 3), "float64")
    assert rules(lambda x: FUNCTIONS[name](x @ x.mT), spec, target="cpu:x86-64-v3") == [
        "ItemPerLane"
    ]


@pytest.mark.parametrize("dtype", INEXACT)
def test_result_types(dtype):
    x, real = np.eye(2, dtype=dtype), np.finfo(dtype).dtype
    assert [part.dtype for part in tg.slogdet(x)] == [dtype, real]
    assert [part.dtype for part in tg.eig(x)] == [np.result_type(dtype, "complex64")] * 2
    assert (tg.eigvalsh(x).dtype, tg.matrix_rank(x).dtype) == (real, "int64")


WIDE = np.ones((2, 3))


@pytest.mark.parametrize(
    ("op", "arguments", "message"),
    [
        *((op, [WIDE], "x must be square") for op in (tg.inv, tg.slogdet, tg.expm, tg.eigvalsh)),
        *((op, [WIDE], "x must be square") for op in (tg.eig, tg.eigvals)),
        (tg.polar, [WIDE, True], "x must be square"),
        (tg.hermitian_function, [tg.sqrt, WIDE], "x must be square"),
        (tg.solve_triangular, [WIDE, np.ones(2)], "x must be square"),
        (tg.cholesky_solve, [WIDE, np.ones(2)], "factor must be square"),
        (tg.cholesky_solve, [np.eye(3), np.ones(2)], "factor has 3 rows but y has 2"),
        (tg.matrix_rank, [np.ones(3)], "x"),
    ],
)
def test_a_wrong_shape_is_named(op, arguments, message):
    with pytest.raises(ValueError, match=f"{op.__name__}: {message}"):
        op(*arguments)
