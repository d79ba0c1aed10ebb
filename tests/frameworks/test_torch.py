"""Autograd and torch.func, against PyTorch's own ops and finite differences."""

import subprocess
import sys

import numpy as np
import pytest

import tecgen as tg

torch = pytest.importorskip("torch")
func, close = torch.func, torch.testing.assert_close
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def random(*shape, dtype=torch.float64, seed=0):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(seed))


def loss(function):
    return lambda x: function(x).sin().sum()


TRANSFORMS = {
    "vmap": lambda f, x: func.vmap(f)(x),
    "vmap of an inner axis": lambda f, x: func.vmap(f, 1, 2)(x),
    "grad": lambda f, x: func.grad(loss(f))(x),
    "jacrev": lambda f, x: func.jacrev(f)(x[0]),
    "jacfwd": lambda f, x: func.jacfwd(f)(x[0]),
    "jvp": lambda f, x: func.jvp(f, (x,), (x * x,)),
    "hessian": lambda f, x: func.hessian(loss(f))(x[0]),
    "jacfwd of jacfwd": lambda f, x: func.jacfwd(func.jacfwd(loss(f)))(x[0]),
    "vmap of grad": lambda f, x: func.vmap(func.grad(loss(f)))(x),
    "grad of vmap": lambda f, x: func.grad(loss(func.vmap(f)))(x),
    "linearize": lambda f, x: func.linearize(f, x)[1](x * x),
    "vectorised": lambda f, x: torch.autograd.functional.jacobian(f, x[0], vectorize=True),
}


@pytest.mark.filterwarnings("ignore:Attempted to insert a get_attr Node")
@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms(name):
    x = random(5, 3, 2)
    close(TRANSFORMS[name](tg.pinv, x), TRANSFORMS[name](torch.linalg.pinv, x))


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_gradcheck(dtype):
    function = tg.jit(lambda a, b: (tg.solve(a, b), tg.norm(a * b[0])))
    given = [random(2, 2, dtype=dtype, seed=n).requires_grad_() for n in range(2)]
    batched = {"check_batched_grad": True, "check_batched_forward_grad": True}
    assert torch.autograd.gradcheck(function, given, check_forward_ad=True, **batched)


def test_gradgradcheck():
    function = tg.jit(lambda a: np.sin(a @ a))
    assert torch.autograd.gradgradcheck(
        function, random(2, 2).requires_grad_(), check_fwd_over_rev=True
    )


def test_trees_integers_floats_and_numpys_arrays_under_a_transform():
    @tg.jit
    def ours(p, shift, scale):
        return {"value": p["x"][p["at"]] * scale + shift, "best": np.argmax(p["x"])}

    x, at, shift = random(4, 6), torch.tensor([5, 0]), np.arange(2.0)
    found = func.vmap(lambda x: ours({"x": x, "at": at}, shift, 0.5))(x)
    close(found, {"value": x[:, at] * 0.5 + torch.tensor(shift), "best": x.argmax(1)})
    slope = func.jacfwd(lambda x: ours({"x": x, "at": at}, shift, 0.5)["value"])(x[0])
    close(slope, torch.eye(6, dtype=x.dtype)[at] * 0.5)
    with pytest.raises(IndexError):
        func.vmap(lambda x: ours({"x": x, "at": at + 1}, shift, 0.5))(x)


def test_a_loop_and_a_custom_rule_under_transforms():
    def root(a):
        return tg.fori_loop(0, 30, lambda _, x: (x + a / x) / 2, a)

    x = random(7).abs() + 1
    close(func.vmap(func.grad(tg.jit(root)))(x), 0.5 / x.sqrt())


def test_our_vjp_within_theirs():
    def gradient(x):
        value, pullback = tg.vjp(lambda x: x**3, x)
        return pullback(torch.ones_like(value))[0]

    x = random(3)
    close(func.jacrev(gradient)(x), torch.diag(6 * x))


@pytest.mark.parametrize("name", ["grad", "jvp"])
def test_what_a_closure_computes_from_a_transformed_tensor_is_no_constant(name):
    ones = torch.ones(3)
    with pytest.raises(TypeError, match="as an argument"):
        TRANSFORMS[name](lambda w: tg.jit(lambda x: x * (2 * w))(ones), random(3))
    TRANSFORMS[name](lambda w: tg.jit(lambda x: x * w.shape[0])(w), random(3))


def test_vmap_sees_a_write_to_a_tensor_that_it_closes_over():
    weight, x = torch.ones(()), torch.ones(3)
    scaled = tg.vmap(lambda x: x * weight)
    for value in (1, 2):
        weight.fill_(value)
        close(scaled(x), value * x)


