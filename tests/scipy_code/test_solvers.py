"""Each solver against SciPy's own, and its derivatives against finite differences of that."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from solver_calls import CALLS

import tecgen as tg

ITEMS = np.random.default_rng(2).uniform(0.8, 1.6, (11, 3))
each_call = pytest.mark.parametrize("name", CALLS)
pytestmark = pytest.mark.filterwarnings("ignore::scipy.integrate.IntegrationWarning")


@each_call
@pytest.mark.sampled(14)
def test_the_answer_is_scipys_and_a_bad_item_changes_no_other(name):
    mapped, items = tg.vmap(CALLS[name]), ITEMS.copy()
    found = mapped(items)
    expected = np.array([CALLS[name](p) for p in items[:4]])
    assert_allclose(found[:4], expected, rtol=2e-6, atol=2e-7, strict=True)
    items[[1, 4]] = [[np.nan], [np.inf]]
    if name != "solve_ivp, events":  # which asks for an event that those items do not have
        spoiled = mapped(items)
        assert np.isnan(spoiled[1]).any()
        assert_array_equal(np.delete(spoiled, [1, 4], 0), np.delete(found, [1, 4], 0))


@each_call
@pytest.mark.parametrize("mode", [tg.jacfwd, tg.jacrev])
@pytest.mark.sampled(42)
def test_the_derivatives_are_those_of_the_solution(name, mode):
    def total(p):
        found = np.ravel(CALLS[name](p))
        return found @ np.cos(np.arange(len(found)))

    p, steps = ITEMS[0], 1e-3 * np.eye(3)
    expected = [(total(p + h) - total(p - h)) / 2e-3 for h in steps]
    assert_allclose(tg.vmap(mode(total))(ITEMS)[0], expected, atol=3e-4 * max(np.abs(expected)))


@each_call
@pytest.mark.sampled(42)
def test_an_export_for_one_item_gives_the_same(name, exported):
    found = exported(CALLS[name], ITEMS[0])(ITEMS[0])
    assert_allclose(found, CALLS[name](ITEMS[0]), rtol=2e-6, atol=2e-7)
