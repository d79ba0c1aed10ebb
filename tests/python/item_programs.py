"""Functions of one item, written for NumPy and Numba with no look at what tecgen supports."""

import cmath
import math

import numpy as np

GAUSS_NODES = np.array(
    [-0.9061798459386640, -0.5384693101056831, 0.0, 0.5384693101056831, 0.9061798459386640]
)
GAUSS_WEIGHTS = np.array(
    [
        0.2369268850561891,
        0.4786286704993665,
        0.5688888888888889,
        0.4786286704993665,
        0.2369268850561891,
    ]
)
TAX_BANDS = ((11000.0, 0.10), (44725.0, 0.12), (95375.0, 0.22), (182100.0, 0.24))
DH_TABLE = np.array(
    [
        [0.0, 0.5 * math.pi, 0.089],
        [-0.425, 0.0, 0.0],
        [-0.392, 0.0, 0.0],
        [0.0, 0.5 * math.pi, 0.109],
        [0.0, -0.5 * math.pi, 0.095],
    ]
)
TWO_PI = 2.0 * math.pi


def _norm_cdf(x):
    return 0.5 * (1.0 + math.erf(x / math.sqrt(2.0)))


def _call_price(spot, strike, t, rate, vol):
    d1 = (math.log(spot / strike) + (rate + 0.5 * vol**2) * t) / (vol * math.sqrt(t))
    d2 = d1 - vol * math.sqrt(t)
    return spot * _norm_cdf(d1) - strike * math.exp(-rate * t) * _norm_cdf(d2)


def _pendulum_rhs(state, damping):
    theta, omega = state
    return np.array([omega, -damping * omega - 9.81 * math.sin(theta)])


def kepler_true_anomaly(mean_anomaly, ecc, tol=1e-11, max_iter=40):
    assert 0.0 <= ecc < 1.0, "elliptic orbits only"
    m = mean_anomaly % TWO_PI
    e_anom = m if ecc < 0.8 else math.pi
    for _ in range(max_iter):
        step = (e_anom - ecc * math.sin(e_anom) - m) / (1.0 - ecc * math.cos(e_anom))
        e_anom -= step
        if abs(step) < tol:
            break
    y = math.sqrt(1.0 + ecc) * math.sin(e_anom / 2)
    x = math.sqrt(1.0 - ecc) * math.cos(e_anom / 2)
    return 2.0 * math.atan2(y, x), 1.0 - ecc * math.cos(e_anom)


def implied_vol_bisection(price, strike, t, spot=100.0, rate=0.02):
    lo, hi = 0.01, 2.0
    if price <= max(spot - strike * math.exp(-rate * t), 0.0):
        return 0.0
    if price > _call_price(spot, strike, t, rate, hi):
        return hi
    while hi - lo > 1e-6:
        mid = 0.5 * (lo + hi)
        if _call_price(spot, strike, t, rate, mid) > price:
            hi = mid
        else:
            lo = mid
    return 0.5 * (lo + hi)


def american_put_binomial(strike, vol, t, spot=100.0, rate=0.04, steps=24):
    dt = t / steps
    up = math.exp(vol * math.sqrt(dt))
    p = (math.exp(rate * dt) - 1.0 / up) / (up - 1.0 / up)
    disc = math.exp(-rate * dt)
    prices = spot * up ** (2.0 * np.arange(steps + 1) - steps)
    values = np.maximum(strike - prices, 0.0)
    for i in range(steps, 0, -1):
        values[:i] = disc * (p * values[1 : i + 1] + (1.0 - p) * values[:i])
        prices[:i] *= up
        values[:i] = np.maximum(values[:i], strike - prices[:i])
    return values[0]


def gjr_garch_loglik(returns, params):
    omega, alpha, gamma, beta = params
    if omega <= 0 or alpha + 0.5 * gamma + beta >= 1.0:
        return -1e6
    var = returns.var()
    loglik = 0.0
    for r in returns:
        loglik -= 0.5 * (math.log(TWO_PI * var) + r * r / var)
        shock = alpha + gamma if r < 0 else alpha
        var = omega + shock * r**2 + beta * var
    return loglik


def kalman_track_with_gaps(obs, dt=0.1, q=0.05, r=0.25):
    f = np.array([[1.0, dt], [0.0, 1.0]])
    x = np.zeros(2)
    cov = 10.0 * np.eye(2)
    track = []
    for z in obs:
        x = f @ x
        cov = f @ cov @ f.T + q * np.eye(2)
        if not np.isnan(z):
            gain = cov[:, 0] / (cov[0, 0] + r)
            x = x + gain * (z - x[0])
            cov = cov - np.outer(gain, cov[0])
        track.append(x)
    return np.stack(track), np.trace(cov)


def pendulum_rk4(state, damping, dt=0.05, steps=30):
    y = state.copy()
    crossings = 0
    for _ in range(steps):
        k1 = _pendulum_rhs(y, damping)
        k2 = _pendulum_rhs(y + 0.5 * dt * k1, damping)
        k3 = _pendulum_rhs(y + 0.5 * dt * k2, damping)
        k4 = _pendulum_rhs(y + dt * k3, damping)
        before = y[0]
        y += dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        if before * y[0] < 0:
            crossings += 1
    return y, crossings


