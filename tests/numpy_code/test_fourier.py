"""Fourier transforms against a sum in extended precision, and their options against NumPy."""

import numpy as np
import pytest
import scipy.fft
import scipy.signal
from numpy.testing import assert_allclose
from oracle import same, same_for_each
from support import assert_close, assert_is_gradient, random, rules

import tecgen as tg


def by_definition(x):
    n = x.shape[-1]
    turns = (np.outer(np.arange(n), np.arange(n)) % n).astype(np.longdouble) / n
    angles = turns * (8 * np.arctan(np.longdouble(1)))
    return x.astype(np.clongdouble) @ (np.cos(angles) - 1j * np.sin(angles))


def relative_error(found, truth):
    return np.linalg.norm((found - truth).astype(complex)) / np.linalg.norm(truth.astype(complex))


@pytest.mark.parametrize("n", range(1, 301))
@pytest.mark.sampled(40)
def test_each_length_matches_the_definition(n):
    x = random((9, n), "complex128")
    found = tg.jit(lambda x: (np.fft.fft(x), np.fft.rfft(x.real)))(x)
    assert relative_error(found[0], by_definition(x)) < 8e-16
    assert relative_error(found[1], by_definition(x.real)[:, : n // 2 + 1]) < 8e-16


@pytest.mark.parametrize("n", [1009, 1024, 4096, 10007, 44100, 65537, 2**17, 2 * 3**11, 1000003])
@pytest.mark.parametrize(("dtype", "bound"), [("complex128", 1.5e-15), ("complex64", 8e-7)])
@pytest.mark.sampled(9)
def test_a_long_transform_matches_one_in_extended_precision(n, dtype, bound):
    x = random((n,), dtype)
    there, back = tg.jit(lambda x: (np.fft.fft(x), np.fft.ifft(x)))(x)
    assert there.dtype == back.dtype == dtype
    assert relative_error(there, scipy.fft.fft(x.astype(np.clongdouble))) < bound
    assert relative_error(back, scipy.fft.ifft(x.astype(np.clongdouble))) < bound


CALLS = [
    lambda m, x: m.fft(x, 9, 0, "ortho"),
    lambda m, x: m.ifft(x, n=3, axis=1, norm="forward"),
    lambda m, x: m.rfft(x.real, 13, 0),
    lambda m, x: m.rfft(x.real, axis=1, norm="ortho"),
    lambda m, x: m.irfft(x),
    lambda m, x: m.irfft(x, 7, 0),
    lambda m, x: m.irfft(x, 20, 1, "forward"),
    lambda m, x: m.irfft(x, 1),
    lambda m, x: m.irfft(x[..., :2]),
    lambda m, x: m.hfft(x, 8),
    lambda m, x: m.ihfft(x.real, norm="ortho"),
    lambda m, x: m.fft2(x),
    lambda m, x: m.ifft2(x, (3, 8), (0, 2)),
    lambda m, x: m.rfft2(x.real),
    lambda m, x: m.irfft2(x, (5, 9)),
    lambda m, x: m.fftn(x, norm="forward"),
    lambda m, x: m.ifftn(x, (-1, 4), (2, 0)),
    lambda m, x: m.rfftn(x.real, axes=(2, 0)),
    lambda m, x: m.irfftn(x),
    lambda m, x: m.fft(x[:0]),
    lambda m, x: m.fft(x, 600, 1),
    lambda m, x: m.ifft(x, 58, 0),
    lambda m, x: m.fftshift(m.fft(x)) * m.fftfreq(x.shape[-1], 0.1).astype("float32"),
]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    ("module", "dtype"), [(np.fft, "complex128"), (scipy.fft, "complex64"), (np.fft, "int32")]
)
@pytest.mark.sampled(10)
def test_options_and_dtypes_are_numpys_and_scipys(call, module, dtype):
    x = random((5, 6, 10), dtype)
    found, expected = tg.jit(lambda x: call(module, x))(x), call(module, x)
    assert found.dtype == expected.dtype
    assert_close(found, expected)


@pytest.mark.parametrize("n", [12, 15, 31, 320])
def test_both_modes_have_derivatives(n):
    weights = random((n // 2 + 1,), "complex128")

    def loss(x, z):
        filtered = np.fft.irfft(np.fft.rfft(x) * weights, n)
        return np.sum(abs(np.fft.ifft(z * filtered, norm="ortho")) ** 3)

    arrays = random((2, n)), random((n,), "complex128", 1)
    gradients = tg.grad(loss, (0, 1))(*arrays)
    assert_is_gradient(gradients, loss, arrays)
    slope = tg.jvp(lambda x: loss(x, arrays[1]), arrays[:1], (np.ones((2, n)),))[1]
    assert_allclose(slope, gradients[0].sum())


def peak_frequency(signal):
    power = abs(np.fft.rfft(signal * np.hanning(len(signal)))) ** 2
    return np.argmax(power), power.sum()


def test_a_short_transform_runs_in_lanes_with_its_neighbours():
    same_for_each(peak_frequency, random((37, 32)))
    assert rules(tg.vmap(peak_frequency), tg.Spec(("n", 32), "float64")) == ["ItemPerLane"]


def test_a_loop_and_a_map_can_transform():
    def smoothed(u):
        for _ in range(20):
            u = np.fft.irfft2(np.fft.rfft2(u) * np.exp(-0.01 * np.arange(5)), u.shape)
        return u

    same(smoothed, random((6, 8)))
    same_for_each(smoothed, random((11, 6, 8)))


def test_a_bad_item_harms_no_other():
    x = random((20, 24))
    clean = tg.jit(np.fft.rfft)(x)
    x[3, 5] = np.nan
    found = tg.jit(np.fft.rfft)(x)
    assert np.isnan(found[3]).all()
    assert np.array_equal(np.delete(found, 3, 0), np.delete(clean, 3, 0))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: np.fft.fft(x, 0), ValueError, "cannot have 0 points"),
        (lambda x: np.fft.fft(x, axis=2), IndexError, "no axis 2"),
        (lambda x: np.fft.fft(x, norm="unit"), ValueError, "norm must be"),
        (lambda x: np.fft.rfft(x + 0j), TypeError, "real numbers"),
        (lambda x: np.fft.fft(x[x > 0]), TypeError, "fixed integer"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        tg.jit(call)(np.ones(4))
