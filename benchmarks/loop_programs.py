"""Programs with loops, each written for tecgen and, with the same arithmetic, for Numba."""

import math

import numpy as np

import tecgen as tg
import tecgen.numpy as tnp

random = np.random.default_rng(0)


def kepler(mean, e):
    def with_excess(x):
        return x, x - e * np.sin(x) - mean

    def newton(state):
        return with_excess(state[0] - state[1] / (1 - e * np.cos(state[0])))

    start = tg.cond(e < 0.8, lambda: mean, lambda: np.pi)
    return tg.while_loop(lambda state: abs(state[1]) > 1e-12, newton, with_excess(start))[0]


def kepler_in_numba(mean, e):
    x = mean if e < 0.8 else math.pi
    excess = x - e * math.sin(x) - mean
    while abs(excess) > 1e-12:
        x -= excess / (1 - e * math.cos(x))
        excess = x - e * math.sin(x) - mean
    return x


def garch(returns, length):
    def step(t, state):
        variance, total = state
        r = returns[t]
        seen = 0.05 + 0.1 * r * r + 0.85 * variance, total + np.log(variance) + r * r / variance
        return tg.cond(np.isnan(r), lambda: (0.05 + 0.95 * variance, total), lambda: seen)

    return tg.fori_loop(0, length, step, (1.0, 0.0))[1]


def garch_in_numba(returns, length):
    variance, total = 1.0, 0.0
    for t in range(length):
        r = returns[t]
        if math.isnan(r):
            variance = 0.05 + 0.95 * variance
        else:
            total += math.log(variance) + r * r / variance
            variance = 0.05 + 0.1 * r * r + 0.85 * variance
    return total


def garch_data():
    returns = np.where(random.random((2000, 500)) < 0.05, np.nan, random.normal(size=(2000, 500)))
    return returns, random.integers(400, 501, 2000)


def tridiagonal(a, b, c, d):
    def eliminate(i, state):
        b, d = state
        w = a[i] / b[i - 1]
        b[i] -= w * c[i - 1]
        d[i] -= w * d[i - 1]
        return b, d

    def substitute(k, d):
        i = len(d) - 2 - k
        d[i] = (d[i] - c[i] * d[i + 1]) / b[i]
        return d

    b, d = tg.fori_loop(1, len(d), eliminate, (b, d))
    d[-1] /= b[-1]
    return tg.fori_loop(0, len(d) - 1, substitute, d)


def tridiagonal_in_numba(a, b, c, d):
    b, d = b.copy(), d.copy()
    for i in range(1, len(d)):
        w = a[i] / b[i - 1]
        b[i] -= w * c[i - 1]
        d[i] -= w * d[i - 1]
    d[-1] /= b[-1]
    for i in range(len(d) - 2, -1, -1):
        d[i] = (d[i] - c[i] * d[i + 1]) / b[i]
    return d


