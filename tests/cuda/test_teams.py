"""Matrices that several threads share, against NumPy. The mock also finds any missing barrier."""

import numpy as np
import pytest
import scipy.linalg
from mock_gpu import to_gpu, to_host
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_close, definite, random, rules

import tecgen as tg
from tecgen.frontend import trees
from tecgen.runtime.cuda import nvrtc

pytestmark = pytest.mark.usefixtures("gpu")


def by_teams(function, *arrays):
    assert "MatrixPerTeam" in rules(function, *arrays, target="cuda:sm_90")
    return trees.mapped(to_host, tg.jit(function)(*map(to_gpu, arrays)))


def awkward(n, dtype, columns=None):
    """Beside a usual matrix: a graded one, one with a repeated column, and one with a NaN."""
    x = random((4, n, columns or n), dtype)
    x[1] *= np.geomspace(1, 1e-20, n)[:, None].astype(x.real.dtype)
    x[2, :, 1], x[3, 1, 0] = x[2, :, 0], np.nan
    return x


def lu(n, dtype):
    x, y = random((3, n, n), dtype), random((3, n, 1), dtype)
    solution, inverse, det = by_teams(lambda x, y: (tg.solve(x, y), tg.inv(x), tg.det(x / 4)), x, y)
    assert_close(x @ solution, y, ulps=2000)
    assert_close(x @ inverse, np.broadcast_to(np.eye(n), x.shape), ulps=2000)
    assert_allclose(det, np.linalg.det(x / 4), rtol=2000 * np.finfo(dtype).eps)


def cholesky(n, dtype):
    x, y = definite((2, n, n), dtype), random((2, n, n + 3), dtype)
    factor, solution = by_teams(lambda x, y: (f := tg.cholesky(x), tg.cholesky_solve(f, y)), x, y)
    assert_close(factor, np.linalg.cholesky(x), ulps=200)
    assert_close(x @ solution, y, ulps=2000)


def qr(n, dtype):
    x = random((2, n + 3, n), dtype)
    found = by_teams(lambda x: tg.qr(x, "complete"), x)
    for factor, expected in zip(found, np.linalg.qr(x, "complete"), strict=True):
        assert_close(factor, expected, ulps=500)


def svd(n, dtype):
    u, s, vh = by_teams(tg.svd, x := awkward(n, dtype))
    assert np.isnan(s[3]).all()
    assert_close(s[:3], np.linalg.svdvals(x[:3]), ulps=50)
    assert_close((u * s[:, None] @ vh)[:3], x[:3], ulps=500)
    assert_close((u.conj().mT @ u)[:3], np.tile(np.eye(n), (3, 1, 1)), ulps=200)


def eigh(n, dtype):
    x = awkward(n, dtype)
    w, v = by_teams(tg.eigh, x := x @ x.conj().mT)
    assert np.isnan(w[3]).all()
    assert_close(w[:3], np.linalg.eigvalsh(x[:3]), ulps=50)
    assert_close((v * w[:, None] @ v.conj().mT)[:3], x[:3], ulps=200)


def least_squares(n, dtype):
    x, y = awkward(n + 5, dtype, n)[::2], random((2, n + 5, 2), dtype)
    inverse, fit = by_teams(
        lambda x, y: (tg.pinv(x, 1e-4), tg.lstsq(x, y, 1e-4, refine=True)), x, y
    )
    assert_close(inverse, np.linalg.pinv(x, 1e-4), ulps=500)
    assert_close(fit.solution, np.linalg.pinv(x, 1e-4) @ y, ulps=500)
    assert_array_equal(fit.rank, [n, n - 1])


def expm(n, dtype):
    x = random((2, n, n), dtype) / 3
    assert_close(by_teams(tg.expm, x), scipy.linalg.expm(x), ulps=100)


def eig(n, dtype):
    w, v = by_teams(tg.eig, x := random((2, n, n), dtype))
    assert_close((x @ v).astype(v.dtype), v * w[:, None], ulps=200)
    assert_close(np.sort(w.real), np.sort(np.linalg.eigvals(x).real), ulps=500)


@pytest.mark.sampled(16)
@pytest.mark.parametrize(
    ("n", "dtype"), [(8, "float64"), (7, "complex128"), (13, "float32"), (33, "float64")]
)
@pytest.mark.parametrize("family", [lu, cholesky, qr, svd, eigh, least_squares, expm, eig])
def test_a_part_of_a_warp_or_a_block_gives_numpys_results(family, n, dtype):
    family(n, dtype)


def test_a_matrix_may_fill_the_shared_memory_or_lie_beyond_it():
    for n in (128, 180):
        x = random((1 + n**3 // 64**3, n, n))
        x, y = x + 30 * np.eye(n), x[..., :1]
        function = tg.jit(tg.solve_triangular)
        assert_close(np.triu(x) @ by_teams(function, x, y), y, ulps=100)


def test_a_matrixs_bits_do_not_depend_on_its_neighbours_in_the_warp():
    x = awkward(8, "float64")[[0, 1, 2, 3, 0, 3, 1, 0, 0]]
    u = by_teams(tg.svd, x).U
    assert_array_equal(u[[4, 7, 8, 6]], u[[0, 0, 0, 1]])


@pytest.mark.parametrize(
    "shapes", [[(3, 3), (3, 700)], [(2, 4, 3), (2, 4, 300)], [(2, 12, 9), (2, 12, 70)]]
)
def test_workers_share_the_right_sides_of_few_matrices(shapes):
    x, y = map(random, shapes)
    solution, _, rank, _ = map(to_host, tg.lstsq(to_gpu(x), to_gpu(y)))
    assert_close(solution, np.linalg.pinv(x) @ y, ulps=200)
    assert_array_equal(rank, np.linalg.matrix_rank(x))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("__syncwarp(", "(void)(", "race on shared memory"),
        ("__syncwarp(", "if (threadIdx.x) __syncwarp(", "without its whole team"),
    ],
)
def test_the_mock_catches_a_fault_within_a_warp(gpu, monkeypatch, tmp_path, old, new, message):
    monkeypatch.setattr(
        nvrtc, "compile_source", lambda text, arch: gpu.compile_source(text.replace(old, new), arch)
    )
    tg.export(tmp_path / "faulty", {"f": (tg.cholesky, [x := definite((2, 8, 8))])}, "cuda:sm_90")
    with pytest.raises(RuntimeError, match=message):
        tg.load(tmp_path / "faulty").f(to_gpu(x))
