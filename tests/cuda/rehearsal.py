"""Runs the hardware check on the mock GPU, as on a machine with only Python, NumPy and PyTorch.

The work that should fill a card is made smaller. All else is the bundle's own code.
"""

import contextlib
import dataclasses
import importlib
import os
import re
import subprocess
import sys
import tempfile
from importlib import machinery, metadata
from pathlib import Path
from unittest import mock

HERE = Path(__file__).parent
_MAX_SIDE, _MAX_ITEMS = 70, 40
# The few checks that show each part at work, for a quick test.
FEW = ("scalars", "transpose", "numpy_code", "large_qr", "cublas_product")
_kept = contextlib.ExitStack()


@contextlib.contextmanager
def shrunk(is_brief):
    """In force both when the bundle is made and when it runs."""
    import batched
    import checks
    import large
    import timed

    def smaller(shape):
        return (*(min(n, 4) for n in shape[:-2]), *(min(n, _MAX_SIDE) for n in shape[-2:]))

    cases = {n: x._replace(shapes=[*map(smaller, x.shapes)]) for n, x in large.LARGE.items()}
    cases["tall_svd"] = large.LARGE["tall_svd"]
    rows = [
        dataclasses.replace(x, operands=tuple((kind, smaller(s)) for kind, s in x.operands))
        for x in timed.TIMED
    ]
    tables = [
        (large.LARGE, {"many_sides": cases["many_sides"]} if is_brief else cases),
        (batched.BATCHES, dict.fromkeys(() if is_brief else batched.BATCHES, _MAX_ITEMS)),
        (checks.CHECKS, {n: x for n, x in checks.CHECKS.items() if n in FEW or not is_brief}),
    ]
    with contextlib.ExitStack() as stack:
        for table, entries in tables:
            stack.enter_context(mock.patch.dict(table, entries, clear=True))
        stack.callback(timed.TIMED.__setitem__, slice(None), [*timed.TIMED])
        timed.TIMED[:] = rows[:1] if is_brief else rows
        yield


def make(folder, is_brief):
    import make_bundle
    import mock_gpu

    with shrunk(is_brief), mock_gpu.installed(), contextlib.ExitStack() as stack:
        if is_brief:
            from_c = [name for name in make_bundle.FROM_C if name in FEW]
            stack.enter_context(mock.patch.multiple(make_bundle, EXAMPLES=(), FROM_C=from_c))
        make_bundle.write(folder, "cuda:sm_90")


def environment(folder, is_brief):
    """For the bundle's processes. It has none of tecgen's settings."""
    (hooks := folder.with_name("hooks")).mkdir(exist_ok=True)
    (hooks / "sitecustomize.py").write_text(
        f"import sys\nif '--part' in sys.orig_argv:\n    sys.path.append({str(HERE)!r})\n"
        f"    import rehearsal\n    rehearsal.become_the_gpu_machine({str(folder)!r}, {is_brief})\n"
    )
    kept = {name: value for name, value in os.environ.items() if not name.startswith("TECGEN_")}
    return kept | {"PYTHONPATH": f"{folder}{os.pathsep}{hooks}"}


def _with_requirements(*names):
    found, waiting = set(), [*names]
    while waiting:
        if (name := _normal(waiting.pop())) not in found:
            found.add(name)
            with contextlib.suppress(metadata.PackageNotFoundError):
                lines = (x for x in metadata.requires(name) or () if "extra" not in x)
                waiting += (re.match(r"[\w.-]+", line)[0] for line in lines)
    return found


def _normal(name):
    return re.sub(r"[-_.]+", "-", name).lower()


def become_the_gpu_machine(folder, is_brief):
    """Hides every package that neither NumPy nor PyTorch needs, and installs the mock."""
    allowed = _with_requirements("numpy", "torch") | {"tecgen", _normal("lazy_loader")}
    owners = metadata.packages_distributions().items()
    hidden = {name for name, found in owners if allowed.isdisjoint(map(_normal, found))}

    class Finder(machinery.PathFinder):
        @classmethod
        def find_spec(cls, name, path=None, target=None):
            return None if name in hidden else super().find_spec(name, path, target)

    # The mock needs these, and keeps them to itself.
    helpers = {name: importlib.import_module(name) for name in ("pytest", "scipy.linalg")}
    for name in [name for name in sys.modules if name.partition(".")[0] in hidden]:
        helpers[name] = sys.modules.pop(name)
    sys.meta_path[sys.meta_path.index(machinery.PathFinder)] = Finder
    for name in ("tecgen", *(f"tecgen.runtime.cuda.{x}" for x in ("memory", "nvrtc"))):
        assert importlib.import_module(name).__file__.startswith(folder)
    sys.modules.update(helpers)
    import mock_gpu.arrays

    for name in helpers:
        del sys.modules[name]

    _kept.enter_context(mock_gpu.installed())
    _kept.enter_context(shrunk(is_brief))
    mock_gpu.cusolver().export_symbols()
    mock_gpu.arrays.put_torch_on_the_gpu(helpers["pytest"].MonkeyPatch())


if __name__ == "__main__":
    sys.path += [str(HERE.parents[1] / name) for name in ("benchmarks/gpu", "examples")]
    with tempfile.TemporaryDirectory() as parent:
        make(bundle := Path(parent, "bundle"), is_brief=False)
        command = [sys.executable, bundle / "run.py", "--seconds=36000", *sys.argv[1:]]
        sys.exit(subprocess.run(command, cwd=parent, env=environment(bundle, False)).returncode)
