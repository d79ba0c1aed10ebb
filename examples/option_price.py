"""Prices a call on the average of a share's price by Monte Carlo, with its sensitivities.

The average is geometric, so that there is a closed form to check against.
"""

import math
import time

import numpy as np
from scipy.special import ndtr

import tecgen as tg

STEPS, STRIKE = 52, 100.0
MARKET = np.array([100.0, 0.03, 0.25])  # the price, the rate of interest and the volatility
NAMES = "price", "delta", "rho", "vega"


def payoff(market, seed):
    """What one path pays after a year, discounted."""
    (spot, rate, volatility), rng = market, np.random.default_rng(seed)
    log_price, total = math.log(spot), 0.0
    for _ in range(STEPS):
        log_price += rng.normal((rate - volatility**2 / 2) / STEPS, volatility / math.sqrt(STEPS))
        total += log_price
    return math.exp(-rate) * max(math.exp(total / STEPS) - STRIKE, 0.0)


@tg.value_and_grad
def simulated(market, seeds):
    return tg.vmap(payoff, in_axes=(None, 0))(market, seeds).mean()


@tg.value_and_grad
def exact(market):
    spot, rate, volatility = market
    mean = np.log(spot) + (rate - volatility**2 / 2) * (STEPS + 1) / (2 * STEPS)
    spread = volatility * np.sqrt((STEPS + 1) * (2 * STEPS + 1) / 6) / STEPS
    z = (mean - np.log(STRIKE)) / spread
    return np.exp(-rate) * (np.exp(mean + spread**2 / 2) * ndtr(z + spread) - STRIKE * ndtr(z))


if __name__ == "__main__":
    seeds = np.arange(2_000_000)
    simulated(MARKET, seeds)
    start = time.perf_counter()
    found, seconds = np.hstack(simulated(MARKET, seeds)), time.perf_counter() - start
    print(f"{len(seeds):,} paths of {STEPS} steps took {seconds:.2f} s.")
    for name, ours, truth in zip(NAMES, found, np.hstack(exact(MARKET)), strict=True):
        print(f"{name:>6} {ours:8.4f}, and in closed form {truth:8.4f}")
