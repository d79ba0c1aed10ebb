"""The linear algebra that the methods share."""

import numpy as np

from tecgen.ops.linalg.triangular import solve_triangular
from tecgen.scipy.methods import Floats


def length(x: Floats) -> Floats:
    return np.sqrt(x @ x)


def column_lengths(a: Floats) -> Floats:
    return np.sqrt((a * a).sum(0))


def reduced(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """A triangle ``r`` and a vector ``z``, such that ``|r p + z|² - |a p + b|²`` is a constant."""
    m, n = a.shape
    both = np.column_stack([a, b])
    both = np.linalg.qr(np.vstack([both, np.zeros((n - m, n + 1))]) if m < n else both, mode="r")
    return both[:n, :n], both[:n, n]


def damped(r: Floats, z: Floats, damping: Floats) -> tuple[Floats, Floats]:
    """The same for ``|r p + z|² + sum(damping * p²)``."""
    return reduced(np.vstack([r, np.diag(np.sqrt(damping))]), np.concatenate([z, np.zeros_like(z)]))


def substituted(r: Floats, z: Floats, transposed: bool = False) -> Floats:
    return solve_triangular(r.T if transposed else r, z, transposed)
