"""What one element costs in loops that read and write, at lengths from 100 to 100,000, with their
gradients; and one gradient written in five ways. It runs on one core: growth.py [WORD ...]"""

import functools
import itertools
import os
import sys

import numpy as np

import tecgen as tg
import tecgen.numpy as tnp
from tecgen.tools.table import duration, markdown, progress
from tecgen.tools.timer import best_time

LENGTHS, ITEMS, SECONDS = (100, 1000, 10_000, 100_000), 32, 0.05
random = np.random.default_rng(0)


def write(x, y, i, key):
    y[i] = x[i] + y[i - 1] / 2
    return y


def add_at_own_place(x, y, i, key):
    y[(i + key) % len(y)] += x[i] * x[(i * key) % len(x)]
    return y


def write_a_row(x, y, i, key):
    y.reshape(-1, 4)[i // 4] *= 1 + x[i] / 8
    return y


def write_a_window(x, y, i, key):
    start = i % (len(y) - 2)
    y[start : start + 3] = x[start : start + 3] + y[start] / 2
    return y


def write_a_slice(x, y, i, key):
    y[i : i + key] = x[i : i + key] / 2 + y[i] / 2
    return y


def add_in_an_inner_loop(x, y, i, key):
    for j in range(key):
        y[i] += x[i - j] * y[i - j - 1] / 32
    return y


def fixed(step, y, key):
    return tg.fori_loop(0, len(y), step, y)


def from_data(step, y, key):
    return tg.fori_loop(0, len(y) - key, step, y)


def until(step, y, key):
    def advance(state):
        return state[0] + 1, step(*state)

    return tg.while_loop(lambda state: state[0] < len(y) - key, advance, (0, y))[1]


def branching(step, y, key):
    def either(i, y):
        return tg.cond((i + key) % 3 > 0, lambda y: step(i, y), lambda y: y, y)

    return fixed(either, y, key)


def growth(access, loop, is_mapped):
    def function(x, key):
        return np.sum(loop(lambda i, y: access(x, y, i, key), tnp.ones(len(x)), key) ** 2)

    name = f"{access.__name__}, {loop.__name__}, {'mapped' if is_mapped else 'alone'}"
    if not all(word in name for word in sys.argv[1:]):
        return None
    row, items = {"access, loop": name.replace("_", " ")}, ITEMS if is_mapped else 1
    for kind, f in (("value", function), ("gradient", tg.grad(function))):
        progress(f"{name}, {kind}")
        compiled, times = (tg.vmap if is_mapped else tg.jit)(f), []
        for n in LENGTHS:
            data = random.normal(size=(items, n)), random.integers(1, 5, items)
            call = functools.partial(compiled, *(x if is_mapped else x[0] for x in data))
            call()
            times.append(best_time(call, SECONDS) / n / items)
        row[f"{kind}, ns"] = ", ".join(f"{time * 1e9:.3g}" for time in times)
        row[f"{kind}, worst step"] = f"{max(b / a for a, b in itertools.pairwise(times)):.2f}"
    return row


def five_ways(order=64, parts=25, points=1000):
    """A Gaussian mixture's squared distances, whose factors come from their lower triangles."""
    rows, columns = np.tril_indices(order)
    flat = np.zeros((order, order), int)
    flat[rows, columns] = np.arange(1, len(rows) + 1)

    def by_fancy_index(entries):
        factors = tnp.zeros((parts, order, order))
        factors[:, rows, columns] = entries
        return factors

    def by_flat_index(entries):
        return np.concatenate([np.zeros((parts, 1)), entries], axis=1)[:, flat]

    def in_a_loop(entries):
        def set_one(k, factors):
            factors[:, tnp.asarray(rows)[k], tnp.asarray(columns)[k]] = entries[:, k]
            return factors

        return tg.fori_loop(0, len(rows), set_one, tnp.zeros((parts, order, order)))

    def by_einsum(factors, x):
        return np.einsum("kij,nj->kni", factors, x)

    def by_matmul(factors, x):
        return x @ factors.mT

    def by_parts(factors, x):
        return tg.scan(lambda _, factor: (None, x @ factor.T), None, factors)[1]

    ways = {
        "fancy indexing, `@`": (by_fancy_index, by_matmul),
        "a flat index, `@`": (by_flat_index, by_matmul),
        "fancy indexing, `einsum`": (by_fancy_index, by_einsum),
        "a loop over the entries, `@`": (in_a_loop, by_matmul),
        "fancy indexing, a loop over the parts": (by_fancy_index, by_parts),
    }
    data = random.normal(size=(parts, len(rows))) / order, random.normal(size=(points, order))
    for name, (fill, apply) in ways.items():
        progress(name)

        def likelihood(entries, x, fill=fill, apply=apply):
            return np.log(np.exp(-(apply(fill(entries), x) ** 2).sum(-1)).sum(0)).sum()

        calls = [functools.partial(f(likelihood), *data) for f in (tg.jit, tg.grad)]
        value, gradient = (best_time(call, 10 * SECONDS, runs=4) for call in calls)
        times = {"value": duration(value), "gradient": duration(gradient)}
        yield {"written with": name, **times, "ratio": f"{gradient / value:.2g}"}


if __name__ == "__main__":
    os.environ["TECGEN_NUM_THREADS"] = "1"
    accesses = write, add_at_own_place, write_a_row, write_a_window, write_a_slice
    accesses += (add_in_an_inner_loop,)
    cases = itertools.product(accesses, (fixed, from_data, until, branching), (True, False))
    tables = [[*filter(None, itertools.starmap(growth, cases))]]
    tables += [[*five_ways()]] if sys.argv[1:] in ([], ["five"]) else []
    progress()
    print("\n\n".join(map(markdown, filter(None, tables))))