def test_a_closure_over_a_transformed_tensor_is_no_constant():
    def model(w):
        return tg.jit(lambda x: (x * w).sum())(x)

    x = random(3)
    for transform in (func.grad, func.vmap, func.jacfwd):
        with pytest.raises(TypeError, match="argument"):
            transform(model)(x)


def test_out_is_refused_under_a_transform():
    with pytest.raises(TypeError, match="out="):
        func.vmap(lambda x: tg.matmul(x, x, out=torch.empty(2, 2)))(random(3, 2, 2))


@pytest.mark.parametrize(
    "layout",
    [
        lambda x: x.mT,
        lambda x: x[:1].expand(4, 4),
        lambda x: x.conj(),
        lambda x: x._neg_view(),
        lambda x: torch.cat([x, x])[4:],
        torch.nn.Parameter,
    ],
)
def test_a_repeated_call_sees_any_layout(layout):
    x = random(4, 4, dtype=torch.complex128)
    for y in (x, x, layout(x), layout(x)):
        close(tg.matmul(y, x), y @ x)


def test_a_repeated_call_refuses_a_tensor_without_its_memory():
    x = random(4, 4)
    tg.matmul(x, x)
    x.untyped_storage().resize_(0)
    with pytest.raises(TypeError, match="does not hold its values"):
        tg.matmul(x, x)


def test_a_repeated_call_follows_the_mode():
    x = random(3, 3).requires_grad_()
    for mode, records in [
        (torch.enable_grad, True),
        (torch.no_grad, False),
        (torch.inference_mode, False),
    ] * 2:
        with mode():
            assert tg.inv(x).requires_grad == records
            assert not tg.inv(x.detach()).requires_grad


def test_checkpointing_and_another_default_device():
    x = random(3, 3).requires_grad_()
    value = torch.utils.checkpoint.checkpoint(loss(tg.inv), x, use_reentrant=False)
    close(torch.autograd.grad(value, x), torch.autograd.grad(loss(torch.linalg.inv)(x), x))
    with torch.device("meta"):
        found = tg.inv(x), tg.inv(x)
    close(found, (x.inverse(),) * 2)


def test_meta_tensors_give_shapes():
    result = tg.pinv(torch.empty(5, 4, 3, device="meta"))
    assert result.is_meta and result.shape == (5, 3, 4)


THREADS = """
import os, signal, numpy as np, torch, tecgen as tg
torch.set_num_threads(3)
x = torch.rand(200_000, 3, 3, dtype=torch.float64) + 3 * torch.eye(3)
tiny = torch.full((1 << 20,), 1e-39)
expected, before = x.inverse(), len(os.listdir("/proc/self/task"))
for _ in range(2):
    assert torch.allclose(tg.inv(x), expected)
assert len(os.listdir("/proc/self/task")) == before

torch.set_flush_denormal(True)
assert not tg.jit(lambda x: x * 2)(tiny).any()
torch.set_flush_denormal(False)
assert (tiny * 2).all()

if (child := os.fork()) == 0:
    os._exit(not np.allclose(tg.inv(x).numpy(), expected.numpy()))
assert os.waitpid(child, 0)[1] == 0

count = tg.vmap(lambda x: tg.while_loop(lambda x: x > 0, lambda x: x - 1, x))
assert not count(starts := torch.ones(100_000)).any()
starts[-1] = np.inf
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.setitimer(signal.ITIMER_REAL, 0.3)
try:
    count(starts)
except KeyboardInterrupt:
    print("ended")
assert torch.equal(tg.inv(x), torch.from_numpy(tg.inv(x.numpy())))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it counts threads in /proc")
@pytest.mark.sampled(4)
def test_calls_borrow_pytorchs_threads_and_leave_them_as_they_were(monkeypatch):
    monkeypatch.setenv("TECGEN_NUM_THREADS", "4")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    done = subprocess.run(
        [sys.executable, "-c", THREADS], capture_output=True, text=True, timeout=300, check=False
    )
    assert (done.returncode, done.stdout) == (0, "ended\n"), done.stderr


def test_neither_framework_is_imported_for_a_caller_without_it():
    code = "import sys, tecgen as tg; tg.vjp(tg.exp, 1.0)[1](1.0); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"torch", "jax"} & {*loaded.stdout.split()}


def test_a_parameter_can_be_profiled():
    assert tg.profile(tg.exp, torch.nn.Parameter(random(3))).stages


def test_a_tangent_may_have_another_dtype():
    _, tangent = func.jvp(tg.exp, (torch.zeros(3, dtype=torch.float64),), (torch.ones(3),))
    assert tangent.tolist() == [1, 1, 1]
