import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import INEXACT, assert_close, random, wide

import tecgen as tg


@pytest.mark.parametrize(
    ("x", "y"),
    [
        ((2, 3, 4, 5), (2, 3, 5, 6)),
        ((3, 4, 5), (3, 5, 6)),
        ((3, 4, 5), (5, 6)),
        ((4, 5), (5, 6)),
        ((3, 4, 5), (5,)),
        ((5,), (3, 5, 6)),
        ((5,), (5,)),
        ((2, 1, 4, 5), (3, 5, 6)),
        ((4, 0), (0, 6)),
        ((0, 4, 5), (5, 6)),
        ((4, 1), (1, 6)),
    ],
)
def test_matmul_broadcasts_like_numpy(call, x, y):
    x, y = random(x), random(y, seed=1)
    assert_close(call(tg.matmul, x, y), x @ y)


@pytest.mark.parametrize("flip_x", [False, True])
@pytest.mark.parametrize("flip_y", [False, True])
def test_matmul_flags_transpose_without_conjugating(call, flip_x, flip_y):
    x, y = random((2, 3, 3), "complex128"), random((3, 3), "complex128")
    result = call(tg.matmul, x, y, transpose_x=flip_x, transpose_y=flip_y)
    assert_close(result, (x.mT if flip_x else x) @ (y.mT if flip_y else y))


def test_matmul_flags_turn_vectors_and_keep_the_axis(call):
    x, y = np.array([1.0, 2]), np.array([3.0, 4, 5])
    outer = call(tg.matmul, x, y, transpose_x=True, transpose_y=True)
    assert_array_equal(outer, [[3, 4, 5], [6, 8, 10]])
    assert call(tg.matmul, x, y[None], transpose_x=True).shape == (2, 3)
    assert call(tg.matmul, x[:, None], y, transpose_y=True).shape == (2, 3)


def test_matmul_of_two_transposed_matrices(call):
    x, y = random((2, 3), "float32"), random((3, 2), "float32")
    assert_close(call(tg.matmul, x, y, transpose_x=True, transpose_y=True), x.T @ y.T)


@pytest.mark.parametrize(
    ("dtype", "alpha", "result"),
    [
        ("float32", 0.5, "float32"),
        ("float16", 0.5, "float16"),
        ("float32", 2j, "complex64"),
        ("int32", 1.0, "int32"),
        ("int32", 3, "int32"),
        ("int32", 0.5, "float64"),
    ],
)
def test_alpha_scales_like_a_python_number(call, dtype, alpha, result):
    x = random((4, 4), dtype)
    assert_close(call(tg.matmul, x, x, alpha=alpha), alpha * (wide(x) @ x), result)


def test_alpha_zero_keeps_nan():
    assert np.isnan(tg.matmul(np.array([np.inf]), np.ones(1), alpha=0.0))


@pytest.mark.parametrize("op", [tg.matmul, tg.dot, tg.vecdot])
@pytest.mark.parametrize("dtype", [*INEXACT, "float16", "int8", "uint8", "int32", "int64"])
def test_dot_products_keep_their_dtype(call, op, dtype):
    x, y = random(10, dtype), random(10, dtype, seed=1)
    expected = wide(x.conj() if op is tg.vecdot else x) @ y
    assert_close(call(op, x, y), expected.astype(dtype), dtype)


def test_mixed_dtypes_promote():
    x, y = random((3, 3), "int32"), random((3, 3), "complex64")
    assert_close(tg.matmul(x, y), x @ y, "complex128")


def test_integer_products_are_exact_and_wrap_like_numpy():
    x = np.full((40, 300), 2**31 + 1)
    assert_array_equal(tg.matmul(x, x.T), x @ x.T)


def test_float16_accumulates_in_float32():
    x = np.ones((20, 5000), np.float16)
    assert tg.dot(x[0], x[0]) == 5000
    assert_array_equal(tg.matmul(x, x.T), np.full((20, 20), 5000))


