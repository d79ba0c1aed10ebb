"""Measures memory and time at scale, and what idle workers cost BLAS. Needs Linux and 10 GB."""

import ctypes
import os
import re
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np

import tecgen as tg

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import diffusion_tensor

random = np.random.default_rng(0)


def megabytes(field="VmRSS"):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def trimmed_megabytes():
    """Gives free memory back first, or later growth would hide in it. Also resets the peak."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return megabytes()


def best(call, repeat=7):
    return min(timeit.repeat(call, number=1, repeat=repeat))


def tensor_fit():
    signals, design = diffusion_tensor.phantom()
    diffusion_tensor.fit(signals[:20], design)
    before, results = trimmed_megabytes(), diffusion_tensor.fit(signals, design)
    outputs = sum(x.nbytes for x in results) / 2**20
    growth = megabytes("VmHWM") - before
    print(f"tensor fit: the peak grows by {growth:.1f} MB, and the outputs are {outputs:.1f} MB")


def many_calls():
    x, sizes = random.standard_normal((5, 5)), []
    for _ in range(11):
        for _ in range(100_000):
            tg.pinv(x)
        sizes.append(megabytes())
    print(f"a million calls: {sizes[-1] - sizes[0]:+.1f} MB")


def many_shapes():
    tg.sum(np.ones((4, 5000)), axis=1)
    before = trimmed_megabytes()
    for length in range(2, 1002):
        tg.sum(np.ones((4, length)), axis=1)
        if length % 250 == 1:
            print(f"{length - 1} shapes, each compiled: {megabytes() - before:+.0f} MB", flush=True)


def huge_array():
    x = np.full(2**31 + 1001, 0.5, np.float32)
    x[-1] = 30_000
    exact = (0.25 * (x.size - 1) + 30_000**2) ** 0.5
    print(f"norm of {x.size} elements: relative error {abs(float(tg.norm(x)) / exact - 1):.1e}")


def ten_times_the_batch():
    x = random.standard_normal((10_000_000, 3, 3), np.float32)
    ratio = best(lambda: tg.pinv(x)) / best(lambda: tg.pinv(x[:1_000_000]))
    print(f"pinv of ten million 3x3 matrices against one million: {ratio:.1f} times the time")


def blas_after_a_kernel():
    a, x, times = random.standard_normal((600, 600)), np.ones(4_000_000), {False: [], True: []}
    for is_after in [False, True] * 40:
        time.sleep(0.2)
        tg.norm(x)
        time.sleep(0 if is_after else 0.01)
        times[is_after].append(best(lambda: a @ a, repeat=1))
    later, at_once = (np.median(times[key]) * 1e3 for key in times)
    print(f"NumPy's 600x600 matmul: {at_once:.2f} ms at once after a kernel, {later:.2f} ms later")


if __name__ == "__main__":
    checks = [
        tensor_fit,
        many_calls,
        huge_array,
        ten_times_the_batch,
        blas_after_a_kernel,
        many_shapes,
    ]
    with tempfile.TemporaryDirectory() as os.environ["TECGEN_CACHE_DIR"]:
        for check in checks:
            if check.__name__ in sys.argv[1:] or not sys.argv[1:]:
                check()
