"""The gradient of every op, against finite differences and PyTorch.

The interpreter runs every case, and compiled code a sample of them.
"""

import math

import numpy as np
import pytest
from support import assert_is_gradient, finite_differences, interpreted, random, wide

import tecgen as tg


def case(function, peer, *shapes, real=False):
    return function, peer, shapes, real


def hermitian(x):
    return x + x.mH


def polar(u, s, vh):
    """Functions of an SVD that ignore the phases."""
    return u[..., : s.shape[-1]] @ vh[..., : s.shape[-1], :], s, abs(u[..., 0]), abs(vh[..., 0, :])


def moduli(values, vectors):
    return values, abs(vectors)


def torch_lstsq(t, x, y):
    solution = t.linalg.pinv(x) @ y
    return solution, (abs(x @ solution - y) ** 2).sum(-2 if y.ndim > 1 else -1)


def norm_case(p, axis, shape):
    return case(lambda x: tg.norm(x, p, axis), lambda t, x: t.linalg.norm(x, p, axis), shape)


def same(name, *shapes, real=False):
    return case(getattr(tg, name), lambda t, *x: getattr(t, name)(*x), *shapes, real=real)


def lstsq_case(*shapes, **options):
    return case(lambda x, y: tg.lstsq(x, y, **options)[:2], torch_lstsq, *shapes)


def linalg(name, *shapes, then=lambda *results: results, **options):
    def results(value):
        return then(*value) if isinstance(value, tuple) else value

    return case(
        lambda *x: results(getattr(tg, name)(*x, **options)),
        lambda t, *x: results(getattr(t.linalg, name)(*x, **options)),
        *shapes,
    )


def both(function, *shapes, real=False):
    return case(function, lambda t, *x: function(*x), *shapes, real=real)


