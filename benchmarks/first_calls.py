"""The processor time of first calls with an empty cache, and each example's gradient beside its
value. It runs on one core: first_calls.py [NAME ...]"""

import functools
import importlib
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import tecgen as tg
from tecgen.tools.table import duration, markdown, progress
from tecgen.tools.timer import best_time

EXAMPLES, ITEMS, SECONDS = ("kalman", "spot_fit", "arm", "normals", "elastic"), 2000, 0.3


def first_call(call):
    start = time.process_time()
    call()
    return duration(time.process_time() - start)


def example(name):
    module = importlib.import_module(name)

    def loss(*data):
        result = module.run(*data)
        return ((result[0] if isinstance(result, tuple) else result) ** 2).sum()

    data = module.data(ITEMS)
    calls = [functools.partial(f, *data) for f in (module.run, tg.grad(loss))]
    firsts = [*map(first_call, calls)]
    value, gradient = np.min([[best_time(f, SECONDS) for f in calls] for _ in range(3)], axis=0)
    return {
        "example": name,
        "first call": firsts[0],
        "of its gradient": firsts[1],
        "gradient over value": f"{gradient / value:.2g}",
    }


def tree(leaves):
    def step(weights, slopes):
        return {name: x - 0.1 * slopes[name] for name, x in weights.items()}

    def clipped(weights, slopes):
        norm = np.sqrt(sum((x * x).sum() for x in slopes.values()))
        return {name: x - slopes[name] / norm for name, x in weights.items()}

    trees = [{f"w{n}": np.ones(3 + n) for n in range(leaves)} for _ in range(2)]
    times = (first_call(functools.partial(tg.jit(f), *trees)) for f in (step, clipped))
    return {"leaves": str(leaves), "a map": next(times), "with a norm of all": next(times)}


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(TECGEN_CACHE_DIR=folder, TECGEN_NUM_THREADS="1")
        tg.jit(np.negative)(np.ones(1))
        tables = [[example(name) for name in EXAMPLES if name in sys.argv or not sys.argv[1:]]]
        tables += [[*map(tree, (50, 100, 200))]] if sys.argv[1:] in ([], ["trees"]) else []
    progress()
    print("\n\n".join(map(markdown, filter(None, tables))))
