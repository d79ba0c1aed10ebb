import inspect
import logging
import pickle
import sys
import threading
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import assert_close, python, random

import tecgen as tg


@tg.jit
def fit(a, b):
    x = tg.lstsq(a, b).solution
    return x, tg.norm(a @ x - b)


@tg.jit
def smooth(x, w):
    k = tg.reduce_axis(w.shape[0])
    return tg.compute((x.shape[0] - w.shape[0] + 1,), lambda i: tg.sum(x[i + k] * w[k], axis=k))


def test_a_program_of_several_ops():
    a, b = random((9, 6, 3)), random((9, 6, 2))
    x, misfit = fit(a, b)
    assert_close(x, np.linalg.pinv(a) @ b)
    assert_close(misfit, np.linalg.norm(a @ x - b, axis=(1, 2)))


@pytest.mark.parametrize("taps", [1, 3, 20, 400])
def test_an_op_in_index_notation(taps):
    x, w = random(1000), random(taps)
    assert_close(smooth(x, w), np.correlate(x, w))


def test_nested_and_guarded_reductions():
    @tg.jit
    def shapes(a, b):
        j, k, c = tg.reduce_axis(len(b)), tg.reduce_axis(3), tg.reduce_axis(3)
        nearest = tg.compute(len(a), lambda i: tg.min(tg.sum((a[i, k] - b[j, k]) ** 2, k), j))
        shares = tg.compute(a.shape, lambda i, n: a[i, n] / tg.sum(abs(a[i, c]), c))
        above = tg.compute(
            len(a), lambda i: tg.where(i > 0, tg.sum(a[i - 1, k] * b[j, k], (j, k)), -1)
        )
        return nearest, shares, above

    a, b = random((30, 3)), random((50, 3))
    nearest, shares, above = shapes(a, b)
    assert_close(nearest, ((a[:, None] - b) ** 2).sum(-1).min(1))
    assert_close(shares, a / abs(a).sum(1, keepdims=True))
    assert_close(above, np.append(-1, a[:-1] @ b.sum(0)))


@pytest.mark.parametrize(
    "formula",
    [
        lambda x: x[1],
        lambda x: x[-1, ::2, 1:-1],
        lambda x: x[..., None, ::-2],
        lambda x: x[5:, 3:1],
        lambda x: x[:, -9:9, 4:0:-3],
        lambda x: x[1, 2, np.int64(3)],
        lambda x: x.mT.real - x.mT.imag,
        lambda x: x.reshape(12, -1).astype("complex64"),
        lambda x: np.arange(5) * x + np.float32(2) * x,
        lambda x: np.ones((2, 4)) @ x,
        lambda x: sum(row for row in x) / x.shape[0],
    ],
)
def test_tensors_behave_like_arrays(formula):
    x = random((3, 4, 5), "complex128")
    assert_close(tg.jit(formula)(x), formula(x), formula(x).dtype)


def test_static_arguments_retrace_and_numpy_scalars_do_not(traces):
    @tg.jit
    def scale(x, by, *, how="times"):
        return x * by if how == "times" else x / by

    x = np.int32([1, 2])
    assert [scale(x, by).dtype for by in (1, 1.0, 1)] == ["int32", "float64", "int32"]
    assert np.signbit([scale(x, by)[0] for by in (0.0, -0.0)]).tolist() == [False, True]
    assert scale(x, by=2, how="over").tolist() == [0.5, 1]
    assert [scale(x, np.float32(by))[1] for by in (3, 4, 5)] == [6, 8, 10]
    assert len(traces) == 5  # floats share the second of theirs


def test_a_captured_array_is_kept_once_for_all_batch_sizes():
    weights = random((500, 500))
    project = tg.jit(lambda x: x @ weights)
    project(np.ones((2, 500)))
    tracemalloc.start()
    for batch in range(3, 13):
        project(np.ones((batch, 500)))
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < weights.nbytes


