"""Calls of NumPy's functions, each on generated shapes, dtypes and special values."""

# ruff: noqa: E501

import warnings

import numpy as np
import pytest
from beside_numpy import assert_acts_as_numpy, flat, with_the_import_changed
from support import SEED, assert_is_gradient, interpreted, random

import tecgen as tg

# x and y have three axes and one shape, v is a vector, m a square matrix, and k an axis of x.
REDUCTIONS = [
    *(
        f"np.{name}(x), np.{name}(x, k), np.{name}(x, axis=(0, k or 1), keepdims=True)"
        for name in [
            "sum",
            "prod",
            "mean",
            "var",
            "std",
            "max",
            "min",
            "ptp",
            "any",
            "all",
            "count_nonzero",
            "median",
        ]
    ),
    *(
        f"np.{name}(x), np.{name}(x, axis=k, keepdims=True)"
        for name in [
            "nansum",
            "nanprod",
            "nanmean",
            "nanvar",
            "nanstd",
            "nanmax",
            "nanmin",
            "argmax",
            "argmin",
            "average",
        ]
    ),
    *(f"np.{name}(x), np.{name}(x, k)" for name in ("cumsum", "cumprod", "nancumsum", "sort")),
    "x.sum(k), x.mean(k), x.max(k), x.std(k, ddof=1), x.argmin(k), x.any(k), x.cumsum(k)",
    "np.sum(x, k, complex, None, True, 2), np.max(x, k, initial=1, where=y > 0)",
    "np.mean(x, k, where=y > 0), np.var(x, k, correction=1), np.sum(x, where=y > 0)",
    "np.average(x, k, abs(y) + 1.0, True), np.average(x, -1, np.arange(1, x.shape[-1] + 1))",
    "np.argsort(x, k, stable=True), np.sort(x, None), np.argsort(v, kind='stable')",
    "np.cumulative_sum(x, axis=k, include_initial=True), np.cumulative_prod(v)",
    "np.diff(x, axis=k), np.diff(x, 2), np.diff(x, axis=k, prepend=0, append=y)",
    "np.trapezoid(x, axis=k), np.trapezoid(v, np.arange(len(v)) ** 2), np.trapezoid(x, y, axis=k)",
    "np.percentile(x * 1.0, 30, k), np.quantile(x * 1.0, [0.1, 1], axis=k, keepdims=True)",
    "np.add.reduce(x, k), np.maximum.reduce(x), np.subtract.reduce(v), np.multiply.outer(v, m)",
    "np.logaddexp.reduce(x * 1.0, (0, 2)), np.hypot.reduce(np.tile(v * 1.0, 9)), np.logical_xor.reduce(x > 0, k)",
    "np.add.accumulate(x, k), np.maximum.accumulate(x, k), np.minimum.accumulate(v)",
    "np.gradient(m * 1.0), np.gradient(m[0] + np.arange(4.0), [0, 1, 3, 7], edge_order=2)",
    "np.cov(m), np.corrcoef(v, v[::-1]), np.allclose(x, x), np.array_equal(x, y)",
    "np.unwrap(v * 3.0), np.convolve(v, m[0]), np.correlate(m[0], v, 'same')",
    "np.convolve(v, m[0], 'same'), np.convolve(m[0], v, 'valid'), np.correlate(v, m[0], 'full')",
]
SHAPES = [
    "np.reshape(x, (-1, x.shape[0])), x.ravel(), x.flatten('F'), x.T.reshape(-1), x.flat[::2]",
    "np.swapaxes(x, 0, k), np.rollaxis(x, k), np.moveaxis(x, (0, 1), (2, 0)), x.transpose(1, 0, 2)",
    "np.expand_dims(x, (0, k + 1)), np.squeeze(x[:, None]), np.atleast_2d(v), np.atleast_3d(m)",
    "np.flip(x, k), np.flip(x), np.rot90(x, 3), np.roll(x, 2), np.roll(x, (1, -5), (k, 0))",
    "np.concatenate([x, y, x > 0], k), np.concat([v, m], None), np.stack([x, y] * 4, k)",
    "np.hstack([x, y]), np.hstack([v, 1, v[0]]), np.vstack([v, v]), np.dstack([m, m])",
    "np.column_stack([v, v]), np.block([[m, m[:, :1]], [m[0], 7]]), np.r_[v, 2, 0:3], np.c_[v, v]",
    "np.split(np.tile(x, 2), 2, -1), np.array_split(v, 3), np.split(x, [1, 9], k), np.unstack(x)",
    *(
        f"np.pad(x, 1, {mode!r}), np.pad(m, ((0, 9), (2, 1)), mode={mode!r})"
        for mode in ("constant", "edge", "reflect", "symmetric", "wrap")
    ),
    "np.pad(m, (1, 2), constant_values=(3, 4)), np.tile(m, (2, 1, 3)), np.repeat(x, 2, k)",
    "np.repeat(m, np.arange(len(m)), 0), np.delete(x, 0, k), np.insert(v, 1, v[0]), np.append(v, m)",
    "np.tril(x), np.triu(x, 1), np.diag(v, -1), np.diag(m, 1), np.diagonal(x, 1, 0, 2), np.trace(x)",
    "np.broadcast_to(v, (2, len(v))), np.broadcast_arrays(v[:, None], m[0]), np.meshgrid(v, m[0])",
    "np.zeros_like(x), np.full_like(v, 2), np.full((2, len(v)), v), np.ones(x.shape, int), x.size",
    "np.array([[v[0], 1], [2.5, -v[1]]]), np.array([v, [0] * len(v)], complex), np.asarray([m, m])",
    "np.linspace(v[0], v[1], 4), np.linspace(0, v, 3, False, True), np.eye(3, k=1) * v[0]",
    "np.lib.stride_tricks.sliding_window_view(m, (2, 2)), [*v], len(x)",
]
PRODUCTS = [
    "np.dot(m, m), np.dot(x, y[0].T), np.dot(v, v), np.dot(v, 2), np.dot(x, y.mT), m.dot(m[0])",
    "np.vdot(x, y), np.inner(x, y), np.outer(v, m), np.vecdot(x, y, axis=k), x @ y.mT, m @ [*m[0]]",
    "np.matvec(x, y[0, 0]), np.vecmat(m[0], m), np.kron(m, v), np.polyval(v[:3], m)",
    "np.tensordot(x, y, ([0, 2], [0, 2])), np.tensordot(x, y.T, 1), np.tensordot(v, m, 0)",
    "np.cross(m[:, :3], m[0, :3]), np.cross(m[:3], m[:3] ** 2, axis=0), np.vander(v, 3)",
    "np.einsum('ijk,ilk->ijl', x, y), np.einsum('...k,...k', x, y), np.einsum('ii', m)",
    "np.einsum('ij,jk,kl,l', m, m, m, m[0]), np.einsum('ijk,ljk', x, y), np.einsum('ii->i', m)",
    "np.einsum('ijk->kj', x), np.einsum('i...j,j->...', x[:, :1], y[0, 0]), np.einsum(m, [1, 0])",
    "np.linalg.multi_dot([m[0], m, m, m]), np.linalg.matrix_power(m, 3)",
]
LINALG = [
    "np.linalg.norm(x), np.linalg.norm(x, 1, k), np.linalg.norm(m, np.inf), np.linalg.norm(v, 3)",
    "np.linalg.inv(m), np.linalg.det(m), np.linalg.slogdet(m), np.linalg.solve(m, m[0])",
    "np.linalg.cholesky(m @ m.T.conj()), np.linalg.eigvalsh(m), np.linalg.pinv(m[1:])",
    "[abs(f) for f in np.linalg.svd(m)], np.linalg.svd(m, compute_uv=False), np.linalg.qr(m)",
    "np.linalg.lstsq(m[:, 1:], m[::-1, 0] * [1, 0, 1, 3]), np.linalg.lstsq(m[1:], m[1:]), np.linalg.matrix_rank(m, 1)",
    "np.linalg.cond(m), np.linalg.cond(m, 1), np.linalg.matrix_power(m, -2), np.linalg.trace(x)",
]
INDEXING = [
    "x[np.argsort(v, stable=True) % len(x)], x[:, [0, -1]], x[[0, -1], :, [[0], [-1]]]",
    "x[np.argmax(v) % len(x)], x[..., None, (y > 0).sum(-1) - 1], m[0, (m > 0) - 1]",
    "m[np.eye(len(m), dtype=bool)], m[np.triu_indices(len(m), 1)], m[np.ix_([1, 0], [0, 0])]",
    "np.take(x, (y > 0) - 1, k), np.take(v, (v * 9).astype(int) * 0 + 99, mode='wrap'), x.take(-1)",
    "np.take_along_axis(x, np.argsort(y, k, stable=True), k), np.unravel_index(x.argmax(), x.shape)",
    "np.searchsorted(np.sort(v), x), np.searchsorted(np.sort(v), v, 'right'), np.digitize(v, [0, 1])",
    "np.interp(x, np.arange(len(v)) - 2, v), np.interp(v, [0, 1, 3], [4, 2, 1], 7, 8)",
    "np.interp(v, [0, 1, 3], [4, 2, 1], period=4), np.select([x > 1, y > 0], [x, -1], 0.5)",
]
INDEXING += [
    "np.nanmedian(x, k), np.nanmedian(x), np.nanpercentile(x * 1.0, [10, 75], k, keepdims=True)",
    "[np.quantile(x * 1, [0.3, 1], k, method=m) for m in ('lower', 'higher', 'nearest', 'midpoint')]",
    "np.lexsort((v, v > 0)), np.polyder(v, 2), np.logspace(0, v[0] > 0, 3), np.resize(v, (3, 4))",
    "np.bincount((v > 0) + 1, minlength=4), np.bincount(v > 0, v * 1.0, 2), np.histogram(m * 1.0, 3)",
    "np.histogram(x * 1.0, 4, (-1, 1)), np.histogram(m, [-9, 0, 1, 99], density=True)",
    "np.isin(x, y[0]), np.isin(v, [0, 1], invert=True), np.partition(v, 2)[2]",
    "np.choose(x > 0, [y, 1]), m[np.ix_(np.argsort(m[0], stable=True), [0, 1])], x.copy('K'), x.nbytes",
    "np.ravel_multi_index((x.argmax(-1), 1), (9, 2)), np.diagflat(m), np.dsplit(x, [1])",
    "np.apply_along_axis(lambda line: np.outer(line, [1, 2]), k, x), m[np.tril_indices_from(m)]",
]
ELEMENTWISE = [
    "np.where(x > y, x, 0), np.clip(x, 0, y), x.clip(max=1), np.round(x, 1), np.round(x, -1)",
    "np.isclose(x, y, 0.5), np.nan_to_num(x, posinf=9), np.angle(x), np.sinc(x), x.real, x.imag",
    "x // 2, 7 % x, divmod(x, y), (x > 0) * y, (x > 0) + (y > 0), ~(x > 0) ^ (y > 0), x + [1]",
    "np.ldexp(x, (y > 0) * 5 - 3), np.frexp(x), np.i0(x.clip(-9, 9)), np.hypot(x, y)",
    "np.add(x, 1, dtype=complex), np.multiply(x, y, out=x.copy(), where=y > 0), np.sign([v[0], 4])",
]
CALLS = [*REDUCTIONS, *SHAPES, *PRODUCTS, *LINALG, *INDEXING, *ELEMENTWISE]
DTYPES = ["float64", "float32", "complex128", "int64", "uint8", "bool", "special"]


