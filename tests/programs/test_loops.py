import dataclasses
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import definite, interpreted, python, random

import tecgen as tg
import tecgen.numpy as tnp

X = random((40, 3))


def halved(x):
    return tg.while_loop(lambda s: s[0] >= 1, lambda s: (s[0] / 2, s[1] + 1), (x, 0))


@pytest.mark.parametrize("run", [tg.jit, interpreted])
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("shape", [(5,), (40, 3), (3, 2000), (1, 2), (0, 3)])
@pytest.mark.sampled(8)
def test_scan_gives_running_sums(shape, reverse, run):
    xs, order = random(shape), slice(None, None, -1 if reverse else 1)
    total, sums = run(
        lambda xs: tg.scan(lambda c, x: (c + x, c + x), np.zeros(shape[1:]), xs, reverse=reverse)
    )(xs)
    assert_allclose(total, xs.sum(0))
    assert_allclose(sums, np.cumsum(xs[order], 0)[order])


@pytest.mark.parametrize("length", [3, 5000])
def test_carries_may_change_places(length):
    x, y = random((length,)), random((length,), seed=1)
    last = tg.jit(lambda x, y: tg.fori_loop(0, 3, lambda _, c: (c[1], c[0], c[0][::-1]), (x, y, y)))
    assert_array_equal(last(x, y), [y, x, x[::-1]])


def test_a_body_is_compiled_once_for_any_number_of_steps():
    @tg.vmap
    def total(xs):
        return tg.scan(lambda c, x: (c * 0.5 + x, None), 0.0, xs)[0]

    total(np.ones((9, 100)))
    compiles = tg.cache_info().compiles
    assert_allclose(total(np.ones((9, 100_000))), 2)
    assert tg.cache_info().compiles == compiles


def test_a_python_number_takes_the_dtype_that_the_body_gives_it():
    xs = np.float32([1, 2, 3])
    carry, _ = tg.scan(lambda c, x: ((c[0] + x, c[1] + 1, c[2] / 2), None), (0, 0, 1), xs)
    assert [(x.dtype, x) for x in carry] == [("float32", 6), ("int64", 3), ("float64", 1 / 8)]
    assert tg.fori_loop(0, 3, lambda i, x: x * (i + 0.5), np.float32(8)).dtype == "float32"


def test_a_counter_and_a_carry_go_on_promoting_like_numbers():
    def scaled(x):
        return x * tg.fori_loop(
            0, 3, body_fun=lambda i, c: c + (i > 0) * 0.5 + (i & 1), init_val=0.0
        )

    assert repr(tg.jit(scaled)(np.float32(2))) == "np.float32(4.0)"
    with pytest.raises(ValueError, match="300 does not fit in uint8"):
        tg.scan(lambda c, x: (c + x, None), 300, np.uint8([1]))


def test_a_call_on_arrays_sees_a_write_to_one_that_it_closes_over():
    gain = np.ones(2)

    def step(_, x):
        return x * gain

    assert tg.fori_loop(0, 2, step, np.ones(2)).tolist() == [1, 1]
    gain[0] = 3
    assert tg.fori_loop(0, 2, step, np.ones(2)).tolist() == [9, 1]


def test_each_branch_gets_operands_of_its_own():
    counter = dataclasses.make_dataclass("Counter", ["count"])

    def bumped(own):
        own.count += 1
        return own

    assert tg.jit(lambda p: tg.cond(p, bumped, lambda own: own, counter(0)))(np.False_).count == 0


class Pair(NamedTuple):
    low: object
    high: object


@dataclasses.dataclass(frozen=True)
class State:
    pair: Pair
    rest: dict
    name: str = "fibonacci"


def test_a_carry_is_a_tree():
    def step(_, state):
        low, high = state.pair
        return State(Pair(high, low + high), {"seen": [state.rest["seen"][0] + low], "no": None})

    last = tg.fori_loop(0, 10, step, State(Pair(0, 1), {"no": None, "seen": [0]}))
    assert last == State(Pair(55, 89), {"no": None, "seen": [88]})


def test_bounds_may_be_tensors_and_differ_from_item_to_item():
    sums = tg.vmap(lambda a, b: tg.fori_loop(a, b, lambda i, c: c + i, 0))
    assert sums(np.int32([0, 3, 5]), np.int32([5, 5, 2])).tolist() == [10, 7, 0]


