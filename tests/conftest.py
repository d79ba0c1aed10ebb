import pytest

import tecgen as tg
from tecgen.schedules.cpu.primitives import MatrixPerLane


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TECGEN_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


def _inside_jit(op, *arrays, **options):
    return tg.jit(lambda *tensors: op(*tensors, **options))(*arrays)


@pytest.fixture(params=["direct", "jit"])
def call(request):
    """Calls an op on arrays, or inside a jitted function with its options closed over."""
    return _inside_jit if request.param == "jit" else lambda op, *a, **options: op(*a, **options)


@pytest.fixture(params=["lanes", "lapack"])
def solve_by(request, monkeypatch):
    """Calls a decomposition or a solver on one route, whatever the size of its input."""
    monkeypatch.setattr(MatrixPerLane, "matches", lambda *_: request.param == "lanes")
    return _inside_jit  # a new function has no plans from the other route
