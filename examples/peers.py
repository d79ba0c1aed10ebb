"""Checks a program for one item, and times it beside C++ and JAX, on one core each.

The program's module has ``run``, ``data`` and ``check``. Its twin for JAX is in ``in_jax.py``. The
C++ is in ``eigen/``, and needs g++ and Eigen 3, whose folder EIGEN_INCLUDE may name.
"""

import ctypes
import importlib.util
import multiprocessing
import os
import runpy
import shutil
import subprocess
import tempfile
import time
import timeit
import types
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

EIGEN = Path(os.environ.get("EIGEN_INCLUDE", "/usr/include/eigen3"))
ROUNDS, SECONDS = 3, 0.5
_state = types.SimpleNamespace()


def installed():
    has_eigen = shutil.which("g++") and (EIGEN / "Eigen").is_dir()
    return ["Eigen"] * bool(has_eigen) + ["JAX"] * bool(importlib.util.find_spec("jax"))


def _as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def _with_tecgen(path, inputs, _):
    import tecgen as tg

    tg.sqrt(np.ones(3))
    tg.lower(lambda x: x + 1, np.ones(3))  # the first call is timed with TVM imported
    run = runpy.run_path(path)["run"]
    return lambda: run(*inputs)


def _with_jax(path, inputs, _):
    import jax

    jax.config.update("jax_enable_x64", True)
    programs = runpy.run_path(str(Path(path).with_name("in_jax.py")))
    run, inputs = jax.jit(programs[Path(path).stem]), jax.device_put(inputs)
    return lambda: jax.block_until_ready(run(*inputs))


def _with_eigen(path, inputs, like):
    """It fills the same results every time, while the others allocate theirs."""
    source = Path(path).parent / "eigen" / Path(path).with_suffix(".cpp").name
    flags = ["-O3", "-march=native", "-DNDEBUG", "-shared", "-fPIC", "-w", f"-I{EIGEN}"]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["g++", *flags, source, "-o", f"{folder}/peer.so"], check=True)
        library = ctypes.CDLL(f"{folder}/peer.so")
    outputs = tuple(map(np.zeros_like, _as_tuple(like)))
    arrays = [np.ascontiguousarray(x) for x in (*inputs, *outputs)]
    sizes = map(ctypes.c_long, (*outputs[0].shape, 0)[:2])
    arguments = [*sizes, *(ctypes.c_void_p(x.ctypes.data) for x in arrays)]

    def call(kept=arrays):
        library.run(*arguments)
        return outputs if isinstance(like, tuple) else outputs[0]

    return call


def _prepare(name, path, inputs, like):
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    make = {"tecgen": _with_tecgen, "Eigen": _with_eigen, "JAX": _with_jax}[name]
    _state.call, start = make(path, inputs, like), time.perf_counter()
    results = _state.call()
    first = time.perf_counter() - start
    own = tuple(map(np.asarray, _as_tuple(results)))
    return own if isinstance(results, tuple) else own[0], first


def _best_seconds():
    once = timeit.timeit(_state.call, number=1)
    return min([once, *timeit.repeat(_state.call, number=1, repeat=int(SECONDS / once))])


def compare(program, peers=None):
    """Each has a process of its own, they take turns, and each one's results are checked."""
    inputs, like, spawn = program.data(), None, multiprocessing.get_context("spawn")
    names = ["tecgen", *(installed() if peers is None else peers)]
    workers, firsts = [ProcessPoolExecutor(1, spawn) for _ in names], []
    for name, worker in zip(names, workers, strict=True):
        like, first = worker.submit(_prepare, name, program.__file__, inputs, like).result()
        program.check(inputs, like)
        firsts.append(first)
    rounds = [[worker.submit(_best_seconds).result() for worker in workers] for _ in range(ROUNDS)]
    ours, *others = np.min(rounds, axis=0)
    print(f"{'tecgen':8}{ours * 1e3:9.1f} ms on one core, after a first call of {firsts[0]:.1f} s")
    for name, seconds in zip(names[1:], others, strict=True):
        print(f"{name:8}{seconds * 1e3:9.1f} ms, {seconds / ours:.1f} times as long")
    for worker in workers:
        worker.shutdown()
