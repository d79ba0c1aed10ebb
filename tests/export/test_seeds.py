"""A source of random numbers becomes a parameter, for every target."""

import ctypes
import json
import shutil

import mock_gpu
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import stats
from support import assert_close, needs, run

import tecgen as tg
from tecgen.runtime.cuda import driver

pytestmark = needs("cc")
GENERATOR = np.random.default_rng(0)
X, LARGE = np.arange(2000.0), 2**64 - 5


def noisy(seed):
    return seed + np.random.standard_normal(seed.shape)


def pair(x, generator):
    return x + generator.random(x.shape), x + GENERATOR.random(x.shape)


FUNCTIONS = {
    "noisy": (noisy, [tg.Spec("n", float)]),
    "pair": (pair, [tg.Spec(3, float), np.random.default_rng(1)]),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    tg.export(folder := tmp_path_factory.mktemp("seeds") / "dice", FUNCTIONS)
    return folder


def test_a_seed_decides_the_draws_with_all_its_bits(folder):
    f = tg.load(folder).noisy
    assert_array_equal(f(X, LARGE), f(seed=X, seed_=LARGE))
    assert stats.kstest(f(X, LARGE) - X, "norm").pvalue > 1e-3
    for other in (LARGE - 1, LARGE - 2**32, LARGE - 2**63):
        assert abs(np.corrcoef(f(X, LARGE) - X, f(X, other) - X)[0, 1]) < 0.1
    assert json.loads((folder / "manifest.json").read_text())["format_version"] == 4


def test_a_generator_in_place_of_a_seed_gives_what_jit_does_and_advances(folder):
    ours, theirs = np.random.default_rng(7), np.random.default_rng(7)
    f, jitted = tg.load(folder).pair, tg.jit(pair)
    for _ in range(2):
        assert_array_equal(f(X[:3], ours, 5)[0], jitted(X[:3], theirs)[0])
    first, second = f(X[:3], 1, 2), f(X[:3], 1, 3)
    assert (first[0] == second[0]).all() and (first[1] != second[1]).all()


@pytest.mark.parametrize(
    ("seeds", "error", "message"),
    [
        ((), TypeError, "the arguments must be seed, seed_"),
        ((-1,), ValueError, "must fit in 64 bits"),
        ((2**64,), ValueError, "must fit in 64 bits"),
        ((1.5,), TypeError, "seed_"),
    ],
)
def test_a_wrong_seed_is_named(folder, seeds, error, message):
    with pytest.raises(error, match=message):
        tg.load(folder).noisy(X, *seeds)


def test_c_source_draws_the_same_numbers(folder, tmp_path):
    tg.export(tmp_path / "dice", FUNCTIONS, target="c")
    ours, theirs = tg.load(tmp_path / "dice"), tg.load(folder)
    assert "*seed, uint64_t seed_, double *out0" in (tmp_path / "dice" / "dice.h").read_text()
    assert_close(ours.noisy(0 * X, LARGE), theirs.noisy(0 * X, LARGE))
    assert_array_equal(ours.pair(X[:3], 1, LARGE), theirs.pair(X[:3], 1, LARGE))


@pytest.mark.sampled(3)
@pytest.mark.skipif(not shutil.which("g++"), reason="the mock GPU needs g++")
def test_a_gpu_draws_the_same_numbers_from_python_and_from_c(folder, tmp_path):
    expected = tg.load(folder).noisy(0 * X, LARGE)
    with mock_gpu.installed():
        tg.export(module := tmp_path / "dice", {"noisy": FUNCTIONS["noisy"]}, "cuda:sm_90")
        x, out = mock_gpu.to_gpu(0 * X), mock_gpu.to_gpu(0 * X)
        assert_close(mock_gpu.to_host(tg.load(module).noisy(x, LARGE)), expected)
        run("gcc", "-shared", "-fPIC", module / "dice.c", "-o", tmp_path / "dice.so")
        mock_gpu.library()
        given = map(ctypes.c_uint64, (len(X), x.address, LARGE, out.address, 0))
        with driver.device(0):
            assert ctypes.CDLL(tmp_path / "dice.so").dice_noisy(*given) == 0
        assert_close(mock_gpu.to_host(out), expected)
