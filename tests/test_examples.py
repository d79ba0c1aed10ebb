import tracemalloc

import diffusion_tensor
import inverse_kinematics
import kabsch
import numpy as np
import pytest
import zero_forcing
from compare import check


@pytest.mark.parametrize(
    ("ours", "plain", "arrays"),
    [
        (diffusion_tensor.fit, diffusion_tensor.plain, diffusion_tensor.phantom((9, 9, 3))),
        (inverse_kinematics.step, inverse_kinematics.plain, inverse_kinematics.poses(101)),
        (zero_forcing.detect, zero_forcing.plain, zero_forcing.transmissions(101)),
        (kabsch.align, kabsch.plain, kabsch.point_sets(101)),
    ],
)
def test_an_example_agrees_with_numpy(ours, plain, arrays):
    check(ours, plain, arrays)


def test_the_tensor_fit_stores_nothing_for_the_whole_batch():
    signals, design = diffusion_tensor.phantom((100, 100, 3))
    diffusion_tensor.fit(signals, design)
    tracemalloc.start()
    results = diffusion_tensor.fit(signals, design)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - sum(np.asarray(x).nbytes for x in results) < signals.nbytes / 2
