"""Kabsch alignment of 100,000 sets of 12 points."""

import numpy as np
from compare import compare

import tecgen as tg


@tg.jit
def align(moving, fixed):
    """The best fit of the form ``moving @ rotation + shift``, and its RMSD."""
    start, end = moving.mean(-2, keepdims=True), fixed.mean(-2, keepdims=True)
    u, _, vh = tg.svd((moving - start).mT @ (fixed - end))
    # A mirror image is no rotation, so turn the least certain direction round.
    signs = tg.where(np.arange(3) < 2, 1, tg.sign(tg.det(u @ vh))[..., None, None])
    rotation = u * signs @ vh
    shift = end - start @ rotation
    return rotation, shift, tg.norm(moving @ rotation + shift - fixed) / moving.shape[-2] ** 0.5


def plain(xp, _, moving, fixed):
    start, end = moving.mean(-2)[..., None, :], fixed.mean(-2)[..., None, :]
    u, _, vh = xp.linalg.svd((moving - start).mT @ (fixed - end))
    signs = xp.where(xp.arange(3) < 2, 1, xp.sign(xp.linalg.det(u @ vh))[..., None, None])
    rotation = u * signs @ vh
    shift = end - start @ rotation
    misfit = moving @ rotation + shift - fixed
    return rotation, shift, xp.sqrt((misfit**2).sum((-2, -1)) / moving.shape[-2])


def point_sets(count=100_000):
    """About half of the pairs are mirror images."""
    random = np.random.default_rng(0)
    moving = random.standard_normal((count, 12, 3))
    turned = moving @ np.linalg.qr(random.standard_normal((count, 3, 3))).Q
    turned[::2, :, 0] *= -1
    return moving, turned + 5 + 0.01 * random.standard_normal(moving.shape)


if __name__ == "__main__":
    compare(align, plain, point_sets)
