"""Checks and times a function of one item, mapped by tecgen and in a Python loop."""

import time

import numpy as np

import tecgen as tg


def compared(function, items, sample=50):
    """The results for all items. A ``sample`` of them must agree with the undecorated function."""
    mapped, chosen = tg.vmap(function), np.linspace(0, len(items) - 1, sample).astype(int)
    marks = [time.perf_counter()]
    for run in (mapped, mapped):
        found = run(items)
        marks.append(time.perf_counter())
    expected = np.array([function(item) for item in items[chosen]])
    first, ours, theirs = np.diff([*marks, time.perf_counter()]) * [1, 1, len(items) / sample]
    np.testing.assert_allclose(found[chosen], expected, rtol=2e-3, atol=1e-4)
    print(f"{len(items):,} items took {ours:.3f} s, after a first call of {first:.1f} s.")
    print(f"At its rate for {sample} of them, SciPy would take {theirs:.0f} s.")
    return found
