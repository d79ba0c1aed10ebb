"""Sizes, counters and carries compute as Python's numbers do, or the call says why they cannot."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import assert_as_undecorated, interpreted, needs, sourceless

import tecgen as tg
import tecgen.numpy as tnp


def fori_loop(lower, upper, body, carry):
    for i in range(lower, upper):
        carry = body(i, carry)
    return carry


def slope(y):
    n, t = y.shape[0], tnp.arange(y.shape[0])
    return 12 * (n * (t * y).sum() - t.sum() * y.sum()) / (n * n * (n * n - 1))


def fallback(x):
    try:
        n = float(x.shape[0])
    except TypeError:
        n = 1
    return x.sum() / n


@pytest.mark.parametrize(
    ("function", "n"),
    [
        (slope, 100_000),
        (lambda x: x[1] / ((x.shape[0] - 1) * (x.shape[0] - 2) * (x.shape[0] - 3)), 3_000_000),
        (fallback, 32),
        (lambda x: x[1] * (type(x.shape[0]) is int), 1000),
    ],
)
def test_a_size_is_a_python_integer(function, n):
    assert_as_undecorated(lambda jit: jit(function)(2.0 * np.arange(n)))


@needs("cc", "ar")
def test_a_named_size_is_right_or_an_error_when_it_outgrows_64_bits(tmp_path):
    rows = [tg.Spec("n", "float64")]
    functions = {
        "slope": (slope, rows),
        "whole": (lambda x: x[0].astype(int) + x.size * x.size * x.size * x.size, rows),
        "narrow": (lambda x: x.astype("int8")[0] + x.size, rows),
    }
    tg.export(tmp_path / "sizes", functions)
    module, long = tg.load(tmp_path / "sizes"), 2.0 * np.arange(100_000)
    assert_allclose(module.slope(long), 2)
    assert (module.whole(long[:10]), repr(module.narrow(long[:10]))) == (10**4, "np.int8(10)")
    for function in (module.whole, module.narrow):
        with pytest.raises(OverflowError):
            function(long)


def swallowing(x):
    try:
        return x * (2 if x.sum() > 0 else 3)
    except TypeError:
        return x


@pytest.mark.parametrize(
    ("function", "message"), [(fallback, "size n is not known"), (swallowing, "neither true nor")]
)
def test_a_handler_cannot_hide_a_refusal(function, message):
    with pytest.raises(TypeError, match=message):
        tg.lower(sourceless(function), tg.Spec("n", "float64"))


BODIES = [
    lambda i, c: c + 2**-i,
    lambda i, c: c + 10 ** (-2 * i) + 3**i,
    lambda i, c: c + ((i > 0) + (i > 1)),
    lambda i, c: c + (i > 0) * 3 - (i > 1) + ((i > 0) & (i < 3)) + (True | (i > 2)) * 2,
    lambda i, c: c + i / 2 + (1 << i) + (-7) // (i + 1) + (-7) % (i + 1),
    lambda i, c: c + round(i * 0.5) + abs(1 - i) + ~i,
    lambda i, c: c + np.float32(0.1) * i,
    lambda i, c: c + np.uint8(200) + i,
    lambda i, c: c * np.float32(0.1) + np.float64(1),
    lambda i, c: c + np.int8(3) / (i + 200),
]


@pytest.mark.parametrize("body", BODIES)
@pytest.mark.parametrize("start", [0, False])
def test_a_counter_and_a_carry_keep_pythons_arithmetic(body, start):
    with np.errstate(over="ignore"):
        expected = np.asarray(fori_loop(0, 4, body, start))
    found = interpreted(lambda: tg.fori_loop(0, 4, body, start))()
    assert found.dtype == expected.dtype
    assert_allclose(found, expected, rtol=1e-15 if found.dtype == float else 1e-6)


@pytest.mark.parametrize(
    ("lower", "upper"), [(np.int32(0), np.int32(100_000)), (np.uint8(0), 256), (-3, np.uint64(3))]
)
def test_a_counter_is_pythons_integer_whatever_its_bounds_are(lower, upper):
    expected = sum(i * i for i in range(lower, upper))
    assert tg.fori_loop(lower, upper, lambda i, c: c + i * i, 0) == expected


@pytest.mark.parametrize(
    ("body", "start", "error"),
    [
        (lambda i, c: c * 1000, 1, OverflowError),
        (lambda i, c: c + 1, 2**63 - 3, OverflowError),
        (lambda i, c: c + (1 << (10 * i)), 0, OverflowError),
        (lambda i, c: c + 100 * i, np.int8(0), OverflowError),
        (lambda i, c: c + 5 // (i - 3), 0, ZeroDivisionError),
        (lambda i, c: c + 2 ** (3 - i), 0, ValueError),
        (lambda i, c: c + (2.0 - i) ** 0.5, 0.0, ValueError),
        (lambda i, c: c + ~(i > 1), 0, TypeError),
    ],
)
def test_what_python_would_raise_or_cannot_be_held_is_an_error_at_its_line(body, start, error):
    with pytest.raises(error, match="lambda i, c"):
        tg.fori_loop(0, 8, body, start)


def test_a_count_of_steps_needs_no_check():
    def function(x):
        state = tg.while_loop(
            lambda s: ~s[2], lambda s: (s[0] / 2, s[1] + 1, s[0] < 1), (x, 0, False)
        )
        return tg.fori_loop(0, state[1], lambda i, c: c + (2 * i + 1) * x, 0)

    assert "int32" not in tg.lower(function, np.float64(8)).expression
    assert tg.jit(function)(np.float64(8)) == 8 * 5**2


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_twelve_loops_may_each_start_from_a_python_zero(dtype):
    def nest(depth, x):
        return tg.fori_loop(0, 2, lambda _, c: c + nest(depth - 1, x), 0) if depth else x

    assert repr(tg.jit(nest)(12, np.ones((), dtype)[()])) == f"np.{dtype}(4096.0)"


@pytest.mark.parametrize(
    ("function", "mode"),
    [
        (lambda x: 1 / x, "divide"),
        (lambda x: np.log(x), "divide"),
        (lambda x: np.sqrt(x - 1), "invalid"),
        (lambda x: np.exp(1000 - 1000 * x), "over"),
    ],
)
@pytest.mark.parametrize("is_inside", [True, False])
@pytest.mark.sampled(2)
def test_errstate_raises_as_in_numpy(function, mode, is_inside):
    raising = np.errstate(**{mode: "raise"})
    compiled = tg.jit(raising(function) if is_inside else function)
    compiled(np.ones(2)), compiled(np.ones(2))
    call = compiled if is_inside else raising(compiled)
    assert_allclose(call(np.ones(2)), function(np.ones(2)))
    with pytest.raises(FloatingPointError, match="encountered in"):
        call(np.array([1.0, 0]))


def test_an_error_in_a_map_names_the_first_item_that_fails():
    def function(table, i, n):
        return table[i] + tg.fori_loop(0, n, lambda _, c: 1000 * c, 1)

    mapped, i, n = tg.vmap(function, (None, 0, 0)), np.zeros(50, int), np.ones(50, int)
    i[40] = 9
    with pytest.raises(IndexError, match="length is 3, for item 40, at"):
        mapped(np.ones(3), i, n)
    n[17] = 9
    with pytest.raises(OverflowError, match="for item 17"):
        mapped(np.ones(3), i, n)


@pytest.mark.parametrize("function", [lambda x: x.sum(), lambda x: x.prod()])
def test_an_integer_that_jax_would_wrap_is_an_error(function):
    jax = pytest.importorskip("jax")
    compiled = jax.jit(tg.jit(function))
    assert compiled(jax.numpy.full(4, 2, "int32")) == function(np.full(4, 2))
    with pytest.raises((RuntimeError, ValueError), match="does not fit in int32"):
        compiled(jax.numpy.array([2**30, 2**30, 2, 2], "int32")).block_until_ready()


@pytest.mark.parametrize("ask", [lambda p: np.finfo(p.dtype).eps, lambda p: p.itemsize])
def test_bfloat16_does_not_answer_with_the_precision_of_float32(ask):
    torch = pytest.importorskip("torch")
    with pytest.raises(TypeError, match="bfloat16 is held as float32"):
        tg.jit(lambda p: np.minimum(p, 1 - ask(p)))(torch.ones(1, dtype=torch.bfloat16))


class Logarithms(np.ndarray):
    def sum(self):
        return np.logaddexp.reduce(np.asarray(self))


@pytest.mark.parametrize("kind", [np.matrix, Logarithms])
@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_an_array_with_its_own_arithmetic_is_refused(kind):
    m = np.eye(2).view(kind)
    for call in (lambda: tg.jit(lambda a: a * a)(m), lambda: tg.jit(lambda a: a * m)(np.eye(2))):
        with pytest.raises(TypeError, match="arithmetic of its own"):
            call()
