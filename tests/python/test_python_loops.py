"""``for`` and ``while``: what they carry, how they end, and when they are compiled."""

import collections
import itertools
import math
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import loops_in, same, same_for_each
from support import random

import tecgen as tg

ROWS, TABLE = random((9, 24)), random(24, seed=1)
COMPILED, UNROLLED = [], []


def compiled(function):
    COMPILED.append(function)
    return function


def unrolled(function):
    UNROLLED.append(function)
    return function


@compiled
def an_integer_that_becomes_a_float(x):
    total = count = 0
    for value in x:
        total += value
        count += value > 0
    return total, count


@compiled
def break_continue_and_else(x):
    total = 0.0
    for i, value in enumerate(x, 1):
        if value < -1:
            continue
        if value > 1.8:
            break
        total += i * value
    else:
        total = -total
    return total, i


@compiled
def a_return_from_two_loops(x):
    for i in range(len(x)):
        j = i
        while True:
            if x[i] * x[j] > 3:
                return i, j
            j += 1
            if j == len(x):
                break
        x[i] = 0
    return -1, -1


@compiled
def a_break_in_an_else(x):
    for i in range(12):
        for j in range(12):
            if x[i] + x[12 + j] > 2:
                break
        else:
            break
    return i, j


@compiled
def bounds_and_steps_from_data(x):
    a, step, total = int(abs(x[0]) * 5), (-2 if x[1] > 0 else 3), 0
    for i in range(a, 20 if step > 0 else -1, step):
        total = total * 2 + i
    for i in reversed(range(a, 12)):
        total -= i
    return total


@compiled
def zips_and_real_arrays(x):
    total = 0.0
    for n, (a, b) in enumerate(zip(x[2:], reversed(TABLE), strict=False)):
        total += a * b * TABLE[n]
    return total


@compiled
def products_of_ranges(x):
    out = np.empty((4, 6))
    for i, j in np.ndindex(4, 6):
        out[i, j] = x[i] - j
    for i, j in itertools.product(range(4), range(1, 6, 2)):
        out[i, j] *= 2
    return out


@compiled
def a_count_without_end(x):
    for n in itertools.count(1):
        if abs(x[0]) * 0.9**n < 0.01:
            return n


@compiled
def rows_are_views(x):
    for row in x.reshape(12, 2):
        row[0] += row[1]


def _sweeps(u, count):
    new = np.zeros(len(u))
    for _ in range(count):
        new[1:-1] = (u[2:] + u[:-2]) / 2
        u, new = new, u
    u[0] = 9
    return u.sum() - new.sum()


@compiled
def two_arrays_that_swap(x):
    return _sweeps(x, 20), _sweeps(x, 21), _sweeps(x, 5 + int(abs(x[5]) * 1000) % 7)


@compiled
def three_arrays_that_rotate(x):
    old, now, new = x.copy(), x, np.zeros(24)
    while abs(now[3]) > 0.05:
        new[:] = (now - old / 4) / 2
        old, now, new = now, new, old
    return old + 2 * now + 3 * new


@compiled
def a_name_that_may_still_be_the_argument(x):
    y = x
    while y[0] > 0.1:
        y = y / 2
    y[1] = 5
    return y.copy()


@compiled
def a_first_step_that_writes_the_argument(x):
    for _ in range(20):
        x /= np.linalg.norm(x)
        x = np.roll(x, 1) + x
    return x


@compiled
def a_fresh_row_in_each_step(x):
    above = np.zeros(12)
    for i in range(12):
        row = np.zeros(12)
        for j in range(1, 12):
            row[j] = max(row[j - 1], above[j], above[j - 1] + x[i] * x[12 + j])
        above = row
    return above


@compiled
def a_first_value_of_another_shape(x):
    total, last = 0, None
    for row in x.reshape(12, 2):
        total = total + row * (1 if last is None else last)
        last = row[0]
    return total


@compiled
def a_dtype_that_changes_after_one_step(x):
    n = (abs(x[0]) * 9).astype(np.uint8)
    for _ in range(10):
        n = (n - np.uint8(200)) * 0.5
    return n


@compiled
def objects_tuples_and_lists(x):
    state, pair, own = SimpleNamespace(n=0), (0, 1.0), [0.0, 0.0]
    for value in x:
        state.n += 1
        pair = pair[1], pair[0] + value
        own = [own[1] + 1, value]
    return state.n, pair, own


