"""Programs that between them use every CUDA schedule, and every cuSOLVER routine."""

import numpy as np

import tecgen as tg

_random = np.random.default_rng(0)


def data(shape, dtype):
    """Gaussian, with a heavy diagonal so that matrices are well conditioned."""
    x = _random.standard_normal(shape)
    x = x + 1j * _random.standard_normal(shape) if np.dtype(dtype).kind == "c" else x
    if len(shape) > 1:
        x = x + 4 * max(shape[-2:]) ** 0.5 * np.eye(*shape[-2:])
    return x.astype(dtype)


def spoiled(shape, dtype):
    """A batch with a NaN in one matrix, and two equal columns in another."""
    x = data(shape, dtype)
    x[0, 0, 0], x[1, :, 1] = np.nan, x[1, :, 0]
    return x


def factors(x):
    """What does not depend on the signs of vectors."""
    (u, s, vh), (w, v) = tg.svd(x, full_matrices=True), tg.eigh(x.mH @ x)
    rebuilt = u[..., : s.shape[-1]] * s[..., None, :] @ vh[..., : s.shape[-1], :]
    return s, tg.svdvals(x.mT), rebuilt, u.mH @ u, w, v * w[..., None, :] @ v.mH, *tg.qr(x)


def by_lu(x, y):
    return tg.solve(x, y), tg.det(x / 20), tg.inv(x), *tg.slogdet(x), tg.solve_triangular(x, y)


def fits(x, y):
    """Of tall matrices and of wide ones."""
    wide = tg.lstsq(x.mT, y[..., : x.shape[-1], :], 1e-10).solution
    return *tg.lstsq(x, y, 1e-10, "gelsd"), wide, tg.pinv(x, 1e-10), tg.matrix_rank(x, 1e-10)


def functions(x):
    gram = x.mH @ x
    spectral = tg.hermitian_function(tg.log, gram), tg.eigvalsh(gram), tg.eigvals(x).sum(-1)
    return tg.cholesky(gram), tg.expm(x / 20), *tg.polar(x), tg.matrix_rank(x), *spectral


