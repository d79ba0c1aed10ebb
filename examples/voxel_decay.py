"""Fits a decay to each voxel of a made-up scan with several echoes, and draws the maps.

``python voxel_decay.py maps.png`` saves the picture, which needs Matplotlib.
"""

import sys

import numpy as np
from beside_scipy import compared
from scipy.optimize import curve_fit

ECHOES = np.arange(1, 17) * 10.0  # ms
TITLES = "Density", "Relaxation time (ms)", "Its standard error (ms)"


def decay(t, density, relaxation):
    return density * np.exp(-t / relaxation)


def fit(signal):
    if signal[0] < 0.15:  # air
        return np.zeros(3)
    found, covariance = curve_fit(decay, ECHOES, signal, p0=[1, 80], bounds=([0, 5], [3, 2000]))
    return np.append(found, np.sqrt(covariance[1, 1]))


def scan(size=384):
    y, x = np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    tissues = np.zeros((2, size, size, 1))
    for middle, radii, density, relaxation in (
        ((0, 0), (0.75, 0.92), 0.8, 100),
        ((0, 0), (0.6, 0.76), 0.65, 70),
        ((-0.16, 0), (0.09, 0.33), 1.0, 250),
        ((0.16, 0), (0.09, 0.33), 1.0, 250),
        ((0.36, -0.42), (0.1, 0.1), 0.7, 140),
    ):
        is_inside = np.hypot((x - middle[0]) / radii[0], (y - middle[1]) / radii[1]) < 1
        tissues[:, is_inside] = [[[density]], [[relaxation]]]
    signals = decay(ECHOES, tissues[0], np.maximum(tissues[1], 1))
    return np.random.default_rng(0).normal(signals, 0.02)


def draw(maps, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 2.9), layout="constrained")
    for axes, values, title in zip(figure.subplots(1, 3), maps, TITLES, strict=True):
        figure.colorbar(axes.imshow(values, vmax=np.quantile(values, 0.995)))
        axes.set_title(title)
        axes.set_axis_off()
    figure.savefig(path, dpi=80)


if __name__ == "__main__":
    signals = scan()
    found = compared(fit, signals.reshape(-1, len(ECHOES)), sample=200)
    if sys.argv[1:]:
        draw(found.T.reshape(3, *signals.shape[:2]), sys.argv[1])
