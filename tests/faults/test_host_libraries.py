"""What PyTorch and NumPy can do to an array or to the process."""

import warnings

import numpy as np
import pytest
from support import needs, python

import tecgen as tg

torch = pytest.importorskip("torch")

WITHOUT_MEMORY = """
import torch

class Wrapper(torch.Tensor):
    @staticmethod
    def __new__(cls, inner):
        self = torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)
        self.inner = inner
        return self

    @classmethod
    def __torch_dispatch__(cls, call, types, args=(), kwargs=None):
        return Wrapper(call(*(getattr(x, "inner", x) for x in args), **(kwargs or {})))

plain, freed, shrunk = (torch.tensor([3.0, 4.0]) for _ in range(3))
freed.untyped_storage().resize_(0), shrunk.untyped_storage().resize_(4)
as_out = lambda x: tg.matmul(torch.eye(2), plain, out=x)
as_constant = lambda x: tg.jit(lambda y: y * x)(plain)
for x in (Wrapper(plain), freed, shrunk):
    for call in (tg.norm, as_out, as_constant):
        try:
            print(call(x).shape)
        except TypeError as error:
            print("does not hold its values" in str(error))
"""


@pytest.mark.sampled(4)
def test_a_tensor_without_memory_of_its_own_is_refused():
    assert python(WITHOUT_MEMORY).split() == ["True"] * 9


@needs("cc")
@pytest.mark.sampled(4)
def test_flushing_subnormals_lasts_only_while_it_is_asked_for(tmp_path):
    script = f"""
        import torch
        tiny, many = np.array([3e-320, 4e-320]), np.full(1 << 21, 2e-310)
        halve, shift = tg.jit(lambda x: x * 0.5), tg.jit(lambda x, by: x + by)
        assert torch.set_flush_denormal(True)
        assert tg.norm(np.array([3.0, 4])) == 5 and tg.prod(np.ones(3)) == tg.det(np.eye(70)) == 1
        shift(np.zeros(1), 5e-324)
        tg.export({str(tmp_path / "module")!r}, {{"halve": (halve, [many])}})
        functions = halve, tg.load({str(tmp_path / "module")!r}).halve
        for flushes in (True, False, True, False):
            torch.set_flush_denormal(flushes)
            for function in functions * 5:
                assert function(many).tobytes() == (many * 0.5).tobytes()
        print(tg.norm(tiny), *shift(np.zeros(1), 0.0), *shift(np.zeros(1), 5e-324))
    """
    output = python(script, TECGEN_NUM_THREADS=4, TECGEN_CACHE_DIR=tmp_path / "cache")
    assert output == "5e-320 0.0 5e-324"


@pytest.mark.parametrize("part", [lambda x: x, lambda x: x.T, lambda x: x.detach()])
def test_autograd_notices_a_write_through_out(part):
    x, saved = torch.ones(2, 2, requires_grad=True), torch.ones(2, 2)
    loss = (x * saved).sum()
    tg.matmul(torch.ones(2, 2), torch.ones(2, 2), out=part(saved))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


class Quantity(np.ndarray):
    unit = "m"


class Angle(np.ndarray):
    def __array_ufunc__(self, *_, **__):
        return NotImplemented


@pytest.mark.parametrize("kind", [Quantity, Angle])
def test_units_that_an_op_drops_are_a_warning_at_the_callers_line(kind):
    for _ in range(2):
        with pytest.warns(UserWarning, match=f"x is a {kind.__name__}, whose units") as caught:
            tg.norm(np.ones(2).view(kind))
        assert caught[0].filename == __file__


@pytest.mark.parametrize("kind", [Quantity, Angle])
@pytest.mark.parametrize("function", [tg.jit(lambda x: x + 1), tg.grad(tg.sum)])
def test_a_compiled_function_refuses_units(kind, function):
    with pytest.raises(TypeError, match=f"x is a {kind.__name__}, which has units"):
        function(np.ones(2).view(kind))


def test_subclasses_that_mean_their_numbers_stay_silent(tmp_path):
    mapped = np.memmap(tmp_path / "x", "float64", "w+", shape=(1, 2))
    mapped[:] = 3, 4
    with warnings.catch_warnings(action="error"):
        for x in (mapped, mapped.view(np.recarray), mapped.view(type("Plain", (np.ndarray,), {}))):
            assert tg.norm(x) == 5
