"""``scipy.linalg`` against itself, undecorated."""

import numpy as np
import pytest
import scipy.linalg as sl
from oracle import same_for_each
from support import assert_is_gradient, random

import tecgen as tg
from tecgen.frontend import trees


def definite(a):
    """Its lower triangle is not that of the same matrix."""
    return a @ a.conj().T + 3 * np.eye(len(a), dtype=a.dtype) + np.tril(a, -1) / 9


CALLS = [
    lambda a, b: sl.solve(a, b),
    lambda a, b: sl.solve(definite(a), b[:, 0], assume_a="pos"),
    lambda a, b: sl.solve(a, b, lower=True, assume_a="sym"),
    lambda a, b: sl.solve(a, b, assume_a="her"),
    lambda a, b: sl.solve(a, b, assume_a="upper triangular"),
    lambda a, b: sl.solve(a.real, b.real, transposed=True),
    lambda a, b: sl.solve_triangular(a, b, trans="C", lower=True),
    lambda a, b: sl.solve_triangular(a, b[:, 0], unit_diagonal=True),
    lambda a, b: (sl.inv(a), sl.det(a), sl.norm(b[0]), sl.norm(a, 1)),
    lambda a, b: sl.lstsq(a[:, :3], b[:, 0]),
    lambda a, b: sl.lstsq(a[:3], b[:3]),
    lambda a, b: sl.pinv(b, atol=1e-3, return_rank=True),
    lambda a, b: [abs(x) for x in sl.eigh(a, lower=False)],
    lambda a, b: [abs(x) for x in sl.eigh(a, definite(a), subset_by_index=[1, 2])],
    lambda a, b: (sl.eigvalsh(a), sl.svdvals(b), abs(sl.svd(b, False)[0])),
    lambda a, b: (sl.qr(b), sl.qr(b, mode="economic"), sl.qr(b, mode="r")),
    lambda a, b: (sl.cholesky(definite(a)), sl.cholesky(definite(a), True)),
    lambda a, b: sl.cho_solve(sl.cho_factor(definite(a)), b),
    lambda a, b: sl.cho_solve(sl.cho_factor(definite(a), lower=True), b[:, 1]),
    lambda a, b: (sl.lu_factor(a), sl.lu_factor(b), sl.lu_factor(b.T)),
    lambda a, b: [sl.lu_solve(sl.lu_factor(a), b, trans) for trans in (0, 1, 2)],
    lambda a, b: sl.solve_banded((1, 1), a[:3], b[:, 0]),
    lambda a, b: sl.solve_banded((2, 1), a[:4], b),
    lambda a, b: sl.solve_banded((0, 2), a[:3], b),
    lambda a, b: sl.solve_banded((0, 0), a[:1], b),
    lambda a, b: sl.expm(a),
    lambda a, b: sl.block_diag(a, b[0], 2.0, np.eye(2)),
]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.sampled(14)
def test_the_result_is_scipys(call, dtype):
    same_for_each(call, random((3, 5, 5), dtype), random((3, 5, 2), dtype, seed=1))


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.sampled(14)
def test_the_dtypes_are_scipys(call, dtype):
    given = [
        (9 * random(shape) + 30 * np.eye(*shape) + 1).astype(dtype) for shape in ((5, 5), (5, 2))
    ]
    given[0][given[0] == 0] = 1
    expected = [np.asarray(x).dtype for x in trees.leaves(call(*given))]
    assert [x.dtype for x in tg.lower(call, *given)._program.outputs][: len(expected)] == expected


@pytest.mark.parametrize("call", CALLS[-8:-2])
@pytest.mark.sampled(6)
def test_an_elimination_has_its_gradient(call):
    def loss(a, b):
        return sum(np.sin(x).sum() for x in trees.leaves(call(a, b)) if x.dtype.kind == "f")

    given = random((5, 5)) + np.eye(5), random((5, 2), seed=1)
    assert_is_gradient(tg.grad(loss, (0, 1))(*given), loss, given)


def test_a_long_band_needs_its_pivots_and_a_singular_one_gives_nan():
    bands, b = random((2, 3, 3000)), random((2, 3000), seed=1)
    bands[0, 1, ::2], bands[1, :, 7] = 0, 0
    found = tg.vmap(lambda ab, b: sl.solve_banded((1, 1), ab, b))(bands, b)
    np.testing.assert_allclose(found[0], sl.solve_banded((1, 1), bands[0], b[0]), rtol=1e-6)
    assert np.isnan(found[1]).any()
