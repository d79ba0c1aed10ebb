import shutil

import mock_gpu
import pytest


@pytest.fixture
def gpu():
    if not shutil.which("g++"):
        pytest.skip("the mock GPU needs g++")
    with mock_gpu.installed():
        yield mock_gpu
