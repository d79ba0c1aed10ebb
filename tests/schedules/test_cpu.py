import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import assert_close, interpreted, random, rules, wide

import tecgen as tg
from tecgen.codegen.target import Target, host_target
from tecgen.frontend.calls.function import trace_specs
from tecgen.runtime import loader
from tecgen.schedules.choose import choose
from tecgen.transforms import lowering

AVX2 = "cpu:x86-64-v3"


def own_matmul(x, y):
    k = tg.reduce_axis(x.shape[1])
    return tg.compute((x.shape[0], y.shape[1]), lambda i, j: tg.sum(y[k, j] * x[i, k], axis=k))


STRUCTURES = [
    ("PackedContraction", tg.matmul, [(301, 517), (517, 203)]),
    ("PackedContraction", own_matmul, [(301, 517), (517, 203)]),
    ("SmallProducts", tg.matmul, [(1001, 5, 7), (1001, 7, 9)]),
    ("MatrixVector", tg.matmul, [(301, 517), (517,)]),
    ("OuterReduction", tg.matmul, [(517,), (517, 301)]),
    ("OuterReduction", lambda x: x.T @ x, [(20_001, 5)]),
    ("OuterReduction", lambda x: tg.norm(x, 2, 0), [(2301, 517)]),
    ("InnerReduction", lambda x: tg.norm(x, 2, 1), [(301, 517)]),
    ("InnerReduction", tg.dist, [(301, 517), (301, 517)]),
    ("Transpose", tg.t, [(301, 517)]),
    ("Map", lambda x: tg.norm(x, 2, 1), [(1001, 3)]),
    ("Map", lambda x, y: x * y + 1, [(301, 517), (517,)]),
]


@pytest.mark.parametrize(("rule", "function", "shapes"), STRUCTURES)
def test_structure_picks_a_vectorised_and_threaded_rule(rule, function, shapes):
    specs = [tg.Spec(shape, "float32") for shape in shapes]
    assert rules(function, *specs, target=AVX2) == [rule]
    lowered = tg.lower(function, *specs, target=AVX2)
    assert "_start(" in lowered.schedule  # which hands its parts to the threads
    assert re.search(r"v(fmadd|mul|perm|unpck)\w+\s.*%ymm", lowered.source)


@pytest.mark.parametrize("dtype", ["float32", "complex128", "bool"])
@pytest.mark.parametrize("shape", [(5, 7, 3), (150, 211, 3)])
def test_an_irregular_copy_goes_through_te(dtype, shape):
    def scramble(x):
        return tg.compute(shape, lambda i, j, c: x[i, (i + j * j) % shape[1], c])

    x = random(shape, dtype) if dtype != "bool" else random(shape) > 0
    i, j = np.ogrid[: shape[0], : shape[1]]
    assert rules(scramble, x) == ["Gather"]
    assert_array_equal(tg.jit(scramble)(x), x[i, (i + j * j) % shape[1]])


@pytest.mark.parametrize("dtype", ["float32", "complex128", "float16", "int16"])
@pytest.mark.parametrize("flips", [(False, False), (True, True)])
@pytest.mark.parametrize("sizes", [(67, 1043, 531), (2, 300, 1201), (401, 8300, 19), (33, 17, 25)])
@pytest.mark.sampled(24)
def test_products_of_odd_sizes(dtype, flips, sizes):
    m, k, n = sizes
    x, y = random((m, k), dtype), random((k, n), dtype)
    operands = [a.T.copy() if flip else a for a, flip in zip((x, y), flips, strict=True)]
    assert_close(tg.matmul(*operands, *flips), wide(x) @ wide(y), dtype)


def run(function, specs, arrays, target, pick=0):
    """Run on this machine a kernel scheduled for ``target``, with each knob's ``pick``-th value."""
    from tecgen.codegen.cpu.build import CpuBuild

    program = trace_specs(function, specs).program
    sizes = {}
    for spec, array in zip(specs, arrays, strict=True):
        sizes.update(zip(spec.shape, array.shape, strict=True))
    lowered = lowering.lower(program)
    choices = choose(lowered, target)
    for choice in choices:
        for name, values in choice.rule.knobs(choice.subject, target).items():
            choice.knobs[name] = values[pick % len(values)]
    kernel = loader.Kernel(CpuBuild(lowered, choices, target).artifact())
    table = kernel.table([sizes.get(symbol.name, symbol.hint) for symbol in lowered.symbols])
    expected = tg.jit(function)(*map(wide, arrays))
    out = np.full(expected.shape, np.nan, program.outputs[0].dtype)
    scratch = np.empty(kernel.scratch_bytes(id(table)), np.uint8)
    kernel.run(*map(id, (table, scratch, *arrays, out)))
    assert_close(out, expected)


