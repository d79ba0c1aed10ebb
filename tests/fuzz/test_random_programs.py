"""Random programs against the interpreter and finite differences. `make fuzz` draws many more."""

import os
import tempfile
from dataclasses import replace

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies as st
from random_programs import SMALL, WIDE, programs
from support import LAYOUTS, SEED, eps, interpreted, needs, random

import tecgen as tg
from tecgen.frontend.calls.function import trace_specs
from tecgen.ir import graph
from tecgen.ir.index import estimate
from tecgen.ir.interpreter import interpret
from tecgen.transforms import lowering

EFFORT = float(os.environ.get("TECGEN_FUZZ_EFFORT", 1))


def fuzzed(examples, *strategies):
    """Runs in four parts, each with its own seed, so that a quick run can take one."""

    def decorate(check):
        @pytest.mark.sampled(8)
        @pytest.mark.parametrize("part", range(4))
        def test(part):
            settings = hypothesis.settings(
                max_examples=max(round(examples * EFFORT / 4), 2),
                deadline=None,
                database=None,
                derandomize=False,
                suppress_health_check=list(hypothesis.HealthCheck),
            )
            hypothesis.seed(4 * SEED + part)(settings(hypothesis.given(*strategies)(check)))()

        return test

    return decorate


def assert_agrees_with_the_interpreter(results, function, arrays):
    program = trace_specs(function, arrays).program
    # Sums cancel, so the error is judged against the largest value on the way.
    made = (node for step in program.steps for node in graph.writes(step))
    values = interpret(graph.Program(program.inputs, (*program.outputs, *made)), arrays)
    inexact = [x for x in [*values, *arrays] if x.dtype.kind in "fc"]
    unit = max((eps(x.dtype) for x in inexact), default=0)
    peak = max((np.max(abs(x), initial=1, where=np.isfinite(x)) for x in inexact), default=0)
    for result, truth in zip(results, values[: len(program.outputs)], strict=True):
        assert (result.shape, result.dtype.name) == (truth.shape, truth.dtype.name)
        np.testing.assert_allclose(result, truth, rtol=0, atol=200 * unit * float(peak))


@fuzzed(100, programs(), st.sampled_from(list(LAYOUTS)))
def test_a_compiled_program_agrees_with_the_interpreter(drawn, layout):
    arrays = drawn.arrays()
    results = tg.jit(drawn.function)(*map(LAYOUTS[layout], arrays))
    assert_agrees_with_the_interpreter(results, drawn.function, arrays)


@fuzzed(40, programs(SMALL, batched=True), st.sampled_from([40, 67, 1, 0]))
def test_a_batch_of_small_items_agrees_with_the_interpreter(drawn, n):
    arrays = drawn.arrays(n)
    assert_agrees_with_the_interpreter(tg.jit(drawn.function)(*arrays), drawn.function, arrays)


@fuzzed(200, programs(dtypes=WIDE))
def test_lowering_keeps_the_meaning(drawn):
    program, arrays = trace_specs(drawn.function, drawn.specs).program, drawn.arrays()
    lowered = lowering.lower(program)
    inputs = tuple(replace(node, value=None) for node in lowered.inputs)
    values = [*arrays, *(node.value for node in program.inputs[len(arrays) :])]
    shapes = [[*map(estimate, node.shape)] for node in inputs]
    reshaped = [*map(np.reshape, values, shapes)]
    results = interpret(graph.Program(inputs, lowered.applied(inputs)), reshaped)
    for result, truth in zip(results, interpret(program, arrays), strict=True):
        np.testing.assert_allclose(result.ravel(), truth.ravel(), rtol=1e-7, atol=1e-7)


@fuzzed(80, programs(SMALL, WIDE), st.sampled_from([tg.jit, interpreted]))
def test_a_gradient_agrees_with_finite_differences(drawn, run):
    def loss(*tensors):
        return sum((y * random(y.shape, "complex128")).real.sum() for y in drawn.function(*tensors))

    arrays, step = drawn.arrays(), 1e-6
    direction = [random(x.shape, x.dtype, seed=100 + n) for n, x in enumerate(arrays)]
    behind, here, ahead = (
        interpreted(loss)(*(np.asarray(x + t * d) for x, d in zip(arrays, direction, strict=True)))
        for t in (-step, 0, step)
    )
    expected = (ahead - behind) / (2 * step)
    slack = 1e-4 * (1 + abs(expected)) + 1e-8 * abs(here)
    hypothesis.assume(abs(ahead - 2 * here + behind) / step < slack)  # no kink lies between
    gradients = run(tg.grad(loss, [*range(len(arrays))]))(*arrays)
    assert abs(sum(map(np.vdot, gradients, direction)).real - expected) <= slack


@needs("cc", "ar")
@fuzzed(30, programs(SMALL, batched=True))
def test_an_export_agrees_with_the_interpreter_at_any_batch_size(drawn):
    with tempfile.TemporaryDirectory() as parent:
        tg.export(f"{parent}/drawn", {"f": (drawn.function, drawn.specs)})
        exported = tg.load(f"{parent}/drawn").f
    for arrays in map(drawn.arrays, (0, 1, 37)):
        assert_agrees_with_the_interpreter(exported(*arrays), drawn.function, arrays)
