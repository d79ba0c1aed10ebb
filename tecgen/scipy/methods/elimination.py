"""Gaussian elimination with partial pivoting, where the factors are wanted or the matrix is a band.

Golub and Van Loan, "Matrix Computations" (2013), sections 3.4 and 4.3.
"""

import numpy as np

from tecgen.scipy.methods import Floats


def _size(x: Floats) -> Floats:
    return abs(x.real) + abs(x.imag) if x.dtype.kind == "c" else abs(x)


def factored(a: Floats) -> tuple[Floats, Floats]:
    """Both factors in one matrix, and the row that each was swapped with."""
    a, pivots = a.copy(), np.zeros(min(a.shape), np.int32)
    rows, columns = np.arange(a.shape[0]), np.arange(a.shape[1])
    for k in range(len(pivots)):
        pivots[k] = p = np.where(rows >= k, _size(a[:, k]), -1).argmax()
        a[k], a[p] = a[p].copy(), a[k].copy()
        factors = a[:, k] / (a[k, k] if a[k, k] != 0 else 1)
        rest = np.where(columns > k, a - np.outer(factors, a[k]), a)
        a = np.where((rows > k)[:, None], np.where(columns == k, factors[:, None], rest), a)
    return a, pivots


def order_after(pivots: Floats) -> Floats:
    order = np.arange(len(pivots))
    for k in range(len(pivots)):
        order[k], order[pivots[k]] = order[pivots[k]], order[k]
    return order


def solve_band(rows: Floats, b: Floats, below: int) -> Floats:
    """Row ``i`` has the band's elements from column ``i - below`` on, and ``b`` is a matrix.

    Only ``below + 1`` rows take part in a step, so they are kept in a window that slides along.
    """
    n, width = rows.shape
    both = np.vstack([np.hstack([rows, b]), np.zeros((below + 1, width + b.shape[1]), b.dtype)])
    firsts = [np.roll(both[i, :width], i - below) for i in tuple(range(below + 1))]
    window = np.hstack([np.stack(firsts), both[: below + 1, width:]])
    upper, numbers = np.zeros((n, both.shape[1]), b.dtype), np.arange(below + 1)
    for k in range(n):
        p = _size(window[:, 0]).argmax()
        pivot = np.where((numbers == p)[:, None], window, 0).sum(0)
        upper[k] = pivot = pivot * (1 / pivot[0] if pivot[0] != 0 else np.nan)
        rest = np.where((numbers == p)[1:, None], window[0], window[1:])
        rest = rest - np.outer(rest[:, 0], pivot)
        rest = np.hstack([rest[:, 1:width], np.zeros((below, 1), b.dtype), rest[:, width:]])
        window = np.vstack([rest, both[k + below + 1]])
    x, later = np.zeros_like(b), np.zeros((width - 1, b.shape[1]), b.dtype)
    for k in reversed(range(n)):
        x[k] = row = upper[k, width:] - upper[k, 1:width] @ later
        later = np.vstack([row, later])[:-1]
    return x
