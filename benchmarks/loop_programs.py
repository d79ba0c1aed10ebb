"""Programs with loops, in plain Python. tecgen and Numba compile the same source."""

import math

import numpy as np

random = np.random.default_rng(0)


def kepler(mean, e):
    x = mean if e < 0.8 else math.pi
    excess = x - e * math.sin(x) - mean
    while abs(excess) > 1e-12:
        x -= excess / (1 - e * math.cos(x))
        excess = x - e * math.sin(x) - mean
    return x


def implied_volatility(price, strike, years):
    low, high, volatility = 0.01, 3.0, 0.3
    for _ in range(100):
        spread = volatility * math.sqrt(years)
        d = -math.log(strike) / spread + spread / 2
        shares = math.erfc(-d / math.sqrt(2)) / 2
        excess = shares - strike * math.erfc((spread - d) / math.sqrt(2)) / 2 - price
        if abs(excess) < 1e-12:
            break
        if excess > 0:
            high = volatility
        else:
            low = volatility
        volatility -= excess / (math.exp(-d * d / 2) * math.sqrt(years / (2 * math.pi)))
        if not low < volatility < high:
            volatility = (low + high) / 2
    return volatility


def option_data(n=100_000):
    strike = random.uniform(0.8, 1.2, n)
    price = np.maximum(1 - strike, 0) + random.uniform(0.03, 0.2, n)
    return price, strike, random.uniform(0.3, 2, n)


def _lorenz(x, y, z, rho):
    return 10 * (y - x), x * (rho - z) - y, x * y - 8 / 3 * z


def integrate(rho):
    """Bogacki and Shampine's pair, on Lorenz's equations."""
    x, y, z, t, h = 1.0, 1.0, 1.0, 0.0, 0.01
    while t < 1:
        h = min(h, 1 - t)
        a1, b1, c1 = _lorenz(x, y, z, rho)
        a2, b2, c2 = _lorenz(x + h / 2 * a1, y + h / 2 * b1, z + h / 2 * c1, rho)
        a3, b3, c3 = _lorenz(x + 0.75 * h * a2, y + 0.75 * h * b2, z + 0.75 * h * c2, rho)
        u = x + h / 9 * (2 * a1 + 3 * a2 + 4 * a3)
        v = y + h / 9 * (2 * b1 + 3 * b2 + 4 * b3)
        w = z + h / 9 * (2 * c1 + 3 * c2 + 4 * c3)
        a4, b4, c4 = _lorenz(u, v, w, rho)
        da = abs(-5 * a1 + 6 * a2 + 8 * a3 - 9 * a4)
        db = abs(-5 * b1 + 6 * b2 + 8 * b3 - 9 * b4)
        dc = abs(-5 * c1 + 6 * c2 + 8 * c3 - 9 * c4)
        error = h / 72 * max(da, db, dc) / 1e-6
        if error <= 1:
            x, y, z, t = u, v, w, t + h
        h *= min(5.0, max(0.2, 0.9 * (error + 1e-9) ** (-1 / 3)))
    return x


def garch(returns, length):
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
    cost = np.full((len(a) + 1, len(b) + 1), np.inf)
    cost[0, 0] = 0
    for i in range(len(a)):
        if math.isnan(a[i]):
            return -1.0
        for j in range(len(b)):
            cost[i + 1, j + 1] = abs(a[i] - b[j]) + min(cost[i, j], cost[i, j + 1], cost[i + 1, j])
    return cost[-1, -1]


def histogram(x):
    counts = np.zeros(64)
    for value in x:
        counts[int(value * 64)] += 1
    return counts


SPLITS, FEATURES = random.normal(size=1023), random.integers(0, 8, 1023)


def descend(x):
    node = 0
    while node < 1023:
        node = 2 * node + 1 + (x[FEATURES[node]] > SPLITS[node])
    return node


def robust_fit(design, y):
    weights = np.ones(len(y))
    for _ in range(10):
        weighted = design.T * weights
        fit = np.linalg.solve(weighted @ design, weighted @ y)
        weights = 1 / np.maximum(np.abs(y - design @ fit), 0.5)
    return fit


def heat(u):
    u = u.copy()
    for _ in range(200):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    return u


def cholesky(a):
    a = a.copy()
    for j in range(len(a)):
        a[j, j] = np.sqrt(a[j, j] - a[j, :j] @ a[j, :j])
        for i in range(j + 1, len(a)):
            a[i, j] = (a[i, j] - a[i, :j] @ a[j, :j]) / a[j, j]
    return a


