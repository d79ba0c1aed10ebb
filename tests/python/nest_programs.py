"""Loop nests on whole arrays, written with no look at what tecgen supports."""

import cmath
import math

import numpy as np

SOBEL = np.array([[-1.0, 0.0, 1.0], [-2.0, 0.0, 2.0], [-1.0, 0.0, 1.0]])
NEIGHBOURS = ((-1, 0), (1, 0), (0, -1), (0, 1))


def _clamp(i, n):
    return min(max(i, 0), n - 1)


def _find_root(parent, i):
    while parent[i] != i:
        parent[i] = parent[parent[i]]
        i = parent[i]
    return i


def heat_diffusion_2d(temp, alpha, steps):
    assert 0 < alpha <= 0.25
    ny, nx = temp.shape
    for _ in range(steps):
        old = temp.copy()
        for i in range(1, ny - 1):
            for j in range(1, nx - 1):
                lap = old[i - 1, j] + old[i + 1, j] + old[i, j - 1] + old[i, j + 1] - 4 * old[i, j]
                temp[i, j] = old[i, j] + alpha * lap
        temp[0, :] = temp[1, :]
        temp[-1, :] = temp[-2, :]


def sor_poisson(phi, rho, fixed, omega, tol, max_sweeps=30):
    for sweep in range(max_sweeps):
        change = 0.0
        for i in range(1, phi.shape[0] - 1):
            for j in range(1, phi.shape[1] - 1):
                if fixed[i, j]:
                    continue
                around = phi[i - 1, j] + phi[i + 1, j] + phi[i, j - 1] + phi[i, j + 1]
                delta = omega * (0.25 * (around + rho[i, j]) - phi[i, j])
                phi[i, j] += delta
                change = max(change, abs(delta))
        if change < tol:
            return sweep + 1
    return -1


def cholesky_in_place(a):
    n = len(a)
    logdet = 0.0
    for j in range(n):
        d = a[j, j] - np.dot(a[j, :j], a[j, :j])
        if d <= 0.0:
            raise ValueError("matrix is not positive definite")
        a[j, j] = math.sqrt(d)
        logdet += math.log(d)
        for i in range(j + 1, n):
            a[i, j] = (a[i, j] - a[i, :j] @ a[j, :j]) / a[j, j]
        a[j, j + 1 :] = 0.0
    return logdet


def lu_partial_pivoting(a, perm):
    n = a.shape[0]
    swaps = 0
    for k in range(n - 1):
        pivot = k
        for i in range(k + 1, n):
            if abs(a[i, k]) > abs(a[pivot, k]):
                pivot = i
        if pivot != k:
            row = a[k].copy()
            a[k] = a[pivot]
            a[pivot] = row
            perm[k], perm[pivot] = perm[pivot], perm[k]
            swaps += 1
        for i in range(k + 1, n):
            a[i, k] /= a[k, k]
            for j in range(k + 1, n):
                a[i, j] -= a[i, k] * a[k, j]
    return swaps


def edit_distance_table(s, t, table):
    m, n = len(s), len(t)
    table[:, 0] = np.arange(m + 1)
    table[0, :] = np.arange(n + 1)
    for i, a in enumerate(s, 1):
        for j, b in enumerate(t, 1):
            cost = int(a != b)
            best = min(table[i - 1, j] + 1, table[i, j - 1] + 1, table[i - 1, j - 1] + cost)
            if i > 1 and j > 1 and a == t[j - 2] and s[i - 2] == b:
                best = min(best, table[i - 2, j - 2] + 1)
            table[i, j] = best
    return table[m, n]


def knapsack_with_choice(weights, values, capacity, chosen):
    n = len(weights)
    best = np.zeros(capacity + 1)
    took = np.zeros((n, capacity + 1), dtype=np.bool_)
    for i in range(n):
        for c in range(capacity, weights[i] - 1, -1):
            candidate = best[c - weights[i]] + values[i]
            if candidate > best[c]:
                best[c] = candidate
                took[i, c] = True
    room = capacity
    for i in reversed(range(n)):
        chosen[i] = took[i, room]
        if chosen[i]:
            room -= weights[i]
    return best[-1], room


