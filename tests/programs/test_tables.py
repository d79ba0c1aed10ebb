"""Loops that write into arrays, and slices whose bounds move."""

import functools

import loop_programs
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from random_nestings import Plain
from support import random

import tecgen as tg
import tecgen.numpy as tnp
from tecgen.codegen.target import host_target
from tecgen.compiler.pipeline import lowered_for
from tecgen.frontend.calls.function import trace_specs
from tecgen.ir import graph, index as ix, versions
from tecgen.ir.graph import Compute, Loop
from tecgen.ir.scalar import Blank
from tecgen.ir.updates import Update

PROGRAMS = {
    "tridiagonal": lambda: (random(4200), random(4200) + 9, *random((2, 4200), seed=1)),
    "warp": lambda: (random(70), random(90)),
    "histogram": lambda: [np.random.default_rng(0).random(300)],
    "garch": lambda: (np.where(random(60) > 1, np.nan, random(60, seed=1)), np.int64(50)),
    "heat": lambda: [random((40, 41))],
    "cholesky": lambda: [np.cov(random((40, 200)))],
    "sparse_product": lambda: loop_programs.sparse_data(100),
    "relax": lambda: [random((40, 41))],
}


@pytest.mark.parametrize("is_mapped", [False, True])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_gives_the_interpreters_result(name, is_mapped):
    data, function = PROGRAMS[name](), getattr(loop_programs, name)
    expected = function(*data)
    batch = [np.stack([x] * 3) for x in data]
    assert_allclose(
        tg.vmap(function)(*batch)[2] if is_mapped else tg.jit(function)(*data), expected
    )


def _largest_in_a_step(function, *arguments):
    """The most elements that a stage or an update within a loop computes. Fails on a copy."""
    program = lowered_for(trace_specs(function, arguments).checked, host_target())
    sizes = [0]
    for loop in (step for step in program.all_steps if isinstance(step, Loop)):
        steps = versions.readers_first(loop.body.steps)
        for number, step in enumerate(steps):
            later = {x for other in steps[number + 1 :] for x in graph.reads(other)}
            for n, old in versions.overwritten(step).items():
                is_blank = isinstance(step.operands[n].body, Blank)
                assert is_blank or (old is not step.operands[n] and old not in later)
            if isinstance(step, Compute | Update):
                made = step if isinstance(step, Compute) else step.operands[1]
                sizes.append(ix.estimate(ix.product(made.shape)))
    return max(sizes)


def _swap(y, i, key):
    y[i], y[key] = y[key], y[i] * y[i - 1]
    return y


def _in_branches(y, i, key):
    return tg.cond(y[i] > 0, lambda y: _swap(y, i, key), lambda y: _to_a_row(y, key, i), y)


def _to_a_row(y, i, key):
    y.reshape(-1, 4)[i // 4] *= y[key]
    y[0] = 1
    return y


def _to_a_window(y, i, key):
    y[i : i + 3] += y[key : key + 3] ** 2
    return y


@pytest.mark.parametrize("derive", [lambda f: f, tg.grad], ids=["value", "gradient"])
@pytest.mark.parametrize("write", [_swap, _in_branches, _to_a_row, _to_a_window])
def test_a_step_works_on_only_the_elements_that_it_names(write, derive):
    def function(x, key):
        return tg.fori_loop(0, 990, lambda i, y: write(y, i, key), x).sum()

    assert _largest_in_a_step(derive(function), np.ones(1000), np.int64(1)) <= 4


def test_a_write_that_is_off_its_axis_touches_nothing_and_raises():
    def function(x, i):
        x[2:][i] = 7

    x = np.zeros(40)
    with pytest.raises(IndexError, match="length is 38"):
        tg.jit(function)(x, np.int64(-39))
    assert not x.any()


@pytest.mark.parametrize("count", [5, 50])
def test_only_the_last_write_to_a_place_has_a_gradient(count):
    def function(values, places):
        table = tnp.zeros(100)
        table[places] = values
        return table.sum()

    places = np.array([*range(count - 2), 0, -99])
    expected = [0, 0, *[1] * (count - 2)]
    assert_array_equal(tg.grad(function)(np.ones(count), places), expected)


USES = {
    "sum": lambda x: x.sum(),
    "product": lambda x: x @ np.sin(x),
    "largest": lambda x: x.max(initial=-5),
    "norm": lambda x: np.linalg.norm(x),
    "length": lambda x: x.sum() * 0 + x.shape[0],
    "outer": lambda x: (np.outer(x, x) @ x).sum(),
    "again": lambda x: np.diff(x[::-1]).sum(),
}


@pytest.mark.parametrize("step", [1, 2, -1, -3])
@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_a_slice_takes_its_bounds_as_python_does(use, step):
    x, (starts, stops) = random(7), np.indices((19, 19)).reshape(2, -1) - 9
    found = tg.vmap(lambda x, i, j: use(x[i:j:step]), (None, 0, 0))(x, starts, stops)
    expected = [use(x[i:j:step]) for i, j in zip(starts, stops, strict=True)]
    assert_allclose(found, expected, atol=1e-13)


def test_a_slice_is_read_whole_before_it_is_written():
    def shift(x, n):
        x[1 : n + 1] = x[:n]

    tg.jit(shift)(x := np.arange(6.0), np.int64(4))
    assert x.tolist() == [0, 0, 1, 2, 3, 5]


def test_a_factorisation_by_hand_has_lapacks_gradient():
    def by_hand(a):
        return np.tril(loop_programs.cholesky(a @ a.T)).sum()

    a = random((12, 30))
    assert_allclose(tg.grad(by_hand)(a), tg.grad(lambda a: tg.cholesky(a @ a.T).sum())(a))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i: x[:i],
        lambda x, i: np.sort(x[i:]).sum(),
        lambda x, i: tg.scan(lambda c, row: (c + row, None), 0.0, x[:i])[0],
        lambda x, i: tg.fori_loop(0, 2, lambda _, y: 2 * y, x[:i]).sum(),
    ],
)
def test_a_length_from_data_is_refused_where_it_would_have_to_be_stored(function):
    with pytest.raises(TypeError, match=r"(?s)a length that data decide.*test_tables.py:\d+"):
        tg.jit(function)(np.ones(5), np.int64(2))


