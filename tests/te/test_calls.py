"""How call_te takes its arguments, joins other transforms, and refuses."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import assert_close, assert_is_gradient, needs, python, random

import tecgen as tg
from tecgen.codegen.tir import tvm

te, tirx, topi = tvm.te, tvm.tirx, tvm.topi
X = np.array([3.0, 1.0, 4.0, 1.0])


def each(element):
    return lambda x: te.compute(x.shape, lambda i: element(x, i), name="mine")


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def test_arrays_may_be_keywords_or_lie_in_lists():
    def function(parts, *, fn, axis):
        return topi.concatenate([*parts, fn], axis)

    found = tg.call_te(function, [X, X[:2]], fn=X[3:], axis=np.int64(0))
    assert_array_equal(found, [3, 1, 4, 1, 3, 1, 1])


def test_everything_else_is_passed_as_it_is():
    statics, seen = ([1, 2], (3, None), "same", 0.5, True, {"a": 1}), []
    tg.call_te(lambda x, *rest: seen.append(rest) or x, X, *statics)
    assert repr(seen) == repr([statics])


def test_a_constant_of_tvms_is_a_static_value():
    for k in (0, 1, 0):
        found = tg.call_te(topi.trilu, np.ones((2, 2)), tirx.const(k), True)
        assert_array_equal(found, np.triu(np.ones((2, 2)), k))


def test_several_results_come_as_a_list_or_a_tuple(call):
    parts = call(lambda x: tg.call_te(topi.split, x, 2), X)
    assert type(parts) is list and [part.tolist() for part in parts] == [[3, 1], [4, 1]]
    assert call(lambda x: tg.call_te(lambda x: (topi.sum(x), topi.max(x)), x), X) == (9, 4)


def test_a_function_may_take_no_array():
    assert_close(tg.call_te(topi.eye, 2, dtype="int8"), np.eye(2), "int8")


def test_jax_arrays_give_a_jax_array():
    jax = pytest.importorskip("jax")
    found = tg.call_te(topi.negative, jax.numpy.ones(2))
    assert isinstance(found, jax.Array) and found.tolist() == [-1, -1]


def test_a_function_is_traced_again_only_if_something_changed(traces):
    settings = {"shift": 0}

    def scaled(x, factors):
        return x * factors[0] + settings["shift"]

    assert [tg.call_te(scaled, X + n, [2])[0] for n in range(3)] == [6, 8, 10]
    assert tg.call_te(scaled, X, [3])[0] == 9
    settings["shift"] = 1
    assert tg.call_te(scaled, X, [3])[0] == 10
    assert len(traces) == 3


def test_a_float_argument_of_jit_reaches_te_as_a_number():
    leaky = tg.jit(lambda x, slope: tg.call_te(topi.nn.leaky_relu, x, slope))
    assert [leaky(-X, slope)[0] for slope in (0.5, 0.25)] == [-1.5, -0.75]


def test_its_stages_fuse_with_those_around_them():
    lowered = tg.lower(lambda x: tg.call_te(topi.nn.relu, x * 2 - 3).sum(), X)
    assert lowered.schedule.count("Reduction(") + lowered.schedule.count("Map(") == 1


def test_the_gradient_of_a_small_network_matches_finite_differences():
    def network(x, w):
        y = topi.tanh(topi.nn.conv2d(x, w, 1, 1, 1))
        return topi.nn.pool2d(y, (2, 2), (2, 2), (1, 1), (0, 0, 0, 0), "max")

    arrays = [random((2, 2, 4, 4)), random((3, 2, 3, 3))]
    loss = tg.jit(lambda x, w: (tg.call_te(network, x, w) ** 2).sum())
    assert_is_gradient(tg.grad(loss, argnums=(0, 1))(*arrays), loss, arrays)


def test_vmap_maps_it():
    x, places = random((5, 4)), np.arange(10).reshape(5, 2) % 4
    found = tg.vmap(lambda x, i: tg.call_te(topi.take, tg.call_te(topi.nn.softmax, x), i))(
        x, places
    )
    assert_close(found, np.take_along_axis(softmax(x), places, 1))


def test_it_may_be_the_body_of_a_loop():
    doubled = tg.jit(lambda x: tg.fori_loop(0, 3, lambda _, y: tg.call_te(topi.add, y, y), x))
    assert_array_equal(doubled(X), 8 * X)


@needs("cc")
@pytest.mark.parametrize(
    ("function", "shape", "reference"),
    [
        (lambda x: topi.nn.softmax(x, 0), ("n", 3), lambda x: softmax(x, 0)),
        (lambda x: topi.nn.batch_matmul(x, x) + 1, ("n", 2, 3), lambda x: x @ x.mT + 1),
        (lambda x: topi.concatenate([x, topi.flip(x)]), ("n",), lambda x: np.r_[x, x[::-1]]),
        (
            lambda x: topi.nn.adaptive_pool1d(x, (2,), "max"),
            (1, 1, "n"),
            lambda x: np.stack(
                [x[..., : (x.size + 1) // 2].max(2), x[..., x.size // 2 :].max(2)], 2
            ),
        ),
    ],
)
def test_an_export_takes_any_run_time_size(tmp_path, function, shape, reference):
    spec = tg.Spec(shape, "float64")
    tg.export(tmp_path / "m", {"f": (lambda x: tg.call_te(function, x), [spec])})
    for n in (1, 2, 9):
        x = random(tuple(n if size == "n" else size for size in shape))
        assert_close(tg.load(tmp_path / "m").f(x), reference(x))


def test_one_kernel_serves_every_batch_size():
    @tg.jit
    def flat(x):
        return tg.call_te(topi.reshape, tg.call_te(topi.nn.softmax, x), (x.shape[0] * 3,))

    flat(random((40, 3))), flat(random((41, 3)))
    compiles = tg.cache_info().compiles
    for n in (40, 42, 64):
        assert_close(flat(x := random((n, 3))), softmax(x).ravel())
    assert tg.cache_info().compiles == compiles


@pytest.mark.parametrize(
    ("function", "reference"),
    [
        (topi.squeeze, np.squeeze),
        (lambda x: x * 2 if x.shape[0] == 41 else x, lambda x: x * 2 if len(x) == 41 else x),
        (lambda x: x if x.shape[0] != 41 else -x, lambda x: x if len(x) != 41 else -x),
        (lambda x: x * int(x.shape[0]), lambda x: x * len(x)),
        (lambda x: topi.strided_slice(x, [0], [41], [1]), lambda x: x[:41]),
        (
            lambda x: topi.strided_slice(x, [-1], [99], [1], [0], assume_inbound=False),
            lambda x: x[-1:],
        ),
    ],
)
def test_a_function_may_treat_batch_sizes_apart(function, reference):
    jitted = tg.jit(lambda x: tg.call_te(function, x))
    for n in (40, 41, 42, 1):
        assert_close(jitted(x := random((n, 2))), reference(x))


def test_an_operator_that_misreads_a_size_variable_gets_a_number():
    collapsed = tg.jit(lambda x: tg.call_te(topi.collapse_sum, x, (40, 1)))
    assert_close(collapsed(x := random((40, 2))), x.sum(1, keepdims=True))
    with pytest.raises(TypeError, match="another program when n is not known"):
        tg.lower(
            lambda *xs: tg.call_te(topi.unravel_index, *xs), np.int32([5]), tg.Spec("n", "int32")
        )


def scanned(x):
    state = te.placeholder(x.shape, x.dtype)
    first = te.compute((1,), lambda i: x[i])
    return te.scan(first, te.compute(x.shape, lambda t: state[t - 1] + x[t]), state, name="mine")


def reduced(combine, extent=lambda x: 4):
    def function(x):
        k = te.reduce_axis((0, extent(x)), "k")
        how = te.comm_reducer(combine, lambda dtype: tirx.const(0, dtype))
        return te.compute((), lambda: how(x[k], k), name="mine")

    return function


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (topi.cumsum, r"'cumsum_generic', which is a te.extern \(ExternOp\). Use np.cumsum"),
        (topi.argsort, "te.extern.*Use np.argsort"),
        (scanned, r"'mine', which is a te.scan \(ScanOp\). Use tg.scan"),
        (lambda x: x + te.placeholder((4,), "float64", "w"), "the free placeholder 'w'"),
        (
            each(lambda x, i: x[i] * te.var("a", "float64")),
            "'mine', cannot read the free variable a",
        ),
        (
            each(lambda x, i: tirx.call_pure_extern("float64", "j0", x[i])),
            "'mine'.*call_pure_extern",
        ),
        (each(lambda x, i: x[i].astype("bfloat16")), "'mine'.*a Cast node of dtype bfloat16"),
        (each(lambda x, i: tirx.Broadcast(x[i], 4)), "'mine'.*a Broadcast node"),
        (lambda x: topi.reinterpret(x, "int64"), "reinterpret from float64 to int64"),
        (reduced(lambda a, b: a + b * b), "'mine'.*Reduce node whose comm_reducer ends in Add"),
        (reduced(lambda a, b: a - b), "comm_reducer ends in Sub"),
        (reduced(lambda a, b: tirx.Select(a == b, b, a)), "comm_reducer ends in Select"),
        (
            reduced(lambda a, b: a + b, lambda x: x[0].astype("int32")),
            "axis k, whose extent is data",
        ),
        (lambda x: x[0] + 1, "must return a te.Tensor, or a list or a tuple of them, not a Add"),
        ("softmax", "a function is needed, not 'softmax'"),
    ],
)
def test_what_cannot_be_read_is_named(function, message):
    with pytest.raises(TypeError, match=f"^call_te: .*{message}"):
        tg.call_te(function, X)


def test_a_tuple_reducer_that_mixes_its_components_is_refused():
    def combine(a, b):
        return tirx.Select(a[0] > b[1], a[0], b[0]), te.max(a[1], b[1])

    def function(x):
        k = te.reduce_axis((0, 4))
        how = te.comm_reducer(combine, lambda *dtypes: tuple(map(te.min_value, dtypes)))
        return te.compute((), lambda: how((x[k], -x[k]), k))

    with pytest.raises(TypeError, match="comm_reducer ends in Select"):
        tg.call_te(function, X)


def test_complex_numbers_are_refused():
    with pytest.raises(TypeError, match=r"args\[0\] is complex128, but te has no complex"):
        tg.call_te(topi.negative, X * 1j)


@pytest.mark.parametrize(
    "element",
    [
        lambda x, i: x[i + 1],
        lambda x, i: te.if_then_else(i > 0, x[i - 2], 0),
        lambda x, i: x[te.if_then_else(i < 2, i, i + 1)],
        lambda x, i: te.if_then_else(x[i] > 2, x[i + 1], 0),
    ],
)
def test_an_index_that_can_leave_its_axis_is_refused(element):
    with pytest.raises(
        ValueError, match=r"'mine', the index .* can leave axis 0, whose length is 4"
    ):
        tg.call_te(each(element), X)


@pytest.mark.parametrize("place", [4, -1, 2**40])
def test_an_index_from_data_is_checked_when_it_runs(place):
    with pytest.raises(IndexError, match="off its axis, whose length is 4"):
        tg.call_te(topi.take, X, np.array([0, place]), 0)


def test_an_error_of_the_functions_own_comes_through():
    with pytest.raises(ZeroDivisionError):
        tg.call_te(lambda x: 1 / 0, X)


def test_tvm_is_not_imported_until_it_is_called():
    assert python("tg.call_te, tg.ops.import_all(); print('tvm' in sys.modules)") == "False"


def test_sizes_are_int64_for_code_that_needs_it():
    function = each(lambda x, i: x[tirx.Select(i > 0, i - 1, tirx.const(3, "int64"))])
    assert_array_equal(tg.call_te(function, X), np.roll(X, 1))


@pytest.mark.parametrize("batch", ["n", 1 << 20])
def test_an_offset_beyond_int32_stays_an_index(batch):
    flat = tg.lower(
        lambda x: tg.call_te(topi.reshape, x, (x.size,)), tg.Spec((batch, 256, 256), "float32")
    )
    assert "pick" not in flat.expression


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (topi.nn.rms_norm, (None, [0]), "rms_norm cannot take None in its argument 2"),
        (lambda x: topi.concatenate([x, None]), (), "concatenate cannot take None"),
        (topi.strided_slice, ([0], [2], [0]), "cannot take a 0 in its strides"),
        (topi.nn.space_to_batch_nd, ([0], [0], [0]), "cannot take a 0 in its block_shape"),
    ],
)
def test_arguments_on_which_topi_would_end_the_process_are_refused(function, arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tg.call_te(function, np.ones((4, 4)), *arguments)


def test_topi_still_takes_none_where_it_has_a_meaning():
    def function(x):
        return topi.sum(topi.strided_slice(topi.transpose(x), [1], [None], [1], axes=[0]))

    assert tg.call_te(function, np.array([[1.0, 2], [3, 4]])) == 6


def test_bounds_of_a_slice_that_are_data_need_a_fixed_length():
    def function(x, bounds):
        return tg.call_te(topi.strided_slice, x, bounds, bounds, bounds)

    with pytest.raises(TypeError, match="needs bounds of a fixed length"):
        tg.lower(function, X, tg.Spec("n", "int32"))


def test_batch_to_space_runs_and_undoes_space_to_batch():
    x, options = random((2, 3, 4, 2)), ([2, 3], [1, 0], [0, 2])
    blocks = tg.call_te(topi.nn.space_to_batch_nd, x, *options)
    assert_array_equal(tg.call_te(topi.nn.batch_to_space_nd, blocks, *options), x)
