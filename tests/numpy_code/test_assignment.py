"""Writes and views act as NumPy's do, or are refused. None is lost."""

import hypothesis
import numpy as np
import pytest
from beside_numpy import assert_acts_as_numpy, with_the_import_changed
from hypothesis import strategies as st
from support import SEED, assert_is_gradient, interpreted, random, rules

import tecgen as tg
import tecgen.numpy as tnp
from tecgen.frontend.calls.function import trace_specs
from tecgen.ir import graph


def function_of(source):
    """Statements on the 4x4 ``x``, the vector ``v`` and the indices ``i``. It returns ``x, y``."""
    scope = {"np": np}
    body = "".join(f"    {line}\n" for line in ["y = v", *source.split("; "), "return x, y"])
    exec(f"def function(x, v, i):\n{body}", scope)
    return scope["function"]


OPERANDS = random((4, 4)), random((4,)), np.array([3, -4, 3, 1])
WRITES = [
    "x[0] = v; x[1, 2] = 7; x[:, 3] = v * 2; x[-1, ::-2] = [v[0], 1]",
    "x[1:, :2] += x[:3, 2:]; x *= 2; y -= x[0]",
    "y = x[1]; y[2] = 9; x[1, 0] = 8; y += 1",
    "y = x.T[::-1]; y[0] = v; x[2][3] = 5",
    "y = x[0, 0]; y += 1; x[0, 0] = 3",
    "y = x[0, 0, ...]; y += 1",
    "y = x; y += 1; x = x + 1",
    "x[0], x[1] = x[1], x[0]; y[0], y[1] = y[1], y[0]",
    "y = x.reshape(-1); y[5] = 0; x[3] = v; x.flat[::5] = 2",
    "y = x.T.reshape(-1); y[5] = 0; x[3] = v",
    "y = x[:, ::2].reshape(-1); y[5] = 0; x[:, :2].reshape(-1)[0] = 9; x[:, 0].ravel()[1] = 9",
    "y = x.copy(); y[0] = 1; x.astype(float)[1] = 1; (+x)[2] = 1; np.array(x)[3] = 1",
    "y = np.asarray(x); y[0] = 1; np.atleast_3d(x)[1] = 2; np.squeeze(x[None])[2] = 3",
    "y = np.diagonal(x); x[1, 1] = 4; np.einsum('ii->i', x)[2:] += 1",
    "y = x * 1j; y.real = v; y[0].imag[1:] = 2; y.imag[3] += 1",
    "x[x > 0] = 0; y[y < 0] = x[0, 0]; x[v > 0] = v; x[:, v < 0] = 5",
    "x[0, v > 0] = 3; x[np.eye(4, dtype=bool)] = v",
    "x[i] = x * 2; y[i] = np.arange(4)",
    "x[i, i] = v; x[i[:2, None], [0, 2]] = 1; x[1:, i[0]] = 6",
    "y = x[i[0]]; y[1] = 4; x[i[1]][2] = 5; x[3, 0] = 6",
    "x[[0, 2]] += 1; x[i] += 1; y = x[i]; y[0] = 0",
    "np.add.at(y, i, v * 2); np.add.at(x, (i, i), 1); np.subtract.at(x, i, v)",
    "np.maximum.at(y, i, x[0]); np.minimum.at(x, (i, i), v * 3)",
    "y = np.zeros(600); np.minimum.at(y, i * 9, v)",
    "y = np.zeros(600); np.add.at(y, i * 9, v); y[i * 7] = v",
    "y = np.zeros((3, 100)); y[1, 10:90:2] = v[0]; y[:, ::-3] += v[1]; y[2, 7] = v[2]",
    "np.multiply(x, v, out=x); np.sum(x, 0, out=y); np.negative(y, y); np.matmul(x, x, out=x)",
    "np.fill_diagonal(x, v); np.copyto(y, 1, where=y > 0); x.sort(); x[0].fill(2)",
    "x.put(i, v[:2]); y = np.reshape(x, 16, copy=False); y[7] = 1",
    "np.put_along_axis(x, np.argmax(x, 1)[:, None], 0, 1)",
    "y = np.zeros(4, int); y[:] = v * 3; y[0] = 2.7; y //= 2; y[1] <<= 2",
    "y = np.zeros(4, 'float32'); y += v; y[1:] *= v[1:]",
    "y = np.eye(3); y[0] = 5; y[1, 1] += int(y[0, 1]); y[2, : len(y)] = v[: int(y.max()) // 2]",
]


@pytest.mark.parametrize("source", WRITES)
@pytest.mark.sampled(12)
def test_writes_compile_to_what_numpy_does(source):
    assert_acts_as_numpy(function_of(source), *OPERANDS)


