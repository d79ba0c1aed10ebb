"""Levenberg-Marquardt fits of a Gaussian spot to each of 20,000 patches of 7x7 pixels."""

import sys

import numpy as np

import tecgen as tg

Y, X = np.indices((7, 7), float).reshape(2, -1)
TOLERANCE, MAX_STEPS = 1e-8, 40


def model(p):
    height, x, y, width, floor = p
    return height * np.exp(-((X - x) ** 2 + (Y - y) ** 2) / (2 * width**2)) + floor


@tg.vmap
def run(patch):
    """The height, the centre, the width and the background."""

    def residuals(p):
        return model(p) - patch.ravel()

    p, damping = np.array([patch.max() - patch.min(), 3.0, 3.0, 1.2, patch.min()]), 1e-2
    for _ in range(MAX_STEPS):
        r, J = residuals(p), tg.jacfwd(residuals)(p)
        A = J.T @ J
        trial = p - np.linalg.solve(A + damping * np.diag(np.diag(A)), J.T @ r)
        gain = 1 - np.sum(residuals(trial) ** 2) / np.sum(r**2)
        if gain > 0:
            p, damping = trial, damping / 10
        else:
            damping *= 10
        if not abs(gain) > TOLERANCE:
            break
    return p


def data(count=20_000):
    random = np.random.default_rng(0)
    truth = random.uniform([100, 2, 2, 0.9, 5], [300, 4, 4, 1.6, 20], (count, 5))
    return (random.poisson(model(truth.T[..., None])).reshape(count, 7, 7).astype(float),)


def check(inputs, fits):
    from scipy.optimize import least_squares

    for patch, found in zip(inputs[0][:50].reshape(-1, 49), fits, strict=False):
        start = [np.ptp(patch), 3, 3, 1.2, patch.min()]
        best = least_squares(lambda p, patch=patch: model(p) - patch, start, ftol=1e-14, xtol=1e-14)
        np.testing.assert_allclose(found, best.x, rtol=1e-3)


if __name__ == "__main__":
    from peers import compare

    compare(sys.modules[__name__])
