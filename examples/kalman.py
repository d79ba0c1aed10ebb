"""A Kalman filter for each of 5,000 tracks: position and velocity, from 100 noisy positions."""

import sys

import numpy as np

import tecgen as tg

DT = 0.1
F = np.eye(6) + DT * np.eye(6, k=3)
H = np.eye(3, 6)
Q = np.diag([1e-4] * 3 + [1e-2] * 3)
R = 0.25 * np.eye(3)


@tg.vmap
def run(x, P, zs):
    """The estimate after each measurement."""
    estimates = []
    for z in zs:
        x, P = F @ x, F @ P @ F.T + Q
        K = np.linalg.solve(H @ P @ H.T + R, H @ P).T
        x, P = x + K @ (z - H @ x), P - K @ (H @ P)
        estimates.append(x)
    return np.array(estimates)


def data(count=5_000, steps=100):
    random = np.random.default_rng(0)
    x, spread = random.standard_normal((count, 6)), random.standard_normal((count, 6, 6))
    path = x[:, None, :3] + DT * np.arange(1, steps + 1)[:, None] * x[:, None, 3:]
    return x, spread @ spread.mT + np.eye(6), path + 0.5 * random.standard_normal(path.shape)


def check(inputs, estimates):
    """The last estimate is the mean of the last state, given all the measurements at once."""
    for x, P, zs, found in zip(*(a[:5] for a in (*inputs, estimates)), strict=True):
        # Each state as a linear function of the first one and of each step's noise
        steps, state, rows = len(zs), np.eye(6, 6 * len(zs) + 6), []
        for t in range(1, steps + 1):
            state = F @ state + np.eye(6, 6 * steps + 6, k=6 * t)
            rows.append(H @ state)
        seen, prior = np.concatenate(rows), np.kron(np.eye(steps + 1), Q)
        prior[:6, :6] = P
        surprise = zs.ravel() - seen[:, :6] @ x
        weights = np.linalg.solve(seen @ prior @ seen.T + np.kron(np.eye(steps), R), surprise)
        expected = state[:, :6] @ x + state @ prior @ seen.T @ weights
        np.testing.assert_allclose(found[-1], expected, atol=1e-7)


if __name__ == "__main__":
    from peers import compare

    compare(sys.modules[__name__])