@pytest.mark.parametrize("source", WRITES)
def test_writes_have_numpys_meaning_and_a_gradient(source):
    assert_acts_as_numpy(function_of(source), *OPERANDS, run=interpreted)

    def loss(x, v):
        results = with_the_import_changed(function_of(source))(
            x + 0, v + 0, tnp.asarray(OPERANDS[2])
        )
        return sum((y * random(y.shape, "complex128")).real.sum() for y in results)

    if "float32" not in source:
        gradients = interpreted(tg.grad(loss, (0, 1)))(*OPERANDS[:2])
        assert_is_gradient(gradients, interpreted(loss), OPERANDS[:2])


_ITEMS = st.sampled_from(
    [
        0,
        -1,
        1,
        None,
        *(slice(*s) for s in [(None,), (1, None), (None, None, -1), (0, None, 2), (2,)]),
    ]
)
_STEPS = st.tuples(
    st.sampled_from(["view", "view", "turn", "flatten", "copy", "set", "set", "add", "move"]),
    st.integers(0, 9),
    st.lists(_ITEMS, max_size=3).map(tuple),
)


@hypothesis.seed(SEED)
@hypothesis.settings(max_examples=300, deadline=None, database=None)
@hypothesis.given(st.sampled_from([(3, 4), (2, 3, 4), (3, 40)]), st.lists(_STEPS, max_size=12))
def test_any_sequence_of_views_and_writes(shape, steps):
    def function(x):
        made = [x]
        for number, (action, which, key) in enumerate(steps):
            y = made[which % len(made)]
            try:
                part = y[(*key, ...)]
            except IndexError:
                continue
            if action == "set":
                part[...] = number
            elif action == "add":
                part += x.sum()
            elif action == "move":
                part[...] = np.flip(part) * 2
            else:
                new = {
                    "view": lambda p: p,
                    "turn": np.transpose,
                    "flatten": lambda p: p.reshape(-1),
                }
                made.append(new.get(action, lambda p: p.copy())(part))
        return made

    try:
        assert_acts_as_numpy(function, random(shape), run=interpreted)
    except TypeError as error:
        hypothesis.assume("depends on NumPy's memory layout" not in str(error))
        raise


def test_a_write_that_may_or_may_not_be_shared_is_refused():
    def function(x):
        source = x.T + 1
        source.reshape(-1)[1] = 0
        return source

    with pytest.raises(TypeError, match=r"view or a copy(.|\n)*source.reshape\(-1\)\[1\] = 0"):
        tg.jit(function)(OPERANDS[0])


@pytest.mark.parametrize("view", ["np.broadcast_to(v, (2, 4))", "np.diag(x)", "x.imag"])
def test_a_write_to_a_read_only_view_is_refused(view):
    with pytest.raises(TypeError, match="read-only"):
        tg.jit(function_of(f"{view}[0] = 1"))(*OPERANDS)


def test_an_inner_jitted_function_changes_its_argument():
    inner, (x, *rest) = tg.jit(function_of("x[0] = 0")), OPERANDS
    assert not tg.jit(lambda *xs: (inner(*xs)[0], xs[0])[1])(x.copy(), *rest)[0].any()


@pytest.mark.parametrize(("other", "error"), [(np.ones((3, 2)), ValueError), (1j, TypeError)])
def test_an_update_that_does_not_fit_is_refused(other, error):
    with pytest.raises(error, match="cannot be written into float32"):
        tg.jit(lambda x: x.__iadd__(other))(np.ones(2, "float32"))


def chain_of(count):
    def function(x):
        y = tnp.zeros((len(x), count))
        for n in range(count):
            y[:, n] = y[:, n - 1] * 0.5 + x[:, n % 7]
        return tnp.stack([y[:, n] * x[:, 0] for n in range(count)], -1)

    return function


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: tg.grad(lambda x: f(x).sum())])
def test_a_program_grows_as_its_assignments_do(wrap):
    def size(count):
        program = trace_specs(wrap(chain_of(count)), [np.ones((99, 7))]).program
        return sum(len(x.parts) for step in program.all_steps for x in graph.expressions(step))

    assert size(200) <= 4.2 * size(50)


def test_assignments_and_stacks_stay_in_lanes():
    x = random((99, 7))
    assert rules(chain_of(30), x, target="cpu:x86-64-v3") == ["ItemPerLane"]
    np.testing.assert_array_equal(tg.jit(chain_of(30))(x), chain_of(30)(x))


def test_an_array_of_numpys_own_is_written_by_numpy():
    def function(x):
        weights = np.ones((2, 2))
        tnp.fill_diagonal(weights, 0)
        return weights @ x

    assert tg.jit(function)(np.array([1.0, 2])).tolist() == [2, 1]
