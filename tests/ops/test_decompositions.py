import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import INEXACT, assert_close, eps, random, wide

import tecgen as tg

SHAPES = [(1, 1), (5, 3), (3, 5), (70, 41), (41, 70)]


def with_awkward_members(shape, dtype):
    """A random matrix, a zero one, one of rank one, and two at the ends of the range."""
    x = random((5, *shape), dtype)
    extreme = 1e30 if eps(dtype) > 1e-10 else 1e250
    x[1], x[2] = 0, np.outer(x[0, :, 0], x[0, 0])
    x[3] *= extreme
    x[4] /= extreme
    return x


def assert_rebuilds(product, x):
    error, size = (abs(a).max((-2, -1)) for a in (product - x, x))
    assert (error <= 10 * sum(x.shape[-2:]) * eps(x.dtype) * size).all()


def assert_orthonormal(q):
    gram = wide(q).conj().mT @ q
    assert abs(gram - np.eye(q.shape[-1])).max(initial=0) <= 10 * q.shape[-2] * eps(q.dtype)


@pytest.mark.parametrize("dtype", INEXACT)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("full", [False, True])
@pytest.mark.sampled(12)
def test_svd(dtype, shape, full):
    x, r = with_awkward_members(shape, dtype), min(shape)
    u, s, vh = result = tg.svd(x, full)
    assert result._fields == ("U", "S", "Vh")
    assert [(a.shape, a.dtype) for a in result] == [
        (a.shape, a.dtype) for a in np.linalg.svd(x, full)
    ]
    assert (np.diff(s) <= 0).all() and (s >= 0).all()
    assert_rebuilds(wide(u)[..., :r] * s[:, None] @ vh[:, :r], x)
    assert_orthonormal(u)
    assert_orthonormal(vh.mT)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("shape", SHAPES)
def test_svdvals(call, dtype, shape):
    x = random((2, 3, *shape), dtype)
    assert_close(call(tg.svdvals, x), np.linalg.svdvals(wide(x)), x.real.dtype)


@pytest.mark.parametrize("dtype", INEXACT)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("mode", ["reduced", "complete"])
@pytest.mark.sampled(12)
def test_qr(dtype, shape, mode):
    x = with_awkward_members(shape, dtype)
    q, r = tg.qr(x, mode)
    assert_rebuilds(wide(q) @ r, x)
    assert_orthonormal(q)
    assert not np.tril(r, -1).any()
    assert_close(r[0], np.linalg.qr(x[0], mode).R, dtype, ulps=1000)  # so the signs are LAPACK's


def test_qr_mode_r_is_r_alone(call):
    x = random((2, 6, 4))
    assert_array_equal(call(tg.qr, x, mode="r"), tg.qr(x).R)


@pytest.mark.parametrize("dtype", INEXACT)
@pytest.mark.parametrize("order", [1, 3, 45])
@pytest.mark.parametrize("uplo", ["L", "U"])
@pytest.mark.sampled(12)
def test_eigh_reads_one_triangle(dtype, order, uplo):
    x = with_awkward_members((order, order), dtype)
    x = x + x.conj().mT
    unread = np.triu(np.ones((order, order), bool), 1)
    values, vectors = tg.eigh(np.where(unread if uplo == "L" else unread.T, np.nan, x), uplo)
    assert values.dtype == x.real.dtype and (np.diff(values) >= 0).all()
    assert_rebuilds(wide(vectors) * values[:, None] @ vectors.conj().mT, x)
    assert_orthonormal(vectors)


@pytest.mark.parametrize("op", [tg.svd, tg.svdvals, tg.qr, tg.eigh, tg.pinv])
@pytest.mark.parametrize("order", [4, 40])
@pytest.mark.sampled(8)
def test_a_bad_matrix_changes_no_bit_of_its_neighbours(op, order):
    x = random((21, order, order))
    spoiled = x.copy()
    spoiled[3, -1, 0], spoiled[9, 1, 1], spoiled[12] = np.nan, -np.inf, 1
    others = np.delete(np.arange(21), [3, 9, 12])
    outputs = [r if isinstance(r, tuple) else (r,) for r in (op(x), op(spoiled))]
    for clean, result in zip(*outputs, strict=True):
        assert np.isnan(result[[3, 9]]).all()
        assert_array_equal(result[others], clean[others])


@pytest.mark.parametrize("shape", [(0, 3, 3), (2, 0, 3), (2, 3, 0), (0, 0)])
def test_empty_input_gives_numpys_result(shape):
    x = np.zeros(shape)
    pairs = [
        (tg.svd(x, True), np.linalg.svd(x)),
        (tg.qr(x, "complete"), np.linalg.qr(x, "complete")),
    ]
    pairs += [(tg.eigh(x), np.linalg.eigh(x))] if shape[-1] == shape[-2] else []
    for results, expected in pairs:
        for result, truth in zip(results, expected, strict=True):
            assert_array_equal(result, truth, strict=True)


def test_integers_become_float64():
    assert_allclose(tg.svdvals(np.int8([[3, 0], [0, -4]])), np.array([4.0, 3]), strict=True)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: tg.svd(np.ones(3)), ValueError, "svd: x must have at least 2 axes"),
        (lambda: tg.svd(np.ones((2, 2), "float16")), TypeError, "float16"),
        (lambda: tg.qr(np.ones((2, 2)), "raw"), ValueError, "'reduced', 'complete', 'r'"),
        (lambda: tg.eigh(np.ones((2, 3))), ValueError, "square, but is 2 by 3"),
        (lambda: tg.eigh(np.ones((2, 2)), "X"), ValueError, "UPLO='X'"),
        (lambda: tg.lower(tg.svd, tg.Spec(("n", 3), "f8")), ValueError, "only the batch axes"),
        (lambda: tg.lower(tg.svd, tg.Spec((30000, 30000), "f8")), ValueError, "too large"),
    ],
)
def test_mistakes_are_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


def test_qr_follows_lapack_at_a_negative_zero(solve_by):
    x = -np.eye(2)[::-1]
    assert_close(solve_by(tg.qr, x).R, np.linalg.qr(x).R)


@pytest.mark.parametrize("op", [tg.svd, tg.eigh, tg.qr])
def test_a_factor_is_the_same_when_the_others_are_not_used(op):
    x = random((40, 3, 3), "complex64")
    for number, expected in enumerate(op(x)):
        alone = tg.jit(lambda x, number: op(x)[number])(x, number)
        np.testing.assert_array_equal(alone, expected)