def tridiagonal_data(n):
    a, b, c, d = random.normal(size=(4, max(500_000 // n, 64), n))
    return a, b + 9, c, d


def warp(a, b):
    def cell(i, j, table):
        best = np.minimum(np.minimum(table[i - 1, j], table[i - 1, j - 1]), table[i, j - 1])
        table[i, j] = abs(a[i - 1] - b[j - 1]) + best
        return table

    def row(i, table):
        return tg.fori_loop(1, len(b) + 1, lambda j, table: cell(i, j, table), table)

    table = tnp.full((len(a) + 1, len(b) + 1), np.inf)
    table[0, 0] = 0
    return tg.fori_loop(1, len(a) + 1, row, table)[-1, -1]


def warp_in_numba(a, b):
    table = np.full((len(a) + 1, len(b) + 1), np.inf)
    table[0, 0] = 0
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            best = min(min(table[i - 1, j], table[i - 1, j - 1]), table[i, j - 1])
            table[i, j] = abs(a[i - 1] - b[j - 1]) + best
    return table[-1, -1]


def histogram(x):
    def count(i, counts):
        counts[(x[i] * 64).astype(int)] += 1
        return counts

    return tg.fori_loop(0, len(x), count, tnp.zeros(64))


def histogram_in_numba(x):
    counts = np.zeros(64)
    for i in range(len(x)):
        counts[int(x[i] * 64)] += 1
    return counts


SPLITS, FEATURES = random.normal(size=1023), random.integers(0, 8, 1023)


def descend(x):
    splits, features = tnp.asarray(SPLITS), tnp.asarray(FEATURES)

    def down(node):
        return 2 * node + 1 + (x[features[node]] > splits[node])

    return tg.while_loop(lambda node: node < 1023, down, np.int64(0))


def descend_in_numba(x):
    node = 0
    while node < 1023:
        node = 2 * node + 1 + (x[FEATURES[node]] > SPLITS[node])
    return node


def heat(u):
    def step(_, u):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        u[1:-1, 1:-1] = 0.2 * (around + u[1:-1, 1:-1])
        return u

    return tg.fori_loop(0, 200, step, u)


def heat_in_numba(u):
    u, new = u.copy(), u.copy()
    for _ in range(200):
        for i in range(1, len(u) - 1):
            for j in range(1, u.shape[1] - 1):
                around = u[i + 1, j] + u[i - 1, j] + u[i, j + 1] + u[i, j - 1]
                new[i, j] = 0.2 * (around + u[i, j])
        u, new = new, u
    return u


def cholesky(a):
    def column(j, a):
        a[j, j] = np.sqrt(a[j, j] - a[j, :j] @ a[j, :j])
        a[j + 1 :, j] = (a[j + 1 :, j] - a[j + 1 :, :j] @ a[j, :j]) / a[j, j]
        return a

    return tg.fori_loop(0, len(a), column, a)


def cholesky_in_numba(a):
    a = a.copy()
    for j in range(len(a)):
        for i in range(j, len(a)):
            total = a[i, j]
            for k in range(j):
                total -= a[i, k] * a[j, k]
            a[i, j] = math.sqrt(total) if i == j else total / a[j, j]
    return a


def sparse_product(starts, columns, values, x):
    def row(i, y):
        first, last = starts[i], starts[i + 1]
        y[i] = values[first:last] @ x[columns[first:last]]
        return y

    return tg.fori_loop(0, len(x), row, tnp.zeros(len(x)))


def sparse_product_in_numba(starts, columns, values, x):
    y = np.zeros(len(x))
    for i in range(len(x)):
        total = 0.0
        for k in range(starts[i], starts[i + 1]):
            total += values[k] * x[columns[k]]
        y[i] = total
    return y


def sparse_data(n=20_000):
    starts = np.cumsum([0, *random.integers(5, 35, n)])
    columns = random.integers(0, n, starts[-1])
    return starts, columns, random.normal(size=starts[-1]), random.normal(size=n)


def relax(u):
    def cell(i, j, u):
        u[i, j] = 0.25 * (u[i + 1, j] + u[i - 1, j] + u[i, j + 1] + u[i, j - 1])
        return u

    def row(i, u):
        return tg.fori_loop(1, u.shape[1] - 1, lambda j, u: cell(i, j, u), u)

    return tg.fori_loop(0, 10, lambda _, u: tg.fori_loop(1, len(u) - 1, row, u), u)


def relax_in_numba(u):
    u = u.copy()
    for _ in range(10):
        for i in range(1, len(u) - 1):
            for j in range(1, u.shape[1] - 1):
                u[i, j] = 0.25 * (u[i + 1, j] + u[i - 1, j] + u[i, j + 1] + u[i, j - 1])
    return u


def _normal(*shape):
    return random.normal(size=shape)


# The function, what its data are, the data, and the target for Numba's time over ours
MAPPED = [
    (kepler, "200,000 orbits", lambda: random.uniform(0, [6, 0.95], (200_000, 2)).T.copy(), 4),
    (garch, "up to 500 steps", garch_data, 3),
    (tridiagonal, "50 unknowns", lambda: tridiagonal_data(50), 4),
    (tridiagonal, "1,000 unknowns", lambda: tridiagonal_data(1000), 4),
    (tridiagonal, "10,000 unknowns", lambda: tridiagonal_data(10_000), 4),
    (warp, "50 x 50", lambda: _normal(2, 1000, 50), 3),
    (warp, "300 x 300", lambda: _normal(2, 64, 300), 3),
    (histogram, "500 values in 64 bins", lambda: [random.random((2000, 500))], 1),
    (descend, "a tree of depth 10", lambda: [_normal(100_000, 8)], 1),
]
WHOLE = [
    (heat, "200 steps on 300 x 300", lambda: [_normal(300, 300)], 2),
    (cholesky, "order 250", lambda: [np.cov(_normal(250, 1000))], 1.5),
    (sparse_product, "20,000 rows of 20", sparse_data, 1.5),
    (relax, "10 sweeps of 300 x 300", lambda: [_normal(300, 300)], 0.9),
]
