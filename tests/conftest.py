import pytest

import tecgen as tg


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TECGEN_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(params=["direct", "jit"])
def call(request):
    """Calls an op on arrays, or inside a jitted function with its options closed over."""

    def inside_jit(op, *arrays, **options):
        return tg.jit(lambda *tensors: op(*tensors, **options))(*arrays)

    return inside_jit if request.param == "jit" else lambda op, *a, **options: op(*a, **options)
