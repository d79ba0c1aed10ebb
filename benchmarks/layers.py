"""The layers of a network, written in index notation and array ops, beside the peers' own ops.

Usage: python benchmarks/layers.py [--near] [NAME...]
"""

import functools
import sys
import time

import numpy as np

import tecgen as tg
from tecgen.tools.table import duration, markdown
from tecgen.tools.timer import SETTLE_SECONDS, best_time
from tecgen.tools.worker import Worker


def conv(x, w, stride=1):
    (n, channels, height, width), (filters, _, size, _) = x.shape, w.shape
    c, r, s, pad = tg.reduce_axis(channels), tg.reduce_axis(size), tg.reduce_axis(size), size // 2

    def element(b, f, i, j):
        y, z = i * stride + r - pad, j * stride + s - pad
        inside = (y >= 0) & (y < height) & (z >= 0) & (z < width)
        return tg.sum(tg.where(inside, x[b, c, y, z], 0) * w[f, c, r, s], axis=(c, r, s))

    rows, columns = ((length + 2 * pad - size) // stride + 1 for length in (height, width))
    return tg.compute((n, filters, rows, columns), element, name="conv")


def softmax(x):
    e = tg.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def layer_norm(x, scale, shift):
    centred = x - x.mean(-1, keepdims=True)
    return centred / tg.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * scale + shift


def attention(q, k, v):
    return softmax(q @ k.mT / q.shape[-1] ** 0.5) @ v


def ours(name, wrt, **options):
    function = functools.partial(globals()[name], **options)
    if wrt is None:
        return tg.jit(function)
    return tg.jit(lambda g, *xs: tg.grad(lambda *xs: (function(*xs) * g).sum(), wrt)(*xs))


def torchs(name, wrt, stride=1):
    import torch
    from torch.nn import functional, grad

    if name == "conv" and wrt is not None:  # with no forward pass
        if wrt:
            return lambda g, x, w: grad.conv2d_weight(x, w.shape, g, stride, w.shape[-1] // 2)
        return lambda g, x, w: grad.conv2d_input(x.shape, w, g, stride, w.shape[-1] // 2)
    function = {
        "conv": lambda x, w: functional.conv2d(x, w, None, stride, w.shape[-1] // 2),
        "softmax": lambda x: torch.softmax(x, -1),
        "layer_norm": lambda x, a, b: functional.layer_norm(x, a.shape, a, b),
        "attention": lambda *xs: functional.scaled_dot_product_attention(*(x[None] for x in xs))[0],
    }[name]
    if wrt is None:
        return function
    return lambda g, x: torch.autograd.grad(function(x := x.detach().requires_grad_()), x, g)[0]


def jaxs(name, wrt, stride=1):
    import jax

    def convolved(x, w):
        return jax.lax.conv_general_dilated(x, w, (stride,) * 2, [(w.shape[-1] // 2,) * 2] * 2)

    def attended(*xs):
        return jax.nn.dot_product_attention(*(x[:, :, None] for x in xs))[:, :, 0]

    function = {
        "conv": convolved,
        "softmax": jax.nn.softmax,
        "layer_norm": lambda x, a, b: jax.nn.standardize(x) * a + b,
        "attention": attended,
    }[name]
    compiled = jax.jit(
        function if wrt is None else lambda g, *xs: jax.vjp(function, *xs)[1](g)[wrt]
    )
    return lambda *xs: compiled(*xs).block_until_ready()


class Side:
    """One library on one case, in a process of its own."""

    def __init__(self, library, name, shapes, wrt, options):
        random = np.random.default_rng(0)
        operands = [random.standard_normal(shape, np.float32) for shape in shapes]
        if library == "PyTorch":
            operands = map(__import__("torch").from_numpy, operands)
        elif library == "JAX":
            operands = map(__import__("jax").device_put, operands)
        make = {"tecgen": ours, "PyTorch": torchs, "JAX": jaxs}[library]
        self._call = functools.partial(make(name, wrt, **options), *operands)

    def result(self):
        return np.asarray(self._call())

    def time(self):
        return best_time(self._call, 0.2)


def convolution(target, n, channels, size, filters, window, stride=1, wrt=None):
    shapes = [(n, channels, size, size), (filters, channels, window, window)]
    result = (n, filters, *[(size - 1) // stride + 1] * 2)
    return "conv", [*[result] * (wrt is not None), *shapes], wrt, {"stride": stride}, target


def by_rows(rows, columns):
    shape = (rows, columns)
    return [
        ("softmax", [shape], None, {}, 1.2),
        ("softmax", [shape] * 2, 0, {}, 1.2),
        ("layer_norm", [shape, (columns,), (columns,)], None, {}, 1),
    ]


CASES = [
    convolution(1, 8, 64, 56, 64, 3),
    convolution(1, 8, 512, 7, 512, 3),
    convolution(0.9, 8, 3, 224, 64, 7, stride=2),
    convolution(0.9, 8, 64, 56, 64, 3, wrt=0),
    convolution(1, 8, 64, 56, 64, 3, wrt=1),
    convolution(1, 8, 64, 56, 128, 3, stride=2, wrt=0),
    *by_rows(4096, 1024),
    ("attention", [(16, 512, 64)] * 3, None, {}, 1.1),
]
NEAR = [
    convolution(1, 7, 61, 53, 67, 3),
    convolution(1, 6, 128, 28, 128, 3),
    convolution(1, 9, 500, 9, 490, 3),
    convolution(0.9, 7, 3, 199, 60, 7, stride=2),
    convolution(0.9, 7, 61, 53, 67, 3, wrt=0),
    convolution(1, 7, 61, 53, 67, 3, wrt=1),
    convolution(1, 7, 61, 53, 120, 3, stride=2, wrt=0),
    *by_rows(4001, 1000),
    *by_rows(9000, 333),
    ("attention", [(12, 500, 60)] * 3, None, {}, 1.1),
    ("attention", [(20, 389, 80)] * 3, None, {}, 1.1),
]


def measured(workers, name, shapes, wrt, options, target):
    from layers import Side  # under a name that the workers can import

    for library, worker in workers.items():
        worker.ask(Side, library, name, shapes, wrt, options)
    found, expected = (workers[library].ask("result") for library in ("tecgen", "PyTorch"))
    np.testing.assert_allclose(found, expected, atol=1e-4 * abs(expected).max())
    times = dict.fromkeys(workers, np.inf)
    for library in [*workers] * 4:
        time.sleep(SETTLE_SECONDS)
        times[library] = min(times[library], workers[library].ask("time"))
    speedup = min(times["PyTorch"], times["JAX"]) / times["tecgen"]
    call = name + ", stride 2" * (options.get("stride") == 2)
    return {
        "work": call if wrt is None else f"gradient of {call}" + ", for the filters" * wrt,
        "operands": ", ".join("x".join(map(str, s)) for s in shapes[wrt is not None :]),
        **{library: duration(seconds) for library, seconds in times.items()},
        "speed-up": f"{speedup:.2f}",
        "target": f"{target:g}" + " MISSED" * (speedup < target) if target else "",
    }


if __name__ == "__main__":
    names = [word for word in sys.argv[1:] if word != "--near"]
    cases = [x for x in (NEAR if "--near" in sys.argv else CASES) if not names or x[0] in names]
    workers = {library: Worker() for library in ("tecgen", "PyTorch", "JAX")}
    print(markdown([measured(workers, *case) for case in cases]))
