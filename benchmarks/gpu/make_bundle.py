"""Writes a folder that checks and times the CUDA back end on a GPU machine that is offline."""

import argparse
import functools
import importlib
import platform
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import batched
import lazy_loader
import numpy as np
import precompiled
from checks import CHECKS, FROM_C
from large import LARGE
from timed import TIMED

import tecgen as tg
from tecgen.codegen.cpu.build import find_target
from tecgen.frontend.calls.dispatch import forget_plans
from tecgen.frontend.calls.function import trace_specs
from tecgen.ir.interpreter import interpret
from tecgen.tools.bench.cases import Case

HERE = Path(__file__).parent
EXAMPLES_FOLDER = HERE.parents[1] / "examples"
EXAMPLES = ("kalman", "spot_fit", "arm", "normals", "elastic")
MAX_BYTES = 64 << 20


def reference(function, arrays):
    """By NumPy, in double precision."""
    wide = [x.astype(np.result_type(x, float)) if x.dtype.kind in "fc" else x for x in arrays]
    return interpret(trace_specs(function, wide).program, wide)


def timed_entry(case: Case):
    op = getattr(tg, case.function)
    function = functools.partial(op, **case.options)
    if case.grad:
        function = tg.grad(case.loss(op, tg.squared_l2_norm))
    return function, [tg.Spec(shape, dtype) for dtype, shape in case.operands]


def example_entries():
    """The programs that are written for one item."""
    with mock.patch.object(sys, "path", [str(EXAMPLES_FOLDER), *sys.path]):
        modules = [*map(importlib.import_module, EXAMPLES)]
    return {module.__name__: (module.run, [*module.data(70)]) for module in modules}


def allowed_ulps(name: str) -> int:
    """An example's iteration may stop a step later, with another answer within its tolerance."""
    return 500 if name in CHECKS else 10**9


def write(folder: Path, target: str) -> None:
    folder.mkdir(parents=True)
    ignored = shutil.ignore_patterns("__pycache__")
    for package in (tg, lazy_loader):  # importing tecgen needs that one
        shutil.copytree(Path(package.__file__).parent, folder / package.__name__, ignore=ignored)
    for path in set(HERE.glob("*.py")) - {Path(__file__)}:
        shutil.copy(path, folder)

    examples = example_entries()
    tg.export(folder / "checked", checked := CHECKS | examples, target)
    for name, (function, arrays) in checked.items():
        expected = {f"out{n}": x for n, x in enumerate(reference(function, arrays))}
        np.savez(folder / f"{name}.npz", *arrays, ulps=allowed_ulps(name), **expected)
    tg.export(
        folder / "large_module", {n: (x.function, x.specs()) for n, x in LARGE.items()}, target
    )
    entries = {f"case{number}": timed_entry(case) for number, case in enumerate(TIMED)}
    for name, count in batched.BATCHES.items():
        shutil.copy(EXAMPLES_FOLDER / f"{name}.py", folder)
        function, arrays = examples[name]
        entries[name] = function, [tg.Spec((count, *x.shape[1:]), x.dtype) for x in arrays]
    tg.export(folder / "timed_module", entries, target)
    _precompile_calls(folder, target)
    _build_for_c(folder / "from_c", target)
    for source in folder.glob("*/*.c"):  # each holds a second copy of its module's kernels
        source.unlink()
    if (size := size_of(folder)) > MAX_BYTES:
        raise SystemExit(f"the bundle has {size} bytes, which is more than {MAX_BYTES}")


def _precompile_calls(folder: Path, target: str) -> None:
    from calls import CALLS, short_call

    forget_plans()
    with precompiled.recording(folder, find_target(target)):
        for pairs in CALLS.values():
            list(pairs(lambda x: x))
        short_call(lambda x: x)()


def _build_for_c(folder: Path, target: str) -> None:
    """It is linked with none of CUDA's libraries, which the check loads before it."""
    tg.export(folder, {name: CHECKS[name] for name in FROM_C}, target)
    options = "-std=c99", "-O1", "-shared", "-fPIC", "-pthread", "-DTECGEN_USE_CUBLAS"
    subprocess.run(["cc", *options, "from_c.c", "-o", "from_c.so"], cwd=folder, check=True)
    (folder / "machine.txt").write_text(platform.machine())


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="must not exist yet")
    parser.add_argument("--target", default="cuda:sm_90")
    arguments = parser.parse_args()
    write(arguments.folder, arguments.target)
    size = size_of(arguments.folder)
    print(f"{size / 2**20:.1f} MiB. On the GPU machine, run: python {arguments.folder}/run.py")
