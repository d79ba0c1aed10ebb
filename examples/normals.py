"""The normal at each of 200,000 points of a scan, from the spread of its 16 nearest neighbours."""

import sys

import numpy as np

import tecgen as tg


def normal(points, neighbours):
    patch = points[neighbours]
    patch = patch - patch.mean(0)
    direction = np.linalg.eigh(patch.T @ patch)[1][:, 0]
    return -direction if direction[2] < 0 else direction


run = tg.vmap(normal, in_axes=(None, 0))


def data(count=200_000):
    """A wavy surface, scanned line by line."""
    from scipy.spatial import KDTree

    random, side = np.random.default_rng(0), round(count**0.5)
    x, y = (np.array(divmod(np.arange(count), side)) + random.random((2, count))) / side
    points = np.stack([x, y, 0.1 * np.sin(6 * x) * np.cos(4 * y)], -1)
    return points, KDTree(points).query(points, 16)[1]


def check(inputs, normals):
    points, neighbours = inputs
    patches = points[neighbours[:1000]]
    expected = np.linalg.svd(patches - patches.mean(1, keepdims=True)).Vh[:, 2]
    np.testing.assert_allclose(normals[:1000], expected * np.sign(expected[:, 2:]), atol=1e-9)


if __name__ == "__main__":
    from peers import compare

    compare(sys.modules[__name__])
