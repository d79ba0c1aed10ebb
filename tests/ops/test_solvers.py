import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import INEXACT, assert_close, eps, random, wide

import tecgen as tg
from tecgen.compiler.plan import Plan
from tecgen.frontend.calls.function import trace_specs

DRIVERS = [None, "gels", "gelsy", "gelsd", "gelss"]


def of_rank(shape, rank, dtype):
    """Its singular values run from 1 down to 0.1, and then are zero."""
    left, right = (np.linalg.qr(wide(random((size, rank), dtype))).Q for size in shape)
    return (left * np.linspace(1, 0.1, rank) @ right.T).astype(dtype)


@pytest.mark.parametrize(
    ("shape", "dtype", "rcond"),
    [
        *[(shape, "float64", 1e-15) for shape in [(5, 5), (4, 5), (5, 4)]],
        *[((3, *shape), "float64", 1e-15) for shape in [(5, 5), (4, 5), (5, 4), (6, 5, 4)]],
        ((2, 200, 300), "float64", 1e-15),
        ((3, 5, 5), "float32", 1e-15),
        ((3, 5, 5), "float64", 1e-10),
    ],
)
@pytest.mark.sampled(8)
def test_pinv_matches_numpy(call, shape, dtype, rcond):
    x = np.random.default_rng(0).random(shape).astype(dtype)
    assert_close(call(tg.pinv, x, rcond=rcond), np.linalg.pinv(wide(x), rcond), dtype, ulps=500)


@pytest.mark.parametrize("shape", [(5, 5), (3, 5, 5)])
@pytest.mark.parametrize("dtype", INEXACT)
def test_hermitian_pinv_reads_the_lower_triangle(call, shape, dtype):
    x = random(shape, dtype)
    x = x + x.conj().mT
    result = call(tg.pinv, np.tril(x) + np.triu(x * np.nan, 1), rcond=1e-15, hermitian=True)
    assert_close(result, np.linalg.inv(wide(x)), dtype, ulps=500)


@pytest.mark.parametrize("dtype", INEXACT)
@pytest.mark.parametrize("shape", [(6, 4), (4, 6), (60, 45), (45, 60)])
@pytest.mark.sampled(8)
def test_pinv_of_any_rank_at_any_scale(dtype, shape):
    x = np.stack([of_rank(shape, rank, dtype) for rank in (0, 1, 3, min(shape))])
    expected = np.linalg.pinv(wide(x), 1e-4)
    extreme = 2.0 ** (100 if eps(dtype) > 1e-10 else 830)
    for scale in (1, extreme, 1 / extreme):
        assert_close(tg.pinv(x * scale) * scale, expected, dtype, ulps=300)


def test_rcond_is_the_cutoff(solve_by):
    x = np.diag([1, 1e-3, 1e-6])
    for rcond, kept in [(0, 3), (1e-7, 3), (9e-7, 3), (1e-5, 2), (0.5, 1), (1, 0)]:
        assert np.count_nonzero(abs(solve_by(tg.pinv, x, rcond=rcond)) > 0.5) == kept
        assert solve_by(tg.lstsq, x, np.ones(3), rcond=rcond).rank == kept


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("shape", [(7, 4), (4, 7), (50, 40), (40, 50)])
@pytest.mark.sampled(16)
def test_lstsq_of_any_rank(driver, dtype, shape):
    ranks = [0, 2, min(shape)]
    x = np.stack([of_rank(shape, rank, dtype) for rank in ranks])
    y = random((3, shape[0], 2), dtype)
    fit = tg.lstsq(x, y, driver=driver)
    solution = np.linalg.pinv(wide(x), 1e-4) @ y
    assert_close(fit.solution, solution, dtype, ulps=300)
    assert_close(fit.residuals, np.sum(abs(x @ solution - y) ** 2, 1), x.real.dtype, ulps=300)
    assert_array_equal(fit.rank, np.array(ranks), strict=True)
    values = np.linalg.svdvals(wide(x))[:, : min(shape) * (driver in ("gelsd", "gelss"))]
    assert_close(fit.singular_values, values, x.real.dtype, ulps=50)


