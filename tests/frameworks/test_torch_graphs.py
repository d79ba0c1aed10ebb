"""torch.compile, torch.export and the tracers: right on new input, or a clear error."""

import dataclasses
import shutil
from typing import NamedTuple

import numpy as np
import pytest

import tecgen as tg

torch = pytest.importorskip("torch")
func, close = torch.func, torch.testing.assert_close
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch.compiler.reset()


def random(*shape, seed=0):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def compiled(function, **options):
    return torch.compile(function, **{"fullgraph": True, "backend": "aot_eager", **options})


@tg.jit
def fit(a, scale):
    return {"x": tg.pinv(a) * scale, "size": tg.norm(a, axis=-1)}


class Model(torch.nn.Module):
    def forward(self, a):
        found = fit(a, 3.0)
        return found["x"].sum(-1) + found["size"][:, :2] + tg.qr(a).R.square().sum(1)


def expected(a):
    return 3 * torch.linalg.pinv(a).sum(-1) + a.norm(dim=-1)[:, :2] + a.square().sum(1)


def with_gradient(function, x):
    return (y := function(x.requires_grad_())), torch.autograd.grad(y.sin().sum(), x)


def test_a_call_is_one_node_each_way_for_every_batch_size():
    from torch._dynamo.backends.common import aot_autograd

    graphs = []

    def keep(graph, _):
        graphs.append([str(x.target) for x in graph.graph.nodes if x.op == "call_function"])
        return torch._functorch.aot_autograd.make_boxed_func(graph)

    function = compiled(lambda a: fit(a, 2.0)["x"], backend=aot_autograd(fw_compiler=keep))
    for size in (5, 7, 100, 3):
        torch._dynamo.mark_dynamic(x := random(size, 3, 2), 0)
        close(with_gradient(function, x), with_gradient(lambda a: 2 * torch.linalg.pinv(a), x))
    assert [names.count("tecgen.call.default") for names in graphs] == [1, 1]


@pytest.mark.parametrize("dynamic", [None, True])
def test_a_model(dynamic):
    model = compiled(Model(), dynamic=dynamic)
    for size in (5, 7, 1, 0):
        x = random(size, 3, 2)
        close(with_gradient(model, x), with_gradient(expected, x))


def test_a_function_that_needs_its_sizes():
    function = tg.jit(lambda x: x[1:] * len(x) if len(x) < 6 else np.concatenate([x, x]))
    model = compiled(lambda x: function(x) + 1, dynamic=True)
    for size in (3, 4, 9, 5):
        x = random(size, 2)
        close(model(x), (x[1:] * size if size < 6 else torch.cat([x, x])) + 1)


def test_sizes_that_are_computed():
    function = tg.jit(lambda x: (np.concatenate([x, x[2:]]), x[::2], x.reshape(-1)))
    model = compiled(lambda x: [y + 1 for y in function(x)], dynamic=True)
    for size in (5, 8, 2, 3):
        x = random(size, 7)
        close(model(x), [y + 1 for y in (torch.cat([x, x[2:]]), x[::2], x.reshape(-1))])


class Pair(NamedTuple):
    b: object
    a: object


@dataclasses.dataclass
class State:
    x: object
    label: str = "none"

    def __post_init__(self):
        self.x = self.x + 1


def test_trees_keep_their_order_and_their_classes():
    @tg.jit
    def step(state, pair, *, table):
        return {
            "z": Pair(table["z"], pair.a - pair.b),
            "a": [State(state.x * table["a"], state.label)],
        }

    def model(x):
        found = step(State(x, "on"), Pair(x, 3 * x), table={"z": x + 5, "a": 2.0})
        return found["z"].b, found["z"].a, found["a"][0].x, found["a"][0].label == "on"

    x = random(3)
    close(compiled(model)(x), (x + 5, 2 * x, (x + 1) * 2 + 1, True))


