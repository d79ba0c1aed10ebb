"""The examples that draw random numbers or call SciPy. `make test-gpu` runs them too."""

import importlib

import calibrate_rates
import numpy as np
import option_price
import particle_filter
import pytest
import voxel_decay
from beside_scipy import compared
from numpy.testing import assert_allclose

pytestmark = pytest.mark.sampled(4)


@pytest.mark.parametrize("is_exported", [False, True])
def test_the_price_and_its_sensitivities_are_those_of_the_closed_form(is_exported, exported):
    given = option_price.MARKET, np.arange(100_000)
    simulated = exported(option_price.simulated, *given) if is_exported else option_price.simulated
    found, truth = simulated(*given), option_price.exact(option_price.MARKET)
    assert_allclose(np.hstack(found), np.hstack(truth), rtol=0.02)


@pytest.mark.parametrize("is_exported", [False, True])
def test_the_particle_filter_follows_the_kalman_filter(is_exported, exported):
    readings, filtered = particle_filter.tracks(40), particle_filter.filtered
    np.random.seed(0)
    found = exported(filtered, readings)(readings, seed=1) if is_exported else filtered(readings)
    estimates, evidence = particle_filter.exact(readings)
    assert np.std(found[0] - estimates) < 0.06
    assert abs(np.mean(found[1] - evidence)) < 0.5


def test_the_maps_of_a_scan_are_scipys(tmp_path):
    maps = compared(voxel_decay.fit, voxel_decay.scan(24).reshape(24 * 24, -1), 12)
    assert maps.reshape(24, 24, 3)[18, 12, 1] == pytest.approx(70, rel=0.1)
    voxel_decay.draw(maps.T.reshape(3, 24, 24), tmp_path / "maps.png")
    assert (tmp_path / "maps.png").stat().st_size


def test_the_rates_of_an_epidemic_are_found():
    rates, observed = calibrate_rates.towns(30)
    assert_allclose(compared(calibrate_rates.calibrated, observed, 3), rates, rtol=0.06)


def test_a_model_learns_through_a_fit():
    pytest.importorskip("torch")
    errors = importlib.import_module("train_through_fit").train(60)
    assert np.mean(errors[-5:]) < errors[0] / 2