@pytest.mark.parametrize(
    ("x", "y"),
    [
        ((6, 3), (6, 2)),
        ((4, 6, 3), (4, 6, 2)),
        ((6, 3), (300, 6, 2)),
        ((4, 6, 3), (6, 2)),
        ((1, 4, 6, 3), (5, 1, 6, 1)),
        ((2, 1, 3, 6), (2, 5, 3, 2)),
        ((50, 40), (3, 50, 100)),
        ((4, 6, 3), (6,)),
        ((0, 6, 3), (6, 2)),
        ((6, 3), (0, 6, 2)),
        ((6, 3), (6, 0)),
        ((2, 6, 0), (6, 2)),
        ((2, 0, 3), (0, 2)),
    ],
)
@pytest.mark.sampled(12)
def test_lstsq_broadcasts(call, x, y):
    x, y = random(x), random(y, seed=1)
    fit = call(tg.lstsq, x, y, driver="gelsd")
    sides = y[:, None] if y.ndim == 1 else y
    solution = np.linalg.pinv(x) @ sides
    residuals, batch = np.sum((x @ solution - sides) ** 2, -2), solution.shape[:-2]
    assert_close(fit.solution, solution[..., 0] if y.ndim == 1 else solution, ulps=200)
    assert_allclose(fit.residuals, residuals[..., 0] if y.ndim == 1 else residuals, atol=1e-12)
    assert_array_equal(fit.rank, np.full(batch, min(x.shape[-2:])), strict=True)
    values = np.linalg.svdvals(x)
    assert_close(fit.singular_values, np.broadcast_to(values, batch + values.shape[-1:]))


@pytest.mark.parametrize("shape", [(7, 3), (3, 7), (50, 40)])
@pytest.mark.parametrize(
    ("a", "b"), [(1e250, 1e250), (1e-250, 1e-250), (1e-150, 1e150), (1e250, 1)]
)
def test_lstsq_at_any_scale(shape, a, b):
    x, y = random(shape), random(shape[0])
    assert_close(tg.lstsq(x * a, y * b).solution / (b / a), np.linalg.pinv(x) @ y, ulps=300)


@pytest.mark.parametrize(("dtype", "spread"), [("float32", 1e25), ("float64", 1e200)])
def test_gels_solves_badly_scaled_columns_and_rows(solve_by, dtype, spread):
    x, y, scales = random((9, 3)), random(9), np.array([spread, 1, 1 / spread])
    tall = solve_by(tg.lstsq, (x * scales).astype(dtype), y.astype(dtype), driver="gels")
    assert_close((tall.solution * scales).astype(dtype), np.linalg.pinv(x) @ y, ulps=100)
    flat = solve_by(
        tg.lstsq, (x * scales).T.astype(dtype), (y[:3] * scales).astype(dtype), driver="gels"
    )
    assert_close(flat.solution, np.linalg.pinv(x.T) @ y[:3], ulps=100)
    assert tall.rank == flat.rank == 3


def test_nan_in_one_right_hand_side_stays_there(solve_by):
    x, y = random((6, 3)), random((6, 3), seed=1)
    clean = solve_by(tg.lstsq, x, y)
    y[2, 1] = np.inf
    fit = solve_by(tg.lstsq, x, y)
    assert np.isnan([*fit.solution[:, 1], fit.residuals[1]]).all() and fit.rank == 3
    assert_array_equal(fit.solution[:, ::2], clean.solution[:, ::2])


def test_a_traced_rcond_that_is_negative_gives_nan():
    invert = tg.jit(lambda x, rcond: tg.pinv(x, rcond))
    assert_allclose(invert(np.diag([1, 0.1]), np.float32(0.5)), np.diag([1, 0]))
    assert np.isnan(invert(np.diag([1, 0.1]), np.float32(-1))).all()


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        ((3,), (3, 1), {}, "x must have at least 2 axes"),
        ((3, 2), (), {}, "y must have at least 1 axis"),
        ((3, 2), (4, 1), {}, "x has 3 rows but y has 4"),
        ((2, 3, 2), (4, 3, 1), {}, "do not broadcast"),
        ((3, 2), (3,), {"driver": "qr"}, "None, 'gels', 'gelsy', 'gelsd', 'gelss'"),
        ((3, 2), (3,), {"rcond": -1}, "rcond must be 0 or more, not -1"),
        ((3, 2), (3,), {"rcond": np.float64("nan")}, "rcond must be 0 or more, not nan"),
    ],
)
def test_lstsq_mistakes_are_named(call, x, y, options, message):
    with pytest.raises(ValueError, match=f"lstsq: .*{message}"):
        call(tg.lstsq, np.ones(x), np.ones(y), **options)


