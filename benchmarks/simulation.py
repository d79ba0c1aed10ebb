"""Times draws, special functions and FFTs beside their peers: simulation.py [NAME ...]"""

import sys

import jax
import numba
import numpy as np
import scipy.fft
import scipy.special
import torch
from against_scipy import on_one_core

import tecgen as tg
from tecgen.tools.table import duration, markdown, progress
from tecgen.tools.timer import best_time

ROUNDS, SECONDS = 3, 0.2
_random = np.random.default_rng(0)


def walk(x):
    for _ in range(250):
        x += 0.01 * x * np.random.normal(0.0, 1.0)
    return x


def draws():
    starts, one = np.ones(20_000), numba.njit(walk)

    @numba.njit
    def each(starts):
        return np.array([one(x) for x in starts])

    ours = tg.vmap(walk)
    yield (
        "5,000,000 normal draws in a loop",
        lambda: ours(starts),
        {"Numba": lambda: each(starts)},
        4,
    )


def special():
    jax.config.update("jax_enable_x64", True)
    for name, ends in {"erfc": (-3, 8), "ndtri": (0, 1), "gammaln": (0, 50)}.items():
        x, plain = _random.uniform(*ends, 4_000_000), getattr(scipy.special, name)
        ours, theirs, own = (
            tg.jit(plain),
            jax.jit(getattr(jax.scipy.special, name)),
            jax.device_put(x),
        )
        np.testing.assert_allclose(ours(x), plain(x), rtol=1e-12, atol=1e-15)
        peers = {
            "SciPy": lambda f=plain, x=x: f(x),
            "PyTorch": lambda name=name, x=x: getattr(torch.special, name)(torch.from_numpy(x)),
            "JAX": lambda f=theirs, x=own: f(x).block_until_ready(),
        }
        yield f"`{name}` of 4,000,000", lambda f=ours, x=x: f(x), peers, 1.5


def ffts():
    for name, lengths in {
        "fft": (16, 60, 64, 256, 1024, 4096, 2**20, 10007),
        "rfft": (64, 256, 4096),
    }.items():
        for n in lengths:
            x = _random.normal(size=(max(2**18 // n, 1), n * (1 + (name == "fft"))))
            x, plain = x.view(complex) if name == "fft" else x, getattr(scipy.fft, name)
            ours = tg.jit(lambda x, f=plain: f(x))
            np.testing.assert_allclose(ours(x), plain(x), atol=1e-10)
            peers, target = {"SciPy": lambda f=plain, x=x: f(x)}, 2 if n <= 256 else 0.8
            yield f"`{name}`, {len(x):,} of {n:,}", lambda f=ours, x=x: f(x), peers, target


def row(name, ours, peers, target):
    progress(name, is_news=False)
    turns = [[best_time(f, SECONDS) for f in (ours, *peers.values())] for _ in range(ROUNDS)]
    own, *others = np.min(turns, 0)
    return {
        "work": name,
        "tecgen": duration(own),
        "fastest peer": f"{[*peers][np.argmin(others)]}, {duration(min(others))}",
        "speed-up": f"{min(others) / own:.2g}",
        "target": str(target),
    }


if __name__ == "__main__":
    on_one_core()
    groups = [globals()[name] for name in sys.argv[1:] or ("draws", "special", "ffts")]
    print(markdown([row(*case) for group in groups for case in group()]))