@compiled
def lists_that_are_stacked(x):
    sums, pairs, rows = [0.0], [], []
    for i in range(len(x)):
        sums.append(sums[-1] + x[i])
        pairs.append((i, x[i]))
        rows.append(x[:2] * i)
    sums.append(1)
    return np.array(sums), np.array(pairs), np.stack(rows, 1), len(rows), rows[3]


@compiled
def comprehensions(x):
    squares = np.array([x[i] ** 2 for i in range(len(x))])
    own = sum(a * b for a, b in zip(x, squares, strict=True) if a > 0)
    return own, max(abs(a) for a in x), any(a > 2 for a in x), all(a < 2 for a in x)


@compiled
def a_long_loop_of_numbers_alone(x):
    total = 0
    for n in range(100_000):
        total = (total * 31 + n) % 1_000_003
    return x[0] + total


@compiled
def a_loop_in_a_branch(x):
    out, total = np.ones(300), 1.0
    if x[0] > 0.5:
        for i in range(24):
            out[i * 7] += x[i]
            x[0] += 1
            total += x[i]
    return out, total


@compiled
def a_while_that_starts_with_known_values(x):
    t, error, y = 0, math.inf, x[0]
    while t < 100:
        t, y = t + 1, math.cos(y)
    while error > 1e-9:
        error, y = abs(y), y / 3
    return t, y


@compiled
def a_stack_and_a_queue(x):
    seen, stack, total = np.zeros(24, bool), [(0, 0)], 0
    while stack:
        n, depth = stack.pop()
        seen[n], total = True, total + depth
        for m in (n + 1, n + 5):
            if m < 24 and x[m] > -0.5 and not seen[m]:
                stack.append((m, depth + 0.5))
    queue = collections.deque([3])
    while len(queue) < 9 and queue:
        n = queue.popleft()
        total += x[n % 24]
        if x[n % 24] > -1 and n < 60:
            queue.extend([n + 2, n + 7])
    return total + 0.0, len(queue)


@compiled
def lists_of_what_passes_a_test(x):
    positive, peaks = [v for v in x if v > 0], [0]
    for i in range(1, 23):
        if x[i - 1] < x[i] > x[i + 1]:
            peaks.append(i)
    for i in peaks:
        if i % 5 == 1:
            peaks.append(i + 1)
    peaks[0] = 2
    return np.mean(positive), sum(peaks), max(positive), peaks[-1], 7 in peaks, len(peaks)


@compiled
def a_frontier(x):
    level, count = [0], 0
    while level:
        following = []
        for n in level:
            for m in (2 * n + 1, 2 * n + 2):
                if m < 24 and x[m] > -1:
                    following.append(m)
        level, count = following, count + len(following)
    return count


@unrolled
def an_object_from_the_last_step(x):
    for i in range(12):
        box = SimpleNamespace(own=np.zeros(2))
        box.own[0] = x[i]
    return box.own


@unrolled
def a_counter_that_indexes_a_list(x):
    functions, total = [np.sin, np.cos] * 6, 0.0
    for i in range(12):
        total += functions[i](x[i])
    return total


@unrolled
def a_count_that_becomes_a_shape(x):
    n = 0
    for i in range(12):
        x[i] += 1
        n += 2
    return np.zeros(n) + x


@unrolled
def a_list_that_is_read(x):
    found = [1.0, 1.0]
    for i in range(12):
        found.append(found[-2] * x[i] + len(found))
    return np.array(found)


@unrolled
def one_array_appended_many_times(x):
    found = []
    for _ in range(10):
        x += 1
        found.append(x)
    return np.array(found)


@unrolled
def a_second_name_for_a_row_that_is_written(x):
    table, above = x.reshape(12, 2), np.zeros(2)
    for i in range(12):
        table[i - 1] += 1
        table[i] += above
        above = table[i]


@unrolled
def an_iterator_with_a_name(x):
    numbers, total = iter(range(99)), 0.0
    for i in range(12):
        total += x[i] * next(numbers)
    return total + next(numbers)


@unrolled
def a_short_loop(x):
    return sum(x[i] * x[i + 1] for i in range(3))


@pytest.mark.parametrize("function", COMPILED)
def test_a_long_loop_is_compiled(function):
    same_for_each(function, ROWS)
    assert loops_in(function, ROWS[0])[0]


@pytest.mark.parametrize("function", UNROLLED)
def test_a_loop_is_unrolled_if_it_is_short_or_needs_its_values(function):
    same_for_each(function, ROWS)
    assert not loops_in(function, ROWS[0])[0]