def csr_matvec_scaled(indptr, indices, data, x, y, alpha, beta):
    norm2 = 0.0
    for row in range(len(indptr) - 1):
        acc = 0.0
        for k in range(indptr[row], indptr[row + 1]):
            acc += data[k] * x[indices[k]]
        y[row] = alpha * acc + beta * y[row]
        norm2 += y[row] ** 2
    return math.sqrt(norm2)


def mandelbrot_smooth(image, xmin, xmax, ymin, ymax, max_iter):
    height, width = image.shape
    interior = 0
    for row in range(height):
        for col in range(width):
            c = complex(xmin + (xmax - xmin) * col / width, ymin + (ymax - ymin) * row / height)
            z = 0j
            for it in range(max_iter):
                z = z * z + c
                if z.real * z.real + z.imag * z.imag > 16.0:
                    image[row, col] = it + 1 - math.log2(math.log(abs(z)))
                    break
            else:
                image[row, col] = 0.0
                interior += 1
    return interior


def nbody_kick_drift(pos, vel, mass, dt, softening):
    n = pos.shape[0]
    acc = np.zeros_like(pos)
    potential = 0.0
    for i in range(n):
        for j in range(i + 1, n):
            d = pos[j] - pos[i]
            r = math.sqrt((d * d).sum() + softening**2)
            acc[i] += mass[j] * d / r**3
            acc[j] -= mass[i] * d / r**3
            potential -= mass[i] * mass[j] / r
    vel += dt * acc
    pos += dt * vel
    return potential, 0.5 * np.sum(mass * np.sum(vel**2, axis=1))


def floyd_warshall_routes(dist, next_hop):
    n = dist.shape[0]
    for k in range(n):
        for i in range(n):
            if i == k or math.isinf(dist[i, k]):
                continue
            for j in range(n):
                through = dist[i, k] + dist[k, j]
                if through < dist[i, j]:
                    dist[i, j] = through
                    next_hop[i, j] = next_hop[i, k]


def grid_wavefront(blocked, steps, start_row, start_col):
    h, w = blocked.shape
    queue = np.empty((h * w, 2), dtype=np.int64)
    steps[:] = -1
    steps[start_row, start_col] = 0
    queue[0] = start_row, start_col
    head, tail = 0, 1
    while head < tail:
        r, c = queue[head]
        head += 1
        for dr, dc in NEIGHBOURS:
            nr, nc = r + dr, c + dc
            if 0 <= nr < h and 0 <= nc < w and not blocked[nr, nc] and steps[nr, nc] < 0:
                steps[nr, nc] = steps[r, c] + 1
                queue[tail, 0] = nr
                queue[tail, 1] = nc
                tail += 1
    return tail


def sobel_edges(image, magnitude, direction, threshold):
    h, w = image.shape
    for y in range(h):
        for x in range(w):
            gx = gy = 0.0
            for dy in range(-1, 2):
                for dx in range(-1, 2):
                    v = image[_clamp(y + dy, h), _clamp(x + dx, w)]
                    gx += SOBEL[dy + 1, dx + 1] * v
                    gy += SOBEL[dx + 1, dy + 1] * v
            magnitude[y, x] = math.hypot(gx, gy)
            if magnitude[y, x] > threshold:
                direction[y, x] = int(round(math.degrees(math.atan2(gy, gx)) / 45.0)) % 4
            else:
                direction[y, x] = -1


def despeckle_median(image, out, limit):
    h, w = image.shape
    replaced = 0
    out[:, :] = image
    for y in range(1, h - 1):
        for x in range(1, w - 1):
            window = np.sort(image[y - 1 : y + 2, x - 1 : x + 2].ravel())
            if abs(int(image[y, x]) - int(window[4])) > limit:
                out[y, x] = window[4]
                replaced += 1
    return replaced


