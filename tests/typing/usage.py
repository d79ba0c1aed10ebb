"""What a type checker must accept from a user, and what it must catch. `make types` checks it.

Each line with an `ignore` is a mistake, and a checker that does not need the comment fails.
"""

from typing import assert_type

import numpy as np
from numpy.typing import NDArray

import tecgen as tg
import tecgen.numpy as tnp

x = np.ones((4, 3, 3))


@tg.jit
def scaled(a: NDArray[np.float64], by: float = 2.0) -> NDArray[np.float64]:
    return by * a


@tg.vmap
def orbit(mean: float, e: float, tolerance: float = 1e-12) -> float:
    return mean + e * tolerance


@tg.vmap(in_axes=(0, None), progress=True)
def bare(a, b, scale=1.0):
    return scale * a + b


@tg.vectorize(signature="(n)->()")
def total(row, start=0.0):
    return start + row.sum()


class Model:
    @tg.jit
    def whole(self, a, gain=1.0):
        return gain * a


def of_tensors(a: tg.Tensor):
    return a.sum(axis=0) + np.sin(a).mean() + tg.det(a)


assert_type(scaled(x, by=3), NDArray[np.float64])
orbit(x[0, 0], x[0, 1], tolerance=1e-9).sum()
bare(x, x[0], scale=2.0)
total(x, start=1.0)
Model().whole(x, gain=2.0)
tg.grad(scaled)(x, by=1.0)
tg.pinv(x, rcond=1e-9, out=x).tolist()
tg.norm(x, axis=0, keepdims=True)
tg.sum(x, dim=1)
tg.lstsq(x, x).solution.mean()
tg.scan(lambda carry, row: (carry, row), 0.0, x, reverse=True)
tnp.linalg.inv(tnp.zeros((3, 3), dtype=tnp.float32))

tg.vamp(scaled)  # type: ignore[attr-defined]
tnp.zeroes(3)  # type: ignore[attr-defined]
tnp.linalg.invert(x)  # type: ignore[attr-defined]
tg.lstsq(x, x).solutions.mean()  # type: ignore[attr-defined]
tg.pinv(x, rcnod=1e-9)  # type: ignore[call-arg]
tg.det(x, out=x)  # type: ignore[call-arg]
tg.sqrt(x, x)  # type: ignore[call-arg]
tg.scan(lambda carry, row: (carry, row), 0.0, x, reversed=True)  # type: ignore[call-arg]
tg.vmap(scaled, in_axis=0)  # type: ignore[call-overload]
tnp.zeros(3, dtyp=float)  # type: ignore[call-overload]
scaled(x, times=3)  # type: ignore[call-arg]
scaled(x, by="3")  # type: ignore[arg-type]
tg.grad(scaled)(x, times=1.0)  # type: ignore[call-arg]
orbit(x, x, tol=1e-9)  # type: ignore[call-overload]
orbit(x)  # type: ignore[call-overload]
bare(x, x, scal=2.0)  # type: ignore[call-overload]
total(x, first=1.0)  # type: ignore[call-overload]
Model().whole(x, gian=2.0)  # type: ignore[call-arg]
