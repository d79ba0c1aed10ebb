"""What each shape costs: local memory by NVIDIA's compiler, launches, scratch, and idle SMs."""

import math
import re

import numpy as np
import pytest
from launches import MAX_LOCAL_BYTES, built, size, usual_steps

import tecgen as tg
from tecgen.errors import SetupError
from tecgen.runtime.cuda import nvrtc

try:
    nvrtc.describe()
except SetupError as error:
    pytest.skip(str(error), allow_module_level=True)

# The SMs of an A100 and an H100, and the most shared memory that a block can have.
CARDS = {"sm_80": (108, 163 << 10), "sm_90": (132, 227 << 10)}
WORKSPACE_BYTES = 256 << 20
on_each_card = pytest.mark.parametrize("card", CARDS)


class Cost:
    def __init__(self, card, function, dtype, *shapes):
        build = built(function, [tg.Spec(shape, dtype) for shape in shapes], card)
        described, log = build.module.description(), nvrtc.compile_source(build.source(), card).log
        steps = [*usual_steps(described["steps"])]
        kernels = [x for x in steps if "kernel" in x]
        self.calls = [
            x.get("routine", x.get("blas"))
            for x in steps
            for _ in range(size(build, x.get("count", 1)) * ("kernel" not in x))
        ]
        self.launches = len(kernels) + len(self.calls)
        self.scratch = size(build, described["scratch_bytes"])
        self.operand = math.prod(shapes[0]) * np.dtype(dtype).itemsize
        # An SM has four schedulers, each of which needs a warp.
        sms, shared = CARDS[card]
        grids = [(size(build, x["blocks"]), x["threads"]) for x in kernels]
        self.fills_the_card = any(n >= sms and n * each >= 4 * 32 * sms for n, each in grids)
        assert max(map(int, re.findall(r"(\d+) bytes stack frame", log))) <= MAX_LOCAL_BYTES
        assert all(x["shared"] <= shared for x in kernels)


def operands(name, batch, rows, columns):
    sides = [(*batch, rows, 1)] * (name in ("solve", "lstsq", "solve_triangular"))
    return (*batch, rows, columns), *sides


ONE_KERNEL = "pinv lstsq svd qr eigh eig solve solve_triangular inv det cholesky expm"


@pytest.mark.sampled(160)
@on_each_card
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize("n", [3, 5, 6, 7, 8, 16, 33, 65, 128])
@pytest.mark.parametrize("name", ONE_KERNEL.split())
def test_a_large_batch_is_one_launch_that_fills_the_card(name, n, dtype, card):
    batch = 100_000 if n <= 8 else 10_000
    cost = Cost(card, getattr(tg, name), dtype, *operands(name, (batch,), n, n))
    assert cost.launches == 1
    assert cost.scratch <= max(WORKSPACE_BYTES, cost.operand / 8)
    assert cost.fills_the_card


def gradient(function):
    return tg.grad(lambda x: tg.squared_l2_norm(function(x)))


CHAINS = {"polar": tg.polar, "log": lambda x: tg.hermitian_function(tg.log, x)}
CHAINS |= {f"gradient of {f.__name__}": gradient(f) for f in (tg.pinv, tg.det, tg.cholesky)}


@pytest.mark.sampled(40)
@on_each_card
@pytest.mark.parametrize("n", [3, 4, 5, 8])
@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_is_cut_only_where_it_would_spill(name, n, card):
    cost = Cost(card, CHAINS[name], "float64", (100_000, n, n))
    assert cost.launches <= (2 if n <= 4 else 14)
    assert cost.scratch <= (0.01 if n <= 4 else 6) * cost.operand
    assert cost.fills_the_card


@on_each_card
@pytest.mark.parametrize("function", [tg.solve, tg.lstsq])
def test_one_small_matrix_with_a_million_sides_fills_the_card(function, card):
    cost = Cost(card, function, "float64", (3, 3), (3, 10**6))
    assert cost.launches <= 2
    assert (cost.scratch, cost.fills_the_card) == (0, True)


@on_each_card
@pytest.mark.parametrize("shape", [(4096, 1), (100, 300, 2)])
def test_a_complete_qr_needs_scratch_in_proportion_to_its_result(shape, card):
    cost = Cost(card, lambda x: tg.qr(x, "complete"), "float64", shape)
    assert cost.scratch <= 1.1 * 8 * math.prod(shape[:-1]) * shape[-2]


@pytest.mark.sampled(16)
@on_each_card
@pytest.mark.parametrize("shape", [(1000, 600), (500, 2000)])
@pytest.mark.parametrize(("name", "launches"), [("pinv", 32), ("lstsq", 44)])
def test_a_large_fit_applies_its_reflectors_and_needs_no_svd(name, launches, shape, card):
    cost = Cost(card, getattr(tg, name), "float64", *operands(name, (), *shape))
    assert {call.partition("_")[0] for call in cost.calls} == {"geqrf", "ormqr", "trsm"}
    assert cost.launches <= launches
    assert cost.scratch <= 8 * cost.operand


@on_each_card
def test_a_large_product_is_one_call_of_cublas(card):
    cost = Cost(card, tg.matmul, "float32", (4096, 4096), (4096, 4096))
    assert (cost.calls, cost.launches, cost.scratch) == (["gemmStridedBatched_64"], 1, 0)


STREAMS = {"exp": tg.exp, "t": tg.t, "norm": tg.norm, "rows": lambda x: x.sum(1)}
STREAMS["columns"] = lambda x: x.sum(0)


@pytest.mark.sampled(20)
@on_each_card
@pytest.mark.parametrize("shape", [(4096, 4096), (3, 5_000_000), (5_000_000, 3)])
@pytest.mark.parametrize("name", STREAMS)
def test_a_pass_over_memory_fills_the_card_whatever_its_shape(name, shape, card):
    cost = Cost(card, STREAMS[name], "float32", shape)
    assert cost.launches <= 4
    assert cost.scratch <= cost.operand / 8
    assert cost.fills_the_card
