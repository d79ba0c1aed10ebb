"""What tecgen must not do to the program that imports it."""

import os

import pytest
from support import python


def test_importing_tecgen_loads_no_heavy_package():
    assert python("print({'tvm', 'tvm_ffi', 'scipy', 'torch'} & sys.modules.keys())") == "set()"


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs CPU affinity")
def test_compiling_and_running_leave_the_host_as_it_was():
    assert python("""
        import os
        before = sys.excepthook, os.sched_getaffinity(0)
        assert tg.jit(lambda x: tg.sum(x * 0.0625))(np.ones(2_000_000)) == 125_000
        print(before == (sys.excepthook, os.sched_getaffinity(0)), "torch" in sys.modules)
    """) == "True False"  # fmt: skip


def test_a_forked_child_can_run_threaded_kernels():
    assert python("""
        import multiprocessing
        x = np.ones(4_000_000)
        assert tg.norm(x) == 2000
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(*pool.map(tg.norm, [x, 2 * x]))
    """, TECGEN_NUM_THREADS=2) == "2000.0 4000.0"  # fmt: skip


def test_scipy_still_imports_after_its_lapack_was_borrowed():
    assert python("""
        assert np.allclose(tg.pinv(2 * np.eye(70)), np.eye(70) / 2)
        import scipy.linalg
        print(scipy.linalg.cython_lapack.__name__, scipy.linalg.det(np.eye(3)))
    """) == "scipy.linalg.cython_lapack 1.0"  # fmt: skip