def test_results_keep_their_structure_and_share_only_what_they_would():
    x = random((3, 2))
    same, (again, factors) = tg.jit(lambda x: (x, (x.copy(), tg.qr(x))))(x)
    assert_array_equal(again, x)
    assert same is x and not np.shares_memory(again, x)
    assert_close(factors.Q @ factors.R, x)


def test_jitted_functions_nest_and_pickle():
    a, b = random((6, 3)), random(6)
    assert_allclose(tg.jit(lambda a, b: 2 * fit(a, b)[1])(a, b), 2 * fit(a, b)[1])
    assert pickle.loads(pickle.dumps((fit, tg.pinv))) == (fit, tg.pinv)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x if x.sum() > 0 else x[0], TypeError, "for some data"),
        (lambda x: np.ma.asarray(x), TypeError, "no data for NumPy"),
        (lambda x: "text", TypeError, "must return a tensor"),
        (lambda x: x[3], ValueError, "index 3 is off axis 0"),
        (lambda x: x[0, 0], ValueError, "too many indices"),
        (lambda x: x[[0, 3]], IndexError, "off its axis, whose length is 3"),
        (lambda x: x[x > 0], TypeError, "a length that data decide"),
        (lambda x: x.mT, ValueError, "two axes"),
        (lambda x: tg.compute((3, 3), lambda i: x[i]), ValueError, "must take 2 indices"),
        (lambda x: tg.compute(-1, lambda i: x[i]), ValueError, "must not be negative"),
        (lambda x: tg.compute(3, lambda i: x[x[i]]), TypeError, "not of data"),
        (lambda x: tg.compute(3, lambda i: x[i] + x), TypeError, "whole tensor"),
        (lambda x: tg.compute(3, lambda i: x[tg.reduce_axis(3)]), ValueError, "nor reduced"),
        (lambda x: tg.compute(3, lambda i: tg.sum(x[i], i)), TypeError, "reduce_axis"),
        (lambda x: tg.sum(x, axis=x), TypeError, "known while tracing"),
    ],
)
def test_mistakes_in_a_traced_function_are_named(function, error, message):
    with pytest.raises(error, match=message):
        tg.jit(function)(np.ones(3))


def test_a_tensor_cannot_outlive_its_trace():
    kept = []
    with pytest.raises(TypeError, match="escaped the function"):
        tg.jit(lambda x: kept.append(x) or x)(np.ones(3))
    with pytest.raises(TypeError, match="another trace"):
        tg.jit(lambda y: y + kept[0])(np.ones(3))


BATCHED = [
    (tg.matmul, (4, 6), (6, 5)),
    (tg.bmm, (4, 6), (6, 2)),
    (lambda x: tg.matmul(x, np.ones((300, 40))), (300,)),
    (tg.dot, (), ()),
    (tg.vecdot, (7,), (7,)),
    (tg.t, (7,)),
    (lambda x, y: tg.cross(x, y, axis=-1), (3,), (3,)),
    (tg.norm, (4, 6)),
    (lambda x: tg.norm(x, 3, 0), (7,)),
    (tg.vector_norm, (7,)),
    (tg.matrix_norm, (2, 4, 6)),
    (tg.dist, (7,), (7,)),
    (tg.squared_l2_norm, (7,)),
    (lambda x: tg.prod(x, 1), (7, 2)),
    (tg.mean, (7,)),
    (tg.pinv, (4, 6)),
    (tg.lstsq, (6, 4), (6, 1)),
    (lambda y: tg.lstsq(np.eye(6, 4), y), (6, 1)),
    (tg.svd, (4, 6)),
    (tg.qr, (4, 6)),
    (tg.eigh, (6, 6)),
    (tg.solve, (20, 20), (20, 1)),
    (tg.det, (20, 20)),
    (fit, (7, 2), (7, 1)),
]


@pytest.mark.parametrize("case", BATCHED)
@pytest.mark.sampled(12)
def test_forty_batch_sizes_cost_at_most_three_compiles(case):
    function, *shapes = case
    before = tg.cache_info().compiles
    for batch in [*range(34), 64, 100, 257, 1000, 2049, 5000]:
        function(*(random((batch, *shape)) for shape in shapes))
    assert tg.cache_info().compiles - before <= 3


