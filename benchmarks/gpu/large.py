"""Work that should fill a card. Its data is made on the spot, and NumPy gives the truth."""

from typing import Any, NamedTuple

import numpy as np

import tecgen as tg


class Large(NamedTuple):
    function: Any
    truth: Any
    dtype: str
    shapes: list[tuple[int, ...]]

    def specs(self):
        return [tg.Spec(shape, self.dtype) for shape in self.shapes]


def _square(function, truth, batch, n):
    return Large(function, truth, "f8", [(batch, n, n)])


def _rebuilt_from_svd(x):
    u, s, vh = tg.svd(x)
    return u * s[..., None, :] @ vh


def _rebuilt_from_qr(x):
    q, r = tg.qr(x, "complete")
    return q @ r


def _fit(x, y):
    return tg.lstsq(x, y).solution


LARGE = {
    "pinv_8": _square(tg.pinv, np.linalg.inv, 100_000, 8),
    "svd_6": _square(_rebuilt_from_svd, np.array, 100_000, 6),
    "eigh_32": _square(tg.eigvalsh, np.linalg.eigvalsh, 2000, 32),
    "svd_64": _square(_rebuilt_from_svd, np.array, 1000, 64),
    "qr_128": _square(_rebuilt_from_qr, np.array, 300, 128),
    "solve_65": Large(tg.solve, np.linalg.solve, "f8", [(10_000, 65, 65), (10_000, 65, 1)]),
    "many_sides": Large(tg.solve, np.linalg.solve, "f8", [(3, 3), (3, 1_000_000)]),
    "complete_qr": Large(_rebuilt_from_qr, np.array, "f8", [(4096, 1)]),
    "tall_svd": Large(_rebuilt_from_svd, np.array, "f8", [(100_000, 10)]),
    "pinv_1000": Large(tg.pinv, np.linalg.pinv, "f8", [(1000, 600)]),
    "lstsq_2000": Large(
        _fit, lambda x, y: np.linalg.lstsq(x, y)[0], "f8", [(2000, 500), (2000, 3)]
    ),
    "matmul_2048": Large(tg.matmul, np.matmul, "f4", [(2048, 5000), (5000, 2048)]),
}
