"""Weighted diffusion-tensor fits of 200,000 voxels: python diffusion_tensor.py [PICTURE.png]"""

import sys

import numpy as np
from compare import compare

import tecgen as tg

GRID = (200, 200, 5)
# Where each entry of the symmetric tensor is among the coefficients.
ENTRIES = [0, 3, 4, 3, 1, 5, 4, 5, 2]


@tg.jit
def fit(signals, design):
    """The eigenvalues and the fractional anisotropy. An ordinary fit gives the weights."""
    logs = tg.log(signals)[..., None]
    weights = tg.exp(design @ (tg.pinv(design) @ logs))
    coefficients = tg.lstsq(weights * design, weights * logs).solution
    tensors = np.eye(7)[ENTRIES] @ coefficients
    values = tg.eigh(tensors.reshape(*signals.shape[:-1], 3, 3)).eigenvalues
    spread = tg.norm(values - values.mean(-1, keepdims=True), 2)
    return values, 1.5**0.5 * spread / tg.norm(values, 2)


def plain(xp, lstsq, signals, design):
    logs = xp.log(signals)
    weights = xp.exp(logs @ xp.linalg.pinv(design).T @ design.T)[..., None]
    coefficients = lstsq(weights * design, weights * logs[..., None])
    values = xp.linalg.eigvalsh(coefficients[..., ENTRIES, 0].reshape(*signals.shape[:-1], 3, 3))
    spread = ((values - values.mean(-1)[..., None]) ** 2).sum(-1)
    return values, xp.sqrt(1.5 * spread / (values**2).sum(-1))


def phantom(grid=GRID):
    """Two rings of fibres in isotropic tissue, measured 64 times with noise."""
    random = np.random.default_rng(0)
    g = random.standard_normal((64, 3))
    g *= (np.arange(64) >= 4)[:, None] / np.linalg.norm(g, axis=1, keepdims=True)
    design = np.column_stack([-g * g, -2 * g[:, [0, 0, 1]] * g[:, [1, 2, 2]], np.ones(64)])

    x, y, z = np.meshgrid(*(np.linspace(-1, 1, n) for n in grid), indexing="ij")
    radius = np.hypot(x, y) + 1e-9
    rings = (radius[..., None] - [0.35, 0.75]) / 0.1
    density = np.exp(-(rings**4)).sum(-1, keepdims=True)
    along = (np.stack([-y, x, 0 * z], -1) / radius[..., None]) @ g.T
    decay = (g * g).sum(1) * (0.8 - 0.5 * density) + 1.4 * density * along**2
    return abs(np.exp(-decay) + 0.01 * random.standard_normal(decay.shape)), design


def draw(anisotropy, path):
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(4, 3.2), layout="constrained")
    picture = axes.imshow(anisotropy[:, :, 2], vmin=0, vmax=1, cmap="magma")
    figure.colorbar(picture, label="fractional anisotropy")
    axes.set_axis_off()
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    for path in sys.argv[1:]:
        draw(fit(*phantom())[1], path)
    compare(fit, plain, phantom)
