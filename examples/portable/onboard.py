"""Exports a Kalman filter and a curve fit as C source: python onboard.py FOLDER/onboard

Beside that folder it writes readings.h, the data that main.c runs them on.
"""

import sys
from pathlib import Path

import numpy as np
from scipy.optimize import curve_fit

import tecgen as tg

DT = 0.1
F = np.float32(np.eye(6) + DT * np.eye(6, k=3))
H = np.float32(np.eye(3, 6))
Q = np.float32(np.diag([1e-4] * 3 + [1e-2] * 3))
R = np.float32(0.25 * np.eye(3))
TIMES = np.linspace(0, 5, 30)


def track(x, P, z):
    """Brings a position and a velocity, and their covariance, up to a measured position."""
    x[:] = F @ x
    P[:] = F @ P @ F.T + Q
    K = np.linalg.solve(H @ P @ H.T + R, H @ P).T
    x += K @ (z - H @ x)
    P -= K @ (H @ P)


def decay(t, height, rate, floor):
    return height * np.exp(-rate * t) + floor


def fit(t, y):
    """The height, rate and floor of a decay, and their standard errors."""
    best, covariance = curve_fit(decay, t, y, p0=[1, 1, 0])
    return best, np.sqrt(np.diag(covariance))


FUNCTIONS: dict = {
    "track": (track, [tg.Spec(shape, "float32") for shape in (6, (6, 6), 3)]),
    "fit": (fit, [tg.Spec(len(TIMES), "float64")] * 2),
}


def readings():
    random = np.random.default_rng(0)
    path = DT * np.arange(1, 51)[:, None] * [1, -2, 0.5]
    signal = decay(TIMES, 2.5, 1.3, 0.5) + 0.05 * random.standard_normal(TIMES.shape)
    return np.float32(path + 0.5 * random.standard_normal(path.shape)), signal


def export(folder):
    tg.export(folder, FUNCTIONS, target="c")
    positions, signal = readings()
    arrays = {
        "float positions": positions.ravel(),
        "double times": TIMES,
        "double decaying": signal,
    }
    lines = (f"static const {x}[] = {{{str(a.tolist())[1:-1]}}};\n" for x, a in arrays.items())
    Path(folder).with_name("readings.h").write_text("".join(lines))


if __name__ == "__main__":
    export(sys.argv[1])