CASES = {
    "arithmetic": both(lambda x, y: (x + y, x - y, x * y, x / y, -x.conj()), (3, 1, 4), (2, 4)),
    "powers": both(lambda x, y: (x**3, x**-2, (abs(x) + 1) ** y, 2**x, abs(x) ** 0.3), (5,), (5,)),
    "parts": both(lambda x: (x.real, (x * (1 + 2j)).imag, abs(x)), (5,)),
    "functions": case(
        lambda x: (tg.exp(x), tg.log(x + 4), tg.sqrt(x + 4), tg.sign(x)),
        lambda t, x: (t.exp(x), t.log(x + 4), t.sqrt(x + 4), t.sgn(x)),
        (7,),
    ),
    "maximum": same("maximum", (3, 4), (4,), real=True),
    "minimum": same("minimum", (3, 4), (3, 1), real=True),
    "where": case(
        lambda x, y: tg.where(x.real > 0, x * y, y),
        lambda t, x, y: t.where(x.real > 0, x * y, y),
        (3, 4),
        (4,),
    ),
    "reductions": both(lambda x: (x.sum(1), x.mean((0, 2)), x.prod(1), x.prod()), (3, 4, 2)),
    "long prod": both(lambda x: (1 + x / 8).prod(1), (2, 77)),
    "max": case(
        lambda x: (x.max(1), x.min()), lambda t, x: (x.amax(1), x.min()), (3, 20), real=True
    ),
    "views": both(lambda x: (x.mT[1:, None, ::2].reshape(-1), x.mH[..., -1]), (3, 4, 5)),
    "t": same("t", (3, 4)),
    "join": case(
        lambda x, y: (tg.concatenate([x, y], 1), tg.stack([x, x * x], -1)),
        lambda t, x, y: (t.cat([x, y], 1), t.stack([x, x * x], -1)),
        (3, 4),
        (3, 2),
    ),
    "matmul": same("matmul", (2, 1, 3, 4), (5, 4, 2)),
    "matmul vectors": both(lambda x, v: (x @ v, v @ x.mT, v @ v), (2, 3, 4), (4,)),
    "matmul flags": case(
        lambda x, y: tg.matmul(x, y, True, True, alpha=0.5),
        lambda t, x, y: 0.5 * x.mT @ y.mT,
        (2, 20, 3),
        (30, 20),
    ),
    "bmm": same("bmm", (2, 3, 4), (2, 4, 5)),
    "dot": same("dot", (20,), (20,)),
    "vecdot": linalg("vecdot", (3, 4), (2, 1, 4)),
    "cross": case(tg.cross, lambda t, x, y: t.linalg.cross(x, y, dim=1), (4, 3, 2), (1, 3, 2)),
    **{f"{p}-norm": norm_case(p, 1, (2, 11, 3)) for p in (2, 1, 3, 0.5, -1.5, math.inf, -math.inf)},
    **{f"matrix {p}": norm_case(p, (0, 2), (4, 2, 3)) for p in ("fro", "nuc", 1, 2, -2, -math.inf)},
    "dist": same("dist", (3, 1, 4), (2, 4)),
    "squared_l2_norm": case(tg.squared_l2_norm, lambda t, x: (abs(x) ** 2).sum(), (13, 19)),
    "pinv tall": linalg("pinv", (2, 5, 3)),
    "pinv wide": linalg("pinv", (3, 4)),
    "pinv low rank": case(
        lambda x, y: tg.pinv(x @ y, 1e-10),
        lambda t, x, y: t.linalg.pinv(x @ y, 1e-10),
        (5, 2),
        (2, 4),
    ),
    "pinv hermitian": case(
        lambda x: tg.pinv(hermitian(x), hermitian=True),
        lambda t, x: t.linalg.pinv(hermitian(x), hermitian=True),
        (2, 4, 4),
    ),
    "pinv of a triangle": case(lambda x: tg.pinv(x, hermitian=True), None, (3, 3)),
    "lstsq tall": lstsq_case((2, 6, 3), (2, 6, 2)),
    "lstsq wide": lstsq_case((3, 5), (3,)),
    "lstsq shared x": lstsq_case((2, 1, 5, 3), (3, 5, 2), driver="gels"),
    "lstsq low rank": case(
        lambda x, z, y: tg.lstsq(x @ z, y, 1e-10)[:2],
        lambda t, x, z, y: torch_lstsq(t, x @ z, y),
        *[(6, 2), (2, 4), (6, 2)],
    ),
    "lstsq values": case(
        lambda x, y: tg.lstsq(x, y, driver="gelsd")[1::2],
        lambda t, x, y: (torch_lstsq(t, x, y)[1], t.linalg.svdvals(x)),
        *[(5, 3), (5, 1)],
    ),
    "solve": linalg("solve", (2, 1, 4, 4), (3, 4, 2)),
    **{f"det {n}": linalg("det", (2, n, n)) for n in (1, 2, 3, 5)},
    "svdvals": linalg("svdvals", (2, 3, 4)),
    "svd tall": linalg("svd", (2, 5, 3), then=polar, full_matrices=False),
    "svd wide": linalg("svd", (3, 4), then=polar, full_matrices=False),
    "svd full": linalg("svd", (3, 5), then=polar, full_matrices=True),
    "qr tall": linalg("qr", (2, 5, 3)),
    "qr wide": linalg("qr", (3, 5), mode="complete"),
    "qr r": case(lambda x: tg.qr(x, "r"), lambda t, x: t.linalg.qr(x).R, (4, 3)),
    "eigh": case(
        lambda x: moduli(*tg.eigh(hermitian(x))),
        lambda t, x: moduli(*t.linalg.eigh(hermitian(x))),
        (2, 4, 4),
    ),
    "eigh of a triangle": case(lambda x: moduli(*tg.eigh(x, "U")), None, (3, 3)),
}
PAIRS = [
    (name, dtype)
    for name, (*_, real) in CASES.items()
    for dtype in ["float64", "complex128"][: 2 - real]
]


def loss_of(function, convert=lambda x: x):
    """A real number that depends on every element of every output."""

    def loss(*arrays):
        outputs = function(*arrays)
        total = 0
        for n, y in enumerate(outputs if isinstance(outputs, tuple) else [outputs]):
            total = total + (y * convert(random(tuple(y.shape), "complex128", n))).real.sum()
        return total

    return loss


