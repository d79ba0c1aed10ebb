"""Zero-forcing detection of QPSK on 10,000 channels, from 4 transmitters to 8 antennas."""

import numpy as np
from compare import compare

import tecgen as tg


@tg.jit
def detect(channels, received):
    """The estimate of each symbol, and the nearest point of the constellation."""
    estimates = tg.lstsq(channels, received).solution
    return estimates, tg.sign(estimates.real) + 1j * tg.sign(estimates.imag)


def plain(xp, lstsq, channels, received):
    estimates = lstsq(channels, received)
    return estimates, xp.sign(estimates.real) + 1j * xp.sign(estimates.imag)


def transmissions(count=10_000, symbols=14):
    random = np.random.default_rng(0)

    def gaussian(*shape):
        return random.standard_normal((count, *shape, 2)) @ [1, 1j]

    channels, sent = gaussian(8, 4), random.choice([-1, 1], (count, 4, symbols, 2)) @ [1, 1j]
    received = channels @ sent + 0.1 * gaussian(8, symbols)
    return channels.astype(np.complex64), received.astype(np.complex64)


if __name__ == "__main__":
    compare(detect, plain, transmissions)
