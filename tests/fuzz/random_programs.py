"""A Hypothesis strategy for programs. To cover a new op, add it to a step of ``Generator``."""

import math

import numpy as np
from hypothesis import strategies as st
from support import random

import tecgen as tg
from tecgen.frontend.tracing import tracer
from tecgen.ir.index import Symbol

# In every list the simplest comes first, which is where a failure shrinks to.
SMALL = [3, 2, 1, 4, 5, 7, 8, 9, 3, 2, 4, 17, 0]
SIZES = [*SMALL[:-1], *SMALL, 16, 16, 17, 33, 33, 70, 70, 130, 300, 1100]
WIDE = ["float64", "float64", "complex128"]
DTYPES = [*WIDE, "float32", "float32", "complex64", "int32", "int64"]
# The last is beyond the reach of lanes, unless the batch is long.
ORDERS = [2, 1, 3, 4, 3, 5, 7, 18]


class Generator:
    """Builds a program from ``choose(count)``. No step touches the leading axes, ``batch``."""

    def __init__(self, choose, new_input, batch, sizes, dtypes):
        self.choose, self.new_input, self.sizes, self.dtypes = choose, new_input, sizes, dtypes
        self.batch, self.lead = batch, len(batch)
        self.dtype = self.pick(dtypes)

    def pick(self, options):
        return options[self.choose(len(options))]

    def once_in(self, count):
        return self.choose(count) == count - 1

    def size(self, alongside=1):
        return self.pick([size for size in self.sizes if size * alongside <= 100_000] or [1])

    def item(self, x):
        return x.shape[self.lead :]

    def input(self, shape, shared=False):
        dtype = self.pick(self.dtypes) if self.once_in(10) else self.dtype
        return self.new_input((*(() if shared else self.batch), *shape), dtype)

    def program(self):
        shape = []
        for _ in range(self.pick([1, 2, 2, 2, 1, 3, 3, 0, 4])):
            shape.append(self.size(math.prod(max(size, 1) for size in shape)))
        values = [self.input(shape)]
        steps = [self.unary, self.binary, self.view, self.reduction, self.product, self.notation]
        steps += [self.join, self.decomposition, self.along_an_axis, self.assignment]
        for _ in range(self.pick([1, 2, 3, 4, 5])):
            x = self.pick(values) if self.once_in(4) else values[-1]
            values.append(self.pick(steps)(x))
        return values[-1], self.pick(values)

    def unary(self, x):
        return self.pick(
            [
                lambda: -x.conj(),
                lambda: x * x + x,
                lambda: tg.sqrt(abs(x) + 1),
                lambda: tg.exp(bounded(x)),
                lambda: tg.log(2 + bounded(x)),
                lambda: bounded(x) ** 3,
                lambda: tg.tanh(bounded(x)),
                lambda: tg.maximum(x.real, x.imag),
                lambda: x * 1j,
                lambda: np.sin(bounded(x)) + np.arctan2(x.real, 2),
                lambda: np.log1p(bounded(x) / 2) * (x.real > 0),
                lambda: tg.where(x.real > 0, x.real, 2 * x.real),
            ]
        )()

    def binary(self, x):
        shape = [1 if self.once_in(3) else size for size in self.item(x)]
        y = self.input(shape[1:], shared=True) if self.once_in(3) else self.input(shape)
        return self.pick([lambda: x + y, lambda: y - x, lambda: x * y, lambda: x / (abs(y) + 1)])()

    def view(self, x):
        keys = [slice(None), slice(None), slice(1, None), slice(None, None, -1), slice(0, -1, 2)]
        item, axes = self.item(x), [*range(self.lead, x.ndim)]

        def permuted():
            order = [axes.pop(self.choose(len(axes))) for _ in item]
            return tg.transpose(x, (*range(self.lead), *order))

        return self.pick(
            [
                permuted,
                lambda: x[..., *(self.pick(keys) for _ in item)],
                lambda: x.reshape((*self.batch, *item[::-1])),
                lambda: permuted().reshape((*self.batch, math.prod(item))),
                lambda: x[..., None, -1] if item and item[-1] else x[..., None],
            ]
        )()

    def reduction(self, x):
        axes = tuple(axis for axis in range(self.lead, x.ndim) if not self.once_in(2))
        options = {"axis": axes, "keepdims": self.once_in(2)}
        order = self.pick([2, 2, 1, 3, 0.5, 7.5, math.inf])
        choices = [
            lambda: x.sum(**options),
            lambda: tg.vector_norm(x if order >= 1 else abs(x) + 1, ord=order, **options),
            lambda: (1 + bounded(x) / 4096).prod(**options),
        ]
        if all(x.shape[axis] for axis in axes):
            choices += [lambda: x.real.max(**options), lambda: x - x.mean(axes, keepdims=True)]
        return self.pick(choices)()

    def product(self, x):
        if len(item := self.item(x)) < 1 + self.lead:
            return x * x
        flip_x, flip_y = (len(item) > 1 and self.once_in(3) for _ in "xy")
        depth = item[-2 if flip_x else -1]
        core = [depth, self.size(max(math.prod(item) // 20, depth, 1))]
        if self.once_in(4):
            return tg.matmul(x, self.input([depth], shared=True), flip_x)
        core = core[::-1] if flip_y else core
        y = self.input([*item[:-2], *core]) if self.once_in(2) else self.input(core, shared=True)
        return tg.matmul(x, y, flip_x, flip_y, alpha=self.pick([1, 1, -2]))

    def join(self, x):
        if math.prod(item := self.item(x)) > 30_000:
            return x
        if not item or self.once_in(2):
            return tg.stack([x, self.input(item), -x], self.pick([self.lead, -1]))
        axis = self.choose(len(item))
        other = [self.pick([1, 0, 3, 9]) if a == axis else n for a, n in enumerate(item)]
        return tg.concatenate([self.input(other), x], self.lead + axis)

    def places(self, shape, length):
        """Indices that are data, though no other input decides them."""
        return np.array(random(shape, "int64") % max(length, 1) - length * self.choose(2))

    def along_an_axis(self, x):
        if not (item := self.item(x)) or 0 in item:
            return x
        axis = self.lead + self.choose(len(item))
        # The order of values that are computed in two ways can differ, so these are an input's.
        keys, places = (
            self.input(item).real,
            self.places((self.size(math.prod(item)),), x.shape[axis]),
        )
        return self.pick(
            [
                lambda: np.cumsum(x, axis),
                lambda: np.cumprod(1 + bounded(x) / 4096, axis),
                lambda: np.take(x, places, axis),
                lambda: np.take_along_axis(x, np.argsort(keys, axis), axis),
                lambda: np.take_along_axis(x, np.argmax(keys, axis, keepdims=True), axis),
                lambda: np.sort(x.real, axis),
                lambda: np.roll(x, 2, axis),
                lambda: np.pad(
                    x,
                    [(n == axis, 2 * (n == axis)) for n in range(x.ndim)] * np.ones(1, int),
                    "reflect",
                ),
            ]
        )()

    def assignment(self, x):
        if not (item := self.item(x)) or 0 in item:
            return x
        y = x.copy()
        for _ in range(self.pick([1, 2, 6])):
            keys = [0, -1, slice(None), slice(1, None), slice(None, None, -2)]
            key = (..., *(self.pick(keys) for _ in item))
            how = self.pick(["set", "set", "add", "mask", "scatter", "scatter_add"])
            places = (..., self.places((self.pick([1, 3, 40]),), item[-1]))
            if how == "set":
                y[key] = self.pick([lambda: 2 * y[key], lambda: 1, lambda: np.flip(x, -1)[key]])()  # noqa: B023
            elif how == "add":
                y[key] += x[key]
            elif how == "mask":
                y[self.input(item).real > 0] = 3
            elif how == "scatter":
                y[places] = x[places] * np.arange(len(places[1]), dtype="i1")
            else:
                np.add.at(y, places, x[places])
        return y

    def notation(self, x):
        if not self.item(x):
            return x
        n, taps = x.shape[-1], self.pick([1, 3, 5, 12])
        w, k = self.input([taps], shared=True), tg.reduce_axis(taps)

        def padded(*at):
            j = at[-1] + k - taps // 2
            return tg.sum(tg.where((j >= 0) & (j < n), x[*at[:-1], j] * w[k], 0), axis=k)

        def circular(*at):
            return tg.sum(x[*at[:-1], (at[-1] - 2 * k) % n] * w[k], axis=k) + at[0]

        def clamped(*at):
            return x[*at[:-1], tg.minimum(at[-1] + 2, n - 1)] - x[*at[:-1], at[-1] // 2]

        return tg.compute(x.shape, self.pick([padded, circular, clamped]))

    def decomposition(self, x):
        """Of matrices with well separated singular values, and free of any choice of signs."""
        if len(self.item(x)) < 2 or max(x.shape[-2:]) > ORDERS[-1]:
            stack = [n for n in self.item(x)[:1] if n <= 70]
            x = self.input([*stack, self.pick(ORDERS), self.pick(ORDERS)])
        (m, n), r = x.shape[-2:], min(x.shape[-2:])
        a = bounded(x) / (5 * max(m, n, 1)) + np.eye(m, n, dtype="f4") * np.arange(
            2, n + 2, 1, "f4"
        )
        square = a[..., :r, :r]

        def sides(rows):
            if self.once_in(2):
                return self.input([rows, 2], shared=True)
            return self.input([*self.item(a)[:-2], rows, 1])

        def by_svd():
            u, s, vh = tg.svd(a)
            return u * tg.log(s)[..., None, :] @ vh

        def by_eigh():
            w, v = tg.eigh(square, self.pick("LU"))
            return v * tg.log(w)[..., None, :] @ v.mH

        def by_cholesky():
            return tg.cholesky(square, upper=self.once_in(2))

        def by_qr():
            q, triangle = tg.qr(a)
            return tg.concatenate([abs(q) ** 2, abs(triangle.mT) ** 2], -2)

        def by_lstsq():
            driver = self.pick([None, "gels", "gelsd"])
            fit = tg.lstsq(a, sides(m), driver=driver, refine=self.once_in(4))
            return fit.solution + fit.residuals[..., None, :] + fit.rank[..., None, None]

        def by_eig():
            w, v = tg.eig(square)
            logarithm = v * tg.log(w)[..., None, :] @ tg.inv(v)
            return logarithm if a.dtype.kind == "c" else logarithm.real

        def by_substitution():
            return tg.solve_triangular(square, sides(r), self.once_in(2), self.once_in(3))

        return self.pick(
            [
                lambda: tg.solve(square, sides(r)),
                lambda: tg.inv(square),
                lambda: sum(tg.slogdet(square)),
                lambda: tg.cholesky_solve(square, sides(r), self.once_in(2)),
                lambda: tg.eigvalsh(square, self.pick("LU")),
                lambda: tg.log(tg.eigvals(square)).sum(-1),
                lambda: tg.expm(-square / (r + 1)),
                lambda: tg.polar(a).unitary,
                lambda: tg.hermitian_function(tg.sqrt, square),
                lambda: a * tg.matrix_rank(a)[..., None, None],
                *(by_eig, by_substitution),
                lambda: tg.det(square / (r / 2 + 1)),
                lambda: tg.pinv(a),
                lambda: tg.pinv(square, hermitian=True),
                lambda: tg.svdvals(a),
                *(by_svd, by_eigh, by_cholesky, by_qr, by_lstsq),
            ]
        )()


def bounded(x):
    return x / (1 + abs(x))


class Drawn:
    """A function that returns two tensors, and the specs of its arguments."""

    def __init__(self, function, specs):
        self.function, self.specs = function, specs

    def arrays(self, n=None):
        shapes = ([n if size == "n" else size for size in spec.shape] for spec in self.specs)
        return [random(tuple(s), self.specs[k].dtype, seed=k) for k, s in enumerate(shapes)]

    def __repr__(self):
        return tg.lower(self.function, *self.specs).expression


@st.composite
def programs(draw, sizes=SIZES, dtypes=DTYPES, batched=False):
    """With ``batched``, the first argument and most others lead with the run-time size "n"."""
    choices, specs = [], []

    def choose(count):
        choices.append(draw(st.sampled_from(range(count))))
        return choices[-1]

    def declare(shape, dtype):
        specs.append(tg.Spec([n if isinstance(n, int) else "n" for n in shape], dtype))
        return tg.compute(shape, lambda *_: np.dtype(dtype).type(0))

    def explore(x):
        return Generator(choose, declare, x.shape[:batched], sizes, dtypes).program()

    def replay(*tensors):
        again, given, batch = iter(choices), iter(tensors), tensors[0].shape[:batched]
        return Generator(
            lambda _: next(again), lambda *_: next(given), batch, sizes, dtypes
        ).program()

    # Not by `tg.lower`, which refuses a function that changes Python's state.
    tracer.trace(lambda given: explore(*given), [tracer.argument("x", (Symbol("n"),), "float64")])
    return Drawn(replay, specs)