def point_in_polygon(point, polygon):
    x, y = point
    inside = False
    j = len(polygon) - 1
    for i in range(len(polygon)):
        xi, yi = polygon[i]
        xj, yj = polygon[j]
        if (yi > y) != (yj > y) and x < xi + (y - yi) * (xj - xi) / (yj - yi):
            inside = not inside
        j = i
    return inside


def ray_triangle_hit(origin, direction, tri, eps=1e-10):
    edge1 = tri[1] - tri[0]
    edge2 = tri[2] - tri[0]
    pvec = np.cross(direction, edge2)
    det = np.dot(edge1, pvec)
    if -eps < det < eps:
        return False, np.inf
    tvec = origin - tri[0]
    u = np.dot(tvec, pvec) / det
    if not 0.0 <= u <= 1.0:
        return False, np.inf
    qvec = np.cross(tvec, edge1)
    v = np.dot(direction, qvec) / det
    if v < 0.0 or u + v > 1.0:
        return False, np.inf
    t = np.dot(edge2, qvec) / det
    return t > 0.0, t


def lookup_with_binary_search(x, knots, values):
    if x <= knots[0]:
        return values[0]
    elif x >= knots[-1]:
        return values[-1]
    lo, hi = 0, knots.size - 1
    while hi - lo > 1:
        mid = (lo + hi) // 2
        if knots[mid] > x:
            hi = mid
        else:
            lo = mid
    w = (x - knots[lo]) / (knots[hi] - knots[lo])
    return (1 - w) * values[lo] + w * values[hi]


