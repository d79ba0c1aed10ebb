"""Times programs with loops beside Numba, on one core each: against_numba.py [NAME ...]"""

import os
import sys
import time

import loop_programs
import numba
import numpy as np

import tecgen as tg
from tecgen.tools.table import duration, markdown, progress
from tecgen.tools.timer import best_time

ROUNDS, SECONDS = 3, 0.1
_OVER_ITEMS = """
def over_items(out, {arrays}):
    for n in range(len(out)):
        out[n] = one({items})
"""
compiled = numba.njit(error_model="numpy")


def in_numba(one, data, like):
    """A compiled loop over the items, which gives an array ``like`` ours."""
    names = [f"x{number}" for number in range(len(data))]
    items = ", ".join(f"{name}[n]" for name in names)
    exec(_OVER_ITEMS.format(arrays=", ".join(names), items=items), scope := {"one": one})
    over_items = compiled(scope["over_items"])

    def call(*data):
        over_items(out := np.empty_like(like), *data)
        return out

    return call


def row(function, what, make, target, is_mapped):
    progress(f"{function.__name__}, {what}")
    data, ours = make(), (tg.vmap if is_mapped else tg.jit)(function)
    start = time.perf_counter()
    result, first = ours(*data), time.perf_counter() - start
    theirs = in_numba(compiled(function), data, result) if is_mapped else compiled(function)
    np.testing.assert_allclose(result, theirs(*data), rtol=1e-8, atol=1e-8)
    everyone = [ours, theirs, *[function] * (function in loop_programs.ON_SLICES)]
    turns = [[best_time(lambda f=f: f(*data), SECONDS) for f in everyone] for _ in range(ROUNDS)]
    own, *peers = np.min(turns, axis=0)
    peer = min(peers)
    return {
        "program": f"`{function.__name__}`, {what}",
        "tecgen": duration(own),
        "Numba": duration(peer) + " (NumPy)" * int(peer < peers[0]),
        "speed-up": f"{peer / own:.2g}",
        "target": str(target),
        "first call": duration(first),
    }


if __name__ == "__main__":
    alone = dict.fromkeys(("OPENBLAS_NUM_THREADS", "TECGEN_NUM_THREADS"), "1")
    if not alone.items() <= os.environ.items():  # BLAS reads its setting when it is loaded
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | alone)
    for helper in loop_programs.HELPERS:
        numba.extending.register_jitable(error_model="numpy")(helper)
    tg.jit(np.negative)(np.ones(1))
    cases = [(*case, True) for case in loop_programs.MAPPED]
    cases += [(*case, False) for case in loop_programs.WHOLE]
    rows = [row(*case) for case in cases if case[0].__name__ in sys.argv or len(sys.argv) == 1]
    progress()
    print(markdown(rows))
