"""The linear algebra that the methods share."""

import numpy as np

from tecgen.ops.linalg.triangular import solve_triangular
from tecgen.scipy.methods import Floats

# For so few unknowns, straight code is quicker than the general routines, which scale and loop.
_FEW, _FEW_ELEMENTS = 6, 128


def length(x: Floats) -> Floats:
    return np.sqrt(x @ x)


def column_lengths(a: Floats) -> Floats:
    return np.sqrt((a * a).sum(0))


def reduced(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """A triangle ``r`` and a vector ``z``, such that ``|r p + z|² - |a p + b|²`` is a constant."""
    m, n = a.shape
    if n <= _FEW and m * n <= _FEW_ELEMENTS:
        return _by_gram_schmidt([*a.T, b])
    both = np.column_stack([a, b])
    both = np.linalg.qr(np.vstack([both, np.zeros((n - m, n + 1))]) if m < n else both, mode="r")
    return both[:n, :n], both[:n, n]


def _by_gram_schmidt(columns: list[Floats]) -> tuple[Floats, Floats]:
    """The modified form, whose triangle is as good as Householder's (Björck, 1967)."""
    rows: list[Floats] = []
    for _ in columns[1:]:
        first, *others = columns
        square, products = first @ first, [first @ x for x in others]
        share = np.where(square == 0, 0, 1 / square)
        columns = [
            x - (product * share) * first for x, product in zip(others, products, strict=True)
        ]
        root = np.sqrt(square)
        rows.append([*[0.0] * len(rows), root, *(x * (share * root) for x in products)])
    return np.array([row[:-1] for row in rows]), np.array([row[-1] for row in rows])


def damped(r: Floats, z: Floats, damping: Floats) -> tuple[Floats, Floats]:
    """The same for ``|r p + z|² + sum(damping * p²)``."""
    return reduced(np.vstack([r, np.diag(np.sqrt(damping))]), np.concatenate([z, np.zeros_like(z)]))


def substituted(r: Floats, z: Floats, transposed: bool = False) -> Floats:
    r = r.T if transposed else r
    if len(z) > _FEW:
        return solve_triangular(r, z, transposed)
    found: dict[int, Floats] = {}
    for i in tuple(range(len(z)))[:: 1 if transposed else -1]:
        found[i] = sum([-r[i, j] * x for j, x in found.items()], z[i]) * (1 / r[i, i])
    return np.array([found[i] for i in range(len(z))])