def test_options_and_floats_that_change():
    model = compiled(lambda x, p, axis: tg.norm(x, p, axis=axis) * fit(x, p)["x"][0, 0])
    x = random(3, 2)
    for p, axis in [(2.0, 0), (3.0, 0), (4.0, 1)]:
        close(model(x, p, axis), x.norm(p, axis) * torch.linalg.pinv(x)[0, 0] * p)


def test_functions_and_dtypes_as_arguments():
    @tg.jit
    def mapped(function, x, dtype):
        return function(x).astype(dtype)

    def double(x):
        return 2 * x

    x = random(3)
    model = compiled(lambda x: [mapped(double, x, np.float32), mapped(tg.exp, x, torch.float32)])
    close(model(x), [2 * x.float(), x.exp().float()])


def test_closures_of_one_code_are_told_apart():
    def times(factor):
        return lambda x: x * factor

    applied, x = tg.jit(lambda x, function: function(x)), random(3)
    model = compiled(lambda x, function: applied(x, function), backend="eager")
    for factor in (2, 3):
        close(model(x, times(factor)), factor * x)


@pytest.mark.filterwarnings("error:Dynamo does not know")
def test_compiled_autograd_runs_a_node_that_was_recorded_eagerly():
    total = tg.jit(lambda x: x * x)(x := random(3).requires_grad_()).sum()
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        total.backward()
    close(x.grad, 2 * x)


GAIN = 2.0


def test_a_graph_sees_a_new_value_of_a_global(monkeypatch):
    function = tg.jit(lambda x: x * GAIN)
    model, x = compiled(function), random(3)
    monkeypatch.setitem(globals(), "GAIN", 2.0)
    close(model(x), 2 * x)
    monkeypatch.setitem(globals(), "GAIN", 5.0)
    close(model(x), 5 * x)


def test_a_backward_pass_follows_what_its_forward_pass_read(monkeypatch):
    model, x, results = compiled(tg.jit(lambda x: x * GAIN)), random(3).requires_grad_(), []
    for gain in (2.0, 5.0):
        monkeypatch.setitem(globals(), "GAIN", gain)
        results.append(model(x))
    assert [torch.autograd.grad(y[0], x)[0][0] for y in results] == [2, 5]


def test_a_graph_refuses_results_that_have_changed_their_shape(monkeypatch):
    head = tg.jit(lambda x: x[: int(GAIN)].copy())
    model = compiled(lambda x: head(x).sum() / len(head(x)))
    monkeypatch.setitem(globals(), "GAIN", 2.0)
    x = torch.ones(3, dtype=torch.float64)
    assert model(x) == 1
    monkeypatch.setitem(globals(), "GAIN", 3.0)
    with pytest.raises(ValueError, match="no longer have the shapes"):
        model(x)
    torch.compiler.reset()
    assert model(x) == 1


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.power = torch.nn.Parameter(random(3)), 2
        self.scaled = tg.vmap(lambda x, w, shift: x * w + shift, (0, None, None))

    @tg.jit
    def raised(self, x):
        return x**self.power

    def forward(self, x):
        return self.raised(self.scaled(x, self.weight, SHIFT))


SHIFT = np.arange(3.0)


def test_a_method_is_in_the_graph_and_sees_its_own_object():
    class Holder:
        def __init__(self, power):
            self.power = power

        raised = Layer.raised

        def scaled(self, x):
            return x * self.power

    applied, x = tg.jit(lambda x, function: function(x)), random(3)
    raised = compiled(lambda holder, x: holder.raised(x), backend="eager")
    scaled = compiled(lambda h, x: applied(x, h.scaled), backend="eager", fullgraph=False)
    for holder in (Holder(2), Holder(3)):
        close([raised(holder, x), scaled(holder, x)], [x**holder.power, x * holder.power])


def test_parameters_methods_and_numpys_arrays():
    layer, x = Layer(), random(4, 3)
    # An older Dynamo takes `self.scaled` for a descriptor, and breaks the graph.
    compiled(layer, fullgraph=torch.__version__ >= "2.13")(x).sum().backward()
    close(layer.weight.grad, (2 * x * (x * layer.weight + torch.tensor(SHIFT))).sum(0))


