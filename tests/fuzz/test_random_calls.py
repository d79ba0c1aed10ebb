"""Random functions, decorated and not, over a series of calls."""

import os
import random

import pytest
from numpy.testing import assert_allclose
from random_calls import World, drawn
from support import SEED, is_on_gpu

COUNT = max(round(6 * float(os.environ.get("TECGEN_FUZZ_EFFORT", 1))), 1)


@pytest.mark.parametrize("number", range(COUNT))
def test_a_decorated_function_does_what_it_does_undecorated(number, pytestconfig):
    source, is_mapped, writes, calls = drawn(random.Random(f"{SEED} calls {number}"))
    print(source, f"mapped={is_mapped}", *calls, sep="\n")
    plain, decorated = World(source, is_mapped, False), World(source, is_mapped, True)
    for change, options in calls:
        if options[2] == "shifted" and is_on_gpu(pytestconfig):  # copies there would not overlap
            continue
        plain.change(*change), decorated.change(*change)
        if (found := decorated.call(*options)) is None:
            assert writes and options[2] in ("same", "shifted")
            continue
        slack = 1e-5 if options[1] == "float32" else 1e-12
        for x, expected in zip(found, plain.call(*options), strict=True):
            assert_allclose(x, expected, slack, slack * abs(expected).max(initial=1), strict=True)