def test_bmm(call):
    x = np.repeat(np.arange(1.0, 5), 3).reshape(2, 2, 3)
    y = np.repeat(np.arange(1.0, 7), 2).reshape(2, 3, 2)
    assert_array_equal(call(tg.bmm, x, y), [[[6, 6], [12, 12]], [[45, 45], [60, 60]]])
    x, y = random((10, 3, 4), "float32"), random((10, 4, 5), "float32")
    assert_close(call(tg.bmm, x, y), x @ y)


@pytest.mark.parametrize("axis", [0, -1])
def test_vecdot_broadcasts_and_conjugates(call, axis):
    x, y = random((5, 1, 5), "complex64"), random((5, 4, 5), "complex64")
    assert_close(call(tg.vecdot, x, y, axis=axis), np.vecdot(x, y, axis=axis))


@pytest.mark.parametrize("shape", [(), (1,), (3,), (2, 3), (0, 3)])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32", "int64"])
def test_t_gives_a_new_contiguous_array(call, shape, dtype):
    x = random(shape, dtype)
    result = call(tg.t, x)
    assert_array_equal(result, x.T, strict=True)
    assert result.flags.c_contiguous and not np.shares_memory(result, x)


def test_cross_takes_the_first_axis_of_three_and_warns_on_every_call(call):
    x, y = np.repeat([[1.0], [2], [3]], 3, 1), np.ones((3, 3))
    for _ in range(3):
        with pytest.warns(UserWarning, match="more than one axis") as seen:
            assert_array_equal(call(tg.cross, x, y), np.repeat([[-1], [2], [-1]], 3, 1))
        assert "tests" in seen[0].filename
    assert_array_equal(call(tg.cross, x, y, dim=1), np.zeros((3, 3)))
    assert_array_equal(call(tg.cross, x, y, axis=0), np.cross(x, y, axis=0))


@pytest.mark.parametrize("dtype", [*INEXACT, "float16", "int32"])
def test_cross_broadcasts_and_vanishes_on_itself(dtype):
    x, y = random((101, 3), dtype), random(3, dtype)
    assert_close(tg.cross(x, y), np.cross(wide(x), y), dtype)
    assert not tg.cross(x, x).any()


@pytest.mark.parametrize(
    ("op", "x", "y", "options", "message"),
    [
        (tg.matmul, (8, 3, 4), (5, 4), {}, r"matmul: x has 4 columns but y has 5 rows \(x: "
         r"float64\[8, 3, 4\], y: float64\[5, 4\]\). Did you mean transpose_y=True\?"),
        (tg.matmul, (2, 3, 4), (3, 4, 5), {}, r"batch shapes \(2,\) and \(3,\) do not broadcast"),
        (tg.matmul, (), (3,), {}, "x must have at least 1 axis"),
        (tg.bmm, (3, 4), (4, 5), {}, "bmm: .*3 axes"),
        (tg.bmm, (1, 3, 4), (2, 4, 5), {}, "1 matrices but y has 2"),
        (tg.bmm, (2, 3, 4), (2, 3, 5), {}, "bmm: x has 4 columns"),
        (tg.dot, (3, 3), (3, 3), {}, "dot: .*matmul.*vecdot"),
        (tg.dot, (3,), (1,), {}, "length 3 but y has length 1"),
        (tg.vecdot, (2, 3), (2, 1), {}, "length 3 but y has length 1"),
        (tg.vecdot, (3,), (3,), {"axis": 1}, "axis=1 is out of range"),
        (tg.cross, (4, 2), (4, 2), {}, "no common axis of length 3"),
        (tg.cross, (4, 3), (4, 3), {"axis": 0}, "axis=0 must have length 3"),
        (tg.cross, (4, 3), (5, 3), {}, "do not broadcast"),
    ],
)  # fmt: skip
def test_shapes_that_do_not_fit_are_named(call, op, x, y, options, message):
    with pytest.raises(ValueError, match=message):
        call(op, np.ones(x), np.ones(y), **options)


def test_t_refuses_more_than_two_axes(call):
    with pytest.raises(ValueError, match="t: x must have at most 2 axes, but has 3"):
        call(tg.t, np.ones((2, 2, 2)))