def test_alpha_and_rcond_are_run_time_values():
    x = np.diag([4.0, 2, 1])
    tg.matmul(x, x, alpha=0.5), tg.pinv(x, 0.5)
    before = tg.cache_info().compiles
    for value, inverted in [(0.3, 0.75), (0.6, 0.25), (0.1, 1.75), (0.3, 0.75)]:
        assert tg.matmul(x, x, alpha=value)[2, 2] == value
        assert tg.pinv(x, value).trace() == pytest.approx(inverted)
    assert tg.cache_info().compiles == before


def test_a_compile_is_logged_and_then_remembered(caplog):
    function = tg.jit(lambda x: x * 1.2345)
    before = tg.cache_info()
    with caplog.at_level(logging.INFO, "tecgen"):
        for _ in range(3):
            function(np.ones(5))
    assert np.subtract(tg.cache_info(), before).tolist() == [1, 0, 2]
    (message,) = caplog.messages
    assert "float64[5]" in message and "default schedule: Map(" in message


def test_python_threads_share_one_compile():
    function, x = tg.jit(lambda x: tg.sum(x * 5.4321)), np.ones(500_000)
    before, results = tg.cache_info().compiles, []
    threads = [threading.Thread(target=lambda: results.append(function(x))) for _ in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_allclose(results, [500_000 * 5.4321] * 6)
    assert tg.cache_info().compiles == before + 1


def test_the_thread_count_changes_no_bit():
    script = """
        import hashlib
        x = np.random.default_rng(0).standard_normal((2503, 701)).astype("float32")
        results = [tg.sum(x), tg.norm(x, 3, 0), tg.norm(x, 2, 1), tg.matmul(x, x[:600].T),
                   tg.matmul(x, x[0]), tg.prod(1 + x / 99, 0), tg.pinv(x[:, :12].reshape(-1, 4, 3))]
        print(hashlib.sha256(b"".join(result.tobytes() for result in results)).hexdigest())
    """
    assert len({python(script, TECGEN_NUM_THREADS=count) for count in (1, 2, 7)}) == 1


def test_keywords_in_any_order_reach_their_parameters():
    a, b = random((7, 7)), random((7, 7), seed=1)
    tg.matmul(y=a, x=a)
    for _ in range(2):
        assert_close(tg.matmul(y=b, x=a), a @ b)


def test_a_nested_function_gets_an_array_as_a_tensor():
    assert tg.jit(lambda x: smooth(x, np.ones(2)))(np.arange(3.0)).tolist() == [1, 3]


@pytest.mark.parametrize("dtype", ["uint8", "int8", "float16", "float32"])
def test_an_index_is_never_narrowed_to_fit_the_data(dtype):
    find = tg.jit(lambda x: tg.compute(x.shape, lambda i: tg.where(x[i] == i, i, 0)))
    assert find(np.full(3000, 5, dtype)).sum() == 5


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are lazy from Python 3.14")
@pytest.mark.parametrize("annotation", ["Absent", "Absent[int] | None", "np.absent"])
def test_annotations_that_only_a_type_checker_can_read_are_no_obstacle(annotation):
    source = f"def double(x: {annotation}) -> {annotation}: return 2 * x"
    exec(source, scope := {"np": np})
    double, x = scope["double"], np.arange(3.0)
    ruled = tg.custom_vjp(double)
    ruled.defvjp(lambda x: (double(x), None), lambda _, g: (5 * g,))
    assert [*inspect.signature(tg.jit(double)).parameters] == ["x"]
    assert_array_equal(tg.vmap(tg.jit(double))(x), [0, 2, 4])
    assert_array_equal(tg.jit(lambda x: x + tg.compute((3,), double))(x), [0, 3, 6])
    assert_array_equal(tg.grad(lambda x: ruled(x).sum())(x), [5, 5, 5])
