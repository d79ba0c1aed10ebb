"""``if`` and the expressions that short-circuit."""

import math
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracle import same, same_for_each
from support import random

import tecgen as tg

ROWS = random((9, 4))
CASES = []


def case(function):
    CASES.append(function)
    return function


@case
def early_returns(x):
    if x[0] > 0.5:
        return 1.0
    elif -0.5 < x[1] < x[2] or not x[3]:
        return x[1]
    x[0] = 7
    return x.sum()


@case
def operands_are_values(x):
    n = int(x[0] * 2)
    return (n or 5), (n and 1.5), (x[1] if n else -x[1])


@case
def a_write_through_a_chosen_name(x):
    other = np.zeros(4)
    y = x if x[0] > 0 else other
    y[1] = 5
    x[2] = other[2] = 6
    return y, other


@case
def a_write_to_a_chosen_row(x):
    table = x.reshape(2, 2)
    row = table[0] if x[0] > 0 else table[1]
    row *= 2
    table[0, 0] += 1
    return row.sum()


@case
def names_that_become_one_array(x):
    a, b = np.zeros(4), np.ones(4)
    if x[0] > 0:
        a = b
    if x[1] > 0:
        b = x
    a[0] += 1
    b[0] += 2
    return a, b


@case
def attributes_items_and_cells(x):
    state, pair, table, count = SimpleNamespace(total=0), [1, 2.0], {"k": 0.0}, 0

    def note(value):
        nonlocal count
        count += 1
        state.total += value

    if x[0] > 0:
        note(x[0])
        pair[1] = table["k"] = x[1]
    return state.total + 0.0, pair, table, count


@case
def set_and_read_under_one_condition(x):
    if x[0] > 0:
        y = x[1]
    return y if x[0] > 0 else 0.0


@case
def none_for_some(x):
    best = None
    for value in x:
        if value > 0 and (best is None or value < best):
            best = value
    return -1.0 if best is None else best


@dataclass
class Point:
    x: float
    y: float

    def __add__(self, other):
        return Point(self.x + other.x, max(self.y, other.y))

    @property
    def side(self):
        return 1 if self.x > 0 else -1


@case
def objects_from_both_branches(x):
    if x[0] > 0:
        return {"p": Point(x[0], x[1]) + Point(x[2], x[3]), "n": [1, 2]}
    return {"p": Point(0.0, Point(x[1], 0).side), "n": [3, 4]}


class Base:
    def __init__(self, x):
        self.__size = x if x > 0 else -x

    def __call__(self, y):
        return self.__size if y > 0 else y


class Derived(Base):
    def __call__(self, y):
        if y > 1:
            return super().__call__(y - 2)
        return super().__call__(y)


@case
def methods_and_private_names(x):
    return Derived(x[0])(x[1] * 2)


@case
def a_walrus(x):
    if x[0] > 0 and (y := x[1] * 2) > 0:
        return y
    return 0.0


@case
def membership_and_identity(x):
    n, flag = int(x[0] * 3), bool(x[1] > 0)
    return n in (1, -2), n not in range(0, 4, 2), flag is True, x[2] in x


@case
def a_choice_from_a_tuple(x):
    n = int(x[0] > 0) + int(x[1] > 0)
    return (1.5, 2.0, 3.0)[n], [x, -x, x * 2][n - 3], ((1, 2), (3, 4), (5, 6))[n]


@case
def a_dead_name_of_two_shapes(x):
    if x[0] > 0:
        scratch = x[:2] * 2
        total = scratch.sum()
    else:
        scratch = "other"
        total = x[1]
    return total


@case
def a_small_integer_beside_a_negative_one(x):
    return (x[0] > 0).astype(np.uint8) if x[1] > 0 else -1


@case
def a_dear_branch(x):
    y = x
    if x[0] > 0.5:
        y = np.linalg.solve(np.outer(x, x) + np.eye(4), x)
    return y


