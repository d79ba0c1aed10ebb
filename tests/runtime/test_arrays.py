import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import LAYOUTS, assert_close, python, random

import tecgen as tg


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("op", [lambda x: tg.matmul(x, x), tg.norm, tg.pinv])
def test_every_layout_gives_the_same_bits(layout, op):
    x = random((3, 19, 19), "float32")
    arranged = LAYOUTS[layout](x.copy())
    for _ in range(2):
        assert_array_equal(op(arranged), op(x), strict=True)
    assert_array_equal(arranged, x)


def test_zero_strides_memory_maps_and_scalars(tmp_path):
    np.save(tmp_path / "x.npy", np.full(4, 3.0))
    assert tg.norm(np.load(tmp_path / "x.npy", mmap_mode="r")) == 6
    assert tg.norm(np.broadcast_to(3.0, 4)) == 6
    assert repr(tg.squared_l2_norm(np.float32(3))) == repr(np.float32(9))


def peak_bytes(function):
    function()
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("layout", ["plain", "read-only", "offset"])
def test_contiguous_input_is_not_copied(layout):
    x = LAYOUTS[layout](random(1_000_000, "complex64"))
    assert peak_bytes(lambda: tg.dist(x, x)) < x.nbytes / 100


def test_a_batched_op_needs_little_more_than_its_outputs():
    x, y = random((40_000, 6, 3)), random(6)
    assert peak_bytes(lambda: tg.pinv(x)) < 1.1 * x.nbytes
    assert peak_bytes(lambda: tg.lstsq(x, y)) < 1.1 * 40_000 * (3 + 1 + 1) * 8


def test_more_than_two_to_the_31_elements():
    x = np.zeros(2**31 + 100, np.int8)  # untouched pages cost no memory
    x[5], x[-1] = 3, 4
    assert tg.norm(x) == 5


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ([1.0, 2.0], r"norm: x must be an array, not a list\. Convert it with np\.asarray"),
        (3.0, "not a float"),
        (None, "not a NoneType"),
        (np.ma.array([1.0, 2.0]), "masked array"),
        (np.array([True]), "x is bool"),
        (np.array(["a"]), "not supported"),
        (np.array([None]), "not supported"),
    ],
)
def test_what_is_not_a_numeric_array_is_refused(x, message):
    with pytest.raises(TypeError, match=message):
        tg.norm(x)


def test_arrays_on_different_devices_are_refused():
    class OnGpu:
        def __init__(self, kind):
            self.kind = kind

        def __dlpack__(self):
            raise AssertionError("the data must not be touched")

        def __dlpack_device__(self):
            return self.kind, 0

    with pytest.raises(ValueError, match="different devices: x is on cpu, y is on cuda:0"):
        tg.dot(np.ones(3), OnGpu(2))
    with pytest.raises(ValueError, match="only CPU and CUDA arrays"):
        tg.norm(OnGpu(10))


@pytest.mark.parametrize(
    ("op", "shapes"),
    [
        (tg.matmul, [(4, 4)] * 2),
        (tg.bmm, [(2, 4, 4)] * 2),
        (tg.dot, [(4,)] * 2),
        (tg.cross, [(4, 3)] * 2),
        (tg.norm, [(2, 4, 4)]),
        (tg.prod, [(4,)]),
        (tg.pinv, [(4, 4)]),
    ],
)
def test_out_is_filled_or_left_untouched(op, shapes):
    operands = [random(shape, seed=n) for n, shape in enumerate(shapes)]
    expected = op(*operands)
    for layout in ("plain", "strided", "big-endian"):
        out = LAYOUTS[layout](np.zeros(expected.shape))
        assert op(*operands, out=out) is out
        assert_array_equal(out, expected)
    for out, error in [
        (np.zeros(expected.shape, np.float32), TypeError),
        (np.zeros((1, *expected.shape)), ValueError),
        (LAYOUTS["read-only"](np.zeros(expected.shape)), ValueError),
    ]:
        with pytest.raises(error, match=f"{op.__name__}: out"):
            op(*operands, out=out)
        assert not out.any()


def test_out_may_overlap_an_input():
    x = random((91, 90))
    expected = x[1:] @ x[:-1]
    assert_close(tg.matmul(x[1:], x[:-1], out=x[1:]), expected)


class TestTorch:
    @pytest.fixture
    def torch(self):
        return pytest.importorskip("torch")

    def test_tensors_come_back_as_tensors(self, torch):
        x = torch.from_numpy(random((2, 5, 3), "complex64"))
        fit = tg.lstsq(x, np.ones(5, np.float32))
        assert all(isinstance(part, torch.Tensor) for part in fit)
        assert tg.norm(x[0]).shape == ()
        torch.testing.assert_close(tg.matmul(x, x.mH), x @ x.mH)
        assert tg.prod(x, torch.tensor([0, 1]), dtype=torch.complex128).dtype == torch.complex128

    def test_lazy_negation_is_honoured(self, torch):
        negated = torch.tensor([2j]).conj().imag
        assert negated.is_neg() and tg.sum(negated).item() == -2

    def test_nothing_is_copied(self, torch):
        x, out = torch.ones(1_000_000, 3), torch.zeros(1_000_000)
        assert peak_bytes(lambda: tg.norm(x, 1, out=out)) < 100_000
        assert (out == 3).all()

    def test_a_gradient_is_never_dropped_silently(self, torch):
        x = torch.ones(4, requires_grad=True)
        with pytest.raises(TypeError, match="requires a gradient, but is a constant"):
            tg.jit(lambda y: x * y)(torch.ones(4))
        with pytest.raises(TypeError, match="out= cannot"):
            tg.norm(x, out=torch.empty(()))
        with torch.no_grad():
            assert tg.norm(x) == 2

    def test_other_dtypes_and_devices_are_named(self, torch):
        with pytest.raises(TypeError, match="float8"):
            tg.norm(torch.zeros(3, dtype=torch.float8_e4m3fn))
        with pytest.raises(ValueError, match="y is on meta"):
            tg.dot(torch.ones(3), torch.ones(3, device="meta"))


@pytest.mark.sampled(4)
def test_jax_arrays_come_back_as_jax_arrays_without_copies():
    pytest.importorskip("jax")
    # In a process of its own: JAX's threads would make later forks unsafe.
    assert python("""
        import jax, jax.numpy as jnp
        from tecgen.runtime import arrays
        x = jnp.array([[3.0, 0], [0, 4]])
        fit = tg.lstsq(x, x)
        assert all(isinstance(part, jax.Array) for part in fit) and fit.rank == 2
        assert arrays.contiguous(x, "x").ctypes.data == x.unsafe_buffer_pointer()
        library = arrays.library_of(x)
        out = library.empty((1001,), x.dtype)
        assert library.wrap(out).unsafe_buffer_pointer() == out.ctypes.data
        try:
            tg.matmul(x, x, out=x)
        except ValueError as error:
            print(tg.norm(x), error)
    """) == "5.0 matmul: out is read-only."  # fmt: skip
