import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import INEXACT, assert_close, random, wide

import tecgen as tg

INF = math.inf


@pytest.mark.parametrize(
    ("options", "order", "axis"),
    [
        ({}, "fro", (1, 2)),
        ({"p": "fro", "axis": [1, 2]}, "fro", (1, 2)),
        ({"p": "fro", "axis": 1}, 2, 1),
        ({"p": 2}, 2, -1),
        ({"p": 2, "axis": -1}, 2, -1),
        ({"p": 1, "axis": [0]}, 1, 0),
        ({"p": 1, "axis": (2, 0)}, 1, (2, 0)),
    ],
)
@pytest.mark.parametrize("keep", [False, True])
def test_norm_picks_its_axes(call, options, order, axis, keep):
    x = random((2, 3, 5))
    assert_close(call(tg.norm, x, keepdim=keep, **options), np.linalg.norm(x, order, axis, keep))


@pytest.mark.parametrize("p", [0, 1, 2, 3, 0.5, 2.5, -1, -2.5, INF, -INF])
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_vector_orders(p, dtype):
    x = random((7, 21), dtype)
    assert_close(tg.norm(x, p), np.linalg.norm(wide(x), p, -1), x.real.dtype)


@pytest.mark.parametrize("order", ["fro", "nuc", 1, -1, 2, -2, INF, -INF])
@pytest.mark.parametrize("dtype", ["float16", "complex64", "int32"])
def test_matrix_orders(order, dtype):
    x = random((2, 4, 3), dtype)
    expected = np.linalg.matrix_norm(wide(x), ord=order, keepdims=True)
    result = tg.matrix_norm(x, ord=order, keepdims=True)
    assert_close(result, expected, "float64" if dtype == "int32" else x.real.dtype)


@pytest.mark.parametrize("axis", [None, 1, (0, 2), (0, 1, 2), ()])
def test_vector_norm_takes_any_axes(call, axis):
    x = random((2, 3, 4))
    expected = np.sum(abs(x) ** 3, axis, keepdims=True) ** (1 / 3)
    assert_close(call(tg.vector_norm, x, axis=axis, ord=3, keepdim=True), expected)


def test_norms_of_nothing():
    x = np.zeros((2, 0))
    for p in (0, 1, 2, 3, INF):
        assert_array_equal(tg.norm(x, p), [0, 0])
    for order in ("fro", "nuc", 1, 2, INF):
        assert tg.matrix_norm(x, ord=order) == 0
    assert tg.dist(x, x) == tg.squared_l2_norm(x) == 0


@pytest.mark.parametrize(("p", "expected"), [(0, 1), (2, 2), (INF, 2), (-INF, 0)])
def test_dist(call, p, expected):
    x, y = np.float32([[3, 3], [3, 3]]), np.float32([[3, 3], [3, 1]])
    assert call(tg.dist, x, y, p=p) == expected


@pytest.mark.parametrize("dtype", [*INEXACT, "float16", "uint8"])
def test_dist_broadcasts_up_to_six_axes(dtype):
    x, y = random((2, 1, 3, 1, 2, 5), dtype), random((4, 1, 2, 1, 5), dtype)
    assert_close(tg.dist(x, y, 3), np.linalg.norm((wide(x) - y).ravel(), 3))


def test_squared_l2_norm(call):
    x = np.random.default_rng(0).uniform(-1, 1, (13, 19)).astype(np.float32)
    result = call(tg.squared_l2_norm, x)
    assert type(result) is np.float32
    assert_allclose(result, np.sum(wide(x) ** 2), rtol=1e-7)
    assert call(tg.squared_l2_norm, np.array([3 + 4j, 1])) == np.float64(26)


def test_squared_l2_norm_gives_the_same_bits_twice(call):
    x = random((5, 11, 13), "float32")
    assert call(tg.squared_l2_norm, x).tobytes() == call(tg.squared_l2_norm, x.copy()).tobytes()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"p": "max"}, "p='max' is not one of 'fro', 'nuc'"),
        ({"p": "nuc", "axis": 0}, "p='nuc' is not the order of a vector norm"),
        ({"p": 3, "axis": [0, 1]}, "p=3 is not one of"),
        ({"p": math.nan}, "p=nan"),
        ({"p": [1]}, "is not the order"),
        ({"axis": [0, 1, 2]}, "one axis or two"),
        ({"axis": []}, "one axis or two"),
        ({"axis": 3}, "axis=3 is out of range"),
        ({"axis": (1, -2)}, "twice"),
    ],
)
def test_norm_refuses_bad_options(call, options, message):
    with pytest.raises(ValueError, match=f"norm: .*{message}"):
        call(tg.norm, np.ones((2, 3, 4)), **options)
