"""Times a Kalman step from exported C source beside Eigen, with the same compiler and flags.

It needs g++ or clang++, and Eigen 3, whose folder EIGEN_INCLUDE names if it is not the usual one.
Each argument is a compiler with its flags, in place of the usual ones.
"""

import ctypes
import functools
import math
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import tecgen as tg
from tecgen.tools.table import markdown
from tecgen.tools.timer import best_time

EXAMPLES = Path(__file__).parents[1] / "examples"
sys.path.insert(0, str(EXAMPLES))
import kalman  # noqa: E402
from kalman import F, H, Q, R  # noqa: E402

COMPILERS = [f"{cc} {flags}" for cc in ("g++", "clang++") for flags in ("-O2", "-O3 -march=native")]
TRACKS, STEPS, ROUNDS = 4, 100, 60
# The same work as the peer's function: by a call for each step, and by one for them all.
CALLERS = """
#include <string.h>
#include "filter.h"
extern "C" void by_steps(long count, long steps, const double* xs, const double* Ps,
                         const double* zs, double* estimates) {
  double P[2][36];
  for (long n = 0; n < count; ++n) {
    memcpy(P[n * steps % 2], Ps + 36 * n, sizeof P[0]);
    const double* x = xs + 6 * n;
    for (long t = n * steps; t < (n + 1) * steps; x = estimates + 6 * t++)
      filter_step(x, P[t % 2], zs + 3 * t, estimates + 6 * t, P[1 - t % 2]);
  }
}
extern "C" void at_once(long count, long, const double* xs, const double* Ps, const double* zs,
                        double* estimates) {
  filter_run(count, xs, Ps, zs, estimates);
}
"""


def step(x, P, z):
    x, P = F @ x, F @ P @ F.T + Q
    K = np.linalg.solve(H @ P @ H.T + R, H @ P).T
    return x + K @ (z - H @ x), P - K @ (H @ P)


def measured(compiler: str, folder: Path, inputs: tuple[np.ndarray, ...]) -> dict[str, str]:
    library, module = folder / f"{len([*folder.iterdir()])}.so", folder / "filter"
    include = os.environ.get("EIGEN_INCLUDE", "/usr/include/eigen3")
    sources = [EXAMPLES / "eigen" / "kalman.cpp", folder / "callers.cpp", module / "filter.c"]
    flags = ["-DNDEBUG", "-shared", "-fPIC", f"-I{include}", f"-I{module}", "-x", "c++"]
    subprocess.run([*compiler.split(), *flags, *sources, "-o", library], check=True)
    built, estimates = ctypes.CDLL(str(library)), np.zeros((TRACKS, STEPS, 6))
    pointers = [ctypes.c_void_p(x.ctypes.data) for x in (*inputs, estimates)]
    given = [*map(ctypes.c_long, (TRACKS, STEPS)), *pointers]
    calls = [functools.partial(f, *given) for f in (built.run, built.by_steps, built.at_once)]
    for call in calls:
        estimates[...] = 0
        call()
        kalman.check(inputs, estimates)
    times = [math.inf] * len(calls)
    for _ in range(ROUNDS):
        times = [min(x, best_time(call, 0.003)) for x, call in zip(times, calls, strict=True)]
    eigen, *ours = (1e9 * x / (TRACKS * STEPS) for x in times)
    shown = (f"{x:.0f} ns, {eigen / x:.2f}" for x in ours)
    headings = "Compiler", "Eigen", "A call for each step", "The loop exported too"
    return dict(zip(headings, (compiler, f"{eigen:.0f} ns", *shown), strict=True))


if __name__ == "__main__":
    x, P, zs = inputs = kalman.data(TRACKS, STEPS)
    batches = [tg.Spec(("n", *a.shape[1:]), a.dtype) for a in inputs]
    functions = {"step": (step, [x[0], P[0], zs[0, 0]]), "run": (kalman.run, batches)}
    with tempfile.TemporaryDirectory() as name:
        tg.export((folder := Path(name)) / "filter", functions, target="c")
        (folder / "callers.cpp").write_text(CALLERS)
        compilers = sys.argv[1:] or [x for x in COMPILERS if shutil.which(x.split()[0])]
        print(markdown([measured(compiler, folder, inputs) for compiler in compilers]))
