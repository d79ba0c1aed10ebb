"""Random nestings of the transforms against plain Python loops and finite differences."""

import os
import random as stdlib_random

import numpy as np
import pytest
from numpy.testing import assert_allclose
from random_nestings import Plain, Scope, drawn, slope
from support import SEED, random

import tecgen as tg
from tecgen.transforms.items import analysis

COUNT = max(round(6 * float(os.environ.get("TECGEN_FUZZ_EFFORT", 1))), 1)
ITEMS = 11  # a whole group of lanes, and part of one


class Case:
    def __init__(self, name, number, monkeypatch):
        rng = stdlib_random.Random(f"{SEED} {name} {number}")
        self.nesting = drawn(rng, rng.choice([1, 2, 2, 3]))
        self.is_mapped = rng.random() < 0.8
        if is_stepwise := rng.random() < 0.2:
            monkeypatch.setattr(analysis, "_MAX_BYTES", 0)
            monkeypatch.setattr(analysis, "_MAX_BYTES_IN_CACHES", 0)
        print(self.nesting, f"mapped={self.is_mapped} stepwise={is_stepwise}")
        self.keys = np.arange(ITEMS if self.is_mapped else 1) + rng.randrange(12)
        self.point = [random((len(self.keys), 3), seed=number), random((3, 3), seed=number) / 2]
        self.direction = [random(x.shape, seed=number + 1) for x in self.point]

    def function(self, lib):
        def item(x, key, matrix):
            return self.nesting(Scope(lib, matrix, key, (np.cos(x),)), x)

        if lib is tg and self.is_mapped:
            return lambda xs, matrix, keys: tg.vmap(item, (0, 0, None))(xs, keys, matrix)
        return lambda xs, matrix, keys: np.stack(
            [item(x, key, matrix) for x, key in zip(xs, keys, strict=True)]
        )

    def truth(self, t=0.0):
        moved = (x + t * d for x, d in zip(self.point, self.direction, strict=True))
        return self.function(Plain)(*moved, self.keys)


@pytest.mark.parametrize("number", range(COUNT))
def test_values_and_tangents(number, monkeypatch):
    case = Case("forward", number, monkeypatch)

    @tg.jit
    def pushed(point, direction, keys):
        return tg.jvp(lambda *xs: case.function(tg)(*xs, keys), point, direction)

    value, tangent = pushed(case.point, case.direction, case.keys)
    assert_allclose(value, case.truth(), rtol=1e-6, atol=1e-6)
    assert_allclose(tangent, slope(case.truth, 0, 1, 1e-4), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("number", range(COUNT))
def test_gradients(number, monkeypatch):
    case = Case("reverse", number, monkeypatch)
    weights = random(case.point[0].shape, seed=number + 2)
    loss = tg.value_and_grad(lambda *xs: (case.function(tg)(*xs) * weights).sum(), (0, 1))
    value, gradients = loss(*case.point, case.keys)
    along = sum(np.vdot(g, d) for g, d in zip(gradients, case.direction, strict=True))
    assert_allclose(value, np.vdot(case.truth(), weights), rtol=1e-6, atol=1e-6)
    assert_allclose(along, np.vdot(slope(case.truth, 0, 1, 1e-4), weights), rtol=1e-4, atol=1e-4)
