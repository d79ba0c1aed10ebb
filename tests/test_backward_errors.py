"""The fast paths beside LAPACK, on ill-conditioned input: at most 10 times its backward error."""

import mpmath
import numpy as np
import pytest
import scipy.linalg
from precise import precisely
from support import eps, random, with_spectrum

import tecgen as tg

pytestmark = pytest.mark.parametrize("dtype", ["float32", "float64"])


def ill_conditioned(order, dtype, hermitian=False):
    """Families of 40 matrices: one small value, one large one, a slope, and graded entries."""
    for power in (0.4, 0.8):
        small = eps(dtype) ** power
        slope, first = np.geomspace(1, small, order), np.arange(order) == 0
        for spectrum in (np.where(first, small, 1), np.where(first, 1, small), slope):
            yield with_spectrum(spectrum, dtype, 40, hermitian)
        x = random((40, order, order)) * slope[:, None]
        yield (x @ x.mT if hermitian else x).astype(dtype)


def size(x):
    return abs(x.astype(np.longdouble)).max((-2, -1))


def assert_as_stable(error, ours, lapacks, x):
    """The worst of a family, because LAPACK's error on one matrix can be 0 by luck."""
    theirs = [np.array(part) for part in zip(*map(lapacks, x), strict=True)]
    long = x.astype(np.longdouble)
    assert error(long, *ours).max() <= 10 * max(error(long, *theirs).max(), eps(x.dtype) / 2)


@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
@pytest.mark.parametrize("order", [2, 3, 4, 8])
@pytest.mark.sampled(8)
def test_inv_and_solve(order, dtype):
    y = random((order, 1), dtype)

    def of_inverse(x, inverse):
        return size(x @ inverse - np.eye(order)) / size(x) / size(inverse)

    def of_solution(x, solution):
        return size(x @ solution - y) / size(x) / size(solution)

    def by_lu(x, sides):
        return [scipy.linalg.lu_solve(scipy.linalg.lu_factor(x), sides)]

    for x in ill_conditioned(order, dtype):
        assert_as_stable(of_inverse, [tg.inv(x)], lambda a: by_lu(a, np.eye(order, dtype=dtype)), x)
        assert_as_stable(of_solution, [tg.solve(x, y)], lambda a: by_lu(a, y), x)


@pytest.mark.parametrize("order", [2, 3, 4])
def test_det(order, dtype):
    def by_lu(a):
        packed, pivots = scipy.linalg.lu_factor(a)
        return [np.diag(packed).prod() * (-1) ** np.count_nonzero(pivots != np.arange(order))]

    for x in ill_conditioned(order, dtype):
        truth, values = precisely(mpmath.det, x).real, np.linalg.svdvals(x.astype(float))
        sensitivity = values[:, 0] * values[:, :-1].prod(-1)
        assert_as_stable(lambda _, d: abs(d - truth) / sensitivity, [tg.det(x)], by_lu, x)  # noqa: B023


@pytest.mark.parametrize("order", [3, 5, 16, 33])
@pytest.mark.sampled(8)
def test_eigh(order, dtype):
    def error(x, w, v):
        v = v.astype(x.dtype)
        return np.maximum(size(v * w[:, None] @ v.mT - x) / size(x), size(v.mT @ v - np.eye(order)))

    for x in ill_conditioned(order, dtype, hermitian=True):
        x = (x + x.mT) / 2
        assert_as_stable(error, tg.eigh(x), lambda a: scipy.linalg.eigh(a, driver="evd"), x)


@pytest.mark.parametrize("order", [8, 17, 40])
@pytest.mark.sampled(8)
def test_svd(order, dtype):
    def error(x, u, s, vh):
        u, vh = u.astype(x.dtype), vh.astype(x.dtype)
        leaning = size(u.mT @ u - np.eye(order)) + size(vh @ vh.mT - np.eye(order))
        return np.maximum(size(u * s[:, None] @ vh - x) / size(x), leaning)

    for x in ill_conditioned(order, dtype):
        assert_as_stable(error, tg.svd(x), scipy.linalg.svd, x)


@pytest.mark.parametrize("shape", [(70, 70), (130, 41), (45, 101), (600, 40)])
@pytest.mark.sampled(8)
def test_qr_beyond_lanes(shape, dtype):
    def error(x, q, r):
        q = q.astype(x.dtype)
        return np.maximum(size(q @ r - x) / size(x), size(q.mT @ q - np.eye(min(shape))))

    u, _, vh = np.linalg.svd(random((3, *shape)), full_matrices=False)
    x = (u * np.geomspace(1, eps(dtype), min(shape)) @ vh).astype(dtype)
    assert_as_stable(error, tg.qr(x), lambda a: scipy.linalg.qr(a, mode="economic"), x)
