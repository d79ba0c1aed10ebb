"""Learns a Kalman filter's two noise levels from measurements alone, by gradient descent.

With a folder, as in `python learn_noise.py tracker`, it then exports the filter for `track.c`.
"""

import sys

import numpy as np

import tecgen as tg

F = np.array([[1.0, 1], [0, 1]])  # position and velocity
KICK = np.array([0.5, 1])  # what a random acceleration does to them in one step


def track(log_noise, zs):
    """The estimates, and how unlikely the measurements are."""
    process, measurement = np.exp(2 * log_noise)
    x, P = np.zeros(2), np.eye(2)
    estimates, cost = np.empty((len(zs), 2)), 0.0
    for t, z in enumerate(zs):
        x, P = F @ x, F @ P @ F.T + process * np.outer(KICK, KICK)
        surprise, variance = z - x[0], P[0, 0] + measurement
        gain = P[:, 0] / variance
        x, P = x + gain * surprise, P - np.outer(gain, P[0])
        estimates[t] = x
        cost += np.log(variance) + surprise**2 / variance
    return estimates, cost / len(zs) / 2


tracks = tg.vmap(track, in_axes=(None, 0))
loss_and_slope = tg.value_and_grad(lambda log_noise, zs: tracks(log_noise, zs)[1].mean())


def learned(zs, steps=150):
    log_noise = np.zeros(2)
    for _ in range(steps):
        log_noise -= 0.5 * loss_and_slope(log_noise, zs)[1]
    return log_noise


def measurements(process=0.1, measurement=2.0, count=1000, steps=200):
    random = np.random.default_rng(0)
    x, zs = random.standard_normal((count, 2)), []
    for _ in range(steps):
        x = x @ F.T + process * random.standard_normal((count, 1)) * KICK
        zs.append(x[:, 0] + measurement * random.standard_normal(count))
    return np.stack(zs, 1)


def export(folder, log_noise):
    specs = [tg.Spec(("n", "steps"), "float64")]
    tg.export(folder, {"filter": (lambda zs: tracks(log_noise, zs)[0], specs)})


if __name__ == "__main__":
    found = learned(measurements())
    print("The noise was 0.1 and 2, and was learned as {:.4f} and {:.4f}.".format(*np.exp(found)))
    if sys.argv[1:]:
        export(sys.argv[1], found)
