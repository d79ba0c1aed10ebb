import contextlib
import shutil

import mock_gpu
import pytest
from mock_gpu import routing

from tecgen.frontend.calls import dispatch


@pytest.fixture(params=["cpu", "cuda"])
def target(request):
    """Calls on NumPy arrays run there."""
    with contextlib.ExitStack() as stack:
        if request.param == "cuda":
            if not shutil.which("g++"):
                pytest.skip("the mock GPU needs g++")
            stack.enter_context(mock_gpu.installed())
            stack.enter_context(routing.routed())
        yield request.param
    dispatch.forget_plans()
