"""Every decomposition and solver, on both routes, on seeded families that break naive algorithms.

Errors must stay under ``30 (m + n) eps``. TECGEN_TEST_COPIES sets how many of each family to draw.
"""

import functools
import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import INEXACT, eps, is_on_gpu, random, rules

import tecgen as tg

COPIES = int(os.environ.get("TECGEN_TEST_COPIES", "3"))
SQUARE = [(2, 2), (3, 3), (13, 13)]
SHAPES = [*SQUARE, (7, 4), (4, 7), (40, 5)]


@functools.cache
def families(shape, dtype):
    (m, n), r, limits = shape, min(shape), np.finfo(dtype)
    members = []
    for seed in range(COPIES):
        x = random(shape, np.result_type(dtype, float), seed)
        u, _, vh = np.linalg.svd(x, full_matrices=False)
        spectra = [
            np.zeros(r),
            np.eye(r)[0],
            np.ones(r),
            np.where(np.arange(r) < r // 2, 2, 1),
            1 + 10 * limits.eps * np.arange(r),
            np.append(np.ones(r - 1), 0),
            *(np.geomspace(1, float(limits.eps) ** power, r) for power in (0.3, 0.7, 1)),
        ]
        members += [u * spectrum @ vh for spectrum in spectra]
        grades = float(limits.eps) ** np.linspace(0, 2, max(shape))
        members += [x, x * grades[:n], x * grades[:n][::-1], x * grades[:m, None], np.triu(x, 1)]
        members += [x * (limits.max / 8 / max(shape)), x * (limits.tiny / limits.eps)]
        members += [np.round(x), np.round(x / 2), np.full(shape, x[0, 0]), np.eye(m, n)[::-1]]
        angle = 0.3 + seed % 5 / 4
        kahan = np.eye(m, n) - np.cos(angle) * np.triu(np.ones(shape), 1)
        members += [np.sin(angle) ** np.arange(m)[:, None] * kahan]
    return np.array(members).astype(dtype)


def exact(x):
    return x.astype(np.clongdouble)


def size(x):
    return abs(x).max((-2, -1))


def assert_small(error, scale, x):
    bound = 30 * sum(x.shape[-2:]) * eps(x.dtype) * np.asarray(scale, np.longdouble)
    assert np.all(error <= bound), f"members {np.flatnonzero(~(error <= bound))} are over the bound"


def assert_orthonormal(q, x):
    assert_small(size(exact(q).conj().mT @ q - np.eye(q.shape[-1])), 1, x)


@pytest.mark.parametrize("dtype", INEXACT)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.sampled(32)
def test_svd_and_qr(solve_by, shape, dtype):
    x, r = families(shape, dtype), min(shape)
    full = dtype in ("float32", "complex128")
    u, s, vh = solve_by(tg.svd, x, full_matrices=full)
    assert_small(size(exact(u)[..., :r] * s[:, None] @ vh[:, :r] - x), size(x), x)
    assert (np.diff(s) <= 0).all() and (s >= 0).all()
    assert_small(abs(solve_by(tg.svdvals, x) - s).max(-1), size(x), x)

    q, upper = solve_by(tg.qr, x, mode="complete" if full else "reduced")
    assert_small(size(exact(q) @ upper - x), size(x), x)
    assert not np.tril(upper, -1).any()
    for factor in (u, vh.mT, q):
        assert_orthonormal(factor, x)


@pytest.mark.parametrize("dtype", INEXACT)
@pytest.mark.parametrize("shape", SQUARE)
@pytest.mark.sampled(24)
def test_eigh_solve_and_det(solve_by, shape, dtype):
    x = families(shape, dtype)
    unit = (x / np.maximum(size(x), 1e-30)[:, None, None]).astype(dtype)
    hermitian = np.concatenate([x + x.conj().mT, unit @ unit.conj().mT])
    hermitian = (hermitian + hermitian.conj().mT) / 2
    values, vectors = solve_by(tg.eigh, hermitian)
    rebuilt = exact(vectors) * values[:, None] @ vectors.conj().mT
    assert_small(size(rebuilt - hermitian), size(hermitian), x)
    assert (np.diff(values) >= 0).all()
    assert_orthonormal(vectors, x)

    y = (x @ random((shape[0], 1), dtype)) / 4
    solution = solve_by(tg.solve, x, y)
    solved = np.isfinite(solution).all((1, 2))
    assert solved[np.linalg.cond(unit) < 1e-2 / eps(dtype)].all()
    residual = size(exact(x[solved]) @ solution[solved] - y[solved])
    assert_small(residual, size(exact(x[solved])) * size(solution[solved]), x)

    # A backward error changes the determinant by at most this much.
    singular = np.linalg.svdvals(unit.astype(complex))
    sensitivity = singular[:, 0] * np.prod(singular[:, :-1] + 30 * eps(dtype) * singular[:, :1], -1)
    assert_small(
        abs(solve_by(tg.det, unit) - np.linalg.det(unit.astype(complex))), sensitivity + 1e-30, x
    )


@pytest.mark.parametrize("dtype", INEXACT)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.sampled(32)
def test_pinv_and_lstsq(solve_by, shape, dtype):
    x, y = families(shape, dtype), random((shape[0], 2), dtype)
    scale = np.ldexp(1.0, -np.frexp(size(x))[1])[:, None, None]
    unit = x.astype(complex) * scale
    singular = np.linalg.svdvals(unit)
    cutoff = eps(dtype) * (min(shape) + np.sqrt(max(shape)))
    ratios = singular / np.maximum(singular[:, :1], 1e-300)
    is_clear = ((ratios > 4 * cutoff) | (ratios < cutoff / 2)).all(-1)
    assert is_clear.mean() > 0.5
    truth = np.linalg.pinv(unit, cutoff)
    condition = 1 + singular[:, 0] * np.linalg.norm(truth, 2, (1, 2))

    error = size(solve_by(tg.pinv, x) / scale - truth)
    assert_small(error[is_clear], (condition * size(truth))[is_clear], x)
    fit = solve_by(tg.lstsq, x, y)
    assert_array_equal(fit.rank[is_clear], (ratios > cutoff).sum(-1)[is_clear])
    error = size(fit.solution / scale - truth @ y)
    assert_small(error[is_clear], (condition * size(truth) * size(y))[is_clear], x)
    error = abs(fit.residuals - (abs(unit @ truth @ y - y) ** 2).sum(1)).max(-1)
    assert_small(error[is_clear], (condition * size(y) ** 2)[is_clear], x)


@pytest.mark.parametrize("rows", [16, 60, 500, 2000])
def test_equal_columns_of_equal_entries_have_rank_one(solve_by, rows):
    x = np.linspace(1, 2, 300, dtype="float32")[:, None, None] * np.ones((rows, 2), "float32")
    assert (solve_by(tg.lstsq, x, x[0]).rank == 1).all()


def every_op(x):
    square = x[..., :4, :]
    factors = (*tg.svd(x), *tg.qr(x), *tg.eigh(square), tg.pinv(x), tg.pinv(square, hermitian=True))
    fit = tg.lstsq(x, np.ones(6, x.dtype), driver="gelsd")
    return *factors, *fit, tg.solve(square, np.ones(4, x.dtype)), tg.det(square)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_no_bit_depends_on_the_neighbours_or_the_batch_size(solve_by, dtype, request):
    x = families((6, 4), dtype).copy()
    x[5, 1, 0], x[30, 2, 2] = np.nan, -np.inf
    whole = solve_by(every_op, x)
    for result in whole:
        assert (
            np.isnan(result[[5, 30]]).all()
            if result.dtype.kind != "i"
            else not result[[5, 30]].any()
        )
    rng = np.random.default_rng(0)
    # On a GPU the batch size can decide a schedule.
    counts = 1, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33
    for count in [len(x)] if is_on_gpu(request.config) else counts:
        picks = rng.permutation(len(x))[:count]
        for part, expected in zip(solve_by(every_op, x[picks]), whole, strict=True):
            is_number = ~np.isnan(expected[picks])
            assert_array_equal(np.isnan(part), ~is_number)
            assert part[is_number].tobytes() == expected[picks][is_number].tobytes()


def test_a_matrix_that_does_not_converge_gives_nan(monkeypatch, tmp_path):
    from tecgen.ops.linalg import chasing, jacobi

    monkeypatch.setattr(jacobi, "MAX_SWEEPS", 2)
    monkeypatch.setattr(chasing, "_SWEEPS_PER_VALUE", 0)
    monkeypatch.setattr(chasing, "_MIN_SWEEPS", 2)
    monkeypatch.setenv("TECGEN_CACHE_DIR", str(tmp_path))
    x = np.stack([np.eye(5), random((5, 5))])
    iterations = tg.svd, tg.eigh, tg.eig
    # The odd factor keeps this crippled kernel from being found by any other test.
    for result in tg.jit(lambda x: [y for f in iterations for y in f(x * 1.0625)])(x):
        assert np.isfinite(result[0]).all() and np.isnan(result[1]).all()


@pytest.mark.parametrize(
    ("shape", "rule"),
    [
        ((3, 3), "MatrixPerLane"),
        ((1000, 16, 16), "MatrixPerLane"),
        ((1000, 200, 6), "MatrixPerLane"),
        ((2, 24, 24), "Lapack"),
        ((1000, 128, 128), "Lapack"),
        ((1000, 50_000, 2), "Lapack"),
    ],
)
def test_the_route_follows_shape_and_batch_size(shape, rule):
    assert rules(tg.pinv, tg.Spec(shape, "float64"), target="cpu:x86-64-v3") == [rule]


def test_the_code_does_not_grow_with_the_matrices():
    small, large = (tg.lower(tg.qr, tg.Spec(("n", n, n), "float64")).source for n in (20, 40))
    assert "geqrf" not in large and len(large) < 1.5 * len(small)
