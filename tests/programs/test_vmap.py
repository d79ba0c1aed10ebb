import functools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import definite, random

import tecgen as tg

A = random((3, 3))


def test_axes_in_and_out():
    x, y = random((3, 5)), random((5, 3))
    found = tg.vmap(lambda a, b, c: (a * b + c, c), (1, -2, None), (-1, None))(x, y, A[0])
    assert_allclose(found[0], x * y.T + A[0][:, None])
    assert_array_equal(found[1], A[0])


def test_keywords_are_mapped_and_constant_results_repeated():
    found = tg.vmap(lambda x, *, by: {"scaled": x * by, "one": 1})(np.ones((4, 2)), by=np.arange(4))
    assert found["scaled"].tolist() == [[n, n] for n in range(4)]
    assert found["one"].tolist() == [1] * 4


def test_axes_can_be_a_tree():
    line = tg.vmap(lambda p, x: p["slope"] * x + p["rest"][0], ({"slope": 0, "rest": None}, 0))
    assert line({"slope": np.array([1.0, 2]), "rest": [0.5]}, np.ones(2)).tolist() == [1.5, 2.5]


def test_nested_maps_make_an_outer_product():
    x, y = random((40, 3)), random((50, 3))
    assert_allclose(tg.vmap(tg.vmap(np.dot, (None, 0)), (0, None))(x, y), x @ y.T)


@pytest.mark.parametrize("in_axes", [(0, 0), (None, 0), (0, None)])
@pytest.mark.parametrize("order", [3, 20])
@pytest.mark.parametrize("solver", [tg.solve, lambda a, b: tg.lstsq(a, b).solution])
@pytest.mark.sampled(12)
def test_a_solver_with_either_operand_shared(solver, order, in_axes):
    a, b = definite((5, order, order)), random((5, order))
    a, b = (x if axis == 0 else x[0] for x, axis in zip((a, b), in_axes, strict=True))
    assert_allclose(tg.vmap(solver, in_axes)(a, b), np.linalg.solve(a, b[..., None])[..., 0])


def test_an_option_can_differ_from_item_to_item():
    ranks = tg.vmap(lambda rcond: tg.matrix_rank(np.diag([1, 0.1, 0.01]), rcond))
    assert ranks(np.array([0.5, 0.05, 0.005])).tolist() == [1, 2, 3]


def test_an_index_out_of_range_is_refused():
    pick = tg.vmap(lambda table, i: table[i], (None, 0))
    assert_array_equal(pick(A, np.array([2, -1, 0])), A[[2, 2, 0]])
    with pytest.raises(IndexError, match="off its axis"):
        pick(A, np.array([0, 3]))


def test_a_wrapper_may_pass_it_other_arguments():
    inner = tg.vmap(np.add, (0, 0))
    assert tg.jit(functools.wraps(inner)(lambda x: inner(x, x)))(np.ones(2)).tolist() == [2, 2]


def test_it_pickles():
    assert_allclose(pickle.loads(pickle.dumps(tg.vmap(tg.det)))(A[None]), [np.linalg.det(A)])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: tg.vmap(lambda x, p: x)(np.ones(3), {"w": np.ones((4, 2))}),
            ValueError,
            r"(?s)x has 3 along axis 0, but p\['w'\] has 4 along axis 0.*test_vmap.py:\d+",
        ),
        (lambda: tg.vmap(np.add)(np.ones(3), 2.0), ValueError, "no axis 0 to map"),
        (lambda: tg.vmap(np.sin, None)(np.ones(3)), ValueError, "no argument is mapped"),
        (lambda: tg.vmap(np.add, (0,))(A, A), ValueError, "1 entries, for 2"),
        (lambda: tg.vmap(lambda p: p[0], ((0, 0),))([A]), ValueError, "a list of 1"),
        (lambda: tg.vmap(np.sin, 0, None)(A), ValueError, "depends on a mapped argument"),
        (lambda: tg.vmap(np.sin, "0"), TypeError, "in_axes must be an integer"),
    ],
)
def test_mistakes(call, error, message):
    with pytest.raises(error, match=message):
        call()