def test_a_program_does_not_grow_with_its_steps():
    def smoothed(u, count):
        history = []
        for _ in range(count):
            u[1:-1] = (u[2:] + u[:-2]) / 2
            history.append(u[1])
        return np.array(history)

    assert loops_in(smoothed, TABLE, 20) == loops_in(smoothed, TABLE, 60_000)
    same(smoothed, TABLE, 200)


def test_deep_nests_are_traced_in_little_more_than_linear_work():
    def nest(x, depth):
        total = 0
        for i in range(9):
            total += nest(x, depth - 1) if depth else x[i]
        return total

    assert_allclose(tg.jit(nest)(TABLE, 5), 9**5 * TABLE[:9].sum())


def test_state_outside_changes_in_every_step_of_every_call():
    calls = [0]

    @tg.jit
    def counting(x):
        for i in range(12):
            calls[0] += 1
            x = x + i
        return x

    assert [counting(np.float64(n)) for n in range(2)] == [66, 67]
    assert calls == [24]


def test_a_loop_over_a_size_that_comes_at_run_time(tmp_path):
    def positives(x):
        count = 0
        for i in range(1, len(x)):
            count += x[i] > x[i - 1]
        return count

    tg.export(tmp_path / "m", {"f": (positives, [tg.Spec("n", "float64")])})
    for n in (0, 1, 24):
        assert tg.load(tmp_path / "m").f(TABLE[:n]) == positives(TABLE[:n])


@pytest.mark.parametrize("transform", [tg.grad, tg.jacfwd])
def test_the_gradient_is_that_of_the_steps_that_ran(transform):
    def product_until_negative(x):
        product = 1.0
        for value in x:
            if value < 0:
                break
            product *= value
        return product

    x = np.array([[2, 3, -1] + [5.0] * 9, [-1.0] * 12])
    assert_array_equal(
        tg.vmap(transform(product_until_negative))(x)[:, :4], [[3, 2, 0, 0], [0] * 4]
    )


def test_an_item_that_raises_holds_up_no_loop():
    def halvings(n):
        assert n > 0, "it must be positive"
        count = 0
        while n != 1:
            n, count = n // 2, count + 1
        return count

    with pytest.raises(AssertionError, match=r"(?s)must be positive.*item 1"):
        tg.vmap(halvings)(np.array([8, -1, 0]))


def test_a_list_that_outgrows_its_room_is_an_error():
    def counted_down(n):
        found = []
        while n > 0:
            found.append(n := n - 1)
        return len(found)

    assert tg.jit(counted_down)(np.int64(4096)) == 4096
    with pytest.raises(ValueError, match="room for 4096 items"):
        tg.jit(counted_down)(np.int64(4097))


def growing(x):
    while x.sum() < 100:
        x = np.concatenate([x, x])
    return x.sum()


def collecting(x):
    found = []
    while x[0] > 0:
        x[0] -= 1
        found.append(x[0])
    return found


@pytest.mark.parametrize(
    ("function", "message"), [(growing, "for some data"), (collecting, "the length of this list")]
)
def test_what_no_loop_can_carry_is_a_type_error(function, message):
    # A result is blamed on the caller's line, which on the mock GPU is in routing.py.
    with pytest.raises(TypeError, match=rf"(?s){message}.*(test_python_loops|routing).py:\d+"):
        tg.jit(function)(np.ones(2))


def test_a_variable_may_start_as_a_view_of_an_array_that_the_loop_writes():
    def function(x, n):
        y = x[:3]
        for i in range(n):
            y = y + 1
            x[i] = 7
        return y

    same(function, np.arange(20.0), np.int64(9))


def test_a_nest_carries_only_what_it_writes():
    def function(x):
        wide = np.empty((22, 22, 4))
        for i in range(22):
            for j in range(22):
                wide[i, j] = x[i, j]
        shifted, out = np.maximum(wide + 1, 0), np.empty((11, 11, 4))
        for i in range(11):
            for j in range(11):
                out[i, j] = shifted[i, j]
        return out

    (x := np.arange(484.0).reshape(22, 22)).flags.writeable = False
    assert np.array_equal(tg.jit(function)(x), function(x))
    assert loops_in(function, x)[0] == 4


def test_a_loop_that_reads_no_argument_still_runs_in_the_kernel():
    def function():
        x = np.ones(8)
        for _ in range(10**6):
            x = np.sqrt(x + np.arange(8))
        x[x > 2] = 0
        return x if x.sum() > 1 else -x

    fixed_point = 0.5 + np.sqrt(np.arange(8) + 0.25)
    assert np.allclose(tg.jit(function)()[[0, 1, 3]], [*fixed_point[:2], 0])
