"""Random nestings of the transforms, written once for tecgen and for plain Python.

Each is a function of a 3-vector. It closes over the vectors around it, a shared matrix, and a key
that decides its branches and the lengths of its loops, so that it is smooth in everything else.
"""

import random
from typing import NamedTuple

import numpy as np

import tecgen as tg


def slope(f, x, direction, step):
    """By central differences of the fourth order."""
    near, far = (f(x + n * step * direction) - f(x - n * step * direction) for n in (1, 2))
    return (8 * near - far) / (12 * step)


class Plain:
    """What the transforms mean."""

    @staticmethod
    def vmap(f):
        return lambda xs: np.stack([f(x) for x in xs])

    @staticmethod
    def scan(f, carry, xs, reverse=False):
        ys = {}
        for t in sorted(range(len(xs)), reverse=reverse):
            carry, ys[t] = f(carry, xs[t])
        return carry, np.stack([ys[t] for t in range(len(xs))])

    @staticmethod
    def fori_loop(lower, upper, body, carry):
        for i in range(lower, upper):
            carry = body(i, carry)
        return carry

    @staticmethod
    def while_loop(test, body, carry):
        while test(carry):
            carry = body(carry)
        return carry

    @staticmethod
    def cond(test, yes, no, *operands):
        return (yes if test else no)(*operands)

    @staticmethod
    def custom_root(f, x0, solve):
        return solve(f, x0)

    @staticmethod
    def jvp(f, primals, tangents):
        return f(*primals), slope(f, *primals, *tangents, 1e-3)

    @staticmethod
    def jacfwd(f):
        return lambda x: np.stack([slope(f, x, unit, 1e-3) for unit in np.eye(3)], -1)

    jacrev = grad = jacfwd


class Scope(NamedTuple):
    lib: object
    matrix: object
    key: object
    vectors: tuple

    def seeing(self, *vectors):
        return self._replace(vectors=(*self.vectors, *vectors))


LEAVES = [
    lambda s, x, v: np.sin(x) * v[::-1],
    lambda s, x, v: np.tanh(s.matrix @ x + v),
    lambda s, x, v: np.linalg.solve(np.outer(v, v) + s.matrix @ s.matrix.T + np.eye(3), x),
    lambda s, x, v: x / np.linalg.norm(np.concatenate([x, v, np.ones(1)])),
    lambda s, x, v: np.cumsum(x * v) / 4,
    lambda s, x, v: np.stack([x[1] * v[0], np.cos(x[2]), x[0]]),
    lambda s, x, v: x * np.sin(np.take(v, s.key % 3)),
    lambda s, x, v: np.sin(np.linspace(0, 1, 20)[:, None] * x + v).mean(0),
    lambda s, x, v: np.linalg.solve(s.matrix + 4 * np.eye(3), x + v),
    lambda s, x, v: np.tanh(np.cross(x, v)),
]


def scanned(s, x, f, g, flag):
    def step(carry, row):
        inner = s.seeing(row, carry["b"])._replace(key=s.key + carry["count"])
        new = {"a": f(inner, carry["a"] + row), "b": carry["a"], "count": carry["count"] + 1}
        return new, g(inner, carry["b"])

    last, ys = s.lib.scan(step, {"a": x, "b": x / 2, "count": 0}, s.matrix * x, reverse=flag)
    return (last["a"] + ys[0] - ys[2]) / 2


def counted(s, x, f, g, flag):
    return s.lib.fori_loop(1, 3, lambda i, y: f(s.seeing(x)._replace(key=s.key + i), y) + i / 4, x)


def counted_by_data(s, x, f, g, flag):
    return s.lib.fori_loop(0, s.key % 3, lambda i, y: f(s.seeing(x), y) + i / 4, x)


def repeated(s, x, f, g, flag):
    def step(state):
        return f(s.seeing(x)._replace(key=state[1]), state[0]), state[1] + 1

    return s.lib.while_loop(lambda state: state[1] % 4 != 0, step, (x, s.key))[0]


def tabled(s, x, f, g, flag):
    def step(i, table):
        table[(i + s.key) % 20] += f(s.seeing(x), table[i - 1] + x)
        return table

    table = s.lib.fori_loop(0, 1 + s.key % 2 if flag else 3, step, np.outer(np.arange(20) / 20, x))
    return np.tanh(table[s.key % 20 :].sum(0) / 8)


def solved(s, x, f, g, flag):
    def excess(y):
        return y + np.sin(y[::-1]) / 4 - target

    def iterate(excess, y):
        return s.lib.while_loop(lambda y: abs(excess(y)).max() > 1e-14, lambda y: y - excess(y), y)

    target = np.tanh(f(s, x))
    return s.lib.custom_root(excess, x, iterate)


def branched(s, x, f, g, flag):
    is_even = s.key % 2 == 0
    sign = np.where(is_even, 1.0, -1.0)  # the root is NaN where its branch is not taken
    return s.lib.cond(
        is_even, lambda y: f(s, y) * np.sqrt(sign * (1 + y @ y)), lambda y: g(s, y), x
    )


def mapped(s, x, f, g, flag):
    return s.lib.vmap(lambda row: f(s.seeing(x), row))(s.matrix[:2] + flag * x).mean(0)


def composed(s, x, f, g, flag):
    return g(s.seeing(x), f(s, x))


def pushed(s, x, f, g, flag):
    return np.tanh(sum(s.lib.jvp(lambda y: f(s.seeing(x), y), (x,), (s.vectors[0],))))


def by_columns(s, x, f, g, flag):
    return np.tanh(s.lib.jacfwd(lambda y: f(s.seeing(x), y))(x) @ s.vectors[-1])


def by_rows(s, x, f, g, flag):
    return np.tanh(s.lib.jacrev(lambda y: f(s.seeing(x), y))(x) @ s.vectors[-1])


def descended(s, x, f, g, flag):
    return np.tanh(s.lib.grad(lambda y: f(s.seeing(x), y) @ s.vectors[-1])(x))


def customized(s, x, f, g, flag):
    def plain(y, matrix, vectors):
        return f(s._replace(matrix=matrix, vectors=vectors), y)

    if s.lib is not tg:
        return f(s, x)
    own = tg.custom_vjp(plain)
    own.defvjp(lambda *args: (own(*args), args), lambda args, g: tg.vjp(plain, *args)[1](g))
    return own(x, s.matrix, s.vectors)


class Nesting(NamedTuple):
    """``form`` is a leaf, or one of the functions above with two ``parts``."""

    form: object
    parts: tuple
    choice: int

    def __call__(self, scope, x):
        if not self.parts:
            return self.form(scope, x, scope.vectors[self.choice % len(scope.vectors)])
        return self.form(scope, x, *self.parts, self.choice % 2 == 1)

    def __repr__(self):
        return f"{self.form.__name__}{self.parts}" if self.parts else str(LEAVES.index(self.form))


def drawn(rng: random.Random, depth, may_derive=True):
    """Finite differences bear only one derivative within."""
    if depth == 0:
        return Nesting(rng.choice(LEAVES), (), rng.randrange(12))
    forward, reverse = [pushed, by_columns], [by_rows, descended]
    forms = [scanned, counted, branched, mapped, composed, customized]
    forms += [counted_by_data, repeated, tabled, solved] + (forward + reverse) * may_derive
    form = rng.choice(forms)
    may_derive &= form not in forward + reverse
    parts = tuple(drawn(rng, n, may_derive) for n in (depth - 1, rng.randrange(depth)))
    return Nesting(form, parts, rng.randrange(12))