def drawn(call, kind):
    """The function, and its operands."""
    rng = np.random.default_rng([SEED, CALLS.index(call), DTYPES.index(kind)])
    shape, axis = tuple(map(int, rng.choice([1, 2, 3, 5], 3) + np.arange(3))), int(rng.integers(3))
    dtype = {"special": "float64", "bool": "int8"}.get(kind, kind)
    x, y, v = (
        random(s, dtype, n) for n, s in enumerate([shape, shape, (int(rng.choice([5, 40])),)])
    )
    m = random((4, 4), dtype) + 6 * np.eye(4, dtype=dtype)
    if kind == "special":
        for array in (x, v):
            array.flat[rng.choice(array.size, 4)] = np.nan, np.inf, -np.inf, -0.0
    operands = [a > 0 for a in (x, y, v, m)] if kind == "bool" else [x, y, v, m]
    return eval(f"lambda x, y, v, m: ({call})", {"np": np, "k": axis}), operands


def is_beyond(function, operands):
    """Whether NumPy refuses it too, or it needs an order of complex numbers."""
    try:
        with warnings.catch_warnings(action="ignore"):
            function(*(x.copy() for x in operands))
            if operands[0].dtype.kind == "c":
                tg.lower(with_the_import_changed(function), *operands)
    except (TypeError, np.linalg.LinAlgError) as error:
        return not isinstance(error, tg.errors.UsageError) or "have no order" in str(error)
    return False


@pytest.mark.parametrize("call", CALLS)
def test_formulas_have_numpys_meaning(call):
    cases = [drawn(call, kind) for kind in DTYPES]
    cases = [
        (function, operands) for function, operands in cases if not is_beyond(function, operands)
    ]
    assert len(cases) >= 3
    for function, operands in cases:
        assert_acts_as_numpy(function, *operands, run=interpreted)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("kind", ["float32", "int64", "special"])
@pytest.mark.sampled(96)
def test_compiled_code_gives_numpys_results(call, kind):
    function, operands = drawn(call, kind)
    assert_acts_as_numpy(function, *operands)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.sampled(16)
def test_gradients_agree_with_finite_differences(call):
    function, operands = drawn(call, "float64")

    def loss(*tensors):
        results = (
            y for y in flat(with_the_import_changed(function)(*tensors)) if isinstance(y, tg.Tensor)
        )
        terms = ((y * random(y.shape)).real for y in results)
        return sum(np.where(np.isnan(y), 0, y).sum() for y in terms) + tensors[0].sum()

    gradients = interpreted(tg.grad(loss, (0, 1, 2, 3)))(*operands)
    assert_is_gradient(gradients, interpreted(loss), operands)
