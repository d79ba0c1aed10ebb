"""Programs with many alike stages, as one on a tree of arrays has."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_close, random

import tecgen as tg


def _tree(count, length):
    return {f"w{n}": random(length + n, seed=n) for n in range(count)}


def test_the_leaves_of_a_tree_share_one_function():
    source = tg.lower(lambda tree: {k: 2 * x + 1 for k, x in tree.items()}, _tree(12, 40)).source
    assert len(re.findall(r"^_?stage\d+_loops:", source, re.MULTILINE)) == 1


def test_stages_that_differ_only_in_a_constant_do_not_share_it():
    factors = [0.0, -0.0, np.nan, 1.0, 1 + 2**-52]
    xs = [random(40 + n) for n in range(len(factors))]
    found = tg.jit(lambda xs: [x * c for x, c in zip(xs, factors, strict=True)])(xs)
    for y, x, c in zip(found, xs, factors, strict=True):
        assert_array_equal(y, x * c)
        assert np.isnan(c) or (np.signbit(y) == np.signbit(x * c)).all()


@pytest.mark.parametrize("length", [3, 300_000])
def test_a_tree_is_divided_by_its_norm(length):
    def normalized(tree):
        norm = np.sqrt(sum((x * x).sum() for x in tree.values()))
        return {k: np.cumsum(x) / norm for k, x in tree.items()}

    tree = _tree(5, length)
    for found, truth in zip(
        tg.jit(normalized)(tree).values(), normalized(tree).values(), strict=True
    ):
        assert_allclose(found, truth, atol=1e-9)


@pytest.mark.parametrize("largest", [50, 300_000])
def test_small_leaves_among_many_get_no_threads(largest):
    def normalized(tree):
        norm = np.sqrt(sum((x * x).sum() for x in tree.values()))
        return [x / norm for x in tree.values()]

    tree = _tree(20, 3) | {"largest": random(largest)}
    assert ("_threads:" in tg.lower(normalized, tree).source) == (largest > 50)
    assert_allclose(*(np.concatenate(f(tree)) for f in (tg.jit(normalized), normalized)))


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("name", ["inv", "det", "pinv", "cholesky", "eigvalsh"])
def test_a_primitive_that_a_chain_repeats_is_compiled_once(name, dtype):
    def thrice(a):
        own = [
            getattr(np.linalg, name)(a @ a.conj().T + n * np.eye(4, dtype=dtype)) for n in (4, 5, 6)
        ]
        return own[0] + own[1] * own[2]

    a = random((37, 4, 4), dtype)
    assert_close(tg.vmap(thrice)(a), np.array([*map(thrice, a)]), ulps=100)
    source = tg.lower(tg.vmap(thrice), a).source
    assert len(re.findall(r"^_?shared\d+_code:", source, re.MULTILINE)) == 1