@pytest.mark.parametrize(
    ("x", "y"),
    [
        ((4, 4), (4,)),
        ((21, 4, 4), (21, 4, 3)),
        ((4, 4), (4, 70_001)),
        ((4, 4), (300, 4, 2)),
        ((3, 1, 4, 4), (5, 4, 1)),
        ((1, 5, 50, 50), (2, 1, 50, 3)),
        ((2, 0, 0), (0, 3)),
        ((4, 4), (4, 0)),
    ],
)
def test_solve_broadcasts(call, x, y):
    x, y = random(x) + 9 * np.eye(x[-1]), random(y, seed=1)
    assert_close(call(tg.solve, x, y), np.linalg.solve(x, y), ulps=300)


@pytest.mark.parametrize("dtype", INEXACT)
@pytest.mark.sampled(8)
def test_an_exactly_singular_matrix_gives_nan_and_zero(solve_by, dtype):
    x = np.array([[[1, 2], [2, 4]], [[0, 0], [0, 0]], [[0, 1], [0, 2]], [[0, 2], [4, 1]]], dtype)
    assert_array_equal(solve_by(tg.det, x), np.array([0, 0, 0, -8], dtype), strict=True)
    solution = solve_by(tg.solve, x, np.array([2, 5], dtype))
    assert np.isnan(solution[:3]).all() and solution[3].tolist() == [1, 1]


def test_det_does_not_overflow_on_the_way(solve_by):
    x = np.diag([1e200, 1e200, 1e200, -1e-200, 1e-200, 3e-200])
    assert_allclose(solve_by(tg.det, np.stack([x, x[::-1]])), [-3, 3], rtol=1e-15)


def test_det_of_integers_and_of_nothing():
    assert repr(tg.det(np.array([[1, 2], [4, 4]]))) == repr(np.float64(-4))
    assert tg.det(np.zeros((2, 0, 0))).tolist() == [1, 1]


def test_solve_and_det_need_square_matrices():
    with pytest.raises(ValueError, match="solve: x must be square, but is 3 by 2"):
        tg.solve(np.ones((3, 2)), np.ones(3))
    with pytest.raises(ValueError, match="det: x must be square"):
        tg.det(np.ones((3, 2)))


@pytest.mark.parametrize(("dtype", "scale"), [("float32", 1e25), ("complex128", 1e200)])
def test_elimination_keeps_a_small_row_beside_a_large_one(solve_by, dtype, scale):
    x = np.array([[scale, scale], [0, 1 / scale]], dtype)
    assert_close(solve_by(tg.det, x), 1)
    assert_close(solve_by(tg.solve, x, x.sum(1)), [1, 1])


@pytest.mark.parametrize(("dtype", "scale"), [("float32", 1e-12), ("float64", 1e-40)])
def test_a_tiny_rcond_resolves_a_tiny_block(solve_by, dtype, scale):
    x, expected = np.zeros((2, 4, 4), dtype)
    x[0, 0], x[1:3, 1:3] = 1, np.array([[1, 1], [0, 1]]) * scale
    expected[0, 0], expected[1:3, 1:3] = 1, np.array([[1, -1], [0, 1]]) / scale
    assert_close(solve_by(tg.pinv, x, rcond=scale / 1000), expected)


def test_results_that_are_not_used_take_no_scratch_memory():
    specs = tg.Spec((5, 3), "float64"), tg.Spec((1_000_000, 5, 2), "float64")
    plan = Plan("solution", trace_specs(lambda x, y: tg.lstsq(x, y).solution, specs))
    assert plan._scratch_bytes < 100_000
