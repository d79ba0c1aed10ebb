"""Variates of the standard distributions, from the bits of a block.

Those that reject have a limit on their attempts, which a sound parameter reaches with a probability
under 1e-30.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tecgen.frontend.tensors.streams import Counters
from tecgen.frontend.tensors.tensor import mapped
from tecgen.frontend.transforms.control import while_loop
from tecgen.frontend.transforms.mapping import vmap
from tecgen.ir import functions as fn, index as ix
from tecgen.ir.dtypes import FLOAT64, INT64
from tecgen.ir.functions.incomplete import GAMMA_DENSITY, GAMMAINC
from tecgen.ir.functions.philox import BITS, PHILOX_NORMAL, UNIT
from tecgen.numpy.conversion import as_operand

_MOST_ATTEMPTS = 64
# From this mean on, a count is drawn by rejection.
_LARGE_MEAN = 10
# Fewer elements share one loop.
_MIN_MAPPED = 32
_WORD = (1 << 32) - 1


def uniform(block: Counters, key: Any = 0) -> Any:
    return mapped(UNIT, block.bits(key))


def inside(block: Counters, key: Any = 0) -> Any:
    """Uniform, and symmetric about 1/2: neither 0 nor 1."""
    return uniform(block, key) + 2.0**-53


def normal(block: Counters, key: Any = 0) -> Any:
    return mapped(PHILOX_NORMAL, block.counts, block.name, key)


def exponential(block: Counters) -> Any:
    return -np.log(inside(block))


def _laplace(block: Counters) -> Any:
    centred = inside(block) - 0.5
    return np.copysign(np.log(1 - 2 * abs(centred)), centred)


# By the name of NumPy's method
STANDARD: dict[str, Callable[[Counters], Any]] = {
    "random": uniform,
    "standard_normal": normal,
    "standard_exponential": exponential,
    "standard_cauchy": lambda block: np.tan(math.pi * (inside(block) - 0.5)),
    "laplace": _laplace,
    "logistic": lambda block: mapped(fn.LOGIT, inside(block)),
    "gumbel": lambda block: -np.log(exponential(block)),
    "rayleigh": lambda block: np.sqrt(2 * exponential(block)),
}


def up_to(block: Counters, most: Any) -> Any:
    """An integer from 0 to ``most``: the whole part of their number times a random fraction. That
    has 32 more bits than the number at least, and so the bias is under ``2 ** -32``."""
    first, count = block.bits(), as_operand(most, BITS) + 1
    if isinstance(most, int) and most < _WORD:
        return _high_half(first, count)
    low = first * count
    carry = (low + _high_half(block.bits(1), count) < low).astype(BITS)
    return np.where(count == 0, first, _high_half(first, count) + carry)


def _high_half(x: Any, y: Any) -> Any:
    """Of the product of two 64-bit integers."""
    (a, b), (c, d) = ((each >> 32, each & _WORD) for each in (x, y))
    middle = a * d + (b * d >> 32)
    return a * c + (middle >> 32) + ((middle & _WORD) + b * c >> 32)


def log_gamma_parts(block: Counters, shape: Any) -> tuple[Any, Any]:
    """``g`` and ``e`` for the variate ``g * exp(e)``, which may underflow.

    The method is Marsaglia and Tsang's (2000). Its derivative is that of the quantile (Figurnov,
    Mohamed and Mnih, 2018).
    """
    is_small = shape < 1
    raised = np.where(is_small, shape + 1, shape)
    fixed = mapped(fn.FIXED, np.where(raised < math.inf, raised, 1))
    found = _for_each(_gamma, block, fixed)
    twin = -mapped(GAMMAINC, raised, found) / mapped(GAMMA_DENSITY, fixed, found)
    found = np.where(raised < math.inf, mapped(fn.STAND_IN, found, twin), raised)
    return found, np.where(is_small, np.log(inside(block)) / shape, 0)


def _gamma(block: Counters, shape: Any) -> Any:
    d = shape - 1 / 3
    c = 1 / np.sqrt(9 * d)

    def attempt(key: Any) -> tuple[Any, Any]:
        t = c * (x := normal(block, key))
        excess = 3 * np.log1p(t) - t * (3 + t * (3 + t))
        is_accepted = np.log(inside(block, key + 1)) < 0.5 * x * x + d * excess
        return d * ((1 + t) * (1 + t) * (1 + t)), is_accepted

    return _first_accepted(attempt, block, np.True_)


def poisson(block: Counters, mean: Any) -> Any:
    return _for_each(_poisson, block, mapped(fn.FIXED, mean))


def _poisson(block: Counters, mean: Any) -> Any:
    """Hörmann's transformed rejection (1993), without the squeeze, which lanes gain nothing by."""
    is_large = mean >= _LARGE_MEAN
    b = 0.931 + 2.53 * np.sqrt(mean)
    a, height = -0.059 + 0.02483 * b, 1.1239 + 1.1328 / (b - 3.4)

    def attempt(key: Any) -> tuple[Any, Any]:
        k, level = _under_the_hat(block, key, a, b, mean + 0.43)
        return k, (k >= 0) & (level * height <= _poissons_law(k, mean))

    small = _by_inversion(block, np.exp(-mean), mean, 0.0, ~is_large)
    return np.where(is_large, _first_accepted(attempt, block, is_large), small).astype(INT64)


