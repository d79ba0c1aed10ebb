import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import assert_as_undecorated, assert_close, random

import tecgen as tg
from tecgen.numpy import vectorizing


def gap(a, b):
    return a - b if a > b else math.sqrt(b - a)


def distance(a, b, power=2):
    return np.sum(abs(a - b) ** power) ** (1 / power)


def spread(x, scale):
    return x.min() * scale, x - x.mean()


CALLS = {
    "numbers broadcast": (gap, None, (random((3, 1)), random(4)), {}),
    "a Python float widens": (gap, None, (random(5, "float32"), 0.25), {}),
    "float32 is computed in float64": (lambda x: (x + 1e9) - 1e9, None, (np.float32([1, 3]),), {}),
    "bytes do not wrap": (lambda x: x * 100 // 200, None, (np.uint8([0, 250]),), {}),
    "lists and a keyword": (gap, None, ([[1.0], [2]],), {"b": [0.5, 3]}),
    "no array": (gap, None, (1.0, 5.0), {}),
    "rows broadcast": (distance, "(n),(n)->()", (random((4, 1, 3)), random((5, 3))), {}),
    "a shared row": (distance, "(n),(n)->()", (random((2, 3, 6)).T, random(2)), {}),
    "one item": (distance, "(n),(n)->()", (random(3), random(3, seed=1)), {}),
    "two results": (spread, "(n),()->(),(n)", (random((2, 3, 4), "float32"),), {"scale": 2.0}),
}


@pytest.mark.parametrize("case", CALLS)
@pytest.mark.parametrize("within", ["a call", "jit", "the interpreter"])
def test_it_gives_what_numpys_vectorize_gives(case, within):
    function, signature, args, kwargs = CALLS[case]

    def run(vectorize):
        made = vectorize(function, signature=signature)
        if vectorize is np.vectorize or within == "a call":
            return made(*args, **kwargs)
        if within == "jit":
            return tg.jit(lambda first: made(first, *args[1:], **kwargs))(np.asarray(args[0]))
        with tg.interpreted():
            return made(*args, **kwargs)

    assert_as_undecorated(lambda way: run(tg.vectorize if way is tg.jit else np.vectorize))


def test_numpys_own_keeps_its_otypes_in_a_compiled_function():
    wide = np.vectorize(lambda x: x * 100, otypes=[int])
    assert tg.jit(lambda x: wide(x))(np.uint8([2, 250])).tolist() == [200, 25_000]


def test_a_shared_argument_may_have_been_written_before():
    @tg.jit
    def lengths(a):
        origin = a[0].copy()
        origin[0] = 0
        return tg.vectorize(distance, "(n),(n)->()")(a, origin)

    assert lengths(np.array([[3.0, 0], [3, 4]])).tolist() == [3, 5]


def test_every_shape_of_batch_shares_one_kernel():
    made = tg.vectorize(signature="(n),(n)->()")(distance)
    b = random(7)
    made(random((4, 5, 7)), b, power=3)
    compiles = tg.cache_info().compiles
    for lead in [(1, 1), (100,), (2, 3, 50), (0, 4)]:
        a = random((*lead, 7))
        assert_close(made(a, b, power=3), np.linalg.norm(a - b, 3, axis=-1))
    assert tg.cache_info().compiles == compiles


def test_a_large_argument_is_not_repeated(monkeypatch):
    monkeypatch.setattr(vectorizing, "_MAX_REPEATED_BYTES", 0)
    monkeypatch.setattr(np, "broadcast_to", _only_for_integers(np.broadcast_to))
    a, b = random((40, 1, 3)), random((50, 3))
    assert_close(tg.vectorize(distance, "(n),(n)->()")(a, b), np.linalg.norm(a - b, axis=-1))


def _only_for_integers(function):
    return lambda x, *args, **kwargs: (
        function(x, *args, **kwargs) if x.dtype.kind != "f" else pytest.fail("it was repeated")
    )


def test_it_has_a_gradient_and_pickles():
    made = pickle.loads(pickle.dumps(tg.vectorize(distance, "(n),(n)->()")))
    a, b = random((2, 5, 3)), random(3)
    expected = (a - b) / np.linalg.norm(a - b, axis=-1, keepdims=True)
    assert_close(tg.grad(lambda a: made(a, b).sum())(a), expected)


def test_it_reads_what_it_closes_over_on_each_call():
    offset = np.zeros(())
    made = tg.vectorize(lambda x: x + offset)
    made(np.ones(3))
    offset += 5
    assert_array_equal(made(np.ones(3)), [6, 6, 6])


@pytest.mark.sampled(6)
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("framework", ["torch", "torch.compile", "jax"])
def test_a_frameworks_gradient_passes_through_it(framework):
    library = pytest.importorskip(framework.partition(".")[0])
    made, a = tg.vectorize(distance, "(n),(n)->()"), np.float32([[[3, 4]], [[0, 2]]])
    if framework == "jax":
        slopes = library.jit(library.grad(lambda a: made(a, 0 * a[0]).sum()))(a)
    else:
        if framework == "torch.compile":
            made = library.compile(lambda *x, f=made: f(*x), backend="aot_eager", fullgraph=True)
        tensor = library.tensor(a, requires_grad=True)
        made(tensor, library.zeros(2)).sum().backward()
        slopes = tensor.grad
    assert_close(np.asarray(slopes), [[[0.6, 0.8]], [[0, 1]]])


def scaled(x):
    x *= 2
    return x


@pytest.mark.parametrize(
    ("function", "signature", "shapes", "error", "message"),
    [
        (distance, "n,n->", [], ValueError, "is not a signature"),
        (distance, "(n),(n)->()", [(4, 3)], TypeError, "is for 2 arrays, but the call has 1"),
        (distance, "(n),(n)->()", [(4, 3), (2,)], ValueError, "n is 2 long in b, but was 3"),
        (distance, "(n),(n)->()", [(4, 3), (5, 3)], ValueError, "do not broadcast"),
        (distance, "(m,n),(n)->()", [(3,), (3,)], ValueError, "too few axes for \\(m,n\\)"),
        (spread, "(n),()->()", [(4, 3), ()], ValueError, "is for 1 results, but .* returns 2"),
        (np.cumsum, "(n)->()", [(4, 3)], ValueError, r"returns float64\[3\], where \(\) is"),
        (scaled, "(n)->(n)", [(4, 3)], ValueError, "x is read-only"),
        (lambda x: None, None, [(4,)], TypeError, "must return numbers or arrays"),
    ],
)
def test_a_mistake_is_named(function, signature, shapes, error, message):
    with pytest.raises(error, match=message):
        tg.vectorize(function, signature)(*map(np.ones, shapes))