@pytest.mark.parametrize("function", CASES)
def test_each_item_gets_what_python_gives(function):
    same_for_each(function, ROWS)


def test_what_is_not_reached_raises_nothing():
    def positive_part(x, i):
        return x[i] if i < len(x) and x[i] > 0 else 0

    same_for_each(positive_part, np.ones((3, 2)), [1, 2, 99])
    same_for_each(lambda x: 1 // 0 + [][1] if x > 5 else 1, [1.0, 2.0])


def test_what_is_not_reached_adds_no_nan_to_a_gradient():
    def root(x):
        if x > 0:  # noqa: SIM108
            y = math.sqrt(x)
        else:
            y = 0.0
        return y

    assert_array_equal(tg.vmap(tg.grad(root))(np.array([-1.0, 0, 4])), [0, 0, 0.25])


def test_a_name_that_one_branch_sets_is_unbound_after_the_other():
    def half_set(x):
        if x > 0:
            y = x
        return y

    assert_array_equal(tg.vmap(half_set)(np.array([1.0, 2])), [1, 2])
    with pytest.raises(UnboundLocalError, match=r"'y'.*item 1.*return y"):
        tg.vmap(half_set)(np.array([1.0, -2]))


def test_a_known_condition_takes_one_branch_as_python_does():
    same(lambda x, n: x[:n] if n > 1 else "never" + x, np.arange(4.0), 2)


def two_shapes(x):
    y = x[:2] if x[0] > 0 else x[:3]
    return y.sum()


def a_longer_list(x):
    found = []
    if x[0] > 0:
        found.append("one")
    return len(found)


def one_of_two_lists(x):
    a, b = [0], [0]
    chosen = a if x[0] > 0 else b
    chosen[0] = 1
    return a[0]


def one_of_two_lists_by_statement(x):
    a = chosen = [0]
    if x[0] > 0:
        chosen = [0]
    chosen[0] = 1
    return a[0]


COUNTS, TABLE = [0], np.zeros(3)


def a_global_list(x):
    if x[0] > 0:
        COUNTS[0] += 1
    return x


def a_global_array(x):
    if x[0] > 0:
        TABLE[0] = 1
    return x


def an_iterator(x):
    numbers = (n for n in range(5))
    next(numbers)
    if x[0] > 0:
        next(numbers)
    return next(numbers)


def the_same_array(x):
    y = x if x[0] > 0 else x + 1
    return y is x


def a_return_through_finally(x):
    try:
        if x[0] > 0:
            return 1
    finally:
        x[1] += 1
    return 2


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (two_shapes, r"float64\[2\] for some data, and float64\[3\] for other"),
        (a_longer_list, "the length or the keys of a list"),
        (one_of_two_lists, "which list"),
        (one_of_two_lists_by_statement, "which list chosen is"),
        (a_global_list, "outside the function"),
        (a_global_array, "neither made nor got"),
        (an_iterator, "advances an iterator"),
        (the_same_array, "the same array"),
        (a_return_through_finally, "finally"),
    ],
)
def test_what_cannot_compile_is_a_type_error_at_the_users_line(function, message):
    with pytest.raises(TypeError, match=rf"(?s){message}.*test_branches.py:\d+"):
        tg.jit(function)(ROWS[0].copy())
    assert not TABLE.any()
    assert COUNTS == [0]


def test_a_memo_may_fill_itself_in_a_branch():
    memo = {}

    def weights(n):
        if n not in memo:
            memo[n] = np.arange(n) / n
        return memo[n]

    assert tg.jit(lambda x: x @ weights(4) if x[0] > 0 else 0.0)(np.ones(4)) == 1.5
    assert type(memo[4]) is np.ndarray


def test_the_truth_of_an_array_is_numpys_value_error():
    with pytest.raises(ValueError, match="ambiguous"):
        tg.jit(lambda x: 1 if x > 0 else 0)(ROWS)