@pytest.mark.parametrize(("rule", "function", "shapes"), STRUCTURES[1:])
@pytest.mark.parametrize(("vector_bytes", "pick"), [(16, 0), (64, 0), (32, 1), (32, 2)])
@pytest.mark.sampled(16)
def test_other_vector_units_and_knobs_give_the_same_answer(
    rule, function, shapes, vector_bytes, pick
):
    arrays = [random(shape, "float32") for shape in shapes]
    target = Target(None, None, vector_bytes, 16 if pick else 32)
    run(function, [tg.Spec(x.shape, x.dtype) for x in arrays], arrays, target, pick)


@pytest.mark.parametrize(("rule", "function", "shapes"), STRUCTURES[1:])
@pytest.mark.sampled(8)
def test_every_size_can_be_given_at_run_time(rule, function, shapes):
    specs = [tg.Spec([f"size{size}" for size in shape], "float32") for shape in shapes]
    run(function, specs, [random(shape, "float32") for shape in shapes], host_target())


@pytest.mark.parametrize(
    ("target", "instruction"), [("cpu:aarch64", r"fmla\s+v\d+\.4s"), ("cpu:x86-64-v4", "%zmm")]
)
def test_other_targets_use_their_own_vectors(target, instruction):
    x = tg.Spec((200, 200), "float32")
    assert re.search(instruction, tg.lower(tg.matmul, x, x, target=target).source)


def test_an_irregular_copy_takes_a_run_time_batch():
    def flatten(x):
        return x.mT.reshape(x.shape[0], 600), x[:, :, :3].reshape(x.shape[0], 15)

    for batch in (10, 500):
        x = random((batch, 5, 120))
        assert rules(flatten, x) == ["Gather", "Gather"]
        for result, expected in zip(tg.jit(flatten)(x), flatten(x), strict=True):
            assert_array_equal(result, expected)


def per_item(x, y, shared):
    gram = x.mH @ x + shared
    return tg.solve(gram, y[..., None]) / tg.norm(gram)[..., None, None], abs(gram).max(-1) * y[
        :, :1
    ]


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_steps_on_small_items_run_as_one_chain_at_any_batch_size(dtype):
    function, shared = tg.jit(per_item), 9 * np.eye(3, dtype=dtype)
    x, y = random((5003, 7, 3), dtype), random((5003, 3), dtype)
    assert rules(function, x, y, shared) == ["ItemPerLane"]
    whole = function(x, y, shared)
    for result, expected in zip(whole, interpreted(per_item)(x[:40], y[:40], shared), strict=True):
        assert_close(result[:40], expected)
    for count in (2, 8, 37):
        for part, result in zip(function(x[-count:], y[-count:], shared), whole, strict=True):
            assert_array_equal(part, result[-count:])


def test_a_reduction_over_the_batch_separates_two_chains():
    def whiten(x):
        outer = tg.exp(x.mT @ x)
        centred = outer - outer.mean(0)
        return centred @ centred / tg.norm(centred)[:, None, None]

    x = random((100, 4, 3)) / 4
    assert rules(whiten, x)[-1] == "ItemPerLane"
    assert_close(tg.jit(whiten)(x), interpreted(whiten)(x))


@pytest.mark.parametrize(
    "function", [lambda x: (x[:, 0] * 2, x[:, 1] + 1), lambda x: x / tg.norm(x, 2, -1, True)]
)
def test_long_rows_with_little_between_the_steps_stay_where_they_lie(function):
    assert "ItemPerLane" not in rules(function, tg.Spec(("n", 100), "float32"))


@pytest.mark.parametrize("length", [2**23 - 1, 2**23, 2**24 + 77, 2**26 + 5])
def test_a_long_sum_takes_each_term_once_as_its_pieces_grow(length):
    x = np.random.default_rng(length).integers(1, 8, length, np.int8)
    assert tg.sum(x) == x.sum()
    x = x[: 2**24 + 77].astype("float64")
    assert tg.dot(x, x + 1) == x @ (x + 1)
