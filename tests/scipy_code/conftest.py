import numpy as np
import pytest
from support import is_on_gpu

import tecgen as tg


@pytest.fixture
def exported(tmp_path, request):
    """A function, exported for arrays like these and loaded."""

    def export(function, *arrays):
        specs = [tg.Spec(np.shape(x), x.dtype) for x in arrays]
        target = "c" if request.config.getoption("--through-c") else "cpu"
        target = "cuda" if is_on_gpu(request.config) else target
        tg.export(tmp_path / "kit", {"run": (function, specs)}, target=target)
        return tg.load(tmp_path / "kit").run

    return export
