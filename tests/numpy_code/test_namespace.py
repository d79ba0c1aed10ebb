"""``tecgen.numpy`` as NumPy, as an array API namespace, and the errors that teach."""

import math
import pickle
from types import SimpleNamespace

import array_api_strict
import dask.array
import numpy as np
import pytest
from support import interpreted, sourceless

import tecgen as tg
import tecgen.numpy as tnp
from tecgen.numpy import matrices  # noqa: F401
from tecgen.numpy.registry import IMPLEMENTATIONS

X = np.arange(1.0, 4)
SHAPE_DEPENDS_ON_DATA = {
    "nonzero",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
}
# They take no array, or only its dtype, so NumPy's own serve.
NEED_NO_TENSOR = {"isdtype", "finfo", "iinfo", "__array_namespace_info__"}


def standard_functions(module):
    with array_api_strict.ArrayAPIStrictFlags(api_version="2024.12"):
        found = {name: getattr(module, name) for name in module.__all__}
    is_function = lambda x: callable(x) and not isinstance(x, type)  # noqa: E731
    return [name for name, x in found.items() if is_function(x) and "array_api_strict" not in name]


def test_each_function_of_the_standard_is_present_or_refused_for_a_reason():
    names = standard_functions(array_api_strict)
    linalg = standard_functions(array_api_strict.linalg)
    assert len(names) > 120 and len(linalg) > 20
    for name in SHAPE_DEPENDS_ON_DATA:
        with pytest.raises(TypeError, match=rf"np.{name} depends on the data|a length that data"):
            tg.lower(getattr(tnp, name), X)
    functions = [getattr(tnp, name) for name in set(names) - SHAPE_DEPENDS_ON_DATA - NEED_NO_TENSOR]
    functions += [getattr(tnp.linalg, name) for name in linalg]
    assert [
        f.__name__ for f in functions if getattr(f, "__wrapped__", f) not in IMPLEMENTATIONS
    ] == []


def test_the_standards_own_spellings():
    def function(x):
        xp = x.__array_namespace__(api_version="2024.12")
        assert xp is tnp and xp.isdtype(x.dtype, "real floating") and xp.finfo(x).bits == 64
        assert xp.result_type(x, xp.complex64) == xp.complex128
        y = xp.asarray(xp.from_dlpack(x), dtype=xp.float32, device=x.device, copy=True)
        return xp.sort(xp.concat([xp.astype(y, xp.int8), xp.arange(2)]), descending=True)

    assert interpreted(function)(X).tolist() == [3, 2, 1, 1, 0]


def test_outside_a_trace_it_is_numpy():
    assert [name for name in dir(np) if not hasattr(tnp, name)] == []
    assert (
        tnp.ndarray is np.ndarray
        and tnp.random.SFC64 is np.random.SFC64
        and isinstance(tnp.sin, np.ufunc)
    )
    assert type(tnp.zeros(2)) is type(tnp.r_[1, 2]) is type(tnp.add.outer(X, X)) is np.ndarray
    assert pickle.loads(pickle.dumps((tnp.sum, tnp.linalg.inv))) == (tnp.sum, tnp.linalg.inv)
    with pytest.raises(tnp.linalg.LinAlgError):
        tnp.linalg.inv(np.zeros((2, 2)))


def test_constants_stay_concrete():
    def function(x):
        weights = tnp.ones(3)
        weights[1:] = tnp.unique(tnp.array([5, 2, 5])) @ tnp.eye(2)
        assert f"{weights.sum():.1f}" == "8.0" and math.sqrt(weights[2] - 1) == 2
        assert weights[weights > 1].tolist() == [2, 5] and tnp.zeros_like(x).max() == 0
        parts = [x[n] for n in range(tnp.argmax(weights))] if weights[0] else []
        return tnp.zeros(weights[1].astype(int)) + parts

    assert tg.jit(function)(X).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda t: math.perm(int(t[0])), "math.perm is not implemented"),
        (lambda t: {x for x in range(3) if t[0]}, r"neither true nor false.*np.where"),
        (lambda t: t[t > 0], "a length that data decide.*Reduce it"),
        (lambda t: np.where(t > 0), "a length that data decide"),
        (lambda t: np.polyint(t), "np.polyint is not implemented"),
        (lambda t: np.power.at(t, 0, 2), "np.power.at is not implemented"),
        (lambda t: np.ma.array(t), "no data for NumPy"),
        (lambda t: tnp.zeros(t.argmax()), "must not depend on the data"),
        (lambda t: t[t.argmax() :], "a length that data decide"),
        (lambda t: t.view(int), "cannot be viewed as another type"),
        (lambda t: np.add(t, 1, out=X), "Pass it as an argument"),
        (lambda t: t[t], "must be an integer, not float64"),
        (lambda t: np.sin(t, order="F"), "keyword order= is not supported"),
        (lambda t: np.pad(t, 1, "mean"), "mode='mean' is not supported"),
        (lambda t: np.sort(t, order="a"), "keyword order= is not supported"),
    ],
)
def test_an_error_names_the_line_the_cause_and_what_to_write(function, message):
    line = function.__code__.co_firstlineno
    with pytest.raises(TypeError, match=rf"{message}(.|\n)*test_namespace.py:{line}: \(lambda t"):
        tg.lower(function, X)


def test_with_no_source_a_tensor_cannot_be_stored_in_a_numpy_array():
    def function(t):
        np.zeros(3)[0] = t[0]

    with pytest.raises(TypeError, match=r"source is missing.*tecgen\.numpy"):
        tg.lower(sourceless(function), X)


@pytest.mark.parametrize("function", [tg.norm, tg.jit(np.sin)])
def test_data_that_is_not_in_memory_gets_a_hint(function):
    with pytest.raises(TypeError, match=r"For a Dask array, use .*map_blocks"):
        function(dask.array.ones(3))
    with pytest.raises(TypeError, match="Read an HDF5 dataset first"):
        function(type("Dataset", (SimpleNamespace,), {"read_direct": None, "__hash__": id})())