@pytest.mark.parametrize("name", ["jit.trace", "make_fx", "make_fx on fakes", "export"])
def test_an_intermediate_is_never_baked_in(name):
    class Closing(torch.nn.Module):
        def forward(self, x):
            w = x + 1
            return tg.jit(lambda x: x * w)(x)

    with pytest.raises(TypeError, match="argument"):
        TRACERS[name](Closing(), random(3))


@pytest.mark.parametrize("name", ["jit.trace", "make_fx"])
def test_an_option_is_never_baked_in(name):
    with pytest.raises(TypeError, match="rcond is a tensor"):
        TRACERS[name](lambda x: tg.pinv(x, rcond=x[0, 0].abs()), random(3, 2))


@pytest.mark.skipif(not shutil.which("cc"), reason="an export needs a C compiler")
def test_an_exported_function_is_never_baked_in(tmp_path):
    tg.export(tmp_path / "m", {"exp": (tg.exp, [tg.Spec(3, "float64")])})
    exp = tg.load(tmp_path / "m").exp
    for name in ("jit.trace", "make_fx"):
        with pytest.raises(TypeError, match="cannot be traced"):
            TRACERS[name](lambda x: exp(x), random(3))
    model = compiled(lambda x: exp(x + 1), fullgraph=False)
    for x in random(2, 3):
        close(model(x), (x + 1).exp())


def test_an_attribute_that_the_graph_sets_is_seen():
    class Stateful(Layer):
        def forward(self, x):
            self.power = x + 1
            return self.raised(x)

    def with_global(x):
        global GAIN
        GAIN += 1
        return gained(x)

    gained, model = tg.jit(lambda x: x * GAIN), compiled(Stateful(), fullgraph=False)
    for x in random(3, 3).abs():
        close(model(x), x ** (x + 1))
        close(compiled(with_global, fullgraph=False)(x), x * GAIN)


def test_an_item_or_a_cell_that_the_graph_sets_is_seen():
    table, count = {"count": 0}, 0
    by_item, by_cell = tg.jit(lambda x: x * table["count"]), tg.jit(lambda x: x * count)

    def model(x):
        nonlocal count
        table["count"] += 1
        y = by_item(x)
        count += 2
        return by_cell(y)

    close(compiled(model, fullgraph=False, backend="eager")(x := random(3)), 2 * x)


def test_a_closure_that_the_graph_makes_may_be_an_argument():
    applied, layer = tg.jit(lambda x, function: function(x)), Layer()

    def model(layer, x):
        return applied(x, lambda x: x * layer.power)

    close(compiled(model, fullgraph=False, backend="eager")(layer, x := random(3)), 2 * x)


def test_a_parameter_is_never_baked_in():
    weight = torch.nn.Parameter(random(3))
    function = tg.jit(lambda x: x * weight)
    with pytest.raises(Exception, match="requires a gradient"):
        compiled(function)(random(3))
    with torch.no_grad(), pytest.raises(Exception, match="requires a gradient"):
        torch.jit.trace(lambda x: function(x), random(3))


@pytest.mark.parametrize(
    "made_inside",
    [
        lambda x: tg.jit(lambda a: a * a)(x + 0),
        lambda x: tg.vmap(lambda a: a * a)(x + 0),
        lambda x: tg.grad(lambda a: (a**3).sum() / 3)(x + 0),
        lambda x: tg.vjp(lambda a: a * a / 2, x + 0)[1](x)[0],
        lambda x: tg.jvp(lambda a: a * a / 2, (x + 0,), (x,))[1],
        lambda x: tg.scan(lambda c, a: (c, a * a), x[0], x + 0)[1],
        lambda x: tg.matmul(torch.diag(x), x, out=torch.empty_like(x)),
    ],
)
@pytest.mark.sampled(8)
def test_what_is_no_single_call_breaks_the_graph_and_is_right(made_inside):
    model = compiled(made_inside, fullgraph=False)
    for seed in range(2):
        close(model(x := random(3, seed=seed)), x * x)


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: lambda x: func.jvp(f, (x,), (x * x,))[1],
        lambda f: func.grad(lambda x: f(x).sum()),
        func.vmap,
    ],
)
def test_transforms_within_a_graph(transform):
    x = random(5, 3, 2)
    close(compiled(transform(tg.pinv))(x), transform(torch.linalg.pinv)(x))