def kruskal_forest(edges, lengths, parent, in_tree):
    for v in range(parent.size):
        parent[v] = v
    components = parent.size
    total = 0.0
    for e in np.argsort(lengths):
        a = _find_root(parent, edges[e, 0])
        b = _find_root(parent, edges[e, 1])
        if a == b:
            continue
        parent[max(a, b)] = min(a, b)
        in_tree[e] = True
        total += lengths[e]
        components -= 1
        if components == 1:
            break
    return total, components


def kmeans_lloyd(points, centres, labels, max_iter):
    k = len(centres)
    rounds = 0
    moved = True
    while moved and rounds < max_iter:
        moved = False
        sums = np.zeros(centres.shape)
        counts = np.zeros(k, np.int64)
        for i, p in enumerate(points):
            nearest = np.argmin(((centres - p) ** 2).sum(axis=1))
            if nearest != labels[i]:
                labels[i] = nearest
                moved = True
            sums[nearest] += p
            counts[nearest] += 1
        for c in range(k):
            if counts[c]:
                centres[c] = sums[c] / counts[c]
        rounds += 1
    return rounds


def viterbi_decode(log_start, log_trans, log_emit, symbols, path):
    nstates = log_start.shape[0]
    back = np.zeros((len(symbols), nstates), dtype=np.int32)
    score = log_start + log_emit[:, symbols[0]]
    for t in range(1, len(symbols)):
        new = np.full(nstates, -np.inf)
        for j in range(nstates):
            for i in range(nstates):
                s = score[i] + log_trans[i, j]
                if s > new[j]:
                    new[j], back[t, j] = s, i
        score = new + log_emit[:, symbols[t]]
    path[-1] = score.argmax()
    for t in range(len(symbols) - 1, 0, -1):
        path[t - 1] = back[t, path[t]]
    return score.max()


def floyd_steinberg_dither(image, bits):
    h, w = image.shape
    for y in range(h):
        for x in range(w):
            level = 1.0 if image[y, x] >= 0.5 else 0.0
            err = image[y, x] - level
            bits[y, x] = 255 * int(level)
            if x + 1 < w:
                image[y, x + 1] += err * 7 / 16
            if y + 1 < h:
                if x > 0:
                    image[y + 1, x - 1] += err * 3 / 16
                image[y + 1, x] += err * 5 / 16
                if x + 1 < w:
                    image[y + 1, x + 1] += err / 16


def fft_radix2_rows(signals):
    n = signals.shape[1]
    assert n & (n - 1) == 0
    for x in signals:
        j = 0
        for i in range(1, n):
            bit = n >> 1
            while j & bit:
                j ^= bit
                bit >>= 1
            j |= bit
            if i < j:
                x[i], x[j] = x[j], x[i]
        size = 2
        while size <= n:
            half = size // 2
            for start in range(0, n, size):
                for k in range(half):
                    t = cmath.exp(-2j * cmath.pi * k / size) * x[start + k + half]
                    x[start + k + half] = x[start + k] - t
                    x[start + k] += t
            size *= 2


def cloud_in_cell_deposit(positions, charge, grid, cell):
    nx, ny = grid.shape
    for (x, y), q in zip(positions, charge):
        i, j = math.floor(x / cell), math.floor(y / cell)
        fx, fy = x / cell - i, y / cell - j
        grid[i % nx, j % ny] += q * (1 - fx) * (1 - fy)
        grid[(i + 1) % nx, j % ny] += q * fx * (1 - fy)
        grid[i % nx, (j + 1) % ny] += q * (1 - fx) * fy
        grid[(i + 1) % nx, (j + 1) % ny] += q * fx * fy
    grid /= cell * cell


