"""Every row of the table of scalar functions agrees with itself."""

import numpy as np
import pytest
from support import assert_close, assert_is_gradient, interpreted, random

import tecgen as tg
from tecgen.frontend.tensors.tensor import mapped
from tecgen.ir.scalar import FUNCTIONS

CASES = [
    pytest.param(row, dtype, id=f"{row.name}-{dtype}")
    for row in FUNCTIONS.values()
    for dtype in ("float64", "complex128")
    if isinstance(row.reference, np.ufunc) and np.dtype(dtype).kind in row.dtypes
]


def operands(row, dtype):
    first, second = (random((19,), dtype, seed) for seed in range(2))
    positive = ("sqrt", "length", "log", "power", "rare_power", "arc")
    if dtype == "float64" and row.name.startswith(positive):
        first = np.tanh(abs(first)) + (row.name == "arccosh")
    return [first, second][: row.reference.nin]


@pytest.mark.parametrize(("row", "dtype"), CASES)
@pytest.mark.sampled(12)
def test_generated_code_agrees_with_the_reference(row, dtype):
    arrays = operands(row, dtype)
    assert_close(tg.jit(lambda *xs: mapped(row, *xs))(*arrays), row.reference(*arrays))


@pytest.mark.parametrize(("row", "dtype"), CASES)
def test_the_pullback_agrees_with_finite_differences(row, dtype):
    arrays, weights = operands(row, dtype), random((19,), dtype, seed=2)

    def loss(*xs):
        return (mapped(row, *xs).astype(dtype) * weights).real.sum()

    gradients = interpreted(tg.grad(loss, tuple(range(len(arrays)))))(*arrays)
    assert_is_gradient(gradients, interpreted(loss), arrays)
