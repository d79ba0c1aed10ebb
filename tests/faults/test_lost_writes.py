"""A write reaches whoever would see it in Python, or is refused."""

import dataclasses
import sys
from concurrent.futures import ThreadPoolExecutor

import mock_gpu
import numpy as np
import pytest
from mock_gpu import arrays as mock_arrays
from numpy.testing import assert_array_equal
from support import LAYOUTS, assert_as_undecorated, needs, run, sourceless

import tecgen as tg
import tecgen.numpy as tnp
from tecgen.compiler import plan
from tecgen.runtime import arrays


def double(x, out):
    np.multiply(x, 2, out=out)
    return out


def normalise(v):
    v /= v.sum()


def set_corner(m, value):
    m[0, -1] = value
    return m.sum()


@pytest.mark.parametrize("layout", ["plain", "fortran", "reversed", "strided", "big-endian"])
def test_a_write_to_an_argument_reaches_the_caller(layout):
    def case(jit):
        out, m, calls = LAYOUTS[layout](np.zeros((2, 3))), np.zeros((2, 3)), jit(set_corner)
        assert jit(double)(np.arange(6.0).reshape(2, 3), out) is out
        m = LAYOUTS[layout](m)
        return out.astype(float), [calls(m, np.float64(n)) for n in range(3)], m.astype(float)

    assert_as_undecorated(case)


def test_a_function_may_return_nothing():
    def case(jit):
        v, zero_d, function = np.ones(4), np.array(3.0), jit(normalise)
        return function(v), function(v), function(zero_d), jit(lambda x: None)(v), v, zero_d

    assert_as_undecorated(case)


def test_a_scalar_is_replaced_and_not_written():
    scalar = np.float64(3)
    assert tg.jit(lambda x: x.__iadd__(1))(scalar) == 4 and scalar == 3


def test_a_write_passes_through_trees_and_nested_functions():
    @dataclasses.dataclass
    class Body:
        place: np.ndarray

    def case(jit):
        inner = jit(normalise)

        @jit
        def outer(bodies, x):
            inner(y := x + 0), inner(bodies["all"][0].place[1:])
            return y

        bodies = {"all": [Body(np.ones(3))]}
        return outer(bodies, np.ones(4)), bodies["all"][0].place

    assert_as_undecorated(case)


@pytest.mark.parametrize("wrap", [tg.vmap, lambda f, a: tg.jit(lambda x: tg.vmap(f, a)(x[:]))])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_map_writes_each_items_row(wrap, axis):
    x = np.array([[1.0, 3], [1, 1]])
    expected = x / x.sum(1 - axis, keepdims=True)
    assert wrap(normalise, axis)(x) is None
    assert_array_equal(x, expected)


def test_a_map_may_write_one_part_of_a_tensor_and_read_another():
    x = np.arange(4.0).reshape(2, 2)
    tg.jit(lambda x: tg.vmap(double)(x[:, :1], x[:, 1:]))(x)
    assert x.tolist() == [[0, 0], [2, 4]]


def test_one_array_for_two_arguments_is_one_array():
    def case(jit):
        def function(a, b):
            a *= 2
            return a + b

        x, function = np.ones(2), jit(function)
        return function(x, np.ones(2)), function(x, x), jit(double)(x, x), x

    assert_as_undecorated(case)


TABLE = np.ones(3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: tg.jit(double)(x[1:], x[:-1]), "writes to out, which shares memory with x"),
        (lambda x: tg.vmap(double)(x[::-1, None], x[:, None]), "shares memory"),
        (lambda x: tg.jit(lambda y: double(TABLE[::-1], y))(TABLE), "a closed-over array"),
        (lambda x: tg.jit(lambda y: tg.vmap(lambda r: double(y[0], r))(y))(x[:, None]), "around"),
        (lambda x: tg.jit(normalise)(np.broadcast_to(x, (3,))), "v is read-only"),
        (lambda x: tg.jit(normalise)(np.lib.stride_tricks.as_strided(x, (2, 2), (8, 8))), "share"),
    ],
)
def test_a_write_that_cannot_arrive_is_refused_and_changes_nothing(call, message):
    x = np.arange(3.0)
    with pytest.raises(ValueError, match=message):
        call(x)
    assert x.tolist() == [0, 1, 2]


def test_a_repeated_call_checks_its_arrays_again():
    function, x = tg.jit(double), np.arange(4.0)
    function(np.ones(3), np.ones(3)), function(np.ones(3), np.ones(3))
    with pytest.raises(ValueError, match="shares memory"):
        function(x[1:], x[:-1])
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        function(np.ones(3), x[1:])


def test_a_call_that_fails_writes_nothing():
    def function(x, i):
        x[0] = x[i]

    x = np.arange(3.0)
    with pytest.raises(IndexError):
        tg.jit(function)(x, np.int64(3))
    assert x.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "derive", [tg.grad, tg.jacfwd, lambda f: lambda *x: tg.vjp(f, *x)[1](np.float64(1))[0]]
)
def test_a_derivative_leaves_its_arguments_alone(derive):
    x, out = np.ones(2), np.zeros(2)
    assert derive(lambda x, out: double(x, out).sum())(x, out).tolist() == [2, 2]
    assert (x.tolist(), out.tolist()) == ([1, 1], [0, 0])


