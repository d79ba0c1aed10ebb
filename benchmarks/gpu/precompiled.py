"""Lets ``jit`` run on a machine with neither TVM nor NVRTC, from kernels that the bundle holds.

Only the compiler is left out: calls are still traced, lowered, scheduled, looked up and launched.
"""

import contextlib
import pickle
from unittest import mock

from tecgen.compiler import plan
from tecgen.compiler.pipeline import Pipeline
from tecgen.runtime import cache
from tecgen.runtime.cuda import nvrtc
from tecgen.schedules import lookup

FILE = "kernels.pickle"


@contextlib.contextmanager
def _instead_of_the_cache(fetch):
    """A kernel's key must be the same on both machines, so no compiler or tuning log counts."""
    with (
        mock.patch.object(cache, "fetch", fetch),
        mock.patch.object(nvrtc, "describe", str),
        mock.patch.object(lookup, "paths", tuple),
    ):
        yield


@contextlib.contextmanager
def recording(folder, target):
    """Whatever is compiled for the CPU within it is also compiled for ``target``."""
    artifacts = {}

    def both(name, traced, *rest):
        with _instead_of_the_cache(lambda key, build, _: artifacts.update({key: build()})):
            Pipeline(name, traced, target).kernel(None)
        return Pipeline(name, traced, *rest)

    with mock.patch.object(plan, "Pipeline", both):
        yield
    (folder / FILE).write_bytes(pickle.dumps(artifacts))


def replaying(folder):
    artifacts = pickle.loads((folder / FILE).read_bytes())
    return _instead_of_the_cache(lambda key, _, load: load(artifacts[key]))
