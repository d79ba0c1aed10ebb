"""Single calls at the corners of NumPy's rules."""

# ruff: noqa: E501

import numpy as np
import pytest
from beside_numpy import assert_acts_as_numpy
from scipy import special
from support import assert_is_gradient, interpreted, random

import tecgen as tg

OPERANDS = {
    "x": random((3, 4)),
    "f": random((5,), "float32"),
    "u": np.uint8([200, 3, 0, 255, 100]),
    "i": np.array([2, 0, -1, 1, 1]),
    "n": np.array([[np.nan, -np.inf, 2, np.nan], [4, 1, np.nan, 9], [3, 3, 0, 7]]),
}


def function_of(source):
    """Statements, and last what is returned."""
    *lines, results = source.split("; ")
    body = "".join(f"    {line}\n" for line in [*lines, f"return {results}"])
    exec(f"def function({', '.join(OPERANDS)}):\n{body}", scope := {"np": np})
    return scope["function"]


CALLS = [
    "np.linspace(x[0, 0], 2, 1), np.linspace(f[0], 2, 1, retstep=True)[0]",
    "np.subtract.at(f, i, u); f",
    "np.logical_or.accumulate(f), np.logical_xor.reduce(f[:1]), np.hypot.accumulate(i)",
    "round(x[0, 0]), f[round(abs(f[0]) % 4)], round(f[0], 1)",
    "np.quantile(f, np.float32(0.3)), np.quantile(f, [0.3]), np.percentile(f, 30)",
    "np.histogram(f, 3, np.array([-1, 1])), np.tensordot(x, x, np.int64(2)), np.delete(f, [])",
    "np.multiply(u, 2, dtype='uint16'), np.abs(x * 1j, dtype=float), np.add(f, 1, dtype=complex)",
    "np.add(x, x, dtype=int, casting='unsafe'), np.less(f, 0, dtype=bool), np.sqrt(i, dtype='f4')",
    "np.copyto(i, f * 9, 'unsafe'); np.copyto(u, 7, where=i > 0); i, u",
    "y = np.asarray(f[0]); y[y > 0] = 7; y[y < 0] = 8; x[i[0] > 0] = f[1:]; x[i[0] < 0] = 0; x, y",
    "x.view()[0] = 1; f.partition(2); u.flat = i[:2] + 1; x, f[2], u, np.resize(i, (2, 4))",
    "x.reshape(2, 6, copy=True)[0] = 0; x, f.astype(float, casting='safe'), x.reshape(-1, order='F')",
    "y, z = np.mgrid[:3, 0:1:4j]; y += x; y[i], np.ogrid[:3, :4][0][i]",
    "np.nanargmax(n, 1), np.nanargmin(n), np.nanmedian(n, 0), np.nanmedian(n[0, ::3]), np.iterable(f)",
    "np.maximum.at(x, i, f[:, None]); np.minimum.at(u, i, u[::-1] // 2); np.putmask(f, i > 0, [7, 8]); x, u, f",
    "np.minimum.at(x, (i[:3], slice(None)), n); np.maximum.at(f, i[0], 5); x, f",
    "y = np.ones(5); np.multiply.at(y, [0, 0], 2); np.place(y[1:], [0, 1, 0, 1], [7, 8]); y * f",
    "np.cov(x, aweights=x[0] ** 2), np.cov(x.T, rowvar=False, fweights=[1, 2, 3, 1], aweights=abs(x[1]))",
    "np.fft.fftshift(x), np.fft.ifftshift(x, 0), np.fft.ifftshift(f)",
]


@pytest.mark.parametrize("source", CALLS)
def test_a_call_gives_numpys_result(source):
    assert_acts_as_numpy(function_of(source), *OPERANDS.values(), run=interpreted)


@pytest.mark.parametrize("turn", [lambda x: x, np.transpose])
def test_the_null_vector_of_a_full_svd_has_a_derivative(turn):
    def loss(x):
        u, s, vh = np.linalg.svd(turn(x))
        return sum((y * y * random(y.shape)).sum() for y in (u, s, vh))

    x = OPERANDS["x"]
    for derivative in (tg.grad, tg.jacfwd):
        assert_is_gradient([interpreted(derivative(loss))(x)], loss, [x])


def test_scipys_erf_and_expit_take_tensors():
    x = np.array([-800, -1, 0, 2, 800.0])
    assert_acts_as_numpy(lambda x: (special.erf(x), special.expit(x)), x, run=interpreted)
    slope = interpreted(tg.grad(lambda x: special.expit(x).sum()))(x)
    np.testing.assert_allclose(slope, special.expit(x) * special.expit(-x))
    with pytest.raises(TypeError, match=r"scipy\.special\.zetac is not implemented"):
        tg.lower(lambda x: special.zetac(x), x)


def test_a_row_chosen_by_data_leaves_a_body_after_a_write_to_its_array():
    def function(x, i):
        row = x[i]
        x[0] = 7
        return row

    x, i = np.ones((2, 3, 2)), np.array([0, 1])
    for mapped in (
        tg.vmap(function),
        lambda *xs: tg.scan(lambda c, p: (c, function(*p)), 0, xs)[1],
    ):
        assert interpreted(mapped)(x, i).tolist() == [[7, 7], [1, 1]]


@pytest.mark.parametrize("name", ["erfc", "gamma", "gammaln"])
def test_special_functions_keep_their_tails_and_poles(name):
    function = getattr(pytest.importorskip("scipy.special"), name)
    x = np.array([-170.5, -30.25, -3, -0.7, -0.2, 1e-300, 0.4, 1, 2, 7.7, 20, 26, 171.5])
    x = np.append(x, [0, 172, 1e300, np.inf, np.nan])
    np.testing.assert_allclose(tg.jit(lambda x: function(x))(x), function(x), rtol=1e-12)
    smooth = np.array([-2.6, -0.3, 0.2, 1.1, 5, 13.5])
    slope = (function(smooth + 1e-6) - function(smooth - 1e-6)) / 2e-6
    found = interpreted(tg.grad(lambda x: function(x).sum()))(smooth)
    np.testing.assert_allclose(found, slope, rtol=1e-6, atol=1e-12)