def test_a_slice_that_its_axis_cuts_short_is_refused_if_its_length_is_fixed():
    window = tg.jit(lambda x, i: x[i : i + 3] * 1)
    assert window(np.arange(5), np.int64(-4)).tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="cuts a slice short"):
        window(np.arange(5), np.int64(3))


def test_an_element_of_an_empty_slice_is_an_index_error():
    with pytest.raises(IndexError, match="too short"):
        tg.jit(lambda x, i: x[i:][0])(np.ones(3), np.int64(3))


def test_a_closed_over_bound_that_changes_stays_pythons():
    bounds, x = np.array([0]), np.arange(4.0)
    window = tg.jit(lambda x: x[bounds[0] : bounds[0] + 3].sum())
    for bounds[0] in (0, 1, 2, 3):
        assert window(x) == x[bounds[0] : bounds[0] + 3].sum()


@pytest.mark.parametrize("dtype", ["float64", "float32", "int32", "complex128"])
def test_a_reduction_over_a_moving_slice_has_every_term_and_no_other(dtype):
    x, keys = np.arange(1, 61).astype(dtype), np.arange(60)[::-1].copy()
    keys[50] = 99  # off its axis, and just past some slices

    @tg.jit
    def totals(x, keys, start, stop):
        return x[start:stop].sum(), x[start:stop] @ x[keys[start:stop]]

    for start, stop in np.array([(0, 0), (3, 4), (0, 16), (5, 50), (51, 60), (-9, 200), (9, 2)]):
        expected = x[start:stop].sum(), x[start:stop] @ x[keys[start:stop]]
        assert_array_equal(totals(x, keys, start, stop), expected)
    with pytest.raises(IndexError):
        totals(x, keys, np.int64(20), np.int64(51))


def test_a_loop_adds_floats_in_the_order_that_it_gives():
    x = random(500) * 10.0 ** np.arange(-10, 10).repeat(25)
    total = tg.jit(lambda x, n: tg.fori_loop(0, n, lambda i, total: total + x[i], 0.0))
    assert total(x, np.int64(500)) == np.cumsum(x)[-1]


def _rows_by_cells(control, x, keeps_the_old):
    """Long rows keep the outer loop out of the inner one's kernel."""

    def row(i, state):
        old, v, total = state[0], state[1] / 2 + x, state[2]

        def cell(j, table):
            table[i, j] = table[i, j - 1] / 2 + table[i - 1, j] + v[j]
            return table

        new = control.fori_loop(0, 7, cell, old.copy())
        return new, v, total + (old[i].sum() if keeps_the_old else new[i].sum())

    return control.fori_loop(0, 3, row, (np.stack([x, 2 * x, 3 * x]), x, x[0]))


@pytest.mark.parametrize("keeps_the_old", [False, True])
@pytest.mark.parametrize("is_mapped", [False, True])
def test_an_inner_loop_takes_over_a_table_only_if_it_is_spare(is_mapped, keeps_the_old):
    x = random((33, 5000))
    function = functools.partial(_rows_by_cells, tg, keeps_the_old=keeps_the_old)
    found = [y[-1] for y in tg.vmap(function)(x)] if is_mapped else tg.jit(function)(x[-1])
    for y, truth in zip(found, _rows_by_cells(Plain, x[-1], keeps_the_old), strict=True):
        assert_allclose(y, truth)


@pytest.mark.parametrize("dtype", ["float64", "float32", "complex64"])
@pytest.mark.parametrize("n", [16, 37])
def test_a_loop_on_one_item_works_on_whole_rows(n, dtype):
    def function(control, a):
        def step(i, a):
            a[i] += (np.roll(a[i - 1], 1) - a @ a[i] + (a[i] @ a) * abs(a[i]).max()) / (8 * n)
            return a

        return control.fori_loop(0, 5, step, a.copy())

    a = random((n, n), dtype)
    assert_allclose(tg.jit(lambda a: function(tg, a))(a), function(Plain, a), atol=1e-4)


@pytest.mark.sampled(4)
def test_the_gradient_of_a_table_that_is_filled_in_a_branch_copies_no_table():
    a, b = random(20), random(30, seed=1)
    gradient = tg.grad(loop_programs.warp)
    assert _largest_in_a_step(gradient, a, b) <= len(b)
    steps = 1e-6 * np.eye(len(a))
    slopes = [loop_programs.warp(a + h, b) - loop_programs.warp(a - h, b) for h in steps]
    assert_allclose(gradient(a, b), np.array(slopes) / 2e-6, atol=1e-6)
    mapped = tg.grad(lambda a, b: tg.vmap(loop_programs.warp)(a, b).sum())
    assert_allclose(mapped(np.stack([a] * 40), np.stack([b] * 40))[-1], gradient(a, b))