def test_the_counter_indexes_and_assigns():
    def squares(x):
        def step(i, out):
            out[i] = x[i] ** 2
            return out

        return tg.fori_loop(0, 3, step, tnp.zeros(3))

    assert_array_equal(tg.vmap(squares)(X), X**2)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("is_mapped", [False, True])
@pytest.mark.sampled(8)
def test_a_row_is_written_in_place(is_mapped, axis):
    """With a copy in each step, this would take hours."""

    def sums(x):
        def step(i, out):
            rows = out.swapaxes(0, axis)
            rows[i + 1] = rows[i] + x[i]
            return out

        shape = (len(x) + 1, 2)[:: -1 if axis else 1]
        return tg.fori_loop(0, len(x), step, tnp.zeros(shape)).swapaxes(0, axis)[1:]

    x = random((3, 300_000, 2), "int64").astype(float)[: 3 if is_mapped else 1]
    assert_array_equal(tg.vmap(sums)(x) if is_mapped else [tg.jit(sums)(x[0])], np.cumsum(x, 1))


def test_each_item_stops_by_itself():
    values, steps = tg.vmap(halved)(np.array([0.5, 8, np.nan]))
    assert_array_equal(values, [0.5, 0.5, np.nan])
    assert steps.tolist() == [0, 4, 0]


def test_an_item_that_has_stopped_holds_up_no_inner_loop():
    def doublings(x):  # the inner loop would never end for x <= 0
        def step(state):
            return state[0] - 1, state[1] + tg.while_loop(
                lambda y: y < 4, lambda y: 2 * y, state[0]
            )

        once = tg.cond(x > 0, lambda: step((x, 0.0))[1], lambda: 0.0)
        return tg.while_loop(lambda state: state[0] > 0, step, (x, once))[1]

    assert tg.vmap(doublings)(np.array([0.0, 1, 3])).tolist() == [0, 8, 20]


def newton(a):
    """The square root of a matrix, in more steps the further it is from 1."""

    def step(state):
        root = (state[0] + np.linalg.solve(state[0], a)) / 2
        return root, abs(root @ root - a).max() / abs(a).max(), state[2] + 1

    return tg.while_loop(lambda state: state[1] > 1e-9, step, (np.eye(4), 1.0, 0))


def test_no_bit_depends_on_a_neighbour_or_on_the_lane():
    matrices = (definite((1500, 4, 4)) + 30 * np.eye(4)) * 10.0 ** random((1500, 1, 1), "int64")
    matrices[::7] = np.nan
    roots, _, steps = (run := tg.vmap(newton))(matrices)
    assert len(set(steps.tolist())) > 5
    assert_allclose(roots @ roots, matrices, rtol=1e-6)
    order = np.random.default_rng(0).permutation(1500)[:777]
    assert_array_equal(run(matrices[order])[0], roots[order])
    assert_array_equal(run(matrices[1:2])[0], roots[1:2])


def test_a_branch_that_is_not_taken_raises_no_index_error():
    def guarded(table, i):
        return tg.cond(i < 3, lambda: np.linalg.inv(np.diag(table[i]))[0, 0], lambda: -1.0)

    table = np.arange(1.0, 7).reshape(3, 2)
    assert tg.vmap(guarded, (None, 0))(table, np.array([7, 0])).tolist() == [-1, 1]
    assert tg.jit(guarded)(table, np.int64(7)) == -1
    with pytest.raises(IndexError):
        tg.jit(guarded)(table, np.int64(-7))


def test_an_index_is_checked_in_the_steps_that_run_and_no_others():
    def first_negative(x):
        return tg.while_loop(lambda s: s[1] >= 0, lambda s: (s[0] + 1, x[s[0]]), (0, 0.0))[0] - 1

    find = tg.vmap(first_negative)
    assert find(np.array([[1.0, 1, -1], [-1, 1, 1]])).tolist() == [2, 0]
    with pytest.raises(IndexError, match=r"test_loops.py:\d+"):
        find(np.array([[1.0, 1, 1], [-1, 1, 1]]))


def test_a_loop_that_mixes_its_items():
    def centred(x):
        return tg.while_loop(lambda x: abs(x.mean()) > 1e-3, lambda x: x - x.mean(0) / 2, x)

    expected = X + 5
    while abs(expected.mean()) > 1e-3:
        expected = expected - expected.mean(0) / 2
    assert_allclose(tg.jit(centred)(X + 5), expected)


