"""The pull on each point of a soap film, as the gradient of the area of 200,000 triangles."""

import sys

import numpy as np

import tecgen as tg


def area(points, faces):
    a, b, c = (points[faces[:, k]] for k in range(3))
    return np.linalg.norm(np.cross(b - a, c - a), axis=1).sum() / 2


run = tg.grad(area)


def data(count=200_000):
    """A square grid, with two triangles in each cell, that is then shaken."""
    side = int((count / 2) ** 0.5) + 1
    flat = np.pad(np.indices((side, side), float).reshape(2, -1).T, [(0, 0), (0, 1)])
    cells = np.arange(side**2).reshape(side, side)[:-1, :-1].reshape(-1, 1, 1)
    faces = (cells + np.array([[0, 1, side], [1, side + 1, side]])).reshape(-1, 3)
    return flat + np.random.default_rng(0).uniform(-0.2, 0.2, flat.shape), faces


def check(inputs, found):
    """Against a difference of the areas."""
    (points, faces), step = inputs, np.random.default_rng(1).normal(0, 1e-6, found.shape)
    change = (area(points + step, faces) - area(points - step, faces)) / 2
    np.testing.assert_allclose(np.vdot(found, step), change, rtol=1e-5)


if __name__ == "__main__":
    from peers import compare, installed

    compare(sys.modules[__name__], [name for name in installed() if name == "Eigen"])