def arrays_for(name, dtype):
    return [random(shape, dtype, seed) for seed, shape in enumerate(CASES[name][2])]


def gradient_of(name):
    return tg.grad(loss_of(CASES[name][0]), tuple(range(len(CASES[name][2]))))


@pytest.mark.parametrize(("name", "dtype"), PAIRS)
def test_the_gradient_matches_finite_differences(name, dtype):
    arrays, gradient = arrays_for(name, dtype), gradient_of(name)
    assert_is_gradient(interpreted(gradient)(*arrays), interpreted(loss_of(CASES[name][0])), arrays)


@pytest.mark.parametrize(("name", "dtype"), PAIRS)
@pytest.mark.sampled(40)
def test_the_compiled_gradient_matches_finite_differences(name, dtype):
    arrays = arrays_for(name, dtype)
    assert_is_gradient(gradient_of(name)(*arrays), interpreted(loss_of(CASES[name][0])), arrays)


@pytest.mark.parametrize(("name", "dtype"), [pair for pair in PAIRS if CASES[pair[0]][1]])
def test_the_gradient_matches_pytorch(name, dtype):
    torch = pytest.importorskip("torch")
    arrays = arrays_for(name, dtype)
    tensors = [torch.tensor(x, requires_grad=True) for x in arrays]
    loss = loss_of(lambda *x: CASES[name][1](torch, *x), torch.tensor)(*tensors)
    expected = torch.autograd.grad(loss, tensors)
    for ours, theirs in zip(interpreted(gradient_of(name))(*arrays), expected, strict=True):
        np.testing.assert_allclose(ours, theirs.resolve_conj(), rtol=1e-8, atol=1e-9)


COMPILED_TWICE = ("matmul vectors", "2-norm", "reductions", "pinv wide", "lstsq wide")


@pytest.mark.parametrize(("name", "dtype"), PAIRS)
@pytest.mark.sampled(12)
def test_the_second_derivative_matches_finite_differences(name, dtype):
    arrays, slope = arrays_for(name, dtype), loss_of(gradient_of(name))
    second = tg.grad(slope, tuple(range(len(arrays))))
    run = second if name in COMPILED_TWICE and dtype == "float64" else interpreted(second)
    assert_is_gradient(run(*arrays), interpreted(slope), arrays)


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (tg.matmul, [(3, 0), (0, 4)]),
        (tg.matmul, [(0, 2, 3), (3, 4)]),
        (tg.prod, [(10, 0, 5)]),
        (lambda x: tg.norm(x, 3, 1), [(3, 0)]),
        (lambda x, y: tg.cross(x, y, 1), [(0, 3), (1, 3)]),
        (tg.dist, [(0, 3), (3,)]),
        (tg.pinv, [(0, 3, 2)]),
        (tg.pinv, [(2, 0, 2)]),
        (lambda x, y: tg.lstsq(x, y)[:2], [(3, 2), (0, 3, 1)]),
        (lambda x, y: tg.lstsq(x, y)[:2], [(3, 2), (3, 0)]),
        (tg.solve, [(2, 2), (2, 0)]),
        *(
            (op, [shape])
            for op in (tg.svd, tg.qr, tg.eigh, tg.det)
            for shape in [(0, 4, 4), (0, 0)]
        ),
    ],
)
def test_what_an_empty_array_touches_has_a_zero_gradient(function, shapes):
    arrays = [random(shape) for shape in shapes]
    gradients = tg.grad(loss_of(function), list(range(len(arrays))))(*arrays)
    for gradient, x in zip(gradients, arrays, strict=True):
        np.testing.assert_array_equal(gradient, np.zeros_like(x), strict=True)


