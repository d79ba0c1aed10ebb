import itertools

import numpy as np
import pytest
from support import interpreted

import tecgen as tg
from tecgen.frontend.tensors import limits


def repeated(step, count=None):
    """A function that applies ``step`` so many times, or for ever."""

    def function(x):
        for _ in itertools.count() if count is None else range(count):
            x = step(x)
        return x

    return function


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (repeated(lambda x: x[None]), "65 axes, but the limit is 64"),
        (repeated(lambda x: -x), "limit of 6000 tensors"),
        (lambda x: tg.compute(3, lambda i: repeated(lambda v: v * v)(x[i])), "limit of 5000"),
        (lambda x: tg.compute(3, lambda i: x[repeated(lambda j: (j * j + 1) % 3)(i)]), "128 parts"),
        (lambda x: tg.compute(10**5, lambda i: x[i**4 % 3]), "overflow 64 bits"),
        (lambda x: tg.compute((2**40, 2**40), lambda i, j: x[0]), "too large for any memory"),
        (lambda x: repeated(tg.pinv, 101)(x[:, None]), "101 reductions"),
    ],
)
def test_a_program_past_a_limit_is_refused_even_if_it_never_ends(monkeypatch, function, message):
    monkeypatch.setattr(limits, "MAX_TENSORS", 6000)
    monkeypatch.setattr(limits, "MAX_REDUCTIONS", 100)
    with pytest.raises(ValueError, match=message):
        tg.jit(function)(np.ones(3))


def test_a_hash_of_an_index_is_exact_beyond_64_bits():
    def hashed(i):
        return ((i * 1103515245 + 12345) * 1103515245 + 12345) % 2147483647 % 1009

    result = tg.jit(lambda x: tg.compute(1000, lambda i: x[hashed(i)]))(np.arange(1009))
    assert result.tolist() == [*map(hashed, range(1000))]


def test_the_highest_rank_and_a_deep_index_compile():
    def function(x):
        shuffled = tg.compute(97, lambda i: x[repeated(lambda j: (3 * j + 1) % 97, 40)(i)])
        return repeated(lambda x: x[None], 63)(shuffled)

    x = np.arange(97.0)
    np.testing.assert_array_equal(tg.jit(function)(x), interpreted(function)(x), strict=True)
