"""Checks an example against NumPy, and times it beside the best way to write it in each peer."""

import functools
import importlib.util
import multiprocessing
import os
import time
import timeit
from concurrent.futures import ProcessPoolExecutor

import numpy as np

PEERS = [name for name in ("numpy", "torch", "jax") if importlib.util.find_spec(name)]


def least_squares_methods(xp):
    """The stable ways that a library has to solve a batch of tall systems."""

    def by_qr(a, b):
        q, r = xp.linalg.qr(a)
        return solve_upper(r, q.mT.conj() @ b)

    def by_augmented_r(a, b):
        r, n = xp.linalg.qr(xp.concatenate([a, b], -1), mode="r"), a.shape[-1]
        r = r[-1] if isinstance(r, tuple) else r
        return solve_upper(r[..., :n, :n], r[..., :n, n:])

    solve_upper, own = xp.linalg.solve, []
    if xp.__name__ == "torch":
        solve_upper = functools.partial(xp.linalg.solve_triangular, upper=True)
        own = [lambda a, b: xp.linalg.lstsq(a, b, driver="gels").solution]
    elif xp.__name__ == "jax.numpy":
        from jax.scipy.linalg import solve_triangular

        solve_upper = solve_triangular
    return [by_qr, by_augmented_r, *own]


def check(ours, plain, arrays):
    """``plain(xp, lstsq, *arrays)`` is the same program for any array library."""
    wide = [x.astype(np.result_type(x, float)) for x in arrays]
    expected = plain(np, least_squares_methods(np)[0], *wide)
    for result, truth in zip(ours(*arrays), expected, strict=True):
        tolerance = np.finfo(result.dtype).eps ** 0.5 * abs(truth).max()
        np.testing.assert_allclose(result, truth, rtol=0, atol=tolerance)


_calls: list = []


def _prepare(library, ours, plain, make_data):
    arrays = make_data()
    if library == "tecgen":
        _calls.append(lambda: ours(*arrays))
    elif library == "jax":
        import jax

        jax.config.update("jax_enable_x64", True)
        arrays = jax.device_put(arrays)
        for lstsq in least_squares_methods(jax.numpy):
            compiled = jax.jit(functools.partial(plain, jax.numpy, lstsq))
            _calls.append(lambda compiled=compiled: jax.block_until_ready(compiled(*arrays)))
    else:
        xp = importlib.import_module(library)
        arrays = [xp.asarray(x) for x in arrays]
        _calls.extend(functools.partial(plain, xp, f, *arrays) for f in least_squares_methods(xp))
    for call in _calls:
        call()


def _best_seconds():
    time.sleep(0.2)  # until the last library's threads have stopped spinning
    repeats = [max(int(0.2 / timeit.timeit(call, number=1)), 1) for call in _calls]
    return min(
        min(timeit.repeat(c, number=1, repeat=n)) for c, n in zip(_calls, repeats, strict=True)
    )


def compare(ours, plain, make_data):
    """Each library has a process of its own, and they take turns."""
    check(ours, plain, make_data())
    for setting in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they would hold the peers back
        os.environ.pop(setting, None)
    spawn = multiprocessing.get_context("spawn")
    workers = {name: ProcessPoolExecutor(1, spawn) for name in ("tecgen", *PEERS)}
    for name, worker in workers.items():
        worker.submit(_prepare, name, ours, plain, make_data).result()
    rounds = [[w.submit(_best_seconds).result() for w in workers.values()] for _ in range(2)]
    seconds = np.min(rounds, axis=0)
    for (name, worker), best in zip(workers.items(), seconds, strict=True):
        worker.shutdown()
        print(f"{name:8}{best * 1e3:9.1f} ms")
    print(f"The results agree, and tecgen is {min(seconds[1:]) / seconds[0]:.1f} times faster.")
