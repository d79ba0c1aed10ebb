"""A schedule changes no result. The truth is the interpreter's, which has no schedule."""

import contextlib
import os
import pickle
import random as choices
import re

import numpy as np
import pytest
import scheduled
from scheduled import ON_A_GPU, ON_ANY, blur, product, tiled, with_special_values
from support import SEED, assert_close, assert_is_gradient, interpreted, needs, random, rules

import tecgen as tg
from tecgen.frontend import trees


def assert_unchanged(function, schedule, *operands):
    found, expected = tg.jit(function, schedule)(*operands), interpreted(function)(*operands)
    for x, y in zip(trees.leaves(found), trees.leaves(expected), strict=True):
        assert_close(x, y, y.dtype, ulps=100)


@pytest.mark.parametrize("case", ON_ANY + ON_A_GPU, ids=lambda case: case[1].__name__)
@pytest.mark.sampled(12)
def test_ragged_tiles_and_special_values(case, target):
    function, schedule, shapes = case
    if case in ON_A_GPU and target == "cpu":
        with pytest.raises(ValueError, match="bind is illegal: a CPU has no"):
            tg.jit(function, schedule)(*map(random, shapes))
        return
    assert_unchanged(function, schedule, *with_special_values(shapes, "float32"))
    assert_unchanged(function, schedule, *(random(shape, "float32") for shape in shapes))


@pytest.mark.sampled(8)
@pytest.mark.parametrize("dtype", ["float16", "complex64", "complex128", "int8", "uint64"])
def test_other_dtypes(dtype, target):
    operands = random((9, 21), dtype), random((21, 18), dtype)
    assert_unchanged(product, scheduled.register_tiles, *operands)


@pytest.mark.parametrize("reducer", [tg.max, tg.min, tg.prod, tg.sum])
@pytest.mark.parametrize("dtype", ["float64", "uint64"])
def test_every_reducer_can_be_factored(reducer, dtype):
    def rows(x):
        k = tg.reduce_axis(x.shape[1])
        return tg.compute(x.shape[:1], lambda i: reducer(x[i, k], axis=k), name="c")

    def halves(sch):
        sch.rfactor(sch.split(sch.get_loops("c")[1], [None, 4])[1], 0)

    is_float = dtype == "float64"
    x = with_special_values([(20, 10)], dtype)[0] if is_float else random((20, 10), dtype)
    assert_unchanged(rows, halves, x)


def test_a_long_float32_sum_stays_accurate():
    def total(x):
        k = tg.reduce_axis(x.shape[0])
        return tg.compute((), lambda: tg.sum(x[k], axis=k), name="total")

    assert tg.jit(total, scheduled.untouched)(np.full(1 << 21, 0.1, "float32")) == np.float32(
        (1 << 21) * float(np.float32(0.1))
    )


def at_random(seed, kind):
    """Whatever TVM lets through of a few primitives on any blocks and loops."""

    def schedule(sch):
        draw = choices.Random(seed)
        tags = ["blockIdx.x", "threadIdx.x", "threadIdx.y", "vthread.x"]
        spread = (lambda x: sch.bind(x, draw.choice(tags))) if kind == "cuda" else sch.parallel
        for step in range(14):
            blocks = [*sch.get_child_blocks(sch.get_sblock("root"))]
            block, other = draw.choice(blocks), draw.choice(blocks)
            loops, others = [*sch.get_loops(block)], [*sch.get_loops(other)]
            if not loops or not others:
                continue
            loop, place = draw.choice(loops), draw.randrange(len(loops))
            shaping = [
                (sch.split, loop, [None, draw.choice([2, 3, 4, 8])]),
                (sch.split, loop, [draw.choice([2, 5]), None]),
                (sch.fuse, *loops[place : place + 2]),
                (sch.reorder, *draw.sample(loops, min(len(loops), 3))),
                (sch.compute_at, block, draw.choice(others)),
                (sch.compute_at, blocks[0], draw.choice(sch.get_loops(blocks[-1]) or others)),
                (sch.reverse_compute_at, block, draw.choice(others)),
                (sch.compute_inline, block),
                (sch.cache_read, block, 0, draw.choice(["global", "shared", "local"])),
                (sch.cache_write, block, 0, draw.choice(["global", "shared", "local"])),
                (sch.rfactor, loop, 0),
            ]
            marking = [
                *[(spread, loops[0]), (spread, loop), (sch.vectorize, loop)],
                *[(sch.unroll, loops[-1]), (sch.decompose_reduction, block, loop)],
            ]
            primitive, *arguments = draw.choice(shaping if step < 9 else marking)
            with contextlib.suppress(Exception):
                primitive(*arguments)

    return schedule


