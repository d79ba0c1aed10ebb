"""Ctrl-C, a kill and a rival, each at a chosen point in a compile."""

from support import python

PRELUDE = """
        import multiprocessing, os, signal, threading
        from concurrent.futures import ThreadPoolExecutor

        def at(name, action):
            'Runs the action when a function or a module of that name next starts.'
            actions = [action]

            def watch(frame, event, _):
                if event == "call" and name in (frame.f_code.co_name, frame.f_globals["__name__"]):
                    sys.setprofile(None)
                    threading.setprofile(None)
                    if actions:
                        actions.pop()()

            sys.setprofile(watch)
            threading.setprofile(watch)  # LLVM has a thread of its own

        def add(n):
            'A program of its own for each n.'
            return tg.jit(lambda *terms: sum(terms))(*np.ones(n, int))

        def suffixes():
            return [name.rpartition(".")[2] for name in os.listdir(os.environ["TECGEN_CACHE_DIR"])]
"""


def test_after_ctrl_c_anywhere_in_a_compile_the_same_call_works(tmp_path):
    script = """
        def interrupt(point, n):
            at(point, lambda: signal.raise_signal(signal.SIGINT))
            try:
                add(n)
            except KeyboardInterrupt:
                return
            sys.exit(f"{point} was not interrupted")

        for module in ("tvm_ffi.container", "tvm.tirx.stmt", "tvm_ffi_orcjit.session"):
            interrupt(module, 2)
        points = ["emit", "_compile", "require_room", "write_whole", "load_module"]
        for n, point in enumerate(points, 3):
            interrupt(point, n)
            with ThreadPoolExecutor() as other:  # which a lock that is still held would stop
                print(other.submit(add, n).result())
        print(add(2), *set(suffixes()), signal.getsignal(signal.SIGINT).__name__)
    """
    printed = python(PRELUDE + script, TECGEN_CACHE_DIR=tmp_path)
    assert printed.split() == ["3", "4", "5", "6", "7", "2", "kernel", "default_int_handler"]


def test_a_killed_compile_leaves_nothing_and_rivals_for_one_kernel_leave_one_entry(tmp_path):
    script = """
        def start(point, action, n):
            def work():
                at(point, action)
                os._exit(add(n))

            (child := forking.Process(target=work)).start()
            return child

        def status(child):
            child.join()
            return child.exitcode

        forking = multiprocessing.get_context("fork")
        tg.lower(tg.t, np.eye(2)).source  # so that no child need import TVM
        kill = lambda: signal.raise_signal(signal.SIGKILL)
        print([status(start(point, kill, 3)) for point in ("emit", "require_room")], suffixes())

        # All have missed the cache and compiled before any stores its kernel.
        barrier = forking.Barrier(3)
        children = [start("write_whole", barrier.wait, 3) for _ in range(3)]
        print([*map(status, children)], suffixes(), add(3), tg.cache_info()[:2])

        def in_thread(_):
            at("fetch", barrier.wait)
            return int(add(4))

        with ThreadPoolExecutor(3) as threads:
            print([*threads.map(in_thread, range(3))], suffixes(), tg.cache_info()[:2])
    """
    assert python(PRELUDE + script, TECGEN_CACHE_DIR=tmp_path, TMPDIR=tmp_path).splitlines() == [
        "[-9, -9] []",
        "[3, 3, 3] ['kernel'] 3 (0, 1)",
        "[4, 4, 4] ['kernel', 'kernel'] (1, 1)",
    ]
