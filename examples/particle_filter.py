"""Follows hidden states through noisy readings, with a particle filter for each track.

The model is linear, so that a Kalman filter gives the exact answer to check against.
"""

import time

import numpy as np
from scipy.special import logsumexp
from scipy.stats import norm

import tecgen as tg

PARTICLES, MEMORY, KICK, NOISE = 256, 0.9, 0.5, 0.8


@tg.vmap
def filtered(readings):
    """The estimates, and the logarithm of the readings' likelihood."""
    particles = np.random.normal(size=PARTICLES)
    estimates, evidence = np.empty(len(readings)), 0.0
    for t, reading in enumerate(readings):
        particles = np.random.normal(MEMORY * particles, KICK)
        logs = norm.logpdf(reading, particles, NOISE)
        total = logsumexp(logs)
        weights = np.exp(logs - total)
        estimates[t] = weights @ particles
        evidence += total - np.log(PARTICLES)
        marks = (np.random.random() + np.arange(PARTICLES)) / PARTICLES
        particles = particles[np.minimum(np.searchsorted(np.cumsum(weights), marks), PARTICLES - 1)]
    return estimates, evidence


def exact(tracks):
    mean, variance, estimates, evidence = 0.0, 1.0, [], 0.0
    for readings in tracks.T:
        mean, variance = MEMORY * mean, MEMORY**2 * variance + KICK**2
        evidence += norm.logpdf(readings, mean, np.sqrt(variance + NOISE**2))
        gain = variance / (variance + NOISE**2)
        mean, variance = mean + gain * (readings - mean), (1 - gain) * variance
        estimates.append(mean)
    return np.stack(estimates, 1), evidence


def tracks(count, steps=50):
    random = np.random.default_rng(0)
    states = [random.normal(size=count)]
    for _ in range(steps):
        states.append(random.normal(MEMORY * states[-1], KICK))
    return random.normal(np.stack(states[1:], 1), NOISE)


if __name__ == "__main__":
    readings = tracks(2000)
    filtered(readings)
    start = time.perf_counter()
    estimates, seconds = filtered(readings)[0], time.perf_counter() - start
    print(f"{len(readings):,} filters of {PARTICLES} particles took {seconds:.2f} s.")
    print(f"Their estimates are within {np.std(estimates - exact(readings)[0]):.3f} of Kalman's.")