@pytest.mark.parametrize("number", range(4 * int(os.environ.get("TECGEN_FUZZ_EFFORT", "1"))))
@pytest.mark.sampled(8)
def test_random_schedules(number, target):
    function, shapes = [
        (blur, [(15, 14)]),
        (product, [(14, 7), (7, 10)]),
        (scheduled.softmax, [(14, 11)]),
        (scheduled.padded, [(14, 11)]),
    ][number % 4]
    operands = with_special_values(shapes, "float64")
    for attempt in range(4):
        try:
            assert_unchanged(function, at_random(f"{SEED} {number} {attempt}", target), *operands)
        except ValueError as error:
            if not re.search(
                "(bind|parallel) is illegal|Cross-thread|TVM cannot lower", str(error)
            ):
                raise


def test_strips_that_overlap_in_a_whole_buffer_do_not_race(target):
    def schedule(sch):
        out, rows = sch.get_sblock("out"), sch.get_sblock("rows")
        strip, _ = sch.split(sch.get_loops(out)[0], [None, 2])
        sch.compute_at(rows, strip)
        sch.cache_write(out, 0, "global")
        sch.compute_inline(out)

    assert_unchanged(blur, schedule, random((15, 14)))


def test_the_loops_are_the_users_and_other_stages_keep_their_rules():
    def chain(x):
        return blur(x) @ x[2:, 2:]

    x = random((40, 40), "float32")
    assert rules(tg.jit(chain, tiled), x) == ["UserSchedule", "SmallProducts"]
    assert "float32x8" in tg.lower(tg.jit(blur, tiled), x).schedule
    assert "float32x8" not in tg.lower(tg.jit(blur, scheduled.untouched), x).schedule


def test_a_dict_gives_each_target_its_own_or_the_default():
    fast, x = tg.jit(blur, schedule={"cuda": scheduled.shared_tiles}), random((9, 9))
    assert rules(fast, x) == rules(blur, x)
    assert rules(fast, x, target="cuda:sm_80") == ["UserSchedule"]
    assert "__syncthreads" in tg.lower(fast, x, target="cuda:sm_80").source


def test_two_schedules_of_one_function_are_two_kernels():
    x, before = random((11, 13)), tg.cache_info().compiles
    for schedule in (tiled, scheduled.inlined, tiled):
        tg.jit(blur, schedule)(x)
    assert tg.cache_info().compiles - before == 2


def test_derivatives(target):
    fast, x = tg.jit(scheduled.softmax, scheduled.by_rows), random((5, 6))

    def loss(x):
        return (fast(x * x) * x).sum()

    assert_is_gradient([tg.grad(loss)(x)], loss, [x])
    plain = tg.jvp(scheduled.softmax, (x,), (x[::-1],))[1]
    assert_close(tg.jvp(fast, (x,), (x[::-1],))[1], plain)


def test_an_unused_element_poisons_no_gradient():
    def roots(x):
        return tg.compute(x.shape, lambda i: tg.sqrt(x[i]), name="roots")

    fast = tg.jit(roots, scheduled.untouched)
    found = tg.grad(lambda x: tg.where(x > 0, fast(x), 0).sum())(np.array([4.0, -1]))
    assert found.tolist() == [0.25, 0]


def test_within_a_map_and_a_loop(target):
    fast, x = tg.jit(blur, tiled), random((40, 6, 12))
    assert_close(tg.vmap(fast)(x), np.stack([*map(interpreted(blur), x)]))

    assert_close(tg.vmap(fast)(x[:, :3]), tg.vmap(blur)(x[:, :3]))  # each result is one row

    def smoothed(step):
        return lambda x: tg.fori_loop(0, 3, lambda _, x: np.pad(step(x), 1) / 9, x)

    assert_close(tg.jit(smoothed(fast))(x[0]), interpreted(smoothed(blur))(x[0]))


@needs("cc")
def test_an_export_has_run_time_sizes(tmp_path):
    specs = [tg.Spec(("n", "k"), "float32"), tg.Spec(("k", "m"), "float32")]
    functions = {"product": (tg.jit(product, scheduled.register_tiles), specs)}
    tg.export(tmp_path / "m", functions)
    for n, k, m in [(9, 5, 35), (1, 1, 1), (3, 0, 4), (0, 2, 2)]:
        a, b = random((n, k), "float32"), random((k, m), "float32")
        assert_close(tg.load(tmp_path / "m").product(a, b), a @ b)


def test_it_decorates_and_pickles():
    fast, x = tg.jit(schedule=tiled)(blur), random((9, 9))
    assert rules(pickle.loads(pickle.dumps(fast)), x) == ["UserSchedule"]


def test_an_empty_result():
    assert tg.jit(blur, tiled)(random((2, 9))).shape == (0, 7)