def numpy_code(x, i):
    y = np.sin(x) % 0.3
    y[:, 0], y[:, 2] = np.arctan2(x[:, 1], 2), 7
    np.add.at(y, (slice(None), i), np.cumsum(x, 1)[:, i // 2])
    return y, np.sort(x), np.argmax(x, 1), np.searchsorted(np.sort(x[0]), x)


def filtered(x, zs):
    def step(x, z):
        settled = tg.while_loop(lambda y: abs(y).max() > 1, lambda y: y / 2, x + z)
        return settled, tg.jacfwd(np.sin)(settled) @ z

    return tg.vmap(lambda x, zs: tg.scan(step, x, zs))(x, zs)


def mixing(x):
    def step(x, _):
        return tg.while_loop(lambda x: abs(x.sum()) > 1e-3, lambda x: x - x.mean() / 2, x + 1), x[0]

    return tg.scan(step, x, length=3)


def gradient(function):
    return tg.grad(lambda *x: tg.squared_l2_norm(function(*x)))


def product(a, b):
    k, shape = tg.reduce_axis(a.shape[1]), (a.shape[0], b.shape[1])
    return tg.compute(shape, lambda i, j: tg.sum(a[i, k] * b[k, j], axis=k), name="c")


def in_shared_tiles(sch):
    """Ragged tiles, a sum in registers, and barriers that tecgen must add."""
    i, j, k = sch.get_loops("c")
    (top, y), (left, x), (step, term) = (sch.split(loop, [None, 8]) for loop in (i, j, k))
    sch.reorder(top, left, y, x, step, term)
    tags = "blockIdx.y", "blockIdx.x", "threadIdx.y", "threadIdx.x"
    for loop, tag in zip((top, left, y, x), tags, strict=True):
        sch.bind(loop, tag)
    sch.reverse_compute_at(sch.cache_write("c", 0, "local"), x)
    for operand in (0, 1):
        sch.compute_at(copy := sch.cache_read("c", operand, "shared"), step)
        _, *threads = sch.split(sch.fuse(*sch.get_loops(copy)[-2:]), [None, 8, 8])
        for loop, tag in zip(threads, tags[2:], strict=True):
            sch.bind(loop, tag)
    sch.decompose_reduction("c", step)


# name -> (function, arrays)
CHECKS = {
    "map": (
        lambda x, y: tg.sqrt(abs(x)) / (1 + tg.exp(y)),
        [data((70, 33), "f4"), data((33,), "f4")],
    ),
    "scalars": (
        lambda x, s, z: x * s + z,
        [data((70,), "f8"), np.array(2.5, "f4"), np.array(1 - 3j)],
    ),
    "half": (lambda x: (tg.norm(x, 2, 1), x.max(1), -x.T), [data((40, 50), "f2")]),
    "transpose": (tg.t, [data((70, 130), "c8")]),
    "tiled": (tg.matmul, [data((2, 70, 50), "f4"), data((50, 90), "f4")]),
    "tiled_in_pieces": (lambda x: x.mH @ x, [data((1100, 20), "c16")]),
    "integers": (tg.matmul, [data((40, 30), "i4"), data((30, 40), "i4")]),
    "small_products": (tg.matmul, [data((300, 9, 9), "f8"), data((300, 9, 5), "f8")]),
    "matrix_vector": (tg.matmul, [data((51, 700), "f4"), data((700,), "f4")]),
    "reductions": (lambda x: (x.sum(0), x.min(1), tg.vector_norm(x)), [data((600, 70), "f4")]),
    "tiny_norm": (tg.norm, [data((20_000,), "f8") * 1e-200]),
    "huge_product": (tg.prod, [np.repeat([2.0**600, 2.0**-600], 4)]),
    "small_pinv": (lambda x: tg.pinv(x, 1e-5), [spoiled((200, 3, 3), "f4")]),
    "small_factors": (factors, [data((70, 4, 3), "c8")]),
    "small_lu": (by_lu, [data((70, 4, 4), "f8"), data((70, 4, 2), "f8")]),
    "shared_matrix": (tg.lstsq, [data((8, 3), "f8"), data((100, 8, 1), "f8")]),
    "team_in_a_warp": (factors, [data((21, 8, 7), "f8")]),
    "in_workspace": (tg.pinv, [data((5, 17, 16), "f8")]),
    "chain": (gradient(tg.pinv), [data((100, 4, 3), "f8")]),
    "middle_factors": (factors, [data((2, 40, 30), "c16")]),
    "middle_lu": (by_lu, [data((2, 30, 30), "f4"), data((2, 30, 3), "f4")]),
    "middle_lstsq": (
        lambda x, y: tg.lstsq(x, y, 1e-10, "gelsd"),
        [spoiled((3, 50, 30), "f8"), data((3, 50, 2), "f8")],
    ),
    "small_functions": (functions, [data((70, 3, 3), "f8")]),
    "middle_functions": (functions, [data((2, 30, 30), "f8")]),
    "large_factors": (factors, [data((80, 70), "c16")]),
    "large_lu": (lambda x, y: by_lu(x / 2, y), [data((70, 70), "f4"), data((70, 3), "f4")]),
    "large_fits": (fits, [spoiled((3, 120, 90), "f8"), data((3, 120, 2), "f8")]),
    "large_cholesky": (lambda x: tg.cholesky(x.mH @ x), [data((70, 70), "c8")]),
    "numpy_code": (numpy_code, [data((3, 700), "f8"), _random.integers(-700, 700, 900)]),
    "numpy_items": (numpy_code, [data((70, 6), "f4"), _random.integers(-6, 6, 50)]),
    "loops_in_threads": (filtered, [data((70, 3), "f8"), data((70, 40, 3), "f8")]),
    "loops_by_stages": (mixing, [data((2000,), "f8")]),
    "large_qr": (tg.qr, [data((80, 70), "f8")]),
    "cublas_product": (lambda x: x @ x, [data((512, 512), "f8")]),
    "user_schedule": (
        tg.jit(product, schedule={"cuda": in_shared_tiles}),
        [data((37, 50), "f8"), data((50, 21), "f8")],
    ),
}
# These also run through the C launcher. Their results have the dtypes of their references.
FROM_C = ("scalars", "chain", "numpy_code", "loops_by_stages", "cublas_product", "large_qr")
