"""Random writes within loops and branches, against plain Python and finite differences."""

import functools
import os
import random as stdlib_random

import numpy as np
import pytest
from numpy.testing import assert_allclose
from random_nestings import Plain, slope
from random_tables import drawn, drawn_nest
from support import SEED, interpreted, random

import tecgen as tg
from tecgen.transforms.autodiff import checkpoints, nests
from tecgen.transforms.items import analysis

COUNT = max(round(4 * float(os.environ.get("TECGEN_FUZZ_EFFORT", 1))), 1)


@pytest.mark.parametrize("number", range(COUNT))
@pytest.mark.parametrize("mode", ["value", "forward", "reverse"])
def test_writes_agree_with_python(mode, number, monkeypatch):
    rng = stdlib_random.Random(f"{SEED} {mode} {number}")
    items, n = rng.choice([1, 11, 11]), rng.choice([6, 20, 33, 300])
    if is_stepwise := rng.random() < 0.25:
        monkeypatch.setattr(analysis, "_MAX_BYTES", -1)
        monkeypatch.setattr(analysis, "_MAX_BYTES_IN_CACHES", -1)
    source = drawn(rng, 30 if mode == "reverse" or is_stepwise else 50)
    exec(source, scope := {"np": np})
    is_mapped_last = rng.random() < 0.5
    print(source, f"{items=} {n=} {is_stepwise=} {is_mapped_last=}", sep="\n")
    keys, xs, directions = np.arange(items) + rng.randrange(50), *random((2, items, n), seed=number)
    weights = random((items, 7 * n), seed=number + 1)

    def truth(t=0.0):
        pairs = zip(xs + t * directions, keys.tolist(), strict=True)
        return np.stack([scope["function"](Plain, x, key) for x, key in pairs])

    def each(f):
        return tg.vmap(f) if items > 1 else lambda *xs: f(*(x[0] for x in xs))[None]

    def function(x, key):
        return scope["function"](tg, x, key)

    def derivative(f, x, key, direction, weight):
        if mode == "forward":
            return tg.jvp(lambda x: f(x, key), (x,), (direction,))[1] * weight
        return tg.grad(lambda x: (f(x, key) * weight).sum())(x) * direction

    if mode == "value":
        assert_allclose(tg.jit(each(function))(xs, keys), truth(), rtol=1e-9, atol=1e-9)
        return
    whole = each(lambda *xs: derivative(function, *xs))
    whole = whole if is_mapped_last else lambda *xs: derivative(each(function), *xs)
    found = tg.jit(whole)(xs, keys, directions, weights).sum(1)
    assert_allclose(found, (slope(truth, 0, 1, 1e-5) * weights).sum(1), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("number", range(COUNT))
def test_a_nest_has_the_same_gradient_as_one_loop(number, monkeypatch):
    """In the interpreter, since these gradients are long."""
    for limit in ("_MAX_ROWS", "_FEW_STEPS", "_ELEMENTS_FOR_A_STAGE", "_MAX_CARRIED"):
        monkeypatch.setattr(nests, limit, 0)
    for block in ("_ROOMY", "_TIGHT"):
        monkeypatch.setattr(checkpoints, block, (4, 2))
    rng = stdlib_random.Random(f"{SEED} {number}")
    exec(source := drawn_nest(rng), scope := {"np": np})
    print(source)
    keys, (xs, directions) = np.arange(2) + rng.randrange(50), random((2, 2, 14), seed=number)

    def loss(lib, x, key):
        return np.sin(scope["function"](lib, x, key)).sum()

    def truth(t):
        return sum(map(loss, [Plain] * 2, xs + t * directions, keys.tolist()))

    own = functools.partial(loss, tg)
    gradient = tg.vmap(tg.grad(own)) if number % 2 else tg.grad(lambda *x: tg.vmap(own)(*x).sum())
    found = np.vdot(interpreted(gradient)(xs, keys), directions)
    assert_allclose(found, slope(truth, 0, 1, 1e-5), rtol=1e-4, atol=1e-4)
