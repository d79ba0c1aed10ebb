"""The functions behind the stored files."""

import functools

import numpy as np

import tecgen as tg
import tecgen.numpy as tnp


def specs(dtype, *shapes):
    return [tg.Spec(shape, dtype) for shape in shapes]


def fit(a, b):
    x = tg.lstsq(a, b).solution
    return x, tg.norm(a @ x - b)


def smooth(x, w):
    k = tg.reduce_axis(w.shape[0])
    return tg.compute((x.shape[0] - w.shape[0] + 1,), lambda i: tg.sum(x[i + k] * w[k], axis=k))


def every_function(x):
    bounded = tg.maximum(tg.minimum(x, 2), -2)
    return tg.where(x > 0, tg.sqrt(x), tg.exp(x) ** 3) * tg.sign(x) - tg.log(abs(bounded)) / x**1.5


def every_complex_function(z):
    return tg.exp(z) / tg.log(z) + tg.sqrt(z.conj()) * tg.sign(z) + abs(z) + z**1.5 + z**-2


def shifted(x):
    return x + np.arange(3.0)


def gradient(function):
    return tg.grad(lambda *x: tg.squared_l2_norm(function(*x)))


@tg.jit
def decorated(x, factor=2):
    return tg.norm(x) * factor


def filtered(state, readings):
    def step(x, z):
        x = x + 0.25 * (z - x)
        return x, x

    return tg.scan(step, state, readings)[1]


def square_root(a):
    return tg.while_loop(lambda x: abs(x * x - a) > 1e-14 * a, lambda x: (x + a / x) / 2, a)


def looked_up(table, rows):
    return {"picked": table[rows], "count": (rows > 0).sum()}


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def pose(angle):
    turn = tnp.eye(3)
    turn[:2, :2] = tnp.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    return np.linalg.inv(turn)


def in_tiles(schedule):
    rows, _ = schedule.get_loops(schedule.get_sblock("doubled"))
    schedule.split(rows, [None, 2])


def doubled(x):
    return tg.compute(x.shape, lambda i, j: 2 * x[i, j], "doubled")


@tg.custom_vjp
def clipped(x):
    return x


clipped.defvjp(lambda x: (x, None), lambda _, g: (g / 2,))

TUNED = {
    "matmul": (tg.matmul, specs("float32", (130, 170), (170, 90))),
    "small matmul": (tg.matmul, specs("float64", (500, 4, 4), (500, 4, 4))),
    "matrix by vector": (tg.matmul, specs("float32", (300, 400), (400,))),
    "t": (tg.t, specs("float32", (300, 200))),
    "cross": (functools.partial(tg.cross, axis=-1), specs("float32", (900, 3), (900, 3))),
    "dist": (tg.dist, specs("float32", (9000,), (9000,))),
    "norm": (functools.partial(tg.norm, p=3, axis=0), specs("float64", (300, 200))),
    "named norm": (tg.norm, specs("float32", ("n", 30))),
    "matrix norm": (functools.partial(tg.matrix_norm, ord=1), specs("float64", (200, 4, 4))),
    "prod": (functools.partial(tg.prod, axis=1), specs("float64", (500, 40))),
    "svd": (tg.svd, specs("float32", (200, 3, 3))),
    "svdvals": (tg.svdvals, specs("float64", (2, 40, 30))),
    "qr": (tg.qr, specs("float64", (200, 5, 4))),
    "eigh": (tg.eigh, specs("complex64", (200, 3, 3))),
    "pinv": (tg.pinv, specs("float64", (200, 6, 7))),
    "solve": (tg.solve, specs("float64", (200, 4, 4), (200, 4, 2))),
    "det": (tg.det, specs("float32", (200, 4, 4))),
    "fit": (fit, specs("float64", (200, 6, 3), (200, 6, 1))),
    "smooth": (smooth, specs("float32", (9000,), (16,))),
    "functions": (every_function, specs("float32", (9000,))),
    "half functions": (every_function, specs("float16", (9000,))),
    "complex functions": (every_complex_function, specs("complex128", (900,))),
    "narrow complex functions": (every_complex_function, specs("complex64", (900,))),
    "grad functions": (gradient(every_function), specs("float64", (9000,))),
    "grad dist": (tg.grad(tg.dist), specs("float32", (9000,), (9000,))),
    "grad wide dist": (tg.grad(tg.dist), specs("float64", (9000,), (9000,))),
    "grad prod": (gradient(lambda x: x.prod(1)), specs("float32", (500, 16))),
    "grad pinv": (gradient(tg.pinv), specs("float64", (200, 5, 5))),
    "grad fit": (gradient(lambda a, b: fit(a, b)[0]), specs("float64", (200, 6, 3), (200, 6, 1))),
    "grad det": (gradient(tg.det), specs("float64", (200, 4, 4))),
    "grad qr": (gradient(lambda x: tg.qr(x).R), specs("float64", (200, 4, 3))),
    "grad svd": (gradient(lambda x: tg.svd(x).U[..., 0, 0]), specs("float64", (200, 4, 3))),
    "grad eigh": (gradient(lambda x: tg.eigh(x)[1][..., 0, 0]), specs("float64", (200, 3, 3))),
    "grad matrix norm": (
        gradient(functools.partial(tg.matrix_norm, ord=1)),
        specs("float64", (200, 4, 4)),
    ),
    "cholesky": (tg.cholesky, specs("float64", (200, 4, 4))),
    "expm": (tg.expm, specs("float64", (200, 3, 3))),
    "softmax": (softmax, specs("float32", (300, 200))),
    "numpy means": (lambda x: x.mean(0) + np.std(x, axis=0), specs("float32", (300, 200))),
    "cumsum": (functools.partial(np.cumsum, axis=1), specs("float64", (300, 200))),
    "gather": (looked_up, [*specs("float32", (500, 8)), *specs("int64", (900,))]),
    "mapped scan": (tg.vmap(filtered), specs("float64", (200, 3), (200, 50, 3))),
    "mapped while": (tg.vmap(lambda a: square_root(1 + a * a)), specs("float64", (900,))),
    "mapped pose": (tg.vmap(pose), specs("float64", (900,))),
    "grad mapped scan": (gradient(tg.vmap(filtered)), specs("float64", (200, 3), (200, 50, 3))),
}

EXPORTED = {
    "fit": (fit, specs("float64", ("n", 4, 2), ("n", 4, 1))),
    "smooth": (smooth, specs("float32", ("n",), (3,))),
    "shifted": (shifted, specs("float64", ("n", 3))),
    "singular_values": (tg.svdvals, specs("float64", (40, 30))),
    "head": (lambda x, y: x[: x.shape[0] // y.shape[0]], specs("float64", ("n",), ("m",))),
}

# Between them these call every cuSOLVER routine.
EXPORTED_FOR_GPU = {
    "svd": (tg.svd, specs("float64", (20, 18))),
    "svdvals": (tg.svdvals, specs("complex64", (20, 18))),
    "qr": (tg.qr, specs("complex64", (20, 18))),
    "eigh": (tg.eigh, specs("complex64", (18, 18))),
    "solve": (tg.solve, specs("float64", (18, 18), (18, "k"))),
}

# From commit 6efc974 on, for a CPU and for a GPU
EXPORTED_WITH_LOOPS = {
    "filtered": (tg.vmap(filtered), specs("float64", ("n",), ("n", "steps"))),
    "square_root": (tg.vmap(square_root), specs("float64", ("n",))),
    "looked_up": (looked_up, [*specs("float32", (3, 2)), *specs("int64", ("n",))]),
}
