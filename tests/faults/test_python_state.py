"""What a function reads around it is read on each call, and what it changes is never lost."""

import collections
import contextvars
import dataclasses
import itertools
import os
import random
import sys
import time
import types

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose
from support import assert_as_undecorated, sourceless

import tecgen as tg
import tecgen.numpy as tnp

ONE = np.ones(())
TRANSFORMS = {
    "jit": tg.jit,
    "grad": lambda f: tg.grad(lambda x: f(x).sum()),
    "vmap": lambda f: lambda x, mapped=tg.vmap(f): mapped(x[None])[0],  # noqa: B008
    "loop": lambda f: lambda x: tg.fori_loop(0, 1, lambda _, c: f(c), x),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(
    "use",
    [lambda x, w: x * w, lambda x, w: x * np.exp(w)[0] * w, lambda x, w: x * float(w[0]) * w],
    ids=["itself", "derived", "as a number"],
)
@pytest.mark.sampled(2)
def test_a_closed_over_array_is_read_on_each_call_and_compiles_once_more(use, transform):
    weights = np.array([1.5, 2, 3])
    function = TRANSFORMS[transform](lambda x: use(x, weights))
    for step in range(4):
        compiles = tg.cache_info().compiles
        assert_allclose(function(np.ones(3)), use(1, weights))
        assert step < 2 or tg.cache_info().compiles == compiles
        weights += 0.37


class Model:
    def __init__(self, table):
        self.parts = {"tables": (table, 2.0)}

    def apply(self, rows):
        return tnp.asarray(self.parts["tables"][0])[rows] * self.parts["tables"][1]


@pytest.mark.parametrize("wrap", [tg.jit, tg.vmap, lambda f: tg.jit(tg.vmap(f))])
@pytest.mark.parametrize("size", [5, 100_000])
def test_a_large_or_changing_array_becomes_an_argument(wrap, size, traces):
    function, rows = wrap(Model(table := np.zeros(size)).apply), np.array([1, 4])
    for step in range(5):
        count, table[4] = len(traces), step
        assert function(rows).tolist() == [0, 2 * step]
        assert len(traces) == count or step < 1 + (size == 5)


def test_a_name_that_gets_a_new_array_or_float_each_time_is_not_traced_each_time(traces):
    state = types.SimpleNamespace()
    function = tg.jit(lambda x: x * state.weights + state.bias)
    for step in range(5):
        count, state.weights, state.bias = len(traces), np.full(2, step + 0.0), step / 2
        assert function(np.ones(2)).tolist() == [1.5 * step] * 2
        assert step < 2 or len(traces) == count


def test_an_array_whose_values_are_needed_is_still_read_on_each_call():
    mask = np.zeros(100_000, bool)
    function = tg.jit(lambda x: x[mask].sum())
    for mask[:2] in ([True, False], [False, True], [True, True]):
        assert function(x := np.arange(100_000.0) + 1) == x[mask].sum()


def test_a_pullback_keeps_the_closed_over_values_of_its_call():
    weights = np.full(10_000, 2.0)
    _, pullback = tg.vjp(tg.jit(lambda x: x @ weights), np.ones(10_000))
    weights *= 3
    assert pullback(1.0)[0][0] == 2


@pytest.mark.parametrize("write", [lambda w: w.mul_(3), lambda w: w.data.mul_(3)])
def test_a_closed_over_tensor_is_read_on_each_call(write):
    torch = pytest.importorskip("torch")
    weights = torch.ones(2)
    function = tg.jit(lambda x: x * weights)
    function(torch.ones(2)), function(torch.ones(2)), write(weights)
    assert function(torch.ones(2)).tolist() == [3, 3]


@dataclasses.dataclass
class Gains:
    p: float = 1.0
    d: float = 1.0


def matching(gains):
    match gains:
        case Gains(p=p):
            return p + 1


def every_field(_):
    gains = Gains()
    return lambda x: x * sum(dataclasses.astuple(gains)), lambda: setattr(gains, "p", 2.0)


def a_pattern(_):
    gains = Gains()
    return lambda x: x * matching(gains), lambda: setattr(gains, "p", 2.0)


def a_computed_name(_):
    gains = Gains(d=2.0)
    return lambda x: x * getattr(gains, "D".lower()), lambda: setattr(gains, "d", 3.0)


def a_user_dict(_):
    table = collections.UserDict(scale=2)
    return lambda x: x * table.get("scale"), lambda: table.update(scale=3)


def the_environment(patch):
    patch.setenv("SCALE", "2")
    return lambda x: x * int(os.environ["SCALE"]), lambda: patch.setenv("SCALE", "3")


def the_environment_by_a_function(patch):
    return lambda x: x * int(os.getenv("SCALE")), the_environment(patch)[1]


def a_long_list(_):
    items = [2] * 5000
    return lambda x: x * items[-1], lambda: items.__setitem__(-1, 3)


def one_of_many_objects(_):
    items = [Gains(2.0) for _ in range(2100)]
    return lambda x: x * items[-1].p, lambda: setattr(items[-1], "p", 3.0)


def a_library(patch):
    patch.setitem(sys.modules, "installed", module := types.ModuleType("installed"))
    module.__file__ = os.path.join(os.sep, "site-packages", "installed.py")
    exec(compile("_scale = 2\ndef scale(): return _scale", module.__file__, "exec"), vars(module))
    return lambda x: x * module.scale(), lambda: setattr(module, "_scale", 3)


def a_librarys_object(_):
    line = np.poly1d([2.0])
    return lambda x: x * line(0.0), lambda: line.coeffs.fill(3)


def an_operator(_):
    class Scale:
        __array_ufunc__, by = None, 2

        def __mul__(self, x):
            return self.by * x

    scale = Scale()
    return lambda x: scale * x, lambda: setattr(Scale, "by", 3)


def a_functions_attribute(_):
    def gain(x):
        return x * gain.by

    gain.by = 2
    return lambda x: gain(x), lambda: setattr(gain, "by", 3)


def a_subclass(_):
    model = type("Derived", (type("Base", (), {"by": 2}),), {})()
    return lambda x: x * model.by, lambda: setattr(type(model), "by", 3)


def a_mask(_):
    data = np.ma.array([1, 3], mask=False)
    return lambda x: x * data.mean(), lambda: data.__setitem__(0, np.ma.masked)


def a_record(_):
    table = np.full(1, 2, [("by", int)])
    row = table[0]
    return lambda x: x * row["by"], lambda: table["by"].fill(3)


def a_buffer(_):
    data = bytearray([2])
    return lambda x: x * data[0], lambda: data.__setitem__(0, 3)


def a_context(_):
    (variable := contextvars.ContextVar("by")).set(2)
    return lambda x: x * variable.get(), lambda: variable.set(3)


def new_code(_):
    def function(x):
        return x * 2

    return function, lambda: setattr(function, "__code__", (lambda x: x * 3).__code__)


def a_models_buffer(_):
    torch = pytest.importorskip("torch")

    class Scale(torch.nn.Module):
        def forward(self, x):
            return x * self.by.item()

    (model := Scale()).register_buffer("by", torch.tensor(2.0))
    return model, lambda: setattr(model, "by", torch.tensor(3.0))


@pytest.mark.parametrize(
    "case",
    [
        *(a_functions_attribute, a_subclass, a_mask, a_record, a_buffer, a_context, new_code),
        *(
            a_models_buffer,
            every_field,
            a_pattern,
            a_computed_name,
            a_user_dict,
            a_long_list,
            one_of_many_objects,
        ),
        *(
            the_environment,
            the_environment_by_a_function,
            a_library,
            a_librarys_object,
            an_operator,
        ),
    ],
)
def test_a_change_is_seen_however_the_function_reads_it(case, monkeypatch):
    function, change = case(monkeypatch)
    compiled = tg.jit(function)
    assert [compiled(ONE), compiled(ONE)] == [2, 2]
    change()
    assert compiled(ONE) == 3


@pytest.mark.parametrize("scale", [5, np.float64(5)])
def test_a_dataclass_keeps_an_attribute_that_is_no_field(scale):
    @dataclasses.dataclass
    class Line:
        x: np.ndarray
        scale = 1

    (line := Line(np.ones(2))).scale = scale
    assert tg.jit(lambda line: line.x * line.scale)(line).tolist() == [5, 5]


@pytest.mark.parametrize("derive", [tg.grad, lambda f: tg.jit(tg.jacrev(lambda x: f(x)))])
def test_a_second_defvjp_replaces_the_first(derive):
    function = tg.custom_vjp(lambda x: x)
    derived = derive(function)
    for factor in (2, 3):
        function.defvjp(lambda x: (x, None), lambda _, g, factor=factor: (factor * g,))
        assert derived(ONE) == factor


def an_attribute():
    state = types.SimpleNamespace(calls=0)

    def function(x):
        state.calls += 1
        return x / state.calls

    return function


def a_nonlocal():
    calls = 0

    def function(x):
        nonlocal calls
        return x / (calls := calls + 1)

    return function


def a_list():
    log = []
    return lambda x: log.append(1) or x / len(log)


def an_array():
    calls = np.zeros(())
    return lambda x: x / np.add(calls, 1, out=calls)


def an_iterator():
    counter = itertools.count(1)
    return lambda x: x / next(counter)


def a_new_key():
    counts = collections.Counter()
    return lambda x: counts.update("a") or x / counts["a"]


CHANGERS = [a_new_key, an_attribute, a_nonlocal, a_list, an_array, an_iterator]


@pytest.mark.parametrize("make", CHANGERS)
def test_state_changes_on_each_call(make):
    assert_as_undecorated(lambda jit: [f(np.float64(6)) for f in [jit(make())] * 3])


@pytest.mark.parametrize("make", CHANGERS)
@pytest.mark.parametrize(
    "run",
    [
        lambda f: tg.vmap(f)(np.ones(3)),
        lambda f: tg.fori_loop(0, 3, lambda _, c: f(c), ONE),
        lambda f: tg.while_loop(lambda c: c > 1, f, ONE),
        lambda f: tg.cond(ONE > 0, f, abs, ONE),
        lambda f: tg.lower(f, ONE),
    ],
    ids=["vmap", "fori_loop", "while_loop", "cond", "lower"],
)
def test_state_cannot_change_where_python_does_not_run(make, run):
    with pytest.raises(TypeError, match=r"changes .* cannot do each time|advances an iterator"):
        run(make())


@pytest.mark.parametrize("first", [lambda v: v, lambda v: None])
def test_a_branch_cannot_set_a_name_around_it(first):
    def magnitude(v):
        s = first(v)

        def flip():
            nonlocal s
            s = -v

        tg.cond(v < 0, flip, lambda: None)
        return s

    with pytest.raises(TypeError, match="escaped the function"):
        tg.vmap(magnitude)(np.array([-1.0, 1]))


def test_a_memo_may_fill_itself(traces):
    memo = {}

    def function(x):
        if len(x) not in memo:
            memo[len(x)] = tnp.arange(len(x))
        return x * memo[len(x)]

    mapped = tg.vmap(function)
    assert [mapped(np.ones((1, 3))).tolist() for _ in range(4)] == [[[0, 1, 2]]] * 4
    assert len(traces) == 2


def test_a_flag_is_a_memo_only_if_the_first_item_gets_what_the_others_do():
    state = types.SimpleNamespace(is_ready=False)

    def function(x, first):
        if not state.is_ready:
            state.is_ready = True
            return x * first
        return x * 2

    assert tg.vmap(function, (0, None))(np.ones(2), 2).tolist() == [2, 2]
    state.is_ready = False
    with pytest.raises(TypeError, match="changes is_ready"):
        tg.vmap(function, (0, None))(np.ones(2), 0)


def test_what_a_function_does_not_name_is_no_concern_of_its(traces):
    settings = {"by": 2, "u": np.ones(2), "batches": iter([1]), "log": []}

    def step(u):
        u *= settings["by"]

    mapped = tg.vmap(step)
    for _ in range(3):
        settings["log"].append(mapped(settings["u"][None]))
    assert settings["u"].tolist() == [8, 8] and len(traces) == 1


def test_two_closed_over_arrays_may_take_turns_as_the_output():
    def case(jit):
        state = types.SimpleNamespace(a=np.zeros(4096), b=np.zeros(4096))
        step = jit(lambda out: np.add(state.a, 1, out=out))
        for _ in range(4):
            state.a, state.b = step(state.b), state.a
        return state.a

    assert_as_undecorated(case)


GENERATOR = np.random.default_rng(0)


@pytest.mark.parametrize(
    "draw",
    [
        lambda: np.random.normal(),
        lambda: tnp.random.rand(),
        lambda: GENERATOR.standard_normal(2)[0],
        lambda: GENERATOR.integers(1, 2) + GENERATOR.random(),
        lambda: np.random.default_rng().normal(),
    ],
)
@pytest.mark.parametrize("wrap", [tg.jit, tg.vmap])
def test_random_numbers_are_never_frozen(draw, wrap):
    function = wrap(lambda x: x + draw())
    assert (function(np.zeros(3)) != function(np.zeros(3))).all()


@pytest.mark.parametrize(
    "draw",
    [
        lambda: random.random(),
        lambda: scipy.stats.bernoulli.rvs(1e-9),
        sourceless(lambda: np.random.default_rng().random() < 1e-9),
        sourceless(lambda: GENERATOR.random()),
    ],
)
@pytest.mark.parametrize("wrap", [tg.jit, tg.vmap])
def test_a_draw_that_cannot_be_followed_is_refused(draw, wrap):
    with pytest.raises(TypeError, match="draws random numbers"):
        wrap(lambda x: x + draw())(np.zeros(3))


def test_a_clock_is_read_on_each_call():
    function = tg.jit(lambda x: x + time.perf_counter())
    assert function(ONE) < function(ONE) < function(ONE)


def test_a_generator_from_a_constant_seed_gives_numpys_numbers():
    assert_as_undecorated(lambda jit: jit(lambda x: x + np.random.default_rng(1).random(2))(ONE))


def test_a_generator_with_its_own_seed_is_a_constant_and_pytorchs_shared_one_is_not():
    torch, kept = pytest.importorskip("torch"), []
    for seed in range(20):
        kept.append(torch.empty(5056, dtype=torch.uint8))  # so that each state lies elsewhere
        tg.lower(lambda x, seed=seed: x + np.random.default_rng(seed).random(), np.ones(2))
    with pytest.raises(TypeError, match="draws random numbers"):
        tg.jit(lambda x: x + torch.rand(()).item())(np.ones(2))