def test_a_function_with_its_own_gradient_writes_too():
    x = np.ones(2)
    assert tg.custom_vjp(lambda x: double(x, x).sum())(x) == 4 and x.tolist() == [2, 2]


@pytest.mark.parametrize(
    ("x", "v"), [(np.ones(2, "f4"), np.ones(2)), (np.uint8([200]), np.uint16([100]))]
)
def test_an_update_keeps_its_dtype_and_its_array(x, v):
    def step(p, v):
        p += v
        p *= 2

    def function(x, v):
        step(y := x + 0, v)
        x += v
        return x, y

    assert_as_undecorated(lambda jit: jit(function)(x.copy(), v))


@pytest.mark.parametrize("convert", [lambda a: tnp.reshape(a, (2, 2))[0], tnp.asarray, tnp.flip])
def test_a_write_to_a_real_array_that_is_still_in_use_is_refused(convert):
    def function(x):
        grid = np.zeros(4)
        convert(grid)[...] = x.sum()
        return grid + x.sum()

    assert_array_equal(tg.jit(function)(np.ones(2)), function(np.ones(2)))
    with pytest.raises(TypeError, match="cannot write to an array that it did not get"):
        tg.jit(sourceless(function))(np.ones(2))


def test_a_converted_array_shows_later_writes_and_can_be_written_once_it_is_alone():
    def function(x):
        grid = np.zeros(2)
        view = tnp.asarray(grid)
        grid[1] = 5
        own = tnp.asarray(np.ones(2))
        own[0] = x[0]
        return view + x, own

    assert_as_undecorated(lambda jit: jit(function)(np.array([3.0, 4])))


def through_the_transpose(x):
    y = x + 0
    y.T.reshape(-1)[0] = 9
    return y


@pytest.mark.parametrize(
    "call",
    [
        lambda: tg.jit(through_the_transpose)(np.zeros((2, 3), order="F")),
        lambda: tg.jit(lambda x: normalise(x.ravel()))(np.ones(4)[::2]),
        lambda: tg.vmap(lambda x: normalise(x.ravel()), 1)(np.ones((2, 2))),
    ],
)
def test_a_write_that_depends_on_an_arguments_layout_is_refused(call):
    with pytest.raises(TypeError, match="memory layout"):
        call()


@pytest.mark.parametrize(
    "change", [lambda s: s.update(x=s["x"] + 1), lambda s: s["log"].append(s["x"])]
)
def test_a_change_to_a_container_that_is_an_argument_is_refused(change):
    with pytest.raises(TypeError, match="cannot reach its caller"):
        tg.jit(change)({"x": np.ones(2), "log": []})


def scale_in_place(x, w):
    x *= w
    return x.sum()


@pytest.mark.parametrize("wrap", ["eager", "compile", "func"])
def test_pytorch_sees_a_write_in_place(wrap):
    torch = pytest.importorskip("torch")

    def gradient(function):
        def model(x, w):
            y = x * x
            return function(y, w) + (y * y).sum()

        x, w = torch.tensor([1.0, 2]), torch.tensor([3.0, 4])
        if wrap == "func":
            return torch.func.grad(model, (0, 1))(x, w)
        model = (
            torch.compile(model, backend="aot_eager", fullgraph=True) if wrap != "eager" else model
        )
        return torch.autograd.grad(model(x.requires_grad_(), w.requires_grad_()), (x, w))

    torch.testing.assert_close(gradient(tg.jit(scale_in_place)), gradient(scale_in_place))


def test_a_plain_tensor_is_written_and_autograd_is_told():
    torch = pytest.importorskip("torch")
    x, w = torch.ones(2), torch.ones(2, requires_grad=True)
    loss = (x * w).sum()
    tg.jit(normalise)(x)
    assert x.tolist() == [0.5, 0.5]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_jaxs_arrays_are_immutable():
    jax = pytest.importorskip("jax")
    x = jax.numpy.ones(2)
    for wrap in (tg.jit, lambda f: jax.jit(tg.jit(f))):
        assert wrap(scale_in_place)(x, 3 * x) == 6 and x.tolist() == [1, 1]
        with pytest.raises(TypeError, match="immutable"):
            wrap(double)(x, x + 1)


