"""JAX's transforms, against its own ops."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import random

import tecgen as tg

jax = pytest.importorskip("jax")
jnp = jax.numpy


@pytest.fixture(autouse=True)
def _in_64_bits():
    with jax.enable_x64(True):
        yield


def close(found, expected, tolerance=1e-9):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert isinstance(a, jax.Array) and a.dtype == b.dtype
        assert_allclose(a, b, rtol=tolerance, atol=tolerance)


def loss(function):
    return lambda x: jnp.sin(function(x)).real.sum()


def scanned(function):
    return lambda xs: jax.lax.scan(lambda c, x: (c + function(x), c), function(xs[0]), xs)[1]


TRANSFORMS = {
    "jit": lambda f, x: jax.jit(f)(x),
    "vmap": lambda f, x: jax.vmap(f)(x),
    "vmap of an inner axis": lambda f, x: jax.jit(jax.vmap(f, 1, 2))(x),
    "vmap of vmap": lambda f, x: jax.jit(jax.vmap(jax.vmap(f)))(jnp.stack([x, x * x])),
    "grad": lambda f, x: jax.grad(loss(f))(x),
    "jit of vmap of grad": lambda f, x: jax.jit(jax.vmap(jax.grad(loss(f))))(x),
    "jvp": lambda f, x: jax.jvp(f, (x,), (x * x,)),
    "hessian": lambda f, x: jax.jit(jax.hessian(loss(f)))(x[0]),
    "jacrev of jacrev": lambda f, x: jax.jacrev(jax.jacrev(loss(f)))(x[0]),
    "scan": lambda f, x: scanned(f)(x),
    "grad of scan": lambda f, x: jax.grad(loss(scanned(f)))(x),
    "checkpoint": lambda f, x: jax.jit(jax.grad(loss(jax.checkpoint(f))))(x),
    "cond": lambda f, x: jax.lax.cond(x.sum() > 0, f, lambda x: -f(x), x),
    "no items": lambda f, x: jax.jit(f)(x[:0]),
}


@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.sampled(8)
def test_transforms(name):
    x = jnp.asarray(random((5, 3, 2)))
    close(TRANSFORMS[name](tg.pinv, x), TRANSFORMS[name](jnp.linalg.pinv, x))


@pytest.mark.parametrize("name", ["grad", "jvp"])
def test_complex_derivatives_follow_jaxs_convention(name):
    def formula(x):
        return abs(x) * x.conj() + x * x * 1j

    x = jnp.asarray(random((3,), "complex128"))
    close(TRANSFORMS[name](tg.jit(formula), x), TRANSFORMS[name](formula, x))


def test_no_python_runs_in_a_compiled_call():
    step, x = jax.jit(jax.grad(loss(tg.pinv))), jnp.asarray(random((5, 3, 2)))
    text = step.lower(x).as_text()
    assert text.count("custom_call @tecgen") == 2 and "callback" not in text
    step(x).block_until_ready()
    files = []
    sys.setprofile(lambda frame, *_: files.append(frame.f_code.co_filename))
    try:
        step(x).block_until_ready()
    finally:
        sys.setprofile(None)
    assert files and not any(name.startswith(tg.__path__[0]) for name in files)


def test_trees_integers_floats_and_constants():
    table = np.arange(6.0)

    def formula(p, shift, scale):
        return {"value": (p["x"] + table)[p["at"]] * scale + shift, "best": p["x"].argmax()}

    x, at = jnp.asarray(random((4, 6))), jnp.array([5, 0])
    for scale in (0.5, 2.0):

        def run(f, scale=scale):
            def one(x):
                return f({"x": x, "at": at}, np.ones(2), scale)

            return jax.jit(jax.vmap(one))(x), jax.jacrev(lambda x: one(x)["value"])(x[0])

        close(run(tg.jit(formula)), run(formula))


def test_functions_that_differ_only_in_a_constant():
    x = jnp.ones(500)
    for seed in range(2):
        table = random((500,), seed=seed)
        close(jax.jit(tg.jit(lambda x, table=table: x * table))(x), jnp.asarray(table))


def test_a_loop_lapack_and_threads():
    root = tg.vmap(
        lambda a: tg.while_loop(lambda x: abs(x * x - a) > 1e-13, lambda x: (x + a / x) / 2, a)
    )
    x = jnp.linspace(1, 9, 100_000)
    close(jax.jit(root)(x), jnp.sqrt(x))
    a = jnp.asarray(random((4, 150, 150)))
    close(jax.jit(lambda a: tg.svd(a).S)(a), jnp.linalg.svd(a, compute_uv=False))


def test_without_64_bits_results_are_narrowed():
    function = tg.jit(lambda x: (x + np.eye(3), x.argmax()))
    with jax.enable_x64(False):
        x = jnp.asarray(random((3, 3), "float32"))
        close(jax.jit(function)(x), (x + jnp.eye(3), x.argmax()), 1e-6)
        close(jax.grad(lambda x: function(x)[0].sum())(x), jnp.ones((3, 3)))
        assert jax.jit(tg.jit(lambda x: x.sum()))(jnp.arange(5)).dtype == jnp.int32


def test_derivatives_at_python_numbers_and_numpy_arrays(recwarn):
    square = tg.jit(lambda x: x * x)
    assert jax.grad(square)(3.0) == jax.jvp(square, (3.0,), (1.0,))[1] == 6
    assert jax.jvp(square, (np.array(3.0),), (np.array(2.0),)) == (9, 12)
    assert not [x for x in recwarn if "units" in str(x.message)]


def test_a_traced_python_number_takes_the_dtype_that_it_meets():
    def steps(step):
        return jax.jit(lambda x, dt: jax.lax.fori_loop(0, 3, lambda i, x: step(x, i, dt), x))

    def step(x, i, dt):
        return x * dt + i

    x = jnp.ones(3, "float32")
    close(steps(tg.jit(step))(x, 0.5), steps(step)(x, 0.5))


def test_a_run_time_option_may_be_traced():
    cut = jax.jit(lambda a, rcond: tg.pinv(a, rcond=rcond))
    close(cut(jnp.diag(jnp.array([1, 0.25])), 0.5), jnp.diag(jnp.array([1.0, 0])))


def test_a_function_may_make_its_constants_with_jax():
    close(jax.jit(tg.jit(lambda x: x * jnp.arange(3.0)))(jnp.ones(3)), jnp.arange(3.0))


def test_results_vary_over_the_shards_as_any_operand_does():
    def total(w, x):
        y = tg.dot(w, x)
        assert jax.typeof(y) == jax.typeof(x[0]) != jax.typeof(w[0])
        return jax.lax.psum(y, "shards")

    mesh = jax.sharding.Mesh(jax.devices("cpu")[:1], "shards")
    shared = jax.shard_map(total, mesh=mesh, in_specs=(jax.P(), jax.P("shards")), out_specs=jax.P())
    gradient, x = jax.jit(jax.grad(shared)), jnp.arange(3.0)
    close(gradient(jnp.ones(3), x), x)
    assert "psum" in str(jax.make_jaxpr(jax.vjp(shared, x, x)[1])(1.0))


def test_our_transforms_within_theirs():
    def gradients(x):
        value, pullback = tg.vjp(lambda x, k: k * x**3, x, np.ones(3))
        return pullback(jnp.ones_like(value))[0] + tg.grad(lambda x: (x**3).sum())(x)

    x = jnp.asarray(random((3,)))
    close(jax.jit(jax.jacfwd(gradients))(x), jnp.diag(12 * x))


def test_errors():
    x = jnp.ones((3, 2))
    with pytest.raises(ValueError, match="square"):
        jax.jit(tg.inv)(x)
    with pytest.raises(TypeError, match="as an argument"):
        jax.jit(lambda w: tg.jit(lambda x: x * w)(x))(x)
    with pytest.raises(TypeError, match="out="):
        jax.jit(lambda x: tg.matmul(x, x.T, out=np.empty((3, 3))))(x)
    take = jax.jit(tg.jit(lambda x, at: x[at]))
    for _ in range(2):
        with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="off its axis"):
            take(x, jnp.array([3])).block_until_ready()
        close(take(x, jnp.array([2])), x[:1])