def binomial(block: Counters, n: Any, p: Any) -> Any:
    p = mapped(fn.FIXED, p)
    found = _for_each(_binomial, block, n.astype(FLOAT64), np.minimum(p, 1 - p))
    return np.where(p > 0.5, n - found, found)


def _binomial(block: Counters, n: Any, p: Any) -> Any:
    """Hörmann's again (1993), for a ``p`` up to 1/2."""
    mean, spread, odds = n * p, np.sqrt(n * p * (1 - p)), p / (1 - p)
    is_large, b = mean >= _LARGE_MEAN, 1.15 + 2.53 * spread
    a = -0.0873 + 0.0248 * b + 0.01 * p

    def weight(k: Any) -> Any:
        return _poissons_law(k, mean) * _poissons_law(n - k, n - mean)

    height = (2.83 + 5.1 / b) * spread * weight(np.floor((n + 1) * p))

    def attempt(key: Any) -> tuple[Any, Any]:
        k, level = _under_the_hat(block, key, a, b, mean + 0.5)
        return k, (k >= 0) & (k <= n) & (level * height <= weight(k))

    small = _by_inversion(block, np.exp(n * np.log1p(-p)), (n + 1) * odds, odds, ~is_large)
    found = np.where(is_large, _first_accepted(attempt, block, is_large), np.minimum(small, n))
    return found.astype(INT64)


def _poissons_law(k: Any, mean: Any) -> Any:
    return mapped(GAMMA_DENSITY, k + 1, mean)


def _under_the_hat(block: Counters, key: Any, a: Any, b: Any, centre: Any) -> tuple[Any, Any]:
    room = 0.5 - abs(u := inside(block, key) - 0.5)
    return np.floor((2 * a / room + b) * u + centre), inside(block, key + 1) / (a / room / room + b)


def _by_inversion(block: Counters, first: Any, rate: Any, decline: Any, is_wanted: Any) -> Any:
    """For a count whose probabilities have the ratios ``rate / k - decline``."""

    def goes_on(state: Any) -> Any:
        _, rest, mass = state
        return is_wanted & (rest >= mass) & (mass > 1e-18)

    def step(state: Any) -> Any:
        (k, rest, mass), moves = state, goes_on(state)
        new = k + 1, rest - mass, mass * (rate / (k + 1) - decline)
        return (*(np.where(moves, x, old) for x, old in zip(new, state, strict=True)),)

    u = uniform(block)
    return while_loop(lambda state: goes_on(state).any(), step, (u * 0, u, u * 0 + first))[0]


def _first_accepted(attempt: Callable[..., Any], block: Counters, is_wanted: Any) -> Any:
    """``attempt`` gives a value and whether to take it, from the bits of a key and of the next."""

    def step(state: Any) -> Any:
        key, waits, value = state
        new, is_accepted = attempt(key)
        return key + 2, waits & ~is_accepted, np.where(waits, new, value)

    waits = np.broadcast_to(as_operand(is_wanted), block.counts.shape)
    start = np.uint64(1), waits, np.zeros_like(block.counts, FLOAT64)
    return while_loop(lambda x: x[1].any() & (x[0] < 2 * _MOST_ATTEMPTS), step, start)[2]


def _for_each(sampler: Callable[..., Any], block: Counters, *parameters: Any) -> Any:
    """So that an element waits only for its neighbours."""
    shape = block.counts.shape
    if isinstance(size := ix.product(block.counts.extents), int) and size < _MIN_MAPPED:
        return sampler(block, *parameters)

    def flat(x: Any) -> Any:
        return np.broadcast_to(x, shape).reshape(-1) if x.ndim else x

    axes = (0, *(0 if x.ndim else None for x in parameters))
    each = vmap(lambda count, *own: sampler(Counters(block.name, count), *own), axes)
    return each(*map(flat, (block.counts, *parameters))).reshape(shape)
