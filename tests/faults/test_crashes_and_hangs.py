"""Sizes that no memory holds, and Ctrl-C while LLVM works."""

import platform
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from support import needs

import tecgen as tg


def sines(steps):
    return lambda x: tg.fori_loop(0, steps, lambda _, c: np.sin(c), x)


def powers(x):
    return (x[:, None, None, None] + x[:, None, None] * x[:, None] + x).sum()


def long_rows(x):
    return tg.scan(lambda c, _: (np.sin(c), c), x, length=2**55)[1]


@pytest.mark.parametrize(
    ("function", "size"),
    [
        (tg.vmap(tg.grad(sines(2**61))), 64),
        (tg.vmap(tg.grad(sines(2**58))), 3),
        (tg.vmap(tg.grad(sines(2**45))), 64),
        (tg.grad(lambda x: sines(2**48)(x).sum()), 8192),
        (tg.vmap(lambda x: np.cumsum(np.broadcast_to(x, (2**55,)))[-1]), 64),
        (tg.vmap(long_rows), 64),
        (tg.jit(powers), 2**16),
    ],
)
def test_a_size_that_would_wrap_is_refused(function, size):
    with pytest.raises((MemoryError, ValueError), match=r"memory|too large|allocate|64 bits"):
        function(np.ones(size))


def test_a_kernel_that_served_a_small_size_refuses_one_that_would_wrap():
    def total(x, y):
        count = y.shape[0]
        return tg.grad(lambda x: sines(count)(x).sum())(x)

    slope, x = tg.jit(total), np.zeros(8192)
    assert (slope(x, np.ones((40, 0))) == 1).all()
    with pytest.raises(MemoryError):
        slope(x, np.ones((2**48, 0)))


def test_under_xla_too():
    jax = pytest.importorskip("jax")
    with pytest.raises(Exception, match="more scratch memory"):
        jax.jit(tg.vmap(tg.grad(sines(2**56))))(jax.numpy.ones(64))


@needs("cc")
def test_an_export_has_a_status_for_it(tmp_path):
    def slopes(x, steps):
        return tg.vmap(tg.grad(sines(steps.shape[0])))(x).sum(keepdims=True)

    def terms(x):
        i, j, k, m = axes = [tg.reduce_axis(x.shape[0]) for _ in range(4)]
        return tg.compute((), lambda: tg.sum(x[i] * x[j] * x[k] * x[m], axis=axes))

    specs = [tg.Spec(("n",), "float64"), tg.Spec(("m", 0), "int8")]
    tg.export(tmp_path / "large", {"slopes": (slopes, specs), "terms": (terms, specs[:1])})
    module = tg.load(tmp_path / "large")
    assert (module.slopes(np.zeros(3), np.ones((5, 0), "i1")), module.terms(np.ones(3))) == (3, 81)
    for size, steps in ((1, 2**53), (64, 2**55), (64, 2**40)):
        with pytest.raises((MemoryError, ValueError)):
            module.slopes(np.zeros(size), np.ones((steps, 0), "i1"))
    with pytest.raises(ValueError, match="too large"):
        module.terms(np.ones(2**16))


# The first compile never ends: it builds its module over and over, and hears no signal.
ENDLESS = """
    import signal, sys, threading, numpy as np, tecgen as tg
    from tecgen.codegen.cpu.build import CpuBuild

    def endless(self, module):
        CpuBuild._compile = ordinary
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        ordinary(self, module)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        while True:
            ordinary(self, module)

    ordinary, CpuBuild._compile = CpuBuild._compile, endless
    signal.signal(signal.SIGINT, signal.default_int_handler)
    add = tg.jit(lambda x: x + 1)
    try:
        {call}
    except KeyboardInterrupt:
        print(add(np.int64(1)), tg.jit(lambda x: x * 3)(np.int64(1)))
    sys.exit(7)
"""


@pytest.mark.parametrize("call", ["add(np.int64(1))", "tg.lower(add, np.int64(1)).source"])
@pytest.mark.skipif(
    platform.libc_ver()[0] != "glibc", reason="only with glibc does an exit not wait"
)
@pytest.mark.sampled(2)
def test_ctrl_c_leaves_llvm_behind_and_the_process_goes_on_and_ends(call, tmp_path, monkeypatch):
    monkeypatch.setenv("TECGEN_CACHE_DIR", str(tmp_path))
    command = [sys.executable, "-c", textwrap.dedent(ENDLESS).format(call=call)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (7, "2 3\n", "")
