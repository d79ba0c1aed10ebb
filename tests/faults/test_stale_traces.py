"""A trace is never used after something that went into it has changed."""

import dataclasses
import functools
import sys
import types

import numpy as np
import pytest
from support import assert_as_undecorated

import tecgen as tg
from tecgen.ops.define import op

SCALE, ONE = 2.0, np.ones(())
TRANSFORMS = {"jit": tg.jit, "grad": tg.grad, "nested": lambda f: tg.jit(tg.grad(tg.jit(f)))}


def scaled_by_a_global(x):
    return x * SCALE


def a_global(patch):
    return scaled_by_a_global, lambda: patch.setitem(globals(), "SCALE", 3.0)


def a_helpers_global(patch):
    return lambda x: sum(scaled_by_a_global(y) for y in [x]), a_global(patch)[1]


def a_users_op(patch):
    return op("x")(scaled_by_a_global), a_global(patch)[1]


def a_cell(_):
    scale = np.array(2.0)

    def change():
        nonlocal scale
        scale = np.array(3.0)

    return lambda x: x * scale, change


def an_item(_):
    settings = {"gains": [1, 2]}
    return lambda x: x * settings["gains"][1], lambda: settings["gains"].__setitem__(1, 3)


def a_nested_attribute(_):
    outer = types.SimpleNamespace(inner=types.SimpleNamespace(scale=2))
    function = functools.partial(lambda x, owner: x * owner.inner.scale, owner=outer)
    return function, lambda: setattr(outer.inner, "scale", 3)


def an_attribute_of_a_module(patch):
    patch.setitem(sys.modules, "settings", module := types.ModuleType("settings"))
    module.scale = 2

    def function(x):
        from settings import scale

        return x * scale

    return function, lambda: setattr(module, "scale", 3)


def a_slot_behind_a_property(_):
    class Model:
        __slots__ = ("_scale",)
        scale = property(lambda self: self._scale)

        def __call__(self, x):
            return x * self.scale

    model = Model()
    model._scale = 2
    return model, lambda: setattr(model, "_scale", 3)


def an_attribute_that_hides_the_classes(_):
    class Model:
        scale = 2

        def apply(self, x):
            return x * self.scale

    model = Model()
    return model.apply, lambda: setattr(model, "scale", 3)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(
    "case",
    [
        *(a_global, a_helpers_global, a_users_op, a_cell, an_item, a_nested_attribute),
        *(an_attribute_of_a_module, a_slot_behind_a_property, an_attribute_that_hides_the_classes),
    ],
)
def test_a_new_value_is_traced_again(case, transform, monkeypatch):
    function, change = case(monkeypatch)
    compiled = TRANSFORMS[transform](function)
    assert [compiled(ONE) for _ in range(3)] == [2, 2, 2]
    change()
    assert [compiled(ONE) for _ in range(3)] == [3, 3, 3]


def test_a_jitted_method_sees_a_changed_attribute():
    class Model:
        @tg.jit
        def apply(self, x):
            return x * self.scale

    model = Model()
    for model.scale in (2, 3, np.array(4.0), 2):
        assert model.apply(ONE) == model.apply(ONE) == model.scale


def test_what_has_not_changed_is_not_traced_again(traces):
    state = types.SimpleNamespace(scale=float("2"), steps=0)

    @tg.jit
    def function(x):
        return x * state.scale

    for _ in range(3):
        state.scale, state.steps = float("2"), state.steps + 1
        function(np.ones(2)), function(np.ones(3))
    assert len(traces) == 2


@dataclasses.dataclass(frozen=True)
class Options:
    value: object


@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    value: object


@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (Options, lambda o: o.value),
        (lambda v: Slotted((Options(v),)), lambda o: o.value[0].value),
        (lambda v: frozenset([v]), min),
    ],
    ids=["dataclass", "nested", "frozenset"],
)
def test_equal_static_values_that_a_trace_can_tell_apart_get_a_trace_each(wrap, unwrap):
    function, x = tg.jit(lambda x, options: x * unwrap(options)), np.int32([1])
    for value in (2, 2.0, 0.0, -0.0, 2):
        assert repr(function(x, wrap(value))) == repr(x * value)


@pytest.mark.parametrize(
    "use",
    [
        lambda layer: layer.weight,
        lambda layer: 2 * layer.weight.T,
        lambda layer: next(layer.parameters()),
    ],
    ids=["itself", "derived", "found by PyTorch"],
)
def test_a_parameter_that_is_unfrozen_later_does_not_lose_its_gradient_silently(use):
    torch = pytest.importorskip("torch")
    layer, x = torch.nn.Linear(2, 2).requires_grad_(False), torch.ones(2, requires_grad=True)
    function = tg.jit(lambda x: use(layer) @ x)
    function(x).sum().backward()
    layer.requires_grad_(True)
    with pytest.raises(TypeError, match="requires a gradient, but is a constant here"):
        function(x)


@pytest.mark.parametrize("remembered", [functools.cache, functools.lru_cache(4)])
def test_a_write_to_a_remembered_array_is_seen(remembered):
    def case(jit):
        table = remembered(lambda: np.ones(3))
        scaled = jit(lambda x: x * table())
        before = [scaled(np.ones(3)) for _ in range(2)]
        table()[0] = 5
        return before, scaled(np.ones(3))

    assert_as_undecorated(case)
