"""Runs one piece of source under NumPy and under tecgen, and compares the results."""

import types
import warnings

import numpy as np
from support import eps

import tecgen as tg
import tecgen.numpy as tnp
from tecgen.frontend import trees
from tecgen.frontend.calls.function import trace_specs
from tecgen.ir.interpreter import interpret


def with_the_import_changed(function):
    scope = function.__globals__ | {"np": tnp}
    for name, value in function.__globals__.items():
        if isinstance(value, types.FunctionType) and value.__globals__ is function.__globals__:
            scope[name] = types.FunctionType(value.__code__, scope, name, value.__defaults__)
    return types.FunctionType(
        function.__code__, scope, function.__name__, function.__defaults__, function.__closure__
    )


def flat(result):
    return (
        [leaf for part in result for leaf in flat(part)]
        if isinstance(result, list | tuple)
        else [result]
    )


def _with_copies(function):
    """A view of an argument comes from the caller's array, and only its copy from the kernel."""

    def both(*arguments):
        results = flat(function(*arguments))
        return results + [x.copy() if type(x) is tg.Tensor else x for x in results]

    return both


def assert_acts_as_numpy(function, *arguments, run=tg.jit, ulps=200):
    """The values, shapes and dtypes are NumPy's, and so is what it writes to its arguments."""
    ours, theirs = (
        trees.mapped(lambda x: x.copy() if isinstance(x, np.ndarray) else x, arguments)
        for _ in range(2)
    )
    with warnings.catch_warnings(action="ignore"):
        compiled = run(_with_copies(with_the_import_changed(function)))
        found, expected = [*map(np.array, flat(compiled(*ours)))], 2 * flat(function(*theirs))
    if run is tg.jit:
        found, expected = found + flat(ours), expected + flat(theirs)
    assert len(found) == len(expected)
    for ours, theirs in zip(map(np.asarray, found), map(np.asarray, expected), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if theirs.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs)
            continue
        scale = float(np.max(abs(theirs), initial=0, where=np.isfinite(theirs)))
        unit = ulps * eps(theirs.dtype) if theirs.itemsize > 2 else 4 * eps(theirs.dtype)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=unit * scale)


def interpreted_with_checks(function):
    """Like ``interpreted``, and it raises what a compiled call would."""

    def run(*arrays):
        trace = trace_specs(function, arrays)
        outputs = interpret(trace.checked, arrays)
        if trace.fault and outputs[-1]:
            failure = trace.failures[outputs[-1] - 1]
            raise failure.kind(failure.text())
        return trace.structure(iter(outputs))

    return run