def rolling_zscore_signals(prices, zscore, position, window, entry):
    ndays, nassets = prices.shape
    for a in range(nassets):
        held = 0
        for t in range(3, ndays):
            recent = prices[max(0, t - window) : t, a]
            z = (prices[t, a] - np.mean(recent)) / (np.std(recent) + 1e-3)
            if held == 0 and abs(z) > entry:
                held = -1 if z > 0 else 1
            elif held * z > 0:
                held = 0
            zscore[t, a] = z
            position[t, a] = held


def cases(rng):
    u, g = rng.uniform, rng.normal
    m = g(size=(24, 24))
    sparse = g(size=(50, 40)) * (rng.random((50, 40)) < 0.08)
    rows, cols = np.nonzero(sparse)
    indptr = np.searchsorted(rows, np.arange(51))
    dist = np.where(rng.random((24, 24)) < 0.15, u(1, 10, (24, 24)), np.inf)
    np.fill_diagonal(dist, 0.0)
    hops = np.where(np.isfinite(dist), np.arange(24), -1)
    blocked = rng.random((24, 28)) < 0.28
    blocked[10:15, 10:15] = False
    points = g(size=(60, 3)) + 2.0 * rng.integers(0, 2, (60, 3))
    return {
        heat_diffusion_2d: (u(0, 100, (22, 26)), 0.2, 20),
        sor_poisson: (g(size=(20, 22)), g(size=(20, 22)), rng.random((20, 22)) < 0.15, 1.4, 1e-3),
        cholesky_in_place: (m @ m.T + 24 * np.eye(24),),
        lu_partial_pivoting: (rng.permutation(g(size=(24, 24)) + 9 * np.eye(24)), np.arange(24)),
        edit_distance_table: (
            rng.integers(0, 4, 30),
            rng.integers(0, 4, 36),
            np.zeros((31, 37), np.int64),
        ),
        knapsack_with_choice: (rng.integers(2, 15, 22), u(1, 20, 22), 55, np.zeros(22, bool)),
        csr_matvec_scaled: (
            indptr,
            cols.copy(),
            sparse[rows, cols],
            g(size=40),
            g(size=50),
            1.5,
            -0.5,
        ),
        mandelbrot_smooth: (np.zeros((28, 36)), -2.03, 0.71, -1.17, 1.23, 24),
        nbody_kick_drift: (g(size=(30, 3)), g(size=(30, 3)), u(0.5, 2, 30), 0.01, 0.1),
        floyd_warshall_routes: (dist, hops),
        grid_wavefront: (blocked, np.zeros((24, 28), np.int32), 12, 12),
        sobel_edges: (u(0, 1, (24, 28)), np.zeros((24, 28)), np.zeros((24, 28), np.int8), 0.8),
        despeckle_median: (
            rng.integers(0, 256, (26, 30), dtype=np.uint8),
            np.zeros((26, 30), np.uint8),
            60,
        ),
        kruskal_forest: (
            rng.integers(0, 20, (60, 2)),
            u(1, 9, 60),
            np.zeros(20, np.int64),
            np.zeros(60, bool),
        ),
        kmeans_lloyd: (points, points[:5].copy(), np.full(60, -1), 20),
        viterbi_decode: (
            np.log(rng.dirichlet(np.ones(20))),
            np.log(rng.dirichlet(np.ones(20), 20)),
            np.log(rng.dirichlet(np.ones(40), 20)),
            rng.permutation(40)[:30],
            np.zeros(30, np.int64),
        ),
        floyd_steinberg_dither: (u(0, 1, (30, 34)), np.zeros((30, 34), np.uint8)),
        fft_radix2_rows: (g(size=(20, 32)) + 1j * g(size=(20, 32)),),
        cloud_in_cell_deposit: (u(-2, 12, (60, 2)), g(size=60), np.zeros((20, 22)), 0.5),
        rolling_zscore_signals: (
            50 + np.cumsum(g(size=(45, 20)), axis=0),
            np.zeros((45, 20)),
            np.zeros((45, 20), np.int64),
            10,
            1.5,
        ),
    }
