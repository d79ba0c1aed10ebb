"""Data and comparisons that the tests share."""

import os
import re
import shutil
import subprocess
import sys
import textwrap
import types
import zlib
from pathlib import Path

import numpy as np
import pytest

import tecgen as tg
from tecgen.frontend import trees
from tecgen.frontend.calls.function import trace_specs
from tecgen.ir.interpreter import interpret

_SOURCE = b"".join(map(Path.read_bytes, sorted(Path(tg.__file__).parent.rglob("*.py"))))
# Picks the sampled cases and the random programs: fixed for one source, new with each change.
SEED = int(os.environ.get("TECGEN_TEST_SEED") or zlib.crc32(_SOURCE))
INEXACT = ["float32", "float64", "complex64", "complex128"]


def random(shape, dtype="float64", seed=0):
    """Gaussian data, or small integers, fixed by the arguments."""
    rng = np.random.default_rng([seed, zlib.crc32(str(shape).encode())])
    kind = np.dtype(dtype).kind
    if kind in "iu":
        return np.asarray(rng.integers(-5 if kind == "i" else 0, 6, shape)).astype(dtype)
    x = rng.standard_normal(shape)
    return np.asarray(x + 1j * rng.standard_normal(shape) if kind == "c" else x).astype(dtype)


def definite(shape, dtype="float64"):
    x = wide(random(shape, dtype))
    return (x @ x.conj().mT + np.eye(shape[-1])).astype(dtype)


def with_spectrum(values, dtype="float64", count=5, hermitian=False):
    """Random square matrices with these singular values, or eigenvalues."""
    shape, kind = (count, len(values), len(values)), np.result_type(dtype, float)
    u, v = (np.linalg.qr(random(shape, kind, seed)).Q for seed in (0, not hermitian))
    return (u * values @ v.conj().mT).astype(dtype)


def range_ends(dtype):
    """Powers of two that take ordinary data close to overflow and to underflow."""
    limits = np.finfo(dtype)
    return 2.0 ** (limits.maxexp - 8), 2.0 ** (limits.minexp + 12)


def wide(x):
    return x.astype(np.result_type(x, np.float64))


def eps(dtype):
    return float(np.finfo(dtype).eps)


def assert_close(actual, expected, dtype=None, ulps=20):
    """Equal in shape, and within rounding of the largest expected entry."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    assert dtype is None or actual.dtype == dtype
    if actual.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected)
        return
    scale = np.max(abs(expected), initial=0, where=np.isfinite(expected))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=ulps * eps(actual.dtype) * scale)


def rules(function, *specs, **options):
    """The names of the schedule rules that a function gets."""
    return re.findall(r"(?m)^# (\w+)\(", tg.lower(function, *specs, **options).schedule)


def sourceless(function):
    """As if its file were gone."""
    code = function.__code__.replace(co_filename="<gone>")
    return types.FunctionType(code, function.__globals__, None, None, function.__closure__)


def needs(*programs):
    """Skips a test unless these programs are installed."""
    missing = [name for name in programs if not shutil.which(name)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {' and '.join(missing)}")


def run(*command, **environment):
    """The output of a command that must succeed."""
    done = subprocess.run(
        [*map(str, command)],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        capture_output=True,
        text=True,
        timeout=180,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def python(source, **environment):
    """Run a script in a new process, with ``np`` and ``tg`` imported. Returns its output."""
    script = "import sys, numpy as np, tecgen as tg\n" + textwrap.dedent(source)
    return run(sys.executable, "-c", script, **environment)


LAYOUTS = {
    "plain": lambda x: x,
    "fortran": lambda x: np.array(x, order="F"),
    "reversed": lambda x: np.flip(np.flip(x).copy()) if x.ndim else x,
    "strided": lambda x: np.stack([x, x], -1)[..., 0],
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape),
    "misaligned": lambda x: np.ndarray(x.shape, x.dtype, bytearray(b"." + x.tobytes()), 1),
    "offset": lambda x: np.concatenate([x.ravel()[:1], x.ravel()])[x.size > 0 :].reshape(x.shape),
}


def interpreted(function):
    """``function`` run by the interpreter, which checks a formula without the time to compile."""

    def run(*arrays):
        trace = trace_specs(function, arrays)
        return trace.structure(iter(interpret(trace.program, arrays)))

    return run


def finite_differences(function, arrays, direction, step=1e-6):
    """The derivative of a real ``function`` along ``direction``."""
    ahead, behind = (
        function(*(np.asarray(x + sign * step * d) for x, d in zip(arrays, direction, strict=True)))
        for sign in (1, -1)
    )
    return (ahead - behind) / (2 * step)


def assert_is_gradient(gradients, function, arrays):
    """Checks each gradient along two random directions."""
    for number, (x, gradient) in enumerate(zip(arrays, gradients, strict=True)):
        assert (gradient.shape, gradient.dtype) == (x.shape, x.dtype)
        for seed in (1, 2):
            step = random(x.shape, x.dtype, seed + 100)
            direction = [step if n == number else 0 for n in range(len(arrays))]
            expected = finite_differences(function, arrays, direction)
            slack = 1e-6 * (1 + np.linalg.norm(np.ravel(gradient)))
            assert abs(np.vdot(gradient, step).real - expected) <= slack


def assert_as_undecorated(case, decorator=tg.jit):
    """``case(decorator)`` gives what it does with no decorator: values, shapes and dtypes."""
    expected, found = (trees.leaves(case(x)) for x in (lambda function: function, decorator))
    assert len(found) == len(expected)
    for x, y in zip(found, expected, strict=True):
        if y is None or x is None:
            assert x is y
        else:
            assert_close(x, y, np.asarray(y).dtype)


def is_on_gpu(config):
    return config.getoption("--mock-gpu") or config.getoption("--real-gpu")
