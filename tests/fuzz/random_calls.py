"""Random functions that write, close over and count, with a series of calls for each.

A ``World`` is all that a function can reach. Two that start alike must stay alike, if one runs the
function as it is and the other decorated.
"""

import math
import random
import types

import numpy as np

import tecgen as tg

BATCHES = [0, 1, 2, 31, 32, 33, 1000, 100_003]
# Each is one line of a function of rows `a` and `b`, a float `dt` and an integer `k`.
LINES = [
    "a *= dt",
    "b += a",
    "a[..., 0] = b[..., -1] + k",
    "b[..., ::-1] = np.sin(a)",
    "np.add(a, w, out=b)",
    "view = a[..., 1:]; view -= state.scale",
    "t = t + a * w",
    "t = t + b * state.parts['gain'][k % 3]",
    "t = t * state.scale + w.sum()",
    "t = t + (dt if type(dt) is float and dt > 1 else -dt)",
    "t = t + math.cos(dt) * 2**-k + ((k > 0) + (k > 1))",
    "t = t + 1 / (1 + (len(a) * len(a)) ** 2 * a.shape[0])",
    "t = t + np.float32(0.1) * dt",
    "t = loop(0, 3, lambda i, c: c + 2**-i * a + ((i > 0) + (i > 1)) * dt, t)",
    "t = t + loop(np.int32(0), k, lambda i, c: c + i * i * 10**9, 0) / 1e9",
    "t = t + np.take(table, np.arange(3) + k) * b",
    "halve(a); t = t + a",
]
_WRITES = ("a *=", "b +=", "a[", "b[", "np.add", "view", "halve")


def python_loop(lower, upper, body, carry):
    for i in range(lower, upper):
        carry = body(i, carry)
    return carry


def python_map(function):
    def mapped(a, b, dt, k):
        rows = [function(x, y, dt, k) for x, y in zip(a, b, strict=True)]
        return np.stack(rows) if rows else np.zeros(a.shape)

    return mapped


def _halve(x):
    x /= 2


class World:
    def __init__(self, source, is_mapped, is_decorated):
        self.state = types.SimpleNamespace(scale=0.5, parts={"gain": np.array([1.0, 2, 3])})
        self.scope = {"np": np, "math": math, "state": self.state, "w": np.array([0.5, -1, 2])}
        self.scope["table"] = np.linspace(0, 1, 5000)
        self.scope["loop"] = tg.fori_loop if is_decorated else python_loop
        self.scope["halve"] = tg.jit(_halve) if is_decorated else _halve
        exec(source, self.scope)
        self.function = function = self.scope["function"]
        if is_mapped:
            self.function = (
                tg.vmap(function, (0, 0, None, None)) if is_decorated else python_map(function)
            )
        elif is_decorated:
            self.function = tg.jit(function)

    def change(self, kind, value):
        if kind == "w in place":
            self.scope["w"] += value
        elif kind == "new w":
            self.scope["w"] = self.scope["w"] * value
        elif kind == "table":
            self.scope["table"][:9] = value
        elif kind == "gain":
            self.state.parts["gain"][1] = value
        elif kind == "scale":
            self.state.scale = value

    def call(self, rows, dtype, sharing, dt, k):
        """The result, and all the memory that the arguments lie in."""
        memory = np.cos(np.arange((2 * rows + 1) * 3)).reshape(-1, 3).astype(dtype)
        a = memory[:rows]
        b = {
            "apart": memory[rows : 2 * rows],
            "strided": memory[rows : 2 * rows, ::-1],
            "same": a,
            "shifted": memory[1 : rows + 1],
        }[sharing]
        before = memory.copy()
        try:
            return self.function(a, b, dt, k), memory
        except ValueError as error:
            assert "shares memory" in str(error) and (memory == before).all()
            return None


def drawn(rng: random.Random):
    """The source, whether it is mapped, whether it writes, and each call's change and options."""
    lines, is_mapped = rng.sample(LINES, rng.randrange(2, 6)), rng.random() < 0.5
    source = "\n    ".join(
        ["def function(a, b, dt, k):", "t = a + np.zeros(3)", *lines, "return t"]
    )
    dtype, k, calls = rng.choice(["float64", "float32"]), rng.randrange(4), []
    # Plain Python maps slowly, so the long batch comes once.
    sizes = [*rng.choices(BATCHES[:-1], k=2), BATCHES[-1]]
    for rows in rng.sample(sizes + sizes[:2], 5):
        change = rng.choice(["w in place", "new w", "table", "gain", "scale", "none"]), rng.random()
        sharing = rng.choice(["apart", "apart", "apart", "strided", "same", "shifted"])
        calls.append((change, (rows, dtype, sharing, rng.choice([0.5, 1.5, rng.random()]), k)))
    return source, is_mapped, any(line.startswith(_WRITES) for line in lines), calls
