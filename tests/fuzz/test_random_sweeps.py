"""Random innermost loops whose indices follow the counter, against plain Python."""

import os
import random as stdlib_random

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from random_nestings import Plain
from support import SEED

import tecgen as tg

COUNT = max(round(24 * float(os.environ.get("TECGEN_FUZZ_EFFORT", 1))), 1)
LOOPS = [
    "control.fori_loop(3, 60, step, state)",
    "control.fori_loop(p, q + 50, step, state)",
    "control.while_loop(lambda s: s[0] < q + 50, lambda s: (s[0] + 1, step(*s)), (p, state))[1]",
    "control.while_loop(lambda s: s[0] >= p, lambda s: (s[0] - 1, step(*s)), (q + 50, state))[1]",
    "control.while_loop(lambda s: (s[0] < 60) & (x[s[0]] < 45 + p),"
    " lambda s: (s[0] + 2, step(*s)), (0, state))[1]",
]


def drawn(rng):
    def index():
        return rng.choice(
            ["i"] * 4
            + ["i + 1", "i - 1", "i + p", "i - q", "i + 9", "70 - i", "2 * i + q", "p", "i + 3 * q"]
        )

    def place(names):
        name = rng.choice(names)
        return (
            f"{name}[{rng.choice(['p % 3', 'q % 3', '1']) + ', ' if name == 'z' else ''}{index()}]"
        )

    def value():
        terms = [place("xxyz"), place("xyz"), "i", "x[(i * i) % 70]", "x[keys[i]]", "last"]
        return " - ".join(rng.choices(terms, [8, 8, 2, 1, 1, 0.3], k=rng.randint(1, 2)))

    def statement():
        target = place("yz")
        name, test = target[0], f"{place('xxy')} > 0"
        put = f"lambda {name}: put({name}, np.s_{target[1:]}, {{}})"
        return rng.choice(
            [
                f"{target} = {value()}",
                f"{target} += {value()}",
                f"y[abs(keys[i]) % (20 + p) - q // 12] {rng.choice(['=', '+=', '+='])} {value()}",
                f"{name} = control.cond({test}, {put.format(value())}, lambda a: a, {name})",
                f"{name} = control.cond({test}, {put.format(value())}, {put.format(1)}, {name})",
                f"count = count + ({test})",
                f"count = np.maximum(count, keys[{index()}])",
                f"last = {value()} + 0.0 * x[0]",
            ]
        )

    body = "\n        ".join(statement() for _ in range(rng.randint(1, 3)))
    return f"""
def put(array, place, value):
    array[place] = value
    return array

def function(control, x, y, z, keys, p, q):
    def step(i, state):
        y, z, count, last = state
        {body}
        return y, z, count, last

    state = y.copy(), z.copy(), p * 0, x[0]
    return {rng.choice(LOOPS)}
"""


@pytest.mark.parametrize("number", range(COUNT))
def test_a_loop_agrees_with_python(number):
    rng, numbers = stdlib_random.Random(f"{SEED} {number}"), np.random.default_rng(number)
    exec(source := drawn(rng), scope := {"np": np})
    print(source)
    n = rng.choice([72, 140])
    compiled = tg.jit(lambda *arguments: scope["function"](tg, *arguments))
    for _ in range(12):
        # Small whole numbers, so that every sum is exact or is rounded alike
        x, y, z = (numbers.integers(-50, 50, shape).astype(float) for shape in (n, n, (3, n)))
        given = x, y, z, numbers.integers(-n, n, n), *numbers.integers(-3, 14, 2)
        try:
            expected = scope["function"](Plain, *given)
        except IndexError:
            with pytest.raises(IndexError):
                compiled(*given)
            continue
        for found, truth in zip(compiled(*given), expected, strict=True):
            assert_array_equal(found, truth)