@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    [
        *((shape, "float64", {}) for shape in [(5, 5), (4, 5), (3, 6, 5, 4), (2, 200, 300)]),
        ((3, 5, 5), "float32", {"rcond": 1e-15}),
        ((3, 5, 5), "complex128", {"rcond": 1e-10, "hermitian": True}),
        ((3, 5, 5), "float32", {"hermitian": True}),
    ],
)
@pytest.mark.sampled(8)
def test_the_gradient_of_the_sum_of_pinv_has_the_value_of_numpy_differences(shape, dtype, options):
    x = random(shape, dtype)
    gradient = tg.grad(lambda x: tg.pinv(x, **options).sum().real)(x)
    exact, step = x.astype(np.result_type(x, float)), random(shape, dtype, 1)

    def total(x):
        if options.get("hermitian"):
            x = np.tril(x, -1) + np.tril(x, -1).mT.conj() + np.eye(5) * x.real
        return np.linalg.pinv(x).sum().real

    expected = (total(exact + 1e-7 * wide(step)) - total(exact - 1e-7 * wide(step))) / 2e-7
    assert np.vdot(gradient, step).real == pytest.approx(
        expected, 2e-3 if x.itemsize == 4 else 1e-5
    )


def test_the_gradient_of_squared_l2_norm_is_twice_its_argument():
    x = random((13, 19), "float32")
    np.testing.assert_array_equal(tg.grad(tg.squared_l2_norm)(x), 2 * x, strict=True)


def positive(x):
    return x @ x.mH + np.eye(x.shape[-1])


# Their gradients are tested with the ops themselves.
MORE = {
    "inv": both(tg.inv, (2, 3, 3)),
    "slogdet": both(tg.slogdet, (2, 3, 3)),
    "cholesky": both(lambda x, y: tg.cholesky_solve(tg.cholesky(positive(x)), y), (3, 3), (3,)),
    "triangular": both(tg.solve_triangular, (2, 3, 3), (3, 2)),
    "expm": both(tg.expm, (2, 3, 3)),
    "polar": both(tg.polar, (4, 3)),
    "eig": both(lambda x: [abs(y).sum(-1) for y in tg.eig(x)][1], (3, 3)),
    "refined": both(lambda x, y: tg.lstsq(x, y, refine=True).solution, (5, 3), (5,)),
    "hermitian_function": both(lambda x: tg.hermitian_function(tg.log, positive(x)), (3, 3)),
    "running": both(lambda x: (np.cumsum(x, 1), np.cumprod(x, 0)), (4, 20)),
    "sort": both(
        lambda x: (np.sort(x), np.median(x, 0), x[np.argmax(x[:, 0])]), (3, 40), real=True
    ),
}
EVERY = [
    pytest.param(
        function, [random(s, dtype, n) for n, s in enumerate(shapes)], id=f"{name} {dtype}"
    )
    for name, (function, _, shapes, real) in (CASES | MORE).items()
    for dtype in ["float64", "complex128"][: 2 - real]
]


@pytest.mark.parametrize(("function", "arrays"), EVERY)
def test_the_tangent_matches_finite_differences(function, arrays):
    direction, loss = [random(x.shape, x.dtype, 9) for x in arrays], loss_of(function)
    tangent = interpreted(lambda *xs: tg.jvp(loss, xs, direction)[1])(*arrays)
    expected = finite_differences(interpreted(loss), arrays, direction)
    np.testing.assert_allclose(tangent, expected, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(("function", "arrays"), EVERY)
@pytest.mark.sampled(8)
def test_a_map_over_any_one_operand_gives_what_a_loop_does(function, arrays):
    each = tg.value_and_grad(loss_of(function), tuple(range(len(arrays))))
    for n, x in enumerate(arrays):
        axes = [0 if other == n else None for other in range(len(arrays))]
        items = np.stack([x, random(x.shape, x.dtype, 9)])
        values, gradients = interpreted(tg.vmap(each, axes))(*arrays[:n], items, *arrays[n + 1 :])
        value, own = interpreted(each)(*arrays[:n], items[1], *arrays[n + 1 :])
        for found, expected in zip((values, *gradients), (value, *own), strict=True):
            np.testing.assert_allclose(found[1], expected, rtol=1e-9, atol=1e-12)