def gram_schmidt(a):
    q = a.copy()
    for k in range(len(q)):
        q[k] -= (q[:k] @ q[k]) @ q[:k]
        q[k] /= np.sqrt(q[k] @ q[k])
    return q


def sparse_product(starts, columns, values, x):
    y = np.zeros(len(x))
    for i in range(len(x)):
        first, last = starts[i], starts[i + 1]
        y[i] = values[first:last] @ x[columns[first:last]]
    return y


def sparse_by_elements(starts, columns, values, x):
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
    u = u.copy()
    for _ in range(10):
        for i in range(1, len(u) - 1):
            for j in range(1, u.shape[1] - 1):
                u[i, j] = 0.25 * (u[i + 1, j] + u[i - 1, j] + u[i, j + 1] + u[i, j - 1])
    return u


def checksum(data):
    low, high = 1, 0
    for byte in data:
        low = (low + int(byte)) % 65521
        high = (high + low) % 65521
    return high << 16 | low


def escape_times(real, imaginary):
    times = np.zeros((len(real), len(imaginary)), np.int64)
    for i in range(len(real)):
        for j in range(len(imaginary)):
            x, y, n = 0.0, 0.0, 0
            while n < 100 and x * x + y * y < 4:
                x, y, n = x * x - y * y + real[i], 2 * x * y + imaginary[j], n + 1
            times[i, j] = n
    return times


def forces(points):
    total = np.zeros_like(points)
    for i in range(len(points)):
        for j in range(i + 1, len(points)):
            dx, dy = points[j, 0] - points[i, 0], points[j, 1] - points[i, 1]
            square = dx * dx + dy * dy + 0.01
            pull = 1 / (square * math.sqrt(square))
            total[i, 0] += dx * pull
            total[i, 1] += dy * pull
            total[j, 0] -= dx * pull
            total[j, 1] -= dy * pull
    return total


def _normal(*shape):
    return random.normal(size=shape)


HELPERS = [_lorenz]
# The function, what its data are, the data, and the target for the peer's time over ours
MAPPED = [
    (kepler, "200,000 orbits", lambda: random.uniform(0, [6, 0.95], (200_000, 2)).T.copy(), 4),
    (implied_volatility, "100,000 options", option_data, 4),
    (integrate, "1,000 paths", lambda: [random.uniform(10, 30, 1000)], 6),
    (garch, "up to 500 steps", garch_data, 3),
    (tridiagonal, "50 unknowns", lambda: tridiagonal_data(50), 4),
    (tridiagonal, "1,000 unknowns", lambda: tridiagonal_data(1000), 4),
    (tridiagonal, "10,000 unknowns", lambda: tridiagonal_data(10_000), 4),
    (warp, "50 x 50", lambda: _normal(2, 1000, 50), 3),
    (warp, "300 x 300", lambda: _normal(2, 64, 300), 3),
    (histogram, "500 values in 64 bins", lambda: [random.random((2000, 500))], 1),
    (descend, "a tree of depth 10", lambda: [_normal(100_000, 8)], 1),
    (robust_fit, "20 points, 3 unknowns", lambda: [_normal(2000, 20, 3), _normal(2000, 20)], 20),
]
WHOLE = [
    (heat, "200 steps on 300 x 300", lambda: [_normal(300, 300)], 2),
    (cholesky, "order 250", lambda: [np.cov(_normal(250, 1000))], 1.5),
    (gram_schmidt, "order 250", lambda: [_normal(250, 250) + 40 * np.eye(250)], 1.5),
    (sparse_product, "20,000 rows of 20", sparse_data, 1.5),
    (sparse_by_elements, "20,000 rows of 20", sparse_data, 0.9),
    (relax, "10 sweeps of 300 x 300", lambda: [_normal(300, 300)], 0.9),
    (checksum, "1,000,000 bytes", lambda: [random.integers(0, 256, 10**6, np.uint8)], 0.9),
    (escape_times, "300 x 300", lambda: np.linspace([-2, -1], [0.5, 1], 300).T.copy(), 0.9),
    (forces, "1,000 bodies", lambda: [_normal(1000, 2)], 0.9),
]
# NumPy is a peer for these too.
ON_SLICES = (heat, gram_schmidt)