def _make_fx(**options):
    from torch.fx.experimental.proxy_tensor import make_fx

    return lambda model, x: make_fx(model, **options)(x)


def _export(strict):
    sizes = ({0: torch.export.Dim.DYNAMIC},)
    return lambda model, x: torch.export.export(
        model, (x,), dynamic_shapes=sizes, strict=strict
    ).module()


TRACERS = {
    "jit.trace": torch.jit.trace,
    "make_fx": _make_fx(),
    "make_fx on fakes": _make_fx(tracing_mode="fake"),
    "make_fx with symbols": _make_fx(tracing_mode="symbolic"),
    "make_fx before dispatch": _make_fx(pre_dispatch=True),
    "export": _export(False),
    "strict export": _export(True),
    "symbolic_trace": lambda model, _: torch.fx.symbolic_trace(model),
}


@pytest.mark.parametrize("name", TRACERS)
def test_a_traced_graph_is_right_on_new_input(name):
    Model()(random(5, 3, 2))  # so that there is a quick path to fall into
    if name == "symbolic_trace":
        with pytest.raises(TypeError, match="Proxy"):
            TRACERS[name](Model(), None)
        return
    graph, x = TRACERS[name](Model(), random(5, 3, 2)), random(7, 3, 2, seed=1)
    close(with_gradient(graph, x), with_gradient(expected, x))


@pytest.mark.filterwarnings("ignore:Attempted to insert a get_attr")
def test_a_traced_graph_drops_no_tangent():
    graph, x = _make_fx()(lambda a: tg.pinv(a), random(3, 2)), random(3, 2, seed=1)
    _, tangent = func.jvp(torch.linalg.pinv, (x,), (x * x,))
    close(func.jvp(graph, (x,), (x * x,))[1], tangent)
    close(func.linearize(tg.pinv, x)[1](x * x), tangent)
    forward = torch.autograd.forward_ad
    with forward.dual_level():
        close(forward.unpack_dual(graph(forward.make_dual(x, x * x))).tangent, tangent)


@pytest.mark.parametrize("function", [lambda a: fit(a, 2.0)["x"], lambda a: tg.svd(a).S])
def test_opcheck(function):
    x = random(5, 3, 2).requires_grad_()
    (node,) = (x for x in _make_fx()(function, x).graph.nodes if "tecgen" in str(x.target))
    assert set(torch.library.opcheck(node.target, ([x], node.args[1])).values()) == {"SUCCESS"}


def test_a_traced_graph_takes_batched_cotangents():
    graph, x = _make_fx()(tg.jit(lambda x: x * x), random(3)), random(3, seed=1)
    close(torch.autograd.functional.jacobian(graph, x, vectorize=True), torch.diag(2 * x))


def test_a_symbolic_size_as_an_option():
    x = random(4, 3, 2)
    graph = _make_fx(tracing_mode="symbolic")(lambda x: tg.reshape(x, (x.shape[0], -1)), x)
    close(graph(x), x.reshape(4, 6))


def test_call_te_is_one_node():
    from tvm import topi

    x = random(2, 3)
    model = compiled(lambda x: tg.call_te(topi.nn.softmax, x, axis=0))
    close(with_gradient(model, x), with_gradient(lambda x: x.softmax(0), x))


def test_errors():
    with pytest.raises(RuntimeError, match="square"):
        compiled(lambda x: tg.inv(x))(random(3, 2))
    take = tg.jit(lambda x, at: x[at])
    with pytest.raises(IndexError, match="off its axis"):
        compiled(take)(random(3), torch.tensor([3]))
    with pytest.raises(ValueError, match="another process"):
        torch.ops.tecgen.call([random(3)], "fit#0@00000000")
