"""As much of macOS and Windows as Linux can show."""

import dataclasses
import re
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
from support import needs, run

import tecgen as tg
from tecgen.codegen import target as targets
from tecgen.codegen.cpu import build, entry, pool, systems
from tecgen.ir.graph import Program
from tecgen.runtime import host

WITHOUT_POSIX = """
    import os, signal, sys, time
    for name in ("fork", "register_at_fork", "sched_getaffinity", "memfd_create", "getuid"):
        vars(os).pop(name, None)
    del signal.SIGALRM, signal.setitimer, time.CLOCK_MONOTONIC
    sys.modules.update(fcntl=None, resource=None, pwd=None, termios=None)

    import numpy as np, tecgen as tg, tecgen.tools.cli
    del sys.modules["fcntl"]  # which TVM uses on Linux
    print(tg.sum(np.ones(2_000_000)), os.listdir(os.environ["TMPDIR"]))
"""


def test_tecgen_imports_and_compiles_without_what_only_posix_or_linux_has(tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    script = textwrap.dedent(WITHOUT_POSIX)
    printed = run(sys.executable, "-c", script, TECGEN_CACHE_DIR=tmp_path, TMPDIR=temporary)
    assert printed == "2000000.0 []"


@needs("cc")
@pytest.mark.parametrize("system", [systems.MacOs, systems.Windows])
def test_the_pool_runs_on_an_imitation_of_each_system(tmp_path, monkeypatch, system):
    monkeypatch.setattr(entry, "system_of", lambda _: system())
    tg.export(module := tmp_path / "pool", {"f": (tg.sqrt, [tg.Spec("n", float)])})
    sources = Path(__file__).with_name("other_systems.c"), module / "libpool.a"
    run("cc", f"-I{module}", *sources, "-lm", "-pthread", "-o", tmp_path / "main")
    assert run(tmp_path / "main") == "both workers slept and woke"


@pytest.mark.parametrize(
    ("cpu", "triple", "needed", "absent"),
    [
        ("apple-m1", "arm64-apple-darwin", "dispatch_semaphore_wait", r"sem_(init|post|wait)"),
        ("x86-64-v3", "x86_64-pc-windows-msvc", "CreateThread", r"pthread|sem_|sched_|clock_get"),
    ],
    ids=["macOS", "Windows"],
)
def test_code_for_each_system_calls_only_what_it_has(monkeypatch, cpu, triple, needed, absent):
    def halve(x):
        return tg.while_loop(lambda v: v > 1, lambda v: v / 2, x)

    target = targets.Target(cpu, triple, 16, 16)
    monkeypatch.setattr(build, "find_target", lambda _: target)
    source = tg.lower(tg.vmap(halve), tg.Spec("n", float), target=f"cpu:{cpu}").source
    threads = pool.PoolModule(systems.system_of(target))
    source += build.CpuBuild(Program((), ()), [], target)._compile(threads).inspect_source("asm")
    assert needed in source and not re.search(absent, source)


@pytest.mark.parametrize(
    ("machine", "detected", "expected"),
    [
        ("AMD64", ["SSE42", "AVX", "AVX2", "FMA3"], ("x86_64", 32, 16, True)),
        ("arm64", ["NEON", "ASIMD"], ("aarch64", 16, 32, True)),
    ],
)
def test_without_proc_the_cpu_is_known_from_numpy(monkeypatch, machine, detected, expected):
    monkeypatch.setattr(host, "_first_processor", dict)
    monkeypatch.setattr(host.platform, "machine", lambda: machine)
    monkeypatch.setattr(np._core._multiarray_umath, "__cpu_features__", dict.fromkeys(detected, 1))
    monkeypatch.setattr(host, "cpu", host.cpu.__wrapped__)
    found = dataclasses.astuple(targets.host_target.__wrapped__())
    assert (host.cpu().architecture, *found[2:5]) == expected


def test_a_virtual_cpu_that_llvm_takes_for_a_32_bit_one_still_compiles(monkeypatch):
    if host.cpu().architecture != "x86_64":
        pytest.skip("needs an x86-64 host")
    monkeypatch.setattr(build.llvm, "llvm_get_system_cpu", lambda: "pentium-m")
    assert "%rdi" in tg.lower(tg.sqrt, np.ones(3)).source


@pytest.mark.parametrize("cpu", ["i686", "pentium4", "help", "native", "", "x86-64,+avx", "a\0"])
def test_a_target_that_llvm_cannot_build_for_is_refused(cpu):
    with pytest.raises(ValueError, match=r"is a 32-bit CPU|is not known"):
        tg.lower(tg.sqrt, np.ones(3), target=f"cpu:{cpu}")