def test_a_mapped_loop_with_large_matrices():
    a, x = definite((2, 110, 110)), random((2, 110))
    iterate = tg.vmap(lambda a, x: tg.scan(lambda x, _: (tg.solve(a, x),) * 2, x, length=3)[1])
    powers = np.stack([np.linalg.matrix_power(a, -n) for n in (1, 2, 3)], 1)
    assert_allclose(iterate(a, x), (powers @ x[:, None, :, None])[..., 0], atol=1e-12)


def escaping(x):
    kept = []
    tg.scan(lambda c, _: (kept.append(c["x"] * 2) or c, None), {"x": x}, length=2)
    return kept[0]


def writing_outside(x):
    def step(_, c):
        x[0] += 1
        return c

    return tg.fori_loop(0, 2, step, 0)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (
            lambda x: tg.while_loop(lambda c: True, lambda c: {"x": c["x"][1:]}, {"x": x}),
            ValueError,
            r"carry\['x'\] enters the body as float64\[3\], but leaves it as float64\[2\]",
        ),
        (
            lambda x: tg.fori_loop(0, 2, lambda i, c: [c[0] > 0], [x]),
            TypeError,
            r"carry\[0\].*bool",
        ),
        (lambda x: tg.scan(lambda c, _: ((c, c), 0), x, x), TypeError, "it is a tuple of 2"),
        (lambda x: tg.scan(lambda c, _: c, x, x), TypeError, r"must return \(carry, y\)"),
        (lambda x: tg.scan(None, x, x), TypeError, "f must be a function"),
        (lambda x: tg.scan(np.add, x, (x, x[1:])), ValueError, r"xs\[0\] has 3, but xs\[1\] has 2"),
        (lambda x: tg.scan(np.add, x, x, length=2), ValueError, "length is 2, but xs has 3"),
        (lambda x: tg.scan(np.add, x), ValueError, "Give xs or length"),
        (lambda x: tg.scan(np.add, x, x[0]), ValueError, "xs has no axis"),
        (lambda x: tg.fori_loop(0, x[0], np.add, x), TypeError, "upper must be one integer"),
        (lambda x: tg.while_loop(lambda c: c > 0, np.sin, x), ValueError, "one truth value"),
        (lambda x: tg.cond(x[0] > 0, lambda: x, lambda: x[1:]), ValueError, "from false_fun"),
        (lambda x: tg.cond(x[0] > 0, lambda: (x,), lambda: x), TypeError, "a tuple of 1"),
        (escaping, TypeError, "a tensor escaped the function that made it"),
        (writing_outside, TypeError, "writes to a tensor from outside"),
    ],
)
def test_a_mistake_names_the_leaf_and_the_line(function, error, message):
    with pytest.raises(error, match=rf"(?s){message}.*test_loops.py:\d+"):
        tg.jit(function)(X[0])


@pytest.mark.parametrize("use", [lambda x: x + 1, float, tg.sum, np.sin, tg.jit(lambda x: x)])
def test_a_tensor_that_outlives_a_call_on_arrays_is_named(use):
    kept = []
    with pytest.raises(TypeError, match="a tensor escaped"):
        tg.scan(lambda c, x: (kept.append(x) or c + x, None), 0.0, X[0])
    with pytest.raises(TypeError, match="xs of a scan escaped"):
        use(kept[0])


def test_ctrl_c_ends_a_loop_that_never_stops():
    script = """
        import os, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def spin(x):
            return tg.while_loop(lambda x: x != 0, lambda x: x - 1, x)
        def mixing(x):
            return tg.while_loop(lambda x: x.sum() != 0, lambda x: x - 1, x)
        for run, shape in [(tg.jit(spin), ()), (tg.vmap(spin), 10**6), (tg.jit(mixing), 5000)]:
            x = np.full(shape, 3.0)
            assert not run(x).any()
            for place in (0, -1, x.size // 12):  # whichever thread gets it
                x.flat[place] = np.nan
                threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
                try:
                    run(x)
                except KeyboardInterrupt:
                    x.flat[place] = 3
                    print(int(run(x).sum()), end="")
    """
    assert python(script, TECGEN_NUM_THREADS=2) == "0" * 9


def test_a_body_may_end_in_a_matrix_with_an_axis_of_one():
    a, b = np.stack([2 * np.eye(2)] * 3), np.full((2, 1), 8.0)
    last, inverses = tg.scan(lambda x, a: (tg.solve(a, x), tg.inv(x[:1])), b, a)
    assert last.tolist() == [[1], [1]] and inverses.tolist() == [[[1 / 8]], [[1 / 4]], [[1 / 2]]]