@needs("g++")
def test_cupys_arrays_are_written(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", cupy := mock_arrays.cupy())
    with mock_gpu.installed():
        x, function = cupy.asarray(np.array([1.0, 3])), tg.jit(lambda x: x.__imul__(2))
        assert function(x) is x and function(x) is x
        assert mock_gpu.to_host(x.view).tolist() == [4, 12]


EXPORTED = {
    "normalise": (normalise, [tg.Spec("n", "float64")]),
    "twice": (double, [tg.Spec("n", "float64")] * 2),
}


@needs("cc", "ar")
def test_an_export_writes_through_a_pointer_that_is_not_const(tmp_path):
    tg.export(kit := tmp_path / "kit", EXPORTED)
    assert "kit_twice(int64_t n, const double *x, double *out," in (kit / "kit.h").read_text()
    module, v = tg.load(kit), np.ones(8)
    assert module.normalise(v[::2]) is None and v.tolist() == [0.25, 1] * 4
    assert module.twice(np.ones(8), v).tolist() == v.tolist() == [2] * 8
    (main := tmp_path / "main.c").write_text(
        '#include "kit.h"\nint main(void) { double v[2] = {1, 3};'
        "return kit_normalise(2, v) || v[0] != 0.25; }"
    )
    run("cc", "-I", kit, main, kit / "libkit.a", "-lm", "-pthread", "-o", tmp_path / "main")
    run(tmp_path / "main")


@needs("g++")
def test_an_export_for_a_gpu_writes_too(tmp_path):
    with mock_gpu.installed():
        tg.export(tmp_path / "kit", EXPORTED, "cuda:sm_90")
        tg.load(tmp_path / "kit").normalise(v := mock_gpu.to_gpu(np.array([1.0, 3])))
        assert mock_gpu.to_host(v).tolist() == [0.25, 0.75]


def _set_a_slice(x, start):
    x[start : start + 2] = 7


def _set_by_indices(x, start):
    x[np.array([start, start + 1])] = 7


def _set_by_a_mask(x, start):
    x[np.arange(6) // 2 == start // 2] = 7


@pytest.mark.parametrize("write", [_set_a_slice, _set_by_indices, _set_by_a_mask])
@pytest.mark.parametrize("dtype", ["int8", "float32", "complex128"])
@pytest.mark.parametrize("layout", ["plain", "strided"])
def test_what_another_thread_writes_to_other_elements_stays(write, dtype, layout, monkeypatch):
    def after_the_other_thread(*arrays, store=arrays.store):
        x[5] = 9
        store(*arrays)

    monkeypatch.setattr(arrays, "store", after_the_other_thread)
    monkeypatch.setattr(plan, "store", after_the_other_thread)
    compiled = tg.jit(write)
    for _ in range(2):
        compiled(x := LAYOUTS[layout](np.zeros(6, dtype)), 2)
        assert x.tolist() == [0, 0, 7, 7, 0, 9]


def _count_up(x, i):
    x[i] += 1


@pytest.mark.parametrize("how", ["jit", "export"])
def test_threads_that_write_their_own_elements_lose_nothing(how, tmp_path):
    x, count_up = np.zeros(100_000), tg.jit(_count_up)
    if how == "export":
        tg.export(tmp_path / "counts", {"count_up": (_count_up, [x, np.int64(0)])})
        count_up = tg.load(tmp_path / "counts").count_up
    with ThreadPoolExecutor(4) as pool:
        [*pool.map(lambda i: [count_up(x, i) for _ in range(200)], np.arange(4))]
    assert x[:5].tolist() == [200, 200, 200, 200, 0]


VIEWS = {
    "itself": lambda x: x,
    "a row": lambda x: x[1],
    "a slice": lambda x: x[1:, None, ::2],
    "a transpose": lambda x: x.T[1:],
    "a reshape": lambda x: x.reshape(2, -1)[1, 1::2],
    "a part": lambda x: x[:, 1:].imag,
    "no axes": lambda x: x[1, 2, ...],
    "a copy": lambda x: x[1:].copy(),
    "a choice": lambda x: x[[0, 2]],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_a_write_to_a_returned_view_reaches_the_argument(view, library):
    if library == "torch" and view is VIEWS["a copy"]:
        view = VIEWS["a choice"]
    wrap = pytest.importorskip("torch").from_numpy if library == "torch" else np.asarray

    def case(jit):
        compiled, given = jit(view), [np.arange(12.0).reshape(3, 4) + 1j for _ in range(2)]
        for x in given:
            compiled(wrap(x))[...] = 50
        return given

    assert_as_undecorated(case)


@pytest.mark.parametrize("size", [4, 4000])
def test_a_returned_array_is_shared_only_if_it_is_closed_over(size):
    def case(jit):
        table = np.zeros(size)
        compiled = jit(lambda x: (table[::-2], tnp.asarray(table)[:1], np.zeros(2), x + 1))
        for _ in range(3):
            for result in (results := compiled(np.ones(1))):
                result += 1
        return table, results

    assert_as_undecorated(case)


@pytest.mark.parametrize(
    "view", [np.diagonal, lambda x: np.broadcast_to(x, (2, 3, 3)), lambda x: x[x[0].argmin()]]
)
def test_a_returned_view_that_cannot_take_a_write_is_read_only(view):
    result = tg.jit(view)(x := np.arange(9.0).reshape(3, 3))
    assert_array_equal(result, view(x))
    with pytest.raises(ValueError, match="read-only"):
        result[...] = 0


def test_a_view_stays_one_under_torch_compile():
    torch = pytest.importorskip("torch")
    tail = tg.jit(lambda x: (x[1:], x))

    def function(x):
        view, whole = tail(x)
        view += 1
        whole *= 2

    torch.compile(function, backend="aot_eager")(x := torch.ones(3))
    assert x.tolist() == [2, 4, 4]
