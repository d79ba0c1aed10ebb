"""Programs that were written for NumPy and Numba, with only a decorator added."""

import item_programs
import nest_programs
import numpy as np
import pytest
from oracle import same, same_for_each

ITEMS = item_programs.cases(np.random.default_rng(0))
NESTS = nest_programs.cases(np.random.default_rng(0))


@pytest.mark.sampled(6)
@pytest.mark.parametrize("function", ITEMS)
def test_a_function_of_one_item(function):
    same_for_each(function, *ITEMS[function])


@pytest.mark.sampled(6)
@pytest.mark.parametrize("function", NESTS)
def test_a_loop_nest(function):
    same(function, *NESTS[function])