def trimmed_mean_and_median(sample, trim=0.2):
    a = sample.copy()
    n = len(a)
    for i in range(1, n):
        key = a[i]
        j = i - 1
        while j >= 0 and a[j] > key:
            a[j + 1] = a[j]
            j -= 1
        a[j + 1] = key
    k = int(trim * n)
    median = a[n // 2] if n % 2 else 0.5 * (a[n // 2 - 1] + a[n // 2])
    return a[k : n - k].mean(), median


def max_drawdown(prices):
    peak = prices[0]
    peak_at = start = end = 0
    worst = 0.0
    for i, price in enumerate(prices):
        if price >= peak:
            peak, peak_at = price, i
            continue
        drawdown = 1.0 - price / peak
        if drawdown > worst:
            worst = drawdown
            start, end = peak_at, i
    return worst, start, end


def arm_forward_kinematics(joints):
    pose = np.eye(4)
    origins = []
    for theta, (a, alpha, d) in zip(joints, DH_TABLE):
        ct, st = math.cos(theta), math.sin(theta)
        ca, sa = math.cos(alpha), math.sin(alpha)
        link = np.array(
            [
                [ct, -st * ca, st * sa, a * ct],
                [st, ct * ca, -ct * sa, a * st],
                [0.0, sa, ca, d],
                [0.0, 0.0, 0.0, 1.0],
            ]
        )
        pose = pose @ link
        origins.append(pose[:3, 3])
    return pose, np.vstack(origins)


def quaternion_slerp(q0, q1, t):
    q0 = q0 / np.linalg.norm(q0)
    q1 = q1 / np.linalg.norm(q1)
    cos_angle = q0.dot(q1)
    if cos_angle < 0.0:
        q1 = -q1
        cos_angle = -cos_angle
    if cos_angle > 0.9995:
        q = q0 + t * (q1 - q0)
        return q / np.sqrt(np.sum(q**2))
    angle = math.acos(cos_angle)
    return (math.sin((1 - t) * angle) * q0 + math.sin(t * angle) * q1) / math.sin(angle)


def rgb_to_hsv(pixel):
    r, g, b = pixel[0] / 255.0, pixel[1] / 255.0, pixel[2] / 255.0
    high = max(r, g, b)
    spread = high - min(r, g, b)
    if spread == 0:
        hue = 0.0
    elif high == r:
        hue = ((g - b) / spread) % 6
    elif high == g:
        hue = (b - r) / spread + 2
    else:
        hue = (r - g) / spread + 4
    saturation = spread / high if high > 0 else 0.0
    return 60.0 * hue, saturation, high


def planck_band_radiance(lo, hi, temperature, panels=4):
    if lo > hi:
        lo, hi = hi, lo
    half = 0.5 * (hi - lo) / panels
    total = 0.0
    for k in range(panels):
        centre = lo + (2 * k + 1) * half
        for node, weight in zip(GAUSS_NODES, GAUSS_WEIGHTS):
            micron = centre + half * node
            total += weight * 1.191e8 / micron**5 / math.expm1(14387.8 / (micron * temperature))
    return total * half


def progressive_income_tax(income, deductions, top_rate=0.32):
    taxable = max(0.0, income - max(deductions.sum(), 13850.0))
    tax = 0.0
    lower = 0.0
    for upper, rate in TAX_BANDS:
        tax += rate * (min(taxable, upper) - lower)
        if taxable <= upper:
            break
        lower = upper
    else:
        tax += top_rate * (taxable - lower)
    return round(tax), tax / income


def thin_film_reflectance(indices, thickness, wavelength, substrate=1.52):
    below = indices[-1]
    r = complex((below - substrate) / (below + substrate), 0.0)
    for k in reversed(range(len(indices))):
        above = indices[k - 1] if k > 0 else 1.0
        fresnel = (above - indices[k]) / (above + indices[k])
        phase = cmath.exp(-4j * math.pi * indices[k] * thickness[k] / wavelength)
        r = (fresnel + r * phase) / (1 + fresnel * r * phase)
    return abs(r) ** 2, cmath.phase(r)


def sigma_clipped_stats(flux, nsigma=2.5, max_iter=5):
    keep = np.ones(flux.shape[0], dtype=np.bool_)
    for _ in range(max_iter):
        mean = flux[keep].mean()
        std = flux[keep].std()
        updated = np.abs(flux - mean) < nsigma * std
        if np.all(updated == keep):
            break
        keep = updated
    return mean, std, np.count_nonzero(~keep)


def determinant_by_elimination(matrix):
    a = matrix.copy()
    n = a.shape[0]
    det = 1.0
    for k in range(n):
        p = k + np.argmax(np.abs(a[k:, k]))
        if abs(a[p, k]) < 1e-12:
            return 0.0
        if p != k:
            for j in range(n):
                a[k, j], a[p, j] = a[p, j], a[k, j]
            det = -det
        det *= a[k, k]
        for i in range(k + 1, n):
            a[i, k:] -= a[i, k] / a[k, k] * a[k, k:]
    return det


def luhn_checksum(number):
    total = 0
    ndigits = 0
    while number > 0:
        number, digit = divmod(number, 10)
        if ndigits & 1:
            digit *= 2
            if digit > 9:
                digit -= 9
        total += digit
        ndigits += 1
    return total % 10 == 0, total, ndigits


def cases(rng):
    n = 37
    u, g = rng.uniform, rng.normal
    obs = np.cumsum(g(0.1, 0.3, (n, 20)), axis=1)
    obs[rng.random(obs.shape) < 0.2] = np.nan
    angles = np.linspace(0, TWO_PI, 7, endpoint=False)
    polygons = u(0.5, 1.5, (n, 7, 1)) * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    tris = np.array([[-1.0, -1.0, 2.0], [1.0, -1.0, 2.0], [0.0, 1.0, 2.0]]) + g(0, 0.2, (n, 3, 3))
    rays = g(0, 0.25, (n, 3))
    rays[:, 2] = rng.choice([1.0, 1.0, 1.0, -1.0], n)
    q0, q1 = g(size=(n, 4)), g(size=(n, 4))
    q1[::6] = q0[::6] + g(0, 0.003, q0[::6].shape)
    pixels = np.array([rng.choice(256, 3, replace=False) for _ in range(n)], dtype=np.uint8)
    pixels[3], pixels[4] = 90, 0
    flux = g(10, 1, (n, 30)) + 12 * (rng.random((n, 30)) < 0.08)
    mats = g(size=(n, 4, 4))
    mats[::9, :, 2] = 0.0
    quotes = u(2, 30, n)
    quotes[::12] = 95.0
    return {
        kepler_true_anomaly: (u(-8, 8, n), u(0, 0.95, n)),
        implied_vol_bisection: (quotes, u(80, 120, n), u(0.3, 2, n)),
        american_put_binomial: (u(80, 125, n), u(0.15, 0.5, n), u(0.25, 2, n)),
        gjr_garch_loglik: (
            g(size=(n, 40)),
            u([0.02, 0.03, 0.0, 0.7], [0.1, 0.12, 0.1, 0.95], (n, 4)),
        ),
        kalman_track_with_gaps: (obs,),
        pendulum_rk4: (u(-1.5, 1.5, (n, 2)), u(0.05, 2, n)),
        point_in_polygon: (u(-1.1, 1.1, (n, 2)), polygons),
        ray_triangle_hit: (g(0, 0.3, (n, 3)), rays, tris),
        lookup_with_binary_search: (
            u(-1, 9, n),
            np.cumsum(u(0.2, 1, (n, 12)), axis=1),
            g(size=(n, 12)),
        ),
        trimmed_mean_and_median: (g(size=(n, 12)),),
        max_drawdown: (100 * np.exp(np.cumsum(g(0, 0.02, (n, 40)), axis=1)),),
        arm_forward_kinematics: (u(-3, 3, (n, 5)),),
        quaternion_slerp: (q0, q1, u(0, 1, n)),
        rgb_to_hsv: (pixels,),
        planck_band_radiance: (u(3, 14, n), u(3, 14, n), u(250, 400, n)),
        progressive_income_tax: (np.exp(u(9.2, 13, n)), u(0, 9000, (n, 3))),
        thin_film_reflectance: (u(1.3, 2.4, (n, 5)), u(50, 200, (n, 5)), u(400, 700, n)),
        sigma_clipped_stats: (flux,),
        determinant_by_elimination: (mats,),
        luhn_checksum: (rng.integers(1, 10 ** rng.integers(3, 16, n)),),
    }
