import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import random

import tecgen as tg


@pytest.mark.parametrize("shape", [-1, (4, 6), (2, -1, 2), (1, 3, 1, 8), [6, 2, 2]])
def test_reshape(call, shape):
    x = random((2, 3, 4))
    assert_array_equal(call(tg.reshape, x, shape=shape), x.reshape(shape), strict=True)


@pytest.mark.parametrize("axes", [None, (0, 2, 1), (1, 0, 2), (-1, 0, 1)])
def test_transpose(axes):
    x = random((9, 18, 11), "complex64")
    assert_array_equal(tg.transpose(x, axes), x.transpose(axes), strict=True)


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_stack_and_concatenate_promote(axis):
    parts = [
        random((5, 19), dtype, n) for n, dtype in enumerate(["float32", "int8", "float64"] * 3)
    ]
    assert_array_equal(tg.stack(parts, axis), np.stack(parts, axis), strict=True)
    joined = tg.jit(lambda *xs: tg.concatenate(xs, axis))(*parts)
    assert_array_equal(joined, np.concatenate(parts, axis), strict=True)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda x: tg.reshape(x, (4, -1)), r"reshape: the shape \(2, 3\) cannot become \(4, -1\)"),
        (lambda x: tg.reshape(x, (-1, -1)), "cannot become"),
        (lambda x: tg.transpose(x, (0,)), "each of the 2 axes"),
        (lambda x: tg.stack([x, x.T]), "one shape"),
        (lambda x: tg.concatenate([x, x.T]), "may differ only along axis 0"),
        (lambda x: tg.concatenate([]), "arrays is empty"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake(np.ones((2, 3)))
