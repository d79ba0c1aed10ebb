"""The forces on the corners of 200,000 neo-Hookean tetrahedra, as the gradient of their energy."""

import sys

import numpy as np

import tecgen as tg

MU, LAMBDA = 3.0, 7.0


def energy(corners, rest_inverse, volume):
    F = (corners[1:] - corners[0]).T @ rest_inverse
    swelling = np.log(np.linalg.det(F))
    return volume * (MU / 2 * (np.sum(F * F) - 3) - MU * swelling + LAMBDA / 2 * swelling**2)


def forces(nodes, element, rest_inverse, volume):
    return -tg.grad(energy)(nodes[element], rest_inverse, volume)


run = tg.vmap(forces, in_axes=(None, 0, 0, 0))


def data(count=200_000):
    """A grid of cubes, each cut into six tetrahedra, and then stretched and shaken."""
    side = int((count / 6) ** (1 / 3)) + 2
    rest = np.indices((side,) * 3, float).reshape(3, -1).T
    cubes = np.arange(side**3).reshape((side,) * 3)[:-1, :-1, :-1].ravel()
    orders = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]]
    paths = np.cumsum(np.pad(side ** np.array(orders), [(0, 0), (1, 0)]), 1)
    elements = (cubes[:, None, None] + paths).reshape(-1, 4)[:count]
    edges = (rest[elements[:, 1:]] - rest[elements[:, :1]]).mT
    nodes = rest * [1.2, 0.9, 1] + np.random.default_rng(0).uniform(-0.1, 0.1, rest.shape)
    return nodes, elements, np.linalg.inv(edges), abs(np.linalg.det(edges)) / 6


def check(inputs, found):
    """Against the first Piola-Kirchhoff stress, in closed form."""
    nodes, elements, rest_inverse, volume = inputs
    F = (nodes[elements[:, 1:]] - nodes[elements[:, :1]]).mT @ rest_inverse
    dual, swelling = np.linalg.inv(F).mT, np.log(np.linalg.det(F))[:, None, None]
    stress = MU * (F - dual) + LAMBDA * swelling * dual
    outer = -volume[:, None, None] * (stress @ rest_inverse.mT).mT
    expected = np.concatenate([-outer.sum(1, keepdims=True), outer], 1)
    np.testing.assert_allclose(found, expected, atol=1e-12)


if __name__ == "__main__":
    from peers import compare

    compare(sys.modules[__name__])
