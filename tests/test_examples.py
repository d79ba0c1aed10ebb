import importlib
import tracemalloc

import arm
import diffusion_tensor
import elastic
import inverse_kinematics
import kabsch
import kalman
import normals
import numpy as np
import procrustes
import pytest
import soap_film
import spot_fit
import zero_forcing
from compare import check

from tecgen.runtime import threads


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


def test_the_gradient_of_a_meshs_area():
    soap_film.check(inputs := soap_film.data(2000), soap_film.run(*inputs))


@pytest.mark.parametrize("program", [kalman, spot_fit, arm, normals, elastic])
def test_a_program_for_one_item_is_right_and_keeps_little_beside_its_results(program):
    inputs = program.data(2001)
    program.check(inputs, program.run(*inputs))
    larger = [x if len(x) != len(inputs[-1]) else np.concatenate([x] * 40) for x in inputs]
    if program is normals:  # more of the points that all items share would be traced again
        larger[0] = inputs[0]
    tracemalloc.start()
    results = program.run(*larger)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    size = sum(x.nbytes for x in (results if isinstance(results, tuple) else [results]))
    assert peak - size < size / 10 + threads.count() * 2**19


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(("name", "options"), [("torch", {"backend": "aot_eager"}), ("jax", {})])
def test_a_model_learns_through_a_procrustes_layer(name, options):
    pytest.importorskip(name)
    example = importlib.import_module(f"procrustes_{name}")
    layers = procrustes.nearest_rotation, example.own_layer
    ours, theirs = (procrustes.train(example.new_step(x, **options), 20)[:2] for x in layers)
    assert ours[1] < ours[0] / 2 and ours == pytest.approx(theirs, rel=1e-2)
    slope = example.gradient_at_identity(procrustes.nearest_rotation)[0]
    np.testing.assert_allclose(slope, [[0, 0.5, 0], [-0.5, 0, 0], [0, 0, 0]], atol=1e-6)
