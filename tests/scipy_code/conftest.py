import mock_gpu
import numpy as np
import pytest
from support import is_on_gpu

import tecgen as tg
from tecgen.frontend import trees


@pytest.fixture
def exported(tmp_path, request):
    """A function, exported for arrays like these and loaded."""

    def export(function, *arrays):
        specs = [tg.Spec(np.shape(x), x.dtype) for x in arrays]
        target = "c" if request.config.getoption("--through-c") else "cpu"
        target = "cuda" if is_on_gpu(request.config) else target
        tg.export(tmp_path / "kit", {"run": (function, specs)}, target=target)
        run = tg.load(tmp_path / "kit").run

        def on_the_gpu(*arrays, **seeds):
            return trees.mapped(mock_gpu.to_host, run(*map(mock_gpu.to_gpu, arrays), **seeds))

        return on_the_gpu if target == "cuda" else run

    return export
