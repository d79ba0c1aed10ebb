"""What tecgen must not do to the program that imports it."""

import os

import numpy as np
import pytest
from support import python

import tecgen as tg


def test_importing_tecgen_loads_no_heavy_package():
    assert python("print({'tvm', 'tvm_ffi', 'scipy', 'torch'} & sys.modules.keys())") == "set()"


def test_a_plain_call_loads_no_code_for_gradients_gpus_or_export():
    assert python("""
        tg.det(np.eye(3))
        late = ("autodiff", "ops.pullbacks", "ops.large_on_gpu", "export.writer", "export.loader")
        print([name for name in late if f"tecgen.{name}" in sys.modules])
    """) == "[]"  # fmt: skip


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs CPU affinity")
def test_compiling_and_running_leave_the_host_as_it_was():
    assert python("""
        import os
        before = sys.excepthook, os.sched_getaffinity(0)
        assert tg.jit(lambda x: tg.sum(x * 0.0625))(np.ones(2_000_000)) == 125_000
        print(before == (sys.excepthook, os.sched_getaffinity(0)), "torch" in sys.modules)
    """) == "True False"  # fmt: skip


@pytest.mark.sampled(4)
def test_threads_and_forked_children_share_one_compile_and_one_pool():
    printed = python("""
        import multiprocessing, operator, os, threading
        from concurrent.futures import ThreadPoolExecutor

        @tg.jit
        def length(x):
            return tg.norm(x * 0.046875) / 0.046875

        def workers():
            own = {str(thread.native_id) for thread in threading.enumerate()}
            return {*os.listdir("/proc/self/task")} - own

        x = np.ones(1_000_000)
        tg.lower(tg.t, x).source  # whatever threads importing TVM starts
        before = workers()
        with ThreadPoolExecutor(12) as pool:
            assert [*pool.map(lambda n: length(n * x), range(200))] == [*range(0, 200_000, 1000)]
            print(tg.cache_info().compiles, len(workers() - before))

            # Forks land while other threads are inside kernels.
            busy = [pool.submit(length, x) for _ in range(300)]
            if (child := os.fork()) == 0:
                print(length(3 * x), tg.dot(x, x), flush=True)
                sys.exit(7)
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(status, *pool.starmap(operator.call, [(length, x), (tg.norm, 2 * x)]))
    """, TECGEN_NUM_THREADS=3, PYTHONUNBUFFERED=1)  # fmt: skip
    assert printed.splitlines() == ["1 2", "3000.0 1000000.0", "7 1000.0 2000.0"]


def test_a_fork_waits_for_lapack_in_another_thread():
    assert python("""
        import os, signal, threading

        def spin():
            while not done.is_set():
                tg.svdvals(x)

        x, done, statuses = np.random.default_rng(0).random((150, 150)), threading.Event(), []
        tg.svdvals(x)
        (spinner := threading.Thread(target=spin, daemon=True)).start()
        for _ in range(8):
            done.wait(0.02)
            if (child := os.fork()) == 0:
                signal.alarm(15)
                os._exit(tg.svdvals(x).size - 150)
            statuses.append(os.waitpid(child, 0)[1])
        done.set()
        spinner.join()
        print(set(statuses))
    """) == "{0}"  # fmt: skip


def test_running_out_of_memory_is_a_memory_error_for_results_and_for_scratch():
    @tg.jit
    def small_result(x):
        table = tg.exp(x[:, None] @ x[None])
        return (table @ table).sum()

    x = np.ones(3_000_000)
    with pytest.raises(MemoryError):
        tg.maximum(x[:, None], x)
    with pytest.raises(MemoryError):
        small_result(x)


def test_a_compile_without_the_memory_for_it_is_a_memory_error():
    assert python("""
        import resource
        tg.lower(tg.t, np.eye(2)).source
        before, program = resource.getrlimit(resource.RLIMIT_AS), tg.lower(tg.inv, np.eye(5))
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (4 << 20), before[1]))
        try:
            program.source
        except MemoryError as error:
            print(str(error).startswith("compiling this program may need"))
        resource.setrlimit(resource.RLIMIT_AS, before)
        print("ret" in program.source)
    """).split() == ["True", "True"]  # fmt: skip


def test_scipy_still_imports_after_its_lapack_was_borrowed():
    assert python("""
        assert np.allclose(tg.pinv(2 * np.eye(70)), np.eye(70) / 2)
        import scipy.linalg
        print(scipy.linalg.cython_lapack.__name__, scipy.linalg.det(np.eye(3)))
    """) == "scipy.linalg.cython_lapack 1.0"  # fmt: skip


@pytest.mark.sampled(4)
def test_an_older_pytorch_starts_no_build_of_tvms_extension(tmp_path):
    pytest.importorskip("torch")
    script = """
        import os, torch

        for name in ("__dlpack_c_exchange_api__", "__c_dlpack_exchange_api__"):
            if hasattr(torch.Tensor, name):
                delattr(torch.Tensor, name)

        def refuse_the_build(event, details):
            if event == "subprocess.Popen" and "torch_c_dlpack" in str(details[1]):
                print("a build was started")
                raise OSError

        sys.addaudithook(refuse_the_build)
        before = dict(os.environ)
        print(tg.jit(lambda x: x + 1)(torch.ones(())).item(), os.environ == before)
    """
    assert python(script, TECGEN_CACHE_DIR=tmp_path, TVM_FFI_CACHE_DIR=tmp_path) == "2.0 True"
